"""Fits one column's conditional: what it reads, then its networks, and then its trees."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns import network
from jaxrfde._columns.conditional import Conditional, Guide, Reading, outputs_of, with_prediction
from jaxrfde._columns.head import Head, log_gap_or_not
from jaxrfde._columns.inputs import RANK, TRAITS, Inputs, evidence
from jaxrfde._columns.reading import best_inputs, best_tree_inputs, find_fences, regress
from jaxrfde._columns.trees import Tree, Trees, grow_tree, no_trees
from jaxrfde._core.arrays import product, scramble, take
from jaxrfde._core.batches import in_blocks
from jaxrfde._core.programs import array_module, between_programs, each, program, repeat
from jaxrfde._data.folds import hold_out
from jaxrfde._data.thinning import thin
from jaxrfde._destructor.stack import Search, add_layers, start_search
from jaxrfde._triangular import optimiser
from jaxrfde._triangular.batches import Batches, make_batches
from jaxrfde._triangular.optimiser import Pace, Progress

BLOCK = 2048  # rows that are scored or drawn at once
SURVEY_ROWS = 4096
LIGHT = 2**22
LEARNING_RATE = 0.035
DECAY_ROWS = 150.0  # weight decay is this over the number of rows
TREE_RATE = 0.2
PATIENCE = 12
LAYER_COST = 5e-5  # nats a row that a layer must gain to be worth its time and its bytes
_LAYERS_AT_ONCE = 16  # between which a fit can be interrupted


class Table(NamedTuple):
    """What all the conditionals share. Columns, rows and inputs are padded."""

    traits: Array  # (TRAITS · d, n)
    weights: Array
    folds: Array
    is_held: Array | None  # the caller's validation rows
    inputs: Inputs
    offsets: Array  # (2, d)
    steps: Array  # of the columns' values
    may_fence: Array  # (d,)


class Sizes(NamedTuple):
    """Static."""

    inputs: int
    width: int
    networks: int
    layers: int  # at most
    depth: int
    tree_rows: int


class Task(NamedTuple):
    key: Array
    index: Array  # of the task among those of its key
    column: Array
    is_known: Array  # (d,): what it may read
    is_hideable: Array  # (d,): which of those are hidden at random
    turn: Array  # where its held-out fold begins
    steps: Array  # of each network's training


class _Start(NamedTuple):
    reading: Reading
    inputs: Array  # (n, inputs); by rows, so that a batch touches little memory
    training: Array  # weights
    batches: Batches
    uniform: Array  # from which the first weights come
    variance: Array  # the sum of the inputs'
    hideable: Array  # each input's column, or -1
    tree_rows: tuple[Array, Array, Array]  # indices, and weights to train on and to stop on
    tree_odds: Array
    key: Array


def fit_conditional(
    table: Table, head: Head, x: Array, task: Task, sizes: Sizes, is_filler: bool
) -> Conditional:
    """`x` is the column's values. A filler has networks alone, since what it knows will vary."""
    start = _start(table, task, sizes=sizes)
    if head.has_scales and not is_filler:
        start, prediction = _guide(start, *_targets(head, x, start.training))
    else:
        prediction = array_module().zeros((2, len(x)), x.dtype)
    observed = _observe(
        head, x, start.reading, table.traits, prediction, table.weights, np.bool_(is_filler)
    )

    def train(i: Array) -> Array:
        lesson = (
            start.inputs,
            observed,
            head.prior,
            start.reading.guide.spread,
            start.variance,
            start.hideable,
        )
        step = lambda progress: _advance(
            *lesson, start.batches, start.uniform, i, task.steps, progress, kind=type(head)
        )
        return repeat(
            lambda progress: progress.goes_on,
            step,
            _untrained(start.uniform, outputs=len(head.prior)),
        ).best.network

    networks = each(train, sizes.networks, 64 * start.uniform.size)
    empty = Trees(no_trees(max(sizes.layers, 1), sizes.depth, x.dtype), array_module().int32(0))
    conditional = Conditional(between_programs(start.reading), networks, empty)
    return (
        _with_trees(conditional, table, head, x, start, sizes)
        if sizes.layers and not is_filler
        else conditional
    )


@program("sizes", light_below=LIGHT, level=1)
def _start(table: Table, task: Task, *, sizes: Sizes) -> _Start:
    dtype, j = table.weights.dtype, task.column
    training, held_out = hold_out(table.weights, table.folds, task.turn, table.is_held)
    picked, shares = thin(training, SURVEY_ROWS, task.turn)
    some = table.traits[:, picked]
    strength = evidence(table.inputs.read(some), some[TRAITS * j + RANK], shares)
    inputs = best_inputs(table.inputs, strength, task.is_known, sizes.inputs)
    tree_inputs, tree_odds = best_tree_inputs(table.inputs, strength, task.is_known)
    offsets = (table.offsets - table.offsets[:, j, None]).sum(0)
    may_fence = task.is_known & table.may_fence & table.may_fence[j]
    fences = find_fences(table.traits, j, table.weights, may_fence, offsets, table.steps[j])
    guide = Guide(jnp.zeros((2, sizes.inputs), dtype), jnp.array([1, np.pi / 3**0.5], dtype), None)
    reading = Reading(inputs, tree_inputs, fences, guide)
    variance = 2 + product(reading.plain_inputs(some) ** 2, shares / shares.sum()).sum()

    key = jax.random.fold_in(task.key, task.index)
    shape = network.network_shape(sizes.inputs, sizes.width, sizes.width)
    uniform = jax.random.uniform(key, (sizes.networks, *shape), dtype)
    batches = make_batches((uniform[0, -1, 0, 0] * 2.0**31).astype(jnp.uint32), training, held_out)
    picked, weights = thin(table.weights, sizes.tree_rows, task.turn)
    weights /= weights.mean(where=weights > 0)
    tree_rows = picked, *(jnp.where(part[picked] > 0, weights, 0) for part in (training, held_out))
    hideable = jnp.where(task.is_hideable[inputs.column] & (inputs.gain != 0), inputs.column, -1)
    values = reading.plain_inputs(table.traits).T
    return _Start(
        reading, values, training, batches, uniform, variance, hideable, tree_rows, tree_odds, key
    )


