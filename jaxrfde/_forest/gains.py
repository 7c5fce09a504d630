"""A deep tree's smoothed density, without a walk down the tree.

Multiplying out the children's shares, a node with count c in a tree of n rows has the density

    (c + 2s) / (n + 2s) · Π (cₗ / vₗ + 2s) / (cₗ + 2s),

where the path's child at level l has the count cₗ and the share of volume vₗ. The log of the
product is the node's gain. An empty node adds nothing to it, and the gain of each fork is stored,
so a row needs only the stem from the last fork to the deepest occupied node on its path.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._core.arrays import take, unfused
from jaxrfde._core.blocks import map_rows
from jaxrfde._forest import partition as cells
from jaxrfde._forest.codes import Codes, bit_at, halvings, may_idle
from jaxrfde._forest.partition import WALK_BLOCK, Cell
from jaxrfde._forest.trie import Stem, Trie
from jaxrfde._forest.walk import Tree


def fork_gains(tree: Tree, trie: Trie, smoothing: Array) -> Array:
    general = lambda: _summed_stems(tree, trie, smoothing)
    if not _always_halves(tree):
        return general()
    levels = lambda: jnp.maximum(trie.fork_levels()[: len(trie.forks)], 0).astype(smoothing.dtype)
    return lax.cond(smoothing == 0, lambda: levels() * math.log(2), general)


def log_density(tree: Tree, trie: Trie, codes: Codes, depth: Array, smoothing: Array) -> Array:
    """In the cube, of the rows with these codes."""
    general = lambda: _by_stems(tree, trie, codes, depth, smoothing)
    if not _always_halves(tree):
        return general()

    def as_in_the_paper() -> Array:
        count = trie.count_of(codes).astype(smoothing.dtype)
        total = trie.root().total.astype(smoothing.dtype)
        return jnp.log(count / jnp.where(total > 0, total, 1)) + tree.max_depth * math.log(2)

    return lax.cond((smoothing == 0) & (depth == tree.max_depth), as_in_the_paper, general)


def _always_halves(tree: Tree) -> bool:
    """If so, then without smoothing every level gains log 2."""
    is_even = tree.partition.cuts == "midpoint" and tree.steps is None
    return is_even and not may_idle(tree.partition, tree.max_depth)


def _summed_stems(tree: Tree, trie: Trie, smoothing: Array) -> Array:
    """Sums the stems above each fork, doubling at each step how many are summed."""
    stems = unfused(trie.stems())
    last_stems = _stem_gain(tree, trie.codes, stems, smoothing), stems.fork

    def double(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        gains, above = carry
        look = lambda values, none: jnp.where(above < 0, none, take(values, jnp.maximum(above, 0)))
        return gains + look(gains, 0), look(above, -1)

    gains = lax.fori_loop(0, (tree.max_depth - 1).bit_length(), double, last_stems)[0]
    return gains[: len(trie.forks)]


def _by_stems(tree: Tree, trie: Trie, codes: Codes, depth: Array, smoothing: Array) -> Array:
    assert trie.gains is not None
    stem = trie.deepest_occupied(codes, depth)
    above = jnp.where(stem.fork < 0, 0, take(trie.gains, jnp.maximum(stem.fork, 0)))
    stem, above = unfused((stem, above))
    count = jnp.where(stem.stop == depth, stem.total, 0).astype(smoothing.dtype)
    total = trie.root().total.astype(smoothing.dtype) + 2 * smoothing
    share = jnp.log(count + 2 * smoothing) - jnp.log(jnp.where(total > 0, total, 1))
    return share + above + _stem_gain(tree, codes, stem, smoothing)


def _stem_gain(tree: Tree, codes: Codes, stem: Stem, smoothing: Array) -> Array:
    dtype, partition = smoothing.dtype, tree.partition
    count = stem.total.astype(dtype)
    # The share of a child's mass that comes from its rows, and not from the smoothing.
    rows_share = count / jnp.where(count > 0, count + 2 * smoothing, 1)

    def by_levels(rows: tuple[Codes, Array, Array, Array]) -> Array:
        codes, start, stop, rows_share = rows

        def step(level: Array, carry: tuple[Cell, Array]) -> tuple[Cell, Array]:
            cut, right = unfused(cells.next_cut(partition, carry[0])), bit_at(codes, level)
            volume = unfused(tree.volume_share(cut, right, dtype))
            is_on_stem = (start <= level) & (level < stop)
            gain = jnp.where(is_on_stem, jnp.log(1 + rows_share * (1 / volume - 1)), 0)
            return cells.child(partition, carry[0], level, cut, right), carry[1] + gain

        top = cells.root(partition, tree.max_depth, start.shape), jnp.zeros_like(rows_share)
        return lax.fori_loop(0, stop.max(), step, top)[1]

    def by_halves(rows: tuple[Codes, Array, Array, Array]) -> Array:
        return halvings(partition, *rows[:3], tree.max_depth) * jnp.log(1 + rows[3])

    rows = codes, stem.start, stem.stop, rows_share
    uneven = lambda: map_rows(by_levels, rows, WALK_BLOCK)
    if partition.cuts == "random" or tree.max_depth > 32:
        return uneven()
    even = lambda: map_rows(by_halves, rows, 2**16)
    return even() if tree.steps is None else lax.cond(tree.steps.is_stepped.any(), uneven, even)
