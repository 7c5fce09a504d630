"""Grows the tree of a boosted layer, a whole level from each histogram."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import add_at, take
from jaxrfde._core.blocks import map_stack
from jaxrfde._destructor.layers.tree import TreeDestructor, from_heap

_PRIOR_ROWS = 20.0  # uniform rows added to each node, so that small nodes barely move


def grow_boosted_tree(
    key: Array,
    u: Array,
    weights: Array,
    depth: int,
    bins: int,
    learning_rate: Array,
    total: Callable[[Array], Array],
) -> TreeDestructor:
    """Each node draws its split with probability proportional to the likelihood that it gains.

    Candidates lie on a grid across the node's own box: bin i ends at (i + phase) / (bins − 1) of
    it, for a random phase. The left child's probability moves from its share of volume towards its
    share of rows by `learning_rate`.
    """
    (n, d), width, dtype = u.shape, 2 ** (depth - 1), u.dtype
    columns, slots = jnp.arange(d, dtype=jnp.int32), jnp.arange(width)
    draws = jax.random.uniform(key, (2 * width + depth, d, bins - 1), dtype, minval=1e-7)
    gumbels, phases = -jnp.log(-jnp.log(draws[depth:])), 0.05 + 0.9 * draws[:depth, :, :1]

    def level(carry: tuple[Array, ...], k: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        # Each row's node and its place in that box, by columns; each node's corner and size.
        node, place, a, size = carry
        counts = total(_histograms(node, place.reshape(d, n), phases[k], weights, width, bins))
        volume = (jnp.arange(bins - 1, dtype=dtype) + phases[k]) / (bins - 1)
        mass, gain = _candidates(counts.astype(dtype).swapaxes(0, 1), volume)
        best = _argmax((gain + lax.dynamic_slice_in_dim(gumbels, 1 << k, width)).reshape(width, -1))
        feature, share = (best // (bins - 1)).astype(jnp.int32), volume.ravel()[best]
        left_prob = share + learning_rate * (mass.reshape(width, -1)[slots, best] - share)

        at = take(feature, node) * n + jnp.arange(n, dtype=jnp.int32)
        value, t = take(place, at), take(share, node)
        moved = jnp.where(value >= t, value - t, value) / jnp.where(value >= t, 1 - t, t)
        place = place.at[at].set(moved, mode="promise_in_bounds", wrap_negative_indices=False)
        node = (2 * node + (value >= t)) & (width - 1)

        lo, span = a[slots, feature], size[slots, feature]
        can_cut = span > 1024 * jnp.finfo(dtype).eps * (lo + 1e-6)  # or else it becomes a leaf
        left_size = jnp.where(feature[:, None] == columns, size * share[:, None], 0)
        corners = jnp.stack([a, a + left_size], 1)
        sizes = jnp.stack([jnp.where(left_size > 0, left_size, size), size - left_size], 1)
        below = node, place, corners.reshape(-1, d)[:width], sizes.reshape(-1, d)[:width]
        return below, (jnp.where(can_cut, feature, -1), lo + span * share, left_prob)

    root = (
        jnp.zeros(n, jnp.int32),
        u.T.ravel(),
        jnp.zeros((width, d), dtype),
        jnp.ones((width, d), dtype),
    )
    levels = lax.scan(level, root, jnp.arange(depth, dtype=jnp.int32))[1]
    in_heap_order = np.concatenate([k * width + np.arange(2**k) for k in range(depth)])
    feature, threshold, left_prob = (values.ravel()[in_heap_order] for values in levels)
    return from_heap(feature, threshold, left_prob, d)


def _histograms(
    node: Array, place: Array, phase: Array, weights: Array, width: int, bins: int
) -> Array:
    """`(d, width, bins)` counts."""
    (d, n), lead = place.shape, ((1 - phase[:, 0]) * 2**23).astype(jnp.int32)

    def count(columns: Array) -> Array:
        index = node
        for j in columns:
            # The mantissa of 1 + place is place in fixed point. Unlike a cast, this vectorises.
            one_plus = jnp.minimum(1 + place[j].astype(jnp.float32), 2 - 2.0**-23)
            fixed = lax.bitcast_convert_type(one_plus, jnp.int32) & (2**23 - 1)
            index = index * bins + ((fixed * (bins - 1) + lead[j]) >> 23)
        return add_at(jnp.zeros(width * bins ** len(columns), weights.dtype), index, weights)

    if n < width * bins**2:
        counts = map_stack(count, jnp.arange(d, dtype=jnp.uint32)[:, None], n)
        return counts.reshape(d, width, bins)
    # The scatter is most of the cost, so with enough rows, count two columns at once.
    pairs = jnp.minimum(jnp.arange(d + d % 2, dtype=jnp.uint32), d - 1).reshape(-1, 2)
    joint = map_stack(count, pairs, n).reshape(-1, width, bins, bins)
    margins = [joint.sum(axis, dtype=joint.dtype) for axis in (3, 2)]
    return jnp.stack(margins, 1).reshape(-1, width, bins)[:d]


def _candidates(counts: Array, volume: Array) -> tuple[Array, Array]:
    """For every split, the left child's share of mass, and the log-likelihood that it gains."""
    triangle = jnp.triu(jnp.ones((counts.shape[-1],) * 2, counts.dtype))
    running = jnp.matmul(counts, triangle, precision="highest")
    left, total = running[..., :-1], running[..., -1:]
    mass = jnp.clip((left + _PRIOR_ROWS * volume) / (total + _PRIOR_ROWS), 1e-6, 1 - 1e-6)
    return mass, left * jnp.log(mass / volume) + (total - left) * jnp.log((1 - mass) / (1 - volume))


def _argmax(scores: Array) -> Array:
    """Of each row. Two plain reductions are several times faster on a CPU than XLA's fused one."""
    is_best = scores == scores.max(1, keepdims=True)
    return (is_best * jnp.arange(scores.shape[1], dtype=jnp.int32)).max(1)
