"""How a model of groups answers the questions about a frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array

from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.keys import Key
from jaxrfde.tables._columns.schema import Unique
from jaxrfde.tables._columns.settings import Settings
from jaxrfde.tables._groups import cells
from jaxrfde.tables._groups.declaring import rules_of_rows
from jaxrfde.tables._groups.drawing import draw_groups
from jaxrfde.tables._groups.encoding import group_names
from jaxrfde.tables._groups.judging import judge_sequences
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._questions.blame import Verdicts
from jaxrfde.tables._questions.drawing import read_where
from jaxrfde.tables._questions.independent import Drawn, Questions, Roles
from jaxrfde.tables._rules import listed_rules
from jaxrfde.tables._uniques import unique_rules


class GroupQuestions(Questions):
    model: GroupModel

    @property
    def settings(self) -> Settings:
        return Questions(self.model.rows).settings

    @property
    def roles(self) -> Roles:
        names = [self.targets[j].name for j in self.model.layout.sorters]
        return Roles(None, self.model.layout.name, names if names[1:] else next(iter(names), None))

    def rules(self) -> list[str]:
        layout, groups = self.model.layout, self.model.groups
        of_groups = [] if groups is None else listed_rules(groups)
        uniques = unique_rules(self.schema.uniques, self.targets, group_names(layout))
        return layout.constant_rules() + of_groups + rules_of_rows(self.model) + uniques

    def log_density(self, frame: Frame) -> np.ndarray:
        sequences = self.model.layout.read(frame, self.schema.encode(frame, is_judged=True))
        return sequences.unsorted(cells.log_density(self.model, sequences))

    def predict(self, frame: Frame, j: int, levels: np.ndarray) -> np.ndarray:
        layout = self.model.layout
        is_told = j in layout.varying and str(self.targets[j].name) in map(str, frame.names)
        x = self.schema.encode(frame, skip=None if is_told or j == layout.order else j)
        sequences = layout.read(frame, x)
        return sequences.unsorted(cells.predict(self.model, sequences, j, levels))

    def fill(
        self, key: Array | None, frame: Frame, x: np.ndarray, is_gap: np.ndarray
    ) -> np.ndarray:
        if not len(x):
            return x
        sequences = self.model.layout.read(frame, x)
        return sequences.unsorted(cells.fill(key, self.model, sequences, is_gap[sequences.rows]))

    def judge(self, frame: Frame) -> Verdicts:
        model, layout = self.model, self.model.layout
        sequences = layout.read(frame, self.schema.encode(frame, is_judged=True))
        return judge_sequences(model, sequences)

    def subject_of(self, *conditions: Any) -> TableModel:
        model = self.model
        if model.groups is None:
            if any(condition is not None for condition in conditions):
                raise ValueError("a series takes no condition; to go on from real rows, use impute")
            return model.rows
        varying = {str(self.targets[j].name) for j in model.layout.varying}
        for name in (name for one in conditions if isinstance(one, Mapping) for name in one):
            if str(name) in varying:
                problem = f"changes within a group of {model.layout.name!r}, so only a function"
                raise ValueError(f"column {name!r} {problem} can set a condition on it")
            if str(name) != model.groups.targets[-1].name:
                self.schema.index(name)
        return model.groups

    def draw(self, key: Array, n: int, where: Any) -> Drawn:
        asked = self.subject_of(where)
        condition = {} if self.model.groups is None else read_where(asked, where)
        return Drawn(*draw_groups(key, self.model, n, condition))

    @property
    def unkept_uniques(self) -> list[Unique]:
        return []

    def is_shared(self, key: Key) -> bool:
        return self.schema.keys.index(key) in self.model.layout.shared_keys
