"""With no second image, a ToF frame is checked against the photo's edges."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from ffx import Fuser, TofDepth, decode_tof, upsample_depth
from ffx.calibration.photo_edges import ProjectedTof
from ffx.calibration.photo_search import _with_only_strong_edges
from ffx.geometry import Camera, Rig
from ffx.geometry.camera import angle_between, pinhole, rigid_transform
from ffx.geometry.optics import Optics
from ffx.image.pyramid import ImagePyramid
from ffx.tof.points import usable_points

MAIN = Camera((480, 360), pinhole(400, 400, 239.5, 179.5))
TOF = Camera((120, 90), pinhole(100, 100, 59.5, 44.5))
RIG = Rig(main=MAIN, tof=TOF)


def cards(seed):
    """A photo of cards in front of a wall, and its depth. Both cameras stand in one place."""
    random = np.random.default_rng(seed)
    photo, depth = np.full((360, 480, 3), 120, np.uint8), np.full((360, 480), 4, np.float32)
    for distance in np.linspace(3.4, 1, 16):
        box = random.uniform(30, [450, 330]), random.uniform(40, 110, 2), random.uniform(0, 90)
        corners = cv2.boxPoints((tuple(box[0]), tuple(box[1]), box[2])).astype(np.int32)
        cv2.fillConvexPoly(photo, corners, random.uniform(20, 235, 3).tolist())
        cv2.fillConvexPoly(depth, corners, distance)
    texture = cv2.GaussianBlur(random.normal(0, 60, photo.shape), (0, 0), 2)
    return (photo + texture).clip(0, 255).astype(np.uint8), depth


def tof_sampled(depth):
    return np.ascontiguousarray(depth[2::4, 2::4])


def rotated_rig(degrees):
    return replace(RIG, tof=TOF.placed(rigid_transform(np.radians(degrees), np.zeros(3))))


def outlier_share(result, depth):
    """The fraction of pixels that are over 3% off. A NaN counts as one."""
    return 1 - (np.abs(result.depth.cpu().numpy() / depth - 1) <= 0.03).mean()


PHOTO, DEPTH = cards(0)
GOOD, OTHER = TofDepth(tof_sampled(DEPTH)), TofDepth(tof_sampled(cards(1)[1]))


@pytest.mark.parametrize("seed", range(4))
def test_a_correct_rig_is_left_alone(seed):
    photo, depth = cards(seed)
    result = Fuser(RIG)(photo, tof=TofDepth(tof_sampled(depth)))
    assert not result.reason
    assert result.rig.tof is TOF


@pytest.mark.parametrize("degrees", [(2, 0, 0), (-1, 4, 0), (0.7, 0.7, 0), (1, 0, 3)])
def test_a_rotated_tof_camera_is_corrected_and_stays_so(real_device, degrees):
    fuser = Fuser(rotated_rig(degrees), real_device, temporal=False)
    first, second = (fuser(PHOTO, tof=GOOD) for _ in range(2))
    assert "corrected" in first.reason
    assert angle_between(first.rig.tof, TOF) < 0.4
    assert outlier_share(first, DEPTH) < outlier_share(Fuser(RIG)(PHOTO, tof=GOOD), DEPTH) + 0.01
    assert not second.reason
    assert second.depth.equal(first.depth)


def test_a_tof_camera_that_is_knocked_far_during_a_stream_is_found_again():
    knocked = rotated_rig((0, 5, 0)).tof
    rotation = knocked.camera_from_rig[:3, :3]
    tof_from_main = TOF.K @ rotation @ np.linalg.inv(MAIN.K)
    depth = cv2.warpPerspective(DEPTH, tof_from_main, TOF.size, flags=cv2.INTER_NEAREST)
    fuser = Fuser(RIG)
    assert not fuser(PHOTO, tof=GOOD).reason
    assert angle_between(fuser(PHOTO, tof=TofDepth(depth)).rig.tof, knocked) < 0.4


def test_without_repair_the_pose_is_kept_and_edges_lose_confidence():
    rig = rotated_rig((2, 0, 0))
    result = Fuser(rig, repair=False)(PHOTO, tof=GOOD)
    assert result.rig.tof is rig.tof
    assert "from the photo's" in result.reason
    assert result.confidence.mean() < Fuser(RIG)(PHOTO, tof=GOOD).confidence.mean() - 0.1


def test_a_floating_lens_is_followed_and_then_trusted_as_a_fixed_one():
    fixed = Fuser(RIG)(PHOTO, tof=GOOD)
    shifted = replace(MAIN, K=pinhole(400, 400, 245.5, 176.5), floating=True)
    result = Fuser(replace(RIG, main=shifted))(PHOTO, tof=GOOD)
    assert outlier_share(result, DEPTH) < outlier_share(fixed, DEPTH) + 0.01
    assert result.confidence.mean() > fixed.confidence.mean() - 0.03


def test_a_tof_camera_that_is_mounted_on_its_side_is_corrected_too():
    camera = Camera((90, 120), pinhole(100, 100, 44.5, 59.5))
    true = camera.placed(rigid_transform(np.radians([0, 0, 90]), np.zeros(3)))
    off = true.placed(rotated_rig((2, 0, 0)).tof.camera_from_rig @ true.camera_from_rig)
    tof = TofDepth(np.rot90(tof_sampled(DEPTH), -1).copy())
    assert not Fuser(replace(RIG, tof=true))(PHOTO, tof=tof).reason
    assert angle_between(Fuser(replace(RIG, tof=off))(PHOTO, tof=tof).rig.tof, true) < 0.4


@pytest.mark.parametrize(
    "bad", [OTHER.depth, GOOD.depth[:, ::-1].copy(), np.roll(GOOD.depth, 3, 1)]
)
def test_a_bad_frame_says_so_and_the_next_is_as_good_as_before(bad):
    fuser = Fuser(RIG)
    before, during, after = (fuser(PHOTO, tof=tof) for tof in (GOOD, TofDepth(bad), GOOD))
    assert during.reason
    assert "corrected" in during.reason or during.confidence.max() == 0
    assert after.depth.equal(before.depth)
    assert after.confidence.equal(before.confidence)


def test_depth_of_another_scene_has_no_confidence_or_is_refused():
    result = Fuser(RIG)(PHOTO, tof=OTHER)
    assert "another scene" in result.reason
    assert result.confidence.max() == 0
    with pytest.raises(ValueError, match="different scenes"):
        upsample_depth(PHOTO, OTHER.depth)
    assert upsample_depth(PHOTO, OTHER.depth, depth_orientation=1).confidence.max() > 0.5


@pytest.mark.parametrize(
    ("axes", "name"), [(1, "left to right"), (0, "top to bottom"), ((0, 1), "turned by 180°")]
)
def test_a_flipped_frame_is_refused_by_name(axes, name):
    with pytest.raises(ValueError, match=name):
        Fuser(RIG)(PHOTO, tof=TofDepth(np.flip(GOOD.depth, axes).copy()))


NOISE = np.random.default_rng(0).normal(size=PHOTO.shape)


@pytest.mark.parametrize(
    ("photo", "depth"),
    [
        (0 * PHOTO, GOOD.depth),
        ((60 + 12 * NOISE).astype(np.uint8), GOOD.depth),
        (cv2.GaussianBlur(PHOTO, (0, 0), 16), GOOD.depth),
        (PHOTO, cv2.GaussianBlur(GOOD.depth, (0, 0), 2)),
        (PHOTO, 0 * GOOD.depth + 2),
        (PHOTO, 2 + 0.15 * tof_sampled(NOISE[..., 0])),
    ],
    ids=["black", "noise", "blurred photo", "blurred depth", "wall", "noisy wall"],
)
def test_what_cannot_be_judged_raises_no_alarm(photo, depth):
    assert not Fuser(RIG)(photo, tof=TofDepth(torch.from_numpy(depth))).reason
    assert upsample_depth(photo, depth).confidence.max() > 0.5


def test_holes_do_not_spread_when_the_distances_are_denoised():
    random = np.random.default_rng(0)
    wall = random.normal(2, 0.01, GOOD.depth.shape) * (random.random(GOOD.depth.shape) > 0.15)
    points = usable_points(decode_tof(TofDepth(wall), RIG), RIG)
    optics = Optics.from_camera(MAIN, MAIN, torch.device("cpu"))
    projected = ProjectedTof.from_points(points, MAIN, optics, ImagePyramid(torch.tensor(PHOTO)))
    denoised = _with_only_strong_edges(projected)
    kept = denoised.depth.isfinite() & denoised.points.sigma.isfinite()
    assert kept.sum() > 0.99 * points.count()
    assert not kept[wall.flatten() == 0].any()
    assert (denoised.depth[kept] - 2).abs().mean() < 0.005
