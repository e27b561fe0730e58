"""The whole pipeline, on simulated scenes whose depth is known."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from ffx import Camera, Fuser, Rig, TofDepth, ops, sim
from ffx.geometry.camera import pinhole, rigid_transform


def fuse(truth, device="cpu", **options):
    snapshot = truth.snapshot
    return Fuser(snapshot.rig, device, **options)(snapshot.main, snapshot.wide, snapshot.tof)


def wrong(result, truth, share=0.03):
    """The share of pixels whose depth is not within `share` of the truth."""
    return 1 - float(((result.depth.cpu() / truth.depth - 1).abs() < share).float().mean())


@pytest.mark.parametrize("model", ["lite", "sgm"])
def test_room(room, real_device, model):
    result = fuse(room, real_device, model=model)
    assert result.source == "stereo+tof"
    assert result.depth.device == result.confidence.device == real_device
    assert result.depth.isfinite().all()
    assert wrong(result, room) < 0.03
    assert room.calibration_error(result.rig).norm(dim=1).mean() < 0.2

    error = (result.depth.cpu() - room.depth).abs().flatten()
    by_confidence = error[result.confidence.cpu().flatten().argsort()]
    assert by_confidence[len(error) // 10 :].mean() < 0.7 * error.mean()
    assert 0 <= result.confidence.min() < result.confidence.max() <= 1


def test_every_backend_runs_the_whole_pipeline(device, request):
    if "reversed" in request.node.name:
        pytest.skip("each kernel is tested in both thread orders; a whole frame takes too long")
    rig = sim.make_rig((96, 72), 90, (0.15, 0, 0), wide_scale=1, tof_scale=0.33)
    truth = sim.capture(sim.room(grain=0.02), rig)
    # The emulator would take a minute over the convolutions of `planar`.
    model = "sgm" if "emulated" in request.node.name else "planar"
    with ops.use_backend("reference"):
        expected = fuse(truth, model=model)
    result = fuse(truth, device, model=model)
    assert result.source == "stereo+tof"
    assert wrong(result, expected, 0.01) < 0.02
    assert wrong(result, truth, 0.1) < 0.1


@pytest.mark.parametrize(
    "baseline", [(-0.12, 0, 0), (0, 0.1, 0), (0, -0.1, 0), (0.07, 0.07, 0.02), (0.012, 0, 0)]
)
def test_any_baseline_direction(baseline):
    truth = sim.capture(sim.room(), sim.make_rig((320, 240), 300, baseline))
    assert wrong(fuse(truth), truth, 0.05 if max(map(abs, baseline)) > 0.05 else 0.1) < 0.03


def test_fisheye_wide_camera():
    rig = sim.make_rig((320, 240), 300, wide_scale=1)
    intrinsics = rig.wide.K * [[0.6, 1, 1], [1, 0.6, 1], [1, 1, 1]]
    rig = replace(
        rig, wide=replace(rig.wide, model="fisheye", K=intrinsics, distortion=[0.02, 0, 0, 0])
    )
    truth = sim.capture(sim.room(), rig)
    assert wrong(fuse(truth), truth) < 0.04


@pytest.mark.parametrize(
    ("frequencies", "scale"), [((20e6, 100e6), 3.0), ((100e6,), 1.0), ((60e6,), 1.5)]
)
def test_stereo_assists_phase_unwrapping(frequencies, scale):
    rig = sim.make_rig((320, 240), 300, (0.12 * scale, 0, 0), frequencies_hz=frequencies)
    truth = sim.capture(sim.room(scale), rig)
    assert (truth.depth > rig.tof_sensor.unambiguous_range).float().mean() > 0.4
    result = fuse(truth)
    assert result.source == "stereo+tof"
    assert wrong(result, truth, 0.05) < 0.05


def test_a_striped_floor_is_not_moved_by_a_wrap():
    rig = sim.make_rig((640, 480), 640)
    truth = sim.capture(
        sim.clutter(rig.main, 1.2, 3, np.random.default_rng(6)), rig, oversampling=3
    )
    assert (fuse(truth).depth > 2 * truth.depth).float().mean() < 0.001


def test_without_tof_it_is_stereo(room):
    rig = replace(room.rig, main=replace(room.rig.main, floating=False))
    result = Fuser(rig)(room.snapshot.main.numpy(), room.snapshot.wide.numpy())
    assert (result.source, result.calibration) == ("stereo", None)
    assert wrong(result, room, 0.05) < 0.06


def test_dead_tof_leaves_stereo(room):
    snapshot = room.snapshot
    result = Fuser(room.rig)(snapshot.main, snapshot.wide, torch.zeros_like(snapshot.tof))
    assert result.source == "stereo"
    assert wrong(result, room, 0.05) < 0.1


def test_without_wide_it_is_guided_upsampling(room, real_device):
    result = Fuser(room.rig, real_device)(room.snapshot.main, tof=room.snapshot.tof)
    assert result.source == "tof"
    assert wrong(result, room) < 0.05


def test_depth_only_tof_that_covers_part_of_the_view(room):
    depth = sim.room().render(room.rig.tof)[1]
    depth[:, 30:] = 0
    fixed = replace(room.rig, main=replace(room.rig.main, floating=False))
    result = Fuser(fixed)(room.snapshot.main, tof=TofDepth(depth))
    assert result.depth.isfinite().all()
    assert result.confidence[:, 260:].max() == 0
    assert result.confidence[:, :150].median() > 0.8
    assert (
        wrong(Fuser(room.snapshot.rig)(room.snapshot.main, room.snapshot.wide, depth), room) < 0.04
    )


def test_a_blank_wall_falls_back_to_tof(room):
    truth = sim.capture(sim.wall(contrast=0), room.snapshot.rig)
    result = fuse(truth)
    assert (result.source, result.calibration.accepted) == ("tof", False)
    assert wrong(result, truth, 0.02) == 0


def test_the_same_input_gives_the_same_depth(room):
    fuser, snapshot = Fuser(room.snapshot.rig), room.snapshot
    first = fuser(snapshot.main, snapshot.wide, snapshot.tof)
    assert wrong(fuser(snapshot.main, snapshot.wide, snapshot.tof), room) < 0.03
    fuser.reset()
    assert fuser(snapshot.main, snapshot.wide, snapshot.tof).depth.equal(first.depth)


def test_bad_input_is_named(room):
    snapshot = room.snapshot
    fuser = Fuser(snapshot.rig)
    with pytest.raises(ValueError, match="main is 240×180, but the rig says 320×240"):
        fuser(snapshot.wide, snapshot.main, snapshot.tof)
    with pytest.raises(ValueError, match="a wide image or ToF data"):
        fuser(snapshot.main)
    with pytest.raises(ValueError, match="no usable ToF pixel"):
        fuser(snapshot.main, tof=torch.zeros_like(snapshot.tof))
    with pytest.raises(ValueError, match="the rig has no 'wide' camera"):
        Fuser(replace(snapshot.rig, wide=None))(snapshot.main, snapshot.wide)
    with pytest.raises(ValueError, match="only the main camera may float"):
        Fuser(replace(snapshot.rig, wide=snapshot.rig.main))


@pytest.mark.filterwarnings("ignore::ffx.UnrectifiedWarning")
@pytest.mark.parametrize("model", ["lite", "sgm"])
@pytest.mark.parametrize("size", [(1, 1), (2, 17), (17, 2), (64, 17), (131, 64)])
def test_tiny_images_give_the_depth_of_a_wall(size, model):
    rig = sim.make_rig(size, 100, (0.05, 0, 0), wide_scale=1, tof_scale=1)
    rig = replace(rig, tof=replace(rig.main, floating=False))
    truth = sim.capture(sim.wall(), rig)
    fuser, snapshot = Fuser(rig, model=model), truth.snapshot
    for _ in range(2):
        result = fuser(snapshot.main, snapshot.wide, truth.depth)
        assert wrong(result, truth, 0.05) < 0.05


def degenerate_rig(seed):
    """Cameras of any size and lens. Main and ToF share theirs, so that ToF has something to say."""
    random = np.random.default_rng(seed)

    def camera():
        size = random.choice([1, 2, 17, 64, 131], 2)
        focal, model = 10 ** random.uniform(0, 4), str(random.choice(["opencv", "fisheye"]))
        pose = rigid_transform(random.normal(0, 0.2, 3), random.normal(0, [0.1, 0.02, 0.02]))
        lens = pinhole(focal, focal, *size * random.uniform(-0.5, 1.5, 2)), random.normal(0, 0.3, 4)
        return Camera(size, *lens, model, pose)

    main, wide = camera(), camera()
    return Rig(replace(main, floating=seed % 2 == 0), wide, main)


@pytest.mark.filterwarnings("ignore::ffx.UnrectifiedWarning")
def test_degenerate_rigs_give_depth_or_a_clear_error():
    with_depth = 0
    for seed in range(16):
        rig, random = degenerate_rig(seed), np.random.default_rng(seed)
        main, wide = (random.random(camera.size[::-1]) for camera in (rig.main, rig.wide))
        fuser = Fuser(rig, model="lite" if seed % 4 < 2 else "sgm")
        try:
            results = [fuser(main, wide, np.full_like(main, 2)) for _ in range(2)]
        except ValueError as error:
            assert re.search("cannot be rectified|baseline|no usable ToF", str(error)), seed
            continue
        for result in results:
            assert result.depth.shape == main.shape
            assert ((result.confidence >= 0) & (result.confidence <= 1)).all()
        with_depth += bool((results[1].depth.nanmedian() - 2).abs() < 0.1)
    assert with_depth >= 10, "the rigs must not all be refused"
