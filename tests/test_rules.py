"""Rules that nobody declared are found, and every answer keeps them."""

import functools
import itertools

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrfde as rf
from experiments import yardsticks
from jaxrfde import tables
from jaxrfde._rules.calendar import date_parts
from jaxrfde._rules.table import view_of
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.inference import Request
from jaxrfde.tables._encoding import encode_frame
from jaxrfde.tables._rules import in_words
from tests.marks import each
from tests.ruled_tables import CASES, N

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")
every_case = each(CASES, slow=set(CASES) - {"sum", "does not apply"})


def fit(frame, **settings):
    return tables.fit(KEY, frame, **{"effort": 0.05} | settings)


@functools.cache
def model_of(name):
    return fit(CASES[name].frame)


def searched(frame, min_count=5):
    return encode_frame(Frame(frame), Request({}, min_count))


def found(frame, **settings):
    encoded = searched(frame, **settings)
    return in_words(encoded.rules, encoded.schema.codecs)


def letters(text):
    return sorted(text.replace(",", " ").split())


@pytest.mark.parametrize("name", CASES)
def test_a_rule_is_found_in_any_order_of_columns_and_among_gaps(name, rng):
    frame, _, words = CASES[name]
    assert words in found(frame)
    assert letters(words) in map(letters, found(frame.iloc[:, ::-1]))
    assert words in found(frame.mask(rng.random(frame.shape) < 0.1))


@every_case
def test_no_sample_of_a_saved_model_breaks_it(name, tmp_path):
    frame, holds, words = CASES[name]
    rf.save(tmp_path / "model.npz", model_of(name))
    model = rf.load(tmp_path / "model.npz")
    samples = tables.sample(KEY, model, 100_000)
    assert words in tables.rules(model)
    assert holds(samples).all()
    pd.testing.assert_series_equal(samples.dtypes, frame.dtypes)


@every_case
def test_fills_and_conditions_keep_it(name, rng):
    (frame, holds, _), model = CASES[name], model_of(name)
    rows = frame[:150].mask(rng.random((150, frame.shape[1])) < 0.35)
    for draw in (False, True):
        filled = tables.impute(KEY, model, rows, draw=draw)
        assert holds(filled.astype(frame.dtypes)).all()
    row = frame.dropna().iloc[0]
    for column in frame.columns[:3].drop("other", errors="ignore"):
        drawn = tables.sample(KEY, model, 50, where={column: row[column]})
        assert (holds(drawn) & (drawn[column] == row[column])).all()


@pytest.mark.slow
def test_a_fixed_cell_adds_nothing_and_a_wrong_one_is_low_but_finite():
    frame, model = CASES["sum"].frame, model_of("sum")
    scores = tables.log_prob(model, frame)
    assert scores.mean() == pytest.approx(
        tables.log_prob(fit(frame.drop(columns="total")), frame).mean(), abs=0.15
    )
    wrong = tables.log_prob(model, frame.assign(total=frame.total + 0.01))
    assert np.isfinite(wrong).all() and (wrong < scores - 8).all()


def test_the_parts_of_a_given_or_bounded_total_look_like_real_ones():
    frame, model = CASES["sum"].frame, model_of("sum")
    splits = pd.DataFrame({"drug": np.arange(1, 60_001) / 100, "total": 600.0, "other": 0.0})
    splits["ward"] = (600 - splits.drug).round(2)
    exact = splits.sample(
        100_000, replace=True, weights=np.exp(tables.log_prob(model, splits)), random_state=0
    )
    free = tables.sample(KEY, model, 100_000).query("500 <= total <= 700")
    for where, alike in (({"total": 600.0, "other": 0}, exact), ({"total": slice(500, 700)}, free)):
        drawn = tables.sample(KEY, model, 3000, where=where)
        assert (CASES["sum"].holds(drawn) & drawn.total.between(500, 700)).all()
        assert (drawn.ward == 0).mean() == pytest.approx((alike.ward == 0).mean(), abs=0.03)
        assert drawn.drug.mean() == pytest.approx(alike.drug.mean(), rel=0.06)
    capped = frame[frame.total <= 800]
    drawn = tables.sample(KEY, fit(capped, bounds={"total": (0, 800)}), 20_000)
    assert (CASES["sum"].holds(drawn) & (drawn.total <= 800)).all()
    assert drawn.ward.mean() == pytest.approx(capped.ward.mean(), rel=0.12)
    with pytest.raises(ValueError, match="no row can meet"):
        tables.sample(KEY, model, 5, where={"total": 5.0, "drug": 10.0})


@functools.cache
def enumerated():
    rng = np.random.default_rng(0)
    a, b, town = rng.binomial(6, 0.4, 4000), rng.binomial(6, 0.3, 4000), rng.integers(4, size=4000)
    frame = pd.DataFrame({"a": a, "b": b, "total": a + b, "town": np.array([*"pqrs"])[town]})
    frame["county"] = np.array([*"xxyz"])[town]
    frame["pet"] = np.where(town == 3, None, np.where(rng.random(4000) < a / 6, "cat", "dog"))
    values = range(8), range(8), range(10), "pqrs", "xyz", ["cat", "dog", None]
    grid = pd.DataFrame(itertools.product(*values), columns=frame.columns)
    model = fit(frame[frame.total <= 6][:2000])
    return model, grid.assign(mass=np.exp(tables.log_prob(model, grid)))


