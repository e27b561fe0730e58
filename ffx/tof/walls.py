"""Calibrates phase offsets, fixed-pattern phase noise and wiggling from walls and boards."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ffx.geometry import Rig, TofSensor
from ffx.geometry.numbers import Matrix
from ffx.tof import wiggling
from ffx.tof.closure import subtract_circular_mean, with_offsets
from ffx.tof.demodulation import SINUSOID_TERMS, demodulate, to_real_samples

#: The lowest mean cosine of a wall's phase errors about their mean. It is exp(−σ² / 2) for errors
#: of about 0.6 rad rms.
MIN_FLATNESS = 0.83
#: A pixel with less than this share of the median amplitude is dead, or misses the wall.
#: A round value.
MIN_BRIGHTNESS = 0.15
#: Enough for every pixel of a 640×480 sensor at three frequencies, in a rig.json of about 12 MB.
MAX_GRID_VALUES = 1_000_000
#: A grid of this many nodes a side follows a sensor's smooth errors, but not its noise. Its
#: residual stands in for the noise where nothing else gives that. A round value of 16 cells.
_SMOOTH_NODES = 17
#: A grid must remove this share of the noise's variance beyond what Cp asks, so that chance does
#: not write a table that changes nothing. A round value.
_MIN_GRID_GAIN = 0.02
#: The rounds in which pixels without a signal are imputed from the fit. A round value.
_IMPUTATION_ROUNDS = 4
#: A block of pixels counts if this share of them see the board. A round value.
_MIN_BLOCK_SHARE = 0.4
#: Ranges that grow with a board's distance at a rate this far from 1 show a wrong square or
#: frequency. A round value, above what multipath should explain.
MAX_SCALE_ERROR = 0.06


class Wall(NamedTuple):
    """A frame of a flat surface whose place is known: a wall, or a calibration board.

    Attributes:
        tof: raw samples or phasors.
        distance: (H, W), along each pixel's ray in metres; NaN for a pixel that misses the surface.
    """

    tof: Tensor
    distance: Matrix


def flatness(walls: Sequence[Wall], rig: Rig) -> Matrix:
    """The phase errors' mean resultant length (F,): 1 for a perfect wall, and near 0 for none."""
    errors = _phase_errors(walls, rig).reshape(len(_sensor(rig).periods), -1)
    # A frame in which few pixels have a signal does not count as flat.
    on_wall = sum(np.isfinite(wall.distance).sum() for wall in walls)
    return np.asarray(abs(errors.sum(1)) / (errors != 0).sum(1).clip(on_wall / 2))


def calibrate_from_walls(walls: Sequence[Wall], rig: Rig) -> TofSensor:
    """The sensor with new offsets and pixel offsets, and with wiggling if several walls show it."""
    sensor = replace(_sensor(rig), pixel_offsets_rad=None)
    if (
        len(walls) > 1
        and (table := _fit_wiggling(walls, replace(rig, tof_sensor=sensor))) is not None
    ):
        sensor = replace(sensor, wiggling_rad=table)
    rig = replace(rig, tof_sensor=sensor)
    if flatness(walls, rig).min() < MIN_FLATNESS:
        raise ValueError(
            "the ToF frame does not show a flat wall at that distance. The wall must fill the view "
            "and face the camera squarely, and the distance is along the optical axis"
        )
    errors = _phase_errors(walls, rig)
    offsets = np.angle(errors.sum((1, 2, 3)))
    pixels = errors.sum(1) * np.exp(-1j * offsets)[:, None, None]
    grid = _best_grid(np.angle(pixels), pixels != 0, _noise_variance(walls, rig, errors))
    return replace(with_offsets(sensor, offsets), pixel_offsets_rad=grid)


