"""Finds the hours, weekdays and days of the month that a column of times favours or avoids."""

import math

import numpy as np

from jaxrfde._conditional.scales import Clock
from jaxrfde._conditional.tails import LIMIT_SCALES, SIGNS, fit_tails, innermost
from jaxrfde._data.gate import MIN_COUNT, Gate, coded

_SIZES = 2**9, 2**12, 2**15, 2**18  # ticks
_MARGIN = 0.3  # of the times' range, on each side
# The chance of so few times, up to which slots are closed: with no closed neighbour, one, or two.
_SURE = 1e-3, 0.05, 1.0


def fit_paces(
    days: np.ndarray, leads: np.ndarray, gate: Gate, step: float, origin: int
) -> tuple[float, float, np.ndarray]:
    """The start, the tick and the paces of a clock. `leads` are local time less UTC, in days.

    It runs as far as samples may lie, but learns only from the times near the tails' starts.
    """
    values, codes = coded(days)
    if len(values) < 2:
        return 0.0, 1.0, np.ones(2)
    needed, extremes = max(gate.min_count, MIN_COUNT), gate.extremes(codes, len(values))
    tails = innermost([fit_tails(values, [*counts], needed, step) for counts in extremes])
    near = np.sort(tails.start) + SIGNS * _MARGIN * np.ptp(tails.start)
    is_near = (days >= near[0]) & (days <= near[1])
    days, first, places = np.unique(days[is_near], return_index=True, return_inverse=True)
    leads, most, span = leads[is_near], _SIZES[-1] - 8, np.ptp(near) + 4 * step
    tick = next((t for t in (1 / 48, 1 / 24, 1) if t >= step * 0.999 and span / t < most), None)
    if tick is None or len(days) < 2:
        return 0.0, 1.0, np.ones(2)
    more = (SIGNS * (tails.at(LIMIT_SCALES + 1) - near)).clip(0, (most * tick - span) / 2)
    lowest = np.floor((near[0] - more[0]) / tick) - 2
    ticks = (lowest + np.arange(int((span + more.sum()) / tick) + 4)) * tick
    ticks_of_days = np.floor((days + step / 2) / tick - lowest).astype(int)
    nearest = np.searchsorted((days[1:] + days[:-1]) / 2, ticks)
    local = ticks + leads[first][nearest] + origin + tick / 100
    dates = np.floor(local).astype("M8[D]")
    day = (dates - dates.astype("M8[M]")).astype(int)
    is_last = (dates + np.timedelta64(1, "D")).astype("M8[M]") > dates.astype("M8[M]")
    slots = [(local % 1 / tick).astype(int), np.where(is_last, 31, day), dates.astype(int) % 7]

    paces, is_inside = np.ones(len(ticks)), np.zeros(len(ticks), bool)
    is_inside[ticks_of_days[0] : ticks_of_days[-1] + 1] = True
    for slot in slots:
        paces *= _rates(slot, ticks_of_days, places, gate.at(is_near), paces * is_inside)[slot]
    paces /= paces[is_inside].mean()
    paces[[0, -1]] = 1
    return lowest * tick - step / 2, tick, paces


def stack_clocks(clocks: list[tuple[float, float, np.ndarray]], dtype: np.dtype) -> Clock:
    starts, ticks, paces = zip(*clocks, strict=True)
    size = next(size for size in _SIZES if size >= max(map(len, paces)))
    paces = np.stack([np.pad(row, (0, size - len(row)), constant_values=1) for row in paces])
    leads = np.cumsum(paces - 1, 1) - (paces - 1)
    return Clock(*(np.asarray(a, dtype) for a in (starts, ticks, paces, leads)))  # pyright: ignore[reportArgumentType]


def _rates(
    slot: np.ndarray, ticks: np.ndarray, places: np.ndarray, gate: Gate, exposure: np.ndarray
) -> np.ndarray:
    """Each slot's rows over those expected, drawn towards 1 as far as chance explains them.

    `slot` and `exposure` have an entry for each tick. `ticks` has one for each distinct time, and
    `places` says which time each row has.
    """
    size, is_running = slot.max() + 1, exposure[ticks] > 0
    codes = np.where(is_running, slot[ticks], -1)[places]
    shares = np.bincount(slot, exposure, size) / exposure.sum()
    times = np.bincount(slot[ticks], is_running, size)
    # Neighbouring slots that too few hold are one block, and so are empty ones.
    is_thin = ~gate.admits(codes, size)
    blocks = _blocks(is_thin * (1 + (times > 0)))
    is_thin &= ~gate.admits(np.where(codes < 0, -1, blocks[codes]), size)[blocks]
    total = lambda amounts: np.bincount(blocks, amounts)[blocks]

    is_closed = np.zeros(size, bool)
    for _ in range(3):  # once some are closed, more is expected of the others
        wanted = total(shares) * times[~is_closed].sum() / shares[~is_closed].sum()
        closed_sides = sum(total(np.roll(is_closed, k) & ~is_closed) for k in (1, -1))
        sure = np.log(_SURE)[np.asarray(closed_sides, int)]
        is_closed |= is_thin & (list(map(_log_chance, total(times), wanted)) <= sure)
        if is_closed.all():  # then so few hold any that the times say nothing
            return np.ones(size)

    is_open = (shares > 0) & ~is_closed
    if is_open.sum() < 2:
        return 1.0 * ~is_closed
    found = np.bincount(codes[codes >= 0], minlength=size)
    expected = shares * found[is_open].sum() / shares[is_open].sum()
    chi_squared = ((found - expected)[is_open] ** 2 / expected[is_open]).sum()
    trust = max(0, 1 - 2 * is_open.sum() / max(chi_squared, 1e-9))
    # Blocks that are still too thin share one rate, which shows nobody's time.
    ratios = total(found) / np.maximum(total(expected), 1e-9)
    ratios[is_thin] = found[is_thin & is_open].sum() / max(expected[is_thin & is_open].sum(), 1e-9)
    return np.where(is_open, 1 + trust * (ratios - 1), ~is_closed)


def _blocks(sorts: np.ndarray) -> np.ndarray:
    """Numbers the runs of one sort round a circle. A slot of sort 0 is a block of its own."""
    starts = (sorts == 0) | (sorts != np.roll(sorts, 1))
    return np.cumsum(starts) % max(starts.sum(), 1)


def _log_chance(found: float, expected: float) -> float:
    """Of a Poisson count's being so low, or more: Chernoff's bound."""
    if found >= expected:
        return 0.0
    return found - expected + (found and found * math.log(expected / found))
