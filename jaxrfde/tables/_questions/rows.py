"""Scores and codes a frame's rows."""

import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxrfde._chains import scoring
from jaxrfde._chains.chains import on_rows
from jaxrfde._core import checks
from jaxrfde._core.model import Model
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import open_table
from jaxrfde.tables._rules import are_worth_listing, broken_rules, describe_rules, seemingly_broken


def kinds(model: Model) -> dict[Hashable, str]:
    """The kind of each modelled column and each key, in the frame's order."""
    schema = open_table(model).schema
    return schema.in_order([codec.kind for codec in schema.codecs], lambda key: key.kind)


def rules(model: Model) -> list[str]:
    """The exact relations that the table keeps, in words. Samples and fills keep them too."""
    table = open_table(model)
    return list(itertools.compress(describe_rules(table), are_worth_listing(table)))


def encode(model: Model, frame: Any) -> np.ndarray:
    """The `(n, d)` float64 rows that `jaxrfde.log_prob` takes. Any targets come first.

    A number stands for itself, a label is its code, a time is in days, and a gap is NaN. Keys
    are left out.
    """
    return open_table(model).schema.encode(Frame(frame), is_judged=True)


def decode(model: Any, x: ArrayLike) -> Any:
    """Undoes `encode`, and turns the rows of `jaxrfde.sample` into a frame. Keys are made up."""
    schema, x = open_table(model).schema, np.asarray(checks.real_array("x", x))
    if x.ndim != 2 or x.shape[1] != len(schema.codecs):
        raise ValueError(f"x must have shape (n, {len(schema.codecs)}); got {x.shape}")
    plain = []
    for codec, spikes, column in zip(schema.codecs, schema.spikes, x.T, strict=True):
        wide = column.astype(float)
        for spike in reversed(spikes if x.dtype == np.float32 else []):
            wide[column == np.float32(spike)] = spike
        plain.append(codec.decode(wide))
    return schema.frame(plain)


@with_standard_promotion
def log_prob(model: Any, frame: Any) -> np.ndarray:
    """The log density of each row; or of its targets, given its other columns.

    A label, a gap or a spike adds its log probability. A number recorded to a step adds
    log(probability / step), and any other its log density.
    """
    table, x = open_table(model), encode(model, frame)
    scores = np.array(on_rows(scoring.log_prob, table.chains, table.centre(x)), float)
    # The frame's own digits decide whether a rule is broken.
    missed = broken_rules(table, x).sum(0) - seemingly_broken(table, x).sum(0)
    scores += missed * np.log(float(table.chains.unseen))
    for codec, column in zip(table.targets, x.T, strict=False):
        if isinstance(codec, Category):
            scores += codec.log_share(column)
    return scores
