"""Products and ratios, with whole powers and a factor: amounts, rates and indices."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from jaxrfde._core.arrays import numpy_of
from jaxrfde._rules.linear import NOISES, find_linear, fit_line, simplest
from jaxrfde._rules.protocol import Fix, Formula, Span, Spans, Surprise, View, Words
from jaxrfde._rules.table import NUMBER, Table, digits

POWERS = np.array([-3, -2, -1, 0.5, 1, 2, 3])


@dataclasses.dataclass(frozen=True)
class Product(Formula):
    powers: tuple[float, ...]
    factor: float
    roundings: tuple[float, ...]  # by which each source may be off
    noise: float = NOISES[0]

    def fix(self, view: View) -> Fix:
        terms = list(zip(map(view.plain, self.sources), self.powers, self.roundings, strict=True))
        value = math.prod((x**power for x, power, _ in terms), start=self.factor)
        at_most = lambda x, p, off: view.numpy.maximum(abs(x) + math.copysign(off, p), 0) ** p
        slack = math.prod(itertools.starmap(at_most, terms), start=abs(self.factor)) - abs(value)
        slack = slack if any(self.roundings) else 0 * value
        # A centred source has lost the digits that its offset takes.
        lost = (abs(view.offsets[k]) / (abs(view.plain(k)) + 1e-30) for k in self.sources)
        error = abs(value) * (view.rounding * (2 + sum(lost)) + self.noise)
        offset = view.offsets[self.result]
        error += view.rounding * (abs(offset) + 1e-20)
        fix = Fix(view.numpy.isfinite(value + slack), value - offset, slack, error)
        return self.under_its_label(fix, view)

    def reach(self, k: int, spans: Spans, view: View) -> Span:
        numpy = view.numpy
        plain = lambda column: spans(column).shifted(view.offsets[column])
        lo, hi = plain(self.result)
        error = (view.rounding + self.noise) * numpy.minimum(abs(lo), abs(hi))
        left = Span(lo, hi).widened(self.step / 2 + error / 2).times(1 / self.factor)
        for other, power, off in zip(self.sources, self.powers, self.roundings, strict=True):
            if other != k:
                ends = _power(plain(other).widened(0.99 * off), -power)
                corners = numpy.stack(numpy.broadcast_arrays(*(a * b for a in left for b in ends)))
                left = Span(corners.min(0), corners.max(0))
        i = self.sources.index(k)
        lo, hi = _power(left, 1 / self.powers[i]).widened(0.99 * self.roundings[i])
        # An even power says nothing of the sign.
        is_signed = (self.powers[i] % 2 == 0) & (plain(k).lo < 0)
        return Span(numpy.where(is_signed, -hi, lo), hi).shifted(-view.offsets[k])

    def cost(self, surprise: Surprise) -> float:
        return 2.3 * digits(self.factor) + 2 * len(self.sources)

    def words(self, words: Words) -> str:
        name = lambda k, p: words.names[k] + f"^{abs(p):g}" * (abs(p) != 1)
        terms = list(zip(self.sources, self.powers, strict=True))
        above, below = ([name(k, p) for k, p in terms if p * sign > 0] for sign in (1, -1))
        if digits(1 / self.factor) < digits(self.factor) and above:
            below.append(f"{1 / self.factor:.12g}")
        elif self.factor != 1 or not above:
            above.insert(0, f"{self.factor:.12g}")
        return f"{words.names[self.result]} = " + " / ".join([" * ".join(above), *below])


def _power(span: Span, power: float) -> Span:
    """It is open, or NaN, where that is not one interval."""
    numpy = numpy_of(span)
    if power == 1:
        return span
    lo, hi = span if abs(power) == 1 else (numpy.maximum(span.lo, 0), span.hi)
    lo = numpy.where(abs(lo) < 1e-30, 1e-30, lo)
    ends = (lo**power, hi**power) if power > 0 else (hi**power, lo**power)
    is_split = (span.lo < 0) & (hi > 0) & (abs(power) >= 1)
    return Span(*(numpy.where(is_split, np.nan, end) for end in ends))


def find_products(table: Table) -> Iterator[Sequence[Formula]]:
    sizes = np.where(table.some == 0, np.nan, abs(table.some))
    columns = [k for k in table.varying(NUMBER) if not np.isnan(sizes[k, :64]).all()]
    noise = (np.array(table.steps)[:, None] / sizes) ** 2 / 12 + NOISES[-1] ** 2
    return find_linear(table, columns, np.log(sizes), noise, functools.partial(_products, table))


def _products(table: Table, j: int, sources: tuple, logs: np.ndarray) -> Iterator[Product]:
    slopes = fit_line(logs[j], logs[list(sources)]).slopes
    powers = POWERS[abs(slopes[:, None] - POWERS).argmin(1)]
    if abs(powers - slopes).max() > 0.1:
        return
    ratios = table.some[j] / (table.some[list(sources)] ** powers[:, None]).prod(0)
    is_used = np.isfinite(ratios) & (ratios != 0)
    # The largest results have lost the least to rounding.
    ratios = ratios[is_used][np.argsort(-abs(table.some[j, is_used]))[: is_used.sum() // 2 + 1]]
    if not len(ratios):
        return
    middle = float(np.median(ratios))
    error = 2 * np.median(abs(ratios - middle)) / len(ratios) ** 0.5
    factors = dict.fromkeys(simplest(middle, doubt * error) for doubt in (8, 2, 0))
    yield from loosened_products(table, j, sources, tuple(powers.tolist()), list(factors))


def loosened_products(
    table: Table, j: int, sources: tuple, powers: tuple[float, ...], factors: list[float]
) -> Iterator[Product]:
    """With each factor, and room for more and more rounding."""
    steps = np.take(table.steps, sources)
    noises = NOISES if not (table.steps[j] and steps.all()) else NOISES[:1]
    # Whole numbers are more often counts, which are exact.
    roundings = dict.fromkeys(tuple((steps * share / 2).tolist()) for share in (0, steps < 1, 1))
    for off, noise, factor in itertools.product(roundings, noises, filter(None, factors)):
        yield Product(j, table.steps[j], sources, powers, factor, off, noise)
