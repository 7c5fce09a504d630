"""The counts of a shallow tree: one for every cell."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrfde._core.arrays import take
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._forest.codes import Codes


class DenseNode(NamedTuple):
    total: Array
    slot: Array


@pytree
class Heap:
    """The count of every node. The root is at 1, and node i has children 2i and 2i + 1."""

    totals: Array
    tree: Array | None = None  # which one, if the arrays are those of all the trees

    def root(self) -> DenseNode:
        return DenseNode(take(self.totals, jnp.int32(1), self.tree), jnp.int32(1))

    def child(self, node: DenseNode, level: Array, right: Array) -> DenseNode:
        slot = 2 * node.slot + right
        return DenseNode(take(self.totals, slot, self.tree), slot)


@saved_as("dense_counts", "counts")
@pytree
class Dense:
    counts: Array  # (2^max_depth,)
    densities: Array | None = None  # of each cell in the cube, so that scoring is one look-up

    @property
    def capacity(self) -> int:
        return self.counts.shape[-1]

    def walker(self) -> Heap:
        levels = [self.counts]
        while len(levels[-1]) > 1:
            levels.append(levels[-1][::2] + levels[-1][1::2])
        return Heap(jnp.concatenate([levels[-1], *reversed(levels)]))


def leaf_index(codes: Codes, depth: int) -> Array:
    return (codes[0] >> (32 - depth)).astype(jnp.int32)


def leaf_codes(depth: int) -> Codes:
    return (jnp.arange(2**depth, dtype=jnp.uint32) << (32 - depth),)
