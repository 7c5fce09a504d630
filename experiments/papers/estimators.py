"""What the forest paper's two tables share. Its estimators work on the training rows' box."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

import jaxrfde as rf

FLOOR = 2.2e-16  # added to every density before its log is taken
BINS = np.array([1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 32, 48, 64])

# From a list of settings and some rows, to a density for each setting and row.
Grid = Callable[[np.ndarray, np.ndarray], np.ndarray]


def anll(density: np.ndarray) -> np.ndarray:
    return -np.log(density + FLOOR).mean(-1)


def forest(
    key: Array, train: np.ndarray, n_trees: int, max_depth: int, smoothing: float = 0.0
) -> Grid:
    """The paper's estimator, over depths."""
    to_cube, volume = _bounding_box(train)
    settings = {"depth": max_depth, "smoothing": smoothing, "bounds": (0, 1)}
    fitted = rf.fit_forest(key, to_cube(train), n_trees=n_trees, **settings)
    return lambda depths, x: np.exp(_at_depths(fitted, depths, to_cube(x)), dtype=float) / volume


def histogram(train: np.ndarray) -> Grid:
    """Equal bins in every column, over their number. Only occupied cells are counted."""
    to_cube, volume = _bounding_box(train)

    def density(bins: int, x: np.ndarray) -> np.ndarray:
        cells = np.minimum(to_cube(np.r_[train, x]) * bins, bins - 1).astype(np.uint8)
        cell = np.unique(cells.view(f"V{x.shape[1]}").ravel(), return_inverse=True)[1]
        counts = np.bincount(cell[: len(train)], minlength=len(cell))[cell[len(train) :]]
        return counts / len(train) * float(bins) ** x.shape[1] / volume

    return lambda choices, x: np.array([density(bins, x) for bins in choices])


@jax.jit
def _at_depths(fitted: rf.Forest, depths: Array, u: Array) -> Array:
    return jax.vmap(lambda depth: rf.log_prob(rf.truncate(fitted, depth=depth), u))(depths)


def _bounding_box(train: np.ndarray) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """Rows outside it are clipped to it, as the paper's figures imply. That flatters a little."""
    lo, span = train.min(0), np.ptp(train, axis=0)
    return lambda x: np.clip((x - lo) / span, 0, 1).astype(np.float32, order="C"), span.prod()
