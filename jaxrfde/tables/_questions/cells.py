"""What a model says of encoded float64 rows: their density, their gaps, and any one cell."""

import numpy as np
from jax import Array

from jaxrfde._chains import later, scoring
from jaxrfde._chains.answers import Evidence
from jaxrfde._chains.dividing import on_rows
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._questions import digits
from jaxrfde.tables._rules import broken_rules, keep_rules, seemingly_broken


def log_density(model: TableModel, x: np.ndarray) -> np.ndarray:
    scores = np.array(on_rows(scoring.log_prob, model.chains, model.centre(x)), float)
    # The frame's own digits decide whether a rule is broken.
    missed = broken_rules(model, x).sum(0) - seemingly_broken(model, x).sum(0)
    scores += missed * np.log(float(model.chains.unseen))
    for codec, column in zip(model.targets, x.T, strict=False):
        if isinstance(codec, Category):
            scores += codec.log_share(column)
    return scores


def fill(
    key: Array | None,
    model: TableModel,
    x: np.ndarray,
    is_wanted: np.ndarray,
    evidence: Evidence = None,
    pooled: int = 1,
) -> np.ndarray:
    """The rows, with the wanted modelled cells drawn; or with no key, at their likeliest."""
    if not is_wanted.any():
        return x
    known, evidence = _possible(model, x), _centred(model, evidence)
    filled = later.fill(model.chains, known, is_wanted, key, evidence, pooled)
    is_free = np.pad(is_wanted, ((0, 0), (0, x.shape[1] - is_wanted.shape[1])))
    rng = None if key is None else digits.host_rng(key)
    return digits.restore_cells(model, filled, x, is_free, rng)


def predict(
    model: TableModel,
    x: np.ndarray,
    j: int,
    levels: np.ndarray,
    evidence: Evidence = None,
    pooled: int = 1,
) -> np.ndarray:
    """Each named label's probability, or a mean and quantiles. NaN where the cell doesn't apply."""
    codec, known = model.schema.codecs[j], (model.chains, _possible(model, x), j)
    is_free = np.broadcast_to(np.arange(x.shape[1]) == j, x.shape)
    kept = lambda values: keep_rules(model, np.where(is_free, values[:, None], x), is_free)[:, j]
    if isinstance(codec, Category):
        if not len(codec.labels):
            raise codec.fault("has no label with enough holders to be named; lower min_count")
        codes = np.minimum(np.arange(len(codec.labels)), codec.core_kind - 1)
        shares = later.label_shares(*known, codes[-1] + 1, _centred(model, evidence))
        shares = shares[:, codes] * np.exp(codec.log_share(codes))
        return shares / shares.sum(1, keepdims=True) + 0 * kept(np.zeros(len(x)))[:, None]
    found = later.mean_and_quantiles(*known, levels, _centred(model, evidence), pooled)
    mean, *values = (digits.restore(model, j, column) for column in found.T)
    # A mean lies between the steps, unless a rule moves it or holds it to one.
    shift = abs((moved := kept(mean)) - mean)
    mean = np.where((shift > codec.step / 100) & (shift < 0.501 * codec.step), mean, moved)
    return np.column_stack([mean, *map(kept, values)])


def is_impossible(model: TableModel, x: np.ndarray) -> np.ndarray:
    """Marks infinities, and values outside the caller's bounds."""
    heads = model.chains.heads
    lo, hi = np.array([getattr(head, "bounds", (-np.inf, np.inf)) for head in heads]).T
    centred = model.centre(x)
    return np.isinf(centred) | (centred < lo) | (centred > hi)


def _possible(model: TableModel, x: np.ndarray) -> np.ndarray:
    """Centred. A row outside the bounds has no density, and so says nothing of its other cells."""
    for row, j in np.argwhere(is_impossible(model, x))[:1]:
        remedy = "replace it with a gap, or a finite number within its bounds"
        raise model.schema.codecs[j].fault(f"has {x[row, j]} in row {row}; {remedy}")
    return model.centre(x)


def _centred(model: TableModel, evidence: Evidence) -> Evidence:
    offsets = model.offsets[: len(model.targets)]
    return evidence and (lambda rows, particles: evidence(rows, particles + offsets))
