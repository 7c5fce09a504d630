"""Scores and codes a frame's rows."""

import hashlib
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.model import Model
from jaxrfde._core.progress import Progress
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._questions.asking import answered, questions_of, watched


def encode(model: Model, frame: Any) -> np.ndarray:
    """The `(n, d)` float64 rows that `jaxrfde.log_prob` takes. Any targets come first.

    A number stands for itself, a label is its code, a time is in days, and a gap is NaN. Keys
    are left out.
    """
    return questions_of(model).schema.encode(Frame(frame), is_judged=True)


def decode(model: Model, x: ArrayLike) -> Any:
    """Undoes `encode`, and turns the rows of `jaxrfde.sample` into a frame.

    Keys and pooled labels are made up.
    """
    schema, x = questions_of(model).schema, np.asarray(checks.real_array("x", x))
    if x.ndim != 2 or x.shape[1] != len(schema.codecs):
        raise ValueError(f"x must have shape (n, {len(schema.codecs)}); got {x.shape}")
    copy = int.from_bytes(hashlib.sha256(x.tobytes()).digest()[:8])
    plain, rng = [], np.random.default_rng(copy)
    all_spikes = schema.spikes or [[]] * len(schema.codecs)
    for codec, spikes, column in zip(schema.codecs, all_spikes, x.T, strict=True):
        wide = column.astype(float)
        for spike in reversed(spikes if x.dtype == np.float32 else []):
            wide[column == np.float32(spike)] = spike
        plain.append(codec.decode(wide, rng))
    return schema.frame(plain, lambda key: key.make_up(len(x), copy))


@with_standard_promotion
def log_prob(model: Model, frame: Any, *, progress: Progress | bool | None = None) -> Any:
    """The log density of each row; or of its targets, given its other columns.

    A label, a gap or a spike adds its log probability. A number recorded to a step adds
    log(probability / step), and any other its log density. A group's rows sum to its log density.
    Linked tables give a dict of arrays. `progress` is as for `sample`.
    """
    with watched(progress, "Scoring"):
        return answered(model, frame, lambda fitted, table: fitted.log_density(table))
