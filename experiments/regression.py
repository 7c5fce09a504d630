"""One column given the others, on seven standard tables, beside three probabilistic regressors."""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrfde as rf
from experiments.baselines import regressors
from experiments.harness import cached, data_file, machine, options, print_table, timed

LEVELS = np.arange(1, 20) / 20
# NGBoost's test NLL over all 20 splits, as quoted in arXiv 2405.09536, Table 1.
PUBLISHED = {
    "yacht": 0.20,
    "energy": 0.60,
    "concrete": 3.04,
    "kin8nm": -0.49,
    "power": 2.79,
    "naval": -5.34,
    "protein": 2.81,
}
PEERS = {
    "NGBoost": regressors.ngboost,
    "Quantile forest": regressors.quantile_forest,
    "LightGBM": regressors.lightgbm_with_residuals,
}


def read_splits(folder: Path | None, name: str) -> list[list[np.ndarray]]:
    """The first five of the standard splits, or of a large table, the first. The target is last."""
    table = np.loadtxt(data_file(folder, f"regression/{name}.csv.gz"), delimiter=",", skiprows=1)
    rng, count = np.random.RandomState(1), 5 if len(table) < 2000 else 1
    return [
        np.split(table[rng.permutation(len(table))], [round(0.9 * len(table))])
        for _ in range(count)
    ]


def crps(quantiles: np.ndarray, y: np.ndarray) -> float:
    """From the pinball losses at `LEVELS`."""
    misses = y[:, None] - quantiles
    return float(2 * (misses * (LEVELS - (misses < 0))).mean())


class Ours:
    def __init__(self, x: np.ndarray, y: np.ndarray, effort: float = 1.0) -> None:
        self.model = jax.block_until_ready(rf.fit(jax.random.key(0), y, given=x, effort=effort))

    def __call__(self, rows: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return np.asarray(rf.quantile(self.model, levels, given=rows))


def measure(fit: Callable[..., Any], splits: list[list[np.ndarray]]) -> dict[str, float]:
    """Means over the splits. We fit the first twice, so that compilation is timed apart."""
    found, first = [], 0.0
    if fit not in PEERS.values():
        first = timed(lambda: fit(splits[0][0][:, :-1], splits[0][0][:, -1]))[1]
    for train, test in splits:
        predict, seconds = timed(functools.partial(fit, train[:, :-1], train[:, -1]))
        x, y = test[:, :-1], test[:, -1]
        quantiles = predict(x, LEVELS)
        is_covered = (quantiles[:, 0] <= y) & (y <= quantiles[:, -1])
        nll = (
            -rf.log_prob(predict.model, y, given=x).mean() if isinstance(predict, Ours) else np.nan
        )
        found.append([crps(quantiles, y), is_covered.mean(), nll, seconds])
    three = functools.partial(predict, np.resize(x, (10_000, x.shape[1])), LEVELS[::9])
    means = dict(zip(["crps", "coverage", "nll", "fit"], np.mean(found, 0), strict=True))
    return means | {"first": first or means["fit"], "three": min(timed(three)[1] for _ in range(3))}


def main() -> None:
    settings = options(__doc__)
    warnings.simplefilter("ignore")  # the peers'
    print(machine())
    fits = {"Ours": functools.partial(Ours, effort=0.05 if settings.quick else 1.0)} | PEERS
    results = {}
    for name in ["yacht"] if settings.quick else PUBLISHED:
        splits = read_splits(settings.data, name)[: 1 if settings.quick else None]
        run = lambda who, name=name, splits=splits: cached(
            f"regression/{name}_{who}", lambda: measure(fits[who], splits), settings.quick
        )
        results[name] = list(map(run, fits))

    def accuracy(name: str) -> list[str]:
        ours, scores = results[name][0], [own["crps"] for own in results[name]]
        figures = (
            f"{scores[0] / min(scores[1:]):.2f}",
            f"{ours['coverage']:.1%}",
            f"{ours['nll']:.2f}",
            f"{PUBLISHED[name]:.2f}",
        )
        return [name, *(f"{score:.3g}" for score in scores), *figures]

    print_table(
        ["CRPS", *fits, "Over the best", "Coverage", "NLL", "NGBoost's, in print"],
        map(accuracy, results),
    )
    totals = {
        "Fitting": "fit",
        "The same, with compilation": "first",
        "Three quantiles of 10,000 rows": "three",
    }
    total = lambda field: np.sum([[own[field] for own in row] for row in results.values()], 0)
    print_table(
        ["Seconds, over the tables", *fits],
        ([title, *(f"{s:.1f}" for s in total(field))] for title, field in totals.items()),
    )


if __name__ == "__main__":
    main()
