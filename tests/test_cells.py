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


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"label": "z"}, "'label' never had the label 'z'"),
        ({"count": 2.5}, "'count' can't hold the value 2.5"),
        ({"other": 1}, "'other'"),
    ],
)
def test_an_impossible_condition_is_named(where, message):
    with pytest.raises(ValueError, match=message):
        tables.sample(KEY, model(), 1, where=where)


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
    assert found.columns == ["anomaly_score", "p_value", "column", "expected"]
    assert found["column"][:4].to_list() == ["a", "a", "a", None]
    assert (found["p_value"][:3] < 0.01).all()
    assert found["anomaly_score"].is_finite().all()
    assert (found["p_value"][4:] < 0.01).mean() == pytest.approx(0.01, abs=0.003)
