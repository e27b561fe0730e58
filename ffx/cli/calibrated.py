"""Loads image files and their calibration as a snapshot, for `ffx rig` and `ffx stereo`."""

import math
from pathlib import Path

import torch
from torch import Tensor

from ffx import io
from ffx.calibration.rows import HARMFUL_ROW_ERROR, TYPICAL_ROW_ERROR, vertical_disparity
from ffx.cli.sequences import roles
from ffx.core.files import check_file, naming
from ffx.geometry import Camera, Rig
from ffx.image.pyramid import ImagePyramid
from ffx.io.images import is_sideways

#: In pixels, at the image's border. A calibration with less distortion than this may itself be that
#: of rectified images. A round value.
_MIN_RAW_DISTORTION = 1.0
#: The distances at which a scene is considered, in baselines: 5 to 5,000, as powers of ten.
_LOG_DISTANCES = (0.7, 3.7)


def load_calibrated(
    files: list[Path],
    main: Path | None,
    wide: Path | None,
    tof: Path | None,
    choices: list[str] | None,
    unit: str | None,
    lens: str | None,
    rectified: bool,
    resized: bool = False,
) -> io.Snapshot:
    """Reads the rig in the sensor mode that the images have, and checks that it describes them.

    `choices` are the values of `--camera`. The options after it are those of `Rig.load`.
    """
    paths = {role: path for role, path in (("main", main), ("wide", wide)) if path}
    images = {role: io.read_image(path) for role, path in paths.items()}
    shapes = {role: tuple(image.shape) for role, image in images.items()}
    # A headerless frame has 16 bits a pixel, and can be read only once the rig gives its size.
    tof_frame = io.read_tof(tof) if tof and not io.is_headerless(tof) else None
    if tof_frame is not None:
        frame = tof_frame if isinstance(tof_frame, Tensor) else tof_frame.depth
        shapes["tof"] = tuple(frame.shape[-2:])
    elif tof:
        shapes["tof"] = (check_file(tof).stat().st_size // 2,)
    rig = Rig.load(
        *files,
        shapes=shapes,
        cameras=roles("--camera", choices),
        unit=unit,
        lens=lens,
        rectified=rectified,
        resized=resized,
    )
    if tof and tof_frame is None:
        tof_frame = io.read_tof(tof, rig.camera("tof").size)
    for role, path in paths.items():
        with naming(path):
            images[role] = _checked_image(images[role], path, rig.camera(role))
    if main and wide and is_rectified_already(rig, images["main"], images["wide"]):
        raise ValueError(
            f"{main} and {wide} are rectified already, but {files[0]} describes the unrectified "
            "images; give those, or add --rectified"
        )
    return io.Snapshot(rig, images.get("main"), images.get("wide"), tof_frame)


def _checked_image(image: Tensor, path: Path, camera: Camera) -> Tensor:
    """The image, which must be of the camera's size. EXIF rotation is applied if that needs it."""
    if is_sideways(image.shape, camera.size):
        image = io.read_image(path, camera.size)
    (height, width), (camera_width, camera_height) = image.shape[:2], camera.size
    if (width, height) != camera.size:
        advice = (
            "turn it back to how the sensor saw it"
            if (height, width) == camera.size
            else "if it shows the same view at another resolution, add --resized, "
            "and if it is cropped, calibrate in this mode"
        )
        raise ValueError(
            f"the image is {width}×{height}, but the calibration's image size is "
            f"{camera_width}×{camera_height}; {advice}"
        )
    return camera.image("the image", image)


def is_rectified_already(rig: Rig, main: Tensor, wide: Tensor) -> bool:
    """Whether the images' rows line up, although the calibration says that raw images' cannot.

    Many cameras rectify by default. Rectifying again would bias depth, even after recalibration.
    """
    main_camera, wide_camera = rig.camera("main"), rig.camera("wide")
    if main_camera.floating or main_camera.size != wide_camera.size:
        return False
    rays = torch.from_numpy(main_camera.border_rays)
    pixels = main_camera.project(rays)
    undistorted = Camera(main_camera.size, main_camera.K).project(rays)
    distortion = (undistorted - pixels).norm(dim=1).nanmedian()
    baseline = math.dist(main_camera.position, wide_camera.position)
    points = rays * baseline * torch.logspace(*_LOG_DISTANCES, steps=7)[:, None, None]
    wide_pixels = wide_camera.project(wide_camera.points_from(main_camera, points))
    # The vertical disparity that raw images would have, at the distance where it is smallest.
    expected = (wide_pixels - pixels)[..., 1].abs().nanmedian(1).values.min()
    if not (distortion > _MIN_RAW_DISTORTION and expected > HARMFUL_ROW_ERROR):
        return False
    return vertical_disparity(ImagePyramid(main), ImagePyramid(wide)) < TYPICAL_ROW_ERROR
