"""Prepares rows for a destructor: spreads ties over their steps, and holds some rows out."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrfde._data.training import TrainingRows


def gather_rows(data: TrainingRows, validation: TrainingRows | None) -> tuple[Array, Array, Array]:
    """The training rows, then any validation rows; their weights; and which are validation rows."""
    x = data.x
    weights = jnp.ones(len(x), jnp.int32) if data.weights is None else jnp.asarray(data.weights)
    # Or XLA would sum a table of ones while compiling, at a cost of a minute for millions of rows.
    weights = jax.lax.optimization_barrier(weights)
    # Padding may hold anything, so a real row replaces it. An index would gather sharded rows.
    real_row = x.sum(0, where=(jnp.arange(len(x)) == weights.argmax())[:, None])
    x = jnp.where(weights[:, None] > 0, x, real_row)
    if validation is not None:
        x = jnp.concatenate([x, validation.x])
    is_given = jnp.arange(len(x)) >= len(weights)
    return x, jnp.pad(weights, (0, len(x) - len(weights)), constant_values=1), is_given


def spread_ties(key: Array, x: Array, step: Array, data: TrainingRows) -> Array:
    """Moves each value to a uniform place in the part of its step that is within bounds."""
    lo, hi = jnp.maximum(x - step / 2, data.lo), jnp.minimum(x + step / 2, data.hi)
    return jnp.minimum(lo + (hi - lo) * jax.random.uniform(key, x.shape, x.dtype), hi)


def fold_positions(key: Array, weights: Array) -> Array:
    """A number in [0, 1) for each row, so that any interval holds its share of the real rows.

    Golden-ratio steps spread a fold evenly along the table, and so need no shuffle.
    """
    rank = jnp.cumsum(weights > 0, dtype=jnp.uint32)
    turn = rank * jnp.uint32(0x9E3779B9) + jax.random.bits(key, dtype=jnp.uint32)
    return (turn >> 8).astype(jnp.float32) / 2**24
