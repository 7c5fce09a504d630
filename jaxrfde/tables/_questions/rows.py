"""Scores and codes a frame's rows."""

import hashlib
import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.model import Model
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.schema import TableModel
from jaxrfde.tables._groups import cells as group_cells
from jaxrfde.tables._groups.model import open_model
from jaxrfde.tables._questions import cells
from jaxrfde.tables._rules import are_worth_listing, describe_rules


def kinds(model: Model) -> dict[Hashable, str]:
    """The kind of each modelled column and each key, in the frame's order."""
    schema = open_model(model).schema
    return schema.in_order([codec.kind for codec in schema.codecs], lambda key: key.kind)


def rules(model: Model) -> list[str]:
    """The exact relations that the table keeps, in words. Samples and fills keep them too."""
    fitted = open_model(model)
    listed = lambda own: [*itertools.compress(describe_rules(own), are_worth_listing(own))]
    if isinstance(fitted, TableModel):
        return listed(fitted)
    return fitted.layout.constant_rules() + listed(fitted.groups) + listed(fitted.rows)


def encode(model: Model, frame: Any) -> np.ndarray:
    """The `(n, d)` float64 rows that `jaxrfde.log_prob` takes. Any targets come first.

    A number stands for itself, a label is its code, a time is in days, and a gap is NaN. Keys
    are left out.
    """
    return open_model(model).schema.encode(Frame(frame), is_judged=True)


def decode(model: Any, x: ArrayLike) -> Any:
    """Undoes `encode`, and turns the rows of `jaxrfde.sample` into a frame. Keys are made up."""
    schema, x = open_model(model).schema, np.asarray(checks.real_array("x", x))
    if x.ndim != 2 or x.shape[1] != len(schema.codecs):
        raise ValueError(f"x must have shape (n, {len(schema.codecs)}); got {x.shape}")
    plain = []
    all_spikes = schema.spikes or [[]] * len(schema.codecs)
    for codec, spikes, column in zip(schema.codecs, all_spikes, x.T, strict=True):
        wide = column.astype(float)
        for spike in reversed(spikes if x.dtype == np.float32 else []):
            wide[column == np.float32(spike)] = spike
        plain.append(codec.decode(wide))
    copy = int.from_bytes(hashlib.sha256(x.tobytes()).digest()[:8])
    return schema.frame(plain, lambda key: key.make_up(len(x), copy))


@with_standard_promotion
def log_prob(model: Any, frame: Any) -> np.ndarray:
    """The log density of each row; or of its targets, given its other columns.

    A label, a gap or a spike adds its log probability. A number recorded to a step adds
    log(probability / step), and any other its log density. A group's rows sum to its log density.
    """
    fitted, x = open_model(model), encode(model, frame)
    if isinstance(fitted, TableModel):
        return cells.log_density(fitted, x)
    sequences = fitted.layout.read(Frame(frame), x)
    return sequences.unsorted(group_cells.log_density(fitted, sequences))
