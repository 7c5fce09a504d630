"""The autoregressive destructor of a spherical Gaussian mixture on the normal scores."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.arrays import product
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.layers.normal import OnNormalScores, invert_cdf, log_normal, normal_scores

_EM_STEPS = 50


@saved_as("spherical_mixture", "log_weight mean scale")
@pytree
class SphericalMixture(OnNormalScores):
    """Maps each column by its conditional CDF, given the columns before it."""

    _log_weight: Array  # (k,)
    _mean: Array  # (k, d)
    _scale: Array  # (k,)

    def _like_a_row(self) -> Array:
        return self._mean[..., 0, :]

    def _destroy(self, z: Array) -> tuple[Array, Array]:
        def column(log_shares: Array, each: tuple[Array, Array]) -> tuple[Array, tuple]:
            updated, log_density = self._observe(log_shares, *each)
            return updated, (self._cdf(log_shares, *each), log_density)

        u, log_density = lax.scan(column, self._prior(len(z)), (self._mean.T, z.T))[1]
        return u.T, log_density.T

    def _restore(self, u: Array) -> tuple[Array, Array]:
        def column(log_shares: Array, each: tuple[Array, Array]) -> tuple[Array, tuple]:
            mean, u = each
            z = invert_cdf(lambda z: self._cdf(log_shares, mean, z), u, -1e3, 1e3)
            updated, log_density = self._observe(log_shares, mean, z)
            return updated, (z, log_density)

        z, log_density = lax.scan(column, self._prior(len(u)), (self._mean.T, u.T))[1]
        return z.T, log_density.T

    def _prior(self, n: int) -> Array:
        return jnp.broadcast_to(self._log_weight[:, None], (len(self._scale), n))

    def _observe(self, log_shares: Array, mean: Array, z: Array) -> tuple[Array, Array]:
        """The components' shares once a column is known too, and that column's log density."""
        scale = self._scale[:, None]
        log_joint = log_shares + log_normal((z - mean[:, None]) / scale) - jnp.log(scale)
        log_density = jax.nn.logsumexp(log_joint, 0)
        return log_joint - log_density, log_density

    def _cdf(self, log_shares: Array, mean: Array, z: Array) -> Array:
        by_component = ndtr((z - mean[:, None]) / self._scale[:, None])
        return (jax.nn.softmax(log_shares, 0) * by_component).sum(0)


@with_standard_promotion
def spherical_mixture(weights: ArrayLike, means: ArrayLike, scales: ArrayLike) -> SphericalMixture:
    """The destructor of a Gaussian mixture on the normal scores Φ⁻¹(u).

    `weights` and `scales` are positive and `(k,)`, and `means` is `(k, d)`.
    """
    weights = checks.positive_array("weights", weights, ndim=1)
    scales = checks.positive_array("scales", scales, ndim=1)
    given = checks.real_array("means", means)
    if given.ndim != 2 or not len(given) == len(weights) == len(scales):
        shapes = weights.shape, given.shape, scales.shape
        raise ValueError(f"weights, means and scales must be (k,), (k, d) and (k,); got {shapes}")
    with checks.eagerly_unless_traced(given):
        means = jnp.asarray(given, scales.dtype)
        means = checks.require(jnp.isfinite(means).all(), means, "means must be finite")
    return SphericalMixture(jnp.log(weights / weights.sum()), means, scales)


def fit_mixture(
    key: Array, u: Array, weights: Array, _: Array, *, standard_weight: Array, components: int
) -> SphericalMixture:
    """By EM from random rows. Component 0 stays N(0, I), with weight `standard_weight`."""
    z, w, d = normal_scores(u), weights.astype(u.dtype), u.shape[1]
    lengths = (z**2).sum(1)

    def distances(mean: Array) -> Array:
        cross = product(mean, z.T)
        return jnp.maximum((mean**2).sum(1)[:, None] - 2 * cross + lengths, 0)

    def with_standard(mass: Array, mean: Array, scale: Array) -> SphericalMixture:
        shares = jnp.append(standard_weight, (1 - standard_weight) * mass / mass.sum())
        log_shares, mean = jnp.log(shares), jnp.pad(mean, ((1, 0), (0, 0)))
        return SphericalMixture(log_shares, mean, jnp.append(1, scale))

    def improve(_: Array, old: SphericalMixture) -> SphericalMixture:
        log_height = old._log_weight - d * jnp.log(old._scale)
        log_joint = log_height[:, None] - distances(old._mean) / (2 * old._scale[:, None] ** 2)
        share = jax.nn.softmax(log_joint, 0)[1:] * w
        # A tenth of a standard normal row keeps a component from collapsing.
        mass = share.sum(1) + 0.1
        mean = product(share, z) / mass[:, None]
        variance = ((share * distances(mean)).sum(1) / d + 0.1) / mass
        return with_standard(mass, mean, jnp.sqrt(variance))

    starts = z[jax.random.choice(key, len(z), (components - 1,), p=w / w.sum())]
    ones = jnp.ones(components - 1, z.dtype)
    first = with_standard(ones, starts, ones * components ** (-1 / d))
    return lax.fori_loop(0, _EM_STEPS, improve, first)
