"""Fits a number's mean by squared error, which learns it far sooner than a likelihood does."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._conditional import network, optimiser, trees
from jaxrfde._conditional.batches import make_batches
from jaxrfde._conditional.conditional import Mean, Parents, with_own_inputs
from jaxrfde._conditional.optimiser import Examples, Objective, Schedule
from jaxrfde._conditional.splitting import Trees, no_trees
from jaxrfde._conditional.task import Sizes, Task
from jaxrfde._core.arrays import mix, product
from jaxrfde._core.modes import xp
from jaxrfde._core.programs import each, program

_LEARNING_RATE = 0.03
_DECAY_ROWS = 30.0  # weight decay is this over the number of rows
_RANK_WEIGHT = 0.1  # of errors on the scale of ranks, beside those of the score


def fit_mean(task: Task, head: Any, weights: Array, sizes: Sizes) -> tuple[Mean, Array]:
    """Also returns what it adds to each row's regression, from the fold that left the row out."""
    parents, dtype = task.start.parents, weights.dtype
    targets, weights = head.regression_targets(task.rows.x, weights)
    examples, residuals, tree_inputs = _examples(parents, task.rows.features, targets)
    objective = Objective(_loss, sizes.inputs, 2)
    shares = weights / xp.maximum(weights.sum(), 1e-30)
    # These folds interleave, since the held-out rows take an interval of the same numbers.
    folds = xp.floor(task.folds * 64 % 1 * sizes.mean_folds)

    def train(i: Array) -> tuple[Array, Trees | None, Array]:
        seed, parts = mix(task.seed, 2**20 + i), (weights * (folds != i), weights * (folds == i))
        batches, steps = make_batches(*parts), xp.asarray(sizes.mean_steps, np.int32)
        start = network.random_network(seed, sizes.inputs, 2, sizes.width, task.start.variance)
        decay = xp.minimum(_DECAY_ROWS / batches.n_training, 0.3)
        rate, decay = _LEARNING_RATE * task.tuning.learning_rate, decay * task.tuning.regularisation
        schedule = Schedule(seed, steps, rate, decay, 0 * decay)
        best = optimiser.train(
            objective, Examples(examples, None, batches), start, schedule
        ).network
        best, added = _in_own_units(best, parents.mean.spread, examples)
        if not sizes.layers:
            return best, None, added
        unit = xp.sqrt((shares * (residuals - added)[0] ** 2).sum() + 1e-12)
        misses, empty = (residuals - added) / unit, no_trees(sizes.layers, sizes.depth, 0, unit)
        data = seed, tree_inputs, task.start.tree_odds, parts[0], unit
        grown = trees.grow(trees.grow_shifter, empty, xp.clip(misses, -10, 10), data, parts[1])
        return best, grown, added + trees.shift(grown, tree_inputs)

    networks, shifters, added = each(train, sizes.mean_folds, 512 * sizes.width**2)
    is_own = folds == np.arange(sizes.mean_folds)[:, None, None]
    added = xp.where(weights > 0, (added * is_own).sum(0), added.mean(0))
    luck = xp.exp(-(weights > 0).sum(dtype=dtype) / 4)  # of a small error on a handful of rows
    spread = xp.sqrt((shares * (residuals - added) ** 2).sum(1) + luck + 1e-8)
    return Mean(parents.mean.slopes, spread, networks, shifters), added


@program(is_light=True)
def _examples(parents: Parents, features: Array, targets: Array) -> tuple[Array, Array, Array]:
    """Also returns the regression's residuals, and what trees read."""
    inputs = with_own_inputs(parents.inputs.read(features))
    linear = product(parents.mean.slopes, inputs)
    examples = jnp.vstack([inputs, (targets - linear) / parents.mean.spread[:, None]]).T
    return examples, targets - linear, parents.for_trees(features, linear)


def _loss(outputs: Array, targets: Array, _: None) -> Array:
    """The squared error, until that is so large that an outlier would decide the fit."""
    squares = (outputs[0] - targets[0]) ** 2 + _RANK_WEIGHT * (outputs[1] - targets[1]) ** 2
    return 2 * squares / (1 + jnp.sqrt(1 + squares / 4))


@program(is_light=True)
def _in_own_units(weights: Array, spread: Array, examples: Array) -> tuple[Array, Array]:
    """The network, no longer in units of the spread, and its outputs."""
    weights = weights.at[-1, :2].multiply(spread[:, None])
    return weights, network.run(weights, examples[:, :-2].T, 2)
