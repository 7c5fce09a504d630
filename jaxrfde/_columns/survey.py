"""Fits a number's head to its column alone: spikes, limits, and the two scales."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._columns.head import gap_odds, log_odds
from jaxrfde._columns.numbers import SPIKES, Numbers, number_prior, snap, step_edges
from jaxrfde._columns.scales import Clock, Ranks, fit_curve
from jaxrfde._core.arrays import count_below, take
from jaxrfde._data.columns import Lattice, SortedColumn, sort_column

_MANY_ROWS = 5  # that must share a value before the model may single it out
_HEAPS, _QUANTILES = 190, 128
_PRIOR_ROWS = 0.2  # in each bin of the ranks
_TAIL_ROWS = 10


class Known(NamedTuple):
    """What is known of a column besides its values."""

    step: Array
    bounds: Array
    zero: Array  # where it lies, once the column is centred
    is_discrete: Array  # may it have spikes?
    is_smooth: Array
    clock: Clock | None


def fit_numbers(x: Array, weights: Array, known: Known) -> Numbers:
    present, gaps = jnp.where(jnp.isnan(x), 0, weights), gap_odds(x, weights)
    x = jnp.where(present > 0, x, jnp.clip(0, *known.bounds))
    present = present.at[0].add(present.sum() == 0)  # a column of gaps alone needs some value
    position = Lattice(known.step, 0 * known.step).position(
        x[jnp.where(present > 0, abs(x), jnp.inf).argmin()]
    )
    lattice = Lattice(
        known.step, jnp.where(known.step > 0, jnp.round(position % 1 * 64) % 64 / 64, 0)
    )
    column = sort_column(snap(lattice, x), present)
    counts, total = jnp.diff(column.running), column.running[-1]
    is_shared = known.is_discrete & (counts > jnp.clip(total / 2, 1.5, _MANY_ROWS - 0.5))

    shared_counts, commonest = lax.top_k(jnp.where(is_shared, counts, 0), _HEAPS)
    heaps = jnp.where(shared_counts > 0, take(column.values, commonest), jnp.inf)
    spikes = jnp.sort(heaps[:SPIKES])
    is_spike = jnp.zeros(len(x), bool).at[commonest[:SPIKES]].set(shared_counts[:SPIKES] > 0)
    has_body = (jnp.where(is_spike, 0, counts) > 0).any()
    # The logistics cover a spike's step too, but it must not crowd out the other values.
    most = jnp.where(has_body, jnp.where(known.step > 0, (total - counts.max()) / 10, 0), total)
    own = jnp.where(is_spike, jnp.minimum(counts, most), counts)
    body = SortedColumn(column.values, jnp.pad(jnp.cumsum(own), (1, 0)))
    excess = jnp.where(has_body, jnp.maximum(counts - own, counts / 50), counts)
    places = jnp.minimum(count_below(column.values, spikes), len(x) - 1)
    spike_odds = log_odds(jnp.where(jnp.isfinite(spikes), take(excess, places), 0), total)
    prior = number_prior(gaps, log_odds(has_body * own.sum(), total), spike_odds)

    read = lambda x: x if known.clock is None else known.clock.read(x)[0]
    quantiles = body.quantile((jnp.arange(64, dtype=x.dtype) + 0.5) / 64)
    unit = _unit(column, quantiles, known.step)
    limits = _limits(column, is_shared, unit, lattice, known)
    ranks = _ranks(body, heaps, limits, lattice, unit, known.clock)
    curve = fit_curve(read(quantiles), unit)
    reach = jnp.where(known.is_smooth, jnp.clip(known.bounds, -1e37, 1e37), limits)
    return Numbers(
        prior, *lattice, known.bounds, reach, spikes, known.clock, curve, ranks, known.is_smooth
    )


def _unit(column: SortedColumn, quantiles: Array, step: Array) -> Array:
    """A positive length, small beside the column's spread."""
    least, most = column.quantile(np.array([0, 1], step.dtype))
    spread = jnp.where(quantiles[-8] > quantiles[7], quantiles[-8] - quantiles[7], most - least)
    size = jnp.where(spread > 0, spread, jnp.where(most == 0, 1, abs(most)))
    return jnp.maximum(
        step, jnp.maximum(size / 1000, 8 * jnp.finfo(step.dtype).eps * abs(quantiles[32]))
    )


