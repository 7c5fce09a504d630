"""Estimators that stand in for scikit-learn's `KernelDensity` and `IsolationForest`.

Parameters mean what they do in the function that each class wraps. The fitted pytree is `model_`.
"""

import abc
import numbers
from collections.abc import Callable
from typing import Any, Literal, Self

import jax
import numpy as np

import jaxrfde as rf
from jaxrfde._core.extras import needs_extra

with needs_extra("sklearn"):
    from sklearn import base
    from sklearn.utils import check_array, check_random_state, check_scalar
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["DensityEstimator", "DestructorDensity", "ForestDensity", "OutlierDetector"]

# Each shape compiles anew, so rows are padded to a small batch, or scored in large ones.
_SMALL, _LARGE = 256, 4096
_AUTO_CONTAMINATION = 0.05


class _Estimator(base.BaseEstimator, abc.ABC):
    random_state: Any

    @abc.abstractmethod
    def _fit_model(self, key: jax.Array, x: np.ndarray, **settings: Any) -> Any: ...

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Weights are frequencies; `y` is ignored."""
        x, weights = self._rows(X, reset=True), _weights(sample_weight)
        if weights is not None and weights.shape != (len(x),):
            raise ValueError(f"sample_weight must have shape ({len(x)},); got {weights.shape}")
        if len(x) < _SMALL:
            weights = np.pad(np.ones(len(x)) if weights is None else weights, (0, _SMALL - len(x)))
            x = np.resize(x, (_SMALL, x.shape[1]))
        settings = self.get_params(deep=False)
        key = _key(settings.pop("random_state"))
        self.model_ = self._fit_model(key, x, weights=weights, **settings)
        return self

    def _rows(self, X: Any, *, reset: bool = False) -> np.ndarray:
        return np.asarray(validate_data(self, X, dtype=np.float64, reset=reset))

    def _apply(self, f: Callable[[Any, Any], jax.Array], X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return _in_batches(f, self.model_, self._rows(X))


class _Density(base.DensityMixin, _Estimator):
    def score_samples(self, X: Any) -> np.ndarray:
        """The log density of each row."""
        return self._apply(rf.log_prob, X)

    def score(self, X: Any, y: None = None) -> float:  # pyright: ignore[reportIncompatibleMethodOverride]
        """The total log density, as `KernelDensity` gives it."""
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """`(n_samples, n_features)` new rows."""
        check_is_fitted(self, "model_")
        check_scalar(n_samples, "n_samples", numbers.Integral, min_val=0)
        size = max(_SMALL, 2 ** int(n_samples - 1).bit_length())
        with jax.enable_x64():  # so that a column with a large offset keeps its digits
            return np.array(rf.sample(_key(random_state), self.model_, size))[:n_samples]


class DensityEstimator(_Density):
    """The best density that the library can find: `jaxrfde.fit`."""

    def __init__(
        self,
        *,
        effort: float = 1.0,
        bounds: Any = None,
        resolution: Any = None,
        random_state: Any = None,
    ) -> None:
        self.effort = effort
        self.bounds = bounds
        self.resolution = resolution
        self.random_state = random_state

    def _fit_model(self, key: jax.Array, x: np.ndarray, **settings: Any) -> rf.Model:
        return rf.fit(key, x, **settings)


class ForestDensity(_Density):
    """A random forest density: `jaxrfde.fit_forest`."""

    def __init__(
        self,
        *,
        depth: int | None = None,
        n_trees: int = 100,
        smoothing: float | None = None,
        bounds: Any = None,
        resolution: Any = None,
        cuts: Literal["midpoint", "random"] = "midpoint",
        splits: Literal["node", "level"] = "node",
        max_depth: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.depth = depth
        self.n_trees = n_trees
        self.smoothing = smoothing
        self.bounds = bounds
        self.resolution = resolution
        self.cuts = cuts
        self.splits = splits
        self.max_depth = max_depth
        self.random_state = random_state

    def _fit_model(self, key: jax.Array, x: np.ndarray, **settings: Any) -> rf.Forest:
        return rf.fit_forest(key, x, **settings)


class DestructorDensity(base.OneToOneFeatureMixin, base.TransformerMixin, _Density):
    """A deep destructor, which also maps rows to uniform ones: `jaxrfde.fit_destructor`.

    `layer=None` means `layers.boosted_tree()`.
    """

    def __init__(
        self,
        *,
        layer: rf.layers.Recipe | None = None,
        n_layers: int | None = None,
        max_layers: int | None = None,
        bounds: Any = None,
        resolution: Any = None,
        random_state: Any = None,
    ) -> None:
        self.layer = layer
        self.n_layers = n_layers
        self.max_layers = max_layers
        self.bounds = bounds
        self.resolution = resolution
        self.random_state = random_state

    def _fit_model(self, key: jax.Array, x: np.ndarray, **settings: Any) -> rf.DeepDestructor:
        layer = settings.pop("layer") or rf.layers.boosted_tree()
        return rf.fit_destructor(key, x, layer=layer, **settings)

    def transform(self, X: Any) -> np.ndarray:
        """Rows of the unit cube."""
        return self._apply(lambda model, x: rf.forward(model, x)[0], X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Undoes `transform`."""
        check_is_fitted(self, "model_")
        with jax.enable_x64():
            return _in_batches(lambda m, u: rf.inverse(m, u)[0], self.model_, check_array(X))


class OutlierDetector(base.OutlierMixin, _Estimator):
    """An anomaly detector: `jaxrfde.fit_detector`.

    `contamination` is the share of training rows that `predict` flags, and of new rows like them.
    "auto" means 0.05.
    """

    def __init__(
        self,
        *,
        n_trees: int = 100,
        contamination: float | Literal["auto"] = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_trees = n_trees
        self.contamination = contamination
        self.random_state = random_state

    def _fit_model(self, key: jax.Array, x: np.ndarray, **settings: Any) -> rf.Detector:
        share = settings.pop("contamination")
        share = _AUTO_CONTAMINATION if share == "auto" else share
        check_scalar(share, "contamination", numbers.Real, min_val=0, max_val=0.5)
        detector, weights = rf.fit_detector(key, x, **settings), settings["weights"]
        scores = _in_batches(rf.anomaly_score, detector, x)
        last_inlier = np.quantile(scores, 1 - share, method="inverted_cdf", weights=weights)
        self.offset_ = -float(last_inlier)
        return detector

    def score_samples(self, X: Any) -> np.ndarray:
        """Lower is stranger, as in `IsolationForest`."""
        return -self._apply(rf.anomaly_score, X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)


def _key(random_state: Any) -> jax.Array:
    return jax.random.key(check_random_state(random_state).randint(2**31 - 1))


def _weights(sample_weight: Any) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row")
    return weights.astype(float)


def _in_batches(f: Callable[[Any, Any], jax.Array], model: Any, x: np.ndarray) -> np.ndarray:
    size = _SMALL if len(x) <= _SMALL else _LARGE
    batches = (np.resize(x[i : i + size], (size, x.shape[1])) for i in range(0, len(x), size))
    return np.concatenate([f(model, batch) for batch in batches], dtype=float)[: len(x)]
