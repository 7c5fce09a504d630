"""Applies a model to any number of rows, while compiling for only a few batch sizes."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._core.arrays import pad_to
from jaxrfde._core.blocks import is_symbolic, map_rows
from jaxrfde._core.centring import Rows
from jaxrfde._core.checks import is_traced
from jaxrfde._core.fitted import Fitted
from jaxrfde._core.pytree import pytree, static
from jaxrfde._core.shards import Shards, find_shards, mesh_of, on_any_mesh
from jaxrfde._core.threads import in_threads, is_eager, on_cpu

T = TypeVar("T")


@pytree
class RowKeys:
    """A random key for each row, as plain integers, which NumPy can cut into batches."""

    data: Array
    impl: str = static()

    @property
    def keys(self) -> Array:
        return jax.random.wrap_key_data(self.data, impl=self.impl)


@functools.partial(jax.jit, static_argnums=1)
def row_keys(key: Array, n: int) -> RowKeys:
    return RowKeys(jax.random.key_data(jax.random.split(key, n)), str(jax.random.key_impl(key)))


def by_rows(f: Callable[..., T], model: Fitted, rows: Rows, *more: Any) -> T:
    """`f(model, x, *more)` for centred `(n, d)` rows, reshaped to the batch that the caller gave.

    `f` treats each row alone, and returns arrays that are `(n,)` or `(n, d)`. Each of `more` has a
    leading axis of n, or is None.
    """
    model, centring = model._anonymous(), model._centring
    shape = centring.batch_shape(rows.values)
    if not math.prod(shape) or not is_eager(model, rows, more):
        shards = find_shards(rows.values) if shape and mesh_of(rows) else Shards()
        return _in_one_program(f, shards, model, rows, more)
    is_cpu = on_cpu(model, rows, more)
    x = centring.centre_on_host(rows) if is_cpu else centring.centre(rows)
    results = in_batches(lambda batch: f(model, *batch), (x, *more), model._batch_size(len(x)))
    return jax.device_put(_like_the_batch(results, shape, centring.row_shape))


def in_batches(f: Callable[[Any], T], rows: Any, size: int) -> T:
    """`f(rows)` for concrete rows, padded with copies of the last. On a CPU the result is NumPy."""
    n = len(jax.tree.leaves(rows)[0])
    if not on_cpu(rows):  # an accelerator wants all the rows at once
        padded = jax.tree.map(lambda a: pad_to(jnp.asarray(a), power_of_two(n), mode="edge"), rows)
        return jax.tree.map(lambda a: a[:n], f(padded))
    rows = jax.tree.map(np.asarray, rows)
    batch = lambda start: jax.tree.map(lambda a: pad_to(a[start:][:size], size, mode="edge"), rows)
    parts = in_threads(lambda start: f(batch(start)), range(0, n, size))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:n], *parts)


def in_blocks(f: Callable[[Any], T], rows: Any, size: int) -> T:
    """`f(rows)`, for a program. Concrete rows go `size` at a time, and give NumPy arrays."""
    n = len(jax.tree.leaves(rows)[0])
    if is_traced(rows):
        return f(rows)
    padded = rows if n else jax.tree.map(lambda a: pad_to(a, 1), rows)
    return jax.tree.map(lambda a: np.asarray(a)[:n], in_batches(f, padded, size))


def power_of_two(n: int, least: int = 16) -> int:
    """The first that is at least both of these."""
    return max(least, 2 ** (n - 1).bit_length())


def _like_the_batch(results: T, shape: tuple[int, ...], row_shape: tuple[int, ...]) -> T:
    return jax.tree.map(lambda a: a.reshape(shape + row_shape * (a.ndim - 1)), results)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _in_one_program(f: Callable[..., T], shards: Shards, model: Any, rows: Rows, more: tuple) -> T:
    def of_shard(shard: tuple[Rows, tuple], model: Any) -> T:
        centring = model._centring
        arrays = centring.centre(shard[0]), *shard[1]
        if is_symbolic(arrays):
            results = map_rows(lambda block: f(model, *block), arrays, model._block)
        elif len(arrays[0]):
            results = f(model, *arrays)
        else:
            one_row = jax.tree.map(lambda a: jnp.zeros((1, *a.shape[1:]), a.dtype), arrays)
            results = jax.tree.map(lambda a: a[:0], f(model, *one_row))
        return _like_the_batch(results, centring.batch_shape(shard[0].values), centring.row_shape)

    run = lambda model, shard: shards.map(of_shard, shard, model)
    return on_any_mesh(run, shards.axes)(model, (rows, more))
