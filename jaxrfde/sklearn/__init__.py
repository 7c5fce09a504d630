"""Estimators that stand in for scikit-learn's `KernelDensity` and `IsolationForest`.

Parameters mean what they do in the function that each class wraps. The fitted pytree is `model_`.
"""

from jaxrfde._core.extras import needs_extra

with needs_extra("sklearn"):
    from jaxrfde.sklearn._densities import DensityEstimator, DestructorDensity, ForestDensity
    from jaxrfde.sklearn._outliers import OutlierDetector

__all__ = ["DensityEstimator", "DestructorDensity", "ForestDensity", "OutlierDetector"]
