"""Layer recipes for `fit_destructor`, and the small destructors from which to build your own."""

from jaxrfde._chains.triangular import triangular
from jaxrfde._destructor.layers.histogram import column_cdfs
from jaxrfde._destructor.layers.mixture import spherical_mixture
from jaxrfde._destructor.layers.recipes import (
    boosted_tree,
    density_tree,
    gaussian_mixture,
    random_linear,
    random_tree,
)
from jaxrfde._destructor.layers.rotation import rotation
from jaxrfde._destructor.recipe import Recipe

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
