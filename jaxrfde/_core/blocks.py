"""Loops over blocks of rows and of trees, which keep scratch memory small and in cache.

The mathematics elsewhere is written for one tree; this file decides how much runs at once.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export, lax

from jaxrfde._core.arrays import pick, unfused
from jaxrfde._core.checks import compiles_for_cpu

T = TypeVar("T")

# An accelerator takes as many trees at once as make this many numbers. A CPU takes one tree:
# there XLA vectorises a plain loop over rows, but not a sum across trees.
_ACCELERATOR_BLOCK = 2**25
_LEAST_BLOCK = _EXPORTED_BLOCK = 2**8
ALIGNMENT = 64  # rows


def rows_per_block(width: int) -> int:
    """How many rows of `width` numbers to work on at once."""
    return min(2**16, max(_LEAST_BLOCK, 2**19 // width))


def _length(arrays: Any) -> int:
    leaves = jax.tree.leaves(arrays)
    chex.assert_equal_shape_prefix(leaves, 1)  # a slice of a shorter one would clamp silently
    return len(leaves[0])


def _block_size(n: int, most: int) -> int:
    """Equal blocks, each a whole number of vectors.

    XLA divides a long kernel among threads. If their shares are unequal it checks each row's
    index, which stops vectorisation, and makes the kernel many times slower.
    """
    if most < _LEAST_BLOCK or (n <= most and (n < 4 * _LEAST_BLOCK or n % ALIGNMENT == 0)):
        return -(-n // -(-n // most))
    return -(-n // (max(2, -(-n // most)) * ALIGNMENT)) * ALIGNMENT


def fold_rows(step: Callable[[T, Any, Array, Array], T], init: T, rows: Any, most: int) -> T:
    """Folds `step(carry, block, start, is_new)` over blocks. A row seen before is not new."""
    n = _length(rows)
    size = _block_size(n, most)
    n_blocks = -(-n // size)

    def body(i: Array, carry: T) -> T:
        # The last block overlaps the one before it, since padding would copy all the rows.
        start = jnp.minimum(i * size, n - size)
        block = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size), rows)
        return step(carry, block, start, start + jnp.arange(size) >= i * size)

    return lax.fori_loop(0, n_blocks, body, init)


def map_rows(f: Callable[[Any], T], rows: Any, most: int) -> T:
    """`f(rows)`, computed on about `most` rows at a time."""
    if is_symbolic(rows):
        return _map_padded_blocks(f, rows, min(most, _EXPORTED_BLOCK))
    n = _length(rows)
    size = _block_size(n, most) if n else n
    if size == n:
        return f(rows)

    def step(out: T, block: Any, start: Array, _: Array) -> T:
        write = lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, start, 0)
        return jax.tree.map(write, out, f(block))

    f = jax.jit(f)  # traced once, for its shapes and for the loop
    shapes = jax.eval_shape(f, jax.tree.map(lambda a: a[:size], rows))
    out = jax.tree.map(lambda s: jnp.zeros((n, *s.shape[1:]), s.dtype), shapes)
    return fold_rows(step, out, rows, most)


def is_symbolic(rows: Any) -> bool:
    """Whether their number is a variable, as in `jax.export`."""
    return export.is_symbolic_dim(jax.tree.leaves(rows)[0].shape[0])


def _map_padded_blocks(f: Callable[[Any], T], rows: Any, size: int) -> T:
    n = jax.tree.leaves(rows)[0].shape[0]
    index = jnp.arange((n + size - 1) // size)[:, None] * size + jnp.arange(size)
    found = lax.map(f, jax.tree.map(lambda a: a.at[index].get(mode="clip"), rows))
    return jax.tree.map(lambda a: a[jnp.arange(n) // size, jnp.arange(n) % size], found)


def _trees_at_once(trees: Any, work: int) -> int:
    n_trees = _length(trees)
    most = max(1, min(n_trees, _ACCELERATOR_BLOCK // max(work, 1)))
    return next(size for size in range(most, 0, -1) if n_trees % size == 0)


def map_stack(f: Callable[[Any], T], stack: Any, work: int) -> T:
    """`vmap(f)(stack)` over trees or columns, each needing about `work` numbers of scratch."""
    f = jax.jit(f)
    return lax.platform_dependent(
        cpu=lambda: lax.map(f, stack),
        default=lambda: lax.map(f, stack, batch_size=_trees_at_once(stack, work)),
    )


def map_on_any_device(f: Callable[[Any], T], stack: Any, work: int = 1) -> T:
    """`vmap(f)(stack)`: one at a time on a CPU, and elsewhere as many as the device has room for.

    Unlike `map_stack` it traces one loop, for the default device, which halves a CPU's wait.
    """
    if compiles_for_cpu():
        return lax.map(f, stack)
    count, most = _length(stack), max(1, _room_on_device() // work)
    if count <= most:
        return jax.vmap(f)(stack)
    batches = -(-count // most)
    # The last entry fills up the last batch, since a shorter one would compile apart.
    index = np.minimum(np.arange(batches * -(-count // batches)), count - 1).reshape(batches, -1)
    found = lax.map(jax.vmap(f), pick(stack, index))
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:count], found)


def _room_on_device() -> int:
    """How many numbers fill a third of its memory."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**35) // 12


