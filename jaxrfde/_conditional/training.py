"""Trains one column's networks: any for its mean, and then those of its distribution."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxrfde._conditional import network, optimiser
from jaxrfde._conditional.batches import make_batches
from jaxrfde._conditional.conditional import Conditional, Parents
from jaxrfde._conditional.examples import Constants, Corrections, lay_out, loss_of
from jaxrfde._conditional.head import Head
from jaxrfde._conditional.means import fit_mean
from jaxrfde._conditional.optimiser import Candidate, Examples, Objective, Schedule, Stream
from jaxrfde._conditional.resuming import resume
from jaxrfde._conditional.task import Rows, Sizes, Task, Tuning
from jaxrfde._core.arrays import mix, numpy_of
from jaxrfde._core.programs import each

LEARNING_RATE = 0.035
FEW_ROWS = 500
_DECAY_ROWS = 150.0  # weight decay is this over the number of rows
_LEAST_DECAY = 0.03
_SHARP_STEPS = 3  # times as many, and with no decay or noise, for a category with sharp borders
_INPUT_NOISE = 1.7  # with few rows, inputs are scaled by up to so much, at random


class Trained(NamedTuple):
    conditional: Any  # without trees
    is_resumed: Any  # whether its networks went on from an earlier model's
    last_parents: Parents | None  # with a mean of all the rows, for when the trees are grown


def train_conditional(task: Task, head: Head, sizes: Sizes) -> Trained:
    """A column that formulas fix in every row has no weight, and is left as it starts."""
    start, rows, last_parents = task.start, task.rows, None
    # No training row's prediction has seen its own value, or the density would learn to trust it.
    parents, corrections = start.parents, (start.rows, start.corrections)
    if sizes.mean_folds and head.is_number:
        # Held-out rows stay out of all its folds. Otherwise the density could recover a value from
        # its neighbours' predictions, and they would not show that up.
        mean, added = fit_mean(task, head, rows.training, sizes)
        parents = dataclasses.replace(parents, mean=mean)
        corrections = np.arange(len(rows.x)), added
        if sizes.refits:
            last = fit_mean(task, head, rows.training + rows.held_out, sizes)[0]
            last = dataclasses.replace(last, spread=mean.spread)
            last_parents = dataclasses.replace(parents, mean=last)
    examples = _examples(rows, parents, head, corrections)
    objective = Objective(loss_of(type(head)), sizes.inputs, len(head.prior), sizes.forgets)

    def train(i: Array) -> tuple[Candidate, Any]:
        seed, n = mix(task.seed, i), examples.batches.n_training
        length = numpy_of(i).asarray(sizes.lengths, n.dtype)[i]
        schedule = _schedule(seed, task.steps * length, n, task.tuning, start.is_sharp)
        first = network.random_network(seed, *objective[1:3], sizes.width, start.variance)
        is_resumed, stream = np.False_, None
        if start.carried is not None:
            resumed = resume(objective, examples, start.carried, i, first, schedule)
            first, schedule, is_resumed = resumed
        if task.chunk is not None:
            of_chunk = Partial(_chunk_examples, task.chunk, parents, head)
            stream = Stream(of_chunk, sizes.chunk_steps, sizes.is_in_step)
        return optimiser.train(examples, first, schedule, stream, objective=objective), is_resumed

    tried, is_resumed = each(train, len(sizes.lengths), 512 * sizes.width**2)
    networks = tried.network[tried.loss.argsort(stable=True)[: sizes.networks]]
    return Trained(Conditional(parents, networks, None), is_resumed.all(), last_parents)


def untrained(parents: Parents, outputs: int, sizes: Sizes) -> Conditional:
    """With the shapes that training would give to this stack of parents, if it fits no means."""
    gain, shape = parents.inputs.gain, network.shape_of(sizes.inputs, outputs, sizes.width)
    networks: Any = np.zeros((*gain.shape[:-1], sizes.networks, *shape), gain.dtype)
    return Conditional(parents, networks, None)


def _schedule(seed: Array, steps: Array, n: Array, tuning: Tuning, is_sharp: Any) -> Schedule:
    """For n rows."""
    speed, strength = tuning.learning_rate, tuning.regularisation * ~is_sharp
    steps = steps * (1 + is_sharp * steps.dtype.type(_SHARP_STEPS - 1))
    decay = strength * (_DECAY_ROWS / n).clip(_LEAST_DECAY, 0.3)
    noise = _INPUT_NOISE * (strength * (FEW_ROWS / n).clip(max=1)) ** 0.5
    steps = steps.clip(1).astype(np.int32) * (n > 0)
    return Schedule(seed, steps, speed * LEARNING_RATE, decay, noise)


def _examples(rows: Rows, parents: Parents, head: Head, corrections: Corrections) -> Examples:
    table, *weights = lay_out(rows, parents, head, corrections)
    constants = Constants(head.prior, parents.mean.spread, parents.echoes and parents.echoes.gain)
    return Examples(table, constants, make_batches(*weights))


def _chunk_examples(chunk: Partial, parents: Parents, head: Head, c: Array) -> Examples:
    return _examples(chunk(c), parents, head, None)
