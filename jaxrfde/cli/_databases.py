"""Linked tables on the command line: a folder with a file for each, or a SQLite file."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde._core.writing import filling_folder
from jaxrfde.cli import _parquet, _sqlite
from jaxrfde.cli._files import File
from jaxrfde.cli._options import Layout
from jaxrfde.cli._output import Batch, check_output, write_file
from jaxrfde.cli._reading import condition_of, read_pairs
from jaxrfde.cli._sqlite import Frames
from jaxrfde.cli._values import Sheet
from jaxrfde.cli._writing import tell

_TEXTS = ".csv", ".tsv"


def is_database(path: Path, linking: dict[str, Any]) -> bool:
    """A folder of Parquet files that share most of their columns is one table, in parts."""
    if path.suffix.lower() in _sqlite.SUFFIXES and not path.is_dir():
        return True
    if not path.is_dir():
        if linking:
            raise ValueError(
                "--link, --subject and --keep need a folder of tables, or a SQLite file"
            )
        return False
    files = [file for file in sorted(path.iterdir()) if _table_name(file)]
    if linking or any(file.suffix.lower() not in _parquet.SUFFIXES for file in files):
        return True
    try:
        columns = [set(pq.read_schema(file).names) for file in files]
    except pa.ArrowException:  # reading it as one table names the file
        return False
    is_part = lambda a, b: a <= b or b <= a or 2 * len(a & b) >= len(a | b)
    return not all(is_part(names, columns[0]) for names in columns)


def read_database(
    path: Path, layout: Layout, kind: list[str] | None
) -> tuple[Frames, dict[str, Any]]:
    """Its tables, and the library's settings for them."""
    if layout.drop:
        raise ValueError("--drop is not offered for linked tables; use --kind TABLE.COLUMN=ignore")
    declared = lambda columns: read_pairs(
        "--kind", kind or [], [f"{t}.{name}" for t in columns for name in columns[t]]
    )
    if not path.is_dir():
        frames, statements = _sqlite.read_sqlite(path)
        return frames, {
            "kinds": _sqlite.times_in(frames) | declared(frames),
            "statements": statements,
        }
    files = {}
    for file in (file for file in sorted(path.iterdir()) if _table_name(file)):
        if (other := files.setdefault(_table_name(file), file)) != file:
            raise ValueError(f"{other.name} and {file.name} would be the same table; move one")
    if not files:
        raise ValueError(f"{path} has no CSV or Parquet files")
    opened = {name: File(file, layout, may_be_empty=True) for name, file in files.items()}
    kinds = declared({name: file.names for name, file in opened.items()})
    frames = {name: pd.DataFrame(columns=file.names) for name, file in opened.items()}
    for table, sheet in ((name, file.sheet()) for name, file in opened.items() if file.rows):
        try:
            frames[table] = pd.DataFrame(
                {name: sheet.column(name, kinds.get(f"{table}.{name}")) for name in sheet.names}
            )
        except ValueError as error:
            raise ValueError(f"in {files[table].name}, {error}") from None
    return frames, {"kinds": kinds}


def is_of_a_database(model: Any) -> bool:
    try:
        return hasattr(tables.describe(model), "subject")
    except TypeError:
        return False


def check_database_output(output: Path | None, model: Path) -> Path:
    if output is None or output.suffix.lower() in _TEXTS:
        raise ValueError("linked tables need --output: a folder, or a file that ends in .sqlite")
    check_output(output, model)
    if (
        output.suffix.lower() not in _sqlite.SUFFIXES
        and output.exists()
        and not (output.is_dir() and not any(output.iterdir()))
    ):
        raise ValueError(f"{output} is there already, and is no empty folder; name a new one")
    return output


def read_conditions(model: rf.Model, flags: list[str]) -> dict[str, Any]:
    """`--where`, of the subjects' columns."""
    about, kinds, texts = tables.describe(model), tables.kinds(model), {}
    facts = about.tables[about.subject]
    for flag in flags:
        ((name, text),) = read_pairs(
            "--where", [flag.removeprefix(f"{about.subject}.")], list(map(str, facts.columns))
        ).items()
        texts.setdefault(name, []).append(text)
    labels = {str(name): each for name, each in facts.labels.items()}

    def read(sheet: Sheet, name: str) -> pd.Series:
        is_time = kinds[f"{about.subject}.{name}"] == "time" and name not in map(
            str, facts.numeric_dates
        )
        return sheet.column(
            name,
            "category" if name in labels else "time" if is_time else "number",
            labels.get(name, ()),
        )

    return {
        name: condition_of(name, each, labels.get(name, ()), read) for name, each in texts.items()
    }


def write_database(output: Path, model: rf.Model, frames: Frames) -> None:
    """A folder has CSV files, unless its own name ends in .parquet."""
    if (suffix := output.suffix.lower()) in _sqlite.SUFFIXES:
        about = tables.describe(model)
        _sqlite.write_sqlite(output, frames, about.statements, about.links)
    else:
        suffix = suffix if suffix in _parquet.SUFFIXES else ".csv"
        if len({name.casefold() for name in frames}) < len(frames) or any(
            set(name) & set("/\\:\0") for name in frames
        ):
            raise ValueError(
                f"the tables {list(frames)} can't each name a file; write a .sqlite file"
            )
        with filling_folder(output) as folder:
            for name, frame in frames.items():
                write_file(folder / f"{name}{suffix}", suffix, [Batch(None, frame)])
    tell(f"Saved {output}")


def _table_name(file: Path) -> str | None:
    name = Path(file.stem if file.suffix.lower() == ".gz" else file.name)
    is_table = file.is_file() and name.suffix.lower() in (*_TEXTS, *_parquet.SUFFIXES)
    return name.stem if is_table and not name.name.startswith(".") else None
