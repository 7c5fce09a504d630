"""A file as people save it gives the clean file's table, or a message that names the cause."""

import csv
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest

import jaxrfde as rf
from jaxrfde.cli._files import File
from jaxrfde.cli._options import Layout
from jaxrfde.cli._output import Batch, write_table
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


def zipped():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", CLEAN)
    return file.getvalue()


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
    "zip": ("t.csv.zip", zipped(), ""),
    "total": ("t.csv", FRAME.to_csv() + "Total,1.25,0.75\n", ""),
    "total, one sum": ("t.csv", FRAME.to_csv() + "Grand total:,1.25,0.15\n", ""),
    "total, nameless": ("t.csv", FRAME.to_csv(sep=";", decimal=",") + ";1,25;0,75\n", ""),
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
    expected = run("score", FOREST, write(tmp_path, SEMICOLONS)).stdout
    assert run("score", FOREST, "-", input=SEMICOLONS).stdout == expected


MISTAKES = {
    ROWS: "--no-header",
    CLEAN + "1\n" + ROWS: "row 6 has 1 field(s) where the first line has 2",
    CLEAN + "1,2,3\n": "row 6 has 3 field(s)",
    CLEAN + '"1,2\n3,4\n': "a quotation mark is out of place",
    CLEAN + "2020-01-02,1\n": "'2020-01-02' in row 6 of column 'a' is no number",
    CLEAN + "inf,1\n": "'inf' in row 6 of column 'a' is no number",
    "1,5;2,5\n3,5;4,5\n": "set --sep",
    'a,b\n"1,234",1\n999,2\n': "'1,234' in row 1 of column 'a' could have a decimal mark or a",
    "a,b\n01/01/2020,1\n03/04/2020,2\n": "'03/04/2020' in row 2 of column 'a' could have its day",
    "a,b\n2020-01-02,1\n2020-01-03,1\n2020-02-30,2\n": "'2020-02-30' in row 3 of column 'a' is no",
    "a,b\n-1.5-,1\n2.25-,2\n3,3\n": "'-1.5-' in row 1 of column 'a' is no number",
    "a,a\n" + ROWS: "two columns named 'a'",
    "é,b\n".encode("cp1252"): "--encoding",
    "a,b\n": "has no rows",
    "": "it is empty",
}


@pytest.mark.parametrize("content", MISTAKES, ids=range(len(MISTAKES)))
def test_what_could_be_misread_is_named(tmp_path, content):
    said = run("fit", write(tmp_path, content), "-o", tmp_path / "m", status=1).stderr
    assert MISTAKES[content] in said


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "zip", "xlsx", "parquet"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    FRAME.to_csv(path := tmp_path / f"t.{suffix}")
    path.write_bytes(path.read_bytes()[:-20])
    assert f"cannot read {path}" in run("score", FOREST, path, status=1).stderr


@pytest.mark.parametrize("flag", ["--encoding", "--decimal"])
def test_a_flags_bad_value_is_named(tmp_path, flag):
    assert flag in run("score", FOREST, write(tmp_path, CLEAN), flag, "x", status=1).stderr


@pytest.mark.parametrize(
    ("last", "is_kept"),
    [
        ("Total,3,4,0,5", True),
        (",1.25,4,0,1", True),
        ("All Saints,3,4,0,0", True),  # zeros sum to zero
        ("All,3,4,0,1", True),  # and one number to itself
        ("Total Wine,1.25,4,0,7", True),
        ("All shops,1.25,0.75,0,1", False),
        ("Total sales,1.25,,,", False),
        (",1.25,0.75,0,1", False),
    ],
)
def test_only_a_last_row_of_sums_is_skipped(tmp_path, last, is_kept):
    rows = FRAME.assign(refunds=0, fires=[0, 0, 1, 0, 0]).to_csv()
    assert len(table("score", FOREST, write(tmp_path, rows + last))) == 5 + is_kept


