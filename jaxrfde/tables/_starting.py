"""What a fit takes from the earlier model that it goes on from: settings, columns and labels."""

import warnings
from typing import Any

import numpy as np

from jaxrfde._chains.earlier import Earlier, earlier_of, same_codes
from jaxrfde._conditional import carrying
from jaxrfde._conditional.labels import MOST_BUCKETS
from jaxrfde._core.fitted import check_model
from jaxrfde._core.model import Model
from jaxrfde._data.gate import MIN_COUNT
from jaxrfde.tables._columns.frames import Cells, Frame
from jaxrfde.tables._columns.inference import Request
from jaxrfde.tables._columns.keys import KEY
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.roles import IGNORE
from jaxrfde.tables._columns.schema import Schema
from jaxrfde.tables._columns.settings import UNKNOWN, Settings
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._questions.asking import questions_of
from jaxrfde.tables._questions.independent import Questions


def open_start(start: Model, min_count: int | None) -> Questions:
    check_model("start", start, Model)
    if (earlier := questions_of(start)).settings is UNKNOWN and min_count is None:
        problem = "start is of an earlier version, which kept neither its min_count nor its bounds"
        warnings.warn(f"{problem}; pass them again, or min_count is {MIN_COUNT}", stacklevel=4)
    if earlier.settings.privacy is not None:
        problem = "start is private, and a model that went on from it would not be"
        raise ValueError(f"{problem}; leave start out")
    return earlier


def with_earlier_kinds(start: Questions, table: Frame, request: Request) -> Request:
    """What was declared stays so, and so do keys. Any other column may since have become a key."""
    schema, labels = start.schema, {str(name): name for name in table.names}
    guesses = {table.find(codec.name): codec.kind for codec in schema.codecs}
    kinds = {labels[name]: kind for name, kind in start.settings.kinds.items() if name in labels}
    kinds |= {table.find(key.name): KEY for key in schema.keys}
    for name in (name for name, kind in guesses.items() if kind == "integer"):
        cells = table.cells(name)
        if cells.values.dtype.kind == "f" and (cells.known % 1).any():
            guesses[name] = "number"
            kinds |= {name: "number"} if name in kinds else {}
    left_out = tuple(labels[str(each.name)] for each in schema.left_out if str(each.name) in labels)
    for name in table.names:
        if name not in guesses | kinds | request.kinds and name not in left_out:
            warnings.warn(f"column {name!r} is left out, since start lacks it", stacklevel=4)
            kinds[name] = IGNORE
    return request._replace(kinds=kinds | request.kinds, earlier=guesses, left_out=left_out)


def earlier_roles(start: Questions, table: Frame, *asked: Any) -> list[Any]:
    """The target, the group and the order: as they are asked for, or else as they were."""
    target, *names = start.roles
    target = target and [*map(table.find, target)]
    find = lambda name: [*map(table.find, name)] if isinstance(name, list) else table.find(name)
    group, order = (name if name is None else find(name) for name in names)
    before = target, group, order
    now = [old if new is None else new for new, old in zip(asked, before, strict=True)]
    if now[1:] != [group, order]:
        raise ValueError(f"start was fitted with group={group!r} and order={order!r}")
    return now


def if_safe(start: Questions, schema: Schema, settings: Settings) -> Any:
    """The model, unless its networks may remember what the gate would now refuse."""
    modelled = {str(codec.name) for codec in schema.codecs} | settings.kinds.keys()
    lost = [codec.name for codec in start.schema.codecs if str(codec.name) not in modelled]
    new = [name for name in settings.holders if name not in start.settings.holders]
    if lost:
        reason = f"column {lost[0]!r} can no longer be modelled"
    elif new:
        reason = f"column {new[0]!r} now counts holders"
    elif settings.min_count > start.settings.min_count:
        reason = "min_count is now higher"
    else:
        return start.model
    warnings.warn(f"the fit takes only its settings from start, since {reason}", stacklevel=4)
    return None


def difference(start: TableModel, schema: Schema, targets: int) -> str | None:
    def roles(schema: Schema, targets: int) -> dict[str, str]:
        sort = lambda codec: "a category" if isinstance(codec, Category) else "a number or a time"
        role = lambda j, codec: sort(codec) + " that is given" * (j >= targets)
        return {str(codec.name): role(j, codec) for j, codec in enumerate(schema.codecs)}

    old, new = roles(start.schema, len(start.targets)), roles(schema, targets)
    for name in old | new:
        if (was := old.get(name, "left out")) != (now := new.get(name, "left out")):
            return f"column {name!r} is {was} in start, and {now} now"
    return None


def as_earlier(start: TableModel, schema: Schema, offsets: np.ndarray, dtype: np.dtype) -> Earlier:
    columns = [start.schema.index(codec.name) for codec in schema.codecs]
    zeros, codes = offsets - start.offsets[columns], same_codes(len(columns))
    for j, new in enumerate(schema.codecs):
        old = start.schema.codecs[columns[j]]
        zeros[j] += new.origin - old.origin
        if isinstance(new, Category) and isinstance(old, Category):
            if max(new.core_kind, old.core_kind) > MOST_BUCKETS:  # their buckets are made afresh
                codes[j] = carrying.UNKNOWN
                continue
            named = new.labels[: len(new.labels) - new.pooled]
            pool = old.core_kind - 1 if old.pooled or old.unnamed else carrying.UNKNOWN
            codes[j] = pool
            codes[j, : len(named)] = old.encode(Cells(named, np.zeros(len(named), bool)))
    return earlier_of(start.chains, zeros, codes, columns, dtype)
