"""The three densities."""

import numbers
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from sklearn import base
from sklearn.utils import check_array, check_scalar
from sklearn.utils.validation import check_is_fitted

import jaxrfde as rf
from jaxrfde.sklearn._base import Estimator, key_of


class _Density(base.DensityMixin, Estimator):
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
        with jax.enable_x64():  # so that a column with a large offset keeps its digits
            return np.array(rf.sample(key_of(random_state), self.model_, n_samples))


@dataclass(kw_only=True, eq=False, repr=False)
class DensityEstimator(_Density):
    """The best density that the library can find: `jaxrfde.fit`."""

    _least_rows = 0  # it pads its own

    effort: float = 1.0
    bounds: Any = None
    resolution: Any = None
    random_state: Any = None

    def _fit_model(self, key: jax.Array, x: np.ndarray, **settings: Any) -> rf.Model:
        return rf.fit(key, x, **settings)


@dataclass(kw_only=True, eq=False, repr=False)
class ForestDensity(_Density):
    """A random forest density: `jaxrfde.fit_forest`."""

    depth: int | None = None
    n_trees: int = 100
    smoothing: float | None = None
    bounds: Any = None
    resolution: Any = None
    cuts: Literal["midpoint", "random"] = "midpoint"
    splits: Literal["node", "level"] = "node"
    max_depth: int | None = None
    random_state: Any = None

    def _fit_model(self, key: jax.Array, x: np.ndarray, **settings: Any) -> rf.Forest:
        return rf.fit_forest(key, x, **settings)


@dataclass(kw_only=True, eq=False, repr=False)
class DestructorDensity(base.OneToOneFeatureMixin, base.TransformerMixin, _Density):
    """A deep destructor, which also maps rows to uniform ones: `jaxrfde.fit_destructor`.

    `layer=None` means `layers.boosted_tree()`.
    """

    layer: rf.layers.Recipe | None = None
    n_layers: int | None = None
    max_layers: int | None = None
    bounds: Any = None
    resolution: Any = None
    random_state: Any = None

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
            return np.array(rf.inverse(self.model_, check_array(X))[0], float)
