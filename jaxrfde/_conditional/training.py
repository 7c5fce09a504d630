"""Fits one column's conditional: any networks for its mean, its networks, and then its trees."""

import dataclasses
import functools

import numpy as np
from jax import Array

from jaxrfde._conditional import network, optimiser, trees
from jaxrfde._conditional.batches import Batches
from jaxrfde._conditional.conditional import Conditional, Parents
from jaxrfde._conditional.examples import examples_of, loss_of, with_targets
from jaxrfde._conditional.head import Head
from jaxrfde._conditional.means import fit_mean
from jaxrfde._conditional.optimiser import Examples, Objective, Schedule
from jaxrfde._conditional.resuming import go_on, trees_still_serve
from jaxrfde._conditional.splitting import Trees, no_trees
from jaxrfde._conditional.task import Sizes, Task
from jaxrfde._core.arrays import mix, put, uniform
from jaxrfde._core.modes import is_dispatching, xp
from jaxrfde._core.programs import each, stacked, switch
from jaxrfde._data.thinning import thin

LEARNING_RATE = 0.035
_DECAY_ROWS = 150.0  # weight decay is this over the number of rows
_LEAST_DECAY = 0.03
_FEW_ROWS = 500
_NOISE = 1.7  # with few rows, inputs are scaled by up to so much, at random


def fit_conditional(task: Task, head: Head, sizes: Sizes) -> Conditional:
    """A column that formulas fix in every row has no weight, and is left as it starts."""
    if is_dispatching() and not task.rows.training.any():
        return _untrained(task, head, sizes)
    parents = task.start.parents
    rows, targets = with_targets(task.rows, parents, head, is_surveyed=True)
    task = task._replace(rows=rows)
    # No training row's prediction has seen its own value, or the density would learn to trust it.
    zeros = xp.zeros((2, len(rows.x)), rows.x.dtype)
    corrections = put(zeros, (slice(None), task.start.rows), task.start.corrections)
    if sizes.mean_folds and head.is_number:
        # Held-out rows stay out of all its folds. Otherwise the density could recover a value from
        # its neighbours' predictions, and they would not show that up.
        mean, corrections = fit_mean(task, head, rows.training, sizes)
        parents = dataclasses.replace(parents, mean=mean)
    examples = examples_of(rows, targets, corrections, parents, head)
    networks, is_carried = _train_networks(task, examples, parents, head, sizes)
    fitted = Conditional(parents, networks, None)
    if sizes.layers:
        fitted = _with_trees(fitted, task, head, sizes, examples.batches, is_carried)
    if sizes.refits and head.is_number:
        mean = fit_mean(task, head, rows.training + rows.held_out, sizes)[0]
        mean = dataclasses.replace(mean, spread=parents.mean.spread)
        fitted = dataclasses.replace(fitted, parents=dataclasses.replace(parents, mean=mean))
    return fitted


def _train_networks(
    task: Task, examples: Examples, parents: Parents, head: Head, sizes: Sizes
) -> tuple[Array, Array]:
    """The best few, and whether they went on from an earlier model's."""
    objective = Objective(loss_of(type(head)), sizes.inputs, len(head.prior), sizes.forgets)
    (speed, strength), n, dtype = task.tuning, examples.batches.n_training, task.rows.x.dtype
    decay = strength * xp.clip(_DECAY_ROWS / n, _LEAST_DECAY, 0.3)
    noise = _NOISE * (strength * xp.minimum(_FEW_ROWS / n, 1)) ** 0.5

    def chunk(c: Array) -> Examples:
        assert task.chunk is not None
        rows, targets = with_targets(task.chunk(c), parents, head, is_surveyed=False)
        return examples_of(rows, targets, xp.zeros((2, len(rows.x)), dtype), parents, head)

    def train(i: Array) -> tuple[optimiser.Candidate, Array]:
        seed, length = mix(task.seed, i), xp.asarray(sizes.lengths, dtype)[i]
        steps = xp.maximum(task.steps * length, 1).astype(np.int32)
        start = network.random_network(seed, *objective[1:3], sizes.width, task.start.variance)
        schedule = Schedule(seed, steps, speed * LEARNING_RATE, decay, noise)
        is_carried = xp.asarray(False)
        if (carried := task.start.carried) is not None:
            start, schedule, is_carried = go_on(objective, examples, carried, i, start, schedule)
        first = (seed >> 8).astype(np.int32)
        own = functools.lru_cache(1)(chunk) if is_dispatching() else chunk
        turn = lambda stretch, step: xp.minimum(stretch, step // sizes.chunk_steps)
        fresh = task.chunk and (lambda *when: own(first + turn(*when)))
        stops_early = not (fresh and sizes.is_in_step)
        return optimiser.train(objective, examples, start, schedule, fresh, stops_early), is_carried

    tried, is_carried = each(train, len(sizes.lengths), 512 * sizes.width**2)
    return tried.network[xp.argsort(tried.loss, stable=True)[: sizes.networks]], is_carried.all()


def _with_trees(
    fitted: Conditional, task: Task, head: Head, sizes: Sizes, batches: Batches, is_carried: Array
) -> Conditional:
    grow = lambda: dataclasses.replace(fitted, trees=_grow_trees(fitted, task, head, sizes))
    if (carried := task.start.carried) is None or carried.trees is None:
        return grow()
    old = dataclasses.replace(fitted, trees=carried.trees)
    is_kept = is_carried & trees_still_serve(old, task, head, batches)
    return switch(is_kept.astype(np.int32), [grow, lambda: old])


def _untrained(task: Task, head: Head, sizes: Sizes) -> Conditional:
    start, parents = task.start, task.start.parents
    blank = lambda outputs, count: xp.stack(
        [network.random_network(task.seed, sizes.inputs, outputs, sizes.width, start.variance)]
        * count
    )
    empty = lambda pieces: (
        no_trees(sizes.layers, sizes.depth, pieces, task.rows.x) if sizes.layers else None
    )
    if sizes.mean_folds and head.is_number:
        shifters = stacked([empty(0)] * sizes.mean_folds)
        mean = dataclasses.replace(
            parents.mean, networks=blank(2, sizes.mean_folds), shifters=shifters
        )
        parents = dataclasses.replace(parents, mean=mean)
    return Conditional(parents, blank(len(head.prior), sizes.networks), empty(trees.PIECES))


def rows_for_trees(seed: Array, training: Array, held_out: Array, most: int) -> tuple[Array, ...]:
    """Their indices, and their weights to train on and to stop on."""
    picked, weights = thin(training + held_out, most, uniform(seed, 0, training.dtype))
    weights = weights / weights.mean(where=weights > 0)
    return picked, weights * (training[picked] > 0), weights * (held_out[picked] > 0)


def _grow_trees(fitted: Conditional, task: Task, head: Head, sizes: Sizes) -> Trees:
    picked, *weights = rows_for_trees(
        task.seed, task.rows.training, task.rows.held_out, sizes.tree_rows
    )
    rows = task.rows.at(picked)
    x, law = rows.x, fitted.law(head, rows.features, rows.room)
    place, weights = law.place(x), [own * ~xp.isnan(x) for own in weights]
    luck = (
        trees.LUCK
        * sizes.forgets
        * xp.minimum(_FEW_ROWS * 3 / ((weights[0] > 0).sum(dtype=x.dtype) + 1), 1)
    )
    data = task.seed, law.tree_inputs, task.start.tree_odds, weights[0], luck
    empty = no_trees(sizes.layers, sizes.depth, trees.PIECES, x)
    return trees.grow(trees.grow_destructor, empty, xp.stack(place[:2]), data, weights[1])
