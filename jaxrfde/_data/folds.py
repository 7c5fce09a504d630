"""The rule by which every model holds out rows."""

from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core.arrays import numpy_of, scramble

_LEAST_ROWS = 10
_WANTED_ROWS = 500
_GOLDEN = np.uint32(0x9E3779B9)
_FEW_NAMES = 200  # of which chance could leave a fold far too few
_SHARES = 0.08, 0.2  # the least and the most


def fold_positions(seed: Array, weights: Array) -> Array:
    """A number in [0, 1) for each row, so that any interval holds its share of the real rows.

    Golden-ratio steps spread a fold evenly along the table, and so need no shuffle. `seed` is any
    uint32.
    """
    rank = numpy_of(weights).cumsum(weights > 0, dtype=np.uint32)
    turn = rank * _GOLDEN + seed
    return (turn >> 8).astype(np.float32) / 2**24


def named_positions(seed: np.ndarray, names: np.ndarray) -> np.ndarray:
    """As `fold_positions`, in NumPy, but a row keeps its own among any others, in any order.

    `names` are uint32. Rows with one name are spread evenly.
    """
    turn: Any = scramble(names + seed) + occurrences(names) * _GOLDEN
    if len(names) < _FEW_NAMES:
        return ((turn.argsort().argsort() + 0.5) / len(names)).astype(np.float32)
    return (turn >> 8).astype(np.float32) / 2**24


def occurrences(names: np.ndarray) -> np.ndarray:
    """How many before it equal each."""
    order, found = names.argsort(kind="stable"), np.empty(len(names), np.uint32)
    found[order] = np.arange(len(names)) - names[order].searchsorted(names[order])
    return found


def hold_out(
    weights: Array, folds: Array, turn: ArrayLike, is_given: Array | None, least_share: ArrayLike
) -> tuple[Array, Array]:
    """The weights of the rows to train on, and of those to stop on.

    The latter are the caller's validation rows if there are any. Otherwise they are the fold that
    begins at `turn`, which lies in [0, 1).
    """
    numpy = numpy_of(weights)
    is_held = is_given
    if is_held is None:
        rows = (weights > 0).sum()
        share = numpy.maximum(numpy.clip(_WANTED_ROWS / rows, *_SHARES), least_share)
        share = numpy.where(rows < _LEAST_ROWS, 0, share)
        is_held = (folds + turn) % 1 < share
    return numpy.where(is_held, 0, weights), numpy.where(is_held, weights, 0)
