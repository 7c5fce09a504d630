"""Rows that occur more than once, or have a weight: are they copies, or evidence?

In fine data, chance doesn't repeat a whole row. The repeats came from a join or a bootstrap, and
are one observation, which must be held out whole. In coarse data, chance repeats rows all the time,
and each repeat is an observation of its own. docs/inputs.md gives the rule in words.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import add_at, count_below, scramble, take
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
        return jnp.where(self.is_evidence, jnp.maximum(self.weights.round(), 1), self.weights > 0)

    @property
    def own(self) -> Array:
        """The weight of one observation."""
        return jnp.where(self.is_evidence, jnp.minimum(self.weights, 1), self.weights)


def fingerprints(x: Array) -> Array:
    """A hash of each row."""
    bits = lax.bitcast_convert_type(jnp.where(x == 0, 0, x), jnp.uint32).reshape(len(x), -1)
    bits += np.arange(bits.shape[1], dtype=np.uint32) * np.uint32(0x9E3779B1)
    return scramble(bits).sum(1, dtype=jnp.uint32)


def merge_equal_rows(prints: Array, weights: Array) -> tuple[Array, Array]:
    """The index of the first row with each one's fingerprint, and on those, the total weight."""
    n, slot = len(prints), count_below(jnp.sort(prints), prints)
    rows = jnp.arange(n, dtype=jnp.int32)
    first = jnp.full(n, n - 1, jnp.int32).at[slot].min(jnp.where(weights > 0, rows, n - 1))
    first = take(first, slot)
    return first, add_at(jnp.zeros_like(weights), first, weights)


def weight_of_equals(chosen: Array, prints: Array, weights: Array) -> Array:
    """For each chosen fingerprint, the total weight of the rows that have it."""
    ordered = jnp.sort(chosen)
    slot = jnp.minimum(count_below(ordered, prints), len(chosen) - 1)
    found = jnp.where(take(ordered, slot) == prints, weights, 0)
    return take(
        add_at(jnp.zeros(len(chosen), weights.dtype), slot, found), count_below(ordered, chosen)
    )


def weigh_repeats(
    first: Array, weights: Array, totals: Array, entropy: Entropy, sampled_share: Array
) -> Repeats:
    """`first` and `totals` are from `merge_equal_rows`, of this share of a table's rows."""
    is_real, rows = totals > 0, add_at(jnp.zeros_like(totals), first, jnp.sign(weights))
    n_distinct, n_rows = is_real.sum(dtype=totals.dtype), rows.sum()
    # A tally lists each row once, though chance would repeat some. Other counts include many 1s.
    # Any other weights, such as a survey's, say nothing of how many rows were seen.
    is_tally = (n_rows == n_distinct) & (entropy.unweighted <= jnp.log(n_rows) + _SPARE_NATS)
    has_singles = (abs(weights * sampled_share - 1) < 1e-4).sum() >= _SINGLE_SHARE * n_rows
    totals /= jnp.where(is_tally | has_singles, 1, totals.sum() / n_rows)
    total = totals.sum()
    least = totals.min(where=is_real, initial=jnp.inf)
    ratios = totals / least
    # Among many rows, a factor common to all the counts is the whole table, copied.
    is_copied = (n_distinct > _FEW_ROWS) & (abs(ratios - ratios.round()) < 1e-3).all()
    is_copied &= ratios.max() < 1e4
    unit = jnp.where(is_copied, least, jnp.minimum(1, total / n_distinct))
    can_repeat = entropy.weighted <= jnp.log(total / unit / sampled_share) + _SPARE_NATS
    is_coarse = can_repeat | ((n_distinct <= _FEW_ROWS) & jnp.isfinite(entropy.weighted))

    typical = jnp.exp(jnp.log(jnp.where(is_real, totals, 1)).sum() / n_distinct)
    is_spike = (totals > _SPIKE_RATIO * typical) & (totals >= _SPIKE_SHARE * total)
    is_evidence = is_real & (is_coarse | is_spike)
    unit = jnp.where(is_coarse, unit, totals.mean(where=is_real & ~is_spike))
    counts = (totals / unit).round()
    holders = jnp.where(is_evidence, jnp.where(is_tally, counts, jnp.minimum(counts, rows)), 0)
    return Repeats(first, totals / unit, is_evidence, jnp.maximum(holders, is_real))


def one_row_each(repeats: Repeats, size: int) -> tuple[Array, Array]:
    """`size` indices and weights: a row for each observation, as far as there is room."""
    is_real = repeats.weights > 0
    extra = jnp.cumsum(repeats.counts - is_real)
    spare = (size - is_real.sum()).astype(extra.dtype)
    extra = jnp.minimum(extra * jnp.minimum(1, spare / jnp.maximum(extra[-1], 1)), spare)
    extra = jnp.where(is_real, extra.astype(jnp.int32), 0)
    ends = jnp.cumsum(is_real, dtype=jnp.int32) + lax.cummax(extra)
    slots = jnp.arange(size, dtype=jnp.int32)
    picked = count_below(ends, jnp.minimum(slots, ends[-1] - 1), or_equal=True)
    shares = repeats.weights / jnp.maximum(jnp.diff(ends, prepend=np.int32(0)), 1)
    return picked, jnp.where(slots < ends[-1], take(shares, picked), 0)
