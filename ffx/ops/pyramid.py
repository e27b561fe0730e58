"""RAFT-Stereo's correlation pyramid, with FloatingFusion's ToF term."""

import torch
from torch import Tensor
from torch.nn import functional

from ffx.ops.correlation import (
    check_features,
    correlate_at,
    correlate_rows,
    look_up,
    pool_volume,
    splat_points,
)
from ffx.reference.common import FAR_OUTSIDE
from ffx.reference.correlation import splat_corners

#: A pyramid larger than this is not stored, unless that is asked for. A round value that
#: trades the stored volume's quicker lookups against memory.
MAX_STORED_BYTES = 2**30
#: `kMaxPyramidLevels` in csrc/correlation/params.h.
_MAX_LEVELS = 6


class CorrelationPyramid:
    """The correlation pyramid of RAFT-Stereo (Lipson et al., 3DV 2021), with an optional ToF term.

    It is `correlate_rows` of two feature maps, pooled along the right one's columns. The ToF term
    in the volume is that of FloatingFusion (Meuleman et al., ECCV 2022). Gradients reach the
    features, the points, the weights and the columns that are looked up.

    Args:
        left: (B, C, H, W), in float32, float16 or bfloat16.
        right: (B, C, H, W'), of the same type.
        levels: 1 to 6. Each has half the columns of the one before.
        points: (B, N, 3), each ToF point's row, left column and right column, in feature pixels.
        weights: (B, N), what each point adds to the volume; see `splat_points`.
        stored: whether to keep the volume, or to work each lookup out from the features. The
            first is quicker; by default it is chosen up to 1 GiB.

    Raises:
        ValueError: if the features do not match, `right` is too narrow for the levels, or only
            one of `points` and `weights` is given.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> blank = torch.zeros(1, 16, 1, 4)  # stereo alone sees nothing
        >>> tof = torch.tensor([[[0.0, 3.0, 1.0]]])  # left column 3 matches right column 1
        >>> pyramid = ops.CorrelationPyramid(blank, blank, 1, points=tof, weights=torch.ones(1, 1))
        >>> pyramid(torch.full((1, 1, 1, 4), 2.0), radius=1)[0, :, 0, 3].tolist()
        [1.0, 0.0, 0.0]
    """

    def __init__(
        self,
        left: Tensor,
        right: Tensor,
        levels: int = 4,
        points: Tensor | None = None,
        weights: Tensor | None = None,
        stored: bool | None = None,
    ) -> None:
        batch, channels, height, width = check_features(left, right)
        if not 1 <= levels <= min(right.shape[3].bit_length(), _MAX_LEVELS):
            raise ValueError(
                f"levels must be from 1 to 6, and right at least 2^(levels − 1) wide; "
                f"got {levels} levels and a width of {right.shape[3]}"
            )
        if (points is None) != (weights is None):
            raise ValueError("points and weights must be given together")
        self.levels, self.shape = levels, (batch, height, width, right.shape[3])
        # The coarser levels together are at most as large as the volume.
        size = 2 * torch.Size(self.shape).numel() * left.element_size()
        self.stored = size <= MAX_STORED_BYTES if stored is None else stored
        splats = None
        if points is not None and weights is not None and points.numel():
            splats = points.float(), weights.float()

        if self.stored:
            volume = correlate_rows(left, right)
            if splats:
                volume = splat_points(volume.float(), *splats).to(volume.dtype)
            self.volume, self._coarse = volume, pool_volume(volume.detach(), levels)
            return
        self._left, right = (f.contiguous(memory_format=torch.channels_last) for f in (left, right))
        self._rights, self._scale = [right], channels**-0.5
        for _ in range(levels - 1):
            self._rights.append(functional.avg_pool2d(self._rights[-1], (1, 2)))
        self._tof_term = _SparseVolume(self.shape, *splats) if splats else None

    def __call__(self, columns: Tensor, radius: int = 4) -> Tensor:
        """Looks up a window of values at every level.

        Args:
            columns: (B, 1, H, W), each window's centre, as a column of the right features.
            radius: the taps on each side of the centre, up to 16.

        Returns:
            (B, levels·(2·radius + 1), H, W) float32. Values beyond the row are zero.
        """
        expected = (self.shape[0], 1, *self.shape[1:3])
        if columns.shape != expected:
            raise ValueError(f"columns must have shape {expected}, got {tuple(columns.shape)}")
        columns = columns.float()
        if self.stored:
            samples = look_up(self.volume, self._coarse, columns[:, 0], self.levels, radius)
            return samples.permute(0, 3, 1, 2)
        parts = []
        for level, right in enumerate(self._rights):
            part = correlate_at(self._left, right, columns / 2**level, radius) * self._scale
            parts.append(
                part + self._tof_term.look_up(columns, level, radius) if self._tof_term else part
            )
        return torch.cat(parts, 1)


class _SparseVolume:
    """The ToF term of a volume that is not stored: a list of the cells that the points reach."""

    def __init__(self, shape: tuple[int, ...], points: Tensor, weights: Tensor) -> None:
        corners = list(splat_corners(points, shape[1:]))
        index, self.width = torch.cat([cells for cells, _, _ in corners], 1), shape[3]
        self.pixel, self.column = index // self.width, index % self.width
        self.value = torch.cat([weights * by_axis.prod(2) for _, by_axis, _ in corners], 1)

    def look_up(self, columns: Tensor, level: int, radius: int) -> Tensor:
        batch, _, height, width = columns.shape
        taps, column = 2 * radius + 1, self.column >> level
        centres = columns.flatten(1).gather(1, self.pixel).nan_to_num(-FAR_OUTSIDE) / 2**level
        value = torch.where(column < self.width >> level, self.value / 2**level, 0)
        # Each cell lies between two taps. One spare tap at each end takes what misses the window.
        place = (column - centres + radius + 1).clamp(0, taps + 1)
        samples = value.new_zeros(batch, (taps + 3) * height * width)
        for step, tap_weight in enumerate((1 - place.frac(), place.frac())):
            index = (place.long() + step) * height * width + self.pixel
            samples = samples.scatter_add(1, index, value * tap_weight)
        return samples.view(batch, -1, height, width)[:, 1:-2]
