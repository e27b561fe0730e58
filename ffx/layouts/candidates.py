"""The sizes and the scaling that the ops on disparity candidates share with the networks."""

from torch import Tensor

#: The channels of the embedding that `affinity` compares, and of the features that `best_match`
#: correlates. The kernels are compiled for these, and the shipped weights have them.
EMBEDDING, FEATURES = 8, 16
#: The stride of the finest matching features, and that of the cost volume along all its axes.
FINE_STRIDE, VOLUME_STRIDE = 2, 4
#: A stage sees the correlation at this many half-size pixels to each side of the current match.
LOCAL_RADIUS = 2
LOCAL_CUES = 2 * LOCAL_RADIUS + 1
#: How many of the cost volume's peaks are offered as candidates.
PEAK_COUNT = 2
#: The disparity difference that `squash` maps to 1. A round value, fixed by the shipped weights.
_GAP_SCALE = 3


def squash(gap: Tensor) -> Tensor:
    """A softsign that maps disparity differences of any size to between −2 and 2."""
    return 2 * gap / (gap.abs() + _GAP_SCALE)
