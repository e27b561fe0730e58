"""What the names of a folder's frames say: their order, their numbers and their times."""

import re
from collections import Counter
from datetime import UTC, datetime
from itertools import islice

from ffx.sequences.recording import NS_PER_SECOND

_DIGITS = re.compile(r"[0-9]+")
#: A date and a time of day, with any separators, as in 20240501_123045 or 2024-05-01T12-30-45.25.
_DATE = re.compile(
    r"(?<!\d)(20\d\d)\D?(\d\d)\D?(\d\d)\D{0,4}(\d\d)\D?(\d\d)\D?(\d\d)(?:(\D?)(\d{1,9}))?(?!\d)",
    re.ASCII,
)
#: Seconds since 1970, from 2001 to 2033. Digits that follow at once make it milli-, micro- or
#: nanoseconds. A fraction may also follow a separator.
_UNIX_TIME = re.compile(r"(?<!\d)(1\d{9})(?:((?:\d{3}){1,3})|([.,_-])(\d{1,9}))?(?!\d)", re.ASCII)
#: Seconds since any other moment, such as 12.0333.
_SECONDS = re.compile(r"(?<![a-zA-Z\d.])(\d+)\.(\d+)(?![\d.])", re.ASCII)
_NS_DIGITS = 9
#: Whole seconds, the separator that follows them, and the digits of the fraction.
_Time = tuple[int, str, str]


def natural_key(name: str) -> tuple[list[str | int], str]:
    """A key that sorts numbers by value, so that frame2 comes before frame10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def times_and_numbers(names: list[str]) -> list[tuple[int | None, int | None]]:
    """Returns the time in nanoseconds and the number that each name holds, if it holds them.

    Only the names of the commonest pattern are read, so a stray file does not spoil the rest.
    """
    patterns = [_DIGITS.sub("0", name) for name in names]
    usual = max(counts := Counter(patterns), key=counts.__getitem__, default="")
    alike = [name for name, pattern in zip(names, patterns, strict=True) if pattern == usual]
    if 2 * len(alike) <= len(names):
        return [(None, None)] * len(names)
    times = dict(zip(alike, _times(alike), strict=False))
    numbers = dict(zip(alike, _numbers(alike), strict=False))
    return [(times.get(name), numbers.get(name)) for name in names]


def _numbers(names: list[str]) -> list[int]:
    """The first run of digits that tells the names apart; or none, if no run does."""
    columns = list(zip(*(map(int, _DIGITS.findall(name)) for name in names), strict=True))
    # In a lone name, such as cam0_0007, every run does. The counter is usually the last.
    candidates = islice(reversed(columns), 1) if len(names) == 1 else columns
    return next((list(column) for column in candidates if len(set(column)) == len(names)), [])


def _times(names: list[str]) -> list[int]:
    """The names' times, or none unless they all hold a different one."""
    for read in (_unix_time, _date, _seconds):
        found = [parts for name in names if (parts := read(name))]
        if len(found) < len(names):
            continue
        # After one and the same second, "_12" is a counter that follows the starting time.
        is_one_second = len({seconds for seconds, _, _ in found}) == 1
        if is_one_second and len(names) > 1 and found[0][1] in "_-":
            continue
        # ".5" is half a second, but "_5" is a count whose zeros were left out. So is ".5" if others
        # have nine digits, as when a ROS stamp's two integers are printed.
        longest = max(len(fraction) for _, _, fraction in found)
        width = longest if found[0][1] in "_-" or longest == _NS_DIGITS else 0
        times = [
            seconds * NS_PER_SECOND + int(fraction.zfill(width).ljust(_NS_DIGITS, "0")[:_NS_DIGITS])
            for seconds, _, fraction in found
        ]
        if len(set(times)) == len(names):
            return times
    return []


def _unix_time(name: str) -> _Time | None:
    found = _UNIX_TIME.search(name)
    return (int(found[1]), found[3] or ".", found[2] or found[4] or "") if found else None


def _date(name: str) -> _Time | None:
    if not (found := _DATE.search(name)):
        return None
    year, month, day, hour, minute, second = map(int, found.groups()[:6])
    try:
        moment = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    except ValueError:  # digits that only look like a date
        return None
    return int(moment.timestamp()), found[7] or ".", found[8] or ""


def _seconds(name: str) -> _Time | None:
    found = _SECONDS.search(name)
    return (int(found[1]), ".", found[2]) if found else None
