"""What one conditional learns from: its rows, its folds, and what it reads of the other columns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns import network
from jaxrfde._columns.conditional import Guide, Reading
from jaxrfde._columns.inputs import RANK, TRAITS, VALUE, Inputs, evidence
from jaxrfde._columns.reading import best_inputs, best_tree_inputs, find_fences
from jaxrfde._core.arrays import product
from jaxrfde._core.programs import program
from jaxrfde._data.folds import hold_out
from jaxrfde._data.thinning import thin
from jaxrfde._triangular.batches import Batches, make_batches

BLOCK = 2048  # rows that are scored or drawn at once
SURVEY_ROWS = 4096
LIGHT = 2**22  # numbers; a program that handles fewer is quicker to run than to optimise


class Table(NamedTuple):
    """What all the conditionals share. Columns, rows and inputs are padded."""

    traits: Array  # (TRAITS · d, n)
    weights: Array
    folds: Array
    least_share: Array  # of the folds, to hold out
    is_held: Array | None  # the caller's validation rows
    inputs: Inputs
    offsets: Array  # (2, d)
    steps: Array  # of the columns' values
    may_fence: Array  # (d,)
    edges: Array  # (d, 2), of the numbers
    is_pulled_in: Array  # (d, n): whether a value was moved to an edge


class Sizes(NamedTuple):
    """Static."""

    inputs: int
    width: int
    lengths: tuple[float, ...]  # of each network's training, as shares of the task's steps
    networks: int  # the best so many are kept
    guides: int  # networks for the mean, each with a fold of its own
    refits: bool  # whether those are fitted again at the end, on all the rows
    layers: int  # at most
    depth: int
    tree_rows: int


class Task(NamedTuple):
    key: Array
    number: Array  # among the tasks that share its key
    column: Array
    is_known: Array  # (d,): what it may read
    is_hideable: Array  # (d,): which of those are hidden at random
    turn: Array  # where its held-out fold begins
    steps: Array  # of each network's training
    guide_steps: Array


class Lesson(NamedTuple):
    reading: Reading
    inputs: Array  # (n, inputs); by rows, so that a batch touches little memory
    training: Array  # weights
    batches: Batches
    uniform: Array  # from which the first weights come
    variance: Array  # the sum of the inputs'
    hideable: Array  # each input's column, or -1
    tree_rows: tuple[Array, ...]  # indices, and weights to train on and to stop on
    tree_odds: Array
    key: Array


@program("sizes", light_below=LIGHT, level=1)
def make_lesson(table: Table, task: Task, *, sizes: Sizes) -> Lesson:
    dtype, j = table.weights.dtype, task.column
    training, held_out = hold_out(
        table.weights, table.folds, task.turn, table.is_held, table.least_share
    )
    picked, shares = thin(training, SURVEY_ROWS, task.turn)
    some = table.traits[:, picked]
    strength = evidence(table.inputs.read(some), some[TRAITS * j + RANK], shares)
    inputs = best_inputs(table.inputs, strength, task.is_known, sizes.inputs)
    tree_inputs, tree_odds = best_tree_inputs(table.inputs, strength, task.is_known)
    offsets = (table.offsets - table.offsets[:, j, None]).sum(0)
    may_fence = task.is_known & table.may_fence & table.may_fence[j]
    true_values = jnp.where(table.is_pulled_in, jnp.nan, table.traits[VALUE::TRAITS])
    fences = find_fences(true_values, j, table.weights, may_fence, offsets, table.steps[j])
    guide = Guide(jnp.zeros((2, sizes.inputs), dtype), jnp.array([1, np.pi / 3**0.5], dtype))
    reading = Reading(inputs, tree_inputs, fences, guide)
    variance = 2 + product(reading.plain_inputs(some) ** 2, shares / shares.sum()).sum()

    key = jax.random.fold_in(task.key, task.number)
    shape = network.network_shape(sizes.inputs, sizes.width, sizes.width)
    uniform = jax.random.uniform(key, (max(len(sizes.lengths), sizes.guides), *shape), dtype)
    batches = make_batches((uniform[0, -1, 0, 0] * 2.0**31).astype(jnp.uint32), training, held_out)
    picked, weights = thin(table.weights, sizes.tree_rows, task.turn)
    weights /= weights.mean(where=weights > 0)
    tree_rows = picked, *(jnp.where(part[picked] > 0, weights, 0) for part in (training, held_out))
    hideable = jnp.where(task.is_hideable[inputs.column] & (inputs.gain != 0), inputs.column, -1)
    values = reading.plain_inputs(table.traits).T
    return Lesson(
        reading, values, training, batches, uniform, variance, hideable, tree_rows, tree_odds, key
    )
