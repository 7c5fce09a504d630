"""Carries a number's distribution along a line, where the columns that it reads leave their range.

Networks and trees never saw such values, and are shown the edge of the range instead. The
distribution that they give there is then shifted by a linear regression, and widened with distance.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._conditional.head import PLAIN, TINY
from jaxrfde._conditional.inputs import BASE_INPUTS, CODE, FEATURES, LINE, RAMP, VALUE
from jaxrfde._conditional.regression import regress
from jaxrfde._core.arrays import clamp, take
from jaxrfde._core.pytree import pytree, saved_as

_TERMS = 16
_FARTHEST = 1e30


@saved_as("trend", "column edges slope rate spread")
@pytree
class Trend:
    """A regression in the columns' own units, with an entry for each of its terms."""

    column: Array
    edges: Array  # (2, terms)
    slope: Array
    rate: Array  # of the distance; 0 for a column that doesn't matter
    spread: Array  # of the residuals

    def read(self, features: Array) -> list[Array]:
        """The shift and the distance of a `Drift`."""
        code, values = (take(features, FEATURES * self.column + k) for k in (CODE, VALUE))
        values = jnp.where(code == PLAIN, values, self.edges[0, :, None])
        beyond = clamp(values - clamp(values, *self.edges[..., None]), -_FARTHEST, _FARTHEST)
        terms = self.slope[:, None] * beyond, self.rate[:, None] * abs(beyond)
        return [clamp(term, -_FARTHEST, _FARTHEST).sum(0) for term in terms]


def no_trends(count: int, dtype: Any) -> Trend:
    """A stack of so many, which move nothing."""
    zeros: Any = lambda *shape, dtype=dtype: np.zeros((count, *shape), dtype)
    terms = BASE_INPUTS + _TERMS
    return Trend(zeros(terms, dtype=np.int32), zeros(2, terms), zeros(terms), zeros(terms), zeros())


def fit_trend(
    inputs: Any, features: Any, edges: np.ndarray, j: int, weights: Any, has_slope: np.ndarray
) -> Trend:
    """Column j on its strongest inputs, in NumPy: other numbers as they are, flags and seasons.

    It stays level past the range of a column that lacks `has_slope`.
    """
    chosen = np.flatnonzero((inputs.form != RAMP) & (inputs.gain != 0))[:_TERMS]
    padded = lambda entries: np.pad(entries, (BASE_INPUTS, _TERMS - len(chosen)))
    terms = inputs.pick(padded(chosen), is_term := padded(chosen >= 0))
    is_line = (terms.form == LINE) & is_term

    def within_edges(columns: np.ndarray) -> np.ndarray:
        """NaN for a gap or a sentinel."""
        values, (lo, hi) = features[FEATURES * columns + VALUE], edges[columns].T[..., None]
        slack = (hi - lo) / 1000
        return np.where((values >= lo - slack) & (values <= hi + slack), values, np.nan)

    target = within_edges(np.array([j]))
    weights = weights * ~np.isnan(target[0])
    z = np.where(is_line[:, None], within_edges(terms.column), terms.read(features))
    (z, units), (target, unit) = (_standardised(part, weights) for part in (z, target))
    z[0] = 1
    slopes, spreads, _ = regress(z, target, weights)
    term_edges = edges[terms.column].T * is_line
    lengths = np.maximum(term_edges[1] - term_edges[0], TINY)
    slope, spread = np.nan_to_num(slopes[0] / units * unit) * is_line, spreads[0] * unit[0]
    # An input's gain is 1 once it surely bears on this column, though perhaps not by a line.
    matters = is_line & ((terms.gain > 0.99) | (abs(slope) * lengths > spread / 2))
    slope *= has_slope[terms.column]
    return Trend(terms.column, term_edges, slope, matters / lengths, spread)


def _standardised(z: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And the unit of each of its rows. NaN becomes the mean."""
    shares = weights * ~np.isnan(z)
    shares /= np.maximum(shares.sum(1, keepdims=True), TINY)
    z = np.where(shares > 0, z - np.nansum(z * shares, 1, keepdims=True), 0)
    units = abs(z) @ (weights / np.maximum(weights.sum(), TINY))
    units = np.where(units > 0, units, 1)
    return z / units[:, None], units
