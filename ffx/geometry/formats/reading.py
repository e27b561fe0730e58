"""The interface of a calibration format's reader, and the helpers that readers share."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ffx.core.files import naming
from ffx.geometry.camera import Camera, pinhole, rigid_transform
from ffx.geometry.formats.document import Document
from ffx.geometry.numbers import Matrix

Shape = Sequence[int]
Size = tuple[int, int]
#: Takes two cameras' names, and returns the 4×4 transform `first_from_second`, in metres.
RelativePose = Callable[[str, str], Matrix]

#: Each unit's length in metres.
UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}
#: What ROS, Kalibr and EuRoC call each of ffx's lens models.
_LENSES = {
    "opencv": ("plumb_bob", "rational_polynomial", "radtan", "radial-tangential", "none"),
    "fisheye": ("equidistant", "equi", "fisheye", "kannala_brandt"),
}
# How far a principal point may be from the middle of an image, as a fraction of its sides, before
# the calibration is taken to be of another resolution. Real lenses are a few percent off.
#: Along one axis. Widening 640×480 to 848×480 moves it by 0.12.
_MAX_OFF_CENTRE = 0.11
#: Along both axes in one direction. Scaling 640×480 to 720×540 moves it by 0.056.
_MAX_DIAGONAL_OFF_CENTRE = 0.04
#: How far a rigid transform's determinant may be from 1. It admits values printed with few digits.
_DETERMINANT_TOLERANCE = 0.01


@dataclass(frozen=True)
class Request:
    """What the user knows and the files may not. `Rig.load` describes these."""

    shapes: Mapping[str, Shape] = field(default_factory=dict)
    unit: float | None = None
    lens: str | None = None
    rectified: bool = False


class Calibration(NamedTuple):
    """The cameras in another tool's calibration.

    Each is read only when it is asked for, so that a fault in an unused camera does no harm.

    Attributes:
        names: what the file calls its cameras.
        camera: makes the named camera, at the origin, given its images' size if that is known.
        pose: gives the transform between two named cameras.
        roles: the name of each role's camera, unless the user chooses otherwise.
    """

    names: Collection[str]
    camera: Callable[[str, Size | None], Camera]
    pose: RelativePose
    roles: Mapping[str, str] = {}


class Format(NamedTuple):
    """One tool's calibration format: how to recognise it, and how to read it.

    Attributes:
        name: what messages call it.
        signature_keys: a file with any of these is of this format, unless another one claims it.
        read: the reader.
        multi_file: whether one calibration may come as several files.
        claims: whether a file is of this format beyond doubt, whatever other keys it has.
        options: which of "unit" and "lens" the user may give.
    """

    name: str
    signature_keys: tuple[str, ...]
    read: Callable[[list[Document], Request], Calibration]
    multi_file: bool = False
    claims: Callable[[Document], bool] = lambda _: False
    options: tuple[str, ...] = ()


def parse_unit(unit: str | float) -> float:
    """Returns the length in metres of "m", "cm", "mm", or a number of metres."""
    try:
        metres = UNITS.get(str(unit)) or float(unit)
    except ValueError:
        metres = math.nan
    if not 0 < metres < math.inf:
        raise ValueError(f"unit must be m, cm, mm or a length in metres, got {unit!r}")
    return metres


def make_camera(
    document: Document,
    size: Matrix | Sequence[float] | None,
    intrinsics: Matrix,
    image_size: Size | None = None,
    **rest: Any,
) -> Camera:
    """Makes a camera of the file's `size`, or of its images' size if the file has none."""
    with naming(document.place):
        camera_size: Any = _infer_size(image_size, intrinsics) if size is None else size
        return Camera(camera_size, intrinsics, **rest)


def cropped(
    camera: Camera, left: float, top: float, width: float, height: float, size: Size
) -> Camera:
    """The camera of a rectangle of an image, given in pixels, once that is resampled to `size`."""
    x, y = size[0] / width, size[1] / height
    change = pinhole(x, y, (0.5 - left) * x - 0.5, (0.5 - top) * y - 0.5)
    return replace(camera, size=size, K=change @ camera.K)


def centre_cropped(camera: Camera, size: Size) -> Camera:
    """The camera of an image that is scaled to cover `size`, and then cropped about its centre."""
    width, height = camera.size
    scale = min(width / size[0], height / size[1])
    kept = size[0] * scale, size[1] * scale
    return cropped(camera, (width - kept[0]) / 2, (height - kept[1]) / 2, *kept, size)


def choose_mode(modes: Collection[Size], image_size: Size | None, what: str) -> Size:
    """Picks the sensor mode that has the images' size. Without images, it picks the largest."""
    if not modes:
        raise ValueError(f"{what} has no calibrated mode")
    if image_size is None:
        return max(modes)
    if image_size not in modes:
        known = ", ".join(f"{width}×{height}" for width, height in sorted(modes))
        raise ValueError(
            f"{what} has no mode of {image_size[0]}×{image_size[1]}; "
            f"give images of one of its resolutions: {known}"
        )
    return image_size


