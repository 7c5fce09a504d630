"""Streams 100 million rows into a dense forest, for docs/scale.md."""

import resource
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp

import jaxrfde as rf
from experiments.harness import options, print_table
from experiments.speed import KEY, PAPER, table


def main() -> None:
    size, chunks = (1000, 2) if options(__doc__).quick else (1_000_000, 100)
    rows = jnp.asarray(table(size))
    chunk = jax.jit(lambda rows, i: (rows + i * 0.618) % 1)  # new rows, at almost no cost
    empty = rf.update(
        rf.fit_forest(KEY, rows, **PAPER), rows, weights=jnp.zeros(size, int), reset=True
    )
    jax.block_until_ready(rf.update(empty, chunk(rows, 0)))

    def stream() -> Iterator[tuple[str, ...]]:
        forest, start = empty, time.perf_counter()
        for done in range(1, chunks + 1):
            forest = jax.block_until_ready(rf.update(forest, chunk(rows, done)))
            if done in (1, 10, chunks):
                rate = done * size / (time.perf_counter() - start)
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # on Linux
                yield f"{done * size:,}", f"{rate:,.0f}", f"{peak:.0f}"

    print_table(["Rows so far", "Rows a second", "The process's peak memory, MB"], stream())


if __name__ == "__main__":
    main()
