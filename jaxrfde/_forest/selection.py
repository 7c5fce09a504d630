"""Chooses depth and smoothing by leave-one-out likelihood, from counts that are already made."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._blocks import fold_rows, mean_trees
from jaxrfde._forest.trees import Table, Trees
from jaxrfde._forest.walk import Place, towards
from jaxrfde._partition import Partition

ROWS = 2**12  # enough to rank settings; the counts behind them are those of all the rows
_BLOCK = 2**9  # rows, whose densities at every setting stay in cache
_SMOOTHINGS = [2.0**k for k in range(-5, 9)]


def choose(
    trees: Trees, points: Array, weights: Array, shares: Array, *, depth: bool, smoothing: bool
) -> Trees:
    """Replaces the settings that are flagged with the best ones.

    `points` are training rows with these `weights`, and count towards the mean in these `shares`.
    """
    dtype, own = trees.smoothing.dtype, jnp.minimum(weights, 1)
    # Smoothing is in counts, so it scales with weights that are all below 1.
    grid = jnp.asarray(_SMOOTHINGS, dtype) * own.max() if smoothing else trees.smoothing[None]

    def add_block(scores: Array, rows: tuple[Array, ...], is_new: Array) -> Array:
        densities = _densities(trees, rows[0], rows[1], grid)
        logs = jnp.log(jnp.minimum(densities, jnp.finfo(dtype).max))
        return scores + jnp.where(is_new & (rows[2] > 0), rows[2] * logs, 0).sum(2)

    zeros = jnp.zeros((trees.max_depth, len(grid)), dtype)
    scores = jnp.pad(fold_rows(add_block, zeros, (points, own, shares), _BLOCK), ((1, 0), (0, 0)))
    best_depth = scores.max(1).argmax().astype(jnp.int32) if depth else trees.depth
    return dataclasses.replace(trees, depth=best_depth, smoothing=grid[scores[best_depth].argmax()])


def _densities(trees: Trees, points: Array, own: Array, grid: Array) -> Array:
    """`(depths, smoothings, n)` densities, each without the row's `own` weight."""

    def one_tree(each: tuple[Partition, Table]) -> Array:
        tree = trees.tree(*each)

        def step(carry: tuple[Place, Array], level: Array) -> tuple[tuple[Place, Array], Array]:
            def one_row(place: Place, point: Array, own: Array) -> tuple[Place, Array]:
                return tree.step(place, level, towards(point), grid, own)

            places, ratios = jax.vmap(one_row, out_axes=(0, 1))(carry[0], points, own)
            density = carry[1] * ratios
            return (places, density), density

        roots = jax.vmap(lambda _: tree.root())(own)
        init = roots, jnp.ones((len(grid), len(own)), grid.dtype)
        return lax.scan(step, init, jnp.arange(trees.max_depth, dtype=jnp.int32))[1]

    work = len(own) * (trees.max_depth * len(grid) + points.shape[1])
    return mean_trees(one_tree, trees.each, trees.n_trees, work)
