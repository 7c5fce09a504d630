"""Chooses depth and smoothing by leave-one-out likelihood, from counts that are already made."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._core.blocks import sum_stack
from jaxrfde._core.shards import on_any_mesh
from jaxrfde._data.prepare import Survey
from jaxrfde._data.repeats import fingerprints, weight_of_equals
from jaxrfde._data.thinning import thin
from jaxrfde._data.training import TrainingRows
from jaxrfde._forest.partition import Partition, towards
from jaxrfde._forest.steps import ToGrid
from jaxrfde._forest.trees import Counts, Trees
from jaxrfde._forest.walk import Place

ROWS = 2**11  # enough to rank settings; the counts behind them are those of all the rows
_SMOOTHINGS = [2.0**k for k in range(-5, 9)]


class Trial(NamedTuple):
    """Training rows on which to compare settings."""

    points: Array  # (n, d), of the grid
    left_out: Array  # the weight that each takes from its own cells
    shares: Array  # in which they count towards the mean
    smoothings: Array  # the candidates


def make_trial(data: TrainingRows, found: Survey, to_grid: ToGrid, given: Array | None) -> Trial:
    """Tries the `given` smoothing, or else a range of them.

    A row leaves its copies out with it, or they would reward ever deeper trees.
    """
    picked, shares = thin(found.repeats.weights, ROWS)
    x, whole = found.x[picked], data.shards.whole
    weights = whole(data.float_weights)
    equals = weight_of_equals(fingerprints(x), whole(fingerprints(data.x)), weights)
    unit = weights.sum() / found.repeats.weights.sum()  # the weight of one observation
    left_out = jnp.where(found.repeats.is_evidence[picked], jnp.minimum(equals, unit), equals)
    # Smoothing is in counts, so the candidates scale with the weight of a typical row.
    candidates = jnp.asarray(_SMOOTHINGS, x.dtype) * (left_out * shares).sum() / shares.sum()
    return Trial(to_grid(x), left_out, shares, candidates if given is None else given[None])


@jax.jit
@on_any_mesh
def trial_densities(trees: Trees, trial: Trial) -> Array:
    """`(max_depth, smoothings, n)`: each row's mean density over these trees, without itself."""
    n, path, grid = len(trial.points), towards(trial.points), trial.smoothings[:, None]

    def add_tree(sums: Array, each: tuple[Partition, Counts]) -> Array:
        tree = trees.tree(*each)

        def step(level: Array, carry: tuple[Place, Array, Array]) -> tuple[Place, Array, Array]:
            place, ratios = tree.step(carry[0], level, path, grid, trial.left_out)
            density = carry[1] * ratios
            sums = lax.dynamic_update_index_in_dim(carry[2], carry[2][level] + density, level, 0)
            return place, density, sums

        top = tree.root((n,)), jnp.ones((len(grid), n), grid.dtype), sums
        return lax.fori_loop(0, trees.max_depth, step, top)[2] if trees.max_depth else sums

    zeros = jnp.zeros((trees.max_depth, len(grid), n), grid.dtype)
    return sum_stack(add_tree, zeros, trees.each) / len(trees.partitions.depth)


@jax.jit
@on_any_mesh
def best_settings(densities: list[Array], trial: Trial, depth: Array | None) -> tuple[Array, Array]:
    """The depth, unless it is given, and the smoothing. `densities` are of equally many trees."""
    mean, shares = functools.reduce(jnp.add, densities) / len(densities), trial.shares
    logs = jnp.log(jnp.minimum(mean, jnp.finfo(mean.dtype).max))
    scores = jnp.pad(jnp.where(shares > 0, shares * logs, 0).sum(2), ((1, 0), (0, 0)))
    depth = scores.max(1).argmax().astype(jnp.int32) if depth is None else depth
    return depth, trial.smoothings[scores[depth].argmax()]
