"""The forest as users hold it: trees on the cube, behind a map from their data."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.batches import RowKeys, by_rows, power_of_two, row_keys
from jaxrfde._core.blocks import map_rows, rows_per_block
from jaxrfde._core.centring import Centring
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.fitted import check_model
from jaxrfde._core.model import Model, from_noise
from jaxrfde._core.names import check_same_index
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.pytree import pytree, saved_as, static
from jaxrfde._data.domain import Domain
from jaxrfde._data.training import check_weights
from jaxrfde._forest import density, marginals
from jaxrfde._forest.counting import coarsen
from jaxrfde._forest.dense import Dense
from jaxrfde._forest.partition import Partition
from jaxrfde._forest.sampling import sample_cube
from jaxrfde._forest.steps import grid_points
from jaxrfde._forest.trees import Trees, bare, ready_to_score, ready_to_walk
from jaxrfde._forest.trie import Trie


@saved_as("forest", "centring domain trees is_valid capacity")
@pytree
class Forest(Model):
    """A random forest density estimate, made by `fit_forest`."""

    _centring: Centring
    _domain: Domain
    _trees: Trees
    _is_valid: Array  # false after bad input that was traced, and so could not raise
    _capacity: int | None = static()  # as given

    @property
    def depth(self) -> Array:
        """As given or as chosen."""
        return self._trees.depth

    @property
    def smoothing(self) -> Array:
        """As given or as chosen."""
        return self._trees.smoothing

    @property
    def partitions(self) -> Partition:
        """The trees' partitions of the unit cube at `depth`, stacked on a leading axis."""
        stack = self._trees.partitions
        depth = jnp.broadcast_to(self.depth[..., None], stack.depth.shape)
        return dataclasses.replace(stack, depth=depth)

    @property
    def max_depth(self) -> int:
        """The depth at which rows were counted, and so the most that `truncate` can give."""
        return self._trees.max_depth

    @property
    def n_trees(self) -> Array:
        """How many are in use."""
        return self._trees.n_trees

    @property
    def _bounds(self) -> tuple[Array, Array]:
        return self._domain.bounds

    @property
    def _block(self) -> int:
        """A batch reads every tree's table, and a large table takes many rows to repay."""
        return min(2**16, power_of_two(self._trees.tables.capacity // 8, 8192))

    def _facts(self) -> dict[str, Any]:
        return {"n_trees": self.n_trees, "depth": self.depth, "smoothing": self.smoothing}

    @jax.jit
    def _log_prob(self, x: Array) -> Array:  # pyright: ignore[reportIncompatibleMethodOverride]
        def block(x: Array) -> Array:
            points, log_slope = self._locate(x)
            return density.log_density(lax.stop_gradient(self._trees), points) + log_slope

        return map_rows(block, x, rows_per_block(self._centring.d))

    def _sample(self, key: Array, n: int) -> AnyArray:
        return from_noise(self, key, n, row_keys, Forest._from_noise)

    @jax.jit
    def _from_noise(self, noise: RowKeys) -> Array:
        x = self._domain.from_cube(sample_cube(noise.keys, self._trees))
        return jnp.where(self._is_valid, x, jnp.nan)

    def _mass_below(self, x: Array) -> Array:
        """By quadrature in the cube, which is exact for mid-point cuts to depth 16."""
        edges = jnp.linspace(0, 1, 2**16 + 1, dtype=x.dtype)
        middles = self._domain.from_cube(edges[:-1, None] + 2.0**-17)
        masses = jnp.exp(self._log_prob(middles) - self._domain.to_cube(middles)[1][:, 0])
        running = jnp.pad(jnp.cumsum(masses), (1, 0))
        return jnp.interp(self._domain.to_cube(x)[0][:, 0], edges, running / running[-1])

    @jax.jit
    def _log_marginal(self, x: Array, observed: Array) -> Array:
        points, log_det = self._locate(x, observed)
        return marginals.log_marginal(lax.stop_gradient(self._trees), points, observed) + log_det

    @jax.jit
    def _draw_hidden(self, x: Array, keys: RowKeys, observed: Array) -> Array:
        points, log_det = self._locate(x, observed)
        u = marginals.draw_hidden(keys.keys, self._trees, points, observed)
        is_possible = (log_det > -jnp.inf)[:, None] & ~jnp.isnan(u)
        return jnp.where(is_possible, self._domain.from_cube(u), jnp.nan)

    def _locate(self, x: Array, observed: Array | None = None) -> tuple[Array, Array]:
        """Each row's point on the grid, and the log-determinant of the map to the cube."""
        u, log_slope = self._domain.to_cube(x if observed is None else jnp.where(observed, x, 0))
        log_det = jnp.where(self._is_valid, log_slope.sum(1, where=observed), jnp.nan)
        return grid_points(self._trees.steps, lax.stop_gradient(u)), log_det

    def _truncate(self, **sizes: Any) -> Self:
        if other := [name for name in sizes if name not in ("depth", "n_trees", "smoothing")]:
            raise TypeError(f"a forest has no {', '.join(other)}; give depth, n_trees or smoothing")
        max_depth, size = self.max_depth, len(self._trees.partitions.depth)
        if "depth" in sizes:
            depth = sizes["depth"] = checks.traceable_int("depth", sizes["depth"], 0, max_depth)
            max_depth = max_depth if checks.is_traced(depth) else int(depth)
        if "n_trees" in sizes:
            n_trees = sizes["n_trees"] = checks.traceable_int("n_trees", sizes["n_trees"], 1, size)
            size = size if checks.is_traced(n_trees) else int(n_trees)
        if "smoothing" in sizes:
            sizes["smoothing"] = checks.non_negative("smoothing", sizes["smoothing"])
        # A grid of smoothings would otherwise hold a copy of the gains for each one.
        walks = isinstance(self._trees.tables, Trie) and checks.is_traced(sizes.get("smoothing"))
        return _truncate(self, sizes, max_depth, size, walks)


@functools.partial(jax.jit, static_argnames=("max_depth", "size", "walks"))
def _truncate(forest: Forest, settings: dict, max_depth: int, size: int, walks: bool) -> Forest:
    old = forest._trees
    partitions, tables = jax.tree.map(lambda a: a[:size], old.each)
    if max_depth < old.max_depth:
        tables = ready_to_walk(coarsen(bare(tables), max_depth))
    trees = dataclasses.replace(old, partitions=partitions, tables=tables, max_depth=max_depth)
    trees, is_valid = clamp_settings(dataclasses.replace(trees, **settings))
    if max_depth < old.max_depth:
        trees = ready_to_score(trees)
    elif walks:
        trees = dataclasses.replace(trees, has_old_gains=True)
    elif "smoothing" in settings or ("depth" in settings and isinstance(tables, Dense)):
        trees = ready_to_score(trees)
    return dataclasses.replace(forest, _trees=trees, _is_valid=forest._is_valid & is_valid)


def clamp_settings(trees: Trees) -> tuple[Trees, Array]:
    """Brings traced settings into range, so that loops end. Also returns whether they were."""
    depth = jnp.clip(trees.depth, 0, trees.max_depth)
    n_trees = jnp.clip(trees.n_trees, 1, len(trees.partitions.depth))
    is_valid = (depth == trees.depth) & (n_trees == trees.n_trees) & ~jnp.isnan(trees.smoothing)
    return dataclasses.replace(trees, depth=depth, n_trees=n_trees), is_valid


@with_standard_promotion
def loo_log_prob(forest: Forest, x: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """The log density of each training row, under the forest that lacks that row.

    Exact for the forest's map to the cube, depth and smoothing, which stay as they were fitted.

    Args:
        forest: A fitted forest.
        x: `(..., d)`: any of the rows that it counted. For other rows, use `log_prob`.
        weights: Their weights, if it was given any. A row takes min(weight, 1) from its cells.
    """
    check_model("forest", forest, Forest)
    rows = forest._admit("x", x)
    check_same_index("x", x, "weights", weights)
    weights = check_weights(weights, rows.values.size // forest._centring.d)
    return by_rows(_loo_log_prob, forest, rows, weights)


@jax.jit
def _loo_log_prob(forest: Forest, x: Array, weights: Array | None) -> Array:
    weights = jnp.ones(len(x), jnp.int32) if weights is None else weights
    points, log_det = forest._locate(x)
    scores = density.walk(lax.stop_gradient(forest._trees), points, jnp.minimum(weights, 1))
    return jnp.where(weights >= 0, scores + log_det, jnp.nan)
