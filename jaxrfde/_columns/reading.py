"""Chooses what a column reads of the others: its inputs and its fences."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._columns.conditional import Fences
from jaxrfde._columns.inputs import EQUALS, LINE, OWN_INPUTS, RAMP, RANK, TRAITS, VALUE, Inputs
from jaxrfde._core.arrays import take

TREE_INPUTS = 32
_SURE = 8.0  # the evidence from which an input has its full gain
_FENCES = 2  # on each side
_TIGHT = 0.9  # a correlation
_SURPRISE = 10  # rows that would cross a fence, if the two columns were unrelated


def best_inputs(inputs: Inputs, evidence: Array, is_known: Array, size: int) -> Inputs:
    """The strongest first, and lines before ramps, since a regression takes the first few.

    A weak input is turned down, so that a network must work harder to fit noise with it.
    """
    is_usable = take(is_known, inputs.column) & (inputs.gain != 0)
    strength = jnp.where(is_usable, evidence * jnp.where(inputs.form == LINE, 3, 1), -1)
    strength, chosen = (jnp.pad(a, (OWN_INPUTS, 0)) for a in lax.top_k(strength, size - OWN_INPUTS))

    gain = (strength > 0) * jnp.clip(strength / _SURE, 0.02, 1) ** 0.5
    return inputs.pick(chosen, gain)


def best_tree_inputs(inputs: Inputs, evidence: Array, is_known: Array) -> tuple[Inputs, Array]:
    """Ranks and flags, in [0, 1], after room for the prediction; and each one's log odds."""
    is_rank = (inputs.source % TRAITS == RANK) & (inputs.form == RAMP) & (inputs.rate == 1)
    is_usable = (
        take(is_known, inputs.column) & (inputs.gain != 0) & (is_rank | (inputs.form == EQUALS))
    )
    strength = jnp.where(is_usable, (1 + evidence) * jnp.where(is_rank, 16, 1), 0)
    strength, chosen = lax.top_k(strength, TREE_INPUTS - 1)
    strength, some = jnp.append(strength[0] + 1, strength), inputs.pick(jnp.pad(chosen, (1, 0)), 1)
    gain = (strength > 0).astype(some.gain.dtype)
    return Inputs(some.source, some.form, some.shift, some.rate, 0 * gain, gain), jnp.log(
        strength + 1e-9
    ) / 2


def find_fences(
    values: Array, column: Array, weights: Array, is_known: Array, offsets: Array, step: Array
) -> Fences:
    """The nearest columns that this one never passes, though its range would let it.

    `values` are `(d, n)`. `offsets` are each column's own, less this one's.
    """
    values = jnp.where(weights > 0, values, jnp.nan)
    own, others = values[column], values + offsets[:, None]
    n_real = jnp.maximum((weights > 0).sum(dtype=jnp.uint32), 1)
    strangers = own[jnp.arange(len(own), dtype=jnp.uint32) * np.uint32(2654435761) % n_real]
    # Columns with different offsets, or steps, round equal values differently.
    rounding = 2 * jnp.finfo(own.dtype).eps * jnp.nanmax(abs(own))
    is_line = _correlations(own[None], others) > _TIGHT

    def side(sign: int) -> tuple[Array, Array]:
        leads = sign * (own - others)
        least = jnp.nan_to_num(jnp.nanmin(leads, 1), nan=-jnp.inf)
        crossings = (~jnp.isnan(leads) & (sign * (strangers - others) < -step / 2)).sum(1)
        is_fence = is_known & (least >= -step / 50 - rounding) & (crossings >= _SURPRISE)
        # Two lines that are still closing on each other will cross, past the training range.
        is_fence &= ~(is_line & (_correlations(leads, others) < -_TIGHT))
        nearness, chosen = lax.top_k(jnp.where(is_fence, -jnp.nanmean(leads, 1), -jnp.inf), _FENCES)
        shift = offsets[chosen] + sign * jnp.where(least[chosen] > step * 0.98, step, 0)
        return TRAITS * chosen + VALUE, jnp.where(jnp.isfinite(nearness), shift, jnp.nan)

    return Fences(*map(jnp.stack, zip(side(1), side(-1), strict=True)))


def _correlations(a: Array, b: Array) -> Array:
    """Along the last axis, where neither is NaN."""
    a, b = a + 0 * b, b + 0 * a
    a, b = (own - jnp.nanmean(own, 1, keepdims=True) for own in (a, b))
    return jnp.nansum(a * b, 1) / jnp.sqrt(jnp.nansum(a * a, 1)) / jnp.sqrt(jnp.nansum(b * b, 1))
