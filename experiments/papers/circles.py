"""The destructor paper's Figures 5 to 7: concentric circles."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax import Array, lax
from sklearn.mixture import GaussianMixture

import jaxrfde as rf
from experiments import synthetic
from experiments.harness import cached, options, print_table, save_figure, square_grid

DEEP = {  # the recipe, and the authors' test log-likelihood at each of its settings
    "RandLin": (rf.layers.random_linear, {1: -3.898, 10: -3.790, 100: -3.695}),
    "RandTree": (rf.layers.random_tree, {1: -3.931, 10: -3.873, 100: -3.612}),
    "DensityTree": (rf.layers.density_tree, {0.1: -4.068, 0.5: -3.854, 0.9: -3.667}),
    "GausMix": (rf.layers.gaussian_mixture, {0.1: -3.924, 0.5: -3.914, 0.9: -3.997}),
}
SHALLOW = {
    "One random tree": (
        partial(rf.layers.random_tree, leaves=50, min_leaf_share=0.001),
        {10: -4.244},
    ),
    "One density tree": (rf.layers.density_tree, {0.001: -4.188}),
}
MIXTURES = {"Gaussian": (1, "full", -4.440), "Mixture": (20, "spherical", -4.241)}
SHARES = np.linspace(0, 1, 21)  # of the layers chosen
SNAPSHOTS = [0, 1, 3, 8, 20]  # of those shares

_rng = np.random.default_rng(0)
TRAIN, TEST = synthetic.circles(_rng, 1000), synthetic.circles(_rng, 2000)
GRID = square_grid(-5, 5, 120)


def destructors(recipe: Callable, strengths: list[float], keys: int, **settings: int) -> dict:
    """Every result has two leading axes: the strength, and the key."""

    def one(strength: Array, key: Array) -> dict[str, Array]:
        fit_key, sample_key = jax.random.split(key)
        deep = rf.fit_destructor(fit_key, TRAIN, layer=recipe(strength), **settings)
        layers = jnp.round(SHARES * deep.n_layers).astype(jnp.int32)
        u, scores = lax.map(lambda n: rf.forward(rf.truncate(deep, n_layers=n), TEST), layers)
        return {
            "layers": layers,
            "scores": scores.mean(1),
            "destroyed": u[np.array(SNAPSHOTS)],
            "log_density": rf.log_prob(deep, GRID),
            "samples": rf.sample(sample_key, deep, 1000),
        }

    grid = jax.jit(jax.vmap(jax.vmap(one, (None, 0)), (0, None)))
    return grid(np.array(strengths, float), jax.random.split(jax.random.key(0), keys))


def mixture(size: int, shape: str) -> dict[str, np.ndarray]:
    model = GaussianMixture(size, covariance_type=shape, random_state=0).fit(TRAIN)
    return {
        "scores": np.array([[model.score(TEST)]]),
        "log_density": model.score_samples(GRID.reshape(-1, 2)).reshape(1, *GRID.shape[:2]),
        "samples": model.sample(1000)[0][None],
    }


def draw(results: dict[str, dict], quick: bool) -> None:
    """From the first key. Each deep model is destroyed at its last, gentlest setting."""
    figure, axes = plt.subplots(4, 8, figsize=(12, 6.6), layout="constrained")
    for (name, result), left, right in zip(results.items(), *axes.reshape(-1, 2).T, strict=False):
        left.imshow(np.exp(result["log_density"][0]), origin="lower", vmin=0, vmax=0.07)
        right.plot(*result["samples"][0].T, "k.", ms=1)
        left.set_title(name, fontsize=9)
        right.set(xlim=(-5, 5), ylim=(-5, 5), aspect=1)
    plt.setp(axes, xticks=[], yticks=[])
    save_figure(figure, "circles", quick)

    figure, axes = plt.subplots(4, 6, figsize=(11, 7), layout="constrained")
    ring = np.round(np.hypot(*TEST.T))
    for family, row in zip(DEEP, axes, strict=True):
        members = {name: r for name, r in results.items() if name.startswith(f"{family}(")}
        for name, result in members.items():
            row[-1].plot(result["layers"][0], result["scores"][0], label=name[len(family) :])
            row[-1].legend(fontsize=7)
        for name, result in list(members.items())[-1:]:
            for axis, i, u in zip(row, SNAPSHOTS, result["destroyed"][0], strict=False):
                axis.scatter(*u.T, c=ring, s=1, lw=0.4, cmap="turbo")
                axis.set(title=f"{result['layers'][0, i]} layers", xticks=[], yticks=[], aspect=1)
            row[0].set_ylabel(name)
    axes[0, -1].set_title("Test log-likelihood")
    axes[-1, -1].set_xlabel("Layers")
    save_figure(figure, "destruction", quick)


def main(arguments: Namespace) -> None:
    quick, results, published = arguments.quick, {}, {}
    for family, (recipe, theirs) in list((DEEP | SHALLOW).items())[: 1 if quick else None]:
        settings = {"n_layers": 1} if quick or family in SHALLOW else {}
        fit = partial(destructors, recipe, list(theirs), 1 if quick else 3, **settings)
        grid = cached(f"circles/{family}", fit, quick)
        for i, strength in enumerate(theirs):
            name = f"{family}({strength})"
            results[name], published[name] = {k: v[i] for k, v in grid.items()}, theirs[strength]
    for name, (size, shape, theirs) in MIXTURES.items():
        results[name], published[name] = mixture(size, shape), theirs
    draw(results, quick)

    def row(name: str) -> list[str]:
        scores, layers = results[name]["scores"][:, -1], results[name].get("layers")
        depth = "" if layers is None else f"{layers[:, -1].mean():.0f}"
        return [
            name,
            f"{scores.mean():.3f}",
            f"{np.ptp(scores):.3f}",
            depth,
            f"{published[name]:.3f}",
        ]

    ranked = sorted(results, key=lambda name: -results[name]["scores"][:, -1].mean())
    print_table(
        ["Model", "Ours", "Range over keys", "Layers", "The authors' code"], map(row, ranked)
    )
    print(f"The true density scores {synthetic.circles_log_density(TEST).mean():.3f}\n")


if __name__ == "__main__":
    main(options(__doc__))
