"""Fast density estimation on tables, in JAX."""

from jaxrfde import layers
from jaxrfde._chains.entry import fit
from jaxrfde._chains.model import Ensemble
from jaxrfde._core.model import Model, log_prob, sample, truncate
from jaxrfde._destructor.base import Destructor, compose, forward, inverse
from jaxrfde._destructor.deep import DeepDestructor, fit_destructor
from jaxrfde._destructor.layers.tree import tree_destructor
from jaxrfde._detector.model import Detector, anomaly_pvalue, anomaly_score, fit_detector
from jaxrfde._forest.fit import fit_forest
from jaxrfde._forest.model import Forest, loo_log_prob
from jaxrfde._forest.partition import Partition, cell_bounds, random_partition
from jaxrfde._forest.streams import merge, update
from jaxrfde._questions.conditionals import (
    conditional_log_prob,
    conditional_sample,
    impute,
    marginal_log_prob,
)
from jaxrfde._questions.quantiles import cdf, mean, quantile
from jaxrfde._storage.archive import load, save

__all__ = [
    "DeepDestructor",
    "Destructor",
    "Detector",
    "Ensemble",
    "Forest",
    "Model",
    "Partition",
    "anomaly_pvalue",
    "anomaly_score",
    "cdf",
    "cell_bounds",
    "compose",
    "conditional_log_prob",
    "conditional_sample",
    "fit",
    "fit_destructor",
    "fit_detector",
    "fit_forest",
    "forward",
    "impute",
    "inverse",
    "layers",
    "load",
    "log_prob",
    "loo_log_prob",
    "marginal_log_prob",
    "mean",
    "merge",
    "quantile",
    "random_partition",
    "sample",
    "save",
    "tree_destructor",
    "truncate",
    "update",
]
