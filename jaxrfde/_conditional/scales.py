"""The two scales on which a number is modelled: a smooth score, and the logit of its rank.

Dependence is simplest on the first, and values that rows favour take more room on the second.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._conditional.head import TINY
from jaxrfde._core.arrays import clamp, count_below, count_while, numpy_of, select, take
from jaxrfde._core.pytree import pytree, saved_as

_RANK_MARGIN = 1e-5  # keeps a rank's logit finite
_LARGEST, _ROOT = 1e37, 1e18  # so that a float32 can hold their double, and their square


@saved_as("clock", "start tick paces leads")
@pytree
class Clock:
    """Time that runs fast when rows are frequent, and stops in hours and on days that have none."""

    start: Array
    tick: Array
    paces: Array  # for each tick; the first and the last go on for ever
    leads: Array  # on true time at the start of each, in ticks
    row: Array | None = None  # this clock's index, if those two stack several clocks

    def read(self, x: Array) -> tuple[Array, Array]:
        """The time that it shows, and its pace."""
        numpy = numpy_of(self, x)
        position = (x - self.start) / self.tick
        whole = clamp(numpy.floor(numpy.nan_to_num(position)), 0, self.paces.shape[-1] - 1)
        lead, pace = (take(a, whole.astype(np.int32), self.row) for a in (self.leads, self.paces))
        return x + self.tick * (lead + clamp(position - whole, 0, 1) * (pace - 1)), pace

    def true_time(self, shown: Array, step: Array) -> Array:
        """Undoes `read`. Even rounded to that step, it is in no tick in which the clock stands."""
        ticks, eps = self.paces.shape[-1], np.finfo(shown.dtype).eps
        position = (shown - self.start) / self.tick
        start_of = lambda i: i.astype(shown.dtype) + take(self.leads, i, self.row)
        # Rounding may lead to a tick that stands still. The one a little earlier then runs.
        tried = jnp.stack([position, position - 4 * eps * ticks])
        found = jnp.maximum(count_while(lambda i: start_of(i) <= tried, ticks, tried.shape) - 1, 0)
        i = jnp.where(take(self.paces, found[0], self.row) > 0, *found)
        lead, pace = take(self.leads, i, self.row), take(self.paces, i, self.row)
        blur = 2 * eps * (abs(shown) + abs(self.start))
        margin = clamp(jnp.maximum(step / 2, blur) / self.tick, 0.001, 0.5)
        within = clamp((position - start_of(i)) / jnp.maximum(pace, TINY), margin, 1 - margin)
        inner = self.start + self.tick * (i.astype(shown.dtype) + within)
        return jnp.where((i == 0) | (i == ticks - 1), shown - self.tick * lead, inner)


@saved_as("curve", "centre rate shift gain")
@pytree
class Curve:
    """Linear near its centre, and logarithmic far from it."""

    centre: Array
    rate: Array
    shift: Array
    gain: Array

    def score(self, x: Array) -> Array:
        """An arcsinh, in a form that compiles to a third of the code."""
        numpy, t = numpy_of(self, x), self._unbent(x)
        sign, near = numpy.where(t < 0, -1, 1).astype(t.dtype), clamp(t, -_ROOT, _ROOT)
        bent = numpy.log1p(sign * t + t * (near / (1 + numpy.sqrt(1 + near**2))))
        return (sign * bent - self.shift) * self.gain

    def log_slope(self, x: Array) -> Array:
        numpy, t = numpy_of(self, x), self._unbent(x)
        length = numpy.where(abs(t) < _ROOT, numpy.sqrt(1 + clamp(t, -_ROOT, _ROOT) ** 2), abs(t))
        return numpy.log(self.gain) + numpy.log(self.rate) - numpy.log(length)

    def value_at(self, score: Array) -> Array:
        growth = jnp.exp(clamp(score / self.gain + self.shift, -80, 80))
        return self.centre + (growth - 1 / growth) / 2 / self.rate

    def span(self, middle: Array, width: Array) -> "Span":
        start, end = self.score(middle + width * np.array([[-0.5], [0.5]], middle.dtype))
        return _span(start, end, self.log_slope(middle), width)

    def _unbent(self, x: Array) -> Array:
        return clamp((x - self.centre) * self.rate, -_LARGEST, _LARGEST)


@saved_as("ranks", "knots levels rows")
@pytree
class Ranks:
    """A histogram's CDF. Repeated knots pad it."""

    knots: Array
    levels: Array
    rows: Array  # that it counts

    def at(self, x: Array) -> tuple[Array, Array, Array]:
        """The rank, its slope, and the rows in its bin."""
        i = count_below(self.knots, clamp(x, self.knots[0], np.inf), or_equal=True) - 1
        i = clamp(i, 0, (self.knots < self.knots[-1]).sum(dtype=np.int32) - 1)
        left, right = take(self.knots, i), take(self.knots, i + 1)
        below, above = take(self.levels, i), take(self.levels, i + 1)
        slope = (above - below) / (right - left)
        rank = below + clamp(x - left, 0, right - left) * slope
        return rank, slope, (above - below) * self.rows

    def span(self, middle: Array, width: Array) -> tuple["Span", Array]:
        """Also returns the rows in the middle's bin."""
        found = self.at(jnp.stack([middle, middle - width / 2, middle + width / 2]))
        (rank, slope, rows), (start, end) = (part[0] for part in found), _logit(found[0][1:])
        inner = _RANK_MARGIN + (1 - 2 * _RANK_MARGIN) * rank
        log_slope = jnp.log(jnp.maximum(slope, 1e-37) * (1 - 2 * _RANK_MARGIN))
        return _span(start, end, log_slope - jnp.log(inner * (1 - inner)), width), rows


