"""Text means what was meant, or a message names the cell and the flag that settles it."""

import datetime
import re

import pandas as pd
import pytest

from jaxrfde.cli._files import File
from jaxrfde.cli._options import Layout
from jaxrfde.cli._reading import read_frame
from jaxrfde.cli._writing import spelled_like
from tests.test_cli import write

pytestmark = pytest.mark.both_pandas


def frame(path, kinds=(), **layout):
    return read_frame(File(path, Layout(**layout)).sheet(), None, list(kinds), [])[0]


def column(folder, cells, between=",", **layout):
    rows = "".join(f'"{cell}"{between}a\n' for cell in ["x", *cells])
    return frame(write(folder, rows), **layout).x


def days(*texts):
    return list(map(pd.Timestamp, texts))


SEMICOLONS = {"between": ";"}
MEANINGS = [
    (["1,234.5", "−2"], {}, [1234.5, -2]),
    (["1.234,5", "2"], {}, [1234.5, 2]),
    (["1 234,5", "0,25"], {}, [1234.5, 0.25]),
    (["1,234,567", "1,234"], {}, [1234567, 1234]),
    (["612 345 678", "12 345"], {}, [612345678, 12345]),
    (["1.834.567.890", "2.934.567.890"], SEMICOLONS, [1834567890, 2934567890]),
    (["1,234", "2"], {"decimal": ","}, [1.234, 2]),
    (["1,234", "2"], {"thousands": ","}, [1234, 2]),
    (["12.500", "950"], SEMICOLONS | {"thousands": "."}, [12500, 950]),
    (["12.500", "950"], SEMICOLONS | {"decimal": "."}, [12.5, 950]),
    (["12.500", "0.950"], SEMICOLONS, [12.5, 0.95]),
    (["1.752", "1.800"], {"between": "\t"}, [1.752, 1.8]),
    (["1.234", "NA", "?"], {}, [1.234]),
    (["1,2", "3"], SEMICOLONS, [1.2, 3]),
    (["1,2", "3"], {"decimal": ","}, [1.2, 3]),
    (["1,05", "3"], {}, [1.05, 3]),
    (["$1,204.50", "-$3", "($4.25)", "$ -5", "0"], {}, [1204.5, -3, -4.25, -5, 0]),
    (["(1.10)", "2.5", "( 1,204.50 )"], {}, [-1.1, 2.5, -1204.5]),
    (["1.10-", "2.5", "3 -"], {}, [-1.1, 2.5, -3]),
    (["1.204,50-", "(2,5)"], SEMICOLONS, [-1204.5, -2.5]),
    (["$ (3)", "$4-", "$5"], {}, [-3, -4, 5]),
    (["(12%)", "5%"], {}, [-0.12, 0.05]),
    (["(30)", *map(str, range(30))], {}, [-30, *range(30)]),
    (["$1,204", "$950"], {}, [1204, 950]),
    (["1.204,50\u00a0€", "3 €"], SEMICOLONS, [1204.5, 3]),
    (["12%", "12.3 %", "-100%"], {}, [0.12, 0.123, -1]),
    (["612 345 678"], {"kinds": ["x=number"]}, [612345678]),
    (["8", "10+", "8", "None", "N/A"], {}, ["8", "10+", "8", "None"]),
    (["None", "2"], {"kinds": ["x=category"]}, ["None", "2"]),
    (["DE", "NA", ""], {}, ["DE", "NA"]),
    (["9:30", "17:05"], {}, [datetime.time(9, 30), datetime.time(17, 5)]),
    (["9:30 AM", "5:05 pm"], {}, [datetime.time(9, 30), datetime.time(17, 5)]),
    (["0 days 00:10:00", "1 day, 0:00:00"], {}, pd.to_timedelta(["10min", "1D"])),
    (["1 days", "2 days"], {}, pd.to_timedelta(["1D", "2D"])),
    (["1:00:00", "2:00:00", "33:00:00"], {}, pd.to_timedelta(["1h", "2h", "33h"])),
    (["03/04/2020"], {"date_format": "%d/%m/%Y"}, days("2020-04-03")),
    (["03/04/2020 10:00"], {"date_format": "%d/%m/%Y"}, days("2020-04-03 10:00")),
    (["2020-03-04"], {"date_format": "%Y-%d-%m"}, days("2020-04-03")),
    (["2020-03-04"], {"date_format": "%d/%m/%Y"}, days("2020-03-04")),
    (["20200304"], {"kinds": ["x=time"]}, days("2020-03-04")),
    (["Jan 2020", "May 2021"], {}, days("2020-01", "2021-05")),
    (["03/15/75", "01/02/05"], {}, days("1975-03-15", "2005-01-02")),
    (["03/15/55", "01/02/05"], {"last_year": 2020}, days("1955-03-15", "2005-01-02")),
    (["03/15/55", "01/02/75"], {"last_year": 2099}, days("2055-03-15", "2075-01-02")),
    (
        ["01/13/2020 01:00:00 PM", "01/14/2020 12:00:00 AM"],
        {},
        days("2020-01-13 13:00", "2020-01-14"),
    ),
    (
        ["9999-12-31", "2020-01-13", "0001-01-01"],
        {},
        days("9999-12-31", "2020-01-13", "0001-01-01"),
    ),
    (["31/12/9999", "31/12/9999", "13/01/2020"], {}, days(*["9999-12-31"] * 2, "2020-01-13")),
    (["Dec 31, 9999", "Jan 13, 1600"], {}, days("9999-12-31", "1600-01-13")),
    (["9999-12-31 23:59:59 UTC"], {}, days("9999-12-31 23:59:59Z")),
    (["9999-12-31 10:00+01:00"], {}, days("9999-12-31 09:00Z")),
    (
        ["31/12/9999 10:00 UTC", "13/01/2020 10:00 UTC"],
        {},
        days("9999-12-31 10:00Z", "2020-01-13 10:00Z"),
    ),
    (["2020-01-13 10:00:00.000000001"], {}, days("2020-01-13 10:00:00.000000001")),
    (["2020-01-13 10:00 GMT"], {}, days("2020-01-13 10:00Z")),
    (["Mon, 13 Jan 2020 10:00:00 GMT"], {}, days("2020-01-13 10:00Z")),
    (["2020-01-13 10:00 GMT+02:00"], {}, days("2020-01-13 08:00Z")),
    (["2020-01-13 10:00 UTC+2"], {}, days("2020-01-13 08:00Z")),
    (["2020-01-13 10:00:00 -0500 EST"], {}, days("2020-01-13 15:00Z")),
    (["2020-01-13 10:00 EST"], {"date_format": "%Y-%m-%d %H:%M EST"}, days("2020-01-13 10:00")),
    (["1/13/20 1:05 pm"], {}, days("2020-01-13 13:05")),
    (["2020-01-13 01:00 PM"], {}, days("2020-01-13 13:00")),
    (["2020-01-02 10:00:00 UTC"], {}, days("2020-01-02 10:00Z")),
    (
        ["2020-01-02 10:00:00 UTC", "2020-01-02 10:00:00.5 UTC"],
        {},
        days("2020-01-02 10:00Z", "2020-01-02 10:00:00.5Z"),
    ),
    (
        ["2020-01-02 10:00:00 UTC"],
        {"date_format": "%Y-%d-%m %H:%M:%S UTC"},
        days("2020-02-01 10:00"),
    ),
    (
        ["2020-01-02 10:00+01:00", "2020-07-02 10:00+02:00"],
        {},
        days("2020-01-02 09:00Z", "2020-07-02 08:00Z"),
    ),
]


