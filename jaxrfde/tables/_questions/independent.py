"""The questions about a frame, and how a model of independent rows answers them."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.keys import Key
from jaxrfde.tables._columns.schema import AnyCodec, Schema, Unique
from jaxrfde.tables._columns.settings import UNKNOWN, Settings
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._questions import cells, digits, drawing
from jaxrfde.tables._questions.blame import Verdicts, judge_by_model
from jaxrfde.tables._rules import listed_rules
from jaxrfde.tables._uniques import unique_rules


class Drawn(NamedTuple):
    columns: list[np.ndarray]  # plain arrays, in the model's order
    lengths: np.ndarray  # of each group; 1 for a row on its own, and 0 for a childless group

    @property
    def sizes(self) -> np.ndarray:
        """How many rows each group takes."""
        return np.maximum(self.lengths, 1)


class Roles(NamedTuple):
    """The names that a fit was given."""

    target: list[Hashable] | None = None
    group: Hashable = None
    order: Any = None  # a name, or a list of several


@dataclasses.dataclass(frozen=True)
class Questions:
    """Another kind of model overrides them. Cells are float64 codes, in the frame's row order."""

    model: Any

    @property
    def schema(self) -> Schema:
        return self.model.schema

    @property
    def targets(self) -> list[AnyCodec]:
        return self.model.targets

    @property
    def settings(self) -> Settings:
        """Those of its fit, or `UNKNOWN` if the model was saved without them."""
        return self.schema.settings or UNKNOWN

    @property
    def roles(self) -> Roles:
        has_given = len(self.targets) < len(self.schema.codecs)
        return Roles([codec.name for codec in self.targets] if has_given else None)

    def rules(self) -> list[str]:
        return listed_rules(self.model) + unique_rules(self.schema.uniques, self.schema.codecs)

    def log_density(self, frame: Frame) -> np.ndarray:
        return cells.log_density(self.model, self.schema.encode(frame, is_judged=True))

    def predict(self, frame: Frame, j: int, levels: np.ndarray) -> np.ndarray:
        return cells.predict(self.model, self.schema.encode(frame, skip=j), j, levels)

    def fill(
        self, key: Array | None, frame: Frame, x: np.ndarray, is_gap: np.ndarray
    ) -> np.ndarray:
        return cells.fill(key, self.model, x, is_gap)

    def judge(self, frame: Frame) -> Verdicts:
        return judge_by_model(self.model, self.schema.encode(frame, is_judged=True))

    def subject_of(self, *conditions: Any) -> TableModel:
        """The table model that these are conditions on."""
        return self.model

    def draw(self, key: Array, n: int, where: Any) -> Drawn:
        condition = drawing.read_where(self.model, where)
        x, rng = drawing.draw_rows(key, self.model, n, condition), digits.host_rng(key).spawn(1)[0]
        return Drawn(drawing.as_columns(self.model, x, condition, rng), np.ones(n, int))

    @property
    def unkept_uniques(self) -> list[Unique]:
        """Those that `draw` leaves to its caller."""
        return self.schema.uniques

    def is_shared(self, key: Key) -> bool:
        """Whether all the rows of a group have one value of it."""
        return False
