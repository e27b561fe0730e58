"""`upsample_depth`: loads a photo and its depth, aligns and checks them, and then upsamples."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx import ops
from ffx.calibration.photo_edges import ProjectedTof
from ffx.calibration.photo_search import search_edges
from ffx.core.files import PathLike
from ffx.core.inputs import Array, Device, as_tensor
from ffx.geometry import Camera, Rig, TofSensor
from ffx.geometry.camera import pinhole
from ffx.geometry.formats import parse_unit
from ffx.geometry.optics import Optics
from ffx.image.pyramid import ImagePyramid
from ffx.io import TofDepth
from ffx.io.exif import ORIENTATIONS, to_upright
from ffx.models import Planar, load_model
from ffx.tof import decode_tof
from ffx.tof.depth import MAX_DISTANCE
from ffx.tof.points import usable_points
from ffx.upsampling.alignment import Aspect, crop_or_pad, find_orientation, shape_fits
from ffx.upsampling.learned import upsample_by_network
from ffx.upsampling.loading import load_depth, load_photo
from ffx.upsampling.registered import upsample_registered

#: A phone's focal length over its photo's longer side, which is 27 mm on a 36 mm frame. Decoding
#: needs a camera, and this stands in where the real one is unknown. It has no effect on z.
_TYPICAL_FOCAL = 0.75
#: A focal length under this share of the longer side, a view of 157°, must be in millimetres.
_MIN_FOCAL = 0.1
#: A median depth under this many metres means that the unit is wrong. It catches integer metres
#: that are read as millimetres, in scenes of up to 20 m.
_MIN_DISTANCE = 0.02


@dataclass(frozen=True, eq=False)
class UpsampledDepth:
    """Depth on a photo's pixels, upright as a viewer shows the photo.

    Attributes:
        depth: (H, W) float32, z in metres.
        confidence: (H, W), from 0 to 1. It is 0 where a hole was filled.
        image: the upright photo, (H, W, 3 or 1) uint8.
        camera: a pinhole camera for these pixels; None if the focal length is unknown.
        depth_orientation: the EXIF orientation, from 1 to 8, that turned the given depth upright.

    Examples:
        >>> import numpy as np
        >>> from ffx import upsample_depth
        >>> photo, millimetres = np.zeros((48, 64), np.uint8), np.full((6, 8), 1500, np.uint16)
        >>> result = upsample_depth(photo, millimetres, focal=50)
        >>> tuple(result.depth.shape), round(result.depth.mean().item(), 3), result.camera.size
        ((48, 64), 1.5, (64, 48))
    """

    depth: Tensor
    confidence: Tensor
    image: Tensor
    camera: Camera | None
    depth_orientation: int


@torch.no_grad()
def upsample_depth(
    photo: PathLike | Array,
    depth: PathLike | Array | TofDepth,
    *,
    confidence: PathLike | Array | None = None,
    unit: str | float | None = None,
    focal: float | None = None,
    aspect: Aspect | None = None,
    depth_size: tuple[int, int] | None = None,
    depth_orientation: int | None = None,
    model: str | Planar = "planar",
    weights: PathLike | None = None,
    device: Device | None = None,
) -> UpsampledDepth:
    """Upsamples a depth map that is registered to a photo, with the photo's edges as the guide.

    Args:
        photo: an image (H, W) or (H, W, C), or its file, whose EXIF orientation is applied.
        depth: z (h, w), or its file. Zero or NaN is a hole.
        confidence: (h, w), such as ARKit's levels 0 to 2. Pixels with none become holes.
        unit: of the depth: "m", "cm", "mm", or a length in metres. By default integers are
            millimetres and floats metres.
        focal: in the photo's pixels; by default from EXIF. The depth map does not depend on it.
        aspect: how the two relate if their aspect ratios differ. "crop": their centres and their
            longer sides coincide. "stretch": they show the same view.
        depth_size: the (width, height) of a headerless file, if its aspect is not the photo's.
        depth_orientation: the EXIF orientation, from 1 to 8, that turns the depth upright; by
            default found from the files' tags, the shapes and the edges. If it is not given, depth
            whose edges are nowhere in the photo is refused.
        model: "planar" or a `Planar` for that network, or "classical" for filters, which are
            quicker and less accurate.
        weights: a file that `ffx train planar` wrote, in place of the one that comes with ffx.
        device: where to work and leave the result; by default where `photo` is.

    Returns:
        Depth in metres and its confidence, on the upright photo's pixels.

    Raises:
        ValueError: if the unit, aspect ratio or orientation is unclear, or if the depth does not
            belong to the photo. The message names the argument that settles it.

    Examples:
        The photo places the edge at column 30, which is inside one of the map's pixels.

        >>> import numpy as np
        >>> from ffx import upsample_depth
        >>> is_near = np.tile(np.arange(64) < 30, (48, 1))
        >>> photo = np.where(is_near, 200, 50).astype(np.uint8)
        >>> small = np.where(is_near, 1.0, 2.0).reshape(12, 4, 16, 4).mean((1, 3))
        >>> small[6, 6:9].tolist()
        [1.0, 1.5, 2.0]
        >>> upsample_depth(photo, small).depth[24, 28:32].round(decimals=1).tolist()
        [1.0, 1.0, 2.0, 2.0]
    """
    if aspect not in (None, "crop", "stretch"):
        raise ValueError(f"aspect must be crop or stretch, got {aspect!r}")
    if depth_orientation not in (None, *ORIENTATIONS):
        raise ValueError(f"the depth's orientation must be from 1 to 8, got {depth_orientation}")
    network = _load_network(model, weights)
    image, exif = load_photo(photo, None if device is None else ops.resolve_device(device))
    pyramid, side = ImagePyramid(image), max(image.shape[:2])
    if focal is not None and not _MIN_FOCAL * side < focal < math.inf:
        raise ValueError(f"focal must be in pixels of the photo, which is {side} long; got {focal}")
    focal = focal or exif.focal

    maps, own_tag = load_depth(depth, confidence, depth_size, pyramid.shape(1))
    if maps.radial and not focal:
        raise ValueError("distance along the ray needs the focal length; give --focal (or focal=)")
    z, certainty = _decode_depth(
        maps, unit, focal / side if focal else _TYPICAL_FOCAL, image.device
    )
    allowed = [depth_orientation] if depth_orientation else ORIENTATIONS
    if not any(shape_fits(to_upright(z, o), pyramid, aspect) for o in allowed):
        raise ValueError(_aspect_error(z, pyramid, depth_orientation))
    # A map without its own tag is stored either like the photo's pixels, or already upright.
    tagged = [own_tag] if own_tag != 1 else [exif.orientation, 1]
    orientation = depth_orientation or find_orientation(z, pyramid, tagged, aspect)

    z, certainty = (
        crop_or_pad(to_upright(m, orientation), pyramid, aspect) for m in (z, certainty)
    )
    if z.numel() > pyramid.width * pyramid.height:  # the map is finer than the photo
        stacked = torch.stack([z, certainty])[None]
        z, certainty = functional.interpolate(stacked, pyramid.shape(1), mode="nearest-exact")[0]
    if not certainty.any():
        raise ValueError("no pixel in the photo's view has both a depth and a confidence above 0")
    if depth_orientation is None and _is_unrelated(z, pyramid):
        raise ValueError(
            "the depth's edges are not in the photo, so the two seem to be of different scenes or "
            "moments, or not registered. Depth from another viewpoint needs a rig and ffx fuse. If "
            "they do belong together, give --depth-orientation (or depth_orientation=)"
        )
    camera = _centred_camera(pyramid.shape(1), focal) if focal else None
    if network:
        upsampled = upsample_by_network(z, certainty, pyramid, network)
    else:
        upsampled = upsample_registered(z, certainty, pyramid)
    return UpsampledDepth(*upsampled, image, camera, orientation)


def _load_network(model: str | Planar, weights: PathLike | None) -> Planar | None:
    if model == "classical" and weights is None:
        return None
    if model == "classical":
        raise ValueError("the model classical takes no weights file; planar does")
    if isinstance(model, Planar) or model == "planar":
        return cast(Planar, load_model(model, weights))
    raise ValueError(f"the models for one photo are classical and planar, got {model!r}")


def _decode_depth(
    maps: TofDepth, unit: str | float | None, relative_focal: float, device: torch.device
) -> tuple[Tensor, Tensor]:
    """z in metres and its confidence. Both are zero in holes."""
    values = as_tensor("depth", maps.depth)
    if unit is None and values.element_size() == 1:
        raise ValueError(
            "the depth has 8 bits, so it is a picture and not a measurement; export 16 bits or "
            "floats, or give the length of one level as --unit (or unit=)"
        )
    camera = _centred_camera(values.shape, relative_focal * max(values.shape))
    sensor = None if unit is None else TofSensor(depth_unit_m=parse_unit(unit))
    advice = (
        "integers are read as millimetres and floats as metres, unless --unit (or unit=) gives "
        "another unit"
    )
    rig = Rig(tof=camera, tof_sensor=sensor)
    try:
        frame = decode_tof(maps, rig, device)
    except ValueError:  # the shapes have been checked, which leaves only this cause
        raise ValueError(f"most of the depth lies past {MAX_DISTANCE} m; {advice}") from None
    z = (frame.distance * camera.rays(device)[..., 2]).where(frame.confidence > 0, math.nan)
    if z.nanmedian() < _MIN_DISTANCE:
        raise ValueError(f"most of the depth lies within {_MIN_DISTANCE} m; {advice}")
    # Decoding lowers the confidence of flying pixels, and of thin objects with them. Here the photo
    # tells those apart, so that factor is divided out.
    geometry_only = decode_tof(TofDepth(maps.depth, radial=maps.radial), rig, device)
    return z.nan_to_num(0), (frame.confidence / geometry_only.confidence).where(z > 0, 0)


def _is_unrelated(z: Tensor, photo: ImagePyramid) -> bool:
    """Whether a map that spans the photo has strong edges, and they match the photo's nowhere."""
    main, tof = (_centred_camera(s, _TYPICAL_FOCAL * max(s)) for s in (photo.shape(1), z.shape))
    # The map's pixels need not be square.
    scale = np.diag([tof.size[0] / main.size[0], tof.size[1] / main.size[1]])
    intrinsics = tof.K.copy()
    intrinsics[:2, :2] = scale * main.focal
    rig = Rig(main=main, tof=replace(tof, K=intrinsics))
    points = usable_points(decode_tof(TofDepth(z), rig), rig)
    return search_edges(
        ProjectedTof.from_points(points, main, Optics.from_camera(main, main, z.device), photo)
    ).unrelated


def _centred_camera(shape: tuple[int, ...], focal: float) -> Camera:
    height, width = shape
    return Camera((width, height), pinhole(focal, focal, (width - 1) / 2, (height - 1) / 2))


def _aspect_error(depth: Tensor, photo: ImagePyramid, orientation: int | None) -> str:
    height, width = to_upright(depth, orientation or 1).shape
    turned = f" in orientation {orientation}" if orientation else ""
    return (
        f"the photo is {photo.width}×{photo.height} and the depth{turned} is {width}×{height}, so "
        "their aspect ratios differ; give --aspect (or aspect=): crop if one is the middle of the "
        "other, as Android's streams are, or stretch if both show the same view"
    )
