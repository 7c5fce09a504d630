"""Histogram CDFs of each column: over the whole cube, or within each leaf of a tree."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.arrays import add_at, take
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.base import CubeDestructor
from jaxrfde._destructor.layers.tree import TreeDestructor, find_leaf, node_maps


@saved_as("column_cdfs", "cdf")
@pytree
class ColumnCdfs(CubeDestructor):
    """The destructor of independent columns, each a histogram with equal bins."""

    _cdf: Array  # (d, bins + 1)

    def _like_a_row(self) -> Array:
        return self._cdf[..., 0]

    def _forward(self, x: Array) -> tuple[Array, Array]:
        return _apply(self._cdf, jnp.arange(x.shape[1]), x)

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        return _undo(self._cdf, jnp.arange(u.shape[1]), u)


@saved_as("leaf_cdfs", "tree cdf")
@pytree
class LeafCdfs(CubeDestructor):
    """Column CDFs that map the box of each of a tree's leaves onto itself."""

    _tree: TreeDestructor
    _cdf: Array  # (nodes · d, bins + 1)

    def _like_a_row(self) -> Array:
        return self._tree._like_a_row()

    def _forward(self, x: Array) -> tuple[Array, Array]:
        which, a, b = _leaf_boxes(self._tree, x)
        share, log_det = _apply(self._cdf, which, (x - a) / (b - a))
        return _place(share, a, b), log_det

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        which, a, b = _leaf_boxes(self._tree, u)
        share, log_det = _undo(self._cdf, which, (u - a) / (b - a))
        return _place(share, a, b), log_det


@with_standard_promotion
def column_cdfs(counts: ArrayLike) -> ColumnCdfs:
    """The destructor of a histogram for each column, from positive `(d, bins)` counts."""
    return ColumnCdfs(_cdf(checks.positive_array("counts", counts, ndim=2)))


def fit_column_cdfs(u: Array, weights: Array, bins: int, pseudocount: Array) -> ColumnCdfs:
    counts = _count(jnp.arange(u.shape[1]), u, weights, u.shape[1], bins)
    return ColumnCdfs(_cdf(counts + pseudocount))


def fit_leaf_cdfs(
    tree: TreeDestructor, u: Array, weights: Array, bins: int, pseudocount: Array
) -> LeafCdfs:
    which, a, b = _leaf_boxes(tree, u)
    counts = _count(which, (u - a) / (b - a), weights, len(tree._left) * u.shape[1], bins)
    return LeafCdfs(tree, _cdf(counts + pseudocount))


def _leaf_boxes(tree: TreeDestructor, x: Array) -> tuple[Array, Array, Array]:
    maps, leaf = node_maps(tree), find_leaf(tree, x)
    which = leaf[:, None] * x.shape[1] + jnp.arange(x.shape[1])
    return which, take(maps.a, leaf), take(maps.b, leaf)


def _place(share: Array, a: Array, b: Array) -> Array:
    """Rounding must not carry a row over its leaf's open end."""
    x, top = a + share * (b - a), jnp.where(b == 1, b, b * (1 - jnp.finfo(b.dtype).epsneg))
    return jnp.where((x > top) | (share == 1), top, x)


def _bin(x: Array, bins: int) -> Array:
    return jnp.clip((x * bins).astype(jnp.int32), 0, bins - 1)


def _count(which: Array, x: Array, weights: Array, n_histograms: int, bins: int) -> Array:
    counts = jnp.zeros(n_histograms * bins, weights.dtype)
    counts = add_at(counts, which * bins + _bin(x, bins), weights[:, None])
    return counts.reshape(-1, bins).astype(x.dtype)


def _cdf(counts: Array) -> Array:
    running = jnp.pad(jnp.cumsum(counts, 1), ((0, 0), (1, 0)))
    return (running / running[:, -1:]).at[:, -1].set(1)


def _apply(cdf: Array, which: Array, x: Array) -> tuple[Array, Array]:
    bins = cdf.shape[1] - 1
    k = _bin(x, bins)
    below, above = take(cdf, k, which), take(cdf, k + 1, which)
    u = below + (x * bins - k) * (above - below)
    return jnp.where(x == 1, 1, u), jnp.log((above - below) * bins).sum(1)


def _undo(cdf: Array, which: Array, u: Array) -> tuple[Array, Array]:
    bins = cdf.shape[1] - 1
    k = (u[..., None] >= take(cdf, which)[..., 1:-1]).sum(-1)
    below, above = take(cdf, k, which), take(cdf, k + 1, which)
    x = (k + (u - below) / (above - below)) / bins
    return jnp.where(u == 1, 1, x), -jnp.log((above - below) * bins).sum(1)
