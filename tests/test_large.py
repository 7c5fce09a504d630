"""Tables with more rows than a fit surveys, or than memory holds. Low effort makes them small."""

import gc
import io
from unittest import mock

import jax
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import dataset

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde._chains import stages as trainer
from jaxrfde._conditional import training
from jaxrfde._conditional.inputs import FEATURES, VALUE
from jaxrfde._data.steps import round_step
from jaxrfde.cli import _answers, _files, _parsing
from jaxrfde.cli._options import Layout
from jaxrfde.tables._columns import lazy
from jaxrfde.tables._columns.codecs import Codec
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.keys import fit_key
from tests.test_cli import FOREST, run, table, write

KEY, SURVEYED = jax.random.key(0), 12_288
slow = pytest.mark.slow


class Noted(Exception):
    """Ends a fit, once the tasks of its networks are known."""


@pytest.fixture
def tasks_of(monkeypatch):
    """Each network's rows and first chunks. The fit trains nothing, and compiles no walk."""
    found, chunk = [], jax.jit(lambda chunk, c: chunk(c))

    def note(task, head, sizes):
        found.append((task.rows, jax.device_get([chunk(task.chunk, c) for c in range(5)])))
        blank = training.untrained(task.start.parents, len(head.prior), sizes)
        return training.Trained(blank, np.False_, None)

    def until_the_trees(fit, data, **settings):
        with pytest.raises(Noted):
            fit(KEY, data, effort=0.01, **settings)
        assert found
        return found

    monkeypatch.setattr(trainer, "train_conditional", note)
    monkeypatch.setattr(trainer, "walk_members", mock.Mock())
    monkeypatch.setattr("jaxrfde._chains.fit.grow_all_trees", mock.Mock(side_effect=Noted))
    return until_the_trees


def test_each_row_is_in_one_chunk_and_each_chunk_stands_for_the_table(tasks_of):
    n = 5 * SURVEYED
    tasks = tasks_of(rf.fit, np.c_[np.arange(n), np.arange(n) % 5], kinds=["integer", 5])
    for rows, chunks in tasks:
        numbers = [own.features[VALUE][own.training > 0] for own in chunks]
        held = rows.features[VALUE][rows.held_out > 0]
        np.testing.assert_array_equal(
            np.sort(np.hstack([*numbers, held]))[50:-50], range(50, n - 50)
        )
        for own in chunks:
            shares = np.bincount(own.features[FEATURES + VALUE].astype(int)) / SURVEYED
            np.testing.assert_allclose(shares, 0.2, atol=0.015)


@pytest.mark.parametrize("count", [10_000, 30_000, 40_000, 80_000])
def test_a_long_run_of_values_has_its_own_step(count):
    assert round_step(np.arange(count) / 100, False) == 0.01
    assert round_step(np.append(np.arange(count) * 10.0, 15), True) == 5


def test_chunks_follow_the_weights(tasks_of, rng):
    labels = rng.integers(3, size=5 * SURVEYED)
    x, weights = np.c_[labels, rng.normal(size=len(labels))], np.array([0, 1, 9.0])[labels]
    tasks = tasks_of(rf.fit, x, weights=weights, kinds=[3, "number"])
    for own in tasks[0][1]:
        shares = np.bincount(own.features[VALUE].astype(int), own.training) / own.training.sum()
        np.testing.assert_allclose(shares, [0, 0.1, 0.9], atol=0.01)


@pytest.mark.parametrize("has_key", [False, True])
def test_no_chunk_trains_on_a_held_out_rows_copies_or_its_holders_other_rows(
    tasks_of, rng, has_key
):
    person = rng.integers(3000, size=5 * SURVEYED)
    frame = pd.DataFrame({"person": person, "a": rng.normal(size=3000)[person]})
    if has_key:
        frame = frame.assign(a=rng.normal(size=len(frame)), id=person)
    kinds = {"person": "integer"} | ({"id": "key"} if has_key else {})
    for rows, chunks in tasks_of(tables.fit, frame, kinds=kinds):
        held = set(rows.features[VALUE][rows.held_out > 0])
        trained = set(np.hstack([own.features[VALUE][own.training > 0] for own in chunks]))
        assert len(held) > 200 and len(trained) > 2000
        assert not held & trained


