"""What noisy counts say of one column: its labels, or its step, its spikes and its ranges."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from jaxrfde.tables._private.curator import GAP, LABEL, LARGEST, Curator, View

_RUNGS = 4.0 ** np.arange(-24, 62)  # of the first search for a range
_SMALL_COUNTS, _USUAL = np.array([2, 3, 5, 6, 8, 11, 32]), 1e6
_TINY = 1e-300  # the width of the piece that 0 is, where there is no step
_SURE, LIKELY = 4.8, 2.5  # deviations of the noise: for a piece among very many, and for one alone
_PIECE, _MOST_PIECES = 5.0, 200  # deviations that a piece should hold; and how many there may be
_LEAST_PIECES, _MOST_ZOOMS = 10, 6
_TAIL_START = 0.5  # of the mean density in the piece beside it
_STEP_NOISE = 1.5  # times the others', since one step takes most of the rows


class Pieces(NamedTuple):
    """As a `View` has them. Those that seem empty have a count of 0."""

    name: Hashable
    reading: str
    cuts: np.ndarray | list[str]
    counts: np.ndarray
    deviation: float  # of each count, in rows
    step: float = 0.0

    def view(self, cells: np.ndarray) -> View:
        return View(self.name, self.reading, self.cuts, cells)

    def values(self, pieces: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One in each of these pieces: a label's place, or any number of the range."""
        is_gap = pieces == len(self.cuts) + 1
        if self.reading == LABEL or is_gap.all():
            return np.where(is_gap, np.nan, pieces)
        cuts, places = np.asarray(self.cuts), pieces.clip(1, len(self.cuts) - 1)
        lo, hi = cuts[places - 1], cuts[places]
        levels = _quantiles(rng.random(len(pieces)), _falls(cuts, self.counts[1:-2])[places - 1])
        x = lo + (hi - lo) * ~_are_points(lo, hi, 0) * levels
        return np.where(is_gap, np.nan, _snapped(x, self.step))


class Asker(NamedTuple):
    """Asks about one column, with one deviation for each row."""

    curator: Curator
    name: Hashable
    reading: str
    deviation: float
    min_count: int

    @property
    def noise(self) -> float:
        return self.curator.reach * self.deviation

    def common(self, public: Sequence[str] = ()) -> dict:
        column, known = [(self.name, self.reading)], [(label,) for label in (*public, GAP)]
        found = self.curator.common(column, self.deviation, self.min_count, known)
        return {value: count for (value,), count in found.items()}


def find_step(ask: Asker, steps: list[float], default: float) -> float:
    """The one that is most often a value's largest. They fall, and each divides the one before."""
    deviation = _STEP_NOISE * ask.deviation
    counts = ask.curator.steps(ask.name, ask.reading, steps, deviation)
    is_sure = counts > (_SURE - 1) * _STEP_NOISE * ask.noise
    if not is_sure.any():
        return default
    # Half the multiples of 5 are multiples of 10, so a finer step wins if it has a fair share.
    finest = np.flatnonzero(is_sure & (counts > counts.max() / 8))[-1]
    return [*steps, 0.0][finest]


