"""Chooses what a column reads of the others: its inputs, its fences, and a regression."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxrfde._columns.conditional import OWN_INPUTS, Fences
from jaxrfde._columns.inputs import EQUALS, LINE, RAMP, RANK, TRAITS, VALUE, Inputs
from jaxrfde._core.arrays import product, select, take

TREE_INPUTS = 32
_SURE = 8.0  # the evidence from which an input has its full gain
_FENCES = 2  # on each side
_SURPRISE = 10  # rows that would cross a fence, if the two columns were unrelated
_RIDGES = [0.1, 3e-3, 1e-5]
_SIZES = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 253]) + OWN_INPUTS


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
    traits: Array, column: Array, weights: Array, is_known: Array, offsets: Array, step: Array
) -> Fences:
    """The nearest columns that this one never passes, though its range would let it.

    `offsets` are each column's own, less this one's.
    """
    values = jnp.where(weights > 0, traits[VALUE::TRAITS], jnp.nan)
    own, others = values[column], values + offsets[:, None]
    n_real = jnp.maximum((weights > 0).sum(dtype=jnp.uint32), 1)
    strangers = own[jnp.arange(len(own), dtype=jnp.uint32) * np.uint32(2654435761) % n_real]

    def side(sign: int) -> tuple[Array, Array]:
        leads = sign * (own - others)
        least = jnp.nan_to_num(jnp.nanmin(leads, 1), nan=-1)
        crossings = (~jnp.isnan(leads) & (sign * (strangers - others) < -step / 2)).sum(1)
        is_fence = is_known & (least >= -step / 50) & (crossings >= _SURPRISE)
        nearness, chosen = lax.top_k(jnp.where(is_fence, -jnp.nanmean(leads, 1), -jnp.inf), _FENCES)
        shift = offsets[chosen] + sign * jnp.where(least[chosen] > step * 0.98, step, 0)
        return TRAITS * chosen + VALUE, jnp.where(jnp.isfinite(nearness), shift, jnp.nan)

    return Fences(*map(jnp.stack, zip(side(1), side(-1), strict=True)))


def regress(inputs: Array, targets: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Slopes, spreads and leave-one-out predictions, from `(inputs, n)` and `(2, n)`.

    Each target takes the ridge and the number of inputs with the least leave-one-out error. One
    Cholesky factor solves all the nested regressions, and gives each row's leverage in them.
    """
    size, dtype = min(len(inputs), _SIZES[-1]), inputs.dtype
    z, share = inputs[:size], weights / jnp.maximum(weights.sum(), 1e-30)
    rows = 1 / jnp.maximum((share**2).sum(), 1e-30)
    covariance, identity = product(z * share, z.T), jnp.eye(size, dtype=dtype)
    sizes = np.unique(np.minimum(_SIZES, size))
    is_used = (np.arange(size) < sizes[:, None]).astype(dtype)

    def try_ridge(best: tuple[Array, ...], ridge: Array) -> tuple[tuple[Array, ...], None]:
        whiten = solve_triangular(
            jnp.linalg.cholesky(covariance + ridge * identity), identity, lower=True
        )
        white = product(whiten, z)
        slopes = product(targets * share, white.T)[:, None] * is_used
        leverage = share * product(is_used, white**2)
        left_out = (targets[:, None] - product(slopes, white)) / jnp.maximum(1 - leverage, 1e-3)
        # With a handful of rows, a small error is luck.
        variance = product(left_out**2, share) + jnp.exp(-rows / 4) + 1e-8
        losses = jnp.log(variance) + jnp.log(sizes - 2.0).astype(dtype) / rows
        each = np.arange(2), jnp.nan_to_num(losses, nan=jnp.inf).argmin(1)
        new = (
            losses[each][:, None],
            product(slopes[each], whiten),
            variance[each][:, None],
            left_out[each],
        )
        return select(new[0] < best[0], new, best), None

    ones = jnp.ones((2, 1), dtype)
    worst = jnp.inf * ones, jnp.zeros((2, size), dtype), ones, targets
    _, slopes, variance, left_out = lax.scan(try_ridge, worst, jnp.asarray(_RIDGES, dtype))[0]
    return (
        jnp.pad(slopes, ((0, 0), (0, len(inputs) - size))),
        jnp.sqrt(variance[:, 0]),
        targets - left_out,
    )
