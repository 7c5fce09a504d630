"""Shares a caller's settings out among the tables, and says which table a message is about."""

import contextlib
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jaxrfde._rules.reading import bare
from jaxrfde.tables._database.links import Frames, names_of
from jaxrfde.tables._groups.encoding import names_in


class Asked(NamedTuple):
    """By table, and then by column."""

    kinds: dict[str, dict[str, str]]
    bounds: dict[str, dict[str, Any]]
    orders: dict[str, list[str]]  # only those that were declared
    rules: dict[str, list[str]] | None  # None to search
    min_count: int
    statements: list[str]
    is_for_a_model: bool = True

    def rules_of(self, table: str) -> list[str] | None:
        return None if self.rules is None else self.rules.get(table, [])


def split_name(argument: str, name: Any, columns: Mapping[str, list[str]]) -> tuple[str, str]:
    """A table and one of its columns, from "table.column"."""
    for table in (table for table in columns if str(name).startswith(f"{table}.")):
        if (column := str(name).removeprefix(f"{table}.")) in columns[table]:
            return table, column
    known = next((t for t in columns if str(name).startswith(f"{t}.")), None)
    advice = f"write 'table.column', with a table of {list(columns)}"
    raise ValueError(
        f"{argument} names {name!r}; "
        + (advice if known is None else f"{known!r} has {columns[known]}")
    )


def by_table(argument: str, values: Any, frames: Frames) -> dict[str, dict[str, Any]]:
    if values is not None and not isinstance(values, Mapping):
        raise TypeError(f"{argument} must be a dict by 'table.column'; got {type(values).__name__}")
    columns, found = (
        {name: names_of(frame) for name, frame in frames.items()},
        {name: {} for name in frames},
    )
    for name, value in (values or {}).items():
        table, column = split_name(argument, name, columns)
        found[table][column] = value
    return found


def read_orders(order: Any, frames: Frames) -> dict[str, list[str]]:
    if order is not None and not isinstance(order, Mapping):
        raise TypeError(f"the order of linked tables is a dict by table; got {order!r}")
    columns = {name: names_of(frame) for name, frame in frames.items()}
    for table in (table for table in order or {} if table not in frames):
        raise ValueError(f"order names {table!r}, but the tables are {list(frames)}")
    read = lambda table, names: [
        split_name("order", f"{table}.{name}", columns)[1] for name in names
    ]
    return {table: read(table, names_in(names)) for table, names in (order or {}).items()}


def read_rules(texts: list[str] | None, tables: list[str]) -> dict[str, list[str]] | None:
    found = {}
    for text in texts or ():
        if (
            table := next((table for table in tables if text.startswith(f"{table}:")), None)
        ) is None:
            raise ValueError(f"the rule {text!r} must start with one of {tables}, and a colon")
        found.setdefault(table, []).append(bare(text.removeprefix(f"{table}:")))
    return None if texts is None else found


@contextlib.contextmanager
def about(table: str, silent: tuple[str, ...] = ()) -> Iterator[None]:
    """Errors and warnings name the table. There are no warnings of the `silent` columns."""

    def worded(message: object) -> str:
        text = re.sub(r"pass kinds=\{(['\"])", lambda found: found[0] + f"{table}.", str(message))
        return f"in table {table!r}, " + text.partition("; to keep the rows that share it")[0]

    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
    except ValueError as error:
        raise ValueError(worded(error)) from None
    for each in caught:
        if not any(f"column {name!r}" in str(each.message) for name in silent):
            warnings.warn(worded(each.message), each.category, stacklevel=5)
