"""What a kind of column must provide. Rows lie along the last axis throughout.

A head lays its column's values in order along [0, 1], each taking as much room as its probability.
Gaps stay outside that: the first of a network's outputs is the log odds of a gap.
"""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

NEVER = -1e4  # the log odds of what training never showed
LIMIT = 30.0  # of a network's outputs, so that their exponentials are finite
TINY = 1e-30


class Traits(NamedTuple):
    """A column as other columns see it. Each is NaN where it doesn't apply, or is hidden."""

    code: Array  # of the label or the spike, or one of those below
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
    """What is known of a value before its network runs."""

    prediction: Array  # (2, n), on both of a number's scales
    spread: Array  # (2,), around that
    floor: Array  # (n,), from the columns that it never passes
    ceiling: Array
    drift: Drift | None


class Place(NamedTuple):
    """The part of [0, 1] that a value takes, and what it adds to a row's log density."""

    start: Array
    width: Array
    log_density: Array


class Head(abc.ABC):
    has_scales: ClassVar[bool]
    prior: Array  # added to a network's outputs

    @abc.abstractmethod
    def traits(self, x: Array) -> Traits: ...

    @abc.abstractmethod
    def observe(self, x: Array, context: Context, own_weight: Array | None = None) -> Any:
        """All that `log_density` needs, as `(n,)` arrays. A training row gives its weight."""

    @staticmethod
    @abc.abstractmethod
    def log_density(outputs: Array, observed: Any, spread: Array) -> Array:
        """Of values that aren't gaps, from `(networks, outputs, n)`."""

    @abc.abstractmethod
    def place(self, outputs: Array, context: Context, x: Array) -> Place: ...

    @abc.abstractmethod
    def cdf(self, outputs: Array, context: Context, x: Array) -> Array:
        """Where the places of all the values up to `x` end."""

    @abc.abstractmethod
    def value_at(self, outputs: Array, context: Context) -> Callable[[Array], Array]:
        """The function from a point of [0, 1] to the value whose place holds it."""

    @abc.abstractmethod
    def log_broad(self, x: Array) -> Array:
        """A density that leaves nothing out. It is -inf only outside the caller's bounds."""


def log_odds(count: Array, total: Array) -> Array:
    return jnp.where(count > 0, jnp.log(jnp.maximum(count, TINY) / jnp.maximum(total, TINY)), NEVER)


def gap_odds(x: Array, weights: Array) -> Array:
    return log_odds(weights.sum(where=jnp.isnan(x)), weights.sum(where=~jnp.isnan(x)))


def log_gap_or_not(outputs: Array, is_gap: Array | bool) -> Array:
    return jax.nn.log_sigmoid(jnp.where(is_gap, 1, -1) * outputs[:, 0].mean(0))
