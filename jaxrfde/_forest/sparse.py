"""The counts of a deep tree: the occupied cells alone, sorted by code."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import add_at, count_below, take
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._forest.codes import Codes

_PADDING = np.uint32(2**32 - 1)


@saved_as("sparse_counts", "codes counts")
@pytree
class Sparse:
    codes: Codes  # each word is (capacity,); padding sorts last
    counts: Array  # (capacity,); 0 for padding


def tabulate(codes: Codes, weights: Array | None, capacity: int) -> tuple[Sparse, Array]:
    """Counts rows by their codes. Also returns whether the cells fit."""
    n = len(codes[0])
    if weights is not None:
        codes = tuple(jnp.where(weights > 0, word, _PADDING) for word in codes)
    # XLA sorts one array several times faster than two, so weights find their cells afterwards.
    ordered = lax.sort(codes, num_keys=len(codes))
    is_new = jnp.stack([word[1:] != word[:-1] for word in ordered]).any(0)
    slot = jnp.cumsum(jnp.pad(is_new, (1, 0)), dtype=jnp.int32)
    rows = jnp.arange(n, dtype=jnp.int32)
    starts = jnp.full(capacity + 1, n, jnp.int32).at[slot].min(rows, mode="drop")
    first_rows = jnp.minimum(starts[:-1], n - 1)
    cells = tuple(jnp.where(starts[:-1] < n, take(word, first_rows), _PADDING) for word in ordered)
    if weights is None:
        return Sparse(cells, jnp.diff(starts)), slot[-1] < capacity
    slot = count_below(cells, codes)
    counts = _sum_by_slot(jnp.minimum(slot, capacity - 1), weights, capacity)
    return Sparse(cells, counts), ((slot < capacity) | (weights == 0)).all()


def _sum_by_slot(slot: Array, weights: Array, capacity: int) -> Array:
    zeros = jnp.zeros(capacity, weights.dtype)
    sums = add_at(zeros, slot, weights)
    if weights.dtype != jnp.float32:
        return sums
    # A long float32 sum drifts, so take it as a guess at the mean, and sum what that leaves out.
    rows = add_at(zeros.astype(jnp.int32), slot, (weights > 0).astype(jnp.int32))
    mean = sums / jnp.maximum(rows, 1)
    rest = add_at(zeros, slot, jnp.where(weights > 0, weights - take(mean, slot), 0))
    # Divided first, or XLA would fold the addition into the scatter, and drift again.
    return jnp.where(rows > 256, (mean + rest / jnp.maximum(rows, 1)) * rows, sums)
