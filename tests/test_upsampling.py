"""A photo and its registered depth, with no rig."""

import json
import math

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from ffx import Rig, TofDepth, upsample_depth

SMALL = 64, 48


@pytest.fixture(scope="module")
def scene(room):
    """A photo, its true depth, and a depth map of a fifth of the size."""
    depth = room.depth.numpy()
    return room.snapshot.main.numpy(), depth, cv2.resize(depth, SMALL, interpolation=cv2.INTER_AREA)


def bad_share(depth, truth):
    """The share of pixels that are over 3% off, or NaN."""
    assert depth.shape == truth.shape
    return float(np.mean(~(abs(np.asarray(depth) / truth - 1) < 0.03)))


def save(path, pixels, orientation=1, lens=None):
    exif = Image.Exif()
    exif[0x0112] = orientation
    if lens:
        exif[0x8769] = lens
    Image.fromarray(pixels).save(path, exif=exif, quality=95)
    return path


def shown(pixels, orientation):
    """As Pillow, and so a viewer, turns them."""
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    return np.array(ImageOps.exif_transpose(image))


def millimetres(depth):
    return (1000 * depth).round().astype(np.uint16)


def texture():
    noise = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    return cv2.resize(noise, (320, 240), interpolation=cv2.INTER_NEAREST)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("stored", ["sensor.png", "upright.png", "tagged.png", "tagged.tif"])
def test_the_result_is_upright_however_the_depth_is_stored(scene, tmp_path, orientation, stored):
    photo, truth, small = scene
    small = shown(small, orientation) if stored == "upright.png" else small
    save(tmp_path / stored, millimetres(small), orientation if "tagged" in stored else 1)
    result = upsample_depth(save(tmp_path / "photo.jpg", photo, orientation), tmp_path / stored)
    assert bad_share(result.depth, shown(truth, orientation)) < 0.02
    assert abs(result.image.numpy().astype(int) - shown(photo, orientation)).mean() < 6


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_edges_turn_the_depth_of_a_photo_that_lost_its_tag(scene, orientation):
    photo, truth, small = scene
    result = upsample_depth(shown(photo, orientation), small)
    assert result.depth_orientation == orientation
    assert bad_share(result.depth, shown(truth, orientation)) < 0.02


@pytest.mark.parametrize("name", ["photo.jpg", "photo.tif"])
def test_without_edges_the_tags_decide_or_the_user_must(tmp_path, name):
    slope = np.linspace(1, 2, 48, dtype=np.float32)[:, None].repeat(64, 1)
    result = upsample_depth(save(tmp_path / name, texture(), 3), slope)
    assert result.depth[0, 0] > 1.9
    assert result.image[0, 0].tolist() == pytest.approx(texture()[-1, -1], abs=20)
    with pytest.raises(ValueError, match="give --depth-orientation"):
        upsample_depth(shown(texture(), 6), slope)
    assert upsample_depth(shown(texture(), 6), slope, depth_orientation=6).depth[0, 0] > 1.9


def test_a_blurred_edge_becomes_a_step_on_the_photo_s_edge(real_device):
    inside = np.hypot(*np.mgrid[-120:120, -150:170]) < 70
    photo = texture() // 8 + np.where(inside, 160, 60).astype(np.uint8)[..., None]
    truth = np.where(inside, 1, 2).astype(np.float32)
    small = cv2.GaussianBlur(cv2.resize(truth, (40, 30), interpolation=cv2.INTER_AREA), (0, 0), 0.8)
    assert bad_share(cv2.resize(small, (320, 240)), truth) > 0.1
    assert bad_share(upsample_depth(photo, small, device=real_device).depth.cpu(), truth) < 0.01


# Rows lie 0.3% to 1.4% apart in depth, and `planar` may be about a row off where they are steepest.
@pytest.mark.parametrize(("model", "worst"), [("classical", 0.002), ("planar", 0.015)])
def test_texture_leaves_no_mark_on_a_steep_plane(model, worst):
    def plane(height, width):
        return 1 / (0.25 + (np.arange(height) + 0.5) / height)[:, None].repeat(width, 1)

    error = upsample_depth(texture(), plane(48, 64), model=model).depth.numpy() / plane(240, 320)
    error = abs(error - 1)[10:-10]
    assert error.max() < worst and np.median(error) < 0.001


@pytest.mark.parametrize("model", ["classical", "planar"])
def test_holes_and_pixels_without_confidence_are_filled_and_say_so(scene, model):
    photo, truth, small = scene
    small, levels = small.copy(), np.full((48, 64), 2, np.uint8)
    small[:6, :8], small[0, :3] = np.nan, 0.03  # an empty border, with words of metadata in it
    small[2:6, 30:36], levels[2:6, 30:36], levels[40:] = 9, 0, 1
    result = upsample_depth(photo, small, confidence=levels, model=model)
    assert bad_share(result.depth, truth) < 0.03
    assert result.confidence[:25, :35].max() == result.confidence[15:25, 155:175].max() == 0
    assert result.confidence[50:190].median() > 0.9
    if model == "classical":  # it passes the sensor's confidence on
        assert result.confidence[210:].max() == pytest.approx(0.5)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_headerless_depth16_finds_its_size(scene, tmp_path, orientation):
    photo, truth, small = scene
    words = millimetres(shown(small, orientation))
    (words | np.random.default_rng(0).integers(3, 8, words.shape, np.uint16) << 13).tofile(
        tmp_path / "d.bin"
    )
    result = upsample_depth(save(tmp_path / "p.jpg", photo, 6), tmp_path / "d.bin")
    assert bad_share(result.depth, shown(truth, 6)) < 0.02
    with pytest.raises(ValueError, match="give its size as --depth-size"):
        upsample_depth(photo[:200], tmp_path / "d.bin")