def calibrate_from_boards(boards: Sequence[Wall], rig: Rig) -> TofSensor:
    """The sensor with new offsets, and with wiggling if the boards' distances show it.

    A board covers other pixels in each frame, so the pixel offsets cannot be told from the error of
    its pose. They are kept as they are.
    """
    sensor = _sensor(rig)
    # The fit checks its two halves against each other, so each should span all the distances.
    boards = sorted(boards, key=lambda board: np.nanmean(board.distance))
    errors, measured, distance = _board_blocks(boards[0::2] + boards[1::2], rig)
    scale = _range_scale(errors, measured, distance, to_real_samples(boards[0].tof, rig)[1])
    table = wiggling.fit(
        to_real_samples(boards[0].tof, rig)[1],
        np.angle(errors[:, None]),
        np.eye(len(errors)),
        measured[:, None],
        constant_along=-1,
    )
    if table is not None:
        corrected = replace(sensor, wiggling_rad=table)
        errors = errors * np.exp(1j * (sensor.wiggling(measured) - corrected.wiggling(measured)))
        sensor = corrected
    if not errors.size or abs(errors.mean(1)).min() < MIN_FLATNESS:
        raise ValueError(
            "the ToF phases do not follow the board's distance. Check the size of a square and the "
            "frequencies, and that the board's white squares are not overexposed"
        )
    if abs(scale - 1) > MAX_SCALE_ERROR:
        raise ValueError(
            f"the ToF camera measures {scale:.2f} m for each metre that the board moves. Measure "
            "the board's squares again, and check the sensor's frequencies"
        )
    return with_offsets(sensor, np.angle(errors.sum(1)))


def _range_scale(
    errors: NDArray[Any], measured: Matrix, distance: Matrix, sensor: TofSensor
) -> float:
    """The metres that the highest frequency measures for a true one, or 1 if that cannot be told.

    Over less than one cycle of the wiggling, a wrong scale looks like it.
    """
    top, steps = sensor.periods.argmin(), len(sensor.phase_steps_rad)
    if not distance.size or np.ptp(distance) < sensor.periods[top] / steps:
        return 1.0
    true, wiggle = 2 * math.pi * distance / sensor.periods[top], steps * measured[top]
    design = np.stack([true, np.ones_like(true), np.cos(wiggle), np.sin(wiggle)], 1)
    error = subtract_circular_mean(np.angle(errors[top]), 0)
    return 1 + float(np.linalg.lstsq(design, error, rcond=None)[0][0])


def _board_blocks(boards: Sequence[Wall], rig: Rig) -> tuple[NDArray[Any], Matrix, Matrix]:
    """The N blocks of pixels on the boards, frame by frame.

    Returns:
        Their errors (F, N) as unit complex numbers, measured phases (F, N) and distances (N,).
    """
    errors, measured, distances = [], [], []
    for board in boards:
        blocks = wiggling.block_means(_phase_errors([board], rig)[:, 0], parity=0)
        on_board = abs(blocks).min(0) > _MIN_BLOCK_SHARE / 2  # one parity of two
        errors.append(np.exp(1j * np.angle(blocks[:, on_board])))
        measured.append(wiggling.measured_phase(*to_real_samples(board.tof, rig))[:, on_board])
        planes = np.stack([np.nan_to_num(board.distance), np.isfinite(board.distance)])
        distances.append(np.divide(*wiggling.block_means(planes, parity=0)[:, on_board]))
    return np.hstack(errors), np.hstack(measured), np.hstack(distances)


def _sensor(rig: Rig) -> TofSensor:
    assert rig.tof_sensor is not None
    return rig.tof_sensor


def _true_phase(wall: Wall, rig: Rig) -> Matrix:
    return np.asarray(2 * math.pi * wall.distance / _sensor(rig).periods[:, None, None])


def _phase_errors(walls: Sequence[Wall], rig: Rig) -> NDArray[Any]:
    """(F, walls, H, W): each phase error as a unit complex number, or 0 without a signal."""
    found = []
    for wall in walls:
        signal = demodulate(*to_real_samples(wall.tof, rig))
        amplitude = signal.amplitude.cpu().numpy()
        error = signal.phase.cpu().numpy() - _true_phase(wall, rig)
        lit = amplitude > MIN_BRIGHTNESS * np.median(amplitude, (1, 2), keepdims=True)
        found.append(np.where(lit & np.isfinite(error), np.exp(1j * np.nan_to_num(error)), 0))
    return np.stack(found, 1)


