"""Tables that need memory or capacity: a timetable, wide ones, many labels and sharp borders."""

import argparse
import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin
from sklearn.mixture import GaussianMixture

import jaxrfde as rf
from experiments import yardsticks
from experiments.baselines.mixed import cart_samples
from experiments.harness import data_file, machine, print_table, timed
from jaxrfde import tables

KEY = jax.random.key(0)
_ENTRY = ["carrier", "origin", "dest", "sched_dep_time", "sched_arr_time"]
_JUDGED = 20_000  # rows
WIDE = (20, 1, 1), (60, 1, 1), (60, 10, 1), (60, 10, 10)


def clustered_table(n: int, d: int, clusters: int, covariances: int) -> np.ndarray:
    """Gaussians whose spreads differ 500-fold between directions, so that columns are tight."""
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(covariances, d, d)) * np.geomspace(1, 0.002, d)[:, None]
    centres, members = 2 * rng.normal(size=(clusters, d)), rng.integers(clusters, size=n)
    noise = rng.normal(size=(n, d))
    return centres[members] + np.einsum("ni,nij->nj", noise, roots[members % covariances])


def district_of(frame: pd.DataFrame, count: int) -> np.ndarray:
    """That of the nearest of so many town halls."""
    halls = np.random.default_rng(1).random((count, 2))
    return np.char.add("d", pairwise_distances_argmin(frame[["east", "north"]], halls).astype(str))


def district_table(n: int, count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.beta(2, 2, (n, 2)).round(4), columns=["east", "north"])
    frame["district"] = district_of(frame, count)
    return frame.assign(rent=(500 * rng.lognormal(frame.east, 0.3)).round())


def sales_table(n: int, products: int) -> pd.DataFrame:
    """Each product has its department and its price, and some sell far more than others."""
    rng = np.random.default_rng(0)
    departments = rng.integers(12, size=products)
    prices = rng.lognormal(1 + departments / 5, 0.6).round(2)
    popularity = rng.lognormal(0, 0.7, products)
    sold = rng.choice(products, n, p=popularity / popularity.sum())
    columns = {
        "product": np.char.add("item ", sold.astype(str)),
        "department": np.char.add("aisle ", departments[sold].astype(str)),
        "price": prices[sold],
        "day": rng.integers(365, size=n),
        "units": 1 + rng.poisson(6 / prices[sold]),
        "channel": np.where(rng.random(n) < 0.2 + departments[sold] / 20, "web", "shop"),
    }
    return pd.DataFrame(columns)


def share_among(rows: pd.DataFrame, known: pd.DataFrame) -> float:
    return float(pd.MultiIndex.from_frame(rows).isin(pd.MultiIndex.from_frame(known)).mean())


def timetable(folder: Path | None) -> Iterator[list[Any]]:
    yield ["Flights", "Test nats a row", "Detection", "CART's", "Nearness", "On the timetable", "s"]
    flights = pd.read_csv(data_file(folder, "large/timetable.csv.gz"), parse_dates=["date"])
    train, test = yardsticks.split(flights)
    train, test = train[:160_000], test[:160_000]
    model, seconds = timed(lambda: tables.fit(KEY, train))
    copy = tables.sample(KEY, model, _JUDGED)
    (real, unseen, drawn), is_label = yardsticks.to_arrays(train, test, copy)
    detection = functools.partial(yardsticks.detection_auc, unseen[:_JUDGED], is_label=is_label)
    figures = (
        tables.log_prob(model, test[:_JUDGED]).mean(),
        detection(drawn),
        detection(cart_samples(real, is_label)[:_JUDGED]),
        yardsticks.share_nearer(real, unseen, drawn, is_label),
        share_among(copy[_ENTRY], train[_ENTRY]),
    )
    yield [f"{len(train):,}", *(f"{figure:.3f}" for figure in figures), f"{seconds:.0f}"]


def wide(cases: tuple[tuple[int, int, int], ...] = WIDE) -> Iterator[list[Any]]:
    yield ["Columns", "Clusters", "Covariances", "A Gaussian", "The right mixture", "`fit`", "s"]
    for d, clusters, covariances in cases:
        train, test = np.split(clustered_table(7000, d, clusters, covariances), [5000])
        peers = (GaussianMixture(k, n_init=2, random_state=0).fit(train) for k in (1, clusters))
        model, seconds = timed(lambda train=train: rf.fit(KEY, train))
        scores = *(peer.score(test) for peer in peers), rf.log_prob(model, test).mean()
        yield [d, clusters, covariances, *(f"{s / d:.3f}" for s in scores), f"{seconds:.0f}"]


def labels(sizes: tuple[int, ...] = (2000, 20_000)) -> Iterator[list[Any]]:
    yield [
        "Products",
        "Named",
        "Of those, in their department",
        "At their price",
        "Fit, s",
        "Sample",
    ]
    for products in sizes:
        sales = sales_table(300_000, products)
        model, fit = timed(lambda sales=sales: tables.fit(KEY, sales))
        copy, draw = timed(lambda model=model: tables.sample(KEY, model, 100_000))
        named = copy[copy["product"].isin(sales["product"])]
        pairs = (["product", name] for name in ("department", "price"))
        shares = len(named) / len(copy), *(share_among(named[p], sales[p]) for p in pairs)
        yield [f"{products:,}", *(f"{s:.1%}" for s in shares), f"{fit:.0f}", f"{draw:.1f}"]


def borders(cases: tuple[tuple[int, int], ...] = ((2000, 8), (10_000, 20))) -> Iterator[list[Any]]:
    yield ["Rows", "Districts", "Samples in the wrong one"]
    for n, count in cases:
        copy = tables.sample(KEY, tables.fit(KEY, district_table(n, count)), _JUDGED)
        yield [f"{n:,}", count, f"{(district_of(copy, count) != copy.district).mean():.1%}"]


def main() -> None:
    parts: dict[str, Any] = {"timetable": lambda: timetable(given.data), "wide": wide}
    parts |= {"labels": labels, "borders": borders}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, help="the data folder; default: $JAXRFDE_DATA")
    parser.add_argument("--quick", action="store_true", help="a tiny size, to check that it runs")
    given = parser.parse_args()
    parts = {"borders": lambda: borders(((500, 4),))} if given.quick else parts
    warnings.simplefilter("ignore")
    print(machine(), end="\n\n")
    for name in given.only or parts:
        lines = parts[name]()
        print_table(next(lines), lines)


if __name__ == "__main__":
    main()
