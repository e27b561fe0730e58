"""A photo with a known camera, and its depth map.

Here the scene's frame takes the place of the rig's: `camera_from_rig` goes from world to camera.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from ffx import io
from ffx.core.files import naming
from ffx.core.inputs import as_image
from ffx.geometry import Camera, Rig
from ffx.geometry.numbers import Matrix, finite_array
from ffx.io.images import IMAGE_SUFFIXES, shrunk
from ffx.photos.masks import DYNAMIC_MASK_PREFIX, Mask, Transparency, same_aspect
from ffx.tof import decode_tof

#: The most photos in a fit. Bundle adjustment solves a dense system with six unknowns for each.
MAX_PHOTOS = 2000
#: The RGBA value of a masked pixel. Alpha is premultiplied, so no real pixel has this value.
MASKED = (255, 0, 0, 0)
#: 7-Scenes marks a pixel without depth by the highest 16-bit level.
_NO_DEPTH_LEVEL = 2**16 - 1
#: A pose is refused if it scales one axis by less than this share of another. This round value
#: lets through a uniform scale, and rounding in a text file.
_MIN_AXIS_RATIO = 0.95
#: The search for a shrunk copy of the images goes up to `images_32`.
_MAX_SHRINK_FACTOR = 32


@dataclass(frozen=True, eq=False)
class DepthSource:
    """A photo's measured depth, from a ToF or RGB-D sensor. It is read only on demand.

    Attributes:
        path: a map of z, or the folder of a snapshot with ToF data.
        camera: the sensor. Its `camera_from_rig` goes from the photo's camera to it, in metres.
        unit: the metres in one of the map's units.
        attached: whether the sensor moves with the photo's camera when that pose is refined. If
            not, the sensor's pose in the scene is the known one, and stays as it is.

    Examples:
        >>> from pathlib import Path
        >>> import numpy as np
        >>> from ffx import Camera, io, photos
        >>> io.write_image("depth.png", np.full((15, 21), 1500, np.uint16))  # millimetres
        >>> sensor = Camera((21, 15), [[20, 0, 10], [0, 20, 7], [0, 0, 1]])
        >>> _, distance, _ = photos.DepthSource(Path("depth.png"), sensor).read()
        >>> round(float(distance[7, 10]), 3), round(float(distance[7, 0]), 3)
        (1.5, 1.677)
    """

    path: Path
    camera: Camera
    unit: float = 0.001
    attached: bool = True

    def read(self) -> tuple[Camera, Tensor, Tensor]:
        """Reads and decodes the depth.

        Returns:
            The sensor's camera at the map's size; the distance (H, W) along each ray, in metres;
            and its confidence (H, W), from 0 to 1.
        """
        if self.path.is_dir():
            snapshot = io.Snapshot.load(self.path, images=False)
            assert snapshot.tof is not None
            camera, frame = self.camera, decode_tof(snapshot.tof, snapshot.rig)
        else:
            levels = io.read_map(self.path)
            with naming(self.path):
                camera = camera_at_size(self.camera, levels)
                depth = levels.float()
                if not levels.is_floating_point():
                    depth = torch.where(depth == _NO_DEPTH_LEVEL, 0, depth)
                depth = depth * self.unit
                frame = decode_tof(io.TofDepth(depth), Rig(tof=camera))
        return camera, frame.distance, frame.confidence


@dataclass(frozen=True, eq=False)
class Photo:
    """One image of a capture, with its camera. Its pixels are read only on demand.

    Attributes:
        path: the image file.
        camera: its `camera_from_rig` goes from the scene's frame to the camera's.
        depth: what a depth sensor measured at the same moment, if anything.
        mask: where the photo is not to be used.
        companion: a second photo of that moment, such as a snapshot's wide image. Its
            `camera_from_rig` goes from this photo's camera to its own, in metres.
        in_snapshot: whether this is a snapshot's main image.
        transparency: where it shows empty space, besides where its alpha channel says so.

    Examples:
        >>> from pathlib import Path
        >>> import numpy as np
        >>> from ffx import Camera, io, photos
        >>> io.write_image("a.png", np.full((30, 40, 3), 100, np.uint8))
        >>> camera = Camera((40, 30), [[50, 0, 19.5], [0, 50, 14.5], [0, 0, 1]])
        >>> size, pixels = photos.Photo(Path("a.png"), camera).read(max_pixels=300)
        >>> size, tuple(pixels.shape), pixels[0, 0].tolist()
        ((40, 30), (15, 20, 4), [100, 100, 100, 255])
    """

    path: Path
    camera: Camera
    depth: DepthSource | None = None
    mask: Mask = field(default_factory=Mask)
    companion: "Photo | None" = None
    in_snapshot: bool = False
    transparency: Transparency = field(default_factory=Transparency)

    def with_refined_camera(self, camera: Camera) -> "Photo":
        """A copy with this camera.

        A depth sensor that is not `attached` stays where it was. A depth map that is registered to
        the photo takes the new lens too.
        """
        depth = self.depth
        if depth and not depth.attached:
            pose = self.in_scene(depth.camera).camera_from_rig @ camera.rig_from_camera
            depth = replace(depth, camera=depth.camera.placed(pose))
        elif depth and _is_registered(depth.camera, self.camera):
            lens = camera.resized(depth.camera.size).placed(np.eye(4))
            depth = replace(depth, camera=lens)
        return replace(self, camera=camera, depth=depth)

    def in_scene(self, attached: Camera) -> Camera:
        """Turns a camera that is posed relative to this photo into one posed in the scene."""
        return attached.placed(attached.camera_from_rig @ self.camera.camera_from_rig)

    def read(self, max_pixels: float) -> tuple[tuple[int, int], Tensor]:
        """Reads the image, and applies its mask and its transparency.

        Args:
            max_pixels: a larger image is shrunk to at most this many pixels.

        Returns:
            The file's (width, height); and uint8 RGBA (h, w, 4), with premultiplied alpha. Masked
            pixels are (255, 0, 0, 0).

        Raises:
            ValueError: if the file is damaged, or has another aspect ratio than the camera.
        """
        stored = io.read_image(self.path, self.camera.size, alpha=True)
        with naming(self.path):
            width, height = camera_at_size(self.camera, stored).size
            pixels = _as_rgba(stored)
        self.transparency.apply(pixels)
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGBA2mRGBA)
        pixels = shrunk(torch.from_numpy(pixels), max_pixels).numpy()
        shrunk_size = pixels.shape[1], pixels.shape[0]
        pixels[self.mask.masked_pixels((width, height), shrunk_size)] = MASKED
        return (width, height), torch.from_numpy(pixels)


def _is_registered(sensor: Camera, camera: Camera) -> bool:
    """Whether a sensor, posed relative to a camera, has that camera's pose and lens."""
    lens = camera.resized(sensor.size).packed_lens
    return np.allclose(sensor.camera_from_rig, np.eye(4)) and np.allclose(sensor.packed_lens, lens)


