"""A walk down one tree, a level at a time, and the smoothed estimator that it computes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrfde._core.arrays import unfused
from jaxrfde._core.pytree import pytree, static
from jaxrfde._forest import partition as cells
from jaxrfde._forest.codes import may_idle
from jaxrfde._forest.dense import Heap
from jaxrfde._forest.partition import Cell, Chooser, Cut, Partition
from jaxrfde._forest.steps import Steps, in_cube
from jaxrfde._forest.trie import Trie


class Place(NamedTuple):
    """A node of a tree for each row: its box, and where its count is kept."""

    cell: Cell
    node: Any  # a `DenseNode` or a `TrieNode`, whichever the tree's counts take


@pytree
class Tree:
    """A partition with its counts."""

    partition: Partition
    counts: Heap | Trie
    steps: Steps | None
    max_depth: int = static()

    def root(self, batch: tuple[int, ...] = ()) -> Place:
        node = jax.tree.map(lambda a: jnp.broadcast_to(a, batch), self.counts.root())
        return Place(cells.root(self.partition, self.max_depth, batch), node)

    def cut(self, place: Place) -> Cut:
        return cells.next_cut(self.partition, place.cell)

    def child(self, place: Place, level: Array, cut: Cut, right: Array) -> Place:
        cell = cells.child(self.partition, place.cell, level, cut, right)
        return Place(cell, self.counts.child(place.node, level, right))

    def volume_share(self, cut: Cut, right: Array, dtype: jnp.dtype) -> Array:
        """The part of its parent's volume that a child has."""
        if self.partition.cuts == "midpoint" and not may_idle(self.partition, self.max_depth):
            even = lambda: jnp.full(cut.at.shape, 0.5, dtype)  # and then XLA drops the boxes
        else:
            even = lambda: share(None)

        def share(steps: Steps | None) -> Array:
            lo, at, hi = (in_cube(steps, cut.column, p, dtype) for p in (cut.lo, cut.at, cut.hi))
            return jnp.where(right, hi - at, at - lo) / (hi - lo)

        if self.steps is None:
            return even()
        return lax.cond(self.steps.is_stepped.any(), lambda: share(self.steps), even)

    def mass_share(
        self, place: Place, count: ArrayLike, cut: Cut, right: Array, smoothing: Array
    ) -> Array:
        """The part of its parent's mass that a child with this count has."""
        prior = 2 * smoothing * self.volume_share(cut, right, smoothing.dtype)
        total = place.node.total.astype(prior.dtype) + 2 * smoothing
        return (jnp.asarray(count, prior.dtype) + prior) / jnp.where(total > 0, total, 1)

    def step(
        self, place: Place, level: Array, choose: Chooser, smoothing: Array, left_out: ArrayLike
    ) -> tuple[Place, Array]:
        """Goes down a level. Returns the child, and its density over its parent's."""
        cut, dtype = unfused(self.cut(place)), smoothing.dtype
        right = unfused(choose(level, cut))
        child = self.child(place, level, cut, right)
        node, volume = unfused((child.node, self.volume_share(cut, right, dtype)))
        rest = lambda node: jnp.maximum(node.total - left_out, 0).astype(dtype)
        ratio = density_ratio(rest(node), rest(place.node), volume, smoothing)
        return Place(child.cell, node), ratio

    def log_density(
        self, choose: Chooser, n: int, depth: Array, smoothing: Array, left_out: ArrayLike = 0
    ) -> Array:
        """In the cube, of the n leaves that `choose` leads to, less `left_out` of their counts."""

        def step(level: Array, carry: tuple[Place, Array]) -> tuple[Place, Array]:
            place, ratio = self.step(carry[0], level, choose, smoothing, left_out)
            return place, carry[1] + jnp.log(ratio)

        return lax.fori_loop(0, depth, step, (self.root((n,)), jnp.zeros(n, smoothing.dtype)))[1]


def density_ratio(count: Array, parent: Array, volume_share: ArrayLike, smoothing: Array) -> Array:
    """A child's share of mass, (count + 2s · volume share) / (parent + 2s), over that of volume."""
    total = parent + 2 * smoothing
    return (count / volume_share + 2 * smoothing) / jnp.where(total > 0, total, 1)
