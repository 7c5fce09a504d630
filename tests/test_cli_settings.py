"""What the commands hand to the library. Nothing is fitted."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxrfde import tables
from jaxrfde.cli import _parsing
from jaxrfde.tables._columns import lazy
from tests.test_cli import run, write

VISITS = pd.DataFrame({"patient": np.arange(400) // 8, "x": np.arange(400) + 0.5})


@pytest.fixture
def handed(monkeypatch):
    """Runs a command as far as the library, and gives its frames and its settings."""

    def run_until_called(command, *words):
        calls = []

        def note(key, *frames, **settings):
            calls.append((frames, settings))
            raise ValueError("far enough")

        monkeypatch.setattr(tables, command, note)
        assert "far enough" in run(command, *words, status=1).stderr
        return calls[0]

    return run_until_called


@pytest.mark.parametrize("command", ["fit", "outliers", "compare"])
@pytest.mark.parametrize("flags", ["--drop PATIENT", "--kind patient=ignore", "--column x"])
def test_a_key_that_is_left_out_still_reaches_the_library(tmp_path, handed, command, flags):
    path = write(tmp_path, VISITS.to_csv(index=False))
    copy = write(tmp_path, VISITS[["x"]].to_csv(index=False), "copy.csv")
    more = {"fit": ["-o", tmp_path / "m"], "compare": [copy, "--holdout", path]}.get(command, [])
    frames, settings = handed(command, path, *more, *flags.split())
    assert settings["kinds"] == {"patient": "ignore"}
    assert frames[0].patient.tolist() == VISITS.patient.astype(str).tolist()
    if command == "compare":
        assert list(frames[1]) == ["x"]
        assert settings["holdout"].equals(frames[0])


def test_no_dropped_column_stops_a_fit_or_costs_it_a_row(tmp_path, handed):
    columns = {
        "x": [0.5, 1.5, None],
        "unclear": ["1,234", "", "03/04/2020"],
        "id": [{"k": 1}, None, {"k": 1}],
        "embedding": [[0.5], [], None],
        "never": pa.array([2**31 - 1] * 3, pa.date32()),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    flags = [word for name in list(columns)[1:] for word in ("--drop", name)]
    (frame,), _ = handed("fit", path, "-o", tmp_path / "m", "--drop-missing", *flags)
    assert frame.fillna("gap").to_dict("list") == {
        "x": [0.5, 1.5],
        "unclear": ["1,234", "gap"],
        "id": ["{'k': 1}", "gap"],
    }


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("flags", ["--drop patient", "--group patient"])
def test_a_sample_of_a_large_file_has_its_keys(tmp_path, handed, monkeypatch, suffix, flags):
    monkeypatch.setattr(lazy, "_MOST_CELLS", 8 * 100)
    monkeypatch.setattr(lazy, "BATCH_ROWS", 100)
    monkeypatch.setattr(_parsing, "_ROWS_AT_ONCE", 100)
    visits = VISITS.assign(patient=VISITS.patient + 2**60)
    getattr(visits, f"to_{suffix}")(path := tmp_path / f"t.{suffix}", index=False)
    (frame,), _ = handed("fit", path, "-o", tmp_path / "m", *flags.split())
    assert 40 < len(frame) < 200
    assert list(map(int, frame.patient)) == [2**60 + int(x) // 8 for x in frame.x]
    assert (set(frame.patient.value_counts()) == {8}) == ("group" in flags)


@pytest.mark.parametrize("command", ["fit", "compare"])
def test_min_count_is_passed_only_if_it_is_given(tmp_path, handed, command):
    path = write(tmp_path, VISITS.to_csv(index=False))
    words = command, path, *(["-o", tmp_path / "m"] if command == "fit" else [path])
    assert "min_count" not in handed(*words)[1]
    assert handed(*words, "--min-count", 5)[1]["min_count"] == 5


def test_compare_names_a_column_that_only_the_copy_has(tmp_path):
    real = write(tmp_path, VISITS[["x"]].to_csv(index=False))
    copy = write(
        tmp_path, (VISITS.set_axis(["extra", "X"], axis=1) + 0.1).to_csv(index=False), "c.csv"
    )
    assert "extra (not in frame)" in run("compare", real, copy).stdout


@pytest.mark.parametrize("command", ["fit", "outliers"])
def test_rules_are_searched_for_unless_flags_list_them(tmp_path, handed, command):
    words = write(tmp_path, VISITS.to_csv(index=False)), "-o", tmp_path / "out.csv"
    assert "rules" not in handed(command, *words)[1]
    assert handed(command, *words, "--no-rules")[1]["rules"] is False
    texts = ["x >= patient", "x fixes patient"]
    assert handed(command, *words, "--rule", texts[0], "--rule", texts[1])[1]["rules"] == texts
    refusal = run(command, *words, "--no-rules", "--rule", texts[0], status=1)
    assert "leave --no-rules out" in refusal.stderr
