"""Series, long groups, forecasts, and rules that run across rows."""

import functools
import re

import jax
import numpy as np
import pandas as pd
import pytest

from jaxrfde import tables
from jaxrfde.tables._groups.drawing import Drawing
from jaxrfde.tables._groups.seasons import find_seasons
from tests.saved.make_linked import sales

KEY = jax.random.key(0)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:(in )?column")]


def fit(frame, **settings):
    return tables.fit(KEY, frame, **{"effort": 0.1} | settings)


def stores():
    rng, days = np.random.default_rng(0), pd.date_range("2022-01-01", periods=300)
    frame = pd.DataFrame({"store": np.repeat(list("abcd"), 300), "day": np.tile(days, 4)})
    level = np.repeat([200, 400, 600, 800], 300) + np.tile(0.3 * np.arange(300), 4)
    units = (level + 60 * (frame.day.dt.day_of_week > 4) + rng.normal(0, 15, 1200)).round()
    return frame.assign(units=units.astype(int), revenue=2.5 * units)


@functools.cache
def of_stores():
    return fit(stores(), group="store", order="day", min_count=1, effort=0.5)


def ledger(n=300, seed=0, longest=0):
    rng = np.random.default_rng(seed)
    account = np.arange(n).repeat(np.r_[longest or 4, rng.integers(2, 8, n - 1)])
    frame = pd.DataFrame({"account": account})
    frame["day"] = frame.assign(wait=rng.integers(1, 9, len(frame))).groupby(account).wait.cumsum()
    frame["kind"] = rng.choice(["credit", "debit"], len(frame))
    frame["amount"] = rng.lognormal(3.5, 0.4, len(frame)).round(2)
    opening = rng.normal(1000, 200, n).round(2)[account]
    return frame.assign(balance=(opening + signed(frame).groupby(account).cumsum()).round(2))


def signed(frame):
    return frame.amount.where(frame.kind == "credit", -frame.amount)


@functools.cache
def of_ledger():
    return fit(ledger(), group="account", order="day")


def test_one_series_keeps_its_correlations(data_file):
    births = pd.read_csv(data_file("series/births.csv.gz"), parse_dates=["date"])
    drawn = tables.sample(KEY, fit(births, order="date", effort=1), len(births))
    assert (drawn.date.diff().dropna() == pd.Timedelta(days=1)).all()
    for lag in (1, 7, 364):
        assert drawn.births.autocorr(lag) == pytest.approx(births.births.autocorr(lag), abs=0.05)


def test_seasons_are_found_only_where_they_are(rng):
    noise, walk = rng.normal(size=(900, 3)), rng.normal(size=(900, 1)).cumsum(0)
    assert find_seasons(noise) == find_seasons(walk) == find_seasons(noise[:, :0]) == []
    for k in range(24, 900):
        noise[k, 1] += 0.6 * noise[k - 24, 1]
    assert find_seasons(noise) == [24]


def test_a_series_is_forecast_by_its_season(rng):
    pattern = np.tile(10 * rng.normal(size=11), 60)
    frame = pd.DataFrame({"t": range(660), "y": (pattern + rng.normal(size=660)).round(1)})
    model = fit(frame[:630], order="t", effort=0.3)
    ahead = tables.predict(model, frame.assign(y=frame.y[:630]), "y")[630:]
    assert abs(ahead["q0.5"] - pattern[630:]).mean() < 2


def test_a_series_of_working_days_keeps_to_them():
    drawn = tables.sample(KEY, fit(sales(), order="day", effort=1), 200)
    assert drawn.day.dt.day_of_week.max() == 4
    assert drawn.day.isin(pd.bdate_range(drawn.day[0], periods=210)).all()


def test_a_few_groups_are_refused_unless_min_count_allows_them():
    with pytest.raises(ValueError, match=r"4 group\(s\), fewer than min_count=5"):
        fit(stores(), group="store", order="day")
    drawn, real = tables.sample(KEY, of_stores(), 4), stores()
    assert (drawn.revenue == 2.5 * drawn.units).all() and drawn.notna().all(axis=None)
    spreads = [frame.groupby("store").units.std() for frame in (drawn, real)]
    np.testing.assert_allclose(spreads[0], spreads[1].mean(), rtol=0.5)
    weekend = lambda t: t.units.groupby(t.day.dt.day_of_week > 4).mean().diff().iloc[1]
    assert weekend(drawn) == pytest.approx(weekend(real), abs=10)


