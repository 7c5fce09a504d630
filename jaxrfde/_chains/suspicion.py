"""The odds that a cell is at fault: that it came from another row, or from anywhere at all."""

from collections.abc import Callable
from typing import Any

import numpy as np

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
_LEVELS = np.geomspace(1, 1e-4, 256)  # the shares of held-out rows whose least scores are kept


def suspicion(chains: Chains, rows: Any, members: Any = None) -> tuple[Any, Any]:
    """Each row's score, and `(n, d)` odds for its cells; both are means over the members.

    A cell's odds are the log of its density as a stray, over that given the cells before it, and a
    gap's are 0. A row's score is the log odds that one of its cells is a stray.
    """
    d, keep = chains.targets, lambda found: (found.seen[:, :d], found.unseen[:, :d])
    seen, unseen = (a[:, :, 0] for a in walk_members(chains, Cells(rows), keep, members=members))
    log_broad = unseen[:, 0] - np.log(np.asarray(chains.unseen) / 2)
    as_strays = np.stack(list(map(_as_a_stray, chains.heads, rows.T, log_broad.T)), 1)
    # A cell outside the caller's bounds is impossible both ways.
    log_density = np.where(np.isneginf(unseen), -np.inf, np.logaddexp(seen, unseen))
    odds = np.nan_to_num(as_strays[:, None] - log_density, nan=1e3, posinf=1e3)
    odds = np.where(np.isnan(rows[:, None, :d]), 0, odds)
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
def calibrate(chains: Chains, rows: Any, held_out: Callable[[Any], Any], n: int) -> Calibration:
    """From the rows that each member never trained on, whose weights are `held_out(member)`.

    One member's scores vary a little more than their mean does, so p-values err on the safe side.
    """

    def of_member(member: np.ndarray) -> tuple[Any, Any]:
        picked, weights = thin(pad_to(held_out(member), len(rows) + 1), _CALIBRATING_ROWS)
        count = np.flatnonzero(weights).max(initial=0) + 1
        return suspicion(chains, rows[picked[:count]], member[None])[0], weights[:count]

    found = in_threads(of_member, [*np.arange(chains.members, dtype=np.int32)])
    scores, weights = map(np.concatenate, zip(*found, strict=True))
    running = np.cumsum(weights[order := np.argsort(-scores)])
    places = running.searchsorted((_LEVELS * (1 - 1e-6)).astype(rows.dtype) * running[-1])
    parts: Any = scores[order[places]], np.asarray(min((weights > 0).sum(), n), rows.dtype)
    return Calibration(*parts)


def p_values(calibration: Calibration, scores: np.ndarray) -> np.ndarray:
    """The row itself counts as one more that is as odd."""
    passed, n = np.searchsorted(calibration.scores, scores - 1e-4), float(calibration.rows)
    shares = np.where(passed < len(_LEVELS), _LEVELS[np.maximum(passed - 1, 0)], 0)
    return (shares * n + 1) / (n + 1)
