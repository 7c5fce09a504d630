"""Matches a frame's columns and labels to those of the earlier model that a fit goes on from."""

import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._chains.earlier import Earlier, earlier_of, same_codes
from jaxrfde._chains.model import check_start
from jaxrfde._conditional.carrying import UNKNOWN
from jaxrfde.tables._columns.frames import Cells, Frame
from jaxrfde.tables._columns.inference import IGNORE
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import Schema, TableModel
from jaxrfde.tables._groups.model import GroupModel, open_model


class Roles(NamedTuple):
    """The arguments of a fit that say what its columns are."""

    kinds: dict[Hashable, str]
    target: Any
    group: Hashable
    order: Hashable


def open_start(start: Any) -> TableModel | GroupModel:
    check_start(start)
    return open_model(start)


def roles_of(start: TableModel | GroupModel, table: Frame, asked: Roles) -> Roles:
    """What is not asked for is as it was. Whole numbers may since have gained fractions."""
    schema = start.schema
    kinds = {table.find(own.name): own.kind for own in (*schema.codecs, *schema.keys)}
    for name, kind in kinds.items():
        cells = table.cells(name) if kind == "integer" else None
        if cells is not None and cells.values.dtype.kind == "f" and (cells.known % 1).any():
            kinds[name] = "number"
    for name in table.names:
        if name not in kinds and name not in asked.kinds:
            warnings.warn(f"column {name!r} is left out, since start lacks it", stacklevel=4)
            kinds[name] = IGNORE
    name_of = lambda j: None if j is None else table.find(schema.codecs[j].name)
    if isinstance(start, GroupModel):
        before = None, table.find(start.layout.name), name_of(start.layout.order)
    else:
        count = len(start.targets)
        before = [*map(name_of, range(count))] if count < len(schema.codecs) else None, None, None
    now: Any = [old if new is None else new for new, old in zip(asked[1:], before, strict=True)]
    if now[1:] != list(before[1:]):
        raise ValueError(f"start was fitted with group={before[1]!r} and order={before[2]!r}")
    return Roles(kinds | asked.kinds, *now)


def check_same_columns(start: TableModel, schema: Schema, targets: int) -> None:
    if (problem := difference(start, schema, targets)) is not None:
        raise ValueError(f"{problem}; leave start out, or fit the same columns")


def difference(start: TableModel, schema: Schema, targets: int) -> str | None:
    def roles(schema: Schema, targets: int) -> dict[str, str]:
        sort = lambda own: "a category" if isinstance(own, Category) else "a number or a time"
        each = enumerate(schema.codecs)
        return {str(own.name): sort(own) + " that is given" * (j >= targets) for j, own in each}

    old, new = roles(start.schema, len(start.targets)), roles(schema, targets)
    for name in old | new:
        if (was := old.get(name, "left out")) != (now := new.get(name, "left out")):
            return f"column {name!r} is {was} in start, and {now} now"
    return None


def as_earlier(start: TableModel, schema: Schema, offsets: np.ndarray, dtype: Any) -> Earlier:
    columns = [start.schema.index(codec.name) for codec in schema.codecs]
    zeros, codes = offsets - start.offsets[columns], same_codes(len(columns))
    for j, new in enumerate(schema.codecs):
        old = start.schema.codecs[columns[j]]
        zeros[j] += getattr(new, "origin", 0) - getattr(old, "origin", 0)
        if isinstance(new, Category) and isinstance(old, Category):
            named = new.labels[: len(new.labels) - new.pooled]
            pool = int(old.core_kind) - 1 if old.pooled or old.unnamed else UNKNOWN
            codes[j] = pool
            codes[j, : len(named)] = old.encode(Cells(named, np.zeros(len(named), bool)))
    return earlier_of(start.chains, zeros, codes, columns, dtype)
