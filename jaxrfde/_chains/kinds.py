"""The kinds of an array's columns."""

from typing import Any

import numpy as np

from jaxrfde._conditional.labels import MOST_LABELS
from jaxrfde._core import checks

Kind = str | int
NUMBER, INTEGER = "number", "integer"
TIME = "time"  # in days, and with a clock; only `tables` makes it


def check_kinds(kinds: Any, d: int) -> tuple[Kind, ...]:
    if checks.is_traced(kinds):
        raise TypeError("kinds fixes shapes, so it must be static, not traced")
    if not isinstance(kinds, list | tuple | np.ndarray):
        advice = "; for a data frame, use jaxrfde.tables.fit" * isinstance(kinds, dict)
        raise TypeError(
            f"kinds must be a list with an entry for each column; got {kinds!r}{advice}"
        )
    if len(kinds) != d:
        raise ValueError(
            f"kinds needs {d} entries, for the columns of x and then of given; got {len(kinds)}"
        )
    return tuple(map(_check_kind, range(d), kinds))


def _check_kind(j: int, kind: Any) -> Kind:
    if isinstance(kind, str) and kind in (NUMBER, INTEGER):
        return str(kind)
    is_count = isinstance(kind, int | np.integer) and not isinstance(kind, bool)
    if is_count and 1 <= int(kind) <= MOST_LABELS:
        return int(kind)
    choices = f"'number', 'integer', or a count of categories from 1 to {MOST_LABELS:,}"
    raise ValueError(f"kinds[{j}] must be {choices}; got {kind!r}")
