"""The ToF camera's amplitude images, and its ranges against the board's distance."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import cv2
import numpy as np
import torch
from torch import Tensor

from ffx.boards.bundle import Bundle, Moment
from ffx.boards.views import photo_to_grey
from ffx.core.files import naming
from ffx.geometry import Camera, Rig, TofSensor
from ffx.geometry.camera import cached_rays, pinhole
from ffx.geometry.numbers import Matrix, NumpyArray
from ffx.io import TofDepth
from ffx.sequences.recording import Frame, Track
from ffx.tof.decoding import decode
from ffx.tof.demodulation import demodulate
from ffx.tof.depth import depth_unit
from ffx.tof.fitting import fit_to_boards
from ffx.tof.hypotheses import ranked_hypotheses
from ffx.tof.inputs import as_samples
from ffx.tof.walls import Wall

# The constants here are round values.
#: This percentile of the amplitude becomes white, so that a glint does not darken the rest.
_WHITE_PERCENTILE = 99.5
#: A pixel is on a white square if it is brighter than its surroundings, blurred by so many squares.
_SURROUND_SQUARES = 0.7
#: A view needs this many pixels on white squares for its range to count.
_MIN_PIXELS = 10
#: The units of depth maps, in metres, that devices and data sets use. A map is in one of them if it
#: agrees with the board to within the share below.
_DEPTH_UNITS, _UNIT_TOLERANCE = (1, 0.01, 1e-3, 2.5e-4, 2e-4, 1e-4), 0.1
#: A map holds distance and not z, or the reverse, if that leaves under this share of the error.
_RADIAL_SHARE = 0.5
#: Depth maps that differ from the board's distance by over this share are worth a word.
_MAX_DEPTH_ERROR = 0.02


class Ranges(NamedTuple):
    """How the ToF camera's ranges compare with the board's distance.

    Attributes:
        sensor: the description for the rig.
        distance, error: (views,) in metres. Each view's median, on the board's white squares.
        notes, advice: sentences for the user.
    """

    sensor: TofSensor | None
    distance: Matrix
    error: Matrix
    notes: list[str]
    advice: list[str]


def is_raw(frame: Tensor) -> bool:
    return frame.ndim == 4 or frame.is_complex()


def amplitude_image(sensor: TofSensor | None, frame: Tensor) -> NumpyArray:
    """A grey uint8 image, from an amplitude image on any scale, raw samples or phasors."""
    if frame.is_complex():
        amplitude = frame.abs().reshape(-1, *frame.shape[-2:]).mean(0)
    elif frame.ndim == 4:
        if sensor and sensor.signed_bits:
            frame = demodulate(as_samples("tof", frame, _rig_for(frame, sensor)), sensor).samples
        # The samples' spread needs no knowledge of the steps, and survives saturation.
        samples = frame.float()
        amplitude = (samples - samples.mean(1, keepdim=True)).square().mean((0, 1)).sqrt()
    elif frame.dtype == torch.uint8 or frame.ndim != 2:
        return photo_to_grey(frame)
    else:
        amplitude = frame.float()
    levels = amplitude.nan_to_num(0, 0, 0).clamp_min(0).numpy()
    # Light falls with the square of the distance, so the root evens out a slanted board.
    levels = np.sqrt(levels / max(np.percentile(levels, _WHITE_PERCENTILE), 1e-30))
    return np.asarray((255 * levels).clip(0, 255).round().astype(np.uint8))


def described_sensor(track: Track, sensor: TofSensor | None) -> TofSensor | None:
    """The sensor with the signedness that a raw frame shows, without which it has no amplitude."""
    for frame in track.frames if sensor and sensor.gives_samples else ():
        try:
            samples = cast(Tensor, frame.load())
        except (ValueError, OSError):
            continue  # the search for the board reports it
        if not is_raw(samples):
            break
        rig = _rig_for(samples, sensor)
        with naming(frame.name):
            ranked = ranked_hypotheses(as_samples("tof", samples, rig), rig, False)
        return ranked[0].sensor if ranked else sensor
    return sensor


def measure_ranges(
    bundle: Bundle, sensor: TofSensor | None, depth: Track | None, count: int
) -> Ranges:
    """Fits what a rig can say of the sensor, and compares its ranges with the board's.

    Args:
        depth: the camera's depth maps, if any.
        count: the number of its amplitude frames.
    """
    camera, seen = bundle.cameras["tof"], [m for m in bundle.moments if "tof" in m.views]
    # A pose that a colour camera has seen too is far more exact.
    moments = [moment for moment in seen if len(moment.views) > 1] or seen
    walls, decoding = {}, described_sensor(Track("tof", [moments[0].views["tof"].frame]), sensor)
    for moment in moments:
        frame = cast(Tensor, moment.views["tof"].frame.load())
        image = amplitude_image(decoding, frame)
        if image.shape[::-1] == camera.size:
            distance = _board_distance(bundle, moment, image)
            if np.isfinite(distance).sum() >= _MIN_PIXELS:
                walls[moment] = Wall(frame, distance)
    raw = [wall for wall in walls.values() if is_raw(wall.tof)]
    is_described = bool(sensor and sensor.gives_samples)
    if raw and is_described:
        return _phase_ranges(raw, Rig(tof=camera, tof_sensor=sensor))
    ranges = _summary(sensor, [], [])
    if depth:
        ranges = _depth_ranges(list(_depth_maps(walls, depth, count)), camera, sensor)
    if raw or is_described:
        lacking = "the sensor's --frequencies" if raw else "raw samples (frequencies, steps, H, W)"
        ranges.advice.append(f"to measure the ToF phase offsets and wiggling, give {lacking}")
    return ranges


def _rig_for(frame: Tensor, sensor: TofSensor | None) -> Rig:
    """A rig for reading raw samples, which needs only the camera's size."""
    size = frame.shape[-1], frame.shape[-2]
    return Rig(tof=Camera(size, pinhole(1, 1, 0, 0)), tof_sensor=sensor)


