"""A file as people save it gives the clean file's table, or a message that names the cause."""

import datetime
import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxrfde as rf
from jaxrfde.cli._commands import read_frame
from jaxrfde.cli._options import Layout
from jaxrfde.cli._reading import read_sheet
from jaxrfde.cli._writing import TEXT, as_text, from_text
from tests.test_cli import FOREST, run, table, write

X = np.array([[0.5, -1.25], [2.5, 1.5], [-0.75, 0.25], [1.5, 1.75], [-2.5, -1.5]])
FRAME = pd.DataFrame(X, columns=["a", "b"])
ROWS = "".join(f"{a},{b}\n" for a, b in X)
CLEAN = "a,b\n" + ROWS
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def workbook():
    FRAME.to_excel(file := io.BytesIO(), index=False, startrow=2, startcol=1)
    return file.getvalue()


def column(tmp_path, cells, **layout):
    path = write(tmp_path, "x,note\n" + "".join(f'"{cell}",a\n' for cell in cells))
    return read_frame(read_sheet(path, Layout(**layout)), None, None, [])[0].x


SPELLINGS = {
    "mark and blanks": ("t.csv", "\ufeff" + CLEAN.replace("\n", "\r\n\r\n") + ",\r\n", ""),
    "old Mac": ("t.csv", CLEAN.replace("\n", "\r"), ""),
    "semicolons": ("t.csv", SEMICOLONS, ""),
    "semicolons, declared": ("t.csv", SEMICOLONS, "--sep ; --decimal ,"),
    "tabs": ("t.csv", CLEAN.replace(",", "\t"), ""),
    "spaces": ("t.txt", CLEAN.replace(",", "   "), r"--sep \s+"),
    "padding": ("t.csv", CLEAN.replace(",", ", ").replace("\n", ",\n"), ""),
    "title": ("t.csv", "Title\n\n" + CLEAN, ""),
    "padded title": ("t.csv", "Title;\n;\n" + SEMICOLONS, ""),
    "title, declared": ("t.csv", "Title\n" + CLEAN, "--skip-rows 1"),
    "capitals": ("t.csv", CLEAN.upper(), ""),
    "no header": ("t.csv", ROWS, "--no-header"),
    "encoding": ("t.csv", CLEAN.encode("utf-16"), "--encoding utf-16"),
    "more columns": ("t.csv", FRAME[["b"]].assign(day="03/04/2020", a=FRAME.a).to_csv(), ""),
    "gzip": ("t.tsv.gz", gzip.compress(CLEAN.replace(",", "\t").encode(), mtime=0), ""),
    "index": ("t.parquet", FRAME.set_index("b").to_parquet(), "--decimal ,"),
    "index and column": ("t.parquet", FRAME.set_index("b", drop=False).to_parquet(), ""),
    "workbook": ("t.xlsx", workbook(), ""),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, spelling):
    name, content, flags = SPELLINGS[spelling]
    scores = table("score", FOREST, write(tmp_path, content, name), *flags.split())["log_prob"]
    np.testing.assert_allclose(scores, rf.log_prob(rf.load(FOREST), X), 1e-6)


def test_a_dash_is_standard_input(tmp_path):
    expected = run("score", FOREST, write(tmp_path, CLEAN)).stdout
    assert run("score", FOREST, "-", input=SEMICOLONS).stdout == expected


MISTAKES = {
    ROWS: "--no-header",
    CLEAN + "1\n" + ROWS: "row 6 has 1 field(s) where the first line has 2",
    CLEAN + "1,2,3\n": "row 6 has 3 field(s)",
    CLEAN + '"1,2\n3,4\n': "a quotation mark is out of place",
    CLEAN + "2020-01-02,1\n": "'2020-01-02' in row 6 of column 'a' is no number",
    CLEAN + "inf,1\n": "'inf' in row 6 of column 'a' is no number",
    "a,b\n$1.50,1\n$2.25,2\n": "'$1.50' in row 1 of column 'a' is no number",
    'a,b\n"1,234",1\n999,2\n': "'1,234' in row 1 of column 'a' could have a decimal mark or a",
    "a,b\n01/01/2020,1\n03/04/2020,2\n": "'03/04/2020' in row 2 of column 'a' could have its day",
    "a,b\n2020-01-02,1\n2020-01-03,1\n2020-02-30,2\n": "'2020-02-30' in row 3 of column 'a' is no",
    "a,b\n1.5-,1\n2.25-,2\n3,3\n": "'1.5-' in row 1 of column 'a' is no number",
    "a,a\n" + ROWS: "two columns named 'a'",
    "é,b\n".encode("cp1252"): "--encoding",
    "a,b\n": "has no rows",
    "": "it is empty",
}


