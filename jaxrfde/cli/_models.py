"""A saved model with its column names, and the tables that go in and out of it."""

import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxrfde as rf
from jaxrfde._data.prepare import survey
from jaxrfde._data.training import TrainingRows, check_training
from jaxrfde.cli import _reading
from jaxrfde.cli._options import Layout


def open_model(path: Path) -> tuple[Any, list[str] | None]:
    model = rf.load(path)
    return model, None if model._names is None else list(model._names)


def open_density(path: Path) -> tuple[rf.Model, list[str] | None]:
    model, names = open_model(path)
    if not isinstance(model, rf.Model):
        raise ValueError(f"{path} holds an anomaly detector, but this command needs a density")
    return model, names


def read_for(
    model: rf.Model, names: list[str] | None, path: Path, layout: Layout
) -> tuple[pd.DataFrame, list[str], np.ndarray]:
    """The cells, the model's columns among them, and their numbers."""
    cells, d = _reading.read_cells(path, layout), math.prod(model.row_shape)
    if names is None or layout.header is False:
        if cells.shape[1] != d:
            counts = f"{path} has {cells.shape[1]} and the model {d}"
            raise ValueError(f"without names, columns match by position, but {counts}; use --drop")
        names = list(cells)
    names = _reading.find_columns(cells, names)
    return cells, names, _reading.numbers(cells, names)


def draw_rows(key: jax.Array, model: rf.Model, n: int) -> np.ndarray:
    with jax.enable_x64():  # so that a column with a large offset keeps its digits
        return np.asarray(rf.sample(key, model, n)).reshape(n, -1)


def hold_out(x: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """At most so many random rows, and the others. No row's copy is left on the other side."""
    sets = np.arange(len(x))
    if pd.DataFrame(x).duplicated().any():
        sets = np.asarray(_sets_of_copies(check_training(x, None, None, None)))
    places = np.random.default_rng(seed).permutation(len(x))[sets]
    is_held = places < np.sort(places)[count]
    return x[is_held], x[~is_held]


@jax.jit
def _sets_of_copies(data: TrainingRows) -> jax.Array:
    repeats = survey(data).repeats
    return jnp.where(
        repeats.is_evidence[repeats.first], jnp.arange(len(repeats.first)), repeats.first
    )
