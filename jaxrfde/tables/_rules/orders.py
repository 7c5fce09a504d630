"""Keeps one column from passing another in float64, where a model's floats are too coarse to."""

import numpy as np

from jaxrfde._conditional.inputs import FEATURES
from jaxrfde.tables._columns.schema import TableModel


def find_orders(model: TableModel, x: np.ndarray) -> list[tuple[int, int, float]]:
    """Those of the model's that these rows keep in every digit, the lowest columns' first."""
    pairs = set()
    for block in model.chains.modelled:
        found, columns = block.conditionals.parents.inequalities, np.asarray(block.columns).tolist()
        is_used = ~np.isnan(found.shift)
        others = (np.asarray(found.source)[is_used] // FEATURES).tolist()
        for other, (_, i, side, _) in zip(others, np.argwhere(is_used), strict=True):
            pairs.add((columns[i], other) if side else (other, columns[i]))
    orders = []
    for lower, upper in sorted(pairs, key=lambda pair: (np.nanmean(x[:, pair[0]]), pair)):
        lead, step = np.nanmin(x[:, upper] - x[:, lower]), model.schema.codecs[upper].step
        if lead >= 0:
            orders.append((lower, upper, step if lead > 0.98 * step else 0.0))
    return orders


def keep_orders(model: TableModel, x: np.ndarray, is_free: np.ndarray) -> np.ndarray:
    """Raises free cells that are too low, as far as their caps allow, and then lowers others."""
    x, schema = x.copy(), model.schema
    for sign in (1, -1):
        for *pair, lead in schema.orders[::sign]:
            other, j = pair[::sign]
            step = schema.codecs[j].step
            caps = np.asarray(model.chains.head(j).caps, float) + model.offsets[j]
            bound = _on_step(x[:, other], schema.codecs[other].step) + sign * lead
            bound = np.clip(bound, caps[0] + step / 2, caps[1] - step / 2)
            bound = _on_step(bound + sign * 0.49 * step, step)
            is_past = is_free[:, j] & (sign * (x[:, j] - bound) < 0)
            x[is_past, j] = bound[is_past]
    return x


def _on_step(x: np.ndarray, step: float) -> np.ndarray:
    return np.round(x / step) * step if step else x
