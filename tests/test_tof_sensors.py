"""ToF sensors with other conventions: stating them, detecting wrong ones, and estimating them."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from test_stream import without_the_host

from ffx import Camera, Fuser, Rig, Snapshot, TofDepth, TofSensor, decode_tof, io, sim
from ffx.core.plan import Plan
from ffx.sim.tof import depth_map
from ffx.tof import amendments, decode, fit_sensor
from ffx.tof.decoding import decode_frame

CAMERA = Camera((96, 72), [[80, 0, 47.5], [0, 80, 35.5], [0, 0, 1]])
STEPS = np.arange(4) * math.pi / 2
PLAIN = TofSensor([20e6, 100e6], STEPS, [0.4, -0.3], 4095)
Y, X = np.mgrid[:72, :96]
SECANT = np.sqrt(1 + ((X - 47.5) / 80) ** 2 + ((Y - 35.5) / 80) ** 2)
#: A floor that runs from 4.6 m to 1.4 m, and a box on it.
SCENE = np.where((abs(X - 30) < 9) & (abs(Y - 30) < 12), 1.6, 1 / (0.25 + Y / 150)) * SECANT
PIXEL_ERROR = np.array([0.04, 0.2])[:, None, None] * (X / 48 - 1 + np.cos(Y / 15))


def make_rig(sensor=PLAIN, **changes):
    return Rig(tof=CAMERA, tof_sensor=replace(sensor, **changes))


def raw_samples(
    distance=SCENE, sensor=PLAIN, sign=1, square=0.0, pixel_error=0.0, level=1500, seed=0
):
    """The documented formula, with none of ffx's code. `square` is a third harmonic's share."""
    phase = 4 * math.pi * sensor.frequencies_hz[:, None, None] * distance / 299792458
    phase = phase + sensor.phase_offsets_rad[:, None, None] + pixel_error
    angle = phase[:, None] - sign * sensor.phase_steps_rad[:, None, None]
    wave = 900 * (distance.min() / distance) ** 2 * (np.cos(angle) + square * np.cos(3 * angle))
    return np.round(level + wave + np.random.default_rng(seed).normal(0, 2, wave.shape))


def mean_error(tof, rig, truth=SCENE):
    """In metres. A pixel that decodes to NaN makes it NaN, which fails every comparison."""
    return float(np.mean(abs(decode_tof(tof, rig).distance.numpy() - truth)))


def words(raw, bits=16):
    return (raw.astype(int) % 2**bits).astype(np.uint16)


THREE = TofSensor([80e6, 16e6, 120e6], np.arange(3) * 2 * math.pi / 3)
FAULTS = {
    "sign is reversed": (raw_samples(sign=-1), make_rig()),
    "brighter with distance": (
        raw_samples(sensor=replace(PLAIN, phase_offsets_rad=None), sign=-1),
        make_rig(phase_offsets_rad=None),
    ),
    "12-bit two's complement": (words(raw_samples(level=0), 12), make_rig()),
    "16-bit two's complement": (words(raw_samples(level=0)), make_rig()),
    "left-aligned": (words(16 * raw_samples()), make_rig()),
    "0°, 180°, 90°, 270°": (raw_samples()[:, [0, 2, 1, 3]], make_rig()),
    "100, 20 MHz": (raw_samples()[::-1], make_rig()),
    "axes of frequencies and steps": (raw_samples(sensor=THREE).swapaxes(0, 1), make_rig(THREE)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_wrong_sensor_parameters_are_refused_and_corrected(cause):
    tof, rig = FAULTS[cause]
    with pytest.raises(ValueError, match=cause):
        decode_tof(tof, rig)
    first, fit = amendments(tof, rig)[0], fit_sensor(tof, rig)
    assert mean_error(first.tof, first.rig) < 0.004
    assert mean_error(fit.tof, Rig.from_dict(fit.rig.to_dict())) < 0.004


def test_a_wrong_frequency_is_refused_since_a_frame_shows_only_ratios():
    tof, rig = raw_samples(), make_rig(frequencies_hz=[20e6, 80e6])
    with pytest.raises(ValueError, match="80 MHz is 100 MHz"):
        decode_tof(tof, rig)
    with pytest.raises(ValueError, match="only the ratios"):
        fit_sensor(tof, rig)
    assert min(mean_error(tof, other.rig) for other in amendments(tof, rig)[:2]) < 0.004


def test_unknown_offsets_are_found_but_for_one_shift():
    tof, rig = raw_samples(), make_rig(phase_offsets_rad=None)
    with pytest.raises(ValueError, match=r"offsets are not zero.*phase_offsets_rad"):
        decode_tof(tof, rig)
    fit = fit_sensor(tof, rig)
    assert any("all frequencies share" in clause for clause in fit.unknown)
    shift = np.median(SCENE - decode_tof(tof, fit.rig).distance.numpy())
    assert mean_error(tof, make_rig(fit.rig.tof_sensor.shifted(shift))) < 0.003 < abs(shift)


def test_right_sensor_parameters_are_kept():
    fit = fit_sensor(raw_samples(), make_rig())
    assert (fit.rig.tof_sensor.to_dict(), fit.found) == (PLAIN.to_dict(), [])
    assert set(PLAIN.to_dict()) == {
        "frequencies_hz",
        "phase_steps_rad",
        "phase_offsets_rad",
        "saturation",
    }


def test_a_stated_sign_is_believed():
    tof, rig = FAULTS["brighter with distance"]
    assert decode_tof(tof, make_rig(rig.tof_sensor, phase_sign=1)).consistent


def test_frames_without_evidence_are_consistent_and_corrupt_ones_are_not():
    noise = np.random.default_rng(0).normal(500, 10, (2, 4, 72, 96))
    for empty in (0 * noise, noise, 0 * noise + 4095, noise + (raw_samples() - 1500) / 60):
        assert decode(empty, make_rig()).consistent
    torn = raw_samples()
    torn[:, 2:] = raw_samples(SCENE[::-1] + 0.4)[:, 2:]
    assert not decode(torn, make_rig()).consistent
    assert not decode(noise * np.nan, make_rig()).consistent


@pytest.mark.parametrize("order", [1, -1])
def test_a_bright_rooms_multipath_is_not_taken_for_an_offset(order):
    sensor = replace(PLAIN, frequencies_hz=PLAIN.frequencies_hz[::order])
    is_low = (sensor.frequencies_hz == 20e6)[:, None, None]

    def is_consistent(delay):
        raw = raw_samples(sensor=sensor, pixel_error=is_low * delay)
        return decode(raw, make_rig(sensor)).consistent

    # Indirect light delays the low frequency, but hardly on some surfaces.
    assert is_consistent(np.where(X < 20, 0.03, 0.3))
    assert not is_consistent(np.where(X < 20, -0.03, -0.3))
    assert not is_consistent(np.full(X.shape, 0.25))


@pytest.mark.parametrize("seed", range(3))
def test_no_false_alarm_in_simulation(seed):
    snapshot = sim.random_capture(seed, (192, 144)).snapshot
    assert decode_tof(snapshot.tof, snapshot.rig).consistent
    assert fit_sensor(snapshot.tof, snapshot.rig).found == []


def test_exchanged_axes_are_named():
    with pytest.raises(ValueError, match=r"transpose it by \(2, 3, 0, 1\)"):
        decode_tof(raw_samples().transpose(2, 3, 0, 1), make_rig())


def test_two_frequencies_reveal_wiggling():
    tof = raw_samples(square=1 / 9)
    assert mean_error(tof, make_rig()) > 0.015
    assert "wiggling" in amendments(tof, make_rig())[0].cause
    assert mean_error(tof, fit_sensor(tof, make_rig()).rig) < 0.004


def test_a_fit_that_barely_beats_the_rig_says_that_the_rig_may_be_right():
    # Strong wiggling leaves little to choose between the two orders of these frequencies.
    sensor = TofSensor([80e6, 100e6], STEPS, [0.3, 0])
    fit = fit_sensor(raw_samples(1 + Y / 72, sensor, square=1 / 9)[::-1], make_rig(sensor))
    assert fit.rig.tof_sensor.frequencies_hz.tolist() == [100e6, 80e6]
    assert "whether instead the rig was right" in fit.unknown


def test_a_wall_gives_the_sign_the_offsets_and_each_pixels_error():
    wall = raw_samples(1.5 * SECANT, sign=-1, pixel_error=PIXEL_ERROR, seed=1)
    fit = fit_sensor(wall, make_rig(phase_offsets_rad=None), [(wall, 1.5)])
    assert mean_error(raw_samples(sign=-1, pixel_error=PIXEL_ERROR), fit.rig) < 0.003
    assert fit.rig.tof_sensor.pixel_offsets_rad.size < 1000
    with pytest.raises(ValueError, match="flat wall"):
        fit_sensor(raw_samples(), make_rig(), [(raw_samples(), 1.5)])


def test_several_walls_give_one_frequencys_wiggling():
    one = TofSensor([60e6], STEPS, [2.0])
    faults = {"square": 1 / 9, "pixel_error": np.random.default_rng(1).normal(0, 0.1, X.shape)}
    walls = [
        (raw_samples(z * SECANT, one, seed=int(9 * z), **faults), z) for z in (1, 1.15, 1.3, 1.45)
    ]
    fit = fit_sensor(walls[0][0], make_rig(one, phase_offsets_rad=None), walls)
    assert mean_error(raw_samples(SCENE / 3, one, **faults), fit.rig, SCENE / 3) < 0.004


def test_the_simulator_makes_every_convention_and_a_stream_reads_none_back():
    wiggling = np.zeros((2, 4, 2))
    wiggling[:, 3] = 0.06, -0.08
    rig = make_rig(
        phase_sign=-1,
        signed_bits=12,
        wiggling_rad=wiggling,
        pixel_offsets_rad=PIXEL_ERROR[:, ::9, ::9],
    )
    truth, exposure = torch.tensor(SCENE).float(), sim.TofExposure(400, multipath=0, dead_share=0)
    raw = sim.raw_samples(rig.tof_sensor, truth, truth, exposure, torch.Generator())
    plan = Plan()
    assert decode_tof(raw, rig).distance.equal(decode_frame(raw, rig, plan=plan).distance)
    plan.start_frame(deferred=True)
    with without_the_host():
        frame = decode_frame(raw, rig, plan=plan)
    assert (frame.distance - truth).abs().mean() < 0.006
    assert mean_error(raw, make_rig(phase_sign=-1, signed_bits=12)) > 0.03


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"phase_sign": 0}, "1 or -1"),
        ({"signed_bits": 12.5}, "whole number"),
        ({"signed_bits": 64}, "8 to 16"),
        ({"wiggling_rad": [0.1, 0.2]}, "a table for each"),
        ({"wiggling_rad": [[[5, 0]]] * 2}, "radians"),
        ({"pixel_offsets_rad": [[[0]], [[0, 1]]]}, "equal length"),
        ({"depth_unit_m": 250}, "in metres"),
    ],
)
def test_a_bad_entry_is_named(entry, message):
    with pytest.raises(ValueError, match=message):
        TofSensor.from_dict(PLAIN.to_dict() | entry)


@pytest.mark.parametrize("radial", [False, True])
@pytest.mark.parametrize("unit", [0.00025, 0.0002, 0.0001])
def test_depth_in_another_unit(unit, radial):
    sensor = TofSensor(depth_unit_m=unit)
    tof = depth_map(sensor, CAMERA, torch.tensor(SCENE).float(), radial)
    assert int(tof.depth[0, 0]) == round(SCENE[0, 0] / (1 if radial else SECANT[0, 0]) / unit)
    assert mean_error(tof, Rig.from_dict(make_rig(sensor).to_dict())) < unit
    assert min(mean_error(a.tof, a.rig) for a in amendments(tof, Rig(tof=CAMERA))) < unit


def test_float_millimetres_and_marks_for_no_measurement():
    depth = 1000 * SCENE / SECANT
    with pytest.raises(ValueError, match="depth_unit_m"):
        decode_tof(depth, Rig(tof=CAMERA))
    depth[:50], depth[50], depth[51] = 65535, 32767, 16002
    rig = make_rig(TofSensor(depth_unit_m=0.001, invalid_depths=[16002]))
    distance = decode_tof(depth, rig).distance.numpy()
    assert np.isnan(distance[:52]).all()
    assert abs(distance - SCENE)[52:].mean() < 1e-5


def test_radial_distance_survives_files_batches_and_streams(tmp_path):
    rig, photo = Rig(main=CAMERA, tof=CAMERA), torch.full((72, 96, 3), 99, dtype=torch.uint8)
    wall = torch.tensor(2 * SECANT).float()
    Snapshot(rig, photo, tof=TofDepth(wall, radial=True)).save(tmp_path)
    assert (tmp_path / "tof_distance.npy").exists()
    fuser = Fuser(rig)
    assert fuser(photo, tof=TofDepth(wall)).depth.max() > 2.4
    assert (fuser(photo, tof=Snapshot.load(tmp_path).tof).depth - 2).abs().max() < 0.01
    batch = fuser(torch.stack([photo] * 2), tof=TofDepth(torch.stack([wall] * 2), radial=True))
    assert (batch.depth - 2).abs().max() < 0.01


NEAR = np.round(1000 * SCENE / SECANT).astype(int)
BOX = NEAR == 1600


@pytest.mark.parametrize(
    ("millimetres", "code"),
    [
        (3 * NEAR, 0),  # The Azure Kinect's: a floor that runs past 8191,
        (np.where(BOX, 1600, 9000 + X), 0),  # a box before a far wall,
        (9000 + NEAR, 0),  # and only far things.
        (NEAR, np.random.default_rng(0).integers(0, 8, X.shape)),  # Android's: mixed codes,
        (NEAR, 7),  # one code,
        (NEAR, np.where(BOX, 7, 4)),  # one for each thing,
        (NEAR, X > 60),  # and no confidence in a part of a surface,
        (NEAR * ~BOX, BOX),  # or where nothing was measured.
    ],
)
def test_depth16_is_androids_or_plain(tmp_path, millimetres, code):
    (millimetres + code * 8192).astype("<u2").tofile(tmp_path / "frame.raw")
    np.testing.assert_array_equal(io.read_tof(tmp_path / "frame.raw", (96, 72)).depth, millimetres)


def test_the_command_writes_what_it_found(ffx):
    make_rig(phase_offsets_rad=None).save("given.json")
    for name, distance in (("scene", SCENE), ("wall", 1.2 * SECANT)):
        np.save(name, words(raw_samples(distance, sign=-1, level=0), 12))
    command = "rig", "given.json", "--tof", "scene.npy"
    _, said, _ = ffx(*command, "-o", "a.json")
    assert "found: the samples are signed" in said
    assert "could not tell: the offset" in said
    _, said, _ = ffx(*command, "--wall", "1.2=wall.npy", "-o", "b.json", "--json")
    assert "the phase's sign is reversed" in json.loads(said)["tof_sensor"]["found"]
    assert mean_error(np.load("scene.npy"), Rig.load("b.json")) < 0.003


def test_the_command_describes_a_depth_map(ffx):
    Rig(tof=CAMERA).save("given.json")
    words(np.round(4000 * SCENE)).tofile("frame.raw")
    options = "--tof frame.raw --radial --depth-unit 0.00025 --snapshot -o shot/rig.json"
    ffx("rig", "given.json", *options.split())
    snapshot = Snapshot.load("shot")
    assert mean_error(snapshot.tof, snapshot.rig) < 0.001


def test_a_rig_holds_an_offset_for_every_pixel(tmp_path):
    offsets = np.random.default_rng(0).normal(0, 0.05, (2, 240, 320))
    sensor = TofSensor([20e6, 100e6], np.arange(4) * np.pi / 2, pixel_offsets_rad=offsets)
    replace(sim.make_rig((320, 240), 300), tof_sensor=sensor).save(tmp_path / "rig.json")
    np.testing.assert_array_equal(
        Rig.load(tmp_path / "rig.json").tof_sensor.pixel_offsets_rad, offsets
    )
    (tmp_path / "other.json").write_text(str(offsets.tolist()))
    with pytest.raises(ValueError, match="the limit is 1,048,576"):
        Rig.load(tmp_path / "other.json")
