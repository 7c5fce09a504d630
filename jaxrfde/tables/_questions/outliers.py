"""Odd rows, and the cell that is most to blame in each."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains import answers
from jaxrfde._chains.chains import on_rows
from jaxrfde._chains.plan import check_effort
from jaxrfde._chains.suspicion import cell_odds
from jaxrfde._conditional.survey import MIN_COUNT
from jaxrfde._core import checks
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde.tables._columns.dtypes import make_column
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.holders import equal_rows
from jaxrfde.tables._columns.labels import CATEGORY
from jaxrfde.tables._columns.schema import TableModel, open_table
from jaxrfde.tables._fitting import Encoded, by_name, encode_frame, fit_encoded
from jaxrfde.tables._questions import digits

_FOLDS = 2
_FEW_COPIES = 5
_LEAST_ROWS = 2


@with_standard_promotion
def outliers(
    key: Array, frame: Any, *, kinds: Mapping[Any, str] | None = None, effort: float = 1.0
) -> Any:
    """How odd each row is, and why. No row is judged by a model that has seen it.

    Args:
        key: A random key.
        frame: A pandas, Polars or Arrow table, which may have gaps.
        kinds: As for `tables.fit`.
        effort: Scales the time spent, from 0.01 to 100.

    Returns:
        A frame with a row for each of `frame`'s. `anomaly_score` is higher for an odder row, and
        `p_value` is the share of rows that are at least as odd. `column` names the cell most to
        blame, and `expected` is its median or likeliest label, given the rest of the row. Outside
        pandas, those two are text.
    """
    key, effort, table = checks.check_key(key), check_effort(effort), Frame(frame)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "in column")  # of what samples would show
        encoded = encode_frame(table, by_name("kinds", kinds, table), None, [], None, MIN_COUNT)
    x, n = encoded.x, len(table)
    if n < _LEAST_ROWS:
        raise ValueError(f"frame has {n} row(s); finding odd ones needs at least {_LEAST_ROWS}")
    folds = _folds(digits.host_rng(key), x, encoded.owners)
    scores, (column, expected) = np.empty(n), np.empty((2, n), object)
    for k in range(_FOLDS):
        model, own = _fit_to(jax.random.fold_in(key, k), encoded, folds != k, effort), folds == k
        scores[own], column[own], expected[own] = _judge(model, x[own])
    p_values = 1 - np.sort(scores).searchsorted(scores) / n
    found: dict[Hashable, Any] = {"anomaly_score": scores, "p_value": p_values}
    for name, cells in (("column", column), ("expected", expected)):
        if table.library == "pandas":
            found[name] = make_column("pandas", cells, "object")
        else:
            found[name] = np.array([None if cell is None else str(cell) for cell in cells], object)
    return table.like(found)


def _folds(rng: np.random.Generator, x: np.ndarray, owners: np.ndarray | None) -> np.ndarray:
    """Rows with one key stay together, as do a few copies, or they would vouch for one another."""
    first, rows = equal_rows(x), np.arange(len(x))
    choices = owners, np.where(np.bincount(first)[first] <= _FEW_COPIES, first, rows), rows
    leaders = next(own for own in choices if own is not None and len(set(own)) >= _LEAST_ROWS)
    kept, places = np.unique(leaders, return_inverse=True)
    return rng.permutation(len(kept))[places] % _FOLDS


def _fit_to(key: Array, encoded: Encoded, rows: np.ndarray, effort: float) -> TableModel:
    some = lambda a: None if a is None else a[rows]
    parts = {"x": encoded.x[rows], "owners": some(encoded.owners)}
    encoded = encoded._replace(leads=[*map(some, encoded.leads)], **parts)
    return open_table(fit_encoded(key, encoded, {}, None, None, effort, None, _FOLDS))


def _judge(model: TableModel, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's score, the name of its oddest cell, and that cell's expected value."""
    x = model.centre(x)
    odds = np.asarray(on_rows(cell_odds, model.chains, x), float)
    blamed = _blame(
        np.where(np.isnan(x), -1e9, odds), [own.kind == CATEGORY for own in model.targets]
    )
    names, expected = np.full((2, len(x)), None)
    is_blamed = (blamed[:, None] == np.arange(x.shape[1])) & ~np.isnan(x)
    guesses = answers.fill(model.chains, x, is_blamed, None)
    for j in np.flatnonzero(is_blamed.any(0)).tolist():
        own = is_blamed[:, j]
        names[own] = np.fromiter([model.targets[j].name], object)
        expected[own] = _as_cells(model, j, guesses[own, j])
    return np.logaddexp.reduce(odds, 1) - np.log(x.shape[1]), names, expected


def _blame(odds: np.ndarray, is_label: list[bool]) -> np.ndarray:
    """The oddest cell. Where a label and a number alone disagree, either would explain the row,
    and the number's expected value says more.
    """
    odds = np.pad(odds, ((0, 0), (0, 2)), constant_values=-2e9)
    order, are_labels = np.argsort(-odds, 1)[:, :3], np.append(is_label, [True, True])
    (first, second, _), (_, runner_up, third) = order.T, np.take_along_axis(odds, order, 1).T
    is_pair = are_labels[first] & ~are_labels[second] & (runner_up > np.maximum(0.5, 2 * third))
    return np.where(is_pair, second, first)


def _as_cells(model: TableModel, j: int, centred: np.ndarray) -> np.ndarray:
    """As the frame's library gives them."""
    codec, library = model.targets[j], model.schema.library
    plain = codec.decode(digits.restore(model, j, centred))
    if plain.dtype == object:
        return plain
    column = make_column(library, plain, codec.dtype)
    return np.fromiter(column.to_pylist() if library == "pyarrow" else column.to_list(), object)
