"""Draws whole groups: what is constant in each and its length, and then its rows in turn."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._core.arrays import pick
from jaxrfde.tables._groups.layout import GroupModel, History, Sequences
from jaxrfde.tables._questions import digits
from jaxrfde.tables._questions.conditions import Condition
from jaxrfde.tables._questions.drawing import MOST_REDRAWS, as_columns, draw_given, draw_rows
from jaxrfde.tables._rules import broken_rules, caps_of


def check_condition(model: GroupModel, condition: Any) -> None:
    varying = {str(model.schema.codecs[j].name) for j in model.layout.varying}
    for name in condition if isinstance(condition, Mapping) else ():
        if str(name) in varying:
            problem = f"changes within a group of {model.layout.name!r}, so only a function"
            raise ValueError(f"column {name!r} {problem} can set a condition on it")
        if str(name) != model.groups.targets[-1].name:
            model.schema.index(name)


def draw_groups(
    key: Array, model: GroupModel, n: int, condition: Condition
) -> tuple[list[np.ndarray], np.ndarray]:
    """The rows' plain columns, and each group's length."""
    layout, (group_key, row_key) = model.layout, jax.random.split(key)
    groups, rng = draw_rows(group_key, model.groups, n, condition), digits.host_rng(key)
    lengths = groups[:, -1].astype(int)
    sizes = np.maximum(lengths, 1)
    x, starts = np.full((sizes.sum(), len(layout.varying)), np.nan), np.cumsum(sizes) - sizes
    # An order can run out of room before its last row, though seldom. Those are drawn again.
    again = np.arange(n)
    for attempt in range(4 * MOST_REDRAWS):
        sequences = Sequences(x, again, starts[again], lengths[again])
        again = again[
            _draw_rows(jax.random.fold_in(row_key, attempt), model, groups[again], sequences)
        ]
        if not len(again):
            break
    columns = as_columns(model.groups, groups, condition, rng)[:-1]
    found = {j: own.repeat(sizes) for j, own in zip(layout.constant, columns, strict=True)}
    found |= {j: model.schema.codecs[j].decode(x[:, k], rng) for k, j in enumerate(layout.varying)}
    return [found[j] for j in range(len(found))], lengths


def _draw_rows(
    key: Array, model: GroupModel, groups: np.ndarray, sequences: Sequences
) -> np.ndarray:
    """Fills in the sequences' rows, and marks the groups that broke a rule or passed a cap."""
    layout, d = model.layout, len(model.layout.varying)
    history, is_bad = History.empty(len(groups), d), np.zeros(len(groups), bool)
    lo, hi = np.array([caps_of(model.rows, j) for j in range(d)]).T
    for place, (own, rows) in enumerate(sequences.by_place()):
        before = pick(history, own)
        given = layout.row_table(np.full((len(own), d), np.nan), groups[own], place, before)
        x = draw_given(jax.random.fold_in(key, place), model.rows, given)
        slack = 1e-9 * (abs(x[:, :d]) + 1)
        is_past = ((x[:, :d] < lo - slack) | (x[:, :d] > hi + slack)).any(1)
        is_bad[own] |= broken_rules(model.rows, x).any(0) | is_past
        sequences.x[rows] = drawn = _rounded(model, x[:, :d])
        if layout.order is not None:  # whatever else gives way, it never goes back
            k = layout.varying.index(layout.order)
            sequences.x[rows, k] = np.fmax(drawn[:, k], before.previous[:, k])
        for whole, part in zip(history, before.after(sequences.x[rows]), strict=True):
            whole[own] = part
    return is_bad


def _rounded(model: GroupModel, x: np.ndarray) -> np.ndarray:
    steps = np.array([codec.step for codec in model.rows.targets[: x.shape[1]]])
    return np.where(steps > 0, np.round(x / np.where(steps > 0, steps, 1)) * steps, x)
