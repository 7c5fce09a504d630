"""Fits a number's head to its column alone: spikes, ends, and the two scales."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._columns.head import gap_odds, log_odds
from jaxrfde._columns.mixture import SPIKES, number_prior
from jaxrfde._columns.numbers import Numbers, snap, step_edges
from jaxrfde._columns.scales import Clock, Ranks, fit_curve
from jaxrfde._columns.tails import (
    EDGE_SCALES,
    LIMIT_SCALES,
    SIGNS,
    Tails,
    find_holdings,
    fit_tails,
)
from jaxrfde._core.arrays import count_below, take
from jaxrfde._data.columns import Lattice, SortedColumn, sort_column

MIN_COUNT = 5  # holders that must share a value before a model may single it out
_HEAPS, _QUANTILES = 190, 126
_PRIOR_ROWS, _FAR_PRIOR_ROWS = 0.2, 0.01  # in each bin of the ranks, and in the outermost two


class Known(NamedTuple):
    """What is known of a column besides its values."""

    step: Array
    bounds: Array
    zero: Array  # where it lies, once the column is centred
    is_discrete: Array  # may it have spikes?
    is_smooth: Array
    clock: Clock | None
    min_count: Array


def fit_numbers(x: Array, weights: Array, holders: Array, known: Known) -> tuple[Numbers, Array]:
    """Also returns the values to train on, in which lone extremes are pulled in to the edges."""
    present, gaps = jnp.where(jnp.isnan(x), 0, weights), gap_odds(x, weights)
    values = jnp.where(present > 0, x, jnp.clip(0, *known.bounds))
    present = present.at[0].add(present.sum() == 0)  # a column of gaps alone needs some value
    lattice = _lattice(values, present, known.step)
    values = snap(lattice, values)
    column = sort_column(values, present)
    counts, total = jnp.diff(column.running), column.running[-1]
    holdings = find_holdings(column.values, values, present, holders)
    sharers = holdings.tally()
    needed = jnp.maximum(known.min_count, jnp.clip(sharers.sum() // 2 + 1, 2, MIN_COUNT))
    is_shared = known.is_discrete & (sharers >= needed)

    # A sentinel, such as -999, is a shared value apart from the others. It is a spike and no more.
    lo, hi = fit_tails(column.values, [jnp.sign(sharers)] * 2, needed, known.step).at(1)
    is_sentinel = is_shared & ((column.values < lo) | (column.values > hi))
    priority = jnp.where(is_shared, counts + total * is_sentinel, 0)
    priority, commonest = lax.top_k(priority, _HEAPS)
    heaps = jnp.where(priority > 0, take(column.values, commonest), jnp.inf)
    spikes = jnp.sort(heaps[:SPIKES])
    is_spike = jnp.zeros(len(x), bool).at[commonest[:SPIKES]].set(priority[:SPIKES] > 0)
    is_sentinel &= is_spike

    extremes = holdings.extremes(~take(is_sentinel, holdings.places))
    tails = fit_tails(column.values, extremes, needed, known.step)
    is_ordinary = (counts > 0) & ~is_sentinel
    ends = take(column.values, jnp.stack([is_ordinary.argmax(), _last(is_ordinary)]))
    caps = _caps(ends, take(is_shared, count_below(column.values, ends)), lattice, known)
    # Rounded outwards, so that an edge is no row's own value.
    reach = jnp.ceil(4 * abs(ends - tails.start) / tails.scale) / 4
    edges = tails.at(jnp.clip(reach, 0.25, EDGE_SCALES))
    edges = jnp.clip(snap(lattice, edges), *(caps - SIGNS * known.step / 2))
    far = jnp.stack(step_edges(lattice, *tails.at(LIMIT_SCALES)))
    limits = jnp.clip(far, *caps)

    has_body = (jnp.where(is_spike, 0, counts) > 0).any()
    # The logistics cover a spike's step too, but it must not crowd out the other values.
    most = jnp.where(has_body, jnp.where(known.step > 0, (total - counts.max()) / 10, 0), total)
    own = jnp.where(is_sentinel, 0, jnp.where(is_spike, jnp.minimum(counts, most), counts))
    pulled_in = jnp.where(jnp.isfinite(column.values), jnp.clip(column.values, *edges), jnp.inf)
    body = SortedColumn(pulled_in, jnp.pad(jnp.cumsum(own), (1, 0)))
    excess = jnp.where(has_body, jnp.maximum(counts - own, counts / 50), counts)
    places = jnp.minimum(count_below(column.values, spikes), len(x) - 1)
    spike_odds = log_odds(jnp.where(jnp.isfinite(spikes), take(excess, places), 0), total)
    prior = number_prior(gaps, log_odds(has_body * own.sum(), total), spike_odds)

    read = lambda x: x if known.clock is None else known.clock.read(x)[0]
    quantiles = body.quantile((jnp.arange(64, dtype=x.dtype) + 0.5) / 64)
    unit = _unit(quantiles, tails, known.step)
    ranks = _ranks(body, heaps, tails, edges, limits, lattice, known.clock)
    head = Numbers(
        prior=prior,
        step=lattice.step,
        phase=lattice.phase,
        bounds=known.bounds,
        caps=caps,
        limits=jnp.where(known.is_smooth, caps, limits),
        edges=edges,
        spikes=spikes,
        clock=known.clock,
        curve=fit_curve(read(quantiles), unit),
        ranks=ranks,
        is_smooth=known.is_smooth,
    )
    return head, head.pull_in(x)


def _lattice(values: Array, weights: Array, step: Array) -> Lattice:
    """Its phase is that of the value with the most digits to spare."""
    position = Lattice(step, 0 * step).position(
        values[jnp.where(weights > 0, abs(values), jnp.inf).argmin()]
    )
    return Lattice(step, jnp.where(step > 0, jnp.round(position % 1 * 64) % 64 / 64, 0))


def _last(flags: Array) -> Array:
    return len(flags) - 1 - flags[::-1].argmax()


def _unit(quantiles: Array, tails: Tails, step: Array) -> Array:
    """A positive length, small beside the column's spread."""
    spread = quantiles[-8] - quantiles[7]
    size = jnp.where(spread > 0, spread / 1000, tails.scale.min())
    return jnp.maximum(step, jnp.maximum(size, 8 * jnp.finfo(step.dtype).eps * abs(quantiles[32])))


