"""Fits a real table, and prints its held-out log-likelihood beside a Gaussian's."""

import argparse
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.stats import multivariate_normal
from vega_datasets import local_data

import jaxrfde as rf
from experiments.harness import timed


def read_table(path: Path, columns: list[str] | None, sep: str, decimal: str) -> pd.DataFrame:
    table = pd.read_csv(path, sep=sep, decimal=decimal)
    if not table.index.equals(pd.RangeIndex(len(table))):
        raise ValueError("line 1 has fewer fields than the rows; remove any title, or set --sep")
    table = table.dropna(how="all")
    if pd.to_numeric(table.columns.str.replace(decimal, "."), errors="coerce").notna().all():
        raise ValueError("line 1 holds numbers, but must name the columns")
    if missing := sorted(set(columns or ()) - set(table)):
        raise ValueError(f"no column {missing[0]!r}; the columns are {list(table)}")
    table = table[columns] if columns else table
    for name, column in table.items():
        if str(name).startswith("Unnamed: "):
            raise ValueError(
                "a column has no name on line 1; name it, or leave it out with --columns"
            )
        bad = column[~np.isfinite(pd.to_numeric(column, errors="coerce").astype(float))]
        if len(bad):
            raise ValueError(
                f"column {name!r} has {bad.iloc[0]!r} in row {bad.index[0] + 1}, not a number; "
                "correct it, choose --columns, or set --sep and --decimal"
            )
    if len(table) < 10:
        raise ValueError(f"it has {len(table)} rows; holding some out needs at least 10")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", type=Path, help="default: the positions of US airports")
    parser.add_argument("--columns", nargs="+", metavar="NAME", help="default: all of them")
    parser.add_argument("--sep", default=",", help="the field separator")
    parser.add_argument("--decimal", default=".", help="the decimal mark")
    arguments = parser.parse_args()
    path, columns = arguments.csv, arguments.columns
    if path is None:
        path, columns = Path(local_data.airports.filepath), columns or ["longitude", "latitude"]
    try:
        x = read_table(path, columns, arguments.sep, arguments.decimal).to_numpy(float)
        train, test = np.split(np.random.default_rng(0).permutation(x), [len(x) * 4 // 5])

        def fit_and_score() -> jax.Array:
            return rf.log_prob(rf.fit(jax.random.key(0), train), test)

        scores, first = timed(fit_and_score)
    except (OSError, ValueError) as error:
        sys.exit(f"{path}: {error}")
    print(f"{path.name}: {len(train):,} rows fitted, {len(test):,} held out, {x.shape[1]} columns")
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
    main()
