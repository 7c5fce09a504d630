"""How much work a fit does, and the few sizes to which it pads a table."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._columns.conditional import OWN_INPUTS
from jaxrfde._columns.inputs import Inputs, Spec, label_inputs, list_inputs, number_inputs
from jaxrfde._columns.labels import label_outputs
from jaxrfde._columns.lesson import BLOCK, Sizes
from jaxrfde._core.batches import power_of_two
from jaxrfde._core.programs import array_module
from jaxrfde._fit.plan import padded_columns, padded_rows
from jaxrfde._mixed.kinds import TIME, Kind
from jaxrfde._triangular.batches import BATCH

GUIDES, GSTEPS = 0, 1
FILL, INPUTS = 2, 128
ARD, ARDMIN = 8, 0.02
WIDTH, MEMBERS, BAG, LAYERS, STEPS, RAMPS, ORDER, DEPTH = 32, 4, 1, 128, 1.0, 6, 0, 6


class Group(NamedTuple):
    """Columns whose heads have one shape, so that they can be stacked."""

    columns: tuple[int, ...]
    shape: int | str  # the outputs of a category's head, or the kind of number
    is_target: bool


class Plan(NamedTuple):
    """It depends only on the table's shape, its kinds and the settings, so models can be stacked."""

    kinds: tuple[Kind, ...]
    targets: int  # the first so many columns
    is_discrete: bool  # whether numbers keep their steps, spikes and gaps
    is_smooth: bool
    members: int
    sizes: Sizes
    rows: int  # padded or thinned
    step_scale: float

    @property
    def columns(self) -> int:
        """Padded."""
        return padded_columns(len(self.kinds))

    @property
    def groups(self) -> list[Group]:
        found: dict[tuple[int | str, bool], list[int]] = {}
        for j, kind in enumerate(self.kinds):
            shape = (
                label_outputs(kind) if isinstance(kind, int) else TIME if kind == TIME else "number"
            )
            found.setdefault((shape, j < self.targets), []).append(j)
        return [Group(tuple(columns), *shared) for shared, columns in found.items()]

    @property
    def has_fillers(self) -> bool:
        return self.is_discrete and self.targets > 1 and FILL > 0

    def steps(self, n: Any, is_filler: bool) -> Any:
        """For a network that learns from n observations."""
        steps = (
            array_module().clip(25 * n / BATCH, 150, 2000)
            * self.step_scale
            * (FILL if is_filler else 1)
        )
        return steps.round().astype(np.int32).clip(min=1)

    def guide_steps(self, n: Any) -> Any:
        steps = array_module().clip(60 * n / BATCH, 800, 3000) * self.step_scale * GSTEPS
        return steps.round().astype(np.int32).clip(min=1)

    def inputs(self, dtype: np.dtype) -> Inputs:
        """All that a column might read, and then silent ones."""
        specs = _specs(self.kinds)
        count = sum(map(len, specs))
        specs[-1] += [Spec(0, 0, gain=0)] * (power_of_two(max(count, self.sizes.inputs)) - count)
        return list_inputs(specs, dtype)


def make_plan(
    kinds: tuple[Kind, ...],
    targets: int,
    is_discrete: bool,
    is_smooth: bool,
    n: int,
    room: int,
    effort: float,
) -> Plan:
    root = math.sqrt(effort)
    count = sum(map(len, _specs(kinds))) + OWN_INPUTS
    most = max(INPUTS, 32 + max(kind if isinstance(kind, int) else 0 for kind in kinds))
    inputs = next(size for size in (64, 128, 192, 256, 512, 1088) if size >= min(count, most))
    rows = min(
        padded_rows(room),
        max(BLOCK, round(2**25 / max(inputs, len(kinds) * 4, 256) * root / BLOCK) * BLOCK),
    )
    sizes = Sizes(
        inputs=inputs,
        width=WIDTH,
        networks=BAG,
        guides=GUIDES,
        layers=0 if is_smooth else LAYERS,
        depth=DEPTH,
        tree_rows=min(rows, power_of_two(room, BLOCK), 2**15),
    )
    return Plan(kinds, targets, is_discrete, is_smooth, MEMBERS, sizes, rows, STEPS * min(1, root))


def _specs(kinds: tuple[Kind, ...]) -> list[list[Spec]]:
    ramps = RAMPS if len(kinds) <= 64 else 0
    return [
        label_inputs(kind) if isinstance(kind, int) else number_inputs(ramps, kind == TIME)
        for kind in kinds
    ]
