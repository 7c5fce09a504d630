"""Truncated logistic distributions, in forms that keep their digits on narrow intervals."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrfde._conditional.head import TINY
from jaxrfde._core.arrays import clamp, numpy_of


class Logistics(NamedTuple):
    centre: Array
    rate: Array
    below: Array  # the mass that truncation removes from the lower end
    within: Array  # and the mass that it leaves

    def mean_density(self, start: Array, width: Array) -> Array:
        """Over an interval, which may be a point."""
        start, width = (start - self.centre) * self.rate, clamp(width * self.rate, 1e-12, 1e30)
        density = sigmoid(start + width) * sigmoid(-start) * (-jnp.expm1(-width) / width)
        return self.rate * density / self.within

    def cdf(self, t: Array) -> Array:
        return clamp((sigmoid((t - self.centre) * self.rate) - self.below) / self.within, 0, 1)


def truncated(centre: Array, log_scale: Array, lo: Array, hi: Array) -> Logistics:
    scale, rate = jnp.exp(log_scale), jnp.exp(-log_scale)
    # Farther out, it has the same shape within the limits, and too little mass to compute.
    centre = clamp(centre, lo - 4 * scale, hi + 4 * scale)
    within = sigmoid((hi - centre) * rate) * sigmoid((centre - lo) * rate)
    within = within * -jnp.expm1((lo - hi) * rate) + TINY**0.5
    return Logistics(centre, rate, sigmoid((lo - centre) * rate), within)


def sigmoid(t: Array) -> Array:
    return 1 / (1 + numpy_of(t).exp(clamp(-t, -40, 40)))
