"""Truncated logistic distributions, in forms that keep their digits on narrow intervals."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrfde._columns.head import TINY


class Logistics(NamedTuple):
    centre: Array
    rate: Array
    lo: Array
    within: Array  # the mass that truncation leaves

    def mean_density(self, start: Array, width: Array) -> Array:
        """Over an interval, which may be a point."""
        return (
            self.rate
            * _mean_density((start - self.centre) * self.rate, width * self.rate)
            / self.within
        )

    def cdf(self, t: Array) -> Array:
        below = _sigmoid((self.lo - self.centre) * self.rate)
        return jnp.clip((_sigmoid((t - self.centre) * self.rate) - below) / self.within, 0, 1)


def truncated(centre: Array, log_scale: Array, lo: Array, hi: Array) -> Logistics:
    scale, rate = jnp.exp(log_scale), jnp.exp(-log_scale)
    # Farther out, it has the same shape within the limits, and too little mass to compute.
    centre = jnp.clip(centre, lo - 4 * scale, hi + 4 * scale)
    within = _sigmoid((hi - centre) * rate) * _sigmoid((centre - lo) * rate)
    return Logistics(centre, rate, lo, within * -jnp.expm1((lo - hi) * rate) + TINY**0.5)


def _mean_density(start: Array, width: Array) -> Array:
    width = jnp.maximum(width, 1e-6)
    return _sigmoid(start + width) * _sigmoid(-start) * (-jnp.expm1(-width) / width)


def _sigmoid(t: Array) -> Array:
    return 1 / (1 + jnp.exp(jnp.clip(-t, -40, 40)))
