"""How a model of a database answers the questions about each of its tables."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains.suspicion import BROKEN_RULE
from jaxrfde._rules.reading import bare
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.schema import AnyCodec, Schema
from jaxrfde.tables._database import totals
from jaxrfde.tables._database.givens import Grouping, Inputs, names_in
from jaxrfde.tables._database.links import as_frames
from jaxrfde.tables._database.model import DatabaseModel
from jaxrfde.tables._database.plan import Node, Total
from jaxrfde.tables._database.reading import read_rows
from jaxrfde.tables._database.references import link_rules
from jaxrfde.tables._database.rows import Rows
from jaxrfde.tables._groups import cells
from jaxrfde.tables._groups.declaring import rules_of_rows
from jaxrfde.tables._groups.judging import judge_sequences, least_p_value
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._groups.sequences import Sequences
from jaxrfde.tables._questions.blame import Verdicts
from jaxrfde.tables._questions.independent import Questions
from jaxrfde.tables._uniques import UNIQUE


@dataclasses.dataclass(frozen=True)
class LinkedQuestions(Questions):
    """Of one table. Its frame is among the `rows`, beside the tables that it is linked to."""

    model: DatabaseModel
    node: Node
    rows: Rows

    @property
    def schema(self) -> Schema:
        return self.node.schema(self.model.plan.library)

    @property
    def targets(self) -> list[AnyCodec]:
        return self.schema.codecs

    def rules(self) -> list[str]:
        return rules_of(self.model, self.node)

    def log_density(self, frame: Frame) -> np.ndarray:
        scores = (each.unsorted(cells.log_density(stage, each)) for stage, each in self._stages())
        return sum(scores, np.zeros(len(frame)))

    def predict(self, frame: Frame, j: int, levels: np.ndarray) -> np.ndarray:
        if not len(frame):
            raise ValueError(f"table {self.node.name!r} has no rows")
        name = self.node.names[j]
        stage, sequences = next(pair for pair in self._stages() if name in _drawn_by(pair[0]))
        found = sequences.unsorted(
            cells.predict(stage, sequences, _drawn_by(stage).index(name), levels)
        )
        for total in (total for total in self.node.totals if total.column == name):
            wanted = totals.computed(self.rows, total)[:, None]
            is_open = totals.awaits_children(self.rows, total)[:, None] | bool(total.strays)
            found = np.where(np.isnan(wanted) | is_open, found, wanted)
        return found

    def fill(
        self, key: Array | None, frame: Frame, x: np.ndarray, is_gap: np.ndarray
    ) -> np.ndarray:
        """The subjects' table is asked first, and all are filled then, since totals come last."""
        if self.node is self.model.plan.nodes[0]:
            _fill_tables(key, self.model, self.rows)
        is_gap &= _gaps(self.node, x)
        return self.rows.x[self.node.name][:, : self.node.shown]

    def fill_gaps(self, key: Array | None, is_wanted: np.ndarray) -> None:
        node, whole = self.node, self.rows.x[self.node.name]
        for total in node.totals:
            is_known = ~totals.awaits_children(self.rows, total)
            _put_total(self.rows, total, is_wanted[:, node.index(total.column)] & is_known)
        for stage, sequences in self._stages():
            own, wanted = list(map(node.index, _drawn_by(stage))), np.zeros(sequences.x.shape, bool)
            wanted[:, : len(own)] = (is_wanted & np.isnan(whole))[sequences.rows][:, own]
            filled = sequences.unsorted(cells.fill(key, stage, sequences, wanted))
            whole[:, own] = filled[:, : len(own)]

    def judge(self, frame: Frame) -> Verdicts:
        """If a count of children or a reference is what is odd, no column is named."""
        node, found, chances = self.node, Verdicts.blank(len(frame)), 0
        for stage, sequences in self._stages():
            verdicts, columns = (
                judge_sequences(stage, sequences),
                [*map(node.index, _drawn_by(stage)), -1],
            )
            columns = np.array([j if j < node.shown else -1 for j in columns])[verdicts.column]
            wins, chances = (verdicts.p_value < found.p_value) | (not chances), chances + 1
            found.put(wins, Verdicts(*(part[wins] for part in verdicts._replace(column=columns))))
        found.p_value[:] = 1 - (1 - found.p_value) ** max(chances, 1)
        for total in node.totals if len(frame) else ():
            at = totals.are_broken(self.rows, total) & ~totals.awaits_children(self.rows, total)
            least = max(least_p_value(self.model.stages_of(node.name)[-1]), total.strays)
            found.score[at] = np.maximum(found.score[at], 0) + BROKEN_RULE
            found.p_value[at], found.expected[at] = (
                np.minimum(found.p_value[at], least),
                totals.computed(self.rows, total)[at],
            )
            found.column[at], found.rule[at] = (
                node.index(total.column),
                totals.total_words(self.model.plan, total),
            )
        return found

    def _stages(self) -> Iterator[tuple[GroupModel, Sequences]]:
        grouping = Grouping.of(self.rows, self.node)
        for stage in self.model.stages_of(self.node.name) if len(grouping.order) else ():
            yield stage, Inputs(self.rows, self.node, names_in(stage.layout)).sequences(grouping)


