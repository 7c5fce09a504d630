"""Rows that come after those of the fit, in time or in a later fit."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import signal

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde._chains import prepare
from jaxrfde._conditional.backtest import backtest
from jaxrfde._data.folds import named_positions

KEY, N = jax.random.key(0), 720
pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")


def fit(frame, **settings):
    return tables.fit(KEY, frame, **{"effort": 0.3} | settings)


def wandering(rng, n, memory=0.97):
    noise = rng.normal(size=n + 500)
    return signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise)[500:]


def readings():
    """Two months by the hour. The first ends in a warm spell, and only `meter` has a trend."""
    rng, hours = np.random.default_rng(0), np.arange(2 * N)
    warmth = wandering(rng, 2 * N) + 2 * np.exp(-(((hours - N) / 40) ** 2))
    dew = wandering(rng, 2 * N)
    columns = {
        "time": pd.Timestamp("2024-06-01") + pd.to_timedelta(hours, "h"),
        "warmth": 20 + 4 * warmth,
        "dew": 12 + 3 * dew,
        "damp": 60 + 8 * (dew - warmth) + rng.normal(size=2 * N),
        "sky": np.where(dew + 0.5 * rng.normal(size=2 * N) > 0, "grey", "clear"),
        "meter": 500 + hours + 10 * rng.normal(size=2 * N),
    }
    frame = pd.DataFrame(columns)
    return frame[:N], frame[N:].reset_index(drop=True)


JUNE, JULY = readings()
WEATHER = ["warmth", "dew", "damp", "sky"]


@functools.cache
def dated():
    return fit(JUNE)


@functools.cache
def with_and_without():
    return fit(JUNE[["time", *WEATHER]]), fit(JUNE[WEATHER])


def miss(found, name):
    return abs(found.astype(float) - JULY[name]).mean()


@pytest.mark.parametrize(
    ("make", "follows", "has_slope"),
    [
        (lambda rng, t: rng.normal(size=N), 0, 0),
        (lambda rng, t: wandering(rng, N), 0, 0),
        (lambda rng, t: t / 6 + rng.normal(size=N), 1, 1),
        (lambda rng, t: np.where(rng.random(N) < 0.4, np.nan, t / 3 + rng.normal(size=N)), 1, 1),
        (lambda rng, t: np.minimum(t, 10) + rng.normal(size=N), 1, 0),
        (lambda rng, t: 2 * np.sin(2 * np.pi * t) + rng.normal(size=N), 1, 0),
    ],
    ids=["noise", "wandering", "a line", "a line with gaps", "a line that stops", "a cycle"],
)
def test_a_backtest_supports_only_what_went_on(rng, make, follows, has_slope):
    days = np.arange(N) / 24
    cycles = np.stack([np.sin(2 * np.pi * days), np.cos(2 * np.pi * days)])
    columns = [make(rng, days)[None] for _ in range(40)]
    found = backtest(days, cycles, columns, np.ones(N))
    assert found.alone.mean() == pytest.approx(follows, abs=0.1)
    assert found.has_slope.mean() == pytest.approx(has_slope, abs=0.1)


def test_a_time_adds_nothing_beside_a_column_that_speaks_for_it(rng):
    days = np.arange(N, dtype=float)
    units = days + 50 * rng.normal(size=N)
    columns = [units[None], 2.5 * units[None] + rng.normal(size=N)]
    found = backtest(days, np.zeros((0, N)), columns, np.ones(N))
    assert found.alone.all()
    assert not found.beside.any()
    assert not np.any(backtest(days // 300, np.zeros((0, N)), columns, np.ones(N)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["warmth", "damp"])
def test_next_months_gaps_are_filled_as_well_as_without_the_date(name):
    rows = JULY.assign(**{name: np.nan})
    for ask in (
        lambda model: tables.impute(KEY, model, rows)[name],
        lambda model: tables.predict(model, rows, name)["mean"],
    ):
        found, without = (miss(ask(model), name) for model in with_and_without())
        assert found < 1.1 * without


@pytest.mark.slow
def test_a_trend_is_followed_beside_columns_that_have_none():
    rows = JULY[::4].assign(meter=np.nan, warmth=np.nan, damp=np.nan)
    for draw in (False, True):
        filled = tables.impute(KEY, dated(), rows, draw=draw)
        assert miss(filled.meter, "meter") < 40  # the last level would be off by 360
        assert abs(filled.warmth.mean() - JUNE.warmth.mean()) < 2  # June ended 8 above that
    x = tables.encode(dated(), rows)
    np.testing.assert_allclose(
        rf.impute(KEY, dated(), x), tables.encode(dated(), tables.impute(KEY, dated(), rows)), 1e-4
    )


@pytest.mark.slow
def test_next_months_rows_are_no_odder_for_their_date():
    found, without = (tables.outliers(KEY, JULY, model=model) for model in with_and_without())
    assert (found.p_value < 0.01).mean() < (without.p_value < 0.01).mean() + 0.03
    # The range is rounded outwards, and so takes in the next few hours.
    assert (found.column[6:] != "time").all()


@pytest.mark.slow
def test_faults_are_still_found_in_later_rows():
    rows = JULY[300:304].reset_index(drop=True)
    rows.loc[0, "damp"] *= 60
    rows.loc[1, "meter"] = 600  # as it stood in June
    rows.loc[2, "time"] = pd.Timestamp("2204-07-13")
    rows.loc[3, "time"] = pd.Timestamp("1970-01-01")
    found = tables.outliers(KEY, rows, model=dated())
    assert found.column.tolist() == ["damp", "meter", "time", "time"]
    assert (found.p_value < 0.01).all()
    assert found.expected[0] == pytest.approx(JULY.damp[300], abs=5)
    assert found.expected[1] == pytest.approx(JULY.meter[301], abs=40)


@pytest.mark.slow
def test_a_rows_answer_is_its_own_and_survives_saving(tmp_path):
    rf.save(tmp_path / "model.npz", dated())
    rows = pd.concat([JUNE[-400:-380], JULY[100:120]], ignore_index=True).sample(40, random_state=0)
    for ask in (
        lambda model, rows: tables.predict(model, rows, "sky"),
        lambda model, rows: tables.predict(model, rows, "dew"),
        lambda model, rows: tables.outliers(KEY, rows, model=model)[["p_value"]],
    ):
        alone = ask(rf.load(tmp_path / "model.npz"), rows[:20])
        pd.testing.assert_frame_equal(alone, ask(dated(), rows)[:20], atol=1e-4)


@pytest.mark.slow
def test_a_target_is_predicted_as_well_as_without_the_date():
    model, without = (
        fit(JUNE[[*more, "dew", "warmth"]], target="warmth") for more in (["time"], [])
    )
    found, rival = (tables.predict(each, JULY) for each in (model, without))
    assert miss(found["q0.5"], "warmth") < 1.1 * miss(rival["q0.5"], "warmth")
    covers = lambda found: JULY.warmth.between(found["q0.05"], found["q0.95"]).mean()
    assert covers(found) > covers(rival) - 0.1
    filled = tables.impute(KEY, model, JULY.assign(warmth=np.nan))
    np.testing.assert_allclose(filled.warmth, found["q0.5"], atol=1e-3)
    drawn = tables.impute(KEY, model, JULY.assign(warmth=np.nan), draw=True)
    assert drawn.warmth.std() == pytest.approx(JUNE.warmth.std(), rel=0.25)
    alarms = lambda model: (tables.outliers(KEY, JULY, model=model).p_value < 0.01).mean()
    assert alarms(model) < alarms(without) + 0.03


class Surveyed(Exception):
    pass


def folds_of(frame, monkeypatch, **settings):
    """Each row's place among the folds, by its `tag`. Nothing is trained."""
    observe = prepare.observe

    def stop(seed, data, plan):
        raise Surveyed(observe(seed, data, plan))

    with monkeypatch.context() as patch, pytest.raises(Surveyed) as caught:
        patch.setattr(prepare, "observe", stop)
        fit(frame, **settings)
    return pd.Series(caught.value.args[0].holders.folds[0, : len(frame)], frame.tag).sort_index()


