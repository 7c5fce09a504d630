"""The two scales on which a number is modelled: a smooth score, and the logit of its rank.

Dependence is simplest on the first, and values that rows favour take more room on the second.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxrfde._conditional.head import TINY
from jaxrfde._core.arrays import count_below, running_max, select, take
from jaxrfde._core.modes import xp
from jaxrfde._core.pytree import pytree, saved_as

_RANK_MARGIN = 1e-5  # keeps a rank's logit finite
_LARGEST = 1e37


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
        whole = xp.clip(xp.floor(xp.nan_to_num(position)), 0, len(self.paces) - 1)
        lead, pace = (take(own, whole.astype(np.int32)) for own in (self.leads, self.paces))
        return x + self.tick * (lead + xp.clip(position - whole, 0, 1) * (pace - 1)), pace

    def true_time(self, shown: Array, step: Array) -> Array:
        """Undoes `read`. Even rounded to that step, it is in no tick in which the clock stands."""
        ticks, runs = xp.arange(len(self.paces), dtype=np.int32), self.paces > 0
        starts = running_max(xp.where(runs, ticks.astype(shown.dtype) + self.leads, -np.inf))
        position = (shown - self.start) / self.tick
        i = xp.maximum(count_below(starts, position, or_equal=True) - 1, 0)
        i = take(running_max(xp.where(runs, ticks, 0)), i)
        lead, pace = take(self.leads, i), take(self.paces, i)
        blur = 2 * np.finfo(shown.dtype).eps * (abs(shown) + abs(self.start))
        margin = xp.clip(xp.maximum(step / 2, blur) / self.tick, 0.001, 0.5)
        within = xp.clip((position - take(starts, i)) / pace, margin, 1 - margin)
        inner = self.start + self.tick * (i.astype(shown.dtype) + within)
        return xp.where((i == 0) | (i == len(ticks) - 1), shown - self.tick * lead, inner)


@saved_as("curve", centre="centre", rate="rate", shift="shift", gain="gain")
@pytree
class Curve:
    """Linear near its centre, and logarithmic far from it."""

    centre: Array
    rate: Array
    shift: Array
    gain: Array

    def score(self, x: Array) -> Array:
        return (xp.arcsinh(self._unbent(x)) - self.shift) * self.gain

    def log_slope(self, x: Array) -> Array:
        return xp.log(self.gain) + xp.log(self.rate) - xp.log(xp.hypot(1, self._unbent(x)))

    def value_at(self, score: Array) -> Array:
        return self.centre + xp.sinh(xp.clip(score / self.gain + self.shift, -80, 80)) / self.rate

    def span(self, middle: Array, width: Array) -> "Span":
        ends = self.score(middle - width / 2), self.score(middle + width / 2)
        return _span(*ends, self.log_slope(middle), width)

    def _unbent(self, x: Array) -> Array:
        return xp.clip((x - self.centre) * self.rate, -_LARGEST, _LARGEST)


@saved_as("ranks", knots="knots", levels="levels", rows="rows")
@pytree
class Ranks:
    """A histogram's CDF. Repeated knots pad it."""

    knots: Array
    levels: Array
    rows: Array  # that it counts

    def at(self, x: Array) -> tuple[Array, Array, Array]:
        """The rank, its slope, and the rows in its bin."""
        i = count_below(self.knots, xp.maximum(x, self.knots[0]), or_equal=True) - 1
        i = xp.clip(i, 0, (self.knots < self.knots[-1]).sum(dtype=np.int32) - 1)
        left, right, below, above = (
            take(a, i + k) for a in (self.knots, self.levels) for k in (0, 1)
        )
        slope = (above - below) / (right - left)
        return (
            below + xp.clip(x - left, 0, right - left) * slope,
            slope,
            (above - below) * self.rows,
        )

    def span(self, middle: Array, width: Array) -> tuple["Span", Array]:
        """Also returns the rows in the middle's bin."""
        found = self.at(xp.stack([middle, middle - width / 2, middle + width / 2]))
        (rank, slope, rows), (start, end) = (own[0] for own in found), _logit(found[0][1:])
        inner = _RANK_MARGIN + (1 - 2 * _RANK_MARGIN) * rank
        log_slope = xp.log(xp.maximum(slope, 1e-37) * (1 - 2 * _RANK_MARGIN))
        return _span(start, end, log_slope - xp.log(inner * (1 - inner)), width), rows


class Scales(NamedTuple):
    curve: Curve
    ranks: Ranks
    is_smooth: Array  # if so, both scales are the score

    def at(self, x: Array) -> Array:
        """`(2, n)`: where points lie on both."""
        score = self.curve.score(x)
        return xp.stack([score, xp.where(self.is_smooth, score, _logit(self.ranks.at(x)[0]))])

    def spans(self, middle: Array, width: Array, own_weight: Array | None) -> "Span":
        """A training row gives its weight, since a histogram overrates the rows that built it."""
        smooth, (ranked, rows) = self.curve.span(middle, width), self.ranks.span(middle, width)
        if own_weight is not None:
            others = xp.clip(1 - xp.minimum(own_weight, 1) / rows, 0.1, 1)
            ranked = ranked._replace(log_slope=ranked.log_slope + xp.log(others))
        pairs = zip(smooth, select(self.is_smooth, smooth, ranked), strict=True)
        return Span(*map(xp.stack, pairs))


class Move(NamedTuple):
    """Stretches a column's values about a centre, and shifts them. At rest it changes no digit."""

    centre: Array
    shift: Array
    stretch: Array

    def forth(self, x: Array) -> Array:
        return x + self.shift + (x - self.centre) * (self.stretch - 1)

    def back(self, x: Array) -> Array:
        x = xp.clip(x, -2 * _LARGEST, 2 * _LARGEST) - self.shift
        return xp.where(self.stretch == 1, x, self.centre + (x - self.centre) / self.stretch)


class Span(NamedTuple):
    """What a step of the column, or a point of it, becomes on one scale."""

    start: Array
    width: Array
    log_slope: Array  # on average over the step


def _logit(rank: Any) -> Array:
    inner = _RANK_MARGIN + (1 - 2 * _RANK_MARGIN) * xp.clip(rank, 0, 1)
    return xp.log(inner / (1 - inner))


def _span(start: Array, end: Array, log_slope: Array, width: Array) -> Span:
    """A narrow step takes the slope at its middle, since a difference would lose its digits."""
    is_wide = end - start > 0.01
    mean_slope = xp.log(xp.maximum(end - start, TINY)) - xp.log(xp.where(is_wide, width, 1))
    narrow = xp.exp(xp.minimum(log_slope, 80)) * width
    return Span(start, *select(is_wide, (end - start, mean_slope), (narrow, log_slope)))
