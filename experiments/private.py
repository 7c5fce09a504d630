"""Private copies of four tables: against AIM at epsilon 1, and at other values of epsilon.

AIM needs JAXRFDE_PEERS_PYTHON, with dpmm; without it, that row is left out unless it is cached.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from experiments.baselines import apart
from experiments.harness import CACHE, cached, machine, options, print_table
from experiments.yardsticks import read_table, to_arrays

TARGETS = {"adult": "income", "diamonds": "price", "flights": "arr_delay", "youth_risk": "weight"}
_LEARNED_ROWS, _RUNS = 20_000, 3
_EPSILONS = 0.3, 1, 3, 10, None
_JOB = """
import sys, jax, pandas as pd
from jaxrfde import tables
path, epsilon, effort, rows = sys.argv[1], *map(float, sys.argv[2:])
model = tables.fit(jax.random.key(0), pd.read_parquet(path), epsilon=epsilon or None, effort=effort)
tables.sample(jax.random.key(1), model, int(rows)).to_parquet(path)
"""


def split(frame: pd.DataFrame) -> list[pd.DataFrame]:
    """Four fifths to fit, and the rest to test."""
    order = np.random.RandomState(0).permutation(len(frame))
    parts = np.split(order, [len(frame) * 4 // 5])
    return [frame.iloc[part].reset_index(drop=True) for part in parts]


def to_cells(*frames: pd.DataFrame) -> tuple[list[np.ndarray], np.ndarray]:
    """Codes of labels, of the first frame's deciles and of gaps; and which columns are labels."""
    arrays, is_label = to_arrays(*frames)
    whole, columns = np.vstack(arrays), []
    for cells, known, as_label in zip(whole.T, arrays[0].T, is_label, strict=True):
        deciles = np.unique(np.nanquantile(known, np.arange(1, 10) / 10, method="lower"))
        codes = np.where(
            np.isnan(cells), np.inf, cells if as_label else deciles.searchsorted(cells)
        )
        columns.append(np.unique(codes, return_inverse=True)[1])
    return np.split(np.stack(columns, 1), np.cumsum(list(map(len, frames[:-1])))), is_label


def marginal_error(real: np.ndarray, copy: np.ndarray, width: int) -> float:
    """The mean total variation over all tables of `width` columns."""
    sizes = np.maximum(real.max(0), copy.max(0)) + 1

    def shares(cells: np.ndarray, columns: list[int]) -> np.ndarray:
        places = np.ravel_multi_index(cells[:, columns].T, sizes[columns])
        return np.bincount(places, minlength=sizes[columns].prod()) / len(cells)

    tables = map(list, itertools.combinations(range(len(sizes)), width))
    return float(np.mean([abs(shares(real, c) - shares(copy, c)).sum() / 2 for c in tables]))


def judge(name: str, train: pd.DataFrame, test: pd.DataFrame, copy: pd.DataFrame) -> list[float]:
    """The errors for one, two and three columns; and the AUC on real rows of boosted trees that
    learn from the copy whether the target is in its upper half.
    """
    (real, unseen, made), is_label = to_cells(train, test, copy)
    j = list(train).index(TARGETS[name])
    cut = min(np.median(unseen[:, j]), unseen[:, j].max() - 1)
    trees = HistGradientBoostingClassifier(
        categorical_features=np.delete(is_label, j), random_state=0
    )
    trees.fit(np.delete(made[:_LEARNED_ROWS], j, 1), made[:_LEARNED_ROWS, j] > cut)
    odds = trees.predict_proba(np.delete(unseen, j, 1))[:, 1]
    errors = [marginal_error(real, made, width) for width in (1, 2, 3)]
    return [*errors, float(roc_auc_score(unseen[:, j] > cut, odds))]


def aim(name: str, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, np.ndarray]:
    def measure() -> dict:
        start = time.perf_counter()
        ((copy,),) = apart.run("AIM", [train])
        return {"seconds": time.perf_counter() - start, "scores": judge(name, train, test, copy)}

    return cached(f"private/{name}-aim", measure)


def ours(
    name: str, frames: list[pd.DataFrame], epsilon: float | None, run: int, quick: bool
) -> dict:
    """Like AIM, in a new process, which reads the rows and writes the copy. Nothing is cached."""

    def measure() -> dict:
        bare = {
            k: value for k, value in os.environ.items() if "COMPILATION_CACHE" not in k or quick
        }
        sizes = (0.01, 2000) if quick else (1, apart.PRIVATE_ROWS)
        with tempfile.TemporaryDirectory() as folder:
            frames[0].to_parquet(path := Path(folder, "rows.parquet"))
            start, command = time.perf_counter(), [sys.executable, "-c", _JOB, path, epsilon or 0]
            subprocess.run([*map(str, command), *map(str, sizes)], check=True, env=bare)
            seconds = time.perf_counter() - start
            return {"seconds": seconds, "scores": judge(name, *frames, pd.read_parquet(path))}

    return cached(f"private/{name}-{epsilon}-{run}", measure, quick)


def _spelled(runs: list[dict]) -> list[str]:
    scores = np.mean([run["scores"] for run in runs], 0)[1:]
    return [*(f"{score:.3f}" for score in scores), f"{max(run['seconds'] for run in runs):.0f}"]


def main() -> None:
    args = options(__doc__, has_names=True)
    names = args.names or (["youth_risk"] if args.quick else TARGETS)
    frames = {name: split(read_table(args.data, name)) for name in names}
    rows = []
    print(machine(), end="\n\n")
    for name, parts in frames.items():
        runs = [ours(name, parts, 1, run, args.quick) for run in range(1 if args.quick else _RUNS)]
        rows.append([name, "jaxrfde", *_spelled(runs)])
        if not args.quick and (apart.PYTHON or (CACHE / f"private/{name}-aim.npz").exists()):
            rows.append([name, "AIM", *_spelled([aim(name, *parts)])])
    print_table(["Table", "Method", "Two columns", "Three", "AUC", "Seconds"], rows)
    if not args.quick:
        both = lambda name, epsilon: _spelled([ours(name, frames[name], epsilon, 0, False)])[:3:2]
        row = lambda epsilon: [epsilon, *(", ".join(both(name, epsilon)) for name in frames)]
        print_table(["Epsilon", *frames], map(row, _EPSILONS))


if __name__ == "__main__":
    main()
