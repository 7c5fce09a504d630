"""Fits a frame's groups, their first rows and their later rows, each as any other table is."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains.plan import Aim
from jaxrfde._core.progress import Progress
from jaxrfde.tables._bounds import Bounds
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._groups.encoding import EncodedGroups
from jaxrfde.tables._groups.layout import parse_layout
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._groups.sequences import MOST_ROWS
from jaxrfde.tables._starting import difference
from jaxrfde.tables._training import fit_encoded

_TICKS = 8  # of the progress, for each column


def fit_groups(
    key: Array,
    encoded: EncodedGroups,
    bounds: Bounds,
    weights: Any,
    validation: Any,
    effort: float,
    progress: Progress | None,
    start: GroupModel | None,
) -> GroupModel:
    layout, sequences, groups, rows = encoded
    bounds = bounds | {str(layout.group_codecs()[-1].name): [0.0, float(MOST_ROWS)]}
    is_first = rows.x[:, layout.place_column] == 0
    if is_first.all():
        raise ValueError(f"no group of {layout.name!r} has two rows; leave group out")
    parts = [groups, rows.at(is_first), rows.at(~is_first)]
    all_weights = [None] * 3
    all_held = [None] * 3
    if weights is not None:
        by_row = np.asarray(weights)[sequences.rows]
        if (by_row != by_row[sequences.starts][sequences.groups]).any():
            raise ValueError(f"weights must be the same for all the rows of a {layout.name!r}")
        all_weights = [
            by_row[sequences.starts],
            *(by_row[sequences.is_child][at] for at in (is_first, ~is_first)),
        ]
    if validation is not None:
        frame = Frame(validation, "validation")
        of_groups, x = layout.tables(held := layout.read(frame, layout.schema.encode(frame)))
        all_held = [of_groups, x[held.is_child & (held.places == 0)], x[held.places > 0]]
        all_held = [table if len(table) else None for table in all_held]

    models, sizes = [], [part.targets for part in parts]
    # The first rows are few, and so have half the members.
    aims: Any = {}, {"fits": 2}, {"echoes": layout.echoes}
    for i, (part, part_weights, held) in enumerate(zip(parts, all_weights, all_held, strict=True)):

        def report(done: int, total: int, i: int = i) -> None:
            if progress is not None:
                progress(
                    _TICKS * sum(sizes[:i]) + _TICKS * sizes[i] * done // total, _TICKS * sum(sizes)
                )

        names = [str(codec.name) for codec in part.schema.codecs[: sizes[i]]]
        ends = {name: pair for name, pair in bounds.items() if name in names}
        aim = Aim(True, False, effort, others=len(layout.schema.codecs) - sizes[i] + 1, **aims[i])
        own_key = jax.random.fold_in(key, i)
        earlier = start and (start.groups, start.firsts, start.rows)[i]
        if earlier and difference(earlier, part.schema, part.targets):
            earlier = None  # a column that was constant in a group no longer is, or the like
        settings = ends, part_weights, held, aim, progress and report, earlier
        models.append(fit_encoded(own_key, part, *settings))
    return GroupModel(*models, layout=parse_layout(layout.text))
