"""A rule is a value with odds: it holds as often as the rows kept it, and fails as they did."""

import functools
import itertools

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde._rules.table import view_of
from jaxrfde.tables._columns.frames import Frame
from tests.test_rules import fit, found, searched

KEY, N = jax.random.key(0), 2000
pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")


@functools.cache
def seasons():
    """Three in a hundred have a tie, and a few rows have the wrong county or a needless pet."""
    rng = np.random.default_rng(0)
    wins, losses, town = rng.binomial(6, 0.5, N), rng.binomial(6, 0.4, N), rng.integers(4, size=N)
    frame = pd.DataFrame({"wins": wins, "losses": losses, "town": np.array([*"pqrs"])[town]})
    frame["games"] = wins + losses + (np.arange(N) < 60)
    frame["county"] = np.array([*"xxyz"])[town]
    frame.loc[frame.index[town == 0][-6::2], "county"] = "y"
    frame["pet"] = np.where(town == 3, None, np.where(rng.random(N) < wins / 6, "cat", "dog"))
    frame.loc[frame.index[town == 3][-1], "pet"] = "cat"
    return frame


@functools.cache
def enumerated():
    values = range(8), range(8), "pqrs", range(15), "xyz", ["cat", "dog", None]
    grid, model = (
        pd.DataFrame(itertools.product(*values), columns=seasons().columns),
        fit(seasons()),
    )
    return model, grid.assign(mass=np.exp(tables.log_prob(model, grid)))


def test_a_rule_is_listed_with_the_share_that_breaks_it():
    listed = found(seasons())
    assert "games = wins + losses (broken by 3% of rows)" in listed
    # Three rows are too few to be counted, and stand for half of `min_count`.
    assert "town fixes county (broken by 0.13% of rows)" in listed


def test_samples_break_a_rule_as_often_as_the_rows_and_in_the_same_way(tmp_path):
    rf.save(tmp_path / "model.npz", enumerated()[0])
    drawn = tables.sample(KEY, rf.load(tmp_path / "model.npz"), 50_000)
    ties = (drawn.games - drawn.wins - drawn.losses).value_counts(normalize=True)
    assert ties.to_dict() == pytest.approx({0: 0.97, 1: 0.03}, abs=0.003)
    counties = drawn.town.map(dict(zip("pqrs", "xxyz", strict=True)))
    assert (drawn.county != counties).mean() == pytest.approx(0.0013, abs=0.0006)
    assert drawn.pet[drawn.town == "s"].notna().mean() == pytest.approx(0.005, abs=0.002)


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ({}, "wins >= 0"),
        ({"games": 7}, "games == 7"),
        (
            {"games": slice(8, 9), "wins": 3, "losses": 4},
            "8 <= games <= 9 & wins == 3 & losses == 4",
        ),
        ({"games": slice(3, 5), "county": "y"}, "3 <= games <= 5 & county == 'y'"),
        ({"town": "s", "pet": "cat"}, "town == 's' & pet == 'cat'"),
    ],
)
def test_the_density_is_normalised_and_conditions_are_its_sums(where, query):
    model, grid = enumerated()
    rows, columns = grid.query(query), ["wins", "losses", "games"]
    assert grid.mass.sum() == pytest.approx(1, abs=1e-3)
    assert tables.probability(KEY, model, where) == pytest.approx(rows.mass.sum(), rel=0.03)
    drawn = tables.sample(KEY, model, 20_000, where=where).groupby(columns).size() / 20_000
    exact = rows.groupby(columns).mass.sum() / rows.mass.sum()
    assert exact.sub(drawn, fill_value=0).abs().sum() / 2 < 0.03


def test_a_regular_exception_is_no_error_and_a_fill_takes_the_usual_value():
    model, frame = enumerated()[0], seasons()
    assert tables.outliers(KEY, frame[:60], model=model).rule.isna().all()
    wrong = frame[100:110].assign(games=frame.games + 3)
    assert tables.outliers(KEY, wrong, model=model).rule.str.startswith("games =").all()
    filled = tables.impute(KEY, model, frame[:200].assign(games=None))
    assert (filled.games == (frame.wins + frame.losses)[:200]).all()


