"""What a kind of column must provide. Rows lie along the last axis throughout.

A head lays its column's values in order along [0, 1], each taking as much room as its probability.
Gaps stay outside that: the first of a network's outputs is the log odds of a gap.
"""

import abc
from typing import Any, ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

NEVER = -1e4  # the log odds of what training never showed
TINY = 1e-30
ONLY_GAPS = 50.0  # the log odds of a gap are above this if training showed nothing else


class Features(NamedTuple):
    """A column as other columns see it. Each is NaN where it doesn't apply."""

    code: Array  # of the label or the spike, or else GAP or PLAIN
    score: Array  # about standard normal
    rank: Array  # about uniform on [0, 1]
    value: Array


GAP, PLAIN = -1, -2


class Drift(NamedTuple):
    """What follows for a number when the columns that it reads leave their range."""

    shift: Array  # in its own units
    distance: Array  # beyond the ranges, in their lengths
    spread: Array  # of the line that gives the shift


class Context(NamedTuple):
    """What a number's head is told besides a network's outputs."""

    prediction: Array  # (2, n), on both of its scales
    spread: Array  # (2,), around that
    floor: Array  # (n,), from the columns that it never passes
    ceiling: Array
    drift: Drift | None  # none while it trains


class Place(NamedTuple):
    """The part of [0, 1] that a value takes, and what it adds to a row's log density."""

    start: Array
    width: Array
    log_density: Array


class Distribution(Protocol):
    """Of a column's values, other than gaps, in each of some rows."""

    def place(self, x: Array) -> Place: ...

    def quantile(self, u: Array) -> Array:
        """The value whose place holds `u`."""
        ...


class Head(abc.ABC):
    """Outputs are `(networks, outputs, n)`. All but `features` concern values that aren't gaps."""

    is_number: ClassVar[bool]
    target_fields: ClassVar[int]
    prior: Array  # added to a network's outputs

    @abc.abstractmethod
    def features(self, x: Array) -> Features: ...

    @abc.abstractmethod
    def slot_of(self, x: Array) -> Array:
        """The output that holds each value's log odds, if the column is all such values; or -1."""

    @abc.abstractmethod
    def targets(self, x: Array, context: Context, weights: Array) -> Array:
        """All that `log_likelihood` needs to know of training rows, as `(target_fields, n)`."""

    @staticmethod
    @abc.abstractmethod
    def log_likelihood(outputs: Array, targets: Array, spread: Array) -> Array: ...

    @abc.abstractmethod
    def distribution(self, outputs: Array, context: Any) -> Distribution: ...

    @abc.abstractmethod
    def log_marginal(self, x: np.ndarray) -> np.ndarray:
        """Roughly the log density of the column alone, in the units of `place`. In NumPy."""

    @abc.abstractmethod
    def log_broad(self, x: Array) -> Array:
        """A density that leaves nothing out. It is -inf only outside the caller's bounds."""


def log_odds(count: np.ndarray, total: np.ndarray) -> np.ndarray:
    return np.where(count > 0, np.log(np.maximum(count, TINY) / np.maximum(total, TINY)), NEVER)


def gap_odds(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return log_odds(weights.sum(where=np.isnan(x)), weights.sum(where=~np.isnan(x)))


def softplus(x: Array) -> Array:
    """Exact to a rounding of 1, and much less code than `logaddexp`."""
    return jnp.where(x > 0, x, 0) + jnp.log(1 + jnp.exp(jnp.where(x > 0, -x, x)))
