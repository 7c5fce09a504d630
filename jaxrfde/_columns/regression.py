"""A ridge regression that chooses its own size."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxrfde._columns.inputs import OWN_INPUTS
from jaxrfde._core.arrays import product, select

_RIDGES = [0.1, 3e-3, 1e-5]
_SIZES = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 253]) + OWN_INPUTS


def regress(inputs: Array, targets: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Slopes, spreads and leave-one-out predictions, from `(inputs, n)` and `(2, n)`.

    Each target takes the ridge and the number of inputs with the least leave-one-out error. One
    Cholesky factor solves all the nested regressions, and gives each row's leverage in them.
    """
    size, dtype = min(len(inputs), _SIZES[-1]), inputs.dtype
    z, share = inputs[:size], weights / jnp.maximum(weights.sum(), 1e-30)
    rows = 1 / jnp.maximum((share**2).sum(), 1e-30)
    covariance, identity = product(z * share, z.T), jnp.eye(size, dtype=dtype)
    sizes = np.unique(np.minimum(_SIZES, size))
    is_used = (np.arange(size) < sizes[:, None]).astype(dtype)

    def try_ridge(best: tuple[Array, ...], ridge: Array) -> tuple[tuple[Array, ...], None]:
        whiten = solve_triangular(
            jnp.linalg.cholesky(covariance + ridge * identity), identity, lower=True
        )
        white = product(whiten, z)
        slopes = product(targets * share, white.T)[:, None] * is_used
        leverage = share * product(is_used, white**2)
        left_out = (targets[:, None] - product(slopes, white)) / jnp.maximum(1 - leverage, 1e-3)
        # With a handful of rows, a small error is luck.
        variance = product(left_out**2, share) + jnp.exp(-rows / 4) + 1e-8
        losses = jnp.log(variance) + jnp.log(sizes - 2.0).astype(dtype) / rows
        each = np.arange(2), jnp.nan_to_num(losses, nan=jnp.inf).argmin(1)
        new = (
            losses[each][:, None],
            product(slopes[each], whiten),
            variance[each][:, None],
            left_out[each],
        )
        return select(new[0] < best[0], new, best), None

    ones = jnp.ones((2, 1), dtype)
    worst = jnp.inf * ones, jnp.zeros((2, size), dtype), ones, targets
    _, slopes, variance, left_out = lax.scan(try_ridge, worst, jnp.asarray(_RIDGES, dtype))[0]
    return (
        jnp.pad(slopes, ((0, 0), (0, len(inputs) - size))),
        jnp.sqrt(variance[:, 0]),
        targets - left_out,
    )
