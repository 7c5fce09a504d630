"""`tables.outliers`: rows judged by a saved model, or each half of a table by the other."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains.plan import Aim, check_effort
from jaxrfde._conditional.survey import MIN_COUNT
from jaxrfde._core import checks
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde.tables._columns.codecs import Number
from jaxrfde.tables._columns.dtypes import make_column
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.holders import equal_rows
from jaxrfde.tables._columns.schema import Schema, TableModel, open_table
from jaxrfde.tables._encoding import Encoded, by_name, encode_frame
from jaxrfde.tables._groups.encoding import encode_groups
from jaxrfde.tables._groups.judging import join_verdicts
from jaxrfde.tables._groups.layout import GroupModel, open_model
from jaxrfde.tables._questions import digits
from jaxrfde.tables._questions.blame import Verdicts, blame, judge_by_model, score_rows
from jaxrfde.tables._training import fit_encoded

_FOLDS = 2
_FEW_COPIES = 5
_LEAST_ROWS = 2
_SUSPECT, _MANY_SUSPECTS = 1.5, 0.03  # a score; and a share of rows that is worth fitting again
_FAULTY = 6.0  # a score; by Markov's inequality, under 0.25% of a model's own rows reach it
_FAR, _MINORITY = 2.0, 0.25  # ranges of the other values; and the most that such a cluster holds


@with_standard_promotion
def outliers(
    key: Array,
    frame: Any,
    *,
    model: Any = None,
    kinds: Mapping[Any, str] | None = None,
    effort: float = 1.0,
    group: Hashable | None = None,
    order: Hashable | None = None,
) -> Any:
    """How odd each row is, and why.

    Args:
        key: A random key, which only a fit uses.
        frame: A pandas, Polars or Arrow table, which may have gaps.
        model: From `tables.fit`, on earlier rows. Nothing is then fitted, and a row's answer does
            not depend on the others. Without it, each half of the frame is judged by the other.
        kinds: As for `tables.fit`, if there is no model.
        effort: Scales the time of that fit, from 0.01 to 100.
        group: As for `tables.fit`, if there is no model. A row is then judged by its own history.
        order: Likewise.

    Returns:
        A frame with a row for each of `frame`'s. `anomaly_score` is higher for an odder row, and
        `p_value` is the chance that a sound row is at least as odd. `column` names the cell most
        to blame, `expected` is its median or likeliest label given the rest of the row, and `rule`
        is any that the row breaks. Outside pandas, those three are text.
    """
    key, effort, table = checks.check_key(key), check_effort(effort), Frame(frame)
    if model is None:
        kinds = by_name("kinds", kinds, table)
        schema, verdicts = _without_a_model(key, table, kinds, group, order, effort)
    elif kinds or group is not None or order is not None:
        raise ValueError("kinds, group and order are for a fit, and a model has its own")
    else:
        schema, verdicts = (fitted := open_model(model)).schema, _with_a_model(fitted, table)
    names, expected = np.full((2, len(table)), None)
    for j in np.unique(verdicts.column[verdicts.column >= 0]).tolist():
        own = verdicts.column == j
        names[own] = np.fromiter([schema.codecs[j].name], object)
        expected[own] = _as_cells(schema, j, verdicts.expected[own])
    found: dict[Hashable, Any] = {"anomaly_score": verdicts.score, "p_value": verdicts.p_value}
    for name, cells in (("column", names), ("expected", expected), ("rule", verdicts.rule)):
        if table.library == "pandas":
            found[name] = make_column("pandas", cells, "object")
        else:
            found[name] = np.array([None if cell is None else str(cell) for cell in cells], object)
    return table.like(found)


def _with_a_model(model: TableModel | GroupModel, table: Frame) -> Verdicts:
    x = model.schema.encode(table, is_judged=True)
    if isinstance(model, TableModel):
        return judge_by_model(model, x)
    groups, rows = model.layout.tables(sequences := model.layout.read(table, x))
    rows = rows[sequences.is_child]
    of_rows = model.by_place(rows, lambda own, at: judge_by_model(own, rows[at]))
    parts = judge_by_model(model.groups, groups), of_rows
    assert model.rows.chains.calibration is not None
    least_p = 1 / (float(model.rows.chains.calibration.rows) + 1)
    return join_verdicts(model.layout, sequences, *parts, least_p)


def _without_a_model(
    key: Array, table: Frame, kinds: dict[Hashable, str], group: Any, order: Any, effort: float
) -> tuple[Schema, Verdicts]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "in column")  # of what samples would show
        if group is None and order is None:
            encoded = encode_frame(table, kinds, None, [], None, MIN_COUNT)
            return encoded.schema, _judge_by_halves(key, encoded, effort, "row")
        layout, sequences, groups, rows = encode_groups(
            table, kinds, group, order, [], None, MIN_COUNT
        )
    parts = (
        _judge_by_halves(key, groups, effort, "group"),
        _judge_by_halves(key, rows, effort, "row"),
    )
    return layout.schema, join_verdicts(layout, sequences, *parts, 1 / (len(table) + 1))


def _judge_by_halves(key: Array, encoded: Encoded, effort: float, unit: str) -> Verdicts:
    """Faults that are common would vouch for one another, so suspect rows are not trained on."""
    x, n = encoded.x, len(encoded.x)
    if n < _LEAST_ROWS:
        raise ValueError(f"frame has {n} {unit}(s); finding odd ones needs at least {_LEAST_ROWS}")
    folds, is_suspect = _folds(digits.host_rng(key), x, encoded.owners), _in_far_clusters(encoded)
    scores, odds, models = np.empty(n), np.empty((n, encoded.targets)), {}
    for _ in range(2):
        for k in range(_FOLDS):
            rows = (folds != k) & (~is_suspect | is_suspect[folds != k].all())
            models[k] = _fit_to(jax.random.fold_in(key, k), encoded, rows, effort)
            scores[folds == k], odds[folds == k] = score_rows(models[k], x[folds == k])
        is_new = (scores > _SUSPECT) & ~is_suspect
        if is_new.sum() < _MANY_SUSPECTS * n + 3 * (_MANY_SUSPECTS * n) ** 0.5:
            break
        is_suspect |= is_new
    sound = np.sort(scores[scores < _FAULTY + max(np.median(scores), 0)])
    is_faulty, verdicts = scores > sound[-1], Verdicts.blank(n)
    chances = (len(sound) - sound.searchsorted(scores) + is_faulty) / (len(sound) + is_faulty)
    for k, model in models.items():
        own = folds == k
        verdicts.put(own, Verdicts(scores[own], chances[own], *blame(model, x[own], odds[own])))
    return verdicts


def _in_far_clusters(encoded: Encoded) -> np.ndarray:
    """Marks rows with a number in a small cluster far from the rest, as a wrong unit makes."""
    found = np.zeros(len(encoded.x), bool)
    for codec, column in zip(encoded.schema.codecs[: encoded.targets], encoded.x.T, strict=False):
        for sign in (1, -1) if isinstance(codec, Number) else ():
            values, counts = np.unique(sign * column[~np.isnan(column)], return_counts=True)
            is_cut = np.diff(values) > _FAR * (values[:-1] - values[:1])
            is_cut &= np.cumsum(counts)[:-1] >= (1 - _MINORITY) * counts.sum()
            # A spike and a sentinel are no clusters.
            cuts = [i for i in np.flatnonzero(is_cut) if 10 <= i < len(values) - 3]
            found |= sign * column > (values[cuts[0]] if cuts else np.inf)
    return found


def _folds(rng: np.random.Generator, x: np.ndarray, owners: np.ndarray | None) -> np.ndarray:
    """Rows with one key stay together, as do a few copies, or they would vouch for one another."""
    first, rows = equal_rows(x), np.arange(len(x))
    choices = owners, np.where(np.bincount(first)[first] <= _FEW_COPIES, first, rows), rows
    leaders = next(own for own in choices if own is not None and len(set(own)) >= _LEAST_ROWS)
    kept, places = np.unique(leaders, return_inverse=True)
    return rng.permutation(len(kept))[places] % _FOLDS


def _fit_to(key: Array, encoded: Encoded, rows: np.ndarray, effort: float) -> TableModel:
    return open_table(
        fit_encoded(key, encoded.at(rows), {}, None, None, Aim(True, False, effort, _FOLDS), None)
    )


def _as_cells(schema: Schema, j: int, x: np.ndarray) -> np.ndarray:
    """As the frame's library gives them."""
    codec, library = schema.codecs[j], schema.library
    plain = codec.decode(x)
    if plain.dtype == object:
        return plain
    column = make_column(library, plain, codec.dtype)
    return np.fromiter(column.to_pylist() if library == "pyarrow" else column.to_list(), object)
