"""Hides a fifth of the cells of held-out rows and draws them back, for docs/questions.md."""

from functools import partial
from pathlib import Path

import jax
import numpy as np
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

import jaxrfde as rf
from experiments.comparison import TABLES, load
from experiments.harness import cached, options, print_table

ROWS = 200
DRAWS = 19  # so that the least and the greatest bound a 90% interval
METHODS = ["`fit`", "Iterative", "KNN"]


def judge(draws: np.ndarray, truth: np.ndarray) -> list[float]:
    """From `(draws, cells)`: the RMS error of their mean, the unbiased CRPS, and the coverage."""
    pairs = max(1, len(draws) * (len(draws) - 1))
    spread = abs(draws[:, None] - draws).sum((0, 1)) / pairs
    return [
        np.sqrt(np.mean((draws.mean(0) - truth) ** 2)),
        np.mean(abs(draws - truth).mean(0) - spread / 2),
        np.mean((draws.min(0) <= truth) & (truth <= draws.max(0))),
    ]


def measure(folder: Path | None, table: str) -> dict[str, list[float]]:
    train, _, test = load(folder, table)
    truth = test[:ROWS]
    hidden = np.random.default_rng(0).uniform(size=truth.shape) < 0.2
    x = np.tile(np.where(hidden, np.nan, truth), (DRAWS, 1))
    fit_key, draw_key = jax.random.split(jax.random.key(0))
    filled = [
        rf.conditional_sample(draw_key, rf.fit(fit_key, train), x, ~np.isnan(x)),
        IterativeImputer(sample_posterior=True, random_state=0).fit(train).transform(x),
        KNNImputer().fit(train).transform(x[: len(truth)]),
    ]
    jax.clear_caches()
    return {
        name: judge(np.reshape(np.asarray(rows), (-1, *truth.shape))[:, hidden], truth[hidden])
        for name, rows in zip(METHODS, filled, strict=True)
    }


def main() -> None:
    folder = options(__doc__, has_quick=False).data

    def row(table: str) -> list[str]:
        result = cached(f"imputation/{table}", partial(measure, folder, table))
        errors, scores, covered = np.transpose([result[name] for name in METHODS])
        cells = [" / ".join(f"{value:.3f}" for value in values) for values in (errors, scores)]
        return [table, *cells, " / ".join(f"{share:.0%}" for share in covered[:2])]

    names = " / ".join(METHODS)
    header = ["Table", f"RMS error: {names}", f"CRPS: {names}", "Coverage: `fit` / Iterative"]
    print_table(header, map(row, TABLES))


if __name__ == "__main__":
    main()
