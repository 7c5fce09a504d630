"""Fits a frame's table of groups, and its table of rows, each as any other table is."""

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains.model import Ensemble, with_groups
from jaxrfde._chains.plan import Aim
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._groups.encoding import EncodedGroups
from jaxrfde.tables._groups.layout import MOST_ROWS
from jaxrfde.tables._training import Progress, fit_encoded

_TICKS = 8  # of the progress, for each column


def fit_groups(
    key: Array,
    encoded: EncodedGroups,
    bounds: dict[Hashable, Any],
    weights: Any,
    validation: Any,
    effort: float,
    progress: Progress | None,
) -> Ensemble:
    layout, sequences, *parts = encoded
    for name in bounds:
        layout.schema.index(name)
    bounds = bounds | {layout.group_codecs()[-1].name: (0, MOST_ROWS)}
    all_weights, all_held = [None, None], [None, None]
    if weights is not None:
        own = np.asarray(weights)[sequences.rows]
        if (own != own[sequences.starts][sequences.groups]).any():
            raise ValueError(f"weights must be the same for all the rows of a {layout.name!r}")
        all_weights = [own[sequences.starts], own[sequences.is_child]]
    if validation is not None:
        frame = Frame(validation, "validation")
        groups, rows = layout.tables(held := layout.read(frame, layout.schema.encode(frame)))
        all_held = [groups, rows[held.is_child]]

    models, d = [], sum(part.targets for part in parts)
    for i, (part, own, held) in enumerate(zip(parts, all_weights, all_held, strict=True)):
        # Each fit takes its columns' share of the progress.
        before, size = i * parts[0].targets, part.targets
        report = progress and (
            lambda done, total, before=before, size=size: progress(
                _TICKS * before + _TICKS * size * done // total, _TICKS * d
            )
        )
        names = [codec.name for codec in part.schema.codecs[:size]]
        ends = {name: pair for name, pair in bounds.items() if name in names}
        aim = Aim(True, False, effort, others=d - size)
        models.append(fit_encoded(jax.random.fold_in(key, i), part, ends, own, held, aim, report))
    return with_groups(models[1], models[0], layout.to_json())
