"""The cells of Parquet files and of workbooks keep their types and their values."""

import datetime
import re
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.test_cli import FOREST, run
from tests.test_cli_cells import days, frame

pytestmark = pytest.mark.both_pandas

TYPED = pd.DataFrame(
    {
        "a": [1.234, 1.5],
        "b": [1234567.125, 2],
        "zip": ["02139", "10001"],
        "region": ["NA", "null"],
        "is_paid": [True, False],
        "took": pd.to_timedelta(["33h", "1h"]),
    },
    pd.to_datetime(["2020-03-04", "2020-04-03"]),
)


def workbook(folder, *rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx"


def test_parquet_keeps_its_types(tmp_path):
    typed = TYPED.assign(
        digits=["1", "2"],
        month=pd.period_range("2020-01", periods=2, freq="M"),
        grade=pd.Categorical([600, 1]),
        narrow=TYPED.a.astype("float32"),
    )
    typed.to_parquet(path := tmp_path / "t.parquet")
    found = frame(path, decimal=",").set_index("Unnamed: 0").rename_axis(None)
    texts = dict.fromkeys(["zip", "region", "digits"], object)
    pd.testing.assert_frame_equal(found.astype(texts), typed.astype(texts), check_exact=True)
    assert frame(path, ["digits=number"]).digits.tolist() == [1, 2]
    written = run("score", FOREST, path).stdout.splitlines()[1].rsplit(",", 1)[0]
    assert (
        written == "2020-03-04,1.234,1234567.125,02139,NA,True,1 days 09:00:00,1,2020-01,600,1.234"
    )


def test_parquet_keeps_long_ids_and_bytes(tmp_path):
    columns = {"a": [0.5, 1], "b": [0.5, 1], "id": [2**60 + 1, None], "raw": [b"\xff\x00", None]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    lines = run("score", FOREST, tmp_path / "t.parquet").stdout.splitlines()
    assert [line.rsplit(",", 1)[0] for line in lines[1:]] == [f"0.5,0.5,{2**60 + 1},ff00", "1,1,,"]


def test_a_workbook_keeps_its_types(tmp_path):
    path = workbook(tmp_path, [None, *TYPED], *TYPED.itertuples(name=None))
    found = frame(path, decimal=",")
    assert found.pop("Unnamed: 0").tolist() == TYPED.index.tolist()
    assert found.to_dict("list") == TYPED.to_dict("list")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "2"], [1.5, 2]),
        ([1.234, "2,5", "NA", None, 3], [1.234, 2.5, 3]),
        ([0.12, "15%"], [0.12, 0.15]),
        (["13/01/2020", "02/03/2020"], days("2020-01-13", "2020-03-02")),
        ([datetime.date(2020, 1, 2), "13/01/2020", "-"], days("2020-01-02", "2020-01-13")),
        ([datetime.time(9), None, datetime.time(10)], [datetime.time(9), datetime.time(10)]),
        ([8, "10+", "8"], ["8", "10+", "8"]),
        ([10001, "02139"], ["10001", "02139"]),
        ([True, None, False], [True, False]),
    ],
    ids=str,
)
def test_a_workbooks_text_and_mixed_cells(tmp_path, cells, expected):
    path = workbook(tmp_path, *([cell, "a"] for cell in ["x", *cells]))
    found = frame(path).x.dropna().tolist()
    assert list(map(repr, found)) == list(map(repr, pd.Series(expected).tolist()))


@pytest.mark.parametrize("cell", ["#DIV/0!", "about 3", datetime.datetime(2020, 1, 2, 3)])
def test_a_stray_cell_in_a_workbook_is_named(tmp_path, cell):
    path = workbook(tmp_path, ["a", "b"], [1.5, 1], [2.5, 1], [cell, 1])
    assert f"'{cell}' in row 3 of column 'a' is no" in run("score", FOREST, path, status=1).stderr


def test_points_in_text_beside_whole_numbers_may_be_thousands(tmp_path):
    path = workbook(tmp_path, ["x"], [950], ["1.200"])
    with pytest.raises(ValueError, match=r"'1\.200' in row 2 .* --thousands '\.'"):
        frame(path)
    assert frame(path, thousands=".").x.tolist() == [950, 1200]


def test_a_formula_gives_its_result_or_is_named(tmp_path):
    path = workbook(tmp_path, ["a", "b"], [1, 2], [1, "=A3*2"])
    assert "formula in B3 was never calculated" in run("score", FOREST, path, status=1).stderr

    def calculated(cell):
        copy = tmp_path / "calculated.xlsx"
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
            for name in old.namelist():
                new.writestr(name, re.sub(b'(?<=<c r="B3").*?</c>', cell + b"</c>", old.read(name)))
        return copy

    assert frame(calculated(b"><f>A3*2</f><v>2</v>")).b.tolist() == [2, 2]
    assert frame(calculated(b' t="str"><f>""</f><v></v>')).b.isna().tolist() == [False, True]
    said = run("score", FOREST, calculated(b"><f>A3*2</f><v>0</v>")).stderr
    assert "Every formula gives 0, as in B3" in said


def test_a_merged_cell_holds_for_all_that_it_covers(tmp_path):
    path = workbook(
        tmp_path,
        ["Sales"],
        ["region", "shop", None, "plan", "sold"],
        ["north", "a", None, 1, 2],
        [None, "b", None, 3],
        ["south", "c", None, 5, None],
        [],
        [None, "d", None, 6, 7],
        merged=["A1:E1", "B2:C2", "B3:C3", "A3:A4", "D4:E4", "A5:A6"],
    )
    assert frame(path).astype(object).where(pd.notna, "gap").to_dict("list") == {
        "region": ["north", "north", "south", "gap"],
        "shop": [*"abcd"],
        "plan": [1, 3, 5, 6],
        "sold": [2, 3, "gap", 7],
    }


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_the_first_visible_sheet_is_read(tmp_path, state):
    book = openpyxl.load_workbook(path := workbook(tmp_path, ["shown"], [1]))
    hidden = book.create_sheet("lists", 0)
    hidden["A1"], hidden["A2"], hidden.sheet_state, book.active = "hidden", 2, state, 1
    book.save(path)
    assert frame(path).to_dict("list") == {"shown": [1]}


@pytest.mark.parametrize("part", ["t.csv", "[Content_Types].xml"])
def test_a_zip_that_is_no_workbook_is_named(tmp_path, part):
    with zipfile.ZipFile(path := tmp_path / "t.xlsx", "w") as archive:
        archive.writestr(part, "a,b")
    assert "is not an Excel workbook" in run("score", FOREST, path, status=1).stderr


def test_a_workbook_has_far_dates(tmp_path):
    cells = [datetime.datetime(9999, 12, 31), datetime.datetime(2020, 1, 13)]
    assert frame(workbook(tmp_path, ["x"], *([cell] for cell in cells))).x.tolist() == cells
