"""Fits a number's head to its column alone, in NumPy: spikes, ends, and the two scales."""

from typing import Any, NamedTuple

import numpy as np

from jaxrfde._conditional.head import gap_odds, log_odds
from jaxrfde._conditional.mixture import SPIKES, number_prior
from jaxrfde._conditional.numbers import Numbers
from jaxrfde._conditional.scales import Clock, Curve, Ranks
from jaxrfde._conditional.tails import (
    EDGE_SCALES,
    LIMIT_SCALES,
    SIGNS,
    Tails,
    fit_tails,
    innermost,
    quantiles,
)
from jaxrfde._core.arrays import pad_to, pick
from jaxrfde._data.gate import MIN_COUNT, Gate, coded
from jaxrfde._data.steps import Lattice, lattice_of

_SHARED_BINS, _QUANTILES = 190, 126  # of the ranks: for values that many share, and for the rest
_KNOTS = 4 + _QUANTILES + 2 * _SHARED_BINS
_PRIOR_ROWS, _FAR_PRIOR_ROWS = 0.2, 0.01  # in each bin of the ranks, and in the outermost two
_CAP_RANK = 0.03  # and not 0, where a logistic in the rank's logit would have no density
_WIDTHS = np.array([0.03, 0.1, 0.3, 1, 3, 30])  # of a curve's linear part, in quartile ranges
_SLIVER = 1e-3  # of the quartile range
_LINEAR_BONUS = 0.03  # nats, since sums and differences of columns are simplest on a line


class Known(NamedTuple):
    """What is known of a column besides its values."""

    step: Any
    spread: Lattice  # the lattice over whose steps its values were spread, if it is not discrete
    bounds: Any
    zero: Any  # where it lies, once the column is centred
    is_discrete: Any  # may it have spikes?
    is_smooth: Any
    clock: Clock | None


