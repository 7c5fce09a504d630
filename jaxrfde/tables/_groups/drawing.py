"""Draws whole groups: what is constant in each and its length, and then its rows in turn."""

import jax
import numpy as np
from jax import Array

from jaxrfde._core.arrays import pick
from jaxrfde._core.progress import counting
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._groups.sequences import History, Sequences
from jaxrfde.tables._questions import digits
from jaxrfde.tables._questions.conditions import Condition
from jaxrfde.tables._questions.drawing import MOST_REDRAWS, as_columns, draw_given, draw_rows
from jaxrfde.tables._rules import broken_rules, caps_of


def draw_groups(
    key: Array, model: GroupModel, n: int, condition: Condition
) -> tuple[list[np.ndarray], np.ndarray]:
    """The rows' plain columns, and each group's length."""
    layout, rng = model.layout, digits.host_rng(key)
    groups, x = _draw(key, model, n, condition, MOST_REDRAWS)
    lengths, columns = groups[:, -1].astype(int), as_columns(model.groups, groups, condition, rng)
    sizes = lengths.clip(1)
    found = {j: columns[k].repeat(sizes) for k, j in enumerate(layout.constant)}
    found |= {j: model.schema.codecs[j].decode(x[:, k], rng) for k, j in enumerate(layout.varying)}
    return [found[j] for j in range(len(found))], lengths


def _draw(
    key: Array, model: GroupModel, n: int, condition: Condition, tries: int
) -> tuple[np.ndarray, np.ndarray]:
    """An order can run out of room before a group's last row.

    The group's rows are then drawn again, and if that keeps happening, so is the group.
    """
    group_key, spare_key, *row_keys = jax.random.split(key, 2 + MOST_REDRAWS)
    groups, again = draw_rows(group_key, model.groups, n, condition), np.arange(n)
    lengths = groups[:, -1].astype(int)
    sizes = np.maximum(lengths, 1)
    x, starts = np.full((sizes.sum(), len(model.layout.varying)), np.nan), np.cumsum(sizes) - sizes
    for row_key in row_keys:
        sequences = Sequences(x, again, starts[again], lengths[again])
        if not len(again := again[_draw_rows(row_key, model, groups[again], sequences)]):
            return groups, x
    if not tries:
        return groups, x
    more_groups, more_rows = _draw(spare_key, model, len(again), condition, tries - 1)
    is_kept = ~np.isin(np.arange(n), again)
    return np.r_[groups[is_kept], more_groups], np.r_[x[is_kept.repeat(sizes)], more_rows]


def _draw_rows(
    key: Array, model: GroupModel, groups: np.ndarray, sequences: Sequences
) -> np.ndarray:
    """Fills in the sequences' rows, and marks the groups that broke a rule or passed a cap."""
    layout, d = model.layout, len(model.layout.varying)
    history, is_bad = History.empty(len(groups), d), np.zeros(len(groups), bool)
    caps = [np.array([caps_of(model.at(k), j) for j in range(d)]).T for k in (0, 1)]
    with counting(sequences.by_place(), int(sequences.lengths.max(initial=0))) as places:
        for place, (live, rows) in enumerate(places):
            before = pick(history, live)
            given = layout.row_table(np.full((len(live), d), np.nan), groups[live], place, before)
            x = draw_given(jax.random.fold_in(key, place), model.at(place), given)
            (lo, hi), slack = caps[min(place, 1)], 1e-9 * (abs(x[:, :d]) + 1)
            is_past = ((x[:, :d] < lo - slack) | (x[:, :d] > hi + slack)).any(1)
            is_bad[live] |= broken_rules(model.rows, x, 0).any(0) | is_past
            sequences.x[rows] = drawn = _rounded(model, x[:, :d])
            if layout.order is not None:  # whatever else gives way, it never goes back
                k = layout.varying.index(layout.order)
                sequences.x[rows, k] = np.fmax(drawn[:, k], before.previous[:, k])
            history.put(live, before.after(sequences.x[rows]))
    return is_bad


def _rounded(model: GroupModel, x: np.ndarray) -> np.ndarray:
    steps = np.array([codec.step for codec in model.rows.targets[: x.shape[1]]])
    return np.where(steps > 0, np.round(x / np.where(steps > 0, steps, 1)) * steps, x)
