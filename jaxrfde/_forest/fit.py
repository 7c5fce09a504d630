"""Fits a forest: map the rows to the cube, draw partitions, count, choose the settings."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde import _checks
from jaxrfde._columns import fit_columns
from jaxrfde._domain import box
from jaxrfde._forest import selection
from jaxrfde._forest.counting import count
from jaxrfde._forest.model import Forest, clamp_settings
from jaxrfde._forest.steps import ToGrid, fit_steps
from jaxrfde._forest.trees import Trees, ready_to_score, with_forks
from jaxrfde._partition import MAX_DEPTH, Cuts, Partition, Splits, random_partition
from jaxrfde._shards import on_any_mesh
from jaxrfde._training import Training, check_training, representative_rows

_DEFAULT_MAX_DEPTH = 32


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
    key = _checks.check_key(key)
    n_trees = _checks.static_int("n_trees", n_trees, 1)
    _checks.check_choice("cuts", cuts, ("midpoint", "random"))
    _checks.check_choice("splits", splits, ("node", "level"))
    if max_depth is None and _checks.is_traced(depth):
        raise ValueError("a traced depth needs max_depth, which fixes the forest's shapes")
    if max_depth is not None:
        max_depth = _checks.static_int("max_depth", max_depth, 0, MAX_DEPTH)
    if depth is not None:
        depth = _checks.traceable_int("depth", depth, 0, MAX_DEPTH)
    if max_depth is None:
        max_depth = _DEFAULT_MAX_DEPTH if depth is None else int(depth)
    elif depth is not None and not _checks.is_traced(depth) and depth > max_depth:
        raise ValueError(f"depth must be at most max_depth, {max_depth}; got {depth}")
    if smoothing is not None:
        smoothing = _checks.non_negative("smoothing", smoothing)
    if capacity is not None:
        capacity = _checks.static_int("capacity", capacity, 1)
    data = check_training(x, weights, bounds, resolution)

    if data.resolution is None:
        has_steps = not (data.is_box and depth is not None)
    else:
        has_steps = _checks.is_traced(data.resolution) or bool(np.any(data.resolution))
    forest, fits = _fit(
        key, data, depth, smoothing, n_trees, cuts, splits, max_depth, capacity, has_steps
    )
    if capacity is not None and not _checks.is_traced(fits) and not fits:
        raise ValueError(f"a tree has more occupied cells than capacity, {capacity}; raise it")
    return forest


@functools.partial(jax.jit, static_argnums=range(4, 10))
@on_any_mesh
def _fit(
    key: Array,
    data: Training,
    depth: Array | None,
    smoothing: Array | None,
    n_trees: int,
    cuts: Cuts,
    splits: Splits,
    max_depth: int,
    capacity: int | None,
    has_steps: bool,
) -> tuple[Forest, Array]:
    x = data.x
    if data.is_box and not has_steps:
        domain, steps = box(jnp.asarray(data.lo), jnp.asarray(data.hi)), None
    else:
        domain, lattice = fit_columns(data)
        if depth is not None and data.resolution is None:  # traced bounds may yet be finite
            is_paper = jnp.isfinite(data.hi - data.lo).all()
            lattice = lattice._replace(step=jnp.where(is_paper, 0, lattice.step))
        steps = fit_steps(domain, lattice) if has_steps else None
    to_grid = ToGrid(domain, steps)

    def draw(t: Array) -> Partition:
        return random_partition(
            jax.random.fold_in(key, t), max_depth, x.shape[1], cuts=cuts, splits=splits
        )

    partitions = jax.vmap(draw)(jnp.arange(n_trees, dtype=jnp.uint32))
    weights = None if data.weights is None else jnp.asarray(data.weights)
    tables, fits = count(
        partitions, to_grid, x, weights, max_depth, capacity or len(x), data.shards
    )
    trees = Trees(
        partitions,
        tables,
        steps,
        jnp.int32(max_depth) if depth is None else depth,
        jnp.zeros((), x.dtype) if smoothing is None else smoothing,
        jnp.int32(n_trees),
        max_depth,
    )
    trees, is_valid = clamp_settings(trees)
    if depth is None or smoothing is None:
        weights = data.shards.whole(weights)
        picked, shares = representative_rows(x, weights, selection.ROWS)
        ones = jnp.ones(len(picked), jnp.int32)
        trees = selection.choose(
            with_forks(trees),
            to_grid(data.shards.whole(x[picked])),
            ones if weights is None else weights[picked],
            ones if shares is None else shares,
            depth=depth is None,
            smoothing=smoothing is None,
        )
        trees = ready_to_score(trees, has_forks=True)
    else:
        trees = ready_to_score(trees)
    return Forest(data.frame, domain, trees, is_valid & fits & data.is_valid(), capacity), fits