def _limits(
    column: SortedColumn, is_shared: Array, unit: Array, lattice: Lattice, known: Known
) -> Array:
    """A little beyond the extremes, unless many rows share one, or zero is never crossed."""
    total, signs = column.running[-1], np.array([-1, 1], unit.dtype)
    share = jnp.minimum(_TAIL_ROWS / total, 0.5)
    ends = column.quantile(np.array([0, 1], unit.dtype))
    inner = column.quantile(jnp.stack([share, 1 - share]))
    margin = 1.5 * abs(ends - inner) + (ends[1] - ends[0]) * 2 / total + unit
    is_hard = take(is_shared, count_below(column.values, ends)) & (
        (ends[1] > ends[0]) | (lattice.step > 0)
    )
    limits = jnp.where(is_hard, ends, ends + signs * margin)
    off_zero = known.zero - signs * jnp.where(ends == known.zero, 0, lattice.step / 2)
    keeps_sign = (signs * (ends - known.zero) <= 0) & (ends[1] > ends[0]) & ~known.is_smooth
    limits = jnp.where(keeps_sign & (signs * (limits - off_zero) > 0), off_zero, limits)
    return jnp.stack(step_edges(lattice, *jnp.clip(jnp.clip(limits, -1e37, 1e37), *known.bounds)))


def _ranks(
    body: SortedColumn,
    heaps: Array,
    limits: Array,
    lattice: Lattice,
    unit: Array,
    clock: Clock | None,
) -> Ranks:
    """Bins of about equal weight, and a bin for each value that many rows share."""
    rows, step = body.running[-1], lattice.step
    bins = jnp.clip(jnp.round(jnp.maximum(2 * jnp.cbrt(rows), rows / 128)), 2, _QUANTILES)
    t = jnp.minimum(jnp.arange(1, _QUANTILES + 1, dtype=step.dtype), bins - 1) / bins
    values = body.quantile(jnp.sin(jnp.pi / 2 * t) ** 2)
    # A knot lies halfway to the next value, so that none is a training value.
    following = take(
        jnp.append(body.values, jnp.inf), count_below(body.values, values, or_equal=True)
    )
    halfway = jnp.where(jnp.isfinite(following), values / 2 + following / 2, values + unit / 2)
    between = snap(lattice, halfway - step / 4) + step / 2
    heaps = jnp.where(step > 16 * jnp.finfo(step.dtype).eps * abs(heaps), heaps, jnp.inf)
    edge = lambda sign: lattice.value(jnp.round(lattice.position(heaps)) + sign / 2)
    between = jnp.where(
        step > 0, lattice.value(jnp.round(lattice.position(between) - 0.5) + 0.5), between
    )
    sides = [jnp.where(jnp.isfinite(heaps), edge(sign), jnp.inf) for sign in (-1, 1)]
    knots = jnp.sort(jnp.clip(jnp.hstack([limits, between, *sides]), *limits))
    below = take(body.running, count_below(body.values, knots))
    below = jnp.where(knots == limits[1], rows, jnp.where(knots == limits[0], 0, below))
    if clock is not None:
        knots = lax.cummax(clock.read(knots)[0])
    # Where a clock stands still, only rounding parts the knots.
    is_bin = jnp.diff(knots) > jnp.where(
        jnp.diff(below) > 0, 0, 0 if clock is None else clock.tick / 100
    )
    running = lax.cummax(jnp.cumsum(jnp.where(is_bin, jnp.diff(below) + _PRIOR_ROWS, 0)))
    return Ranks(knots, jnp.pad(running, (1, 0)) / running[-1], running[-1])
