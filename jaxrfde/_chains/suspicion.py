"""The odds that a cell is at fault: that it came from another row, or from anywhere at all."""

import numpy as np
from jax import Array

from jaxrfde._chains import scoring
from jaxrfde._chains.chains import Block, Chains
from jaxrfde._chains.weighing import is_past
from jaxrfde._core.arrays import pick
from jaxrfde._core.modes import xp

_WILD_SHARE = 0.05  # of faulty cells, which are no other row's value
_USUAL_SCORE = 3.0  # standard deviations


def cell_odds(chains: Chains, rows: Array) -> Array:
    """`(n, d)`: the log of each cell's density as a stray, over that given the cells before it.

    It is a mean over the members, so a cell that is odd in every order stands out. A gap's is 0.
    """
    x, is_far = rows.T, is_past("limits", chains, rows).T

    def as_a_stray(block: Block, i: Array) -> Array:
        head, own = pick(block.heads, i), x[j := block.columns[i]]
        wild = head.log_broad(own) + np.log(_WILD_SHARE, dtype=x.dtype)
        if head.is_number:  # the unseen mass is a floor, which would make all far values alike
            wild += is_far[j] * xp.maximum(abs(head.curve.score(own)) - _USUAL_SCORE, 0)
        moved = head.log_marginal(own) + np.log1p(-_WILD_SHARE, dtype=x.dtype)
        return xp.logaddexp(moved, wild) - xp.logaddexp(0, head.prior[0])

    odds = chains.by_column(as_a_stray, len(rows)) - scoring.terms_of(chains, x).total.mean(1)
    return xp.where(xp.isnan(x), 0, odds).T