def map_first(f: Callable[[Any], T], stack: Any, count: Array | None, work: int) -> T:
    """`map_stack` for the first `count` entries, or all of them. The other results are zeros."""
    if count is None:
        return map_stack(f, stack, work)
    f, size = jax.jit(f), _length(stack)

    def one_by_one() -> T:
        shapes = jax.eval_shape(f, pick(stack, 0))
        zeros = jax.tree.map(lambda s: jnp.zeros((size, *s.shape), s.dtype), shapes)
        result = lambda i: unfused(f(pick(stack, i)))
        write = lambda i, out: jax.tree.map(lambda a, b: a.at[i].set(b), out, result(i))
        return lax.fori_loop(0, count, write, zeros)

    def many_at_once() -> T:
        masked = lambda each: jax.tree.map(lambda a: jnp.where(each[1], a, 0), f(each[0]))
        is_used = jnp.arange(size) < count
        return lax.map(masked, (stack, is_used), batch_size=_trees_at_once(stack, work))

    return lax.platform_dependent(cpu=one_by_one, default=many_at_once)


def sum_stack(add: Callable[[Array, Any], Array], zeros: Array, stack: Any) -> Array:
    """The sum of `add(zeros, tree)` over trees. On a CPU, `add` updates one total in place."""
    add, n = jax.jit(add), _length(stack)
    return lax.platform_dependent(
        cpu=lambda: lax.scan(lambda total, tree: (add(total, tree), None), zeros, stack)[0],
        default=lambda: n * mean_trees(lambda t: add(zeros, t), stack, jnp.int32(n), zeros.size),
    )


def mean_trees(
    f: Callable[[Any], Array], trees: Any, n_trees: Array, work: int, *, log: bool = False
) -> Array:
    """The mean of `f(tree)` over the first `n_trees`. With `log`, values and mean are logs."""
    f = jax.jit(f)
    shape = jax.eval_shape(f, pick(trees, 0))
    zero, add, total = (-jnp.inf, jnp.logaddexp, jax.nn.logsumexp) if log else (0, jnp.add, jnp.sum)
    init = jnp.full(shape.shape, zero, shape.dtype)

    def one_by_one() -> Array:
        return lax.fori_loop(0, n_trees, lambda t, so_far: add(so_far, f(pick(trees, t))), init)

    def many_at_once() -> Array:
        size = _trees_at_once(trees, work)
        masked = jax.vmap(lambda tree, used: jnp.where(used, f(tree), zero))
        inputs = trees, jnp.arange(_length(trees)) < n_trees
        blocks = jax.tree.map(lambda a: a.reshape(len(a) // size, size, *a.shape[1:]), inputs)
        return lax.scan(lambda s, b: (add(s, total(masked(*b), axis=0)), None), init, blocks)[0]

    result = lax.platform_dependent(cpu=one_by_one, default=many_at_once)
    count = n_trees.astype(result.dtype)
    return result - jnp.log(count) if log else result / count
