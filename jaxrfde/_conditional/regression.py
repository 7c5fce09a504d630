"""A ridge regression that chooses its own size, in NumPy."""

import numpy as np

from jaxrfde._conditional.inputs import BASE_INPUTS

_RIDGES = 0.1, 3e-3, 1e-5
_SIZES = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 253]) + BASE_INPUTS


def regress(inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Slopes, spreads and leave-one-out predictions, from `(inputs, n)` and `(targets, n)`.

    Each target takes the ridge and the number of inputs with the least leave-one-out error. One
    Cholesky factor solves all the nested regressions, and gives each row's leverage in them.
    """
    size = min(np.flatnonzero(inputs.any(1))[-1] + 1, _SIZES[-1])
    z, share = inputs[:size].astype(float), weights / max(weights.sum(dtype=float), 1e-30)
    rows, covariance = 1 / max((share**2).sum(), 1e-30), (z * share) @ z.T
    sizes = np.unique(np.minimum(_SIZES, size))
    is_used, tried = (np.arange(size) < sizes[:, None]).astype(float), []
    for ridge in _RIDGES:
        whiten = np.linalg.inv(np.linalg.cholesky(covariance + ridge * np.eye(size)))
        white = whiten @ z
        slopes = ((targets * share) @ white.T)[:, None] * is_used
        leverage = share * (is_used @ white**2)
        misses = (targets[:, None] - slopes @ white) / np.maximum(1 - leverage, 1e-3)
        # With a handful of rows, a small error is luck.
        variance = misses**2 @ share + np.exp(-rows / 4) + 1e-8
        losses = np.log(variance) + np.log(np.maximum(sizes - 2, 1)) / rows
        best = np.arange(len(targets)), losses.argmin(1)
        tried.append((losses[best], slopes[best] @ whiten, variance[best], misses[best]))
    losses, *parts = map(np.stack, zip(*tried, strict=True))
    slopes, variance, misses = (part[losses.argmin(0), np.arange(len(targets))] for part in parts)
    found = np.pad(slopes, ((0, 0), (0, len(inputs) - size))), np.sqrt(variance), targets - misses
    return [part.astype(inputs.dtype) for part in found]