def fit_numbers(x: Any, weights: np.ndarray, gate: Gate, known: Known) -> Numbers:
    gaps, step, is_used = gap_odds(x, weights), known.step, (weights > 0) & ~np.isnan(x)
    if not is_used.any():  # a column of gaps alone needs some value
        x, weights, is_used = np.zeros(1, x.dtype).clip(*known.bounds), np.ones(1), np.ones(1, bool)
        gate = Gate.of(np.zeros((1, 1), int), gate.min_count, weights)
    lattice = lattice_of(x[is_used], step)
    x = np.where(is_used, lattice.snap(x), np.nan).astype(x.dtype)
    values, codes = coded(x)
    counts, size = np.bincount(codes[is_used], weights[is_used]), len(values)
    # Whatever the gate allows, a few equal values may be luck.
    sharers = gate.count(codes, size)
    needed = max(gate.min_count, int(np.clip(sharers.sum() // 2 + 1, 2, MIN_COUNT)))
    is_shared = known.is_discrete & gate.admits(codes, size) & (sharers >= needed)
    least_scale = max(step, known.spread.step * (1 + 7 / int(is_used.sum())))

    # A sentinel, such as -999, is a shared value apart from the others. It is a spike and no more.
    lo, hi = fit_tails(values, [np.ones(size)] * 2, needed, step).at(1)
    is_sentinel = is_shared & ((values < lo) | (values > hi))
    priority = np.where(is_shared, counts + counts.sum() * is_sentinel, 0)
    commonest = np.argsort(-priority, kind="stable")[: min(_SHARED_BINS, is_shared.sum())]
    is_spike = np.isin(np.arange(size), commonest[:SPIKES])
    is_sentinel &= is_spike

    extremes = gate.extremes(np.where(is_sentinel[codes], -1, codes), size)
    tails = innermost([fit_tails(values, [*sides], needed, least_scale) for sides in extremes])
    ends = np.flatnonzero(~is_sentinel)[[0, -1]]
    caps = _caps(values[ends], is_shared[ends], lattice, known)
    # Rounded outwards, so that an edge is no row's own value.
    reach = np.ceil(4 * abs(values[ends] - tails.start) / tails.scale) / 4
    edges: Any = lattice.snap(tails.at(reach.clip(0.25, EDGE_SCALES)))  # pyright: ignore[reportArgumentType]
    edges = edges.clip(*(caps - SIGNS * step / 2))
    limits = np.stack(lattice.outer_edges(*tails.at(LIMIT_SCALES))).clip(*caps)

    # The logistics cover a spike's step too, but it must not crowd out the other values.
    has_body, total = not is_spike.all(), counts.sum()
    most = (total - counts.max()) / 10 * (step > 0) if has_body else total
    body = np.where(is_sentinel, 0, np.where(is_spike, np.minimum(counts, most), counts))
    excess = np.maximum(counts - body, counts / 50) if has_body else counts
    spike_odds = log_odds(pad_to(excess[is_spike], SPIKES), total)
    is_reached = SIGNS * (tails.at(EDGE_SCALES) - caps) >= 0  # rows crowd up to these caps
    # A bell curve can't follow a density up to a cap, so ranks start with more of the weight.
    shares = np.array([0.1, 0.9] if is_reached.any() and not known.is_discrete else [0.5, 0.5])
    prior = number_prior(gaps, log_odds(has_body * body.sum() * shares, total), spike_odds)

    pulled_in = values.clip(*edges)
    evenly = quantiles(pulled_in, body, (np.arange(64) + 0.5) / 64)
    spread = evenly[-8] - evenly[7]
    # Rates beside populations: a quarter of the values may lie in a sliver of the range.
    sliver = max(least_scale, np.min(evenly[16:] - evenly[:-16]))
    sliver = sliver if 0 < sliver < _SLIVER * (evenly[48] - evenly[16]) else None
    unit = max(least_scale, sliver or (spread / 1000 if spread > 0 else tails.scale.min()))
    unit = max(unit, 8 * np.finfo(x.dtype).eps * abs(evenly if sliver else evenly[32]).min())
    shown = evenly if known.clock is None else known.clock.read(evenly)[0]  # pyright: ignore[reportArgumentType]
    cells = np.where(is_sentinel[codes], np.nan, x.clip(*edges))
    cuts = gate.cuts(cells, _quantile_cuts(pulled_in, body, tails, lattice))
    knots = _knots(cuts, values[commonest], tails, np.where(is_reached, caps, edges), lattice)
    if known.spread.step > 0 and size > _QUANTILES:  # within a step, bins would only show luck
        knots = known.spread._replace(phase=known.spread.phase + 0.5).snap(knots)
    outer, knots = knots[:2], np.append(limits, knots)
    knots = np.sort(pad_to(knots, _KNOTS, constant_values=np.inf).clip(*limits))
    rows = _rows_between(knots, pulled_in, body)
    rows = _evened_out(rows, knots, cells, tails, gate)
    parts: dict[str, Any] = {
        "prior": prior.astype(x.dtype),
        "limits": np.where(known.is_smooth, caps, limits),
        "spikes": pad_to(values[is_spike], SPIKES, constant_values=np.inf),
        "curve": _fit_curve(shown, unit, sliver is not None),
        "ranks": _fit_ranks(knots, rows, outer.astype(x.dtype), is_reached, known.clock),
    }
    same = {"bounds": known.bounds, "clock": known.clock, "is_smooth": known.is_smooth}
    return Numbers(**lattice._asdict(), caps=caps, edges=edges, **same, **parts)


def _caps(ends: np.ndarray, is_shared: np.ndarray, lattice: Lattice, known: Known) -> Any:
    """What no value passes: the caller's bounds, an extreme that many share, or zero."""
    has_range = ends[1] > ends[0]
    is_hard = is_shared & (has_range | (known.step > 0)) & ~known.is_smooth
    keeps_sign = (SIGNS * (ends - known.zero) <= 0) & has_range & ~known.is_smooth
    keeps_sign &= known.clock is None  # a time's zero is arbitrary
    off_zero = known.zero - SIGNS * (ends != known.zero) * known.step / 2
    caps = np.where(is_hard, ends, np.where(keeps_sign, off_zero, SIGNS * np.inf))
    caps = caps.astype(ends.dtype).clip(*known.bounds)
    return np.stack(lattice.outer_edges(*caps)).clip(-1e37, 1e37)


def _fit_curve(evenly: Any, least_width: Any, has_sliver: bool) -> Curve:
    """The one that makes these evenly spaced quantiles most nearly normal."""
    tried = np.append([0] * has_sliver, _WIDTHS)
    k, widths = len(evenly), np.tile(tried, 3).astype(evenly.dtype)[:, None]
    quartiles = max(evenly[3 * k // 4] - evenly[k // 4], least_width)
    rates = 1 / np.maximum(quartiles * widths, least_width)
    centres = evenly[[0, k // 2, -1]].repeat(len(tried))[:, None]
    centres = np.round(centres * rates * 4) / (rates * 4)  # or it would be a row's own value
    plain: Any = Curve(centres, rates, 0 * rates, rates**0)  # pyright: ignore[reportArgumentType]
    scores = plain.score(evenly)
    spreads = np.maximum(scores.std(1, keepdims=True), least_width * rates / 4)
    fits = plain.log_slope(evenly).mean(1, keepdims=True) - np.log(spreads)
    best = (fits + _LINEAR_BONUS * (widths > 10)).argmax()
    return pick(Curve(centres, plain.rate, scores.mean(1, keepdims=True), 1 / spreads), best, 0)


def _quantile_cuts(values: np.ndarray, counts: np.ndarray, tails: Tails, lattice: Any) -> Any:
    """Between bins of about equal weight."""
    rows, step = counts.sum(), lattice.step
    bins = np.clip(round(max(2 * np.cbrt(rows), rows / 128)), 2, _QUANTILES)
    levels = np.sin(np.pi / 2 * np.arange(1, bins) / bins) ** 2
    below = quantiles(values, counts, levels).clip(*np.sort(tails.start))
    above = np.pad(values, (0, 1), constant_values=np.inf)[values.searchsorted(below, "right")]
    above = np.minimum(above, tails.at(1)[1])
    # A round number about halfway to the next value, which gives neither of them away.
    unit = np.ldexp(0.5, np.frexp(above / 2 - below / 2)[1]) * (above > below)
    cuts: Any = Lattice(unit, 0 * unit).snap(below / 2 + above / 2)  # pyright: ignore[reportArgumentType]
    if step > 0:
        cuts = lattice.value(np.round(lattice.position(cuts - step / 4)) + 0.5)
    return cuts


def _knots(cuts: Any, shared: Any, tails: Tails, edges: Any, lattice: Any) -> Any:
    """The ends of the range, the cuts, and a bin for each shared value."""
    step = lattice.step
    shared = np.round(lattice.position(shared[step > 16 * np.finfo(step.dtype).eps * abs(shared)]))
    outer = lattice.outer_edges(*(edges + SIGNS * tails.scale / 16))
    return np.hstack([*outer, cuts, lattice.value(shared - 0.5), lattice.value(shared + 0.5)])


def _rows_between(knots: np.ndarray, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    below = np.append(0, np.cumsum(counts))[values.searchsorted(knots)]
    return np.diff(np.where(knots == knots[-1], counts.sum(), below * (knots != knots[0])))


def _evened_out(
    rows: np.ndarray, knots: np.ndarray, cells: np.ndarray, tails: Tails, gate: Gate
) -> np.ndarray:
    """Between two shared values, a bin may have a lone one. All such bins, and the empty ones,
    get the same count.
    """
    bins = np.where(np.isnan(cells), -1, knots[1:-1].searchsorted(cells, "right"))
    is_inner = (knots[:-1] >= tails.start[0]) & (knots[1:] <= tails.start[1]) & (np.diff(knots) > 0)
    is_thin = is_inner & ~gate.admits(bins, len(rows))
    return np.where(is_thin, rows @ is_thin / max(is_thin.sum(), 1), rows)


def _fit_ranks(knots: Any, rows: Any, outer: Any, is_reached: Any, clock: Clock | None) -> Ranks:
    """`outer` are the ends of the range, beyond which the bins are nearly empty."""
    dtype, is_far = outer.dtype, (knots[1:] <= outer[0]) | (knots[:-1] >= outer[1])
    prior, least_width = np.where(is_far, _FAR_PRIOR_ROWS, _PRIOR_ROWS), 0
    if clock is not None:  # where it stands still, only rounding parts the knots
        knots, least_width = np.maximum.accumulate(clock.read(knots)[0]), clock.tick / 100
    running = np.cumsum((rows + prior) * (np.diff(knots) > least_width * (rows < 1)))
    first, last = _CAP_RANK * is_reached
    levels = first + (1 - first - last) * np.append(0, running) / running[-1]
    parts: Any = knots, levels, running[-1]
    return Ranks(*(part.astype(dtype) for part in parts))
