"""The counts of a deep tree: the occupied cells alone, sorted by code.

A node is a run of consecutive cells. Only the nodes at which a run forks need to be stored, and
there are fewer of those than cells. A fork's left child goes in the slot of its last cell, and its
right child in the slot of its first, so they never collide and need no pointers.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._forest.codes import bit_at, prefix_mask
from jaxrfde._pytree import add_at, pytree, take

_PADDING = np.uint32(2**32 - 1)


class SparseNode(NamedTuple):
    total: Array
    first: Array
    last: Array
    fork: Array  # the last cell on the left of the next fork


@pytree
class Sparse:
    codes: Array  # (words, capacity); padding sorts last
    counts: Array  # (capacity,); 0 for padding
    forks: Array  # (capacity,): for the node in each slot, its `fork`. Filled by `with_forks`
    totals: Array  # (capacity,): and its count

    def walker(self) -> "Trie":
        last = jnp.maximum((self.counts > 0).sum(dtype=jnp.int32) - 1, 0)
        return Trie(list(self.codes), self.counts, self.forks, self.totals, last[None])

    def count_of(self, codes: Array) -> Array:
        """The counts of the leaves with these `(words, n)` codes. Needs no forks."""
        i = jnp.minimum(_search(self.codes, codes), len(self.counts) - 1)
        found = jnp.stack([take(word, i) for word in self.codes])
        return jnp.where((found == codes).all(0), take(self.counts, i), 0)


@pytree
class Trie:
    """A sparse table, seen as a tree."""

    words: list[Array]
    counts: Array
    forks: Array
    totals: Array
    last: Array  # (1,): the last occupied cell
    tree: Array | None = None  # which one, if the arrays are those of all the trees

    def root(self) -> SparseNode:
        zero = jnp.int32(0)
        last = take(self.last, zero, self.tree)
        return SparseNode(
            self._total(zero, last == 0), zero, last, take(self.forks, zero, self.tree)
        )

    def child(self, node: SparseNode, level: Array, right: Array) -> SparseNode:
        before, after = (
            bit_at([take(word, i, self.tree) for word in self.words], level)
            for i in (node.fork, jnp.minimum(node.fork + 1, node.last))
        )
        forks_here, slot = before != after, node.fork + right
        first = jnp.where(forks_here & right, slot, node.first)
        last = jnp.where(forks_here & ~right, slot, node.last)
        slot, is_cell = jnp.where(forks_here, slot, first), first == last
        total = jnp.where(before == right, node.total, 0)
        total = jnp.where(forks_here & (node.total > 0), self._total(slot, is_cell), total)
        fork = jnp.where(forks_here, take(self.forks, slot, self.tree), node.fork)
        return SparseNode(total, first, last, jnp.where(is_cell, first, fork))

    def _total(self, slot: Array, is_cell: Array) -> Array:
        return jnp.where(
            is_cell, take(self.counts, slot, self.tree), take(self.totals, slot, self.tree)
        )


def tabulate(codes: Array, weights: Array | None, capacity: int) -> tuple[Sparse, Array]:
    """Counts rows by their `(words, n)` codes. Also returns whether the cells fit."""
    if weights is not None:
        codes = jnp.where(weights > 0, codes, _PADDING)
    # XLA sorts one array several times faster than two, so weights find their cells afterwards.
    ordered = jnp.stack(lax.sort(tuple(codes), num_keys=len(codes)))
    is_new = jnp.pad((ordered[:, 1:] != ordered[:, :-1]).any(0), (1, 0))
    slot = jnp.cumsum(is_new, dtype=jnp.int32)
    empty = jnp.full(capacity, _PADDING)
    cells = jnp.stack([empty.at[slot].set(word, mode="drop") for word in ordered])
    if weights is None:
        counts = jnp.zeros(capacity, jnp.int32).at[slot].add(1, mode="drop")
        fits = slot[-1] < capacity
    else:
        slot = _search(cells, codes)
        counts = _sum_by_slot(jnp.minimum(slot, capacity - 1), weights, capacity)
        fits = ((slot < capacity) | (weights == 0)).all()
    return Sparse(cells, counts, jnp.zeros(capacity, jnp.int32), jnp.zeros_like(counts)), fits


def with_forks(table: Sparse) -> Sparse:
    """Fills `forks` and `totals`. Each pair of neighbouring cells parts at exactly one fork."""
    codes, capacity = table.codes, len(table.counts)
    fork = jnp.arange(capacity, dtype=jnp.int32)
    size = (table.counts > 0).sum(dtype=jnp.int32)
    shared = lax.clz(codes ^ jnp.roll(codes, -1, axis=1)).astype(jnp.int32)
    level = shared[0] if len(codes) == 1 else shared[0] + jnp.where(shared[0] == 32, shared[1], 0)
    level = jnp.where(fork + 1 < size, level, -1)
    mask = prefix_mask(level, len(codes))
    first = _search(codes, codes & mask)
    last = jnp.minimum(_search(codes, codes | ~mask, after=True), size) - 1
    # A node's parent is the deeper of the forks at its two ends. The root takes slot 0.
    beside = jnp.pad(level, (1, 0), constant_values=-1)
    is_left = take(beside, last + 1) > take(beside, first)
    slot = jnp.where(level < 0, capacity, jnp.where(is_left, last, first))
    totals = _run_sums(table.counts, first, last + 1)
    place = lambda values: jnp.zeros_like(values).at[slot].set(values, mode="drop")
    return Sparse(codes, table.counts, place(fork), place(totals))


def _search(cells: Array, codes: Array, *, after: bool = False) -> Array:
    """How many cells sort before each code; with `after`, how many don't sort after it."""
    capacity, words = cells.shape[1], list(cells)

    def halve(i: Array, position: Array) -> Array:
        probe = position + (1 << (capacity.bit_length() - 1) >> i).astype(jnp.int32)
        is_before = jnp.asarray(after)
        for word, code in zip(words[::-1], codes[::-1], strict=True):
            value = take(word, jnp.minimum(probe, capacity) - 1)
            is_before = (value < code) | ((value == code) & is_before)
        return jnp.where(is_before & (probe <= capacity), probe, position)

    return lax.fori_loop(0, capacity.bit_length(), halve, jnp.zeros(codes.shape[1], jnp.int32))


