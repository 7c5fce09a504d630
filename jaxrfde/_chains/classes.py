"""Small classes whose numbers stand apart, as frauds may. All is in NumPy.

A regression finds their mean from so few rows, but no network learns from them which numbers make
the class likely, or how to narrow it. So its category comes first, and its numbers start on the
smooth scale, since among ranks its few rows span the whole tail.
"""

import numpy as np

from jaxrfde._chains.plan import Plan
from jaxrfde._conditional.inputs import FEATURES, SCORE

_SMALL_ROWS, _SMALL_SHARE = 64, 0.02  # the most in a small class; and in all those of a column
_APART, _SURE = 1.5, 5.0  # of a class's mean: in standard deviations, and in standard errors


def set_apart(plan: Plan, x: np.ndarray, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`(targets, targets)`: whether each column has a small class that each other sets apart."""
    scores, found = features[SCORE::FEATURES][: plan.targets], np.zeros((plan.targets,) * 2, bool)
    for j in (j for j in range(plan.targets) if isinstance(plan.kinds[j], int)):
        is_used = ~np.isnan(x[j]) & (weights > 0)
        counts = np.bincount(codes := x[j, is_used].astype(int))
        is_small = (counts > 0) & (counts <= _SMALL_ROWS)
        if 0 < (rows := counts[is_small]).sum() < _SMALL_SHARE * len(codes):
            sums = np.stack([np.bincount(codes, np.nan_to_num(one[is_used])) for one in scores])
            least = np.maximum(_APART * rows, _SURE * rows**0.5)
            found[j] = (abs(sums[:, is_small]) > least).any(1)
    return found