def _board_distance(bundle: Bundle, moment: Moment, amplitude: NumpyArray) -> Matrix:
    """(H, W): the distance along the ray, on the white squares between the corners; else NaN.

    Black squares are left out, because a real sensor's phase is biased where the signal is weak.
    """
    camera, pixels = bundle.cameras["tof"], moment.views["tof"].corners.pixels
    pose = camera.camera_from_rig @ moment.rig_from_board
    rays = cached_rays(camera, torch.device("cpu")).numpy()
    hull = cv2.convexHull(pixels.round().astype(np.int32))
    inside = cv2.fillConvexPoly(np.zeros_like(amplitude), hull, (1,)) > 0
    square = (inside.sum() / len(pixels)) ** 0.5
    white = amplitude > cv2.GaussianBlur(amplitude, (0, 0), _SURROUND_SQUARES * square)
    slant = np.where(inside & white, rays @ pose[:3, 2], np.nan)
    return np.asarray(pose[:3, 2] @ pose[:3, 3] / slant)


def _phase_ranges(boards: list[Wall], rig: Rig) -> Ranges:
    boards = [board._replace(tof=as_samples("tof", board.tof, rig)) for board in boards]
    sensor, found = fit_to_boards(boards, rig)
    rig, period = replace(rig, tof_sensor=sensor), sensor.unambiguous_range
    errors = [decode(board.tof, rig).distance.numpy() - board.distance for board in boards]
    errors = [(error + period / 2) % period - period / 2 for error in errors]
    ranges = _summary(sensor, [board.distance for board in boards], errors)
    ranges.notes.extend(f"ToF sensor, found: {clause}" for clause in found)

    span = np.ptp(np.concatenate([b.distance[np.isfinite(b.distance)] for b in boards]))
    cycles = sensor.periods / len(sensor.phase_steps_rad)
    for index, (hertz, cycle) in enumerate(zip(sensor.frequencies_hz, cycles, strict=True)):
        if span < cycle and (sensor.wiggling_rad is None or not sensor.wiggling_rad[index].any()):
            ranges.advice.append(
                f"to measure wiggling at {hertz / 1e6:g} MHz, spread the board's distances over "
                f"{cycle:.2f} m; they span {span:.2f} m"
            )
    return ranges


