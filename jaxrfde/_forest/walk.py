"""One row's walk down one tree, and the smoothed estimator that it computes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrfde import _partition
from jaxrfde._forest.dense import Heap
from jaxrfde._forest.sparse import Trie
from jaxrfde._forest.steps import Steps, in_cube
from jaxrfde._partition import GRID_BITS, Cell, Cut, Partition
from jaxrfde._pytree import pytree, static, take


class Place(NamedTuple):
    """A node of a tree: its box, and where its count is kept."""

    cell: Cell
    node: Any


# Given the level and the cut, whether to go right.
Chooser = Callable[[Array, Cut], Array]


@pytree
class Tree:
    """A partition with its counts."""

    partition: Partition
    counts: Heap | Trie
    steps: Steps | None
    max_depth: int = static()

    def root(self) -> Place:
        return Place(_partition.root(self.partition), self.counts.root())

    def cut(self, place: Place) -> Cut:
        return _partition.next_cut(self.partition, place.cell)

    def child(self, place: Place, level: Array, cut: Cut, right: Array) -> Place:
        cell = _partition.child(self.partition, place.cell, cut, right)
        return Place(cell, self.counts.child(place.node, level, right))

    def volume_share(self, cut: Cut, right: Array, dtype: Any) -> Array:
        """The part of its parent's volume that a child has."""
        if self.steps is None and self.partition.cuts == "midpoint" and self.max_depth <= GRID_BITS:
            return jnp.full((), 0.5, dtype)  # and then XLA drops the boxes altogether
        lo, at, hi = (in_cube(self.steps, cut.column, p, dtype) for p in (cut.lo, cut.at, cut.hi))
        return jnp.where(right, hi - at, at - lo) / (hi - lo)

    def mass_share(
        self, place: Place, count: Any, cut: Cut, right: Array, smoothing: Array
    ) -> Array:
        """The part of its parent's mass that a child with this count has."""
        prior = 2 * smoothing * self.volume_share(cut, right, smoothing.dtype)
        total = place.node.total.astype(prior.dtype) + 2 * smoothing
        return (jnp.asarray(count, prior.dtype) + prior) / jnp.where(total > 0, total, 1)

    def step(
        self, place: Place, level: Array, choose: Chooser, smoothing: Array, left_out: Any = 0
    ) -> tuple[Place, Array]:
        """Goes down a level. Returns the child, and its density over its parent's."""
        cut = self.cut(place)
        right = choose(level, cut)
        child = self.child(place, level, cut, right)
        dtype = smoothing.dtype
        count, parent = (
            jnp.maximum(p.node.total - left_out, 0).astype(dtype) for p in (child, place)
        )
        return child, density_ratio(count, parent, self.volume_share(cut, right, dtype), smoothing)

    def log_density(
        self, choose: Chooser, depth: Array, smoothing: Array, left_out: Any = 0
    ) -> Array:
        """In the cube, of the leaf that `choose` leads to, less `left_out` of the leaf's count."""

        def step(level: Array, carry: tuple[Place, Array]) -> tuple[Place, Array]:
            place, ratio = self.step(carry[0], level, choose, smoothing, left_out)
            return place, carry[1] + jnp.log(ratio)

        return lax.fori_loop(0, depth, step, (self.root(), jnp.zeros_like(smoothing)))[1]


def density_ratio(count: Array, parent: Array, volume_share: Any, smoothing: Array) -> Array:
    """A child's share of mass, (count + 2s · volume share) / (parent + 2s), over that of volume."""
    total = parent + 2 * smoothing
    return (count / volume_share + 2 * smoothing) / jnp.where(total > 0, total, 1)


def towards(point: Array) -> Chooser:
    return lambda _, cut: take(point, cut.column) >= cut.at
