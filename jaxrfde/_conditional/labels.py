"""The head of a category: a probability for each label."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._conditional.head import GAP, TINY, Context, Features, Head, Place, gap_odds, log_odds
from jaxrfde._core.arrays import clamp, count_while, numpy_of, take
from jaxrfde._core.batches import power_of_two
from jaxrfde._core.pytree import pytree, saved_as

MOST_BUCKETS = 1023  # that a network gives odds to
MOST_LABELS = 2**17 - 1


def label_outputs(labels: int) -> int:
    """One of a few sizes, so that columns share programs."""
    return next((size for size in (32, 128) if labels < size), MOST_BUCKETS + 1)


def label_room(labels: int) -> int:
    """The size of their `Buckets`, or 0 if each is a bucket of its own."""
    return power_of_two(labels + 1) * (labels > MOST_BUCKETS)


@saved_as("buckets", "codes starts shares")
@pytree
class Buckets:
    """Runs of neighbouring labels. Each label has a fixed share of its bucket, so that the work
    for a row does not grow with their number. Each array has an entry for every label.
    """

    codes: Array  # of its bucket; the padding has `MOST_BUCKETS`
    starts: Array  # the shares of the labels before it in that bucket
    shares: Array

    def label_at(self, code: Array, level: Array) -> Array:
        def is_reached(i: Array) -> Array:
            found = take(self.codes, i)
            return (found < code) | ((found == code) & (take(self.starts, i) <= level))

        return count_while(is_reached, len(self.codes), code.shape) - 1


@saved_as("labels", "prior ranks count buckets")
@pytree
class Labels(Head):
    is_number: ClassVar[bool] = False
    target_fields: ClassVar[int] = 1

    prior: Array
    ranks: Array  # of each bucket, if the rows were sorted by code
    count: Array  # of the labels
    buckets: Buckets | None = None  # without them, each label is a bucket

    def features(self, x: Array) -> Features:
        numpy = numpy_of(x)
        code, nothing = self.bucket_of(x), numpy.full_like(x, np.nan)
        rank = numpy.where(code >= 0, take(self.ranks, numpy.maximum(code, 0)), nothing)
        other = numpy.where(numpy.isnan(x), GAP, nothing)
        return Features(numpy.where(code >= 0, code.astype(x.dtype), other), nothing, rank, x)

    def slot_of(self, x: Array) -> Array:
        return numpy_of(x).where((code := self.bucket_of(x)) >= 0, 1 + code, -1).astype(x.dtype)

    def targets(self, x: Array, context: Context, weights: Array) -> Array:
        return self.bucket_of(x).astype(x.dtype)[None]

    @staticmethod
    def log_likelihood(outputs: Array, targets: Array, spread: Array) -> Array:
        odds = _odds(outputs)
        return jnp.log(_share(odds, _codes(odds) == targets) + TINY)

    def distribution(self, outputs: Array, context: None) -> "LabelOdds":
        return LabelOdds(self, _odds(outputs))

    def log_marginal(self, x: Any) -> Any:
        code, label = self.bucket_of(x), self.label_of(x)
        share = 1 if self.buckets is None else take(self.buckets.shares, label).clip(TINY)
        return np.where(code >= 0, take(self.prior[1:], code.clip(0)) + np.log(share), -np.inf)

    def log_broad(self, x: Array) -> Array:
        """Whatever is not a label's code counts as one more label."""
        return jnp.full_like(x, -jnp.log(self.count + 1))

    def label_of(self, x: Array) -> Array:
        """The first code that is not below each value, or else the count."""
        numpy = numpy_of(x)
        return numpy.ceil(clamp(numpy.where(numpy.isnan(x), 0, x), 0, self.count)).astype(np.int32)

    def bucket_of(self, x: Array) -> Array:
        """-1 for what training never showed."""
        numpy, code = numpy_of(x), self.label_of(x)
        is_known = (code.astype(x.dtype) == x) & (x < self.count)
        if self.buckets is not None:
            is_known &= take(self.buckets.shares, code) > 0
            code = take(self.buckets.codes, code)
        return numpy.where(is_known & ~numpy.isnan(take(self.ranks, code * is_known)), code, -1)


