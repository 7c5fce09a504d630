"""The map from data space to the unit cube: one increasing CDF for each column."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._core.arrays import below_one, count_below, take
from jaxrfde._core.pytree import pytree, saved_as

# Beyond the outer knots, mass falls as distance^-3: slowly enough for any finite row to have a
# finite log density, and fast enough for samples to have a variance.
TAIL_POWER = 3


@saved_as("column_maps", "knots cdf slope tail_scale")
@pytree
class Domain:
    """Piecewise-linear CDFs, with power-law tails on the sides that have no bound.

    Two knots mean a finite box. Repeated knots pad the table, and enclose no mass.
    """

    knots: Array  # (d, k)
    cdf: Array  # (d, k)
    slope: Array  # (d, k - 1); stored, because a division rounds differently in different batches
    tail_scale: Array  # (d, 2); 0 on a side with a bound

    @property
    def bounds(self) -> tuple[Array, Array]:
        lo = jnp.where(self.tail_scale[:, 0] > 0, -jnp.inf, self.knots[:, 0])
        return lo, jnp.where(self.tail_scale[:, 1] > 0, jnp.inf, self.knots[:, -1])

    def to_cube(self, x: Array) -> tuple[Array, Array]:
        """`u` and log du/dx, each `(n, d)`. The log is -inf out of bounds, and NaN for NaN."""
        if self.knots.shape[1] == 2:
            (lo, hi), slope = self.knots.T, self.slope[:, 0]
            u = jnp.clip((x - lo) * slope, 0, 1)
            log_slope = jnp.where((x >= lo) & (x <= hi), jnp.log(slope), -jnp.inf)
        else:
            u, log_slope = jax.vmap(_column_cdf, (0, 1), 1)(self, x)
        return u, jnp.where(jnp.isnan(x), jnp.nan, log_slope)

    def survives_float32(self) -> bool:
        """Whether the cast would leave every segment within a tenth of its width."""
        knots = np.asarray(self.knots)
        return np.allclose(np.diff(knots.astype(np.float32)), np.diff(knots), rtol=0.1, atol=0)

    def from_cube(self, u: Array) -> Array:
        return jax.vmap(_column_quantile, (0, 1), 1)(self, u)


def from_knots(knots: Array, cdf: Array, tail_scale: Array) -> Domain:
    width = jnp.diff(knots)
    return Domain(knots, cdf, jnp.diff(cdf) / jnp.where(width > 0, width, 1), tail_scale)


def box(lo: Array, hi: Array) -> Domain:
    zero = jnp.zeros_like(lo)
    return from_knots(*(jnp.stack(pair, 1) for pair in [(lo, hi), (zero, zero + 1), (zero, zero)]))


def segment(edges: Array, values: Array) -> Array:
    """The `i` with `edges[i] <= value < edges[i + 1]`; past either end, the last one with width."""
    last = jnp.sum(edges < edges[-1], dtype=jnp.int32) - 1
    i = count_below(edges, jnp.maximum(values, edges[0]), or_equal=True) - 1
    return jnp.clip(i, 0, last)


def _column_cdf(column: Domain, x: Array) -> tuple[Array, Array]:
    """The CDF and its log slope."""
    tables, i = (column.knots, column.slope, column.cdf, column.cdf[1:]), segment(column.knots, x)
    knot, slope, at_start, at_end = (take(table, i) for table in tables)
    inner = jnp.clip(x, column.knots[0], column.knots[-1])
    inner = jnp.where(inner == x, x, inner)  # clip alone would halve the gradient at the ends
    u = jnp.minimum(at_start + (inner - knot) * slope, at_end)

    above = x > inner
    scale = jnp.where(above, column.tail_scale[1], column.tail_scale[0])
    is_open, mass = scale > 0, jnp.where(above, 1 - column.cdf[-1], column.cdf[0])
    scale, mass = jnp.where(is_open, scale, 1), jnp.where(is_open, mass, 1)
    # In logs, and halved, since distance / scale overflows for rows that are still finite.
    stretch = jnp.log(abs(x / 2 - inner / 2) + scale / 2) - jnp.log(scale / 2)
    beyond = jnp.where(is_open, mass * jnp.exp(-TAIL_POWER * stretch), 0)
    log_tail = jnp.log(TAIL_POWER * mass / scale) - (TAIL_POWER + 1) * stretch
    u = jnp.where(x == inner, u, jnp.where(above, 1 - beyond, beyond))
    return u, jnp.where(x == inner, jnp.log(slope), jnp.where(is_open, log_tail, -jnp.inf))


def _column_quantile(column: Domain, u: Array) -> Array:
    i = segment(column.cdf, u)
    x = take(column.knots, i) + (u - take(column.cdf, i)) / take(column.slope, i)
    x = jnp.clip(x, take(column.knots, i), take(column.knots, i + 1))

    def distance(beyond: Array, mass: Array, scale: Array) -> Array:
        # 0 and 1 stand for the rows that rounded to them, so they map to finite rows.
        least = jnp.where(beyond > 0, 0, (1 - below_one(u.dtype)) / 2)
        share = jnp.minimum(jnp.maximum(beyond, least) / jnp.maximum(mass, 1e-30), 1)
        return scale * jnp.expm1(-jnp.log(share) / TAIL_POWER)

    below = distance(u, column.cdf[0], column.tail_scale[0])
    return x - below + distance(1 - u, 1 - column.cdf[-1], column.tail_scale[1])