@slow
def test_a_large_sorted_table_is_learned_with_the_labels_that_its_sample_missed(rng):
    def draw(n):
        labels, a = np.arange(n) * 4 // n, rng.normal(size=n)
        return np.c_[labels, a, (labels - 1.5) * a + 0.5 * rng.normal(size=n)]

    x = draw(20 * SURVEYED)
    x[rng.choice(len(x), 20, replace=False), 0] = np.arange(4, 24)
    model = rf.fit(KEY, x, kinds=[24, "number", "number"], effort=0.01)
    best = -np.log(4) - np.log(2 * np.pi * np.e * 0.5)
    assert rf.log_prob(model, draw(20_000)).mean() == pytest.approx(best, abs=0.15)
    shares = np.exp(model._chains.heads[0].prior[5:25]) * len(x)
    assert (shares > 0.9).all() and np.median(shares) == pytest.approx(1, abs=0.05)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(_parsing, "_ROWS_AT_ONCE", 64)
    monkeypatch.setattr(lazy, "BATCH_ROWS", 64)
    monkeypatch.setattr(_answers, "_DRAWN_AT_ONCE", 64)


ROWS = pd.DataFrame({"a": np.linspace(-2, 2, 300).round(3), "b": np.repeat([1, 0.5], 150)})
CLEAN = ROWS.to_csv(index=False, float_format="%g")
FILES = {
    "title, blanks and total": "Title\n\n" + CLEAN.replace("\n", "\n\n") + "Total,225\n",
    "commas that only later rows settle": ROWS.assign(
        b=ROWS.b.map({1: "1,000", 0.5: "0,5"})
    ).to_csv(index=False, sep=";", decimal=","),
    "notes across batches": ROWS.assign(note="two\nlines").to_csv(index=False, sep="\t"),
    "a late loose quote": ROWS.assign(note="x").to_csv(index=False, sep="\t")[:-2] + '"x\n',
}


@pytest.mark.parametrize("name", FILES)
def test_batches_give_the_whole_files_scores(tmp_path, small_batches, name):
    expected = rf.log_prob(rf.load(FOREST), ROWS.to_numpy())
    found = table("score", FOREST, write(tmp_path, FILES[name]))
    np.testing.assert_allclose(found.log_prob, expected, atol=1e-5)
    piped = run("score", FOREST, "-", input=FILES[name]).stdout_bytes
    assert pd.read_csv(io.BytesIO(piped)).log_prob.equals(found.log_prob)


@pytest.mark.parametrize(
    ("last", "message"), [("1\n", "row 301 has 1 field"), ("1,oops\n", "'oops' in row 301")]
)
def test_a_late_fault_is_named_and_leaves_the_old_output(tmp_path, small_batches, last, message):
    path, output = write(tmp_path, CLEAN + last), write(tmp_path, "old", "out.parquet")
    assert message in run("score", FOREST, path, "-o", output, status=1).stderr
    assert output.read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2
    assert "overwrite the input" in run("score", FOREST, path, "-o", path, status=1).stderr
    assert (
        ".csv or .parquet" in run("score", FOREST, path, "-o", tmp_path / "t.xlsx", status=1).stderr
    )


