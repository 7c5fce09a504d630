"""How much work a fit does, and the few sizes to which it pads a table."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._chains.kinds import TIME, Kind
from jaxrfde._chains.rows import FitRows
from jaxrfde._conditional.batches import BATCH
from jaxrfde._conditional.inputs import BASE_INPUTS, FEATURES, Spec, label_inputs, number_inputs
from jaxrfde._conditional.labels import MOST_BUCKETS, label_outputs, label_room
from jaxrfde._conditional.task import Sizes
from jaxrfde._core import checks
from jaxrfde._core.arrays import numpy_of
from jaxrfde._core.batches import power_of_two
from jaxrfde._data.prepare import ROOM_FOR_COUNTS

LEAST_ROWS = 2048  # to which a table is padded
_PASSES = 25
_BUDGET = 48_000  # steps, over all the members' networks, for up to 10,000 rows
_GROWTH, _MOST_GROWTH = 0.25, 4  # of the steps, as a power of the rows that are past the sample
_MEAN_STEPS = 1600
_SMALL, _LARGE, _HUGE = 4096, 20_000, 2**17  # rows


class Aim(NamedTuple):
    is_discrete: bool  # whether numbers keep their steps, spikes and gaps
    is_smooth: bool
    effort: float
    fits: int = 1  # that share the members of one
    others: int = 0  # columns of another fit, which share the steps of this one
    echoes: tuple[tuple[int, ...], ...] = ()  # for each modelled column, given ones that it repeats


class Across(NamedTuple):
    """The sizes of the boosted layers across columns."""

    layers: int  # at most
    depth: int
    rows: int


class Plan(NamedTuple):
    """It depends only on the table's shape and kinds and on the settings, so models stack."""

    kinds: tuple[Kind, ...]
    targets: int  # the first so many columns
    is_discrete: bool
    is_smooth: bool
    members: int
    sizes: Sizes
    across: Across
    rows: int  # padded or thinned
    step_scale: float  # of the steps that the rows ask for
    most_steps: float  # for each network
    echoes: tuple[tuple[int, ...], ...]
    chunks: int  # of so many rows, into which a larger table is dealt
    has_sides: bool
    times: tuple[int, ...]  # those that are backtested

    @property
    def scratch(self) -> int:
        """About how many numbers a conditional needs while it trains."""
        chunk = 2 * FEATURES * len(self.kinds) * (self.chunks > 1)
        return self.rows * (3 * self.sizes.inputs + 512 + chunk) * len(self.sizes.lengths)

    @property
    def columns(self) -> int:
        return padded_columns(len(self.kinds))

    @property
    def clusters(self) -> int:
        """That may have lines of their own. On a narrow table, the networks need no such help."""
        return 16 if 16 < self.columns <= 128 else 1

    @property
    def groups(self) -> list[list[int]]:
        """Columns that can be stacked: their heads have one shape, and all or none are given."""
        found: dict[tuple[int | bool, bool], list[int]] = {}
        for j, kind in enumerate(self.kinds):
            shape = (
                label_outputs(kind) + label_room(kind) if isinstance(kind, int) else kind == TIME
            )
            found.setdefault((shape, j < self.targets), []).append(j)
        # Times last, since they share the programs of numbers.
        return [found[shape] for shape in sorted(found, key=lambda shape: shape[0] is True)]

    def steps(self, n: Any, has_parents: Any) -> Any:
        """For a network that learns from n observations. A column alone is soon learned."""
        wanted = _wanted_steps(n / (1 + self.has_sides), self.targets) * self.step_scale
        return (wanted.clip(max=self.most_steps) / (4 - 3 * has_parents)).clip(1).astype(np.int32)


def side_held_by(member: Any) -> Any:
    """If a table's rows have sides. The two members whose orders are reversed hold out the same."""
    return member // 2 % 2


