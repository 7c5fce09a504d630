"""What a conditional's networks train on: each row's inputs and targets, and their loss."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._conditional import network
from jaxrfde._conditional.batches import make_batches
from jaxrfde._conditional.conditional import Mean, Parents, with_own_inputs
from jaxrfde._conditional.echoes import ECHOES, raised
from jaxrfde._conditional.head import Context, Head, log_gap_or_not
from jaxrfde._conditional.optimiser import Examples
from jaxrfde._conditional.stages import BLOCK
from jaxrfde._conditional.task import Rows
from jaxrfde._core.arrays import unfused
from jaxrfde._core.modes import xp
from jaxrfde._core.programs import program

_IN_CACHE = 256  # rows


def with_targets(rows: Rows, parents: Parents, head: Head, is_surveyed: bool) -> tuple[Rows, Array]:
    x, (floor, ceiling) = rows.x, parents.inequalities.read(rows.features, rows.room)
    if head.is_number:  # a row that breaks a rule says nothing of those that keep it
        margin = head.step / 2 + 4 * np.finfo(x.dtype).eps * abs(x)  # pyright: ignore[reportAttributeAccessIssue]
        is_kept = ~((x < floor - margin) | (x > ceiling + margin))
        rows = rows._replace(training=rows.training * is_kept, held_out=rows.held_out * is_kept)
    context = Context(xp.zeros((2, len(x)), x.dtype), parents.mean.spread, floor, ceiling, None)
    return rows, head.targets(x, context, (rows.training + rows.held_out) * is_surveyed)


def examples_of(
    rows: Rows, targets: Array, corrections: Array, parents: Parents, head: Head
) -> Examples:
    mean, echoes = Mean(parents.mean.slopes, parents.mean.spread), parents.echoes
    slots = echoes and echoes.slots(head, rows.features)
    arrays = rows.features, corrections, xp.isnan(rows.x), targets, slots
    constants = head.prior, mean.spread, echoes and echoes.gain
    batches = make_batches(rows.training, rows.held_out)
    count = (len(rows.x) - (rows.training + rows.held_out > 0)[::-1].argmax()).astype(np.int32)
    return Examples(_examples(parents.inputs, mean, arrays, count), constants, batches)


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
def loss_of(kind: type[Head]) -> Callable[[Array, Array, Any], Array]:
    def loss(outputs: Array, targets: Array, constants: Any) -> Array:
        outputs, is_gap = network.for_head(outputs, constants[0])[None], targets[0] > 0
        if constants[2] is not None:
            outputs, targets = raised(outputs, targets[-ECHOES:], constants[2]), targets[:-ECHOES]
        log_density = kind.log_likelihood(outputs, targets[1:], constants[1])
        return -log_gap_or_not(outputs, is_gap) - jnp.where(is_gap, 0, log_density)

    return loss
