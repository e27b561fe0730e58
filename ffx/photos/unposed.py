"""Poses for bare photos, by COLMAP's structure from motion; and photos from a video."""

import hashlib
import math
import re
import tempfile
from pathlib import Path

import cv2
import torch
from PIL import Image

from ffx import io
from ffx.core.files import check_file, read_bytes
from ffx.geometry import Camera
from ffx.photos import colmap
from ffx.photos.photo import Photo
from ffx.photos.skipped import Skipped

#: The photos that are taken from a video; as many as NeRF-Supervised Deep Stereo has of a scene.
VIDEO_FRAMES = 100
#: A video is never read whole, so it may be far larger than other files.
_MAX_VIDEO_BYTES = 2**40
# These round values keep COLMAP quick on a CPU.
#: Up to this many photos, all pairs are matched. More are matched only with their neighbours.
_MAX_EXHAUSTIVE_PHOTOS = 40
#: The longer side of the images in pixels, and the SIFT features in each.
_MAX_IMAGE_SIZE, _MAX_FEATURES = 1280, 2500

#: COLMAP keeps a model of this many photos. Its default of 10 would refuse a small capture.
_MIN_MODEL_SIZE = 3
#: A capture is refused if COLMAP registers less than this share of its photos; a round value.
_MIN_REGISTERED_SHARE = 0.25
#: COLMAP's log level at which it prints only fatal errors.
_LOG_FATAL = 3
#: EXIF's tags for its own directory, and for the focal length in that.
_EXIF_IFD, _FOCAL_LENGTH_TAG = 0x8769, 0x920A
#: What marks a panorama in Google's Photo Sphere metadata, as an XML attribute or element.
_PANORAMA_TAG = re.compile(rb"GPano:ProjectionType\W{1,4}equirectangular")


def usable_photos(root: Path, paths: list[Path], skipped: Skipped) -> list[Path]:
    """The photos under `root` that COLMAP can be given."""
    kept = []
    for path in paths:
        with skipped.on_error(path):
            if re.search(r"[\udc80-\udcff]", str(path.relative_to(root))):
                raise ValueError("pycolmap takes only names in UTF-8; rename it")
            if _PANORAMA_TAG.search(read_bytes(path)):
                raise ValueError(
                    "its XMP marks an equirectangular panorama, which ffx does not fit; "
                    "cut it into perspective views"
                )
            io.read_image(path)
            kept.append(path)
    return kept


def find_poses(
    root: Path, paths: list[Path], work: Path, lens: Camera | None, skipped: Skipped
) -> list[Photo]:
    """The photos under `root` that COLMAP can register. Its model is kept in `work`, and reused.

    Args:
        lens: the calibration that all the photos share, if it is known.
    """
    model = work / f"poses-{fingerprint(paths)}"
    if not model.is_dir():
        work.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=work) as scratch:
            _reconstruct(root, paths, Path(scratch), lens)
            Path(scratch, "sparse").rename(model)
    photos = colmap.read_photos(sorted(model.glob("*/images.bin")), root, skipped)
    for path in sorted({*paths} - {photo.path for photo in photos}):
        skipped.add(path, "COLMAP could not place it")
    return photos


def fingerprint(paths: list[Path]) -> str:
    """A hash of the files' names and sizes, which stays the same if they are copied or moved."""
    listing = ascii([(path.name, path.stat().st_size) for path in paths])
    return hashlib.sha256(listing.encode()).hexdigest()[:16]


