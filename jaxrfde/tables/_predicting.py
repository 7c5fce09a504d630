"""What a model expects of a cell, given the rest of its row: predictions, and filled gaps."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxrfde._columns import questions
from jaxrfde._core import checks
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._mixed.cases import Cases, fill_cells
from jaxrfde._mixed.model import Chains
from jaxrfde.tables import _digits
from jaxrfde.tables._codecs import Number
from jaxrfde.tables._dtypes import make_column
from jaxrfde.tables._frames import Frame
from jaxrfde.tables._labels import Category
from jaxrfde.tables._sampling import host_rng
from jaxrfde.tables._schema import Schema, schema_of


@with_standard_promotion
def predict(
    model: Any,
    frame: Any,
    column: Hashable | None = None,
    *,
    quantiles: Sequence[float] = (0.05, 0.5, 0.95),
) -> Any:
    """A frame that describes one column's distribution in each row, given the row's other cells.

    For a number or a time, its columns are `mean`, `q0.05` and so on. For a category, there is one
    for each label whose name the model kept, with its probability among those.

    Args:
        model: From `tables.fit`.
        frame: It need not have the column, and any values there are ignored.
        column: By default, the model's target.
        quantiles: Levels between 0 and 1.
    """
    schema, table = schema_of(model), Frame(frame)
    return table.like(predict_columns(model, schema, table, column, quantiles))


def predict_columns(
    model: Chains, schema: Schema, table: Frame, column: Any, quantiles: Any
) -> dict[Hashable, Any]:
    names = [codec.name for codec in schema.codecs[: model._centring.d]]
    if column is None and len(names) > 1:
        raise ValueError(f"say which column to predict, of {names}")
    j = 0 if column is None else schema.index(column)
    codec, levels = (
        schema.codecs[j],
        np.ravel(checks.real_array("quantiles", quantiles)).astype(float),
    )
    if j >= len(names):
        raise codec.fault(f"is given, not modelled; the model predicts {names}")
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"quantiles must lie between 0 and 1; got {quantiles}")
    cases = Cases(model, finite_rows(model, schema, schema.encode(table, skip=j)))
    if isinstance(codec, Category):
        if not len(codec.labels):
            raise codec.fault("has no label with enough holders to be named; lower min_count")
        codes = np.minimum(np.arange(len(codec.labels)), int(codec.core_kind) - 1)
        shares = cases.ask(questions.shares, j)[:, codes] * np.exp(codec.log_share(codes))
        labels = codec.labels if table.library == "pandas" else map(str, codec.labels)
        return dict(zip(labels, (shares / shares.sum(1, keepdims=True)).T, strict=True))

    plain = {
        "mean": codec.unrounded().decode(
            _digits.restore(model, schema, j, cases.ask(questions.mean, j))
        )
    }
    values = cases.ask(questions.quantiles, j, slice(None), levels).T if len(levels) else []
    for level, own in zip(levels, values, strict=True):
        plain[f"q{level:g}"] = codec.decode(_digits.restore(model, schema, j, own))
    if isinstance(codec, Number):
        return {name: own.astype(float) for name, own in plain.items()}
    dtype = schema.dtype_in(table.library, j)
    return {name: make_column(table.library, own, dtype) for name, own in plain.items()}


@with_standard_promotion
def impute(key: Array, model: Any, frame: Any, *, draw: bool = False) -> Any:
    """The frame, with the gaps in its modelled columns filled. All else comes back as it was.

    Args:
        key: A random key, which only `draw` uses.
        model: From `tables.fit`, perhaps on this very frame.
        frame: Its gaps are assumed to be missing at random.
        draw: Whether to draw each row's gaps jointly at random. Otherwise each takes its median, or
            its likeliest label.
    """
    schema, table = schema_of(model), Frame(frame)
    x = schema.encode(table)
    fills = fill_gaps(key, model, schema.spelled_as(table, x), x, draw).items()
    dtype = lambda j: schema.dtype_in(table.library, j)
    return table.filled({schema.codecs[j].name: (*own, dtype(j)) for j, own in fills})


def fill_gaps(
    key: Array, model: Chains, schema: Schema, x: np.ndarray, draw: bool
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each column with gaps: their rows, and a plain array to put there."""
    key, d = checks.check_key(key), model._centring.d
    is_gap = np.isnan(x[:, :d]) & [not codec.is_empty for codec in schema.codecs[:d]]
    if not is_gap.any():
        return {}
    filled = fill_cells(model, finite_rows(model, schema, x), is_gap, key if draw else None)
    rng, is_gap = host_rng(key) if draw else None, np.pad(is_gap, ((0, 0), (0, x.shape[1] - d)))
    x = _digits.restore_cells(model, schema, filled, x, is_gap, rng)
    return {
        j: (np.flatnonzero(is_gap[:, j]), schema.codecs[j].decode(x[is_gap[:, j], j], rng))
        for j in np.flatnonzero(is_gap.any(0)).tolist()
    }


def finite_rows(model: Chains, schema: Schema, x: np.ndarray) -> np.ndarray:
    """Centred."""
    centred = model._centre(x)
    if np.isinf(centred).any():
        row, j = np.argwhere(np.isinf(centred))[0]
        raise schema.codecs[j].fault(
            f"has {x[row, j]} in row {row}; replace it with a gap or a finite number"
        )
    return centred
