"""One column that never passes another, as a start never passes its end."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrfde._rules.protocol import EXCEPTIONS, Rule, Span, Spans, View, Words
from jaxrfde._rules.table import MARGIN

_TIGHT = 0.9  # a correlation
_SCREENED_ROWS, _COUNTED_ROWS = 256, 4096
_SHARP = 20  # rows just inside an edge for each one as far outside it, if that is a mistake


@dataclasses.dataclass(frozen=True)
class Order(Rule):
    lower: int
    upper: int
    lead: float  # a step, if the two are never equal
    distance: float  # between them, on average

    @property
    def columns(self) -> tuple[int, ...]:
        return self.upper, self.lower

    def applies(self, view: View) -> Any:
        return ~np.isnan(view.x[self.lower] + view.x[self.upper])

    def is_broken(self, view: View) -> Any:
        lower, upper = view.x[self.lower], view.x[self.upper]
        shift = view.offsets[self.upper] - view.offsets[self.lower]
        return lower - upper - shift > view.rounding * (abs(lower) + abs(upper) + abs(shift))

    def reach(self, k: int, spans: Spans, view: View) -> Span:
        shift = view.offsets[self.upper] - view.offsets[self.lower] - self.lead
        if k == self.lower:
            return Span(-np.inf, spans(self.upper).hi + shift)
        return Span(view.numpy.asarray(spans(self.lower).lo - shift), np.inf)

    def words(self, words: Words) -> str:
        return f"{words.names[self.upper]} >= {words.names[self.lower]}"


def find_orders(view: View, steps: Sequence[float], columns: list[int]) -> Iterator[Order]:
    """Among these columns, whose ranges would let them cross. The rows are in NumPy."""
    # A flag is below a number only by the accident of its codes.
    columns = [k for k in columns if len(np.unique(view.x[k][~np.isnan(view.x[k])])) > 2]
    x = {k: view.x[k].astype(float) + view.offsets[k] for k in columns}
    if not x:
        return
    first = np.stack([column[:_SCREENED_ROWS] for column in x.values()])
    # Columns with different offsets, or steps, round equal values differently.
    sizes = np.nan_to_num(abs(view.x[columns])).max(1) * view.rounding / 2
    every = -(-view.x.shape[1] // _COUNTED_ROWS)
    ordered = {k: np.sort(x[k][::every][~np.isnan(x[k][::every])]) for k in x}
    most_crossings = 1 + 4 * EXCEPTIONS * first.shape[1]
    for i, upper in enumerate(columns):
        slacks = steps[upper] / 50 + sizes[i] + sizes
        crossings = (first[i] - first < -slacks[:, None]).sum(1)
        for k in np.flatnonzero(crossings <= most_crossings):
            lower, slack, uppers = int(columns[k]), slacks[k], ordered[upper]
            if lower == upper or not (len(ordered[lower]) and len(uppers)):
                continue
            # The share of rows that would cross, if the two were unrelated.
            chance = uppers.searchsorted(ordered[lower] - slack).mean() / len(uppers)
            if chance and (leads := _leads(x[lower], x[upper], chance, slack, len(x))) is not None:
                step = min(steps[lower], steps[upper])
                lead = step * bool(leads.min() > 0.98 * step)
                yield Order(lower, upper, float(lead), float(f"{np.median(leads):.2g}"))


def _crossings_without_it(lower: np.ndarray, leads: np.ndarray) -> float:
    """That a regression with normal errors expects. A rule must surprise a model that lacks it."""
    lower = lower - lower.mean()
    expected = leads.mean() + lower * (lower @ leads) / max(lower @ lower, 1e-300)
    scores = expected[:_COUNTED_ROWS] / max(np.std(leads - expected) * 2**0.5, 1e-300)
    return len(leads) * float(np.mean(list(map(math.erfc, scores)))) / 2


def _crossings_by_ranks(lower: np.ndarray, upper: np.ndarray) -> float:
    """That a Gaussian copula draws. Unlike a regression, it knows that a column is skewed."""
    pair = np.stack([lower, upper])[:, :: -(-len(lower) // _COUNTED_ROWS)]
    rng, rank = np.random.default_rng(0), lambda a: a.argsort(-1).argsort(-1)
    scores = np.sort(rng.normal(size=pair.shape[1]))[rank(pair)]
    r = np.corrcoef(scores)[0, 1]
    drawn = r * scores[0] + max(1 - r**2, 0) ** 0.5 * rng.normal(size=scores.shape[1])
    return len(lower) * float((np.sort(pair[1])[rank(drawn)] < pair[0]).mean())


def _leads(lower: np.ndarray, upper: np.ndarray, chance: float, slack: float, d: int) -> Any:
    """In the rows that keep the order; or None, if it is no rule."""
    is_known = ~np.isnan(lower + upper)
    leads, lower = (upper - lower)[is_known], lower[is_known]
    misses, n = -leads[leads < -slack], len(leads)
    if chance * n < 2 * np.log(d) + MARGIN + _SHARP * len(misses) or len(misses) > EXCEPTIONS * n:
        return None
    expected = _crossings_without_it(lower, leads + slack)
    if min(expected, _crossings_by_ranks(lower, lower + leads + slack)) < 2 * np.log(d) + MARGIN:
        return None
    # A tail that thins out across zero is no edge.
    if len(misses) and (abs(leads) <= np.median(misses)).sum() < _SHARP * len(misses):
        return None
    # Two lines that are still closing on each other will cross, past the training range.
    correlations = np.corrcoef([lower, lower + leads, leads]) if leads.std() else np.zeros((3, 3))
    if correlations[0, 1] > _TIGHT and correlations[0, 2] < -_TIGHT:
        return None
    return leads[leads >= -slack]
