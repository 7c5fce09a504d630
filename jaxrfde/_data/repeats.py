"""Rows that occur more than once, or have a weight: are they copies, or evidence?

In fine data, chance doesn't repeat a whole row. The repeats came from a join or a bootstrap, and
are one observation, which must be held out whole. In coarse data, chance repeats rows all the time,
and each repeat is an observation of its own. docs/inputs.md gives the rule in words.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

from jaxrfde._core.arrays import add_at, count_below, least_at, running_max, scramble, take
from jaxrfde._core.modes import xp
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
        return xp.where(self.is_evidence, xp.maximum(self.weights.round(), 1), self.weights > 0)

    @property
    def own(self) -> Array:
        """The weight of one observation."""
        return xp.where(self.is_evidence, xp.minimum(self.weights, 1), self.weights)


def fingerprints(x: Array) -> Array:
    """A hash of each row."""
    bits = xp.where(x == 0, 0, x).reshape(-1).view(np.uint32).reshape(len(x), -1)
    bits += np.arange(bits.shape[1], dtype=np.uint32) * np.uint32(0x9E3779B1)
    return scramble(bits).sum(1, dtype=np.uint32)


def merge_equal_rows(prints: Array, weights: Array) -> tuple[Array, Array]:
    """The index of the first row with each one's fingerprint, and on those, the total weight."""
    n, slot = len(prints), count_below(xp.sort(prints), prints)
    rows = xp.arange(n, dtype=np.int32)
    first = take(
        least_at(xp.full(n, n - 1, np.int32), slot, xp.where(weights > 0, rows, n - 1)), slot
    )
    return first, add_at(xp.zeros_like(weights), first, weights)


def weight_of_equals(chosen: Array, prints: Array, weights: Array) -> Array:
    """For each chosen fingerprint, the total weight of the rows that have it."""
    ordered = xp.sort(chosen)
    slot = xp.minimum(count_below(ordered, prints), len(chosen) - 1)
    found = xp.where(take(ordered, slot) == prints, weights, 0)
    return take(
        add_at(xp.zeros(len(chosen), weights.dtype), slot, found), count_below(ordered, chosen)
    )


def weigh_repeats(
    first: Array, weights: Array, totals: Array, entropy: Entropy, sampled_share: Array
) -> Repeats:
    """`first` and `totals` are from `merge_equal_rows`, of this share of a table's rows."""
    is_real, rows = totals > 0, add_at(xp.zeros_like(totals), first, xp.sign(weights))
    n_distinct, n_rows = is_real.sum(dtype=totals.dtype), rows.sum()
    # A tally lists each row once, though chance would repeat some. Other counts include many 1s.
    # Any other weights, such as a survey's, say nothing of how many rows were seen.
    is_tally = (n_rows == n_distinct) & (entropy.unweighted <= xp.log(n_rows) + _SPARE_NATS)
    has_singles = (abs(weights * sampled_share - 1) < 1e-4).sum() >= _SINGLE_SHARE * n_rows
    totals /= xp.where(is_tally | has_singles, 1, totals.sum() / n_rows)
    total = totals.sum()
    least = totals.min(where=is_real, initial=np.inf)
    ratios = totals / least
    # Among many rows, a factor common to all the counts is the whole table, copied.
    is_copied = (n_distinct > _FEW_ROWS) & (abs(ratios - ratios.round()) < 1e-3).all()
    is_copied &= ratios.max() < 1e4
    unit = xp.where(is_copied, least, xp.minimum(1, total / n_distinct))
    can_repeat = entropy.weighted <= xp.log(total / unit / sampled_share) + _SPARE_NATS
    is_coarse = can_repeat | ((n_distinct <= _FEW_ROWS) & xp.isfinite(entropy.weighted))

    typical = xp.exp(xp.log(xp.where(is_real, totals, 1)).sum() / n_distinct)
    is_spike = (totals > _SPIKE_RATIO * typical) & (totals >= _SPIKE_SHARE * total)
    is_evidence = is_real & (is_coarse | is_spike)
    unit = xp.where(is_coarse, unit, totals.mean(where=is_real & ~is_spike))
    counts = (totals / unit).round()
    holders = xp.where(is_evidence, xp.where(is_tally, counts, xp.minimum(counts, rows)), 0)
    return Repeats(first, totals / unit, is_evidence, xp.maximum(holders, is_real))


def one_row_each(repeats: Repeats, size: int) -> tuple[Array, Array]:
    """`size` indices and weights: a row for each observation, as far as there is room."""
    is_real = repeats.weights > 0
    extra = xp.cumsum(repeats.counts - is_real)
    spare = (size - is_real.sum()).astype(extra.dtype)
    extra = xp.minimum(extra * xp.minimum(1, spare / xp.maximum(extra[-1], 1)), spare)
    extra = xp.where(is_real, extra.astype(np.int32), 0)
    ends = xp.cumsum(is_real, dtype=np.int32) + running_max(extra)
    slots = xp.arange(size, dtype=np.int32)
    picked = count_below(ends, xp.minimum(slots, ends[-1] - 1), or_equal=True)
    shares = repeats.weights / xp.maximum(xp.diff(ends, prepend=np.int32(0)), 1)
    return picked, xp.where(slots < ends[-1], take(shares, picked), 0)
