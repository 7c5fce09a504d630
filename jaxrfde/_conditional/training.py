"""Fits one column's conditional: any networks for its mean, its networks, and then its trees."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._conditional import network, optimiser, trees
from jaxrfde._conditional.batches import make_batches
from jaxrfde._conditional.conditional import Conditional, Mean, with_own_inputs
from jaxrfde._conditional.echoes import ECHOES, raised
from jaxrfde._conditional.head import Context, Head, log_gap_or_not
from jaxrfde._conditional.means import fit_mean
from jaxrfde._conditional.optimiser import Objective, Schedule
from jaxrfde._conditional.splitting import Trees, no_trees
from jaxrfde._conditional.task import Sizes, Task
from jaxrfde._core.arrays import mix, put, unfused, uniform
from jaxrfde._core.modes import is_dispatching, xp
from jaxrfde._core.programs import each, program, stacked
from jaxrfde._data.thinning import thin

_DECAY_ROWS = 150.0  # weight decay is this over the number of rows
_LEAST_DECAY = 0.03
_FEW_ROWS, _NOISE = (
    500,
    1.7,
)  # with that many or fewer, inputs are scaled by up to so much, at random


def fit_conditional(task: Task, head: Head, sizes: Sizes) -> Conditional:
    """A column that formulas fix in every row has no weight, and is left as it starts."""
    if is_dispatching() and not task.training.any():
        return _untrained(task, head, sizes)
    parents, x = task.start.parents, task.x
    floor, ceiling = parents.inequalities.read(task.features, task.room)
    if head.is_number:  # a row that breaks a rule says nothing of those that keep it
        margin = head.step / 2 + 4 * np.finfo(x.dtype).eps * abs(x)  # pyright: ignore[reportAttributeAccessIssue]
        is_kept = ~((x < floor - margin) | (x > ceiling + margin))
        task = task._replace(training=task.training * is_kept, held_out=task.held_out * is_kept)
    weights = task.training + task.held_out
    zeros = xp.zeros((2, len(x)), x.dtype)
    targets = head.targets(x, Context(zeros, parents.mean.spread, floor, ceiling, None), weights)
    # No training row's prediction has seen its own value, or the density would learn to trust it.
    corrections = put(zeros.copy(), (slice(None), task.start.rows), task.start.corrections)
    if sizes.mean_folds and head.is_number:
        # Held-out rows stay out of all its folds. Otherwise the density could recover a value from
        # its neighbours' predictions, and they would not show that up.
        mean, corrections = fit_mean(task, head, task.training, sizes)
        parents = dataclasses.replace(parents, mean=mean)
    arrays = (
        parents.inputs,
        Mean(parents.mean.slopes, parents.mean.spread),
        task.features,
        corrections,
        xp.isnan(x),
        targets,
        parents.echoes and parents.echoes.slots(head, task.features),
    )
    examples, batches = _examples(*arrays), make_batches(task.training, task.held_out)
    objective = Objective(_loss_of(type(head)), sizes.inputs, len(head.prior), sizes.forgets)
    decay = xp.clip(_DECAY_ROWS / batches.n_training, _LEAST_DECAY, 0.3)

    noise = _NOISE * xp.minimum(_FEW_ROWS / batches.n_training, 1) ** 0.5

    def train(i: Array) -> optimiser.Candidate:
        seed, length = mix(task.seed, i), xp.asarray(sizes.lengths, x.dtype)[i]
        steps = xp.maximum(task.steps * length, 1).astype(np.int32)
        start = network.random_network(seed, *objective[1:3], sizes.width, task.start.variance)
        constants = head.prior, parents.mean.spread, parents.echoes and parents.echoes.gain
        schedule = task.learning_rate, decay, noise
        return optimiser.train(
            objective, examples, constants, batches, start, Schedule(seed, steps, *schedule)
        )

    tried = each(train, len(sizes.lengths), 512 * sizes.width**2)
    networks = tried.network[xp.argsort(tried.loss, stable=True)[: sizes.networks]]
    fitted = Conditional(parents, networks, None)
    if sizes.layers:
        fitted = dataclasses.replace(fitted, trees=_grow_trees(fitted, task, head, sizes))
    if sizes.refits and head.is_number:
        mean = dataclasses.replace(
            fit_mean(task, head, weights, sizes)[0], spread=parents.mean.spread
        )
        fitted = dataclasses.replace(fitted, parents=dataclasses.replace(parents, mean=mean))
    return fitted


def _untrained(task: Task, head: Head, sizes: Sizes) -> Conditional:
    start, parents = task.start, task.start.parents
    blank = lambda outputs, count: xp.stack(
        [network.random_network(task.seed, sizes.inputs, outputs, sizes.width, start.variance)]
        * count
    )
    empty = lambda pieces: (
        no_trees(sizes.layers, sizes.depth, pieces, task.x) if sizes.layers else None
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
    picked, *weights = rows_for_trees(task.seed, task.training, task.held_out, sizes.tree_rows)
    room = task.room and [own[picked] for own in task.room]
    x, law = task.x[picked], fitted.law(head, task.features.take(picked, 1), room)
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
def _examples(
    inputs: Any,
    mean: Mean,
    features: Array,
    corrections: Array,
    is_gap: Array,
    targets: Array,
    slots: Array | None,
) -> Array:
    """By rows, so that a batch touches little memory. A number's first targets are predictions."""
    values = inputs.read(features)
    prediction = mean.linear(values) + corrections
    targets = targets if len(targets) == 1 else jnp.concatenate([prediction, targets[2:]])
    targets = targets if slots is None else jnp.concatenate([targets, slots])
    return (
        jnp.vstack(unfused([with_own_inputs(values, prediction), is_gap * 1.0, targets]))
        .astype(values.dtype)
        .T
    )


@functools.cache
def _loss_of(kind: type[Head]) -> Callable[[Array, Array, Any], Array]:
    def loss(outputs: Array, targets: Array, constants: Any) -> Array:
        outputs, is_gap = network.for_head(outputs, constants[0])[None], targets[0] > 0
        if constants[2] is not None:
            outputs, targets = raised(outputs, targets[-ECHOES:], constants[2]), targets[:-ECHOES]
        log_density = kind.log_likelihood(outputs, targets[1:], constants[1])
        return -log_gap_or_not(outputs, is_gap) - jnp.where(is_gap, 0, log_density)

    return loss
