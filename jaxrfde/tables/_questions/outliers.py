"""`tables.outliers`: rows judged by a saved model, or each half of a table by the other."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains.plan import check_effort
from jaxrfde._chains.suspicion import p_values
from jaxrfde._conditional.survey import MIN_COUNT
from jaxrfde._core import checks
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde.tables._columns.codecs import Number
from jaxrfde.tables._columns.dtypes import make_column
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.holders import equal_rows
from jaxrfde.tables._columns.schema import TableModel, open_table
from jaxrfde.tables._fitting import Encoded, by_name, encode_frame, fit_encoded
from jaxrfde.tables._questions import digits
from jaxrfde.tables._questions.blame import Verdicts, judge, score_rows

_FOLDS = 2
_FEW_COPIES = 5
_LEAST_ROWS = 2
_SUSPECT, _MANY_SUSPECTS = 1.5, 0.03  # a score; and a share of rows that is worth fitting again
_FAULTY = 4.0  # a score; by Markov's inequality, under 2% of sound rows could reach it
_FAR, _MINORITY = 2.0, 0.25  # ranges of the other values; and the most that such a cluster holds


@with_standard_promotion
def outliers(
    key: Array,
    frame: Any,
    *,
    model: Any = None,
    kinds: Mapping[Any, str] | None = None,
    effort: float = 1.0,
) -> Any:
    """How odd each row is, and why.

    Args:
        key: A random key, which only a fit uses.
        frame: A pandas, Polars or Arrow table, which may have gaps.
        model: From `tables.fit`, on earlier rows. Nothing is then fitted, and a row's answer does
            not depend on the others. Without it, each half of the frame is judged by the other.
        kinds: As for `tables.fit`, if there is no model.
        effort: Scales the time of that fit, from 0.01 to 100.

    Returns:
        A frame with a row for each of `frame`'s. `anomaly_score` is higher for an odder row, and
        `p_value` is the chance that a sound row is at least as odd. `column` names the cell most
        to blame, `expected` is its median or likeliest label given the rest of the row, and `rule`
        is any that the row breaks. Outside pandas, those three are text.
    """
    key, effort, table = checks.check_key(key), check_effort(effort), Frame(frame)
    if model is None:
        verdicts, chances = _judge_by_halves(key, table, by_name("kinds", kinds, table), effort)
    elif kinds:
        raise ValueError("kinds is for a fit, and a model has its own; give one or the other")
    else:
        fitted = open_table(model)
        verdicts, chances = judge_by_model(fitted, fitted.schema.encode(table, is_judged=True))
    found: dict[Hashable, Any] = {"anomaly_score": verdicts.score, "p_value": chances}
    for name, cells in zip(verdicts._fields[1:], verdicts[1:], strict=True):
        if table.library != "pandas":
            cells = np.array([None if cell is None else str(cell) for cell in cells], object)
        found[name] = make_column("pandas", cells, "object") if table.library == "pandas" else cells
    return table.like(found)


def judge_by_model(model: TableModel, x: np.ndarray) -> tuple[Verdicts, np.ndarray]:
    """And p-values."""
    if model.chains.calibration is None:
        raise ValueError("the model was saved by version 0.1, and has no p-values; fit it again")
    verdicts = judge(model, x, *score_rows(model, x))
    return verdicts, p_values(model.chains.calibration, verdicts.score)


def _judge_by_halves(
    key: Array, table: Frame, kinds: dict[Hashable, str], effort: float
) -> tuple[Verdicts, np.ndarray]:
    """Faults that are common would vouch for one another, so suspect rows are not trained on."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "in column")  # of what samples would show
        encoded = encode_frame(table, kinds, None, [], None, MIN_COUNT)
    x, n = encoded.x, len(table)
    if n < _LEAST_ROWS:
        raise ValueError(f"frame has {n} row(s); finding odd ones needs at least {_LEAST_ROWS}")
    folds, is_suspect = _folds(digits.host_rng(key), x, encoded.owners), _in_far_clusters(encoded)
    scores, odds, models = np.empty(n), np.empty(x.shape), {}
    for _ in range(2):
        for k in range(_FOLDS):
            rows = (folds != k) & (~is_suspect | is_suspect[folds != k].all())
            models[k] = _fit_to(jax.random.fold_in(key, k), encoded, rows, effort)
            scores[folds == k], odds[folds == k] = score_rows(models[k], x[folds == k])
        is_new = (scores > _SUSPECT) & ~is_suspect
        if is_new.sum() < _MANY_SUSPECTS * n + 3 * (_MANY_SUSPECTS * n) ** 0.5:
            break
        is_suspect |= is_new
    verdicts = Verdicts(scores, *np.empty((3, n), object))
    for k, model in models.items():
        own = folds == k
        for whole, part in zip(verdicts, judge(model, x[own], scores[own], odds[own]), strict=True):
            whole[own] = part
    sound = np.sort(scores[scores < max(_FAULTY, np.median(scores) + _FAULTY)])
    is_faulty = scores > sound[-1]
    return verdicts, (len(sound) - sound.searchsorted(scores) + is_faulty) / (
        len(sound) + is_faulty
    )


def _in_far_clusters(encoded: Encoded) -> np.ndarray:
    """Marks rows with a number in a small cluster far from the rest, as a wrong unit makes."""
    found = np.zeros(len(encoded.x), bool)
    for codec, column in zip(encoded.schema.codecs, encoded.x.T, strict=True):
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
    some = lambda a: None if a is None else a[rows]
    parts = {"x": encoded.x[rows], "owners": some(encoded.owners)}
    encoded = encoded._replace(leads=[*map(some, encoded.leads)], **parts)
    return open_table(fit_encoded(key, encoded, {}, None, None, effort, None, _FOLDS))
