"""Grows the tree of a boosted layer, a whole level from each histogram."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import add_at, take, unfused
from jaxrfde._core.blocks import map_first
from jaxrfde._core.shards import Total
from jaxrfde._destructor.layers.boosted import BoostedLayer, Boxes
from jaxrfde._destructor.layers.rotation import random_pair_rotations

_PRIOR_ROWS = 20.0  # uniform rows added to each node, so that small nodes barely move
_AXIS_LAYERS = 100  # edges and spikes lie along the columns, so rotations wait until they're gone


def grow_layer(
    key: Array,
    u: Array,
    weights: Array,
    index: Array,
    *,
    learning_rate: Array | float,
    depth: int,
    bins: int = 16,
    rotate_every: Array | int = 10,
    total: Total = lambda same: same,
    d: Array | None = None,
) -> tuple[BoostedLayer, Array, Array]:
    """A layer, and its `forward` of the rows. If `d` is given, later columns are padding.

    Each node draws its split with probability proportional to the likelihood that it gains.
    Candidates lie on a grid across the node's own box: bin i ends at (i + phase) / (bins − 1) of
    it, for a random phase. The left child's probability moves from its share of volume towards its
    share of rows by `learning_rate`.
    """
    (n, size), width, dtype = u.shape, 2 ** (depth - 1), u.dtype
    tree_key, rotation_key = jax.random.split(key)
    columns, slots = jnp.arange(size, dtype=jnp.int32), jnp.arange(width)
    draws = jax.random.uniform(tree_key, (2 * width + depth, size, bins - 1), dtype, minval=1e-7)
    gumbels, phases = -jnp.log(-jnp.log(draws[depth:])), 0.05 + 0.9 * draws[:depth, :, :1]
    if d is not None:
        gumbels = jnp.where(columns[:, None] < d, gumbels, -jnp.inf)
    whole_weights, unit = _as_integers(weights, total)

    def level(carry: tuple, k: Array) -> tuple[tuple, tuple[Array, ...]]:
        # Each row's node, and its place in that box by columns; the nodes' boxes, and their images.
        node, place, boxes, images, is_live = carry
        by_columns = place.reshape(size, n)
        counts = total(_histograms(node, by_columns, phases[k], whole_weights, (width, bins), d))
        volume = (jnp.arange(bins - 1, dtype=dtype) + phases[k]) / (bins - 1)
        mass, gain = _candidates(counts.astype(dtype).swapaxes(0, 1) * unit, volume)
        scores = gain + lax.dynamic_slice_in_dim(gumbels, 1 << k, width)
        best = last_largest(scores.reshape(width, -1))
        feature, share = (best // (bins - 1)).astype(jnp.int32), volume.ravel()[best]
        left_prob = share + learning_rate * (mass.reshape(width, -1)[slots, best] - share)

        at = take(feature, node) * n + jnp.arange(n, dtype=jnp.int32)
        value, t = take(place, at), take(share, node)
        moved = jnp.where(value >= t, value - t, value) / jnp.where(value >= t, 1 - t, t)
        place = place.at[at].set(moved, mode="promise_in_bounds", wrap_negative_indices=False)

        lo, span = boxes.corner[slots, feature], boxes.size[slots, feature]
        is_live &= span > 1024 * jnp.finfo(dtype).eps * (lo + 1e-6)  # or else it becomes a leaf
        is_cut = feature[:, None] == columns
        left_size = images.size[slots, feature] * jnp.where(is_live, left_prob, share)
        boxes, images = boxes.split(is_cut, span * share), images.split(is_cut, left_size)
        below = 2 * node + (value >= t), place, boxes, images, is_live.repeat(2)[:width]
        return below, (jnp.where(is_live, feature, -1), lo + span * share, left_prob)

    cube = Boxes(jnp.zeros((2 * width, size), dtype), jnp.ones((2 * width, size), dtype))
    root = jnp.zeros(n, jnp.int32), u.T.ravel(), cube, cube, jnp.ones(width, bool)
    bottom, levels = lax.scan(level, root, jnp.arange(depth, dtype=jnp.int32))
    leaf, place, boxes, images, _ = bottom
    by_levels = np.concatenate([k * width + np.arange(2**k) for k in range(depth)])
    rotates = (index + 1 >= _AXIS_LAYERS) & ((index + 1) % rotate_every == 0)
    turn = random_pair_rotations(rotation_key, u[0], size if d is None else d, rotates)
    layer = BoostedLayer(*(values.ravel()[by_levels] for values in levels), _turn=turn)

    corner, span = unfused((take(images.corner, leaf), take(images.size, leaf)))
    u = corner + place.reshape(size, n).T * span
    log_det = take(jnp.log(images.size / boxes.size).sum(1), leaf)
    return layer, turn._forward(jnp.minimum(u, 1))[0], log_det


def _as_integers(weights: Array, total: Total) -> tuple[Array, Array | int]:
    """In a small unit, which is returned too. A GPU adds integers faster, and in any order."""
    if jnp.issubdtype(weights.dtype, jnp.integer):
        return weights, 1
    unit = jnp.ldexp(jnp.ones((), weights.dtype), jnp.frexp(1.001 * total(weights.sum()))[1] - 31)
    return (weights / unit).astype(jnp.int32), unit


def _histograms(
    node: Array, place: Array, phase: Array, weights: Array, shape: tuple, real: Array | None
) -> Array:
    """`(d, width, bins)` counts, of the first `real` columns or of all."""
    (d, n), (width, bins) = place.shape, shape
    lead = ((1 - phase[:, 0]) * 2**23).astype(jnp.int32)

    def count(columns: Array) -> Array:
        index = node
        for j in columns:
            # The mantissa of 1 + place is place in fixed point. Unlike a cast, this vectorises.
            one_plus = jnp.minimum(1 + place[j].astype(jnp.float32), 2 - 2.0**-23)
            fixed = lax.bitcast_convert_type(one_plus, jnp.int32) & (2**23 - 1)
            index = index * bins + ((fixed * (bins - 1) + lead[j]) >> 23)
        return add_at(jnp.zeros(width * bins ** len(columns), weights.dtype), index, weights)

    if n < width * bins**2:
        counts = map_first(count, jnp.arange(d, dtype=jnp.uint32)[:, None], real, n)
        return counts.reshape(d, width, bins)
    # The scatter is most of the cost, so with enough rows, count two columns at once.
    pairs = jnp.minimum(jnp.arange(d + d % 2, dtype=jnp.uint32), d - 1).reshape(-1, 2)
    real_pairs = None if real is None else (real + 1) // 2
    joint = map_first(count, pairs, real_pairs, n).reshape(-1, width, bins, bins)
    margins = [joint.sum(axis, dtype=joint.dtype) for axis in (3, 2)]
    return jnp.stack(margins, 1).reshape(-1, width, bins)[:d]


def _candidates(counts: Array, volume: Array) -> tuple[Array, Array]:
    """For every split, the left child's share of mass, and the log-likelihood that it gains."""
    triangle = jnp.triu(jnp.ones((counts.shape[-1],) * 2, counts.dtype))
    running = jnp.matmul(counts, triangle, precision="highest")
    left, total = running[..., :-1], running[..., -1:]
    mass = jnp.clip((left + _PRIOR_ROWS * volume) / (total + _PRIOR_ROWS), 1e-6, 1 - 1e-6)
    return mass, left * jnp.log(mass / volume) + (total - left) * jnp.log((1 - mass) / (1 - volume))


def last_largest(scores: Array) -> Array:
    """Of each row. Two plain reductions are several times faster on a CPU than XLA's fused one."""
    size = scores.shape[1]

    def in_two_passes(scores: Array) -> Array:
        # If each pass computed the scores anew, their rounding could differ, and none would match.
        scores = unfused(scores)
        is_best = scores == scores.max(1, keepdims=True)
        return (is_best * jnp.arange(size, dtype=jnp.int32)).max(1)

    in_one_pass = lambda scores: size - 1 - lax.argmax(scores[:, ::-1], 1, jnp.int32)
    return lax.platform_dependent(scores, cpu=in_two_passes, default=in_one_pass)
