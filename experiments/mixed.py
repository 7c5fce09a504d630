"""Copies, log probabilities and p-values on eight mixed tables, beside four peers."""

import multiprocessing
import resource
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import jax
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from experiments import yardsticks
from experiments.baselines import apart
from experiments.baselines.mixed import arf_samples, cart_samples, chain_log_prob
from experiments.harness import cached, machine, options, print_table, timed
from experiments.timings import mixed_table
from experiments.yardsticks import TABLES, read_table, split, to_arrays
from jaxrfde import tables
from jaxrfde.tables import _encoding
from jaxrfde.tables._searching import search_rules

KEY = jax.random.key(0)
_SIZES = (2000, 100, False), (10**6, 10, False), (10**5, 10, True), (10**6, 10, True)
_SCREENED = 4000  # rows
_ARF_TABLES = "adult", "diamonds", "ames", "german_credit", "penguins"


def judge(train: pd.DataFrame, test: pd.DataFrame, samples: Any) -> dict[str, float]:
    """Of an array or a frame."""
    frames = [samples] if isinstance(samples, pd.DataFrame) else []
    (real, unseen, *drawn), is_label = to_arrays(train, test, *frames)
    samples = drawn[0] if frames else samples
    return {
        "detection": yardsticks.detection_auc(unseen, samples, is_label),
        "nearer": yardsticks.share_nearer(real, unseen, samples, is_label),
    }


def ours(train: pd.DataFrame, test: pd.DataFrame, effort: float) -> dict[str, float]:
    """A small table's copy is judged over several draws, since one says little."""
    model, keys = tables.fit(KEY, train, effort=effort), jax.random.split(KEY, 5)
    copies = [
        tables.sample(own, model, len(train)) for own in keys[: 5 if len(train) < 2000 else 1]
    ]
    is_member = np.repeat([1, 0], [len(train), len(test)])
    scores = np.hstack([tables.log_prob(model, own) for own in (train, test)])
    return pd.DataFrame([judge(train, test, own) for own in copies]).mean().to_dict() | {
        "From samples": tables.compare(KEY, train, copies[0], holdout=test).membership,
        "From `log_prob`": roc_auc_score(is_member, scores),
        **screening(model, test),
    }


def screening(model: Any, later: pd.DataFrame) -> dict[str, float]:
    """Of later rows, and of a tenth of them with the most varied positive number times 60."""
    later, numbers = later[:_SCREENED], later.select_dtypes("number")
    name = numbers.loc[:, numbers.min() > 0].nunique().idxmax()
    wrong = later[: len(later) // 10].dropna(subset=name)
    clean, found = (
        tables.outliers(KEY, own, model=model)
        for own in (later, wrong.assign(**{name: 60 * wrong[name]}))
    )
    is_caught = (found.p_value < 0.01) & (found.column == name)
    return {
        "Clean rows with p < 0.01": (clean.p_value < 0.01).mean(),
        "Wrong units caught": is_caught.mean(),
    }


def quality(name: str, frame: pd.DataFrame, effort: float, quick: bool) -> dict[str, Any]:
    train, test = split(frame)
    coarse, ((real, _), is_label) = yardsticks.coarsen(train, test), to_arrays(train, test)
    draws: dict[str, Callable[[], Any]] = {"CART": lambda: cart_samples(real, is_label)}
    if name in _ARF_TABLES:
        draws["ARF"] = lambda: arf_samples(real, is_label)
    if not quick:
        draws["TabularARGN"] = lambda: apart.run("TabularARGN", [train])[0][0]
    found = cached(f"mixed/{name}_ours", lambda: ours(train, test, effort), quick)
    for who, draw in draws.items():
        own = cached(f"mixed/{name}_{who}", lambda draw=draw: judge(train, test, draw()), quick)
        found |= {f"{field}, {who}": value for field, value in own.items()}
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
    lead = (scores[0] - scores[1]) / frame.shape[1]
    return found | {"Coarse": scores[0], "Chain": scores[1], "Lead a column": lead}


def large_fit(n: int, d: int, is_grouped: bool) -> dict[str, float]:
    frame, settings, searches = mixed_table(n, d), {}, []
    if is_grouped:
        frame, settings = frame.assign(id=np.arange(n) // 5), {"group": "id"}

    def search(*arguments: Any) -> Any:
        rules, seconds = timed(lambda: search_rules(*arguments))
        searches.append(seconds)
        return rules

    with mock.patch.object(_encoding, "search_rules", search):
        seconds = timed(lambda: tables.fit(KEY, frame, **settings))[1]
    return {
        "seconds": seconds,
        "search": sum(searches),
        "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }


def in_new_process(f: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    """So that nothing is compiled yet."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(f, *arguments).result()


def print_times() -> None:
    def row(n: int, d: int, is_grouped: bool) -> list[Any]:
        name = f"mixed/size_{n}_{d}_{is_grouped}"
        own = cached(name, lambda: in_new_process(large_fit, n, d, is_grouped))
        search = "" if is_grouped else f"{own['search']:.1f}"
        size = f"{n:,} × {d}" + ", in groups of 5" * is_grouped
        return [size, f"{own['seconds']:.0f}", search, f"{own['gigabytes']:.1f}"]

    header = ["Table", "First fit, s", "Of which the search for rules", "Peak, GB"]
    print_table(header, (row(*size) for size in _SIZES))


def main() -> None:
    settings = options(__doc__)
    warnings.simplefilter("ignore")  # arfpy's
    print(machine())
    names, effort = (["penguins"], 0.05) if settings.quick else (TABLES, 1.0)
    results = {
        own: quality(own, read_table(settings.data, own), effort, settings.quick) for own in names
    }
    table = pd.DataFrame(results, dtype=float).T
    table.loc["Mean"] = table.mean(skipna=False)
    show = lambda row: ["" if np.isnan(value) else f"{value:.3f}" for value in row]
    for pattern in ("detection", "nearer", "From", "Clean|Wrong", "Coarse|Chain|Lead"):
        part = table.filter(regex=pattern)
        print_table(["Table", *part], ([name, *show(row)] for name, row in part.iterrows()))
    if not settings.quick:
        print_times()


if __name__ == "__main__":
    main()
