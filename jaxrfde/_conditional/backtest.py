"""Asks a table's own last rows what a later time says of each column, in NumPy.

Regressions on the earlier rows forecast the later ones in three ways: with no time; with its cycles
and the level at which those rows ended; and with a line besides.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrfde._conditional.head import TINY

_STRETCHES = 8  # of time. Forecasts start after the third, and after each later one but the last
_GAIN = 0.9  # of the squared error with no time, that a forecast must stay under
_RIDGE = 1e-4
_LEAST_ROWS = 4  # of a stretch, on average


class Support(NamedTuple):
    """Each has an entry for every column."""

    alone: np.ndarray  # whether the time forecasts it
    beside: np.ndarray  # whether it still does, once the other columns are known
    has_slope: np.ndarray  # whether a line does so better than the last level


def backtest(
    time: np.ndarray, cycles: np.ndarray, columns: Sequence[np.ndarray], weights: np.ndarray
) -> Support:
    """`cycles` and each of the columns are `(any, n)`, with NaN for a gap."""
    rows = np.flatnonzero(~np.isnan(time) & (weights > 0))
    values, places = np.unique(time[rows], return_inverse=True)
    count = min(_STRETCHES, len(values), len(rows) // _LEAST_ROWS)
    if count < _STRETCHES // 2:
        return Support(*np.zeros((3, len(columns)), bool))
    stretches, time = places * count // len(values), time[rows].astype(float)
    owners = np.repeat(np.arange(len(columns)), list(map(len, columns)))
    y, cycles, weights = np.vstack(columns)[:, rows].astype(float), cycles[:, rows], weights[rows]
    counted = ~np.isnan(y) * weights
    by_stretch = stretches[:, None] == np.arange(count)
    by_column = owners == np.arange(len(columns))[:, None]

    def errors(start: int) -> np.ndarray:
        """`(ways, alone or beside, columns, stretches)`, from the stretches before this one."""
        is_past = stretches < start
        misses = _misses(time, cycles, y, owners, weights * is_past, stretches == start - 1)
        return by_column @ (misses**2 * counted * ~is_past) @ by_stretch

    starts = range(max(2, 3 * count // _STRETCHES), count - 1)
    undated, level, line = np.stack(list(map(errors, starts)), -2)
    has_slope = _wins(line, undated) & (line.sum((-2, -1)) < level.sum((-2, -1)))
    alone, beside = has_slope | _wins(level, undated)
    return Support(alone, beside, has_slope.any(0))


def _wins(errors: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """From every start and in every stretch, since a column that wanders wins some by luck."""
    from_each = (errors.sum(-1) < _GAIN * rival.sum(-1)).all(-1)
    return from_each & (errors.sum(-2) <= rival.sum(-2)).all(-1)


def _misses(
    time: np.ndarray,
    cycles: np.ndarray,
    y: np.ndarray,
    owners: np.ndarray,
    weights: np.ndarray,
    is_last: np.ndarray,
) -> np.ndarray:
    """`(ways, alone or beside, len(y), n)`. Only the rows with weight are learned from."""
    known = ~np.isnan(y) * weights
    z = _standardised(np.vstack([y, cycles, time]), weights)
    (y, clock), shares = np.split(z, [len(y)]), weights / weights.sum()
    held = np.vstack([clock[:-1], np.minimum(clock[-1], clock[-1, weights > 0].max())])
    gram = (clock * shares) @ clock.T + _RIDGE * np.eye(len(clock))
    # A gap is at the mean, and would flatten the slopes by its share.
    slopes = np.linalg.solve(gram, (clock * shares) @ y.T).T
    slopes *= weights.sum() / np.maximum(known.sum(1, keepdims=True), TINY)
    level, line = (np.where(y == 0, 0, y - slopes @ part) for part in (held, clock))
    last = known * is_last
    drift = (line * last).sum(1, keepdims=True) / np.maximum(last.sum(1, keepdims=True), TINY)
    ways = y, level - drift * (y != 0), line - drift * (y != 0)
    fitted = y, line, line
    others = (_less_the_others(part, owners, shares) for part in fitted)
    return np.array([[way, matrix @ way] for way, matrix in zip(ways, others, strict=True)])


def _less_the_others(y: np.ndarray, owners: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The matrix that takes from each column its regression on all the others."""
    precision = np.linalg.inv((y * shares) @ y.T + _RIDGE * np.eye(len(y)))
    return np.linalg.solve(precision * (owners[:, None] == owners), precision)


def _standardised(z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A gap becomes 0, and so does all of a row that doesn't vary where there is weight."""
    shares = weights * ~np.isnan(z)
    shares = shares / np.maximum(shares.sum(1, keepdims=True), TINY)
    z = np.nan_to_num(z - np.nansum(z * shares, 1, keepdims=True))
    units = np.sqrt((z**2 * shares).sum(1, keepdims=True))
    return z / np.where(units > 1e-9, units, np.inf)
