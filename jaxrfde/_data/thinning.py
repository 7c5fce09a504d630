"""Picks some of a table's rows to stand for all of them."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrfde._core.arrays import count_below, take

_DRIFT = (5**0.5 - 1) / 64  # of the picks' phase, so that they follow no cycle in the rows


def thin(weights: Array, most: int, phase: ArrayLike = 0.0) -> tuple[Array, Array]:
    """The indices of at most `most` rows, and the floating-point weights that they carry.

    If that many hold all the weight, they are kept as they are, and followed by padding. Otherwise
    rows are picked in proportion to weight. No row carries weight twice.
    """
    if len(weights) <= most:
        return jnp.arange(len(weights), dtype=jnp.int32), weights
    is_real, k = weights > 0, jnp.arange(most, dtype=weights.dtype)
    n_real, stretch = is_real.sum(dtype=weights.dtype), weights.sum() / most
    all_fit = n_real <= most
    places = jnp.where(all_fit, k + 0.5, (k + (k * _DRIFT + phase + 0.5) % 1) * stretch)
    picked = rows_at(jnp.where(all_fit, is_real, weights), places)
    carried = jnp.maximum(take(weights, picked), jnp.where(all_fit, 0, stretch))
    return picked, jnp.where(jnp.diff(picked, prepend=np.int32(-1)) > 0, carried, 0)


def rows_at(lengths: Array, places: Array) -> Array:
    """The rows at these places, if they lie end to end. Past the end is the last with a length."""
    # Rounding in the running sum must not let a row of length 0 be picked.
    running = lax.cummax(jnp.where(lengths > 0, jnp.cumsum(lengths), 0))
    return count_below(running, jnp.clip(places, jnp.finfo(places.dtype).tiny, running[-1]))
