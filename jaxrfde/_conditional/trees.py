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
from jaxrfde._core.arrays import add_at, add_up, clamp, mix, uniform

POINT = 1e-20  # the width of a place that has none, by which its slope is followed
PIECES = 4  # of a leaf's histogram
_PATIENCE = 16  # layers
_RATE, _SHIFT_RATE = 0.15, 0.1
_PRIOR_ROWS, _SHIFT_PRIOR_ROWS = 20.0, 5.0  # added to each node, so that small ones barely move
_NOISE = 6.0  # the chi-squared below which a leaf's departure from uniform is mostly luck
LUCK = 10.0  # the most that is ignored outright, where a leaf could remember its few rows


def forward(trees: Trees | None, inputs: Array, place: Place, is_needed: Any = True) -> Place:
    if trees is None:
        return place

    fixed = lax.stop_gradient(place)
    first = jnp.stack([fixed.start, clamp(fixed.width, POINT, 1)])
    start, width = trees.in_turn(_densities, _move, first, inputs, is_needed)
    slope = width / first[1]
    # The loop has no reverse-mode gradient, but is linear around each place.
    start += slope * (place.start - fixed.start)
    return Place(start, slope * place.width, place.log_density + jnp.log(slope))


def inverse(trees: Trees | None, inputs: Array, u: Array, is_needed: Any = True) -> Array:
    if trees is None:
        return u

    def prepare(masses: Array, edges: Array) -> tuple[Array, Array]:
        return masses, _sizes(edges)[:, None] / masses

    def undo(tree: tuple[Array, Array], u: Array) -> Array:
        moved = jnp.zeros_like(u)
        for mass, stretch in zip(*tree, strict=True):
            moved, u = moved + stretch * clamp(u, 0, mass), u - mass
        return moved

    return trees.in_turn(prepare, undo, u, inputs, is_needed, backwards=True)


def shift(trees: Trees, inputs: Array) -> Array:
    """`(2, n)`."""
    return trees.in_turn(lambda values, _: values, jnp.add, jnp.zeros_like(inputs[:2]), inputs)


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
        counts = add_at(jnp.zeros(PIECES * size, dtype), piece * size + slots, weights)
        return counts.reshape(PIECES, size)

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
    moved = _move(_densities(tree.values_at(leaf), edges), places)
    return tree, moved, jnp.log(moved[1] / places[1])


def grow_shifter(misses: Array, index: Array, depth: int, data: Any) -> tuple[Any, ...]:
    """A tree, what it leaves of the `(2, n)` misses, and a normal's gain in nats on the first.

    Its data ends with the misses' unit.
    """
    seed, inputs, odds, weights, unit = data
    draws = uniform(mix(seed, index), jnp.arange(len(odds) + depth), misses.dtype)
    terms = jnp.vstack([weights, weights * misses])
    total = lambda term, slots, size: add_at(jnp.zeros(size, term.dtype), slots, term)
    tally = lambda slots, size, k=2: jnp.stack([total(term, slots, size) for term in terms[:k]])
    gain = lambda sums: sums[1] ** 2 / (sums[0] + _SHIFT_PRIOR_ROWS)
    feature, threshold, leaf = split_rows(draws, inputs, odds, tally, gain, tried=4, bins=32)
    sums = tally(leaf, 2**depth, 3)
    shifts = unit * _SHIFT_RATE * sums[1:] / (sums[0] + _SHIFT_PRIOR_ROWS)
    tree = Tree(feature, threshold, shifts, None)
    left = misses - tree.values_at(leaf) / unit
    return tree, left, (misses[0] ** 2 - left[0] ** 2) / 2


def _sizes(edges: Array | None) -> Array:
    return jnp.diff(jnp.asarray(edges))


def _densities(masses: Array, edges: Array) -> tuple[Array, Array]:
    return masses / _sizes(edges)[:, None], edges


def _move(tree: tuple[Array, Array], places: Array) -> Array:
    """The new starts and widths of `(2, n)` intervals. With no division, it is one kernel."""
    (densities, edges), (start, width) = tree, places
    moved, covered, before = jnp.zeros_like(start), jnp.zeros_like(start), 0
    for k, density in enumerate(densities):
        lo, hi = edges[k], edges[k + 1]
        reached = width if k == PIECES - 1 else clamp(hi - start, 0, width)
        moved += density * (clamp(start, lo, hi) - lo)
        covered, before = covered + density * (reached - before), reached
    return jnp.stack([moved, clamp(covered, 1e-36, 1e10)])
