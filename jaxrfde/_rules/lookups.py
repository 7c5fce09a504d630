"""A label that fixes another column, as a town does its county."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from jaxrfde._rules.protocol import Fix, Formula, Surprise, View, Words
from jaxrfde._rules.table import FLAG, LABEL, Table, cost_of_values

_EXCUSED = 0.1  # the share of rows whose labels may fix nothing


@dataclasses.dataclass(frozen=True)
class Lookup(Formula):
    values: tuple[float | None, ...]  # for each code; None where it is silent

    def fix(self, view: View) -> Fix:
        return self.look_up(view, self.values, view.x[self.sources[0]])

    def cost(self, surprise: Surprise) -> float:
        return cost_of_values(self.values, surprise)

    def words(self, words: Words) -> str:
        return f"{words.names[self.sources[0]]} fixes {words.names[self.result]}"


def find_lookups(table: Table) -> Iterator[Sequence[Formula]]:
    """Those from the fewest labels come first, so that a town fixes a county, and that a state."""
    for k in sorted(table.varying(LABEL, FLAG), key=lambda k: table.codes[k].max()):
        named = lambda codes, k=k: np.where(codes == table.pools[k], np.nan, codes)
        for j in table.steady_columns(k, named(table.strangers[k]), within_ties=True):
            codes = named(table.x[k])
            values = table.commonest(j, codes, int(np.nanmax(codes)) + 1)
            is_silent = np.isin(codes, [code for code, value in enumerate(values) if value is None])
            if (is_silent & ~np.isnan(table.x[j])).mean() <= _EXCUSED:
                yield [Lookup(j, table.steps[j], (k,), values)]
