"""Carries numbers between a frame's float64 and a model's centred, and often narrower, floats."""

import numpy as np

from jaxrfde._mixed.blocks import head_of
from jaxrfde._mixed.model import Chains
from jaxrfde.tables._orders import keep_orders
from jaxrfde.tables._schema import Schema


def find_spikes(model: Chains, x: np.ndarray) -> list[list[float]]:
    """Each column's spikes as the training rows have them."""
    found = []
    for j, (column, offset) in enumerate(zip(x.T, model._offsets, strict=True)):
        head = head_of(model._blocks, j)
        values, counts = np.unique(
            column[np.isin((column - offset).astype(model._unseen.dtype), head.spikes)]
            if head.has_scales
            else [],
            return_counts=True,
        )
        found.append(
            values[np.argsort(-counts, kind="stable")][
                : np.isfinite(getattr(head, "spikes", [])).sum()
            ].tolist()
        )
    return found


def restore_cells(
    model: Chains,
    schema: Schema,
    centred: np.ndarray,
    known: np.ndarray,
    is_free: np.ndarray,
    rng: np.random.Generator | None,
) -> np.ndarray:
    """The known rows, with their free cells restored from the model's."""
    x = known.copy()
    for j in np.flatnonzero(is_free.any(0)).tolist():
        x[is_free[:, j], j] = restore(model, schema, j, centred[is_free[:, j], j], rng)
    return keep_orders(model, schema, x, is_free)


def restore(
    model: Chains,
    schema: Schema,
    j: int,
    centred: np.ndarray,
    rng: np.random.Generator | None = None,
) -> np.ndarray:
    """With `rng`, the digits that the model's floats lack are drawn uniformly."""
    head, offset = head_of(model._blocks, j), model._offsets[j]
    x = centred.astype(float) + offset
    if not head.has_scales:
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
