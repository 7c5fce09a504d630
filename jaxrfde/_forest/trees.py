"""A forest on the unit cube: T partitions, their counts, and the estimator's two settings."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._blocks import map_rows, map_stack, rows_per_block
from jaxrfde._forest import sparse
from jaxrfde._forest.codes import bit_at, is_unrolled
from jaxrfde._forest.dense import Dense, leaf_codes
from jaxrfde._forest.sparse import Sparse
from jaxrfde._forest.steps import Steps
from jaxrfde._forest.walk import Tree, density_ratio
from jaxrfde._partition import Partition
from jaxrfde._pytree import pytree, static

Table = Dense | Sparse


@pytree
class Trees:
    partitions: Partition  # stacked
    tables: Table  # stacked; counted at `max_depth`, whatever `depth` is
    steps: Steps | None
    depth: Array
    smoothing: Array
    n_trees: Array  # the first so many are in use
    max_depth: int = static()

    @property
    def each(self) -> tuple[Partition, Table]:
        """What to map over."""
        return self.partitions, self.tables

    def tree(self, partition: Partition, table: Table) -> Tree:
        return Tree(partition, table.walker(), self.steps, self.max_depth)

    @property
    def may_be_plain(self) -> bool:
        return self.steps is None and is_unrolled(self.partitions, self.max_depth)

    @property
    def is_plain(self) -> Array:
        """The paper's estimator at full depth, which needs nothing but the counts of leaves."""
        return self.may_be_plain & (self.smoothing == 0) & (self.depth == self.max_depth)


def ready_to_score(trees: Trees, *, has_forks: bool = False) -> Trees:
    """Derives what scoring needs. Call it after any change to the counts or the settings."""
    if isinstance(trees.tables, Dense):
        tables = Dense(trees.tables.counts, _leaf_densities(trees))
        return dataclasses.replace(trees, tables=tables)
    if has_forks:
        return trees
    return _add_forks(trees, ~trees.is_plain) if trees.may_be_plain else with_forks(trees)


def ready_to_walk(trees: Trees) -> Trees:
    """Adds the forks that a plain forest's fit left out."""
    lacks_forks = isinstance(trees.tables, Sparse) and trees.may_be_plain
    return _add_forks(trees, trees.is_plain) if lacks_forks else trees


def with_forks(trees: Trees) -> Trees:
    if isinstance(trees.tables, Dense):
        return trees
    tables = map_stack(sparse.with_forks, trees.tables, 8 * trees.tables.counts.shape[1])
    return dataclasses.replace(trees, tables=tables)


def _add_forks(trees: Trees, needed: Array) -> Trees:
    return lax.cond(needed, with_forks, lambda same: same, trees)


def _leaf_densities(trees: Trees) -> Array:
    dtype, counts = trees.smoothing.dtype, trees.tables.counts

    def by_halves(table: Table) -> Array:
        totals, density = table.walker().totals.astype(dtype), jnp.ones(1, dtype)
        for level in range(trees.max_depth):
            parents = totals[2**level : 2 ** (level + 1), None]
            children = totals[2 ** (level + 1) : 2 ** (level + 2)].reshape(-1, 2)
            ratio = density_ratio(children, parents, 0.5, trees.smoothing)
            density = (density[:, None] * jnp.where(level < trees.depth, ratio, 1)).ravel()
        return density

    def by_walking(each: tuple[Partition, Table]) -> Array:
        tree = trees.tree(*each)

        def leaf(code: Array) -> Array:
            follow = lambda level, _: bit_at(code, level)
            return jnp.exp(tree.log_density(follow, trees.depth, trees.smoothing))

        codes = leaf_codes(trees.max_depth).T
        return map_rows(jax.vmap(leaf), codes, rows_per_block(4 * trees.partitions.d))

    if trees.steps is not None or trees.partitions.cuts == "random":
        return map_stack(by_walking, trees.each, counts.shape[1] * trees.partitions.d)
    return lax.cond(
        (trees.smoothing == 0) & (trees.depth == trees.max_depth),
        lambda: (
            counts.astype(dtype) * (counts.shape[1] / counts.sum(1, keepdims=True).astype(dtype))
        ),
        lambda: map_stack(by_halves, trees.tables, counts.shape[1]),
    )
