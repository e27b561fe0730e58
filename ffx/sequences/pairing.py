"""Finds the frame of another sensor that goes with each of main's, and says what is missing.

Times and frame numbers are both positions on a line. Two frames pair up if each is the other's
nearest, and they are less than half a frame apart. So a dropped frame shifts no later one.
"""

import re

import numpy as np
from numpy.typing import NDArray

from ffx.sequences.motion import align
from ffx.sequences.recording import NS_PER_SECOND, Frame, Track

PAIR_BY = ("auto", "time", "number", "name", "order")
_ATTRIBUTES = {"time": "time_ns", "number": "number"}
#: The frame period in nanoseconds, if each sensor has only one frame to tell it by: that of 30 Hz.
_DEFAULT_PERIOD_NS = NS_PER_SECOND / 30
#: Sensors whose times start this far apart, and never meet, have their own clocks. A round value.
_MIN_CLOCK_OFFSET_NS = NS_PER_SECOND
#: A step of more than this many periods is a gap: it is nearer to two periods than to one.
_GAP = 1.5
#: Gaps are reported only if this share of the steps is of one period. Otherwise the sensor has no
#: steady rate, or its frames were picked by hand. A round value.
_MIN_STEADY_SHARE = 0.7
#: The names that one message lists.
_MAX_NAMES = 5

Positions = NDArray[np.float64]


def in_order(track: Track, problems: list[str]) -> Track:
    """Sorts a track by time, leaves out frames that repeat a time, and reports its gaps."""
    frames = track.frames
    if all(frame.time_ns is not None for frame in frames):
        by_time = {frame.time_ns or 0: frame for frame in reversed(frames)}
        if repeated := len(frames) - len(by_time):
            problems.append(f"{track.source}: left out {_frames(repeated)} with a repeated time")
        frames = [by_time[time] for time in sorted(by_time)]
    known, values = _positions(frames)
    steps = _steps(_relative(values, min(values, default=0)))
    if (steps > 1).any() and (steps == 1).mean() >= _MIN_STEADY_SHARE:
        before = [frames[known[index]].name for index in np.flatnonzero(steps > 1)]
        dropped = int((steps[steps > 1] - 1).sum())
        problems.append(f"{track.source} dropped {_frames(dropped)}, after {listed(before)}")
    return track._replace(frames=frames)


def pair(
    main: Track, other: Track, problems: list[str], by: str = "auto", images: bool = False
) -> list[Frame | None]:
    """Returns the frame of `other` that goes with each of main's, or None where there is none.

    Args:
        problems: gets a sentence for each fault.
        by: one of `PAIR_BY`; see `Sequence.open`.
        images: whether both are images of one scene, so that their motion can be compared.

    Raises:
        ValueError: if no frames pair up, or if they could do so in two ways.
    """
    if by not in PAIR_BY:
        raise ValueError(f"frames are paired by {', '.join(PAIR_BY)}; got {by!r}")
    matches = _auto(main, other, problems, images) if by == "auto" else _matches(main, other, by)
    if not matches:
        raise ValueError(
            f"no frame of {_span(main)} goes with one of {_span(other)}. If they do belong "
            "together, first with first, pair them by order (--pair-by order)"
        )
    if lone := [frame.name for at, frame in enumerate(main.frames) if at not in matches]:
        problems.append(
            f"{other.source} has no frame for {len(lone)} of the {len(main.frames)} in "
            f"{main.source}: {listed(lone)}"
        )
    used = set(matches.values())
    if spare := [frame.name for at, frame in enumerate(other.frames) if at not in used]:
        problems.append(
            f"{main.source} has no frame for {len(spare)} of the {len(other.frames)} in "
            f"{other.source}, which are not used: {listed(spare)}"
        )
    return [other.frames[matches[at]] if at in matches else None for at in range(len(main.frames))]


def frame_rate(track: Track) -> float | None:
    """The track's usual frames per second, if it has times."""
    _, times = _known(track.frames, "time_ns")
    return NS_PER_SECOND / _period(_relative(times, times[0])) if len(times) > 1 else None


def listed(names: list[str]) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + rest


def _auto(main: Track, other: Track, problems: list[str], images: bool) -> dict[int, int]:
    """Pairs by time if both tracks have times, or else by number, by name or by order."""
    by = "time" if all(_known(track.frames, "time_ns")[0] for track in (main, other)) else "number"
    ours, theirs = (_known(track.frames, _ATTRIBUTES[by])[1] for track in (main, other))
    by_name = _matches(main, other, "name")
    is_equal = len(main.frames) == len(other.frames)
    if not (ours and theirs):
        return by_name or (_matches(main, other, "order") if is_equal else {})
    our_ticks, their_ticks = _ticks(main), _ticks(other)
    by_ticks = {at: their_ticks[tick] for tick, at in our_ticks.items() if tick in their_ticks}
    is_as_long = max(our_ticks) == max(their_ticks)

    if main.own_clock or other.own_clock:
        if is_as_long:  # even if the stated rates differ: a video's is often not the true one
            return by_ticks
        if by == "number" and ours[0] != theirs[0] and ours[-1] == theirs[-1]:
            raise _ambiguous(main, other)
        matches = _matches(main, other, by) if by == "time" else by_ticks
        verdict = "they are taken to start together"
        # Only if nothing else accounts for the lengths: no gap, no other rate, and no truncation.
        is_plain = matches == _matches(main, other, "order")
        is_plain &= not (main.is_truncated or other.is_truncated)
        if images and is_plain and (by_motion := _matches_by_motion(main, other)) != matches:
            matches, verdict = by_motion, "they were lined up by their motion"
        problems.append(
            f"{main.source} has {_frames(len(main.frames))} and {other.source} has "
            f"{len(other.frames)}; {verdict}"
        )
        return matches

    matches = _matches(main, other, by)
    has_own_origin = by == "number" or abs(ours[0] - theirs[0]) > _MIN_CLOCK_OFFSET_NS
    if not matches and is_as_long and has_own_origin:
        if by == "time":
            problems.append(
                f"{main.source} and {other.source} share no times; they are taken to start together"
            )
        return by_ticks
    if by == "number" and len(matches) < len(ours) and matches and _is_shifted(ours, theirs):
        raise _ambiguous(main, other)
    # Frames whose names fit no pattern may still have a namesake.
    odd = {at for at, frame in enumerate(main.frames) if getattr(frame, _ATTRIBUTES[by]) is None}
    used = set(matches.values())
    return matches | {at: own for at, own in by_name.items() if at in odd and own not in used}


