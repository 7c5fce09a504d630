"""Values that recur together are remembered, if enough hold them, and the density stays exact."""

import dataclasses
import functools
import itertools

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde._conditional import tallies
from jaxrfde._data.gate import Gate

KEY, N = jax.random.key(0), 2000
ENTRY = ["line", "stop", "minute"]
pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")


@functools.cache
def journeys():
    """Each line leaves each stop at three odd minutes, and one journey in twenty is an extra."""
    rng = np.random.default_rng(0)
    line, stop, times = *rng.integers(5, size=(2, N)), rng.integers(200, size=(5, 5, 3))
    minute = times[line, stop, rng.integers(3, size=N)]
    minute = np.where(rng.random(N) < 0.05, rng.integers(200, size=N), minute)
    names = {"line": np.array([*"abcde"])[line], "stop": np.array([*"pqrst"])[stop]}
    return pd.DataFrame(names | {"minute": minute})


@functools.cache
def enumerated():
    model = tables.fit(KEY, journeys(), effort=0.05)
    grid = pd.DataFrame(itertools.product("abcde", "pqrst", range(-150, 400)), columns=ENTRY)
    return model, grid.assign(mass=np.exp(tables.log_prob(model, grid)))


def share_on_the_timetable(rows):
    counts = journeys().value_counts()
    return pd.MultiIndex.from_frame(rows[ENTRY]).isin(counts.index[counts >= 5]).mean()


def test_samples_keep_to_a_timetable_as_the_rows_do(tmp_path):
    model = enumerated()[0]
    rf.save(tmp_path / "model.npz", model)
    drawn = tables.sample(KEY, rf.load(tmp_path / "model.npz"), 10_000)
    assert share_on_the_timetable(drawn) == pytest.approx(0.95, abs=0.08)
    smooth = model.with_chains(dataclasses.replace(model.chains, recurrences=None))
    assert share_on_the_timetable(tables.sample(KEY, smooth, 10_000)) < 0.6


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ({}, "minute == minute"),
        ({"minute": slice(40, 90)}, "40 <= minute <= 90"),
        ({"minute": slice(120, None), "stop": "q"}, "minute >= 120 & stop == 'q'"),
        ({"line": ["a", "c"]}, "line in ['a', 'c']"),
    ],
)
def test_the_density_is_normalised_and_draws_follow_it(where, query):
    model, grid = enumerated()
    rows = grid.query(query)
    assert grid.mass.sum() == pytest.approx(1, abs=1e-3)
    assert tables.probability(KEY, model, where) == pytest.approx(rows.mass.sum(), rel=0.03)
    drawn = tables.sample(KEY, model, 50_000, where=where).value_counts(normalize=True)
    exact = rows.set_index(ENTRY).mass / rows.mass.sum()
    assert exact.sub(drawn, fill_value=0).abs().sum() / 2 < 0.06


def test_a_prediction_is_the_densitys_conditional():
    model, grid = enumerated()
    row = journeys().iloc[[0]]
    rows = grid[(grid.stop == row.stop[0]) & (grid.minute == row.minute[0])]
    predicted = tables.predict(model, row, "line").iloc[0]
    np.testing.assert_allclose(predicted, rows.mass / rows.mass.sum(), atol=1e-4)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_the_density_is_the_same_under_jit():
    model, grid = enumerated()
    rows = grid.nlargest(200, "mass")
    scores = jax.jit(rf.log_prob)(model, tables.encode(model, rows))
    np.testing.assert_allclose(scores, np.log(rows.mass), atol=0.01)
    drawn = jax.jit(rf.sample, static_argnums=2)(KEY, model, 2000)
    assert share_on_the_timetable(tables.decode(model, drawn)) > 0.85


def test_a_value_that_one_holder_repeats_is_not_remembered(rng):
    frame = journeys().assign(patient_id=rng.integers(700, size=N) + 100_000)
    frame.loc[:29, [*ENTRY, "patient_id"]] = "a", "p", 199, 100_999
    frame["noise"] = rng.normal(size=N)
    frame = frame[(frame.minute != 199) | (frame.index < 30)]
    model = tables.fit(KEY, frame, effort=0.05)
    stored = np.asarray(model.chains.recurrences.values)
    assert len(stored) > 100
    assert 199 - model.offsets[model.schema.index("minute")] not in stored


def test_independent_columns_remember_nothing(rng):
    frame = pd.DataFrame({name: rng.poisson(20, N) for name in "abcd"})
    assert tables.fit(KEY, frame, effort=0.05).chains.recurrences is None


def test_a_remembered_value_never_breaks_an_order():
    frame = journeys()
    frame = frame.assign(earliest=(frame.minute * np.random.default_rng(0).random(N)).round())
    model = tables.fit(KEY, frame, effort=0.05)
    assert "minute >= earliest" in tables.rules(model)
    x = tables.decode(model, rf.sample(KEY, model, 20_000))  # with no repair, and no redraw
    assert (x.minute >= x.earliest)[x.earliest < 195].all()  # past that, there may be no room
    assert share_on_the_timetable(x) > 0.5


@pytest.mark.parametrize("has_keys", [False, True])
def test_a_rows_witness_is_a_count_without_its_holder(has_keys, rng):
    codes, contexts = rng.integers(6, size=300), rng.integers(5, size=300).astype(np.uint32)
    holders = rng.integers(40, size=300) if has_keys else np.arange(300)
    gate, rows = Gate.of(holders[None], 8, np.ones(300)), np.arange(300)
    column = tallies.Counted(codes, np.ones(300), gate, holders if has_keys else None)
    found = tallies.tally(column, contexts, rows).witness.hit

    def counted(i):
        others = (contexts == contexts[i]) & (holders != holders[i])
        same = others & (codes == codes[i])
        return same.sum() / others.sum() * (len(set(holders[same])) >= 8)

    assert 0 < (found > 0).mean() < 1
    np.testing.assert_allclose(found, list(map(counted, rows)))


@pytest.mark.slow
def test_rows_past_the_survey_are_counted_but_none_that_is_held_out(rng):
    """The survey has 14,336 of the rows, in which few of these pairs have five holders."""
    n, (shop, item) = 90_000, rng.integers(80, size=(2, 90_000))
    price = rng.integers(1000, size=(80, 80))[shop, item]
    frame = pd.DataFrame({"shop": shop, "item": item, "price": price, "paid": rng.random(n)})
    model = tables.fit(KEY, frame, effort=0.012, kinds={"shop": "category", "item": "category"})
    assert model.chains.observations < 15_000
    names = ["shop", "item", "price"]
    drawn = pd.MultiIndex.from_frame(tables.sample(KEY, model, 5000)[names])
    assert drawn.isin(pd.MultiIndex.from_frame(frame[names])).mean() > 0.5
    # Rows that calibrate the p-values would seem too likely if they had been counted.
    fresh = frame[:4000].assign(paid=rng.random(4000))
    assert (tables.outliers(KEY, fresh, model=model).p_value < 0.05).mean() < 0.08
