"""The head of a number: logistics on two scales, and spikes. A step gets all the mass within it."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._conditional.head import GAP, NEVER, PLAIN, TINY, Context, Features, Head, Place
from jaxrfde._conditional.logistics import sigmoid, truncated
from jaxrfde._conditional.mixture import (
    SPIKE_INDICES,
    SPIKES,
    Support,
    Value,
    mixture_of,
    parts_of,
    training_parts_of,
)
from jaxrfde._conditional.scales import Clock, Curve, Move, Ranks, Scales
from jaxrfde._conditional.stages import stage
from jaxrfde._core.arrays import constant, count_below, take, unfused
from jaxrfde._core.modes import xp
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._data.steps import Lattice
from jaxrfde._destructor.layers.normal import invert_cdf


@saved_as(
    "numbers",
    prior="prior",
    step="step",
    phase="phase",
    bounds="bounds",
    caps="caps",
    limits="limits",
    edges="edges",
    spikes="spikes",
    clock="clock",
    curve="curve",
    ranks="ranks",
    is_smooth="is_smooth",
)
@pytree
class Numbers(Head):
    is_number: ClassVar[bool] = True

    prior: Array
    step: Array
    phase: Array
    bounds: Array  # (2,), the caller's
    caps: Array  # (2,), that only a sentinel spike passes
    limits: Array  # (2,), far out in the tails, of what is sampled; a trend moves them
    edges: Array  # (2,), of the range that training saw
    spikes: Array  # in order, and then infinities
    clock: Clock | None
    curve: Curve
    ranks: Ranks
    is_smooth: Array

    @property
    def lattice(self) -> Lattice:
        return constant(Lattice(self.step, self.phase))  # or an infinite bound would give NaN

    @property
    def scales(self) -> Scales:
        return Scales(self.curve, self.ranks, self.is_smooth)

    def with_sentinels(self, ends: Array) -> Array:
        """The first and the last value within these limits or caps, or among the spikes.

        It serves a stack of heads too.
        """
        last = xp.where(xp.isfinite(self.spikes), self.spikes, -np.inf).max(-1)
        lo = xp.minimum(ends[..., 0] + self.step / 2, self.spikes[..., 0])
        return xp.stack([lo, xp.maximum(ends[..., 1] - self.step / 2, last)], -1)

    def is_spike(self, x: Array) -> Array:
        return self._spike(x)[0] != PLAIN

    def pull_in(self, x: Array) -> Array:
        """To the edges, unless it is a spike."""
        is_inside = (x >= self.edges[0] - self.step / 4) & (x <= self.edges[1] + self.step / 4)
        return xp.where(is_inside | self.is_spike(x), x, xp.clip(x, *self.edges))

    def features(self, x: Array) -> Features:
        is_gap, value = xp.isnan(x), self._snap(x)
        time, _ = self._read_clock(self.pull_in(value))
        score = self.curve.score(time)
        rank = xp.where(self.is_smooth, sigmoid(1.7 * score), self.ranks.at(time)[0])
        code = xp.where(is_gap, GAP, self._spike(value)[0]).astype(x.dtype)
        return Features(code, *(xp.where(is_gap, np.nan, a) for a in (score, rank, value)))

    def slot_of(self, x: Array) -> Array:
        has_slot = self.is_spike(x) & (self.prior[1] < NEVER / 2)
        return xp.where(has_slot, len(self.prior) - SPIKES + self._spike(x)[0], -1).astype(x.dtype)

    def regression_targets(self, x: Array, weights: Array) -> tuple[Array, Array]:
        """Values on both scales, and weights that keep a large spike from deciding the slopes."""
        spike = self._spike(value := self._snap(x))[0]
        excess = xp.exp(take(self.prior[-SPIKES:], xp.maximum(spike, 0))) * (spike != PLAIN)
        is_used = (x >= self.limits[0]) & (x <= self.limits[1])
        weights = xp.where(is_used, weights, 0) / xp.maximum(excess / 0.03, 1)
        return xp.clip(self.scales.at(self._read_clock(value)[0]), -10, 10), weights

    def targets(self, x: Array, context: Context, weights: Array) -> Array:
        reach = self._reach(context, None)
        value = self._value(self._snap(x), reach, None, weights)
        return xp.concatenate([*self._support(context, reach, None), *value])

    @staticmethod
    def log_likelihood(outputs: Array, targets: Array, spread: Array) -> Array:
        pairs = targets.reshape(-1, 2, targets.shape[-1])
        return mixture_of(training_parts_of(outputs), Support(*pairs[:4]), spread).log_density(
            Value(*pairs[4:])
        )

    def place(self, outputs: Array, context: Context, x: Array) -> Place:
        x, (shared, rows, reach, move) = self._snap(x), self._mixture(outputs, context)
        value = self._value(x, reach, move)
        start, log_density = _place(shared, (rows, value, self._spike(x)[1]))
        width = xp.exp(xp.minimum(log_density + value.spike[1], 0))
        return Place(start, width * ((self.step > 0) | (value.spike[0] != PLAIN)), log_density)

    def cdf(self, outputs: Array, context: Context, x: Array) -> Array:
        shared, rows, (_, _, least, most), move = self._mixture(outputs, context)
        x = xp.clip(x, least - self.step - abs(least) - 1, most)
        end = self.lattice.outer_edges(x, x)[1]
        point = self.scales.at(self._read_clock(end, move)[0])
        spikes_below = count_below(self.spikes, end, or_equal=True)
        return _place(shared, (rows, Value(point, *[0 * point] * 3), spikes_below))[0]

    def quantile(self, outputs: Array, context: Context, u: Array) -> Array:
        shared, rows, (_, _, lo, hi), move = self._mixture(outputs, context)
        shown = lambda x: self._read_clock(x)[0]
        ends = [xp.broadcast_to(shown(end), u.shape) for end in (lo, hi)]
        move = move or Move(0 * u, 0 * u, 0 * u + 1)
        spikes = shown(self.spikes)
        x = time = _invert((shared, self.scales, spikes), (rows, move, xp.maximum(u, TINY), *ends))
        if self.clock is not None:
            i = xp.minimum(count_below(spikes, time), SPIKES - 1)
            x = xp.where(
                take(spikes, i) == time, take(self.spikes, i), self.clock.true_time(time, self.step)
            )
        inward = self.step / 4  # so that an end rounds to the step inside it
        return self.lattice.snap(xp.clip(x, lo + inward, hi - inward))

    def log_marginal(self, x: Array) -> Array:
        spike, (time, pace) = self._spike(x := self._snap(x))[0], self._read_clock(x)
        is_inside = (x >= self.limits[0]) & (x <= self.limits[1]) & (self.prior[1] > NEVER / 2)
        body = self.ranks.at(time)[1] * pace * is_inside * ((self.step > 0) | (spike == PLAIN))
        shares = xp.exp(self.prior[-SPIKES:])
        own = take(shares, xp.maximum(spike, 0)) * (spike != PLAIN) / (self.step + (self.step == 0))
        return xp.log(body * xp.maximum(1 - shares.sum(), 0.01) + own)

    def log_broad(self, x: Array) -> Array:
        x, one = xp.nan_to_num(x), xp.ones_like(self.step)
        rate = self.curve.rate * xp.minimum(self.curve.gain, 1e3)
        curve = Curve(self.curve.centre, rate, 0 * one, one)
        lo, hi = map(constant(curve).score, self.lattice.outer_edges(*self.bounds))
        span, broad = curve.span(self._snap(x), self.step), truncated(0 * lo, 0 * lo, lo, hi)
        # Beyond what the logistic resolves, its tail is an exponential.
        far = xp.maximum(abs(span.start - broad.centre) - 30, 0)
        start = span.start - xp.sign(span.start - broad.centre) * far
        log_density = xp.log(broad.mean_density(start, span.width)) - far + span.log_slope
        # Without a step, a spike is a point, where a density has no mass.
        log_density = xp.where((self.step == 0) & self.is_spike(x), NEVER, log_density)
        return xp.where((x >= self.bounds[0]) & (x <= self.bounds[1]), log_density, -np.inf)

    def _mixture(self, outputs: Array, context: Context) -> tuple[Any, Any, Any, Move | None]:
        """What a stage needs to make the mixture, shared and by rows; the reach; and the move."""
        move, fade = None, 0 * context.prediction[0]
        if context.drift is not None:
            drift, centre = context.drift, self.curve.value_at(context.prediction[0])
            centre = xp.clip(centre, *self.limits)
            spread = context.spread[0] * xp.exp(-self.curve.log_slope(centre))
            shift = xp.clip(drift.shift, self.caps[0] - centre, self.caps[1] - centre)
            far, ratio = (xp.minimum(a, 1e3) for a in (drift.distance, drift.spread / spread))
            # In the line's variances: two at once, since the edge is where a fit is least sure,
            # and more as the level and the slope have room to wander.
            doubt = 2 * far / (far + 0.01) + 2 * far * (1 + far)
            move = Move(centre, shift, xp.sqrt(1 + ratio**2 * doubt))
            fade = xp.minimum(abs(drift.shift) / spread, 5) ** 2
        # Spikes stay where they are, so those within the range fade as a trend leaves them.
        fades = (self.spikes > self.edges[0]) & (self.spikes < self.edges[1])
        reach = self._reach(context, move)
        shared = (context.spread, fades & (self.prior[1] > NEVER / 2))
        return shared, (outputs, self._support(context, reach, move), fade), reach, move

    def _reach(self, context: Context, move: Move | None) -> tuple[Array, ...]:
        """Each row's limits; and the same, widened to take in any sentinels.

        A floor or a ceiling that would leave no room is ignored.
        """
        lo, hi = self.limits
        if move is not None:  # by whole steps, and never past a cap
            distances = (xp.clip(constant(move).forth(end) - end, -1e37, 1e37) for end in (lo, hi))
            steps = map(Lattice(self.step, 0 * self.phase).snap, distances)
            lo, hi = (xp.clip(sum(own), *self.caps) for own in zip((lo, hi), steps, strict=True))
        floor, ceiling = self.lattice.outer_edges(context.floor, context.ceiling)
        last = xp.where(xp.isfinite(self.spikes), self.spikes, -np.inf).max()
        least = xp.minimum(lo, self.spikes[0] - self.step / 2)
        most = xp.maximum(hi, last + self.step / 2)
        least = xp.where((floor > least) & (floor < hi), floor, least)
        lo = xp.maximum(lo, least)
        most = xp.where((ceiling < most) & (ceiling > lo), ceiling, most)
        return lo, xp.minimum(hi, most), least, most

    def _support(self, context: Context, reach: tuple[Array, ...], move: Move | None) -> Support:
        lo, hi = (self.scales.at(self._read_clock(end, move)[0]) for end in reach[:2])
        spikes = self._spike(reach[2])[1], count_below(self.spikes, reach[3], or_equal=True) - 1
        parts = lo, hi, xp.stack(spikes).astype(lo.dtype)
        shape = context.prediction.shape
        return Support(context.prediction, *(xp.broadcast_to(own, shape) for own in parts))

    def _value(
        self, x: Array, reach: tuple[Array, ...], move: Move | None, weights: Array | None = None
    ) -> Value:
        (time, pace), spike = self._read_clock(x, move), self._spike(x)[0]
        spans = self.scales.spans(time, self.step * pace, weights)
        # Without a step, a spike is a point, where a density has no mass.
        has_mass = (x >= reach[0]) & (x <= reach[1]) & ((self.step > 0) | (spike == PLAIN))
        log_slope = spans.log_slope + xp.log(xp.maximum(pace, TINY))
        log_step = xp.full_like(x, xp.log(self.step + (self.step == 0)))
        return Value(
            spans.start,
            spans.width,
            xp.where(has_mass & (pace > 0), log_slope, NEVER),
            xp.stack([spike.astype(x.dtype), log_step]),
        )

    def _snap(self, x: Array) -> Array:
        return self.lattice.snap(xp.where(xp.isnan(x), 0, x))

    def _spike(self, x: Array) -> tuple[Array, Array]:
        """Which spike each value is, and how many lie below it."""
        below = count_below(self.spikes, x - self.step / 4)
        is_spike = abs(take(self.spikes, xp.minimum(below, SPIKES - 1)) - x) <= self.step / 4
        return xp.where(is_spike, below, PLAIN), below

    def _read_clock(self, x: Array, move: Move | None = None) -> tuple[Array, Array]:
        """What the scales see of a value, and its slope."""
        time, pace = (x, xp.ones_like(x)) if self.clock is None else self.clock.read(x)
        return (time, pace) if move is None else (move.back(time), pace / move.stretch)


def _mixture_in_stage(shared: Any, rows: Any) -> Any:
    (spread, fades), (outputs, support, fade) = shared, rows
    return mixture_of(parts_of(outputs), support, spread, fades[:, None] * fade)


@stage
def _place(shared: Any, rows: Any) -> tuple[Array, Array]:
    """The CDF at a value's start, and its log density."""
    mixture, (value, spikes_below) = _mixture_in_stage(shared, rows[0]), rows[1:]
    return mixture.cdf(value.start, spikes_below > SPIKE_INDICES), mixture.log_density(value)


@stage
def _invert(shared: Any, rows: Any) -> Array:
    """The first time, as the clock shows it, at which the CDF reaches `u`."""
    mixture = _mixture_in_stage(shared[0], rows[0])
    (scales, spikes), (move, u, lo, hi) = shared[1:], rows[1:]
    cdf = lambda time: mixture.cdf(unfused(scales.at(move.back(time))), spikes[:, None] <= time)
    return jnp.minimum(invert_cdf(cdf, u, jnp.nextafter(constant(lo), -np.inf), hi), hi)
