"""Draws a database: each table's rows given their owners, and then what joins the tables."""

from collections.abc import Callable, Mapping

import jax
import numpy as np
from jax import Array

from jaxrfde._core.progress import counting
from jaxrfde.tables._database import declarations
from jaxrfde.tables._database.choices import chooser
from jaxrfde.tables._database.givens import Grouping, Inputs, names_in
from jaxrfde.tables._database.links import as_frames
from jaxrfde.tables._database.model import DatabaseModel
from jaxrfde.tables._database.plan import Node
from jaxrfde.tables._database.rows import Rows, links_of
from jaxrfde.tables._database.settling import settled
from jaxrfde.tables._groups.drawing import Drawing
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._questions.conditions import Condition
from jaxrfde.tables._questions.digits import host_rng

Marks = Mapping[str, np.ndarray]  # of some tables' rows
_TRIES = 2  # of a sequence, before it is cut short
_MOST_LOST, _FEW_LOST = 0.2, 20  # of a table's rows; and so many may always be
_MOST_SUBJECTS, _LEAST_SHARE = 20_000, 0.01  # that are drawn to find that too few will do


def draw_database(
    key: Array,
    model: DatabaseModel,
    n: int,
    condition: Condition,
    accepts: Callable[[Rows], Marks] | None = None,
) -> Rows:
    """Of n subjects, all of whose rows `accepts` marks, and the statements accept."""
    subject, enough = model.plan.nodes[0].name, n and 1.05 * n + 3 * n**0.5 + 8
    # A few are lost, so spares save a second draw; but a unique combination may have no room.
    size = n if model.plan.nodes[0].uniques else int(enough)
    for attempt in range(8):
        rng = host_rng(attempt_key := jax.random.fold_in(key, attempt))
        rows = settled(rng, model, _draw_tables(attempt_key, model, size, condition))
        bad = _refused(model, rows, condition, accepts)
        marks = {node.name: ~np.isin(rows.subjects(node.name), bad) for node in model.plan.nodes}
        if (count := marks[subject].sum()) == n == size and not len(bad):
            return rows
        if count >= n:
            rows = settled(rng, model, rows.only(_first(rows, marks, n)))
            if len(rows.x[subject]) == n:
                return rows
        if size >= _MOST_SUBJECTS and count < _LEAST_SHARE * size:
            break
        size = int(min(enough * (size + 1) / (count + 1), max(n / _LEAST_SHARE, _MOST_SUBJECTS)))
    problem = f"too few drawn subjects meet where, the rules and any constraints to give {n:,}"
    raise ValueError(f"{problem}; ask for fewer, or say what you can of where as a dict")


def _refused(
    model: DatabaseModel, rows: Rows, condition: Condition, accepts: Callable[[Rows], Marks] | None
) -> np.ndarray:
    """Their numbers. A total that is computed may no longer meet the condition."""
    subject, marks = model.plan.nodes[0], [{} if accepts is None else accepts(rows)]
    marks += [
        {subject.name: each.holds(rows.x[subject.name][:, j])} for j, each in condition.items()
    ]
    if model.plan.statements:
        frames = as_frames(rows.frames())
        marks.append(
            declarations.accepted(
                model.plan.statements, {n.name: frames[n.name] for n in model.plan.nodes}
            )
        )
    bad = [rows.subjects(table)[~mark] for each in marks for table, mark in each.items()]
    return np.unique(np.concatenate([np.zeros(0, int), *bad]))


def _first(rows: Rows, marks: Marks, n: int) -> Marks:
    """Of the marked rows that nothing owns, as many as n subjects go with."""
    found = {}
    for node in rows.plan.nodes:
        mark = marks[node.name]
        is_root = (
            np.ones(len(mark), bool) if node.owner is None else rows.places[node.owner.text] < 0
        )
        most = n if node is rows.plan.nodes[0] else _unowned(node, n)
        found[node.name] = mark & ~(is_root & (np.cumsum(mark & is_root) > most))
    return found


