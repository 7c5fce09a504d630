"""The part of a table that goes to the host to be surveyed: all of it, unless it is large."""

import dataclasses
from typing import Any

import numpy as np

from jaxrfde._chains.plan import Plan
from jaxrfde._chains.rows import BY_ROWS, FitRows
from jaxrfde._core.arrays import add_at, numpy_of
from jaxrfde._core.programs import as_one_program
from jaxrfde._core.shards import find_shards
from jaxrfde._data.thinning import some_rows

_MOST_VALIDATION_ROWS = 2**15


def take_sample(data: FitRows, *, plan: Plan) -> tuple[FitRows, dict[int, Any]]:
    """Also returns each label's share of a large table, since its sample may miss a rare one."""
    is_numpy = numpy_of(data.x, data.weights, data.validation, data.is_valid) is np
    return _take(data, plan=plan) if is_numpy else as_one_program(_take, data, plan=plan)


@np.errstate(all="ignore")
def _take(data: FitRows, *, plan: Plan) -> tuple[FitRows, dict[int, Any]]:
    rows = {name: getattr(data, name) for name in BY_ROWS if name != "weights"}
    rows, weights = some_rows(rows, data.weights, plan.rows, data.shards)
    numpy = numpy_of(data.x)
    if (held := data.validation) is not None:
        # Not a constant, which XLA would sum as it compiled.
        ones = (~numpy.isinf(held[:, 0])).astype(held.dtype)
        held = some_rows(held, ones, _MOST_VALIDATION_ROWS, find_shards(held))[0]
    some = rows | {"weights": weights, "validation": held}
    sample = dataclasses.replace(data, is_valid=numpy.asarray(data.is_valid), **some)
    counts = {j: kind for j, kind in enumerate(plan.kinds) if isinstance(kind, int)}

    def label_shares(rows: Any) -> dict[int, Any]:
        x, weights = rows
        shares = weights / data.shards.total(weights.sum())

        def of_column(j: int) -> Any:
            codes = numpy.nan_to_num(x[:, j], nan=counts[j]).clip(0, counts[j]).astype(np.int32)
            return data.shards.total(add_at(numpy.zeros(counts[j] + 1, x.dtype), codes, shares))

        return {j: of_column(j) for j in counts}

    rows = data.x, data.weights
    return sample, data.shards.reduce(label_shares, rows) if plan.chunks > 1 else {}
