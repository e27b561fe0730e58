"""Tells from their names and encodings which topics are a stereo pair, a photo and depth."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import permutations, takewhile
from string import digits
from typing import NamedTuple

from ffx.sequences.formats.bags.bag import Bag, Topic
from ffx.sequences.formats.bags.images import is_readable
from ffx.sequences.formats.bags.messages import CAMERA_INFO, IMAGE

_TRANSPORT = re.compile(r"/(compressed|compressedDepth|zstd)$")
#: A pair's topics differ in just one word. These are the left camera's, and then the right one's.
_SIDES = re.compile(
    r"left right|l r|main wide|(infra|infrared|ir|fisheye)1 \1[2]|(cam|camera)0 \2[1]"
)
#: Words that tell versions of one camera's images apart.
_RECTIFIED, _GREY = {"rect", "rectified", "undistorted"}, {"gray", "grey", "mono"}
_COLOUR = {"color", "colour", "rgb"}
_VERSION = {"image", "raw", *_COLOUR, *_RECTIFIED, *_GREY}
_DEPTH = {"depth", "tof", "distance", "range"}
#: Words for images that serve as neither depth nor, if there is a better one, a photo.
_AUXILIARY = {"amplitude", "intensity", "ir", "confidence", "conf", "disparity", "noise", "mask"}
_AUXILIARY |= {"preview", "passthrough", "debug", "semantic", "segmentation"}
_CAMERA = re.compile(r"left|right|main|wide|cam\d|infra(red)?\d*|fisheye\d*|thermal")
#: Words for a map that was warped to another camera's view.
_REGISTERED = {"aligned", "registered", "to"}


class Choice(NamedTuple):
    """The topics of the main and wide cameras, and those that may serve as ToF, best first."""

    main: Topic
    wide: Topic | None
    depths: list[Topic]


def words(topic: Topic) -> list[str]:
    """The words of a topic's name. A number stays with its word, so "Infrared_1" is one."""
    name = re.sub(r"_(?=\d)", "", _TRANSPORT.sub("", topic.name).lower())
    return re.findall(r"[^/_]+", name)


def _plain_words(topic: Topic) -> set[str]:
    """The words without their numbers, as in the RealSense SDK's "Depth_0"."""
    return {word.rstrip(digits) for word in words(topic)}


def is_named_rectified(topic: Topic) -> bool:
    return bool(_RECTIFIED.intersection(words(topic)))


def is_named_registered(topic: Topic) -> bool:
    return bool(_REGISTERED.intersection(words(topic)))


def is_named_pair(left: Topic, right: Topic) -> bool:
    first, second = words(left), words(right)
    differences = {f"{a} {b}" for a, b in zip(first, second, strict=False) if a != b}
    is_alike = len(first) == len(second) and len(differences) == 1
    return is_alike and bool(_SIDES.fullmatch(differences.pop()))


def info_topic(bag: Bag, image: Topic) -> Topic | None:
    """The `camera_info` topic beside an image topic."""
    name = _TRANSPORT.sub("", image.name)
    parent, _, last = name.rpartition("/")
    candidates = [
        f"{name}/camera_info",
        f"{parent}/{last.replace('image', 'camera_info')}",  # as in /left/camera_info_rect
        f"{parent}/{last.partition('image')[0]}camera_info",  # ROS's rule, and /left_camera_info
        f"{name}_camera_info",
        f"{parent}/camera_info",
        f"{parent.removesuffix('/image')}/info/camera_info",  # the RealSense SDK's
    ]
    found = (bag.topics[name] for name in candidates if name in bag.topics)
    return next((topic for topic in found if topic.channel.type == CAMERA_INFO), None)


def choose_topics(
    bag: Bag,
    named: Mapping[str, str],
    roles: Sequence[str],
    prefer_rectified: bool,
    is_left_of: Callable[[Topic, Topic], bool],
) -> Choice:
    """Finds the topics that the user has not named, and raises if that is ambiguous.

    Args:
        named: the user's topic for each role.
        roles: those that are wanted.
        prefer_rectified: which to take, if a camera has both raw and rectified images.
        is_left_of: whether the bag's calibration puts one camera left of another, or above it.
    """
    given = {role: _find(bag, role, name) for role, name in named.items()}
    images = [topic for topic in bag.topics.values() if topic.has_images and topic.entries]
    photos = [topic for topic in images if not is_depth(topic) and topic != given.get("tof")]
    plain = [topic for topic in photos if not _is_auxiliary(topic)] or photos

    def best(choices: Sequence[tuple[Topic, ...]], what: str) -> tuple[Topic, ...]:
        """One of several versions of the same cameras' images."""
        if len({tuple(map(_camera_name, choice)) for choice in choices}) > 1:
            raise _ask(bag, f"has more than one {what}")
        most = max(len(topic.entries) for choice in choices for topic in choice)
        return max(
            choices, key=lambda c: min(_merit(bag, topic, most, prefer_rectified) for topic in c)
        )

    def goes_with(first: Topic, second: Topic) -> bool:
        """Whether two cameras are a pair. The left one is main, unless a name or the user says."""
        if _camera_name(first) == _camera_name(second) or ("wide" in words(first) and not main):
            return False
        is_decided = bool(main or wide) or "wide" in words(second)
        return is_left_of(first, second) or (is_decided and is_left_of(second, first))

    main, wide = given.get("main"), given.get("wide")
    if "wide" in roles and not (main and wide):
        pairs = [
            (left, right) for left, right in permutations(photos, 2) if is_named_pair(left, right)
        ]
        pairs += [(right, left) for left, right in pairs if main == right or wide == left]
        pairs = [p for p in pairs if main in (None, p[0]) and wide in (None, p[1])] or [
            (left, right)
            for left in ([main] if main else plain)
            for right in ([wide] if wide else plain)
            if goes_with(left, right)
        ]
        if pairs:
            main, wide = best(pairs, "stereo pair")
    if not main:
        if not photos:
            raise _ask(bag, "has no camera's images")
        colour = [t for t in plain if _COLOUR & _plain_words(t) and _is_centre(t)]
        unpaired = [t for t in plain if not any(is_named_pair(other, t) for other in plain)]
        (main,) = best([(topic,) for topic in colour or unpaired], "camera that may be main")

    depths = [given["tof"]] if "tof" in given else [t for t in images if is_depth(t)]
    depths = _ranked_depths(bag, main, depths, prefer_rectified) if "tof" in roles else []
    wide = wide if "wide" in roles else None
    if not (wide or depths):
        wanted = {"wide": "second camera to pair", "tof": "depth to fuse"}
        lacking = " or ".join(wanted[role] for role in roles if role in wanted)
        raise _ask(bag, f"shows no {lacking or 'other sensor'} with {main.name}")
    if wide is main:
        raise ValueError(f"{bag.path}: main and wide are both {main.name}")
    return Choice(main, wide, depths)