class Scales(NamedTuple):
    curve: Curve
    ranks: Ranks
    is_smooth: Array  # if so, both scales are the score

    def at(self, x: Array) -> Array:
        """`(2, ...)`: where points lie on both."""
        numpy = numpy_of(self, x)
        score = self.curve.score(x)
        return numpy.stack([score, numpy.where(self.is_smooth, score, _logit(self.ranks.at(x)[0]))])

    def spans(self, middle: Array, width: Array, row_weight: Array | None) -> "Span":
        """A training row gives its weight, since a histogram overrates the rows that built it."""
        smooth, (ranked, rows) = self.curve.span(middle, width), self.ranks.span(middle, width)
        if row_weight is not None:
            others = clamp(1 - jnp.minimum(row_weight, 1) / rows, 0.1, 1)
            ranked = ranked._replace(log_slope=ranked.log_slope + jnp.log(others))
        pairs = zip(smooth, select(self.is_smooth, smooth, ranked), strict=True)
        return Span(*map(jnp.stack, pairs))


class Move(NamedTuple):
    """Stretches a column's values about a centre, and shifts them. At rest it changes no digit."""

    centre: Array
    shift: Array
    stretch: Array

    def forth(self, x: Array) -> Array:
        return x + self.shift + (x - self.centre) * (self.stretch - 1)

    def back(self, x: Array) -> Array:
        x = clamp(x, -2 * _LARGEST, 2 * _LARGEST) - self.shift
        return jnp.where(self.stretch == 1, x, self.centre + (x - self.centre) / self.stretch)


class Span(NamedTuple):
    """What a step of the column, or a point of it, becomes on one scale."""

    start: Array
    width: Array
    log_slope: Array  # on average over the step


def _logit(rank: Any) -> Array:
    numpy = numpy_of(rank)
    inner = _RANK_MARGIN + (1 - 2 * _RANK_MARGIN) * clamp(rank, 0, 1)
    return numpy.log(inner / (1 - inner))


def _span(start: Array, end: Array, log_slope: Array, width: Array) -> Span:
    """A narrow step takes the slope at its middle, since a difference would lose its digits."""
    is_wide = end - start > 0.01
    mean_slope = jnp.log(jnp.maximum(end - start, TINY)) - jnp.log(jnp.where(is_wide, width, 1))
    narrow = jnp.exp(jnp.minimum(log_slope, 80)) * width
    return Span(start, *select(is_wide, (end - start, mean_slope), (narrow, log_slope)))
