"""Local planes of the depth maps, for point-to-plane residuals."""

import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry import Camera
from ffx.geometry.camera import transform_points
from ffx.nerf.bundle_adjustment import Bundle, DepthPlanes
from ffx.nerf.observations import unproject_depth_at
from ffx.photos import Photo

# These are round values; they are not calibrated for any one sensor.
#: A measurement's standard deviation, and the radius of its plane, as shares of the distance.
_RELATIVE_SIGMA, _RELATIVE_RADIUS = 0.007, 0.01
#: Four samples that are over so many standard deviations from coplanar lie across a depth edge.
_MAX_NON_PLANARITY = 2


def fit_depth_planes(bundle: Bundle, photos: dict[int, Photo]) -> DepthPlanes:
    """For each observation, the plane through four depth samples around its point's projection.

    Args:
        bundle: in metres.
        photos: those whose depth may be used, by their index in the bundle.
    """
    shape, cameras = bundle.tracks.photo.shape, bundle.cameras()
    planes = DepthPlanes(
        normal=bundle.points.new_zeros((*shape, 3)),
        offset=bundle.points.new_zeros(shape),
        attached=bundle.observed,
    )
    for index, photo in photos.items():
        if photo.depth is None:
            continue
        observed = bundle.tracks.photo == index
        refined = photo.with_refined_camera(cameras[index])
        assert refined.depth is not None
        sensor, distance, confidence = refined.depth.read()
        sensor_in_scene = refined.in_scene(sensor)
        points = transform_points(sensor_in_scene.camera_from_rig, bundle.points[observed.any(1)])
        normal, centre = planes_around(points, sensor, distance, confidence)

        pose = (sensor if photo.depth.attached else sensor_in_scene).rig_from_camera
        normal = normal @ normal.new_tensor(pose[:3, :3]).T
        planes.normal[observed], planes.attached[observed] = normal, photo.depth.attached
        planes.offset[observed] = (normal * transform_points(pose, centre)).sum(1)
    return planes


def planes_around(
    points: Tensor, sensor: Camera, distance: Tensor, confidence: Tensor
) -> tuple[Tensor, Tensor]:
    """The planes that a sensor measured where it sees these points (N, 3), all in its own frame.

    Returns:
        Their normals (N, 3) over the measurement's standard deviation, and a point (N, 3) on each.
        A normal is zero where there is no plane.
    """
    radius = max(_RELATIVE_RADIUS * sensor.focal, 1)
    offsets = radius * torch.tensor([[1, 0], [-1, 0], [0, 1], [0, -1]])
    pixels = sensor.project(points) + offsets[:, None]
    right, left, below, above = samples = unproject_depth_at(pixels, sensor, distance, confidence)
    sigma = _RELATIVE_SIGMA * right.norm(dim=1, keepdim=True)
    normal = functional.normalize(torch.linalg.cross(right - left, below - above)) / sigma
    non_planarity = (normal * (right + left - below - above)).sum(1, keepdim=True)
    return normal.where(non_planarity.abs() < _MAX_NON_PLANARITY, 0), samples.mean(0).nan_to_num(0)
