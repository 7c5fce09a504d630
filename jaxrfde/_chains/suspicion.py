"""The odds that a cell is at fault: that it came from another row, or from anywhere at all."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrfde._chains import later
from jaxrfde._chains.cells import Cells
from jaxrfde._chains.chains import Calibration, Chains
from jaxrfde._chains.driver import walk_members
from jaxrfde._chains.scoring import log_mean_exp
from jaxrfde._core.arrays import pad_to
from jaxrfde._core.threads import in_threads
from jaxrfde._data.thinning import thin
from jaxrfde._rules.protocol import View

BROKEN_RULE = 10.0  # nats, so that a row which breaks one is odder than one that is only unlikely
_WILD_SHARE = 0.05  # of faulty cells, which are no other row's value
_CALIBRATING_ROWS = 2048  # for each member, at most
_USUAL_SCORE = 3.0  # standard deviations
_BLAMELESS = -1e3  # the odds of a later time
_DECADE = 3653  # days; a time may be this much later, or its range's length, and be blameless
_LEVELS = np.geomspace(1, 1e-4, 256)  # the shares of held-out rows whose least scores are kept


def _suspicion(chains: Chains, rows: Any, members: Any = None) -> tuple[Any, Any]:
    """Each row's score, and `(n, d)` odds for its cells; both are means over the members.

    A cell's odds are the log of its density as a stray, over that given the cells before it, and a
    gap's are 0. A row's score is the log odds that one of its cells is a stray.
    """
    return _scored(chains, rows, _odds(chains, rows, members))


def suspicion(chains: Chains, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `_suspicion`, but a time outside its range counts only for the cells that it forecasts."""
    is_far = later.far_times(chains, rows)
    if not (at := is_far.any(1)).any():
        return _suspicion(chains, rows)
    scores, odds = np.empty(len(rows), rows.dtype), np.empty(rows[:, : chains.targets].shape)
    if not at.all():
        scores[~at], odds[~at] = _suspicion(chains, rows[~at])
    rows, is_far, members = rows[at], is_far[at], later.undated_members(chains)
    alone, beside = later.support(chains, is_far)
    found = _undated_odds(chains, rows, is_far, members)
    if (alone | beside).any():
        others = np.setdiff1d(np.arange(chains.members, dtype=np.int32), members)
        dated = _odds(chains, rows, np.resize(others if len(others) else members, len(members)))
        # Where other columns speak for the time, a cell is odd only if it is so both ways.
        found = np.where(alone[:, None], np.minimum(found, dated), found)
        found = np.where(beside[:, None], dated, found)
    for j in np.flatnonzero(is_far[:, : chains.targets].any(0)):
        first, last = chains.heads[j].edges
        is_later = (rows[:, j] > last) & (rows[:, j] < last + max(last - first, _DECADE))
        found[is_later, :, j] = _BLAMELESS
    scores[at], odds[at] = _scored(chains, rows, found)
    return scores, odds


def _undated_odds(chains: Chains, rows: np.ndarray, is_far: np.ndarray, members: Any) -> Any:
    """A cell's density is its mean over the times that stand in for given ones."""
    tried = later.stand_ins(chains, rows, is_far)
    return -log_mean_exp(-np.stack([_odds(chains, part, members) for part in tried]))


def _odds(chains: Chains, rows: Any, members: Any) -> Any:
    """`(n, members, d)`."""
    d, keep = chains.targets, lambda found: (found.seen[:, :d], found.unseen[:, :d])
    seen, unseen = (a[:, :, 0] for a in walk_members(chains, Cells(rows), keep, members=members))
    log_broad = unseen[:, 0] - np.log(np.asarray(chains.unseen) / 2)
    as_strays = np.stack(list(map(_as_a_stray, chains.heads, rows.T, log_broad.T)), 1)
    # A cell outside the caller's bounds is impossible both ways.
    log_density = np.where(np.isneginf(unseen), -np.inf, np.logaddexp(seen, unseen))
    odds = np.nan_to_num(as_strays[:, None] - log_density, nan=1e3, posinf=1e3)
    return np.where(np.isnan(rows[:, None, :d]), 0, odds)


def _scored(chains: Chains, rows: Any, odds: Any) -> tuple[Any, Any]:
    is_broken = chains.rules.broken(View(rows.T, chains.rules.offsets)).any(0)
    scores = log_mean_exp(odds, 2).mean(1) + BROKEN_RULE * is_broken
    return scores.astype(rows.dtype), odds.mean(1)


def _as_a_stray(head: Any, x: np.ndarray, log_broad: np.ndarray) -> np.ndarray:
    wild = log_broad + np.log(_WILD_SHARE, dtype=x.dtype)
    if head.is_number:  # the unseen mass is a floor, which would make all far values alike
        excess = np.maximum(abs(head.curve.score(x)) - _USUAL_SCORE, 0)
        wild += head.is_past(x, head.limits) * excess
    moved = head.log_marginal(x) + np.log1p(-_WILD_SHARE, dtype=x.dtype)
    return np.logaddexp(moved, wild) - np.logaddexp(0, head.prior[0])


@np.errstate(all="ignore")
def calibrate(
    chains: Chains, rows: Any, held_out: Callable[[Any], Any], n: int, undated: Any = None
) -> Calibration:
    """From the rows that each member never trained on, whose weights are `held_out(member)`.

    One member's scores vary a little more than their mean does, so p-values err on the safe side.
    With `undated` members, it is those that judge, as they would if every time were later.
    """

    def of_member(member: np.ndarray) -> tuple[Any, Any]:
        picked, weights = thin(pad_to(held_out(member), len(rows) + 1), _CALIBRATING_ROWS)
        count = np.flatnonzero(weights).max(initial=0) + 1
        some, is_time = rows[picked[:count]], later.times_of(chains)
        if undated is None:
            return _suspicion(chains, some, member[None])[0], weights[:count]
        odds = _undated_odds(chains, some, is_time & ~np.isnan(some), member[None])
        odds[..., is_time[: chains.targets]] = _BLAMELESS
        return _scored(chains, some, odds)[0], weights[:count]

    members = np.arange(chains.members, dtype=np.int32) if undated is None else undated
    found = in_threads(of_member, [*members])
    scores, weights = map(np.concatenate, zip(*found, strict=True))
    running = np.cumsum(weights[order := np.argsort(-scores)])
    places = running.searchsorted((_LEVELS * (1 - 1e-6)).astype(rows.dtype) * running[-1])
    parts: Any = scores[order[places]], np.asarray(min((weights > 0).sum(), n), rows.dtype)
    return Calibration(*parts)


def p_values(chains: Any, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    found, is_far = _p_values(chains.calibration, scores), later.far_times(chains, rows).any(1)
    if is_far.any():
        found[is_far] = _p_values(chains.forecasts.calibration, scores[is_far])
    return found


def _p_values(calibration: Calibration, scores: np.ndarray) -> np.ndarray:
    """The row itself counts as one more that is as odd."""
    passed, n = np.searchsorted(calibration.scores, scores - 1e-4), float(calibration.rows)
    shares = np.where(passed < len(_LEVELS), _LEVELS[np.maximum(passed - 1, 0)], 0)
    return (shares * n + 1) / (n + 1)
