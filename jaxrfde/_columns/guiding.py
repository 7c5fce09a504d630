"""Fits a number's guide by squared error, which learns a mean far sooner than a likelihood does.

No training row's prediction has seen its own value, or the density would learn to trust it.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns import network
from jaxrfde._columns.conditional import (
    OWN_INPUTS,
    Conditional,
    Guide,
    prediction_inputs,
)
from jaxrfde._columns.lesson import (
    LIGHT,
    SURVEY_ROWS,
    Lesson,
    Table,
)
from jaxrfde._columns.numbers import Numbers
from jaxrfde._columns.reading import regress
from jaxrfde._core.arrays import product, take
from jaxrfde._core.programs import between_programs, each, program, repeat
from jaxrfde._data.thinning import thin
from jaxrfde._triangular import optimiser
from jaxrfde._triangular.batches import Batches, make_batches
from jaxrfde._triangular.optimiser import Pace, Progress

GUIDE_RATE, GUIDE_DECAY, RANK_WEIGHT = 0.03, 20.0, 0.1


def add_guide(
    lesson: Lesson, table: Table, head: Any, x: Array, steps: Array, count: int
) -> tuple[Lesson, Array]:
    """Also returns each row's prediction. There are `count` networks.

    Held-out rows stay out of all the folds. Otherwise the density could recover a row's value from
    its neighbours' predictions, and they would not show it up.
    """
    guide, prediction = fit_guide(lesson, table.folds, head, x, lesson.training, steps, count)
    reading = dataclasses.replace(lesson.reading, guide=guide)
    return lesson._replace(
        reading=reading, inputs=_with_prediction(lesson.inputs, prediction)
    ), prediction


def refit_guide(
    conditional: Conditional,
    lesson: Lesson,
    table: Table,
    head: Any,
    x: Array,
    steps: Array,
    count: int,
) -> Conditional:
    """On all the rows, which a small table can't spare. The density's spread stays as it was."""
    guide = fit_guide(lesson, table.folds, head, x, table.weights, steps, count)[0]
    guide = between_programs(dataclasses.replace(guide, spread=conditional.reading.guide.spread))
    return dataclasses.replace(
        conditional, reading=dataclasses.replace(conditional.reading, guide=guide)
    )


def fit_guide(
    lesson: Lesson, folds: Array, head: Any, x: Array, weights: Array, steps: Array, count: int
) -> tuple[Guide, Array]:
    targets, weights = _targets(head, x, weights)
    guide, prediction = _regress(lesson.inputs, targets, weights)
    if not count:
        return guide, prediction

    def train(i: Array) -> tuple[Array, Array]:
        fold = _fold(lesson, guide, targets, weights, folds, i, np.int32(count))
        step = lambda progress: _advance(lesson.inputs, fold, steps, progress)
        best = repeat(lambda progress: progress.goes_on, step, fold.untrained).best.network
        return _predict(best, lesson.inputs, guide.spread)

    networks, predictions = each(train, count, 64 * lesson.uniform.size)
    return _cross_fit(guide, networks, predictions, lesson.inputs, targets, weights, folds)


class _Fold(NamedTuple):
    residuals: Array  # (n, 2), of the regression, in its spreads
    batches: Batches
    start: Array
    untrained: Progress


@program(light_below=LIGHT)
def _targets(head: Numbers, x: Array, weights: Array) -> tuple[Array, Array]:
    return head.regression_targets(x, weights)


@program(light_below=LIGHT, level=1)
def _regress(inputs: Array, targets: Array, weights: Array) -> tuple[Guide, Array]:
    picked, shares = thin(weights, SURVEY_ROWS)
    slopes, spread, left_out = regress(inputs[picked].T, targets[:, picked], shares)
    used = jnp.where(shares > 0, picked, len(inputs))
    return Guide(slopes, spread, None), product(inputs, slopes.T).T.at[:, used].set(
        left_out, mode="drop"
    )


@program()
def _with_prediction(inputs: Array, prediction: Array) -> Array:
    return inputs.at[:, 1:OWN_INPUTS].set(prediction_inputs(prediction).T)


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
    phase = (uniform[-1, 0, 0] * 2.0**31).astype(jnp.uint32)
    batches = make_batches(phase, jnp.where(is_held, 0, weights), jnp.where(is_held, weights, 0))
    start = network.random_network(uniform, lesson.inputs.shape[1], lesson.variance)
    residuals = (targets.T - product(lesson.inputs, guide.slopes.T)) / guide.spread
    return _Fold(residuals, batches, start, optimiser.untrained(jnp.zeros_like(start)))


@program()
def _advance(inputs: Array, fold: _Fold, steps: Array, progress: Progress) -> Progress:
    def errors(weights: Array, rows: Array) -> Array:
        """Squared, until they are so large that an outlier would decide the fit."""
        squares = (
            network.run(weights, take(inputs, rows).T, 2, None) - take(fold.residuals, rows).T
        ) ** 2
        squares = squares[0] + RANK_WEIGHT * squares[1]
        return 2 * squares / (1 + jnp.sqrt(1 + squares / 4))

    batches, dtype = fold.batches, inputs.dtype
    pace = Pace(
        steps,
        jnp.asarray(GUIDE_RATE, dtype),
        jnp.minimum(GUIDE_DECAY / batches.n_training, 0.3),
        1.5 / batches.n_held,
    )
    loss = lambda weights, step: errors(weights, batches.rows(step)).mean()
    score = lambda weights: (
        -jnp.log(batches.held_out_mean(lambda rows: errors(weights, rows)) + 1e-12) / 2
    )
    return optimiser.advance(progress, fold.start, fold.start, loss, score, pace)


@program(light_below=LIGHT, level=1)
def _predict(weights: Array, inputs: Array, spread: Array) -> tuple[Array, Array]:
    """The network, in the units of the two scales, and its predictions."""
    weights = weights.at[-1, :2].multiply(spread[:, None])
    return weights, network.run(weights, inputs.T, 2)


@program(light_below=LIGHT)
def _cross_fit(
    guide: Guide,
    networks: Array,
    predictions: Array,
    inputs: Array,
    targets: Array,
    weights: Array,
    folds: Array,
) -> tuple[Guide, Array]:
    is_own = _is_in_fold(folds, jnp.arange(len(networks))[:, None, None], len(networks))
    added = jnp.where(weights > 0, jnp.where(is_own, predictions, 0).sum(0), predictions.mean(0))
    prediction, rows = (
        product(inputs, guide.slopes.T).T + added,
        (weights > 0).sum(dtype=weights.dtype),
    )
    variance = product((targets - prediction) ** 2, weights / jnp.maximum(weights.sum(), 1e-30))
    return Guide(guide.slopes, jnp.sqrt(variance + jnp.exp(-rows / 4) + 1e-8), networks), prediction
