"""Exact marginals and conditionals of a forest in the cube.

A row with hidden columns is a flat that crosses many cells. Within a cell that holds no training
row the density is constant, so only the occupied ones need a visit. Each visit is a fresh walk from
the root, which spares a stack for every row.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._core.arrays import select, take
from jaxrfde._core.blocks import map_rows, map_stack
from jaxrfde._forest.partition import Partition
from jaxrfde._forest.sampling import point_in, tree_picker
from jaxrfde._forest.trees import Counts, Trees
from jaxrfde._forest.walk import Place, Tree

_BLOCK = 256  # rows; each block takes as long as its slowest


class _Sum(NamedTuple):
    """Over cells in a fixed order. A path is `(max_depth,)`: whether each level goes right."""

    log_total: Array
    picked: Array  # the path to the cell in which the total passed a target


def log_marginal(trees: Trees, points: Array, observed: Array) -> Array:
    """`(n, d)` points of the grid and masks, to `(n,)`."""
    mean = lambda rows: jax.nn.logsumexp(_by_tree(trees, *rows), 1, b=1 / trees.n_trees)
    return map_rows(mean, (points, observed), _BLOCK)


def draw_hidden(keys: Array, trees: Trees, points: Array, observed: Array) -> Array:
    """Rows of the cube whose hidden columns follow the conditional; NaN where there is none."""
    dtype = trees.smoothing.dtype
    pick_tree = tree_picker(trees)

    def one_row(key: Array, point: Array, observed: Array, by_tree: Array) -> Array:
        tree_key, cell_key, point_key = jax.random.split(key, 3)
        t = jax.random.categorical(tree_key, by_tree).astype(jnp.int32)
        target = by_tree[t] + jnp.log1p(-jax.random.uniform(cell_key, (), dtype))
        tree = pick_tree(t)
        path = _sum_cells(tree, trees, point, observed, target).picked

        def follow(level: Array, place: Place) -> Place:
            child = tree.child(place, level, tree.cut(place), path[level])
            return select(place.node.total > 0, child, place)

        leaf = lax.fori_loop(0, trees.depth, follow, tree.root())
        u = point_in(tree, leaf, jax.random.uniform(point_key, point.shape, dtype))
        return jnp.where(by_tree[t] > -jnp.inf, u, jnp.nan)

    block = lambda rows: jax.vmap(one_row)(rows[0], rows[1], rows[2], _by_tree(trees, *rows[1:]))
    return map_rows(block, (keys, points, observed), _BLOCK)


def _by_tree(trees: Trees, points: Array, observed: Array) -> Array:
    """`(n, trees)` log marginals; -inf for the trees that are not in use."""

    def one_tree(each: tuple[Partition, Counts]) -> Array:
        tree = trees.tree(*each)
        return jax.vmap(lambda *row: _sum_cells(tree, trees, *row).log_total)(points, observed)

    logs = map_stack(one_tree, trees.each, 8 * points.size).T
    return jnp.where(jnp.arange(logs.shape[1]) < trees.n_trees, logs, -jnp.inf)


def _sum_cells(
    tree: Tree, trees: Trees, point: Array, observed: Array, target: Array | None = None
) -> _Sum:
    """Sums mass over observed volume, across the cells that agree with the observed columns."""
    dtype, levels = trees.smoothing.dtype, jnp.arange(max(1, trees.max_depth))

    def add(old: _Sum, log_term: Array, path: Array) -> _Sum:
        total = jnp.logaddexp(old.log_total, log_term)
        if target is None:
            return old._replace(log_total=total)
        is_picked = (old.log_total < target) & (log_term > -jnp.inf)
        return _Sum(total, jnp.where(is_picked, path, old.picked))

    def visit(state: tuple[_Sum, Array, Array]) -> tuple[_Sum, Array, Array]:
        """Follows the last path to the level `turn`, goes right there, and then keeps left."""
        turn = state[2]

        def step(level: Array, carry: tuple) -> tuple:
            total, path, next_turn, place, log_weight = carry
            cut = tree.cut(place)
            is_hidden = ~take(observed, cut.column) & (place.node.total > 0)
            sides = [tree.child(place, level, cut, jnp.asarray(right)) for right in (False, True)]
            has_left, has_right = (side.node.total > 0 for side in sides)
            forks = is_hidden & has_left & has_right
            at_fork = jnp.where(level < turn, path[level], level == turn)
            right = jnp.where(forks, at_fork, has_right)
            right = jnp.where(is_hidden, right, take(point, cut.column) >= cut.at)
            child = select(right, sides[1], sides[0])
            path = jnp.where(levels == level, right, path)

            # The first walk to pass an empty sibling adds it.
            empty_mass = tree.mass_share(place, 0, cut, ~right, trees.smoothing)
            is_added = is_hidden & ~forks & (level > turn)
            log_empty = jnp.where(is_added, log_weight + jnp.log(empty_mass), -jnp.inf)
            total = add(total, log_empty, path ^ (levels == level))

            share = tree.mass_share(place, child.node.total, cut, right, trees.smoothing)
            share /= jnp.where(is_hidden, 1, tree.volume_share(cut, right, dtype))
            log_weight += jnp.where(place.node.total > 0, jnp.log(share), 0)
            return total, path, jnp.where(forks & ~right, level, next_turn), child, log_weight

        start = *state[:2], jnp.int32(-2), tree.root(), jnp.zeros((), dtype)
        total, path, next_turn, _, log_weight = lax.fori_loop(0, trees.depth, step, start)
        return add(total, log_weight, path), path, next_turn

    no_path = jnp.zeros(len(levels), bool)
    first = _Sum(jnp.full((), -jnp.inf, dtype), no_path), no_path, jnp.int32(-1)
    return lax.while_loop(lambda state: state[2] > -2, visit, first)[0]