def _matches(main: Track, other: Track, by: str) -> dict[int, int]:
    """Maps the index of each of main's frames that has a partner to the index of that."""
    if by == "order":
        return {at: at for at in range(min(len(main.frames), len(other.frames)))}
    if by == "name":
        return max((_namesakes(main, other, trim) for trim in (False, True)), key=len)
    key = _ATTRIBUTES[by]
    (known, ours), (other_known, theirs) = _known(main.frames, key), _known(other.frames, key)
    if not (ours and theirs):
        raise ValueError(f"the frames of {(other if ours else main).source} have no {by}s")
    origin = ours[0]
    other_origin = theirs[0] if by == "time" and (main.own_clock or other.own_clock) else origin
    lone_period = _DEFAULT_PERIOD_NS if by == "time" else 1
    nearest = _mutually_nearest(
        _relative(ours, origin), _relative(theirs, other_origin), lone_period
    )
    return {known[at]: other_known[match] for at, match in nearest.items()}


def _matches_by_motion(main: Track, other: Track) -> dict[int, int]:
    if len(main.frames) < len(other.frames):
        return dict(enumerate(align(other.frames, main.frames)))
    return {at: match for match, at in enumerate(align(main.frames, other.frames))}


def _namesakes(main: Track, other: Track, trim: bool) -> dict[int, int]:
    """Pairs equal names. With `trim`, words that all of a track's names have are ignored."""

    def indices(track: Track) -> dict[tuple[str, ...], int]:
        names = [re.split(r"([\W_]+)", frame.name) for frame in track.frames]
        ignored = set(names[0]).intersection(*names) if trim else ()
        return {tuple(w for w in name if w not in ignored): at for at, name in enumerate(names)}

    theirs = indices(other)
    return {at: theirs[name] for name, at in indices(main).items() if name in theirs}


def _mutually_nearest(ours: Positions, theirs: Positions, lone_period: float) -> dict[int, int]:
    def nearest(among: Positions, to: Positions) -> NDArray[np.intp]:
        return np.searchsorted((among[1:] + among[:-1]) / 2, to)

    periods = [_period(positions) for positions in (ours, theirs) if len(positions) > 1]
    forward, backward = nearest(theirs, ours), nearest(ours, theirs)
    is_mutual = backward[forward] == np.arange(len(ours))
    is_close = abs(theirs[forward] - ours) < min(periods, default=lone_period) / 2
    return {int(at): int(forward[at]) for at in np.flatnonzero(is_mutual & is_close)}


def _known(frames: list[Frame], key: str) -> tuple[list[int], list[int]]:
    """The indices of the frames that have this attribute, and its values, in rising order."""
    found = ((getattr(frame, key), at) for at, frame in enumerate(frames))
    rising = sorted((value, at) for value, at in found if value is not None)
    return [at for _, at in rising], [value for value, _ in rising]


def _positions(frames: list[Frame]) -> tuple[list[int], list[int]]:
    """`_known` for times, or for numbers if there are no times."""
    timed = _known(frames, "time_ns")
    return timed if timed[0] else _known(frames, "number")


def _relative(values: list[int], origin: int) -> Positions:
    """Subtracts first, because a float cannot hold the nanoseconds since 1970."""
    return np.array([value - origin for value in values], np.float64)


def _period(positions: Positions) -> float:
    """The median step. Of two in the middle it is the shorter, since the longer may be a gap."""
    return max(float(np.quantile(np.diff(positions), 0.5, method="lower")), 1)


def _steps(positions: Positions) -> NDArray[np.int64]:
    """The number of periods from each frame to the next."""
    if len(positions) < 2:
        return np.zeros(0, np.int64)
    periods = np.diff(positions) / _period(positions)
    return np.where(periods > _GAP, periods.round(), 1).astype(np.int64)


def _ticks(track: Track) -> dict[int, int]:
    """Maps the number of periods since the track's first frame to the frame's index."""
    known, values = _positions(track.frames)
    ticks = np.cumsum([0, *_steps(_relative(values, values[0]))])
    return dict(zip(ticks.tolist(), known, strict=True))


def _is_shifted(ours: list[int], theirs: list[int]) -> bool:
    """Whether one track's numbers are the other's plus a constant."""
    return len(ours) == len(theirs) and len({a - b for a, b in zip(ours, theirs, strict=True)}) == 1


def _ambiguous(main: Track, other: Track) -> ValueError:
    return ValueError(
        f"{_span(main)} and {_span(other)} start at different numbers. If equal numbers belong "
        "together, pair them by number (--pair-by number); if the first frames do, by order"
    )


def _span(track: Track) -> str:
    frames = track.frames
    return f"{track.source} ({_frames(len(frames))}, {frames[0].name} to {frames[-1].name})"


def _frames(count: int) -> str:
    return f"{count} frame{'s' * (count != 1)}"
