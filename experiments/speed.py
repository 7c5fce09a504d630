"""Times the library against peers in the same run, and prints the tables of docs/performance.md."""

import argparse
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy.stats import gaussian_kde
from sklearn.ensemble import IsolationForest

import jaxrfde as rf
from experiments import synthetic, versions
from experiments.baselines import forests
from experiments.harness import data_file, machine, print_table, race
from experiments.timings import skewed_table as table
from experiments.timings import timed

KEY = jax.random.key(0)
PAPER = {"depth": 12, "smoothing": 0.0, "bounds": (0.0, 1.0)}
Row = tuple[str, ...]


def fit_and_score(x: np.ndarray, **settings: Any) -> Callable[[], Array]:
    rows = jnp.asarray(x)
    return lambda: rf.log_prob(rf.fit_forest(KEY, rows, **PAPER | settings), rows)


def against_peers(shrink: int) -> Iterator[Row]:
    def row(name: str, ours: Callable, theirs: Callable, target: str, repeats: int = 5) -> Row:
        a, b = race(ours, theirs, repeats=repeats if shrink == 1 else 1)
        return name, f"{a:.4f}", f"{b:.4f}", f"{b / a:.2f}× the speed", target

    x = table(2**20 // shrink)
    in_c = forests.native(x, 100, 12)
    yield row(f"Vectorised, threaded C, {len(x):,} rows", fit_and_score(x), in_c, "1.7×")
    yield row('The same, with `splits="level"`', fit_and_score(x, splits="level"), in_c, "4×")

    x = table(100_000 // shrink)
    rows = jnp.asarray(x)
    textbook = lambda: forests.textbook(KEY, rows, 100, 12)
    yield row(f"Textbook JAX, {len(x):,} rows", fit_and_score(x), textbook, "40×", 3)

    x = table(20_000 // shrink)
    rivals = {
        "`gaussian_kde.logpdf`": (lambda: gaussian_kde(x.T).logpdf(x.T), "500×"),
        "`log(gaussian_kde.pdf)`": (lambda: np.log(gaussian_kde(x.T).pdf(x.T)), "500×"),
        "`IsolationForest(max_samples=1.0, n_jobs=-1)`": (
            lambda: IsolationForest(max_samples=1.0, n_jobs=-1).fit(x).score_samples(x),
            "20×",
        ),
    }
    for name, (peer, target) in rivals.items():
        yield row(f"{name}, {len(x):,} rows", fit_and_score(x), peer, target, 1)

    wide, narrow = (fit_and_score(table(100_000 // shrink, d)) for d in (100, 32))
    a, b = race(wide, narrow, repeats=3 if shrink == 1 else 1)
    yield (
        "Itself, 100 columns against 32",
        f"{a:.4f}",
        f"{b:.4f}",
        f"{a / b:.1f}× the time",
        "at most 8×",
    )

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


def peers(quick: bool) -> None:
    print_table(
        ["Against", "Ours, s", "Theirs, s", "Ratio", "Target"], against_peers(128 if quick else 1)
    )
    ratio = scratch_over_input(10**7, 1000)
    print(f"Scratch at 10 million rows, 1,000 trees: {ratio:.2f}× the input (target: under 3×)\n")


def shapes(quick: bool) -> None:
    cases = [
        (name, n, d, settings)
        for name, settings in [("The paper's", PAPER), ("Self-tuned", {})]
        for n, d in [(100_000, 8), (100_000, 100), (10_000, 1000)]
    ]
    header = ["Forest", "Rows", "d", "Fit, s", "Score, s", "Sample, s", "Compiling each, s"]
    print_table(header, first_and_later_calls([("The paper's", 100, 8, PAPER)] if quick else cases))


def destructors(quick: bool) -> None:
    from experiments.baselines import boosting  # so that the other experiments need no Numba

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


def row_counts(quick: bool) -> None:
    """At counts that are not round, on which XLA may divide a kernel unevenly among threads."""
    rng = np.random.default_rng(0)
    counts = [1001] if quick else [100_001, *rng.integers(20_000, 600_001, 20).tolist()]
    base, x = 1000 if quick else 100_000, table(max(counts))
    usual, ratios = fit_and_score(x[:base]), []
    for n in counts:
        seconds = race(fit_and_score(x[:n]), usual, repeats=2)
        ratios.append(seconds[0] / n / (seconds[1] / base))
    worst = f"{max(ratios):.2f}×, at {counts[np.argmax(ratios)]:,} rows"
    print(f"Time a row over that at {base:,}: median {np.median(ratios):.2f}×; worst {worst}\n")


def covertype(folder: Path | None) -> None:
    x = pd.read_csv(data_file(folder, "tabular/covertype.csv.gz")).to_numpy()
    fitted, first = timed(lambda: rf.fit_forest(KEY, x))
    first += timed(lambda: rf.log_prob(fitted, x))[1]
    fit, score = timed(lambda: rf.fit_forest(KEY, x))[1], timed(lambda: rf.log_prob(fitted, x))[1]
    print(f"Covertype, {x.shape}: {fitted} fits in {fit:.1f} s, and scores in {score:.1f} s;")
    print(f"the first call of both takes {first:.1f} s\n")


def stamina() -> None:
    print("Ctrl-C stops a fit within {wait:.2f} s".format(**versions.run_job("interrupts")))
    figures = versions.run_job("many_tables")
    print("After 25, 50, 75 and 100 tables: {maps} memory maps; {memory} MB\n".format(**figures))


def main() -> None:
    parts = {
        "peers": lambda: peers(given.quick),
        "shapes": lambda: shapes(given.quick),
        "rows": lambda: row_counts(given.quick),
        "destructors": lambda: destructors(given.quick),
        "covertype": lambda: covertype(given.data),
        "tables": lambda: versions.compare(["first_jobs", "adult"], given.baseline),
        "groups": lambda: versions.compare(["groups"], given.baseline),
        "fit": lambda: versions.compare(["first_fits", "large_fit"], given.baseline),
        "stamina": stamina,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--only", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, help="the data folder; default: $JAXRFDE_DATA")
    parser.add_argument("--baseline", help="a commit whose `fit` to time too")
    given = parser.parse_args()
    if given.data:  # for the jobs in other processes
        os.environ["JAXRFDE_DATA"] = str(given.data)
    print(machine(), end="\n\n")
    for name in given.only or list(parts)[: 4 if given.quick else None]:
        parts[name]()


if __name__ == "__main__":
    main()
