"""Odd rows, and the cell that is most to blame in each."""

from collections.abc import Hashable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._columns import questions
from jaxrfde._core import checks
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._detector.model import anomaly_score, fit_detector
from jaxrfde._fit.plan import check_effort
from jaxrfde._mixed.cases import Cases
from jaxrfde._mixed.model import Chains
from jaxrfde.tables import _digits
from jaxrfde.tables._dtypes import make_column
from jaxrfde.tables._fitting import Encoded, by_name, encode_frame, fit_encoded
from jaxrfde.tables._frames import Frame
from jaxrfde.tables._holders import equal_rows
from jaxrfde.tables._labels import Category
from jaxrfde.tables._sampling import host_rng
from jaxrfde.tables._schema import schema_of

_FOLDS = 2
_FEW_COPIES = 5
_LEAST_ROWS = 2
_TREES, _TAIL_WEIGHT = 400, 0.15
# Few numbers are typed in the wrong row, beside how many are merely far from their expected value.
_LABEL_PRIOR, _NUMBER_PRIOR = 0.5, 0.002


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
    table = Frame(frame)
    found = judge_rows(key, table, by_name("kinds", kinds, table), effort)
    for name in ("column", "expected"):
        if table.library == "pandas":
            found[name] = make_column("pandas", found[name], "object")
        else:
            found[name] = np.array(
                [None if cell is None else str(cell) for cell in found[name]], object
            )
    return table.like(found)


def judge_rows(
    key: Array, table: Frame, kinds: dict[Hashable, str], effort: float
) -> dict[Hashable, Any]:
    key, effort = checks.check_key(key), check_effort(effort)
    # Its models are never handed out, so they may know every label.
    encoded = encode_frame(table, kinds, None, [], None, min_count=1)
    x, n = encoded.x, len(table)
    if n < _LEAST_ROWS:
        raise ValueError(f"frame has {n} row(s); finding odd ones needs at least {_LEAST_ROWS}")
    folds, odds = _folds(host_rng(key), x, encoded.owners), np.empty((3, *x.shape))
    blamed, expected, typical = np.empty(n, int), np.empty(n, object), x.copy()
    is_label = np.array([isinstance(codec, Category) for codec in encoded.schema.codecs])
    for k in range(_FOLDS):
        own = np.flatnonzero(folds == k)
        without = lambda a, own=own: None if a is None else np.delete(a, own, 0)
        others = encoded._replace(
            x=np.delete(x, own, 0),
            leads=[*map(without, encoded.leads)],
            owners=without(encoded.owners),
        )
        model = fit_encoded(
            jax.random.fold_in(key, k), others, {}, None, None, effort, None, fillers_alone=True
        )
        cases = Cases(model, model._centre(x[own]))
        for j in range(x.shape[1]):
            odds[:, own, j] = cases.ask(questions.surprise, j).T
        blamed[own] = _blame(_cell_odds(odds[:, own], n), is_label)
        for j in range(x.shape[1]):
            is_gap, is_blamed = np.isnan(x[own, j]), blamed[own] == j
            guesses = cases.likeliest(j, is_gap | is_blamed)
            typical[own[is_gap], j] = (guesses + model._offsets[j])[is_gap[is_gap | is_blamed]]
            expected[own[is_blamed]] = _as_cells(model, j, guesses[is_blamed[is_gap | is_blamed]])

    whole = _whole_row_scores(jax.random.fold_in(key, _FOLDS), _as_numbers(encoded, typical))
    scores = _combine(_cell_odds(odds, n), whole, is_label)
    names = np.fromiter((codec.name for codec in encoded.schema.codecs), object)
    column, is_blank = names[blamed], np.isnan(x).all(1)
    column[is_blank] = expected[is_blank] = None
    p_values = _share_as_high(scores)
    return {"anomaly_score": scores, "p_value": p_values, "column": column, "expected": expected}


