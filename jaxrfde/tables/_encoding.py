"""A frame, with its kinds, codes and rules worked out, and ready to fit."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._core import checks
from jaxrfde._rules.book import Rules
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.inference import KINDS, Columns, infer_columns
from jaxrfde.tables._columns.schema import AnyCodec, Schema
from jaxrfde.tables._rules import search_rules


class Encoded(NamedTuple):
    schema: Schema
    x: np.ndarray
    leads: list[np.ndarray | None]  # of each column's zone on UTC
    targets: int
    owners: np.ndarray | None  # equal for rows that share a key
    min_count: int
    rules: Rules

    def at(self, rows: np.ndarray) -> "Encoded":
        some = lambda a: None if a is None else a[rows]
        return self._replace(
            x=self.x[rows], leads=[*map(some, self.leads)], owners=some(self.owners)
        )


def encode_frame(
    table: Frame,
    kinds: dict[Hashable, str],
    target: Any,
    bounded: list[Hashable],
    weights: Any,
    min_count: int,
) -> Encoded:
    targets = [*target] if isinstance(target, list | tuple) else [target]
    found = read_columns(table, kinds, targets + bounded, weights, min_count)
    order, count = _targets_first(found.codecs, None if target is None else targets)
    codecs, leads = [found.codecs[j] for j in order], [found.leads[j] for j in order]
    schema = Schema(table.library, codecs, np.argsort(order).tolist(), [], found.keys)
    owners = None if found.owners is None else found.owners.joined
    x, used = found.x[:, order], slice(None) if weights is None else np.asarray(weights) > 0
    rules = search_rules(
        codecs, x[used], None if owners is None else owners[used], count, min_count
    )
    return Encoded(schema, x, leads, count, owners, min_count, rules)


def read_columns(
    table: Frame,
    kinds: dict[Hashable, str],
    wanted: list[Any],
    weights: Any,
    min_count: int,
    group: Hashable = None,
) -> Columns:
    """Their kinds and labels are those of the rows that have weight."""
    for name, kind in kinds.items():
        checks.check_choice(f"the kind of column {name!r}", kind, KINDS)
    weights = np.ones(len(table)) if weights is None else np.asarray(weights, float)
    if not weights.any():
        raise ValueError("weights are all 0" if len(table) else "frame has no rows")
    return infer_columns(table, kinds, wanted, weights, min_count, group)


def by_name(argument: str, values: Any, frame: Frame) -> dict[Hashable, Any]:
    if values is not None and not isinstance(values, Mapping):
        raise TypeError(f"{argument} must be a dict by column name; got {type(values).__name__}")
    for name in values or {}:
        if name not in frame.names:
            raise ValueError(
                f"{argument} names {name!r}, but the frame's columns are {frame.names}"
            )
    return dict(values or {})


def _targets_first(codecs: Sequence[AnyCodec], targets: list[Any] | None) -> tuple[list[int], int]:
    names = [codec.name for codec in codecs]
    wanted = names if targets is None else list(dict.fromkeys(targets))
    for name in wanted:
        if name not in names:
            raise ValueError(f"target {name!r} is not among the modelled columns, {names}")
    if not wanted:
        raise ValueError("target names no column")
    first = [names.index(name) for name in wanted]
    return first + [j for j in range(len(names)) if j not in first], len(first)
