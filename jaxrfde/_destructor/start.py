"""The map from data space with which a deep destructor starts."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from jaxrfde._core.arrays import select
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._data.columns import column_quantiles
from jaxrfde._data.domain import Domain
from jaxrfde._destructor.layers.normal import log_normal, normal_scores

StartKind = Literal["quantiles", "normal", "smooth"]
_LINEAR_SCORES = 1024  # how far past an end the curve stays nearly a line


@saved_as("curves", "centre width mean scale", fences="ends")
@pytree
class Curves:
    """z = (asinh((x − centre) / width) − mean) / scale: anything from a line to a logarithm.

    A logarithm would turn a mild tail in z into a wild one in x. So beyond its ends a curve goes
    on along its tangent, and only far out bends again, to keep every score finite.
    """

    centre: Array
    width: Array
    mean: Array
    scale: Array
    ends: tuple[Array, Array] | None = None

    def scores(self, x: Array) -> tuple[Array, Array]:
        """z and log dz/dx."""
        if self.ends is None:
            return self._bent(x)
        lo, hi = self.ends
        inner = jnp.where(x < lo, lo, jnp.where(x > hi, hi, x))
        z, log_slope = self._bent(inner)
        # In logs, and halved, since distance / reach overflows for rows that are still finite.
        half, reach = x / 2 - inner / 2, jnp.minimum(_LINEAR_SCORES / 2 * jnp.exp(-log_slope), 1e38)
        near = jnp.minimum(abs(half), jnp.minimum(1e15 * reach, 1e38))
        is_far = abs(half) > near
        far = jnp.log(jnp.where(is_far, abs(half), 1)) - jnp.log(jnp.where(is_far, near, 1))
        stretch = jnp.log1p(near / reach) + far
        return z + jnp.sign(half) * _LINEAR_SCORES * stretch, log_slope - stretch

    def values(self, z: Array) -> Array:
        most = jnp.finfo(z.dtype).max
        ends = (z, z) if self.ends is None else [self._bent(end)[0] for end in self.ends]
        inner = jnp.where(z < ends[0], ends[0], jnp.where(z > ends[1], ends[1], z))
        bent = self.mean + self.scale * inner
        x = self.centre + self.width * jnp.sinh(bent)
        if self.ends is not None:
            reach = _LINEAR_SCORES * self.width * self.scale * jnp.cosh(bent)
            x += jnp.sign(z - inner) * reach * jnp.expm1(abs(z - inner) / _LINEAR_SCORES)
        return jnp.clip(x, -most, most)

    def _bent(self, x: Array) -> tuple[Array, Array]:
        # Past 1e15 widths the curve is a logarithm, whose argument would overflow.
        half, limit = x / 2 - self.centre / 2, jnp.minimum(5e14 * self.width, 1e38)
        excess = jnp.log(jnp.maximum(abs(half), limit)) - jnp.log(limit)
        r = 2 * (jnp.clip(half, -limit, limit) / self.width)
        z = (jnp.arcsinh(r) + jnp.sign(r) * excess - self.mean) / self.scale
        return z, -jnp.log(self.width * self.scale) - 0.5 * jnp.log1p(r**2) - excess


@saved_as("start", "domain curves is_smooth")
@pytree
class Start:
    """Each column has a piecewise-linear CDF, or if it has no bounds, perhaps a smooth curve."""

    domain: Domain
    curves: Curves | None
    is_smooth: Array

    def to_cube(self, x: Array) -> tuple[Array, Array]:
        """`u` and log du/dx, each `(n, d)`."""
        u, log_slope = self.domain.to_cube(x)
        if self.curves is None:
            return u, log_slope
        z, log_dz = self.curves.scores(x)
        return select(self.is_smooth, (ndtr(z), log_dz + log_normal(z)), (u, log_slope))

    def from_cube(self, u: Array) -> Array:
        x = self.domain.from_cube(u)
        if self.curves is None:
            return x
        return jnp.where(self.is_smooth, self.curves.values(normal_scores(u)), x)


def fit_start(kind: StartKind, domain: Domain, x: Array, weights: Array) -> Start:
    lo, hi = domain.bounds
    is_open = jnp.isinf(lo) & jnp.isinf(hi)
    if kind == "quantiles":
        return Start(domain, None, jnp.zeros_like(is_open))
    fit = _fit_lines if kind == "normal" else fit_curves
    return Start(domain, fit(domain, x, weights), is_open)


def _typical_width(domain: Domain) -> Array:
    """About a standard deviation, and positive whatever the rows."""
    quantiles = jnp.array([[0.16], [0.84]], domain.cdf.dtype).repeat(len(domain.cdf), 1)
    return jnp.diff(domain.from_cube(quantiles), axis=0)[0] / 2


def _fit_lines(domain: Domain, x: Array, weights: Array) -> Curves:
    """The paper's G. The curve bends only beyond 1,000 deviations, to keep log densities finite."""
    unit, w = _typical_width(domain), weights.astype(x.dtype)[:, None]
    mean = (w / w.sum() * x).sum(0)
    deviation = unit * jnp.sqrt(((w * ((x - mean) / unit) ** 2).sum(0) + 1) / (w.sum() + 1))
    return Curves(mean, 1e3 * deviation, jnp.zeros_like(mean), jnp.full_like(mean, 1e-3))


def fit_curves(domain: Domain, x: Array, weights: Array) -> Curves:
    return most_normal_curves(x, weights, _typical_width(domain))


def most_normal_curves(x: Array, weights: Array, typical_width: Array) -> Curves:
    """Of a grid of curves, the one that makes each column's quantiles most nearly normal."""
    levels = (np.arange(256) + 0.5) / 256
    spare = jnp.minimum(1.5 / (weights > 0).sum(), 0.2)  # leaves out the most extreme row
    quantiles = column_quantiles(x, weights, jnp.clip(levels, spare, 1 - spare).astype(x.dtype))
    is_tiny = (weights > 0).sum() < 20

    def one_column(q: Array, unit: Array) -> Curves:
        middle = q[128]
        q = (q - middle) / unit
        margins = jnp.array([0, 0.03, 0.1, 0.3, 1], q.dtype)
        centres = jnp.concatenate([q[0] - margins, q[26::51], q[-1] + margins])
        centre, width = map(jnp.ravel, jnp.meshgrid(centres, 2 ** jnp.arange(-6, 4, dtype=q.dtype)))
        r = (q - centre[:, None]) / width[:, None]
        bent = jnp.arcsinh(r)
        of_line = 1 / jnp.hypot(width, centre)
        scale = jnp.where(is_tiny, of_line, jnp.maximum(bent.std(1), 0.01 / width))
        loss = jnp.log(scale * width) + 0.5 * jnp.log1p(r**2).mean(1)
        best = jnp.where(is_tiny, -8, loss.argmin())  # too few rows for any shape but a line
        centre, width = middle + unit * centre[best], unit * width[best]
        return Curves(centre, width, bent[best].mean(), scale[best])

    is_real = (weights > 0)[:, None]
    ends = x.min(0, where=is_real, initial=jnp.inf), x.max(0, where=is_real, initial=-jnp.inf)
    return dataclasses.replace(jax.vmap(one_column)(quantiles, typical_width), ends=ends)
