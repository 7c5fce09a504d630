"""The detector's trees. Each level cuts one feature, at one random share of every cell's width."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import add_at, count_below, take
from jaxrfde._core.pytree import pytree, saved_as

_DEPTH = 32
_COUNTED_DEPTHS = range(4, _DEPTH + 1, 4)


@saved_as("detector_cuts", "view columns shares")
@pytree
class LevelCuts:
    view: Array  # 0 for the plain columns, or 1 for the whitened ones
    columns: Array  # (depth,)
    shares: Array  # (depth,)

    def codes(self, places: Array) -> Array:
        """Each row's path, a bit for each level, from `(2, d, n)` places."""

        def level(carry: tuple[Array, Array], cut: tuple) -> tuple[tuple[Array, Array], None]:
            (value, code), (column, share, is_first, bit) = carry, cut
            value = jnp.where(is_first, places[self.view, column], value)
            right = value >= share
            value = jnp.where(right, (value - share) * (1 / (1 - share)), value * (1 / share))
            return (value, code | jnp.where(right, bit, 0)), None

        # One column's cuts don't depend on another's, so taking them together spares a buffer.
        order = jnp.argsort(self.columns)
        columns, bits = self.columns[order], np.uint32(2**31) >> order.astype(jnp.uint32)
        cuts = columns, self.shares[order], jnp.diff(columns, prepend=-1) > 0, bits
        start = jnp.zeros_like(places[0, 0]), jnp.zeros(places.shape[-1], jnp.uint32)
        return lax.scan(level, start, cuts)[0][1]


@saved_as("detector_tree", "cuts codes counts")
@pytree
class CountingTree:
    cuts: LevelCuts
    codes: Array  # (n,), of the training rows, sorted
    counts: Array  # (counted depths, n): the weight in each one's cell

    def crowding(self, codes: Array, left_out: Array, after: Array | None = None) -> Array:
        """The mean over depths of log(1 + the weight in a row's cell, less `left_out`)."""
        after = count_below(self.codes, codes) if after is None else after
        sides = jnp.maximum(after - 1, 0), jnp.minimum(after, len(self.codes) - 1)
        before_gap, after_gap = (take(self.codes, i) ^ codes for i in sides)
        # Any cell that holds a training row holds the one whose code starts most like the row's.
        nearest, gap = jnp.where(before_gap < after_gap, *sides), jnp.minimum(before_gap, after_gap)
        total = jnp.zeros_like(left_out)
        for depth, counts in zip(_COUNTED_DEPTHS, self.counts, strict=True):
            others = jnp.where(gap >> (_DEPTH - depth) == 0, take(counts, nearest) - left_out, 0)
            total += jnp.log(1 + jnp.maximum(others, 0))
        return total / len(_COUNTED_DEPTHS)


def random_cuts(key: Array, view: Array, odds: Array) -> LevelCuts:
    """`odds` is `(2, d)`: those of a cut on each feature."""
    draws = jax.random.uniform(key, (2, _DEPTH), jnp.float32).astype(odds.dtype)
    running = jnp.cumsum(odds[view])
    columns = (running[:-1, None] <= draws[0] * running[-1]).sum(0, dtype=jnp.int32)
    return LevelCuts(view, columns, 0.02 + 0.96 * draws[1])


def fit_tree(
    cuts: LevelCuts, places: Array, weights: Array, left_out: Array
) -> tuple[CountingTree, Array]:
    """Also returns the training rows' crowding, each without itself."""
    codes = cuts.codes(places)
    ordered = jnp.sort(codes)
    position = count_below(ordered, codes)
    in_order = add_at(jnp.zeros_like(weights), position, weights)
    gaps = jnp.pad(ordered[1:] ^ ordered[:-1], (1, 0))

    def counts_at(shift: Array) -> Array:
        cell = jnp.cumsum(gaps >> shift > 0, dtype=jnp.int32)
        return take(add_at(jnp.zeros_like(weights), cell, in_order), cell)

    counts = lax.map(counts_at, _DEPTH - np.array(_COUNTED_DEPTHS, np.uint32))
    tree = CountingTree(cuts, ordered, counts)
    return tree, tree.crowding(codes, left_out, position)
