"""Each column's ridge regression on the columns before it: where a triangular layer starts."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxrfde._core.arrays import product, select
from jaxrfde._core.pytree import pytree, saved_as

_RIDGES = [1e6, 1.0, 0.1, 0.01, 1e-4, 3e-7]  # the first means no regression at all
_SCORE_LIMIT = 6.0  # so that an outlier can't decide a covariance


@saved_as("regression", slopes="slopes", intercept="intercept", spread="spread")
@pytree
class Regression:
    slopes: Array  # (d, d), strictly lower triangular
    intercept: Array
    spread: Array  # of a new row's residual

    def predict(self, scores: Array) -> Array:
        """`(d, n)` to `(d, n)`, or for one column's slice of the regression, to `(n,)`."""
        return product(self.slopes, scores) + self.intercept[..., None]


def fit_regression(scores: Array, weights: Array) -> Regression:
    """Each column takes the ridge with the least leave-one-out error. `scores` is `(d, n)`.

    One Cholesky factor solves all d nested regressions, and gives each row's leverage in them.
    """
    d, dtype = len(scores), scores.dtype
    share, rows = weights.astype(dtype) / weights.sum(dtype=dtype), (weights > 0).sum(dtype=dtype)
    z = jnp.clip(scores, -_SCORE_LIMIT, _SCORE_LIMIT)
    mean = (z * share).sum(1)
    z -= mean[:, None]
    covariance = product(z * share, z.T)
    identity = jnp.eye(d, dtype=dtype)

    def try_ridge(best: tuple[Array, ...], ridge: Array) -> tuple[tuple[Array, ...], None]:
        factor = jnp.linalg.cholesky(covariance + ridge * identity)
        whiten = solve_triangular(factor, identity, lower=True)
        white, pivots = product(whiten, z), jnp.diag(factor)[:, None]
        earlier = product(jnp.tri(d, k=-1, dtype=dtype), white**2)
        left_out = white * pivots / jnp.maximum(1 - share * (1 + earlier), 1e-3)
        # With a handful of rows, a small error is luck.
        variance = (share * left_out**2).sum(1, keepdims=True) + jnp.exp(-rows / 4) + 1e-9
        loss = jnp.log(variance) + jnp.where(ridge < _RIDGES[0], 3 / rows, 0)
        return select(loss < best[0], (loss, jnp.tril(-whiten * pivots, -1), variance), best), None

    worst = jnp.full((d, 1), jnp.inf, dtype), 0 * identity, jnp.ones((d, 1), dtype)
    _, slopes, variance = lax.scan(try_ridge, worst, jnp.asarray(_RIDGES, dtype))[0]
    intercept = mean - product(slopes, mean)
    return Regression(slopes, intercept, jnp.sqrt(variance[:, 0]))