def each_table(
    model: DatabaseModel, frames: Any, asked: tuple[str, str] | None = None
) -> dict[str, tuple[LinkedQuestions, Frame]]:
    """Of those that are made up, and owners first. A table may lack the column that is `asked`."""
    rows = read_rows(model.plan, tables := as_frames(frames), asked)
    return {
        node.name: (LinkedQuestions(model, node, rows), tables[node.name])
        for node in model.plan.nodes
    }


def rules_of(model: DatabaseModel, node: Node) -> list[str]:
    """Those that fix a trait, a rank or a depth are the model's own affair."""
    counts = [name for _, name in model.plan.counted_in(node.name)]
    inner = set(node.names[node.shown :]) - {
        *counts,
        *(reference.name for reference in node.references),
    }
    found = link_rules(model.plan, node)
    for stage in model.stages_of(node.name):
        unlisted = [j for j, name in enumerate(names_in(stage.layout)) if name in inner]
        found += rules_of_rows(stage, unlisted)
    of_totals = [totals.total_words(model.plan, total) for total in node.totals]
    mirrored = [" = ".join(bare(text).split(" = ")[::-1]) for text in of_totals]
    found = [text for text in found if bare(text) not in mirrored] + of_totals
    found += [UNIQUE + ", ".join(names) for names in node.uniques]
    return list({bare(text): text for text in found}.values())


def _fill_tables(key: Array | None, model: DatabaseModel, rows: Rows) -> None:
    """In place. A total whose children have gaps too is only guessed until they are filled."""
    gaps = [_gaps(node, rows.x[node.name]) for node in model.plan.nodes]
    for k, (node, is_gap) in enumerate(zip(model.plan.nodes, gaps, strict=True)):
        own_key = None if key is None else jax.random.fold_in(key, k)
        LinkedQuestions(model, node, rows).fill_gaps(own_key, is_gap)
    for node, is_gap in zip(model.plan.nodes[::-1], gaps[::-1], strict=True):
        for total in node.totals:
            _put_total(rows, total, is_gap[:, node.index(total.column)])


def _gaps(node: Node, x: np.ndarray) -> np.ndarray:
    """An empty key stays so, and is no gap to fill."""
    is_own = lambda j: j < node.shown and not node.supplier(node.names[j])
    is_filled = [is_own(j) and not node.codecs[j].is_empty for j in range(x.shape[1])]
    return np.isnan(x) & np.array(is_filled, bool)


def _put_total(rows: Rows, total: Total, is_wanted: np.ndarray) -> None:
    x, wanted = rows.column(total.link.parent, total.column), totals.computed(rows, total)
    x[:] = np.where(is_wanted & ~np.isnan(wanted), wanted, x)


def _drawn_by(stage: GroupModel) -> list[str]:
    return names_in(stage.layout, stage.layout.varying)
