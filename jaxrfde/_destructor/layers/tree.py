"""The tree destructor: equations 9 to 18 of the paper's appendix."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.arrays import select, take, unfused
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.pytree import pytree, saved_as, static
from jaxrfde._destructor.base import CubeDestructor


class NodeMaps(NamedTuple):
    """Each node's box [a, b], and its map x ↦ alpha · (x − a) + beta. All are `(nodes, d)`.

    The shift is kept relative to the box's corner, since a global one cancels in float32.
    """

    a: Array
    b: Array
    alpha: Array
    beta: Array


@saved_as("tree_destructor", "feature threshold left_prob left depth d")
@pytree
class TreeDestructor(CubeDestructor):
    """Maps each leaf's box linearly onto a box whose volume is the leaf's probability."""

    _feature: Array  # (nodes,)
    _threshold: Array
    _left_prob: Array  # NaN at the root marks a tree that is invalid
    _left: Array  # the left child, which the right one follows; or for a leaf, itself
    _depth: int = static()
    _d: int = static()

    def _like_a_row(self) -> Array:
        return jnp.zeros((*self._threshold.shape[:-1], self._d), self._threshold.dtype)

    def _forward(self, x: Array) -> tuple[Array, Array]:
        maps, leaf = node_maps(self), find_leaf(self, x)
        u = apply_maps(x, *unfused([take(side, leaf) for side in (maps.a, maps.alpha, maps.beta)]))
        return u, take(jnp.log(maps.alpha).sum(1) + 0 * self._left_prob[0], leaf)

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        """The inverse is a tree destructor too, with the roles of t and t_out exchanged."""
        nodes = jnp.arange(len(self._feature))
        a, b, alpha, beta = (side[nodes, self._feature] for side in node_maps(self))
        t_out = beta + alpha * (b - a) * self._left_prob
        left_prob = (self._threshold - a) / (b - a) + 0 * self._left_prob
        return dataclasses.replace(self, _threshold=t_out, _left_prob=left_prob)._forward(u)


def apply_maps(x: Array, a: Array, alpha: Array, beta: Array) -> Array:
    """Whatever the rounding, 1 stays 1, and nothing passes it."""
    u = alpha * (x - a) + beta
    return u + lax.stop_gradient(jnp.where((x == 1) | (u > 1), 1 - u, 0))


def node_maps(tree: TreeDestructor) -> NodeMaps:
    """Scans down the tree, accumulating (α̃, β̃). After k steps, the top k levels are final."""
    nodes = jnp.arange(len(tree._left), dtype=tree._left.dtype)
    left = jnp.where(tree._left == nodes, len(nodes), tree._left)
    parent = jnp.zeros_like(nodes).at[jnp.stack([left, left + 1])].set(nodes, mode="drop")
    is_left = (tree._left[parent] == nodes)[:, None]
    t, p = tree._threshold[parent, None], tree._left_prob[parent, None]
    has_parent = (nodes > 0) & (tree._left[parent] != parent)
    is_split = has_parent[:, None] & (tree._feature[parent, None] == jnp.arange(tree._d))

    def down(maps: NodeMaps, _: None) -> tuple[NodeMaps, None]:
        above = NodeMaps(*(take(side, parent) for side in maps))
        a, b = above.a, above.b
        to_t_out = (b - a) * p  # t_out − a, equation 9
        scale = jnp.where(is_left, to_t_out, (b - a) * (1 - p))
        scale /= jnp.where(is_split, jnp.where(is_left, t - a, b - t), 1)  # equations 12 and 14
        shift = jnp.where(is_left, 0, to_t_out)  # equations 13 and 15, at the child's corner
        child = NodeMaps(
            a=jnp.where(is_left, a, t),
            b=jnp.where(is_left, t, b),
            alpha=above.alpha * scale,  # equations 16 to 18: the child's map acts first
            beta=above.alpha * shift + above.beta,
        )
        return select(is_split, child, above), None

    zero = jnp.zeros(is_split.shape, t.dtype)
    return lax.scan(down, NodeMaps(zero, zero + 1, zero + 1, zero), length=tree._depth)[0]


def find_leaf(tree: TreeDestructor, x: Array) -> Array:
    threshold = jnp.where(tree._left == jnp.arange(len(tree._left)), jnp.inf, tree._threshold)
    rows = jnp.arange(len(x), dtype=jnp.int32)

    def down(_: Array, node: Array) -> Array:
        value = take(x, take(tree._feature, node), rows)
        return take(tree._left, node) + (value >= take(threshold, node))

    return lax.fori_loop(0, tree._depth, down, jnp.zeros(len(x), jnp.int32))


def _from_heap(feature: Array, threshold: Array, left_prob: Array, d: int) -> TreeDestructor:
    """Unchecked. Nodes past the end of the arrays, and below a leaf, are leaves."""
    depth = len(feature).bit_length()
    extra = (0, len(feature) + 1)
    feature = jnp.pad(feature.astype(jnp.int32), extra, constant_values=-1)
    nodes = jnp.arange(len(feature), dtype=jnp.int32)
    is_leaf = feature < 0
    extend = lambda heap: jnp.where(is_leaf, 0.5, jnp.pad(heap, extra))
    threshold, left_prob = extend(threshold), extend(left_prob)
    left = jnp.where(is_leaf, nodes, 2 * nodes + 1)
    return TreeDestructor(jnp.maximum(feature, 0), threshold, left_prob, left, depth, d)


@with_standard_promotion
def tree_destructor(
    feature: ArrayLike, threshold: ArrayLike, left_prob: ArrayLike, d: int
) -> TreeDestructor:
    """The destructor of a density tree on the unit cube.

    The three arrays are heaps of one length: the root is node 0, and node i has children 2i + 1
    and 2i + 2. Entries for leaves, and for nodes below them, are ignored.

    Args:
        feature: The column that each node splits, or -1 for a leaf.
        threshold: Rows with `x[feature] < threshold` go left. It lies inside the node's box.
        left_prob: The left child's share of the node's probability, between 0 and 1.
        d: The number of columns; static.
    """
    d = checks.static_int("d", d, 1)
    given = {"feature": feature, "threshold": threshold, "left_prob": left_prob}
    arrays = [checks.real_array(name, value) for name, value in given.items()]
    if arrays[0].ndim != 1 or any(a.shape != arrays[0].shape for a in arrays):
        got = ", ".join(str(a.shape) for a in arrays)
        rule = "feature, threshold and left_prob must be 1-D and of one length"
        raise ValueError(f"{rule}; got {got}")
    if not jnp.issubdtype(arrays[0].dtype, jnp.integer):
        raise TypeError(f"feature must hold integers; got dtype {arrays[0].dtype}")
    with checks.eagerly_unless_traced(arrays):
        tree, faults = _build(*arrays, d=d)
    if not checks.is_traced(faults):
        rules = [f"be -1 or below d = {d}", "lie strictly inside its node's box", "lie in (0, 1)"]
        for name, values, bad, rule in zip(given, arrays, np.asarray(faults), rules, strict=True):
            if bad.any():
                node = bad.argmax()
                raise ValueError(f"{name} must {rule}; node {node} has {values[node]}")
    return tree


@functools.partial(jax.jit, static_argnames="d")
def _build(
    feature: Array, threshold: Array, left_prob: Array, d: int
) -> tuple[TreeDestructor, Array]:
    nodes, dtype = jnp.arange(len(feature)), checks.working_dtype()
    feature, is_used = feature.astype(jnp.int32), nodes >= 0
    for _ in range(len(feature).bit_length()):
        is_used = (feature != -1) & ((nodes == 0) | is_used[(nodes - 1) // 2])
    used = jnp.where(is_used, feature, -1)
    tree = _from_heap(used, threshold.astype(dtype), left_prob.astype(dtype), d)
    a, b = (side[nodes, feature] for side in node_maps(tree)[:2])
    is_column, is_in_box = (feature >= 0) & (feature < d), (a < threshold) & (threshold < b)
    faults = is_used & ~jnp.stack([is_column, is_in_box, (left_prob > 0) & (left_prob < 1)])
    flagged = jnp.where(faults.any(), jnp.nan, tree._left_prob)
    return dataclasses.replace(tree, _left_prob=flagged), faults
