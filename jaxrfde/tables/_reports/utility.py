"""Whether the copy serves to predict a column: for boosted trees, and for a regression."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special, stats
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._reports.differences import for_trees
from jaxrfde.tables._reports.intervals import Score, Z, around, by_bootstrap
from jaxrfde.tables._reports.profiles import cut

_LEARNED_ROWS, _TESTED_ROWS, _LEAST_ROWS = 50_000, 5000, 20
_CLASSES, _LABELS, _TERMS = 20, 5, 60  # of a target; of each other column; and in all
_RIDGE = 1e-2  # so that columns which repeat each other still have a solution


class Coefficient(NamedTuple):
    term: str
    real: Score
    other: Score
    agrees: bool  # chance explains their difference


class Utility(NamedTuple):
    target: str
    metric: str
    real: Score  # of a learner that is trained on real rows
    other: Score
    is_unseen: bool  # whether they are tested on a holdout
    regression: str  # in words
    coefficients: list[Coefficient]


def judge_utility(
    codecs: Sequence[AnyCodec], tables: Sequence[np.ndarray], j: int, rng: Generator
) -> Utility:
    """The rows are in a random order. Without a holdout, a quarter of frame stands in for one."""
    name, is_label = str(codecs[j].name), isinstance(codecs[j], Category)
    known = [x[np.isfinite(x[:, j])][:_LEARNED_ROWS] for x in tables]
    frame, other, *holdout = known
    test, train = (holdout[0], frame) if holdout else np.split(frame, [len(frame) // 4])
    parts = train, other, test[:_TESTED_ROWS]
    if min(map(len, parts)) < _LEAST_ROWS or len(codecs) < 2 or not np.ptp(parts[2][:, j]):
        needs = f"another column, and {_LEAST_ROWS} values in each table that are not all alike"
        raise ValueError(f"target {name!r} needs {needs}")
    y = [x[:, j] for x in parts]
    y = cut(codecs[j], y, [0] * _CLASSES).codes if is_label else y
    others = [codec for k, codec in enumerate(codecs) if k != j]
    x = for_trees(others, [np.delete(x, j, 1) for x in parts])
    is_two = is_label and len(np.unique(np.r_[y[0], y[2]])) == 2
    metric = "AUC" if is_two else "Accuracy" if is_label else "R²"
    seed, flags = int(rng.integers(2**31)), [isinstance(codec, Category) for codec in others]
    guesses = (_predicted(metric, x[k], y[k], x[2], y[2].max(), flags, seed) for k in (0, 1))
    scores = [_scored(metric, y[2], guess, rng) for guess in guesses]
    return Utility(name, metric, *scores, bool(holdout), *_regressions(codecs, [frame, other], j))  # pyright: ignore[reportCallIssue]


def _predicted(metric: str, x: Any, y: Any, test: Any, last: int, flags: Any, seed: int) -> Any:
    is_blank = np.isnan(x).all(0)  # which the trees refuse
    x, settings = np.where(is_blank, 0, x), dict(categorical_features=flags, random_state=seed)
    if metric == "R²":
        return HistGradientBoostingRegressor(**settings).fit(x, y).predict(test)  # pyright: ignore[reportArgumentType]
    y = y == last if metric == "AUC" else y
    if not np.ptp(1 * y):
        return np.full(len(test), y[0])
    trees = HistGradientBoostingClassifier(early_stopping=False, **settings).fit(x, y)  # pyright: ignore[reportArgumentType]
    return trees.decision_function(test) if metric == "AUC" else trees.predict(test)


def _scored(metric: str, truth: np.ndarray, guess: np.ndarray, rng: Generator) -> Score:
    def score(rows: np.ndarray) -> float:
        y, guessed = truth[rows], guess[rows]
        if metric == "Accuracy":
            return float((y == guessed).mean())
        if metric == "R²":
            return float(1 - ((y - guessed) ** 2).mean() / (y.var() or truth.var()))
        if (is_last := y == truth.max()).all() or not is_last.any():
            return 0.5
        ranks = stats.rankdata(guessed)
        return float(0.5 + (ranks[is_last].mean() - ranks[~is_last].mean()) / len(y))

    return by_bootstrap(score, len(truth), rng)


def _regressions(
    codecs: Sequence[AnyCodec], tables: list[np.ndarray], j: int
) -> tuple[str, list[Coefficient]]:
    """Least squares for a number; and logistic for whether a label is the second commonest."""
    x, real = np.vstack(tables), slice(len(tables[0]))
    y, words = x[:, j], f"Least squares for {codecs[j].name}"
    if is_label := isinstance(codecs[j], Category):
        (_, codes), names = cut(codecs[j], [y[real], y], [0] * 2)
        y, words = 1.0 * (codes == 2), f"Logistic regression for {codecs[j].name} being {names[2]}"
    terms = {}
    for k, codec in enumerate(codecs):
        terms |= {} if k == j else _terms(codec, x[:, k], real)
    terms = dict([*terms.items()][:_TERMS])
    design = np.stack([np.ones(len(x)), *terms.values()], 1)
    fits = [_solved(design[rows], y[rows], is_label) for rows in (real, slice(real.stop, None))]
    (a, a_errors), (b, b_errors) = fits
    b[np.ptp(design[real.stop :, 1:], 0) == 0] = np.nan  # as of a label that the copy lacks
    agree = abs(a - b) <= Z * np.hypot(a_errors, b_errors)
    pairs = zip(map(around, a, a_errors), map(around, b, b_errors), agree.tolist(), strict=True)
    return words, [Coefficient(term, *pair) for term, pair in zip(terms, pairs, strict=True)]


def _terms(codec: AnyCodec, x: np.ndarray, real: slice) -> dict[str, np.ndarray]:
    """A label is set against the commonest. A term that few real rows have would show theirs."""
    if isinstance(codec, Category):
        (_, codes), names = cut(codec, [x[real], x], [0] * _LABELS)
        found = {f"{codec.name}: {name}": codes == i for i, name in enumerate(names) if i != 1}
    else:
        is_gap, known = ~np.isfinite(x), x[real][np.isfinite(x[real])]
        found = {f"{codec.name}: (empty)": is_gap}
        if len(known) >= _LEAST_ROWS and (known != np.median(known)).sum() >= _LEAST_ROWS:
            found = {str(codec.name): np.where(is_gap, 0, x - known.mean()) / known.std()} | found
    rarer = lambda term: min((term[real] != 0).sum(), (term[real] != 1).sum())
    return {name: 1.0 * term for name, term in found.items() if rarer(term) >= _LEAST_ROWS}


def _solved(x: np.ndarray, y: np.ndarray, is_logistic: bool) -> tuple[np.ndarray, np.ndarray]:
    """By Newton's method, without the intercept. The errors hold for uneven variances too."""
    y = y if is_logistic else y - y.mean()
    ridge, found = _RIDGE * np.eye(x.shape[1]), np.zeros(x.shape[1])

    def slope_and_curvature() -> tuple[np.ndarray, np.ndarray]:
        means = special.expit(x @ found) if is_logistic else x @ found
        weights = means * (1 - means) if is_logistic else np.ones(len(y))
        return x * (y - means)[:, None], np.linalg.inv((x.T * weights) @ x + ridge)

    for _ in range(30 if is_logistic else 1):
        slopes, inverse = slope_and_curvature()
        step = inverse @ (slopes.sum(0) - ridge @ found)
        found = found + step / (max(1, abs(step).max() / 2) if is_logistic else 1)
    slopes, inverse = slope_and_curvature()
    return found[1:], np.linalg.norm(slopes @ inverse, axis=0)[1:]