def _reconstruct(root: Path, paths: list[Path], scratch: Path, lens: Camera | None) -> None:
    """Runs incremental SfM (Schönberger and Frahm, CVPR 2016), into `scratch/sparse`."""
    try:
        import pycolmap
    except ImportError:
        raise ImportError(
            f"{root} has no poses, and finding them needs the extra `poses`: pycolmap"
        ) from None

    def size_and_focal(path: Path) -> tuple[tuple[int, int], object]:
        with Image.open(path) as image:
            return image.size, image.getexif().get_ifd(_EXIF_IFD).get(_FOCAL_LENGTH_TAG)

    database, threads = scratch / "database.db", torch.get_num_threads()
    reader, mode = pycolmap.ImageReaderOptions(), pycolmap.CameraMode.AUTO
    mapping = pycolmap.IncrementalPipelineOptions(num_threads=threads, random_seed=0)
    mapping.min_model_size, mapping.extract_colors = _MIN_MODEL_SIZE, False
    if lens:
        reader.camera_model, reader.camera_params = _colmap_camera(lens)
        mapping.ba_refine_focal_length = mapping.ba_refine_extra_params = False
    elif len(set(map(size_and_focal, paths))) == 1:
        # Left to itself, COLMAP gives each photo without EXIF a lens of its own.
        mode = pycolmap.CameraMode.SINGLE
    extraction = pycolmap.FeatureExtractionOptions(num_threads=threads)
    extraction.max_image_size, extraction.sift.max_num_features = _MAX_IMAGE_SIZE, _MAX_FEATURES
    matching = pycolmap.FeatureMatchingOptions(num_threads=threads)
    exhaustive = len(paths) <= _MAX_EXHAUSTIVE_PHOTOS
    match = pycolmap.match_exhaustive if exhaustive else pycolmap.match_sequential
    names = [path.relative_to(root).as_posix() for path in paths]

    log_level, pycolmap.logging.minloglevel = pycolmap.logging.minloglevel, _LOG_FATAL
    try:
        pycolmap.extract_features(database, root, names, mode, reader, extraction)
        match(database, matching)
        (scratch / "sparse").mkdir()
        models = pycolmap.incremental_mapping(database, root, scratch / "sparse", mapping)
    finally:
        pycolmap.logging.minloglevel = log_level
    registered = max((model.num_reg_images() for model in models.values()), default=0)
    if registered < max(_MIN_REGISTERED_SHARE * len(paths), 2):
        raise ValueError(
            f"{root}: only {registered} of {len(paths)} photos could be placed; they must "
            "overlap, show some texture, and be taken from different places"
        )


def _colmap_camera(lens: Camera) -> tuple[str, str]:
    """COLMAP's model for a lens, and its parameters as text."""
    model, terms = ("OPENCV_FISHEYE", 4) if lens.fisheye else ("FULL_OPENCV", 8)
    (fx, _, cx), (_, fy, cy), _ = lens.K
    distortion = [*lens.distortion, *[0] * terms][:terms]
    # COLMAP puts the first pixel's centre at (0.5, 0.5).
    return model, ",".join(map(str, [fx, fy, cx + 0.5, cy + 0.5, *distortion]))


def extract_frames(video: Path, work: Path) -> Path:
    """A folder in `work`, with the sharpest frame of each hundredth of the video."""
    folder = work / f"frames-{fingerprint([check_file(video, _MAX_VIDEO_BYTES)])}"
    if folder.is_dir():
        return folder
    source = cv2.VideoCapture(str(video.resolve()))
    count = int(source.get(cv2.CAP_PROP_FRAME_COUNT))
    if count < 2:
        raise ValueError(f"{video}: not a video that can be read, nor a transforms.json")
    span = math.ceil(count / VIDEO_FRAMES)
    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        frames = Path(scratch, "frames")
        frames.mkdir()
        for first in range(0, count, span):
            decoded = (source.read()[1] for _ in range(span))
            best = max((f for f in decoded if f is not None), key=sharpness, default=None)
            if best is not None:
                io.write_image(frames / f"{first:06}.jpg", best[..., ::-1])
        return frames.rename(folder)


def sharpness(frame: cv2.typing.MatLike) -> float:
    """The norm of the green channel's Laplacian, at half size. Blur lowers it."""
    return cv2.norm(cv2.Laplacian(frame[::2, ::2, 1], cv2.CV_16S))
