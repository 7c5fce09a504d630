"""Which rows a network trains on at each step, and which it is judged on."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._core.arrays import numpy_of, pad_to, take
from jaxrfde._data.thinning import rows_at, thin

BATCH = 256
_HELD_OUT_ROWS = 2**11
_ENTRIES_A_ROW = 4


class Batches(NamedTuple):
    pool: Array  # training rows, each about as often as its weight asks
    pool_size: Array  # how much of it is in use
    held: Array  # (batches, BATCH) rows; real ones first
    shares: Array  # of those, in the held-out mean
    n_training: Array
    n_held: Array

    def rows(self, seed: Array, step: Array) -> Array:
        """Steps of √2 around the pool cover it evenly, so it needs no shuffling."""
        draws = jnp.arange(BATCH, dtype=np.uint32) + step.astype(np.uint32) * BATCH + seed
        place = ((draws * np.uint32(0x6A09E667)) >> 8).astype(np.float32) / 2**24
        entry = (place * self.pool_size.astype(np.float32)).astype(np.int32)
        return take(self.pool, jnp.minimum(entry, self.pool_size - 1))


def make_batches(weights: Array, held_out: Array) -> Batches:
    numpy, dtype = numpy_of(weights), weights.dtype
    n_training, n_held = (weights > 0).sum(dtype=dtype), (held_out > 0).sum(dtype=dtype)
    entries = numpy.arange(_ENTRIES_A_ROW * len(weights), dtype=dtype) + 0.5
    size = (_ENTRIES_A_ROW * n_training).clip(1)
    pool = rows_at(weights, entries * (weights.sum() / size))
    # Longer than the limit, so that `thin` moves the real rows to the front.
    padded = pad_to(held_out, max(len(held_out), _HELD_OUT_ROWS + 1))
    held, shares = (a.reshape(-1, BATCH) for a in thin(padded, _HELD_OUT_ROWS))
    held, shares = held.clip(max=len(weights) - 1), shares / shares.sum().clip(1e-30)
    return Batches(pool, size.astype(np.int32), held, shares, n_training, n_held)
