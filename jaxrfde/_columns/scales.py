"""The two scales on which a number is modelled: a smooth score, and the logit of its rank.

Dependence is simplest on the first, and values that rows favour take more room on the second.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns.head import TINY
from jaxrfde._core.arrays import count_below, take
from jaxrfde._core.pytree import pytree, saved_as

_RANK_MARGIN = 1e-5  # keeps a rank's logit finite
_LARGEST = 1e37
_WIDTHS = np.array([0.03, 0.1, 0.3, 1, 3, 30])  # of a curve's linear part, in quartile ranges
_LINEAR_BONUS = 0.03  # nats, since sums and differences of columns are simplest on a line


@saved_as("clock", start="start", tick="tick", paces="paces", leads="leads")
@pytree
class Clock:
    """Time that runs fast when rows are frequent, and stops in hours and on days that have none."""

    start: Array
    tick: Array
    paces: Array  # for each tick; the first and the last go on for ever
    leads: Array  # on true time at the start of each, in ticks

    def read(self, x: Array) -> tuple[Array, Array]:
        """The time that it shows, and its pace."""
        position = (x - self.start) / self.tick
        i = jnp.clip(jnp.floor(position), 0, len(self.paces) - 1).astype(jnp.int32)
        lead, pace = take(self.leads, i), take(self.paces, i)
        return x + self.tick * (lead + jnp.clip(position - i, 0, 1) * (pace - 1)), pace


@saved_as("curve", centre="centre", rate="rate", shift="shift", gain="gain")
@pytree
class Curve:
    """Linear near its centre, and logarithmic far from it."""

    centre: Array
    rate: Array
    shift: Array
    gain: Array

    def at(self, x: Array) -> tuple[Array, Array]:
        """The score and its log slope."""
        t = jnp.clip((x - self.centre) * self.rate, -_LARGEST, _LARGEST)
        log_slope = jnp.log(self.gain) + jnp.log(self.rate) - jnp.log(jnp.hypot(1, t))
        return (jnp.arcsinh(t) - self.shift) * self.gain, log_slope

    def value_at(self, score: Array) -> Array:
        t = jnp.sinh(jnp.clip(score / self.gain + self.shift, -80, 80))
        return self.centre + t / self.rate


def fit_curve(quantiles: Array, least_width: Array) -> Curve:
    """The one that makes these evenly spaced quantiles most nearly normal."""
    k = len(quantiles)
    quartiles = jnp.maximum(quantiles[3 * k // 4] - quantiles[k // 4], least_width)
    centres = quantiles[np.array([0, k // 2, -1])].repeat(len(_WIDTHS))
    rates = 1 / jnp.maximum(quartiles * np.tile(_WIDTHS, 3).astype(quantiles.dtype), least_width)
    centres = jnp.round(centres * rates * 4) / (rates * 4)  # or it would be a row's own value
    scores, log_slopes = Curve(centres[:, None], rates[:, None], 0 * rates[0], rates[0] ** 0).at(
        quantiles
    )
    spreads = jnp.maximum(scores.std(1), least_width * rates / 4)
    fits = log_slopes.mean(1) - jnp.log(spreads) + _LINEAR_BONUS * (np.tile(_WIDTHS, 3) > 10)
    best = fits.argmax()
    return Curve(centres[best], rates[best], scores[best].mean(), 1 / spreads[best])


@saved_as("ranks", knots="knots", levels="levels", rows="rows")
@pytree
class Ranks:
    """A histogram's CDF. Repeated knots pad it."""

    knots: Array
    levels: Array
    rows: Array  # that it counts

    def at(self, x: Array) -> tuple[Array, Array, Array]:
        """The rank, its slope, and the rows in its bin."""
        i = count_below(self.knots, jnp.clip(x, self.knots[0], self.knots[-1]), or_equal=True) - 1
        i = jnp.clip(i, 0, (self.knots < self.knots[-1]).sum(dtype=jnp.int32) - 1)
        left, right, below, above = (
            take(a, i + k) for a in (self.knots, self.levels) for k in (0, 1)
        )
        slope = (above - below) / (right - left)
        return (
            below + jnp.clip(x - left, 0, right - left) * slope,
            slope,
            (above - below) * self.rows,
        )


class Move(NamedTuple):
    """Stretches a column's values about a centre, and shifts them. Rest is exact."""

    centre: Array
    shift: Array
    stretch: Array

    def forth(self, x: Array) -> Array:
        return x + self.shift + (x - self.centre) * (self.stretch - 1)

    def back(self, x: Array) -> Array:
        x = jnp.clip(x, -2 * _LARGEST, 2 * _LARGEST) - self.shift
        return jnp.where(self.stretch == 1, x, self.centre + (x - self.centre) / self.stretch)


class Span(NamedTuple):
    """What a step of the column, or a point of it, becomes on one scale."""

    start: Array
    width: Array
    log_slope: Array  # on average over the step


def curve_span(curve: Curve, middle: Array, width: Array) -> Span:
    (start, _), (end, _) = curve.at(middle - width / 2), curve.at(middle + width / 2)
    return _span(start, end, curve.at(middle)[1], width)


def rank_span(ranks: Ranks, middle: Array, width: Array) -> tuple[Span, Array]:
    """Also returns the rows in the middle's bin."""
    found = ranks.at(jnp.stack([middle, middle - width / 2, middle + width / 2]))
    (rank, slope, rows), (start, end) = (own[0] for own in found), logit(found[0][1:])
    inner = _RANK_MARGIN + (1 - 2 * _RANK_MARGIN) * rank
    log_slope = jnp.log(jnp.maximum(slope, 1e-37) * (1 - 2 * _RANK_MARGIN)) - jnp.log(
        inner * (1 - inner)
    )
    return _span(start, end, log_slope, width), rows


def logit(rank: Array) -> Array:
    inner = _RANK_MARGIN + (1 - 2 * _RANK_MARGIN) * jnp.clip(rank, 0, 1)
    return jnp.log(inner / (1 - inner))


def _span(start: Array, end: Array, log_slope: Array, width: Array) -> Span:
    """A narrow step takes the slope at its middle, since a difference would lose its digits."""
    is_wide = end - start > 0.01
    mean_slope = jnp.log(jnp.maximum(end - start, TINY)) - jnp.log(jnp.where(is_wide, width, 1))
    narrow = jnp.exp(jnp.minimum(log_slope, 80)) * width
    return Span(
        start, jnp.where(is_wide, end - start, narrow), jnp.where(is_wide, mean_slope, log_slope)
    )
