"""How a model of groups answers the questions about a frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array

from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.keys import Key
from jaxrfde.tables._columns.settings import Settings
from jaxrfde.tables._groups import cells
from jaxrfde.tables._groups.drawing import draw_groups
from jaxrfde.tables._groups.judging import join_verdicts
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._questions.blame import Verdicts, judge_by_model
from jaxrfde.tables._questions.conditions import Condition
from jaxrfde.tables._questions.independent import Drawn, Questions, Roles


class GroupQuestions(Questions):
    model: GroupModel

    @property
    def settings(self) -> Settings:
        return Questions(self.model.rows).settings

    @property
    def roles(self) -> Roles:
        j = self.model.layout.order
        return Roles(None, self.model.layout.name, None if j is None else self.targets[j].name)

    def rules(self) -> list[str]:
        groups, rows = Questions(self.model.groups), Questions(self.model.rows)
        return self.model.layout.constant_rules() + groups.rules() + rows.rules()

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
        groups, rows = layout.tables(sequences)
        rows = rows[sequences.is_child]
        of_rows = model.by_place(rows, lambda part, at: judge_by_model(part, rows[at]))
        of_groups = judge_by_model(model.groups, groups)
        assert model.rows.chains.calibration is not None
        least_p = 1 / (float(model.rows.chains.calibration.rows) + 1)
        return join_verdicts(layout, sequences, of_groups, of_rows, least_p)

    def subject_of(self, *conditions: Any) -> TableModel:
        model = self.model
        varying = {str(self.targets[j].name) for j in model.layout.varying}
        for name in (name for one in conditions if isinstance(one, Mapping) for name in one):
            if str(name) in varying:
                problem = f"changes within a group of {model.layout.name!r}, so only a function"
                raise ValueError(f"column {name!r} {problem} can set a condition on it")
            if str(name) != model.groups.targets[-1].name:
                self.schema.index(name)
        return model.groups

    def draw(self, key: Array, n: int, condition: Condition) -> Drawn:
        return Drawn(*draw_groups(key, self.model, n, condition))

    def is_shared(self, key: Key) -> bool:
        return self.schema.keys.index(key) in self.model.layout.shared_keys
