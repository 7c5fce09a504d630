"""The head of a category: a probability for each label."""

from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns.head import GAP, TINY, Context, Head, Place, Traits, gap_odds, log_odds
from jaxrfde._core.arrays import add_at, product, take
from jaxrfde._core.pytree import pytree, saved_as

MOST_LABELS = 1023


def label_outputs(labels: int) -> int:
    """One of a few sizes, so that columns share programs."""
    return next(size for size in (32, 128, MOST_LABELS + 1) if labels < size)


@saved_as("labels", prior="prior", ranks="ranks", count="count", has_pool="has_pool")
@pytree
class Labels(Head):
    has_scales: ClassVar[bool] = False

    prior: Array
    ranks: Array  # of each label, if the rows were sorted by code
    count: Array
    has_pool: Array  # if so, the last code stands for labels whose names were not kept

    def traits(self, x: Array) -> Traits:
        code, nothing = self._code(x), jnp.full_like(x, jnp.nan)
        is_seen = code >= 0
        rank = jnp.where(is_seen, take(self.ranks, jnp.maximum(code, 0)), jnp.nan)
        return Traits(
            jnp.where(is_seen, x, jnp.where(jnp.isnan(x), GAP, nothing)), nothing, rank, nothing
        )

    def observe(self, x: Array, context: Context, own_weight: Array | None = None) -> Array:
        return self._code(x).astype(x.dtype)

    @staticmethod
    def log_density(outputs: Array, observed: Array, spread: Array) -> Array:
        shares = _shares(outputs)
        return jnp.log(jnp.where(_codes(shares) == observed, shares, 0).sum(0) + TINY)

    def place(self, outputs: Array, context: Context, x: Array) -> Place:
        shares, code = _shares(outputs), self._code(x)
        start = jnp.where(_codes(shares) < code, shares, 0).sum(0)
        width = jnp.where(_codes(shares) == code, shares, 0).sum(0)
        return Place(start, width, jnp.log(width + TINY))

    def cdf(self, outputs: Array, context: Context, x: Array) -> Array:
        """Of `(..., n)` values."""
        shares = _shares(outputs)
        ends = product(jnp.tri(len(shares) + 1, len(shares), -1, dtype=shares.dtype), shares)
        return ends[jnp.clip(x + 1, 0, len(shares)).astype(jnp.int32), np.arange(ends.shape[1])]

    def value_at(self, outputs: Array, context: Context) -> Callable[[Array], Array]:
        """The pool's place is shared out among the labels that have names."""
        shares = _shares(outputs)
        is_pool = self.has_pool & (_codes(shares) == self.count - 1)
        pool, shares = jnp.where(is_pool, shares, 0).sum(0), jnp.where(is_pool, 0, shares)
        starts = product(jnp.tri(len(shares), k=-1, dtype=shares.dtype), shares)
        named = shares.sum(0)

        def value(u: Array) -> Array:
            u = jnp.where((pool > 0) & (u > named), (u - named) / (pool + TINY) * named, u)
            return jnp.where((starts <= u) & (shares > 0), _codes(shares), 0).max(0)

        return value

    def log_broad(self, x: Array) -> Array:
        """Whatever is not a label's code counts as one more label."""
        return jnp.full_like(x, -jnp.log(self.count + 1))

    def _code(self, x: Array) -> Array:
        """-1 for what training never showed."""
        is_code = (x >= 0) & (x < self.count) & (x == jnp.round(x))
        code = jnp.where(is_code, x, 0).astype(jnp.int32)
        return jnp.where(is_code & ~jnp.isnan(take(self.ranks, code)), code, -1)


def fit_labels(x: Array, weights: Array, count: Array, has_pool: Array, outputs: int) -> Labels:
    codes = jnp.clip(jnp.nan_to_num(x).astype(jnp.int32), 0, outputs - 2)
    counts = add_at(jnp.zeros(outputs - 1, x.dtype), codes, jnp.where(jnp.isnan(x), 0, weights))
    ranks = jnp.where(counts > 0, (jnp.cumsum(counts) - counts / 2) / counts.sum(), jnp.nan)
    # A column of gaps alone still needs a label, for its probabilities to be defined.
    counts = counts.at[0].add(counts.sum() == 0)
    prior = jnp.append(gap_odds(x, weights), log_odds(counts, counts.sum()))
    return Labels(prior, ranks, count, has_pool)


def _shares(outputs: Array) -> Array:
    odds = jnp.exp(outputs[:, 1:].mean(0))
    return odds / odds.sum(0)


def _codes(shares: Array) -> np.ndarray:
    return np.arange(len(shares), dtype=shares.dtype)[:, None]
