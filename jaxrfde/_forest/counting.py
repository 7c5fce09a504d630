"""Counts rows into the cells of every tree."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrfde._core.arrays import add_at
from jaxrfde._core.blocks import ALIGNMENT, fold_rows, map_rows, map_stack, rows_per_block
from jaxrfde._core.shards import on_any_mesh
from jaxrfde._data.training import TrainingRows
from jaxrfde._forest.codes import cell_codes, first_below, n_words, pack
from jaxrfde._forest.dense import Dense, leaf_codes, leaf_index
from jaxrfde._forest.partition import GRID_BITS, Partition
from jaxrfde._forest.sparse import Sparse, tabulate
from jaxrfde._forest.steps import ToGrid
from jaxrfde._forest.trees import Bare, Trees

_Rows = tuple[Array, Array | None]  # and their weights
_ALWAYS_DENSE = 12
_FLOAT_BLOCK = 2**12  # a longer run of float32 additions into one cell would drift


def is_dense(depth: int, capacity: int) -> bool:
    """Whether a count for every cell is small, or no larger than a list of the occupied ones."""
    return depth <= _ALWAYS_DENSE or (depth <= GRID_BITS and 2**depth <= 2 * capacity)


@functools.partial(jax.jit, static_argnames=("capacity", "finish"))
@on_any_mesh
def count(
    trees: Trees, to_grid: ToGrid, data: TrainingRows, capacity: int, finish: Callable | None
) -> tuple[Any, Array]:
    """The stacked tables, and whether the cells fit. `finish` converts each sparse one."""
    partitions, depth, shards = trees.partitions, trees.max_depth, data.shards
    x, weights = data.x, None if data.weights is None else jnp.asarray(data.weights)
    if is_dense(depth, capacity):
        total = lambda *arguments: shards.total(_count_dense(*arguments, depth=depth))
        return Dense(shards.reduce(total, (x, weights), partitions, to_grid)), jnp.asarray(True)
    # Lists of cells would be larger than the rows, so here devices share rows, and divide trees.
    to_points = lambda x, f: map_rows(f, x, rows_per_block(x.shape[1]))
    points, weights = shards.whole((shards.map(to_points, x, to_grid), weights))

    def some_trees(stack: Partition, packed: Array, weights: Array | None) -> tuple[Sparse, Array]:
        def one_tree(tree: Partition) -> tuple[Sparse, Array]:
            codes = tuple(word[: len(x)] for word in cell_codes(tree, packed, depth))
            table, fits = tabulate(codes, weights, capacity)
            return table if finish is None else finish(table), fits

        return map_stack(one_tree, stack, 8 * len(x))

    packed = pack(partitions, jnp.pad(points, ((0, -len(x) % ALIGNMENT), (0, 0))), depth)
    tables, fits = shards.whole(shards.map(some_trees, partitions, packed, weights))
    return tables, fits.all()


def coarsen(tables: Bare, depth: int) -> Bare:
    """The tables that counting at a smaller depth would have given."""
    n_trees, size = tables.counts.shape
    if isinstance(tables, Dense):
        return Dense(tables.counts.reshape(n_trees, 2**depth, -1).sum(2, dtype=tables.counts.dtype))

    def one_tree(table: Sparse) -> Bare:
        if is_dense(depth, size):
            return Dense(_every_count(table, depth))
        return tabulate(first_below(table.codes[: n_words(depth)], depth), table.counts, size)[0]

    return map_stack(one_tree, tables, 8 * size)


def add_tables(parts: list[Bare], depth: int, capacity: int) -> tuple[Bare, Array]:
    """The stacked tables of all the parts' rows, and whether the cells fit."""

    def one_tree(parts: list[Bare]) -> tuple[Bare, Array]:
        if is_dense(depth, capacity):
            counts = functools.reduce(jnp.add, [_every_count(part, depth) for part in parts])
            return Dense(counts), jnp.asarray(True)
        codes = [leaf_codes(depth) if isinstance(part, Dense) else part.codes for part in parts]
        joined = tuple(jnp.hstack(words) for words in zip(*codes, strict=True))
        return tabulate(joined, jnp.hstack([part.counts for part in parts]), capacity)

    tables, fits = map_stack(one_tree, parts, 16 * capacity)
    return tables, fits.all()


def _every_count(table: Bare, depth: int) -> Array:
    if isinstance(table, Dense):
        return table.counts
    zeros = jnp.zeros(2**depth, table.counts.dtype)
    return add_at(zeros, leaf_index(table.codes, depth), table.counts)


def _count_dense(rows: _Rows, partitions: Partition, to_grid: ToGrid, *, depth: int) -> Array:
    dtype = jnp.int32 if rows[1] is None else rows[1].dtype

    def add_block(sums: tuple, block: _Rows, _: Array, is_new: Array) -> tuple[Array, ...]:
        x, weights = block
        packed = pack(partitions, to_grid(x), depth)
        added = is_new.astype(dtype) if weights is None else jnp.where(is_new, weights, 0)

        def one_tree(tree: Partition) -> Array:
            leaves = leaf_index(cell_codes(tree, packed, depth), depth)
            return add_at(jnp.zeros(2**depth, dtype), leaves, added)

        counts = map_stack(one_tree, partitions, len(added))
        if len(sums) == 1:
            return (sums[0] + counts,)
        counts -= sums[1]  # Kahan's summation
        total = sums[0] + counts
        return total, (total - sums[0]) - counts

    is_inexact = dtype == jnp.float32
    zeros = jnp.zeros((len(partitions.depth), 2**depth), dtype)
    most = max(2**depth, _FLOAT_BLOCK if is_inexact else rows_per_block(partitions.d))
    return fold_rows(add_block, (zeros,) * (1 + is_inexact), rows, most)[0]
