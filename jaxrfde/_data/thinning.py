"""Picks some of a table's rows to stand for all of them."""

from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core.arrays import count_below, pick, running_max, take
from jaxrfde._core.modes import is_dispatching, xp
from jaxrfde._core.shards import Shards

_DRIFT = (5**0.5 - 1) / 64  # of the picks' phase, so that they follow no cycle in the rows


def thin(weights: Any, most: int, phase: ArrayLike = 0.0) -> tuple[Array, Array]:
    """The indices of at most `most` rows, and the floating-point weights that they carry.

    If that many hold all the weight, they are kept as they are, and followed by padding. Otherwise
    rows are picked in proportion to weight. No row carries weight twice.
    """
    if len(weights) <= most:
        return xp.arange(len(weights), dtype=np.int32), weights
    is_real, k = weights > 0, xp.arange(most, dtype=weights.dtype)
    n_real, stretch = is_real.sum(dtype=weights.dtype), weights.sum() / most
    all_fit = n_real <= most
    places = xp.where(all_fit, k + 0.5, (k + (k * _DRIFT + phase + 0.5) % 1) * stretch)
    picked = rows_at(xp.where(all_fit, is_real, weights), places)
    carried = xp.maximum(take(weights, picked), xp.where(all_fit, 0, stretch))
    return picked, xp.where(xp.diff(picked, prepend=np.int32(-1)) > 0, carried, 0)


def some_rows(rows: Any, weights: Any, most: int, shards: Shards) -> tuple[Any, Array]:
    """At most so many of these arrays' rows, and their weights. Each device thins its own."""

    def of_device(own: tuple[Any, Array]) -> tuple[Any, Array]:
        rows, weights = own
        is_long = is_dispatching() and len(weights) > 2**22  # for a float32 running sum
        picked, carried = thin(weights.astype(float) if is_long else weights, most // shards.count)
        return shards.joined((pick(rows, picked), carried.astype(weights.dtype)))

    return shards.reduce(of_device, (rows, weights))


def rows_at(lengths: Array, places: Array) -> Array:
    """The rows at these places, if they lie end to end. Past the end is the last with a length."""
    # Rounding in the running sum must not let a row of length 0 be picked.
    running = running_max(xp.where(lengths > 0, xp.cumsum(lengths), 0))
    return count_below(running, xp.clip(places, xp.finfo(places.dtype).tiny, running[-1]))
