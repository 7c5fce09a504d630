"""Tells a last row of totals from a row of data."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from jaxrfde.cli import _numbers
from jaxrfde.cli._values import without_gaps
from jaxrfde.cli._writing import as_read

_TOTAL = r"(?i:(grand )?(total[es]?|sums?|summe|gesamt|all))"


def is_total(last: pd.Series, batches: Callable[[], Iterable[pd.DataFrame]]) -> bool:
    """The less its label says, the more of its numbers must be sums.

    Total needs one. All regions needs half, since All Saints is a name. No label needs them all.
    """
    text = as_read(last).str.strip()
    filled = list(text.index[text != ""])
    is_labelled = text.str.match(rf"{_TOTAL}\b").any()
    if not is_labelled and text.iloc[0]:
        return False
    numbers = _sums(last.to_frame().T, filled)[:, 0]
    is_number = np.isfinite(numbers).any(1)
    if not is_labelled and not is_number.all():
        return False
    sums, terms = np.sum([_sums(batch, filled) for batch in batches()], 0).swapaxes(0, 1)
    # The sum of zeros, or of one number, is too often met by chance. These include the last row.
    is_equal = np.isclose(sums, 2 * numbers, 5e-4)
    is_sum = (is_equal & (numbers != 0) & (terms > 2)).any(1)
    is_no_sum = is_number & ~is_equal.any(1)
    if text.str.fullmatch(rf"{_TOTAL}\W*").any():
        return is_sum.any()
    return is_sum.any() and is_no_sum.sum() <= (is_sum.sum() if is_labelled else 0)


def _sums(batch: pd.DataFrame, columns: list[int]) -> np.ndarray:
    """For each column: its sum by each decimal mark, and then its counts of numbers but 0."""
    found = []
    for j in columns:
        text = without_gaps(batch.loc[:, j])
        readings = np.array([_numbers.parse(text, mark) for mark in ".,"])
        found.append([readings.sum(1), (readings != 0).sum(1)])
    return np.array(found)