def make_plan(data: FitRows, kinds: tuple[Kind, ...], aim: Aim) -> Plan:
    """A small table gets many members. A lone target gets one, with more networks and trees."""
    n, targets, root = len(data.x), data.centrings[0].d, math.sqrt(aim.effort)
    room, is_lone = max(n, ROOM_FOR_COUNTS * data.has_weights), targets == 1
    count = sum(map(len, input_specs(kinds))) + BASE_INPUTS
    labels = max(min(kind, MOST_BUCKETS) if isinstance(kind, int) else 0 for kind in kinds)
    most = min(count, max(128 + 128 * is_lone, 32 + labels))
    inputs = next(size for size in (64, 96, 128, 192, 256, 512, 1088) if size >= most)
    most_rows = 2**25 * root / max(inputs, 4 * len(kinds), 256)
    rows = min(padded_rows(room), max(1, round(most_rows / LEAST_ROWS)) * LEAST_ROWS)
    chunks, growth = -(-n // rows), min(max(1, n / rows) ** _GROWTH, _MOST_GROWTH)

    budget = _BUDGET * aim.effort * max(1, min(n, rows) / 10_000) ** 0.5 / (targets + aim.others)
    least = 1 if is_lone else 2  # so that any two columns come in both orders
    most_steps = min(max(budget / max(least, 2 * root), 150 * min(1, root)), 5000 * root)
    steps = min(float(_wanted_steps(n, targets)) * min(1, root), most_steps)
    members = 1 if is_lone else max(least, round(min(budget / steps, 8 * root) / aim.fits))
    if data.sides is not None:  # pairs for each side; more than one found odd cells no better
        members = 4 * max(1, round(members / 8))
    has_across = not (aim.is_discrete or aim.is_smooth or is_lone)
    sizes = Sizes(
        inputs=inputs,
        width=64 if n > _HUGE else 32 if aim.effort < 2 else 48,
        layers=0 if aim.is_smooth else power_of_two(round(128 * root)) * (1 + has_across),
        depth=5 if n <= _SMALL else 6,
        tree_rows=min(rows, _snug_rows(room), 2**15),
        forgets=aim.is_discrete and not is_lone and n <= 2 * _SMALL,
    )
    sizes = _for_lone_target(sizes, n, root, len(kinds) > 1) if is_lone else sizes
    chunks = 1 if sizes.mean_folds else chunks  # whose predictions only surveyed rows can be given
    sizes = sizes._replace(chunk_steps=-(-n // (chunks * BATCH))) if chunks > 1 else sizes
    across = Across(
        layers=has_across * max(1, round(400 * root * min(1, 32 / padded_columns(targets)))),
        depth=6 if n <= _SMALL else 8,
        rows=min(rows, _snug_rows(room), 2**16),
    )
    schedule = min(1, root) * growth, most_steps * growth
    # Groups forecast from their own history, and a table that is screened meets no later rows.
    is_tested = not aim.others and data.sides is None
    times = tuple(j for j, kind in enumerate(kinds) if kind == TIME and is_tested)
    rest = aim.echoes, chunks, data.sides is not None, times
    return Plan(kinds, targets, *aim[:2], members, sizes, across, rows, *schedule, *rest)


def _for_lone_target(sizes: Sizes, n: int, root: float, has_given: bool) -> Sizes:
    """Networks train for different lengths, since a simple target is soon overfitted.

    On a large table they learn the mean unaided, and the time of its folds goes to more of them.
    """
    is_large, refits = n > _LARGE, has_given and n <= _SMALL
    networks = max(1, round((4 if is_large else 2) * root))
    folds = max(2, round((8 if n <= _SMALL else 4) * min(1, root)))
    longest = (1.5,) * networks if is_large else (1.0,) * max(1, networks - 1)
    return sizes._replace(
        width=64 if is_large else sizes.width,
        lengths=longest + ((0.4, 0.1) if is_large else (0.4, 0.15, 0.06)),
        networks=networks,
        mean_folds=folds * (has_given and not is_large),
        mean_steps=round(_MEAN_STEPS * min(1, root) * (1 + refits)),
        refits=refits,
        layers=2 * sizes.layers,
        depth=sizes.depth if n <= _SMALL else 8,
    )


def _wanted_steps(n: Any, targets: int) -> Any:
    """More for few columns, which support finer detail."""
    numpy = numpy_of(n)
    return numpy.maximum(numpy.clip(n / 2, 150, max(150, 2000 / targets)), _PASSES * n / BATCH)


def input_specs(kinds: tuple[Kind, ...]) -> list[list[Spec]]:
    """For each column, all that another might read of it."""
    ramps = 6 if len(kinds) <= 64 else 0
    return [
        label_inputs(kind) if isinstance(kind, int) else number_inputs(ramps, kind == TIME)
        for kind in kinds
    ]


def padded_columns(d: int) -> int:
    return power_of_two(d, 8) if d <= 64 else -(-d // 32) * 32


def padded_rows(n: int) -> int:
    """Padding costs the networks nothing, so these sizes can be a factor of four apart."""
    return LEAST_ROWS * 4 ** math.ceil(math.log2(power_of_two(n, LEAST_ROWS) / LEAST_ROWS) / 2)


def _snug_rows(n: int) -> int:
    """For trees, whose time grows with their padding."""
    size = power_of_two(n, LEAST_ROWS)
    return size * 3 // 4 if 2 * LEAST_ROWS < n <= size * 3 // 4 else size


def check_effort(effort: Any) -> float:
    if checks.is_traced(effort):
        raise TypeError("effort fixes shapes, so it must be a Python number, not traced")
    checks.traceable_float("effort", effort, "between 0.01 and 100", lambda v: 0.0099 < v <= 100)
    return float(effort)
