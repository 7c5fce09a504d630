"""What is made of a row's weighted particles, in NumPy: new weights, and single values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrfde._chains.cells import Cells
from jaxrfde._chains.chains import Chains, features_of
from jaxrfde._conditional.labels import MOST_BUCKETS
from jaxrfde._core.arrays import pick
from jaxrfde._core.programs import to_numpy
from jaxrfde._rules.protocol import View

_TOLD = 24  # particles of a row, on which evidence from outside it is weighed


def under_doubt(chains: Chains, seed: Any, x: np.ndarray, weights: np.ndarray, cells: Cells) -> Any:
    """The particles' weights under a model that the training rows could as well have given."""
    if chains.doubts is None:
        return weights
    shares = np.random.default_rng(int(seed)).exponential(size=chains.members)
    tilts, known = np.zeros(weights.shape), cells.x.copy()
    known[:, : chains.targets][cells.is_hidden] = np.nan
    features = features_of(chains.heads, known.T)
    for j in np.flatnonzero(cells.is_hidden.any(0)).tolist():
        rows, head = cells.is_hidden[:, j], chains.heads[j]
        codes, values = 0, x[rows, j]
        if not head.is_number:
            codes = min(int(head.count), MOST_BUCKETS)
            values = np.where(np.isnan(values), np.nan, head.bucket_of(values).clip(0))
        drawn = features[:, rows], values, weights[rows], codes
        rng = np.random.default_rng([int(seed), j + 1])
        tilts[rows] += pick(to_numpy(chains.doubts), j).log_tilt(*drawn, rng)
    return weights * np.exp(tilts) * shares.repeat(weights.shape[1] // chains.members)


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """`(n, levels)`: the least of each row's values at which its running weight reaches each.

    Gaps don't count, unless there is nothing else.
    """
    order, weights = values.argsort(1), weights * ~np.isnan(values)
    running = np.take_along_axis(weights, order, 1).cumsum(1)
    reach = np.maximum(levels, 1e-6) * (1 - 1e-6) * running[:, -1:]
    places = np.zeros(reach.shape, int)
    for k, level in enumerate(reach.T):
        places[:, k] = (running < level[:, None]).sum(1)
    return np.take_along_axis(values, np.take_along_axis(order, places, 1), 1)


def commonest(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    is_gap = np.isnan(codes)
    codes, weights = np.where(is_gap, 0, codes), weights * ~is_gap
    order = codes.argsort(1)
    codes, weights = (np.take_along_axis(a, order, 1) for a in (codes, weights))
    runs = (np.diff(codes, prepend=-1) != 0).cumsum().reshape(codes.shape)
    best = np.bincount(runs.ravel(), weights.ravel())[runs].argmax(1)
    return np.where(is_gap.all(1), np.nan, codes[np.arange(len(codes)), best])


def made_consistent(
    chains: Chains, found: np.ndarray, x: np.ndarray, weights: np.ndarray, cells: Cells
) -> np.ndarray:
    """Where the cells' own best guesses miss a known result, the nearest particle gives them."""
    rules, d, is_moved = chains.rules, chains.targets, np.zeros(found.shape, bool)
    view = View(np.c_[found, cells.x[:, d:]].T, rules.offsets)
    for j in rules.sort(range(d)):
        if j in rules.results:
            fix, is_hidden = rules.fix(j, view), cells.is_hidden[:, j]
            view.x[j] = np.where(is_hidden & fix.applies & (fix.slack == 0), fix.centre, view.x[j])
            is_broken = np.any([rule.is_broken(view) for rule in rules.fixing(j)], 0) & ~is_hidden
            is_moved[:, [k for k in rules.ancestors(j) if k < d]] |= is_broken[:, None]
    is_moved &= cells.is_hidden
    misses = np.nan_to_num(abs(x - found[..., None])) * is_moved[..., None]
    distances = (misses / (misses.mean(2, keepdims=True) + 1e-30)).sum(1)
    is_likely = weights > 1e-6 * weights.max(1, keepdims=True)
    nearest = x[np.arange(len(x)), :, np.where(is_likely, distances, np.inf).argmin(1)]
    return np.where(is_moved, nearest, found)


def with_evidence(
    x: np.ndarray, weights: np.ndarray, cells: Cells, evidence: Callable
) -> np.ndarray:
    """The weights, with the evidence on a few of the particles, since it costs more than they do.

    For one wanted number those are quantiles, between which it is interpolated.
    """
    rows, is_wanted = np.arange(len(x))[:, None], cells.is_hidden & ~cells.allows_gap
    levels = (np.arange(_TOLD) + 0.5) / _TOLD
    values = x[rows[:, 0], is_wanted.argmax(1)]
    grid = weighted_quantiles(values, weights, np.sin(np.pi / 2 * levels) ** 2)
    picked = (weights.cumsum(1)[:, None] < levels[:, None]).sum(2).clip(max=x.shape[2] - 1)
    is_lone = (is_wanted.sum(1) == 1) & ~np.isnan(grid).any(1)
    tried = np.where(is_wanted[:, None], grid[..., None], cells.x[:, None, : x.shape[1]])
    found = evidence(np.where(is_lone[:, None, None], tried, x[rows, :, picked]))
    found = np.nan_to_num(found - found.max(1, keepdims=True), nan=0, neginf=-1e3)
    told = np.zeros(weights.shape)
    np.add.at(told, (rows, picked), np.exp(found))
    for i in np.flatnonzero(is_lone):
        told[i] = weights[i] * np.exp(np.interp(np.nan_to_num(values[i]), grid[i], found[i]))
    told = np.where(found.any(1, keepdims=True), told, weights)
    return (told / told.sum(1, keepdims=True)).astype(weights.dtype)


def misses_a_result(chains: Chains, x: np.ndarray, weights: np.ndarray, cells: Cells) -> Any:
    """Whether even the heaviest particle breaks a formula, which other draws might keep."""
    best, is_lost = x[np.arange(len(x)), :, weights.argmax(1)], np.zeros(len(x), bool)
    view = View(np.c_[best, cells.x[:, chains.targets :]].T, chains.rules.offsets)
    for rule in chains.rules.formulas:
        drawn = [k for k in rule.sources if k < chains.targets]
        is_lost |= rule.is_broken(view) & cells.is_hidden[:, drawn].any(1)
    return is_lost
