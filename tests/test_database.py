"""Linked tables in, linked tables out; and the other questions about them."""

import functools

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxrfde as rf
from jaxrfde import tables
from tests.shop import LINKS, SETTINGS, shop

KEY = jax.random.key(0)
SHOP, LATER = shop(500), shop(100, seed=1)
pytestmark = pytest.mark.slow


def fit(frames, **settings):
    return tables.fit(KEY, frames, **{"effort": 0.1} | settings)


@functools.cache
def model():
    return fit(SHOP, **SETTINGS, effort=1)


@functools.cache
def copy():
    return tables.sample(KEY, model(), 1500)


def orphans(frames, links):
    """By a join, which shares no code with the library."""

    def count(text):
        (child, columns), (parent, key) = (end.split(".") for end in text.split(" -> "))
        keys = {*frames[parent][key.split(",")].itertuples(False, None)}
        assert len(keys) == len(frames[parent])
        named = frames[child][columns.split(",")].dropna().itertuples(False, None)
        return sum(each not in keys for each in named)

    return sum(map(count, links))


def test_a_copy_loads_with_the_same_tables_columns_and_dtypes():
    assert list(copy()) == list(SHOP) and len(copy()["customers"]) == 1500
    for name, frame in SHOP.items():
        pd.testing.assert_series_equal(copy()[name].dtypes, frame.dtypes)
    pd.testing.assert_frame_equal(copy()["products"], SHOP["products"])
    assert orphans(copy(), LINKS) == 0 and copy()["profiles"].customer_id.is_unique
    assert not copy()["customers"].customer_id.isin(SHOP["customers"].customer_id).any()
    assert tables.links(model()) == LINKS


def test_children_depend_on_their_parents_and_grandparents():
    def by_tier(frames):
        tiers = frames["customers"][["customer_id", "tier"]]
        orders = frames["orders"].merge(tiers)
        return pd.concat(
            [
                orders.tier.value_counts() / tiers.tier.value_counts(),
                frames["lines"].merge(orders).groupby("tier", observed=True).quantity.mean(),
                frames["profiles"].merge(tiers).groupby("tier", observed=True).age.mean(),
            ],
            axis=1,
        ).sort_index()

    np.testing.assert_allclose(by_tier(copy()), by_tier(SHOP), rtol=0.15)


def test_rules_across_tables_are_found_and_kept_exactly():
    assert {
        "orders: total = the sum of lines.quantity * lines.price",
        "orders: items = the count of lines",
        "orders: placed >= customers.joined",
        "lines: unique order_id, product_id",
    } <= set(tables.rules(model()))
    customers, _, orders, lines, products = copy().values()
    paid = (lines.quantity * lines.price).groupby(lines.order_id)
    np.testing.assert_allclose(orders.total, orders.order_id.map(paid.sum()))
    np.testing.assert_array_equal(orders["items"], orders.order_id.map(paid.size()))
    assert not lines.duplicated(["order_id", "product_id"]).any()
    assert lines.merge(products).eval("price == list_price").all()
    assert orders.merge(customers).eval("placed >= joined").all()


def test_a_link_to_its_own_table_makes_no_circle():
    above = copy()["customers"].set_index("customer_id").referred_by
    assert above.notna().mean() == pytest.approx(0.4, abs=0.07)
    reached = above
    for _ in range(30):
        reached = reached.dropna().map(above)
    assert reached.empty


def test_a_saved_model_gives_the_same_answers(tmp_path):
    rf.save(tmp_path / "m.npz", model())
    loaded = rf.load(tmp_path / "m.npz")
    for name, frame in tables.sample(KEY, loaded, 1500).items():
        pd.testing.assert_frame_equal(frame, copy()[name])
    assert tables.rules(loaded) == tables.rules(model())


def test_no_subjects_give_empty_tables():
    sizes = {name: len(frame) for name, frame in tables.sample(KEY, model(), 0).items()}
    assert sizes == dict.fromkeys(SHOP, 0) | {"products": 12}


def test_conditions_are_on_subjects():
    drawn = tables.sample(KEY, model(), 40, where={"tier": "gold", "the count of orders": 3})
    assert (drawn["customers"].tier == "gold").all() and len(drawn["orders"]) == 120
    drawn = tables.sample(KEY, model(), 40, where=lambda t: {"lines": t["lines"].quantity < 3})
    assert len(drawn["customers"]) == 40 and drawn["lines"].quantity.max() == 2
    assert orphans(drawn, LINKS) == 0
    assert tables.probability(KEY, model(), {"tier": "gold"}) == pytest.approx(0.3, abs=0.05)