@pytest.mark.parametrize(("cells", "layout", "expected"), MEANINGS)
def test_cells_mean_what_was_meant(tmp_path, cells, layout, expected):
    assert column(tmp_path, cells, **layout).dropna().tolist() == list(expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["02134", "10001"],
        ["612 345 678", "699 000 111"],
        ["+34 612 345 678", "612 345 678"],
        ["+34612345678", "+34699000111"],
        ["192.168.100.201", "10.0.0.1", "172.116.254.100"],
        ["100.200.300", "101.202.303"],
        ["1,2", "3", "2,4"],
        ["1,2", "3", "1,2,4"],
        ["1", "2", "2-"],
        ["(1)", "(2)"],
        ["9007199254740993", "9007199254740992"],
        ["None", "None"],
        ["now", "today"],
    ],
    ids=str,
)
def test_what_only_looks_like_a_value_stays_text(tmp_path, cells):
    assert column(tmp_path, cells).tolist() == cells


DOUBTS = [
    (["12.500", "950", "1.200"], SEMICOLONS, "12.500", "--thousands '.'"),
    (["1.085", "1.234"], SEMICOLONS, "1.085", "--decimal '.'"),
    (["950", "12.500"], {"between": "\t"}, "12.500", "--thousands '.'"),
    (["1.204 €"], {}, "1.204 €", "--thousands '.'"),
    (["2", "1.5"], {"decimal": ","}, "1.5", "decimal mark ','"),
    (["2", "None", "1"], {}, "None", "--kind x=category"),
    (["None", "None", "None", "1"], {}, "None", "--kind x=category"),
    (["2", "#DIV/0!", "1"], {}, "#DIV/0!", "no number"),
    (
        ["1/13/2020", "1/15/2020", "1/14/2020 9:00", "2020-01-16"],
        {},
        "1/14/2020 9:00",
        "--date-format",
    ),
    *(
        ([cell], {}, cell, "write an offset")
        for cell in (
            "2020-01-01 10:00 EST",
            "2020-01-01T10:00:00 CEST",
            "01/13/2020 10:00 PM PT",
            "Mon Jan 13 10:00:00 PST 2020",
            "2020-01-01 10:00 Europe/Paris",
        )
    ),
    (["2020-01-02", "2020-01-03", "9999-99-99"], {}, "9999-99-99", "--date-format"),
    (["$2", "€3"], {}, "$2", "another unit than '€'"),
    (["12%", "15"], {}, "15", "another unit than '%'"),
    (["03/15/75", "03/15/68"], {}, "03/15/68", "--last-year"),
    (["15-Mar-68"], {"date_format": "%d-%b-%y"}, "15-Mar-68", "--last-year"),
    (
        ["2020-01-02 10:00Z", "2020-01-03 10:00Z", "2020-01-04 10:00"],
        {},
        "2020-01-04 10:00",
        "--date-format",
    ),
]