def test_a_cell_that_any_separator_would_split_is_quoted(tmp_path):
    notes = ["x;=1+1;", "x\t=1+1\t", "x|=1+1", 'x,"y"', "plain", ""]
    frame = pd.DataFrame({"a": 0, "b": 0, "n;=2": notes})
    written = run("score", FOREST, write(tmp_path, frame.to_csv(index=False, quoting=1))).stdout
    assert [line[4:].rsplit(",", 1)[0] for line in written.splitlines()] == [
        '"n;=2"',
        '"x;=1+1;"',
        '"x\t=1+1\t"',
        '"x|=1+1"',
        '"x,""y"""',
        "plain",
        "",
    ]


def test_a_lone_gap_is_written_as_a_row(tmp_path):
    write_table(path := tmp_path / "t.csv", [Batch(None, {"a": [1.5, np.nan]})])
    assert path.read_bytes() == b'a\r\n1.5\r\n""\r\n'


@pytest.mark.both_pandas
@pytest.mark.parametrize("number", ["1203000.25", "2.5199999809265137", "16777216", "0.1"])
def test_a_result_keeps_its_digits_whatever_else_is_in_its_batch(tmp_path, number):
    sheet = File(write(tmp_path, "a,b\n0.50,x\n,y\n"), Layout()).sheet()
    sheet.column("a")
    batch = Batch(sheet, {"new": [0.5, float(number)]}, {"a": pd.Series([float(number)], [2])})
    write_table(path := tmp_path / "out.csv", [batch])
    assert path.read_text().splitlines()[2] == f"{number},y,{number}"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.png"])
def test_an_output_stays_private(tmp_path, name):
    (output := write(tmp_path, "old", name)).chmod(0o600)
    mode = output.stat().st_mode
    run("plot" if name == "out.png" else "sample", FOREST, "-o", output)
    assert output.read_bytes() != b"old"
    assert (output.stat().st_mode, list(tmp_path.iterdir())) == (mode, [output])


@pytest.mark.parametrize(("sep", "flags"), [(",", []), (" ", ["--sep", " +"])])
def test_too_wide_a_file_is_refused(tmp_path, sep, flags):
    path = write(tmp_path, f"{sep.join(f'c{j}' for j in range(70_000))}\n" * 3)
    said = run("fit", path, "-o", tmp_path / "m", *flags, status=1).stderr
    assert "has 70,000 columns, and a table may have 65,535" in said


def test_a_quotation_mark_between_tabs_swallows_nothing(tmp_path):
    for notes in (['"tall', "x", 'wide"'], ['"big" dog', "x", '"open']):
        path = write(tmp_path, "note\ta\tb\n" + "".join(f"{n}\t1\t2\n" for n in notes), "t.tsv")
        assert table("score", FOREST, path).note.tolist() == notes
    path = write(tmp_path, 'note\ta\tb\n"say ""hi""\nagain"\t1\t2\n', "t.tsv")
    assert table("score", FOREST, path).note.tolist() == ['say "hi"\nagain']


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


def test_cells_are_written_back_as_they_were_read(tmp_path):
    rows = [
        ["a", "b", "phone", "ip", "code", "paid"],
        ["-0,50", "1e0", "612 345 678", "192.168.100.201", "100.200.300", "-$1,204.50"],
        [" 1,25", "+.5", "+34 612 345 678", "NA", " 007", "-"],
    ]
    path = write(tmp_path, "".join(";".join(row) + "\n" for row in rows))
    for command in ("score", "impute"):
        written = csv.reader(io.StringIO(run(command, FOREST, path).stdout))
        assert [row[:6] for row in written] == rows


def test_a_filled_cell_is_spelled_like_its_column(tmp_path):
    plain = table("impute", FOREST, write(tmp_path, "a,b\n0.5,0.125\n,1\n1.5,\n"))
    filled = run("impute", FOREST, write(tmp_path, "a;b\n0,5 €;12.5%\n;100%\n1,5 €;\n")).stdout
    _, _, (a, _), (_, b) = csv.reader(io.StringIO(filled))
    assert a == f"{plain.a[1]}€".replace(".", ",")
    assert float(b.removesuffix("%")) == pytest.approx(100 * plain.b[2])
    assert np.isfinite(table("score", FOREST, write(tmp_path, filled)).log_prob).all()