def _depth_maps(
    walls: dict[Moment, Wall], depth: Track, count: int
) -> Iterator[tuple[TofDepth, Matrix]]:
    """Each view's depth map, by its number or else by its place, with the board's distance."""
    numbered: dict[int | None, Frame] = {f.number: f for f in depth.frames if f.number is not None}
    views = [moment.views["tof"] for moment in walls]
    by_place = len(depth.frames) == count and any(v.frame.number not in numbered for v in views)
    for view, wall in zip(views, walls.values(), strict=True):
        frame = depth.frames[view.index] if by_place else numbered.get(view.frame.number)
        if frame is not None:
            loaded = frame.load()
            yield loaded if isinstance(loaded, TofDepth) else TofDepth(loaded), wall.distance


def _depth_ranges(
    maps: list[tuple[TofDepth, Matrix]], camera: Camera, sensor: TofSensor | None
) -> Ranges:
    """Finds the maps' unit, and whether they hold z or distance along the ray."""
    # In the smallest unit, no map is refused as too far.
    tiny = replace(sensor, depth_unit_m=1e-6) if sensor else TofSensor(depth_unit_m=1e-6)
    rig, truths = Rig(tof=camera, tof_sensor=tiny), [distance for _, distance in maps]
    readings = {
        radial: [1e6 * decode(replace(m, radial=radial), rig).distance.numpy() for m, _ in maps]
        for radial in (False, True)
    }
    ratios = {r: np.ravel(np.divide(truths, levels)) for r, levels in readings.items()}
    ratios = {radial: ratio[np.isfinite(ratio)] for radial, ratio in ratios.items()}
    if len(ratios[False]) < _MIN_PIXELS:
        advice = (
            "the ToF depth maps have no depth on the board, or match no amplitude image by name"
        )
        return _summary(sensor, [], [])._replace(advice=[advice])
    spread = {r: np.median(abs(ratio / np.median(ratio) - 1)) for r, ratio in ratios.items()}
    stated = maps[0][0].radial
    radial = not stated if spread[not stated] < _RADIAL_SHARE * spread[stated] else stated
    measured = float(np.median(ratios[radial]))
    unit = assumed = depth_unit(torch.as_tensor(maps[0][0].depth), sensor)
    nearest = min((assumed, *_DEPTH_UNITS), key=lambda unit: abs(measured / unit - 1))
    if abs(measured / nearest - 1) < _UNIT_TOLERANCE and nearest != assumed:
        unit, sensor = nearest, replace(tiny, depth_unit_m=nearest)

    errors = [unit * levels - truth for levels, truth in zip(readings[radial], truths, strict=True)]
    ranges = _summary(sensor, truths, errors)
    if unit != assumed:
        ranges.notes.append(f"ToF sensor, found: depth in units of {1000 * unit:g} mm")
    if abs(unit / measured - 1) > _MAX_DEPTH_ERROR:
        ranges.advice.append(
            f"the ToF depth is {unit / measured:.3g} times the board's. Measure the squares again; "
            f'if they are right, set "depth_unit_m" to {measured:.4g} in the rig\'s "tof" entry'
        )
    if radial != stated:
        holds, name = ("distance along the ray", "tof_distance") if radial else ("z", "tof_depth")
        ranges.advice.append(f"the ToF maps hold {holds}, so name them {name} in a snapshot")
    return ranges


def _summary(sensor: TofSensor | None, truths: list[Matrix], errors: list[Matrix]) -> Ranges:
    medians = [
        (np.median(truth[known]), np.median(error[known]))
        for truth, error in zip(truths, errors, strict=True)
        if (known := np.isfinite(error)).any()
    ]
    distance, error = np.reshape(medians, (-1, 2)).T
    return Ranges(sensor, distance, error, [], [])
