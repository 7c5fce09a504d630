"""The forest's log density in the cube: the log of the mean over trees."""

import jax.numpy as jnp
from jax import Array

from jaxrfde._core.arrays import take
from jaxrfde._core.blocks import map_rows, mean_trees
from jaxrfde._forest import gains
from jaxrfde._forest.codes import cell_codes, pack
from jaxrfde._forest.dense import Dense, leaf_index
from jaxrfde._forest.partition import WALK_BLOCK, Partition, towards
from jaxrfde._forest.trees import Counts, Trees
from jaxrfde._forest.trie import Trie


def log_density(trees: Trees, points: Array) -> Array:
    """`(n, d)` points of the grid to `(n,)`."""
    if trees.has_old_gains:
        return walk(trees, points, jnp.zeros(len(points), jnp.int32))
    depth, n = trees.max_depth, len(points)
    packed = pack(trees.partitions, points, depth)

    def look_up(each: tuple[Partition, Dense]) -> Array:
        assert each[1].densities is not None
        return take(each[1].densities, leaf_index(cell_codes(each[0], packed, depth), depth))

    def search(each: tuple[Partition, Trie]) -> Array:
        codes = cell_codes(each[0], packed, depth)
        return gains.log_density(trees.tree(*each), each[1], codes, trees.depth, trees.smoothing)

    if isinstance(trees.tables, Dense):
        return jnp.log(mean_trees(look_up, trees.each, trees.n_trees, n))
    return mean_trees(search, trees.each, trees.n_trees, 16 * n, log=True)


def walk(trees: Trees, points: Array, left_out: Array) -> Array:
    """The same, less the weight that each row takes from its own cells."""

    def block(rows: tuple[Array, Array]) -> Array:
        n, path = len(rows[0]), towards(rows[0])

        def one_tree(each: tuple[Partition, Counts]) -> Array:
            return trees.tree(*each).log_density(path, n, trees.depth, trees.smoothing, rows[1])

        return mean_trees(one_tree, trees.each, trees.n_trees, n * (16 + trees.max_depth), log=True)

    return map_rows(block, (points, left_out), WALK_BLOCK)
