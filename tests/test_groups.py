"""Rows that belong together: patients and their visits, customers and their orders."""

import functools
import io
import itertools

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxrfde as rf
from jaxrfde import tables
from tests.test_cli import run

KEY = jax.random.key(0)
GROUPING = {"group": "patient", "order": "day"}
pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")


def visits(n, seed):
    """Pressure stays near a patient's own level, which depends on age and sex."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(n), rng.integers(1, 7, n))
    each = lambda values: np.asarray(values)[patient]
    born, is_man = rng.integers(1940, 2000, n), rng.random(n) < 0.5
    level = 120 + (1970 - born) / 2 + 25 * is_man + rng.normal(0, 10, n)
    waits = pd.Series(rng.choice([7, 14, 30], len(patient))).groupby(patient).cumsum()
    day = each(rng.integers(0, 300, n)) + waits
    return pd.DataFrame(
        {
            "patient": 10_000 * seed + patient,
            "born": each(born),
            "sex": each(np.where(is_man, "m", "f")),
            "day": day,
            "visit": waits.groupby(patient).cumcount() + each(rng.integers(1, 9, n)),
            "since_referral": day + each(rng.integers(10, 90, n)),
            "pressure": (each(level) + rng.normal(0, 2, len(patient))).round(1),
        }
    )


VISITS, LATER = visits(400, 1), visits(80, 2)


def fit(frame, **settings):
    return tables.fit(KEY, frame, **{"effort": 0.1} | settings)


@functools.cache
def model():
    return fit(VISITS.sample(frac=1, random_state=0), **GROUPING)


def keeps_its_rules(frame):
    rows = frame.assign(wait=frame.since_referral - frame.day).groupby("patient")
    is_constant = (rows[["born", "sex", "wait"]].nunique() == 1).all(axis=None)
    return (
        is_constant
        and (rows.day.diff().dropna() > 0).all()
        and (rows.visit.diff().dropna() == 1).all()
    )


def test_a_saved_model_samples_whole_groups_that_keep_their_rules(tmp_path):
    rf.save(tmp_path / "model.npz", model())
    loaded = rf.load(tmp_path / "model.npz")
    drawn = tables.sample(KEY, loaded, 3000)
    pd.testing.assert_series_equal(drawn.dtypes, VISITS.dtypes)
    assert drawn.patient.nunique() == 3000 and not drawn.patient.isin(VISITS.patient).any()
    assert keeps_its_rules(drawn) and len(drawn) == pytest.approx(3.5 * 3000, rel=0.1)
    assert drawn.groupby("patient").pressure.diff().abs().median() < 3
    assert drawn.born.corr(drawn.pressure) == pytest.approx(
        VISITS.born.corr(VISITS.pressure), abs=0.15
    )
    assert {"sex never changes within patient", "visit = the previous visit + 1"} <= set(
        tables.rules(loaded)
    )
    np.testing.assert_array_equal(tables.log_prob(loaded, LATER), tables.log_prob(model(), LATER))
    assert tables.sample(KEY, loaded, 0).empty


def test_conditions_are_on_whole_groups():
    drawn = tables.sample(KEY, model(), 50, where={"sex": "f", "born": slice(1950, 1960)})
    assert (drawn.sex == "f").all() and drawn.born.between(1950, 1960).all()
    assert drawn.patient.nunique() == 50
    high = tables.sample(KEY, model(), 50, where=lambda rows: rows.pressure > 140)
    assert (high.pressure > 140).all() and high.patient.nunique() == 50 and keeps_its_rules(high)
    assert tables.probability(KEY, model(), {"sex": "f"}) == pytest.approx(0.5, abs=0.06)
    with pytest.raises(ValueError, match="'pressure' changes within a group"):
        tables.sample(KEY, model(), 1, where={"pressure": 120})


@pytest.mark.slow
def test_the_probabilities_of_all_groups_sum_to_one(rng):
    group = np.repeat(np.arange(400), rng.integers(1, 4, 400))
    time = pd.Series(rng.integers(1, 3, len(group))).groupby(group).cumsum()
    frame = pd.DataFrame({"id": group, "kind": group % 2 == 0, "time": time})
    frame["flag"] = rng.random(len(group)) < 0.2 + 0.5 * frame.kind
    rows = itertools.count()
    every = [
        (i, kind, *row)
        for kind, length in itertools.product([False, True], (1, 2, 3))
        for times in itertools.combinations(range(1, 8), length)
        for flags, i in zip(itertools.product([False, True], repeat=length), rows, strict=False)
        for row in zip(times, flags, strict=True)
    ]
    every, fitted = pd.DataFrame(every, columns=frame.columns), fit(frame, group="id", order="time")
    masses = np.exp(pd.Series(tables.log_prob(fitted, every)).groupby(every.id).sum())
    assert masses.sum() == pytest.approx(1, abs=0.005)
    lengths = tables.sample(KEY, fitted, 10_000).groupby("id").size().value_counts(normalize=True)
    exact = masses.groupby(every.groupby("id").size()).sum()
    np.testing.assert_allclose(lengths.sort_index(), exact, atol=0.02)


def test_answers_come_back_in_the_callers_order():
    mixed = LATER.sample(frac=1, random_state=1)
    np.testing.assert_allclose(
        tables.log_prob(model(), mixed), tables.log_prob(model(), LATER)[mixed.index], atol=1e-4
    )
    pd.testing.assert_frame_equal(
        tables.predict(model(), mixed, "pressure").sort_index(),
        tables.predict(model(), LATER, "pressure"),
    )
    polars = tables.log_prob(model(), pl.from_pandas(LATER))
    np.testing.assert_array_equal(polars, tables.log_prob(model(), LATER))


def test_predictions_use_earlier_and_later_rows():
    misses = abs(tables.predict(model(), LATER, "pressure")["q0.5"] - LATER.pressure)
    rows = LATER.groupby("patient")
    is_first, is_alone = rows.cumcount() == 0, rows.day.transform("size") == 1
    assert misses[~is_first].mean() < 3 and misses[is_first & ~is_alone].mean() < 4
    assert misses[is_alone].mean() > 5
    sexes = tables.predict(model(), LATER.drop(columns="sex"), "sex")
    assert (sexes.idxmax(axis=1) == LATER.sex).mean() > 0.75
    # Rows that are yet to come are forecast from those that have.
    hidden = LATER.assign(pressure=LATER.pressure.where(is_first))
    ahead = tables.predict(model(), hidden, "pressure")[rows.cumcount() > 1]
    assert LATER.pressure[ahead.index].between(ahead["q0.05"], ahead["q0.95"]).mean() > 0.8
    assert (ahead["q0.95"] - ahead["q0.05"]).median() < 20


@pytest.mark.parametrize("draw", [False, True])
def test_fills_use_the_groups_other_rows_and_keep_its_rules(rng, draw):
    is_hidden = (rng.random(LATER.shape) < 0.3) & ~LATER.columns.isin(["patient", "day"])
    filled = tables.impute(KEY, model(), LATER.mask(is_hidden)[::-1], draw=draw)[::-1]
    assert filled.notna().all(axis=None) and keeps_its_rules(filled)
    assert (filled == LATER).to_numpy()[~is_hidden].all()
    assert abs(filled.pressure - LATER.pressure)[is_hidden[:, -1]].median() < 4


def test_a_row_that_is_odd_for_its_own_history_is_found():
    rows = LATER.copy()
    last = rows[rows.groupby("patient").cumcount() == 5]
    low, other = last.pressure.idxmin(), last.pressure.idxmax()
    rows.loc[low, "pressure"] += 30  # as is usual for others
    rows.loc[other, "born"] += 1
    found = tables.outliers(KEY, rows, model=model())
    assert set(found.anomaly_score.nlargest(2).index) == {low, other}
    assert found.column[low] == "pressure" and abs(found.expected[low] - LATER.pressure[low]) < 6
    assert (found.expected[other], found.rule[other]) == (
        LATER.born[other],
        "born never changes within patient",
    )
    alone = tables.outliers(
        KEY, pd.concat([rows, VISITS], ignore_index=True), effort=0.05, **GROUPING
    )
    assert {low, other} <= set(alone.anomaly_score.nlargest(5).index)


def test_a_comparison_judges_whole_groups():
    other = visits(400, 3)
    dealt = other.assign(pressure=np.random.default_rng(0).permutation(other.pressure))
    assert tables.compare(KEY, VISITS, other, **GROUPING).p_value > 0.05
    report = tables.compare(KEY, VISITS, dealt, **GROUPING)
    assert report.detection > 0.9 and report.columns.column[0] == "pressure"
    assert sorted(report.columns.column) == sorted(VISITS)


@pytest.mark.slow
def test_two_linked_tables_are_one_left_join(rng):
    customers = pd.DataFrame({"customer_id": range(500), "age": rng.integers(18, 80, 500)})
    customers["email"] = [f"{k}@example.com" for k in range(500)]
    owner = np.repeat(range(500), rng.poisson(customers.age / 40))
    orders = pd.DataFrame({"order_id": 7000 + np.arange(len(owner)), "customer_id": owner})
    orders["placed"] = pd.Timestamp("2024") + pd.to_timedelta(
        rng.integers(365, size=len(owner)), "D"
    )
    orders["paid"], orders["currency"] = rng.lognormal(3, 1, len(owner)).round(2), "EUR"
    joined = customers.merge(orders, how="left")
    fitted = fit(joined, group="customer_id", order="placed")
    drawn = tables.sample(KEY, fitted, 4000)
    is_empty = drawn[["order_id", "placed", "paid", "currency"]].isna()
    assert (is_empty.all(axis=1) == is_empty.any(axis=1)).all()
    assert len(drawn[[*customers]].drop_duplicates()) == 4000 == drawn.email.nunique()
    assert not drawn.customer_id.duplicated(keep=False)[is_empty.paid].any()
    assert drawn.order_id.dropna().is_unique
    assert is_empty.paid.sum() / 4000 == pytest.approx(joined.paid.isna().sum() / 500, abs=0.05)
    pd.testing.assert_frame_equal(tables.impute(KEY, fitted, joined), joined)
    assert np.isfinite(tables.log_prob(fitted, joined)).all()


@pytest.mark.slow
def test_an_order_never_passes_a_groups_own_end(rng):
    ends = (
        VISITS.groupby("patient").day.transform("max") + rng.geometric(0.1, 20_000)[VISITS.patient]
    )
    fitted = fit(VISITS[["patient", "day"]].assign(end=ends), **GROUPING)
    drawn = tables.sample(KEY, fitted, 2000)
    assert "end >= day" in tables.rules(fitted) and (drawn.day <= drawn.end).all()
    assert drawn.patient.nunique() == 2000


@pytest.mark.slow
def test_min_count_counts_groups():
    frame = VISITS.assign(
        note=np.where(VISITS.patient < 10_004, "rare", np.where(VISITS.day % 2, "a", "b"))
    )
    assert (frame.note == "rare").sum() > 10
    assert "rare" not in str(jax.tree.structure(fit(frame, effort=0.01, **GROUPING)))


@pytest.mark.slow
def test_a_repeated_key_suggests_a_group():
    with pytest.warns(UserWarning, match="pass group='patient'"):
        fit(VISITS[["patient", "pressure"]], effort=0.01)


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (
            VISITS.assign(patient=VISITS.patient.mask(VISITS.index == 7)),
            {},
            "group, but has a gap in row 7",
        ),
        (
            VISITS.assign(day=VISITS.day.mask(VISITS.index == 7)),
            {},
            "order, but has a gap in row 7",
        ),
        (
            pd.concat([VISITS] * 8).assign(patient=1),
            {"min_count": 1},
            r"rows, and the most is 10,000",
        ),
        (VISITS, {"order": "sex"}, "'sex' is the order, so it must hold numbers or times"),
        (VISITS, {"group": "who"}, "group names 'who'"),
        (VISITS, {"group": None, "order": []}, "order names no column"),
        (VISITS, {"target": "pressure"}, "has no target"),
        (VISITS, {"weights": VISITS.day}, "same for all the rows"),
        (VISITS[["patient", "sex"]], {"order": None}, "no column changes within a group"),
    ],
    ids=range(9),
)
def test_bad_input_is_named(frame, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(frame, **GROUPING | settings)


@pytest.mark.slow
def test_the_command_line_knows_groups(tmp_path):
    VISITS.to_csv(data := tmp_path / "visits.csv", index=False)
    LATER.assign(pressure=LATER.pressure.shift()).to_csv(
        later := tmp_path / "later.csv", index=False
    )
    flags = "--group", "patient", "--order", "day"
    run("fit", data, "-o", saved := tmp_path / "model.npz", "--effort", "0.05", *flags)
    table = lambda *command: pd.read_csv(io.StringIO(run(*command).stdout))
    drawn = table("sample", saved, "-n", "30", "--where", "sex=f")
    assert drawn.patient.nunique() == 30 and keeps_its_rules(drawn) and (drawn.sex == "f").all()
    assert table("score", saved, later).log_prob.notna().all()
    assert table("impute", saved, later).pressure.notna().all()
    assert table("predict", saved, later, "--column", "pressure")["mean"].between(60, 220).all()
    assert table("outliers", later, "--model", saved).p_value.min() < 0.01
    assert "rule: sex never changes within patient" in run("info", saved).stdout
    assert "Detection" in run("compare", data, later, *flags).stdout
