"""The order in which each member takes the columns, in NumPy."""

import itertools
from typing import Any

import numpy as np

from jaxrfde._chains.plan import Plan
from jaxrfde._rules.book import Rules

_MORE_GAPS = 0.25  # of the rows


def draw_orders(
    seed: Any,
    plan: Plan,
    rules: Rules,
    x: np.ndarray,
    weights: np.ndarray,
    classes: list[int],
    borders: dict[int, tuple[int, int]],
) -> np.ndarray:
    """Random, and in pairs that are each other's reverse, as far as gaps and rules allow.

    A column with many more gaps than the rest comes after them. Each of those would otherwise
    have two relations to learn, with it and without it, and their blend would bias its fills.
    Times come first, so that the others can follow them, and then the columns with small `classes`.
    A category with `borders` waits for its numbers.
    """
    gap_shares = np.isnan(x[: plan.targets]) @ weights / max(weights.sum(), 1e-30)
    rng, lateness = np.random.default_rng(int(seed)), (gap_shares - gap_shares.min()) // _MORE_GAPS
    times = [j for j in plan.times if j < plan.targets]
    others = np.setdiff1d(np.arange(plan.targets), times + classes)
    pairs = [rng.permutation(others) for _ in range(-(-plan.members // 2))]
    both_ways = [times[::s] + classes + order[::s].tolist() for order in pairs for s in (1, -1)]
    orders = [sorted(order, key=lambda j: lateness[j]) for order in both_ways]
    for order, (j, numbers) in itertools.product(orders, borders.items()):
        order.insert(max(order.index(k) for k in (j, *numbers) if k < plan.targets) + 1, j)
        order.remove(j)
    return settled(orders[: plan.members], plan, rules)


def settled(orders: list[list[int]], plan: Plan, rules: Rules) -> np.ndarray:
    """Every second pair has its times last, and so is a model of the table without them.

    Of a lone pair, one member does. The rules have the last word.
    """
    place = lambda m: lambda j: (m // 2 % 2 if len(orders) > 2 else m) and j in plan.times
    moved = [sorted(order, key=place(m)) for m, order in enumerate(orders)]
    return np.array(list(map(rules.sort, moved)), np.int32)
