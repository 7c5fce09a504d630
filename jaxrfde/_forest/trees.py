"""A forest on the unit cube: T partitions, their counts, and the estimator's two settings."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._core.blocks import map_rows, map_stack
from jaxrfde._core.pytree import pytree, saved_as, static
from jaxrfde._core.shards import on_any_mesh
from jaxrfde._forest.codes import Codes, along
from jaxrfde._forest.dense import Dense, leaf_codes
from jaxrfde._forest.gains import fork_gains
from jaxrfde._forest.partition import WALK_BLOCK, Partition
from jaxrfde._forest.sparse import Sparse
from jaxrfde._forest.steps import Steps
from jaxrfde._forest.trie import Trie, make_trie
from jaxrfde._forest.walk import Tree, density_ratio

Bare = Dense | Sparse  # counts as they are made, added and saved
Counts = Dense | Trie  # and with what is derived from them


@saved_as("forest_trees", "partitions tables steps depth smoothing n_trees max_depth")
@pytree
class Trees:
    partitions: Partition  # stacked
    tables: Counts  # stacked; counted at `max_depth`, whatever `depth` is
    steps: Steps | None
    depth: Array
    smoothing: Array
    n_trees: Array  # the first so many are in use
    max_depth: int = static()
    has_old_gains: bool = static(default=False)  # those of another smoothing, so rows must walk

    @property
    def each(self) -> tuple[Partition, Counts]:
        """What to map over."""
        return self.partitions, self.tables

    def tree(self, partition: Partition, table: Counts) -> Tree:
        return Tree(partition, table.walker(), self.steps, self.max_depth)

    def _before_saving(self) -> "Trees":
        return dataclasses.replace(self, tables=bare(self.tables))

    def _after_loading(self) -> "Trees":
        restore = lambda trees: with_counts(trees, trees.tables)
        for _ in range(self.depth.ndim):  # a batch of forests
            restore = jax.vmap(restore)
        return restore(self)


def bare(tables: Counts) -> Bare:
    """The counts, without what is derived from them."""
    counts = tables.counts
    return Dense(counts) if isinstance(tables, Dense) else Sparse(tables.codes, counts)


def with_counts(trees: Trees, tables: Bare) -> Trees:
    return ready_to_score(dataclasses.replace(trees, tables=ready_to_walk(tables)))


@jax.jit
@on_any_mesh
def ready_to_walk(tables: Bare) -> Counts:
    if isinstance(tables, Dense):
        return tables
    return map_stack(make_trie, tables, 8 * tables.counts.shape[1])


def ready_to_score(trees: Trees) -> Trees:
    """Derives what scoring needs. Call it after any change to the counts or the settings."""
    if isinstance(trees.tables, Dense):
        tables = Dense(trees.tables.counts, _leaf_densities(trees))
    else:
        tables = dataclasses.replace(trees.tables, gains=_gains(trees))
    return dataclasses.replace(trees, tables=tables, has_old_gains=False)


@jax.jit
@on_any_mesh
def _gains(trees: Trees) -> Array:
    one_tree = lambda each: fork_gains(trees.tree(*each), each[1], trees.smoothing)
    return map_stack(one_tree, trees.each, 16 * trees.tables.capacity)


@jax.jit
@on_any_mesh
def _leaf_densities(trees: Trees) -> Array:
    dtype, counts = trees.smoothing.dtype, trees.tables.counts

    def by_halves(table: Dense) -> Array:
        totals, density = table.walker().totals.astype(dtype), jnp.ones(1, dtype)
        for level in range(trees.max_depth):
            parents = totals[2**level : 2 ** (level + 1), None]
            children = totals[2 ** (level + 1) : 2 ** (level + 2)].reshape(-1, 2)
            ratio = density_ratio(children, parents, 0.5, trees.smoothing)
            density = (density[:, None] * jnp.where(level < trees.depth, ratio, 1)).ravel()
        return density

    def by_walking(each: tuple[Partition, Dense]) -> Array:
        tree = trees.tree(*each)

        def leaves(codes: Codes) -> Array:
            n = len(codes[0])
            return jnp.exp(tree.log_density(along(codes), n, trees.depth, trees.smoothing))

        return map_rows(leaves, leaf_codes(trees.max_depth), WALK_BLOCK)

    if trees.steps is not None or trees.partitions.cuts == "random":
        return map_stack(by_walking, trees.each, counts.shape[1] * trees.max_depth)
    scale = lambda: counts.shape[1] / counts.sum(1, keepdims=True).astype(dtype)
    general = lambda: map_stack(by_halves, trees.tables, counts.shape[1])
    is_paper = (trees.smoothing == 0) & (trees.depth == trees.max_depth)
    return lax.cond(is_paper, lambda: counts.astype(dtype) * scale(), general)