@pytest.mark.slow
def test_the_density_is_normalised_and_conditions_are_its_sums():
    model, grid = enumerated()
    assert len(tables.rules(model)) == 3
    assert grid.mass.sum() == pytest.approx(1, abs=1e-3)
    for where, rows in (
        ({}, grid),
        ({"total": 5, "county": "x"}, grid.query("total == 5 and county == 'x'")),
        ({"total": slice(2, 3), "pet": None}, grid[grid.total.between(2, 3) & grid.pet.isna()]),
    ):
        assert tables.probability(KEY, model, where) == pytest.approx(rows.mass.sum(), rel=0.03)
        drawn = tables.sample(KEY, model, 20_000, where=where).groupby(["a", "b", "town"]).size()
        exact = rows.groupby(["a", "b", "town"]).mass.sum() / rows.mass.sum()
        assert exact.sub(drawn / 20_000, fill_value=0).abs().sum() / 2 < 0.03


@pytest.mark.slow
@pytest.mark.unoptimised
def test_the_same_rules_hold_under_jit():
    model, grid = enumerated()
    x = tables.encode(model, grid[::50])
    np.testing.assert_allclose(jax.jit(rf.log_prob)(model, x), np.log(grid.mass[::50]), atol=0.01)
    x[:, [0, 1, 3]], x[:, 2], x[:, 5] = np.nan, 5, np.nan
    drawn = tables.decode(model, jax.jit(rf.conditional_sample)(KEY, model, x, ~np.isnan(x)))
    assert (drawn.a + drawn.b == 5).all()
    assert (drawn.county == drawn.town.map(dict(zip("pqrs", "xxyz", strict=True)))).all()


@pytest.mark.slow
def test_a_small_collinear_table_is_filled_and_predicted_exactly(rng):
    a, b = rng.normal(size=(2, 120))
    whole = pd.DataFrame({"a": a, "b": b, "c": a + b})
    frame = whole.assign(a=whole.a.mask(np.arange(120) % 5 == 0))
    model = fit(frame)
    np.testing.assert_allclose(tables.impute(KEY, model, frame).a, a, atol=1e-12)
    np.testing.assert_allclose(tables.predict(model, frame, "a"), np.tile(a, (4, 1)).T, atol=1e-12)


@pytest.mark.slow
def test_known_cells_that_break_a_sum_of_flags_still_get_flags():
    rows = CASES["one-hot"].frame[:3].assign(a=None, b=True, c=True)
    assert not tables.impute(KEY, model_of("one-hot"), rows).a.any()


@pytest.mark.slow
def test_a_target_that_the_given_columns_fix_is_predicted_exactly():
    frame = CASES["sum"].frame
    predicted = tables.predict(fit(frame, target="drug"), frame)
    np.testing.assert_allclose(predicted["q0.05"], frame.drug, atol=1e-9)


def test_a_cell_that_does_not_apply_stays_empty_and_other_gaps_are_filled():
    frame, model = CASES["does not apply"].frame, model_of("does not apply")
    for draw in (False, True):
        men, why = (frame.sex == "m").sum(), "pregnancies is empty where sex is 'm'"
        with pytest.warns(UserWarning, match=f"'pregnancies' keeps {men} of its gaps, since {why}"):
            filled = tables.impute(KEY, model, frame, draw=draw)
        assert (filled.pregnancies.isna() == (frame.sex == "m")).all()
    assert (tables.predict(model, frame, "pregnancies")["mean"].isna() == (frame.sex == "m")).all()


@pytest.mark.slow
def test_whole_numbers_that_spell_dates_are_times(rng):
    dates = CASES["days"].frame.start
    frame = pd.DataFrame({"day": dates.dt.strftime("%Y%m%d").astype(int), "x": rng.random(N)})
    frame["month"] = rng.permutation(frame.day) // 100
    model = fit(frame)
    samples = tables.sample(KEY, model, 100_000)
    assert tables.kinds(model) == {"day": "time", "x": "number", "month": "time"}
    pd.testing.assert_series_equal(samples.dtypes, frame.dtypes)
    assert pd.to_datetime(samples.day.astype(str), format="%Y%m%d").dt.year.nunique() > 3
    assert (samples.month % 100).between(1, 12).all()
    drawn = tables.sample(KEY, model, 50, where={"day": slice(20160227, 20160302)})
    assert set(drawn.day) == {20160227, 20160228, 20160229, 20160301, 20160302}
    filled = tables.impute(KEY, model, frame[:9].assign(day=frame.day[:9].shift()))
    assert filled.day.between(20150101, 20191231).all()
    with pytest.raises(ValueError, match="'day' has 20190231, which spells no date"):
        tables.log_prob(model, frame[:1].assign(day=20190231))


