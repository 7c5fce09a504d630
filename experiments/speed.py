"""Times the library against peers in the same run, and prints the tables of docs/performance.md."""

import argparse
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.stats import gaussian_kde
from sklearn.ensemble import IsolationForest

import jaxrfde as rf
from experiments import synthetic
from experiments.baselines import boosting, forests
from experiments.harness import print_table, race, timed

KEY = jax.random.key(0)
PAPER = {"depth": 12, "smoothing": 0.0, "bounds": (0.0, 1.0)}
Row = tuple[str, ...]


def table(n: int, d: int = 8) -> np.ndarray:
    """Skewed columns in the unit cube that share a factor, so that there is something to learn."""
    rng = np.random.default_rng(0)
    return ((rng.beta(2, 5, (n, d)) + rng.beta(2, 2, (n, 1))) / 2).astype(np.float32)


def fit_and_score(x: np.ndarray, **settings: Any) -> Callable[[], Array]:
    rows = jnp.asarray(x)
    return lambda: rf.log_prob(rf.fit_forest(KEY, rows, **PAPER | settings), rows)


def against_peers(shrink: int) -> Iterator[Row]:
    def row(name: str, ours: Callable, theirs: Callable, target: str, repeats: int = 5) -> Row:
        a, b = race(ours, theirs, repeats=repeats if shrink == 1 else 1)
        return name, f"{a:.4f}", f"{b:.4f}", f"{b / a:.2f}× the speed", target

    x = table(2**20 // shrink)
    in_c = forests.native(x, 100, 12)
    yield row(f"Vectorised, threaded C, {len(x):,} rows", fit_and_score(x), in_c, "0.7×")
    yield row('The same, with `splits="level"`', fit_and_score(x, splits="level"), in_c, "3×")

    x = table(100_000 // shrink)
    rows = jnp.asarray(x)
    textbook = lambda: forests.textbook(KEY, rows, 100, 12)
    yield row(f"Textbook JAX, {len(x):,} rows", fit_and_score(x), textbook, "40×", 3)

    x = table(20_000 // shrink)
    peers = {
        "`gaussian_kde.logpdf`": (lambda: gaussian_kde(x.T).logpdf(x.T), "500×"),
        "`log(gaussian_kde.pdf)`": (lambda: np.log(gaussian_kde(x.T).pdf(x.T)), "500×"),
        "`IsolationForest(max_samples=1.0, n_jobs=-1)`": (
            lambda: IsolationForest(max_samples=1.0, n_jobs=-1).fit(x).score_samples(x),
            "20×",
        ),
    }
    for name, (peer, target) in peers.items():
        yield row(f"{name}, {len(x):,} rows", fit_and_score(x), peer, target, 2)

    x = table(100_000 // shrink)
    for name, other, target in [
        (f"Itself, {10 * len(x):,} rows against {len(x):,}", fit_and_score(table(10 * len(x))), 13),
        (f"Itself, depth 26 against 12, {len(x):,} rows", fit_and_score(x, depth=26), 15),
    ]:
        a, b = race(other, fit_and_score(x), repeats=5 if shrink == 1 else 1)
        yield name, f"{a:.4f}", f"{b:.4f}", f"{a / b:.1f}× the time", f"at most {target}×"


def scratch_over_input(n: int, n_trees: int) -> float:
    """From the compiled program's memory analysis; nothing is run."""
    x = jax.ShapeDtypeStruct((n, 8), jnp.float32)
    job = jax.jit(lambda x: rf.log_prob(rf.fit_forest(KEY, x, n_trees=n_trees, **PAPER), x))
    return job.lower(x).compile().memory_analysis().temp_size_in_bytes / (n * 8 * 4)


def first_and_later_calls(cases: list[tuple[str, int, int, dict]]) -> Iterator[Row]:
    def measure(x: Array, settings: dict) -> list[float]:
        forest, fit = timed(lambda: rf.fit_forest(KEY, x, **settings))
        score = timed(lambda: rf.log_prob(forest, x))[1]
        return [fit, score, timed(lambda: rf.sample(KEY, forest, len(x)))[1]]

    for name, n, d, settings in cases:
        jax.clear_caches()
        x = jnp.asarray(table(n, d))
        first, later = measure(x, settings), measure(x, settings)
        compiling = " / ".join(f"{a - b:.1f}" for a, b in zip(first, later, strict=True))
        yield name, f"{n:,}", str(d), *(f"{seconds:.3f}" for seconds in later), compiling


def forest(quick: bool) -> None:
    print_table(
        ["Against", "Ours, s", "Theirs, s", "Ratio", "Target"], against_peers(128 if quick else 1)
    )
    ratio = scratch_over_input(10**7, 1000)
    print(f"Scratch at 10 million rows, 1,000 trees: {ratio:.2f}× the input (target: under 3×)\n")
    cases = [
        (name, n, d, settings)
        for name, settings in [("The paper's", PAPER), ("Self-tuned", {})]
        for n, d in [(100_000, 8), (100_000, 32), (100_000, 100), (10_000, 1000)]
    ]
    header = ["Forest", "Rows", "d", "Fit, s", "Score, s", "Sample, s", "Compiling each, s"]
    print_table(header, first_and_later_calls([("The paper's", 100, 8, PAPER)] if quick else cases))


def destructors(quick: bool) -> None:
    x, n_layers = (table(1000, 10), 2) if quick else (table(100_000, 10), 50)
    rows, settings = jnp.asarray(x), {"n_layers": n_layers, "bounds": (0, 1), "resolution": 0}
    ours, theirs = race(
        lambda: rf.fit_destructor(KEY, rows, **settings),
        lambda: boosting.fit_layers(x, n_layers),
        repeats=1 if quick else 5,
    )
    times = (f"{1e3 * seconds / n_layers:.1f}" for seconds in (ours, theirs))
    row = f"{len(x):,} rows, d = 10, depth 6", *times, f"{theirs / ours:.2f}× the speed"
    print_table(["A boosted layer, fitted and applied", "Ours, ms", "Numba, ms", "Ratio"], [row])
    if not quick:
        circles, recipe = (
            synthetic.circles(np.random.default_rng(0), 1000),
            rf.layers.random_tree(100),
        )
        fit = lambda: rf.fit_destructor(KEY, circles, layer=recipe)
        first, later = timed(fit)[1], race(fit)[0]
        print(f"RandTree(100) on the circles: {later:.2f} s, or {first:.1f} s with compilation")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--only", choices=["forest", "destructors"])
    arguments = parser.parse_args()
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores\n")
    for part in (forest, destructors):
        if arguments.only in (None, part.__name__):
            part(arguments.quick)


if __name__ == "__main__":
    main()
