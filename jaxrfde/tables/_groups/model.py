"""The model of rows that come in sequences: up to three models of tables, and their layout."""

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn, Self

import jax
import numpy as np

from jaxrfde._core.centring import Centring
from jaxrfde._core.model import Model
from jaxrfde._core.pytree import pytree, saved_as, static
from jaxrfde.tables._columns.schema import AnyCodec, Schema
from jaxrfde.tables._groups.layout import Layout, parse_layout
from jaxrfde.tables._model import TableModel


class OfFrames(Model):
    """A model that the functions of arrays refuse."""

    def _refuse_arrays(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "the model is of groups or of tables, which only jaxrfde.tables can ask about"
        )

    _check_given = _log_prob = _sample = _refuse_arrays
    _bounds = property(_refuse_arrays)  # pyright: ignore[reportIncompatibleMethodOverride]


@saved_as("groups", "groups firsts rows layout")
@pytree
class GroupModel(OfFrames):
    groups: TableModel | None  # None for one series, and where other tables supply them
    firsts: TableModel | None  # of the same table as the later rows, which otherwise serve
    rows: TableModel
    layout: Layout = static()

    def at(self, place: int) -> TableModel:
        return self.rows if place or self.firsts is None else self.firsts

    def by_place(self, table: np.ndarray, f: Callable[[TableModel, np.ndarray], Any]) -> Any:
        """`f(model, indices)` for the first rows of a table and for its others, joined."""
        if self.firsts is None:
            return f(self.rows, np.arange(len(table)))
        is_later = table[:, self.layout.place_column] > 0
        parts = np.flatnonzero(~is_later), np.flatnonzero(is_later)
        found = [f(self.at(k), rows) for k, rows in enumerate(parts) if len(rows)]
        found = found or [f(self.rows, parts[1])]
        return jax.tree.map(lambda *a: np.concatenate(a)[np.argsort(np.hstack(parts))], *found)

    @property
    def schema(self) -> Schema:
        return self.layout.schema

    @property
    def targets(self) -> list[AnyCodec]:
        return self.schema.codecs

    @property
    def _centring(self) -> Centring:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.rows._centring

    def _before_saving(self) -> Self:
        return dataclasses.replace(self, layout=self.layout.text)

    def _after_loading(self) -> Self:
        return dataclasses.replace(self, layout=parse_layout(self.layout))
