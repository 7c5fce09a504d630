"""Approximate conditional samples of any model, from its log density and its samples alone.

A normal distribution, fitted to the model's samples on a smooth scale, proposes the hidden columns.
Importance resampling picks among the proposals, and Metropolis steps then correct what it missed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxrfde._core.arrays import select
from jaxrfde._core.blocks import map_rows
from jaxrfde._core.model import Model
from jaxrfde._data.columns import column_quantiles
from jaxrfde._destructor.start import Curves, most_normal_curves

_POOL_ROWS = 2048
_FREEDOM = 4  # of the proposal, a Student's t, whose tails cover what the normal's would not
_STEP_RANGE = 0.02, 3.0  # in the normal's conditional deviations


class _Walker(NamedTuple):
    z: Array
    log_density: Array
    log_total: Array  # of the importance weights so far


def draw_hidden(key: Array, model: Model, x: Array, observed: Array, steps: int) -> Array:
    """Rows whose hidden columns are drawn; NaN where no draw had any density."""
    pool_key, rows_key = jax.random.split(key)
    (n, d), dtype = x.shape, x.dtype
    curves, mean, precision = _fit_normal(model._sample(pool_key, max(_POOL_ROWS, 4 * d)))

    def block(rows: tuple[Array, Array, Array]) -> Array:
        keys, x, observed = rows
        known = jnp.where(observed, curves.scores(x)[0] - mean, 0)
        centre, root = jax.vmap(_condition, (None, 0, 0))(precision, known, observed)
        fill = lambda z: jnp.where(observed, x, curves.values(mean + z))

        def step(i: Array, old: _Walker) -> _Walker:
            noise, stretch, size, luck = jax.vmap(lambda k: _draws(k, i, d, dtype))(keys)
            noise, n_hidden = jnp.where(observed, 0, noise), (~observed).sum(1, dtype=dtype)
            move = (root * noise[:, None]).sum(2)
            is_proposing = i < (steps + 1) // 2
            walked = old.z + size[:, None] * move
            z = jnp.where(is_proposing, centre + stretch[:, None] * move, walked)
            log_slope = jnp.where(observed, 0, curves.scores(fill(z))[1]).sum(1)
            log_density = model._log_prob(fill(z)) - log_slope
            distance = stretch**2 * (noise**2).sum(1)
            log_weight = log_density + (_FREEDOM + n_hidden) / 2 * jnp.log1p(distance / _FREEDOM)
            log_total = jnp.logaddexp(old.log_total, log_weight)
            odds = jnp.where(is_proposing, log_weight - log_total, log_density - old.log_density)
            is_taken = jnp.log(luck) < odds
            z = select(is_taken[:, None], z, old.z)
            return _Walker(z, select(is_taken, log_density, old.log_density), log_total)

        nothing = jnp.full(len(x), -jnp.inf, dtype)
        chain = lax.fori_loop(0, steps, step, _Walker(centre, nothing, nothing))
        return jnp.where((chain.log_density > -jnp.inf)[:, None], fill(chain.z), jnp.nan)

    return map_rows(block, (jax.random.split(rows_key, n), x, observed), max(1, 2**22 // d**2))


def _fit_normal(pool: Array) -> tuple[Curves, Array, Array]:
    """Each column's smooth scale, and the mean and the precision matrix on it."""
    weights = jnp.ones(len(pool), jnp.int32)
    low, high = column_quantiles(pool, weights, jnp.array([0.16, 0.84], pool.dtype)).T
    least_width = jnp.finfo(pool.dtype).eps * abs(high)
    curves = most_normal_curves(pool, weights, jnp.maximum(high / 2 - low / 2, least_width))
    z = jnp.clip(curves.scores(pool)[0], -6, 6)
    mean, eye = z.mean(0), jnp.eye(z.shape[1], dtype=z.dtype)
    covariance = jnp.matmul((z - mean).T, z - mean, precision="highest") / len(z)
    ridge = 1e-5 * len(eye) * eye  # keeps dependent columns positive definite in float32
    return curves, mean, cho_solve((jnp.linalg.cholesky(covariance + ridge), True), eye)


def _condition(precision: Array, known: Array, observed: Array) -> tuple[Array, Array]:
    """The hidden columns' conditional mean, and a square root of their covariance."""
    eye = jnp.eye(len(known), dtype=known.dtype)
    factor = jnp.linalg.cholesky(jnp.where(observed | observed[:, None], eye, precision))
    pull = jnp.where(observed, 0, (precision * known).sum(1))
    return -cho_solve((factor, True), pull), solve_triangular(factor, eye, trans="T", lower=True)


def _draws(key: Array, step: Array, d: int, dtype: jnp.dtype) -> tuple[Array, Array, Array, Array]:
    """Normal noise, the stretch that makes it a t, the size of a Metropolis step, and a uniform."""
    u = jax.random.uniform(jax.random.fold_in(key, step), (d + 4,), dtype, minval=1e-7)
    chi_squared = -2 * jnp.log(u[0] * u[1])  # with 4 degrees of freedom
    least, most = _STEP_RANGE
    noise = 2**0.5 * lax.erf_inv(2 * u[4:] - 1)
    return noise, jnp.sqrt(_FREEDOM / chi_squared), least * (most / least) ** u[2], u[3]
