"""Fits a number's guide by squared error, which learns a mean far sooner than a likelihood does.

No training row's prediction has seen its own value, or the density would learn to trust it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns import network, trees
from jaxrfde._columns.boosting import boost
from jaxrfde._columns.conditional import Guide
from jaxrfde._columns.lesson import LIGHT, SURVEY_ROWS, Lesson, Sizes, Table
from jaxrfde._columns.regression import regress
from jaxrfde._columns.splitting import Trees, no_trees
from jaxrfde._core.arrays import product, take
from jaxrfde._core.programs import each, program, repeat
from jaxrfde._data.thinning import thin
from jaxrfde._triangular import optimiser
from jaxrfde._triangular.batches import Batches, make_batches
from jaxrfde._triangular.optimiser import Pace, Progress

_LEARNING_RATE = 0.03
_DECAY_ROWS = 30.0  # weight decay is this over the number of rows
_RANK_WEIGHT = 0.1  # of errors on the scale of ranks, beside those of the score


class _Fold(NamedTuple):
    residuals: Array  # (n, 2), of the regression, in its spreads
    weights: tuple[Array, Array]  # to train on, and to stop on
    batches: Batches
    start: Array
    untrained: Progress
    key: Array


def fit_guide(
    lesson: Lesson, table: Table, head: Any, x: Array, weights: Array, steps: Array, sizes: Sizes
) -> tuple[Guide, Array]:
    """Also returns each row's prediction."""
    targets, weights = _targets(head, x, weights)
    guide, prediction = _regress(lesson.inputs, targets, weights)
    if not sizes.guides:
        return guide, prediction

    def train(i: Array) -> tuple[Array, Trees | None, Array]:
        fold = _fold(lesson, guide, targets, weights, table.folds, i, np.int32(sizes.guides))
        step = lambda progress: _advance(lesson.inputs, fold, steps, progress)
        best = repeat(lambda progress: progress.goes_on, step, fold.untrained).best.network
        best, added, misses, unit, inputs = _after_network(best, lesson, guide, fold, table.traits)
        if not sizes.layers:
            return best, None, added
        room = no_trees(sizes.layers, sizes.depth, 2, False, x.dtype)
        grown = boost(
            fold.key, trees.grow_shifter, room, misses, inputs, lesson.tree_odds, *fold.weights
        )
        return best, *_after_trees(grown, unit, inputs, added)

    networks, shifters, predictions = each(train, sizes.guides, 64 * lesson.uniform.size)
    spread, prediction = _cross_fit(
        guide, predictions, lesson.inputs, targets, weights, table.folds
    )
    return Guide(guide.slopes, spread, networks, shifters), prediction


@program(light_below=LIGHT)
def _targets(head: Any, x: Array, weights: Array) -> tuple[Array, Array]:
    return head.regression_targets(x, weights)


@program(light_below=LIGHT, level=1)
def _regress(inputs: Array, targets: Array, weights: Array) -> tuple[Guide, Array]:
    picked, shares = thin(weights, SURVEY_ROWS)
    slopes, spread, left_out = regress(inputs[picked].T, targets[:, picked], shares)
    used = jnp.where(shares > 0, picked, len(inputs))
    return Guide(slopes, spread), product(inputs, slopes.T).T.at[:, used].set(left_out, mode="drop")


def _is_in_fold(folds: Array, i: Array, count: Array | int) -> Array:
    """Folds interleave, since the held-out rows take an interval of these numbers."""
    return jnp.floor(folds * 64 % 1 * count) == i


@program(light_below=LIGHT, level=1)
def _fold(
    lesson: Lesson,
    guide: Guide,
    targets: Array,
    weights: Array,
    folds: Array,
    i: Array,
    count: Array,
) -> _Fold:
    is_held, uniform = _is_in_fold(folds, i, count), lesson.uniform[i]
    parts = jnp.where(is_held, 0, weights), jnp.where(is_held, weights, 0)
    batches = make_batches((uniform[-1, 0, 0] * 2.0**31).astype(jnp.uint32), *parts)
    start = network.random_network(uniform, lesson.inputs.shape[1], lesson.variance)
    residuals = (targets.T - product(lesson.inputs, guide.slopes.T)) / guide.spread
    untrained, key = (
        optimiser.untrained(jnp.zeros_like(start)),
        jax.random.fold_in(lesson.key, 2**20 + i),
    )
    return _Fold(residuals, parts, batches, start, untrained, key)


@program()
def _advance(inputs: Array, fold: _Fold, steps: Array, progress: Progress) -> Progress:
    def errors(weights: Array, rows: Array) -> Array:
        """Squared, until they are so large that an outlier would decide the fit."""
        misses = network.run(weights, take(inputs, rows).T, 2, None) - take(fold.residuals, rows).T
        squares = misses[0] ** 2 + _RANK_WEIGHT * misses[1] ** 2
        return 2 * squares / (1 + jnp.sqrt(1 + squares / 4))

    batches, rate = fold.batches, jnp.asarray(_LEARNING_RATE, inputs.dtype)
    pace = Pace(
        steps, rate, jnp.minimum(_DECAY_ROWS / batches.n_training, 0.3), 1.5 / batches.n_held
    )
    loss = lambda weights, step: errors(weights, batches.rows(step)).mean()
    score = lambda weights: (
        -jnp.log(batches.held_out_mean(lambda rows: errors(weights, rows)) + 1e-12) / 2
    )
    return optimiser.advance(progress, fold.start, fold.start, loss, score, pace)


@program(light_below=LIGHT, level=1)
def _after_network(
    weights: Array, lesson: Lesson, guide: Guide, fold: _Fold, traits: Array
) -> tuple[Array, ...]:
    """The network in the scales' units; its outputs; its misses and their unit; trees' inputs."""
    weights = weights.at[-1, :2].multiply(guide.spread[:, None])
    added = network.run(weights, lesson.inputs.T, 2)
    misses, shares = (fold.residuals * guide.spread).T - added, jnp.add(*fold.weights)
    unit = jnp.sqrt(product(misses[0] ** 2, shares) / (shares.sum() + 1e-30) + 1e-12)
    inputs = lesson.reading.for_trees(traits, product(lesson.inputs, guide.slopes.T).T)
    return weights, added, jnp.clip(misses / unit, -10, 10), unit, inputs


@program(light_below=LIGHT, level=1)
def _after_trees(grown: Trees, unit: Array, inputs: Array, added: Array) -> tuple[Trees, Array]:
    layers = grown._layers
    grown = Trees(
        type(layers)(layers.feature, layers.threshold, layers.values * unit, None), grown._n_layers
    )
    return grown, added + trees.shift(grown, inputs)


@program(light_below=LIGHT)
def _cross_fit(
    guide: Guide, predictions: Array, inputs: Array, targets: Array, weights: Array, folds: Array
) -> tuple[Array, Array]:
    """The spread, and each row's prediction from the fold that left it out."""
    is_own = _is_in_fold(folds, jnp.arange(len(predictions))[:, None, None], len(predictions))
    added = jnp.where(weights > 0, jnp.where(is_own, predictions, 0).sum(0), predictions.mean(0))
    prediction, rows = (
        product(inputs, guide.slopes.T).T + added,
        (weights > 0).sum(dtype=weights.dtype),
    )
    variance = product((targets - prediction) ** 2, weights / jnp.maximum(weights.sum(), 1e-30))
    return jnp.sqrt(variance + jnp.exp(-rows / 4) + 1e-8), prediction
