"""Chooses, in NumPy, what a column reads of the others: its inputs, and its inequalities."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._conditional.conditional import Inequalities
from jaxrfde._conditional.head import TINY
from jaxrfde._conditional.inputs import (
    EQUALS,
    FEATURES,
    LINE,
    OWN_INPUTS,
    RAMP,
    RANK,
    VALUE,
    Inputs,
)
from jaxrfde._core.arrays import pad_to

TREE_INPUTS = 32
_TARGET_BINS = 16  # of which the first is for gaps
_SURE = 8.0  # the evidence from which an input has its full gain
_NEAREST = 2  # inequalities on each side
_TIGHT = 0.9  # a correlation
_SURPRISE = 10  # rows that would break an inequality, if the two columns were unrelated
_SCREENED_ROWS = 256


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


def best_inputs(inputs: Any, evidence: np.ndarray, is_known: np.ndarray, size: int) -> Inputs:
    """The strongest first, and lines before ramps, since a regression takes the first few.

    A weak input is turned down, so that a network must work harder to fit noise with it.
    """
    is_usable = is_known[inputs.column] & (inputs.gain != 0)
    strength = is_usable * evidence * np.where(inputs.form == LINE, 3, 1)
    strength, chosen = strongest(strength, size, OWN_INPUTS)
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


class Neighbour(NamedTuple):
    """A column that another never passes."""

    column: int
    shift: float  # from its values to the other's bound
    distance: float  # between them, on average


def find_neighbours(values: np.ndarray, j: int, offsets: np.ndarray, step: Any) -> list[Any]:
    """The columns that column j never passes, though its range would let it: below, then above.

    `values` are `(d, n)`, and all NaN in a column that can't be one. `offsets` are each column's
    own, less column j's.
    """
    own, n = values[j], values.shape[1]
    strangers = own[np.arange(n, dtype=np.uint32) * np.uint32(2654435761) % n]
    # Columns with different offsets, or steps, round equal values differently.
    slack = step / 50 + 2 * np.finfo(own.dtype).eps * np.nan_to_num(abs(own)).max()
    first_leads = own[:_SCREENED_ROWS] - values[:, :_SCREENED_ROWS] - offsets[:, None]

    def on_side(sign: int) -> list[Neighbour]:
        found = []
        for k in np.flatnonzero(~(sign * first_leads < -slack).any(1)).tolist():
            other = values[k] + offsets[k]
            leads = sign * (own - other)
            crossings = (~np.isnan(leads) & (sign * (strangers - other) < -step / 2)).sum()
            if k == j or crossings < _SURPRISE or (least := np.nanmin(leads)) < -slack:
                continue
            # Two lines that are still closing on each other will cross, past the training range.
            if not (_correlation(own, other) > _TIGHT and _correlation(leads, other) < -_TIGHT):
                shift = offsets[k] + sign * step * (least > step * 0.98)
                found.append(Neighbour(k, shift, float(np.nanmean(leads))))
        return sorted(found, key=lambda neighbour: neighbour.distance)

    return [on_side(1), on_side(-1)]


def nearest_inequalities(sides: list[Any], is_known: np.ndarray, dtype: Any) -> Inequalities:
    kept = [[own for own in side if is_known[own.column]][:_NEAREST] for side in sides]
    sources = [np.array([FEATURES * own.column + VALUE for own in side], np.int32) for side in kept]
    shifts = [np.array([own.shift for own in side], dtype) for side in kept]
    parts: Any = (
        np.stack([pad_to(own, _NEAREST) for own in sources]),
        np.stack([pad_to(own, _NEAREST, constant_values=np.nan) for own in shifts]),
    )
    return Inequalities(*parts)


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    is_known = ~np.isnan(a + b)
    return np.corrcoef(a[is_known], b[is_known])[0, 1]
