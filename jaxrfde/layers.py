"""Layer recipes for `fit_destructor`, and the small destructors from which to build your own."""

from jaxrfde._destructor.histogram import column_cdfs
from jaxrfde._destructor.mixture import spherical_mixture
from jaxrfde._destructor.recipe import Recipe
from jaxrfde._destructor.recipes import (
    boosted_tree,
    density_tree,
    gaussian_mixture,
    random_linear,
    random_tree,
    triangular,
)
from jaxrfde._destructor.rotation import rotation

__all__ = [
    "Recipe",
    "boosted_tree",
    "column_cdfs",
    "density_tree",
    "gaussian_mixture",
    "random_linear",
    "random_tree",
    "rotation",
    "spherical_mixture",
    "triangular",
]
