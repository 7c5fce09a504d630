"""Writes the fixtures of a new format version: python -m tests.saved.make

Those of a released version are never written again.
"""

import json
from pathlib import Path

import jax
import numpy as np

import jaxrfde as rf
from jaxrfde._storage.migrations import FORMAT_VERSION
from tests.saved import make_linked, make_tables

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(200, 2)) @ [[1, 0.8], [0, 0.6]]
ROWS = X[:5] + 0.01


def score(model, rows):
    return (rf.anomaly_score if isinstance(model, rf.Detector) else rf.log_prob)(model, rows)


def answers(name, model):
    """P-values, or samples; or for `fit`, deciles of the columns and of their difference."""
    if name == "detector":
        return np.asarray(rf.anomaly_pvalue(model, ROWS))
    if name != "fit":
        return np.asarray(rf.sample(KEY, model, 5))
    a, b = np.asarray(rf.sample(KEY, model, 100_000)).T
    return np.quantile([a, b, a - b], np.arange(1, 10) / 10, axis=1)


def models():
    yield "dense", rf.fit_forest(KEY, X, depth=4, n_trees=2, smoothing=0.0, bounds=(-5, 5))
    yield "sparse", rf.fit_forest(KEY, X.round(1), n_trees=2, depth=33, cuts="random", capacity=200)
    yield "fit", rf.fit(KEY, X, effort=0.01)
    yield "detector", rf.fit_detector(KEY, X, n_trees=2)
    parts, u = [rf.fit_destructor(KEY, X, layer=rf.layers.random_tree(), n_layers=2)], X
    for recipe in (
        rf.layers.boosted_tree(depth=2),
        rf.layers.random_linear(),
        rf.layers.gaussian_mixture(components=3),
        rf.layers.triangular(steps=10),
    ):
        u = rf.forward(parts[-1], u)[0]
        parts.append(rf.fit_destructor(KEY, u, layer=recipe, n_layers=1, bounds=(0, 1)))
    yield "destructors", rf.compose(*parts)
    with jax.enable_x64():
        yield (
            "float64",
            rf.fit_destructor(KEY, X, layer=rf.layers.boosted_tree(depth=2), n_layers=3),
        )


if __name__ == "__main__":
    folder, expected, answered = Path(__file__).parent / f"format{FORMAT_VERSION}", {}, {}
    folder.mkdir()
    for name, model in models():
        rf.save(folder / f"{name}.npz", model, columns=["a", "b"])
        expected[name] = score(model, ROWS).tolist()
        answered[name] = answers(name, model).tolist()
    (folder / "answers.json").write_text(json.dumps(answered) + "\n")
    (folder / "scores.json").write_text(json.dumps({"rows": ROWS.tolist(), **expected}) + "\n")
    make_tables.write(folder / "tables")
    make_linked.write(folder / "linked")
