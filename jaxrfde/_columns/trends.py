"""Carries a number's distribution along a line, where the columns that it reads leave their range.

Networks and trees never saw such values, and are shown the edge of the range instead. The
distribution that they give there is then shifted by a linear regression, and widened with distance.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._columns.head import PLAIN, TINY, Drift
from jaxrfde._columns.inputs import CODE, LINE, OWN_INPUTS, RAMP, TRAITS, VALUE, Inputs
from jaxrfde._columns.regression import regress
from jaxrfde._core.arrays import product, take
from jaxrfde._core.pytree import pytree, saved_as

_TERMS = 16
_FARTHEST = 1e30


@saved_as("trend", column="column", edges="edges", slope="slope", rate="rate", spread="spread")
@pytree
class Trend:
    """A regression in the columns' own units, with an entry for each of its terms."""

    column: Array
    edges: Array  # (2, terms)
    slope: Array
    rate: Array  # of the distance; 0 for a column that doesn't matter
    spread: Array  # of the residuals

    def read(self, traits: Array) -> Drift:
        code, values = (take(traits, TRAITS * self.column + k) for k in (CODE, VALUE))
        values = jnp.where(code == PLAIN, values, self.edges[0, :, None])
        beyond = jnp.clip(values - jnp.clip(values, *self.edges[..., None]), -_FARTHEST, _FARTHEST)
        sums = (self.slope[:, None] * beyond).sum(0), (self.rate[:, None] * abs(beyond)).sum(0)
        shift, distance = (jnp.clip(jnp.nan_to_num(own), -_FARTHEST, _FARTHEST) for own in sums)
        return Drift(shift, distance, self.spread)


def fit_trend(inputs: Inputs, traits: Array, edges: Array, j: Array, weights: Array) -> Trend:
    """Column j on its strongest inputs: other numbers as they are, flags and seasons."""
    is_term = (inputs.form != RAMP) & (inputs.gain != 0)
    rank = jnp.where(is_term, len(is_term) - np.arange(len(is_term), dtype=np.int32), 0)
    rank, chosen = (jnp.pad(own, (OWN_INPUTS, 0)) for own in lax.top_k(rank, _TERMS))
    terms = inputs.pick(chosen, rank > 0)
    is_line = (terms.form == LINE) & (rank > 0)

    def within_edges(columns: Array) -> Array:
        """NaN for a gap or a sentinel."""
        values, (lo, hi) = take(traits, TRAITS * columns + VALUE), take(edges, columns).T[..., None]
        slack = (hi - lo) / 1000
        return jnp.where((values >= lo - slack) & (values <= hi + slack), values, jnp.nan)

    target = within_edges(j[None])
    weights = jnp.where(jnp.isnan(target[0]), 0, weights)
    z = jnp.where(is_line[:, None], within_edges(terms.column), terms.read(traits))
    (z, units), (target, unit) = (_standardised(own, weights) for own in (z, target))
    slopes, spreads, _ = regress(z.at[0].set(1), jnp.vstack([target, target]), weights)
    own_edges = jnp.where(is_line, take(edges, terms.column).T, 0)
    lengths = jnp.maximum(own_edges[1] - own_edges[0], TINY)
    slope = jnp.where(is_line, jnp.nan_to_num(slopes[0] / units * unit), 0)
    spread = spreads[0] * unit[0]
    # An input's gain is 1 once it surely bears on this column, though perhaps not by a line.
    matters = is_line & ((terms.gain > 0.99) | (abs(slope) * lengths > spread / 2))
    return Trend(terms.column, own_edges, slope, jnp.where(matters, 1 / lengths, 0), spread)


def _standardised(z: Array, weights: Array) -> tuple[Array, Array]:
    """And each row's unit. NaN becomes the mean."""
    shares = jnp.where(jnp.isnan(z), 0, weights)
    shares /= jnp.maximum(shares.sum(1, keepdims=True), TINY)
    z = jnp.where(shares > 0, z - (jnp.nan_to_num(z) * shares).sum(1, keepdims=True), 0)
    units = product(abs(z), weights / jnp.maximum(weights.sum(), TINY))
    units = jnp.where(units > 0, units, 1)
    return z / units[:, None], units
