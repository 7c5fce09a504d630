"""Lays a frame out as two tables: one of its groups, and one of its rows with their histories."""

import dataclasses
import functools
import json
from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxrfde._chains.kinds import INTEGER, NUMBER
from jaxrfde._core.arrays import pick
from jaxrfde.tables._columns.codecs import EXACT, Number, Time
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.literals import from_json
from jaxrfde.tables._columns.schema import AnyCodec, Described, Schema, parse_schema
from jaxrfde.tables._groups.sequences import History, Sequences, gap_in_order, sort_rows


@dataclasses.dataclass(frozen=True, eq=False)
class Layout(Described):
    """In the table of rows, the varying columns and any step are modelled, given the rest."""

    schema: Schema
    group: Any  # its name, as JSON
    order: int | None
    constant: list[int]
    has_step: bool  # whether the order is modelled by how far it moves
    deadline: int | None  # a constant column that such an order never passes
    shared_keys: list[int]  # those that are one for a whole group

    @functools.cached_property
    def text(self) -> str:
        return json.dumps(self.fields() | {"schema": self.schema.text})

    @property
    def name(self) -> Hashable:
        return from_json(self.group)

    @functools.cached_property
    def varying(self) -> list[int]:
        return [j for j in range(len(self.schema.codecs)) if j not in self.constant]

    @property
    def targets(self) -> int:
        return len(self.varying) + self.has_step

    @property
    def place_column(self) -> int:
        return self.targets + len(self.constant)

    @property
    def previous_columns(self) -> range:
        return range(self.place_column + 2, self.place_column + 2 + len(self.varying))

    @property
    def echoes(self) -> tuple[tuple[int, ...], ...]:
        """For each modelled column, the given ones that hold its two latest values.

        No column holds an earlier step, so the row's place in its group fills those slots.
        """
        latest = ((k, k + len(self.varying)) for k in self.previous_columns)
        return *latest, *[(self.place_column,) * 2] * self.has_step

    def cells_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An index of these rows' varying cells."""
        return rows[:, None], np.array(self.varying)

    def group_codecs(self) -> list[AnyCodec]:
        length = derived(f"rows per {self.name}", INTEGER)
        return [*(self.schema.codecs[j] for j in self.constant), length]

    def row_codecs(self) -> list[AnyCodec]:
        codecs = self.schema.codecs
        renamed = lambda codec, name: dataclasses.replace(codec, literal=name)
        varying, steps = [codecs[j] for j in self.varying], []
        if self.has_step and self.order is not None:
            step = renamed(order := codecs[self.order], f"the step in {order.name}")
            if isinstance(step, Time):
                unit = f"m8[{np.datetime_data(np.dtype(step.unit))[0]}]"
                step = dataclasses.replace(step, unit=unit, origin=0, digits=0, is_zoned=False)
            steps.append(step)
        left = []
        if self.deadline is not None:
            name = f"what is left until {codecs[self.deadline].name}"
            left = [f"{name}, for each row", name]
        mean = lambda codec: derived(f"the mean {codec.name}")
        older = lambda codec: renamed(codec, f"the last {codec.name} but one")
        return [
            *varying,
            *steps,
            *(codecs[j] for j in self.constant),
            derived("the number of earlier rows", INTEGER),
            derived("the number of later rows", INTEGER),
            *(renamed(codec, f"the previous {codec.name}") for codec in varying),
            *map(older, varying),
            *map(mean, varying),
            *(derived(f"the mean change in {codec.name}") for codec in varying),
            *(dataclasses.replace(steps[0], literal=name) for name in left),
        ]

    def read(self, frame: Frame, x: np.ndarray) -> Sequences:
        """Rows whose order is equal keep the frame's."""
        found = sort_rows(frame, self.name, x, self.order, self.schema.codecs)
        is_empty = np.isnan(found.x[found.starts][:, self.varying]).all(1) & (found.lengths == 1)
        found = found._replace(lengths=found.lengths * ~is_empty)
        if self.order is not None:
            for row in found.rows[np.isnan(found.x[:, self.order]) & found.is_child][:1]:
                raise self.schema.codecs[self.order].fault(gap_in_order(row))
        return found

    def group_table(self, sequences: Sequences) -> np.ndarray:
        return np.stack([*map(sequences.first_known, self.constant), sequences.lengths * 1.0], 1)

    def histories(self, sequences: Sequences) -> History:
        found = History.empty(len(sequences.x), len(self.varying))
        x, places = sequences.x[:, self.varying], sequences.by_place()
        next(places, None)
        for _, rows in places:
            found.put(rows, pick(found, rows - 1).after(x[rows - 1]))
        return found

    def row_table(
        self, rows: np.ndarray, groups: np.ndarray, places: Any, history: History
    ) -> np.ndarray:
        """From some rows' varying columns, and for each its row of the table of groups."""
        steps, left = [], []
        if self.has_step and self.order is not None:
            k, step = self.varying.index(self.order), self.schema.codecs[self.order].step
            on_step = lambda x: np.round(x / step) * step if step else x
            steps.append(on_step(rows[:, k] - history.previous[:, k]))
            if self.deadline is not None:
                room = groups[:, self.constant.index(self.deadline)] - history.previous[:, k]
                room = np.floor(room / step + 1e-6) * step if step else room
                left = [on_step(room / (groups[:, -1] - places).clip(1)), room]
        means = np.where(history.known > 0, history.total / history.known.clip(1), np.nan)
        is_label = [isinstance(self.schema.codecs[j], Category) for j in self.varying]
        moves = np.where(is_label, history.changes, history.moved) / (history.known - 1).clip(1)
        moves = np.where(history.known > 1, moves, np.nan)
        places = np.broadcast_to(places, len(rows))
        context = groups[:, :-1], places, groups[:, -1] - places - 1, *history[:2]
        return np.column_stack([rows, *steps, *context, means, moves, *left])

    def tables(self, sequences: Sequences) -> tuple[np.ndarray, np.ndarray]:
        """Of the groups, and of all the sorted rows, though a childless one is not modelled."""
        groups, rows = self.group_table(sequences), sequences.x[:, self.varying]
        history = self.histories(sequences)
        return groups, self.row_table(rows, groups[sequences.groups], sequences.places, history)

    def changed(self, sequences: Sequences) -> np.ndarray:
        """`(n, constant columns)`: the cells that differ from their group's first."""
        firsts = self.group_table(sequences)[sequences.groups, :-1]
        return abs(sequences.x[:, self.constant] - firsts) > 0

    def constant_rules(self) -> list[str]:
        names = (self.schema.codecs[j].name for j in self.constant)
        return [f"{name} never changes within {self.name}" for name in names]


def parse_layout(text: Any) -> Layout:
    fields = json.loads(text)
    return Layout(**fields | {"schema": parse_schema(fields["schema"])})


def derived(name: str, kind: str = NUMBER) -> Number:
    return Number(name, None, kind, float(kind == INTEGER), "native", [-EXACT, EXACT], None, 0)
