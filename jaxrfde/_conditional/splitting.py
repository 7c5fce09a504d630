"""Decision trees on inputs in [0, 1], grown a whole level from each histogram."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import entry, numpy_of, take, unfused
from jaxrfde._core.blocks import map_on_any_device
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.layers.boosting import last_largest
from jaxrfde._destructor.stack import Layers

T = TypeVar("T")
_AT_ONCE = 8  # trees whose leaves are found together, which takes fewer kernels


@saved_as("decision_tree", feature="feature", threshold="threshold", values="values", edges="edges")
@pytree
class Tree:
    feature: Array  # of each node, level by level
    threshold: Array
    values: Array  # (k, leaves)
    edges: Array | None  # (k + 1,), if the values are a histogram's

    @property
    def depth(self) -> int:
        return self.feature.shape[-1].bit_length()

    def values_at(self, leaf: Array) -> Array:
        return unfused(jnp.stack([take(values, leaf) for values in self.values]))


@saved_as("decision_trees", layers="_layers", n_layers="_n_layers", room="_room")
@pytree
class Trees(Layers):
    def in_turn(
        self,
        prepare: Callable[[Array, Array], Any],
        apply: Callable[[Any, T], T],
        state: T,
        inputs: Array,
        is_needed: Any = True,
        backwards: bool = False,
    ) -> T:
        """Folds `apply(prepare(values, edges), state)` over the trees. Values are `(k, n)`."""
        layers, inputs = lax.stop_gradient((self._layers, inputs))
        count, n = self._n_layers * is_needed, inputs.shape[1]
        nodes, leaves = layers.feature.shape[-1], layers.values.shape[-1]
        rows, pieces = (
            jnp.arange(n, dtype=np.int32),
            np.arange(layers.values.shape[-2], dtype=np.int32),
        )

        def of_batch(first: Array, state: T) -> T:
            turns = jnp.minimum(first + np.arange(_AT_ONCE, dtype=np.int32), count - 1)
            trees = (count - 1 - turns if backwards else turns)[:, None]

            def down(_: Array, node: Array) -> Array:
                feature, threshold = (
                    take(a.ravel(), trees * nodes + node)
                    for a in (layers.feature, layers.threshold)
                )
                return 2 * node + 1 + (take(inputs.ravel(), feature * n + rows) >= threshold)

            leaf = lax.fori_loop(0, layers.depth, down, jnp.zeros((_AT_ONCE, n), np.int32)) - nodes
            starts = (trees * len(pieces) + pieces) * leaves
            values = take(layers.values.ravel(), starts[..., None] + leaf[:, None])
            found = jax.vmap(prepare)(
                values, None if layers.edges is None else take(layers.edges, trees[:, 0])
            )
            step = lambda i, state: apply(entry(found, i), state)
            return lax.fori_loop(0, jnp.minimum(count - first, _AT_ONCE), step, state)

        batches = lax.div(count + (_AT_ONCE - 1), np.int32(_AT_ONCE))
        return lax.fori_loop(0, batches, lambda i, state: of_batch(i * _AT_ONCE, state), state)


def no_trees(count: int, depth: int, pieces: int, like: Any) -> Trees:
    """An empty stack with room for `count` trees: of histograms, or with no `pieces`, of shifts."""
    zeros: Any = lambda *shape, dtype=like.dtype: numpy_of(like).zeros((count, *shape), dtype)
    nodes, edges = 2**depth - 1, zeros(pieces + 1) if pieces else None
    tree = Tree(zeros(nodes, dtype=np.int32), zeros(nodes), zeros(pieces or 2, nodes + 1), edges)
    return Trees(tree, np.zeros((), np.int32))


def split_rows(
    draws: Array,
    inputs: Array,
    odds: Array,
    tally: Callable[[Array, int], Array],
    gain: Callable[[Array], Array],
    tried: int,
    bins: int,
) -> tuple[Any, Any, Array]:
    """A tree's features and thresholds, and each row's leaf.

    It tries a few inputs, drawn with these log odds, on a grid with a random phase. `draws` has a
    uniform number for each input, and then for each level. `tally(slots, size)` sums the rows into
    `(k, size)`, and `gain` scores a child from its k sums.
    """
    n, phases = inputs.shape[1], draws[len(odds) :]
    width, rows = 2 ** (len(phases) - 1), jnp.arange(n, dtype=jnp.int32)
    chosen = lax.top_k(odds - jnp.log(-jnp.log(draws[: len(odds)])), tried)[1]
    values = take(inputs, chosen)

    def level(node: Array, phase: Array) -> tuple[Array, tuple[Array, Array]]:
        slots = lambda own: (
            node * bins + jnp.clip((own * (bins - 1) + phase).astype(jnp.int32), 0, bins - 1)
        )
        sums = map_on_any_device(lambda own: tally(slots(own), width * bins), values)
        sums = sums.reshape(tried, -1, width, bins).swapaxes(0, 1)
        left = jnp.matmul(sums, jnp.tri(bins, dtype=sums.dtype).T, precision="highest")
        gains = gain(left) + gain(left[..., -1:] - left)
        best = last_largest(gains.swapaxes(0, 1).reshape(width, -1)).astype(jnp.int32)
        feature, threshold = (
            best // bins,
            ((best % bins).astype(phase.dtype) + 1 - phase) / (bins - 1),
        )
        is_right = take(values.ravel(), take(feature, node) * n + rows) >= take(threshold, node)
        return 2 * node + is_right, (take(chosen, feature), threshold)

    leaf, (feature, threshold) = lax.scan(level, 0 * rows, phases)
    by_levels = np.concatenate([k * width + np.arange(2**k) for k in range(len(phases))])
    return feature.ravel()[by_levels], threshold.ravel()[by_levels], leaf
