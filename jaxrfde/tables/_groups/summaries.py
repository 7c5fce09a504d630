"""One row for each group, by which groups are compared."""

import dataclasses
from collections.abc import Hashable

import numpy as np

from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._groups.layout import Layout, derived
from jaxrfde.tables._groups.sequences import Sequences

_STRETCH = 8  # rows of a series, that are compared as a group would be


def summary_codecs(layout: Layout) -> list[tuple[Hashable, AnyCodec]]:
    """Each with the name of the column that it measures."""
    codecs, named = layout.schema.codecs, lambda codec, how: f"{codec.name}, {how}"
    at = lambda codec, how: (codec.name, dataclasses.replace(codec, literal=named(codec, how)))
    length = layout.group_codecs()[-1]
    return [
        (codecs[layout.sorters[0]].name if layout.is_series else layout.name, length),
        *((codecs[j].name, codecs[j]) for j in layout.constant),
        *(at(codecs[j], how) for how in ("first", "last") for j in layout.varying),
        *((codec.name, derived(named(codec, "mean change"))) for codec in codecs),
    ]


def summarise(layout: Layout, sequences: Sequences) -> np.ndarray:
    """A label changes by 1 or by 0."""
    if layout.is_series:
        sequences = Sequences.of(sequences.x, np.arange(len(sequences.x)) // _STRETCH, [])
    x, starts = sequences.x, sequences.starts
    moves = abs(np.diff(x, axis=0, prepend=np.nan))
    moves[starts] = np.nan
    is_label = [isinstance(codec, Category) for codec in layout.schema.codecs]
    moves = np.where(is_label, np.sign(moves), moves)
    total = np.add.reduceat(np.nan_to_num(moves), starts)
    count = np.add.reduceat(1 * ~np.isnan(moves), starts)
    ends = x[layout.cells_of(starts)], x[layout.cells_of(sequences.lasts)]
    means = np.where(count > 0, total / count.clip(1), np.nan)
    return np.column_stack([sequences.lengths, layout.group_table(sequences)[:, :-1], *ends, means])