def _folds(rng: np.random.Generator, x: np.ndarray, owners: np.ndarray | None) -> np.ndarray:
    """Rows with one key stay together, as do a few copies, or they would vouch for one another."""
    first, rows = equal_rows(x), np.arange(len(x))
    choices = owners, np.where(np.bincount(first)[first] <= _FEW_COPIES, first, rows), rows
    leaders = next(own for own in choices if own is not None and len(set(own)) >= _FOLDS)
    kept, places = np.unique(leaders, return_inverse=True)
    return rng.permutation(len(kept))[places] % _FOLDS


def _cell_odds(log_densities: np.ndarray, n: int) -> np.ndarray:
    """The log odds that a cell came from another row, or from anywhere, rather than its own."""
    given, alone, broad = log_densities
    with np.errstate(invalid="ignore"):
        stray = np.logaddexp(alone + np.log(0.95), broad + np.log(0.05))
        return stray - np.logaddexp(given, stray - 2 * np.log(n))


def _blame(cell_odds: np.ndarray, is_label: np.ndarray) -> np.ndarray:
    """The oddest cell. Where a label and a number alone disagree, either would explain the row,
    and the number's expected value says more.
    """
    odds = np.pad(np.nan_to_num(cell_odds, nan=-1e9), ((0, 0), (0, 2)), constant_values=-2e9)
    order, is_label = np.argsort(-odds, 1)[:, :3], np.append(is_label, [True, True])
    (first, second, _), (_, runner_up, third) = order.T, np.take_along_axis(odds, order, 1).T
    is_pair = is_label[first] & ~is_label[second] & (runner_up > np.maximum(0.5, 2 * third))
    return np.where(is_pair, second, first)


def _whole_row_scores(key: Array, x: np.ndarray) -> np.ndarray:
    """The detector's, and a little for lying in many tails, as a cluster of odd rows may."""
    sparsity = np.asarray(anomaly_score(fit_detector(key, x, n_trees=_TREES), x))
    tails = sum(np.maximum(_rarity(own), _rarity(-own)) for own in x.T)
    in_spreads = lambda a: a / (np.subtract(*np.quantile(a, [0.75, 0.25])) or 1)
    return in_spreads(sparsity) + _TAIL_WEIGHT * in_spreads(tails)


def _combine(cells: np.ndarray, whole: np.ndarray, is_label: np.ndarray) -> np.ndarray:
    """The log odds that a label, a number or the whole row is odd.

    Clean numbers often have heavier tails than their models, so their evidence counts only by its
    rank, and yields to that of the rows which are oddest as a whole.
    """
    odds = np.nan_to_num(cells) + np.log(np.where(is_label, _LABEL_PRIOR, _NUMBER_PRIOR))
    of_labels, of_numbers = (
        np.logaddexp.reduce(odds[:, own], 1) - np.log(len(own)) for own in (is_label, ~is_label)
    )
    rarity = _rarity(whole)
    of_rest = np.logaddexp(of_numbers, np.maximum(rarity / 2, 2 * rarity - 4))
    return np.logaddexp(of_labels, _rarity(of_rest) / 2)


def _rarity(scores: np.ndarray) -> np.ndarray:
    return -np.log(_share_as_high(scores))


def _share_as_high(scores: np.ndarray) -> np.ndarray:
    return 1 - np.sort(scores).searchsorted(scores) / len(scores)


def _as_numbers(encoded: Encoded, x: np.ndarray) -> np.ndarray:
    """For the detector, a label becomes its rarity."""
    x = x.copy()
    for j, codec in enumerate(encoded.schema.codecs):
        if isinstance(codec, Category):
            codes = x[:, j].astype(int)
            x[:, j] = -np.log(np.bincount(codes)[codes])
    return x


def _as_cells(model: Chains, j: int, centred: np.ndarray) -> np.ndarray:
    """As the frame's library gives them."""
    schema = schema_of(model)
    codec = schema.codecs[j]
    if codec.is_empty:
        return np.full(len(centred), None)
    plain = codec.decode(_digits.restore(model, schema, j, centred))
    if plain.dtype == object or not len(plain):
        return plain.astype(object)
    column = make_column(schema.library, plain, codec.dtype)
    return np.fromiter(
        column.to_pylist() if schema.library == "pyarrow" else column.to_list(), object
    )
