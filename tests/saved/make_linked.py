"""The fixtures of a database and of a series, which `tests.saved.make` writes."""

import json

import jax
import numpy as np
import pandas as pd

import jaxrfde as rf
from jaxrfde import tables
from tests.shop import SETTINGS, shop

KEY = jax.random.key(0)


def sales(n=200):
    days = pd.date_range("2022-01-03", periods=n, freq="B")
    units = np.random.default_rng(0).poisson(np.where(days.day_of_week == 4, 60, 20))
    return pd.DataFrame({"day": days, "units": units})


def answers(database, series, frames):
    scores = tables.log_prob(database, frames) | {
        "sales": tables.log_prob(series, frames["sales"][:9])
    }
    return {
        "scores": {name: np.asarray(each)[:9].tolist() for name, each in scores.items()},
        "rules": tables.rules(database) + tables.rules(series),
    }


def write(folder):
    folder.mkdir()
    database = tables.fit(KEY, shop(80), **SETTINGS, effort=0.01)
    series = tables.fit(KEY, sales(), order="day", effort=0.01)
    rf.save(folder / "database.npz", database)
    rf.save(folder / "series.npz", series)
    for name, frame in (frames := shop(10, seed=1) | {"sales": sales(9)}).items():
        frame.to_parquet(folder / f"{name}.parquet")
    (folder / "answers.json").write_text(json.dumps(answers(database, series, frames)) + "\n")
