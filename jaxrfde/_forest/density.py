"""The forest's log density in the cube: the log of the mean over trees."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._blocks import map_rows, mean_trees, rows_per_block
from jaxrfde._forest.codes import cell_codes, halvings, pack
from jaxrfde._forest.dense import Dense, leaf_index
from jaxrfde._forest.sparse import Sparse
from jaxrfde._forest.trees import Table, Trees
from jaxrfde._forest.walk import towards
from jaxrfde._partition import Partition
from jaxrfde._pytree import take


def log_density(trees: Trees, points: Array) -> Array:
    """`(n, d)` points of the grid to `(n,)`."""
    if isinstance(trees.tables, Dense):
        return _look_up(trees, points)
    if not trees.may_be_plain:
        return walk(trees, points)
    return lax.cond(trees.is_plain, _search, walk, trees, points)


def walk(trees: Trees, points: Array, left_out: Array | None = None) -> Array:
    """The general case. `left_out` is the weight that each row takes from its own cells."""

    def block(rows: tuple[Array, Array | None]) -> Array:
        def one_tree(each: tuple[Partition, Table]) -> Array:
            tree = trees.tree(*each)

            def one_row(point: Array, own: Array | None) -> Array:
                own_weight = 0 if own is None else own
                return tree.log_density(towards(point), trees.depth, trees.smoothing, own_weight)

            return jax.vmap(one_row)(*rows)

        return mean_trees(one_tree, trees.each, trees.n_trees, 4 * rows[0].size, log=True)

    return map_rows(block, (points, left_out), rows_per_block(4 * points.shape[1]))


def _look_up(trees: Trees, points: Array) -> Array:
    depth = trees.max_depth
    packed = pack(trees.partitions, points, depth)

    def one_tree(each: tuple[Partition, Dense]) -> Array:
        return take(each[1].densities, leaf_index(cell_codes(each[0], packed, depth), depth))

    return jnp.log(mean_trees(one_tree, trees.each, trees.n_trees, len(points)))


def _search(trees: Trees, points: Array) -> Array:
    """The paper's estimator: count / (n · volume)."""
    depth, dtype = trees.max_depth, trees.smoothing.dtype
    packed = pack(trees.partitions, points, depth)

    def one_tree(each: tuple[Partition, Sparse]) -> Array:
        partition, table = each
        count = table.count_of(cell_codes(partition, packed, depth)).astype(dtype)
        return (
            count / total * 2 * (1 << (halvings(partition, packed, depth) - 1).astype(jnp.uint32))
        )

    total = trees.tables.counts[0].sum().astype(dtype)
    return jnp.log(mean_trees(one_tree, trees.each, trees.n_trees, 4 * len(points)))
