"""Answers for rows with a time outside the training range, for concrete centred rows.

Such a time is used only for the columns that a backtest found it to forecast. For the others it is
unknown: the members that have it last answer, or if it is given, times of the range stand in.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxrfde._chains import answers, scoring
from jaxrfde._chains.answers import Evidence
from jaxrfde._chains.chains import Chains
from jaxrfde._chains.dividing import on_rows
from jaxrfde._chains.particles import weighted_quantiles
from jaxrfde._core.arrays import seed_of
from jaxrfde._data.thinning import rows_at

_STAND_INS, _CANDIDATES = 16, 4099  # times; the latter is prime, so as to follow no cycle
_GOLDEN = (5**0.5 - 1) / 2
_SHUFFLED = (np.arange(_STAND_INS) * _GOLDEN % 1).argsort()
_EDGES = np.sin(np.pi / 2 * np.arange(513) / 512) ** 2  # of levels, which crowd into the tails
_GRID, _WEIGHTS = _EDGES[1::2], np.diff(_EDGES[::2])
_undated: weakref.WeakKeyDictionary[Chains, Chains] = weakref.WeakKeyDictionary()


def times_of(chains: Chains) -> np.ndarray:
    """Marks the columns of times."""
    return np.array([getattr(head, "clock", None) is not None for head in chains.heads])


def far_times(chains: Chains, x: np.ndarray) -> np.ndarray:
    """Marks the times outside their range. There are none to a model without a backtest."""
    is_far = np.zeros(x.shape, bool)
    for j in np.flatnonzero(times_of(chains)) if chains.forecasts else ():
        is_far[:, j] = chains.heads[j].is_past(x[:, j], chains.heads[j].edges)
    return is_far


def support(chains: Chains, is_far: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`(n, targets)`: the cells that a row's far times forecast alone, and beside the others."""
    forecasts: Any = chains.forecasts
    is_far = is_far[:, times_of(chains)]
    return is_far @ np.asarray(forecasts.alone), is_far @ np.asarray(forecasts.beside)


def undated_members(chains: Chains) -> np.ndarray:
    """Those in which the fewest other columns come after a time."""
    is_time = times_of(chains)[np.asarray(chains.orders)]
    readers = (~is_time & (is_time.cumsum(1) > 0)).sum(1)
    return np.flatnonzero(readers == readers.min()).astype(np.int32)


def stand_ins(chains: Chains, x: np.ndarray, is_far: np.ndarray) -> np.ndarray:
    """`(k, n, d)`: the rows, with times from all over the range for the far ones that are given."""
    given = chains.targets + np.flatnonzero(is_far[:, chains.targets :].any(0))
    tried = np.tile(x, (_STAND_INS if len(given) else 1, 1, 1))
    turns = np.arange(_STAND_INS)
    levels = (turns + (0.5 + turns * _GOLDEN) % 1) / _STAND_INS
    for j in given:
        head = chains.heads[j]
        times = head.lattice.snap(
            np.linspace(head.edges[0], head.edges[1], _CANDIDATES, dtype=x.dtype)
        )
        with np.errstate(divide="ignore"):
            shares = np.exp(head.log_marginal(times))
        picked = times[rows_at(shares, levels * shares.sum())]
        tried[:, is_far[:, j], j] = picked[:, None]
    return tried


def fill(
    chains: Chains,
    x: np.ndarray,
    is_wanted: np.ndarray,
    key: Array | None,
    evidence: Evidence = None,
    pooled: int = 1,
) -> np.ndarray:
    """As `answers.fill`. The cells that no time forecasts come first, and the rest given those."""
    is_undated = is_wanted & _is_undated(chains, x, is_wanted)
    if not (rows := is_undated.any(1)).any():
        return answers.fill(chains, x, is_wanted, key, evidence, pooled)
    x, d, rest = x.copy(), chains.targets, is_wanted & ~is_undated
    for part, undated, tried in _without_times(chains, x, rows):
        wanted = is_undated[part]
        if key is not None:
            chosen = np.random.default_rng(int(seed_of(key))).integers(len(tried), size=len(wanted))
            found = answers.fill(undated, tried[chosen, np.arange(len(wanted))], wanted, key)
        elif len(tried) == 1:
            found = answers.fill(undated, tried[0], wanted, None)
        else:
            found = _likeliest(undated, tried, wanted)
        x[part, :d] = np.where(wanted, found, x[part, :d])
    return answers.fill(chains, x, rest, key) if rest.any() else x[:, :d]


