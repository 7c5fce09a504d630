"""Lays a frame out as two tables: one of its groups, and one of its rows with their histories."""

import dataclasses
import functools
import json
from collections.abc import Hashable, Sequence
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

_MEMORY = 0.9  # of a series, whose means are of about its last ten rows


@dataclasses.dataclass(frozen=True, eq=False)
class Layout(Described):
    """In the table of rows, the varying columns and any step are modelled, given the rest."""

    schema: Schema
    group: Any  # its name, as JSON; None for one series
    order: int | None
    constant: list[int]
    has_step: bool = False  # whether the order is modelled by how far it moves
    deadline: int | None = None  # a constant column that such an order never passes
    shared_keys: Sequence[int] = ()  # those that are one for a whole group
    then: Sequence[int] = ()  # columns that sort the rows whose order ties
    start: int | None = None  # a constant column from which the first step is measured
    early: float = 0.0  # the share of real rows that come before it
    horizon: Sequence[float] = ()  # a round date that samples stop at, and how long a late one has
    usual_length: int = 0
    begin: float | None = None  # of a series: where its order is, one step before the first row
    days: Sequence[Sequence[int]] = ()  # the weekdays, and the days of the month, that it keeps to
    seasons: Sequence[int] = ()  # how many rows back it is given its numbers too
    is_given: bool = False  # whether other tables supply the constant columns, row by row
    has_history: bool = True  # False if no group has two rows

    @functools.cached_property
    def text(self) -> str:
        return json.dumps(self.fields() | {"schema": self.schema.text})

    @property
    def name(self) -> Hashable:
        return from_json(self.group)

    @property
    def is_series(self) -> bool:
        return self.group is None

    @property
    def sorters(self) -> list[int]:
        return [] if self.order is None else [self.order, *self.then]

    @functools.cached_property
    def varying(self) -> list[int]:
        return [j for j in range(len(self.schema.codecs)) if j not in self.constant]

    @property
    def targets(self) -> int:
        return len(self.varying) + self.has_step

    @property
    def place_column(self) -> int:
        return self.targets + len(self.constant) + len(self.seasonal)

    @property
    def numbers(self) -> list[int]:
        """Those that vary, but for the order."""
        codecs = self.schema.codecs
        return [j for j in self.varying if j not in self.sorters and isinstance(codecs[j], Number)]

    @functools.cached_property
    def seasonal(self) -> list[tuple[int, int]]:
        """Each lag, with each column that it is of."""
        return [(lag, j) for lag in self.seasons for j in self.numbers]

    def seasons_before(self, x: np.ndarray, rows: np.ndarray, places: Any) -> np.ndarray:
        """The cells that these rows of a series are given, from among all of its rows."""
        lags, columns = np.array(self.seasonal, int).reshape(-1, 2).T
        is_there = np.reshape(places, (-1, 1)) >= lags
        return np.where(is_there, x[(rows[:, None] - lags).clip(0), columns], np.nan)

    @property
    def previous_columns(self) -> range:
        first = self.place_column + 2 * self.has_history
        return range(first, first + len(self.varying) * self.has_history)

    @property
    def echoes(self) -> tuple[tuple[int, ...], ...]:
        """For each modelled column, the given ones that hold its two latest values.

        No column holds an earlier step, so the row's place in its group fills those slots.
        """
        if not self.has_history:
            return ()
        latest = ((k, k + len(self.varying)) for k in self.previous_columns)
        return *latest, *[(self.place_column,) * 2] * self.has_step

    def cells_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An index of these rows' varying cells."""
        return rows[:, None], np.array(self.varying)

    def group_codecs(self) -> list[AnyCodec]:
        length = derived("rows" if self.is_series else f"rows per {self.name}", INTEGER)
        return [*(self.schema.codecs[j] for j in self.constant), length]

    def row_codecs(self) -> list[AnyCodec]:
        codecs = self.schema.codecs
        if not self.has_history:
            return [codecs[j] for j in (*self.varying, *self.constant)]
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
            *(
                renamed(codecs[j], f"{codecs[j].name} {lag} rows before")
                for lag, j in self.seasonal
            ),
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
        found = sort_rows(frame, self.name, x, self.sorters, self.schema.codecs)
        is_empty = np.isnan(found.x[found.starts][:, self.varying]).all(1) & (found.lengths == 1)
        found = found._replace(lengths=found.lengths * ~is_empty)
        if self.order is not None:
            for row in found.rows[np.isnan(found.x[:, self.order]) & found.is_child][:1]:
                raise self.schema.codecs[self.order].fault(gap_in_order(row))
        return found

    def group_table(self, sequences: Sequences) -> np.ndarray:
        lengths = sequences.lengths if sequences.foreseen is None else sequences.foreseen
        return np.stack([*map(sequences.first_known, self.constant), lengths * 1.0], 1)

    def contexts(self, sequences: Sequences) -> np.ndarray:
        """For each sorted row: its constant columns, any seasons' cells, and its group's length."""
        found = self.group_table(sequences)[sequences.groups]
        if self.is_given:
            found[:, :-1] = sequences.x[:, self.constant]
        if self.seasons:
            rows = np.arange(len(found))
            return np.c_[self.seasons_before(sequences.x, rows, sequences.places), found]
        return found

    def constants(self, sequences: Sequences) -> np.ndarray:
        return self.contexts(sequences)[:, : len(self.constant)]

    def told(self) -> list[int]:
        """The columns of which a row that is yet to come has none."""
        return [j for j in self.varying if j not in self.sorters] or self.varying

    def foreseeing(self, sequences: Sequences) -> Sequences:
        """How many rows a caller adds for a forecast says nothing of a group's length."""
        is_told = ~np.isnan(sequences.x[:, self.told()]).all(1)
        known = np.maximum.reduceat(is_told * (sequences.places + 1), sequences.starts)
        foreseen = np.maximum(known + 1, self.usual_length)
        is_open = (known < sequences.lengths) & self.has_history
        return sequences._replace(foreseen=np.where(is_open, foreseen, sequences.lengths))

    def first_history(self, contexts: np.ndarray) -> History:
        """Of first rows, which have these contexts."""
        found = History.empty(len(contexts), len(self.varying))
        if self.start is not None and self.order is not None:
            start = contexts[:, self.constant.index(self.start)]
            step = self.schema.codecs[self.order].step
            found.previous[:, self.varying.index(self.order)] = floored(start, step)
        return found

    def after(self, history: History, rows: np.ndarray) -> History:
        return history.after(rows, _MEMORY if self.is_series else 1.0)

    def histories(self, sequences: Sequences, contexts: np.ndarray) -> History:
        found = self.first_history(contexts)
        x, places = sequences.x[:, self.varying], sequences.by_place()
        next(places, None)
        for _, rows in places:
            found.put(rows, self.after(pick(found, rows - 1), x[rows - 1]))
        return found

    def row_table(
        self, rows: np.ndarray, groups: np.ndarray, places: Any, history: History
    ) -> np.ndarray:
        """From some rows' varying columns, and their contexts."""
        if not self.has_history:
            return np.column_stack([rows, groups[:, :-1]])
        steps, left, places = [], [], np.broadcast_to(places, len(rows))
        later = groups[:, -1] - places - 1
        later = np.where(later < 0, 1, later)  # a forecast may pass the length that was foreseen
        if self.is_series:  # whose rows are all alike, but for the first two
            places, later = places.clip(max=2), 0 * later
        if self.has_step and self.order is not None:
            k, step = self.varying.index(self.order), self.schema.codecs[self.order].step
            on_step = lambda x: np.round(x / step) * step if step else x
            steps.append(on_step(rows[:, k] - history.previous[:, k]))
            if self.deadline is not None:
                room = groups[:, self.constant.index(self.deadline)] - history.previous[:, k]
                left = [on_step((room := floored(room, step)) / (later + 1)), room]
        means = np.where(history.known > 0, history.total / history.known.clip(1), np.nan)
        is_label = [isinstance(self.schema.codecs[j], Category) for j in self.varying]
        moves = np.where(is_label, history.changes, history.moved) / (history.known - 1).clip(1)
        moves = np.where(history.known > 1, moves, np.nan)
        context = groups[:, :-1], places, later, *history[:2]
        return np.column_stack([rows, *steps, *context, means, moves, *left])

    def tables(self, sequences: Sequences) -> tuple[np.ndarray, np.ndarray]:
        """Of the groups, and of all the sorted rows, though a childless one is not modelled."""
        groups, rows = self.group_table(sequences), sequences.x[:, self.varying]
        history = self.histories(sequences, contexts := self.contexts(sequences))
        return groups, self.row_table(rows, contexts, sequences.places, history)

    def changed(self, sequences: Sequences) -> np.ndarray:
        """`(n, constant columns)`: the cells that differ from their group's first."""
        return abs(sequences.x[:, self.constant] - self.constants(sequences)) > 0

    def constant_rules(self) -> list[str]:
        names = (self.schema.codecs[j].name for j in self.constant if not self.is_given)
        return [f"{name} never changes within {self.name}" for name in names]


def parse_layout(text: Any) -> Layout:
    fields = json.loads(text)
    return Layout(**fields | {"schema": parse_schema(fields["schema"])})


def floored(x: np.ndarray, step: float) -> np.ndarray:
    return np.floor(x / step + 1e-6) * step if step else x


def derived(name: str, kind: str = NUMBER) -> Number:
    return Number(name, None, kind, float(kind == INTEGER), "native", [-EXACT, EXACT], None, 0)
