"""A random mid-point partition as it grows, beside a tree's density and a forest's."""

from argparse import Namespace

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Rectangle

import jaxrfde as rf
from experiments.harness import options, save_figure, square_grid


def main(arguments: Namespace) -> None:
    key, grid = jax.random.key(0), square_grid(0, 1, 16 if arguments.quick else 128)
    figure, axes = plt.subplots(1, 6, figsize=(11, 2.1), layout="constrained")
    for depth, axis in enumerate(axes[:4], 1):
        boxes = np.concatenate(rf.cell_bounds(rf.random_partition(key, depth, 2), grid), -1)
        for left, bottom, right, top in np.unique(boxes.reshape(-1, 4), axis=0):
            axis.add_patch(Rectangle((left, bottom), right - left, top - bottom, fill=False))
        axis.set_title(f"Depth {depth}")

    x = np.random.default_rng(0).beta([3, 5], [4, 3], (5000, 2))
    forest = rf.fit_forest(key, x, depth=7, smoothing=0.0, bounds=(0, 1))
    score = lambda n_trees: rf.log_prob(rf.truncate(forest, n_trees=n_trees), grid)
    densities = np.exp(jax.vmap(score)(np.array([1, 100])))
    for axis, density, title in zip(axes[4:], densities, ["One tree", "100 trees"], strict=True):
        axis.imshow(density, extent=(0, 1, 0, 1), origin="lower", vmin=0, vmax=densities.max())
        axis.set_title(f"{title}, depth 7")
    plt.setp(axes, xticks=[], yticks=[], aspect=1)
    save_figure(figure, "partitions", arguments.quick)


if __name__ == "__main__":
    main(options(__doc__))