def _unowned(node: Node, n: int) -> int:
    return max(round(node.rate * n), 1 * (node.owner is None and node.rate * n > 0))


def _draw_tables(key: Array, model: DatabaseModel, n: int, condition: Condition) -> Rows:
    plan = model.plan
    x = {node.name: np.zeros((0, len(node.codecs))) for node in plan.nodes}
    places = {link.text: np.zeros(0, int) for node in plan.nodes for link in links_of(node)}
    rows = Rows(plan, x, places, copy=int.from_bytes(host_rng(key).spawn(2)[1].bytes(8)))
    with counting(plan.nodes, len(plan.nodes)) as nodes:
        for k, node in enumerate(nodes):
            grouping = _make_room(rows, node, _unowned(node, n) if k else n)
            is_sound, fault = np.ones(len(grouping.order), bool), ""
            for i, stage in enumerate(model.stages_of(node.name)):
                stage_key = jax.random.fold_in(key, 2 * k + i + 1)
                sound, fault = _draw_stage(
                    stage_key, stage, rows, node, grouping, {} if k else condition
                )
                is_sound &= np.arange(len(is_sound)) < (grouping.starts + sound).repeat(
                    grouping.lengths
                )
            if k and (~is_sound).sum() > max(_MOST_LOST * len(is_sound), _FEW_LOST):
                advice = "fit with rules= that leave that out"
                raise ValueError(
                    f"many rows of {node.name!r} can't be drawn so as to keep {fault}; {advice}"
                )
            rows = rows.only({node.name: is_sound})
    return rows


def _make_room(rows: Rows, node: Node, unowned: int) -> Grouping:
    """For as many rows as their parents count, in the order of their sequences."""
    leaders = owners = np.zeros(0, int)
    if (link := node.counted) is not None and len(rows.x[link.parent]):
        counts = rows.quotas(link).astype(int)
        leaders = owners = np.repeat(np.arange(len(counts)), counts)
        if node.leader is not None and (above := rows.plan.node(link.parent).owner):
            owners = rows.places[above.text][leaders]
    owners = np.append(owners, np.full(unowned, -1))
    rows.x[node.name] = np.full((len(owners), len(node.codecs)), np.nan)
    rows.places |= {link.text: np.full(len(owners), -1) for link in links_of(node)}
    rows.places |= {
        link.text: at for link, at in ((node.owner, owners), (node.leader, leaders)) if link
    }
    starts = np.flatnonzero((np.diff(owners, prepend=-2) != 0) | (owners < 0))
    return Grouping(np.arange(len(owners)), np.diff(starts, append=len(owners)), owners[starts])


def _draw_stage(
    key: Array, stage: GroupModel, rows: Rows, node: Node, grouping: Grouping, condition: Condition
) -> tuple[np.ndarray, str]:
    """Fills its columns in. Gives how many rows of each sequence are sound, and if not all, why."""
    layout, (_, lengths, owners) = stage.layout, grouping
    names, inputs = (
        names_in(layout, layout.varying),
        Inputs(rows, node, names_in(layout, layout.constant)),
    )
    choices = [choice for choice in node.choices if choice.names[0] in names]
    choosers = [(chooser(rows, node, c), list(map(names.index, c.names))) for c in choices]

    def is_valid(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
        are_chosen = [
            (choose(x[:, at], owners[groups]) >= 0) | np.isnan(x[:, at]).any(1)
            for choose, at in choosers
        ]
        return np.all(are_chosen, 0)

    contexts = lambda groups, at: np.c_[inputs.at(at, owners[groups]), lengths[groups]]
    drawing = Drawing(stage, contexts, is_valid if choices else None, condition)
    x, sound = drawing.draw(key, lengths, _TRIES)
    most = [node.most_drawn.get(name, np.inf) for name in names]
    rows.x[node.name][:, list(map(node.index, names))] = np.minimum(x, most)
    for choice, (choose, at) in zip(choices, choosers, strict=True):
        rows.places[choice.link.text] = choose(x[:, at], owners.repeat(lengths))
    return sound, drawing.fault