def _caps(ends: Array, is_shared: Array, lattice: Lattice, known: Known) -> Array:
    """What no value passes: the caller's bounds, an extreme that many share, or zero."""
    has_range = ends[1] > ends[0]
    is_hard = is_shared & (has_range | (lattice.step > 0)) & ~known.is_smooth
    keeps_sign = (SIGNS * (ends - known.zero) <= 0) & has_range & ~known.is_smooth
    keeps_sign &= known.clock is None  # a time's zero is arbitrary
    off_zero = known.zero - SIGNS * jnp.where(ends == known.zero, 0, lattice.step / 2)
    caps = jnp.where(is_hard, ends, jnp.where(keeps_sign, off_zero, SIGNS * jnp.inf))
    caps = jnp.stack(step_edges(lattice, *jnp.clip(caps, *known.bounds)))
    return jnp.clip(caps, -1e37, 1e37)


def _ranks(
    body: SortedColumn,
    heaps: Array,
    tails: Tails,
    edges: Array,
    limits: Array,
    lattice: Lattice,
    clock: Clock | None,
) -> Ranks:
    """Bins of about equal weight, a bin for each value that many rows share, and thin tails."""
    rows, step = body.running[-1], lattice.step
    bins = jnp.clip(jnp.round(jnp.maximum(2 * jnp.cbrt(rows), rows / 128)), 2, _QUANTILES)
    t = jnp.minimum(jnp.arange(1, _QUANTILES + 1, dtype=step.dtype), bins - 1) / bins
    values = jnp.clip(body.quantile(jnp.sin(jnp.pi / 2 * t) ** 2), *jnp.sort(tails.start))
    # A knot lies halfway to the next value, so that none is a training value.
    following = take(
        jnp.append(body.values, jnp.inf), count_below(body.values, values, or_equal=True)
    )
    halfway = values / 2 + jnp.minimum(following, tails.at(1)[1]) / 2
    between = snap(lattice, halfway - step / 4) + step / 2
    heaps = jnp.where(step > 16 * jnp.finfo(step.dtype).eps * abs(heaps), heaps, jnp.inf)
    edge = lambda sign: lattice.value(jnp.round(lattice.position(heaps)) + sign / 2)
    between = jnp.where(
        step > 0, lattice.value(jnp.round(lattice.position(between) - 0.5) + 0.5), between
    )
    sides = [jnp.where(jnp.isfinite(heaps), edge(sign), jnp.inf) for sign in (-1, 1)]
    outer = jnp.stack(step_edges(lattice, *(edges + SIGNS * tails.scale / 16)))
    knots = jnp.sort(jnp.clip(jnp.hstack([limits, outer, between, *sides]), *limits))
    prior = jnp.where(
        (knots[1:] <= outer[0]) | (knots[:-1] >= outer[1]), _FAR_PRIOR_ROWS, _PRIOR_ROWS
    )
    below = take(body.running, count_below(body.values, knots))
    below = jnp.where(knots == limits[1], rows, jnp.where(knots == limits[0], 0, below))
    if clock is not None:
        knots = lax.cummax(clock.read(knots)[0])
    # Where a clock stands still, only rounding parts the knots.
    is_bin = jnp.diff(knots) > jnp.where(
        jnp.diff(below) > 0, 0, 0 if clock is None else clock.tick / 100
    )
    running = lax.cummax(jnp.cumsum(jnp.where(is_bin, jnp.diff(below) + prior, 0)))
    return Ranks(knots, jnp.pad(running, (1, 0)) / running[-1], running[-1])
