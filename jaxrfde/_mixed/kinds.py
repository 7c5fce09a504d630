"""The kinds of an array's columns, and the step to which numbers were recorded."""

from typing import Any

import numpy as np

from jaxrfde._columns.labels import MOST_LABELS
from jaxrfde._core import checks

Kind = str | int
NUMBER, INTEGER = "number", "integer"
TIME = "time"  # in days, and with a clock; only `tables` makes it

_STEPS = np.array([float(f"{m}e{k}") for k in range(-9, 10) for m in (1, 2, 2.5, 5)])
_IS_DECIMAL = (np.arange(len(_STEPS)) % 4 == 0) & (_STEPS <= 1)
_MANY_VALUES = 16  # distinct ones, which must agree on any other step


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
    if (
        isinstance(kind, int | np.integer)
        and not isinstance(kind, bool)
        and 1 <= kind <= MOST_LABELS
    ):
        return int(kind)
    choices = f"'number', 'integer', or a count of categories from 1 to {MOST_LABELS}"
    raise ValueError(f"kinds[{j}] must be {choices}; got {kind!r}")


def find_step(numpy: Any, values: Any, is_integer: bool) -> Any:
    """The largest round number of which all these are multiples, or 0. NaN is skipped.

    Steps too fine for the values' dtype to confirm don't count. `numpy` is NumPy's or JAX's.
    """
    values = numpy.sort(numpy.where(numpy.isfinite(values), values, np.nan))
    is_many = (numpy.diff(values) > 0).sum() >= _MANY_VALUES
    steps, values = _STEPS.astype(values.dtype), abs(numpy.nan_to_num(values))
    position = values / steps[:, None]
    slack = 2 * np.finfo(values.dtype).eps * position
    fits = (abs(position - numpy.round(position)) <= slack).all(1)
    is_checked = (slack < 0.02) & (values > 0)
    is_told = 2 * is_checked.sum(1) >= (values > 0).sum()
    is_allowed = (_IS_DECIMAL | is_many) & ((_STEPS % 1 == 0) | (not is_integer))
    return numpy.where(fits & is_told & is_allowed, steps, int(is_integer)).max()
