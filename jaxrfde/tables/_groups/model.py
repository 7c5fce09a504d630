"""The parts of a model of groups."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrfde._chains.model import grouping_of
from jaxrfde.tables._columns.schema import AnyCodec, Schema, TableModel, open_table, parse_schema
from jaxrfde.tables._columns.settings import UNKNOWN, Settings
from jaxrfde.tables._groups.layout import Layout


class GroupModel(NamedTuple):
    layout: Layout
    groups: TableModel
    firsts: TableModel  # of the same table as the later rows, but with no history
    rows: TableModel

    def at(self, place: int) -> TableModel:
        return self.rows if place else self.firsts

    def by_place(self, table: np.ndarray, f: Callable[[TableModel, np.ndarray], Any]) -> Any:
        """`f(model, indices)` for the first rows of a table and for its others, joined."""
        is_later = table[:, self.layout.place_column] > 0
        parts = [np.flatnonzero(is_later == own) for own in (False, True)]
        found = [f(self.at(k), rows) for k, rows in enumerate(parts) if len(rows) or k]
        return jax.tree.map(lambda *own: np.concatenate(own)[np.argsort(np.hstack(parts))], *found)

    @property
    def schema(self) -> Schema:
        return self.layout.schema

    @property
    def targets(self) -> list[AnyCodec]:
        return self.schema.codecs


def settings_of(model: TableModel | GroupModel) -> Settings:
    """Those of its fit, or `UNKNOWN` if an earlier version made it."""
    return (model.rows if isinstance(model, GroupModel) else model).schema.settings or UNKNOWN


def open_model(model: Any) -> TableModel | GroupModel:
    rows = open_table(model)
    if (grouping := grouping_of(model)) is None:
        return rows
    fields = json.loads(grouping[1])
    layout = Layout(**fields | {"schema": parse_schema(fields["schema"])})
    groups, firsts = map(open_table, grouping[0])
    return GroupModel(layout, groups, firsts, rows)
