"""The forest paper's Table 1: simulated data."""

import itertools
from argparse import Namespace
from functools import partial

import jax
import numpy as np
from scipy import stats

from experiments.harness import cached, mean_and_deviation, options, print_table
from experiments.papers import estimators
from experiments.papers.estimators import anll
from experiments.synthetic import independent_columns

METHODS = ["Forest", "KDE", "Histogram"]
PUBLISHED = {  # ANLL, then MAE; of the forest, KDE and the histogram
    (2, "I"): ["-0.57 / -0.37 / -0.52", "0.65 / 1.06 / 0.66"],
    (2, "II"): ["3.14 / 3.27 / 3.21", "0.0164 / 0.0231 / 0.0181"],
    (2, "III"): ["1.97 / 2.14 / 2.01", "0.0329 / 0.0532 / 0.0382"],
    (5, "I"): ["-1.18 / -0.32 / 10.17", "7.77 / 12.40 / 19.70"],
    (5, "II"): ["8.17 / 8.65 / 10.77", "6.78e-4 / 8.27e-4 / 1.33e-3"],
    (5, "III"): ["3.12 / 3.86 / 6.09", "0.09 / 0.15 / 0.17"],
    (7, "I"): ["-1.48 / 0.03 / 11.48", "30.60 / 40.74 / 73.97"],
    (7, "II"): ["10.89 / 12.48 / 11.49", "5.54e-5 / 6.05e-5 / 1.05e-4"],
    (7, "III"): ["3.96 / 5.16 / 9.88", "0.13 / 0.18 / 0.20"],
}


def trial(d: int, kind: str, seed: int, quick: bool) -> dict[str, np.ndarray]:
    """Each method's test ANLL and MAE. Depth and bins are chosen for each, on validation rows."""
    key, rng = jax.random.key(seed), np.random.default_rng(seed)
    (train, _), (valid, valid_truth), (test, truth) = (
        independent_columns(rng, kind, n // (10 if quick else 1), d) for n in (2000, 1000, 5000)
    )

    def errors(density: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.stack([anll(density), abs(density - np.exp(truth)).mean(-1)])

    def tuned(grid: estimators.Grid, settings: np.ndarray) -> np.ndarray:
        best = settings[errors(grid(settings, valid), valid_truth).argmin(1)]
        return errors(grid(best, test), truth).diagonal()

    depths = np.arange(6, 9) if quick else np.r_[6:11, 12:27:2] if d > 2 else np.arange(5, 13)
    scores = [
        tuned(estimators.forest(key, train, 5 if quick else 500, int(depths[-1])), depths),
        errors(stats.gaussian_kde(train.T)(test.T), truth),
        tuned(estimators.histogram(train), estimators.BINS),
    ]
    return {"errors": np.array(scores), "entropy": -truth.mean()}


def main(arguments: Namespace) -> None:
    quick, results = arguments.quick, {}
    for case in itertools.islice(PUBLISHED, 1 if quick else None):
        results[case] = [
            cached(
                f"simulated/{case[0]}-{case[1]}-{seed}", partial(trial, *case, seed, quick), quick
            )
            for seed in range(2 if quick else 5)
        ]
    for i, metric in enumerate(["ANLL", "MAE"]):
        rows = []
        for case, trials in results.items():
            scores = np.array([trial["errors"][:, i] for trial in trials]).T
            # The forest against each of the paper's two rivals; the larger p is shown.
            p = max(stats.ttest_rel(scores[0], s, alternative="less").pvalue for s in scores[1:3])
            truth = [] if i else [f"{np.mean([trial['entropy'] for trial in trials]):.3f}"]
            cells = [mean_and_deviation(s, ".3g" if i else ".3f") for s in scores]
            rows.append([*case, *cells, *truth, f"{p:.1g}", PUBLISHED[case][i]])
        print_table(["d", f"Type; {metric}", *METHODS, *["Truth"][i:], "p", "Published"], rows)


if __name__ == "__main__":
    main(options(__doc__))
