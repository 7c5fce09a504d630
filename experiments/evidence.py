"""How often `compare` raises a false alarm, how long it takes, and how pooled intervals cover."""

from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd
from scipy import stats

from experiments.baselines import apart
from experiments.harness import cached, machine, options, print_table, timed
from experiments.yardsticks import read_table
from jaxrfde import tables

SLOPE = 2.0
_DRAWS = 10


def false_alarms(frame: pd.DataFrame, count: int) -> dict[str, int]:
    halves = (frame.sample(1000, random_state=k) for k in range(count))
    reports = (
        tables.compare(jax.random.key(k), own[:500], own[500:]) for k, own in enumerate(halves)
    )
    return {"alarms": sum(report.p_value < 0.05 for report in reports)}


def times(frame: pd.DataFrame, n: int, effort: float) -> dict[str, float]:
    """On three copies of the table, each of n rows."""
    key = jax.random.key(0)
    model = tables.fit(key, frame[:2000], effort=effort / 4)
    real, other, holdout = (tables.sample(own, model, n) for own in jax.random.split(key, 3))
    return {
        "compare": timed(lambda: tables.compare(key, real, other, holdout=holdout))[1],
        "fit": timed(lambda: tables.fit(key, real, effort=effort))[1],
    }


def gappy_table(seed: int, n: int = 400) -> pd.DataFrame:
    """Half of x is missing, and more often where y is high."""
    rng = np.random.default_rng(seed)
    z, own, noise = rng.normal(size=(3, n))
    x = 0.5 * z + own
    y = 1 + SLOPE * x - z + 2 * noise
    is_missing = rng.random(n) < 1 / (1 + np.exp(-(y - 1) / y.std()))
    return pd.DataFrame({"x": np.where(is_missing, np.nan, x), "z": z, "y": y})


def pooled(filled: Sequence[pd.DataFrame]) -> tuple[float, float, bool]:
    """By Rubin's rules: x's slope, its standard error, and whether 95% takes in the true one."""
    slopes, variances, m = [], [], len(filled)
    for table in filled:
        design = np.c_[table.x, table.z, np.ones(len(table))]
        found, (squares,), *_ = np.linalg.lstsq(design, table.y)
        slopes.append(found[0])
        variances.append(squares / (len(table) - 3) * np.linalg.inv(design.T @ design)[0, 0])
    within, between = np.mean(variances), (1 + 1 / m) * np.var(slopes, ddof=1)
    error, freedom = (within + between) ** 0.5, (m - 1) * (1 + within / between) ** 2
    return (
        np.mean(slopes),
        error,
        abs(np.mean(slopes) - SLOPE) < stats.t.ppf(0.975, freedom) * error,
    )


def our_fills(frame: pd.DataFrame, seed: int, effort: float) -> list[pd.DataFrame]:
    key, *keys = jax.random.split(jax.random.key(seed), 1 + _DRAWS)
    model = tables.fit(key, frame, effort=effort)
    return [tables.impute(own, model, frame, draw=True) for own in keys]


def main() -> None:
    settings = options(__doc__)
    print(machine())
    quick, adult = settings.quick, read_table(settings.data, "adult")
    count, effort = (2, 0.04) if quick else (100, 1)
    frames = [gappy_table(seed) for seed in range(count)]
    fills = {"Ours": lambda: [our_fills(own, k, effort) for k, own in enumerate(frames)]}
    if not quick:
        fills["miceforest"] = lambda: apart.run("miceforest", frames, _DRAWS)
    rows = []
    for who, fill in fills.items():
        found = cached(
            f"evidence/pooled_{who}", lambda fill=fill: {"all": [*map(pooled, fill())]}, quick
        )
        slopes, errors, covers = found["all"].T
        rows.append(
            [
                who,
                int(covers.sum()),
                *(f"{v:.3f}" for v in (slopes.mean(), errors.mean(), slopes.std())),
            ]
        )
    print_table(
        ["Fills", "Intervals that cover", "Mean slope", "Standard error", "True spread"], rows
    )

    found = cached("evidence/alarms", lambda: false_alarms(adult, count), quick)
    found |= cached(
        "evidence/times", lambda: times(adult, 500 if quick else 100_000, effort), quick
    )
    print_table(
        [f"Of {count} pairs of halves, p < 0.05", "`compare`, s", "First fit, s"],
        [[found["alarms"], f"{found['compare']:.1f}", f"{found['fit']:.1f}"]],
    )


if __name__ == "__main__":
    main()
