"""Chooses, in NumPy, what a column reads of the others: its inputs, and its inequalities."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxrfde._conditional.conditional import Inequalities
from jaxrfde._conditional.head import TINY
from jaxrfde._conditional.inputs import (
    BASE_INPUTS,
    EQUALS,
    FEATURES,
    LINE,
    RAMP,
    RANK,
    VALUE,
    Inputs,
)
from jaxrfde._rules.orders import Order

TREE_INPUTS = 32
_TARGET_BINS = 16  # of which the first is for gaps
_MOST_HOPS = 5
_SURE = 8.0  # the evidence from which an input has its full gain


def evidence(parts: Iterable[np.ndarray], ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`(targets, inputs)`: the chi-squared of an input's means in a target's bins, over chance's.

    The inputs' values come in parts, to bound the memory.
    """
    bins = np.nan_to_num(np.floor(ranks * (_TARGET_BINS - 1.001)) + 1)
    weights = weights / weights.mean()
    is_in = (bins[:, None] == np.arange(_TARGET_BINS)[:, None]) * weights
    rows = is_in.sum(2, keepdims=True)

    def of_part(values: np.ndarray) -> np.ndarray:
        values = values - (values @ weights / len(weights))[:, None]
        sums = (is_in.reshape(-1, len(weights)) @ values.T).reshape(*rows.shape[:2], -1)
        variance = np.maximum(values**2 @ weights / len(weights), 1e-12)
        return (sums**2 / np.maximum(rows, TINY)).sum(1) / variance

    return np.hstack(list(map(of_part, parts))) / np.maximum((rows > 0).sum(1) - 1, 1)


def through_others(evidence: np.ndarray, inputs: Inputs) -> np.ndarray:
    """The evidence, with some more for each number that bears on a column that bears on the target.

    Such a number may say nothing alone, and much beside that column. It takes many rows to learn.
    """
    targets, columns = len(evidence), inputs.column
    starts = np.flatnonzero(np.diff(columns, prepend=-1))
    links = (np.maximum.reduceat(evidence, starts, 1) > _SURE).astype(np.float32)
    reached, bonus = links, 2 * links * _SURE
    for hops in range(2, _MOST_HOPS + 1):
        reached = np.minimum(reached[:, :targets] @ links, 1)
        bonus = np.maximum(bonus, reached * _SURE * 2 / (1 + hops / 2))
    return evidence + bonus[:, columns] * (inputs.form != EQUALS)


def best_inputs(inputs: Inputs, evidence: np.ndarray, is_known: np.ndarray, size: int) -> Inputs:
    """The strongest first, and lines before ramps, since a regression takes the first few.

    A weak input is turned down, so that a network must work harder to fit noise with it.
    """
    is_usable = is_known[inputs.column] & (inputs.gain != 0)
    strength = is_usable * evidence * np.where(inputs.form == LINE, 3, 1)
    strength, chosen = strongest(strength, size, BASE_INPUTS)
    return inputs.pick(chosen, (strength > 0) * np.clip(strength / _SURE, 0.02, 1) ** 0.5)


def best_tree_inputs(inputs: Any, evidence: np.ndarray, is_known: np.ndarray) -> tuple[Inputs, Any]:
    """Ranks and flags, in [0, 1], after room for the prediction; and each one's log odds."""
    is_rank = (inputs.source % FEATURES == RANK) & (inputs.form == RAMP) & (inputs.rate == 1)
    is_usable = is_known[inputs.column] & (inputs.gain != 0) & (is_rank | (inputs.form == EQUALS))
    strength, chosen = strongest(is_usable * (1 + evidence) * (1 + 15 * is_rank), TREE_INPUTS, 1)
    strength[0], dtype = strength[1] + 1, inputs.gain.dtype
    gain = (strength > 0).astype(dtype)
    some = dataclasses.replace(inputs.pick(chosen, 1), mean=0 * gain, gain=gain)
    return some, (np.log(strength + 1e-9) / 2).astype(dtype)


def strongest(strength: np.ndarray, size: int, skipped: int) -> tuple[np.ndarray, np.ndarray]:
    """`size` strengths and their indices, greatest first, after so many zeros."""
    chosen = np.argsort(-strength, kind="stable")[: size - skipped]
    padding = skipped, size - skipped - len(chosen)
    return np.pad(strength[chosen], padding), np.pad(chosen, padding)


def nearest_inequalities(
    orders: Sequence[Order], j: int, is_known: Any, offsets: np.ndarray, size: int, dtype: Any
) -> Inequalities:
    """Of column j's orders, which come nearest first. `offsets` are each column's, less j's."""
    source, shift = np.zeros((2, size), np.int32), np.full((2, size), np.nan, dtype)
    for side, sign in enumerate((1, -1)):
        pairs = ((order.columns[::sign], order.lead) for order in orders)
        found = [(k, lead) for (first, k), lead in pairs if first == j and is_known[k]]
        for i, (k, lead) in enumerate(found[:size]):
            source[side, i], shift[side, i] = FEATURES * k + VALUE, offsets[k] + sign * lead
    return Inequalities(source, shift)  # pyright: ignore[reportArgumentType]
