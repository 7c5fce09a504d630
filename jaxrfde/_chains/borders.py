"""Categories that two numbers all but fix, as a place fixes its district. All is in NumPy.

Numbers that are drawn given a district spill over its borders, and so does a network that is kept
smooth. So such a category comes after its numbers, and its network is left free to be sharp.
"""

import itertools

import numpy as np

from jaxrfde._chains.plan import Plan
from jaxrfde._conditional.inputs import FEATURES, RANK

_LEAST_ROWS, _MOST_ROWS, _ASKED_ROWS = 500, 4096, 256
_TRIED, _BINS = 3, 16  # the numbers that say most of the category alone, in so many bins
_MOST_MISSED = 0.2  # of the rows, as a share of those that chance would miss
_LEAST_HELP = 3.0  # times as many are missed by either number alone


def find_borders(
    plan: Plan, x: np.ndarray, features: np.ndarray, weights: np.ndarray, holders: np.ndarray
) -> dict[int, tuple[int, int]]:
    """The two numbers of each such category. A row's nearest neighbour must share its label."""
    rows = np.flatnonzero((weights > 0) & (holders == np.arange(len(holders))))  # one for each
    rows, found = rows[:: -(-len(rows) // _MOST_ROWS) or 1], {}
    ranks, is_label = features[RANK::FEATURES][:, rows], [isinstance(k, int) for k in plan.kinds]
    numbers = [k for k in range(len(x)) if not (is_label[k] or np.isnan(ranks[k]).mean() > 0.1)]
    if len(rows) < _LEAST_ROWS or len(numbers) < 2:
        return found
    ranks = np.nan_to_num(ranks, nan=0.5)
    for j in (j for j in range(plan.targets) if is_label[j]):
        codes = np.unique(x[j, rows], return_inverse=True)[1]
        chance = 1 - ((np.bincount(codes) / len(codes)) ** 2).sum()
        tried = sorted(numbers, key=lambda k, codes=codes: _impurity(codes, ranks[k]))[:_TRIED]
        pairs = {pair: _missed(codes, ranks[[*pair]]) for pair in itertools.combinations(tried, 2)}
        missed = pairs[pair := min(pairs, key=pairs.__getitem__)]
        alone = lambda k, codes=codes: _missed(codes, ranks[[k]])
        if missed < _MOST_MISSED * chance and min(map(alone, pair)) > _LEAST_HELP * missed + 0.1:
            found[j] = pair
    return found


def _impurity(codes: np.ndarray, ranks: np.ndarray) -> float:
    """Gini's, within the bins."""
    bins = (ranks * _BINS).clip(0, _BINS - 1).astype(int)
    counts = np.bincount(codes * _BINS + bins, minlength=(codes.max() + 1) * _BINS)
    counts = counts.reshape(-1, _BINS)
    return -((counts**2).sum(0) / counts.sum(0).clip(1)).sum()


def _missed(codes: np.ndarray, points: np.ndarray) -> float:
    asked = np.arange(0, len(codes), len(codes) // _ASKED_ROWS)
    distances = np.sum([(axis[asked, None] - axis) ** 2 for axis in points], 0)
    distances[np.arange(len(asked)), asked] = np.inf
    return (codes[distances.argmin(1)] != codes[asked]).mean()