@pytest.fixture
def quick_collections():
    """Each would otherwise search all the objects that earlier tests have left."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.usefixtures("quick_collections")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_what_is_held_of_a_file_does_not_grow_with_it(tmp_path, monkeypatch, rng, suffix):
    """A slice of an Arrow array keeps all of it alive, so a few rows can hold a whole batch."""
    monkeypatch.setattr(_parsing, "_ROWS_AT_ONCE", 2000)
    monkeypatch.setattr(lazy, "BATCH_ROWS", 2000)
    held = []

    def watch(title, batches, total):
        yield from batches
        gc.collect()
        held.append(pa.total_allocated_bytes())

    def most_held(n):
        frame, path = pd.DataFrame(rng.random((n, 2)), columns=["a", "b"]), tmp_path / f"t.{suffix}"
        settings = {"row_group_size": 2000} if suffix == "parquet" else {}
        getattr(frame, f"to_{suffix}")(path, index=False, **settings)
        gc.collect()
        held[:] = [pa.total_allocated_bytes()]
        run("score", FOREST, path, "-o", tmp_path / f"out.{suffix}")
        _files.File(path, Layout()).sheet(100 / n)
        return max(held) - held[0]

    monkeypatch.setattr(_files, "with_bar", watch)
    small, large = most_held(8000), most_held(48_000)
    assert 0 < large < 1.5 * small


def test_parquet_keeps_its_types_though_only_late_rows_show_them(tmp_path, small_batches):
    late = pd.Series([None] * 200 + ["=1+1"] * 100)
    frame = ROWS.assign(
        late=late,
        day=pd.Timestamp("2020", tz="UTC").as_unit("us"),
        count=pd.array(range(300), "Int64"),
    )
    frame.set_axis(pd.RangeIndex(10, 310, name="row")).to_parquet(
        path := tmp_path / "t.parquet", row_group_size=50
    )
    run("score", FOREST, path, "-o", output := tmp_path / "out.parquet")
    found = pd.read_parquet(output)
    assert found.row.tolist() == list(range(10, 310))
    pd.testing.assert_frame_equal(found[frame.columns], frame.astype({"count": int}))
    assert found.log_prob.tolist() == rf.log_prob(rf.load(FOREST), ROWS.to_numpy()).tolist()


def people(n):
    rng = np.random.default_rng(0)
    label = np.arange(n) * 3 // n
    level = np.where(rng.random(n) < 0.1, np.nan, (label + rng.normal(0, 0.2, n)).round(2))
    return pd.DataFrame(
        {"id": np.arange(1, n + 1), "label": np.array([*"abc"])[label], "level": level}
    )


@slow
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_every_command_works_through_a_large_file(tmp_path, monkeypatch, request, suffix):
    monkeypatch.setattr(lazy, "_MOST_CELLS", 8 * 500)
    frame, path, model = people(1000), tmp_path / f"t.{suffix}", tmp_path / "m.npz"
    getattr(frame, f"to_{suffix}")(path, index=False)
    asked = [("score",), ("predict", "--column", "level"), ("impute", "--no-draw")]
    asked = [(name, model, path, *flags) for name, *flags in asked]
    asked += [("outliers", path, "--model", model, *top) for top in ((), ("--top", 70))]
    assert (
        "of its 1,000 rows at random"
        in run("fit", path, "-o", model, "--effort", 0.1, "--holdout", 0).stderr
    )
    whole = [table(*words) for words in asked]
    monkeypatch.setattr(_parsing, "_ROWS_AT_ONCE", 300)
    monkeypatch.setattr(lazy, "BATCH_ROWS", 300)
    monkeypatch.setattr(_answers, "_DRAWN_AT_ONCE", 300)
    for words, expected in zip(asked, whole, strict=True):
        pd.testing.assert_frame_equal(table(*words), expected)
        run(*words, "-o", output := tmp_path / "out.parquet")
        found = pd.read_parquet(output)
        assert list(found) == list(expected)
        np.testing.assert_allclose(*(pd.to_numeric(own.level) for own in (found, expected)))
    run("sample", model, "-n", 1000, "-o", output)
    drawn = pd.read_parquet(output)
    assert drawn.dtypes.equals(frame.dtypes)
    assert drawn.id.is_unique and drawn.id.min() > 1000
    np.testing.assert_allclose(drawn.groupby("label")["level"].median(), [0, 1, 2], atol=0.1)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_a_sample_of_a_lazy_table_is_even_and_has_whole_groups(tmp_path, small_batches, library):
    frame = people(5000).assign(family=lambda own: "f" + (own.id % 500).astype(str))
    pq.write_table(pa.Table.from_pandas(frame), path := tmp_path / "t.parquet")
    source = pl.scan_parquet(path) if library == "polars" else dataset.dataset(path)
    assert lazy.shape_of(source) == (5000, list(frame))
    some, places = lazy.keep_some(read := lambda: lazy.batches_of(source), 0.2, 0)
    pd.testing.assert_frame_equal(some.to_pandas(), frame.iloc[places].reset_index(drop=True))
    np.testing.assert_allclose(np.bincount(places // 1000), 200, atol=45)
    assert places[-1] == 4999
    groups = lazy.keep_some(read, 0.2, 0, "family")[0].to_pandas()
    assert set(groups.family.value_counts()) == {10}
    assert groups.family.nunique() == pytest.approx(100, abs=30)
    assert groups.id.max() == 5000


COUNTER = list(range(1, 1001))
KEYS = {
    "a counter": pa.array(COUNTER),
    "past 2**53": pa.array([None, *range(10**18 - 998, 10**18 + 1)]),
    "with a sentinel": pa.array([*COUNTER[1:], 2**63 - 1]),
    "filling their type": pa.array(np.linspace(7, 2**32 - 1, 1000).astype("u4")),
    "decimals": pa.array(COUNTER).cast(pa.decimal128(38, 2)),
    "views": pa.array(map("k{}".format, COUNTER), pa.string_view()),
}


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize("group", [None, "family"])
@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_a_sample_makes_up_the_keys_that_the_whole_table_would(small_batches, name, group, library):
    families = pa.array([f"f{k % 200}" for k in COUNTER], pa.string_view())
    whole = pa.table({"id": KEYS[name], "family": families})
    source = dataset.dataset(whole) if library == "pyarrow" else pl.DataFrame(whole).lazy()
    some, places = lazy.keep_some(lambda: lazy.batches_of(source), 0.02, 0, group)
    assert len(places) < 100
    assert pa.table(some)["id"].to_pylist() == [KEYS[name][k].as_py() for k in places]

    def made_up(table):
        frame = Frame(table)
        return fit_key(Codec("id", None), frame.cells("id"), 0, frame.room("id"))

    assert made_up(some) == made_up(whole)


def test_a_lazy_frame_takes_weights_only_by_name():
    sums = pl.from_pandas(people(100)).lazy().group_by("label").agg(pl.col("level").sum())
    for frame in (sums, nw.from_native(sums)):
        with pytest.raises(ValueError, match="weights must name one of its columns"):
            tables.fit(KEY, frame, weights=[1, 2, 3])


@slow
def test_a_lazy_table_is_fitted_as_an_eager_one(monkeypatch):
    frame, weights = pl.from_pandas(people(1000).drop(columns="id")), np.arange(1000) // 667
    fit = lambda own, **more: tables.fit(KEY, own, effort=0.1, **more)
    for eager, own in (
        (frame, frame.lazy()),
        (frame.to_arrow(), dataset.dataset(frame.to_arrow())),
    ):
        assert tables.sample(KEY, fit(own), 20).equals(tables.sample(KEY, fit(eager), 20))
    monkeypatch.setattr(lazy, "_MOST_CELLS", 8 * 500)
    with pytest.warns(UserWarning, match="of the 1,000 rows are fitted"):
        models = [
            fit(frame.lazy().with_columns(w=weights), weights="w"),
            fit(dataset.dataset(frame.to_arrow()), weights=weights),
        ]
    for model in models:
        assert set(pl.DataFrame(tables.sample(KEY, model, 200))["label"]) == {"c"}
    with pytest.raises(ValueError, match="frame has no rows"):
        fit(frame.lazy().head(0))
