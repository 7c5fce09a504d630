"""Finding a database's links and owners, and refusing those that can't be."""

import jax
import numpy as np
import pandas as pd
import pytest

from jaxrfde import tables
from jaxrfde.tables._database.finding import find_links
from jaxrfde.tables._database.links import as_frames
from jaxrfde.tables._database.reading import depths
from jaxrfde.tables._database.structure import find_structure
from tests.shop import LINKS, SETTINGS, shop

KEY, SHOP = jax.random.key(0), shop(200)
pytestmark = pytest.mark.both_pandas


def found(frames):
    return {link.text for link in find_links(as_frames(frames))}


def test_links_are_found_by_their_names_and_values():
    assert found(SHOP) == set(LINKS) - {LINKS[0]}
    named = SHOP["customers"].rename(columns={"referred_by": "referrer_id"})
    assert "customers.referrer_id -> customers.customer_id" in found(SHOP | {"customers": named})


def test_small_numbers_are_no_link_though_all_are_keys(rng):
    shops = pd.DataFrame({"id": range(1, 51), "staff": rng.integers(1, 9, 50)})
    sales = pd.DataFrame({"id": range(1, 401), "units": rng.integers(1, 30, 400)})
    assert found({"shops": shops, "sales": sales}) == set()
    sales["ShopId"] = rng.integers(1, 51, 400)
    assert found({"shops": shops, "sales": sales}) == {"sales.ShopId -> shops.id"}


def test_a_name_alone_is_no_link():
    strangers = SHOP["profiles"].assign(customer_id=lambda t: t.customer_id + 1)
    assert found({"customers": SHOP["customers"], "profiles": strangers}) == set()


def test_a_composite_key_is_found(rng):
    teams = pd.DataFrame({"year": np.arange(40) // 4 + 1990, "team_id": list("abcd") * 10})
    games = teams.sample(300, replace=True, random_state=0).assign(runs=rng.poisson(4, 300))
    assert found({"teams": teams, "games": games}) == {"games.year,team_id -> teams.year,team_id"}


def test_the_subjects_are_the_root_that_owns_the_most():
    structure = find_structure(as_frames(SHOP), None, None, ["products"], [])
    assert structure.subject == "customers"
    assert {child: link.parent for child, link in structure.owners.items()} == {
        "profiles": "customers",
        "orders": "customers",
        "lines": "orders",
    }


def test_statements_declare_links_whatever_the_case_of_their_names():
    statements = [
        "CREATE TABLE Customers (CUSTOMER_ID INTEGER PRIMARY KEY, referred_by REFERENCES customers)"
    ]
    frames = as_frames({"customers": SHOP["customers"]})
    assert [link.text for link in find_structure(frames, None, None, [], statements).links] == [
        LINKS[0]
    ]


def test_depths_are_those_of_following_each_link(rng):
    above = np.where(rng.random(60) < 0.1, -1, rng.integers(0, 60, 60))

    def followed(row, steps=0):
        return (
            np.nan if steps > 60 else steps if above[row] < 0 else followed(above[row], steps + 1)
        )

    np.testing.assert_array_equal(depths(above), [*map(followed, range(60))])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"links": ["orders.order_id -> lines.order_id"]}, r"order_id' is to a key that repeats"),
        ({"links": ["orders.who -> customers.customer_id"]}, r"names 'orders.who', but 'orders'"),
        ({"links": ["orders.customer_id = customers.customer_id"]}, "must have the form"),
        ({"links": ["lines.quantity -> orders.order_id"]}, "joins no row of 'lines'"),
        ({"links": ["lines.order_id,price -> orders.order_id"]}, "as many columns at each end"),
        ({"keep": ["lines"]}, "from a kept table to one that is made up"),
        ({"keep": ["customers"]}, "keep names the subjects' table"),
        ({"subject": "people"}, "subject names 'people'"),
        ({"kinds": {"age": "number"}}, "write 'table.column'"),
        ({"order": {"lines": "when"}}, "order names 'lines.when'"),
        ({"rules": ["items = the count of lines"]}, "must start with one of"),
        ({"rules": ["orders: total = the count of lines"]}, "in table 'orders', .* fails in"),
        ({"rules": ["lines: unique quantity"]}, "is broken by"),
        ({"min_count": 201}, "has 200 row.*min_count=201"),
        ({"target": "orders.total"}, "target"),
        ({"group": "customer_id"}, "group"),
        ({"statements": ["ATTACH ':memory:' AS other"]}, "must create a table or an index"),
    ],
    ids=range(17),
)
def test_bad_input_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        tables.fit(KEY, SHOP, **SETTINGS | settings)


def test_one_frame_has_no_links():
    with pytest.raises(ValueError, match="links is for linked tables"):
        tables.fit(KEY, SHOP["orders"], links=LINKS)
