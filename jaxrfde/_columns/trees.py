"""Boosted trees that split on other columns. One kind shifts a mean, and one is a destructor.

A destructor's leaf holds a histogram on [0, 1], and sends a value's place through its CDF. A step,
a label or a spike keeps an interval, so its probability stays exact.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._columns.head import Place
from jaxrfde._columns.splitting import Tree, Trees, split_rows
from jaxrfde._core.arrays import add_at, add_up

PIECES = 4  # of a leaf's histogram
_RATE, _SHIFT_RATE = 0.15, 0.1
_PRIOR_ROWS, _SHIFT_PRIOR_ROWS = 20.0, 5.0  # added to each node, so that small ones barely move
_NOISE = 6.0  # the chi-squared below which a leaf's departure from uniform is mostly luck


def forward(trees: Trees, inputs: Array, place: Place) -> Place:
    def apply(tree: Tree, old: Place) -> Place:
        start, slope = _move(tree, tree.values_for(inputs), old.start, old.width)
        return Place(start, old.width * slope, old.log_density + jnp.log(slope))

    inputs, fixed = lax.stop_gradient((inputs, place))
    new = trees.in_turn(apply, fixed._replace(log_density=0 * fixed.start))
    # The loop has no reverse-mode gradient, but is linear around each place.
    slope = jnp.exp(new.log_density)
    start = new.start + slope * (place.start - fixed.start)
    return Place(start, slope * place.width, place.log_density + new.log_density)


def inverse(trees: Trees, inputs: Array, u: Array) -> Array:
    """Of `(..., n)` points."""

    def undo(tree: Tree, u: Array) -> Array:
        below, moved = 0, 0 * u
        for mass, size in zip(tree.values_for(inputs), _sizes(tree.edges), strict=True):
            below, moved = below + mass, moved + size * jnp.clip((u - below) / mass, 0, 1)
        return moved

    inputs = lax.stop_gradient(inputs)
    return trees.in_turn(undo, u, backwards=True)


def shift(trees: Trees, inputs: Array) -> Array:
    """`(2, n)`."""
    inputs = lax.stop_gradient(inputs)
    return trees.in_turn(lambda tree, total: total + tree.values_for(inputs), 0 * inputs[:2])


def grow_destructor(
    key: Array, places: Array, inputs: Array, odds: Array, weights: Array, depth: int
) -> tuple[Tree, Array, Array]:
    """A tree, the `(2, n)` starts and widths that it makes of these, and its log slopes."""
    dtype = weights.dtype
    draws = jax.random.uniform(key, (len(odds) + depth + PIECES,), dtype, minval=1e-6)
    inner = (np.arange(1, PIECES, dtype=dtype) + 0.9 * (draws[1 - PIECES :] - 0.5)) / PIECES
    edges = jnp.hstack([0, inner, 1]).astype(dtype)
    # A row is somewhere within its place, and each tree guesses anew.
    within = (jnp.arange(len(weights), dtype=dtype) * 0.7548777 + draws[-PIECES]) % 1
    piece = add_up((places[0] + within * places[1] >= inner[:, None]).astype(jnp.int32))

    def tally(slots: Array, size: int) -> Array:
        return add_at(jnp.zeros(PIECES * size, dtype), piece * size + slots, weights).reshape(
            PIECES, size
        )

    def unevenness(counts: Array) -> Array:
        total = add_up(counts)
        expected = _sizes(edges).reshape(-1, *[1] * total.ndim)
        return add_up((counts - expected * total) ** 2 / expected) / (total + _PRIOR_ROWS)

    feature, threshold, leaf = split_rows(
        draws[:-PIECES], inputs, odds, tally, unevenness, tried=8, bins=16
    )
    counts, sizes = tally(leaf, 2**depth), _sizes(edges)[:, None]
    total, uneven = add_up(counts), unevenness(counts)
    masses = sizes + _RATE * uneven / (uneven + _NOISE) * (counts - sizes * total) / (
        total + _PRIOR_ROWS
    )
    tree = Tree(feature, threshold, masses, edges)
    start, slope = _move(tree, tree.values_at(leaf), *places)
    return tree, jnp.stack([start, places[1] * slope]), jnp.log(slope)


def grow_shifter(
    key: Array, misses: Array, inputs: Array, odds: Array, weights: Array, depth: int
) -> tuple[Tree, Array, Array]:
    """A tree, what it leaves of the `(2, n)` misses, and a normal's gain in nats on the first."""
    draws = jax.random.uniform(key, (len(odds) + depth,), weights.dtype, minval=1e-6)
    terms = jnp.vstack([weights, weights * misses])
    total = lambda own, slots, size: add_at(jnp.zeros(size, own.dtype), slots, own)
    tally = lambda slots, size, k=2: jnp.stack([total(own, slots, size) for own in terms[:k]])
    gain = lambda sums: sums[1] ** 2 / (sums[0] + _SHIFT_PRIOR_ROWS)
    feature, threshold, leaf = split_rows(draws, inputs, odds, tally, gain, tried=4, bins=32)
    sums = tally(leaf, 2**depth, 3)
    tree = Tree(feature, threshold, _SHIFT_RATE * sums[1:] / (sums[0] + _SHIFT_PRIOR_ROWS), None)
    left = misses - tree.values_at(leaf)
    return tree, left, (misses[0] ** 2 - left[0] ** 2) / 2


def _sizes(edges: Array | None) -> Array:
    return jnp.diff(jnp.asarray(edges))


def _move(tree: Tree, masses: Array, start: Array, width: Array) -> tuple[Array, Array]:
    """The new start of an interval, and the mean slope across it."""
    edges, moved, slope, before = jnp.asarray(tree.edges), 0 * start, 0 * start, 0
    for k, (mass, size) in enumerate(zip(masses, _sizes(edges), strict=True)):
        share = (
            1
            if k == PIECES - 1
            else jnp.clip((edges[k + 1] - start) / jnp.maximum(width, 1e-20), 0, 1)
        )
        moved += mass * jnp.clip((start - edges[k]) / size, 0, 1)
        slope, before = slope + (share - before) * mass / size, share
    return moved, slope
