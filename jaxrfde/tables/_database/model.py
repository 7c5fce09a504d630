"""The model of a database: for each table that is made up, one or two models of sequences."""

import dataclasses
from typing import Self

from jaxrfde._core.centring import Centring
from jaxrfde._core.pytree import pytree, saved_as, static
from jaxrfde.tables._database.plan import Plan, parse_plan
from jaxrfde.tables._groups.model import GroupModel, OfFrames


@saved_as("database", "stages plan")
@pytree
class DatabaseModel(OfFrames):
    # A table that chooses kept rows draws those first, and then its other cells, given theirs.
    stages: tuple[tuple[GroupModel, ...], ...]
    plan: Plan = static()

    def stages_of(self, table: str) -> tuple[GroupModel, ...]:
        return self.stages[[node.name for node in self.plan.nodes].index(table)]

    @property
    def _centring(self) -> Centring:  # pyright: ignore[reportIncompatibleVariableOverride]
        return next(stage for stages in self.stages for stage in stages)._centring

    def _before_saving(self) -> Self:
        return dataclasses.replace(self, plan=self.plan.text)

    def _after_loading(self) -> Self:
        return dataclasses.replace(self, plan=parse_plan(self.plan))
