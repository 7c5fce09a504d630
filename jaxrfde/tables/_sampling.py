"""New rows, some of whose cells may be fixed."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._columns.head import NEVER
from jaxrfde._core import checks
from jaxrfde._core.programs import dispatch
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._mixed import chains
from jaxrfde._mixed.blocks import head_of
from jaxrfde._mixed.model import Chains
from jaxrfde.tables import _digits
from jaxrfde.tables._codecs import Number, one_cell
from jaxrfde.tables._labels import Category
from jaxrfde.tables._schema import Schema, encode_one, schema_of

_TRIAL_ROWS = 2**13
_LEAST_SHARE = 0.02  # of rows that must meet a condition for it to be met by rejection


@with_standard_promotion
def sample(key: Array, model: Any, n: int, *, where: Mapping[Any, Any] | None = None) -> Any:
    """n new rows, with the names, order and dtypes of the frame that was fitted.

    Keys are made up, and differ from row to row.

    Args:
        key: A random key.
        model: From `tables.fit`.
        n: How many.
        where: A value for some columns, by name, which every row then has; `None` is a gap. A
            model with a target needs one for each of its other columns.
    """
    schema = schema_of(model)
    return schema.frame(draw_columns(key, model, schema, n, where))


def draw_columns(key: Array, model: Chains, schema: Schema, n: int, where: Any) -> list[np.ndarray]:
    """As plain arrays, in the model's order."""
    key, n = checks.check_key(key), checks.static_int("n", n, 0)
    if where is not None and not isinstance(where, Mapping):
        raise TypeError(f"where must be a dict by column name; got {type(where).__name__}")
    fixed = {schema.index(name): value for name, value in (where or {}).items()}
    row = np.full(len(schema.codecs), np.nan)
    for j, codec in enumerate(schema.codecs):
        if j in fixed:
            row[j] = _encode_condition(model, schema, j, fixed[j])
        elif j >= model._centring.d:
            raise codec.fault("is given, not modelled, so where must have a value for it")
    is_fixed = np.isin(np.arange(model._centring.d), list(fixed))
    drawn, rng = _draw(key, model, schema, max(n, 1), model._centre(row), is_fixed), host_rng(key)
    is_free = np.tile([j not in fixed for j in range(len(row))], (n, 1))
    x = _digits.restore_cells(model, schema, drawn[:n], np.tile(row, (n, 1)), is_free, rng)

    def column(j: int) -> np.ndarray:
        codec = schema.codecs[j]
        if j not in fixed:
            return codec.decode(x[:, j], rng)
        if isinstance(codec, Category):
            return codec.labels_at(codec.places(one_cell(fixed[j]))).repeat(n)
        return codec.unrounded().decode(row[j].repeat(n))

    return list(map(column, range(len(row))))


def host_rng(key: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def _draw(
    key: Array, model: Chains, schema: Schema, n: int, row: np.ndarray, is_fixed: np.ndarray
) -> np.ndarray:
    d = len(is_fixed)

    def freely(key: Array, n: int) -> np.ndarray:
        return np.asarray(model._sample(key, n, np.tile(row[d:], (n, 1)) if len(row) > d else None))

    if not is_fixed.any():
        return freely(key, n)
    slack = np.array([codec.step / 4 for codec in schema.codecs[:d]])
    kept: list[np.ndarray] = []
    while sum(map(len, kept)) < n:
        x = freely(jax.random.fold_in(key, len(kept)), _TRIAL_ROWS)
        agrees = (abs(x - row[:d]) <= slack) | (np.isnan(x) & np.isnan(row[:d]))
        kept.append(x[agrees[:, is_fixed].all(1)])
        if len(kept[0]) < _LEAST_SHARE * _TRIAL_ROWS:
            rows = np.tile(row, (n, 1)), np.tile(~is_fixed, (n, 1))
            return np.asarray(
                dispatch(chains.fill, key, model._anonymous(), *rows, allows_gaps=True)
            )
    return np.concatenate(kept)


def _encode_condition(model: Chains, schema: Schema, j: int, value: Any) -> float:
    codec, head = schema.codecs[j], head_of(model._blocks, j)
    code = encode_one(codec, value)
    if np.isnan(code):
        if head.prior[0] <= NEVER / 2:
            raise codec.fault("never had a gap")
    elif isinstance(codec, Category):
        if codec.places(one_cell(value))[0] < 0:
            rare = ", or had too few holders of it for min_count" * bool(codec.unnamed)
            raise codec.fault(f"never had the label {value!r}{rare}")
    else:
        lo, hi = head.bounds + model._offsets[j]
        if isinstance(codec, Number):
            lo, hi = max(lo, codec.room[0]), min(hi, codec.room[1])
        if not (lo <= code <= hi and np.isfinite(code)) or (codec.kind == "integer" and code % 1):
            raise codec.fault(f"can't hold the value {value!r}")
    return code
