"""Estimates a ToF sensor's parameters from its own raw frames."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ffx.core.inputs import Array
from ffx.geometry import Rig, TofSensor
from ffx.tof import closure, wiggling
from ffx.tof.amendments import explain_inconsistency
from ffx.tof.brightness import MAX_MIRROR_SCORE
from ffx.tof.decoding import decode_frame
from ffx.tof.demodulation import demodulate, to_real_samples
from ffx.tof.hypotheses import FAULT_COST, SensorHypothesis, ranked_hypotheses
from ffx.tof.inputs import as_samples
from ffx.tof.walls import Wall, calibrate_from_boards, calibrate_from_walls, flatness

#: A wall's distance outside this range, in metres, must be in another unit. Round values.
_MIN_WALL_DISTANCE, _MAX_WALL_DISTANCE = 0.05, 50
#: Hypotheses whose costs differ by less than half a fault are taken to fit equally well.
_TIE_COST = FAULT_COST / 2
#: Hypotheses are compared on at most this many frames of a board. A round value.
_COMPARED_BOARDS = 6


class SensorFit(NamedTuple):
    """The result of `fit_sensor`.

    Attributes:
        rig: the given rig, with the estimated parameters in its `tof_sensor`.
        tof: the given frame as a tensor, with its first two axes exchanged if `transposed`.
        transposed: whether the axes of frequencies and phase steps were in the wrong order.
        found: what was estimated, as clauses for a message.
        unknown: what the data could not determine, as clauses for a message.

    Examples:
        >>> import numpy as np
        >>> from ffx import Camera, Rig, TofSensor
        >>> from ffx.tof import fit_sensor
        >>> camera = Camera((8, 6), [[8, 0, 3.5], [0, 8, 2.5], [0, 0, 1]])
        >>> rig = Rig(tof=camera, tof_sensor=TofSensor([20e6], np.radians([0, 90, 180, 270])))
        >>> fit = fit_sensor(np.full((1, 6, 8), 300 + 400j), rig)
        >>> fit.found, fit.unknown[2]
        ([], 'per-pixel phase error, which takes a wall (--wall)')
    """

    rig: Rig
    tof: Tensor
    transposed: bool
    found: list[str]
    unknown: list[str]


def fit_sensor(tof: Array, rig: Rig, walls: Sequence[tuple[Array, float]] = ()) -> SensorFit:
    """Estimates a ToF sensor's conventions and phase errors. Parameters that already fit are kept.

    Args:
        tof: raw samples (frequencies, phase steps, H, W) or complex phasors (frequencies, H, W).
            A scene that spans several metres determines the most.
        rig: has the ToF camera, and a sensor with at least its frequencies and phase steps.
        walls: frames of a flat wall that fills the view and faces the camera, each with its
            distance in metres along the optical axis. `tof` may be one of them.

    Returns:
        The corrected rig, and what the data could and could not determine.

    Raises:
        ValueError: if no parameters fit, if a frequency is wrong, or if a wall is not flat.

    Examples:
        A wall at 1.5 m reveals a phase offset of 0.4 rad.

        >>> import numpy as np
        >>> from ffx import Camera, Rig, TofSensor
        >>> from ffx.tof import fit_sensor
        >>> camera = Camera((8, 6), [[8, 0, 3.5], [0, 8, 2.5], [0, 0, 1]])
        >>> sensor = TofSensor([20e6], np.radians([0, 90, 180, 270]))
        >>> distance = 1.5 / camera.rays()[None, ..., 2].numpy()
        >>> wall = 500 * np.exp(1j * (2 * np.pi * distance / sensor.periods[0] + 0.4))
        >>> fit = fit_sensor(wall, Rig(tof=camera, tof_sensor=sensor), [(wall, 1.5)])
        >>> fit.rig.tof_sensor.phase_offsets_rad.tolist()
        [0.4]
    """
    given = as_samples("tof", tof, rig)
    checked_walls = [_checked_wall(frame, metres, rig) for frame, metres in walls]
    best, hypotheses = _best_hypothesis(given, rig, checked_walls)
    amended, found = replace(rig, tof_sensor=best.sensor), list(best.causes)
    assert rig.tof_sensor is not None
    if checked_walls:
        sensor = calibrate_from_walls(_in_axis_order(checked_walls, best), amended)
        found.append("the phase offsets, from the wall")
        if sensor.pixel_offsets_rad is not None:
            rows, columns = sensor.pixel_offsets_rad.shape[1:]
            found.append(f"per-pixel phase error, on a grid of {columns}×{rows}")
    else:
        sensor = _with_wiggling(best.tof, amended, _has_new_offsets(best.sensor, rig.tof_sensor))
    found += _new_wiggling(sensor, best.sensor)
    if best.mirror_score > MAX_MIRROR_SCORE:
        # Other evidence has outweighed the brightness. Stating the sign turns that check off.
        sensor = replace(sensor, phase_sign=sensor.phase_sign or 1)
    amended = replace(rig, tof_sensor=sensor)
    if not decode_frame(best.tof, amended).consistent:
        raise ValueError(explain_inconsistency(given, rig))
    unknown = _undetermined(best, hypotheses, sensor, rig.tof_sensor, bool(checked_walls))
    return SensorFit(amended, best.tof, best.transposed, found, unknown)


def fit_to_boards(boards: Sequence[Wall], rig: Rig) -> tuple[TofSensor, list[str]]:
    """Like `fit_sensor`, from frames of a board. It returns the sensor, and what was found."""
    by_distance = sorted(boards, key=lambda board: np.nanmean(board.distance))
    compared = np.linspace(0, len(boards) - 1, min(_COMPARED_BOARDS, len(boards))).round()
    best, _ = _best_hypothesis(by_distance[-1].tof, rig, [by_distance[int(i)] for i in compared])
    if best.transposed:
        raise ValueError(
            "the axes of frequencies and steps are exchanged in the ToF samples, which a rig "
            "cannot say: exchange the first two axes"
        )
    sensor = calibrate_from_boards(boards, replace(rig, tof_sensor=best.sensor))
    offsets = ", ".join(f"{offset:.3f}" for offset in sensor.phase_offsets_rad)
    found = [cause for cause in best.causes if "offsets" not in cause]
    found += [f"phase offsets of {offsets} rad", *_new_wiggling(sensor, best.sensor)]
    # The boards' distances have settled the sign. Stating it turns off the check by brightness.
    return replace(sensor, phase_sign=sensor.phase_sign or 1), found


def _best_hypothesis(
    given: Tensor, rig: Rig, walls: Sequence[Wall]
) -> tuple[SensorHypothesis, list[SensorHypothesis]]:
    """The hypothesis to adopt, and all of them with the likeliest first."""
    hypotheses = ranked_hypotheses(given, rig, require_agreement=False)
    if not hypotheses:
        raise ValueError(explain_inconsistency(given, rig))
    if walls:
        hypotheses = sorted(
            (_with_wall_cost(walls, h, rig) for h in hypotheses), key=lambda h: h.cost
        )
    assert rig.tof_sensor is not None
    best = _select(hypotheses, rig.tof_sensor, bool(walls or decode_frame(given, rig).consistent))
    if _changes_a_frequency(best, rig.tof_sensor):
        raise ValueError(
            f"the ToF frame fits best if {', and '.join(best.causes)}. A frame shows only the "
            'ratios of its frequencies, so correct "frequencies_hz" in rig.json from the '
            "sensor's settings"
        )
    return best, hypotheses


def _new_wiggling(sensor: TofSensor, before: TofSensor) -> list[str]:
    """A clause on the sensor's wiggling, if that has changed."""
    if np.array_equal(sensor.wiggling_rad, before.wiggling_rad):  # type: ignore[arg-type]
        return []
    turn = np.linspace(0, 2 * np.pi, 360) + np.zeros_like(sensor.periods)[:, None]
    return [f"wiggling of up to {abs(sensor.wiggling(turn)).max():.3f} rad"]


