"""Samples a mean of members: each row picks one, which turns its uniform numbers into values."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.batches import in_batches
from jaxrfde._core.programs import each, is_dispatching, program
from jaxrfde._core.threads import in_threads
from jaxrfde._destructor.base import open_uniform
from jaxrfde._fit.plan import padded_columns
from jaxrfde._fit.table import LIGHT

_NOISE_BLOCK = 4096


def uniform_rows(key: Array, n: int, d: int, members: int, dtype: np.dtype) -> tuple[Array, Array]:
    """Each row's member, and its uniform numbers for the padded columns. More rows only add."""
    draw = functools.partial(_noise, key, columns=padded_columns(d), dtype=dtype)
    noise = each(draw, -(-n // _NOISE_BLOCK), _NOISE_BLOCK * d)
    noise = noise.reshape(-1, noise.shape[-1])[:n]
    return (noise[:, 0] * members).astype(np.int32).clip(max=members - 1), noise[:, 1:]


def by_member(
    draw: Callable[[Any, Any], Any], choices: Array, rows: Array, members: int, block: int
) -> Any:
    """`draw(member, rows)` for each member's own rows. It keeps their shape."""
    if not is_dispatching():
        return _sorted_by_member(draw, choices, rows, members, 2 * block)
    drawn = np.empty_like(rows)

    def fill(i: int) -> None:
        drawn[choices == i] = in_batches(functools.partial(draw, i), rows[choices == i], block)

    in_threads(fill, np.unique(choices).tolist())
    return drawn


@program("columns", "dtype", light_below=LIGHT)
def _noise(key: Array, block: Array, *, columns: int, dtype: np.dtype) -> Array:
    return open_uniform(jax.random.fold_in(key, block), (_NOISE_BLOCK, columns + 1), dtype)


def _sorted_by_member(
    draw: Callable[[Any, Any], Any], choices: Array, rows: Array, members: int, block: int
) -> Array:
    """With the rows sorted by member, each member draws its own, and at most a block more."""
    n, order = len(rows), jnp.argsort(choices)
    counts = jnp.bincount(choices, length=members)
    size = min(-(-n // (2 * members)), block)
    rows = jnp.pad(rows[order], ((0, size), (0, 0)), mode="edge")
    starts = jnp.cumsum(counts) - counts

    def fill(member: Array, drawn: Array) -> Array:
        def one_block(i: Array, drawn: Array) -> Array:
            at = starts[member] + i * size
            own = draw(member, lax.dynamic_slice_in_dim(rows, at, size))
            return lax.dynamic_update_slice_in_dim(drawn, own, at, 0)

        return lax.fori_loop(0, -(-counts[member] // size), one_block, drawn)

    drawn = lax.fori_loop(0, members, fill, jnp.zeros_like(rows))[:n]
    return drawn.at[order].set(drawn)
