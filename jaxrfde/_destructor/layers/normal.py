"""What the layers that work on normal scores, z = Φ⁻¹(u), have in common."""

import abc
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri
from jax.typing import ArrayLike

from jaxrfde._core.arrays import below_one, from_sortable, sortable
from jaxrfde._data.steps import Lattice
from jaxrfde._destructor.base import CubeDestructor

_MOST_STEPS = 2**21  # from 0, at which a float32 still tells their edges from their middles


def log_normal(z: Array) -> Array:
    return -0.5 * (z**2 + math.log(2 * math.pi))


def inside(u: Array) -> Array:
    """`u`, moved just far enough from 0 and 1 that its quantiles and their gradients are finite."""
    least = 1e-20 if u.dtype == jnp.float32 else 1e-100
    most = below_one(u.dtype)
    return jnp.where(u < least, least, jnp.where(u > most, most, u))


def is_lost(u: Array) -> Array:
    """Whether a coordinate has rounded to an end. A layer must leave its density alone: all that
    rounded there has one score, and layer after layer would multiply it by one large factor."""
    return inside(u) != u


def keep_ends(before: Array, after: Array) -> Array:
    """A coordinate that has been lost to rounding stays lost."""
    return jnp.where(is_lost(before), jnp.round(before), jnp.clip(after, 0, 1))


def normal_scores(u: Array) -> Array:
    return ndtri(inside(u))


class OnNormalScores(CubeDestructor):
    """The normal quantile of each column, then the destructor of a density on the scores."""

    @abc.abstractmethod
    def _destroy(self, z: Array) -> tuple[Array, Array]:
        """Rows of the cube, and the log density of each score given those before it."""

    @abc.abstractmethod
    def _restore(self, u: Array) -> tuple[Array, Array]:
        """The scores, and their log densities."""

    def _forward(self, x: Array) -> tuple[Array, Array]:
        z = normal_scores(x)
        u, log_density = self._destroy(z)
        return keep_ends(x, u), jnp.where(is_lost(x), 0, log_density - log_normal(z)).sum(1)

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        z, log_density = self._restore(inside(u))
        return keep_ends(u, ndtr(z)), jnp.where(is_lost(u), 0, log_normal(z) - log_density).sum(1)


def invert_cdf(
    cdf: Callable[[Array], Array],
    u: Array,
    lo: ArrayLike,
    hi: ArrayLike,
    lattice: Lattice | None = None,
) -> Array:
    """Solves cdf(x) = u in [lo, hi]. Bisecting the floats' bits needs no idea of x's scale.

    With a lattice it bisects the steps, which are fewer, and finds the middle of one.
    """
    # A sum of rounded shares may never reach 1, and the search would run on to the largest float.
    target = jnp.minimum(u, 1 - 4 * jnp.finfo(u.dtype).eps)
    ends = lax.stop_gradient(jnp.stack([jnp.full_like(target, end) for end in (lo, hi)]))
    indices, value_of = sortable(ends), lambda i, _: from_sortable(i)
    if lattice is not None:
        edges = jnp.round(lattice.position(ends) - 0.5)
        by_steps = (lattice.step > 0) & (abs(edges) < _MOST_STEPS).all(0)
        indices = jnp.where(by_steps, edges.astype(indices.dtype), indices)
        on_step = lambda i, place: lattice.value(i.astype(u.dtype) + place)
        value_of = lambda i, place: jnp.where(by_steps, on_step(i, place), from_sortable(i))

    def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] & ends[1]) + ((ends[0] ^ ends[1]) >> 1)
        is_low = (lax.stop_gradient(cdf(value_of(middle, 0.5))) < target) | (middle == ends[0])
        return jnp.where(is_low, middle, ends[0]), jnp.where(is_low, ends[1], middle)

    is_open = lambda ends: (ends[0] + 1 < ends[1]).any()
    x = value_of(lax.while_loop(is_open, halve, tuple(indices))[1], 0)
    # The root has the gradient of the implicit function.
    value, slope = jax.jvp(cdf, (x,), (jnp.ones_like(x),))
    return x + _tangent_only((u - value) / lax.stop_gradient(jnp.maximum(slope, 1e-30)))


@jax.custom_jvp
def _tangent_only(value: Array) -> Array:
    """Zero, so that `value` is neither compiled nor computed unless a derivative is wanted."""
    return jnp.zeros_like(value)


_tangent_only.defjvps(lambda tangent, *_: tangent)
