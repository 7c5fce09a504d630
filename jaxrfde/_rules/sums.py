"""Sums and differences, with factors and a constant: totals, shares, units and times apart."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrfde._rules.calendar import avoids_times
from jaxrfde._rules.linear import NOISES, find_linear, fit_line, is_simple, simplest
from jaxrfde._rules.protocol import Fix, Formula, Span, Spans, Surprise, View, Words
from jaxrfde._rules.table import DATE, DURATION, FLAG, NUMBER, Table, digits, view_of

_FEW_STEPS = 32
TIME_UNITS = {1 / 7: "weeks", 1: "days", 24: "hours", 1440: "minutes", 86400: "seconds"}


@dataclasses.dataclass(frozen=True)
class Sum(Formula):
    factors: tuple[float, ...]
    constant: float
    drop: float = 0.0  # taken off before rounding, so that the result is rounded down
    slack: float = 0.0
    noise: float = NOISES[0]

    @property
    def can_slip(self) -> bool:
        return self.step > 0

    def fix(self, view: View) -> Fix:
        terms = [f * view.x[k] for k, f in zip(self.sources, self.factors, strict=True)]
        centre = sum(terms[1:], terms[0]) + self._intercept(view)
        error = self._error(view, sum(map(abs, terms)))
        slack = view.numpy.full_like(centre, self.slack)
        return self.under_its_label(Fix(view.numpy.isfinite(centre), centre, slack, error), view)

    def reach(self, k: int, spans: Spans, view: View) -> Span:
        factors = dict(zip(self.sources, self.factors, strict=True))
        divisor, terms = factors.pop(k), [spans(self.result)]
        terms += [spans(other).times(-factor) for other, factor in factors.items()]
        size = sum(view.numpy.minimum(abs(lo), abs(hi)) for lo, hi in terms)
        total = Span(*map(sum, zip(*terms, strict=True))).shifted(-self._intercept(view))
        margin = self.step / 2 + 0.99 * self.slack + self._error(view, size) / 4
        return total.widened(margin).times(1 / divisor)

    def cost(self, surprise: Surprise) -> float:
        return 2.3 * sum(map(digits, (*self.factors, self.constant))) + len(self.sources)

    def words(self, words: Words) -> str:
        terms, constant = dict(zip(self.sources, self.factors, strict=True)), self.constant
        result, unit, note = self.result, "", ", rounded down" * (self.drop > 0)
        times = [k for k in self.columns if words.sorts[k] in (DATE, DURATION)]
        numbers = [k for k in self.columns if k not in times]
        if times and len(numbers) == 1:  # a count of some unit of time
            if result in times:
                result, scale = numbers[0], -1 / terms.pop(numbers[0])
                terms = {self.result: -scale} | {k: f * scale for k, f in terms.items()}
                constant *= scale
            size = abs(terms[times[0]])
            unit = next((name for n, name in TIME_UNITS.items() if np.isclose(size, n)), "")
            if unit:
                terms, constant = {k: f / size for k, f in terms.items()}, constant / size
        parts = [_term(f, words.names[k]) for k, f in sorted(terms.items(), key=lambda t: -t[1])]
        dates = [f for k, f in terms.items() if words.sorts[k] == DATE]
        lack = (words.sorts[result] == DATE) - sum(dates)
        if np.isclose(abs(lack), 1) and times:
            day = next(k for k in times if words.sorts[k] == DATE)
            parts.insert(len(parts) * (lack < 0), _term(lack, words.value(day, constant / lack)))
        elif not times and set(terms.values()) == {-1}:
            return " + ".join(words.names[k] for k in sorted(self.columns)) + f" = {constant:.12g}"
        elif abs(constant) > 1e-12:
            parts.append(_term(np.sign(constant), f"{abs(constant):.12g}" + " days" * bool(times)))
        total = " ".join(parts).removeprefix("+ ")
        return f"{words.names[result]} = {total}{f', in {unit}' * bool(unit)}{note}"

    def _intercept(self, view: View) -> float:
        shift = sum(f * view.offsets[k] for k, f in zip(self.sources, self.factors, strict=True))
        return self.constant - self.drop + shift - view.offsets[self.result]

    def _error(self, view: View, size: Any) -> Any:
        """From the sum of the terms' sizes, as they are centred."""
        shifts = (abs(f * view.offsets[k]) for k, f in zip(self.sources, self.factors, strict=True))
        constant = self.noise * (sum(shifts) + abs(self.constant)) + 1e-30
        return (view.rounding + self.noise) * (size + abs(self._intercept(view))) + constant


def _term(factor: float, name: str) -> str:
    sign, size = "+" if factor > 0 else "-", abs(factor)
    if np.isclose(size, 1, 1e-12, 0):
        return f"{sign} {name}"
    is_divided = digits(1 / size) < digits(size)
    return f"{sign} {name} / {1 / size:.12g}" if is_divided else f"{sign} {size:.12g} * {name}"