def test_scores_come_back_by_table_in_the_callers_order():
    scores = tables.log_prob(model(), LATER)
    assert {name: len(x) for name, x in scores.items()} == {
        name: len(frame) for name, frame in LATER.items() if name != "products"
    }
    assert all(np.isfinite(x).all() for x in scores.values())
    backwards = tables.log_prob(model(), LATER | {"profiles": LATER["profiles"][::-1]})
    np.testing.assert_allclose(backwards["profiles"][::-1], scores["profiles"], atol=1e-4)
    in_polars = tables.log_prob(model(), {n: pl.from_pandas(t) for n, t in LATER.items()})
    np.testing.assert_allclose(in_polars["lines"], scores["lines"], atol=1e-4)


def test_more_children_than_any_training_row_had_are_unlikely_but_possible(rng):
    def visits_of(counts):
        people = pd.DataFrame({"id": range(len(counts)), "age": rng.integers(20, 60, len(counts))})
        owners = people["id"].repeat(counts).to_numpy()
        visits = pd.DataFrame({"id": owners, "fee": rng.normal(size=len(owners))})
        return {"people": people, "visits": visits}

    fitted = fit(visits_of(rng.poisson(1.5, 300).clip(max=4)), links=["visits.id -> people.id"])
    usual, many = tables.log_prob(fitted, visits_of([2, 9]))["people"]
    assert -np.inf < many < usual
    assert tables.sample(KEY, fitted, 3000)["visits"]["id"].value_counts().max() == 4


def test_predictions_and_fills_use_the_other_tables():
    ages = LATER["profiles"].age
    asked = LATER | {"profiles": LATER["profiles"].drop(columns="age")}
    assert abs(tables.predict(model(), asked, "profiles.age")["mean"] - ages).mean() < 5.5
    hidden = {
        name: LATER[name].assign(**{column: LATER[name][column].mask(LATER[name].index % 3 == 0)})
        for name, column in (("orders", "total"), ("lines", "price"))
    }
    filled = tables.impute(KEY, model(), LATER | hidden)
    for name, frame in LATER.items():
        pd.testing.assert_frame_equal(filled[name], frame)


def test_a_cell_that_is_odd_for_its_parent_or_its_children_is_found():
    profiles, orders = LATER["profiles"].copy(), LATER["orders"].copy()
    young = profiles.age.idxmin()
    profiles.loc[young, "age"] = 60  # as is usual for others
    orders.loc[5, "total"] += 2.5
    found = tables.outliers(KEY, LATER | {"profiles": profiles, "orders": orders}, model=model())
    assert found["profiles"].anomaly_score.idxmax() == young
    assert found["orders"].anomaly_score.idxmax() == 5
    assert (found["orders"].column[5], found["orders"].expected[5]) == (
        "total",
        LATER["orders"].total[5],
    )


