"""`fit` on a million rows, on files larger than memory, on many devices, and in research code."""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import jaxrfde as rf
from experiments import versions
from experiments.harness import machine, print_table, timed
from experiments.timings import curved_table, mixed_table
from experiments.yardsticks import read_table, split
from jaxrfde import tables

KEY = jax.random.key(0)


def write_file(path: Path, n: int) -> None:
    parts = (pa.table(mixed_table(min(n, 10**6), 10, k)) for k in range(-(-n // 10**6)))
    first = next(parts)
    opened = pq.ParquetWriter if path.suffix == ".parquet" else pyarrow.csv.CSVWriter
    with opened(path, first.schema) as file:
        file.write(first)
        for part in parts:
            file.write(part)


def run_command(*words: object) -> str:
    """Its seconds and peak gigabytes, on Linux."""
    start, program = time.perf_counter(), "from jaxrfde.cli import main; main()"
    process = subprocess.Popen([sys.executable, "-c", program, *map(str, words)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{words[0]} failed")
    return f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 1e6:.2f} GB"


def files(cases: list[tuple[int, str]]) -> None:
    def row(n: int, suffix: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            data, model, output = (Path(folder, own) for own in (f"t.{suffix}", "m", f"o.{suffix}"))
            write_file(data, n)
            return [
                f"{n:,}, {suffix}",
                run_command("fit", data, "-o", model, "--holdout", 0),
                run_command("score", model, data, "-o", output),
                run_command("sample", model, "-n", n, "-o", output),
            ]

    print_table(
        ["Rows of 10 columns", "`fit`", "`score`", "`sample`"], (row(*own) for own in cases)
    )


def going_on(folder: Path | None) -> None:
    def rows() -> Iterator[list[str]]:
        adult, x = split(read_table(folder, "adult")), curved_table(40_000, 10)
        for name, library, train, test in (
            ("adult, 10,000 × 15", tables, *adult),
            ("20,000 × 10 numbers", rf, x[:20_000], x[20_000:]),
        ):
            old = library.fit(KEY, train[: len(train) * 10 // 11])
            fit = functools.partial(library.fit, KEY, train)
            fit(start=old)  # so that both are compiled
            (new, whole), (more, part) = timed(fit), timed(functools.partial(fit, start=old))
            scores = (f"{library.log_prob(own, test).mean():.3f}" for own in (old, new, more))
            yield [name, *scores, f"{part / whole:.2f}"]

    print_table(
        ["Table", "Earlier model", "Fresh fit", "With `start`", "Share of the time"], rows()
    )


def grid() -> None:
    x, test = np.split(curved_table(24_000, 4), [4000])
    rates, strengths = np.array([0.5, 0.5, 2, 2]), np.array([0.5, 2, 0.5, 2])
    fit = lambda rate, strength: rf.fit(KEY, x, learning_rate=rate, regularisation=strength)
    models = jax.vmap(fit)(rates, strengths)

    def row(i: int) -> list[object]:
        pair = jax.tree.map(lambda a: a[i], models), fit(rates[i], strengths[i])
        return [rates[i], strengths[i], *(f"{rf.log_prob(own, test).mean():.3f}" for own in pair)]

    print_table(
        ["`learning_rate`", "`regularisation`", "Under `vmap`", "Alone"], map(row, range(4))
    )


def main() -> None:
    parts = {
        "rows": lambda: versions.compare(["million"], given.baseline),
        "files": lambda: files(
            [(n, suffix) for suffix in ("csv", "parquet") for n in (2 * 10**6, 2 * 10**7)]
        ),
        "start": lambda: going_on(given.data),
        "grid": grid,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, help="the data folder; default: $JAXRFDE_DATA")
    parser.add_argument("--baseline", help="a commit whose `fit` to time too")
    given = parser.parse_args()
    print(machine(), end="\n\n")
    for name in given.only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
