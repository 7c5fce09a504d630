"""Samples and log probabilities of eight mixed tables, beside ARF, CART and a boosted chain."""

import multiprocessing
import resource
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import numpy as np
import pandas as pd

from experiments import yardsticks
from experiments.baselines.mixed import arf_samples, cart_samples, chain_log_prob
from experiments.harness import cached, machine, options, print_table, timed
from experiments.yardsticks import TABLES, read_table, split, to_arrays
from jaxrfde import tables

KEY = jax.random.key(0)
_ARF_TABLES = "adult", "diamonds", "ames", "german_credit", "penguins"


def judge(train: pd.DataFrame, test: pd.DataFrame, draw: Callable[..., Any]) -> dict[str, float]:
    """`draw(array, is_label)` returns an array or a frame."""
    (real, unseen), is_label = to_arrays(train, test)
    samples, seconds = timed(lambda: draw(real, is_label))
    if isinstance(samples, pd.DataFrame):
        (real, unseen, samples), _ = to_arrays(train, test, samples)
    return {
        "detection": yardsticks.detection_auc(unseen, samples, is_label),
        "nearer": yardsticks.share_nearer(real, unseen, samples, is_label),
        "seconds": seconds,
    }


def quality(name: str, frame: pd.DataFrame, effort: float, quick: bool) -> list[float]:
    train, test = split(frame)
    coarse = yardsticks.coarsen(train, test)
    ours = lambda *_: tables.sample(KEY, tables.fit(KEY, train, effort=effort), len(train))
    draws = {"ours": ours, "cart": cart_samples} | (
        {"arf": arf_samples} if name in _ARF_TABLES else {}
    )
    found = {
        who: cached(f"mixed/{name}_{who}", lambda draw=draw: judge(train, test, draw), quick)
        for who, draw in draws.items()
    }
    scorers = {
        "ours": lambda: tables.log_prob(
            tables.fit(KEY, coarse[0], effort=effort), coarse[1]
        ).mean(),
        "chain": lambda: chain_log_prob(*to_arrays(*coarse)[0]),
    }
    scores = [
        cached(f"mixed/{name}_coarse_{who}", lambda f=f: {"mean": f()}, quick)["mean"]
        for who, f in scorers.items()
    ]
    judged = [
        found.get(who, {}).get(field, np.nan)
        for field in ("detection", "nearer")
        for who in ("ours", "cart", "arf")
    ]
    return [*judged, *scores, (scores[0] - scores[1]) / frame.shape[1]]


def large_fit(n: int) -> dict[str, float]:
    """Of 30 dependent columns: ten each of labels, counts, and amounts with gaps."""
    rng, columns = np.random.default_rng(0), {}
    level = rng.normal(size=n)
    for j in range(10):
        level = 0.8 * level + 0.6 * rng.normal(size=n)
        columns[f"label{j}"] = pd.Categorical.from_codes(
            np.digitize(level, [-1, 0, 0.5, 1]), list("abcde")
        )
        columns[f"count{j}"] = rng.poisson(np.exp(level))
        columns[f"amount{j}"] = np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(level).round(2))
    seconds = timed(lambda: tables.fit(KEY, pd.DataFrame(columns)))[1]
    return {
        "seconds": seconds,
        "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }


def in_new_process(f: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    """So that nothing is compiled yet."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(f, *arguments).result()


def print_times() -> None:
    sizes = {
        n: cached(f"mixed/rows_{n}", lambda n=n: in_new_process(large_fit, n))
        for n in (10**4, 10**5, 10**6)
    }
    print_table(
        ["Rows of 30 columns", "First fit, s", "Peak, GB"],
        (
            [f"{n:,}", f"{own['seconds']:.0f}", f"{own['gigabytes']:.1f}"]
            for n, own in sizes.items()
        ),
    )


def main() -> None:
    settings = options(__doc__)
    warnings.simplefilter("ignore")  # arfpy's
    print(machine())
    names, effort = (["penguins"], 0.05) if settings.quick else (TABLES, 1.0)
    rows = np.array(
        [quality(name, read_table(settings.data, name), effort, settings.quick) for name in names]
    )
    header = [
        "Table",
        "Detection",
        "CART",
        "ARF",
        "Nearer",
        "CART",
        "ARF",
        "Coarse",
        "Chain",
        "Lead a column",
    ]
    show = lambda row: ["" if np.isnan(value) else f"{value:.3f}" for value in row]
    print_table(
        header,
        (
            [name, *show(row)]
            for name, row in zip([*names, "Mean"], [*rows, rows.mean(0)], strict=True)
        ),
    )
    if not settings.quick:
        print_times()


if __name__ == "__main__":
    main()
