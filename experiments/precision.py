"""Measures the float32 error of deep destructors, for docs/destructors.md."""

from collections.abc import Iterator

import jax
import numpy as np

import jaxrfde as rf
from experiments.harness import print_table


def widen(leaf: jax.Array) -> np.ndarray:
    return np.asarray(leaf, float if leaf.dtype == np.float32 else None)


def errors(name: str) -> Iterator[tuple[str, ...]]:
    t = np.random.default_rng(0).normal(size=(40_000, 4))
    t[:, 1:] += np.sin(2 * t[:, :1])
    train, new = np.split((t / t.std(0)).astype(np.float32), 2)
    deep = rf.fit_destructor(
        jax.random.key(0), train, layer=getattr(rf.layers, name)(), n_layers=1000
    )
    for n_layers in (10, 100, 1000):
        model = jax.jit(lambda deep, n: rf.truncate(deep, n_layers=n))(deep, n_layers)
        u, log_det = rf.forward(model, new)
        trip = np.abs(rf.inverse(model, u)[0] - new).max(1)
        with jax.enable_x64():
            drift = np.asarray(log_det) - np.asarray(rf.log_prob(jax.tree.map(widen, model), new))
        figures = f"{np.median(trip):.0e}", f"{np.mean(trip > 0.01):.2%}"
        yield (
            f"`{name}`",
            f"{n_layers:,}",
            *figures,
            f"{np.median(abs(drift)):.0e}",
            f"{drift.mean():.0e}",
        )


if __name__ == "__main__":
    header = ["Recipe", "Layers", "Round trip, median", "Rows off by over 0.01"]
    header += ["Log density against float64, median error", "Mean difference"]
    print_table(header, (row for name in ("boosted_tree", "random_linear") for row in errors(name)))
