"""The head of a number: logistics on two scales, and spikes. A step gets all the mass within it."""

from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._columns.head import GAP, NEVER, PLAIN, TINY, Context, Head, Place, Traits
from jaxrfde._columns.logistics import truncated
from jaxrfde._columns.mixture import (
    SPIKE_INDICES,
    SPIKES,
    Observed,
    body_cdf,
    mixture_log_density,
    mixture_of,
    spikes_where,
)
from jaxrfde._columns.scales import Clock, Curve, Move, Ranks, Span, curve_span, logit, rank_span
from jaxrfde._core.arrays import select, take
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._data.columns import Lattice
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
    has_scales: ClassVar[bool] = True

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
    is_smooth: Array  # if so, both scales are the score

    def pull_in(self, x: Array) -> Array:
        """To the edges, unless it is a spike."""
        is_inside = (x >= self.edges[0] - self.step / 4) & (x <= self.edges[1] + self.step / 4)
        return jnp.where(is_inside | (self._spike(x)[0] != PLAIN), x, jnp.clip(x, *self.edges))

    def traits(self, x: Array) -> Traits:
        is_gap, value = jnp.isnan(x), self._snap(jnp.nan_to_num(x))
        time, _ = self._read_clock(self.pull_in(value))
        score = self.curve.at(time)[0]
        rank = jnp.where(
            self.is_smooth,
            1 / (1 + jnp.exp(-1.7 * jnp.clip(score, -40, 40))),
            self.ranks.at(time)[0],
        )
        code = jnp.where(is_gap, GAP, self._spike(value)[0]).astype(x.dtype)
        return Traits(code, *(jnp.where(is_gap, jnp.nan, a) for a in (score, rank, value)))

    def on_scales(self, x: Array, move: Move | None = None) -> Array:
        """`(2, n)`: where points lie on both."""
        time, _ = self._read_clock(x, move)
        score = self.curve.at(time)[0]
        return jnp.stack([score, jnp.where(self.is_smooth, score, logit(self.ranks.at(time)[0]))])

    def regression_targets(self, x: Array, weights: Array) -> tuple[Array, Array]:
        """Values on both scales, and weights that keep a large spike from deciding the slopes."""
        value = self._snap(jnp.nan_to_num(x))
        spike = self._spike(value)[0]
        excess = jnp.where(
            spike == PLAIN, 0, jnp.exp(take(self.prior[-SPIKES:], jnp.maximum(spike, 0)))
        )
        is_used = (x >= self.limits[0]) & (x <= self.limits[1])
        weights = jnp.where(is_used, weights, 0) / jnp.maximum(excess / 0.03, 1)
        return jnp.clip(self.on_scales(value), -10, 10), weights

    def observe(self, x: Array, context: Context, own_weight: Array | None = None) -> Observed:
        x, move = self._snap(jnp.nan_to_num(x)), self._move(context)
        (lo, hi, least, most), (time, pace) = self._reach(context), self._read_clock(x, move)
        smooth = curve_span(self.curve, time, self.step * pace)
        ranked, rows = rank_span(self.ranks, time, self.step * pace)
        if own_weight is not None:  # a histogram overrates the rows that built it
            others = jnp.clip(1 - jnp.minimum(own_weight, 1) / rows, 0.1, 1)
            ranked = ranked._replace(log_slope=ranked.log_slope + jnp.log(others))
        spans = Span(
            *map(jnp.stack, zip(smooth, select(self.is_smooth, smooth, ranked), strict=True))
        )

        spike, below = self._spike(x)
        is_within = (x >= lo) & (x <= hi)
        # Without a step, a spike is a point, where a density has no mass.
        has_mass = is_within & (pace > 0) & ((self.step > 0) | (spike == PLAIN))
        log_slope = jnp.where(has_mass, spans.log_slope + jnp.log(jnp.maximum(pace, TINY)), NEVER)
        counts = spike, below, self._spike(least)[1], (self.spikes[:, None] <= most).sum(0) - 1
        log_step = jnp.full_like(x, jnp.log(jnp.where(self.step > 0, self.step, 1)))
        return Observed(
            spans.start,
            spans.width,
            log_slope,
            context.prediction,
            self.on_scales(lo, move),
            self.on_scales(hi, move),
            *(a.astype(x.dtype) for a in (*counts, log_step)),
        )

    @staticmethod
    def log_density(outputs: Array, observed: Observed, spread: Array) -> Array:
        return mixture_log_density(mixture_of(outputs, observed, spread), observed)

    def place(self, outputs: Array, context: Context, x: Array) -> Place:
        observed = self.observe(x, context)
        law = mixture_of(self._fade_spikes(outputs, context), observed, context.spread)
        log_density = mixture_log_density(law, observed)
        below = spikes_where(law, observed.spikes_below > SPIKE_INDICES)
        start = body_cdf(law, observed.start) + below
        has_width = (self.step > 0) | (observed.spike != PLAIN)
        width = jnp.exp(jnp.minimum(log_density + observed.log_step, 0))
        return Place(start, jnp.where(has_width, width, 0), log_density)

    def cdf(self, outputs: Array, context: Context, x: Array) -> Array:
        _, _, least, most = self._reach(context)
        x = jnp.clip(x, least - self.step - abs(least) - 1, most)
        return self._cdf_for(outputs, context)(self._edges(x, x)[1])

    def value_at(self, outputs: Array, context: Context) -> Callable[[Array], Array]:
        (_, _, lo, hi), cdf = self._reach(context), self._cdf_for(outputs, context)
        at_lo, inward = cdf(lo), self.step / 4  # so that an end rounds to the step inside it

        def value(u: Array) -> Array:
            x = invert_cdf(cdf, jnp.maximum(u, TINY), lo, hi)
            return self._snap(
                jnp.clip(jnp.where(at_lo >= jnp.maximum(u, TINY), lo, x), lo + inward, hi - inward)
            )

        return value

    def _cdf_for(self, outputs: Array, context: Context) -> Callable[[Array], Array]:
        """Before rounding to steps."""
        observed, move = self.observe(self._reach(context)[0], context), self._move(context)
        law = mixture_of(self._fade_spikes(outputs, context), observed, context.spread)
        return lambda x: (
            body_cdf(law, self.on_scales(x, move)) + spikes_where(law, self.spikes[:, None] <= x)
        )

    def log_broad(self, x: Array) -> Array:
        x = jnp.nan_to_num(x)
        curve = Curve(
            self.curve.centre,
            self.curve.rate * jnp.minimum(self.curve.gain, 1e3),
            0 * x[0],
            1 + 0 * x[0],
        )
        lo, hi = (curve.at(end)[0] for end in self._edges(*self.bounds))
        span = curve_span(curve, self._snap(x), self.step)
        broad = truncated(0 * lo, 0 * lo, lo, hi)
        # Beyond what the logistic resolves, its tail is an exponential.
        far = jnp.maximum(abs(span.start - broad.centre) - 30, 0)
        density = broad.mean_density(
            span.start - jnp.sign(span.start - broad.centre) * far, span.width
        )
        is_inside = (x >= self.bounds[0]) & (x <= self.bounds[1])
        is_point = (self.step == 0) & (self._spike(x)[0] != PLAIN)  # where a density has no mass
        log_density = jnp.where(is_point, NEVER, jnp.log(density) - far + span.log_slope)
        return jnp.where(is_inside, log_density, -jnp.inf)

    def _reach(self, context: Context) -> tuple[Array, Array, Array, Array]:
        """Each row's limits; and the same, widened to take in any sentinels.

        A floor or a ceiling that would leave no room is ignored.
        """
        (lo, hi), move = self.limits, self._move(context)
        if move is not None:
            lo, hi = (self._moved_limit(end, lax.stop_gradient(move)) for end in self.limits)
        floor, ceiling = self._edges(context.floor, context.ceiling)
        last = jnp.where(jnp.isfinite(self.spikes), self.spikes, -jnp.inf).max()
        least = jnp.minimum(lo, self.spikes[0] - self.step / 2)
        most = jnp.maximum(hi, last + self.step / 2)
        least = jnp.where((floor > least) & (floor < hi), floor, least)
        lo = jnp.maximum(lo, least)
        most = jnp.where((ceiling < most) & (ceiling > lo), ceiling, most)
        return lo, jnp.minimum(hi, most), least, most

    def _moved_limit(self, limit: Array, move: Move) -> Array:
        """By whole steps. A cap that it rested on still holds."""
        distance = jnp.clip(move.forth(limit) - limit, -1e37, 1e37)
        distance = snap(Lattice(self.step, 0 * self.phase), distance)
        return jnp.clip(limit + distance, *self.caps)

    def _move(self, context: Context) -> Move | None:
        """The drift, short of taking the prediction past a cap."""
        if context.drift is None:
            return None
        drift, (centre, spread) = context.drift, self._expectation(context)
        shift = jnp.clip(drift.shift, self.caps[0] - centre, self.caps[1] - centre)
        far, ratio = (jnp.minimum(a, 1e3) for a in (drift.distance, drift.spread / spread))
        # In the line's variances: two at once, since the edge is where a fit is least sure, and
        # more as the level and the slope have room to wander.
        doubt = 2 * far / (far + 0.01) + 2 * far * (1 + far)
        return Move(centre, shift, jnp.sqrt(1 + ratio**2 * doubt))

    def _expectation(self, context: Context) -> tuple[Array, Array]:
        """The prediction and its spread, in the column's units."""
        centre = jnp.clip(self.curve.value_at(context.prediction[0]), *self.limits)
        return centre, context.spread[0] * jnp.exp(-self.curve.at(centre)[1])

    def _fade_spikes(self, outputs: Array, context: Context) -> Array:
        """Spikes stay where they are, so those within the range fade as a trend leaves them."""
        if context.drift is None:
            return outputs
        distance = jnp.minimum(abs(context.drift.shift) / self._expectation(context)[1], 5)
        is_inner = (self.spikes > self.edges[0]) & (self.spikes < self.edges[1])
        has_body = self.prior[1] > NEVER / 2
        return outputs.at[:, -SPIKES:].add(
            jnp.where(is_inner & has_body, -1, 0)[:, None] * distance**2
        )

    def _edges(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        return step_edges(Lattice(self.step, self.phase), lo, hi)

    def _snap(self, x: Array) -> Array:
        return snap(Lattice(self.step, self.phase), x)

    def _spike(self, x: Array) -> tuple[Array, Array]:
        """Which spike each value is, and how many lie below it."""
        below = (self.spikes[:, None] < x - self.step / 4).sum(0, dtype=jnp.int32)
        is_spike = abs(take(self.spikes, jnp.minimum(below, SPIKES - 1)) - x) <= self.step / 4
        return jnp.where(is_spike, below, PLAIN), below

    def _read_clock(self, x: Array, move: Move | None = None) -> tuple[Array, Array]:
        """What the scales see of a value, and its slope."""
        time, pace = (x, jnp.ones_like(x)) if self.clock is None else self.clock.read(x)
        return (time, pace) if move is None else (move.back(time), pace / move.stretch)


def snap(lattice: Lattice, x: Array) -> Array:
    """To the nearest step."""
    position = lattice.position(x)
    is_resolved = (lattice.step > 0) & (abs(position) < 1 / jnp.finfo(x.dtype).eps)
    return jnp.where(is_resolved, lattice.value(jnp.round(position)), x)


def step_edges(lattice: Lattice, lo: Array, hi: Array) -> tuple[Array, Array]:
    """The outer edges of the steps whose values lie between these."""
    first, last = jnp.ceil(lattice.position(lo) - 0.02), jnp.floor(lattice.position(hi) + 0.02)
    return select(
        lattice.step > 0, (lattice.value(first - 0.5), lattice.value(last + 0.5)), (lo, hi)
    )
