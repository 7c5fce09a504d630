"""How much work a fit does, and the few sizes to which it pads a table."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._columns.inputs import (
    OWN_INPUTS,
    Inputs,
    Spec,
    label_inputs,
    list_inputs,
    number_inputs,
)
from jaxrfde._columns.labels import label_outputs
from jaxrfde._columns.lesson import BLOCK, Sizes
from jaxrfde._core.batches import power_of_two
from jaxrfde._core.programs import array_module
from jaxrfde._fit.plan import padded_columns, padded_rows
from jaxrfde._mixed.kinds import TIME, Kind
from jaxrfde._triangular.batches import BATCH

_PASSES = 25
_BUDGET = 48_000  # steps, over all the members' networks, for up to 10,000 rows
_GUIDE_STEPS = 1600
_LEAST_FILLER_STEPS = 120  # since it starts from no regression
_SMALL, _LARGE = 4096, 20_000  # rows


class Aim(NamedTuple):
    is_discrete: bool  # whether numbers keep their steps, spikes and gaps
    is_smooth: bool
    effort: float
    fillers_alone: bool = False  # such a model has no density, and only answers about cells


class Group(NamedTuple):
    """Columns whose heads have one shape, so that they can be stacked."""

    columns: tuple[int, ...]
    shape: int | str  # the outputs of a category's head, or the kind of number
    is_target: bool


class Plan(NamedTuple):
    """It depends only on the table's shape and kinds and on the settings, so models stack."""

    kinds: tuple[Kind, ...]
    targets: int  # the first so many columns
    is_discrete: bool
    is_smooth: bool
    members: int
    sizes: Sizes
    rows: int  # padded or thinned
    step_scale: float  # of the steps that the rows ask for
    most_steps: float  # for each network
    filler_folds: int  # 0 for no fillers

    @property
    def has_fillers(self) -> bool:
        return self.filler_folds > 0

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

    def steps(self, n: Any, is_filler: bool) -> Any:
        """For a network that learns from n observations."""
        wanted = _wanted_steps(array_module(), n, self.targets) * self.step_scale
        steps = wanted.clip(max=self.most_steps)
        if is_filler:
            steps = (max(1, 2 / self.filler_folds) * steps).clip(min=_LEAST_FILLER_STEPS)
        return _whole(steps)

    @property
    def guide_steps(self) -> Any:
        return _whole(np.float64(_GUIDE_STEPS * self.step_scale * (1 + self.sizes.refits)))

    def inputs(self, dtype: np.dtype) -> Inputs:
        """All that a column might read, and then silent ones."""
        specs = _specs(self.kinds)
        count = sum(map(len, specs))
        specs[-1] += [Spec(0, 0, gain=0)] * (power_of_two(max(count, self.sizes.inputs)) - count)
        return list_inputs(specs, dtype)


def make_plan(kinds: tuple[Kind, ...], targets: int, aim: Aim, n: int, room: int) -> Plan:
    """A small table gets many members. A lone target gets one, with more networks and trees."""
    is_discrete, is_smooth, effort, fillers_alone = aim
    root, is_lone = math.sqrt(effort), targets == 1 and not fillers_alone
    count = sum(map(len, _specs(kinds))) + OWN_INPUTS
    most = max(
        128 + 128 * is_lone, 32 + max(kind if isinstance(kind, int) else 0 for kind in kinds)
    )
    inputs = next(size for size in (64, 128, 192, 256, 512, 1088) if size >= min(count, most))
    most_rows = 2**25 * root / max(inputs, 4 * len(kinds), 256)
    rows = min(padded_rows(room), max(1, round(most_rows / BLOCK)) * BLOCK)

    budget = _BUDGET * effort * max(1, min(n, rows) / 10_000) ** 0.5 / targets
    least = 1 if is_lone else max(1, round(2 * root))
    most_steps = min(max(budget / least, 150 * min(1, root)), 5000 * root)
    steps = min(float(_wanted_steps(np, n, targets)) * min(1, root), most_steps)
    members = 1 if is_lone else max(least, round(min(budget / steps, 8 * root)))
    members *= not fillers_alone
    sizes = Sizes(
        inputs=inputs,
        width=32 if effort < 2 else 48,
        lengths=(1.0,),
        networks=1,
        guides=0,
        refits=False,
        layers=0 if is_smooth else power_of_two(round(128 * root)),
        depth=5 if n <= _SMALL else 6,
        tree_rows=min(rows, power_of_two(room, BLOCK), 2**15),
    )
    sizes = _for_lone_target(sizes, n, root, len(kinds) > 1) if is_lone else sizes
    # On few rows, one network is noisy, and the rows that it holds out are missed.
    filler_folds = max(1, round(4 * root)) if n <= _SMALL else 1
    return Plan(
        kinds,
        targets,
        is_discrete,
        is_smooth,
        members,
        sizes,
        rows,
        min(1, root),
        most_steps,
        filler_folds if is_discrete and not is_lone else 0,
    )


def _for_lone_target(sizes: Sizes, n: int, root: float, has_given: bool) -> Sizes:
    """Networks train for different lengths, since a simple target is soon overfitted.

    On a large table they learn the mean unaided, and the time of a guide goes to more of them.
    """
    is_large = n > _LARGE
    networks = max(1, round((4 if is_large else 2) * root))
    guides = max(2, round((8 if n <= _SMALL else 4) * min(1, root))) * (has_given and not is_large)
    return sizes._replace(
        width=64 if is_large else sizes.width,
        lengths=(1.5,) * networks + (0.4, 0.1)
        if is_large
        else (1.0,) * max(1, networks - 1) + (0.4, 0.15, 0.06),
        networks=networks,
        guides=guides,
        refits=has_given and n <= _SMALL,
        layers=2 * sizes.layers,
        depth=sizes.depth if n <= _SMALL else 8,
    )


def _wanted_steps(numpy: Any, n: Any, targets: int) -> Any:
    """More for few columns, which support finer detail."""
    return numpy.maximum(numpy.clip(n / 2, 150, max(150, 2000 / targets)), _PASSES * n / BATCH)


def _whole(steps: Any) -> Any:
    return steps.round().astype(np.int32).clip(min=1)


def _specs(kinds: tuple[Kind, ...]) -> list[list[Spec]]:
    ramps = 6 if len(kinds) <= 64 else 0
    return [
        label_inputs(kind) if isinstance(kind, int) else number_inputs(ramps, kind == TIME)
        for kind in kinds
    ]
