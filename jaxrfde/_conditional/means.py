"""Fits a number's mean by squared error, which learns it far sooner than a likelihood does."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._conditional import network, optimiser, trees
from jaxrfde._conditional.batches import make_batches
from jaxrfde._conditional.conditional import Mean, Parents, tree_inputs_of, with_base_inputs
from jaxrfde._conditional.numbers import Numbers
from jaxrfde._conditional.optimiser import Examples, Objective, Schedule
from jaxrfde._conditional.splitting import Trees, no_trees
from jaxrfde._conditional.task import Sizes, Task
from jaxrfde._core.arrays import mix, product
from jaxrfde._core.programs import SMALL, each, program

_LEARNING_RATE = 0.03
_DECAY_ROWS = 30.0  # weight decay is this over the number of rows
_RANK_WEIGHT = 0.1  # of errors on the scale of ranks, beside those of the score


class _Residuals(NamedTuple):
    """Of the regression, which each fold's network and trees then learn."""

    examples: Array
    values: Array  # (2, n)
    tree_inputs: Array
    weights: Array
    folds: Array


def fit_mean(task: Task, head: Any, weights: Array, sizes: Sizes) -> tuple[Mean, Array]:
    """Also returns what it adds to each row's regression, from the fold that left the row out."""
    start, mean = task.start, task.start.parents.mean
    arrays = start.parents, head, task.rows.x, task.rows.features, weights, task.folds
    residuals = _residuals(*arrays, folds=sizes.mean_folds)

    def of_fold(i: Array) -> tuple[Array, Trees | None, Array]:
        seed, is_held = mix(task.seed, 2**20 + i), residuals.folds == i
        training, held_out = residuals.weights * ~is_held, residuals.weights * is_held
        examples = Examples(residuals.examples, None, make_batches(training, held_out))
        n, (speed, strength) = examples.batches.n_training, task.tuning
        steps, decay = np.int32(sizes.mean_steps) * (n > 0), (_DECAY_ROWS / n).clip(max=0.3)
        schedule = Schedule(seed, steps, speed * _LEARNING_RATE, strength * decay, 0 * decay)
        first = network.random_network(seed, sizes.inputs, 2, sizes.width, start.variance)
        objective = Objective(_loss, sizes.inputs, 2)
        best = optimiser.train(examples, first, schedule, None, objective=objective).network
        arrays = seed, best, mean.spread, start.tree_odds, residuals, training, held_out
        return _add_trees(*arrays, layers=sizes.layers, depth=sizes.depth)

    networks, shifters, added = each(of_fold, sizes.mean_folds, 512 * sizes.width**2)
    spread, added = _out_of_fold(residuals, added)
    return Mean(mean.slopes, spread, networks, shifters), added


@program("folds", light_below=SMALL)
def _residuals(
    parents: Parents,
    head: Numbers,
    x: Array,
    features: Array,
    weights: Array,
    positions: Array,
    *,
    folds: int,
) -> _Residuals:
    targets, weights = head.regression_targets(x, weights)
    inputs = with_base_inputs(parents.read(features))
    linear = product(parents.mean.slopes, inputs)
    examples = jnp.vstack([inputs, (targets - linear) / parents.mean.spread[:, None]]).T
    tree_inputs = tree_inputs_of(parents.tree_inputs, features, linear[1])
    # These folds interleave, since the held-out rows take an interval of the same positions.
    fold = jnp.floor(positions * 64 % 1 * folds).astype(np.int32)
    return _Residuals(examples, targets - linear, tree_inputs, weights, fold)


@program("layers", "depth", light_below=SMALL)
def _add_trees(
    seed: Array,
    weights: Array,
    spread: Array,
    odds: Array,
    residuals: _Residuals,
    training: Array,
    held_out: Array,
    *,
    layers: int,
    depth: int,
) -> tuple[Array, Trees | None, Array]:
    """The network, no longer in units of the spread; trees for what it misses; and their sum."""
    weights = weights.at[-1, :2].multiply(spread[:, None])
    added = network.run(weights, residuals.examples[:, :-2].T, 2)
    if not layers:
        return weights, None, added
    misses = residuals.values - added
    unit = jnp.sqrt(_mean_square(misses[0], residuals.weights) + 1e-12)
    empty = no_trees(layers, depth, 0, unit)
    data = seed, residuals.tree_inputs, odds, training, unit
    grown = trees.grow(trees.grow_shifter, empty, jnp.clip(misses / unit, -10, 10), data, held_out)
    return weights, grown, added + trees.shift(grown, residuals.tree_inputs)


@program(light_below=SMALL)
def _out_of_fold(residuals: _Residuals, added: Array) -> tuple[Array, Array]:
    """The spread that is left, and what is added to each row."""
    weights, is_held = residuals.weights, residuals.folds == np.arange(len(added))[:, None, None]
    added = jnp.where(weights > 0, (added * is_held).sum(0), added.mean(0))
    luck = jnp.exp(-(weights > 0).sum(dtype=added.dtype) / 4)  # of a small error on a few rows
    return jnp.sqrt(_mean_square(residuals.values - added, weights) + luck + 1e-8), added


def _mean_square(values: Array, weights: Array) -> Array:
    return (weights / jnp.maximum(weights.sum(), 1e-30) * values**2).sum(-1)


def _loss(outputs: Array, targets: Array, _: None) -> Array:
    """The squared error, until that is so large that an outlier would decide the fit."""
    squares = (outputs[0] - targets[0]) ** 2 + _RANK_WEIGHT * (outputs[1] - targets[1]) ** 2
    return 2 * squares / (1 + jnp.sqrt(1 + squares / 4))
