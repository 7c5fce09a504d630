"""Densities, a detector, a regressor and an imputer, as scikit-learn's estimators.

Parameters mean what they do in the function that each class wraps. The fitted pytree is `model_`.
"""

from jaxrfde._core.extras import needs_extra

with needs_extra("sklearn"):
    from jaxrfde.sklearn._densities import DensityEstimator, DestructorDensity, ForestDensity
    from jaxrfde.sklearn._imputer import Imputer
    from jaxrfde.sklearn._outliers import OutlierDetector
    from jaxrfde.sklearn._regressor import DistributionRegressor

__all__ = [
    "DensityEstimator",
    "DestructorDensity",
    "DistributionRegressor",
    "ForestDensity",
    "Imputer",
    "OutlierDetector",
]
