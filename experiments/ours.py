"""The library's models in the form of the peers, and `fit` taken apart for its ablation."""

import dataclasses

import jax
import numpy as np

import jaxrfde as rf
from experiments.baselines.densities import Fitted

KEY = jax.random.key(0)
STAGES = ["Networks", "+ their trees"]


def fit(train: np.ndarray, valid: np.ndarray, effort: float = 1.0) -> Fitted:
    """The one call. It holds out its own rows, and never sees `valid`."""
    model = jax.block_until_ready(rf.fit(KEY, train, effort=effort))
    return _fitted(model)._replace(stages=(lambda x: _stages(model, x)) if effort == 1 else None)


def trees_alone(train: np.ndarray, valid: np.ndarray) -> Fitted:
    return _fitted(rf.fit_destructor(KEY, train[:50_000]))


def _fitted(model: rf.Model) -> Fitted:
    jax.block_until_ready(model)
    return Fitted(lambda x: rf.log_prob(model, x), lambda n: rf.sample(KEY, model, n))


def _stages(model: rf.Ensemble, x: np.ndarray) -> list[float]:
    """The mean log density at each of `STAGES`, which lack the layers across columns."""
    replace = dataclasses.replace
    with_trees = replace(model._chains, across=None)
    blocks = (
        replace(b, conditionals=replace(b.conditionals, trees=None)) for b in with_trees.blocks
    )
    stages = replace(with_trees, blocks=tuple(blocks)), with_trees
    return [float(rf.log_prob(replace(model, _chains=own), x).mean()) for own in stages]
