"""What the estimators share.

Each is a dataclass, since scikit-learn wants an `__init__` that only stores its parameters.
"""

import abc
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from sklearn import base
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxrfde._core.names import check_same_index


class Estimator(base.BaseEstimator, abc.ABC):
    random_state: Any
    _least_rows = 256  # smaller tables are padded, since each shape compiles anew

    @abc.abstractmethod
    def _fit_model(self, key: jax.Array, x: np.ndarray, **settings: Any) -> Any: ...

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Weights are frequencies; `y` is ignored."""
        x = self._rows(X, reset=True)
        weights = check_sample_weight(sample_weight, X, len(x))
        if len(x) < self._least_rows:
            weights = np.ones(len(x)) if weights is None else weights
            weights = np.pad(weights, (0, self._least_rows - len(x)))
            x = np.resize(x, (self._least_rows, x.shape[1]))
        settings = self.get_params(deep=False)
        key = key_of(settings.pop("random_state"))
        self.model_ = self._fit_model(key, x, weights=weights, **settings)
        return self

    def _rows(self, X: Any, *, reset: bool = False) -> np.ndarray:
        return np.asarray(validate_data(self, X, dtype=np.float64, reset=reset))

    def _apply(self, f: Callable[[Any, Any], jax.Array], X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return np.array(f(self.model_, self._rows(X)), float)


class TakesGaps(base.BaseEstimator):
    kinds: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _kinds(self, x: np.ndarray) -> list[Any]:
        if self.kinds is not None and len(self.kinds) != x.shape[1]:
            raise ValueError(f"kinds needs an entry for each of X's {x.shape[1]} columns")
        return ["number"] * x.shape[1] if self.kinds is None else list(self.kinds)

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        x = validate_data(self, X, dtype=np.float64, reset=False, ensure_all_finite="allow-nan")
        return np.asarray(x)


def key_of(random_state: Any) -> jax.Array:
    return jax.random.key(check_random_state(random_state).randint(2**31 - 1))


def check_sample_weight(sample_weight: Any, X: Any, n: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    check_same_index("X", X, "sample_weight", sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row")
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have shape ({n},); got {weights.shape}")
    return weights.astype(float)