def test_aspect_ratios_that_differ_must_be_explained(scene):
    photo, truth, small = scene
    with pytest.raises(ValueError, match=r"320×240 and the depth is 64×36.*--aspect"):
        upsample_depth(photo, small[6:-6])
    result = upsample_depth(photo, small[6:-6], aspect="crop")
    assert bad_share(result.depth[30:-30], truth[30:-30]) < 0.02
    assert result.confidence[:25].max() == 0
    portrait = upsample_depth(shown(photo[30:-30], 6), small, aspect="crop")
    assert bad_share(portrait.depth, shown(truth[30:-30], 6)) < 0.02
    squeezed = cv2.resize(truth, (64, 36), interpolation=cv2.INTER_AREA)
    assert bad_share(upsample_depth(photo, squeezed, aspect="stretch").depth, truth) < 0.03


def test_other_units_and_distance_along_the_ray(scene):
    photo, truth, small = scene
    assert bad_share(upsample_depth(photo, millimetres(5 * small), unit=0.0002).depth, truth) < 0.02
    assert bad_share(upsample_depth(photo, 1000 * small, unit="mm").depth, truth) < 0.02
    y, x = np.mgrid[-23.5:24, -31.5:32] / 60
    distance = TofDepth(small * np.sqrt(1 + x**2 + y**2), radial=True)
    assert bad_share(upsample_depth(photo, distance, focal=300).depth, truth) < 0.02
    with pytest.raises(ValueError, match="needs the focal length"):
        upsample_depth(photo, distance)


@pytest.mark.parametrize(
    ("photo", "depth"), [((1, 1), (1, 1)), ((31, 41), (3, 4)), ((6, 8), (60, 80))]
)
@pytest.mark.parametrize(("model", "tolerance"), [("classical", 1e-5), ("planar", 0.004)])
def test_awkward_sizes(photo, depth, model, tolerance):
    result = upsample_depth(np.zeros(photo, np.uint8), np.full(depth, 2.0), model=model)
    torch.testing.assert_close(result.depth, torch.full(photo, 2.0), rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("depth", "options", "message"),
    [
        (np.full((6, 8), 1500.0), {}, "past 200 m.*--unit"),
        (np.full((6, 8), 2), {}, "within 0.02 m.*--unit"),
        (np.full((6, 8), 99, np.uint8), {}, "a picture and not a measurement"),
        (np.ones((6, 8, 3)), {}, "must have one channel"),
        (np.zeros((6, 8)), {}, "no pixel in the photo's view"),
        (
            np.ones((6, 8)),
            {"confidence": np.ones((8, 6))},
            "confidence is 6×8, but the depth is 8×6",
        ),
        (np.ones((6, 8)), {"focal": 4.2}, "focal must be in pixels"),
        (np.ones((6, 8)), {"depth_orientation": 90}, "from 1 to 8"),
        (np.ones((6, 8)), {"depth_orientation": 6}, "in orientation 6 is 6×8"),
        (np.ones((6, 8)), {"depth_size": (8, 6)}, "for a headerless"),
    ],
)
def test_bad_input_is_named(depth, options, message):
    with pytest.raises(ValueError, match=message):
        upsample_depth(texture(), depth, **options)


def test_the_command_writes_geometry_only_from_a_known_focal_length(ffx, scene, tmp_path):
    photo, truth, small = scene
    np.save("depth.npy", small)
    command, result = ("upsample", "IMG.jpg", "depth.npy", "-o", "out"), tmp_path / "out/IMG"
    save("IMG.jpg", photo, 6, {0xA405: 26})
    assert json.loads(ffx(*command, "--ply", "--png", "--json")[1])["depth_orientation"] == 6
    camera = Rig.load(result / "rig.json").main
    assert camera.size == (240, 320)
    assert camera.focal == pytest.approx(26 * 400 / math.hypot(36, 24))
    assert (result / "cloud.ply").exists()
    assert "one of the inputs" in ffx("upsample", "IMG.jpg", result / "depth.png", "-o", "out")[2]

    save("IMG.jpg", photo, 1, {0xA405: 26, 0xA404: 2.0})  # a digital zoom
    assert "--ply needs the focal length" in ffx(*command, "--ply")[2]
    assert "no rig.json" in ffx(*command)[1]
    assert {path.name for path in result.iterdir()} == {
        "depth.npy",
        "confidence.npy",
        "preview.png",
    }
    assert bad_share(np.load(result / "depth.npy"), truth) < 0.02
    assert ffx(*command, "--focal", 300)[0] == 0
    assert Rig.load(result / "rig.json").main.focal == 300
