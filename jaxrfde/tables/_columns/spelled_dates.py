"""Whole numbers that spell times: 201903, 20190314, 201903141530 or 20190314153059."""

import numpy as np

from jaxrfde.tables._columns.frames import Cells
from jaxrfde.tables._columns.key_finding import whole_numbers

_UNITS = "M", "D", "h", "m", "s"  # that follow the year, with two digits each
_LENGTHS = 6, 8, 12, 14
_YEARS = 1800, 2200
_LEAST_DISTINCT = {6: 13, 8: 3, 12: 3, 14: 3}  # one in eight numbers of six digits is a month


def length(cells: Cells) -> int:
    """How many digits the cells have, if they are whole numbers of a date's length; or 0."""
    numbers = whole_numbers(cells.at(np.flatnonzero(~cells.is_gap)[:1000]))
    digits = 0 if numbers is None else len(str(int(np.median(numbers))))
    return digits if digits in _LENGTHS else 0


def are_dates(cells: Cells) -> bool:
    if not (digits := length(cells)):
        return False
    times = read(cells, digits)[~cells.is_gap]
    years = times.astype("M8[Y]").astype(int) + 1970
    is_dated = not np.isnat(times).any() and _YEARS[0] <= years.min() <= years.max() < _YEARS[1]
    return is_dated and len(np.unique(times)) >= _LEAST_DISTINCT[digits]


def read(cells: Cells, digits: int) -> np.ndarray:
    """NaT for a gap, or a number that spells no time."""
    numbers = np.where(cells.is_gap, 0, cells.values).astype(float).clip(0, 1e15)
    whole = numbers.astype(np.int64)
    times = (whole // 10 ** (digits - 4) % 10**4 - 1970).astype("M8[Y]")
    for i, unit in enumerate(_UNITS[: digits // 2 - 2]):
        count = whole // 10 ** (digits - 6 - 2 * i) % 100 - (unit in "MD")
        times = times.astype(f"M8[{unit}]") + count.astype(f"m8[{unit}]")
    times = times.astype("M8[s]")
    return np.where(write(times, digits) == numbers, times, np.datetime64("NaT", "s"))


def write(times: np.ndarray, digits: int) -> np.ndarray:
    """As float64, which holds them all exactly."""
    start = times.astype("M8[Y]")
    numbers = start.astype(np.int64) + 1970.0
    for unit in _UNITS[: digits // 2 - 2]:
        start, before = times.astype(f"M8[{unit}]"), start
        numbers = 100 * numbers + (start - before).astype(np.int64) + (unit in "MD")
    return np.where(np.isnat(times), np.nan, numbers)
