"""Tree destructors that split on other columns, and move only the target.

A leaf holds a histogram on [0, 1], and sends a value's place through its CDF. A step, a label or a
spike keeps an interval, so its probability stays exact.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._columns.head import Place
from jaxrfde._core.arrays import add_at, add_up, take, unfused
from jaxrfde._core.programs import array_module
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.layers.boosting import first_largest
from jaxrfde._destructor.stack import Layers

_PIECES = 4  # of a leaf's histogram
_BINS, _TRIED_INPUTS = 16, 8
_PRIOR_ROWS = 20.0
_NOISE = 6.0  # the chi-squared below which a leaf's departure from uniform is mostly luck


@saved_as("place_tree", feature="feature", threshold="threshold", edges="edges", masses="masses")
@pytree
class Tree:
    feature: Array  # a heap
    threshold: Array
    edges: Array  # (pieces + 1,)
    masses: Array  # (pieces, leaves)

    @property
    def depth(self) -> int:
        return self.feature.shape[-1].bit_length()

    def masses_for(self, inputs: Array) -> Array:
        """`(inputs, n)` to `(pieces, n)`."""
        n = inputs.shape[1]
        rows = jnp.arange(n, dtype=jnp.int32)

        def down(_: Array, node: Array) -> Array:
            value = take(inputs.ravel(), take(self.feature, node) * n + rows)
            return 2 * node + 1 + (value >= take(self.threshold, node))

        leaf = lax.fori_loop(0, self.depth, down, 0 * rows) - len(self.feature)
        return unfused(jnp.stack([take(masses, leaf) for masses in self.masses]))


@saved_as("place_trees", layers="_layers", n_layers="_n_layers", room="_room")
@pytree
class Trees(Layers):
    def forward(self, inputs: Array, place: Place) -> Place:
        def apply(tree: Tree, old: Place) -> Place:
            start, slope = _move(tree.edges[:, None], tree.masses_for(inputs), old.start, old.width)
            return Place(start, old.width * slope, old.log_density + jnp.log(slope))

        inputs, fixed = lax.stop_gradient((inputs, place))
        new = self._in_turn(apply, fixed._replace(log_density=0 * fixed.start))
        # The loop has no reverse-mode gradient, but is linear around each place.
        slope = jnp.exp(new.log_density)
        start = new.start + slope * (place.start - fixed.start)
        return Place(start, slope * place.width, place.log_density + new.log_density)

    def inverse(self, inputs: Array, u: Array) -> Array:
        """Of `(..., n)` points."""

        def undo(tree: Tree, u: Array) -> Array:
            below, moved = 0, 0 * u
            for mass, size in zip(tree.masses_for(inputs), jnp.diff(tree.edges), strict=True):
                below, moved = below + mass, moved + size * jnp.clip((u - below) / mass, 0, 1)
            return moved

        inputs = lax.stop_gradient(inputs)
        return self._in_turn(undo, u, backwards=True)

    def _in_turn(self, apply: Any, state: Any, backwards: bool = False) -> Any:
        layers = lax.stop_gradient(self._layers)
        index = lambda i: self._n_layers - 1 - i if backwards else i
        step = lambda i, state: apply(jax.tree.map(lambda a: a[index(i)], layers), state)
        return lax.fori_loop(0, self._n_layers, step, state)


def no_trees(count: int, depth: int, dtype: np.dtype) -> Tree:
    """Room for a stack of them."""
    zeros = lambda *shape, kind=dtype: array_module().zeros((count, *shape), kind)
    nodes = 2**depth - 1
    return Tree(
        zeros(nodes, kind=np.int32), zeros(nodes), zeros(_PIECES + 1), zeros(_PIECES, nodes + 1)
    )


def grow_tree(
    key: Array, places: Array, inputs: Array, odds: Array, weights: Array, rate: Array, depth: int
) -> tuple[Tree, Array, Array]:
    """A tree, the `(2, n)` starts and widths that it makes of these, and its log slopes.

    `inputs` lie in [0, 1], and a few of them are drawn with these log odds. Each node takes the
    split whose children's places are farthest from uniform, on a grid with a random phase.
    """
    n, width, dtype = len(weights), 2 ** (depth - 1), weights.dtype
    draws = jax.random.uniform(key, (len(odds) + depth + _PIECES,), dtype, minval=1e-6)
    tried = lax.top_k(odds - jnp.log(-jnp.log(draws[: len(odds)])), _TRIED_INPUTS)[1]
    values, phases = take(inputs, tried), draws[len(odds) : -_PIECES]
    inner = (np.arange(1, _PIECES, dtype=dtype) + 0.9 * (draws[1 - _PIECES :] - 0.5)) / _PIECES
    edges, rows = jnp.hstack([0, inner, 1]).astype(dtype), jnp.arange(n, dtype=jnp.int32)
    sizes = jnp.diff(edges)[:, None]
    # A row is somewhere within its place, and each tree guesses anew.
    within = (rows.astype(dtype) * 0.7548777 + draws[-_PIECES]) % 1
    piece = add_up((places[0] + within * places[1] >= inner[:, None]).astype(jnp.int32))

    def unevenness(counts: Array) -> Array:
        total = add_up(counts)
        expected = sizes.reshape(-1, *[1] * total.ndim)
        return add_up((counts - expected * total) ** 2 / expected) / (total + _PRIOR_ROWS)

    def level(node: Array, phase: Array) -> tuple[Array, tuple[Array, Array]]:
        def count(values: Array) -> Array:
            bins = jnp.clip((values * (_BINS - 1) + phase).astype(jnp.int32), 0, _BINS - 1)
            return add_at(
                jnp.zeros(_PIECES * width * _BINS, dtype),
                (piece * width + node) * _BINS + bins,
                weights,
            )

        counts = lax.map(count, values).reshape(-1, _PIECES, width, _BINS).swapaxes(0, 1)
        left = jnp.matmul(counts, jnp.tri(_BINS, dtype=dtype).T, precision="highest")
        gains = unevenness(left) + unevenness(left[..., -1:] - left)
        best = first_largest(gains.swapaxes(0, 1).reshape(width, -1)).astype(jnp.int32)
        feature, threshold = best // _BINS, ((best % _BINS).astype(dtype) + 1 - phase) / (_BINS - 1)
        is_right = take(values.ravel(), take(feature, node) * n + rows) >= take(threshold, node)
        return 2 * node + is_right, (take(tried, feature), threshold)

    leaf, levels = lax.scan(level, 0 * rows, phases)
    counts = add_at(
        jnp.zeros(_PIECES * 2 * width, dtype), piece * 2 * width + leaf, weights
    ).reshape(_PIECES, -1)
    total, uneven = add_up(counts), unevenness(counts)
    masses = sizes + rate * uneven / (uneven + _NOISE) * (counts - sizes * total) / (
        total + _PRIOR_ROWS
    )
    in_heap_order = np.concatenate([k * width + np.arange(2**k) for k in range(depth)])
    tree = Tree(*(a.ravel()[in_heap_order] for a in levels), edges, masses)
    start, slope = _move(
        edges[:, None], unfused(jnp.stack([take(a, leaf) for a in masses])), *places
    )
    return tree, jnp.stack([start, places[1] * slope]), jnp.log(slope)


def _move(edges: Array, masses: Array, start: Array, width: Array) -> tuple[Array, Array]:
    """The new start of an interval, and the mean slope across it."""
    moved, slope, before = 0 * start, 0 * start, 0
    for k, mass in enumerate(masses):
        size = edges[k + 1] - edges[k]
        share = (
            jnp.clip((edges[k + 1] - start) / jnp.maximum(width, 1e-20), 0, 1)
            if k < _PIECES - 1
            else 1
        )
        moved += mass * jnp.clip((start - edges[k]) / size, 0, 1)
        slope, before = slope + (share - before) * mass / size, share
    return moved, slope
