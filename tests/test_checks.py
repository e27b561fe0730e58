"""Sensors check each other: wrong rigs are refused, and temporary failures fall back."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ffx import Fuser, Rig, TofDepth, UnrectifiedWarning, calibrate, decode_tof, sim
from ffx.fusion import diagnosis, pipeline
from ffx.geometry.camera import rigid_transform

FLOATING = sim.make_rig((320, 240), 300, (0.12, 0, 0), tof_scale=0.3)
FIXED = replace(FLOATING, main=replace(FLOATING.main, floating=False))
BOTH = pytest.mark.parametrize("rig", [FLOATING, FIXED], ids=["floating", "fixed"])


@pytest.fixture(scope="module")
def shots():
    return {rig: sim.capture(sim.room(), rig, seed=3) for rig in (FLOATING, FIXED)}


@pytest.fixture(scope="module")
def elsewhere():
    scene = sim.clutter(FIXED.main, 0.8, 2.2, np.random.default_rng(1))
    return sim.capture(scene, FIXED).snapshot


def frame(truth, **changes):
    snapshot = replace(truth.snapshot, **changes)
    return snapshot.main, snapshot.wide, snapshot.tof


def wrong(result, truth, share=0.05):
    return ~((result.depth / truth.depth - 1).abs() < share)


def share_wrong(result, truth):
    return float(wrong(result, truth).float().mean())


def share_confidently_wrong(result, truth):
    return float((wrong(result, truth, 0.1) & (result.confidence > 0.5)).float().mean())


def posed(rig, change, names=("wide", "tof")):
    cameras = {name: getattr(rig, name) for name in names}
    return replace(rig, **{n: c.placed(change(c.camera_from_rig)) for n, c in cameras.items()})


def translation_times(scale):
    factors = np.ones((4, 4))
    factors[:3, 3] = scale
    return lambda pose: pose * factors


def rotated(degrees):
    return lambda pose: rigid_transform(np.radians(degrees), np.zeros(3)) @ pose


def covered(image):
    noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(0))
    return (12 + 2 * noise).byte()


@pytest.mark.parametrize("seed", range(6))
def test_varied_correct_rigs_raise_no_false_alarm(seed):
    snapshot = sim.random_capture(seed, (256, 192)).snapshot
    main = sim.float_lens(snapshot.rig.main, 0.015, np.random.default_rng(seed))
    for rig in (snapshot.rig, replace(snapshot.rig, main=replace(main, floating=True))):
        result = Fuser(rig, model="sgm")(snapshot.main, snapshot.wide, snapshot.tof)
        assert (result.source, result.reason) == ("stereo+tof", "")


@BOTH
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda rig: posed(rig, np.linalg.inv), "pose.* inverted"),
        (lambda rig: posed(rig, translation_times(1000)), "millimetres, divide them by 1000"),
        (lambda rig: posed(rig, translation_times(2.5)), r"multiply .* by 0\.(39|40|41)"),
        (lambda rig: replace(rig, tof_sensor=rig.tof_sensor.shifted(0.4)), "phase offsets"),
        (lambda rig: replace(rig, tof_sensor=replace(rig.tof_sensor, phase_sign=-1)), "sign"),
        (lambda rig: posed(rig, rotated([0, 0, 12]), ["wide"]), "turned by 1[12]"),
    ],
)
def test_a_wrong_rig_is_refused_with_its_cause(shots, rig, mistake, message):
    with pytest.raises(ValueError, match=message):
        Fuser(mistake(rig), model="sgm")(*frame(shots[rig]))


def test_a_reversed_sign_that_both_frequencies_agree_on_is_found_by_stereo():
    rig = replace(FIXED, tof_sensor=replace(FIXED.tof_sensor, phase_offsets_rad=None))
    main, wide, tof = frame(sim.capture(sim.room(), rig))
    with pytest.raises(ValueError, match='"phase_sign": -1'):
        Fuser(rig, model="sgm")(main, wide, tof.int()[:, [0, 3, 2, 1]])


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda z, distance: TofDepth(distance), "along the ray"),
        (lambda z, distance: TofDepth((4000 * z).int()), r"0\.25 mm"),
        (lambda z, distance: TofDepth(z.flip(1)), "mirrored left to right"),
    ],
)
def test_a_misread_depth_map_is_refused(shots, form, message):
    z = sim.room().render(FIXED.tof)[1]
    with pytest.raises(ValueError, match=message):
        Fuser(FIXED, model="sgm")(*frame(shots[FIXED], tof=form(z, z / FIXED.tof.rays()[..., 2])))


@pytest.mark.parametrize("baseline", [0.01, 0.1])
def test_swapped_images_are_refused(baseline):
    main = FIXED.main
    rig = Rig(main, main.placed(rigid_transform(np.zeros(3), np.array([-2 * baseline, 0, 0]))))
    left, right, _ = frame(sim.capture(sim.room(), rig))
    with pytest.raises(ValueError, match="swapped"):
        Fuser(rig, model="sgm")(right, left)


def test_a_lens_jump_that_makes_disparities_negative_is_found():
    rig = sim.make_rig((320, 240), 300, (0.2, 0, 0), tof_scale=0.3)
    truth = sim.capture(sim.room(), rig, lens_shift=0)
    intrinsics = rig.main.K + np.array([[0, 0, 45], [0, 0, 0], [0, 0, 0]])
    result = Fuser(replace(rig, main=replace(rig.main, K=intrinsics)), model="sgm")(*frame(truth))
    assert result.source == "stereo+tof"
    assert share_wrong(result, truth) < 0.06


def test_a_fit_to_chance_matches_is_not_accepted(shots, elsewhere):
    main, wide, tof = frame(shots[FLOATING])
    for rig, other, raw in (
        (FLOATING, elsewhere.wide, tof),
        (FLOATING, wide, tof.int().flip(2)),
        (posed(FLOATING, np.linalg.inv), wide, tof),
    ):
        report = calibrate(rig, main, other, decode_tof(raw, rig))
        assert not report.accepted
        assert report.camera is rig.main


@pytest.mark.parametrize(
    ("scale", "frequencies"), [(4, (20e6, 100e6)), (6, (20e6, 100e6)), (2.5, (50e6,))]
)
def test_a_scene_beyond_the_tofs_range_calibrates_at_the_right_wrap(scale, frequencies):
    rig = sim.make_rig((400, 300), 375, (0.15, 0, 0), frequencies_hz=frequencies)
    truth, fuser = sim.capture(sim.room(scale, 0.004 * scale), rig), Fuser(rig, model="sgm")
    for _ in range(2):
        result = fuser(*frame(truth))
        assert truth.calibration_error(result.rig).norm(dim=1).mean() < 0.4
        assert share_confidently_wrong(result, truth) < 0.03


def count_searches(monkeypatch):
    searches, search = [], pipeline.HypothesisSearch
    monkeypatch.setattr(
        pipeline, "HypothesisSearch", lambda *given: searches.append(1) or search(*given)
    )
    return searches


@pytest.mark.parametrize(("scale", "frequency"), [(1.5, 100e6), (3, 100e6), (5, 100e6), (5, 50e6)])
def test_a_lens_shift_does_not_hide_too_near_a_wrap(scale, frequency, monkeypatch):
    rig = sim.make_rig((320, 240), 300, (0.6, 0, 0), frequencies_hz=(frequency,), tof_scale=0.3)
    fuser, searches = Fuser(rig, model="sgm"), count_searches(monkeypatch)
    for seed in (0, 0, 1):
        truth = sim.capture(sim.room(scale), rig, seed=seed)
        searches.clear()
        result = fuser(*frame(truth))
        assert (result.source, result.reason) == ("stereo+tof", "")
        assert truth.calibration_error(result.rig).norm(dim=1).mean() < 0.3
        assert share_confidently_wrong(result, truth) < 0.03
        assert result.confidence.median() > 0.5
    assert not searches, "a stream keeps the wraps while its lens moves"


def test_wraps_that_stereo_cannot_tell_apart_lower_the_confidence():
    # At 20 m, one wrap more or less changes the disparity by 0.2 px.
    rig = sim.make_rig((320, 240), 300, (0.15, 0, 0), frequencies_hz=(100e6,), tof_scale=0.3)
    truth, fuser = sim.capture(sim.wall(20), rig), Fuser(rig, model="sgm")
    for _ in range(3):
        result = fuser(*frame(truth))
        assert "unambiguous range" in result.reason
        assert result.confidence.median() < 0.25


@BOTH
@pytest.mark.parametrize("degrees", [(2, 0, 0), (-1, 3, 2)])
def test_the_tof_cameras_pose_is_refined_and_kept(shots, rig, degrees):
    truth, fuser = shots[rig], Fuser(posed(rig, rotated(degrees), ["tof"]), model="sgm")
    first, second = fuser(*frame(truth)), fuser(*frame(truth))
    assert "pose was corrected" in first.reason
    assert (second.reason, second.rig.tof) == ("", first.rig.tof)
    seen = second.rig.tof.reprojection_error(rig.tof, sim.room().render(rig.tof)[1]).norm(dim=1)
    assert seen.mean() < 0.8
    assert share_wrong(second, truth) < 0.03


def test_misplaced_tof_points_have_the_sensors_distances_examined_too(shots, monkeypatch):
    examined = []
    monkeypatch.setattr(
        diagnosis, "refuse_wrong_tof", lambda found, _: examined.append(found.joint.failed_checks)
    )
    for degrees in (0, 1):
        rig = posed(FIXED, rotated([degrees, 0, 0]), ["tof"])
        Fuser(rig, model="sgm", repair=False)(*frame(shots[FIXED]))
    assert examined == [{"tof_misalignment"}]


def test_without_repair_the_tof_camera_stays(shots):
    rig = posed(FIXED, rotated((2, 0, 0)), ["tof"])
    assert Fuser(rig, model="sgm", repair=False)(*frame(shots[FIXED])).rig.tof is rig.tof


@pytest.mark.filterwarnings("ignore::ffx.UnrectifiedWarning")
@BOTH
def test_a_stream_falls_back_through_each_failure_and_recovers(shots, elsewhere, rig):
    truth, fuser = shots[rig], Fuser(rig, model="sgm")
    main, wide, tof = frame(truth)
    shuffled = tof.int()[:, [0, 2, 1, 3]].to(tof.dtype)
    for changes, source, reason in (
        ({}, "stereo+tof", ""),
        ({"tof": torch.zeros_like(tof)}, "stereo", "empty"),
        ({"tof": elsewhere.tof}, "stereo", "disagrees with stereo"),
        ({"tof": shuffled}, "stereo", "corrupt"),
        ({"main": covered(main), "wide": covered(wide)}, "tof", "too little texture"),
        ({"wide": covered(wide)}, "tof", "wide image is blank"),
        ({"wide": covered(wide), "tof": torch.zeros_like(tof)}, "none", "wide image is blank"),
        ({"main": covered(main)}, "tof", "main image is blank"),
        ({"wide": elsewhere.wide}, "tof", "do not match"),
        ({}, "stereo+tof", ""),
    ):
        for _ in range(2):
            result = fuser(*frame(truth, **changes))
            assert result.source == source
            assert reason in result.reason and bool(reason) == bool(result.reason)
            if source == "none":
                assert result.depth.isnan().all() and result.confidence.max() == 0
                continue
            assert share_wrong(result, truth) < 0.08
            assert result.confidence.median() > 0.5
            assert truth.calibration_error(result.rig).norm(dim=1).mean() < 0.3


def test_a_thing_that_moved_between_exposures_loses_confidence(shots):
    truth, fuser = shots[FIXED], Fuser(FIXED, model="sgm")
    main, wide, tof = frame(truth)
    moved = wide.clone()
    moved[10:70, 40:130] = wide.roll(-8, 1)[10:70, 40:130]
    before, after = (fuser(main, image, tof) for image in (wide, moved))
    region = np.s_[30:75, 85:150]
    assert after.source == "stereo+tof"
    assert after.confidence[region].median() < 0.3 * before.confidence[region].median()
    assert after.confidence[150:].median() > 0.9 * before.confidence[150:].median()


def test_ffx_rig_takes_unknown_offsets_from_stereo(ffx, shots, tmp_path):
    truth = shots[FIXED]
    sensor = replace(FIXED.tof_sensor, phase_offsets_rad=[1.1, -2.0])
    replace(truth.snapshot, rig=replace(FIXED, tof_sensor=sensor)).save(tmp_path / "in")
    data = "--main", "in/main.png", "--wide", "in/wide.png", "--tof", "in/tof.npy"
    code, out, _ = ffx("rig", "in/rig.json", *data, "-o", "rig.json")
    assert (code, "by stereo" in out) == (0, True)
    distance = decode_tof(truth.snapshot.tof, Rig.load(tmp_path / "rig.json")).distance
    assert (distance - truth.tof_distance).nanmedian().abs() < 0.04


@BOTH
def test_a_failed_check_that_was_cleared_is_not_searched_on_every_frame(shots, rig, monkeypatch):
    main, wide, tof = frame(shots[rig])
    mostly_blank = torch.full_like(main, 90)
    mostly_blank[60:150, 100:220] = main[60:150, 100:220]
    searches = count_searches(monkeypatch)
    fuser = Fuser(rig, model="sgm")
    for image in (main, *[mostly_blank] * 5):
        assert fuser(image, wide, tof).source == "stereo+tof"
    assert 1 <= len(searches) <= 2


def test_a_covered_camera_is_noticed_after_a_dark_frame(shots):
    main, wide, _ = frame(shots[FIXED])
    fuser = Fuser(FIXED, model="sgm")
    assert fuser(covered(main), covered(wide)).source == "none"
    with pytest.warns(UnrectifiedWarning, match="wide image is blank"):
        assert fuser(main, covered(wide)).confidence.max() == 0
    assert fuser(main, wide).source == "stereo"


def test_a_late_frame_does_not_leave_a_fixed_rig_recalibrated(shots):
    main, wide, tof = frame(shots[FIXED])
    fuser = Fuser(FIXED, model="sgm")
    results = [fuser(main, image, tof) for image in (wide, wide.roll(2, 0), wide)]
    assert [result.calibration is None for result in results] == [True, False, True]


def test_a_tof_frame_that_never_agreed_halves_the_confidence(shots, elsewhere):
    result = Fuser(FIXED, model="sgm")(*frame(shots[FIXED], tof=elsewhere.tof))
    assert result.source == "stereo"
    assert 0.4 < result.confidence.max() <= 0.5


def test_tof_that_the_photo_confirms_overrules_misled_stereo_without_a_scale(shots, elsewhere):
    truth = shots[FLOATING]
    # Reflections match as well as surfaces do, but at other disparities.
    wide = truth.snapshot.wide.clone()
    for band, shift in zip(wide.chunk(6), (14, 0, 22, 6, 28, 18), strict=True):
        band.copy_(band.roll(shift, 1))
    result = Fuser(FLOATING, model="sgm")(*frame(truth, wide=wide))
    assert result.source == "tof" and "reflections" in result.reason
    assert share_wrong(result, truth) < 0.1
    assert 0.3 < result.confidence.max() <= 0.5
    assert Fuser(FLOATING).model_inputs(*frame(truth, wide=wide))[2] is None
    unconfirmed = Fuser(FLOATING, model="sgm")(*frame(truth, wide=wide, tof=elsewhere.tof))
    assert unconfirmed.source == "stereo"


def test_confidence_includes_the_calibrations_uncertainty():
    truth = sim.capture(sim.room(), FLOATING, seed=0, lens_shift=0.02)
    assert truth.calibration_error(FLOATING)[:, 0].abs().mean() > 3
    main, wide, tof = frame(truth)
    metric, unknown = (Fuser(FLOATING)(main, wide, given) for given in (tof, None))
    assert metric.calibration.uncertainty < 0.3 < 3 < unknown.calibration.uncertainty
    assert wrong(unknown, truth, 0.1).float().mean() > 0.5
    assert share_confidently_wrong(unknown, truth) < 0.01
    assert metric.confidence.median() > 0.7


def test_a_lens_that_moves_while_tof_is_out_lowers_confidence(shots):
    fuser, moved = Fuser(FLOATING), sim.capture(sim.room(), FLOATING, seed=0, lens_shift=0.02)
    fuser(*frame(shots[FLOATING]))
    result = fuser(*frame(moved, tof=torch.zeros_like(moved.snapshot.tof)))
    assert wrong(result, moved, 0.1).float().mean() > 0.3
    assert share_confidently_wrong(result, moved) < 0.02


@pytest.mark.filterwarnings("ignore::ffx.UnrectifiedWarning")
def test_a_command_with_no_depth_says_why_and_writes_nothing(ffx, shots, tmp_path):
    snapshot = shots[FIXED].snapshot
    replace(snapshot, wide=covered(snapshot.wide)).save(tmp_path / "covered")
    code, _, errors = ffx("fuse", "covered", "--no-tof", "-o", "out")
    assert code == 1
    assert "there is no depth, because the wide image is blank" in errors
    assert not (tmp_path / "out/covered/depth.npy").exists()
