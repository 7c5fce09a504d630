"""Every conditional answer, against sums of `log_prob` over a table small enough to enumerate."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrfde as rf
from jaxrfde import tables

KEY, N = jax.random.key(0), 3000
_rng = np.random.default_rng(0)
_degree = _rng.choice([*"abcd"], N, p=[0.6, 0.3, 0.085, 0.015])
_level = np.searchsorted([*"abcd"], _degree)
_count = _rng.binomial(12, 0.15 + 0.2 * _level)
FRAME = pd.DataFrame(
    {
        "degree": _degree,
        "count": _count,
        "is_rich": _rng.random(N) < 0.05 + 0.07 * _count,
        "town": np.where(
            _rng.random(N) < 0.15, None, np.where(_rng.random(N) < _count / 12, "x", "y")
        ),
    }
)
VALUES = {
    "degree": [*"abcd"],
    "count": range(25),
    "is_rich": [False, True],
    "town": ["x", "y", None],
}
GRID = pd.MultiIndex.from_product(VALUES.values(), names=list(VALUES)).to_frame(index=False)


@functools.cache
def model():
    return tables.fit(KEY, FRAME, effort=0.3)


@functools.cache
def masses():
    return pd.Series(np.exp(tables.log_prob(model(), GRID)))


def meets(rows, condition):
    def holds(cells, wanted):
        if isinstance(wanted, slice):
            return cells.between(wanted.start or -np.inf, wanted.stop or np.inf)
        wanted = wanted if isinstance(wanted, list | set) else [wanted]
        return cells.isin(wanted) | (cells.isna() & (None in wanted))

    return np.all([np.ones(len(rows), bool), *(holds(rows[k], v) for k, v in condition.items())], 0)


def as_text(rows, names):
    return [rows[name].astype(str).where(rows[name].notna(), "") for name in names]


def exact(condition, names):
    shares = masses()[meets(GRID, condition)]
    return shares.groupby(as_text(GRID, names)).sum() / shares.sum()


def variation(rows, condition, names):
    shares = rows.groupby(as_text(rows, names)).size() / len(rows)
    return shares.sub(exact(condition, names), fill_value=0).abs().sum() / 2


def row_with(known, n=1):
    return pd.DataFrame(dict.fromkeys(VALUES) | known, range(n))


@pytest.mark.parametrize(
    "where",
    [
        {"degree": "d"},
        {"count": 9, "is_rich": False},
        {"count": slice(6, None), "town": None},
        {"degree": ["c", "d"], "count": {1, 2, 11}, "town": ["x", None]},
    ],
    ids=str,
)
def test_rows_that_meet_a_condition_follow_the_density(where):
    drawn = tables.sample(KEY, model(), 30_000, where=where)
    assert meets(drawn, where).all()
    assert variation(drawn, where, list(VALUES)) < 0.02


def test_a_function_is_a_condition_too():
    drawn = tables.sample(KEY, model(), 30_000, where=lambda rows: rows["count"] >= 6)
    assert variation(drawn, {"count": slice(6, None)}, ["degree", "count"]) < 0.02
    found = tables.probability(KEY, model(), {"degree": "c"}, where=lambda rows: rows["count"] >= 6)
    assert found == pytest.approx(exact({"count": slice(6, None)}, ["degree"])["c"], abs=0.01)
    with pytest.raises(ValueError, match=r"only 0 of .* rows met where"):
        tables.sample(KEY, model(), 1, where=lambda rows: rows["count"] < 0)
    with pytest.raises(TypeError, match="must give a boolean for each row"):
        tables.sample(KEY, model(), 1, where=lambda rows: rows["count"])


@pytest.mark.parametrize(
    "known", [{"degree": "d"}, {"town": "x"}, {"degree": "b", "count": 7, "town": "y"}], ids=str
)
def test_a_labels_probabilities_are_sums_of_the_density(known):
    shares = tables.predict(model(), row_with(known), "is_rich").iloc[0]
    assert shares[True] == pytest.approx(exact(known, ["is_rich"])["True"], abs=0.02)


@pytest.mark.parametrize(
    "known", [{"degree": "d"}, {"degree": "b", "is_rich": True, "town": "x"}], ids=str
)
def test_a_numbers_quantiles_and_mean_are_those_of_the_density(known):
    levels = (np.arange(500) + 0.5) / 500
    mean, *values = tables.predict(model(), row_with(known), "count", quantiles=levels).iloc[0]
    assert variation(pd.DataFrame({"count": np.int64(values)}), known, ["count"]) < 0.02
    shares = exact(known, ["count"])
    assert mean == pytest.approx(shares @ shares.index.astype(int), abs=0.05)


@pytest.mark.slow
def test_gaps_are_drawn_from_the_density_under_jit_too():
    known, names = {"is_rich": True, "town": "x"}, ["degree", "count"]
    rows = row_with(known, 20_000)
    # Each key has its own error about the density.
    fills = [
        tables.impute(key, model(), rows[:400], draw=True) for key in jax.random.split(KEY, 50)
    ]
    assert variation(pd.concat(fills, ignore_index=True), known, names) < 0.02
    x = tables.encode(model(), rows[:500])
    eager, traced = (
        f(KEY, model(), x, ~np.isnan(x))
        for f in (rf.conditional_sample, jax.jit(rf.conditional_sample))
    )
    assert np.mean(eager == traced) > 0.99
    draws = [
        rf.conditional_sample(key, model(), x, ~np.isnan(x)) for key in jax.random.split(KEY, 16)
    ]
    assert variation(tables.decode(model(), np.concatenate(draws)), known, ["degree"]) < 0.02


@pytest.mark.parametrize(
    ("event", "where"),
    [
        ({"degree": "d"}, {}),
        ({"degree": "d", "count": slice(None, 6), "town": None}, {}),
        ({"degree": "a", "count": slice(7, 9), "is_rich": False, "town": ["y", None]}, {}),
        ({"count": [10, 11], "is_rich": False, "town": "y"}, {}),
        ({"count": slice(3, 8), "is_rich": True}, {"count": slice(7, None), "town": "x"}),
        ({}, {"degree": "c"}),
    ],
    ids=str,
)
def test_probabilities_are_sums_of_the_density(event, where):
    is_given = meets(GRID, where)
    expected = masses()[is_given & meets(GRID, event)].sum() / masses()[is_given].sum()
    assert tables.probability(KEY, model(), event, where=where) == pytest.approx(expected, rel=0.05)


def test_events_of_about_one_in_ten_thousand_are_as_accurate():
    names = ["degree", "count", "is_rich"]
    shares = masses().groupby([GRID[name] for name in names]).sum()
    rare = shares[shares.between(5e-5, 2e-4)]
    assert len(rare) >= 3
    for cells, expected in rare[:3].items():
        event = dict(zip(names, cells, strict=True))
        assert tables.probability(KEY, model(), event) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ({"degree": "z"}, "'degree' never had the label 'z'"),
        ({"degree": None}, "'degree' never had a gap"),
        ({"count": 2.5}, "'count' can't hold the value 2.5"),
        ({"count": -1}, "'count' can't hold the value -1"),
        ({"count": slice(2.2, 2.8)}, "'count' can have no value"),
        ({"count": []}, "'count' can have no value"),
        ({"town": "x", "count": slice(500, 600)}, "'count' has a condition that no row can meet"),
    ],
    ids=str,
)
def test_what_no_row_can_meet_has_no_probability_and_is_named(condition, message):
    assert tables.probability(KEY, model(), condition) == 0
    with pytest.raises(ValueError, match=message):
        tables.sample(KEY, model(), 1, where=condition)
    with pytest.raises(ValueError, match=message):
        tables.probability(KEY, model(), {}, where=condition)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ({"other": 1}, "no column 'other'"),
        ({"count": slice(1, 9, 2)}, "'count' takes a slice without a step"),
        ({"degree": slice("a", "c")}, "'degree' holds labels, which have no range"),
        ("count > 1", "must be a dict by column name, or a function"),
    ],
    ids=str,
)
def test_a_malformed_condition_is_named(condition, message):
    for ask in (
        tables.probability,
        lambda key, own, where: tables.sample(key, own, 1, where=where),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            ask(KEY, model(), condition)


def test_a_rows_answer_does_not_depend_on_the_others():
    rows = FRAME[:60].mask(np.random.default_rng(0).random((60, 4)) < 0.4)
    for ask in (
        functools.partial(tables.predict, model(), column="count"),
        functools.partial(tables.predict, model(), column="degree"),
        functools.partial(tables.impute, KEY, model()),
    ):
        pd.testing.assert_frame_equal(ask(rows)[:40:-1], ask(rows[:40:-1]))


def test_only_the_chosen_columns_are_filled_and_as_they_would_be_with_the_rest():
    rows = FRAME[:60].mask(np.random.default_rng(0).random((60, 4)) < 0.4)
    whole = tables.impute(KEY, model(), rows)
    some = tables.impute(KEY, model(), rows, columns=["town", "count"])
    pd.testing.assert_frame_equal(some, rows.assign(town=whole.town, count=whole["count"]))
    assert tables.impute(KEY, model(), rows, columns="town").town.equals(whole.town)
    with pytest.raises(ValueError, match="no column 'other'"):
        tables.impute(KEY, model(), rows, columns="other")


def test_the_questions_compile_nothing_beyond_scores_and_samples(compilations):
    tables.sample(KEY, model(), len(masses()))
    with compilations() as seen:
        tables.predict(model(), FRAME[:9], "count")
        tables.predict(model(), FRAME[:9], "town")
        tables.impute(KEY, model(), FRAME[:50], draw=True)
        tables.sample(KEY, model(), 5, where={"count": slice(3, 5), "degree": "d"})
        tables.probability(KEY, model(), {"is_rich": True})
    assert not seen
