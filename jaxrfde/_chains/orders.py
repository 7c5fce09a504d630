"""The order in which each member takes the columns, in NumPy."""

from typing import Any

import numpy as np

from jaxrfde._chains.plan import Plan
from jaxrfde._conditional.inputs import FEATURES, SCORE
from jaxrfde._rules.book import Rules

_MORE_GAPS = 0.25  # of the rows
_SMALL_ROWS, _SMALL_SHARE = 64, 0.02  # the most in a small class; and in all those of a column
_APART, _SURE = 1.5, 5.0  # of a class's mean: in standard deviations, and in standard errors


def draw_orders(
    seed: Any, plan: Plan, rules: Rules, x: np.ndarray, features: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Random, and in pairs that are each other's reverse, as far as gaps and rules allow.

    A column with many more gaps than the rest comes after them. Each of those would otherwise
    have two relations to learn, with it and without it, and their blend would bias its fills.
    Times come first, so that the others can follow them, and then any category with a small class.
    """
    gap_shares = np.isnan(x[: plan.targets]) @ weights / max(weights.sum(), 1e-30)
    rng, lateness = np.random.default_rng(int(seed)), (gap_shares - gap_shares.min()) // _MORE_GAPS
    scores = features[SCORE::FEATURES][: plan.targets]
    labels = (j for j in range(plan.targets) if isinstance(plan.kinds[j], int))
    first = [j for j in plan.times if j < plan.targets]
    first += [j for j in labels if _has_small_class(x[j], scores, weights)]
    others = np.setdiff1d(np.arange(plan.targets), first)
    pairs = [rng.permutation(others) for _ in range(-(-plan.members // 2))]
    both_ways = [first + order[::step].tolist() for order in pairs for step in (1, -1)]
    orders = [sorted(order, key=lambda j: lateness[j]) for order in both_ways]
    return settled(orders[: plan.members], plan, rules)


def settled(orders: list[list[int]], plan: Plan, rules: Rules) -> np.ndarray:
    """Every second pair has its times last, and so is a model of the table without them.

    Of a lone pair, one member does. The rules have the last word.
    """
    place = lambda m: lambda j: (m // 2 % 2 if len(orders) > 2 else m) and j in plan.times
    moved = [sorted(order, key=place(m)) for m, order in enumerate(orders)]
    return np.array(list(map(rules.sort, moved)), np.int32)


def _has_small_class(codes: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> bool:
    """One whose numbers stand apart. A regression finds their mean from so few rows, but no
    network learns from them which numbers make the class likely.
    """
    is_used = ~np.isnan(codes) & (weights > 0)
    codes, scores = codes[is_used].astype(int), np.nan_to_num(scores[:, is_used])
    counts = np.bincount(codes)
    is_small = (counts > 0) & (counts <= _SMALL_ROWS)
    if not 0 < counts[is_small].sum() < _SMALL_SHARE * len(codes):
        return False
    sums = np.stack([np.bincount(codes, column)[is_small] for column in scores])
    rows = counts[is_small]
    return bool((abs(sums) > np.maximum(_APART * rows, _SURE * rows**0.5)).any())