@program(light_below=LIGHT)
def _targets(head: Any, x: Array, weights: Array) -> tuple[Array, Array]:
    return head.regression_targets(x, weights)


def _guide(start: _Start, targets: Array, weights: Array) -> tuple[_Start, Array]:
    guide, inputs, prediction = _regress(start.inputs, targets, weights)
    return start._replace(
        reading=dataclasses.replace(start.reading, guide=guide), inputs=inputs
    ), prediction


@program(light_below=LIGHT, level=1)
def _regress(inputs: Array, targets: Array, weights: Array) -> tuple[Guide, Array, Array]:
    """No row's prediction has seen its own value, or the networks would learn to trust it."""
    picked, shares = thin(weights, SURVEY_ROWS)
    slopes, spread, left_out = regress(inputs[picked].T, targets[:, picked], shares)
    used = jnp.where(shares > 0, picked, len(inputs))
    prediction = product(slopes, inputs.T).at[:, used].set(left_out, mode="drop")
    return Guide(slopes, spread, None), with_prediction(inputs.T, prediction).T, prediction


@program(light_below=LIGHT)
def _observe(head: Head, x: Array, reading: Reading, traits: Array, prediction: Array, weights: Array, is_filler: Array) -> Any:
    context = reading.context(jnp.where(is_filler, jnp.nan, traits), prediction)
    return jnp.isnan(x), head.observe(x, context, weights)


@program("outputs", light_below=LIGHT)
def _untrained(uniform: Array, *, outputs: int) -> Progress:
    return optimiser.untrained(jnp.zeros_like(_with_outputs(uniform[0], outputs)))


def _with_outputs(blocks: Array, outputs: int) -> Array:
    return jnp.pad(blocks, ((0, (outputs - 1) // blocks.shape[-1]), (0, 0), (0, 0)))


@program("kind")
def _advance(
    inputs: Array,
    observed: Any,
    prior: Array,
    spread: Array,
    variance: Array,
    hideable: Array,
    batches: Batches,
    uniform: Array,
    index: Array,
    steps: Array,
    progress: Progress,
    *,
    kind: type[Head],
) -> Progress:
    def log_probs(weights: Array, rows: Array, step: Array) -> Array:
        is_gap, own = jax.tree.map(lambda a: take(a.T, rows).T, observed)
        outputs = outputs_of(
            weights,
            jnp.where(_is_hidden(rows, step, hideable), 0, take(inputs, rows)).T,
            prior,
            precision=None,
        )[None]
        return log_gap_or_not(outputs, is_gap) + jnp.where(
            is_gap, 0, kind.log_density(outputs, own, spread)
        )

    start = network.random_network(
        _with_outputs(uniform[index], len(prior)), inputs.shape[1], variance
    )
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


@program()
def place_rows(conditional: Conditional, head: Head, traits: Array, x: Array) -> tuple[Array, ...]:
    """Each row's log probability, its place, and what the trees read; with rows first."""
    law = conditional.law(head, traits)
    place, is_gap = law.place(x), jnp.isnan(x)
    log_prob = law.log_gap_or_not(is_gap) + jnp.where(is_gap, 0, place.log_density)
    return log_prob, jnp.stack([place.start, place.width], 1), law.tree_inputs.T


def _with_trees(
    conditional: Conditional, table: Table, head: Head, x: Array, start: _Start, sizes: Sizes
) -> Conditional:
    numpy = array_module()
    (picked, *weights), traits, x = between_programs((start.tree_rows, table.traits, x))
    weights = [numpy.where(numpy.isnan(x[picked]), 0, part) for part in weights]
    place = lambda rows: place_rows(conditional, head, rows[0].T, rows[1])[1:]
    places, inputs = in_blocks(place, (traits.T[picked], x[picked]), BLOCK)
    first = start_search(places.T, conditional.trees._layers, sizes.layers)
    inputs = jax.device_put(inputs.T)
    step = lambda state: _grow(start.key, state[0], inputs, start.tree_odds, *weights)
    search = between_programs(repeat(lambda state: state[1], step, (first, np.True_))[0])
    net_gains = search.gains - LAYER_COST * np.arange(sizes.layers + 1, dtype=x.dtype)
    trees = Trees(search.layers, numpy.asarray(numpy.nanargmax(net_gains), np.int32))
    return dataclasses.replace(conditional, trees=trees)


@program(light_below=2**18, level=1)
def _grow(
    key: Array, search: Search, inputs: Array, odds: Array, weights: Array, held_out: Array
) -> tuple[Search, Array]:
    """A few more layers, and whether the search goes on. A longer search earns more patience."""
    most, depth = len(search.gains) - 1, search.layers.depth
    rate, patience = jnp.asarray(TREE_RATE, inputs.dtype), PATIENCE + search.last_gain_at // 4

    def fit_layer(places: Array, index: Array) -> tuple[Tree, Array, Array]:
        return grow_tree(jax.random.fold_in(key, index), places, inputs, odds, weights, rate, depth)

    search = add_layers(
        search, fit_layer, held_out, jnp.minimum(search.tried + _LAYERS_AT_ONCE, most), patience
    )
    return search, (search.tried < most) & ~search.is_stale(patience)
