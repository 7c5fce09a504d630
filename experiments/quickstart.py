"""Fits a real table, and prints its held-out log-likelihood beside a Gaussian's."""

from pathlib import Path
from typing import Annotated

import jax
import numpy as np
import typer
from scipy.stats import multivariate_normal
from vega_datasets import local_data

import jaxrfde as rf
from experiments.harness import timed
from jaxrfde.cli import _reading
from jaxrfde.cli._commands import Columns, DropMissing
from jaxrfde.cli._options import Layout, command


@command
def main(
    layout: Layout,
    data: Annotated[Path | None, typer.Argument(help="By default, where US airports are.")] = None,
    column: Columns = None,
    drop_missing: DropMissing = False,
) -> None:
    if data is None:
        data, column = Path(local_data.airports.filepath), column or ["longitude", "latitude"]
    cells = _reading.read_cells(data, layout)
    names = _reading.chosen_columns(cells, column)
    x = _reading.complete_rows(_reading.numbers(cells, names), names, drop_missing)
    if len(x) < 10:
        raise ValueError(f"{data} has {len(x)} rows; holding some out needs at least 10")
    train, test = np.split(np.random.default_rng(0).permutation(x), [len(x) * 4 // 5])

    def fit_and_score() -> jax.Array:
        return rf.log_prob(rf.fit(jax.random.key(0), train), test)

    scores, first = timed(fit_and_score)
    print(f"{data.name}: {len(train):,} rows fitted, {len(test):,} held out, {x.shape[1]} columns")
    print("Held-out log-likelihood, nats a row (higher is better)")
    print(f"  Gaussian {gaussian_score(train, test):9.3f}")
    print(f"  jaxrfde  {scores.mean():9.3f}")
    print(f"Fit and score: {timed(fit_and_score)[1]:.2f} s, or {first:.1f} s with compilation")


def gaussian_score(train: np.ndarray, test: np.ndarray) -> float:
    mean, scale = train.mean(0), np.where(train.std(0) > 0, train.std(0), 1)
    covariance = np.cov(((train - mean) / scale).T) + 1e-6 * np.eye(len(mean))
    return (
        multivariate_normal(cov=covariance).logpdf((test - mean) / scale).mean()
        - np.log(scale).sum()
    )


if __name__ == "__main__":
    typer.run(main)