def test_a_comparison_judges_whole_subjects_and_counts_of_children():
    other, rng = shop(500, seed=2), np.random.default_rng(0)
    assert tables.compare(KEY, SHOP, other, **SETTINGS).p_value > 0.05
    tiers = other["customers"].tier.iloc[rng.permutation(500)].array
    dealt = other | {"customers": other["customers"].assign(tier=tiers)}
    assert tables.compare(KEY, SHOP, dealt, **SETTINGS).detection > 0.65
    fewer = other | {"profiles": other["profiles"][::3]}
    assert "profiles" in tables.compare(KEY, SHOP, fewer, **SETTINGS).columns.column[0]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: tables.log_prob(model(), LATER["orders"]), "must be a dict of tables"),
        (lambda: tables.log_prob(model(), {"orders": LATER["orders"]}), "no table 'customers'"),
        (lambda: tables.predict(model(), LATER, "age"), "write 'table.column'"),
        (lambda: tables.sample(KEY, model(), 1, where={"age": 30}), "give sample a function"),
        (lambda: tables.sample(KEY, model(), 1, after=1), "leave after out"),
        (lambda: tables.encode(model(), LATER), "linked tables|database"),
        (lambda: tables.outliers(KEY, LATER), "model"),
        (lambda: rf.sample(KEY, model(), 1), "only jaxrfde.tables"),
    ],
    ids=range(8),
)
def test_what_is_not_offered_says_so(ask, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ask()


def test_a_bridge_with_composite_keys_an_empty_table_and_orphans(rng):
    classes = pd.DataFrame({"school": np.arange(60) // 6, "room": np.arange(60) % 6})
    classes["grade"] = rng.integers(1, 13, 60)
    pupils = pd.DataFrame({"pupil_id": np.arange(400), "age": rng.integers(6, 18, 400)})
    nearest = lambda age: np.argsort(abs(classes.grade - age + 5) + rng.random(60) * 2)[:2]
    seats = classes.iloc[np.concatenate([*map(nearest, pupils.age)]), :2]
    seats = seats.assign(pupil_id=np.arange(400).repeat(2)).reset_index(drop=True)
    seats.loc[:2, "pupil_id"] = 999
    notes = pd.DataFrame({"pupil_id": np.arange(0), "mark": np.zeros(0)})
    frames = {"pupils": pupils, "classes": classes, "seats": seats, "notes": notes}
    links = [
        "seats.pupil_id -> pupils.pupil_id",
        "seats.school,room -> classes.school,room",
        "notes.pupil_id -> pupils.pupil_id",
    ]
    with pytest.warns(UserWarning, match=r"seats.pupil_id -> pupils.pupil_id' has 3 orphan"):
        fitted = fit({n: pl.from_pandas(t) for n, t in frames.items()}, links=links)
    drawn = {name: frame.to_pandas() for name, frame in tables.sample(KEY, fitted, 400).items()}
    assert orphans(drawn, links) == 0 and drawn["notes"].empty
    assert not drawn["seats"].duplicated().any() and 700 < len(drawn["seats"]) < 850
    joined = drawn["seats"].merge(drawn["pupils"]).merge(drawn["classes"])
    assert joined.age.corr(joined.grade) > 0.8


def test_a_first_date_is_exact_and_a_label_needs_min_count_subjects(rng):
    lengths, firsts = rng.integers(1, 6, 300), rng.integers(1950, 2000, 300)
    seasons = pd.DataFrame({"player_id": np.arange(300).repeat(lengths)})
    seasons["year"] = firsts.repeat(lengths) + seasons.groupby("player_id").cumcount()
    few = np.flatnonzero(lengths == 5)[:3]
    seasons["club"] = np.where(
        seasons.player_id.isin(few), "Secret", rng.choice(["a", "b"], len(seasons))
    )
    debut = pd.to_datetime(firsts.astype(str)) + pd.to_timedelta(rng.integers(90, 270, 300), "D")
    frames = {"players": pd.DataFrame({"player_id": range(300), "debut": debut})}
    with pytest.warns(UserWarning, match="these links were found"):
        fitted = fit(frames | {"seasons": seasons})
    players, seasons = tables.sample(KEY, fitted, 1000).values()
    first = seasons.groupby("player_id").year.min()
    np.testing.assert_array_equal(players.debut.dt.year, players.player_id.map(first))
    assert "Secret" not in str(jax.tree.structure(fitted)) + fitted.plan.text


def test_listed_rules_can_be_vetoed_and_declared():
    frames = {name: SHOP[name] for name in ("orders", "lines")}
    frames["orders"] = frames["orders"][["order_id", "total", "items"]]
    frames["lines"] = frames["lines"][["order_id", "quantity", "price"]]
    kept = ["orders: items = the count of lines"]
    fitted = fit(frames, links=LINKS[3:4], rules=kept, effort=0.01)
    assert tables.rules(fitted) == kept
    orders, lines = tables.sample(KEY, fitted, 200).values()
    paid = (lines.quantity * lines.price).groupby(lines.order_id)
    np.testing.assert_array_equal(orders["items"], orders.order_id.map(paid.size()))
    assert (orders.total == orders.order_id.map(paid.sum())).mean() < 0.5


def test_a_reply_follows_a_row_of_the_kind_that_has_replies(rng):
    posts = pd.DataFrame({"id": range(600), "day": np.sort(rng.integers(0, 900, 600))})
    is_reply = (rng.random(600) < 0.5) & (posts.id > 20)
    questions = posts.id[~is_reply].to_numpy()
    earlier = questions[questions.searchsorted(posts.id) - rng.integers(1, 4, 600)]
    posts["kind"] = np.where(is_reply, "reply", "question")
    posts["parent_id"] = pd.Series(earlier).where(is_reply)
    fitted = fit({"posts": posts}, links=["posts.parent_id -> posts.id"])
    assert "posts: parent_id names only rows whose kind is 'question'" in tables.rules(fitted)
    drawn = tables.sample(KEY, fitted, 600)["posts"]
    pairs = drawn.merge(drawn, left_on="parent_id", right_on="id", suffixes=("", "_above"))
    assert len(pairs) > 240 and (pairs.kind_above == "question").all()
    assert (pairs.day >= pairs.day_above).mean() > 0.98
