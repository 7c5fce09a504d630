"""Draws from a forest in the cube: a tree, then a leaf of it, then a point in the leaf."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._core.arrays import pick, unfused
from jaxrfde._core.blocks import map_rows, rows_per_block
from jaxrfde._forest.partition import WALK_BLOCK, corners
from jaxrfde._forest.steps import in_cube
from jaxrfde._forest.trees import Trees
from jaxrfde._forest.walk import Place, Tree


def sample_cube(keys: Array, trees: Trees) -> Array:
    """A row for each key."""
    pick_tree, dtype, d = tree_picker(trees), trees.smoothing.dtype, trees.partitions.d

    def draw(key: Array) -> tuple[Array, Array, Array]:
        tree_key, leaf_key, point_key = jax.random.split(key, 3)
        t = jax.random.randint(tree_key, (), 0, trees.n_trees, jnp.int32)
        turns = jax.random.uniform(leaf_key, (max(1, trees.max_depth),), dtype)
        return t, turns, jax.random.uniform(point_key, (d,), dtype)

    def block(keys: Array) -> Array:
        t, turns, place = jax.vmap(draw, out_axes=-1)(keys)
        tree = pick_tree(t)
        return point_in(tree, _draw_leaf(turns, tree, trees), place).T

    return map_rows(block, keys, min(WALK_BLOCK, rows_per_block(4 * d)))


def tree_picker(trees: Trees) -> Callable[[Array], Tree]:
    """Gives each row a tree of its own, without a copy of that tree's counts."""
    walkers = jax.vmap(lambda table: table.walker())(trees.tables)

    def tree_at(t: Array) -> Tree:
        counts = dataclasses.replace(walkers, tree=t)
        return Tree(pick(trees.partitions, t), counts, trees.steps, trees.max_depth)

    return tree_at


def _draw_leaf(uniforms: Array, tree: Tree, trees: Trees) -> Place:
    def step(level: Array, place: Place) -> Place:
        cut = unfused(tree.cut(place))

        def mass(right: Array) -> Array:
            count = tree.counts.child(place.node, level, right).total
            return count + 2 * trees.smoothing * tree.volume_share(cut, right, uniforms.dtype)

        left, right = mass(jnp.asarray(False)), mass(jnp.asarray(True))
        return tree.child(place, level, cut, unfused(uniforms[level] >= left / (left + right)))

    return lax.fori_loop(0, trees.depth, step, tree.root(uniforms.shape[1:]))


def point_in(tree: Tree, place: Place, uniforms: Array) -> Array:
    """The point at these `(d, ...)` shares of the way across a node's box."""
    columns = lax.broadcasted_iota(jnp.int32, uniforms.shape, 0)
    box = corners(tree.partition, place.cell)
    lo, hi = (in_cube(tree.steps, columns, corner, uniforms.dtype) for corner in box)
    return jnp.minimum(lo + uniforms * (hi - lo), jnp.nextafter(hi, lo))
