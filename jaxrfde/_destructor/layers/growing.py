"""Grows the trees of the paper's experiment: a random one, and a greedy density tree."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrfde._core.arrays import add_at
from jaxrfde._destructor.layers.tree import TreeDestructor, find_leaf, node_maps

_TRIES = 16
_MAX_DEPTH = 32


def grow_random_tree(
    key: Array, u: Array, weights: Array, leaves: int, min_leaf_share: Array
) -> TreeDestructor:
    """Splits a random row's leaf on a random column, uniformly over the range of the leaf's rows.

    A split that would leave less than `min_leaf_share` of the weight on a side is drawn again.
    """
    w = weights.astype(u.dtype)
    running = jnp.cumsum(w)

    def split(k: Array, carry: tuple[TreeDestructor, Array]) -> tuple[TreeDestructor, Array]:
        tree, leaf = carry
        draws = jax.random.uniform(jax.random.fold_in(key, k), (3, _TRIES), u.dtype)
        which_row, which_column, where = draws
        node = leaf[(running[:, None] <= which_row * running[-1]).sum(0)]
        feature = (which_column * u.shape[1]).astype(jnp.int32)
        values, is_in = u.T[feature], (leaf == node[:, None]) & (w > 0)
        lo, hi = jnp.where(is_in, values, 1).min(1), jnp.where(is_in, values, 0).max(1)
        threshold = lo + where * (hi - lo)
        is_right = values >= threshold[:, None]
        smaller = jnp.minimum(*((w * (is_in & side)).sum(1) for side in (is_right, ~is_right)))
        is_good = (smaller > 0) & (smaller >= min_leaf_share * running[-1]) & (threshold < hi)
        i = is_good.argmax()
        parent, left = jnp.where(is_good[i], node[i], 2 * leaves), (2 * k + 1).astype(jnp.int32)
        tree = _split(tree, parent, feature[i], threshold[i], left)
        return tree, jnp.where(leaf == parent, left + is_right[i], leaf)

    init = _bare_root(u, leaves, leaves - 1), jnp.zeros(len(u), jnp.int32)
    return _weigh(lax.fori_loop(0, leaves - 1, split, init)[0], u, w, 1e-6)


def grow_density_tree(
    u: Array, weights: Array, max_leaves: int, min_leaf_rows: Array, uniform_weight: Array
) -> TreeDestructor:
    """Splits every leaf where nL²/VL + nR²/VR is largest, midway between two of its rows."""
    w, rows = weights.astype(u.dtype), jnp.arange(len(u))
    leaves = min(max_leaves, len(u))
    size = 2 * leaves - 1

    def best_in_column(x: Array, leaf: Array, a: Array, b: Array) -> tuple[Array, Array]:
        leaf, x, weight = lax.sort((jnp.where(w > 0, leaf, size), x, w), num_keys=2)
        totals = jnp.zeros(size + 1, w.dtype).at[leaf].add(weight)
        left = jnp.cumsum(weight) - (jnp.cumsum(totals) - totals)[leaf]
        right, following = totals[leaf] - left, jnp.roll(x, -1)
        t, lo, hi = (x + following) / 2, a[leaf], b[leaf]
        is_allowed = (jnp.roll(leaf, -1) == leaf) & (x < t) & (t < hi)
        is_allowed &= jnp.minimum(left, right) >= min_leaf_rows
        gain = jnp.where(is_allowed, (left**2 / (t - lo) + right**2 / (hi - t)) * (hi - lo), 0)
        best = jnp.zeros(size, w.dtype).at[leaf].max(gain, mode="drop")
        at = jnp.zeros(size, rows.dtype).at[leaf].max(rows * (gain == best[leaf]), mode="drop")
        return best, t[at]

    def level(carry: tuple) -> tuple[TreeDestructor, Array, Array, Array]:
        tree, used, depth, _ = carry
        maps, nodes = node_maps(tree), jnp.arange(size)
        gain, t = jax.vmap(best_in_column, (1, None, 1, 1))(u, find_leaf(tree, u), maps.a, maps.b)
        feature, wanted = gain.argmax(0).astype(jnp.int32), gain.max(0) > 0
        left = used + 2 * (jnp.cumsum(wanted, dtype=jnp.int32) - 1)
        splits = wanted & (left + 1 < size)
        tree = _split(tree, jnp.where(splits, nodes, size), feature, t[feature, nodes], left)
        return tree, used + 2 * splits.sum(dtype=jnp.int32), depth + 1, splits.any()

    root = _bare_root(u, leaves, min(leaves - 1, _MAX_DEPTH))
    # The tree, the nodes and levels that it uses, and whether its last level split any leaf.
    init = root, jnp.int32(1), jnp.int32(0), jnp.asarray(True)
    tree = lax.while_loop(lambda carry: carry[3] & (carry[2] < root._depth), level, init)[0]
    return _weigh(tree, u, w, uniform_weight)


def _bare_root(u: Array, leaves: int, depth: int) -> TreeDestructor:
    nodes = jnp.arange(2 * leaves - 1, dtype=jnp.int32)
    half = jnp.full(len(nodes), 0.5, u.dtype)
    return TreeDestructor(jnp.zeros_like(nodes), half, half, nodes, depth, u.shape[1])


def _split(
    tree: TreeDestructor, node: Array, feature: Array, threshold: Array, left: Array
) -> TreeDestructor:
    """A `node` past the end splits nothing."""
    return dataclasses.replace(
        tree,
        _feature=tree._feature.at[node].set(feature, mode="drop"),
        _threshold=tree._threshold.at[node].set(threshold, mode="drop"),
        _left=tree._left.at[node].set(left, mode="drop"),
    )


def _weigh(tree: TreeDestructor, u: Array, w: Array, uniform_weight: ArrayLike) -> TreeDestructor:
    """Gives each leaf the mass (1 − uniform_weight) · count / n + uniform_weight · volume."""
    maps, is_leaf = node_maps(tree), tree._left == jnp.arange(len(tree._left))
    counts = add_at(jnp.zeros(len(is_leaf), w.dtype), find_leaf(tree, u), w)
    mass = (1 - uniform_weight) * counts / w.sum() + uniform_weight * (maps.b - maps.a).prod(1)
    add_children = lambda _, m: jnp.where(is_leaf, m, m[tree._left] + m[tree._left + 1])
    mass = lax.fori_loop(0, tree._depth, add_children, mass)
    left_prob = jnp.where(is_leaf, 0.5, mass[tree._left] / jnp.where(is_leaf, 1, mass))
    return dataclasses.replace(tree, _left_prob=jnp.clip(left_prob, 1e-6, 1 - 1e-6))
