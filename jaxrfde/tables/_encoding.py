"""A frame, with its kinds, codes and rules worked out, and ready to fit."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._rules.book import Rules
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.holders import Holders
from jaxrfde.tables._columns.inference import Columns, Request, infer_columns
from jaxrfde.tables._columns.schema import Schema
from jaxrfde.tables._naming import key_prints
from jaxrfde.tables._searching import search_rules
from jaxrfde.tables._uniques import declared_uniques, find_uniques, without_uniques


class Encoded(NamedTuple):
    schema: Schema
    x: np.ndarray
    leads: list[np.ndarray | None]  # of each column's zone on UTC
    targets: int
    holders: Holders
    rules: Rules
    keys: np.ndarray  # from `key_prints`

    def at(self, rows: np.ndarray) -> "Encoded":
        leads = [None if lead is None else lead[rows] for lead in self.leads]
        holders = self.holders.at(rows)
        return self._replace(x=self.x[rows], leads=leads, holders=holders, keys=self.keys[rows])


def encode_frame(table: Frame, request: Request, target: Any = None) -> Encoded:
    found = infer_columns(table, request._replace(wanted=(*request.wanted, *_listed(target))))
    keys = key_prints(table, found.holders.keys)
    return encode_columns(found, table.library, request, target, keys)


def encode_columns(
    found: Columns, library: str, request: Request, target: Any, keys: np.ndarray
) -> Encoded:
    order, count = targets_first([codec.name for codec in found.codecs], target)
    schema, leads = found.schema(library, order), [found.leads[j] for j in order]
    x, texts = found.x[:, order], request.rules
    rules = search_rules(schema.codecs, x, found.holders, count, without_uniques(texts))
    if texts is not None:
        uniques = declared_uniques(texts, schema.codecs, x, range(count))
    else:  # a row of a tally stands for several that are alike
        uniques = find_uniques(schema.codecs, x, range(count)) if request.weights is None else []
    schema = dataclasses.replace(schema, uniques=uniques)
    return Encoded(schema, x, leads, count, found.holders, rules, keys)


def by_name(argument: str, values: Any, frame: Frame) -> dict[Hashable, Any]:
    if values is not None and not isinstance(values, Mapping):
        raise TypeError(f"{argument} must be a dict by column name; got {type(values).__name__}")
    for name in values or {}:
        check_name(argument, name, frame)
    return dict(values or {})


def check_name(argument: str, name: Any, frame: Frame) -> None:
    if name not in frame.names or isinstance(name, list):
        raise ValueError(f"{argument} names {name!r}, but the frame's columns are {frame.names}")


def _listed(target: Any) -> list[Any]:
    return [*target] if isinstance(target, list | tuple) else [target]


def targets_first(names: Sequence[Hashable], target: Any) -> tuple[list[int], int]:
    """An order of the modelled columns, and how many are targets."""
    wanted = names if target is None else list(dict.fromkeys(_listed(target)))
    for name in wanted:
        if name not in names:
            raise ValueError(f"target {name!r} is not among the modelled columns, {names}")
    if not wanted:
        raise ValueError("target names no column")
    first = [names.index(name) for name in wanted]
    return first + [j for j in range(len(names)) if j not in first], len(first)