def test_a_forecast_is_the_same_however_many_rows_follow():
    def forecast(steps):
        days = pd.date_range("2022-10-28", periods=steps)
        ahead = pd.DataFrame({"store": np.repeat(list("abcd"), steps), "day": np.tile(days, 4)})
        frame = pd.concat([stores(), ahead], ignore_index=True)
        found = tables.predict(of_stores(), frame, "units")
        return found[frame.day.between(days[0], days[2])].to_numpy()

    short, long = forecast(3), forecast(60)
    np.testing.assert_allclose(short[::3], long[::3], atol=1)
    np.testing.assert_allclose(short, long, atol=15)  # later steps are of a few draws


def test_a_running_balance_is_exact():
    drawn = tables.sample(KEY, of_ledger(), 1000)
    moves = drawn.groupby("account").balance.diff()
    assert moves.notna().sum() > 2000 and abs(moves - signed(drawn)).max() < 1e-6
    assert not drawn.duplicated(["account", "day"]).any()


def test_rules_are_in_the_users_words():
    listed = tables.rules(of_ledger()) + tables.rules(of_stores())
    assert any("the previous balance" in text for text in listed)
    assert not [text for text in listed if re.search("step in|earlier rows|later rows", text)]


def test_one_long_group_hides_nothing_in_the_short_ones():
    rows = ledger(100, seed=1).drop(columns="balance")
    wrong = rows.groupby("account").head(2).index[1::8]
    rows.loc[wrong, "amount"] *= 100
    model = fit(ledger(longest=1100).drop(columns="balance"), group="account", order="day")
    is_flagged = tables.outliers(KEY, rows, model=model).p_value < 0.01
    is_sound = ~rows.account.isin(rows.account[wrong])
    assert is_flagged[wrong].mean() > 0.95 and is_flagged[is_sound].mean() < 0.03


def test_gaps_in_a_panel_are_filled_better_than_by_interpolation(data_file, rng):
    men = pd.read_csv(data_file("groups/young_men.csv.gz"))[["id", "year", "wage"]]
    train, test = men[men.id % 2 == 0], men[men.id % 2 == 1]
    hidden = test.assign(wage=test.wage.mask(is_gap := rng.random(len(test)) < 0.2))
    filled = tables.impute(KEY, fit(train, group="id", order="year", effort=1), hidden).wage
    straight = hidden.groupby("id").wage.transform(lambda x: x.interpolate(limit_direction="both"))
    assert abs(filled - test.wage)[is_gap].mean() < abs(straight - test.wage)[is_gap].mean()


def test_two_columns_sort_the_rows(rng):
    rows = [
        (player, 2000 + year, stint)
        for player in range(200)
        for year in range(rng.integers(1, 5))
        for stint in range(1, 2 + rng.poisson(0.4))
    ]
    frame = pd.DataFrame(rows, columns=["player", "year", "stint"]).sample(frac=1, random_state=0)
    drawn = tables.sample(KEY, fit(frame, group="player", order=["year", "stint"]), 500)
    assert (drawn.groupby("player").year.diff() == 0).mean() > 0.1
    assert not ((10 * drawn.year + drawn.stint).groupby(drawn.player).diff() <= 0).any()


def test_a_product_is_once_in_an_order(rng):
    sizes = rng.integers(1, 6, 300)
    products = np.concatenate([rng.permutation(list("abcdefgh"))[:size] for size in sizes])
    frame = pd.DataFrame({"basket": np.arange(300).repeat(sizes), "product": products})
    model = fit(frame, group="basket")
    assert "unique basket, product" in tables.rules(model)
    assert not tables.sample(KEY, model, 1000).duplicated().any()


def test_a_table_has_one_row_for_each_store_and_day(rng):
    frame = pd.DataFrame({"store": np.repeat(list("abcdef"), 80), "week": np.tile(range(80), 6)})
    model = fit(frame.assign(units=rng.poisson(30, 480)), bounds={"week": (0, 79)})
    assert "unique store, week" in tables.rules(model)
    assert not tables.sample(KEY, model, 480).duplicated(["store", "week"]).any()
    with pytest.raises(ValueError, match="unique store, week"):
        tables.sample(KEY, model, 481)


def test_redraws_that_run_out_are_an_error(monkeypatch):
    monkeypatch.setattr(Drawing, "_is_in_order", lambda _, x, *__: np.zeros(len(x), bool))
    with pytest.raises(ValueError, match="can't be drawn so as to keep the order"):
        tables.sample(KEY, of_ledger(), 1)