def _select(hypotheses: list[SensorHypothesis], given: TofSensor, fits: bool) -> SensorHypothesis:
    """The likeliest. If the given sensor `fits`, only a clearly better hypothesis replaces it."""
    own = next((hypothesis for hypothesis in hypotheses if not hypothesis.causes), None)
    if not (own and fits):
        return hypotheses[0]
    best = next(
        hypothesis for hypothesis in hypotheses if not _changes_a_frequency(hypothesis, given)
    )
    return own if own.cost < best.cost + _TIE_COST else best


def _changes_a_frequency(hypothesis: SensorHypothesis, given: TofSensor) -> bool:
    return set(hypothesis.sensor.frequencies_hz) != set(given.frequencies_hz)


def _has_new_offsets(sensor: TofSensor, given: TofSensor) -> bool:
    """Whether the offsets differ from the given ones by more than their order and signs."""
    return set(abs(sensor.phase_offsets_rad)) != set(abs(given.phase_offsets_rad))


def _checked_wall(tof: Array, metres: float, rig: Rig) -> Wall:
    if not _MIN_WALL_DISTANCE <= metres <= _MAX_WALL_DISTANCE:
        raise ValueError(
            f"a wall's distance must be in metres, from {_MIN_WALL_DISTANCE} to "
            f"{_MAX_WALL_DISTANCE}, got {metres:g}"
        )
    distance = metres / rig.camera("tof").rays()[..., 2].double().numpy()
    return Wall(as_samples("the wall's frame", tof, rig), distance)


