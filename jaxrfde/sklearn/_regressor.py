"""The whole distribution of a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import base
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

import jaxrfde as rf
from jaxrfde.sklearn._base import TakesGaps, check_sample_weight, key_of

_TALLIED_ROWS = 4096  # a weighted fit has room for so many, so their tally loses none


@dataclass(kw_only=True, eq=False, repr=False)
class DistributionRegressor(base.RegressorMixin, TakesGaps):
    """`jaxrfde.fit` of y, given X. X may have gaps.

    `kinds` has an entry for each column of X, and by default all are numbers. `bounds` are y's.
    """

    kinds: Sequence[str | int] | None = None
    bounds: tuple[float, float] | None = None
    effort: float = 1.0
    random_state: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Weights are frequencies."""
        wanted = {"dtype": np.float64, "ensure_all_finite": "allow-nan", "y_numeric": True}
        x, y = validate_data(self, X, y, **wanted)
        x, y = np.asarray(x), np.asarray(y, float)
        kinds, weights = ["number", *self._kinds(x)], check_sample_weight(sample_weight, X, len(x))
        key = key_of(self.random_state)
        settings = {"kinds": kinds, "bounds": self.bounds, "effort": self.effort}
        fit = lambda x, y, weights: rf.fit(key, y, given=x, weights=weights, **settings)
        rows = _tally(x, y, weights) if len(x) <= _TALLIED_ROWS else (x, y, weights)
        try:
            self.model_ = fit(*rows)
        except ValueError:  # without the tally, its message numbers the rows as the caller does
            self.model_ = fit(x, y, weights)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean."""
        x = self._rows(X)
        return np.array(rf.mean(self.model_, given=x), float)

    def predict_quantiles(self, X: Any, q: Sequence[float] = (0.05, 0.5, 0.95)) -> np.ndarray:
        """`(n, len(q))`."""
        x = self._rows(X)
        return np.array(rf.quantile(self.model_, np.asarray(q), given=x), float)

    def log_prob(self, X: Any, y: Any) -> np.ndarray:
        """Of each y, given its row."""
        x, y = self._rows(X), column_or_1d(y, dtype=np.float64)
        check_consistent_length(x, y)
        return np.array(rf.log_prob(self.model_, y, given=x), float)


def _tally(x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """The distinct rows in order, and their weights.

    Which rows a small table holds out changes its fit, so that must not depend on their order, or
    on whether a row is repeated or weighted.
    """
    rows = np.nan_to_num(np.c_[y, x], nan=np.inf)  # so that gaps are equal
    _, first, places = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    totals = np.bincount(places, weights).astype(float)
    return x[first[totals > 0]], y[first[totals > 0]], totals[totals > 0]
