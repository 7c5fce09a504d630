"""The forest as users hold it: trees on the cube, behind a map from their data."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrfde import _checks
from jaxrfde._blocks import map_rows, rows_per_block
from jaxrfde._domain import Domain
from jaxrfde._forest import conditioning, density
from jaxrfde._forest.counting import coarsen
from jaxrfde._forest.sampling import sample_cube
from jaxrfde._forest.steps import grid_points
from jaxrfde._forest.trees import Trees, ready_to_score, ready_to_walk
from jaxrfde._frame import Frame, Rows
from jaxrfde._model import Model, check_model
from jaxrfde._partition import Partition
from jaxrfde._pytree import pytree, static
from jaxrfde._shards import by_rows
from jaxrfde._training import check_weights


@pytree
class Forest(Model):
    """A random forest density estimate, made by `fit_forest`."""

    _frame: Frame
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

    def _log_prob(self, x: Array) -> Array:
        def block(x: Array) -> Array:
            points, log_slope = self._locate(x)
            return density.log_density(lax.stop_gradient(self._trees), points) + log_slope

        return map_rows(block, x, rows_per_block(self._frame.d))

    def _sample(self, key: Array, n: int) -> Array:
        x = self._domain.from_cube(sample_cube(key, self._trees, n))
        return jnp.where(self._is_valid, x, jnp.nan)

    def _log_marginal(self, x: Array, observed: Array) -> Array:
        points, log_det = self._locate(x, observed)
        return conditioning.log_marginal(lax.stop_gradient(self._trees), points, observed) + log_det

    def _draw_hidden(self, key: Array, x: Array, observed: Array) -> Array:
        points, log_det = self._locate(x, observed)
        u = conditioning.draw_hidden(jax.random.split(key, len(x)), self._trees, points, observed)
        is_possible = (log_det > -jnp.inf)[:, None] & ~jnp.isnan(u)
        return jnp.where(is_possible, self._domain.from_cube(u), jnp.nan)

    def _locate(self, x: Array, observed: Array | None = None) -> tuple[Array, Array]:
        """Each row's point on the grid, and the log-determinant of the map to the cube."""
        u, log_slope = self._domain.to_cube(x)
        log_det = jnp.where(self._is_valid, log_slope.sum(1, where=observed), jnp.nan)
        return grid_points(self._trees.steps, lax.stop_gradient(u)), log_det

    def _truncate(
        self, depth: Any = None, n_trees: Any = None, smoothing: Any = None, **other: Any
    ) -> Self:
        if other:
            raise TypeError(f"a forest has no {', '.join(other)}; give depth, n_trees or smoothing")
        trees = self._trees
        new_depth, new_size = trees.max_depth, len(trees.partitions.depth)
        if depth is not None:
            depth = _checks.traceable_int("depth", depth, 0, trees.max_depth)
            new_depth = new_depth if _checks.is_traced(depth) else int(depth)
        if n_trees is not None:
            n_trees = _checks.traceable_int("n_trees", n_trees, 1, new_size)
            new_size = new_size if _checks.is_traced(n_trees) else int(n_trees)
        if smoothing is not None:
            smoothing = _checks.non_negative("smoothing", smoothing)
        return _truncate(self, depth, n_trees, smoothing, new_depth, new_size)


@functools.partial(jax.jit, static_argnames=("max_depth", "size"))
def _truncate(
    forest: Forest, depth: Any, n_trees: Any, smoothing: Any, max_depth: int, size: int
) -> Forest:
    old = forest._trees
    partitions, tables = jax.tree.map(lambda a: a[:size], old.each)
    if max_depth < old.max_depth:
        tables = coarsen(tables, max_depth, old.smoothing.dtype)
    given = {"depth": depth, "n_trees": n_trees, "smoothing": smoothing}
    settings = {name: value for name, value in given.items() if value is not None}
    trees = dataclasses.replace(
        old, partitions=partitions, tables=tables, max_depth=max_depth, **settings
    )
    trees, is_valid = clamp_settings(trees)
    if depth is not None or smoothing is not None:
        trees = ready_to_score(trees)
    return dataclasses.replace(forest, _trees=trees, _is_valid=forest._is_valid & is_valid)


def clamp_settings(trees: Trees) -> tuple[Trees, Array]:
    """Brings traced settings into range, so that loops end. Also returns whether they were."""
    depth = jnp.clip(trees.depth, 0, trees.max_depth)
    n_trees = jnp.clip(trees.n_trees, 1, len(trees.partitions.depth))
    is_valid = (depth == trees.depth) & (n_trees == trees.n_trees) & ~jnp.isnan(trees.smoothing)
    return dataclasses.replace(trees, depth=depth, n_trees=n_trees), is_valid


def loo_log_prob(forest: Forest, x: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """The log density of each training row, under the forest that lacks that row.

    Exact for the forest's map to the cube, depth and smoothing, which stay as they were fitted.

    Args:
        forest: A fitted forest.
        x: `(..., d)`: any of the rows that it counted. For other rows, use `log_prob`.
        weights: Their weights, if it was given any. A row takes min(weight, 1) from its cells.
    """
    check_model("forest", forest, Forest)
    rows = forest._frame.admit("x", x)
    weights = check_weights(weights, rows.values.size // forest._frame.d)
    return by_rows(_loo_log_prob, forest, rows, weights)


@jax.jit
def _loo_log_prob(forest: Forest, rows: Rows, weights: Array | None) -> Array:
    x = forest._frame.centre(rows)
    weights = jnp.ones(len(x), jnp.int32) if weights is None else weights
    points, log_det = forest._locate(x)
    trees = lax.stop_gradient(ready_to_walk(forest._trees))
    scores = density.walk(trees, points, jnp.minimum(weights, 1)) + log_det
    return jnp.where(weights >= 0, scores, jnp.nan).reshape(forest._frame.batch_shape(rows.values))
