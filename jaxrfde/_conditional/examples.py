"""What a conditional's networks train on: each row's inputs and targets, and their loss."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._conditional import network
from jaxrfde._conditional.conditional import Parents, with_base_inputs
from jaxrfde._conditional.echoes import ECHOES, raised
from jaxrfde._conditional.head import Context, Head, softplus
from jaxrfde._conditional.task import Rows
from jaxrfde._core.arrays import unfused
from jaxrfde._core.checks import AnyArray, compiles_for_cpu
from jaxrfde._core.programs import SMALL, program

_IN_CACHE = 256  # rows
# Some rows, and what to add to the regression's two predictions there.
Corrections = tuple[AnyArray, Array] | None


class Constants(NamedTuple):
    """What the loss needs besides the rows."""

    prior: Array
    spread: Array
    echo_gain: Array | None


@program(light_below=SMALL)
def lay_out(
    rows: Rows, parents: Parents, head: Head, corrections: Corrections
) -> tuple[Array, Array, Array]:
    """The examples, by rows so that a batch touches little memory; and their two weights.

    Rows come with `corrections` if they were surveyed, and without if they are a chunk.
    """

    def of_block(rows: Rows, added: Array) -> tuple[Array, Array]:
        x, features, mean = rows.x, rows.features, parents.mean
        inputs = parents.read(features)
        prediction = mean.linear(inputs) + added
        floor, ceiling = parents.inequalities.read(features, rows.room)
        context = Context(prediction, mean.spread, floor, ceiling, None)
        surveyed = (rows.training + rows.held_out) * (corrections is not None)
        targets = head.targets(x, context, surveyed)
        parts = [with_base_inputs(inputs, prediction), jnp.isnan(x) * 1.0, targets]
        parts += [parents.echoes.slots(head, features)] if parents.echoes else []
        # A row that breaks an inequality says nothing of those that keep it.
        margin = getattr(head, "step", 1) / 2 + 4 * np.finfo(x.dtype).eps * abs(x)
        is_broken = head.is_number & ((x < floor - margin) | (x > ceiling + margin))
        return jnp.vstack(unfused(parts)).astype(x.dtype).T, ~is_broken

    def add_block(k: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        cut = lambda a: lax.dynamic_slice_in_dim(a, k * size, size, a.ndim - 1)
        write = lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, k * size, 0)
        return jax.tree.map(write, found, of_block(*jax.tree.map(cut, (rows, added))))

    n, added = len(rows.x), jnp.zeros((2, len(rows.x)), rows.x.dtype)
    added = added if corrections is None else added.at[:, corrections[0]].set(corrections[1])
    size = _IN_CACHE if compiles_for_cpu() else n
    echoes = ECHOES * (parents.echoes is not None)
    width = len(parents.inputs.gain) + 1 + head.target_fields + echoes
    used = n - (rows.training + rows.held_out > 0)[::-1].argmax()  # the rest is padding
    empty = jnp.zeros((n, width), rows.x.dtype), jnp.zeros(n, bool)
    examples, is_kept = lax.fori_loop(0, -(-used // size), add_block, empty)
    return examples, rows.training * is_kept, rows.held_out * is_kept


@functools.cache
def loss_of(kind: type[Head]) -> Callable[[Array, Array, Constants], Array]:
    def loss(outputs: Array, targets: Array, constants: Constants) -> Array:
        outputs, is_gap = network.for_head(outputs, constants.prior)[None], targets[0] > 0
        if constants.echo_gain is not None:
            outputs = raised(outputs, targets[-ECHOES:], constants.echo_gain)
        of_head = targets[1 : 1 + kind.target_fields]
        log_density = kind.log_likelihood(outputs, of_head, constants.spread)
        return softplus(outputs[0, 0]) - jnp.where(is_gap, outputs[0, 0], log_density)

    return loss