def _as_rgba(stored: Tensor) -> np.ndarray:
    """uint8 (H, W, 4), from a grey, RGB or RGBA image of any type."""
    colour = as_image("the photo", stored).numpy()
    conversion = cv2.COLOR_RGB2RGBA if colour.shape[2] == 3 else cv2.COLOR_GRAY2RGBA
    pixels = cv2.cvtColor(colour, conversion)
    if stored.shape[2:] == (4,):
        opaque = 1 if stored.is_floating_point() else torch.iinfo(stored.dtype).max
        pixels[..., 3] = (255 * (stored[..., 3].float() / opaque).clamp(0, 1)).round().numpy()
    return pixels


def camera_at_size(camera: Camera, image: Tensor) -> Camera:
    """The camera at an image's size. The image may have been resized, but not cropped."""
    (height, width), (known_width, known_height) = image.shape[:2], camera.size
    if not same_aspect((width, height), camera.size):
        raise ValueError(
            f"it is {width}×{height}, but its camera is {known_width}×{known_height}; "
            "was it cropped or turned?"
        )
    return camera.resized((width, height))


def camera_from_scene(scene_from_camera: Any, axes: Matrix | None = None) -> Matrix:
    """The world-to-camera pose (4, 4) with OpenCV's axes, from a 3×4 or 4×4 camera-to-world one.

    The rotation is replaced by the nearest exact one.

    Args:
        axes: its columns are OpenCV's right, down and forward, in the given camera's axes.
    """
    values = finite_array("the pose", scene_from_camera)
    if len(values) not in (12, 16):
        raise ValueError(f"the pose must be 3×4 or 4×4, got {len(values)} numbers")
    matrix = values[:12].reshape(3, 4)
    u, scales, vt = np.linalg.svd(matrix[:, :3] @ (np.eye(3) if axes is None else axes))
    if not scales.min() > _MIN_AXIS_RATIO * scales.max() or np.linalg.det(u @ vt) < 0:
        raise ValueError("the pose is mirrored or sheared: its first three columns are no rotation")
    pose = np.eye(4)
    pose[:3, :3] = (u @ vt).T
    pose[:3, 3] = -pose[:3, :3] @ matrix[:, 3]
    return pose


def images_in(folder: Path) -> list[Path]:
    """A folder's images by name, without masks or the hidden files that some systems leave."""
    images = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(path for path in images if not path.name.startswith((".", DYNAMIC_MASK_PREFIX)))


def image_folder(capture: Path) -> Path:
    """`images`; or else the largest shrunk copy, such as `images_4`; or else the capture itself."""
    names = ("images", *(f"images_{factor}" for factor in range(1, _MAX_SHRINK_FACTOR + 1)))
    return next((capture / name for name in names if (capture / name).is_dir()), capture)


def image_size(path: Path) -> tuple[int, int]:
    """An image file's (width, height)."""
    height, width = io.read_image(path).shape[:2]
    return width, height


def is_masked(image: Tensor) -> Tensor:
    """Which of the RGBA pixels (..., 4) from `Photo.read` are masked."""
    return (image == torch.tensor(MASKED, dtype=torch.uint8)).all(-1)
