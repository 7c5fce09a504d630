"""A law that is some values, each with its odds, and a free law for the rest of the mass.

The values may come from a formula, or from a table of those that recur.
"""

import jax.numpy as jnp
from jax import Array

from jaxrfde._conditional.head import NEVER, TINY, Place, softplus
from jaxrfde._core.arrays import clamp


def mixed(start: Array, mass: Array, log_unit: Array, rest: Array, free: Place) -> Place:
    """Of a value, from the candidates' mass below it and on it. A density is a mass over a unit."""
    on_candidate = jnp.where(mass > 0, jnp.log(mass + TINY) - log_unit, NEVER)
    as_free = jnp.where(rest > 0, jnp.log(rest + TINY) + free.log_density, NEVER)
    top = jnp.where(on_candidate > as_free, on_candidate, as_free)
    log_density = jnp.where(mass > 0, top + softplus(-abs(on_candidate - as_free)), as_free)
    return Place(start + rest * free.start, mass + rest * free.width, log_density)


def free_level(level: Array, passed: Array, rest: Array) -> Array:
    """The level at which to draw from the free law, once the candidates have taken theirs."""
    return jnp.where(rest < 1, clamp((level - passed) / (rest + TINY), 1e-7, 1 - 1e-7), level)
