"""Divides a question's rows: into chunks that bound its memory, or by their members."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._chains.chains import Chains
from jaxrfde._core.arrays import pad_to, pick
from jaxrfde._core.blocks import map_rows
from jaxrfde._core.checks import compiles_for_cpu, is_traced
from jaxrfde._core.programs import as_one_program, joined, to_numpy
from jaxrfde._core.threads import free_cores, in_threads, is_eager

T = TypeVar("T")
_CHUNK = 2**12  # rows
_ACCELERATOR_CHUNKS = 16  # that it takes at once


def on_rows(
    f: Callable[..., T], chains: Chains, rows: Any, *shared: Any, size: int = _CHUNK, **static: Any
) -> T:
    """`f(chains, rows, *shared, **static)` for any number of rows, at most `size` at a time."""
    size = max(size, 1) * (1 if compiles_for_cpu() else _ACCELERATOR_CHUNKS)
    if not (chains.is_concrete and is_eager(rows, shared)):
        rest = (*static.items(),)
        return as_one_program(_mapped, chains, rows, shared, f=f, size=size, rest=rest)
    (rows, shared), n = to_numpy((rows, shared)), len(jax.tree.leaves(rows)[0])
    if n > size and compiles_for_cpu():  # equal chunks, and as many for each core
        size = math.ceil(n / free_cores() / math.ceil(n / free_cores() / size))

    @np.errstate(all="ignore")
    def answer(start: int) -> T:
        return f(chains, pick(rows, slice(start, start + size)), *shared, **static)

    return joined(in_threads(answer, range(0, max(n, 1), size)))


def _mapped(chains: Chains, rows: Any, shared: tuple, *, f: Any, size: int, rest: tuple) -> Any:
    answer = lambda chunk: f(chains, chunk, *shared, **dict(rest))
    if jax.tree.leaves(rows)[0].shape[0] == 0:
        return pick(answer(jax.tree.map(lambda a: pad_to(a, 1), rows)), slice(0))
    return map_rows(answer, rows, size)


def by_member(
    f: Callable[[Any, Any], Array], choices: Any, rows: Any, members: int, size: int
) -> Array:
    """`f(member, block)` for the rows that chose each member, at most `size` at a time."""
    if is_traced(choices, rows):
        return _sorted_by_member(f, choices, rows, members, size)
    groups = {m: np.flatnonzero(choices == m) for m in np.arange(members, dtype=np.int32)}
    jobs = [(m, at[i : i + size]) for m, at in groups.items() for i in range(0, len(at), size)]
    parts = in_threads(lambda job: f(job[0], pick(rows, job[1])), jobs)
    return np.concatenate(parts)[np.concatenate([*groups.values()]).argsort()]  # pyright: ignore[reportReturnType]


def _sorted_by_member(
    f: Callable[[Array, Any], Array], choices: Array, cells: Any, members: int, most: int
) -> Array:
    """With the rows sorted by member, each member takes its own, and at most a block more."""
    n, order = len(choices), jnp.argsort(choices)
    counts = jnp.bincount(choices, length=members).astype(np.int32)
    size, starts = min(-(-n // (2 * members)), most), jnp.cumsum(counts) - counts
    cells = jax.tree.map(lambda a: pad_to(jnp.asarray(a)[order], n + size, mode="edge"), cells)
    block_at = lambda at: jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, at, size), cells)
    f = jax.jit(f)  # traced once, for its shape and for the loop

    def fill(member: Array, found: Array) -> Array:
        def add_block(i: Array, found: Array) -> Array:
            at = starts[member] + i * size
            return lax.dynamic_update_slice_in_dim(found, f(member, block_at(at)), at, 0)

        return lax.fori_loop(0, -(-counts[member] // size), add_block, found)

    like = jax.eval_shape(f, jnp.int32(0), block_at(0))
    found = jnp.zeros((n + size, *like.shape[1:]), like.dtype)
    found = lax.fori_loop(jnp.int32(0), members, fill, found)[:n]
    return found.at[order].set(found)
