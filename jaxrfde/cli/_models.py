"""A saved model with its column names, and the tables that go in and out of it."""

import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import jaxrfde as rf
from jaxrfde.cli import _reading
from jaxrfde.cli._options import Layout


def open_model(path: Path) -> tuple[Any, list[str] | None]:
    model = rf.load(path)
    with np.load(path) as arrays:
        return model, arrays["columns"].tolist() if "columns" in arrays else None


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
