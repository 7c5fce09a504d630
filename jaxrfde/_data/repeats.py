"""Rows that occur more than once, or have a weight: are they copies, or evidence?

In fine data, chance doesn't repeat a whole row. The repeats came from a join or a bootstrap, and
are one observation, which must be held out whole. In coarse data, chance repeats rows all the time,
and each repeat is an observation of its own. docs/inputs.md gives the rule in words.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._core.arrays import add_at, count_below, numpy_of, running_max, scramble, take
from jaxrfde._data.columns import Entropy

_FEW_ROWS = 64  # distinct ones
_SPARE_NATS = 2.0  # rows repeat by chance while there are under e² likely values for each row
_SPIKE_RATIO, _SPIKE_SHARE = 10, 0.02
_SINGLE_SHARE = 0.1  # of rows with weight 1, from which weights are taken for counts


class Repeats(NamedTuple):
    """Each array has an entry for every row. A set of equal rows is held by its first."""

    first: Array  # the index of that one
    weights: Array  # of the whole set, in observations; 0 for its other rows
    is_evidence: Array
    holders: Array  # the people or things that the set surely stands for

    @property
    def counts(self) -> Array:
        """The observations that each row stands for."""
        numpy, weights = numpy_of(self), self.weights
        return numpy.where(self.is_evidence, numpy.maximum(weights.round(), 1), weights > 0)

    @property
    def unit_weights(self) -> Array:
        """The weight of one observation."""
        numpy = numpy_of(self)
        return numpy.where(self.is_evidence, numpy.minimum(self.weights, 1), self.weights)


def fingerprints(x: Array) -> Array:
    """A hash of each row."""
    bits = numpy_of(x).where(x == 0, 0, x).reshape(-1).view(np.uint32).reshape(len(x), -1)
    bits += np.arange(bits.shape[1], dtype=np.uint32) * np.uint32(0x9E3779B1)
    return scramble(bits).sum(1, dtype=np.uint32)


def merge_equal_rows(prints: Array, weights: Array) -> tuple[Array, Array]:
    """The index of the first row with each one's fingerprint, and on those, the total weight."""
    numpy = numpy_of(prints)
    n, slot = len(prints), count_below(numpy.sort(prints), prints)
    rows = numpy.arange(n, dtype=np.int32)
    first = take(_least_at(slot, numpy.where(weights > 0, rows, n - 1)), slot)
    return first, add_at(numpy.zeros_like(weights), first, weights)


def _least_at(slots: Array, rows: Array) -> Array:
    """The least of the rows in each slot."""
    if isinstance(slots, Array):
        return jnp.full(len(rows), len(rows) - 1, np.int32).at[slots].min(rows)
    np.minimum.at(least := np.full(len(rows), len(rows) - 1, np.int32), slots, rows)
    return least


def weight_of_equals(chosen: Array, prints: Array, weights: Array) -> Array:
    """For each chosen fingerprint, the total weight of the rows that have it."""
    ordered = jnp.sort(chosen)
    slot = jnp.minimum(count_below(ordered, prints), len(chosen) - 1)
    found = jnp.where(take(ordered, slot) == prints, weights, 0)
    totals = add_at(jnp.zeros(len(chosen), weights.dtype), slot, found)
    return take(totals, count_below(ordered, chosen))


def weigh_repeats(
    first: Array, weights: Array, totals: Array, entropy: Entropy, sampled_share: Array
) -> Repeats:
    """`first` and `totals` are from `merge_equal_rows`, of this share of a table's rows."""
    numpy = numpy_of(totals)
    is_real, rows = totals > 0, add_at(numpy.zeros_like(totals), first, numpy.sign(weights))
    n_distinct, n_rows = is_real.sum(dtype=totals.dtype), rows.sum()
    # A tally lists each row once, though chance would repeat some. Other counts include many 1s.
    # Any other weights, such as a survey's, say nothing of how many rows were seen.
    is_tally = (n_rows == n_distinct) & (entropy.unweighted <= numpy.log(n_rows) + _SPARE_NATS)
    has_singles = (abs(weights * sampled_share - 1) < 1e-4).sum() >= _SINGLE_SHARE * n_rows
    totals /= numpy.where(is_tally | has_singles, 1, totals.sum() / n_rows)
    total = totals.sum()
    least = totals.min(where=is_real, initial=np.inf)
    ratios = totals / least
    # Among many rows, a factor common to all the counts is the whole table, copied.
    is_copied = (n_distinct > _FEW_ROWS) & (abs(ratios - ratios.round()) < 1e-3).all()
    is_copied &= ratios.max() < 1e4
    unit = numpy.where(is_copied, least, numpy.minimum(1, total / n_distinct))
    can_repeat = entropy.weighted <= numpy.log(total / unit / sampled_share) + _SPARE_NATS
    is_coarse = can_repeat | ((n_distinct <= _FEW_ROWS) & numpy.isfinite(entropy.weighted))

    typical = numpy.exp(numpy.log(numpy.where(is_real, totals, 1)).sum() / n_distinct)
    is_spike = (totals > _SPIKE_RATIO * typical) & (totals >= _SPIKE_SHARE * total)
    is_evidence = is_real & (is_coarse | is_spike)
    unit = numpy.where(is_coarse, unit, totals.mean(where=is_real & ~is_spike))
    counts = (totals / unit).round()
    holders = numpy.where(is_tally, counts, numpy.minimum(counts, rows))
    holders = numpy.where(is_evidence, holders, 0)
    return Repeats(first, totals / unit, is_evidence, numpy.maximum(holders, is_real))


def one_row_each(repeats: Repeats, size: int) -> tuple[Array, Array]:
    """`size` indices and weights: a row for each observation, as far as there is room."""
    numpy = numpy_of(repeats)
    is_real = repeats.weights > 0
    extra = numpy.cumsum(repeats.counts - is_real)
    spare = (size - is_real.sum()).astype(extra.dtype)
    extra = numpy.minimum(extra * numpy.minimum(1, spare / numpy.maximum(extra[-1], 1)), spare)
    extra = numpy.where(is_real, extra.astype(np.int32), 0)
    ends = numpy.cumsum(is_real, dtype=np.int32) + running_max(extra)
    slots = numpy.arange(size, dtype=np.int32)
    picked = count_below(ends, numpy.minimum(slots, ends[-1] - 1), or_equal=True)
    shares = repeats.weights / numpy.maximum(numpy.diff(ends, prepend=np.int32(0)), 1)
    return picked, numpy.where(slots < ends[-1], take(shares, picked), 0)
