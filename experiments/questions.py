"""Filled gaps and planted cells in the eight mixed tables, beside three peers."""

import functools

import jax
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from experiments import yardsticks
from experiments.baselines import apart
from experiments.baselines.mixed import boosted_fill, isolation_scores
from experiments.harness import cached, machine, options, print_table, timed
from experiments.yardsticks import TABLES, read_table, split, to_arrays
from jaxrfde import tables

KEY = jax.random.key(0)
_DRAWS = 19  # so that the least and the greatest bound a 90% interval
_DRAWN_ROWS = 300
_DECIMALS = {"s": 1, "Seconds": 1, "drawn": 0}  # by the last word of a title


def coverage(draws: np.ndarray, truth: np.ndarray) -> float:
    """From `(draws, cells)`. A true value takes a random place among the draws that equal it."""
    below, equal, above = ((f(draws, truth)).sum(0) for f in (np.less, np.equal, np.greater))
    return float(1 - np.mean(((below == 0) * 1 + (above == 0)) / (equal + 1)))


def filling(frame: pd.DataFrame, effort: float, quick: bool) -> dict[str, float]:
    blanked, is_hidden = yardsticks.hide_cells(frame)
    model, fit_seconds = timed(lambda: tables.fit(KEY, blanked, effort=effort))
    filled, seconds = timed(lambda: tables.impute(KEY, model, blanked))
    again = pd.concat([blanked[:_DRAWN_ROWS]] * _DRAWS, ignore_index=True)
    drawn = tables.impute(KEY, model, again, draw=True)
    peer = [] if quick else apart.run("miceforest", [blanked])[0]
    (truth, x, ours, draws, *peer), is_label = to_arrays(frame, blanked, filled, drawn, *peer)
    theirs, their_seconds = timed(lambda: boosted_fill(x, is_label))
    is_number = is_hidden[:_DRAWN_ROWS] & ~is_label
    draws = draws.reshape(_DRAWS, *is_number.shape)[:, is_number]
    error = lambda own: yardsticks.fill_error(truth, own, is_hidden, is_label)
    return {
        "Fill error": error(ours),
        "Boosting's": error(theirs),
        **({"miceforest's": error(peer[0])} if peer else {}),
        "Coverage": coverage(draws, truth[:_DRAWN_ROWS][is_number]),
        "Numbers drawn": is_number.sum(),
        "Fit, s": fit_seconds,
        "Fill, s": seconds,
        "Boosting, s": their_seconds,
    }


def finding(frame: pd.DataFrame, effort: float, quick: bool) -> dict[str, float]:
    planted, columns = yardsticks.plant_cells(frame)
    found, seconds = timed(lambda: tables.outliers(KEY, planted, effort=effort))
    (x,), is_label = to_arrays(planted)
    is_planted = columns >= 0
    return {
        "AUC": roc_auc_score(is_planted, found.anomaly_score),
        "IsolationForest's": roc_auc_score(is_planted, isolation_scores(x, is_label)),
        "Right column": (found.column == frame.columns[columns])[is_planted].mean(),
        "Clean rows with p < 0.01": (found.p_value[~is_planted] < 0.01).mean(),
        "Seconds": seconds,
    }


def main() -> None:
    settings = options(__doc__)
    print(machine())
    names, effort = (["penguins"], 0.05) if settings.quick else (TABLES, 1.0)
    for measure in (filling, finding):
        results = {}
        for name in names:
            job = functools.partial(
                measure, split(read_table(settings.data, name))[0], effort, settings.quick
            )
            results[name] = cached(f"questions/{name}_{measure.__name__}", job, settings.quick)
        table = pd.DataFrame(results, dtype=float).T
        table.loc["Mean"] = table.mean()
        show = lambda title, value: f"{value:,.{_DECIMALS.get(title.split()[-1], 3)}f}"
        rows = ([name, *map(show, table, row)] for name, row in table.iterrows())
        print_table(["Table", *table], rows)


if __name__ == "__main__":
    main()
