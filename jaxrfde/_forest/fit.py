"""Fits a forest: map the rows to the cube, draw partitions, count, choose the settings."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.names import names_of
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.shards import on_any_mesh
from jaxrfde._core.threads import cores, in_threads, on_cpu
from jaxrfde._data.columns import SAMPLE_ROWS
from jaxrfde._data.domain import box
from jaxrfde._data.prepare import survey
from jaxrfde._data.training import TrainingRows, check_training
from jaxrfde._forest import selection
from jaxrfde._forest.counting import count
from jaxrfde._forest.model import Forest, clamp_settings
from jaxrfde._forest.partition import MAX_DEPTH, Cuts, Partition, Splits, random_partition
from jaxrfde._forest.steps import ToGrid, fit_steps
from jaxrfde._forest.trees import Trees, ready_to_score
from jaxrfde._forest.trie import make_trie

_DEFAULT_MAX_DEPTH = 32


class _Plan(NamedTuple):
    """What is static in a fit."""

    n_trees: int
    n_groups: int  # of equally many trees
    cuts: Cuts
    splits: Splits
    max_depth: int
    has_steps: bool


@with_standard_promotion
def fit_forest(
    key: Array,
    x: ArrayLike,
    *,
    depth: ArrayLike | None = None,
    n_trees: int = 100,
    smoothing: ArrayLike | None = None,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    resolution: ArrayLike | None = None,
    cuts: Cuts = "midpoint",
    splits: Splits = "node",
    max_depth: int | None = None,
    capacity: int | None = None,
) -> Forest:
    """Random forest density estimation.

    With `depth`, `smoothing=0.0` and finite `bounds`, this is the paper's estimator: the mean over
    trees of count / (n · cell volume).

    Args:
        key: A random key. Tree t depends only on the key and t.
        x: `(n, d)` rows, or `(n,)` scalars.
        depth: From 0 to 64. `None` chooses it by leave-one-out likelihood.
        n_trees: Static.
        smoothing: s gives a child the share (its count + 2s · its share of volume) /
            (its parent's count + 2s) of its parent's mass. `None` chooses it like `depth`.
        bounds: `(lo, hi)`, each a scalar or `(d,)`; an infinite entry leaves that side open. If all
            are finite, the partitions divide exactly that box.
        weights: `(n,)` frequencies: weight k is k copies of a row, and weight 0 drops it.
        resolution: The step to which each column was recorded; mass spreads over a step. `None`
            infers it, except that finite bounds with a given depth mean 0, as in the paper.
        cuts: See `random_partition`; static.
        splits: See `random_partition`; static.
        max_depth: The depth at which rows are counted; static. It defaults to `depth`, or to 32
            if that is `None`. A traced `depth` needs it.
        capacity: How many occupied cells a deep tree can hold; static. With it, `update` and
            `merge` keep the forest's shapes; without it, a deep forest grows.
    """
    key = checks.check_key(key)
    n_trees = checks.static_int("n_trees", n_trees, 1)
    checks.check_choice("cuts", cuts, ("midpoint", "random"))
    checks.check_choice("splits", splits, ("node", "level"))
    if max_depth is None and checks.is_traced(depth):
        raise ValueError("a traced depth needs max_depth, which fixes the forest's shapes")
    if max_depth is not None:
        max_depth = checks.static_int("max_depth", max_depth, 0, MAX_DEPTH)
    if depth is not None:
        depth = checks.traceable_int("depth", depth, 0, MAX_DEPTH)
    if max_depth is None:
        max_depth = _DEFAULT_MAX_DEPTH if depth is None else int(depth)
    elif depth is not None and not checks.is_traced(depth) and depth > max_depth:
        raise ValueError(f"depth must be at most max_depth, {max_depth}; got {depth}")
    if smoothing is not None:
        smoothing = checks.non_negative("smoothing", smoothing)
    if capacity is not None:
        capacity = checks.static_int("capacity", capacity, 1)
    data = check_training(x, weights, bounds, resolution)

    if data.resolution is None:
        has_steps = not (data.is_box and depth is not None)
    else:
        has_steps = checks.is_traced(data.resolution) or bool(np.any(data.resolution))
    # Sorts and scatters run on one core, so on a CPU each core takes a group of the trees.
    most = cores() if on_cpu(key, data, depth, smoothing) else 1
    n_groups = max(k for k in range(1, most + 1) if n_trees % k == 0)
    plan = _Plan(n_trees, n_groups, cuts, splits, max_depth, has_steps)
    return _fit(key, data, depth, smoothing, plan, capacity)._named(names_of(x))


def _fit(
    key: Array, data: TrainingRows, depth: Any, smoothing: Any, plan: _Plan, capacity: int | None
) -> Forest:
    groups, to_grid, trial, is_valid = _prepare(key, data, depth, smoothing, plan)

    def count_group(trees: Trees) -> tuple[Trees, Array]:
        tables, fits = count(trees, to_grid, data, capacity or len(data.rows.values), make_trie)
        return dataclasses.replace(trees, tables=tables), fits

    groups, fits = zip(*in_threads(count_group, groups), strict=True)
    if trial is not None:
        densities = in_threads(lambda trees: selection.trial_densities(trees, trial), groups)
        given = None if depth is None else groups[0].depth
        depth, smoothing = selection.best_settings(densities, trial, given)
        groups = [dataclasses.replace(trees, depth=depth, smoothing=smoothing) for trees in groups]
    trees, fits, is_valid = _join(in_threads(ready_to_score, groups), fits, is_valid)
    if capacity is not None and not checks.is_traced(fits) and not fits:
        raise ValueError(f"a tree has more occupied cells than capacity, {capacity}; raise it")
    return Forest(data.centring, to_grid.domain, trees, is_valid, capacity)


@functools.partial(jax.jit, static_argnames="plan")
@on_any_mesh
def _prepare(
    key: Array, data: TrainingRows, depth: Array | None, smoothing: Array | None, plan: _Plan
) -> tuple[list[Trees], ToGrid, selection.Trial | None, Array]:
    """Groups of trees that have no counts yet, and all that they share."""
    x, (n_trees, n_groups, cuts, splits, max_depth, has_steps) = data.x, plan
    if data.is_box and not has_steps and depth is not None and smoothing is not None:
        found, domain, steps = None, box(jnp.asarray(data.lo), jnp.asarray(data.hi)), None
    else:
        found = survey(data, SAMPLE_ROWS)
        domain, lattice = found.domain, found.lattice
        if depth is not None and data.resolution is None:  # traced bounds may yet be finite
            is_paper = jnp.isfinite(data.hi - data.lo).all()
            lattice = lattice._replace(step=jnp.where(is_paper, 0, lattice.step))
        steps = fit_steps(domain, lattice) if has_steps else None
    to_grid = ToGrid(domain, steps)

    def draw(t: Array) -> Partition:
        tree_key = jax.random.fold_in(key, t)
        return random_partition(tree_key, max_depth, x.shape[1], cuts=cuts, splits=splits)

    partitions = jax.vmap(draw)(jnp.arange(n_trees, dtype=jnp.uint32))
    depth_so_far = jnp.int32(max_depth) if depth is None else depth
    smoothing_so_far = jnp.zeros((), x.dtype) if smoothing is None else smoothing
    settings = depth_so_far, smoothing_so_far, jnp.int32(n_trees), max_depth
    trees, is_valid = clamp_settings(Trees(partitions, None, steps, *settings))  # pyright: ignore[reportArgumentType]
    trial = None
    if found is not None and (depth is None or smoothing is None):
        trial = selection.make_trial(data, found, to_grid, smoothing)
    group = lambda i: jax.tree.map(lambda a: a.reshape(n_groups, -1)[i], partitions)
    groups = [dataclasses.replace(trees, partitions=group(i)) for i in range(n_groups)]
    return groups, to_grid, trial, is_valid & data.is_valid()


@jax.jit
def _join(groups: list[Trees], fits: tuple[Array], is_valid: Array) -> tuple[Trees, Array, Array]:
    partitions, tables = jax.tree.map(lambda *a: jnp.concatenate(a), *(g.each for g in groups))
    all_fit = jnp.stack(fits).all()
    trees = dataclasses.replace(groups[0], partitions=partitions, tables=tables)
    return trees, all_fit, is_valid & all_fit
