"""Resampling between a camera's own pixels and a rectified pinhole view."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.maths import sample_surface
from ffx.geometry.camera import rotate
from ffx.geometry.lens import pixel_grid, project, unproject


def pixel_rays(
    lens: Tensor, fisheye: bool, left: float, top: float, height: int, width: int
) -> Tensor:
    """Unit rays (3, height, width) of a block of pixels, whose first lies at (left, top)."""
    pixels = pixel_grid(height, width, lens.device) + lens.new_tensor([left, top])
    rays = unproject(lens, fisheye, pixels)
    return (rays / rays.norm(dim=2, keepdim=True)).permute(2, 0, 1).contiguous()


def rectify(
    image: Tensor, lens: Tensor, fisheye: bool, ray_from_view: Tensor, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """Undistorts and rectifies an image: samples it bilinearly, as a pinhole view would see it.

    Args:
        image: (H, W, 1, 3 or 4) uint8.
        lens: `Camera.packed_lens`, as float32.
        fisheye: `Camera.fisheye`.
        ray_from_view: (3, 3) float32, from the view's pixels to rays in the camera's frame.
        height: the view's height, in pixels.
        width: the view's width, in pixels.

    Returns:
        rectified: (height, width, channels) uint8. The image's border is repeated beyond it.
        seen: (height, width) bool, true where the view lies within the image.

    Examples:
        >>> import torch
        >>> from ffx import Camera, ops
        >>> camera = Camera((3, 1), [[100, 0, 1], [0, 100, 0], [0, 0, 1]])
        >>> lens = torch.tensor(camera.packed_lens, dtype=torch.float32)
        >>> ray_from_view = torch.diag(torch.tensor([0.01, 0.01, 1]))  # its centre is at x = 0
        >>> image = torch.tensor([[[10], [20], [30]]], dtype=torch.uint8)
        >>> view, seen = ops.rectify(image, lens, False, ray_from_view, height=1, width=3)
        >>> view.flatten().tolist(), seen.tolist()
        ([20, 30, 30], [[True, True, False]])
    """
    view = functional.pad(pixel_grid(height, width, image.device), (0, 1), value=1.0)
    source = project(lens, fisheye, rotate(ray_from_view, view))
    size = source.new_tensor([image.shape[1], image.shape[0]])
    grid = (2 * source.nan_to_num(0) + 1) / size - 1
    sampled = functional.grid_sample(
        image.permute(2, 0, 1)[None].float(), grid[None], padding_mode="border", align_corners=False
    )
    return (sampled[0].permute(1, 2, 0) + 0.5).byte().contiguous(), _inside(source, size)


def unrectify(
    inverse_depth: Tensor,
    view_confidence: Tensor,
    lens: Tensor,
    fisheye: bool,
    view_from_ray: Tensor,
    step: float,
    height: int,
    width: int,
) -> tuple[Tensor, Tensor]:
    """Turns a pinhole view's inverse depth into depth on a camera's own pixels.

    Args:
        inverse_depth: (h, w) float32, in 1/m.
        view_confidence: (h, w) float32, from 0 to 1.
        lens: `Camera.packed_lens`, as float32.
        fisheye: `Camera.fisheye`.
        view_from_ray: (3, 3) float32, the view's K times its rotation from the camera.
        step: inverse depths further apart than this are not blended, in 1/m.
        height: the camera's height, in pixels.
        width: the camera's width, in pixels.

    Returns:
        depth: (height, width) in metres; NaN for rays that do not point ahead.
        confidence: the nearest view pixel's; 0 beyond the view, whose border is repeated.

    Examples:
        >>> import torch
        >>> from ffx import Camera, ops
        >>> K = [[100.0, 0, 1], [0, 100, 0], [0, 0, 1]]
        >>> lens = torch.tensor(Camera((3, 1), K).packed_lens, dtype=torch.float32)
        >>> maps = torch.full((1, 2), 0.25), torch.ones(1, 2)  # the view is a pixel narrower
        >>> depth, confidence = ops.unrectify(*maps, lens, False, torch.tensor(K), 0.1, 1, 3)
        >>> depth.tolist(), confidence.tolist()
        ([[4.0, 4.0, 4.0]], [[1.0, 1.0, 0.0]])
    """
    rays = unproject(lens, fisheye, pixel_grid(height, width, inverse_depth.device))
    in_view = rotate(view_from_ray, rays)
    source = in_view[..., :2] / in_view[..., 2:]
    size = source.new_tensor([inverse_depth.shape[1], inverse_depth.shape[0]])
    blended, confidence = sample_surface(inverse_depth, view_confidence, source, step)
    ahead = (rays[..., 2] > 0) & (in_view[..., 2] > 0) & (blended > 0)
    depth = torch.where(ahead, rays[..., 2] / (in_view[..., 2] * blended), math.nan)
    return depth, torch.where(ahead & _inside(source, size), confidence, 0)


def _inside(position: Tensor, size: Tensor) -> Tensor:
    return ((position >= -0.5) & (position <= size - 0.5)).all(-1)
