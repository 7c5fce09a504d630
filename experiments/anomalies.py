"""Compares the detector with its peers, on 20 numeric benchmark sets."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax.random import key
from pyod.models.ecod import ECOD
from pyod.models.hbos import HBOS
from pyod.models.knn import KNN
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import minmax_scale

import jaxrfde as rf
from experiments.harness import cached, data_file, options, print_table, timed

HALVES = {  # sets of one origin are in one half
    "Design": "annthyroid thyroid breastw fault letter pageblocks satellite satimage-2 stamps wilt",
    "Unseen": "cardio cardiotocography ionosphere mammography pima spambase vowels waveform wdbc "
    "yeast",
}
METHODS: dict[str, Callable] = {
    "`rf.fit_detector`": lambda x, seed: rf.anomaly_score(rf.fit_detector(key(seed), x), x),
    "IsolationForest": lambda x, seed: -IsolationForest(random_state=seed).fit(x).score_samples(x),
    "kNN": lambda x, _: KNN().fit(minmax_scale(x)).decision_scores_,
    "ECOD": lambda x, _: ECOD().fit(x).decision_scores_,
    "HBOS": lambda x, _: HBOS().fit(x).decision_scores_,
}


def measure(folder: Path | None, name: str) -> dict[str, list[float]]:
    """Each method's ROC AUC, average precision and seconds, fitting and scoring all the rows."""
    data, results = np.load(data_file(folder, f"anomaly/{name}.npz")), {}
    x, y = data["X"].astype(float), data["y"]
    for title, method in METHODS.items():
        scores, seconds = zip(*(timed(partial(method, x, seed)) for seed in range(3)), strict=True)
        metrics = roc_auc_score, average_precision_score
        means = [100 * np.mean([metric(y, s) for s in scores]) for metric in metrics]
        results[title] = [*means, seconds[0]]
    jax.clear_caches()  # each program holds memory maps, of which Linux allows only so many
    return results


def main() -> None:
    folder = options(__doc__, has_quick=False).data
    results = [
        [cached(f"anomalies/{name}", partial(measure, folder, name)) for name in names.split()]
        for names in HALVES.values()
    ]

    def row(title: str) -> list[str]:
        figures = np.array([[result[title] for result in half] for half in results])
        means = *figures[..., 0].mean(1), *figures[..., :2].mean((0, 1))
        return [title, *(f"{value:.1f}" for value in (*means, *figures[..., 2:].sum((0, 1))))]

    header = ["Method", *(f"AUC, {half.lower()} half" for half in HALVES), "AUC, all"]
    print_table([*header, "Average precision", "Seconds"], map(row, METHODS))


if __name__ == "__main__":
    main()