class LabelOdds(NamedTuple):
    head: Labels
    odds: Array  # (buckets, n)

    def place(self, x: Array) -> Place:
        codes, buckets, label = _codes(self.odds), self.head.buckets, self.head.label_of(x)
        is_known = self.head.bucket_of(x) >= 0
        code = (label if buckets is None else take(buckets.codes, label)).astype(x.dtype)
        start, width = _share(self.odds, codes < code), _share(self.odds, codes == code)
        if buckets is not None:
            start += width * take(buckets.starts, label)
            width *= take(buckets.shares, label)
        return Place(start, width * is_known, jnp.log(width * is_known + TINY))

    def quantile(self, u: Array) -> Array:
        odds, codes, running = self.odds, _codes(self.odds), jnp.cumsum(self.odds, 0)
        is_reached = (running - odds <= u * running[-1]) & (odds > 0)
        code = (codes * (is_reached & (codes < self.head.count))).max(0)
        if self.head.buckets is None:
            return code
        level = (u - _share(odds, codes < code)) / (_share(odds, codes == code) + TINY)
        label = self.head.buckets.label_at(code.astype(np.int32), clamp(level, 0, 1 - 1e-6))
        return label.astype(u.dtype)

    def only(self, is_allowed: Array) -> "LabelOdds":
        """`is_allowed` is `(codes, n)`. A row in which that leaves no label keeps them all."""
        if self.head.buckets is not None:  # no rule speaks of so many
            return self
        is_barred = ~is_allowed & (is_allowed & (self.odds > 0)).any(0)
        return self._replace(odds=jnp.where(is_barred, 0, self.odds))


def fit_labels(x: np.ndarray, weights: np.ndarray, count: int) -> Labels:
    is_used, buckets = ~np.isnan(x) & (weights > 0), None
    size = label_room(count) or label_outputs(count) - 1
    counts = np.bincount(x[is_used].astype(int), weights[is_used], size).astype(float)
    if label_room(count):
        buckets = _fit_buckets(counts, count, x.dtype)
        counts = np.bincount(buckets.codes[:count], counts[:count], MOST_BUCKETS).astype(float)
    ranks = np.where(counts > 0, (np.cumsum(counts) - counts / 2) / counts.sum(), np.nan)
    counts[0] += counts.sum() == 0  # a column of gaps alone still needs a label
    prior = np.append(gap_odds(x, weights), log_odds(counts, counts.sum()))
    arrays: Any = [np.asarray(a, x.dtype) for a in (prior, ranks, count)]
    return Labels(*arrays, buckets=buckets)


def _fit_buckets(counts: np.ndarray, count: int, dtype: Any) -> Any:
    """Of about equal weight, but a label that has twice that stands alone."""
    sizes = counts
    for _ in range(16):
        sizes = np.minimum(counts, 2.01 * sizes.sum() / MOST_BUCKETS)
    middles = (sizes.cumsum() - sizes / 2) / max(sizes.sum(), TINY) * MOST_BUCKETS
    codes = np.minimum(middles.astype(np.int32), MOST_BUCKETS - 1)
    codes[count:] = MOST_BUCKETS
    shares = counts / np.bincount(codes, counts).clip(TINY)[codes]
    before = shares.cumsum() - shares
    starts = before - before[codes.searchsorted(codes)]
    return Buckets(codes, starts.astype(dtype), shares.astype(dtype))  # pyright: ignore[reportArgumentType]


def _odds(outputs: Array) -> Array:
    return jnp.exp(sum(outputs[1:, 1:], outputs[0, 1:]) / len(outputs))


def _share(odds: Array, is_chosen: Any) -> Array:
    return (odds * is_chosen).sum(0) / odds.sum(0)


def _codes(odds: Array) -> np.ndarray:
    return np.arange(len(odds), dtype=odds.dtype)[:, None]