def test_rows_that_break_a_dirty_rule_come_first_with_the_right_value():
    frame, wrong = CASES["sum"].frame.copy(), [3, 400, 800, 900, 1400]
    frame.loc[wrong, "total"] += [0.01, 10, -20, 500, 1e4]
    first = tables.outliers(KEY, frame, effort=0.05).nlargest(5, "anomaly_score").sort_index()
    assert list(first.index) == wrong
    assert (
        first.rule.str.startswith("total = drug + ward (").all() and (first.column == "total").all()
    )
    assert list(first.expected) == list(CASES["sum"].frame.total[wrong])


def test_an_order_may_have_exceptions_but_a_thin_tail_is_no_order(rng):
    start = rng.normal(0, 100, 2000).round()
    end = start + rng.exponential(30, 2000).round()
    end[:4] = start[:4] - 40
    assert found(pd.DataFrame({"start": start, "end": end})) == [
        "end >= start (broken by 0.13% of rows)"
    ]
    assert not found(pd.DataFrame({"start": start, "end": start + rng.normal(28, 10, 2000)}))


def test_a_part_that_is_nearly_always_zero_is_not_left_out(rng):
    fee = np.where(np.arange(20_000) % 4000 == 0, 7.0, 0)
    a, b = rng.integers(1000, size=(2, 20_000))
    frame = pd.DataFrame({"a": a, "b": b, "fee": fee, "total": a + b + fee})
    assert found(frame) == ["total = a + b + fee"]


def test_a_rule_names_no_label_or_value_with_too_few_holders(rng):
    town = np.where(np.arange(N) < 3, "Hamlet", rng.choice([*"abcdefgh"], N))
    rate = pd.Series(town).map(
        dict(zip("abcdefgh", range(11, 91, 10), strict=True)) | {"Hamlet": 7777}
    )
    frame = pd.DataFrame({"town": town, "rate": rate, "x": np.where(town == "Hamlet", np.nan, 1.5)})
    assert found(frame) == ["town fixes rate"]
    assert "7777" not in str(searched(frame).rules)
    assert "7777" in str(searched(frame, min_count=1).rules)
    # Each person's own values go together, but are no rule.
    person = rng.integers(100, size=N)
    values = {name: rng.integers(30, size=100)[person] for name in ("a", "b")}
    assert not found(pd.DataFrame(values | {"patient_id": person}))


@pytest.mark.slow
def test_independent_columns_show_no_rule():
    makers = [
        lambda rng, n: rng.normal(rng.normal(0, 3), 1, n).round(rng.integers(4)),
        lambda rng, n: rng.lognormal(0, 2, n) * (rng.random(n) < rng.random()),
        lambda rng, n: rng.poisson(rng.exponential(3), n),
        lambda rng, n: rng.random(n) < rng.random() ** 2,
        lambda rng, n: np.char.add("v", (rng.zipf(1.7, n) % rng.integers(2, 30)).astype(str)),
        lambda rng, n: pd.Timestamp("2020") + pd.to_timedelta(rng.integers(400, size=n), "D"),
    ]
    shown = 0
    for rng in map(np.random.default_rng, range(200)):
        n, picks = round(20 * 100 ** rng.random()), rng.integers(6, size=rng.integers(3, 13))
        frame = pd.DataFrame({f"x{j}": makers[k](rng, n) for j, k in enumerate(picks)})
        shown += bool(found(frame.mask(rng.random(frame.shape) < rng.choice([0, 0, 0.1, 0.4]))))
    assert shown <= 2


@pytest.mark.parametrize("name", yardsticks.TABLES)
def test_rules_of_real_tables_hold_in_their_other_halves(name, data_file):
    folder = data_file(f"mixed/{name}.csv.gz").parents[1]
    train, test = yardsticks.split(yardsticks.read_table(folder, name))
    encoded = searched(train)
    with np.errstate(all="ignore"):
        broken = encoded.rules.broken(view_of(encoded.schema.encode(Frame(test), is_judged=True).T))
    assert (broken.mean(1) <= 0.005).all()
    wanted = {
        "adult": "education fixes education_num",
        "ames": "Garage_Area = 0 where Garage_Type is 'No_Garage'",
        "flights": "dep_delay is empty where cancelled is True",
        "penguins": "island = 'Biscoe' where species is 'Gentoo'",
        "rand_health": "inpatient_dollars = 0 where admissions is 0",
    }
    words = [rule.split(" (broken")[0] for rule in in_words(encoded.rules, encoded.schema.codecs)]
    assert wanted[name] in words if name in wanted else not words


def test_the_calendar_is_numpys():
    days = np.arange(-200_000, 200_000, 7.0)
    dates = pd.DatetimeIndex(days.astype(int).astype("M8[D]"))
    parts = date_parts(days)
    expected = dates.year, dates.month - 1, dates.day - 1, dates.day_of_week
    np.testing.assert_array_equal(list(parts.values()), expected)
