"""Parquet is read wherever it lies, and the columns that a command does not fill pass through."""

import datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxrfde.cli._answers import _oddest
from jaxrfde.cli._files import File
from jaxrfde.cli._options import Layout
from jaxrfde.cli._output import Batch, write_table
from jaxrfde.tables._columns import lazy
from tests.test_cli import FOREST, run

pytestmark = pytest.mark.both_pandas

DAY = datetime.date(2024, 1, 1)
COLUMNS = {
    "a": pa.array([0.5, 1, -1, 0], pa.float32()),
    "b": pa.array([Decimal("1.50"), None, Decimal(1), Decimal(0)], pa.decimal128(18, 2)),
    "count": pa.array([1, 2, None, 4], pa.int32()),
    "long": pa.array([2**64 - 1, None, 1, 2], pa.uint64()),
    "map": pa.array([[("k", 1)], None, [], []], pa.map_(pa.string(), pa.int8())),
    "no text": pa.nulls(4, pa.string()),
    "nothing": pa.nulls(4),
    "nan": pa.array([float("nan"), None, 1, 2]),
    "view": pa.array(["=x", None, "y", "z"], pa.string_view()),
    "views": pa.array(
        [{"k": ["x"]}, None, None, {"k": []}], pa.struct({"k": pa.list_(pa.string_view())})
    ),
    "label": pa.array(["x", None, "x", "x"]).dictionary_encode(),
    "day": pa.array([DAY, None, DAY, DAY]),
    "never": pa.array([2**31 - 1] * 4, pa.date32()),  # PostgreSQL's infinity, which Python lacks
}


def save(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=2)
    return path


def contents(table):
    """In a form in which NaN equals itself."""
    return table.schema, [str(column.combine_chunks()) for column in table.columns]


def read(path):
    sheet = File(path, Layout()).sheet()
    return sheet.table.to_pydict()


@pytest.fixture
def typed(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "BATCH_ROWS", 2)
    return save(tmp_path / "t.parquet", **COLUMNS)


def test_columns_pass_through_untouched(typed, tmp_path):
    run("score", FOREST, typed, "-o", output := tmp_path / "out.parquet")
    assert contents(pq.read_table(output).drop(["log_prob"])) == contents(pq.read_table(typed))
    said = run("score", FOREST, typed, status=1).stderr
    assert "cannot read column 'never'" in said and "--drop" in said
    assert ",'=x," in run("score", FOREST, typed, "--drop", "never").stdout


def test_the_oddest_rows_pass_through_untouched(typed, tmp_path):
    scores, sheets = pd.Series([2, 0, 1, 3], [1, 2, 3, 4]), File(typed, Layout()).sheets("")
    batches = (Batch(sheet, {"anomaly_score": scores[sheet.rows]}) for sheet in sheets)
    write_table(output := tmp_path / "out.parquet", [_oddest(batches, 2)])
    whole, found = pq.read_table(typed), pq.read_table(output)
    assert found["anomaly_score"].to_pylist() == [3, 2]
    assert contents(found.drop(["anomaly_score"])) == contents(
        pa.concat_tables([whole[3:], whole[:1]])
    )


@pytest.mark.parametrize(
    ("name", "fill", "expected"),
    [
        ("b", 2.25, Decimal("2.25")),
        ("count", 3.0, 3),
        ("long", 3, 3),
        ("no text", "x", "x"),
        ("view", "x", "x"),
        ("view", pd.Timestamp(2020, 2, 2), "2020-02-02"),
        ("label", "new", "new"),
        ("day", pd.Timestamp(2020, 2, 2), datetime.date(2020, 2, 2)),
    ],
)
def test_a_fill_takes_its_columns_type(typed, tmp_path, name, fill, expected):
    cells, sheet = COLUMNS[name].to_pylist(), File(typed, Layout()).sheet()
    cells[row := cells.index(None)] = expected
    write_table(
        output := tmp_path / "out.pq", [Batch(sheet, {}, {name: pd.Series([fill], [row + 1])})]
    )
    found = pq.read_table(output)[name]
    assert (found.type, found.to_pylist()) == (COLUMNS[name].type, cells)


def test_a_type_widens_only_for_a_fill_that_it_cannot_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "BATCH_ROWS", 2)
    path = save(tmp_path / "t.parquet", a=pa.array([1, 0, None, 1], pa.int8()), b=COLUMNS["b"])
    run("impute", FOREST, path, "-o", output := tmp_path / "out.parquet")
    found = pq.read_table(output)
    assert found.schema.types == [pa.float64(), pa.decimal128(18, 2)]
    assert found["a"][2].as_py() % 1 and found["b"].null_count == 0
    assert sorted(tmp_path.iterdir()) == [output, path]


@pytest.mark.parametrize("folder", ["owner=ann", "date=2024-01-01"])
def test_the_folder_that_a_file_lies_in_is_no_column(tmp_path, folder):
    path = save(tmp_path / folder / "d.parquet", date=[DAY], x=[1])
    assert read(path) == read(path.parent) == {"date": [DAY], "x": [1]}


def test_the_partitions_of_polars_keep_their_types(tmp_path):
    columns = {"k": [1, 2], "day": [DAY, DAY], "zip": ["01", "a b/c"], "x": [0.5, 1.5]}
    pl.DataFrame(columns).write_parquet(tmp_path / "t", partition_by=["k", "day", "zip"])
    assert read(tmp_path / "t") == columns
    assert read(min(tmp_path.rglob("*.parquet"))) == pa.table(columns)[:1].to_pydict()


def test_a_folder_has_the_columns_of_all_its_files_and_its_partitions_as_written(tmp_path):
    folder = tmp_path / "t.parquet"
    save(folder / "year=2020" / "zip=01234" / "0.parquet", a=[1], b=[0])
    save(folder / "year=2021" / "zip=10001" / "0.parquet", a=[0.5], b=[0], late=["x"])
    save(folder / "year=__HIVE_DEFAULT_PARTITION__" / "zip=1%2F2" / "0.parquet", a=[2], b=[0])
    (folder / "_SUCCESS").touch()
    run("score", FOREST, folder, "-o", output := tmp_path / "out.parquet")
    assert pq.read_table(output).drop(["log_prob", "b"]).to_pydict() == {
        "a": [1, 0.5, 2],
        "late": [None, "x", None],
        "year": [2020, 2021, None],
        "zip": ["01234", "10001", "1/2"],
    }
    said = run("score", FOREST, folder, "-o", folder / "out.parquet", status=1).stderr
    assert "a part of the input" in said
    save(folder / "year=2022" / "zip=1" / "0.parquet", a=["text"])
    assert "Field a has incompatible types" in run("score", FOREST, folder, status=1).stderr
