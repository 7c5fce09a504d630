"""What SQLite's `CREATE` statements declare: links, keys, and the rows that they would refuse."""

import contextlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._database.links import Frames, Link, names_of

# A model's file may come from anyone, so its statements may do nothing else, such as open a file.
_ALLOWED = {sqlite3.SQLITE_CREATE_TABLE, sqlite3.SQLITE_CREATE_INDEX, sqlite3.SQLITE_REINDEX}
_ALLOWED |= {sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION}


def check_statements(statements: Any) -> list[str]:
    if not isinstance(statements, list | tuple) or not all(isinstance(s, str) for s in statements):
        raise TypeError(f"statements must be a list of texts; got {statements!r}")
    with _created(statements):
        return list(statements)


def links_in(statements: Sequence[str], frames: Frames) -> list[Link]:
    """Between these tables. SQLite ignores the case of names."""
    found = []
    with _created(statements) as database:
        for child in frames:
            query = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?)'
            rows = database.execute(f"{query} ORDER BY id DESC, seq", [child]).fetchall()
            for number in dict.fromkeys(row[0] for row in rows):
                tables, columns, key = zip(
                    *(row[1:] for row in rows if row[0] == number), strict=True
                )
                (parent,) = _spelled(tables[:1], list(frames))
                key = _primary_key(database, parent) if key[0] is None else key
                columns, key = (
                    _spelled(names, names_of(frames[t]))
                    for names, t in ((columns, child), (key, parent))
                )
                found.append(Link(child, columns, parent, key))
    return list({link.text: link for link in found}.values())


def keys_in(statements: Sequence[str], table: str, frame: Frame) -> list[list[str]]:
    """Its primary key, and any other columns that must be unique."""
    with _created(statements) as database:
        query = 'SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial'
        columns = lambda index: database.execute("SELECT name FROM pragma_index_info(?)", index)
        keys = [[row[0] for row in columns(index)] for index in database.execute(query, [table])]
        keys = dict.fromkeys(map(tuple, [_primary_key(database, table), *keys]))
    return [_spelled(key, names_of(frame)) for key in keys if key and None not in key]


def accepted(statements: Sequence[str], frames: Frames) -> dict[str, np.ndarray]:
    """Marks each table's rows that pass its constraints."""
    with _created(statements) as database:
        is_declared = lambda table: database.execute(
            "SELECT 1 FROM pragma_table_info(?)", [table]
        ).fetchone()
        return {t: _inserted(database, t, frame) for t, frame in frames.items() if is_declared(t)}


def _inserted(database: sqlite3.Connection, table: str, frame: Frame) -> np.ndarray:
    quoted = lambda name: '"' + name.replace('"', '""') + '"'
    names, found = names_of(frame), np.ones(len(frame), bool)
    columns, marks = ", ".join(map(quoted, names)), ", ".join("?" * len(names))
    query = f"INSERT INTO {quoted(table)} ({columns}) VALUES ({marks})"
    plain = lambda cell: (
        cell if cell is None or isinstance(cell, int | float | str | bytes) else str(cell)
    )
    for i, row in enumerate(zip(*(frame.cells(name).as_objects() for name in names), strict=True)):
        try:
            database.execute(query, list(map(plain, row)))
        except sqlite3.IntegrityError:
            found[i] = False
    return found


@contextlib.contextmanager
def _created(statements: Sequence[str]) -> Iterator[sqlite3.Connection]:
    """In memory, and empty."""

    def judge(action: int, name: str | None, *_: Any) -> int:
        is_allowed = action in _ALLOWED or (
            name == "sqlite_master" and action != sqlite3.SQLITE_DELETE
        )
        return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY

    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.set_authorizer(judge)
        for statement in statements:
            try:
                database.execute(statement)
            except sqlite3.Error as error:
                raise ValueError(
                    f"{statement!r} must create a table or an index ({error})"
                ) from None
        database.set_authorizer(None)
        yield database


def _primary_key(database: sqlite3.Connection, table: str) -> list[str]:
    query = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
    return [row[0] for row in database.execute(query, [table])]


def _spelled(names: Sequence[str], known: Sequence[str]) -> list[str]:
    spellings: Mapping[str, str] = {name.lower(): name for name in known}
    for name in (name for name in names if name.lower() not in spellings):
        raise ValueError(f"the statements name {name!r}, which is not among {list(known)}")
    return [spellings[name.lower()] for name in names]
