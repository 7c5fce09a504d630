"""Tests whether two tables differ: in a column, in how two columns go together, or in any way."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._reports.intervals import Score, around
from jaxrfde.tables._reports.profiles import Change, cut

FOLDS = 3
_FINE = 0.01, *np.arange(1, 10) / 10, 0.99
_FINE_LABELS, _TREE_LABELS = 100, 250
_COARSE = 0.2, 0.4, 0.6, 0.8
_SURE, _NOTABLE = 0.001, 0.05  # a p-value, and a distance
_MOST_PAIRED = 200  # columns
_MOST_CLASSIFIED = 20_000  # rows of each table


def column_changes(codecs: Sequence[AnyCodec], a: np.ndarray, b: np.ndarray) -> list[Change]:
    found = []
    for j, codec in enumerate(codecs):
        levels = [0] * _FINE_LABELS if isinstance(codec, Category) else _FINE
        codes, names = cut(codec, [a[:, j], b[:, j]], levels)
        counts = np.array([np.bincount(x, minlength=len(names)) for x in codes])
        expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
        found.append(_change((j,), counts, expected, counts.any(0).sum() - 1, [names]))
    return _corrected(found)


def pair_changes(codecs: Sequence[AnyCodec], a: np.ndarray, b: np.ndarray) -> list[Change]:
    """Beyond what the two columns' own changes explain. The greatest comes first."""
    bins = [cut(c, [a[:, j], b[:, j]], _COARSE) for j, c in enumerate(codecs[:_MOST_PAIRED])]
    pairs, size = list(itertools.combinations(range(len(bins)), 2)), len(_COARSE) + 3
    joint = lambda i, j, table: bins[i].codes[table] * size + bins[j].codes[table]
    counts = [np.bincount(joint(*pair, k), minlength=size**2) for pair in pairs for k in (0, 1)]
    counts = np.reshape(counts, (-1, 2, size, size))
    expected = np.ones(counts.shape)
    for axis in (2, 3, 1) * 30:  # iterative proportional fitting, to every margin of two
        expected *= counts.sum(axis, keepdims=True) / (expected.sum(axis, keepdims=True) + 1e-300)
    freedom = (counts.any((1, 2)).sum(1) - 1) * (counts.any((1, 3)).sum(1) - 1)
    found = [
        _change(pair, counts[i], expected[i], freedom[i], [bins[j].names for j in pair])
        for i, pair in enumerate(pairs)
    ]
    return _corrected(sorted(found, key=lambda change: (-change.distance, change.p_value)))


def surely_changed(codecs: Sequence[AnyCodec], a: np.ndarray, b: np.ndarray) -> tuple[int, ...]:
    """The column that differs most, or else such a pair, if chance is far from explaining it."""
    for find in (column_changes, pair_changes):
        if sure := [c for c in find(codecs, a, b) if c.p_value < _SURE and c.distance > _NOTABLE]:
            return max(sure, key=lambda change: change.distance).columns
    return ()


def _corrected(changes: list[Change]) -> list[Change]:
    """By Bonferroni's rule, for their number."""
    return [change._replace(p_value=min(1.0, change.p_value * len(changes))) for change in changes]


def _change(columns: Any, counts: Any, expected: Any, freedom: int, bins: Any) -> Change:
    """By Pearson's test. One more row in each bin keeps a nearly empty one from deciding it."""
    rows = counts.reshape(2, -1).sum(1).reshape(2, *[1] * (counts.ndim - 1))
    chi_squared = ((counts - expected) ** 2 / (expected + 1)).sum()
    distance = (abs(counts - expected) / rows).sum() / 2
    real = max(1 - (freedom + (2 * freedom) ** 0.5) / max(chi_squared, 1e-9), 0) ** 0.5
    p_value = float(stats.chi2.sf(chi_squared, max(freedom, 1)))
    return Change(columns, float(distance * real), p_value, counts / rows, bins)


def detect(codecs: Sequence[AnyCodec], a: Any, b: Any, seed: int) -> tuple[Score, float]:
    """The cross-validated AUC of boosted trees, and its p-value. The rows are in a random order."""
    a, b = a[:_MOST_CLASSIFIED], b[:_MOST_CLASSIFIED]
    x, is_other = np.vstack(for_trees(codecs, [a, b])), np.repeat([0, 1], [len(a), len(b)])
    is_label = [isinstance(codec, Category) for codec in codecs]
    folds, areas = np.hstack([np.arange(len(rows)) % FOLDS for rows in (a, b)]), []
    settings: Any = dict(categorical_features=is_label, early_stopping=False, random_state=seed)
    for is_held in folds == np.arange(FOLDS)[:, None]:
        trees = HistGradientBoostingClassifier(**settings)
        is_blank = np.isnan(x[~is_held]).all(0)  # which the trees refuse
        trees.fit(np.where(is_blank, 0, x[~is_held]), is_other[~is_held])
        areas.append(roc_auc_score(is_other[is_held], trees.decision_function(x[is_held])))
    # Folds that share rows err together, which may double the variance of Mann and Whitney's test.
    error = (2 * (len(x) + FOLDS) / (12 * len(a) * len(b))) ** 0.5
    area = float(np.mean(areas))
    return around(area, error, 0, 1), float(stats.norm.sf((area - 0.5) / error))


def for_trees(codecs: Sequence[AnyCodec], tables: Sequence[np.ndarray]) -> list[np.ndarray]:
    """With no more labels than scikit-learn takes."""
    found = [x.clip(-1e300, 1e300) for x in tables]
    for j in (j for j, codec in enumerate(codecs) if isinstance(codec, Category)):
        codes = cut(codecs[j], [x[:, j] for x in tables], [0] * _TREE_LABELS).codes
        for x, column in zip(found, codes, strict=True):
            x[:, j] = column
    return found
