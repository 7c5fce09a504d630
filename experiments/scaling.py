"""Plots the paper's forest's time and memory against its four sizes, for docs/performance.md."""

from functools import partial

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxrfde as rf
from experiments.harness import cached, options, race, save_figure
from experiments.speed import KEY, PAPER, table

USUAL = {"Rows": 100_000, "Columns": 8, "Trees": 100, "Depth": 12}
SWEEPS = {
    "Rows": [10**3, 10**4, 10**5, 10**6, 10**7],
    "Columns": [2, 8, 32, 64, 256],
    "Trees": [10, 100, 1000],
    "Depth": [4, 8, 12, 16, 20, 26, 32, 48],
}


def cost(n: int, d: int, n_trees: int, depth: int) -> dict[str, float]:
    """To fit and score. Memory is the compiled program's rows, scratch, forest and scores."""

    def job(x: jax.Array) -> tuple[rf.Forest, jax.Array]:
        forest = rf.fit_forest(KEY, x, **PAPER | {"n_trees": n_trees, "depth": depth})
        return forest, rf.log_prob(forest, x)

    x = jnp.asarray(table(n, d))
    program = jax.jit(job).lower(x).compile()
    sizes = program.memory_analysis()
    size = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + sizes.output_size_in_bytes
    return {"Seconds": race(lambda: program(x), repeats=2)[0], "MB": size / 1e6}


def main() -> None:
    quick = options(__doc__).quick
    figure, axes = plt.subplots(2, 4, figsize=(11, 4.4), sharex="col", layout="constrained")
    for (name, values), column in zip(
        list(SWEEPS.items())[: 1 if quick else 4], axes.T, strict=False
    ):
        values = values[: 1 if quick else None]
        sizes = [tuple((USUAL | {name: value}).values()) for value in values]
        costs = [cached(f"scaling/{size}", partial(cost, *size), quick) for size in sizes]
        for axis, measure in zip(column, ["Seconds", "MB"], strict=True):
            axis.plot(values, [each[measure] for each in costs], "o-")
            axis.set(xscale="linear" if name == "Depth" else "log", yscale="log", ylabel=measure)
        column[-1].set_xlabel(name)
    save_figure(figure, "scaling", quick)


if __name__ == "__main__":
    main()
