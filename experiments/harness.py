"""What the experiments share: data, caching, timing and tables."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

CACHE = Path(__file__).parents[1] / ".cache"


def data_file(folder: Path | None, name: str) -> Path:
    path = Path(folder or os.environ.get("JAXRFDE_DATA", "data")) / name
    if not path.is_file():
        sys.exit(
            f"{path} is missing. Set --data or JAXRFDE_DATA; docs/data.md says where to get it."
        )
    return path


def cached(name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, np.ndarray]:
    """Keeps a result under .cache/; delete it there to measure again."""
    path = CACHE / f"{name}.npz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, **compute())
        partial.replace(path)
    with np.load(path) as saved:
        return dict(saved)


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return result, time.perf_counter() - start


def race(*calls: Callable[[], Any], repeats: int = 5) -> list[float]:
    """The best time of each call after a first, untimed one. They take turns, to share any noise.

    A call that takes under 0.2 s is repeated for that long in each turn.
    """
    for call in calls:
        timed(call)
    best = [float("inf")] * len(calls)
    for _ in range(repeats):
        for i, call in enumerate(calls):
            times = [timed(call)[1]]
            while sum(times) < 0.2:
                times.append(timed(call)[1])
            best[i] = min(best[i], *times)
    return best


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Prints Markdown, each row as soon as it is ready."""
    line = lambda cells: print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    line(header)
    line(["---"] * len(header))
    for row in rows:
        line(row)
    print()
