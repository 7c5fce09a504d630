"""A label that fixes another column, as a town does its county."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxrfde._rules.protocol import FLAG, LABEL, Fix, Formula, View, Words
from jaxrfde._rules.table import Table

_EXCUSED = 0.1  # the share of rows whose labels may fix nothing


@dataclasses.dataclass(frozen=True)
class Lookup(Formula):
    values: tuple[float | None, ...]  # for each code; None where it is silent

    def fix(self, view: View) -> Fix:
        return self.look_up(view, self.values, view.x[self.sources[0]])

    def cost(self, surprise: Callable[[Any], Any]) -> float:
        return float(surprise([own for own in self.values if own is not None]).sum())

    def words(self, words: Words) -> str:
        return f"{words.names[self.sources[0]]} fixes {words.names[self.result]}"


def find_lookups(table: Table) -> Iterator[Sequence[Formula]]:
    """Those from the fewest labels come first, so that a town fixes a county, and that a state."""
    for k in sorted(table.varying(LABEL, FLAG), key=lambda k: table.codes[k].max()):
        named = lambda codes, k=k: np.where(codes == table.pools[k], np.nan, codes)
        for j in table.steady_columns(k, named(table.strangers[k]), within_ties=True):
            codes = named(table.x[k])
            values = table.commonest(j, codes, int(np.nanmax(codes)) + 1)
            is_silent = np.isin(codes, [code for code, own in enumerate(values) if own is None])
            if (is_silent & ~np.isnan(table.x[j])).mean() <= _EXCUSED:
                yield [Lookup(j, table.steps[j], (k,), values)]
