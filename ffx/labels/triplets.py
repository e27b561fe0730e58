"""Stereo triplets: three rectified views at a photo's pose, and the centre view's disparity.

They follow NeRF-Supervised Deep Stereo (Tosi et al., CVPR 2023). A label's confidence is what that
paper calls ambient occlusion (AO): Σ w·α along the ray, near 1 on a sharp surface and low in fog.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ffx.geometry import Camera
from ffx.geometry.camera import pinhole, rigid_transform
from ffx.labels.reliability import has_texture, is_reliable
from ffx.nerf import Nerf, Rendering

#: The default baselines give near things these disparities, as shares of the width. They are in the
#: ratios of the paper's baselines, 1 : 3 : 5.
_NEAR_DISPARITIES = 0.02, 0.06, 0.1
# The rest are round values.
#: "Near things" are at this quantile of the depths in view.
_NEAR_QUANTILE = 0.05
#: The samples to each step of the fit. AO falls with shorter steps, so its thresholds hold only for
#: the first. Depth gains from more.
_COLOUR_FINENESS, _DEPTH_FINENESS = 1, 3


class Triplet(NamedTuple):
    """Three rectified views of a scene, with the centre view's disparity and its confidence.

    Attributes:
        baseline: from the centre to each side view, in the scene's units.
        left: (H, W, 3), uint8 RGB.
        centre: (H, W, 3), uint8 RGB. Its pixel at x is at x + disparity in the left view, and at
            x − disparity in the right view.
        right: (H, W, 3), uint8 RGB.
        disparity: (H, W), in pixels. It is NaN where the ray hits nothing.
        ao: (H, W), the centre's ambient occlusion (AO), from 0 to 1. It is high on a sharp surface.
        mean_ao: of the left, centre and right views, leaving out any transparent background.
        reliable: (H, W), where stereo or a depth sensor confirms the disparity. If it is None,
            texture in the centre view stands in for that.

    Examples:
        Only the textured half of this view can be labelled.

        >>> import torch
        >>> from ffx.labels import Triplet
        >>> image = torch.zeros((20, 40, 3), dtype=torch.uint8)
        >>> image[::2, 20:] = 255
        >>> ones = torch.ones(20, 40)
        >>> triplet = Triplet(0.1, image, image, image, 4 * ones, 0.8 * ones, (0.8, 0.8, 0.8))
        >>> triplet.label_mask(ao_threshold=0.4)[10, [5, 35]].tolist()
        [False, True]
    """

    baseline: float
    left: Tensor
    centre: Tensor
    right: Tensor
    disparity: Tensor
    ao: Tensor
    mean_ao: tuple[float, ...]
    reliable: Tensor | None = None

    @property
    def views(self) -> tuple[Tensor, Tensor, Tensor]:
        """The left, centre and right images."""
        return self.left, self.centre, self.right

    def label_mask(self, ao_threshold: float) -> Tensor:
        """Where the disparity is fit to be a label.

        Args:
            ao_threshold: the lowest AO that is accepted.

        Returns:
            (H, W), true where there is a disparity that is `reliable` and has enough AO.
        """
        reliable = has_texture(self.centre) if self.reliable is None else self.reliable
        return reliable & (self.ao >= ao_threshold) & self.disparity.isfinite()


def triplet_camera(camera: Camera, megapixels: float) -> Camera:
    """A pinhole camera at the same pose, with square pixels, and with at most `megapixels`."""
    width, height = camera.size
    scale = min(math.sqrt(megapixels * 1e6 / (width * height)), 1)
    small = camera.resized((max(round(width * scale), 2), max(round(height * scale), 1)))
    intrinsics = pinhole(small.focal, small.focal, *small.K[:2, 2])
    return Camera(small.size, intrinsics, camera_from_rig=camera.camera_from_rig)


def choose_baselines(nerf: Nerf) -> tuple[float, ...]:
    """Chooses three baselines that give a useful spread of disparities, in any units.

    Args:
        nerf: a fitted scene.

    Returns:
        Baselines in the scene's units, to two significant figures. In the median photo they give
        near things a disparity of 2%, 6% and 10% of the width.

    Examples:
        >>> from ffx import Camera, labels, nerf, sim
        >>> lens = Camera((48, 36), [[42, 0, 23.5], [0, 42, 17.5], [0, 0, 1]])
        >>> sim.photograph(sim.room(), sim.sweep(lens, 2.2, 0.45, count=3), "photos")
        >>> scene = nerf.fit("photos", "run", nerf.FitOptions(steps=16))
        >>> baselines = labels.choose_baselines(scene)
        >>> [round(baseline / baselines[0]) for baseline in baselines]
        [1, 3, 5]
    """

    def disparity_per_baseline(camera: Camera) -> float:
        """Of near things, as a share of the width."""
        depths = nerf.metadata.bounds.points_in_view(camera)[:, 2].abs()
        return camera.focal / camera.size[0] / float(depths.quantile(_NEAR_QUANTILE))

    median = np.median([disparity_per_baseline(camera) for camera in nerf.cameras.values()])
    return tuple(float(f"{share / median:.2g}") for share in _NEAR_DISPARITIES)


def render_with_depth(nerf: Nerf, camera: Camera) -> tuple[Rendering, Tensor, Tensor]:
    """A rendering, its depth (H, W) once more with finer steps, and where that is reliable."""
    rendering = nerf.render(camera, fineness=_COLOUR_FINENESS)
    depth = nerf.render_depth(camera, _DEPTH_FINENESS)
    return rendering, depth, is_reliable(rendering.image(), depth, camera, nerf.observed_points)


def render_triplets(nerf: Nerf, camera: Camera, baselines: Sequence[float]) -> Iterator[Triplet]:
    """Renders stereo triplets, as NeRF-Supervised Deep Stereo does (Tosi et al., CVPR 2023).

    The side views are moved along the camera's x axis, and have the centre view's exposure.

    Args:
        nerf: a fitted scene.
        camera: the centre view's. Its distortion is left out, so that the views' rows line up.
        baselines: from the centre to each side view, in the scene's units.

    Yields:
        A triplet for each baseline. The centre view is rendered only once.

    Raises:
        ValueError: if it is a fisheye camera.

    Examples:
        >>> from ffx import Camera, labels, nerf, sim
        >>> lens = Camera((48, 36), [[42, 0, 23.5], [0, 42, 17.5], [0, 0, 1]])
        >>> sim.photograph(sim.room(), sim.sweep(lens, 2.2, 0.45, count=3), "photos")
        >>> scene = nerf.fit("photos", "run", nerf.FitOptions(steps=16))
        >>> narrow, wide = labels.render_triplets(scene, scene.cameras["0001"], [0.1, 0.3])
        >>> round(float((wide.disparity / narrow.disparity).nanmedian()), 3)
        3.0
    """
    if camera.fisheye:
        raise ValueError("a triplet's camera must not be a fisheye, or its rows won't line up")
    camera = Camera(camera.size, camera.K, camera_from_rig=camera.camera_from_rig)

    def render_at(x: float) -> Rendering:
        """The view from `x` to the right of the centre."""
        side_from_centre = rigid_transform(np.zeros(3), np.array([-x, 0, 0]))
        side = camera.placed(side_from_centre @ camera.camera_from_rig)
        return nerf.render(side, exposed_as=camera, fineness=_COLOUR_FINENESS)

    centre, depth, reliable = render_with_depth(nerf, camera)
    for baseline in baselines:
        left, right = render_at(-baseline), render_at(baseline)
        mean_ao = tuple(_mean_ao(view, nerf.metadata.transparent) for view in (left, centre, right))
        disparity = float(camera.K[0, 0]) * baseline / depth
        images = left.image(), centre.image(), right.image()
        yield Triplet(baseline, *images, disparity, centre.ao, mean_ao, reliable)


def _mean_ao(view: Rendering, transparent: bool) -> float:
    """An empty background is left out, but a hole in an opaque scene counts against the view."""
    ao = view.ao[view.opacity > 0.5] if transparent else view.ao.flatten()
    return float(ao.mean().nan_to_num(0))
