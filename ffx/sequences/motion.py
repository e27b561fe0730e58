"""Lines two cameras' videos up by their motion, where their time stamps hide what one has lost.

Many programs, such as OpenCV's, stamp frames by counting them. A dropped frame or a late start then
shows only as a shorter video. But both cameras see the picture change by a like amount at each
step, and by more across a drop. So the two series of changes are aligned by dynamic time warping
(Sakoe and Chiba, 1978), in which the shorter video may only skip ahead.
"""

from collections import deque

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

from ffx.core.inputs import as_image
from ffx.sequences.recording import Frame

# These are round values.
#: The most frames that are taken to be lost: in all, and in a row after the start.
_MAX_LOST, _MAX_DROPPED = 120, 3
#: With fewer frames, the two cameras' changes cannot be compared.
_MIN_FRAMES = 8
#: The factor between the cameras changes with the scene. It is measured this many frames each way.
_BIAS_RADIUS = 7
#: Frames are compared at this (width, height), which averages their noise away.
_THUMBNAIL_SIZE = 24, 18
#: A change below this share of the picture's contrast is noise.
_NOISE = 0.01
#: The least standard deviation that is assumed of the log ratio of the two cameras' changes. A
#: drop doubles a small change, and with this it must get at least half way there to be believed.
_MIN_SIGMA = np.log(2) / 10
#: Costs are squared standard deviations. A loss must explain 5 of them, and no step counts for more
#: than 7, so that chance does not move a frame.
_LOSS_COST, _MAX_STEP_COST = 5**2, 7**2

Floats = NDArray[np.float64]


def align(longer: list[Frame], shorter: list[Frame]) -> list[int]:
    """Returns the index in `longer` of each frame in `shorter`. It reads all of their images.

    Unless their motion clearly shows otherwise, the two start together and lose nothing.
    """
    together = np.arange(len(shorter))
    if len(shorter) < _MIN_FRAMES:
        return together.tolist()
    lost = min(len(longer) - len(shorter), _MAX_LOST)
    theirs = _changes(longer[: len(shorter) + lost], _MAX_DROPPED + 1)
    ours = _changes(shorter, 1)[1:, 0]
    if np.isfinite(ours - theirs[together[1:], 0]).sum() < _MIN_FRAMES:
        return together.tolist()

    # The noise is known only once the cameras are aligned, so the two are found in turn. That
    # starts once from the least noise and once from the most, since either may get stuck.
    bias, max_sigma, _ = _fit(ours, theirs, together)
    candidates = [together]
    for sigma in (_MIN_SIGMA, max_sigma):
        first = _cheapest_path(ours - np.median(bias), theirs, lost, sigma)
        own_bias, own_sigma, _ = _fit(ours, theirs, first)
        indices = _cheapest_path(ours - own_bias, theirs, lost, own_sigma)
        # A drop is believed only if it accounts for the difference in length.
        if indices[-1] == len(longer) - 1 or np.ptp(indices - together) == 0:
            candidates.append(indices)
    return min(candidates, key=lambda indices: _fit(ours, theirs, indices)[2]).tolist()


def _fit(ours: Floats, theirs: Floats, indices: NDArray[np.int64]) -> tuple[Floats, float, float]:
    """An alignment's bias at each step, its standard deviation, and its cost with its losses.

    The cameras differ in view and texture, and so by a factor in how much they change: the bias.
    """
    residuals = np.nan_to_num(ours - theirs[indices[1:], np.diff(indices) - 1])
    padded = np.pad(residuals, _BIAS_RADIUS, "reflect")
    bias = np.median(sliding_window_view(padded, 2 * _BIAS_RADIUS + 1), 1)
    squares = (residuals - bias) ** 2
    # The largest is left out, as it may be the very drop that is looked for.
    variance = max(np.sort(squares)[:-1].mean(), _MIN_SIGMA**2)
    losses = np.count_nonzero(np.diff(indices, prepend=-1) > 1)
    misfit = (np.log(variance) + (squares / variance).clip(max=_MAX_STEP_COST)).sum()
    return bias, variance**0.5, misfit + _LOSS_COST * losses


def _changes(frames: list[Frame], spans: int) -> Floats:
    """(N, spans): the log of each frame's change since each of the last few; NaN if unknown."""
    changes = np.full((len(frames), spans), np.nan)
    recent: deque[Floats] = deque(maxlen=spans)
    for index, frame in enumerate(frames):
        thumbnail = _thumbnail(frame)
        changes[index, : len(recent)] = [abs(thumbnail - earlier).mean() for earlier in recent]
        recent.appendleft(thumbnail)
    return np.log(changes + _NOISE)


def _thumbnail(frame: Frame) -> Floats:
    """A tiny grey image of unit contrast, so that exposure does not count. NaN if it is damaged."""
    try:
        image = frame.load()
        assert isinstance(image, Tensor)
        pixels = as_image("the image", image).numpy()
    except (ValueError, OSError):
        return np.full(_THUMBNAIL_SIZE[::-1], np.nan)
    grey = np.atleast_3d(cv2.resize(pixels, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)).mean(2)
    return np.asarray((grey - grey.mean()) / max(grey.std(), 1))


def _cheapest_path(ours: Floats, theirs: Floats, lost: int, sigma: float) -> NDArray[np.int64]:
    """The Viterbi algorithm, whose state is the number of frames that have been lost so far."""
    states, drops = np.arange(lost + 1), np.arange(_MAX_DROPPED + 1)
    before = states[:, None] - drops
    totals = np.where(states > 0, _LOSS_COST, 0.0)
    choices = np.empty((len(ours), lost + 1), np.int8)
    for step, change in enumerate(ours):
        costs = np.nan_to_num(((change - theirs[step + 1 + states]) / sigma) ** 2, nan=1)
        costs = costs.clip(max=_MAX_STEP_COST) + _LOSS_COST * (drops > 0)
        costs += np.where(before >= 0, totals[before.clip(0)], np.inf)
        choices[step], totals = costs.argmin(1), costs.min(1)
    path = [int(totals.argmin())]
    for choice in choices[::-1]:
        path.append(path[-1] - int(choice[path[-1]]))
    return np.arange(len(path)) + path[::-1]
