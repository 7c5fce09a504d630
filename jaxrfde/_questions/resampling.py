"""Approximate conditional samples of any model, from its log density and its samples alone.

A normal distribution, fitted to the model's samples on a smooth scale, proposes the hidden columns.
Importance resampling picks among the proposals, and Metropolis steps then correct what it missed.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxrfde._core.arrays import product, select
from jaxrfde._core.batches import RowKeys
from jaxrfde._core.blocks import map_rows
from jaxrfde._core.centring import Centring
from jaxrfde._core.fitted import Fitted
from jaxrfde._core.model import Model
from jaxrfde._core.pytree import pytree, static
from jaxrfde._core.shards import on_any_mesh
from jaxrfde._data.columns import column_quantiles
from jaxrfde._destructor.start import Curves, most_normal_curves

_POOL_ROWS = 2048
_FREEDOM = 4  # of the proposal, a Student's t, whose tails cover what the normal's would not
_STEP_RANGE = 0.02, 3.0  # in the normal's conditional deviations


@pytree
class Sampler(Fitted):
    """A model, with the normal distribution that proposes its hidden columns."""

    model: Model
    normal: tuple[Curves, Array, Array]
    steps: int = static()

    @property
    def _centring(self) -> Centring:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.model._centring

    @property
    def _block(self) -> int:
        return max(1, 2**22 // self._centring.d**2)

    def _batch_size(self, n: int) -> int:
        return min(self.model._batch_size(n), self._block)


class _Walker(NamedTuple):
    z: Array
    rows: Array  # NaN until some draw has had any density
    log_density: Array
    log_total: Array  # of the importance weights so far


@functools.partial(jax.jit, static_argnums=2)
@on_any_mesh
def make_sampler(key: Array, model: Model, steps: int) -> Sampler:
    pool = model._sample(key, max(_POOL_ROWS, 4 * model._centring.d))
    return Sampler(model, _fit_normal(jnp.asarray(pool)), steps)


@jax.jit
def draw_hidden(sampler: Sampler, x: Array, keys: RowKeys, observed: Array) -> Array:
    """Rows whose hidden columns are drawn; NaN where no draw had any density."""
    return map_rows(lambda block: _walk(sampler, *block), (x, keys, observed), sampler._block)


def _walk(sampler: Sampler, x: Array, keys: RowKeys, observed: Array) -> Array:
    (curves, mean, precision), x = sampler.normal, jnp.where(observed, x, 0)
    known = jnp.where(observed, curves.scores(x)[0] - mean, 0)
    centre, root = jax.vmap(_condition, (None, 0, 0))(precision, known, observed)
    n_hidden = (~observed).sum(1, dtype=x.dtype)

    def step(i: Array, old: _Walker) -> _Walker:
        is_proposing = i < (sampler.steps + 1) // 2  # the rest are Metropolis steps
        noise, stretch, size, luck = jax.vmap(lambda k: _draws(k, i, len(mean), x.dtype))(keys.keys)
        noise = jnp.where(observed, 0, noise)
        move = (root * noise[:, None]).sum(2)
        z = jnp.where(is_proposing, centre + stretch[:, None] * move, old.z + size[:, None] * move)
        rows = jnp.where(observed, x, curves.values(mean + z))
        log_slope = jnp.where(observed, 0, curves.scores(rows)[1]).sum(1)
        log_density = sampler.model._log_prob(rows) - log_slope
        # Minus the log density of proposing it.
        surprise = (_FREEDOM + n_hidden) / 2 * jnp.log1p(stretch**2 * (noise**2).sum(1) / _FREEDOM)
        log_total = jnp.logaddexp(old.log_total, log_density + surprise)
        baseline = jnp.where(is_proposing, log_total - surprise, old.log_density)
        is_taken = jnp.log(luck) < log_density - baseline
        z, rows = select(is_taken[:, None], (z, rows), (old.z, old.rows))
        return _Walker(z, rows, select(is_taken, log_density, old.log_density), log_total)

    nothing = jnp.full(len(x), -jnp.inf, x.dtype)
    start = _Walker(centre, jnp.full_like(x, jnp.nan), nothing, nothing)
    return lax.fori_loop(0, sampler.steps, step, start).rows


def _fit_normal(pool: Array) -> tuple[Curves, Array, Array]:
    """Each column's smooth scale, and the mean and the precision matrix on it."""
    weights = jnp.ones(len(pool), jnp.int32)
    low, high = column_quantiles(pool, weights, jnp.array([0.16, 0.84], pool.dtype)).T
    least_width = jnp.finfo(pool.dtype).eps * abs(high)
    curves = most_normal_curves(pool, weights, jnp.maximum(high / 2 - low / 2, least_width))
    z = jnp.clip(curves.scores(pool)[0], -6, 6)
    mean, eye = z.mean(0), jnp.eye(z.shape[1], dtype=z.dtype)
    covariance = product((z - mean).T, z - mean) / len(z)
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