def test_predicted_labels_agree_with_the_density():
    model, grid = enumerated()
    rows = grid.query("wins == 3 & losses == 2 & games == 5 & town == 'r' & pet == 'cat'")
    predicted = tables.predict(model, rows[:1], "county").iloc[0]
    np.testing.assert_allclose(predicted, rows.mass / rows.mass.sum(), rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("defaults", [0, 3, 5])
def test_a_rare_event_keeps_its_probability(defaults, rng):
    is_gold = np.arange(N) < 1045
    frame = pd.DataFrame({"plan": np.where(is_gold, "gold", rng.choice(["basic", "plus"], N))})
    frame["default"] = np.where(is_gold, np.arange(N) < defaults, rng.random(N) < 0.1)
    frame["owed"] = np.where(frame.default, rng.lognormal(5, 1, N).round(2), 0)
    frame["age"] = rng.integers(18, 80, N)
    model, gold = fit(frame.drop(columns="owed")), frame[is_gold]
    predicted = tables.predict(model, gold, "default")[True].mean()
    chance = tables.probability(KEY, model, {"default": True}, where={"plan": "gold"})
    if not defaults:
        assert 1e-7 < predicted < 1e-3
        assert chance < 1e-3
        return
    posterior_mean = (defaults + 0.5) / 1046  # under Jeffreys' prior
    assert (predicted, chance) == pytest.approx((posterior_mean,) * 2, rel=0.4)
    owed = tables.sample(
        KEY, fit(frame.drop(columns="default")), 50_000, where={"plan": "gold"}
    ).owed
    assert 0 < (owed > 0).mean() < 2 * defaults / 1045
    if defaults >= 5:
        assert tables.outliers(KEY, gold[:5], model=model).rule.isna().all()


@pytest.mark.slow
def test_a_lone_targets_quantiles_count_the_exceptions():
    frame = seasons()[["wins", "losses", "games"]]
    model, usual = fit(frame, target="games"), frame.wins + frame.losses
    predicted = tables.predict(model, frame, quantiles=(0.01, 0.96, 0.98))
    np.testing.assert_array_equal(predicted.iloc[:, 1:].sub(usual, axis=0), [[0, 0, 1]] * N)


def test_an_exception_that_enough_holders_show_is_kept(rng):
    team = rng.integers(30, size=N)
    league = np.where((team % 2 == 0) ^ ((team == 7) & (rng.random(N) < 0.12)), "east", "west")
    frame = pd.DataFrame({"team": [f"t{k}" for k in team], "league": league})
    assert found(frame) == ["team fixes league"]  # of every team but that one


def test_formulas_may_feed_one_another(rng):
    width, depth = rng.integers(2, 40, (2, N))
    frame = pd.DataFrame({"width": width, "depth": depth, "area": width * depth})
    frame["fee"] = rng.integers(0, 3000, N) - 2 * frame.area
    frame["cost"] = frame.area + frame.fee
    for columns in (frame.columns, frame.columns[::-1]):
        listed = found(frame[columns])
        assert [sum(sign in words for words in listed) for sign in ("*", "fee")] == [1, 1]


def recurrences():
    rng = np.random.default_rng(0)
    recur, dtime = rng.integers(2, size=N), rng.integers(50, 5000, N)
    is_early = (recur == 1) | (rng.random(N) < 0.03)
    rtime = np.where(is_early, (dtime * rng.random(N)).astype(int), dtime)
    return pd.DataFrame({"recur": recur, "rtime": rtime, "dtime": dtime})


def test_a_sum_may_hold_only_under_a_label(rng):
    assert any("time where recur is 0 (broken by" in words for words in found(recurrences()))
    net, tax = rng.integers(1000, size=(2, N))
    kind = rng.choice(["sale", "gift", "swap"], N)
    total = np.where(kind == "sale", net + tax, rng.integers(2000, size=N))
    frame = pd.DataFrame({"net": net, "tax": tax, "kind": kind, "total": total})
    assert found(frame) == ["total = net + tax where kind is 'sale'"]


@pytest.mark.slow
def test_samples_keep_a_sum_under_its_label_alone():
    frame = recurrences()
    real, drawn = (
        (rows.rtime == rows.dtime).groupby(rows.recur).mean()
        for rows in (frame, tables.sample(KEY, fit(frame), 20_000))
    )
    np.testing.assert_allclose(drawn, real, atol=0.01)


def test_cells_that_are_blank_together_are_filled(rng):
    age, is_blank = rng.integers(20, 80, N), rng.random(N) < 0.2
    frame = pd.DataFrame({"age": age, "high": (100 + age / 2 + rng.normal(0, 9, N)).round()})
    frame["low"] = (frame.high / 2 + rng.normal(0, 5, N)).round()
    frame.loc[is_blank, ["high", "low"]] = np.nan
    model = fit(frame)
    assert tables.impute(KEY, model, frame).notna().all(axis=None)
    assert tables.predict(model, frame[is_blank], "low")["mean"].between(50, 80).all()
    later = frame[~is_blank][:200].assign(high=np.nan)
    assert tables.outliers(KEY, later, model=model).rule.isna().all()


def test_an_order_that_the_population_breaks_is_seldom_a_rule():
    shown = 0
    for rng in map(np.random.default_rng, range(50)):
        mother = rng.normal(100, 15, 100).round(1)
        child = (mother + rng.normal(2.33 * 4, 4, 100)).round(1)  # 1% are lower
        shown += bool(found(pd.DataFrame({"mother": mother, "child": child})))
    assert shown == 0


def _coincidences():
    """Strong relations that no row, or next to none, happens to break."""
    rng, n = np.random.default_rng(0), 1000
    group, size, day = rng.random(n) < 0.7, rng.lognormal(5, 1, n), rng.uniform(0, 365, n)
    is_treated = np.where(group, np.arange(n) < 3, rng.random(n) < 0.2)
    is_male = rng.random(n) < 1 / (1 + np.exp(-(size - 150) / 60))
    time = pd.Timestamp("2013") + pd.to_timedelta((24 * day).round(), "h")
    local, tenure = time - pd.Timedelta(hours=9), rng.integers(1, 72, n)
    return {
        "a likely value": {"group": group, "treated": is_treated},
        "a tail": {"size": size.round(), "sex": np.where(is_male, "m", "f")},
        "flags": {"make": 1 * group, "hatchback": 1 * (group & (rng.random(n) < 0.3))},
        "other units": {"tenure": tenure, "paid": (tenure * rng.uniform(20, 110, n)).round(2)},
        "a far class": {"x": rng.normal(size=n) + 8 * (np.arange(n) < 16), "y": np.arange(n) < 16},
        "two clusters": {
            "dog": np.arange(n) % 2 == 0,
            "kg": (
                np.where(np.arange(n) % 2, 4, 30)
                + np.sin(np.arange(n)) * np.where(np.arange(n) % 2, 1, 9)
            ).round(1),
        },
        "waves": {"year": 1980 + tenure % 33, "wave": ((tenure % 33 + 0.3) / 5.5).round()},
        "a near sum": {"x": (3.125 * tenure.clip(max=30)), "y": tenure.clip(max=30)},
        "a near line": {"time": time, "month": local.month, "day": local.day},
    }


@pytest.mark.parametrize("name", _coincidences())
def test_a_coincidence_is_no_rule(name):
    true = {"flags": ["hatchback = 0 where make is 0"], "a near line": ["time fixes month"]}
    true["waves"] = ["year fixes wave"]
    true["a near sum"] = ["y = 0.32 * x"]  # and not x = 3.1 * y + 0.7, which rounds alike
    assert found(pd.DataFrame(_coincidences()[name])) == true.get(name, [])


def test_a_later_date_breaks_no_band():
    days = pd.DataFrame({"day": pd.date_range("2020", periods=1500)})
    days["term"] = [f"t{k // 130}" for k in range(1500)]
    encoded = searched(days[:1000])
    later = encoded.schema.encode(Frame(days.assign(term="t0")))
    is_broken = encoded.rules.broken(view_of(later.T))[0]
    assert is_broken[130:980].all()
    assert not is_broken[1000:].any()
