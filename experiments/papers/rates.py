"""The forest paper's rates, measured: error against rows, and against trees."""

from argparse import Namespace
from functools import partial

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax import Array

import jaxrfde as rf
from experiments.harness import cached, options, print_table, save_figure

D = 2


def holder_rate(alpha: float) -> float:
    return (1 - 4**-alpha) / (D * np.log(2) + 1 - 4**-alpha)


# For each class: how many of the waves below make its density, and the slides' exponents for one
# tree and for the forest.
CLASSES = {
    "C^{0,1/2}": (9, holder_rate(0.5), holder_rate(0.5)),
    "C^{1,1}": (1, holder_rate(1), 1 / (1 + D * np.log(2))),
}


def density(u: np.ndarray, waves: int) -> np.ndarray:
    """Each column's is a Weierstrass function: with many waves, Hölder-½ and no smoother."""
    k = np.arange(waves)
    heights = 0.9 * 3 ** (-k / 2) / (3 ** (-k / 2)).sum()
    return (1 + np.sin(2 * np.pi * 3**k * u[..., None] + k) @ heights).prod(-1)


@partial(jax.jit, static_argnames=("depth", "trees"))
def squared_errors(
    key: Array, x: Array, n: Array, u: Array, truth: Array, depth: int, trees: tuple[int, ...]
) -> Array:
    """For the first n rows, at each number of trees and each depth."""
    settings = {"depth": depth, "n_trees": trees[-1], "smoothing": 0.0, "bounds": (0, 1)}
    forest = rf.fit_forest(key, x, weights=jnp.arange(len(x)) < n, **settings)

    def error(n_trees: Array, depth: Array) -> Array:
        smaller = rf.truncate(forest, depth=depth, n_trees=n_trees)
        return ((jnp.exp(rf.log_prob(smaller, u)) - truth) ** 2).mean()

    over_depths = jax.vmap(error, (None, 0))
    return jax.vmap(over_depths, (0, None))(jnp.array(trees), jnp.arange(1, depth + 1))


def trial(waves: int, seed: int, sizes: np.ndarray, **settings: int | tuple) -> dict[str, list]:
    rng, key = np.random.default_rng(seed), jax.random.key(seed)
    x, u = rng.uniform(size=(5 * sizes[-1], D)), rng.uniform(size=(2000, D))
    x = x[rng.uniform(0, 1.9**D, len(x)) < density(x, waves)][: sizes[-1]]
    return {"errors": [squared_errors(key, x, n, u, density(u, waves), **settings) for n in sizes]}


def main(arguments: Namespace) -> None:
    quick = arguments.quick
    sizes, trees = 2 ** np.arange(7, 10 if quick else 18, 2), (1, 2, 5, 10, 20, 50, 100)
    run = partial(trial, sizes=sizes, depth=4 if quick else 14, trees=trees)
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
    rows = []
    for axis, (name, (waves, *rates)) in zip(axes[:2], CLASSES.items(), strict=True):
        seeds = range(1 if quick else 10)
        trials = [cached(f"rates/{waves}-{s}", partial(run, waves, s), quick) for s in seeds]
        errors = np.mean([trial["errors"] for trial in trials], 0)  # (sizes, trees, depths)
        best = errors.min(2)  # as in the theory, depth is the best for the true density
        for label, i, rate in [("One tree", 0, rates[0]), ("100 trees", -1, rates[1])]:
            line = axis.loglog(sizes, best[:, i], "o-", label=label)[0]
            axis.loglog(sizes, best[0, i] * (sizes / sizes[0]) ** -rate, ":", c=line.get_color())
            slope = np.polyfit(np.log(sizes), np.log(best[:, i]), 1)[0]
            depths = f"{errors[0, i].argmin() + 1} to {errors[-1, i].argmin() + 1}"
            rows.append([name, label, f"{slope:.2f}", f"{-rate:.2f}", depths])
        axis.set(title=f"${name}$; dotted: the proven rate", xlabel="Rows")
        axes[2].loglog(trees, best[-1], "o-", label=f"${name}$")
    axes[0].set_ylabel("Mean squared error")
    axes[2].set(title=f"{sizes[-1]:,} rows", xlabel="Trees")
    for axis in axes:
        axis.legend()
    save_figure(figure, "rates", quick)
    print_table(["Class", "Estimator", "Measured slope", "Proven", "Best depth"], rows)


if __name__ == "__main__":
    main(options(__doc__))
