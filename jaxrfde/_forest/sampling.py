"""Draws from a forest in the cube: a tree, then a leaf of it, then a point in the leaf."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._blocks import map_rows, rows_per_block
from jaxrfde._forest.steps import in_cube
from jaxrfde._forest.trees import Trees, ready_to_walk
from jaxrfde._forest.walk import Place, Tree
from jaxrfde._partition import corners


def sample_cube(key: Array, trees: Trees, n: int) -> Array:
    trees = ready_to_walk(trees)
    pick_tree = tree_picker(trees)

    def one_row(key: Array) -> Array:
        tree_key, leaf_key, point_key = jax.random.split(key, 3)
        tree = pick_tree(jax.random.randint(tree_key, (), 0, trees.n_trees, jnp.int32))
        return point_in(point_key, tree, _draw_leaf(leaf_key, tree, trees), trees.smoothing.dtype)

    return map_rows(
        jax.vmap(one_row), jax.random.split(key, n), rows_per_block(4 * trees.partitions.d)
    )


def tree_picker(trees: Trees) -> Callable[[Array], Tree]:
    """Gives each row a tree of its own under `vmap`, without a copy of that tree's counts."""
    walkers = jax.vmap(lambda table: table.walker())(trees.tables)

    def pick(t: Array) -> Tree:
        partition = jax.tree.map(lambda a: a[t], trees.partitions)
        return Tree(partition, dataclasses.replace(walkers, tree=t), trees.steps, trees.max_depth)

    return pick


def _draw_leaf(key: Array, tree: Tree, trees: Trees) -> Place:
    dtype = trees.smoothing.dtype
    uniforms = jax.random.uniform(key, (max(1, trees.max_depth),), dtype)

    def step(level: Array, place: Place) -> Place:
        cut = tree.cut(place)

        def mass(right: Array) -> Array:
            count = tree.counts.child(place.node, level, right).total
            return count + 2 * trees.smoothing * tree.volume_share(cut, right, dtype)

        left, right = mass(jnp.asarray(False)), mass(jnp.asarray(True))
        return tree.child(place, level, cut, uniforms[level] >= left / (left + right))

    return lax.fori_loop(0, trees.depth, step, tree.root())


def point_in(key: Array, tree: Tree, place: Place, dtype: jnp.dtype) -> Array:
    columns = jnp.arange(tree.partition.d, dtype=jnp.int32)
    lo, hi = (in_cube(tree.steps, columns, corner, dtype) for corner in corners(place.cell))
    return jnp.minimum(jax.random.uniform(key, lo.shape, dtype, lo, hi), jnp.nextafter(hi, lo))
