"""The head of a category: a probability for each label."""

from typing import Any, ClassVar

import numpy as np
from jax import Array

from jaxrfde._conditional.head import GAP, TINY, Context, Features, Head, Place, gap_odds, log_odds
from jaxrfde._core.arrays import running_sum, take
from jaxrfde._core.modes import is_dispatching, xp
from jaxrfde._core.pytree import pytree, saved_as

MOST_LABELS = 1023


def label_outputs(labels: int) -> int:
    """One of a few sizes, so that columns share programs."""
    return next(size for size in (32, 128, MOST_LABELS + 1) if labels < size)


@saved_as("labels", prior="prior", ranks="ranks", count="count", has_pool="has_pool")
@pytree
class Labels(Head):
    is_number: ClassVar[bool] = False

    prior: Array
    ranks: Array  # of each label, if the rows were sorted by code
    count: Array
    has_pool: Array  # if so, the last code stands for labels whose names were not kept

    def features(self, x: Array) -> Features:
        code, nothing = self._code(x), xp.full_like(x, np.nan)
        rank = xp.where(code >= 0, take(self.ranks, xp.maximum(code, 0)), nothing)
        own = xp.where(code >= 0, x, xp.where(xp.isnan(x), GAP, nothing))
        return Features(own, nothing, rank, x)

    def slot_of(self, x: Array) -> Array:
        return xp.where((code := self._code(x)) >= 0, 1 + code, -1).astype(x.dtype)

    def targets(self, x: Array, context: Context, weights: Array) -> Array:
        return self._code(x).astype(x.dtype)[None]

    @staticmethod
    def log_likelihood(outputs: Array, targets: Array, spread: Array) -> Array:
        odds = _odds(outputs)
        return xp.log(_share(odds, _codes(odds) == targets) + TINY)

    def place(self, outputs: Array, context: Context, x: Array) -> Place:
        odds, code = self._odds(outputs), self._code(x).astype(x.dtype)
        width = _share(odds, _codes(odds) == code)
        return Place(_share(odds, _codes(odds) < code), width, xp.log(width + TINY))

    def cdf(self, outputs: Array, context: Context, x: Array) -> Array:
        odds = self._odds(outputs)
        return _share(odds, _codes(odds) <= x)

    def quantile(self, outputs: Array, context: Context, u: Array) -> Array:
        """The pool's place is shared out among the labels that have names."""
        odds = self._odds(outputs)
        is_pool = self.has_pool & (_codes(odds) == self.count - 1)
        total, pool, odds = odds.sum(0), (odds * is_pool).sum(0), odds * ~is_pool
        starts, named, u = running_sum(odds) - odds, total - pool, u * total
        u = xp.where((pool > 0) & (u > named), (u - named) / (pool + TINY) * named, u)
        return (_codes(odds) * ((starts <= u) & (odds > 0))).max(0)

    def log_marginal(self, x: Array) -> Array:
        code = self._code(x)
        return xp.where(code >= 0, take(self.prior[1:], xp.maximum(code, 0)), -np.inf)

    def log_broad(self, x: Array) -> Array:
        """Whatever is not a label's code counts as one more label."""
        return xp.full_like(x, -xp.log(self.count + 1))

    def _odds(self, outputs: Array) -> Array:
        """Between programs, the padding is spared."""
        return _odds(outputs[:, : 1 + int(self.count)] if is_dispatching() else outputs)

    def _code(self, x: Array) -> Array:
        """-1 for what training never showed."""
        is_code = (x >= 0) & (x < self.count) & (x == xp.round(x))
        code = xp.where(is_code, x, 0).astype(np.int32)
        return xp.where(is_code & ~xp.isnan(take(self.ranks, code)), code, -1)


def fit_labels(x: np.ndarray, weights: np.ndarray, count: int, has_pool: Any) -> Labels:
    is_used = ~np.isnan(x) & (weights > 0)
    counts = np.bincount(x[is_used].astype(int), weights[is_used], label_outputs(count) - 1)
    ranks = np.where(counts > 0, (np.cumsum(counts) - counts / 2) / counts.sum(), np.nan)
    counts[0] += counts.sum() == 0  # a column of gaps alone still needs a label
    prior = np.append(gap_odds(x, weights), log_odds(counts, counts.sum()))
    arrays: Any = [np.asarray(own, x.dtype) for own in (prior, ranks, count)]
    return Labels(*arrays, has_pool=has_pool)


def _odds(outputs: Array) -> Array:
    return xp.exp(sum(outputs[1:, 1:], outputs[0, 1:]) / len(outputs))


def _share(odds: Array, is_chosen: Any) -> Array:
    return (odds * is_chosen).sum(0) / odds.sum(0)


def _codes(odds: Array) -> np.ndarray:
    return np.arange(len(odds), dtype=odds.dtype)[:, None]
