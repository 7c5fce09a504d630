"""Carries numbers between a frame's float64 and a model's centred, and often narrower, floats."""

import jax
import numpy as np
from jax import Array

from jaxrfde._data.gate import Gate, coded
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._rules import Ranges, keep_rules


def host_rng(key: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def find_spikes(model: TableModel, x: np.ndarray, gate: Gate) -> list[list[float]]:
    """Each column's spikes as the training rows have them, if enough hold all their digits too."""
    found = []
    for j, (column, centred) in enumerate(zip(x.T, model.centre(x).T, strict=True)):
        spikes = getattr(model.chains.heads[j], "spikes", [])
        values, codes = coded(np.where(np.isin(centred, spikes), column, np.nan))
        order = np.argsort(-gate.count(codes, len(values)), kind="stable")
        order = order[gate.admits(codes, len(values))[order]]
        found.append(values[order][: np.isfinite(spikes).sum()].tolist())
    return found


def restore_cells(
    model: TableModel,
    centred: np.ndarray,
    known: np.ndarray,
    is_free: np.ndarray,
    rng: np.random.Generator | None,
    ranges: Ranges | None = None,
) -> np.ndarray:
    """The known rows, with their free cells restored from the model's, and within any ranges."""
    x = known.copy()
    for j in np.flatnonzero(is_free.any(0)).tolist():
        x[is_free[:, j], j] = restore(model, j, centred[is_free[:, j], j], rng)
    return keep_rules(model, x, is_free, ranges)


def restore(
    model: TableModel, j: int, centred: np.ndarray, rng: np.random.Generator | None = None
) -> np.ndarray:
    """With `rng`, the digits that the model's floats lack are drawn uniformly."""
    head, offset, schema = model.chains.heads[j], model.offsets[j], model.schema
    x = centred.astype(float) + offset
    if not head.is_number:
        return x
    if rng is not None:
        spacing, step = np.spacing(abs(centred)).astype(float), schema.codecs[j].step
        noise = np.where(spacing > step / 2, spacing, 0) * rng.uniform(-0.5, 0.5, len(x))
        moved = x + (np.round(noise / step) * step if step else noise)
        lo, hi = np.asarray(head.caps, float)
        x = np.where((centred > lo + spacing) & (centred < hi - spacing), moved, x)
    for spike in reversed(schema.spikes[j]):
        x[centred == centred.dtype.type(spike - offset)] = spike
    return x
