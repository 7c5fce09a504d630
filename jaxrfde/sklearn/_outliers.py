"""The anomaly detector."""

import numbers
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from sklearn import base
from sklearn.utils import check_scalar

import jaxrfde as rf
from jaxrfde.sklearn._base import Estimator

_AUTO_CONTAMINATION = 0.05


@dataclass(kw_only=True, eq=False, repr=False)
class OutlierDetector(base.OutlierMixin, Estimator):
    """An anomaly detector: `jaxrfde.fit_detector`.

    `contamination` is the share of training rows that `predict` flags, and of new rows like them.
    "auto" means 0.05.
    """

    n_trees: int = 100
    contamination: float | Literal["auto"] = "auto"
    random_state: Any = None

    def _fit_model(self, key: jax.Array, x: np.ndarray, **settings: Any) -> rf.Detector:
        share = settings.pop("contamination")
        share = _AUTO_CONTAMINATION if share == "auto" else share
        check_scalar(share, "contamination", numbers.Real, min_val=0, max_val=0.5)
        detector, weights = rf.fit_detector(key, x, **settings), settings["weights"]
        scores = np.array(rf.anomaly_score(detector, x), float)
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