def _sum_by_slot(slot: Array, weights: Array, capacity: int) -> Array:
    zeros = jnp.zeros(capacity, weights.dtype)
    sums = add_at(zeros, slot, weights)
    if weights.dtype != jnp.float32:
        return sums
    # A long float32 sum drifts, so take it as a guess at the mean, and sum what that leaves out.
    rows = add_at(zeros.astype(jnp.int32), slot, (weights > 0).astype(jnp.int32))
    mean = sums / jnp.maximum(rows, 1)
    rest = add_at(zeros, slot, jnp.where(weights > 0, weights - take(mean, slot), 0))
    # Divided first, or XLA would fold the addition into the scatter, and drift again.
    return jnp.where(rows > 256, (mean + rest / jnp.maximum(rows, 1)) * rows, sums)


def _run_sums(counts: Array, start: Array, stop: Array) -> Array:
    if jnp.issubdtype(counts.dtype, jnp.integer):
        running = jnp.pad(jnp.cumsum(counts, dtype=counts.dtype), (1, 0))
        return take(running, stop) - take(running, start)

    # A difference of running sums would lose a light run beside heavy ones, so add whole windows.
    def add_window(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        windows, position, sums = carry
        width = (1 << k).astype(jnp.int32)
        wanted = (stop - start) & width
        sums += jnp.where(wanted > 0, take(windows, jnp.minimum(position, len(counts) - 1)), 0)
        return windows + jnp.roll(windows, -width), position + wanted, sums

    init = counts, start, jnp.zeros_like(counts)
    return lax.fori_loop(0, len(counts).bit_length(), add_window, init)[2]
