"""Sums that hold only under a label, as two times are equal where nothing happened between them."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from jaxrfde._rules.protocol import Formula
from jaxrfde._rules.sums import find_sums
from jaxrfde._rules.table import MEASURES, MOST_STRAYS, Table

_MOST_VALUES, _MOST_SUBTABLES = 6, 6  # of a column; and that are searched
_LEAST_ROWS, _ROWS, _MOST_COLUMNS = 50, 1024, 64
_FLAT = 1e-9  # an eigenvalue of the correlations, from an exact relation


def find_sums_under_labels(table: Table) -> Iterator[Sequence[Formula]]:
    """A search is slow, so it is made only where a quick look shows a relation."""
    columns = [j for j in table.varying(*MEASURES) if table.codes[j].max() >= 2 * _MOST_VALUES]
    if not 2 <= len(columns) <= _MOST_COLUMNS:
        return
    for k, value in itertools.islice(_promising(table, columns), _MOST_SUBTABLES):
        for options in find_sums(table.where(table.x[k] == value)):
            yield [dataclasses.replace(rule, when=(k, value)) for rule in options]


def _promising(table: Table, columns: list[int]) -> Iterator[tuple[int, float]]:
    """The values under which columns have more relations than in all the rows."""
    x = table.some[:, :_ROWS]
    for k in (k for k, codes in enumerate(table.codes) if 0 < codes.max() < _MOST_VALUES):
        values = np.unique(x[k]) if table.steps[k] == 1 else np.zeros(0)
        for value in values[table.may_name(k, values)].tolist():
            if (rows := x[k] == value).sum() >= _LEAST_ROWS + len(columns):
                varying = [j for j in columns if len(np.unique(x[j, rows])) >= _MOST_VALUES]
                if varying and _relations(x[varying][:, rows]) > _relations(x[varying]):
                    yield k, value


def _relations(x: np.ndarray) -> int:
    """Pairs of columns that are nearly always equal, and exact lines among those with few gaps."""
    is_known, whole = ~np.isnan(x) & (x != 0), _complete(x)
    equal = np.array([((x == column) & is_known).sum(1) for column in x])
    compared = is_known.astype(np.float32) @ is_known.T
    pairs = np.triu((equal > (1 - MOST_STRAYS) * compared) & (equal >= _LEAST_ROWS / 2), 1).sum()
    flat = np.linalg.eigvalsh(np.corrcoef(whole)) < _FLAT if len(whole) > 1 else []
    return int(pairs + np.sum(flat))


def _complete(x: np.ndarray) -> np.ndarray:
    """The columns that have the fewest gaps, in the rows that have all of them."""
    order = np.argsort(np.isnan(x).sum(1), kind="stable")
    rows = np.logical_and.accumulate(~np.isnan(x[order]))
    count = (rows.sum(1) >= min(_LEAST_ROWS + len(x), x.shape[1])).sum()
    found = x[order[:count]][:, rows[count - 1]]
    return found[np.ptp(found, 1) > 0] if count else found
