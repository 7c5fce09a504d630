"""A boosted tree layer compiled with Numba: the algorithm of `layers.boosted_tree`, in place."""

import numba
import numpy as np

PRIOR_ROWS = 20.0


@numba.njit(fastmath=True)
def best_split(histogram: np.ndarray, phases: np.ndarray) -> tuple[int, float, float]:
    """The column, and the left child's shares of volume and of rows."""
    d, bins = histogram.shape
    total, best, choice = histogram[0].sum(), -np.inf, (0, 0.5, 0.5)
    for column in range(d):
        left = 0
        for edge in range(bins - 1):
            left += histogram[column, edge]
            volume = (edge + phases[column]) / (bins - 1)
            mass = (left + PRIOR_ROWS * volume) / (total + PRIOR_ROWS)
            gain = left * np.log(mass / volume) + (total - left) * np.log((1 - mass) / (1 - volume))
            gain += np.random.gumbel(0.0, 1.0)
            if gain > best:
                best, choice = gain, (column, volume, mass)
    return choice


@numba.njit(fastmath=True)
def fit_and_apply(u: np.ndarray, log_det: np.ndarray, depth: int, bins: int, rate: float) -> None:
    n, d = u.shape
    node = np.zeros(n, np.int32)  # meanwhile `u` holds each row's place within its node's box
    corner, size, log_ratio = np.zeros((1, d)), np.ones((1, d)), np.zeros(1)  # of output boxes
    for level in range(depth):
        width, phases = 1 << level, np.random.uniform(0.05, 0.95, d)
        lead = (1 - phases).astype(np.float32)
        histograms = np.zeros((width, d, bins), np.int32)
        for row in range(n):
            for j in range(d):
                place = np.uint32(u[row, j] * np.float32(bins - 1) + lead[j])
                histograms[np.uint32(node[row]), j, min(place, np.uint32(bins - 1))] += 1

        parents = np.arange(2 * width) // 2
        corner, size, log_ratio = corner[parents], size[parents], log_ratio[parents]
        feature, start, stretch = (
            np.zeros(width, np.uint32),
            np.zeros(2 * width),
            np.ones(2 * width),
        )
        for i in range(width):
            j, volume, mass = best_split(histograms[i], phases)
            p, left, right = volume + rate * (mass - volume), 2 * i, 2 * i + 1
            feature[i], start[right] = j, volume
            stretch[left], stretch[right] = 1 / volume, 1 / (1 - volume)
            corner[right, j] += p * size[left, j]
            for child, share in ((left, p), (right, 1 - p)):
                size[child, j] *= share
                log_ratio[child] += np.log(share * stretch[child])
        for row in range(n):
            j = feature[node[row]]
            child = 2 * node[row] + (u[row, j] >= start[2 * node[row] + 1])
            node[row], u[row, j] = child, (u[row, j] - start[child]) * stretch[child]
    for row in range(n):
        log_det[row] += log_ratio[node[row]]
        for j in range(d):
            u[row, j] = corner[node[row], j] + size[node[row], j] * u[row, j]


@numba.njit
def _seed(seed: int) -> None:
    """Numba has its own generator, which only compiled code can seed."""
    np.random.seed(seed)


def fit_layers(x: np.ndarray, n_layers: int, seed: int = 0) -> np.ndarray:
    """The log density of each row of the unit cube, after so many layers of depth 6."""
    _seed(seed)
    u, log_det = x.copy(), np.zeros(len(x))
    for _ in range(n_layers):
        fit_and_apply(u, log_det, 6, 16, 0.1)
    return log_det