def mean_and_quantiles(
    chains: Chains, x: np.ndarray, j: int, levels: np.ndarray, evidence: Evidence, pooled: int
) -> np.ndarray:
    """As in `answers`."""
    dated = lambda x: answers.mean_and_quantiles(chains, x, j, levels, evidence, pooled)
    return _of_column(chains, x, j, dated, functools.partial(_pooled_quantiles, j=j, levels=levels))


def label_shares(
    chains: Chains, x: np.ndarray, j: int, labels: int, evidence: Evidence
) -> np.ndarray:
    """As in `answers`."""
    dated = lambda x: answers.label_shares(chains, x, j, labels, evidence)
    return _of_column(chains, x, j, dated, functools.partial(_pooled_shares, j=j, labels=labels))


def _of_column(
    chains: Chains, x: np.ndarray, j: int, dated: Callable[..., Any], undated: Callable[..., Any]
) -> np.ndarray:
    rows = _is_undated(chains, x, np.arange(chains.targets) == j)[:, j]
    if not rows.any():
        return dated(x)
    parts = [(part, undated(*rest)) for part, *rest in _without_times(chains, x, rows)]
    parts += [] if rows.all() else [(np.flatnonzero(~rows), dated(x[~rows]))]
    places, found = map(np.concatenate, zip(*parts, strict=True))
    return found[places.argsort()]


def _is_undated(chains: Chains, x: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """`(n, targets)`: the cells that are better answered without their row's far times."""
    is_far, d = far_times(chains, x), chains.targets
    if not is_far.any():
        return is_far[:, :d]
    (alone, beside), is_time = support(chains, is_far), times_of(chains)
    is_hidden = np.isnan(x[:, :d]) | is_wanted
    # Other columns that follow the time can speak for it, but only those that the row has.
    known = (~np.isnan(x) & ~is_time).sum(1, keepdims=True)
    is_bare = 2 * known < (~is_time).sum() - 1
    lacks_another = (alone & is_hidden & ~is_time[:d]).sum(1, keepdims=True) > 1
    is_dated = np.where(is_bare, alone, beside | (alone & lacks_another))
    return is_far.any(1, keepdims=True) & ~is_dated & ~is_time[:d]


def _without_times(chains: Chains, x: np.ndarray, rows: Any) -> list[tuple[Any, ...]]:
    """Parts of these rows: their indices, the chains that answer, and their `stand_ins`.

    A time that a formula reads stays, since its result may be wanted.
    """
    is_far, d = far_times(chains, x), chains.targets
    is_far[:, [k for rule in chains.rules.formulas for k in rule.sources]] = False
    x = np.where(is_far & (np.arange(x.shape[1]) < d), np.nan, x)
    if chains not in _undated:  # with as many members, so that it shares their programs
        _undated[chains] = chains.only(np.resize(undated_members(chains), chains.members))
    is_given = is_far[:, d:].any(1)
    parts = (np.flatnonzero(rows & is_one) for is_one in (is_given, ~is_given))
    return [(at, _undated[chains], stand_ins(chains, x[at], is_far[at])) for at in parts if len(at)]


def _likeliest(chains: Chains, tried: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    found = tried[0, :, : chains.targets].copy()
    for j in np.flatnonzero(is_wanted.any(0)).tolist():
        head, rows = chains.heads[j], is_wanted[:, j]
        if head.is_number:
            found[rows, j] = _pooled_quantiles(chains, tried[:, rows], j, np.array([0.5]))[:, 1]
        else:
            found[rows, j] = _pooled_shares(chains, tried[:, rows], j, int(head.count)).argmax(1)
    return found


def _pooled_shares(chains: Chains, tried: np.ndarray, j: int, labels: int) -> np.ndarray:
    shares = answers.label_shares(chains, np.concatenate(tried), j, labels)
    return shares.reshape(len(tried), -1, labels).mean(0)


def _pooled_quantiles(chains: Chains, tried: np.ndarray, j: int, levels: np.ndarray) -> np.ndarray:
    if len(tried) == 1:
        return answers.mean_and_quantiles(chains, tried[0], j, levels)

    def quantiles(x: np.ndarray, grid: np.ndarray) -> Any:
        if chains.targets == 1:
            return on_rows(scoring.quantiles, chains, x, grid.astype(x.dtype))
        return answers.mean_and_quantiles(chains, x, j, grid, pooled=_STAND_INS)[:, 1:]

    # Each stand-in gives a few levels of one grid, so that together they cost little more than one.
    parts = np.arange(len(_GRID)).reshape(-1, _STAND_INS).T[_SHUFFLED]
    values = np.hstack(list(map(quantiles, tried, _GRID[parts])))
    weights = np.broadcast_to(_WEIGHTS[parts].ravel(), values.shape)
    return np.c_[(values * weights).sum(1), weighted_quantiles(values, weights, levels)]