def find_sums(table: Table) -> Iterator[Sequence[Formula]]:
    columns = table.varying(NUMBER, FLAG, DATE, DURATION)
    noise = np.square(table.steps)[:, None] / 12 + (NOISES[-1] * np.nan_to_num(table.some)) ** 2
    for options in find_linear(table, columns, table.some, noise, functools.partial(_sums, table)):
        yield [_completed(table, rule, columns) for rule in choosy_dates_last(table, options)]


def choosy_dates_last(table: Table, options: Sequence[Sum]) -> list[Sum]:
    """A date that is worked out would not avoid the weekends and nights that its rows do."""
    avoids = lambda k: avoids_times(table.some[k] + table.origin, table.steps[k])
    return sorted(options, key=lambda r: table.sorts[r.result] == DATE and avoids(r.result))


def _sums(table: Table, j: int, sources: tuple[int, ...], rows: np.ndarray) -> Iterator[Sum]:
    x, step, steps = rows[list(sources)], table.steps[j], np.take(table.steps, sources)
    line, exact = fit_line(rows[j], x), []
    # A few wrong rows can move a slope by much more than its standard error.
    for doubt, share in ((5, 0.03), (5, 0), (1.5, 0), (0, 0)):
        doubts = doubt * line.errors + share * abs(line.slopes)
        factors = np.array(list(map(simplest, line.slopes, doubts)))
        rest, rounding = rows[j] - factors @ x, abs(factors) * steps
        doubt = (doubt + 1) * rest.std() / len(rest) ** 0.5 + 1e-13 * abs(rows[j]).max()
        doubt += share * step
        for drop in {0.0, max(step - rounding.min(), 0) / 2} if factors.all() else ():
            constant = simplest(rest.mean() + drop, doubt)
            exact.append(Sum(j, step, sources, tuple(factors.tolist()), constant, float(drop)))
    exact = sorted(dict.fromkeys(exact), key=lambda rule: rule.cost(abs))
    exact = [rule for rule in exact if not _is_only_near(rule, rows, table.steps)]
    return loosened_sums(table, j, sources, exact)


def _is_only_near(rule: Sum, rows: np.ndarray, steps: Sequence[float]) -> bool:
    """A true sum is exact, or else its rounding takes up much of a step.

    Rounding to a few steps would excuse almost any line, so then its factors must be simple too.
    """
    miss = np.quantile(abs(rows[rule.result] - rule.fix(view_of(rows)).centre), 0.9)
    blur = rule.step / 100 + NOISES[1] * abs(rows[rule.result]).max()
    rounded = rule.columns if miss > rule.step else (rule.result,)
    is_coarse = any(np.ptp(rows[k]) < _FEW_STEPS * steps[k] for k in rounded)
    is_odd = is_coarse and not all(map(is_simple, rule.factors))
    return bool(blur < miss and (miss < rule.step / 5 or is_odd))


def loosened_sums(table: Table, j: int, sources: tuple, exact: list[Sum]) -> Iterator[Sum]:
    """These, and then with room for more and more rounding."""
    step, steps = table.steps[j], np.take(table.steps, sources)
    noises = NOISES if not (step and steps.all()) else NOISES[:1]
    for noise, rule in itertools.product(noises, exact):
        yield dataclasses.replace(rule, noise=noise)
    # Whole numbers have no rounding, though they may have slips.
    is_whole = lambda rule: min(step, *steps) >= 1 and not np.mod(rule.factors, 1).any()
    # Nor has a flag, whose half a step would excuse any two clusters.
    is_rounded = np.array([len(np.unique(table.codes[k].clip(0))) > 2 for k in sources])
    for rule in (rule for rule in exact if table.sorts[j] != FLAG and not is_whole(rule)):
        most = (roundings := np.sort(np.abs(rule.factors) * steps * is_rounded / 2)).sum()
        excess = abs(table.some[j] - rule.fix(view_of(table.some)).centre) - step / 2
        slack = min(most, 1.1 * excess.max(where=excess < most, initial=0) + step / 5)
        # A source that was rounded would use much of its step. One that uses little only excuses.
        needed = roundings[min(roundings.cumsum().searchsorted(slack - step / 5), len(steps) - 1)]
        if slack > 0 and not rule.drop and slack + step / 2 > needed / 3:
            yield dataclasses.replace(rule, slack=float(f"{slack:.3g}"), noise=noises[-1])


def _completed(table: Table, rule: Sum, columns: list[int]) -> Sum:
    """With any part that is so seldom more than 0 that it passed for a few exceptions."""
    view = view_of(table.x[:, rule.is_broken(view_of(table.x))])
    for k, sign in itertools.product(columns if view.x.size else (), (1.0, -1.0)):
        sources, factors = (*rule.sources, k), (*rule.factors, sign)
        longer = dataclasses.replace(rule, sources=sources, factors=factors)
        is_mended = k not in rule.columns and (abs(view.x[k]) > 0)[~longer.is_broken(view)].any()
        if is_mended and longer.is_broken(view_of(table.x)).sum() < view.x.shape[1]:
            return _completed(table, longer, columns)
    return rule
