"""Fits one column's conditional: what it reads, then its networks, and then its trees."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns import network, questions, trees
from jaxrfde._columns.boosting import boost
from jaxrfde._columns.conditional import Conditional, Reading, outputs_of, prediction_inputs
from jaxrfde._columns.guiding import fit_guide
from jaxrfde._columns.head import Head, log_gap_or_not
from jaxrfde._columns.inputs import OWN_INPUTS, Inputs
from jaxrfde._columns.lesson import (
    BLOCK,
    LIGHT,
    SURVEY_ROWS,
    Lesson,
    Sizes,
    Table,
    Task,
    make_lesson,
)
from jaxrfde._columns.splitting import Trees, no_trees
from jaxrfde._columns.trends import Trend, fit_trend
from jaxrfde._core.arrays import scramble, take
from jaxrfde._core.batches import in_blocks
from jaxrfde._core.programs import array_module, between_programs, each, program, repeat, to_device
from jaxrfde._data.thinning import thin
from jaxrfde._triangular import optimiser
from jaxrfde._triangular.optimiser import Pace, Progress

_LEARNING_RATE = 0.035
_DECAY_ROWS = 150.0  # weight decay is this over the number of rows
_LEAST_DECAY = 0.03


def fit_conditional(
    table: Table, head: Head, x: Array, task: Task, sizes: Sizes, filler_folds: int
) -> Conditional:
    """`x` is the column's values.

    With `filler_folds` it is a filler, which has a network for each of so many held-out folds. It
    has no guide and no trees, since what it knows will vary.
    """
    is_filler = filler_folds > 0
    plain, is_guided = make_lesson(table, task, sizes=sizes), head.has_scales and not is_filler
    guide_from = lambda weights: fit_guide(plain, table, head, x, weights, task.guide_steps, sizes)
    lesson, prediction = plain, array_module().zeros((2, len(x)), x.dtype)
    if is_guided:
        # Held-out rows stay out of all its folds. Otherwise the density could recover a value from
        # its neighbours' predictions, and they would not show that up.
        guide, prediction = guide_from(plain.training)
        reading = dataclasses.replace(plain.reading, guide=guide)
        lesson = plain._replace(reading=reading, inputs=_with_prediction(plain.inputs, prediction))
    cells = _observe(
        head, x, lesson.reading, table.traits, prediction, table.weights, np.bool_(is_filler)
    )

    def train(lesson: Lesson, i: Array) -> tuple[Array, Array]:
        steps = (task.steps * array_module().asarray(sizes.lengths)[i]).astype(np.int32).clip(min=1)
        step = lambda progress: _advance(
            lesson, cells, head.prior, i, steps, progress, kind=type(head)
        )
        first = _untrained(lesson.uniform, outputs=len(head.prior))
        return repeat(lambda progress: progress.goes_on, step, first).best[:2]

    work = 64 * lesson.uniform.size
    if filler_folds > 1:
        on_fold = lambda i: _on_fold(lesson, table, task, sizes, i, filler_folds)
        networks = each(lambda i: train(on_fold(i), 0 * i)[0], filler_folds, work)
    else:
        networks, scores = each(lambda i: train(lesson, i), len(sizes.lengths), work)
        networks = networks[array_module().argsort(-scores, stable=True)[: sizes.networks]]
    room = no_trees(sizes.layers, sizes.depth, trees.PIECES, True, x.dtype)
    trend = _fit_trend(table, plain.reading.inputs, task.column) if head.has_scales else None
    reading = dataclasses.replace(lesson.reading, trend=trend)
    fitted = Conditional(between_programs(reading), networks, room)
    if sizes.layers and not is_filler:
        fitted = dataclasses.replace(fitted, trees=_grow_trees(fitted, table, head, x, lesson))
    if is_guided and sizes.refits and table.is_held is None:
        guide = dataclasses.replace(
            guide_from(table.weights)[0], spread=fitted.reading.guide.spread
        )
        reading = dataclasses.replace(fitted.reading, guide=between_programs(guide))
        fitted = dataclasses.replace(fitted, reading=reading)
    return fitted


def _on_fold(
    lesson: Lesson, table: Table, task: Task, sizes: Sizes, i: Array, count: int
) -> Lesson:
    """It reads the same inputs, but holds out other rows and starts from other weights."""
    numpy = array_module()
    turn = numpy.asarray((task.turn + i / count) % 1, np.float32)
    number = numpy.asarray(task.number + i * 2**24, np.int32)  # beyond every other task's
    other = make_lesson(table, task._replace(turn=turn, number=number), sizes=sizes)
    return lesson._replace(batches=other.batches, uniform=other.uniform)


def _grow_trees(fitted: Conditional, table: Table, head: Head, x: Array, lesson: Lesson) -> Trees:
    (picked, *weights), traits, x = between_programs((lesson.tree_rows, table.traits, x))
    weights = [array_module().where(x[picked] != x[picked], 0, part) for part in weights]
    own = to_device((fitted, head))
    place = lambda rows: questions.place(*own, rows[0].T, rows[1])[1:]
    places, inputs = in_blocks(place, (traits.T[picked], x[picked]), BLOCK)
    return boost(
        lesson.key,
        trees.grow_destructor,
        fitted.trees,
        places.T,
        inputs.T,
        lesson.tree_odds,
        *weights,
    )


@program(light_below=LIGHT, level=1)
def _fit_trend(table: Table, inputs: Inputs, j: Array) -> Trend:
    weights = table.weights if table.is_held is None else jnp.where(table.is_held, 0, table.weights)
    picked, shares = thin(weights, SURVEY_ROWS)
    return fit_trend(inputs, table.traits[:, picked], table.edges, j, shares)


@program()
def _with_prediction(inputs: Array, prediction: Array) -> Array:
    return inputs.at[:, 1:OWN_INPUTS].set(prediction_inputs(prediction).T)


@program(light_below=LIGHT)
def _observe(
    head: Head,
    x: Array,
    reading: Reading,
    traits: Array,
    prediction: Array,
    weights: Array,
    is_filler: Array,
) -> Any:
    context = reading.context(jnp.where(is_filler, jnp.nan, traits), prediction)
    return jnp.isnan(x), head.observe(x, context, weights)


@program("outputs", light_below=LIGHT)
def _untrained(uniform: Array, *, outputs: int) -> Progress:
    return optimiser.untrained(jnp.zeros_like(_with_outputs(uniform[0], outputs)))


def _with_outputs(blocks: Array, outputs: int) -> Array:
    return jnp.pad(blocks, ((0, (outputs - 1) // blocks.shape[-1]), (0, 0), (0, 0)))


@program("kind")
def _advance(
    lesson: Lesson,
    cells: Any,
    prior: Array,
    index: Array,
    steps: Array,
    progress: Progress,
    *,
    kind: type[Head],
) -> Progress:
    def log_probs(weights: Array, rows: Array, step: Array) -> Array:
        is_gap, own = jax.tree.map(lambda a: take(a.T, rows).T, cells)
        inputs = jnp.where(_is_hidden(rows, step, lesson.hideable), 0, take(lesson.inputs, rows))
        outputs = outputs_of(weights, inputs.T, prior, precision=None)[None]
        log_density = kind.log_density(outputs, own, lesson.reading.guide.spread)
        return log_gap_or_not(outputs, is_gap) + jnp.where(is_gap, 0, log_density)

    batches, uniform = lesson.batches, _with_outputs(lesson.uniform[index], len(prior))
    start = network.random_network(uniform, lesson.inputs.shape[1], lesson.variance)
    decay = jnp.clip(_DECAY_ROWS / batches.n_training, _LEAST_DECAY, 0.3)
    return optimiser.advance(
        progress,
        start,
        start,
        lambda weights, step: -log_probs(weights, batches.rows(step + index * steps), step).mean(),
        lambda weights: batches.held_out_mean(lambda rows: log_probs(weights, rows, jnp.int32(-1))),
        Pace(steps, jnp.asarray(_LEARNING_RATE, prior.dtype), decay, 1.5 / batches.n_held),
    )


def _is_hidden(rows: Array, step: Array, columns: Array) -> Array:
    """`(rows, inputs)`. Each row hides a random share of its columns, more often a small one."""
    seeds = scramble(rows.astype(jnp.uint32) + scramble(step.astype(jnp.uint32)))
    share = (scramble(seeds) >> 16) ** 2
    factors = scramble(columns.astype(jnp.uint32) + 1) | 1
    return (seeds[:, None] * factors < share[:, None]) & (columns >= 0)