@pytest.mark.parametrize("content", MISTAKES, ids=range(len(MISTAKES)))
def test_what_could_be_misread_is_named(tmp_path, content):
    said = run("fit", write(tmp_path, content), "-o", tmp_path / "m", status=1).stderr
    assert MISTAKES[content] in said


@pytest.mark.parametrize(
    ("cells", "layout", "expected"),
    [
        (["1,234.5", "−2"], {}, [1234.5, -2]),
        (["1.234,5", "2"], {}, [1234.5, 2]),
        (["1 234,5", "0,25"], {}, [1234.5, 0.25]),
        (["1,234,567", "1,234"], {}, [1234567, 1234]),
        (["1,234", "2"], {"decimal": ","}, [1.234, 2]),
        (["1,234", "2"], {"thousands": ","}, [1234, 2]),
        (["1.234", "NA", "?"], {}, [1.234]),
        (["02134", "10001"], {}, ["02134", "10001"]),
        (["8", "10+", "8", "None", "N/A"], {}, ["8", "10+", "8", "None"]),
        (["DE", "NA", ""], {}, ["DE", "NA"]),
        (["9:30", "17:05"], {}, [datetime.time(9, 30), datetime.time(17, 5)]),
        (["0 days 00:10:00", "1 day, 0:00:00"], {}, pd.to_timedelta(["10min", "1D"])),
        (["03/04/2020"], {"date_format": "%d/%m/%Y"}, [pd.Timestamp(2020, 4, 3)]),
        (
            ["2020-01-02 10:00+01:00", "2020-07-02 10:00+02:00"],
            {},
            pd.to_datetime(["2020-01-02 09:00Z", "2020-07-02 08:00Z"]),
        ),
    ],
)
def test_cells_mean_what_was_meant(tmp_path, cells, layout, expected):
    assert column(tmp_path, cells, **layout).dropna().tolist() == list(expected)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%m/%d/%Y",
        "%d/%m/%Y %H:%M",
        "%d.%m.%Y",
        "%d/%m/%y",
        "%d-%b-%y",
        "%b %d, %Y",
        "%d %B %Y",
    ],
)
def test_common_spellings_of_dates(tmp_path, spelling):
    # The 25th alone tells the day from the month, and it comes late.
    days = [day for day in pd.date_range("2019", "2021") if day.day <= 12]
    days.append(pd.Timestamp(2021, 3, 25))
    assert column(tmp_path, [day.strftime(spelling) for day in days]).tolist() == days


def test_a_quotation_mark_between_tabs_swallows_nothing(tmp_path):
    for notes in (['"tall', "x", 'wide"'], ['"big" dog', "x", '"open']):
        path = write(tmp_path, "note\ta\tb\n" + "".join(f"{n}\t1\t2\n" for n in notes), "t.tsv")
        assert table("score", FOREST, path).note.tolist() == notes
    path = write(tmp_path, 'note\ta\tb\n"say ""hi""\nagain"\t1\t2\n', "t.tsv")
    assert table("score", FOREST, path).note.tolist() == ['say "hi"\nagain']


def test_parquet_keeps_long_ids_and_bytes(tmp_path):
    columns = {"a": [0.5, 1], "b": [0.5, 1], "id": [2**60 + 1, None], "raw": [b"\xff\x00", None]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    lines = run("score", FOREST, tmp_path / "t.parquet").stdout.splitlines()
    assert [line.rsplit(",", 1)[0] for line in lines[1:]] == [f"0.5,0.5,{2**60 + 1},ff00", "1,1,,"]


def test_text_stays_text_and_reads_back(tmp_path):
    notes = ["=1+1", "-3", "@x", "007", "a\rb", "'tis"]
    written = ["'=1+1", "-3", "'@x", "007", "a\rb", "'tis"]
    path = tmp_path / "t.csv"
    pd.DataFrame({"a": 0, "b": 0, "+note": notes}).to_csv(path, index=False, quoting=1)
    assert table("score", FOREST, path)["'+note"].tolist() == written
    labels = pd.Series([*notes, *written, "''=x", "'-3"], dtype=TEXT)
    assert from_text(as_text(labels)).equals(labels)
    path = write(tmp_path, "a,\x1b[31m[/b]\n1,inf\n1,0.5\n1,1.5\n")
    assert r"'\x1b[31m[/b]'" in (said := run("outliers", path, status=1).stderr)
    assert "\x1b" not in said


def test_one_columns_decimal_commas_make_anothers_points_thousands(tmp_path):
    path = write(tmp_path, "far;late;paid\n1.085;117;4,5\n397;-9;3\n")
    assert read_sheet(path, Layout()).numbers("far").tolist() == [1085, 397]
