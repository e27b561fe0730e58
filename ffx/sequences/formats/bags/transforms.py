"""The fixed transforms between a bag's coordinate frames."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from ffx.geometry.formats.reading import from_chained_poses, quaternion_pose
from ffx.geometry.numbers import Matrix
from ffx.sequences.formats.bags.bag import Bag
from ffx.sequences.formats.bags.messages import TF_MESSAGE, TRANSFORM

#: A transform on /tf is fixed if none of its numbers ever changes by more than this, which is
#: 0.1 mm or about 0.01°. A round value.
_MAX_CHANGE = 1e-4

#: For each frame, its parent and the 4×4 transform `parent_from_frame`.
_Links = dict[str, tuple[str, Matrix]]


class Transforms:
    """Looks in /tf_static, and then among the transforms on /tf that never change."""

    def __init__(self, bag: Bag) -> None:
        self._bag = bag

    def between(self, target: str, source: str) -> Matrix | None:
        """The 4×4 transform `target_from_source`, or None if no fixed ones link the two."""
        with suppress(ValueError):
            return _chained(self._static, target, source)
        with suppress(ValueError):
            return _chained(self._unchanging | self._static, target, source)
        return None

    @cached_property
    def _static(self) -> _Links:
        links: _Links = {}
        for topic in self._bag.topics.values():
            if topic.channel.type == TF_MESSAGE and topic.name.endswith("tf_static"):
                for message in self._bag.sound_messages(topic):
                    for link in message.transforms:
                        links[link.child_frame_id.lstrip("/")] = _link(link)
            elif topic.channel.type == TRANSFORM and "/tf/" in topic.name:
                # The RealSense SDK has STREAM/tf/GROUP, from its group's frame to the stream's.
                stream, _, group = topic.name.rpartition("/tf/")
                for message in self._bag.sound_messages(topic):
                    parent = f"{stream.split('/')[1]}/{group}"
                    links[stream] = parent, np.linalg.inv(_matrix(_numbers(message)))
        return links

    @cached_property
    def _unchanging(self) -> _Links:
        first: dict[str, Any] = {}
        moving = set()
        for topic in self._bag.topics.values():
            if topic.channel.type == TF_MESSAGE and not topic.name.endswith("tf_static"):
                for message in self._bag.sound_messages(topic):
                    for link in message.transforms:
                        frame = link.child_frame_id.lstrip("/")
                        before = _numbers(first.setdefault(frame, link).transform)
                        pairs = zip(before, _numbers(link.transform), strict=True)
                        if any(abs(a - b) > _MAX_CHANGE for a, b in pairs):
                            moving.add(frame)
        return {frame: _link(link) for frame, link in first.items() if frame not in moving}


def _chained(links: _Links, target: str, source: str) -> Matrix:
    parents = {frame: parent for frame, (parent, _) in links.items()}
    return from_chained_poses("", parents.get, lambda frame: links[frame][1])(target, source)


def _link(stamped: Any) -> tuple[str, Matrix]:
    return stamped.header.frame_id.lstrip("/"), _matrix(_numbers(stamped.transform))


def _numbers(transform: Any) -> tuple[float, ...]:
    q, t = transform.rotation, transform.translation
    return q.w, q.x, q.y, q.z, t.x, t.y, t.z


def _matrix(numbers: tuple[float, ...]) -> Matrix:
    return quaternion_pose(numbers[0], numbers[1:4], numbers[4:])
