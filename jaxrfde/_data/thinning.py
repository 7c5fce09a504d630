"""Picks some of a table's rows to stand for all of them."""

from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core.arrays import count_below, numpy_of, pick, running_max, take
from jaxrfde._core.shards import Shards

_DRIFT = (5**0.5 - 1) / 64  # of the picks' phase, so that they follow no cycle in the rows


def thin(weights: Any, most: int, phase: ArrayLike = 0.0) -> tuple[Array, Array]:
    """The indices of at most `most` rows, and the floating-point weights that they carry.

    If that many hold all the weight, they are kept as they are, and followed by padding. Otherwise
    rows are picked in proportion to weight. No row carries weight twice.
    """
    numpy = numpy_of(weights)
    if len(weights) <= most:
        return numpy.arange(len(weights), dtype=np.int32), weights
    is_real, k = weights > 0, numpy.arange(most, dtype=weights.dtype)
    n_real, stretch = is_real.sum(dtype=weights.dtype), weights.sum() / most
    all_fit = n_real <= most
    places = numpy.where(all_fit, k + 0.5, (k + (k * _DRIFT + phase + 0.5) % 1) * stretch)
    picked = rows_at(numpy.where(all_fit, is_real, weights), places)
    carried = numpy.maximum(take(weights, picked), numpy.where(all_fit, 0, stretch))
    return picked, numpy.where(numpy.diff(picked, prepend=np.int32(-1)) > 0, carried, 0)


def some_rows(rows: Any, weights: Any, most: int, shards: Shards) -> tuple[Any, Array]:
    """At most so many of these arrays' rows, and their weights. Each device thins its own."""

    def of_device(shard: tuple[Any, Array]) -> tuple[Any, Array]:
        rows, weights = shard
        # A float32 running sum of more weights than this would drift.
        is_long = isinstance(weights, np.ndarray) and len(weights) > 2**22
        picked, carried = thin(weights.astype(float) if is_long else weights, most // shards.count)
        return shards.joined((pick(rows, picked), carried.astype(weights.dtype)))

    return shards.reduce(of_device, (rows, weights))


def rows_at(lengths: Array, places: Array) -> Array:
    """The rows at these places, if they lie end to end. Past the end is the last with a length."""
    numpy = numpy_of(lengths)
    # Rounding in the running sum must not let a row of length 0 be picked.
    running = running_max(numpy.where(lengths > 0, numpy.cumsum(lengths), 0))
    return count_below(running, numpy.clip(places, numpy.finfo(places.dtype).tiny, running[-1]))
