"""Fits one column's conditional: any networks for its mean, its networks, and then its trees."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._conditional import network, optimiser, trees
from jaxrfde._conditional.batches import Batches, make_batches
from jaxrfde._conditional.conditional import Conditional, Mean, Parents, with_own_inputs
from jaxrfde._conditional.echoes import ECHOES, raised
from jaxrfde._conditional.head import Context, Head, log_gap_or_not
from jaxrfde._conditional.means import fit_mean
from jaxrfde._conditional.optimiser import Examples, Objective, Schedule
from jaxrfde._conditional.splitting import Trees, no_trees
from jaxrfde._conditional.stages import BLOCK
from jaxrfde._conditional.task import Carried, Rows, Sizes, Task, is_mostly_old
from jaxrfde._core.arrays import mix, put, select, unfused, uniform
from jaxrfde._core.modes import is_dispatching, xp
from jaxrfde._core.programs import each, program, stacked, switch
from jaxrfde._data.thinning import thin

LEARNING_RATE = 0.035
_DECAY_ROWS = 150.0  # weight decay is this over the number of rows
_LEAST_DECAY = 0.03
_IN_CACHE = 256  # rows
_FEW_ROWS = 500
_NOISE = 1.7  # with few rows, inputs are scaled by up to so much, at random
# A carried network takes this share of the steps and of the rate, and more as more rows are new.
_CARRIED_STEPS, _CARRIED_RATE = 0.1, 0.3


def fit_conditional(task: Task, head: Head, sizes: Sizes) -> Conditional:
    """A column that formulas fix in every row has no weight, and is left as it starts."""
    if is_dispatching() and not task.rows.training.any():
        return _untrained(task, head, sizes)
    parents = task.start.parents
    rows, targets = _with_targets(task.rows, parents, head, is_surveyed=True)
    task = task._replace(rows=rows)
    # No training row's prediction has seen its own value, or the density would learn to trust it.
    zeros = xp.zeros((2, len(rows.x)), rows.x.dtype)
    corrections = put(zeros, (slice(None), task.start.rows), task.start.corrections)
    if sizes.mean_folds and head.is_number:
        # Held-out rows stay out of all its folds. Otherwise the density could recover a value from
        # its neighbours' predictions, and they would not show that up.
        mean, corrections = fit_mean(task, head, rows.training, sizes)
        parents = dataclasses.replace(parents, mean=mean)
    examples = _examples_of(rows, targets, corrections, parents, head)
    networks, is_carried = _train_networks(task, examples, parents, head, sizes)
    fitted = Conditional(parents, networks, None)
    if sizes.layers:
        own = _old_or_new_trees(fitted, task, head, sizes, examples.batches, is_carried)
        fitted = dataclasses.replace(fitted, trees=own)
    if sizes.refits and head.is_number:
        mean = fit_mean(task, head, rows.training + rows.held_out, sizes)[0]
        mean = dataclasses.replace(mean, spread=parents.mean.spread)
        fitted = dataclasses.replace(fitted, parents=dataclasses.replace(parents, mean=mean))
    return fitted


def _with_targets(
    rows: Rows, parents: Parents, head: Head, is_surveyed: bool
) -> tuple[Rows, Array]:
    x, (floor, ceiling) = rows.x, parents.inequalities.read(rows.features, rows.room)
    if head.is_number:  # a row that breaks a rule says nothing of those that keep it
        margin = head.step / 2 + 4 * np.finfo(x.dtype).eps * abs(x)  # pyright: ignore[reportAttributeAccessIssue]
        is_kept = ~((x < floor - margin) | (x > ceiling + margin))
        rows = rows._replace(training=rows.training * is_kept, held_out=rows.held_out * is_kept)
    context = Context(xp.zeros((2, len(x)), x.dtype), parents.mean.spread, floor, ceiling, None)
    return rows, head.targets(x, context, (rows.training + rows.held_out) * is_surveyed)


def _examples_of(
    rows: Rows, targets: Array, corrections: Array, parents: Parents, head: Head
) -> Examples:
    mean, echoes = Mean(parents.mean.slopes, parents.mean.spread), parents.echoes
    slots = echoes and echoes.slots(head, rows.features)
    arrays = rows.features, corrections, xp.isnan(rows.x), targets, slots
    constants = head.prior, mean.spread, echoes and echoes.gain
    batches = make_batches(rows.training, rows.held_out)
    count = (len(rows.x) - (rows.training + rows.held_out > 0)[::-1].argmax()).astype(np.int32)
    return Examples(_examples(parents.inputs, mean, arrays, count), constants, batches)


def _train_networks(
    task: Task, examples: Examples, parents: Parents, head: Head, sizes: Sizes
) -> tuple[Array, Array]:
    """The best few, and whether they went on from an earlier model's."""
    objective = Objective(_loss_of(type(head)), sizes.inputs, len(head.prior), sizes.forgets)
    (speed, strength), n, dtype = task.tuning, examples.batches.n_training, task.rows.x.dtype
    decay = strength * xp.clip(_DECAY_ROWS / n, _LEAST_DECAY, 0.3)
    noise = _NOISE * (strength * xp.minimum(_FEW_ROWS / n, 1)) ** 0.5

    def chunk(c: Array) -> Examples:
        assert task.chunk is not None
        rows, targets = _with_targets(task.chunk(c), parents, head, is_surveyed=False)
        return _examples_of(rows, targets, xp.zeros((2, len(rows.x)), dtype), parents, head)

    def train(i: Array) -> tuple[optimiser.Candidate, Array]:
        seed, length = mix(task.seed, i), xp.asarray(sizes.lengths, dtype)[i]
        steps = xp.maximum(task.steps * length, 1).astype(np.int32)
        start = network.random_network(seed, *objective[1:3], sizes.width, task.start.variance)
        schedule = Schedule(seed, steps, speed * LEARNING_RATE, decay, noise)
        is_carried = xp.asarray(False)
        if (carried := task.start.carried) is not None:
            start, schedule, is_carried = _go_on(objective, examples, carried, i, start, schedule)
        first = (seed >> 8).astype(np.int32)
        own = functools.lru_cache(1)(chunk) if is_dispatching() else chunk
        turn = lambda stretch, step: xp.minimum(stretch, step // sizes.chunk_steps)
        fresh = task.chunk and (lambda *when: own(first + turn(*when)))
        stops_early = not (fresh and sizes.is_in_step)
        return optimiser.train(objective, examples, start, schedule, fresh, stops_early), is_carried

    tried, is_carried = each(train, len(sizes.lengths), 512 * sizes.width**2)
    return tried.network[xp.argsort(tried.loss, stable=True)[: sizes.networks]], is_carried.all()


def _go_on(
    objective: Objective,
    examples: Examples,
    carried: Carried,
    i: Array,
    blank: Array,
    schedule: Schedule,
) -> tuple[Array, Schedule, Array]:
    """From the carried network, briefly; unless the rows have so changed that it does harm."""
    both, batches = xp.stack([carried.networks[i], blank]), examples.batches
    losses = each(lambda k: optimiser.judge(objective, examples, both[k], schedule), 2, 2**16)
    is_carried = (carried.observations > 0) & (losses[0] <= losses[1] + 2 / (batches.n_held + 1))
    news = xp.clip(1 - carried.observations / (batches.n_training + batches.n_held + 1), 0, 1)
    steps, rate = (own + (1 - own) * news**2 for own in (_CARRIED_STEPS, _CARRIED_RATE))
    brief = schedule._replace(
        steps=xp.maximum(schedule.steps * steps, xp.minimum(schedule.steps, 30)).astype(np.int32),
        learning_rate=schedule.learning_rate * rate,
        checks=xp.ceil(steps * optimiser.CHECKS).astype(np.int32),
    )
    return *select(is_carried, (both[0], brief), (blank, schedule)), is_carried


def _old_or_new_trees(
    fitted: Conditional, task: Task, head: Head, sizes: Sizes, batches: Batches, is_carried: Array
) -> Trees:
    grow, carried = functools.partial(_grow_trees, fitted, task, head, sizes), task.start.carried
    if carried is None or (old := carried.trees) is None:
        return grow()
    rows = task.rows.at(batches.held.ravel())
    law = fitted.law(head, rows.features, rows.room)
    before = law.place(rows.x)
    gains = trees.forward(old, law.tree_inputs, before).log_density - before.log_density
    gains = xp.where(xp.isnan(rows.x) | (rows.held_out == 0), 0, gains) * batches.shares.ravel()
    is_kept = is_carried & is_mostly_old(carried.observations, batches.n_training + batches.n_held)
    return switch((is_kept & (gains.sum() >= 0)).astype(np.int32), [grow, lambda: old])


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


@program(is_light=True)
def _examples(inputs: Any, mean: Mean, rows: tuple[Any, ...], count: Array) -> Array:
    """Of the first so many rows, and laid out by rows, so that a batch touches little memory."""

    def of_block(start: Any, size: int) -> Array:
        cut = lambda a: lax.dynamic_slice_in_dim(a, start, size, a.ndim - 1)
        features, corrections, is_gap, targets, slots = jax.tree.map(cut, rows)
        values = inputs.read(features)
        prediction = mean.linear(values) + corrections  # which is a number's first targets
        targets = targets if len(targets) == 1 else jnp.concatenate([prediction, targets[2:]])
        targets = targets if slots is None else jnp.concatenate([targets, slots])
        parts = unfused([with_own_inputs(values, prediction), is_gap * 1.0, targets])
        return jnp.vstack(parts).astype(values.dtype).T

    n, size = len(rows[2]), _IN_CACHE
    if n <= BLOCK or jax.default_backend() != "cpu":
        return of_block(0, n)
    width = len(inputs.gain) + 1 + sum(len(own) for own in rows[3:] if own is not None)
    add = lambda k, all: lax.dynamic_update_slice_in_dim(all, of_block(k * size, size), k * size, 0)
    return lax.fori_loop(0, -(-count // size), add, jnp.zeros((n, width), rows[0].dtype))


@functools.cache
def _loss_of(kind: type[Head]) -> Callable[[Array, Array, Any], Array]:
    def loss(outputs: Array, targets: Array, constants: Any) -> Array:
        outputs, is_gap = network.for_head(outputs, constants[0])[None], targets[0] > 0
        if constants[2] is not None:
            outputs, targets = raised(outputs, targets[-ECHOES:], constants[2]), targets[:-ECHOES]
        log_density = kind.log_likelihood(outputs, targets[1:], constants[1])
        return -log_gap_or_not(outputs, is_gap) - jnp.where(is_gap, 0, log_density)

    return loss
