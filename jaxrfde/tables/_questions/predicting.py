"""What a model expects of a cell, given the rest of its row: predictions, and filled gaps."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxrfde._core import checks
from jaxrfde._core.model import Model
from jaxrfde._core.progress import Progress
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde.tables._columns.codecs import Number
from jaxrfde.tables._columns.dtypes import make_column
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._database.asking import split_name
from jaxrfde.tables._database.model import DatabaseModel
from jaxrfde.tables._database.questions import each_table
from jaxrfde.tables._questions import digits
from jaxrfde.tables._questions.asking import answered, questions_of, watched
from jaxrfde.tables._questions.independent import Questions


@with_standard_promotion
def predict(
    model: Model,
    frame: Any,
    column: Hashable | None = None,
    *,
    quantiles: Sequence[float] = (0.05, 0.5, 0.95),
    progress: Progress | bool | None = None,
) -> Any:
    """A frame that describes one column's distribution in each row, given the row's other cells.

    For a number or a time, its columns are `mean`, `q0.05` and so on. For a category, there is one
    for each label whose name the model kept, with its probability among those. A gap in another
    modelled column counts as unknown.

    Args:
        model: From `tables.fit`.
        frame: It need not have the column, and a row's own value there is ignored. A model of
            groups also uses the group's other rows.
        column: By default, the model's target. Of linked tables, it is "table.column".
        quantiles: Levels between 0 and 1.
        progress: As for `tables.fit`, but a bar shows only after two seconds.
    """
    if isinstance(model, DatabaseModel):
        names = {node.name: node.names[: node.shown] for node in model.plan.nodes}
        name, column = split_name("column", column, names)
        fitted, table = each_table(model, frame, (name, column))[name]
    else:
        fitted, table = questions_of(model), Frame(frame)
    if column is None and len(fitted.targets) > 1:
        names = [codec.name for codec in fitted.targets]
        raise ValueError(f"say which column to predict, of {names}")
    j = 0 if column is None else _modelled(fitted, column)
    codec, levels = fitted.schema.codecs[j], np.ravel(checks.real_array("quantiles", quantiles))
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"quantiles must lie between 0 and 1; got {quantiles}")
    with watched(progress, "Predicting"):
        found = fitted.predict(table, j, levels.astype(float))
    if isinstance(codec, Category):
        labels = codec.labels if table.library == "pandas" else map(str, codec.labels)
        return table.like(dict(zip(labels, found.T, strict=True)))

    plain = {"mean": codec.unrounded().decode(found[:, 0])}
    for level, values in zip(levels, found.T[1:], strict=True):
        plain[f"q{level:g}"] = codec.decode(values)
    if isinstance(codec, Number):
        return table.like({name: values.astype(float) for name, values in plain.items()})
    dtype = fitted.schema.dtype_in(table.library, j)
    return table.like({name: make_column(table.library, plain[name], dtype) for name in plain})


@with_standard_promotion
def impute(
    key: Array,
    model: Model,
    frame: Any,
    *,
    draw: bool = False,
    columns: Hashable | Sequence[Hashable] | None = None,
    progress: Progress | bool | None = None,
) -> Any:
    """The frame, with the gaps in its modelled columns filled. All else comes back as it was.

    Args:
        key: A random key, which only `draw` uses.
        model: From `tables.fit`, perhaps on this very frame.
        frame: Its gaps are assumed to be missing at random.
        draw: Whether to draw each row's gaps jointly at random, from a model that the key picks
            among those that the training rows could as well have given. Otherwise each takes its
            median, or its likeliest label.
        columns: The one or more to fill. By default, all the modelled ones.
        progress: As for `tables.fit`, but a bar shows only after two seconds.
    """
    is_linked = isinstance(model, DatabaseModel)
    if is_linked and columns is not None:
        raise ValueError("columns is not offered for linked tables; take those that you want")

    def filled(fitted: Questions, table: Frame) -> Any:
        fills = _fill_gaps(key, fitted, table, draw, columns).items()
        codecs, dtype = fitted.schema.codecs, lambda j: fitted.schema.dtype_in(table.library, j)
        return table.filled({codecs[j].name: (*fill, dtype(j)) for j, fill in fills})

    with watched(progress, "Filling"):
        found = answered(model, frame, filled)
    return {**frame, **found} if is_linked else found


def _fill_gaps(
    key: Array, model: Questions, table: Frame, draw: bool, columns: Any
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each of these columns that has gaps: their rows, and a plain array to put there."""
    key, x, d = checks.check_key(key), model.schema.encode(table), len(model.targets)
    names = columns if isinstance(columns, list | tuple | set) or np.ndim(columns) else [columns]
    wanted = range(d) if columns is None else [_modelled(model, name) for name in names]
    is_gap = np.isnan(x[:, :d]) & np.array([not codec.is_empty for codec in model.targets], bool)
    is_gap &= is_gap[:, wanted].any(1, keepdims=True)
    rng = digits.host_rng(key).spawn(1)[0] if draw else None
    codecs = model.schema.spelled_as(table, x).codecs
    x = model.fill(key if draw else None, table, x, is_gap)
    _warn_of_empty(model, {j: (is_gap[:, j] & np.isnan(x[:, j])).sum() for j in wanted})
    is_gap &= ~np.isnan(x[:, :d])
    rows = {j: np.flatnonzero(is_gap[:, j]) for j in wanted if is_gap[:, j].any()}
    return {j: (at, codecs[j].decode(x[at, j], rng)) for j, at in rows.items()}


def _warn_of_empty(model: Questions, counts: dict[int, int]) -> None:
    """A cell stays empty where a rule says that it does not apply."""
    for j in filter(counts.get, counts):
        name = model.schema.codecs[j].name
        reasons = [rule for rule in model.rules() if rule.startswith(f"{name} is empty")]
        why = "; ".join(reasons) or "they don't apply"
        remedy = ". To fill them, fit with rules= that leave this out" * bool(reasons)
        message = f"column {name!r} keeps {counts[j]:,} of its gaps, since {why}{remedy}"
        warnings.warn(message, stacklevel=7)


def _modelled(model: Questions, name: Hashable) -> int:
    if (j := model.schema.index(name)) >= len(model.targets):
        names = [codec.name for codec in model.targets]
        raise model.schema.codecs[j].fault(f"is given, not modelled; the model predicts {names}")
    return j
