"""What `smooth=True` costs on the ten tables of plain numbers."""

import functools
from pathlib import Path

import jax
import numpy as np

import jaxrfde as rf
from experiments.comparison import TABLES, load
from experiments.harness import cached, machine, options, print_table, timed

KEY = jax.random.key(0)
SETTINGS = {"`fit`": {}, "`smooth=True`": {"smooth": True}}


def measure(folder: Path | None, table: str, title: str) -> dict[str, float]:
    train, valid, _ = load(folder, table)
    model, seconds = timed(lambda: rf.fit(KEY, train, **SETTINGS[title]))
    return {"score": float(rf.log_prob(model, valid).mean()), "seconds": seconds}


def main() -> None:
    folder = options(__doc__, has_quick=False).data
    print(machine())

    def figures(table: str, title: str) -> list[np.ndarray]:
        job = functools.partial(measure, folder, table, title)
        return list(cached(f"smooth/{table}_{title.strip('`')}", job).values())

    scores, seconds = np.array([[figures(t, title) for t in TABLES] for title in SETTINGS]).T
    widths = np.array([load(folder, table)[0].shape[1] for table in TABLES])
    costs = scores[:, 0] - scores[:, 1]
    row = [*(f"{cost:.2f}" for cost in costs), f"{(costs / widths).mean():.3f}"]
    print_table(["Table", "Cost"], map(list, zip([*TABLES, "Mean a column"], row, strict=True)))
    print_table(["Seconds for all", *SETTINGS], [["", *(f"{a:.0f}" for a in seconds.sum(0))]])


if __name__ == "__main__":
    main()
