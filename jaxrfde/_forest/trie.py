"""A deep tree's sorted cells, seen as a tree.

A node is a run of consecutive cells. Cells g and g + 1 part at exactly one node, which is fork g.
Between one fork and the next lies a stem: levels at which all of a node's rows go the same way.
A fork's left child is kept in the slot of its last cell, and its right child in the slot of its
first, so they never collide and need no pointers (Karras, 2012).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._core.arrays import count_below, select, take, unfused
from jaxrfde._core.pytree import pytree
from jaxrfde._forest.codes import Codes, bit_at, first_below, last_below, shared_levels
from jaxrfde._forest.sparse import Sparse


class TrieNode(NamedTuple):
    total: Array
    first: Array
    last: Array
    fork: Array  # the next one below; or for a single cell, that cell


class Stem(NamedTuple):
    """The levels from a fork down to a node, all of which have the node's count."""

    fork: Array  # -1 if there is none above the node
    start: Array  # the fork's level, or 0
    stop: Array  # the node's level
    total: Array


@pytree
class Trie:
    codes: Codes
    size: Array  # (1,): the number of occupied cells
    forks: Array  # (capacity - 1,): the `fork` of the node in each slot
    running: Array | None  # (capacity + 1,): the count before each cell, if counts are integers
    weights: tuple[Array, Array] | None  # or else the count of each cell, and of each slot's node
    gains: Array | None = None  # (capacity - 1,), of each fork; see gains.py
    tree: Array | None = None  # which one each row reads, if the arrays are those of all the trees

    @property
    def counts(self) -> Array:
        return jnp.diff(self.running) if self.weights is None else self.weights[0]  # pyright: ignore[reportArgumentType]

    @property
    def capacity(self) -> int:
        return self.codes[0].shape[-1]

    def walker(self) -> "Trie":
        return self

    def root(self) -> TrieNode:
        zero = jnp.int32(0)
        last = jnp.maximum(self._read(self.size, zero) - 1, 0)
        return TrieNode(self._total(zero, last, zero), zero, last, self._read(self.forks, zero))

    def child(self, node: TrieNode, level: Array, right: Array) -> TrieNode:
        sides = node.fork, jnp.minimum(node.fork + 1, node.last)
        before, after = (bit_at(unfused(self._code(cell)), level) for cell in sides)
        forks_here, slot = before != after, node.fork + right
        first = jnp.where(forks_here & right, slot, node.first)
        last = jnp.where(forks_here & ~right, slot, node.last)
        total = jnp.where(before == right, node.total, 0)
        total = jnp.where(forks_here & (node.total > 0), self._total(first, last, slot), total)
        fork = jnp.where(forks_here, self._read(self.forks, slot), node.fork)
        return TrieNode(total, first, last, jnp.where(first == last, first, fork))

    def deepest_occupied(self, codes: Codes, depth: Array) -> Stem:
        """On each code's path, down to `depth`.

        The node begins or ends where the code would be inserted, and a search finds its other end.
        """
        codes, size = first_below(codes, depth), self.size[0]
        at = jnp.minimum(count_below(self.codes, codes), size)
        before, after = unfused((self._shared(at - 1, codes), self._shared(at, codes)))
        level, begins = jnp.clip(jnp.maximum(before, after), 0, depth), after > before
        other = self._other_end(codes, level, begins)
        first, stop = jnp.minimum(at, other), jnp.maximum(at, other)
        # The fork above is the deeper of those at the node's two ends.
        near, far = jnp.minimum(before, after), self._shared(other - ~begins, codes)
        fork = jnp.where(far > near, other, at) - 1
        slot = jnp.where(fork < first, first, stop - 1)
        return self._stem(fork, jnp.maximum(near, far), level, (first, stop - 1, slot))

    def count_of(self, codes: Codes) -> Array:
        """That of each code's own cell."""
        at = count_below(self.codes, codes)
        is_occupied = self._shared(at, codes) == 32 * len(codes)
        return jnp.where(is_occupied, self._total(at, at, at), 0)

    def fork_levels(self) -> Array:
        """-1 for padding."""
        following = tuple(jnp.pad(word[1:], (0, 1)) for word in self.codes)
        is_fork = jnp.arange(1, self.capacity + 1, dtype=jnp.int32) < self.size[0]
        return jnp.where(is_fork, shared_levels(self.codes, following), -1)

    def stems(self) -> Stem:
        """The one that leads to each fork."""
        levels, first, last = self._fork_runs()
        before, after = (_level(levels, end) for end in (first - 1, last))
        fork, slot = jnp.where(after > before, last, first - 1), _slot(levels, first, last)
        return self._stem(fork, jnp.maximum(before, after), levels, (first, last, slot))

    def _stem(self, fork: Array, start: Array, stop: Array, run: tuple[Array, ...]) -> Stem:
        fork = jnp.where((start < 0) | (stop < 0), -1, fork)
        return Stem(fork, jnp.clip(start, 0, stop), stop, self._total(*run))

    def _fork_runs(self) -> tuple[Array, Array, Array]:
        """Each fork's level, which is -1 for padding, and its first and last cell."""
        cells, levels = jnp.arange(self.capacity, dtype=jnp.int32), self.fork_levels()
        earlier = jnp.pad(levels[:-1], (1, 0), constant_values=-1)
        # Each slot's node stretches away from the shallower of the two forks beside its cell.
        begins = levels > earlier
        ends = self._other_end(self.codes, jnp.minimum(levels, earlier) + 1, begins) - begins
        last = jnp.maximum(cells + 1, jnp.pad(ends[1:], (0, 1)))
        return levels, jnp.minimum(cells, ends), jnp.minimum(last, len(cells) - 1)

    def _other_end(self, codes: Codes, level: Array, begins: Array) -> Array:
        """Of the node at a level: one past its last cell if `begins`, and otherwise its first."""
        bound = select(begins, last_below(codes, level), first_below(codes, level))
        return jnp.minimum(count_below(self.codes, bound, or_equal=begins), self.size[0])

    def _shared(self, cell: Array, codes: Codes) -> Array:
        """The levels that a cell shares with a code; -1 past either end."""
        is_cell = (cell >= 0) & (cell < self.size[0])
        return jnp.where(is_cell, shared_levels(self._code(cell), codes), -1)

    def _code(self, cell: Array) -> Codes:
        return tuple(self._read(word, cell) for word in self.codes)

    def _total(self, first: Array, last: Array, slot: Array) -> Array:
        if self.weights is None:
            return self._read(self.running, last + 1) - self._read(self.running, first)
        cells, nodes = self.weights
        return jnp.where(first == last, self._read(cells, first), self._read(nodes, slot))

    def _read(self, table: Array | None, index: Array) -> Array:
        assert table is not None
        return take(table, jnp.clip(index, 0, table.shape[-1] - 1), self.tree)