@pytest.mark.parametrize(("cells", "layout", "cell", "advice"), DOUBTS)
def test_a_doubt_names_the_cell_and_the_remedy(tmp_path, cells, layout, cell, advice):
    place = f"{cell!r} in row {cells.index(cell) + 1} of column 'x'"
    with pytest.raises(ValueError, match=f"{re.escape(place)}.*{re.escape(advice)}"):
        column(tmp_path, cells, **layout)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%m/%d/%Y",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%Y",
        "%d/%m/%y",
        "%d-%b-%y",
        "%b %d, %Y",
        "%d %B %Y",
        "%a, %d %b %Y",
    ],
)
def test_common_spellings_of_dates_are_read_and_written(tmp_path, spelling):
    # The 25th alone tells the day from the month, and it comes late.
    dates = [day for day in pd.date_range("2019", "2021") if day.day <= 12]
    dates.append(pd.Timestamp(2021, 3, 25))
    cells = [day.strftime(spelling) for day in dates]
    sheet = File(write(tmp_path, "".join(f"{c};a\n" for c in ["x", *cells])), Layout()).sheet()
    assert sheet.column("x").tolist() == dates
    assert spelled_like(pd.Series(dates), sheet.spellings["x"]).tolist() == cells


def test_one_column_never_respells_another(tmp_path, capsys):
    found = frame(write(tmp_path, 'picks,height,paid\n"1,2",1.752,"4,05"\n3,1.803,2\n'))
    assert found.to_dict("list") == {
        "picks": ["1,2", "3"],
        "height": [1.752, 1.803],
        "paid": [4.05, 2],
    }
    assert "'1,2' in row 1 of column 'picks' is read as a label" in capsys.readouterr().err


def test_only_a_nameless_first_column_is_left_out(tmp_path, capsys):
    rows = "".join(f"{t},{t % 3}\n" for t in range(9))
    assert list(frame(write(tmp_path, "t,x\n" + rows))) == ["t", "x"]
    assert list(frame(path := write(tmp_path, ",x\n" + rows))) == ["x"]
    assert "--kind 'Unnamed: 0=number'" in capsys.readouterr().err
    assert list(frame(path, ["Unnamed: 0=number"])) == ["Unnamed: 0", "x"]


def test_a_models_label_is_no_gap(tmp_path):
    sheet = File(write(tmp_path, "x,y\n NA ,1\nnull,1\n10.0,1\n"), Layout()).sheet()
    assert sheet.column("x", "category", ["NA", 10]).fillna("gap").tolist() == ["NA", "gap", "10.0"]
