"""The odds that a cell is at fault: that it came from another row, or from anywhere at all."""

from typing import Any

import numpy as np
from jax import Array

from jaxrfde._chains import scoring
from jaxrfde._chains.chains import Block, Calibration, Chains, features_of
from jaxrfde._chains.ruled import view_in
from jaxrfde._chains.weighing import is_past
from jaxrfde._conditional.stages import BLOCK
from jaxrfde._core.arrays import count_below, pad_to, pick
from jaxrfde._core.modes import xp
from jaxrfde._core.programs import each
from jaxrfde._data.thinning import thin

BROKEN_RULE = 10.0  # nats, so that a row which breaks one is odder than one that is only unlikely
_WILD_SHARE = 0.05  # of faulty cells, which are no other row's value
_USUAL_SCORE = 3.0  # standard deviations
_LEVELS = np.geomspace(1, 1e-4, 256)  # the shares of held-out rows whose least scores are kept


def suspicion(chains: Chains, rows: Array) -> tuple[Array, Array]:
    """Each row's score, and `(n, d)` odds for its cells; both are means over the members.

    A cell's odds are the log of its density as a stray, over that given the cells before it, and a
    gap's are 0. A row's score is the log odds that one of its cells is a stray.
    """
    x, is_far = rows.T, is_past("limits", chains, rows).T

    def as_a_stray(block: Block, i: Array) -> Array:
        head, own = pick(block.heads, i), x[j := block.columns[i]]
        wild = head.log_broad(own) + np.log(_WILD_SHARE, dtype=x.dtype)
        if head.is_number:  # the unseen mass is a floor, which would make all far values alike
            wild += is_far[j] * xp.maximum(abs(head.curve.score(own)) - _USUAL_SCORE, 0)
        moved = head.log_marginal(own) + np.log1p(-_WILD_SHARE, dtype=x.dtype)
        return xp.logaddexp(moved, wild) - xp.logaddexp(0, head.prior[0])

    odds = chains.by_column(as_a_stray, len(rows))[:, None] - scoring.terms_of(chains, x).total
    # A cell outside the caller's bounds is impossible both ways.
    odds = xp.where(
        xp.isnan(x[: chains.targets, None]), 0, xp.nan_to_num(odds, nan=1e3, posinf=1e3)
    )
    scores = scoring.log_mean_exp(odds).mean(0)
    if chains.rules.all:
        view = view_in(chains.rules, features_of(chains.blocks, x))
        scores += BROKEN_RULE * xp.stack([own.is_broken(view) for own in chains.rules.all]).any(0)
    return scores.astype(x.dtype), odds.mean(1).T


def calibrate(chains: Chains, x: Array, held_out: Any, n: Array) -> Calibration:
    """From the `(d, rows)` that each member never trained on, whose weights are `held_out(member)`.

    One member's scores vary a little more than their mean does, so p-values err on the safe side.
    """

    def of_member(member: Array) -> tuple[Array, Array]:
        own = chains.only(member[None])
        picked, weights = thin(pad_to(held_out(member), x.shape[1] + 1), BLOCK)
        return suspicion(own, x[:, xp.minimum(picked, x.shape[1] - 1)].T)[0], weights

    scores, weights = (a.ravel() for a in each(of_member, chains.members, 256 * BLOCK))
    running = xp.cumsum(weights[order := xp.argsort(-scores)])
    places = count_below(running, (_LEVELS * (1 - 1e-6)).astype(x.dtype) * running[-1])
    rows = xp.minimum((weights > 0).sum(dtype=x.dtype), n)
    return Calibration(scores[order[places]], rows)


def p_values(calibration: Calibration, scores: np.ndarray) -> np.ndarray:
    """The row itself counts as one more that is as odd."""
    passed, n = np.searchsorted(calibration.scores, scores - 1e-4), float(calibration.rows)
    shares = np.where(passed < len(_LEVELS), _LEVELS[np.maximum(passed - 1, 0)], 0)
    return (shares * n + 1) / (n + 1)
