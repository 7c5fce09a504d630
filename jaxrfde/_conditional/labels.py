"""The head of a category: a probability for each label."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._conditional.head import GAP, TINY, Context, Features, Head, Place, gap_odds, log_odds
from jaxrfde._core.arrays import numpy_of, take
from jaxrfde._core.pytree import pytree, saved_as

MOST_LABELS = 1023


def label_outputs(labels: int) -> int:
    """One of a few sizes, so that columns share programs."""
    return next(size for size in (32, 128, MOST_LABELS + 1) if labels < size)


@saved_as("labels", "prior ranks count")
@pytree
class Labels(Head):
    is_number: ClassVar[bool] = False
    target_fields: ClassVar[int] = 1

    prior: Array
    ranks: Array  # of each label, if the rows were sorted by code
    count: Array

    def features(self, x: Array) -> Features:
        numpy = numpy_of(x)
        code, nothing = self.code_of(x), numpy.full_like(x, np.nan)
        rank = numpy.where(code >= 0, take(self.ranks, numpy.maximum(code, 0)), nothing)
        shown = numpy.where(code >= 0, x, numpy.where(numpy.isnan(x), GAP, nothing))
        return Features(shown, nothing, rank, x)

    def slot_of(self, x: Array) -> Array:
        return numpy_of(x).where((code := self.code_of(x)) >= 0, 1 + code, -1).astype(x.dtype)

    def targets(self, x: Array, context: Context, weights: Array) -> Array:
        return self.code_of(x).astype(x.dtype)[None]

    @staticmethod
    def log_likelihood(outputs: Array, targets: Array, spread: Array) -> Array:
        odds = _odds(outputs)
        return jnp.log(_share(odds, _codes(odds) == targets) + TINY)

    def distribution(self, outputs: Array, context: None) -> "LabelOdds":
        return LabelOdds(self, _odds(outputs))

    def log_marginal(self, x: Any) -> Any:
        code = self.code_of(x)
        return np.where(code >= 0, take(self.prior[1:], np.maximum(code, 0)), -np.inf)

    def log_broad(self, x: Array) -> Array:
        """Whatever is not a label's code counts as one more label."""
        return jnp.full_like(x, -jnp.log(self.count + 1))

    def code_of(self, x: Array) -> Array:
        """-1 for what training never showed."""
        numpy = numpy_of(x)
        is_code = (x >= 0) & (x < self.count) & (x == numpy.round(x))
        code = numpy.where(is_code, x, 0).astype(np.int32)
        return numpy.where(is_code & ~numpy.isnan(take(self.ranks, code)), code, -1)


class LabelOdds(NamedTuple):
    head: Labels
    odds: Array  # (codes, n)

    def place(self, x: Array) -> Place:
        codes, code = _codes(self.odds), self.head.code_of(x).astype(x.dtype)
        start, width = _share(self.odds, codes < x), _share(self.odds, codes == code)
        return Place(start, width, jnp.log(width + TINY))

    def quantile(self, u: Array) -> Array:
        odds, codes, running = self.odds, _codes(self.odds), jnp.cumsum(self.odds, 0)
        is_reached = (running - odds <= u * running[-1]) & (odds > 0)
        return (codes * (is_reached & (codes < self.head.count))).max(0)

    def only(self, is_allowed: Array) -> "LabelOdds":
        """`is_allowed` is `(codes, n)`. A row in which that leaves no label keeps them all."""
        is_barred = ~is_allowed & (is_allowed & (self.odds > 0)).any(0)
        return self._replace(odds=jnp.where(is_barred, 0, self.odds))


def fit_labels(x: np.ndarray, weights: np.ndarray, count: int) -> Labels:
    is_used = ~np.isnan(x) & (weights > 0)
    counts = np.bincount(x[is_used].astype(int), weights[is_used], label_outputs(count) - 1)
    ranks = np.where(counts > 0, (np.cumsum(counts) - counts / 2) / counts.sum(), np.nan)
    counts[0] += counts.sum() == 0  # a column of gaps alone still needs a label
    prior = np.append(gap_odds(x, weights), log_odds(counts, counts.sum()))
    arrays: Any = [np.asarray(a, x.dtype) for a in (prior, ranks, count)]
    return Labels(*arrays)


def _odds(outputs: Array) -> Array:
    return jnp.exp(sum(outputs[1:, 1:], outputs[0, 1:]) / len(outputs))


def _share(odds: Array, is_chosen: Any) -> Array:
    return (odds * is_chosen).sum(0) / odds.sum(0)


def _codes(odds: Array) -> np.ndarray:
    return np.arange(len(odds), dtype=odds.dtype)[:, None]
