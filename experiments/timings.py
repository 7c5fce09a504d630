"""Jobs that time whichever jaxrfde is on the path, each in a new process. speed.py runs them.

Run as a script, with a job's name; it prints its figures as JSON.
"""

import json
import os
import resource
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrfde as rf

KEY = jax.random.key(0)
Figures = dict[str, Any]


def skewed_table(n: int, d: int = 8) -> np.ndarray:
    """Skewed columns in the unit cube that share a factor, so that there is something to learn."""
    rng = np.random.default_rng(0)
    return ((rng.beta(2, 5, (n, d)) + rng.beta(2, 2, (n, 1))) / 2).astype(np.float32)


def curved_table(n: int, d: int) -> np.ndarray:
    t = np.random.default_rng(0).normal(size=(n, d))
    t[:, 1:] += np.sin(2 * t[:, :-1])
    return t.astype(np.float32)


def mixed_table(n: int, d: int, seed: int = 0) -> Any:
    """Dependent columns: labels, counts, and amounts with gaps; and a total of two counts."""
    import pandas as pd

    rng, columns = np.random.default_rng(seed), {}
    level = rng.normal(size=n)
    for j in range(-(-d // 3)):
        level = 0.8 * level + 0.6 * rng.normal(size=n)
        codes = np.digitize(level, [-1, 0, 0.5, 1])
        columns[f"label{j}"] = pd.Categorical.from_codes(codes, list("abcde"))
        columns[f"count{j}"] = rng.poisson(np.exp(level))
        columns[f"amount{j}"] = np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(level).round(2))
    return (
        pd.DataFrame(columns).iloc[:, : d - 1].assign(total=columns["count0"] + columns["count1"])
    )


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return result, time.perf_counter() - start


def _first_and_best(call: Callable[[], Any], repeats: int) -> tuple[Any, float, float]:
    result, first = timed(call)
    return result, first, min(timed(call)[1] for _ in range(repeats))


def first_jobs() -> Figures:
    from vega_datasets import local_data

    from jaxrfde import tables

    days, events = local_data.seattle_weather(), []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    tables.sample(KEY, model := tables.fit(KEY, days), len(days))
    first = _since_start()
    tables.log_prob(model, days)
    tables.predict(model, days, "temp_max")
    tables.impute(KEY, model, days.mask(np.random.default_rng(0).random(days.shape) < 0.2))
    tables.sample(KEY, model, 100, where={"weather": "snow"})
    tables.outliers(KEY, days)
    programs = sum(name.endswith("backend_compile_duration") for name in events)
    return {"first": first, "all": _since_start(), "programs": programs}


def adult() -> Figures:
    sys.path.append(str(Path(__file__).parents[1]))  # last, so that the timed jaxrfde stays first
    from experiments.yardsticks import hide_cells, read_table, split
    from jaxrfde import tables

    rows = split(read_table(None, "adult"))[0]
    model, _, fit = _first_and_best(lambda: tables.fit(KEY, rows), 1)
    score = _first_and_best(lambda: tables.log_prob(model, rows), 5)[2]
    one = _first_and_best(lambda: tables.log_prob(model, rows[:1]), 20)[2]
    sample = _first_and_best(lambda: tables.sample(KEY, model, 100_000), 2)[2]
    model = tables.fit(KEY, blanked := hide_cells(rows)[0])
    fill = _first_and_best(lambda: tables.impute(KEY, model, blanked), 1)[2]
    figures = {"fit": fit, "score": score, "one": 1000 * one, "sample": sample, "fill": fill}
    return figures | {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


def groups() -> Figures:
    """The first call of each question, and a later one."""
    import pandas as pd

    from jaxrfde import tables

    rng, shape = np.random.default_rng(0), (40, 100)
    level = rng.normal(size=shape).cumsum(1).ravel()
    series = pd.DataFrame({"id": np.arange(40).repeat(100), "day": np.tile(np.arange(100), 40)})
    series["level"], series["units"] = level.round(2), rng.poisson(np.exp(np.sin(level)))
    series["state"] = np.where(level + rng.normal(size=len(level)) > 0, "up", "down")
    model = tables.fit(KEY, series, group="id", order="day")
    sample = _first_and_best(lambda: tables.sample(KEY, model, 5), 2)[1:]

    visits = pd.read_csv(Path(os.environ["JAXRFDE_DATA"], "groups/liver_visits.csv.gz"))
    model = tables.fit(KEY, visits[visits.id % 2 == 0], group="id", order="day")
    known = visits[visits.id.isin(visits.id[visits.id % 2 == 1].unique()[:132])]
    lasts = known.groupby("id", as_index=False).day.max()
    rows = pd.concat([known, *(lasts.assign(day=lasts.day + 365 * k) for k in (1, 2, 3))])
    forecast = _first_and_best(lambda: tables.predict(model, rows, "bili"), 1)[1:]
    names = "first sample", "sample", "first forecast", "forecast"
    return dict(zip(names, sample + forecast, strict=True))


def _since_start() -> float:
    return time.time() - float(os.environ["STARTED_AT"])


def first_fits() -> Figures:
    def use(x: np.ndarray) -> rf.Model:
        model = rf.fit(KEY, x)
        jax.block_until_ready((rf.log_prob(model, x), rf.sample(KEY, model, len(x))))
        return model

    use(curved_table(2000, 8))
    first = _since_start()
    model, second = timed(lambda: use(curved_table(1300, 5)))
    with tempfile.TemporaryDirectory() as folder:
        rf.save(path := Path(folder, "model.npz"), model)
        size = path.stat().st_size / 1e6
    return {"first": first, "second": second, "size": size}


def large_fit() -> Figures:
    x = curved_table(20_000, 10)
    model, _, fit = _first_and_best(lambda: rf.fit(KEY, x), 1)
    score = _first_and_best(lambda: rf.log_prob(model, x), 10)[2]
    sample = _first_and_best(lambda: rf.sample(KEY, model, len(x)), 10)[2]
    return {"fit": fit, "score": score, "sample": sample}


def million() -> Figures:
    import pandas as pd

    from jaxrfde import tables

    frame = pd.DataFrame(curved_table(1_020_000, 30))
    score = lambda model: float(tables.log_prob(model, frame[10**6 :]).mean())
    model, seconds = timed(lambda: tables.fit(KEY, frame[: 10**6]))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    figures = {"fit": seconds, "memory": memory, "loss": -score(model)}
    return figures | {"tenth": -score(tables.fit(KEY, frame[: 10**5]))}


def interrupts() -> Figures:
    """The longest wait for Ctrl-C, sent at three points of a compiled fit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    x, waits = curved_table(20_000, 5), []
    seconds = _first_and_best(lambda: rf.fit(KEY, x), 1)[2]
    for share in (0.1, 0.4, 0.7):
        due = time.perf_counter() + share * seconds
        threading.Timer(share * seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            while True:
                rf.fit(KEY, x)
        except KeyboardInterrupt:
            waits.append(time.perf_counter() - due)
    return {"wait": max(waits)}


def many_tables() -> Figures:
    """Memory maps and peak megabytes after each 25 of 100 tables. It needs Linux."""
    rng, figures = np.random.default_rng(0), {"maps": [], "memory": []}
    for i in range(1, 101):
        n, d = int(10 ** rng.uniform(2, 3.9)), int(rng.integers(1, 17))
        model = rf.fit(KEY, curved_table(n, d), effort=0.02)
        for size in rng.integers(1, 5000, 10):
            rf.log_prob(model, curved_table(size, d))
        if i % 25 == 0:
            figures["maps"].append(len(Path("/proc/self/maps").read_text().splitlines()))
            figures["memory"].append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000)
    return figures


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