@pytest.mark.parametrize("has_key", [False, True])
def test_the_same_rows_are_held_out_in_any_order_and_among_new_ones(rng, monkeypatch, has_key):
    """The new rows change the labels' codes, the times' origin and the numbers' centres."""
    is_new = np.arange(3000) >= 1000
    frame = pd.DataFrame(
        {
            "tag": np.sort(rng.normal(size=3000)),
            "shop": np.where(is_new, "new", rng.choice(["north", "south"], 3000)),
            "day": pd.to_datetime(19_000 + 900 * is_new + rng.integers(99, size=3000), unit="D"),
            "count": 10**9 + 10**6 * is_new + rng.integers(500, size=3000),
        }
    )
    kinds = {"count": "integer"}
    if has_key:
        frame["patient"], kinds["patient"] = rng.integers(400, size=3000).astype(str), "key"
    before = folds_of(frame[:1000], monkeypatch, kinds=kinds)
    after = folds_of(frame.sample(frac=1, random_state=0), monkeypatch, kinds=kinds)
    pd.testing.assert_series_equal(after[before.index], before)
    assert (after < 0.2).mean() == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize("names", [np.arange(20), np.arange(900) % 3], ids=["few", "repeated"])
def test_a_fold_has_its_share_of_few_rows_and_of_equal_ones(names):
    for seed in np.arange(20, dtype=np.uint32):
        folds = named_positions(seed, names.astype(np.uint32))
        assert (folds < 0.2).mean() == pytest.approx(0.2, abs=0.01)