def _in_axis_order(walls: Sequence[Wall], hypothesis: SensorHypothesis) -> list[Wall]:
    if not hypothesis.transposed:
        return list(walls)
    return [Wall(wall.tof.transpose(0, 1).contiguous(), wall.distance) for wall in walls]


def _with_wall_cost(
    walls: Sequence[Wall], hypothesis: SensorHypothesis, rig: Rig
) -> SensorHypothesis:
    """Adds the walls' misfit to the cost. A wall's corners are further, which reveals the sign."""
    amended = replace(rig, tof_sensor=hypothesis.sensor)
    mean_cosines = flatness(_in_axis_order(walls, hypothesis), amended)
    return replace(hypothesis, cost=hypothesis.cost + closure.log_circular_variance(mean_cosines))


def _with_wiggling(tof: Tensor, rig: Rig, refit_offsets: bool) -> TofSensor:
    """The sensor, with the wiggling that the frequencies reveal."""
    assert rig.tof_sensor is not None
    table = wiggling.from_closures(*to_real_samples(tof, rig))
    if table is None:
        return rig.tof_sensor
    sensor = replace(rig.tof_sensor, wiggling_rad=table)
    phase = closure.strong_phases(
        demodulate(*to_real_samples(tof, replace(rig, tof_sensor=sensor)))
    )
    addition = closure.relative_offsets(phase, sensor) if refit_offsets else None
    return sensor if addition is None else closure.with_offsets(sensor, addition)


def _undetermined(
    best: SensorHypothesis,
    hypotheses: list[SensorHypothesis],
    sensor: TofSensor,
    given: TofSensor,
    has_walls: bool,
) -> list[str]:
    """Clauses on what the data left undetermined. The CLI searches them for "sign" and "offset"."""
    unknown = []
    sign = sensor.phase_sign or 1
    mirrored = min(
        (h.cost for h in hypotheses if (h.sensor.phase_sign or 1) != sign), default=np.inf
    )
    # The sign is certain only if the other one loses by more than its prior cost as a fault.
    if mirrored < best.cost + 2 * FAULT_COST and best.mirror_score > -MAX_MIRROR_SCORE:
        unknown.append(f"the phase's sign for certain; it is taken as {sign}")
    for rival in (h for h in hypotheses if h.cost < best.cost + _TIE_COST):
        if not np.array_equal(rival.sensor.frequencies_hz, sensor.frequencies_hz):
            instead = ", and ".join(rival.causes) or "the rig was right"
            unknown.append(f"whether instead {instead}")
            break
    if not has_walls:
        if not given.phase_offsets_rad.any() or _has_new_offsets(sensor, given):
            unknown.append(
                "the offset that all frequencies share, so every distance may be off by one "
                "amount; a wall at a known distance (--wall) gives it"
            )
        if sensor.pixel_offsets_rad is None:
            unknown.append("per-pixel phase error, which takes a wall (--wall)")
    if sensor.wiggling_rad is None:
        unknown.append(
            "wiggling, if there is any; that takes two frequencies and a scene over several "
            "metres, or walls at several distances"
        )
    return unknown
