"""What the detector's trees cut: each column as it is, and each with its correlations removed."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._core.arrays import product
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._data.columns import column_quantiles
from jaxrfde._destructor.start import Curves

_RIDGE = 0.01  # keeps the whitening from blowing up rounding errors


@saved_as("detector_features", "middle unit whitening lo span")
@pytree
class Features:
    middle: Array  # (d,)
    unit: Array  # (d,): a column is linear within this of its middle, and logarithmic beyond
    whitening: Array  # (d, d)
    lo: Array  # (2, d)
    span: Array  # (2, d)

    def place(self, x: Array) -> tuple[Array, Array]:
        """`(2, d, n)` places in the training rows' box, and how far outside it each row lies."""
        u = (_both(_compress(x, self.middle, self.unit), self.whitening) - self.lo) / self.span
        inside = jnp.clip(u, 0, 1)
        # Rounded, so that deep cuts don't fall between the roundings of one value.
        return jnp.round(inside * 2**16).transpose(1, 2, 0) / 2**16, abs(u - inside).max((1, 2))

    def survives_float32(self) -> bool:
        """Whether the cast would leave each column a thousand steps across its rows."""
        spacing = np.spacing(abs(np.asarray(self.middle, np.float32))).clip(1e-37)
        return bool(np.all(1e3 * spacing < np.asarray(self.unit)))


def fit_features(x: Array, weights: Array) -> tuple[Features, Array]:
    """Also returns the `(2, d)` odds of a cut on each feature, which grow with its kurtosis."""
    levels = jnp.array([0, 0.01, 0.5, 0.99, 1], x.dtype)
    least, low, middle, high, most = column_quantiles(x, weights, levels).T
    unit = 4 * jnp.where(high > low, high / 2 - low / 2, most / 2 - least / 2)
    unit = jnp.where(unit > 0, unit, 1e-3 * jnp.where(middle == 0, 1, abs(middle)))
    is_used, shares = (weights > 0)[:, None], weights / weights.sum()
    z = jnp.where(is_used, _compress(x, middle, unit), 0)

    def standardise(values: Array) -> tuple[Array, Array]:
        centred = values - jnp.tensordot(shares, values, 1, precision="highest")
        deviation = jnp.sqrt(jnp.tensordot(shares, centred**2, 1, precision="highest"))
        return centred / jnp.maximum(deviation, 1e-4), jnp.maximum(deviation, 1e-4)

    standard, deviation = standardise(z)
    variances, axes = jnp.linalg.eigh(product(shares * standard.T, standard))
    root = product(axes / jnp.sqrt(variances + _RIDGE), axes.T)
    whitening = root / deviation[:, None]

    both = _both(z, whitening)
    lo = both.min(0, where=is_used[..., None], initial=jnp.inf)
    span = both.max(0, where=is_used[..., None], initial=-jnp.inf) - lo
    kurtosis = jnp.tensordot(shares, standardise(both)[0] ** 4, 1, precision="highest")
    span = jnp.maximum(span, jnp.array([[1e-4], [1.0]], x.dtype))  # for a constant column
    return Features(middle, unit, whitening, lo, span), jnp.log1p(kurtosis) + 1e-6


def _compress(x: Array, middle: Array, unit: Array) -> Array:
    """So that one wild value doesn't squeeze all the others into one cell."""
    return Curves(middle, unit, jnp.zeros_like(unit), jnp.ones_like(unit)).scores(x)[0]


def _both(z: Array, whitening: Array) -> Array:
    return jnp.stack([z, product(z, whitening)], 1)
