"""Slow, plain NumPy versions of what the library computes."""

import dataclasses

import jax
import numpy as np

import jaxrfde as rf


def boxes(partitions, u, depth):
    """Each row's box in each tree at a depth: two `(trees, n, d)` arrays."""
    stack = dataclasses.replace(partitions, depth=np.full_like(partitions.depth, depth))
    return [np.asarray(a, float) for a in jax.vmap(rf.cell_bounds, (0, None))(stack, u)]


def forest_log_density(partitions, train, query, depth, smoothing=0.0, weights=None, left_out=0.0):
    """Counts the training rows in each query's box, level by level, in the unit cube."""
    weights = np.ones(len(train)) if weights is None else np.asarray(weights, float)
    rows = np.asarray(train, float)
    mass, parent, parent_volume = 1.0, weights.sum() - left_out, 1.0
    for level in range(1, depth + 1) if smoothing else [depth]:
        lo, hi = (a[:, :, None] for a in boxes(partitions, query, level))
        inside = ((rows >= lo) & ((rows < hi) | (hi == 1))).all(-1)
        count, volume = inside @ weights - left_out, (hi - lo).prod(-1)[:, :, 0]
        mass = mass * (count + 2 * smoothing * volume / parent_volume) / (parent + 2 * smoothing)
        parent, parent_volume = count, volume
    with np.errstate(divide="ignore"):
        return np.log(np.mean(mass / parent_volume, axis=0))


def clumps(n, d, seed=0):
    """Rows of the unit cube at many scales, with repeats and corners, so deep cells fork too."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(size=(5, d))[rng.integers(5, size=n)]
    x = np.clip(centres + rng.normal(size=(n, d)) * 10 ** rng.uniform(-7, -0.5, (n, 1)), 0, 1)
    x[0], x[1], x[2] = 0, 1, x[3]
    return x.astype(np.float32)
