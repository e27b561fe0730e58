"""A robust fit of a camera's motion to tracked points."""

import torch
from torch import Tensor

from ffx.geometry.camera import rotate
from ffx.geometry.lens import project, unproject

# These are round values; none is derived from a measurement.
#: Gauss-Newton steps. The number is fixed, so that no step waits for a test of convergence.
_ITERATIONS = 10
#: The robust loss's scale, as a squared Mahalanobis residual, is this multiple of their median. It
#: is rounded up to a power of two, which a kernel finds without sorting, between these limits.
_SCALE_PER_MEDIAN, _MIN_SCALE, _MAX_SCALE = 3, 2.0, 2.0**20
#: The prior's variance is the twist's own squared length plus this, in radians or metres squared.
#: So it hardly slows a real motion, but keeps a still camera from turning one way and stepping the
#: other, which the tracks of a flat scene cannot tell from standing still.
_STILL_VARIANCE = 1e-7
#: Levenberg-Marquardt damping, which keeps the normal equations solvable in float32.
_DAMPING = 1e-5
#: The step of the finite differences, on a ray of about unit length.
_STEP = 1 / 256


def fit_motion(
    xy: Tensor,
    depth: Tensor,
    xy_before: Tensor,
    whitening: Tensor,
    lens: Tensor,
    lens_before: Tensor,
    fisheye: bool,
    start: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Fits a camera's small rigid motion to points of known depth that were tracked in its images.

    It minimises the reprojection error under the loss of Geman and McClure (Bulletin of the ISI,
    1987), whose scale follows the median error. A point with a NaN anywhere is left out.

    Args:
        xy: (2, N) float32, the points' pixels now, with N ≤ 512.
        depth: (N,), their z now, in metres.
        xy_before: (2, N), their pixels in the earlier image.
        whitening: (3, N), xx, xy and yy of an upper triangular W, where WᵀW is a track's precision.
        lens: `Camera.packed_lens` now, as float32.
        lens_before: the same for the earlier image.
        fisheye: `Camera.fisheye`.
        start: a twist to start from; None for no motion.

    Returns:
        twist: (6,), a rotation vector in radians and a translation in metres.
        before_from_now: that motion as a 3×4 matrix. The rotation is exact to the second order.
        predicted: (2, N), where it puts the points in the earlier image.

    Examples:
        >>> import torch
        >>> from ffx import Camera, ops
        >>> camera = Camera((64, 64), [[100, 0, 32], [0, 100, 32], [0, 0, 1]])
        >>> lens = torch.tensor(camera.packed_lens, dtype=torch.float32)
        >>> xy = 64 * torch.rand(2, 50, generator=torch.Generator().manual_seed(0))
        >>> depth, whitening = torch.linspace(1, 4, 50), torch.tensor([[10.0], [0], [10]])
        >>> whitening = whitening.expand(3, 50)  # each track is good to a tenth of a pixel
        >>> before = xy + torch.stack([5 / depth, 0 * depth])  # parallax from a step of 5 cm
        >>> fit = ops.fit_motion(xy, depth, before, whitening, lens, lens, False, None)
        >>> round(float(fit[0][3]), 3)
        0.05
    """
    rays = unproject(lens, fisheye, xy.T)
    points = torch.cat([rays, rays[:, 2:] / depth[:, None]], 1)
    axes, identity = torch.eye(3, device=xy.device), torch.eye(6, device=xy.device)

    def transform(twist: Tensor) -> Tensor:
        skew = torch.linalg.cross(axes, twist[None, :3])
        return torch.cat([axes + skew + 0.5 * rotate(skew, skew.T).T, twist[3:, None]], 1)

    def moved(twist: Tensor) -> Tensor:
        return (transform(twist) * points[:, None]).sum(2)

    def whitened(offsets: Tensor) -> Tensor:
        x, y = offsets.unbind(-1)
        return torch.stack([whitening[0] * x + whitening[1] * y, whitening[2] * y], -1)

    twist = xy.new_zeros(6) if start is None else start
    for _ in range(_ITERATIONS):
        q = moved(twist)
        pixel = project(lens_before, fisheye, q)
        stepped = project(lens_before, fisheye, q + _STEP * axes[:, None])
        slope = whitened((stepped - pixel) / _STEP).permute(1, 2, 0)
        residual = whitened(xy_before.T - pixel)
        by_rotation = torch.linalg.cross(q[:, None], slope)
        rows = torch.cat([by_rotation, slope * points[:, 3:, None], residual[..., None]], 2)
        usable = rows.sum((1, 2), keepdim=True).isfinite()
        error = residual.square().sum(1)[:, None, None].where(usable, torch.nan)
        scale = _SCALE_PER_MEDIAN * error.nanmedian().nan_to_num(0)
        scale = scale.clamp(_MIN_SCALE, _MAX_SCALE).log2().ceil().exp2()
        root_weight = scale / (scale + error)
        rows = (rows * root_weight).where(usable, 0).flatten(0, 1).double()
        normal = rows.T[:6] @ rows
        variance = _STILL_VARIANCE + twist.square().sum()
        hessian = normal[:, :6] * (1 + _DAMPING * identity) + identity / variance
        # On the host, since threads that race to load torch's CUDA solvers fail (pytorch#90613).
        inverse = torch.linalg.inv_ex(hessian.cpu()).inverse.to(xy.device)
        twist = twist + (inverse @ (normal[:, 6] - twist / variance)).float()
    return twist, transform(twist), project(lens_before, fisheye, moved(twist)).T.contiguous()