def is_depth(topic: Topic) -> bool:
    encoding, named = topic.encoding.lower(), _plain_words(topic)
    if named & _AUXILIARY or not is_readable(encoding) or "jpeg" in encoding:
        return False
    if "compresseddepth" in encoding:
        return True
    is_numeric = encoding.startswith(("16uc1", "32fc1", "64fc1"))
    if named & _DEPTH:
        return is_numeric or encoding.startswith(("mono16", "png", "zstd"))
    # An OAK's depth is on /stereo/image_raw.
    return is_numeric and not any(map(_CAMERA.fullmatch, words(topic)))


def _is_auxiliary(topic: Topic) -> bool:
    """Whether the images are a by-product of a depth sensor, or of some processing."""
    named = _plain_words(topic)
    # "depth_camera" may name a device, whose colour images then say that they are.
    is_of_depth = named & _DEPTH and not named & _COLOUR
    return bool(is_of_depth or named & {*_AUXILIARY, "infra", "infrared", "to"})


def _is_centre(topic: Topic) -> bool:
    """Whether the topic is neither half of a stereo camera, nor both side by side as a ZED's is."""
    return not {"left", "right", "stereo"} & {*words(topic)}


def _camera_name(topic: Topic) -> tuple[str, ...]:
    return tuple(word for word in words(topic) if word not in _VERSION)


def _merit(bag: Bag, topic: Topic, most_frames: int, prefer_rectified: bool) -> tuple[bool, ...]:
    return (
        is_readable(topic.encoding),
        info_topic(bag, topic) is not None,
        2 * len(topic.entries) > most_frames,  # not a throttled copy
        is_named_rectified(topic) == prefer_rectified,
        not (_GREY.intersection(words(topic)) or topic.encoding.startswith("mono")),
        topic.channel.type == IMAGE,
    )


def _ranked_depths(
    bag: Bag, main: Topic, depths: list[Topic], prefer_rectified: bool
) -> list[Topic]:
    """The depth of main's own device. The sensor's own view comes first: warping adds holes."""

    def shared(topic: Topic) -> int:
        parts = zip(topic.name.split("/"), main.name.split("/"), strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], parts)))

    nearest = max(map(shared, depths), default=0)
    depths = [topic for topic in depths if shared(topic) == nearest]
    native = {_camera_name(topic) for topic in depths if not is_named_registered(topic)}
    if len(native) > 1:
        raise _ask(bag, "has more than one depth topic")
    most = max((len(topic.entries) for topic in depths), default=0)
    return sorted(
        depths,
        key=lambda t: (not is_named_registered(t), _merit(bag, t, most, prefer_rectified)),
        reverse=True,
    )


def _find(bag: Bag, role: str, name: str) -> Topic:
    """The image topic of this name, which may leave out its transport."""
    if role not in ("main", "wide", "tof"):
        raise ValueError(f"a topic's role must be main, wide or tof, got {role!r}")
    wanted = "/" + name.strip("/")
    found = [
        topic
        for topic in bag.topics.values()
        if topic.has_images and topic.entries
        if wanted in (topic.name, _TRANSPORT.sub("", topic.name))
    ]
    if not found:
        raise _ask(bag, f"has no images on {name}")
    return max(found, key=lambda t: (t.name == wanted, "compressedDepth" in t.encoding))


def _ask(bag: Bag, fault: str) -> ValueError:
    """An error that lists the topics to choose from, and any damage that may explain it."""
    images = [
        f"{topic.name} ({len(topic.entries)} × {topic.encoding.strip()})"
        for topic in bag.topics.values()
        if topic.has_images and topic.entries
    ]
    others = [f"{topic.name} ({topic.channel.type})" for topic in bag.topics.values()]
    if images:
        advice = (
            "choose with --topic main=TOPIC, and wide= or tof= (or topics=). "
            f"Its images are on {', '.join(sorted(images))}"
        )
    else:
        advice = (
            "ffx reads sensor_msgs/Image and CompressedImage, and its topics are "
            f"{', '.join(sorted(others)) or 'none'}"
        )
    return ValueError(". ".join([f"{bag.path}: {fault}; {advice}", *bag.problems]))
