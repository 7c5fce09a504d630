"""A number or a time whose ranges fix another column, as an age does its band."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from jaxrfde._rules.protocol import Fix, Formula, Span, Spans, Surprise, View, Words
from jaxrfde._rules.table import DATE, MEASURES, Table, cost_of_values, cut_between

_MOST_BANDS, _ROWS = 128, 2**16
_LEAST_RUN = 3
_NEAR = 0.25  # of a band's standard deviation


@dataclasses.dataclass(frozen=True)
class Bands(Formula):
    cuts: tuple[float, ...]
    values: tuple[float | None, ...]  # one more than the cuts; None where it is silent

    def fix(self, view: View) -> Fix:
        x, cuts = view.x[self.sources[0]], self._cuts(view)
        return self.look_up(view, self.values, view.numpy.searchsorted(cuts, x, "right") + 0 * x)

    def reach(self, k: int, spans: Spans, view: View) -> Span:
        numpy = view.numpy
        values = np.array(self.values, float)[:, None] - view.offsets[self.result]
        lo, hi = spans(self.result).widened(self.step / 2 + 1e-6 * np.nanmax(abs(values)))
        is_fit = (values >= lo) & (values <= hi)
        is_fit |= np.isnan(values) & ~is_fit.any(0)
        edges = np.r_[-np.inf, self._cuts(view), np.inf][:, None]
        lo, hi = numpy.where(is_fit, edges[:-1], np.inf), numpy.where(is_fit, edges[1:], -np.inf)
        return Span(*(numpy.where(is_fit.any(0), end, np.nan) for end in (lo.min(0), hi.max(0))))

    def cost(self, surprise: Surprise) -> float:
        return cost_of_values(self.values, surprise) + 8 * len(self.cuts)

    def words(self, words: Words) -> str:
        return f"{words.names[self.sources[0]]} fixes {words.names[self.result]}"

    def _cuts(self, view: View) -> np.ndarray:
        return (np.array(self.cuts) - view.offsets[self.sources[0]]).astype(view.x.dtype)


def find_bands(table: Table) -> Iterator[Sequence[Formula]]:
    for k in table.varying(*MEASURES):
        for j in table.steady_columns(k, table.strangers[k], within_ties=False):
            if (rule := fit_bands(table, j, k)) and not _lie_apart(table, rule):
                yield [rule]


def _lie_apart(table: Table, rule: Bands) -> bool:
    """Whether no row comes near any cut. Then they are classes, which no model would confuse."""
    (k,), x = rule.sources, table.some[rule.sources[0]]
    x = np.sort(x[~np.isnan(x)])
    bands = [band for band in np.split(x, x.searchsorted(rule.cuts)) if len(band)]
    room = lambda a, b: max(_NEAR * min(a.std(), b.std()) or np.inf, 1.5 * table.steps[k])
    return all(b[0] - a[-1] > room(a, b) for a, b in itertools.pairwise(bands))


def fit_bands(table: Table, j: int, k: int) -> Bands | None:
    """A run of too few holders is taken for exceptions, or at either end, left to the network."""
    rows = np.flatnonzero(~np.isnan(table.x[j] + table.x[k]))
    rows = rows[:: len(rows) // _ROWS + 1]
    rows = rows[np.lexsort((table.x[j, rows], table.x[k, rows]))]
    x, y, gate = table.x[k, rows], table.x[j, rows], table.gate.at(rows)
    run = np.cumsum(np.diff(y, prepend=y[0]) != 0)
    is_long = gate.admits(run, run[-1] + 1) & (gate.count(run, run[-1] + 1) >= _LEAST_RUN)
    kept = np.flatnonzero(is_long[run] & table.may_name(j, y))
    ends = np.flatnonzero(np.diff(y[kept]))
    if not 0 < len(ends) < _MOST_BANDS:
        return None
    pairs = list(zip(x[kept[ends]], x[kept[ends + 1]], strict=True))
    values: list[float | None] = y[kept[[*ends, -1]]].tolist()
    if (lower := x[x < x[kept[0]]]).size:
        pairs, values = [(lower[-1], x[kept[0]]), *pairs], [None, *values]
    if (higher := x[x > x[kept[-1]]]).size:
        pairs, values = [*pairs, (x[kept[-1]], higher[0])], [*values, None]
    elif table.sorts[k] == DATE:  # later dates will bring bands of their own
        last, m = np.unique(x[kept[ends[-1] + 1 :]]), table.min_count
        if len(last) > 2 * m:
            pairs, values = [*pairs, (last[-2 * m - 1], last[-m - 1])], [*values, None]
        else:
            values[-1] = None
    if any(below == above for below, above in pairs):
        return None
    cuts = tuple(cut_between(below, above, table.steps[k]) for below, above in pairs)
    return Bands(j, table.steps[j], (k,), cuts, tuple(values))
