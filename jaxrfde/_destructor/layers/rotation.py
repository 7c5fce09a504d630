"""Rotations of the normal scores, which leave the uniform density uniform.

Only rows within a ball are rotated. That is as exact a bijection as rotating all of them, and it
keeps a far-off row from being turned to where its CDF rounds to 1.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.arrays import product
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.base import CubeDestructor
from jaxrfde._destructor.layers.normal import OnNormalScores, is_lost, log_normal, normal_scores


def _radius(d: int) -> float:
    """Leaves about one normal row in 100,000 outside."""
    return math.sqrt(d) + 3.3


@saved_as("rotation", "matrix")
@pytree
class Rotation(CubeDestructor):
    _matrix: Array

    def _like_a_row(self) -> Array:
        return self._matrix[..., 0]

    def _forward(self, x: Array) -> tuple[Array, Array]:
        return _rotate(x, self._matrix)

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        return _rotate(u, self._matrix.T)


def _rotate(u: Array, matrix: Array) -> tuple[Array, Array]:
    z = normal_scores(u)
    in_ball = ((z**2).sum(1) < _radius(u.shape[1]) ** 2) & ~is_lost(u).any(1)
    turned = ndtr(product(z, matrix))
    return jnp.where(in_ball[:, None], turned, u), jnp.full(len(u), 0 * matrix[0, 0])


@with_standard_promotion
def rotation(matrix: ArrayLike) -> Rotation:
    """The destructor u ↦ Φ(Φ⁻¹(u) @ matrix), for an orthogonal `(d, d)` matrix."""
    given = checks.real_array("matrix", matrix)
    if given.ndim != 2 or given.shape[0] != given.shape[1]:
        raise ValueError(f"matrix must have shape (d, d); got shape {given.shape}")
    with checks.eagerly_unless_traced(given):
        q = jnp.asarray(given, checks.working_dtype())
        error = abs(product(q, q.T) - jnp.eye(len(q))).max()
        return Rotation(checks.require(error < 1e-4, q, "matrix must be orthogonal"))


@saved_as("pair_rotations", "partner angle")
@pytree
class PairRotations(CubeDestructor):
    """Turns pairs of columns in their own planes, at a cost that is linear in d."""

    _partner: Array  # (d,); an odd column out is its own
    _angle: Array  # (d,); opposite within a pair

    def _like_a_row(self) -> Array:
        return self._angle

    def _forward(self, x: Array) -> tuple[Array, Array]:
        return self._turn(x, self._angle)

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        return self._turn(u, -self._angle)

    def _turn(self, u: Array, angle: Array) -> tuple[Array, Array]:
        def turn() -> Array:
            z = normal_scores(u)
            other = z[:, self._partner]
            in_ball = (z**2 + other**2 < _radius(2) ** 2) & (angle != 0)
            return jnp.where(in_ball, ndtr(jnp.cos(angle) * z + jnp.sin(angle) * other), u)

        return lax.cond((angle != 0).any(), turn, lambda: u), jnp.zeros(len(u), u.dtype)


def random_pair_rotations(key: Array, row: Array, d: Array | int, active: Array) -> PairRotations:
    """Of the first d columns of rows like this one."""
    draws = jax.random.uniform(key, (2, len(row)), row.dtype)
    columns = jnp.arange(len(row), dtype=jnp.int32)
    order = jnp.argsort(jnp.where(columns < d, draws[0], 1)).astype(jnp.int32)
    partner = columns.at[order].set(order[jnp.where(columns | 1 < d, columns ^ 1, columns)])
    return PairRotations(partner, jnp.where(active, 2 * jnp.pi * (draws[1] - draws[1, partner]), 0))


@saved_as("normal_cdfs", "mean scale")
@pytree
class NormalCdfs(OnNormalScores):
    """The paper's G: a normal CDF for each column."""

    _mean: Array
    _scale: Array

    def _like_a_row(self) -> Array:
        return self._mean

    def _destroy(self, z: Array) -> tuple[Array, Array]:
        standard = (z - self._mean) / self._scale
        return ndtr(standard), log_normal(standard) - jnp.log(self._scale)

    def _restore(self, u: Array) -> tuple[Array, Array]:
        z = self._mean + self._scale * normal_scores(u)
        return z, self._destroy(z)[1]


def fit_normal_cdfs(u: Array, weights: Array) -> NormalCdfs:
    """With one standard normal row added, so that a scale is never 0."""
    z, w = normal_scores(u), weights.astype(u.dtype)[:, None]
    mean = (w * z).sum(0) / (w.sum() + 1)
    return NormalCdfs(mean, jnp.sqrt(((w * (z - mean) ** 2).sum(0) + 1) / (w.sum() + 1)))
