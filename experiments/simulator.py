"""Learns the two-moons posterior from simulations, and asks a classifier to tell it from the truth.

The task and the classifier are those of Lueckmann and others (2021), "Benchmarking
simulation-based inference".
"""

import jax
import numpy as np
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier

import jaxrfde as rf
from experiments.harness import cached, machine, options, print_table, timed

KEY = jax.random.key(0)
_TURN = np.array([[1, -1], [1, 1]]) / 2**0.5


def _crescent(rng: np.random.Generator, n: int) -> np.ndarray:
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, n), rng.normal(0.1, 0.01, n)
    return np.c_[radius * np.cos(angle) + 0.25, radius * np.sin(angle)]


def simulate(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Parameters from the prior, and what each produced."""
    theta = rng.uniform(-1, 1, (n, 2))
    along, across = (theta @ _TURN).T
    return theta, _crescent(rng, n) + np.c_[-abs(along), across]


def true_posterior(rng: np.random.Generator, x: np.ndarray, n: int) -> np.ndarray:
    """Exact: it undoes the simulator for fresh noise, and keeps what the prior allows."""
    kept = np.empty((0, 2))
    while len(kept) < n:
        folded, across = (x - _crescent(rng, n)).T
        theta = np.c_[folded * rng.choice([-1, 1], n), across] @ _TURN.T
        kept = np.r_[kept, theta[(folded <= 0) & (abs(theta) <= 1).all(1)]]
    return kept[:n]


def accuracy(truth: np.ndarray, samples: np.ndarray) -> float:
    """0.5 is perfect."""
    rows = (np.r_[truth, samples] - truth.mean(0)) / truth.std(0)
    classifier = MLPClassifier((20, 20), max_iter=10_000, random_state=0)
    is_sample, folds = np.arange(len(rows)) >= len(truth), KFold(5, shuffle=True, random_state=0)
    return float(cross_val_score(classifier, rows, is_sample, cv=folds, n_jobs=-1).mean())


def measure(n: int, observations: int, effort: float) -> dict[str, object]:
    rng = np.random.default_rng(0)
    (theta, x), observed = simulate(rng, n), simulate(rng, observations)[1]
    fit = lambda: rf.fit(KEY, theta, given=x, bounds=(-1, 1), effort=effort)
    (model, first), again = timed(fit), timed(fit)[1]
    samples = np.asarray(rf.sample(KEY, model, n, given=observed)).swapaxes(0, 1)
    pairs = zip(observed, samples, strict=True)
    accuracies = [accuracy(true_posterior(rng, one, n), own) for one, own in pairs]
    return {"accuracies": accuracies, "seconds": [first, again]}


def main() -> None:
    quick = options(__doc__).quick
    print(machine())
    sizes = (500, 1, 0.05) if quick else (10_000, 10, 1.0)
    found = cached("simulator", lambda: measure(*sizes), quick)
    accuracies = found["accuracies"].mean(), found["accuracies"].max()
    print_table(
        ["Mean accuracy", "Worst", "First fit, s", "Next, s"],
        [[*(f"{a:.3f}" for a in accuracies), *(f"{s:.1f}" for s in found["seconds"])]],
    )


if __name__ == "__main__":
    main()