def range_pieces(
    ask: Asker, step: float, bounds: Sequence[float], rows: float, spare: int
) -> Pieces:
    """Finds the orders of magnitude, unless the bounds say, and zooms in on the crowded pieces.

    It asks twice, or once with both bounds, and up to `spare` times more.
    """
    lo, hi = max(bounds[0], -LARGEST), min(bounds[1], LARGEST)
    ends = np.array([_edge(lo, step), _edge_after(hi, step)])
    cuts, counts, gaps = ends, np.array([rows]), []
    if not np.isfinite(bounds).all():
        rungs = _edge(np.r_[-_RUNGS, 0, _RUNGS, step * _SMALL_COUNTS], step)
        cuts = np.unique(np.r_[ends, rungs, _edge_after(0.0, step)].clip(*ends))
        counts, gap = _measure(ask, cuts)
        # Among the few usual magnitudes, less is enough to tell rows from noise.
        is_usual = (cuts[:-1] > (step / 4 or 1e-3)) & (cuts[:-1] < _USUAL)
        is_occupied = _are_occupied(counts / ask.noise) | is_usual & (counts > 3.3 * ask.noise)
        counts, gaps = counts.clip(0) * is_occupied, [gap]
    share = np.clip(rows / _LEAST_PIECES, LIKELY * ask.noise, _PIECE * ask.noise)
    share, spikes = max(share, rows / _MOST_PIECES), None
    for zoom in range(_MOST_ZOOMS):
        cuts, counts = _without_empty_runs(cuts, counts)
        is_wide = ~_are_points(cuts[:-1], cuts[1:], step)
        is_crowded = is_wide & (counts > (3 if zoom else 1.2) * share)
        if gaps and (not is_crowded.any() or (zoom and spare < 1)):
            break
        spare -= zoom > 0
        is_coarse = is_crowded & (np.diff(cuts) > step * counts / share)
        if zoom and spikes is None and is_coarse.any() and spare > 0:
            spikes, spare = {v: k for v, k in ask.common().items() if v != GAP}, spare - 1
        finer = _divided(cuts, counts, share, step, spikes or {})
        found, gap = _measure(ask, finer)
        # With both bounds, the first count was of the gaps too.
        counts = counts if gaps else (counts - gap).clip(1)
        (cuts, counts), gaps = _reconciled(cuts, counts, finer, found, ask.noise), [*gaps, gap]
    cuts, counts = _with_firm_ends(*_without_empty_runs(cuts, counts), step, _SURE * ask.noise)
    gap = np.mean(gaps) * (np.mean(gaps) > LIKELY * ask.noise / len(gaps) ** 0.5)
    return Pieces(ask.name, ask.reading, cuts, np.r_[0, counts, 0, gap], ask.noise, step)


def _measure(ask: Asker, cuts: np.ndarray) -> tuple[np.ndarray, float]:
    """The rows between each two cuts, and the gaps. A value past an end counts as at it."""
    cells = np.r_[0, np.arange(len(cuts) - 1), len(cuts) - 2, len(cuts) - 1]
    counts = ask.curator.counts((View(ask.name, ask.reading, cuts, cells),), ask.deviation)
    return counts[:-1], counts[-1]


