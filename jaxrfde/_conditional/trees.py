"""Boosted trees that split on other columns. One kind shifts a mean, and one is a destructor.

A destructor's leaf holds a histogram on [0, 1], and sends a value's place through its CDF. A step,
a label or a spike keeps an interval, so its probability stays exact.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._conditional.boosting import boost
from jaxrfde._conditional.head import Place
from jaxrfde._conditional.splitting import Tree, Trees, split_rows
from jaxrfde._core.arrays import add_at, add_up, mix, uniform

PIECES = 4  # of a leaf's histogram
_PATIENCE = 16  # layers
_RATE, _SHIFT_RATE = 0.15, 0.1
_PRIOR_ROWS, _SHIFT_PRIOR_ROWS = 20.0, 5.0  # added to each node, so that small ones barely move
_NOISE = 6.0  # the chi-squared below which a leaf's departure from uniform is mostly luck
LUCK = 10.0  # the most that is ignored outright, where a leaf could remember its few rows


def forward(trees: Trees | None, inputs: Array, place: Place) -> Place:
    if trees is None:
        return place

    def apply(tree: Tree, old: tuple[Array, Array]) -> tuple[Array, Array]:
        start, slope = _move(tree, tree.values_for(inputs), old[0], fixed.width * old[1])
        return start, jnp.minimum(old[1] * slope, 1e30)

    inputs, fixed = lax.stop_gradient((inputs, place))
    start, slope = trees.in_turn(apply, (fixed.start, jnp.ones_like(fixed.start)))
    # The loop has no reverse-mode gradient, but is linear around each place.
    start += slope * (place.start - fixed.start)
    return Place(start, slope * place.width, place.log_density + jnp.log(slope))


def inverse(trees: Trees | None, inputs: Array, u: Array) -> Array:
    if trees is None:
        return u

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


def grow(how: Callable[..., Any], empty: Trees, state: Array, data: Any, held_out: Array) -> Trees:
    """`how` is one of the two below. Its data is a seed, inputs, their log odds, and weights."""
    return Trees(*boost(how, empty._layers, state, data, held_out, _PATIENCE))


def grow_destructor(places: Array, index: Array, depth: int, data: Any) -> tuple[Any, ...]:
    """A tree, the `(2, n)` starts and widths that it makes of these, and its log slopes.

    Its data ends with the chi-squared that a leaf ignores.
    """
    (seed, inputs, odds, weights, luck), dtype = data, places.dtype
    draws = uniform(mix(seed, index), jnp.arange(len(odds) + depth + PIECES), dtype)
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
    trust = jnp.maximum(uneven - luck, 0) / (jnp.maximum(uneven, luck) + _NOISE * (1 - luck / LUCK))
    masses = sizes + _RATE * trust * (counts - sizes * total) / (total + _PRIOR_ROWS)
    tree = Tree(feature, threshold, masses, edges)
    start, slope = _move(tree, tree.values_at(leaf), *places)
    return tree, jnp.stack([start, places[1] * slope]), jnp.log(slope)


def grow_shifter(misses: Array, index: Array, depth: int, data: Any) -> tuple[Any, ...]:
    """A tree, what it leaves of the `(2, n)` misses, and a normal's gain in nats on the first.

    Its data ends with the misses' unit.
    """
    seed, inputs, odds, weights, unit = data
    draws = uniform(mix(seed, index), jnp.arange(len(odds) + depth), misses.dtype)
    terms = jnp.vstack([weights, weights * misses])
    total = lambda own, slots, size: add_at(jnp.zeros(size, own.dtype), slots, own)
    tally = lambda slots, size, k=2: jnp.stack([total(own, slots, size) for own in terms[:k]])
    gain = lambda sums: sums[1] ** 2 / (sums[0] + _SHIFT_PRIOR_ROWS)
    feature, threshold, leaf = split_rows(draws, inputs, odds, tally, gain, tried=4, bins=32)
    sums = tally(leaf, 2**depth, 3)
    tree = Tree(
        feature, threshold, unit * _SHIFT_RATE * sums[1:] / (sums[0] + _SHIFT_PRIOR_ROWS), None
    )
    left = misses - tree.values_at(leaf) / unit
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