def _fit_wiggling(walls: Sequence[Wall], rig: Rig) -> Matrix | None:
    """Fits the wiggling to how each pixel's error changes between walls, as its offset does not."""
    errors = wiggling.block_means(_phase_errors(walls, rig), parity=0)
    measured = np.stack([wiggling.measured_phase(*to_real_samples(w.tof, rig)) for w in walls], 1)
    lit = (errors != 0).all((0, 1))
    sensor = to_real_samples(walls[0].tof, rig)[1]
    return wiggling.fit(
        sensor,
        np.angle(errors[..., lit]),
        np.eye(len(errors)),
        measured[..., lit],
        constant_along=-2,
    )


def _noise_variance(walls: Sequence[Wall], rig: Rig, errors: NDArray[Any]) -> float | None:
    """The variance of a pixel's mean error over the walls, in rad²; None if it cannot be found."""
    lit = (errors != 0).all(1)
    if len(walls) > 1:
        scatter = np.angle(errors * errors.sum(1, keepdims=True).conj()) ** 2
        return float(scatter.mean(1)[lit].mean() / (len(walls) - 1))
    samples, sensor = to_real_samples(walls[0].tof, rig)
    steps = len(sensor.phase_steps_rad)
    if steps == SINUSOID_TERMS or walls[0].tof.is_complex():
        return None
    signal = demodulate(samples, sensor)
    residuals = np.tensordot(
        sensor.sinusoid_fit[SINUSOID_TERMS:], signal.samples.float().cpu().numpy(), (1, 1)
    )
    variance = (residuals**2).mean(0)[lit] / signal.amplitude.cpu().numpy()[lit] ** 2
    return float(variance.mean() * 2 / steps)


def _best_grid(error: Matrix, lit: NDArray[Any], noise: float | None) -> Matrix | None:
    """The grid of pixel offsets that should leave the least error in other frames, if any helps.

    Its size is chosen by Mallows's Cp (Mallows, Technometrics 1973).
    """
    count, height, width = error.shape
    if noise is None:
        noise = _fit_grid(error, lit, _SMOOTH_NODES)[1]
    best, min_error = None, float((error[lit] ** 2).mean())
    for nodes in (2**power + 1 for power in range(max(height, width).bit_length() + 1)):
        if count * min(nodes, height) * min(nodes, width) <= MAX_GRID_VALUES:
            grid, misfit = _fit_grid(error, lit, nodes)
            expected = misfit + noise * (2 * grid.size / error.size + _MIN_GRID_GAIN)
            if expected < min_error:
                best, min_error = grid.round(3), expected
    return best


def _fit_grid(error: Matrix, lit: NDArray[Any], nodes: int) -> tuple[Matrix, float]:
    """The least-squares grid of at most `nodes` nodes a side, and its mean squared residual."""
    rows, columns = (_interpolation(min(nodes, side), side) for side in error.shape[1:])
    from_rows, from_columns = np.linalg.pinv(rows), np.linalg.pinv(columns)
    fitted = np.zeros_like(error)
    for _ in range(_IMPUTATION_ROUNDS):
        grid = from_rows @ np.where(lit, error, fitted) @ from_columns.T
        fitted = rows @ grid @ columns.T
    return grid, float(((error - fitted)[lit] ** 2).mean())


def _interpolation(nodes: int, pixels: int) -> Matrix:
    """The matrix (pixels, nodes) of linear interpolation, with the end nodes on the end pixels."""
    places = np.linspace(0, nodes - 1, pixels)[:, None]
    return np.asarray((1 - abs(places - np.arange(nodes))).clip(0))
