"""Finds sets of columns that are linear in one another, despite gaps and a few wrong rows.

Sums search the values, and products their logs.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from jaxrfde._rules.protocol import EXCEPTIONS, Formula
from jaxrfde._rules.table import MOST_STRAYS, Table, digits, roundest, view_of

F = TypeVar("F", bound=Formula)
NOISES = 1e-14, 3e-7, 1e-5  # relative, of numbers kept as float64, as float32, or to six digits
_ROWS, _SPARE_ROWS = 2048, 8
_ROUNDS, _TRIMMED = 8, 0.0075  # of the rows in each; a large error hides the smaller ones
_SLACK_COST = 2.5  # in rows that break a rule
_MOST_EXACT = 0.99  # of the rows that keep it
_MOST_NEIGHBOURS, _MOST_RESULTS = 8, 4
# Pounds, ounces, miles, feet, gallons, square feet, nautical miles and calories.
_CUSTOMARY = 0.45359237, 28.349523125, 1.609344, 0.3048, 3.785411784, 0.09290304, 1.852, 4.184
_UNITS = *_CUSTOMARY, 365.25, 1024, 1024**2  # and years and bytes


class Line(NamedTuple):
    slopes: np.ndarray
    errors: np.ndarray  # the slopes' standard errors


def fit_line(y: np.ndarray, x: np.ndarray) -> Line:
    """By least squares, with a constant. `x` is `(k, n)`."""
    y, x = y - y.mean(), x - x.mean(1, keepdims=True)
    units = np.maximum(np.linalg.norm(x, axis=1), 1e-300)
    inverse = np.linalg.pinv(x.T / units, 1e-14)
    slopes = inverse @ y / units
    variance = ((y - slopes @ x) ** 2).sum() / max(len(y) - len(x) - 1, 1) + 1e-30 * y.var()
    return Line(slopes, np.sqrt(variance * (inverse**2).sum(1)) / units)


def simplest(number: float, doubt: float) -> float:
    """The nearby number that is shortest, or whose reciprocal is; or a well-known unit."""
    lo, hi = number - doubt - 1e-11 * abs(number), number + doubt + 1e-11 * abs(number)
    options: list[tuple[float, float]] = [(digits(plain := roundest(lo, hi)), plain)]
    if plain:
        inverse = roundest(1 / hi, 1 / lo)
        options.append((digits(inverse) + 0.5, 1 / inverse))
        factors = (sign * size for unit in _UNITS for size in (unit, 1 / unit) for sign in (1, -1))
        options += [(2.75, factor) for factor in factors if lo <= factor <= hi]
    return min(options)[1]


def is_simple(factor: float) -> bool:
    """Whether it or its reciprocal is a whole number of two digits, or a well-known unit."""
    sizes = abs(factor), 1 / abs(factor)
    is_whole = lambda size: digits(size) <= 2 and np.isclose(size, round(size), 1e-9, 0)
    return any(is_whole(size) or np.isclose(size, _UNITS, 1e-9).any() for size in sizes)


def find_linear(
    table: Table,
    columns: list[int],
    z: np.ndarray,
    noise: np.ndarray,
    versions: Callable[[int, tuple[int, ...], np.ndarray], Iterator[F]],
) -> Iterator[list[F]]:
    """For each relation, a rule for each of a few choices of its result, the best first.

    `z` is `table.some` on the scale that is searched, and `noise` the variance of its rounding.
    `versions(result, sources, rows of z)` proposes rules, the strictest first.
    """
    z, known = z[:, :_ROWS], set()
    sizes = {k: np.nanmean(abs(z[k] - np.nanmedian(z[k]))) for k in columns}
    columns = sorted((k for k in columns if sizes[k] > 0), key=sizes.__getitem__)
    fineness = lambda k: (sizes[k] / (np.nanmedian(noise[k]) ** 0.5 + 1e-300), k)

    def solve(related: list[int], rows: np.ndarray) -> list[F]:
        results = sorted((k for k in related if k < table.targets), key=fineness, reverse=True)
        others = lambda j: tuple(sorted(set(related) - {j}))
        best = (best_version(table, versions(j, others(j), rows)) for j in results[:_MOST_RESULTS])
        return ranked(table, list(filter(None, best)))

    for subset in _subsets(z, columns):
        for rows in _trimmed(z, subset):
            fixed = []
            for related in _dependent(z[subset][:, rows], noise[subset][:, rows].mean(1), fixed):
                related = [subset[i] for i in related]
                is_known = frozenset(related) in known
                options = [] if is_known else solve(related, z[:, rows])
                fixed.append(is_known or bool(options))
                if options:
                    known.add(frozenset(related))
                    yield options


def best_version(table: Table, versions: Iterator[F]) -> F | None:
    """The one with the fewest exceptions. Slack must do more than excuse a row or two."""
    best, least, view = None, np.inf, view_of(table.some[:, :64])
    for rule in versions:
        misses = table.misses(rule)
        cost = misses + _SLACK_COST * (rule.fix(view).slack > 0).any()
        if cost < least and are_few(table, rule):
            best, least = rule, cost
        if not least:
            break
    return best


def are_few(table: Table, rule: Formula) -> bool:
    """Whether the rows that break it are. Where it needs rounding, many might only be noise."""
    view = view_of(table.some)
    fix, is_broken, n = rule.fix(view), rule.is_broken(view), max(rule.applies(view).sum(), 1)
    if is_broken.sum() <= EXCEPTIONS * len(table.sample):
        return True
    misses = abs(view.x[rule.result] - fix.centre)
    is_exact = (misses <= fix.error).sum() >= max(_MOST_EXACT * (n - is_broken.sum()), n / 2)
    is_slip = rule.can_slip & (misses < 2.5 * rule.step) & (len(rule.sources) > 1)
    return bool(is_exact and (is_broken & ~is_slip).sum() <= MOST_STRAYS * n)


def ranked(table: Table, options: Sequence[F]) -> list[F]:
    """First, the one that keeps the others true when its sources are drawn independently."""
    rng = np.random.default_rng(0)

    def faults(rule: F) -> tuple[int, ...]:
        x = table.some[:, :256].copy()
        x[list(rule.sources)] = rng.permuted(x[list(rule.sources)], axis=1)
        fix = rule.fix(view_of(x))
        x[rule.result] = np.round(fix.centre / rule.step) * rule.step if rule.step else fix.centre
        broken = sum(other.is_broken(view_of(x)).mean() > 0.02 for other in options)
        subtracts = min(vars(rule).get("factors", [0])) < 0
        return bool((fix.slack > 0).any()), table.misses(rule), int(broken), subtracts

    return sorted(options, key=faults)


def _subsets(z: np.ndarray, columns: list[int]) -> Iterator[list[int]]:
    """As many columns as leave enough complete rows; then each other one, with its neighbours."""
    is_known, taken = ~np.isnan(z), set()
    is_complete = np.ones(z.shape[1], bool)
    for k in sorted(columns, key=lambda k: -is_known[k].sum()):
        if (is_complete & is_known[k]).sum() >= min(4 * len(taken) + 60, z.shape[1] / 2):
            is_complete &= is_known[k]
            taken.add(k)
    size = max(2, is_complete.sum() - 2 * _SPARE_ROWS)
    subsets = {frozenset(sorted(taken)[k : k + size]) for k in range(0, len(taken), size)}
    if len(taken) < len(columns) or size < len(taken):
        subsets |= {_neighbours(z[:, :1024], j, columns) for j in columns}
    for subset in sorted(subsets, key=lambda subset: (-len(subset), sorted(subset))):
        if len(subset) > 1:
            yield [k for k in columns if k in subset]


def _neighbours(z: np.ndarray, j: int, columns: list[int]) -> frozenset[int]:
    """Chosen one by one, each to explain what the others leave of j; or none, if much is left."""
    chosen, left = [j], 1.0
    while len(chosen) <= _MOST_NEIGHBOURS:
        rows = z[:, ~np.isnan(z[chosen]).any(0)]
        if rows.shape[1] < len(chosen) + _SPARE_ROWS:
            break
        basis = np.linalg.qr(np.vstack([np.ones(rows.shape[1]), rows[chosen[1:]]]).T)[0]
        residual = rows[j] - basis @ (rows[j] @ basis)
        left = np.median(abs(residual)) / (abs(rows[j] - rows[j].mean()).mean() + 1e-300)
        limit, is_known = np.quantile(abs(residual), 0.95), ~np.isnan(rows[columns])
        others = np.nan_to_num(rows[columns])
        others = (others - (others.sum(1) / is_known.sum(1).clip(1))[:, None]) * is_known
        others = (others - others @ basis @ basis.T) * is_known
        residual = residual.clip(-limit, limit)
        gains = (others @ residual) ** 2 / ((others**2).sum(1) * residual.var() + 1e-300)
        gains[np.isin(columns, chosen)] = 0
        if left < 1e-9 or not gains.max() > 9:
            break
        chosen.append(columns[gains.argmax()])
    return frozenset(chosen if left < 0.3 else ())


def _trimmed(z: np.ndarray, subset: list[int]) -> Iterator[np.ndarray]:
    """The complete rows, and then without those of most leverage, as one that breaks a line has."""
    rows = np.flatnonzero(~np.isnan(z[subset]).any(0))
    if len(rows) >= len(subset) + _SPARE_ROWS:
        yield rows
    if EXCEPTIONS * z.shape[1] < 1 or len(rows) < 2 * len(subset) + _SPARE_ROWS:
        return
    for _ in range(_ROUNDS):
        centred = z[subset][:, rows]
        centred = centred - centred.mean(1, keepdims=True)
        centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-300
        sizes, axes = np.linalg.eigh(centred @ centred.T)
        leverage = ((axes.T @ centred) ** 2).T @ (1 / (abs(sizes) + 1e-14))
        rows = rows[np.argsort(leverage)[: int((1 - _TRIMMED) * len(rows))]]
    yield rows


def _dependent(z: np.ndarray, noise: np.ndarray, is_fixed: list[bool]) -> Iterator[list[int]]:
    """Each column that earlier ones explain to within rounding, with those that it needs.

    After each, the caller appends to `is_fixed` whether later columns should do without it.
    """
    z = z - z.mean(1, keepdims=True)
    units = np.maximum(z.std(1), 1e-300)
    z, noise = z / units[:, None], noise / units**2
    left, loads, basis = z @ z.T / z.shape[1], np.eye(len(z)), []
    for j in np.flatnonzero(left.diagonal() > 0.5).tolist():
        if basis and left[j, j] < min(0.05, 3 * loads[j] ** 2 @ noise + 1e-12):
            if needed := _needed(z, j, basis):
                yield [*needed, j]
            if left[j, j] < 1e-14 or (needed and is_fixed[-1]):
                continue
        shares = left[:, j] / left[j, j]
        left, loads = left - np.outer(shares, left[j]), loads - np.outer(shares, loads[j])
        basis.append(j)


def _needed(z: np.ndarray, j: int, basis: list[int]) -> list[int]:
    """Drops columns until each of the rest explains a fair part of what would be left."""
    kept = np.array(basis)
    while len(kept):
        line = fit_line(z[j], z[kept])
        gains = (line.slopes / line.errors) ** 2
        if gains.min() > max(16, 0.3 * z.shape[1]):
            break
        kept = kept[gains > max(gains.min(), min(4, gains.max() / 2))]
    return kept.tolist()
