"""Searches one camera's frames for the board, and picks views that differ from each other."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np
from torch import Tensor

from ffx.boards.board import Board
from ffx.boards.corners import Corners
from ffx.boards.detection import detect
from ffx.boards.sources import Size, at_size
from ffx.core.inputs import as_image
from ffx.core.threads import parallel_map
from ffx.geometry.numbers import Matrix, NumpyArray
from ffx.sequences.recording import Frame, Track

#: Turns a frame into a grey uint8 image.
ToGrey = Callable[[Tensor], NumpyArray]

# The constants here are round values.
#: So many frames are held at once, and searched in parallel.
_BATCH = 8
#: So many frames, spread over a track, stand for it when the board's description is checked.
_SAMPLES = 6
#: Two views are alike if their outlines are within the first share of the image's diagonal. A view
#: is still if the frame before or after it is within the second.
_ALIKE, _STILL = 0.01, 0.001
#: A folder's frames were filmed if each is within this share of the one before or after it.
_FILMED = 0.03
#: If the board was held still in this many poses, a long recording's other frames are left out.
_ENOUGH_STILL_VIEWS = 12
#: An outline is measured by its extent in this many directions.
_DIRECTIONS = 16
NOT_FOUND = "the board was not found"


@dataclass(frozen=True, eq=False)
class View:
    """A frame that shows the board.

    Attributes:
        index: the frame's place in its track.
    """

    frame: Frame
    index: int
    corners: Corners

    @cached_property
    def outline(self) -> Matrix:
        """The corners' support function, in pixels. It does not depend on how they are numbered."""
        angles = np.linspace(0, 2 * math.pi, _DIRECTIONS, endpoint=False)
        return np.asarray((self.corners.pixels @ [np.cos(angles), np.sin(angles)]).max(0))


@dataclass(eq=False)
class CameraViews:
    """What one camera saw.

    Attributes:
        size: the (width, height) of most of its frames.
        dropped: by a frame's name, why it is of no use.
    """

    role: str
    track: Track
    size: Size
    views: list[View]
    dropped: dict[str, str] = field(default_factory=dict)

    def distinct(self, views: Sequence[View], limit: int) -> list[View]:
        """Up to `limit` of the views, as different from each other as can be, in their order.

        Frames in which the board stood still are preferred, since they are sharp, and since the
        cameras need not have been synchronised.
        """
        diagonal = math.hypot(*self.size)
        if len(views) > limit:
            outlines = {view.index: view.outline for view in self.views}
            still = [view for view in views if _motion(view, outlines) < _STILL * diagonal]
            if len(chosen := _farthest(still, limit, _ALIKE * diagonal)) >= _ENOUGH_STILL_VIEWS:
                return chosen
        return _farthest(views, limit, _ALIKE * diagonal)

    def moving(self, views: Sequence[View]) -> list[View]:
        """Those of the views that were filmed while the board moved. Separate photos are not."""
        diagonal, outlines = (
            math.hypot(*self.size),
            {view.index: view.outline for view in self.views},
        )
        limit = math.inf if self.track.own_clock else _FILMED
        return [view for view in views if _STILL <= _motion(view, outlines) / diagonal < limit]

    def is_like(self, view: View, others: Sequence[View]) -> bool:
        """Whether a view shows nearly the same as any of the others."""
        limit = _ALIKE * math.hypot(*self.size)
        return any(abs(view.outline - other.outline).max() <= limit for other in others)


def photo_to_grey(pixels: Tensor) -> NumpyArray:
    image = as_image("the image", pixels).numpy()
    return image[..., 0] if image.shape[2] == 1 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def sample_images(track: Track, to_grey: ToGrey) -> list[NumpyArray]:
    """A few of a track's frames that can be read."""
    frames = track.frames[:: math.ceil(len(track.frames) / _SAMPLES)]
    return [image for frame in frames if not isinstance(image := _load(frame, to_grey), str)]


def find_views(
    role: str, track: Track, board: Board, to_grey: ToGrey, advance: Callable[[int], None]
) -> CameraViews:
    """Searches each frame. `advance` is told how many more frames are done."""

    def search(image: NumpyArray | str) -> tuple[Size | None, Corners | str]:
        if isinstance(image, str):
            return None, image
        return (image.shape[1], image.shape[0]), detect(image, board) or NOT_FOUND

    results = []
    for start in range(0, len(track.frames), _BATCH):
        # A video must be read in order, and by one thread.
        images = [_load(frame, to_grey) for frame in track.frames[start : start + _BATCH]]
        results += parallel_map(search, images)
        advance(len(images))
    sizes = Counter(size for size, _ in results if size)
    if not sizes:
        raise ValueError(f"no frame of {role} can be read: {results[0][1]}")

    camera = CameraViews(role, track, sizes.most_common(1)[0][0], [])
    for index, (frame, (size, found)) in enumerate(zip(track.frames, results, strict=True)):
        if size and size != camera.size and size[::-1] == camera.size:
            size, found = search(_load(at_size(frame, camera.size), to_grey))
        if size and size != camera.size:
            found = "it is {}×{}, and the others are {}×{}".format(*size, *camera.size)
        if isinstance(found, str):
            camera.dropped[frame.name] = found
        else:
            camera.views.append(View(frame, index, found))
    return camera


def _load(frame: Frame, to_grey: ToGrey) -> NumpyArray | str:
    """The grey image, or what is wrong with the frame."""
    try:
        pixels = frame.load()
        assert isinstance(pixels, Tensor)
        return to_grey(pixels)
    except (ValueError, OSError) as error:
        return str(error)


def _motion(view: View, outlines: dict[int, Matrix]) -> float:
    neighbours = [outlines[i] for i in (view.index - 1, view.index + 1) if i in outlines]
    return min((abs(outline - view.outline).max() for outline in neighbours), default=math.inf)


def _farthest(views: Sequence[View], limit: int, min_gap: float) -> list[View]:
    """Farthest-point sampling of the views' outlines, from the view with the most corners."""
    if not views:
        return []
    outlines, gaps = np.stack([view.outline for view in views]), np.full(len(views), math.inf)
    chosen: list[int] = []
    best = int(np.argmax([len(view.corners.grid) for view in views]))
    while len(chosen) < limit and gaps[best] > min_gap:
        chosen.append(best)
        gaps = np.minimum(gaps, abs(outlines - outlines[best]).max(1))
        best = int(gaps.argmax())
    return [views[index] for index in sorted(chosen)]
