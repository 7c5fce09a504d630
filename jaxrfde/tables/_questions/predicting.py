"""What a model expects of a cell, given the rest of its row: predictions, and filled gaps."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxrfde._chains import answers
from jaxrfde._core import checks
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde.tables._columns.codecs import Number
from jaxrfde.tables._columns.dtypes import make_column
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import TableModel, open_table
from jaxrfde.tables._questions import digits
from jaxrfde.tables._questions.blame import is_impossible
from jaxrfde.tables._rules import keep_rules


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
    for each label whose name the model kept, with its probability among those. A gap in another
    modelled column counts as unknown.

    Args:
        model: From `tables.fit`.
        frame: It need not have the column, and any values there are ignored.
        column: By default, the model's target.
        quantiles: Levels between 0 and 1.
    """
    fitted, table = open_table(model), Frame(frame)
    if column is None and len(fitted.targets) > 1:
        raise ValueError(f"say which column to predict, of {[own.name for own in fitted.targets]}")
    j = 0 if column is None else _modelled(fitted, column)
    codec, levels = fitted.schema.codecs[j], np.ravel(checks.real_array("quantiles", quantiles))
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"quantiles must lie between 0 and 1; got {quantiles}")
    x = _possible_rows(fitted, known := fitted.schema.encode(table, skip=j))
    is_free = np.broadcast_to(np.arange(x.shape[1]) == j, x.shape)
    kept = lambda values: keep_rules(fitted, np.where(is_free, values[:, None], known), is_free)[
        :, j
    ]
    if isinstance(codec, Category):
        if not len(codec.labels):
            raise codec.fault("has no label with enough holders to be named; lower min_count")
        codes = np.minimum(np.arange(len(codec.labels)), int(codec.core_kind) - 1)
        shares = answers.label_shares(fitted.chains, x, j, codes[-1] + 1)
        shares = shares[:, codes] * np.exp(codec.log_share(codes))
        shares[np.isnan(kept(np.zeros(len(x))))] = np.nan  # where it does not apply
        labels = codec.labels if table.library == "pandas" else map(str, codec.labels)
        return table.like(dict(zip(labels, shares.T / shares.sum(1), strict=True)))

    found = answers.mean_and_quantiles(fitted.chains, x, j, levels.astype(float))
    mean, *values = (digits.restore(fitted, j, own) for own in found.T)
    moved, values = kept(mean), list(map(kept, values))
    # A mean lies between the steps, unless a rule has moved it or holds it to one.
    mean = np.where(abs(abs(moved - mean) - 0.251 * codec.step) < 0.25 * codec.step, mean, moved)
    plain = {"mean": codec.unrounded().decode(mean)}
    plain |= {f"q{level:g}": codec.decode(own) for level, own in zip(levels, values, strict=True)}
    if isinstance(codec, Number):
        return table.like({name: own.astype(float) for name, own in plain.items()})
    dtype = fitted.schema.dtype_in(table.library, j)
    return table.like({name: make_column(table.library, own, dtype) for name, own in plain.items()})


@with_standard_promotion
def impute(
    key: Array,
    model: Any,
    frame: Any,
    *,
    draw: bool = False,
    columns: Hashable | Sequence[Hashable] | None = None,
) -> Any:
    """The frame, with the gaps in its modelled columns filled. All else comes back as it was.

    Args:
        key: A random key, which only `draw` uses.
        model: From `tables.fit`, perhaps on this very frame.
        frame: Its gaps are assumed to be missing at random.
        draw: Whether to draw each row's gaps jointly at random. Otherwise each takes its median, or
            its likeliest label.
        columns: The one or more to fill. By default, all the modelled ones.
    """
    fitted, table = open_table(model), Frame(frame)
    fills = fill_gaps(key, fitted, table, draw, columns).items()
    codecs, dtype = fitted.schema.codecs, lambda j: fitted.schema.dtype_in(table.library, j)
    return table.filled({codecs[j].name: (*own, dtype(j)) for j, own in fills})


def fill_gaps(
    key: Array, model: TableModel, table: Frame, draw: bool, columns: Any = None
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each of these columns that has gaps: their rows, and a plain array to put there."""
    key, x, d = checks.check_key(key), model.schema.encode(table), len(model.targets)
    names = columns if isinstance(columns, list | tuple | set) or np.ndim(columns) else [columns]
    wanted = range(d) if columns is None else [_modelled(model, name) for name in names]
    is_gap = np.isnan(x[:, :d]) & [not codec.is_empty for codec in model.targets]
    is_gap &= is_gap[:, wanted].any(1, keepdims=True)
    if not is_gap.any():
        return {}
    filled = answers.fill(model.chains, _possible_rows(model, x), is_gap, key if draw else None)
    rng, codecs = digits.host_rng(key) if draw else None, model.schema.spelled_as(table, x).codecs
    x = digits.restore_cells(model, filled, x, np.pad(is_gap, ((0, 0), (0, x.shape[1] - d))), rng)
    is_gap &= ~np.isnan(x[:, :d])  # which stays, where the cell does not apply
    rows = {j: np.flatnonzero(is_gap[:, j]) for j in wanted if is_gap[:, j].any()}
    return {j: (at, codecs[j].decode(x[at, j], rng)) for j, at in rows.items()}


def _modelled(model: TableModel, name: Hashable) -> int:
    if (j := model.schema.index(name)) >= len(model.targets):
        names = [codec.name for codec in model.targets]
        raise model.schema.codecs[j].fault(f"is given, not modelled; the model predicts {names}")
    return j


def _possible_rows(model: TableModel, x: np.ndarray) -> np.ndarray:
    """Centred. A row outside the bounds has no density, and so says nothing of its other cells."""
    for row, j in np.argwhere(is_impossible(model, x))[:1]:
        remedy = "replace it with a gap, or a finite number within its bounds"
        raise model.schema.codecs[j].fault(f"has {x[row, j]} in row {row}; {remedy}")
    return model.centre(x)
