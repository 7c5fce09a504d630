"""Splits the ten tables, and measures one method on one of them."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from experiments.harness import cached, data_file, processor_time

TABLES = [
    "earthquakes",
    "power_plant",
    "diamonds",
    "california",
    "htru2",
    "casp",
    "magic",
    "covertype",
    "wine_white",
    "parkinsons",
]
SAMPLES = 2000


def split(x: np.ndarray) -> list[np.ndarray]:
    """80% to train, 10% to validate and 10% to test, standardised by the first.

    Duplicates are dropped and ties are spread, or a spike on them could earn any likelihood.
    """
    rng = np.random.default_rng(0)
    x = np.unique(x.astype(float), axis=0)
    x = x[rng.permutation(len(x))]
    for column in x.T:
        distinct = np.unique(column)
        if len(distinct) < 0.9 * len(x):
            column += np.median(np.diff(distinct)) * rng.uniform(-0.5, 0.5, len(x))
    parts = np.split(x, [int(0.8 * len(x)), int(0.9 * len(x))])
    return [((part - parts[0].mean(0)) / parts[0].std(0)).astype(np.float32) for part in parts]


def load(folder: Path | None, table: str) -> list[np.ndarray]:
    return split(pd.read_csv(data_file(folder, f"tabular/{table}.csv.gz")).to_numpy())


def measure(folder: Path | None, table: str, name: str, method: Callable) -> dict[str, np.ndarray]:
    return cached(f"tables/{name}/{table}", lambda: run(method, *load(folder, table)))


def run(method: Callable, train: np.ndarray, valid: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    """Log densities, and processor seconds. Nothing compiled earlier is reused."""
    jax.clear_caches()
    with _compile_times() as compiling:
        fitted, seconds = processor_time(lambda: method(train, valid))
    timed_rows = test[:SAMPLES]
    for _ in range(2):  # the first round compiles
        scoring = processor_time(lambda: fitted.log_prob(timed_rows))[1]
        sampling = processor_time(lambda: fitted.sample(SAMPLES))[1]
    return {
        "valid": fitted.log_prob(valid),
        "test": fitted.log_prob(test),
        "stages": fitted.stages(valid) if fitted.stages else [],
        "seconds": seconds,
        "compile_seconds": sum(compiling),
        "scored_per_second": len(timed_rows) / scoring,
        "sampled_per_second": SAMPLES / sampling,
    }


@contextlib.contextmanager
def _compile_times() -> Iterator[list[float]]:
    """Lists the processor time of each outermost trace, lowering and compilation."""
    starts, seconds = [], []

    def on_start(event: str, *_: Any, **__: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            starts.append(time.process_time())

    def on_end(event: str, *_: Any, **__: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            start = starts.pop()
            seconds.append(0.0 if starts else time.process_time() - start)

    jax.monitoring.register_scalar_listener(on_start)
    jax.monitoring.register_event_duration_secs_listener(on_end)
    try:
        yield seconds
    finally:
        jax.monitoring.unregister_scalar_listener(on_start)
        jax.monitoring.unregister_event_duration_listener(on_end)
