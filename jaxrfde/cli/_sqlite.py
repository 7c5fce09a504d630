"""Reads a SQLite file's tables and their declarations, and writes a copy that has the same."""

import contextlib
import datetime
import re
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from jaxrfde._core.writing import replacing
from jaxrfde.cli._writing import as_read, tell

SUFFIXES = ".sqlite", ".sqlite3", ".db"
Frames = dict[str, pd.DataFrame]
_TYPES = {"b": "INTEGER", "i": "INTEGER", "u": "INTEGER", "f": "REAL"}  # by NumPy's kinds


def read_sqlite(path: Path) -> tuple[Frames, list[str]]:
    """Its tables, and the statements that create them and their indices."""
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    with _opened(f"{path.resolve().as_uri()}?mode=ro", f"cannot read {path}") as database:
        database.execute("BEGIN")  # so that all the tables are of one moment
        query = "SELECT name, type FROM pragma_table_list WHERE schema = 'main'"
        types = {
            name: kind for name, kind in database.execute(query) if not name.startswith("sqlite_")
        }
        if others := [name for name, kind in types.items() if kind in ("view", "virtual")]:
            tell(f"Left out {others}, which are views or virtual tables")
        query = "SELECT type, tbl_name, sql FROM sqlite_master WHERE type IN ('table', 'index')"
        parts = [row for row in database.execute(query) if types.get(row[1]) == "table" and row[2]]
        parts.sort(key=lambda row: row[0] != "table")
        frames = {name: _read_table(database, name) for kind, name, _ in parts if kind == "table"}
    if not frames:
        raise ValueError(f"{path} has no tables")
    return frames, [sql for *_, sql in parts]


def times_in(frames: Frames) -> dict[str, str]:
    """The kinds of the columns that hold ISO dates, as text, which is how SQLite keeps them."""

    def is_time(cell: Any) -> bool:
        with contextlib.suppress(ValueError, TypeError):
            return bool(
                re.match(r"\d{4}-\d\d-\d\d", cell) and datetime.datetime.fromisoformat(cell)
            )
        return False

    columns = {
        f"{table}.{name}": cells.dropna()
        for table, frame in frames.items()
        for name, cells in frame.items()
    }
    return {
        name: "time" for name, cells in columns.items() if len(cells) and all(map(is_time, cells))
    }


def write_sqlite(path: Path, frames: Frames, statements: list[str], links: list[Any]) -> None:
    """A table that no statement creates is declared with its links."""
    with replacing(path) as partial, _opened(partial.as_uri(), f"cannot write {path}") as database:
        database.execute("PRAGMA journal_mode = OFF")
        for statement in statements:
            database.execute(statement)
        for name, frame in frames.items():
            database.execute(_declaration(name, frame, links))
            marks = ", ".join("?" * frame.shape[1])
            rows = zip(*(_stored(cells) for _, cells in frame.items()), strict=True)
            database.executemany(
                f"INSERT INTO {_listed([name])} ({_listed(frame)}) VALUES ({marks})", rows
            )
        database.commit()


@contextlib.contextmanager
def _opened(uri: str, failure: str) -> Iterator[sqlite3.Connection]:
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        raise ValueError(f"{failure}: {error}") from None


def _listed(names: Iterable[Any]) -> str:
    return ", ".join('"' + str(name).replace('"', '""') + '"' for name in names)


def _read_table(database: sqlite3.Connection, table: str) -> pd.DataFrame:
    """Without its generated columns, which a copy computes for itself."""
    names = [row[0] for row in database.execute("SELECT name FROM pragma_table_info(?)", [table])]
    rows = database.execute(f"SELECT {_listed(names)} FROM {_listed([table])}").fetchall()

    def column(cells: list[Any]) -> pd.Series:
        types = set(map(type, cells)) - {type(None)}
        dtype = "Int64" if types == {int} else float if types and types <= {int, float} else object
        return pd.Series(cells, dtype=dtype)

    return pd.DataFrame({name: column([row[j] for row in rows]) for j, name in enumerate(names)})


def _declaration(table: str, frame: pd.DataFrame, links: list[Any]) -> str:
    parts = [
        f"{_listed([name])} {_TYPES.get(cells.infer_objects().dtype.kind, 'TEXT')}"
        for name, cells in frame.items()
    ]
    parts += dict.fromkeys(
        f"UNIQUE ({_listed(key)})" for _, _, parent, key in links if parent == table
    )
    for _, columns, parent, key in (link for link in links if link[0] == table):
        parts.append(
            f"FOREIGN KEY ({_listed(columns)}) REFERENCES {_listed([parent])} ({_listed(key)})"
        )
    return f"CREATE TABLE IF NOT EXISTS {_listed([table])} ({', '.join(parts)})"


def _stored(cells: pd.Series) -> list[Any]:
    values = (
        (as_read(cells) if cells.dtype.kind in "mM" else cells)
        .astype(object)
        .where(cells.notna(), None)
    )
    return [
        cell if cell is None or isinstance(cell, int | float | str | bytes) else str(cell)
        for cell in values
    ]
