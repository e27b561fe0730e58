"""The CSV files that list a recording's frames. A damaged row costs only that row."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ffx.core.files import read_text

Row = TypeVar("Row")


def read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Returns the number and the cells of each line that is not blank."""
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        # A spreadsheet may have saved the file with another separator.
        separator = next((mark for mark in ";,\t" if mark in line), ",")
        try:
            reader = csv.reader([line], delimiter=separator, skipinitialspace=True)
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:
            cells = ["?"]  # which no parser takes, so that the line is reported
        if any(cells):
            rows.append((number, cells))
    return rows


def parse_rows(
    path: Path,
    rows: list[tuple[int, list[str]]],
    parse: Callable[[list[str]], Row],
    expected: str,
    problems: list[str],
) -> list[Row]:
    """Parses each row, and reports those for which `parse` raises ValueError.

    Args:
        expected: what a row should be, for the report.
    """
    parsed, faulty = [], []
    for number, cells in rows:
        try:
            parsed.append(parse(cells))
        except (ValueError, OverflowError):
            faulty.append(number)
    if faulty:
        others = f", nor are {len(faulty) - 1} later ones" * (len(faulty) > 1)
        problems.append(f"{path}: line {faulty[0]} is not {expected}{others}")
    return parsed
