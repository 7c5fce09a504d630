"""Copies and forecasts of three tables whose rows come in groups, beside three peers."""

import functools
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from experiments import yardsticks
from experiments.baselines import regressors
from experiments.baselines.mixed import cart_with_lags
from experiments.harness import cached, data_file, machine, options, print_table, timed
from experiments.regression import LEVELS, crps
from experiments.yardsticks import to_arrays
from jaxrfde import tables

KEY = jax.random.key(0)
# Each table's order, and the column to forecast. The group is always "id".
TABLES = {
    "liver_visits": ("day", "bili"),
    "young_men": ("year", "wage"),
    "german_health": ("year", "hhninc"),
}


def halves(folder: Path | None, name: str) -> list[pd.DataFrame]:
    """With equally many whole groups in each."""
    frame = pd.read_csv(data_file(folder, f"groups/{name}.csv.gz"))
    ids = np.random.RandomState(0).permutation(frame.id.unique())
    parts = np.split(ids[: len(ids) // 2 * 2], 2)
    return [frame[frame.id.isin(own)].reset_index(drop=True) for own in parts]


def judge(*frames: pd.DataFrame) -> dict[str, float]:
    """Of the training, test and sampled groups: by length, first and last rows, and mean moves."""
    arrays, is_label = to_arrays(*(own.drop(columns="id") for own in frames))
    summaries = []
    for frame, x in zip(frames, arrays, strict=True):
        ids = frame.id.to_numpy()
        rows = pd.DataFrame(x).groupby(ids, sort=False)
        moves = rows.diff().abs().to_numpy()
        moves = pd.DataFrame(np.where(is_label, np.sign(moves), moves)).groupby(ids, sort=False)
        summaries.append(np.column_stack([rows.size(), rows.head(1), rows.tail(1), moves.mean()]))
    is_label = np.r_[False, is_label, is_label, is_label & False]
    return {
        "detection": yardsticks.detection_auc(*summaries[1:], is_label),
        "nearer": yardsticks.share_nearer(*summaries, is_label),
    }


def has_past_and_is_last(frame: pd.DataFrame) -> np.ndarray:
    return (frame.id.duplicated() & ~frame.id.duplicated(keep="last")).to_numpy()


def ours(train: pd.DataFrame, test: pd.DataFrame, order: str, column: str, effort: float) -> dict:
    fit = functools.partial(tables.fit, KEY, train, effort=effort)
    model, first = timed(lambda: fit(group="id", order=order))
    keys = jax.random.split(KEY, 5)
    judged = [judge(train, test, tables.sample(own, model, train.id.nunique())) for own in keys]
    # The forecast knows when the last row is, and nothing else that changes.
    is_last, varies = has_past_and_is_last(test), test.groupby("id").nunique().max() > 1
    hidden = test.copy()
    for name in varies.index[varies].drop(order):
        hidden[name] = test[name].mask(is_last)
    hidden = hidden[hidden.id.isin(test.id[is_last])]
    quantiles = tables.predict(model, hidden, column, quantiles=LEVELS).iloc[:, 1:]
    return pd.DataFrame(judged).mean().to_dict() | {
        "crps": crps(
            quantiles.loc[is_last.nonzero()[0]].to_numpy(), test[column][is_last].to_numpy()
        ),
        "first": first,
        "seconds": timed(lambda: fit(group="id", order=order))[1],
        "plain_seconds": min(timed(fit)[1] for _ in range(2)),
    }


def lightgbm_crps(train: pd.DataFrame, test: pd.DataFrame, order: str, column: str) -> float:
    """From the previous row, and when the next one is."""
    (x, rows), _ = to_arrays(*(own.drop(columns="id") for own in (train, test)))
    features = lambda own, frame, at: np.c_[own[np.flatnonzero(at) - 1], frame[order][at]]
    has_past, is_last = train.id.duplicated().to_numpy(), has_past_and_is_last(test)
    predict = regressors.lightgbm_with_residuals(
        features(x, train, has_past), train[column][has_past].to_numpy()
    )
    return crps(predict(features(rows, test, is_last), LEVELS), test[column][is_last].to_numpy())


def main() -> None:
    settings = options(__doc__)
    print(machine())
    results = {}
    for name, about in list(TABLES.items())[: 1 if settings.quick else None]:
        train, test = halves(settings.data, name)
        dealt = train.sample(frac=1, random_state=0).reset_index(drop=True).assign(id=train.id)
        jobs: dict[str, Callable[[], dict]] = {
            "ours": functools.partial(ours, train, test, *about, 0.01 if settings.quick else 1),
            "shuffled": functools.partial(judge, train, test, dealt),
            "cart": functools.partial(judge, train, test, cart_with_lags(train)),
        }
        own, *peers = (
            cached(f"groups/{name}_{who}", job, settings.quick) for who, job in jobs.items()
        )
        results[name] = [
            *(each[field] for field in ("detection", "nearer") for each in (own, *peers)),
            own["crps"],
            lightgbm_crps(train, test, *about),
            own["seconds"] / own["plain_seconds"],
        ]
    results["Mean"] = np.mean(list(results.values()), 0)
    peers = "Shuffled", "CART"
    header = [
        "Table",
        "Detection",
        *peers,
        "Nearer",
        *peers,
        "CRPS",
        "LightGBM",
        "Time, over plain",
    ]
    print_table(header, ([name, *(f"{v:.3f}" for v in row)] for name, row in results.items()))


if __name__ == "__main__":
    main()
