"""Finds the hours, weekdays and days of the month that a column of times favours or avoids."""

import numpy as np

from jaxrfde._conditional.scales import Clock

_SIZES = 2**9, 2**12, 2**15, 2**18  # ticks
_MARGIN = 0.3  # of the times' range, on each side
_SURE = 3.0  # distinct times that chance would put in a slot before its emptiness counts


def shared_range(days: np.ndarray, holders: np.ndarray, needed: int) -> np.ndarray:
    """The first and the last day that so many holders reach, or a third of them."""

    def reached(order: np.ndarray) -> float:
        firsts = np.sort(np.unique(holders[order], return_index=True)[1])
        return float(days[order[firsts[np.clip((len(firsts) + 1) // 3, 1, needed) - 1]]])

    order = np.argsort(days)
    return np.array([reached(order), reached(order[::-1])] if len(days) else [0, 0])


def fit_paces(
    days: np.ndarray, leads: np.ndarray, ends: np.ndarray, step: float, origin: int
) -> tuple[float, float, np.ndarray]:
    """The start, the tick and the paces of a clock. `leads` are local time less UTC, in days.

    It runs a margin beyond the ends, and knows nothing of the times outside that.
    """
    margin = _MARGIN * (ends[1] - ends[0])
    is_near = (days >= ends[0] - margin) & (days <= ends[1] + margin)
    days, first, counts = np.unique(days[is_near], return_index=True, return_counts=True)
    if len(days) < 2:
        return 0.0, 1.0, np.ones(2)
    leads, span = leads[is_near], ends[1] - ends[0] + 2 * margin + 4 * step
    tick = next(
        (t for t in (1 / 48, 1 / 24, 1) if t >= step * 0.999 and span / t < _SIZES[-1] - 4), None
    )
    if tick is None:
        return 0.0, 1.0, np.ones(2)
    lowest = np.floor((ends[0] - margin) / tick) - 2
    ticks = (lowest + np.arange(int(span / tick) + 4)) * tick
    own = np.floor((days + step / 2) / tick - lowest).astype(int)
    nearest = np.searchsorted((days[1:] + days[:-1]) / 2, ticks)
    local = ticks + leads[first][nearest] + origin + tick / 100
    dates = np.floor(local).astype("M8[D]")
    day = (dates - dates.astype("M8[M]")).astype(int)
    is_last = (dates + np.timedelta64(1, "D")).astype("M8[M]") > dates.astype("M8[M]")
    slots = [(local % 1 / tick).astype(int), np.where(is_last, 31, day), dates.astype(int) % 7]

    paces, is_inside = (
        np.ones(len(ticks)),
        (np.arange(len(ticks)) >= own[0]) & (np.arange(len(ticks)) <= own[-1]),
    )
    for slot in slots:
        paces *= _rates(slot, own, counts, paces * is_inside)[slot]
    paces /= paces[is_inside].mean()
    paces[[0, -1]] = 1
    return lowest * tick - step / 2, tick, paces


def stack_clocks(clocks: list[tuple[float, float, np.ndarray]], dtype: np.dtype) -> Clock:
    starts, ticks, paces = zip(*clocks, strict=True)
    size = next(size for size in _SIZES if size >= max(map(len, paces)))
    paces = np.stack([np.pad(own, (0, size - len(own)), constant_values=1) for own in paces])
    leads = np.cumsum(paces - 1, 1) - (paces - 1)
    return Clock(*(np.asarray(a, dtype) for a in (starts, ticks, paces, leads)))  # pyright: ignore[reportArgumentType]


def _rates(
    slot: np.ndarray, own: np.ndarray, counts: np.ndarray, exposure: np.ndarray
) -> np.ndarray:
    """Each slot's rows over those expected, drawn towards 1 as far as chance explains them."""
    size = slot.max() + 1
    shares = np.bincount(slot, exposure, size) / exposure.sum()
    found, expected = np.bincount(slot[own], counts, size), shares * counts.sum()
    is_open = (expected > 0) & ((found > 0) | (shares * len(own) < _SURE))
    if not (found[~is_open] == 0).all() or is_open.sum() < 2:
        return (found > 0) | (expected == 0) | is_open
    expected *= counts.sum() / expected[is_open].sum()
    chi_squared = ((found - expected)[is_open] ** 2 / expected[is_open]).sum()
    trust = max(0, 1 - 2 * is_open.sum() / max(chi_squared, 1e-9))
    rates = 1 + trust * (found / np.maximum(expected, 1e-9) - 1)
    return np.where(is_open, rates, expected == 0)
