"""Fast density estimation on tables, in JAX."""

from jaxrfde._forest.fit import fit_forest
from jaxrfde._forest.model import Forest, loo_log_prob
from jaxrfde._model import Model, log_prob, sample, truncate
from jaxrfde._partition import Partition, cell_bounds, random_partition

__all__ = [
    "Forest",
    "Model",
    "Partition",
    "cell_bounds",
    "fit_forest",
    "log_prob",
    "loo_log_prob",
    "random_partition",
    "sample",
    "truncate",
]
