"""The layer that boosting grows, in the forms in which it is stored and applied."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import take, unfused
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.base import CubeDestructor
from jaxrfde._destructor.layers.rotation import PairRotations
from jaxrfde._destructor.layers.tree import apply_maps


@saved_as("boosted_layer", "feature threshold left_prob turn")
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
        return self.mapped(False)._forward(x)

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        return self.mapped(True)._inverse(u)

    def mapped(self, inverts: Array | bool) -> "MappedLayer":
        """Scans down the tree for each leaf's box and its image, which `inverts` exchanges."""
        width, d, dtype = 2 ** (self.depth - 1), len(self._turn._angle), self._threshold.dtype

        def level(carry: tuple[Boxes, Array], k: Array) -> tuple[tuple[Boxes, Array], tuple]:
            (both, is_live), heaps = carry, (self._feature, self._threshold, self._left_prob)
            feature, t, p = (lax.dynamic_slice_in_dim(a, (1 << k) - 1, width) for a in heaps)
            is_live &= feature >= 0
            is_cut = is_live[:, None] & (feature[:, None] == jnp.arange(d))
            lo, span = (jnp.where(is_cut, a[:, :width], 0).sum(-1) for a in both)
            cuts = jnp.stack([t, lo[1] + span[1] * p])
            lefts = jnp.stack([t - lo[0], span[1] * p])
            children = jax.vmap(Boxes.split, (0, None, 0))(both, is_cut, lefts)
            below = children, is_live.repeat(2)[:width]
            return below, (jnp.maximum(feature, 0), jnp.where(inverts, cuts[1], cuts[0]))

        shape = 2, 2 * width, d
        top = Boxes(jnp.zeros(shape, dtype), jnp.ones(shape, dtype)), jnp.ones(width, bool)
        (both, _), (feature, cuts) = lax.scan(level, top, jnp.arange(self.depth, dtype=jnp.int32))
        corners, sizes = (jnp.where(inverts, a[::-1], a) for a in both)
        alpha = sizes[1] / sizes[0]
        maps = jnp.stack([corners[0], alpha, corners[1]], 1)
        return MappedLayer(feature, cuts, maps, jnp.log(alpha).sum(1), self._turn)


@pytree
class MappedLayer:
    """A layer with its maps worked out, which is most of the cost of applying it to a few rows."""

    feature: Array  # (depth, nodes of the widest level)
    threshold: Array
    maps: Array  # (leaves, 3, d): a, alpha and beta, as in `NodeMaps`
    log_det: Array
    turn: PairRotations

    def _forward(self, x: Array) -> tuple[Array, Array]:
        u, log_det = self.through_tree(x)
        return self.turn._forward(u)[0], log_det

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        """If its maps were worked out with `inverts`."""
        return self.through_tree(self.turn._inverse(u)[0])

    def through_tree(self, x: Array) -> tuple[Array, Array]:
        row_starts = jnp.arange(len(x), dtype=jnp.int32) * x.shape[1]

        def down(node: Array, level: tuple[Array, Array]) -> tuple[Array, None]:
            value = take(x.ravel(), row_starts + take(level[0], node))
            return 2 * node + (value >= take(level[1], node)), None

        leaf = lax.scan(down, jnp.zeros_like(row_starts), (self.feature, self.threshold))[0]
        a, alpha, beta = unfused(tuple(take(self.maps[:, i], leaf) for i in range(3)))
        return apply_maps(x, a, alpha, beta), take(self.log_det, leaf)


class Boxes(NamedTuple):
    """Those of one level's nodes, with room for the deepest level's."""

    corner: Array  # (leaves, d)
    size: Array

    def split(self, is_cut: Array, left_size: Array) -> "Boxes":
        """The children of the first half. A node that is not cut has its own box twice."""
        corner, size = self.corner[: len(is_cut), None], self.size[: len(is_cut), None]
        is_cut, left_size = is_cut[:, None], left_size[:, None, None]
        is_right = np.array([[False], [True]])
        corner = corner + jnp.where(is_cut & is_right, left_size, 0)
        size = jnp.where(is_cut, jnp.where(is_right, size - left_size, left_size), size)
        return Boxes(corner.reshape(self.size.shape), size.reshape(self.size.shape))


def no_layers(count: int, depth: int, d: int, dtype: np.dtype) -> BoostedLayer:
    """An empty stack, with room for `count` layers."""
    zeros = lambda size, dtype: jnp.zeros((count, size), dtype)
    heaps = (zeros(2**depth - 1, kind) for kind in (np.int32, dtype, dtype))
    return BoostedLayer(*heaps, _turn=PairRotations(zeros(d, np.int32), zeros(d, dtype)))
