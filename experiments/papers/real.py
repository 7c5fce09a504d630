"""The forest paper's Table 2: real data, projected to a few dimensions."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy import stats

from experiments.harness import cached, data_file, mean_and_deviation, options, print_table
from experiments.papers import estimators
from experiments.papers.estimators import anll

FILES = {
    "Diabetes": "pima-indians-diabetes.data",
    "Abalone": "abalone.data",
    "Australian": "australian.dat",
    "Breast-cancer": "breast-cancer-wisconsin.data",
    "Credit": "crx.data",
    "Adult": "adult.data.gz",
}
PUBLISHED = {  # at each d′: the forest's ANLL, and KDE's
    "Diabetes": {1: (-0.81, -0.26), 3: (-1.54, -0.40), 4: (-1.84, -0.84), 6: (-2.38, -1.97)},
    "Abalone": {1: (0.57, 0.55), 3: (-2.68, -0.95), 4: (-4.07, -2.66), 6: (-7.19, -6.48)},
    "Australian": {2: (-0.58, 1.32), 4: (-5.21, 0.85), 8: (-3.68, 0.69), 10: (-1.82, 0.50)},
    "Breast-cancer": {1: (-0.03, 0.69), 3: (-3.33, 0.17), 6: (-7.57, -1.14), 8: (-5.20, -2.11)},
    "Credit": {2: (1.27, 1.54), 5: (-1.35, 1.48), 8: (2.12, 3.05), 11: (3.13, 3.52)},
    "Adult": {2: (-1.52, -0.74), 4: (-1.84, -0.31), 8: (-5.78, -2.30), 10: (-6.67, -3.44)},
}
METHODS = ["Forest", "KDE", "Histogram", "Smoothed forest"]
DEPTHS = np.array([3, 5, 7, 9, 12, 15, 18, 22, 26, 32, 40, 48])
_SMOOTHING = 0.1
_SCORED_ROWS = 400  # of each fold


def principal_components(folder: Path | None, name: str) -> np.ndarray:
    """Of all the columns, the label too, with categories coded and each column scaled to [0, 1]."""
    sep = " " if name == "Australian" else ","
    path = data_file(folder, f"uci/{FILES[name]}")
    table = pd.read_csv(path, sep=sep, header=None, na_values="?", skipinitialspace=True).dropna()
    for j in table.select_dtypes(exclude="number"):
        table[j] = pd.Categorical(table[j], list("MFI") if name == "Abalone" else None).codes
    x = table.to_numpy(float)
    x = (x - x.mean(0)) / np.ptp(x, axis=0)
    return x @ np.linalg.svd(x, full_matrices=False)[2].T


def split(x: np.ndarray, seed: int) -> list[np.ndarray]:
    return np.split(np.random.default_rng(seed).permutation(x), [round(0.7 * len(x) / 3) * 3])


def kde_gap(folder: Path | None, name: str) -> float:
    """KDE's largest distance from the paper's, over enough splits to test the protocol itself."""
    x, gaps = principal_components(folder, name), []
    for d, (_, published) in PUBLISHED[name].items():
        splits = (split(x[:, :d], seed) for seed in range(20))
        scores = [anll(stats.gaussian_kde(train.T)(test.T)) for train, test in splits]
        gaps.append(abs(np.mean(scores) - published))
    return max(gaps)


def trial(x: np.ndarray, seed: int, quick: bool) -> dict[str, np.ndarray]:
    """Each method's test ANLL on a 70/30 split. Depth and bins are cross-validated in 3 folds."""
    key, (train, test) = jax.random.key(seed), split(x, seed)
    folds = np.split(train, 3)

    def tuned(fit: Callable, settings: np.ndarray) -> np.ndarray:
        grids = (fit(np.r_[folds[k - 1], folds[k - 2]]) for k in range(3))
        losses = (anll(g(settings, f[:_SCORED_ROWS])) for g, f in zip(grids, folds, strict=True))
        return fit(train)(settings[[sum(losses).argmin()]], test)[0]

    depths = DEPTHS[:2] if quick else DEPTHS
    forest = partial(estimators.forest, key, n_trees=5 if quick else 100, max_depth=int(depths[-1]))
    densities = [
        tuned(forest, depths),
        stats.gaussian_kde(train.T)(test.T),
        tuned(estimators.histogram, estimators.BINS),
        tuned(partial(forest, smoothing=_SMOOTHING), depths),
    ]
    return {"anll": anll(np.array(densities))}


def row(arguments: Namespace, name: str, d: int) -> list[str]:
    x, quick = principal_components(arguments.data, name)[:, :d], arguments.quick
    scores = [
        cached(f"real/{name}-{d}-{seed}", partial(trial, x, seed, quick), quick)["anll"]
        for seed in range(2 if quick else 3)
    ]
    jax.clear_caches()  # each program holds memory maps, and Linux allows only so many
    cells = [mean_and_deviation(s, ".2f") for s in np.transpose(scores)]
    return [name, str(d), *cells, "{:.2f} / {:.2f}".format(*PUBLISHED[name][d])]


def main(arguments: Namespace) -> None:
    cases = [(name, d) for name in FILES for d in PUBLISHED[name]]
    rows = (row(arguments, *case) for case in cases[: 1 if arguments.quick else None])
    print_table(["Data", "d′", *METHODS, "Published: forest / KDE"], rows)
    comparable = list(FILES)[: 1 if arguments.quick else 4]
    gaps = ([name, f"{kde_gap(arguments.data, name):.2f}"] for name in comparable)
    print_table(["Data", "KDE's largest gap to the paper, over 20 splits"], gaps)


if __name__ == "__main__":
    main(options(__doc__))
