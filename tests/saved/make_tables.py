"""The fixtures of models with kinds, which `tests.saved.make` writes."""

import json

import jax
import numpy as np
import pandas as pd

import jaxrfde as rf
from jaxrfde import tables

KEY = jax.random.key(0)


def orders(n=300):
    rng = np.random.default_rng(0)
    items = rng.poisson(2, n) + 1
    placed = pd.Timestamp("2021-03-01 09:00") + pd.to_timedelta(
        rng.integers(0, 60, n) * 1440 + rng.integers(0, 480, n), "min"
    )
    shop = np.where(np.arange(n) == 0, "rare", np.where(items > 3, "Zürich", "=Bern"))
    return pd.DataFrame(
        {
            "shop": pd.Categorical(shop, ["Zürich", "=Bern", "rare"]),
            "customer_id": np.arange(n) // 2,
            "items": pd.array(np.where(rng.random(n) < 0.1, None, items), "Int64"),
            "paid": np.where(rng.random(n) < 0.2, 0, (items * rng.lognormal(2, 0.2, n)).round(2)),
            "placed": placed.as_unit("ns").tz_localize("Europe/Zurich"),
        }
    )


def with_rules(frame):
    """With a rule of each kind."""
    day, items = frame.placed.dt.tz_convert(None).dt.normalize(), frame["items"].astype(float)
    born = pd.Timestamp("1980-01-01") + pd.to_timedelta(frame.index * 37, "D")
    return frame.assign(
        due=frame.paid + items,
        each=(frame.paid / items).round(2),
        cap=(frame.paid + frame.index % 7).round(2),
        size=np.where(frame.paid < 20, "small", "large"),
        code=frame.shop.astype(str).str.len(),
        day=day,
        weekday=day.dt.weekday,
        born=born,
        age=2021 - born.year,
    )


def with_many_labels(n=7000):
    """And with a tight line among its numbers."""
    rng = np.random.default_rng(0)
    items, cap = rng.poisson(2, n) + 1, rng.lognormal(2, 1, n).round(2)
    paid = (3 * items + cap / 2 + 0.05 * rng.normal(size=n)).round(2)
    shops = np.append(np.char.add("s", np.arange(1098).astype(str)), ["Zürich", "=Bern"])
    return pd.DataFrame({"shop": np.resize(shops, n), "items": items, "cap": cap, "paid": paid})


def models():
    yield "joint", tables.fit(KEY, orders(), effort=0.01)
    yield "target", tables.fit(KEY, orders(), target="paid", effort=0.01)
    yield "many", tables.fit(KEY, with_many_labels(), target="paid", effort=0.01)
    yield "rules", tables.fit(KEY, with_rules(orders()), effort=0.01)
    yield "groups", tables.fit(KEY, orders(), group="customer_id", order="placed", effort=0.01)


def answers(model, rows):
    found = tables.predict(model, rows, "paid")
    return {"scores": tables.log_prob(model, rows).tolist(), "paid": found.to_numpy().tolist()}


def write(folder):
    folder.mkdir()
    expected, rows = {}, with_rules(orders())[:8]
    rows.loc[7, ["items", "paid"]] = 12, 90.0  # past the training range
    for name, model in models():
        rf.save(folder / f"{name}.npz", model)
        expected[name] = answers(model, rows)
    rows.to_parquet(folder / "rows.parquet")
    (folder / "answers.json").write_text(json.dumps(expected) + "\n")
