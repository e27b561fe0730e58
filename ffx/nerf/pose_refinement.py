"""Checks and refines a capture's poses before a fit, and finds its scale and sparse points."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor
from torch.nn import functional

from ffx.geometry import Camera
from ffx.nerf.bundle_adjustment import Bundle
from ffx.nerf.depth_planes import fit_depth_planes
from ffx.nerf.image_store import ImageStore
from ffx.nerf.metric_scale import Scale, scale_from_overlap, scale_from_tracks
from ffx.nerf.observations import DepthObservations
from ffx.nerf.outlier_poses import find_outlier_poses
from ffx.nerf.tracks import build_tracks

# These are round values; none is derived from a measurement.
#: With fewer tracks than this, the poses are taken as given.
_MIN_TRACKS = 30
#: Reprojection errors as shares of the focal length: the largest of an inlier, and the median from
#: which poses are too wrong for bundle adjustment to start from.
_INLIER_ERROR, _MAX_INITIAL_ERROR = 0.003, 0.06
#: A shorter focal length counts as this many pixels, so that an inlier may always be 0.9 px off.
_MIN_TOLERANCE_FOCAL = 300
#: Poses are replaced only if bundle adjustment leaves less than this share of their error.
_MAX_ADJUSTED_ERROR_SHARE = 0.85
#: How often the depth planes are fitted, each time followed by a bundle adjustment.
_DEPTH_PLANE_PASSES = 2
#: If over this many points have three views or more, the points with two views are dropped.
_ENOUGH_MULTI_VIEW_POINTS = 300
#: A point needs this parallax in pixels to be kept, and has a confidence of ½ at that one.
_MIN_PARALLAX, _HALF_CONFIDENCE_PARALLAX = 1, 15


class OutlierPosesError(ValueError):
    """The poses of a few `photos`, given by their indices, contradict those of the rest."""

    def __init__(self, photos: list[int]) -> None:
        super().__init__(f"the poses of photos {photos} do not fit the others")
        self.photos = photos


@dataclass(frozen=True, eq=False)
class RefinedPoses:
    """The result of `refine_poses`.

    Attributes:
        cameras: each photo's refined camera, in a frame that is `scale` times the given one.
        scale: metres per unit of the given poses, or 1 without measured depth.
        sparse_points: the tracks, triangulated from the fitted photos alone.
        reprojection_errors: the median in pixels, with the given cameras and with the refined
            ones. Both are None if there were too few tracks.
    """

    cameras: list[Camera]
    scale: float
    sparse_points: DepthObservations
    reprojection_errors: tuple[float | None, float | None]


def refine_poses(store: ImageStore, fitted: Tensor) -> RefinedPoses:
    """Builds feature tracks, runs bundle adjustment, and scales the result to any measured depth.

    Args:
        fitted: (V,), which photos the field will be fitted to. The others get a refined pose too,
            but add no depth and no points.

    Raises:
        OutlierPosesError: if a few of the poses are wrong. Drop those photos, and call again.
        ValueError: if the poses as a whole do not fit the photos.
    """
    cameras = given = [photo.camera for photo in store.photos]
    with_depth = {i: photo for i, photo in enumerate(store.photos) if fitted[i] and photo.depth}
    tracks = build_tracks(store, cameras)
    if len(tracks.photo) < _MIN_TRACKS:
        scale = scale_from_overlap([*with_depth.values()])
        cameras = [camera.with_world_scale(scale) for camera in cameras]
        return RefinedPoses(cameras, scale, DepthObservations.concatenate([]), (None, None))

    focal = float(np.median([camera.focal for camera in cameras]))
    # Points that were fitted to wrong cameras are a poor start, so they only judge the result.
    start = Bundle.from_cameras(cameras, tracks)
    bundle = start.with_points_adjusted()
    given_error = error = bundle.median_error()
    if given_error < _MAX_INITIAL_ERROR * focal:
        adjusted = start.adjusted()
        if (adjusted_error := adjusted.median_error()) < _MAX_ADJUSTED_ERROR_SHARE * given_error:
            bundle, error, cameras = adjusted, adjusted_error, adjusted.cameras()
            tracks = adjusted.tracks

    inlier_tolerance = _INLIER_ERROR * max(focal, _MIN_TOLERANCE_FOCAL)
    pose_tolerance = 2 * inlier_tolerance
    if outliers := find_outlier_poses(cameras, tracks, pose_tolerance):
        raise OutlierPosesError(outliers)
    if error > pose_tolerance:
        raise ValueError(
            "the poses do not fit the photos: matched features miss each other, or meet behind "
            "the cameras. Check the poses' axes, that they go from camera to world, the focal "
            "length, and which photo each belongs to"
        )

    found = scale_from_tracks(bundle, with_depth)
    scale, is_distorted = found or Scale(scale_from_overlap([*with_depth.values()]))
    bundle = Bundle.from_cameras([camera.with_world_scale(scale) for camera in cameras], tracks)
    if with_depth and error < given_error and not is_distorted:
        # Photos alone hardly tell a longer lens from a deeper scene, so adjusted cameras may have
        # drifted from the depth maps. Point-to-plane residuals bring them back.
        for _ in range(_DEPTH_PLANE_PASSES):
            bundle = replace(bundle, planes=fit_depth_planes(bundle, with_depth)).adjusted(given)
        error = bundle.median_error()

    bundle = bundle.triangulated(bundle.tracks.restricted_to(fitted))
    points = _sparse_points(bundle, inlier_tolerance, focal)
    return RefinedPoses(bundle.cameras(), scale, points, (given_error, error))


def _sparse_points(bundle: Bundle, tolerance: float, focal: float) -> DepthObservations:
    """The observations of each point that has parallax and reprojects within `tolerance` pixels."""
    observed, rays = bundle.observed, functional.normalize(bundle.camera_to_point(), dim=2)
    track_length = observed.sum(1)
    # The rays' RMS angle about their mean, the triangulation angle, says how well depth is fixed.
    mean_ray = (rays * observed[..., None]).sum(1) / track_length[:, None]
    parallax = (1 - mean_ray.square().sum(1)).clamp_min(0).sqrt() * focal
    max_error = bundle.reprojection_errors().nan_to_num(0).amax(1)
    inlier = (max_error < tolerance) & (parallax > _MIN_PARALLAX)
    # Two photos can agree on a wrong match along the epipolar line; three hardly can.
    multi_view = inlier & (track_length >= 3)
    has_enough = multi_view.sum() > _ENOUGH_MULTI_VIEW_POINTS
    kept = multi_view if has_enough else inlier & (track_length >= 2)

    point, slot = (observed & kept[:, None]).nonzero().T
    photo = bundle.tracks.photo[point, slot]
    confidence = 1 / (1 + (_HALF_CONFIDENCE_PARALLAX / parallax).square())
    return DepthObservations(bundle.points[point], photo, bundle.position[photo], confidence[point])