def _are_occupied(deviations: np.ndarray) -> np.ndarray:
    """Alone, or with their neighbours; of which even the fullest vouches for little."""
    capped, found = deviations.clip(max=_SURE), deviations > _SURE
    for width in (3, 9):
        sums = np.convolve(capped, np.ones(width))[width // 2 :][: len(capped)]
        found |= (sums > (_SURE - 0.8) * width**0.5) & (deviations > LIKELY)
    # So that a slope fades out, and has no holes.
    beside = np.r_[0, found[:-1]] + np.r_[found[1:], 0]
    return found | (deviations > np.array([np.inf, 2.0, 0])[beside])


def _reconciled(
    cuts: np.ndarray, before: np.ndarray, finer: np.ndarray, found: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """Cuts and counts, from both measurements. Parts that seem empty are judged together."""
    parents = cuts.searchsorted(finer[:-1], "right") - 1
    parts, is_occupied = np.bincount(parents), _are_occupied(found / noise)
    totals = np.bincount(parents, found)
    found = found + ((before - totals) / (parts + 1))[parents]
    # An outer piece may have been kept for its noise, so only the new count can bear it out.
    is_borne_out = (totals > 1.5 * noise * parts**0.5) | (before > (_SURE + 1) * noise)
    is_first = is_occupied | np.r_[True, is_occupied[:-1] | (np.diff(parents) > 0)]
    firsts, runs = np.flatnonzero(is_first), is_first.cumsum() - 1
    sizes, counts, parts = np.bincount(runs), np.bincount(runs, found), parts[parents[firsts]]
    deviations = noise * (sizes * (1 - sizes / (parts + 1))) ** 0.5
    is_occupied = is_occupied[firsts]
    is_between = is_occupied.cumsum() * is_occupied[::-1].cumsum()[::-1] > 0
    least = np.where(is_between, np.where(sizes > 3, 1.5, 0), 2) * deviations
    is_possible = (before[parents[firsts]] > 0) & (is_between | is_borne_out[parents[firsts]])
    is_kept = is_occupied | is_possible & (counts > least)
    return np.r_[finer[firsts], finer[-1]], counts.clip(0) * is_kept


def _divided(
    cuts: np.ndarray, counts: np.ndarray, share: float, step: float, spikes: dict[float, int]
) -> np.ndarray:
    """Into parts of about that share. A spike is a piece of its own."""
    values = _snapped(np.array([*spikes], float), step)
    is_inside = (cuts[0] <= values) & (values < cuts[-1])
    places = cuts.searchsorted(values[is_inside], "right") - 1
    rest = counts - np.bincount(places, np.array([*spikes.values()])[is_inside], len(counts))
    found = [cuts, _edge(values[is_inside], step), _edge_after(values[is_inside], step)]
    for lo, hi, count, fall in zip(cuts[:-1], cuts[1:], rest, _falls(cuts, counts), strict=True):
        parts = count / share
        if step and hi - lo < 3 * step * parts:  # each value would have a fair part of a share
            found.append(_edge(np.arange(lo, hi - step / 2, step), step))
        elif not _are_points(lo, hi, step):
            # A tail may fall more slowly than it seems to, so half the cuts are even.
            levels = np.linspace(0, 1, max(round(parts), 1) + 1)[1:-1]
            levels = np.r_[_quantiles(levels[::2], fall), levels[1::2]] if fall else levels
            found.append(_edge(lo + (hi - lo) * levels, step))
    return np.unique(np.concatenate(found))


def _falls(cuts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """By how many nats the density falls across each piece, from left to right.

    It is even, but in a tail: a piece with as many rows close by on one side, and not on the other.
    There it starts from about their density, so that a wide piece makes up no age of 200.
    """
    sums, widths = np.r_[0, (counts + 1e-6).cumsum()], np.diff(cuts)
    left = cuts[:-1] - np.interp(sums[:-1] - counts, sums, cuts, left=-np.inf)
    right = np.interp(sums[1:] + counts, sums, cuts, right=np.inf) - cuts[1:]
    rate = lambda near: _TAIL_START * widths / np.maximum(near, 1e-9 * widths)
    fall = lambda near, far: (rate(near) - 1).clip(0) * (far > widths)
    return (fall(left, right) - fall(right, left)) * (counts > 0)


def _with_firm_ends(
    cuts: np.ndarray, counts: np.ndarray, step: float, least: float
) -> tuple[np.ndarray, np.ndarray]:
    """An outer range with few rows may be noise, so it joins the next, whose tail it becomes."""
    is_wide = lambda cuts: ~_are_points(cuts[:2], cuts[1:3], step)
    for _ in range(2):
        while len(counts) > 1 and counts[0] < least and (is_wide(cuts) | (counts[:2] == 0)).all():
            cuts, counts = np.delete(cuts, 1), np.r_[counts[:2].sum(), counts[2:]]
        cuts, counts = cuts[::-1], counts[::-1]
    return cuts, counts


def _quantiles(levels: np.ndarray, falls: np.ndarray) -> np.ndarray:
    """In the unit interval."""
    rates = abs(falls).clip(1e-9)
    found = -np.log1p(np.where(falls < 0, 1 - levels, levels) * np.expm1(-rates)) / rates
    return np.where(falls < 0, 1 - found, found).clip(0, 1 - 1e-9)


def _without_empty_runs(cuts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A run of empty pieces becomes one, or at either end, none."""
    is_full = counts > 0
    is_kept = np.r_[is_full, False] | np.r_[False, is_full]
    if not is_kept.any():
        return cuts[[0, -1]], np.zeros(1)
    return cuts[is_kept], counts[np.flatnonzero(is_kept)[:-1]]


def _edge(x: np.ndarray | float, step: float) -> np.ndarray:
    """At which the values from x on start."""
    return (np.ceil(np.divide(x, step) - 1e-6) - 0.5) * step if step else np.asarray(x)


def _edge_after(x: np.ndarray | float, step: float) -> np.ndarray:
    if step:
        return (np.floor(np.divide(x, step) + 1e-6) + 0.5) * step
    return x + np.maximum(abs(np.spacing(x)), _TINY)


def _are_points(lo: np.ndarray, hi: np.ndarray, step: float) -> np.ndarray:
    return abs(hi - lo) <= np.maximum(1.5 * step, np.maximum(2 * abs(np.spacing(lo)), _TINY))


def _snapped(x: np.ndarray, step: float) -> np.ndarray:
    return np.round(x / step) * step if step else x