def make_trie(table: Sparse) -> Trie:
    counts = table.counts
    size, n_forks = (counts > 0).sum(dtype=jnp.int32)[None], max(len(counts) - 1, 1)
    levels, first, last = Trie(table.codes, size, counts, None, None)._fork_runs()
    slot = jnp.where(levels < 0, n_forks, _slot(levels, first, last))
    place = lambda values: jnp.zeros(n_forks, values.dtype).at[slot].set(values, mode="drop")
    forks = place(jnp.arange(len(counts), dtype=jnp.int32))
    if jnp.issubdtype(counts.dtype, jnp.integer):
        running = jnp.pad(jnp.cumsum(counts, dtype=counts.dtype), (1, 0))
        return Trie(table.codes, size, forks, running, None)
    return Trie(table.codes, size, forks, None, (counts, place(_run_sums(counts, first, last + 1))))


def _level(levels: Array, fork: Array) -> Array:
    return jnp.where(fork < 0, -1, take(levels, jnp.maximum(fork, 0)))


def _slot(levels: Array, first: Array, last: Array) -> Array:
    return jnp.where(_level(levels, last) > _level(levels, first - 1), last, first)


def _run_sums(counts: Array, start: Array, stop: Array) -> Array:
    """Adds whole windows: a difference of running sums would lose a light run beside heavy ones."""

    def add_window(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        windows, position, sums = carry
        width = (1 << k).astype(jnp.int32)
        wanted = (stop - start) & width
        sums += jnp.where(wanted > 0, take(windows, jnp.minimum(position, len(counts) - 1)), 0)
        return windows + jnp.roll(windows, -width), position + wanted, sums

    init = counts, start, jnp.zeros_like(counts)
    return lax.fori_loop(0, len(counts).bit_length(), add_window, init)[2]
