"""The layer that boosting grows, in the forms in which it is stored and applied."""

import dataclasses

import jax
import numpy as np
from jax import Array

from jaxrfde._core.arrays import select
from jaxrfde._core.programs import array_module, pad_to
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.base import CubeDestructor
from jaxrfde._destructor.layers.rotation import PairRotations
from jaxrfde._destructor.layers.tree import LeafMaps, TreeDestructor, from_heap


@saved_as(
    "boosted_layer",
    feature="_feature",
    threshold="_threshold",
    left_prob="_left_prob",
    turn="_turn",
)
@pytree
class BoostedLayer(CubeDestructor):
    """A tree, as the heaps that `tree_destructor` takes, and then perhaps a rotation."""

    _feature: Array
    _threshold: Array
    _left_prob: Array
    _turn: PairRotations

    @property
    def depth(self) -> int:
        return self._feature.shape[-1].bit_length()

    def _like_a_row(self) -> Array:
        return self._turn._angle

    def _forward(self, x: Array) -> tuple[Array, Array]:
        return MappedLayer(self._tree().leaf_maps(), self._turn)._forward(x)

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        return self._tree()._inverse(self._turn._inverse(u)[0])

    def mapped(self, inverts: Array) -> "MappedLayer":
        tree = self._tree()
        return MappedLayer(select(inverts, tree.inverted(), tree).leaf_maps(), self._turn)

    def reversed(self) -> "BoostedLayer":
        """Of a NumPy stack: layers that undo it once their trees are inverted.

        They leave out its last rotation, which changes no uniform row's distribution.
        """
        back = jax.tree.map(lambda a: a[::-1], self)
        partner, angle = (np.roll(a, -1, 0) for a in (back._turn._partner, -back._turn._angle))
        angle[-1:] = 0
        return dataclasses.replace(back, _turn=PairRotations(partner, angle))  # pyright: ignore[reportArgumentType]

    def resized(self, d: int) -> "BoostedLayer":
        """Of a stack: with padding added or removed, to have d columns."""
        turn = jax.tree.map(lambda a: pad_to(a[:, :d], None, d), self._turn)
        return dataclasses.replace(self, _turn=turn)

    def _tree(self) -> TreeDestructor:
        return from_heap(self._feature, self._threshold, self._left_prob, len(self._turn._angle))


@pytree
class MappedLayer:
    maps: LeafMaps
    turn: PairRotations

    def _forward(self, x: Array) -> tuple[Array, Array]:
        u, log_det = self.maps.apply(x)
        return self.turn._forward(u)[0], log_det


def no_layers(count: int, depth: int, d: int, dtype: np.dtype) -> BoostedLayer:
    """Room for a stack of them."""
    zeros = lambda size, dtype: array_module().zeros((count, size), dtype)
    heaps = (zeros(2**depth - 1, kind) for kind in (np.int32, dtype, dtype))
    return BoostedLayer(*heaps, PairRotations(zeros(d, np.int32), zeros(d, dtype)))
