"""Fits a frame's groups, their first rows and their later rows, each as any other table is."""

from typing import Any

import jax
from jax import Array

from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._groups.encoding import EncodedGroups
from jaxrfde.tables._groups.layout import parse_layout
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._groups.sequences import MOST_ROWS
from jaxrfde.tables._starting import difference
from jaxrfde.tables._training import Options, fit_encoded

_FEW_GROUPS = 20
_TICKS = 8  # of the progress, for each column


def fit_groups(
    key: Array, encoded: EncodedGroups, options: Options, validation: Any, start: GroupModel | None
) -> GroupModel:
    layout, sequences, groups, rows = encoded
    bounds = options.bounds | {str(layout.group_codecs()[-1].name): [0.0, float(MOST_ROWS)]}
    is_first = rows.x[:, layout.place_column] == 0
    if is_first.all() and layout.is_series:
        raise ValueError("a series needs at least two rows; leave order out")
    if is_first.all():
        raise ValueError(f"no group of {layout.name!r} has two rows; leave group out")
    # So few first rows can't be learned from, and need not be unless the order starts freely.
    is_apart = not layout.is_series and (layout.has_step or is_first.sum() >= _FEW_GROUPS)
    is_first &= is_apart
    parts = [groups, rows.at(is_first) if is_apart else None, rows.at(~is_first)]
    weights, held = [None] * 3, [None] * 3
    if options.weights is not None:
        by_row = options.weights[sequences.rows]
        by_group, by_child = by_row[sequences.starts], by_row[sequences.is_child]
        if (by_row != by_group[sequences.groups]).any() and not layout.is_series:
            raise ValueError(f"weights must be the same for all the rows of a {layout.name!r}")
        weights = [by_group, by_child[is_first], by_child[~is_first]]
    if validation is not None:
        frame = Frame(validation, "validation")
        of_groups, x = layout.tables(read := layout.read(frame, layout.schema.encode(frame)))
        is_own = (read.places == 0) & is_apart
        held = [of_groups, x[read.is_child & is_own], x[read.is_child & ~is_own]]
        held = [table if len(table) else None for table in held]

    models, progress = [], options.progress
    ticks = [_TICKS * part.targets if part else 0 for part in parts]
    # The first rows are few, and so have half the members.
    aims = {}, {"fits": 2}, {"echoes": layout.echoes}
    for i, part in enumerate(parts):
        if part is None:
            models.append(None)
            continue

        def report(done: int, total: int, i: int = i) -> None:
            if progress is not None:
                progress(sum(ticks[:i]) + ticks[i] * done // total, sum(ticks))

        names = [str(codec.name) for codec in part.schema.codecs[: part.targets]]
        ends = {name: pair for name, pair in bounds.items() if name in names}
        aim = options.aim._replace(others=len(layout.schema.codecs) - part.targets + 1, **aims[i])
        earlier = start and (start.groups, start.firsts, start.rows)[i]
        if earlier and difference(earlier, part.schema, part.targets):
            earlier = None  # a column that was constant in a group no longer is, or the like
        of_part = Options(aim, progress and report, ends, weights[i], held[i], earlier)
        models.append(fit_encoded(jax.random.fold_in(key, i), part, of_part))
    return GroupModel(*models, layout=parse_layout(layout.text))
