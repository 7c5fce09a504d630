"""Fills gaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import base
from sklearn.utils.validation import validate_data

import jaxrfde as rf
from jaxrfde.sklearn._base import TakesGaps, check_sample_weight, key_of


@dataclass(kw_only=True, eq=False, repr=False)
class Imputer(base.OneToOneFeatureMixin, base.TransformerMixin, TakesGaps):
    """Fills each NaN with its median given the rest of its row, or with the likeliest code.

    `kinds` is that of `jaxrfde.fit`, and by default all columns are numbers. With `draw`, a row's
    gaps are drawn jointly at random. A column that had no values is filled with 0.
    """

    kinds: Sequence[str | int] | None = None
    draw: bool = False
    effort: float = 1.0
    random_state: Any = None

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Weights are frequencies; `y` is ignored."""
        x = np.asarray(validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan"))
        weights = check_sample_weight(sample_weight, X, len(x))
        settings = {"kinds": self._kinds(x), "weights": weights, "effort": self.effort}
        self.model_: Any = rf.fit(key_of(self.random_state), x, **settings)
        return self

    def transform(self, X: Any) -> np.ndarray:
        x = self._rows(X)
        return np.nan_to_num(rf.impute(key_of(self.random_state), self.model_, x, draw=self.draw))
