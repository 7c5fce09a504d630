"""Holds rows out of a fit, for a score that no copy flatters."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxrfde._data.prepare import survey
from jaxrfde._data.training import TrainingRows, check_training


def hold_out(frame: pd.DataFrame, count: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """At most so many random rows, and the others. No row's copy is left on the other side."""
    sets = np.arange(len(frame))
    if count and frame.duplicated().any():
        x = np.stack([_as_numbers(column) for _, column in frame.items()], 1)
        sets = np.asarray(_sets_of_copies(check_training(x, None, None, None)))
    places = np.random.default_rng(seed).permutation(len(frame))[sets]
    is_held = places < np.sort(places)[count]
    return frame.loc[is_held], frame.loc[~is_held]


def _as_numbers(column: pd.Series) -> np.ndarray:
    is_plain = column.dtype.kind in "if" and not column.hasnans
    return np.asarray(column if is_plain else column.factorize()[0], float)


@jax.jit
def _sets_of_copies(data: TrainingRows) -> jax.Array:
    repeats = survey(data).repeats
    return jnp.where(
        repeats.is_evidence[repeats.first], jnp.arange(len(repeats.first)), repeats.first
    )