def from_absolute_poses(camera_from_rig: Callable[[str], Matrix]) -> RelativePose:
    """Relative poses, for a file that gives each camera's pose in one common frame."""
    return lambda name, origin: camera_from_rig(name) @ np.linalg.inv(camera_from_rig(origin))


def from_chained_poses(
    place: str, parent_of: Callable[[str], str | None], parent_from: Callable[[str], Matrix]
) -> RelativePose:
    """Relative poses, for a file that gives each camera's pose relative to a parent camera.

    Only the links between the two cameras are read.
    """

    def ancestry(name: str) -> list[str]:
        ancestors = [name]
        while (parent := parent_of(ancestors[-1])) is not None and parent not in ancestors:
            ancestors.append(parent)
        return ancestors

    def ancestor_from_first(ancestors: list[str], ancestor: str) -> Matrix:
        transform: Matrix = np.eye(4)
        for name in ancestors[: ancestors.index(ancestor)]:
            transform = parent_from(name) @ transform
        return transform

    def pose(name: str, origin: str) -> Matrix:
        name_ancestors, origin_ancestors = ancestry(name), ancestry(origin)
        common = [camera for camera in name_ancestors if camera in origin_ancestors]
        if not common:
            raise ValueError(f"{place}: no extrinsics link {name} with {origin}")
        common_from_name = ancestor_from_first(name_ancestors, common[0])
        return np.linalg.inv(common_from_name) @ ancestor_from_first(origin_ancestors, common[0])

    return pose


def checked_transform(document: Document, key: str, transform: Matrix) -> Matrix:
    """Returns the 4×4 transform, and raises unless its determinant is 1, as a rigid one's is."""
    if not abs(np.linalg.det(transform) - 1) < _DETERMINANT_TOLERANCE:
        raise ValueError(f"{document.place}: {key} must be a rotation and a translation")
    return transform


def projection_pose(document: Document, projection: Matrix, unit: float = 1.0) -> Matrix:
    """The pose of a rectified image's camera, from its 3×4 projection matrix."""
    return rigid_from_matrix(np.eye(3), unit * projection_translation(document, projection))


def projection_translation(document: Document, projection: Matrix) -> Matrix:
    """The translation t of a 3×4 projection matrix K·[I | t]."""
    if not np.linalg.det(projection[:, :3]):
        raise ValueError(f"{document.place}: a projection matrix has no focal length")
    return np.linalg.solve(projection[:, :3], projection[:, 3])


def rigid_from_matrix(rotation: Matrix, translation: Matrix) -> Matrix:
    """The 4×4 transform with this 3×3 rotation and this translation."""
    return np.block([[rotation, translation[:, None]], [np.zeros(3), 1]])


def quaternion_rotation(w: float, xyz: Matrix) -> Matrix:
    """The 3×3 rotation of a Hamilton quaternion of any length."""
    sine = np.linalg.norm(xyz)
    axis_angle = xyz * 2 * np.arctan2(sine, w) / max(sine, 1e-300)
    return rigid_transform(axis_angle, np.zeros(3))[:3, :3]


def quaternion_pose(w: float, xyz: Sequence[float], translation: Sequence[float]) -> Matrix:
    """The 4×4 transform that rotates by a Hamilton quaternion, and then translates."""
    return rigid_from_matrix(quaternion_rotation(w, np.array(xyz)), np.array(translation))


def lens_model(document: Document) -> str:
    """The ffx lens model that a document's `distortion_model` names."""
    name = document.text("distortion_model")
    for model, names in _LENSES.items():
        if name in names:
            return model
    known = ", ".join(name for names in _LENSES.values() for name in names)
    raise ValueError(f"{document.place}: distortion_model is {name!r}; ffx knows {known}")


def refuse_rectified(document: Document, request: Request) -> None:
    """Raises if the user has rectified images, for a format that describes only raw ones."""
    if request.rectified:
        raise ValueError(f"{document.place}: the file does not describe rectified images")


def _infer_size(size: Size | None, intrinsics: Matrix) -> Size:
    """The images' size or its transpose, whichever has the principal point near its centre."""
    if size is None:
        raise ValueError(
            "the file has no image size, so give the images too (--main and --wide, or shapes=)"
        )
    centre = intrinsics[:2, 2]
    fitted = min(size, (size[1], size[0]), key=lambda sides: abs(centre / sides - 0.5).max())
    off = centre / fitted - 0.5
    is_scaled = off.prod() > 0 and abs(off).min() > _MAX_DIAGONAL_OFF_CENTRE
    if is_scaled or abs(off).max() > _MAX_OFF_CENTRE:
        raise ValueError(
            f"the file has no image size, and its principal point ({centre[0]:.0f}, "
            f"{centre[1]:.0f}) is far from the middle of a {size[0]}×{size[1]} image, as if it "
            f"was calibrated at a resolution near {2 * centre[0]:.0f}×{2 * centre[1]:.0f}; add the "
            "calibration's own image_width and image_height to the file"
        )
    return fitted
