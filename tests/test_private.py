"""What a private fit finds through its noise, and what it refuses."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde.tables._private import fitting, views
from jaxrfde.tables._private.noise import Noise
from tests.private_tables import COUNTY, KEY, made_up, patients, seed_the_noise
from tests.test_cli import run, write

REAL = patients(20_000)


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    seed_the_noise(monkeypatch)


def test_made_up_rows_have_the_steps_spikes_gaps_and_relations_of_the_real_ones(monkeypatch):
    schema, rows = made_up(monkeypatch, REAL)
    pd.testing.assert_series_equal(rows.dtypes, REAL.dtypes)
    assert [codec.step for codec in schema.codecs] == [1, 0, 0.01, 0, 1]
    assert (rows.fee == 0).mean() == pytest.approx(0.27, abs=0.01)
    assert rows.isna().mean().tolist() == pytest.approx([0, 0, 0.1, 0, 0], abs=0.01)
    assert rows.town.value_counts(True).tolist() == pytest.approx([0.4, 0.3, 0.2, 0.1], abs=0.01)
    assert rows.sick[rows.age > 60].mean() == pytest.approx(0.7, abs=0.04)
    assert rows.fee[(rows.age < 30) & (rows.fee > 0)].median() == pytest.approx(36, rel=0.1)
    assert rows.seen.between(REAL.seen.min(), REAL.seen.max()).mean() > 0.95
    assert rows.age.quantile(0.999) < 95 and schema.settings.privacy["rows"] != len(REAL)


@pytest.mark.parametrize(
    "values",
    [
        lambda rng, n: rng.integers(1990, 2021, n),
        lambda rng, n: 1.7e9 + rng.integers(86_400 * 30, size=n),
        lambda rng, n: rng.normal(-3e-5, 1e-6, n),
        lambda rng, n: np.where(rng.random(n) < 0.2, -999, rng.normal(37, 1, n).round(1)),
        lambda rng, n: np.where(rng.random(n) < 0.4, 37.5, rng.normal(37, 8, n)),
        lambda rng, n: rng.lognormal(10, 2, n).round(-1).astype(np.float32),
        lambda rng, n: np.full(n, 7, np.uint8),
    ],
)
def test_a_number_is_found_wherever_it_lies(monkeypatch, rng, values):
    real = np.sort(values(rng, 10_000))
    found = np.sort(made_up(monkeypatch, pd.DataFrame({"x": real}))[1].x)
    below = lambda x: x.searchsorted(real, "right") / len(x)
    assert abs(below(found) - below(real)).max() < 0.04
    assert found.dtype == real.dtype


def test_noise_makes_up_no_gap_that_the_dtype_could_not_hold(monkeypatch):
    seed_the_noise(monkeypatch, factor=4)
    frame = pd.DataFrame({k: REAL.sick.to_numpy()[k:][:5000] for k in range(12)})
    monkeypatch.setattr(views, "candidates", lambda *_: [])
    monkeypatch.setattr(fitting, "fit_encoded", lambda key, encoded, options: encoded)
    assert np.isin(tables.fit(KEY, frame, epsilon=1).x, [0, 1]).all()


def test_bounds_save_budget_and_hold_although_the_rows_break_them(monkeypatch):
    ranges = lambda schema: schema.settings.privacy["spent"]["ranges"]
    schema, rows = made_up(monkeypatch, REAL[["age", "town"]], bounds={"age": (20, 70)})
    assert (rows.age.min(), rows.age.max()) == (20, 70)
    assert (rows.age == 70).mean() == pytest.approx(10 / 62, abs=0.02)
    assert ranges(schema) < ranges(made_up(monkeypatch, REAL[["age", "town"]])[0])


@pytest.mark.slow
@pytest.mark.both_pandas
@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.table])
def test_each_library_gets_its_dtypes_back_without_a_rare_label(monkeypatch, convert):
    frame, n = REAL[["town", "seen"]].copy(), len(REAL)
    frame.loc[:19, "town"] = "SECRET"  # four times min_count
    frame["unordered"] = frame.town.astype("category")
    frame["ordered"] = pd.Categorical(frame.town, ["SECRET", *reversed(COUNTY)], ordered=True)
    frame["zoned"] = frame.seen.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    frame["wait"] = pd.to_timedelta(REAL.age, "min")
    frame["count"] = REAL.age.astype("Int16").mask(REAL.sick)
    frame["flag"] = np.zeros(n, bool)
    if not isinstance(convert(frame[:1]), pd.DataFrame):
        frame["day"], frame["clock"] = frame.seen.dt.date, (frame.seen + frame.wait).dt.time
        frame["money"] = [decimal.Decimal(int(age)) / 4 for age in REAL.age]
    schema, rows = made_up(monkeypatch, real := convert(frame), epsilon=3)
    assert "SECRET" not in schema.text
    back = rows if isinstance(rows, pd.DataFrame) else rows.to_pandas()
    if isinstance(real, pd.DataFrame):
        assert [*map(str, rows.dtypes)] == [*map(str, real.dtypes)]
        assert list(rows.ordered.cat.categories) == [*reversed(COUNTY)]
        assert list(rows.unordered.cat.categories[:4]) == [*COUNTY]
    else:
        assert rows.schema == real.schema
        assert float(back.money.median()) == pytest.approx(12, abs=0.5)
        assert back.clock.min() >= datetime.time(0, 10)
    assert back.wait.median() / pd.Timedelta(minutes=1) == pytest.approx(48.5, abs=2)
    assert back["count"].isna().mean() == pytest.approx(REAL.sick.mean(), abs=0.02)


def test_text_is_a_category_unless_its_kind_is_given_or_voted_on(monkeypatch):
    text = REAL.age.astype(str).mask(REAL.index < 30, "unknown")
    frame = pd.DataFrame({"a": text, "b": text, "c": text, "zip": "0" + text})
    frame["day"] = REAL.seen.astype(str)
    kinds = {"b": "integer", "c": "auto", "zip": "auto", "day": "auto"}
    schema, rows = made_up(monkeypatch, frame, kinds=kinds, epsilon=3)
    assert [c.kind for c in schema.codecs] == ["category", "integer", "integer", "category", "time"]
    assert rows.c.mean() == pytest.approx(48.5, abs=1) and rows.day.dt.year.median() == 2022


@pytest.mark.slow
def test_declared_rules_hold_in_every_made_up_row(monkeypatch, rng):
    frame = REAL.assign(county=REAL.town.map(COUNTY), tax=rng.integers(20, size=len(REAL)))
    frame["total"], frame["drug"] = frame.age + frame.tax, frame.tax.where(frame.sick)
    frame["left"] = frame.seen + pd.to_timedelta(rng.integers(99, size=len(REAL)), "D")
    rules = ["total = age + tax", "left >= seen", "town fixes county"]
    rules += ["drug is empty where sick is False", "unique town, fee, seen"]
    schema, rows = made_up(monkeypatch, frame, rules=rules)
    assert (rows.total == rows.age + rows.tax).all() and (rows.left >= rows.seen).all()
    assert (rows.county == rows.town.map(COUNTY)).all() and rows.drug[~rows.sick].isna().all()
    assert rows.drug[rows.sick].notna().mean() > 0.95 and len(schema.uniques) == 1
    assert rows.tax.mean() == pytest.approx(9.5, abs=0.5)


def test_what_the_noise_hides_is_said(monkeypatch):
    frame = REAL[["town"]].assign(patient_id=REAL.index, name=REAL.index.map("p{}".format))
    with pytest.warns(UserWarning) as said:
        rows = made_up(monkeypatch, frame)[1]
    assert "pass kinds={'patient_id': 'key'}" in str(said[0].message)
    assert "100% of 'name'" in str(said[1].message) and rows.name.str.startswith("rare-").all()
    for few in (REAL[["town", "age"]][:3], REAL[["town", "age"]][:0]):
        with pytest.raises(ValueError, match="at epsilon 1, the noise hides every value"):
            made_up(monkeypatch, few)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": "age"}, "weights is not offered with epsilon"),
        ({"validation": REAL}, "validation is not offered"),
        ({"start": object()}, "start is not offered"),
        ({"group": "town"}, "group is not offered"),
        ({"order": "seen"}, "order is not offered"),
        ({"frame": {"patients": REAL}}, "not offered for linked tables"),
        ({"frame": pl.from_pandas(REAL[:9]).lazy()}, "collect it first"),
        ({"rules": True}, "rules=True is not offered"),
        ({"rules": ["age = years + 1"]}, "names 'years'"),
        ({"rules": ["age fixes town"]}, "leaves its values to the rows"),
        ({"kinds": {"age": "key", "town": "key"}}, "the holders of one key"),
        ({"kinds": {"age": "time"}}, "can't be a time"),
        ({"bounds": {"town": (0, 1)}}, "can't have the bounds"),
        ({"target": "x"}, "target 'x' is not among"),
        ({"frame": pd.DataFrame(np.eye(101))}, "may have 100 columns"),
        ({"epsilon": float("nan")}, "epsilon must be between"),
        ({"epsilon": True}, "epsilon must be a Python number"),
        ({"delta": 0}, "delta must be between"),
        ({"epsilon": None, "delta": 1e-6}, "pass epsilon too"),
    ],
)
def test_what_can_not_be_private_is_refused_before_any_budget_is_spent(
    monkeypatch, settings, message
):
    monkeypatch.setattr(Noise, "__init__", lambda *_: pytest.fail("a budget was opened"))
    with pytest.raises((ValueError, TypeError), match=message):
        tables.fit(KEY, **{"frame": REAL, "epsilon": 1} | settings)


@pytest.mark.slow
def test_a_private_model_answers_every_question_and_keeps_its_guarantee(tmp_path):
    frame = REAL.assign(id=REAL.index // 2, next=REAL.age + 1)
    settings = {"kinds": {"id": "key"}, "rules": ["next = age + 1"], "effort": 0.2}
    rf.save(path := tmp_path / "m.npz", tables.fit(KEY, frame, epsilon=2, delta=1e-7, **settings))
    privacy = tables.privacy(model := rf.load(path))
    assert privacy[:3] == (2, 1e-7, "all the rows of one 'id'")
    assert privacy.rows == pytest.approx(20_000, rel=0.02)
    assert sum(privacy.spent.values()) == pytest.approx(1, abs=0.01)
    assert f"privacy: {privacy}" in run("info", path).stdout
    copy, later = tables.sample(KEY, model, 3000), frame[:500]
    pd.testing.assert_series_equal(copy.dtypes, frame.dtypes)
    assert (copy.next == copy.age + 1).all() and copy.id.is_unique
    assert np.isfinite(tables.log_prob(model, later)).all()
    odds = np.asarray(tables.predict(model, later, "sick"))[:, -1].astype(float)
    assert abs(odds - later.age / 100).mean() < 0.06
    assert tables.impute(KEY, model, later.assign(town=None)).town.isin([*COUNTY]).all()
    text = str(tables.compare(KEY, later, copy[:500], kinds=settings["kinds"], model=model))
    assert "epsilon 2 and delta 1e-07" in text and "outside any guarantee" in text
    with pytest.raises(ValueError, match="start is private"):
        tables.fit(KEY, frame, start=model)


def test_two_fits_with_one_key_differ(monkeypatch):
    monkeypatch.undo()
    counts = [made_up(monkeypatch, REAL[["age"]])[1].age.value_counts() for _ in range(2)]
    assert not counts[0].equals(counts[1])


def handed(monkeypatch, *words):
    calls = []

    def note(key, frame, progress, **settings):
        calls.append((frame.to_pydict(), settings))
        raise ValueError("far enough")

    monkeypatch.setattr(tables, "fit", note)
    said = run("fit", *words, "--epsilon", 1, "-o", "unwritten.npz", status=1).stderr
    return *calls[0], [line for line in said.splitlines() if "Compiling" not in line]


def test_no_line_of_a_file_changes_how_another_is_read(monkeypatch, tmp_path):
    lines = ["n;day;code;", "1.234,5;03/04/2020;007;", "2;13/04/2020;NA;", "4;01/01/2021;US;"]
    flags = "--decimal", ",", "--date-format", "%d/%m/%Y"
    read = lambda lines: handed(monkeypatch, write(tmp_path, "\n".join(lines)), *flags)
    cells, settings, said = read(lines)
    assert cells["n"] == ["1234.5", "2", "4"] and cells["code"] == ["007", None, "US"]
    assert cells["day"][0].startswith("2020-04-03") and {*settings["kinds"].values()} == {"auto"}
    for odd in ("Total;;;", "1240,5;;;", "a,b,c,d,e;04/31/2020;7;x", ";;;"):
        more, *same = read([*lines, "", odd])
        assert {name: column[:3] for name, column in more.items()} == cells
        assert same == [settings, said]
    assert read([*lines[:2], "  ", ";;;", *lines[2:]])[0] == cells and list(cells) == [
        "n",
        "day",
        "code",
    ]
    titled = write(tmp_path, "\n".join(["Visits;;;", *lines]))
    assert (
        "--skip-rows" in run("fit", titled, "--epsilon", 1, "-o", tmp_path / "m", status=1).stderr
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["real.csv", "real.parquet"])
def test_the_command_line_makes_a_private_copy(tmp_path, name):
    path, model, copy = tmp_path / name, tmp_path / "m.npz", tmp_path / "copy.csv"
    REAL.to_csv(path, index=False) if name.endswith("csv") else REAL.to_parquet(path)
    said = run("fit", path, "--epsilon", 1, "--effort", 0.2, "-o", model).stderr
    assert "epsilon 1 and delta 1e-06" in said and "20,000" not in said and "Held" not in said
    kinds = [*tables.kinds(rf.load(model)).values()]
    assert kinds == ["integer", "category", "number", "category", "time"]
    run("sample", model, "-n", 2000, "-o", copy)
    rows = pd.read_csv(copy, parse_dates=["seen"])
    assert rows.age.mean() == pytest.approx(48.5, abs=1.5) and rows.sick.dtype == bool
    text = run("compare", path, copy, "--model", model, "--target", "sick").stdout
    assert "AUC of a learner of sick" in text and "is differentially private" in text
    assert (
        "--group is not"
        in run("fit", path, "--epsilon", 1, "--group", "town", "-o", model, status=1).stderr
    )
