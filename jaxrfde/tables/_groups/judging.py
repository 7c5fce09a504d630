"""Joins the verdicts on a frame's groups and on its rows."""

import numpy as np

from jaxrfde._chains.suspicion import BROKEN_RULE
from jaxrfde._core.arrays import pick
from jaxrfde.tables._groups.layout import Layout
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._groups.sequences import Sequences
from jaxrfde.tables._questions.blame import Verdicts, judge_by_model


def judge_sequences(model: GroupModel, sequences: Sequences) -> Verdicts:
    groups, rows = model.layout.tables(sequences)
    rows = rows[sequences.is_child]
    of_rows = model.by_place(rows, lambda part, at: judge_by_model(part, rows[at]))
    of_groups = None if model.groups is None else judge_by_model(model.groups, groups)
    return join_verdicts(model.layout, sequences, of_groups, of_rows, least_p_value(model))


def least_p_value(model: GroupModel) -> float:
    assert model.rows.chains.calibration is not None
    return 1 / (float(model.rows.chains.calibration.rows) + 1)


def join_verdicts(
    layout: Layout, sequences: Sequences, groups: Verdicts | None, rows: Verdicts, least_p: float
) -> Verdicts:
    """In the frame's order. A group's own verdict competes with that of its first row."""
    found, is_child = Verdicts.blank(len(sequences.x)), sequences.is_child
    group_table, row_table = layout.tables(sequences)
    if layout.has_step and layout.order is not None:
        previous = row_table[is_child, layout.previous_columns[layout.varying.index(layout.order)]]
        is_step = rows.column == len(layout.varying)
        rows = rows._replace(expected=np.where(is_step, previous + rows.expected, rows.expected))
    columns = np.array([*layout.varying, -1 if layout.order is None else layout.order, -1])
    found.put(np.flatnonzero(is_child), rows._replace(column=columns[rows.column]))
    if groups is None:
        return Verdicts(*map(sequences.unsorted, found))

    firsts = sequences.starts
    wins = (groups.p_value < found.p_value[firsts]) | ~is_child[firsts]
    groups = groups._replace(column=np.array([*layout.constant, -1, -1])[groups.column])
    found.put(firsts[wins], pick(groups, wins))
    # That row had two chances to seem odd.
    found.p_value[firsts] = 1 - (1 - found.p_value[firsts]) ** (1 + is_child[firsts])

    changed = layout.changed(sequences)
    for k, words in enumerate(layout.constant_rules()):
        is_changed = changed[:, k]
        found.score[is_changed] = np.maximum(found.score[is_changed], 0) + 2 * BROKEN_RULE
        found.p_value[is_changed] = np.minimum(found.p_value[is_changed], least_p)
        found.expected[is_changed] = group_table[sequences.groups[is_changed], k]
        found.column[is_changed], found.rule[is_changed] = layout.constant[k], words
    return Verdicts(*map(sequences.unsorted, found))
