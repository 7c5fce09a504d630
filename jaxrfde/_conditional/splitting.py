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
Tally = Callable[[Array, int], Array]  # sums rows into `(k, size)`, given their slots and the size
Gain = Callable[[Array], Array]  # scores a child from its k sums
_AT_ONCE = 8  # trees whose leaves are found together, which takes fewer kernels


@saved_as("decision_tree", "feature threshold values edges")
@pytree
class Tree:
    feature: Array  # of each node, level by level
    threshold: Array
    values: Array  # (k, leaves)
    edges: Array | None  # (k + 1,), if the values are a histogram's

    @property
    def depth(self) -> int:
        return self.feature.shape[-1].bit_length()

    def values_for(self, inputs: Array) -> Array:
        """`(inputs, n)` to `(k, n)`. Every node is tried, which is quicker than a gather."""
        leaf = np.arange(2**self.depth, dtype=np.int32)[:, None]
        for level in reversed(range(self.depth)):
            nodes = slice(2**level - 1, 2 ** (level + 1) - 1)
            is_right = take(inputs, self.feature[nodes]) >= self.threshold[nodes, None]
            children = leaf.reshape(2**level, 2, leaf.shape[-1])
            leaf = jnp.where(is_right, children[:, 1], children[:, 0])
        return self.values_at(unfused(leaf[0]))

    def values_at(self, leaf: Array) -> Array:
        pieces = np.arange(len(self.values), dtype=np.int32)[:, None] * self.values.shape[1]
        return unfused(take(self.values.ravel(), pieces + leaf))


@saved_as("decision_trees", "layers n_layers", room="_room")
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
        count = self._n_layers * is_needed

        def of_batch(first: Array, state: T) -> T:
            turns = jnp.minimum(first + np.arange(_AT_ONCE, dtype=np.int32), count - 1)
            places = count - 1 - turns if backwards else turns
            trees = jax.tree.map(lambda a: take(a, places), layers)
            found = jax.vmap(lambda tree: prepare(tree.values_for(inputs), tree.edges))(trees)
            step = lambda i, state: apply(entry(found, i), state)
            return lax.fori_loop(0, jnp.minimum(count - first, _AT_ONCE), step, state)

        batches = lax.div(count + (_AT_ONCE - 1), np.int32(_AT_ONCE))
        return lax.fori_loop(0, batches, lambda i, state: of_batch(i * _AT_ONCE, state), state)


def no_trees(count: int, depth: int, pieces: int, like: Any) -> Trees:
    """An empty stack with room for `count` trees: of histograms, or with no `pieces`, of shifts."""
    zeros: Any = lambda *shape, dtype=like.dtype: numpy_of(like).zeros((count, *shape), dtype)
    nodes, edges = 2**depth - 1, zeros(pieces + 1) if pieces else None
    tree = Tree(zeros(nodes, dtype=np.int32), zeros(nodes), zeros(pieces or 2, nodes + 1), edges)
    return Trees(tree, numpy_of(like).zeros((), np.int32))


def split_rows(
    draws: Array, inputs: Array, odds: Array, tally: Tally, gain: Gain, tried: int, bins: int
) -> tuple[Any, Any, Array]:
    """A tree's features and thresholds, and each row's leaf.

    It tries a few inputs, drawn with these log odds, on a grid with a random phase. `draws` has a
    uniform number for each input, and then for each level.
    """
    n, phases = inputs.shape[1], draws[len(odds) :]
    width, rows = 2 ** (len(phases) - 1), jnp.arange(n, dtype=jnp.int32)
    chosen = lax.top_k(odds - jnp.log(-jnp.log(draws[: len(odds)])), tried)[1]
    values = take(inputs, chosen)

    def level(node: Array, phase: Array) -> tuple[Array, tuple[Array, Array]]:
        bin_of = lambda cells: jnp.clip((cells * (bins - 1) + phase).astype(jnp.int32), 0, bins - 1)
        histogram = lambda cells: tally(node * bins + bin_of(cells), width * bins)
        sums = map_on_any_device(histogram, values)
        sums = sums.reshape(tried, -1, width, bins).swapaxes(0, 1)
        left = jnp.matmul(sums, jnp.tri(bins, dtype=sums.dtype).T, precision="highest")
        gains = gain(left) + gain(left[..., -1:] - left)
        best = last_largest(gains.swapaxes(0, 1).reshape(width, -1)).astype(jnp.int32)
        feature = best // bins
        threshold = ((best % bins).astype(phase.dtype) + 1 - phase) / (bins - 1)
        is_right = take(values.ravel(), take(feature, node) * n + rows) >= take(threshold, node)
        return 2 * node + is_right, (take(chosen, feature), threshold)

    leaf, (feature, threshold) = lax.scan(level, 0 * rows, phases)
    by_levels = np.concatenate([k * width + np.arange(2**k) for k in range(len(phases))])
    return feature.ravel()[by_levels], threshold.ravel()[by_levels], leaf
