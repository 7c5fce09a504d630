"""Questions about a frame's cells: what fills a gap, what goes with a condition, what is odd."""

import functools

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from jaxrfde import tables
from jaxrfde.sklearn import Imputer

pytestmark = pytest.mark.slow
KEY, N = jax.random.key(0), 8000
_rng = np.random.default_rng(0)
_code, _a = _rng.integers(0, 5, N), _rng.normal(size=N)
WHOLE = pd.DataFrame(
    {
        "label": np.array([*"pqrst"])[_code],
        "level": 10 * _code + _rng.normal(size=N),
        "a": _a,
        "b": 0.8 * _a + 0.6 * _rng.normal(size=N),
        "count": pd.array(_rng.poisson(3, N), "Int64"),
    },
).set_axis(_rng.permutation(N) // 2)
IS_GAP = _rng.random(WHOLE.shape) < 0.2
BLANKED = WHOLE.mask(IS_GAP)
B_GIVEN_A = stats.norm(0.8, 0.6)  # where a is 1


@functools.cache
def model():
    return tables.fit(KEY, BLANKED, effort=0.3)


@pytest.mark.parametrize("draw", [False, True])
def test_gaps_get_valid_values_and_all_else_comes_back(draw):
    frame = BLANKED.assign(note="kept")
    filled = tables.impute(KEY, model(), frame, draw=draw)
    assert filled.notna().all().all()
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame)
    has_level = IS_GAP[:, 0] & ~IS_GAP[:, 1]
    assert (filled.label == WHOLE.label)[has_level].mean() > 0.97
    assert filled["count"].min() >= 0


def test_a_small_tables_gaps_are_filled_near_the_truth():
    small, rows = tables.fit(KEY, BLANKED[:400], effort=0.3), WHOLE[400:]
    filled = tables.impute(KEY, small, rows.assign(b=np.nan, label=None))
    assert abs(filled.b - 0.8 * rows.a).mean() < 0.2  # 0.64 for the median of all
    assert (filled.label == rows.label).mean() > 0.97


def test_two_gaps_are_drawn_together():
    filled = tables.impute(KEY, model(), WHOLE.assign(label=None, level=np.nan), draw=True)
    codes = filled.label.map("pqrst".index)
    assert (abs(filled.level - 10 * codes) < 4).mean() > 0.95
    np.testing.assert_allclose(codes.value_counts(normalize=True), 0.2, atol=0.06)


def test_any_column_is_predicted_whatever_it_holds():
    rows = WHOLE[:50].assign(a=1.0)
    found = tables.predict(model(), rows, "b")
    assert list(found) == ["mean", "q0.05", "q0.5", "q0.95"]
    np.testing.assert_allclose(found.mean(), [0.8, *B_GIVEN_A.ppf([0.05, 0.5, 0.95])], atol=0.15)
    for other in (rows.assign(b=99.0), rows.drop(columns="b")):
        pd.testing.assert_frame_equal(tables.predict(model(), other, "b"), found)
    assert (tables.predict(model(), rows, "label").idxmax(axis=1) == rows.label).all()
    with pytest.raises(ValueError, match="say which column"):
        tables.predict(model(), rows)


def test_samples_meet_their_conditions():
    drawn = tables.sample(KEY, model(), 3000, where={"label": "r", "a": 1.0})
    assert (drawn.label == "r").all() and (drawn.a == 1).all()
    assert stats.kstest(drawn.b.dropna(), B_GIVEN_A.cdf).statistic < 0.1
    drawn = tables.sample(KEY, model(), 3000, where={"label": "s"})
    assert drawn.level.median() == pytest.approx(30, abs=0.3)
    assert drawn.level.isna().mean() == pytest.approx(0.2, abs=0.05)


def test_a_range_of_a_continuum_has_its_share_and_a_point_has_none():
    ask = functools.partial(tables.probability, KEY, model())
    drawn = tables.sample(KEY, model(), 200_000)
    assert ask({"a": slice(1, 1.5)}) == pytest.approx(drawn.a.between(1, 1.5).mean(), rel=0.05)
    narrow = ask({"a": slice(1, 1 + 1e-7)})  # narrower than float32 resolves
    assert narrow / 1e-7 == pytest.approx(drawn.a.between(0.97, 1.03).mean() / 0.06, rel=0.1)
    assert ask({"a": 1.0}) == 0
    assert ask({"a": 1.0}, where={"a": 1.0}) == pytest.approx(1, abs=0.03)
    for hi in (1.5, 1 + 1e-7):
        rows = tables.sample(KEY, model(), 500, where={"a": slice(1, hi), "b": slice(None, 0)})
        assert rows.a.between(1, hi).all() and (rows.b <= 0).all()
        assert rows.b.nunique() > 490


def test_a_tight_relation_holds_whichever_end_is_hidden(rng):
    start = pd.Timestamp("2023") + pd.to_timedelta(rng.integers(0, 525_600, 1500), "min")
    end = start + pd.to_timedelta(rng.integers(5, 61, 1500), "min")
    calls = pd.DataFrame({"start": start, "end": end, "a": rng.normal(size=1500)})
    fitted, rows = tables.fit(KEY, calls), calls[:300]
    for name, other in (("start", "end"), ("end", "start")):
        for answer in (
            tables.impute(KEY, fitted, rows.assign(**{name: None})),
            tables.impute(KEY, fitted, rows.assign(**{name: None}), draw=True),
            tables.sample(KEY, fitted, 300, where={other: calls[other][0]}),
            rows.assign(**{name: tables.predict(fitted, rows, name)["q0.5"]}),
        ):
            minutes = (answer.end - answer.start).dt.total_seconds() / 60
            assert minutes.median() == pytest.approx(32, abs=8)
            assert minutes.between(1, 120).mean() > 0.97
    day = tables.sample(KEY, fitted, 300, where={"start": slice("2023-03-01", "2023-03-01")})
    assert (day.start.dt.date.astype(str) == "2023-03-01").all()
    assert day.start.dt.hour.nunique() == 24
    backwards = {"start": calls.start.median(), "end": calls.start.quantile(0.25)}
    with pytest.raises(ValueError, match=r"'end' has a condition that no row can meet.*'start'"):
        tables.sample(KEY, fitted, 1, where=backwards)


