"""The head of a number: logistics on two scales, and spikes. A step gets all the mass within it."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._conditional.head import GAP, NEVER, PLAIN, TINY, Context, Features, Head, Place
from jaxrfde._conditional.logistics import sigmoid, truncated
from jaxrfde._conditional.mixture import SPIKE_INDICES, SPIKES, Mixture, Support, Value, mixture_of
from jaxrfde._conditional.scales import Clock, Curve, Move, Ranks, Scales
from jaxrfde._core.arrays import clamp, count_below, numpy_of, take, unfused
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._data.steps import Lattice
from jaxrfde._destructor.layers.normal import invert_cdf


class Reach(NamedTuple):
    """In each row: the limits of the logistics, and those limits widened to any sentinels."""

    lo: Array
    hi: Array
    least: Array
    most: Array


@saved_as("numbers", "prior step phase bounds caps limits edges spikes clock curve ranks is_smooth")
@pytree
class Numbers(Head):
    is_number: ClassVar[bool] = True
    target_fields: ClassVar[int] = 2 * len(Support._fields + Value._fields)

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
        # With no gradient, which an infinite bound would make NaN.
        lattice = Lattice(self.step, self.phase)
        return lax.stop_gradient(lattice) if isinstance(self.step, Array) else lattice

    @property
    def scales(self) -> Scales:
        return Scales(self.curve, self.ranks, self.is_smooth)

    def with_sentinels(self, ends: Array) -> Array:
        """The first and the last value within these limits or caps, or among the spikes.

        It serves a stack of heads too.
        """
        numpy = numpy_of(ends)
        last = numpy.where(numpy.isfinite(self.spikes), self.spikes, -np.inf).max(-1)
        lo = numpy.minimum(ends[..., 0] + self.step / 2, self.spikes[..., 0])
        return numpy.stack([lo, numpy.maximum(ends[..., 1] - self.step / 2, last)], -1)

    def is_spike(self, x: Array) -> Array:
        return self._spike(x)[0] != PLAIN

    def is_past(self, x: Array, ends: Array) -> Array:
        """Whether it is beyond these edges or limits, and no spike."""
        is_outside = (x < ends[0] - self.step / 4) | (x > ends[1] + self.step / 4)
        return is_outside & ~self.is_spike(x)

    def pull_in(self, x: Array) -> Array:
        """To the edges, unless it is a spike."""
        return numpy_of(x).where(self.is_past(x, self.edges), x.clip(*self.edges), x)

    def features(self, x: Array) -> Features:
        numpy = numpy_of(x)
        is_gap, value = numpy.isnan(x), self._snap(x)
        time, _ = self._read_clock(self.pull_in(value))
        score = self.curve.score(time)
        rank = numpy.where(self.is_smooth, sigmoid(1.7 * score), self.ranks.at(time)[0])
        code = numpy.where(is_gap, GAP, self._spike(value)[0]).astype(x.dtype)
        return Features(code, *(numpy.where(is_gap, np.nan, a) for a in (score, rank, value)))

    def slot_of(self, x: Array) -> Array:
        has_slot = self.is_spike(x) & ~self._has_body
        slot = len(self.prior) - SPIKES + self._spike(x)[0]
        return numpy_of(x).where(has_slot, slot, -1).astype(x.dtype)

    def regression_targets(self, x: Array, weights: Array) -> tuple[Array, Array]:
        """Values on both scales, and weights that keep a large spike from deciding the slopes."""
        numpy = numpy_of(x)
        spike = self._spike(value := self._snap(x))[0]
        excess = numpy.exp(take(self.prior[-SPIKES:], numpy.maximum(spike, 0))) * (spike != PLAIN)
        is_used = (x >= self.limits[0]) & (x <= self.limits[1])
        weights = numpy.where(is_used, weights, 0) / numpy.maximum(excess / 0.03, 1)
        return numpy.clip(self.scales.at(self._read_clock(value)[0]), -10, 10), weights

    def targets(self, x: Array, context: Context, weights: Array) -> Array:
        reach = self._reach(context, None)
        value = self._value(self._snap(x), reach, None, weights)
        return jnp.concatenate([*self._support(context, reach, None), *value])

    @staticmethod
    def log_likelihood(outputs: Array, targets: Array, spread: Array) -> Array:
        pairs = targets.reshape(-1, 2, targets.shape[-1])
        mixture = mixture_of(outputs, Support(*pairs[:4]), spread, trains=True)
        return mixture.log_density(Value(*pairs[4:]))

    def distribution(self, outputs: Array, context: Context) -> "NumberMixture":
        move, fade = self._follow_trend(context)
        # Spikes stay where they are, so those within the range fade as a trend leaves them.
        fades = (self.spikes > self.edges[0]) & (self.spikes < self.edges[1]) & self._has_body
        reach = self._reach(context, move)
        support = self._support(context, reach, move)
        mixture = mixture_of(outputs, support, context.spread, fades[:, None] * fade)
        return NumberMixture(self, mixture, reach, move)

    def log_marginal(self, x: Any) -> Any:
        spike, (time, pace) = self._spike(x := self._snap(x))[0], self._read_clock(x)
        is_inside = (x >= self.limits[0]) & (x <= self.limits[1]) & self._has_body
        body = self.ranks.at(time)[1] * pace * is_inside * ((self.step > 0) | (spike == PLAIN))
        shares = np.exp(self.prior[-SPIKES:])
        on_spike = shares[spike.clip(0)] * (spike != PLAIN) / (self.step + (self.step == 0))
        return np.log(body * np.maximum(1 - shares.sum(), 0.01) + on_spike)

    def log_broad(self, x: Array) -> Array:
        x, one = jnp.where(jnp.isnan(x), 0, x), jnp.ones_like(self.step)
        rate = self.curve.rate * jnp.minimum(self.curve.gain, 1e3)
        curve = Curve(self.curve.centre, rate, 0 * one, one)
        lo, hi = lax.stop_gradient(curve).score(jnp.stack(self.lattice.outer_edges(*self.bounds)))
        span, broad = curve.span(self._snap(x), self.step), truncated(0 * lo, 0 * lo, lo, hi)
        # Without a step, a spike is a point, where a density has no mass.
        broad, is_point = unfused((broad, (self.step == 0) & (self.spikes[:, None] == x).any(0)))
        # Beyond what the logistic resolves, its tail is an exponential.
        start = clamp(span.start, broad.centre - 30, broad.centre + 30)
        log_density = jnp.log(broad.mean_density(start, span.width)) - abs(span.start - start)
        log_density = jnp.where(is_point, NEVER, log_density + span.log_slope)
        return jnp.where((x >= self.bounds[0]) & (x <= self.bounds[1]), log_density, -np.inf)

    @property
    def _has_body(self) -> Array:
        """Whether it takes any value besides its spikes."""
        return self.prior[1] > NEVER / 2

    def _follow_trend(self, context: Context) -> tuple[Move, Array]:
        """The move of its values, and the log odds that its spikes lose."""
        drift, centre = context.drift, self.curve.value_at(context.prediction[0])
        assert drift is not None
        centre = clamp(centre, *self.limits)
        spread = context.spread[0] * jnp.exp(-self.curve.log_slope(centre))
        shift = clamp(drift.shift, self.caps[0] - centre, self.caps[1] - centre)
        far, ratio = (jnp.minimum(a, 1e3) for a in (drift.distance, drift.spread / spread))
        # In the line's variances: two at once, since the edge is where a fit is least sure, and
        # more as the level and the slope have room to wander.
        doubt = 2 * far / (far + 0.01) + 2 * far * (1 + far)
        move = Move(centre, shift, jnp.sqrt(1 + ratio**2 * doubt))
        return move, jnp.minimum(abs(drift.shift) / spread, 5) ** 2

    def _reach(self, context: Context, move: Move | None) -> Reach:
        """A floor or a ceiling that would leave no room is ignored."""
        lo, hi = self.limits
        if move is not None:  # by whole steps, and never past a cap
            move, steps = lax.stop_gradient(move), Lattice(self.step, 0 * self.phase)
            moved = lambda end: end + steps.snap(clamp(move.forth(end) - end, -1e37, 1e37))
            lo, hi = (clamp(moved(end), *self.caps) for end in (lo, hi))
        floor, ceiling = self.lattice.outer_edges(context.floor, context.ceiling)
        last = jnp.where(jnp.isfinite(self.spikes), self.spikes, -np.inf).max()
        least = jnp.minimum(lo, self.spikes[0] - self.step / 2)
        most = jnp.maximum(hi, last + self.step / 2)
        least = jnp.where((floor > least) & (floor < hi), floor, least)
        lo = jnp.maximum(lo, least)
        most = jnp.where((ceiling < most) & (ceiling > lo), ceiling, most)
        return Reach(lo, jnp.minimum(hi, most), least, most)

    def _support(self, context: Context, reach: Reach, move: Move | None) -> Support:
        ends = self.scales.at(self._read_clock(jnp.stack([reach.lo, reach.hi]), move)[0])
        first = self._spike(reach.least)[1]
        last = count_below(self.spikes, reach.most, or_equal=True) - 1
        spikes = jnp.stack([first, last]).astype(ends.dtype)
        return Support(context.prediction, ends[:, 0], ends[:, 1], spikes)

    def _value(
        self, x: Array, reach: Reach, move: Move | None, weights: Array | None = None
    ) -> Value:
        (time, pace), spike = self._read_clock(x, move), self._spike(x)[0]
        spans = self.scales.spans(time, self.step * pace, weights)
        # Without a step, a spike is a point, where a density has no mass.
        has_mass = (x >= reach.lo) & (x <= reach.hi) & ((self.step > 0) | (spike == PLAIN))
        log_slope = spans.log_slope + jnp.log(jnp.maximum(pace, TINY))
        log_step = jnp.full_like(x, jnp.log(self.step + (self.step == 0)))
        log_slope = jnp.where(has_mass & (pace > 0), log_slope, NEVER)
        spike = jnp.stack([spike.astype(x.dtype), log_step])
        return Value(spans.start, spans.width, log_slope, spike)

    def _snap(self, x: Array) -> Array:
        numpy = numpy_of(x)
        return self.lattice.snap(numpy.where(numpy.isnan(x), 0, x))

    def _spike(self, x: Array) -> tuple[Array, Array]:
        """Which spike each value is, and how many lie below it."""
        numpy = numpy_of(x)
        below = count_below(self.spikes, x - self.step / 4)
        is_spike = abs(take(self.spikes, numpy.minimum(below, SPIKES - 1)) - x) <= self.step / 4
        return numpy.where(is_spike, below, PLAIN), below

    def _read_clock(self, x: Array, move: Move | None = None) -> tuple[Array, Array]:
        """What the scales see of a value, and its slope."""
        time, pace = (x, numpy_of(x).ones_like(x)) if self.clock is None else self.clock.read(x)
        return (time, pace) if move is None else (move.back(time), pace / move.stretch)


class NumberMixture(NamedTuple):
    head: Numbers
    mixture: Mixture
    reach: Reach
    move: Move

    def place(self, x: Array) -> Place:
        head, mixture = self.head, self.mixture
        value = head._value(x := head._snap(x), self.reach, self.move)
        start = mixture.cdf(value.start, head._spike(x)[1] > SPIKE_INDICES)
        log_density, (spike, log_step) = mixture.log_density(value), value.spike
        width = jnp.exp(jnp.minimum(log_density + log_step, 0))
        return Place(start, width * ((head.step > 0) | (spike != PLAIN)), log_density)

    def quantile(self, u: Array) -> Array:
        """The search is in time as the clock shows it."""
        head, (_, _, least, most) = self.head, self.reach
        spikes = head._read_clock(head.spikes)[0]
        lo, hi = head._read_clock(jnp.stack([least, most]))[0]

        def cdf(time: Array) -> Array:
            point = unfused(head.scales.at(self.move.back(time)))
            return self.mixture.cdf(point, spikes[:, None] <= time)

        before = jnp.nextafter(lax.stop_gradient(lo), -np.inf)
        is_true_time = True if head.clock is None else head.clock.row == 0
        steps = head.lattice._replace(step=head.lattice.step * is_true_time)
        x = time = jnp.minimum(invert_cdf(cdf, jnp.maximum(u, TINY), before, hi, steps), hi)
        if head.clock is not None:
            i = jnp.minimum(count_below(spikes, time), SPIKES - 1)
            is_spike = take(spikes, i) == time
            x = jnp.where(is_spike, take(head.spikes, i), head.clock.true_time(time, head.step))
            x = jnp.where(is_true_time, time, x)
        inward = head.step / 4  # so that an end rounds to the step inside it
        return head.lattice.snap(clamp(x, least + inward, most - inward))
