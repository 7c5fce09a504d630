"""What the experiments share: options, data, caching, timing, tables and figures."""

import argparse
import io
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from experiments.timings import timed

if TYPE_CHECKING:  # the quickstart runs without Matplotlib
    from matplotlib.figure import Figure

CACHE = Path(__file__).parents[1] / ".cache"
FIGURES = Path(__file__).parents[1] / "docs" / "figures"


def options(
    description: str | None, *, has_quick: bool = True, has_names: bool = False
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    if has_names:
        parser.add_argument("names", nargs="*", metavar="NAME", help="tables; default: all")
    parser.add_argument("--data", type=Path, help="the data folder; default: $JAXRFDE_DATA")
    if has_quick:
        parser.add_argument(
            "--quick", action="store_true", help="tiny sizes, to check that it runs"
        )
    return parser.parse_args()


def data_file(folder: Path | None, name: str) -> Path:
    path = Path(folder or os.environ.get("JAXRFDE_DATA", "data")) / name
    if not path.is_file():
        sys.exit(
            f"{path} is missing. Set --data or JAXRFDE_DATA; docs/data.md says where to get it."
        )
    return path


def cached(
    name: str, compute: Callable[[], dict[str, Any]], quick: bool = False
) -> dict[str, np.ndarray]:
    """Keeps a result under .cache/, unless it is `quick`. Delete it there to measure again."""
    if quick:
        return {field: np.asarray(value) for field, value in compute().items()}
    path = CACHE / f"{name}.npz"
    if not path.exists():
        print(f"Measuring {name}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, **compute())
        partial.replace(path)
    with np.load(path) as saved:
        return dict(saved)


def machine() -> str:
    """The processor, as Linux names it, and what runs on it."""
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    name = f"{found[1] if found else platform.processor()}, {os.cpu_count()} cores"
    flags = os.environ.get("XLA_FLAGS", "no XLA_FLAGS")
    return f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; {name}; {flags}"


def processor_time(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    result = jax.block_until_ready(call())
    return result, time.process_time() - start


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


def mean_and_deviation(values: np.ndarray, style: str) -> str:
    return f"{values.mean():{style}} ({values.std(ddof=1):{'.1g' if 'g' in style else style}})"


def square_grid(lo: float, hi: float, size: int) -> np.ndarray:
    """The `(size, size, 2)` centres of an image's pixels."""
    centres = lo + (hi - lo) * (np.arange(size) + 0.5) / size
    return np.stack(np.meshgrid(centres, centres), -1)


def save_figure(figure: "Figure", name: str, quick: bool) -> None:
    """A quick figure is drawn, but not kept."""
    target = io.BytesIO() if quick else FIGURES / f"{name}.webp"
    figure.savefig(target, format="webp", dpi=90, pil_kwargs={"quality": 80})