def test_samples_conditions_and_predictions_agree_on_a_rare_label(data_file):
    adult = pd.read_csv(data_file("mixed/adult.csv.gz"))[:2000]
    fitted, rich = tables.fit(KEY, adult, effort=0.3), adult.income.max()
    free = tables.sample(KEY, fitted, 150_000).query("education == 'Doctorate'")
    where = {"education": "Doctorate"}
    answers = [
        (tables.sample(KEY, fitted, 2000, where=where).income == rich).mean(),
        tables.probability(KEY, fitted, {"income": rich}, where=where),
        tables.predict(fitted, pd.DataFrame(dict.fromkeys(adult) | where, [0]), "income")[rich][0],
    ]
    np.testing.assert_allclose(answers, (free.income == rich).mean(), atol=0.04)


@pytest.mark.parametrize("unusual", [["other"] * 18, [f"other {k}" for k in range(18)]])
def test_impossible_numbers_are_odder_than_unusual_labels(rng, unusual):
    height = rng.normal(170, 9, 1500).round(1)
    people = pd.DataFrame(
        {
            "weight": (height - 98 + rng.normal(0, 9, 1500)).round(1),
            "age": rng.integers(18, 90, 1500),
            "height": height,
            "group": [*rng.choice([*"abc"], 1482), *unusual],
        }
    )
    people.loc[0, "weight"], people.loc[1, "age"], people.loc[2, "height"] = 7200, -999, 1.75
    oddest = tables.outliers(KEY, people).nlargest(3, "anomaly_score")
    assert oddest.column.to_dict() == {0: "weight", 1: "age", 2: "height"}


def test_the_imputer_finds_the_conditional_median():
    x = BLANKED[["a", "b"]].to_numpy()
    filled = Imputer(effort=0.3, random_state=0).fit_transform(x)
    rows = IS_GAP[:, 3] & ~IS_GAP[:, 2]
    assert abs(filled[rows, 1] - 0.8 * x[rows, 0]).mean() < 0.08
    np.testing.assert_array_equal(filled[~np.isnan(x)], x[~np.isnan(x)])


def test_rows_that_come_one_at_a_time_get_their_own_draws_and_runs_repeat():
    x = BLANKED[["a", "b"]].to_numpy()
    imputer = Imputer(effort=0.3, draw=True, random_state=0).fit(x)
    a = np.linspace(-1, 1, 60)
    fill = lambda: np.array([imputer.transform([[own, np.nan]])[0, 1] for own in a])
    assert (fill() - 0.8 * a).std() == pytest.approx(0.6, abs=0.2)
    np.testing.assert_array_equal(fill(), fill())


def test_a_later_frame_is_filled_and_read_in_its_own_spelling():
    rows = WHOLE[:200].assign(label=WHOLE.label[:200].str.upper().to_numpy())
    expected = tables.predict(model(), WHOLE[:200], "level")
    pd.testing.assert_frame_equal(tables.predict(model(), rows, "level"), expected)
    with pytest.raises(ValueError, match="'label' mostly holds labels that the model doesn't know"):
        tables.predict(model(), rows.assign(label="new"), "level")
    later = rows.astype({"count": "Int8"}).mask(IS_GAP[:200])
    filled = tables.impute(KEY, model(), later)
    assert (filled["count"].dtype, set(filled.label)) == ("Int8", {*"PQRST"})
    pd.testing.assert_frame_equal(filled.mask(later.isna()), later)


def test_cells_that_are_odd_only_for_their_category_come_first(rng):
    code, other = rng.integers(0, 30, N), np.zeros(N, int)
    other[:20] = rng.integers(1, 30, 20)
    level = 10 * ((code + other) % 30) + rng.normal(size=N)
    frame = WHOLE[["a", "b"]].assign(label=[f"k{k}" for k in code], level=level)
    found = tables.outliers(KEY, frame)
    assert found.index.equals(frame.index)
    assert (np.argsort(-found.anomaly_score.to_numpy())[:20] < 20).sum() >= 17
    blames_level = (found.column[:20] == "level").to_numpy()
    assert blames_level.sum() >= 17
    misses = found.expected[:20][blames_level] - 10 * code[:20][blames_level]
    assert abs(misses).median() < 2


def test_a_row_cannot_hide_among_its_own_copies_or_behind_a_gap():
    frame = BLANKED.reset_index(drop=True)
    frame.loc[:2] = [["p", 0.0, 9.0, np.nan, 3]] * 3
    frame.loc[3] = None
    found = tables.outliers(KEY, pl.from_pandas(frame), effort=0.3)
    assert found.columns == ["anomaly_score", "p_value", "column", "expected", "rule"]
    assert found["column"][:4].to_list() == ["a", "a", "a", None]
    assert (found["p_value"][:3] < 0.01).all()
    assert found["anomaly_score"].is_finite().all()
    # The same row beside a usual value is not odd, so it is the 9 that was found.
    frame.loc[:2, "a"] = 0.0
    assert (tables.outliers(KEY, frame, effort=0.3).p_value[:3] > 0.05).all()
