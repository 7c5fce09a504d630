"""Fits one column's conditional: what it reads, then its networks, and then its trees."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns import network
from jaxrfde._columns.boosting import add_trees
from jaxrfde._columns.conditional import Conditional, Reading, outputs_of
from jaxrfde._columns.guiding import add_guide, refit_guide
from jaxrfde._columns.head import Head, log_gap_or_not
from jaxrfde._columns.lesson import LIGHT, Lesson, Sizes, Table, Task, make_lesson
from jaxrfde._columns.trees import Trees, no_trees
from jaxrfde._core.arrays import scramble, take
from jaxrfde._core.programs import array_module, between_programs, each, program, repeat
from jaxrfde._triangular import optimiser
from jaxrfde._triangular.optimiser import Pace, Progress

LEARNING_RATE = 0.035
DECAY_ROWS = 150.0  # weight decay is this over the number of rows


def fit_conditional(
    table: Table, head: Head, x: Array, task: Task, sizes: Sizes, is_filler: bool
) -> Conditional:
    """`x` is the column's values. A filler has networks alone, since what it knows will vary."""
    numpy, plain = array_module(), make_lesson(table, task, sizes=sizes)
    lesson, prediction = plain, numpy.zeros((2, len(x)), x.dtype)
    if head.has_scales and not is_filler:
        lesson, prediction = add_guide(lesson, table, head, x, task.guide_steps, sizes.guides)
    cells = _observe(
        head, x, lesson.reading, table.traits, prediction, table.weights, np.bool_(is_filler)
    )

    def train(i: Array) -> Array:
        step = lambda progress: _advance(
            lesson, cells, head.prior, i, task.steps, progress, kind=type(head)
        )
        first = _untrained(lesson.uniform, outputs=len(head.prior))
        return repeat(lambda progress: progress.goes_on, step, first).best.network

    networks = each(train, sizes.networks, 64 * lesson.uniform.size)
    empty = Trees(no_trees(max(sizes.layers, 1), sizes.depth, x.dtype), numpy.int32(0))
    conditional = Conditional(between_programs(lesson.reading), networks, empty)
    if sizes.layers and not is_filler:
        conditional = add_trees(conditional, table, head, x, lesson, sizes)
    if sizes.refits and head.has_scales and table.is_held is None:
        return refit_guide(conditional, plain, table, head, x, task.guide_steps, sizes.guides)
    return conditional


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
    decay = jnp.minimum(DECAY_ROWS / batches.n_training, 0.3)
    return optimiser.advance(
        progress,
        start,
        start,
        lambda weights, step: -log_probs(weights, batches.rows(step + index * steps), step).mean(),
        lambda weights: batches.held_out_mean(lambda rows: log_probs(weights, rows, jnp.int32(-1))),
        Pace(steps, jnp.asarray(LEARNING_RATE, prior.dtype), decay, 1.5 / batches.n_held),
    )


def _is_hidden(rows: Array, step: Array, columns: Array) -> Array:
    """`(rows, inputs)`. Each row hides a random share of its columns, more often a small one."""
    seeds = scramble(rows.astype(jnp.uint32) + scramble(step.astype(jnp.uint32)))
    share = (scramble(seeds) >> 16) ** 2
    factors = scramble(columns.astype(jnp.uint32) + 1) | 1
    return (seeds[:, None] * factors < share[:, None]) & (columns >= 0)
