"""A small database whose every fact is known, for the tests of linked tables."""

import numpy as np
import pandas as pd

LINKS = [
    "customers.referred_by -> customers.customer_id",
    "profiles.customer_id -> customers.customer_id",
    "orders.customer_id -> customers.customer_id",
    "lines.order_id -> orders.order_id",
    "lines.product_id -> products.product_id",
]
SETTINGS = {"links": LINKS, "subject": "customers", "keep": ["products"]}


def shop(n=300, seed=0):
    """Gold customers order more often, and more of each. A line has its product's price."""
    rng = np.random.default_rng(seed)
    products = pd.DataFrame(
        {
            "product_id": [f"p{k}" for k in range(12)],
            "list_price": np.arange(1, 13) * 2.5,
            "title": [f"=Thing {k}" for k in range(12)],
        }
    )
    is_gold, ids = rng.random(n) < 0.3, 1000 + 7 * np.arange(n)
    is_referred = (rng.random(n) < 0.4) & (np.arange(n) > 0)
    joined = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, n), "D")
    customers = pd.DataFrame(
        {
            "customer_id": ids,
            "tier": pd.Categorical(np.where(is_gold, "gold", "plain")),
            "joined": joined,
            "referred_by": pd.array(ids[(rng.random(n) * np.arange(n)).astype(int)], "Int64"),
        }
    )
    customers.loc[~is_referred, "referred_by"] = None
    known = np.flatnonzero(rng.random(n) < 0.7)
    ages = np.where(is_gold[known], 55, 30) + rng.integers(-8, 9, len(known))
    profiles = pd.DataFrame({"customer_id": ids[known], "age": ages})

    buyers = np.arange(n).repeat(rng.poisson(np.where(is_gold, 4, 1.2)))
    waits = pd.Series(rng.integers(0, 40, len(buyers))).groupby(buyers).cumsum().to_numpy()
    orders = pd.DataFrame(
        {
            "order_id": 50_000 + 3 * np.arange(len(buyers)),
            "customer_id": ids[buyers],
            "placed": joined[buyers] + pd.to_timedelta(waits, "D"),
        }
    )
    sizes = rng.integers(1, 5, len(orders))
    chosen = np.concatenate([rng.permutation(12)[:size] for size in sizes])
    lines = pd.DataFrame(
        {
            "order_id": orders.order_id.to_numpy().repeat(sizes),
            "product_id": products.product_id.to_numpy()[chosen],
            "quantity": 1 + rng.poisson(np.where(is_gold[buyers], 4, 1).repeat(sizes)),
            "price": products.list_price.to_numpy()[chosen],
        }
    )
    paid = (lines.quantity * lines.price).groupby(lines.order_id).sum()
    orders["total"], orders["items"] = orders.order_id.map(paid), sizes
    return {
        "customers": customers,
        "profiles": profiles,
        "orders": orders,
        "lines": lines,
        "products": products,
    }
