"""Keeps a forest from cutting inside the step to which a column was recorded.

All the rows of a tie lie at one point, so cells around it could shrink without end. Jitter would
cure that, but make counts random. Instead such a column is divided into bins of whole steps, each
as near as can be to 1/4096 of the cube. A bin lies at one point of the grid, so a cut leaves it
whole, and a cell's volume is that of the bins in it.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._core.arrays import take
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._data.domain import Domain, segment
from jaxrfde._data.steps import Lattice
from jaxrfde._forest.partition import GRID, GRID_BITS, to_grid

_BIN_BITS = 12
_SHIFT = GRID_BITS - _BIN_BITS


@saved_as("steps", "edges is_stepped")
@pytree
class Steps:
    edges: Array  # (d, 4097), in the cube; a bin that holds no step has no width
    is_stepped: Array  # (d,)


@pytree
class ToGrid:
    """The map from `(n, d)` rows to their points of the grid."""

    domain: Domain
    steps: Steps | None

    def __call__(self, x: Array) -> Array:
        return grid_points(self.steps, self.domain.to_cube(x)[0])


def fit_steps(domain: Domain, lattice: Lattice) -> Steps:
    even = jnp.arange(1, 2**_BIN_BITS, dtype=lattice.step.dtype) / 2**_BIN_BITS
    x = domain.from_cube(jnp.broadcast_to(even[:, None], (len(even), len(lattice.step))))
    nearest_edge = lattice.value(jnp.floor(lattice.position(x)) + 0.5)
    edges = lax.cummax(domain.to_cube(nearest_edge)[0].T, axis=1)
    return Steps(jnp.pad(edges, ((0, 0), (1, 1)), constant_values=(0, 1)), lattice.step > 0)


def grid_points(steps: Steps | None, u: Array) -> Array:
    """Where `(n, d)` rows of the cube lie on the grid."""
    if steps is None:
        return to_grid(u)
    bins = jax.vmap(segment, (0, 1), 1)(steps.edges, u).astype(jnp.int32)
    return jnp.where(steps.is_stepped, bins << _SHIFT, to_grid(u))


def in_cube(steps: Steps | None, column: Array, position: Array, dtype: jnp.dtype) -> Array:
    """The share of a column that lies before a position on the grid."""
    even = position.astype(dtype) / GRID
    if steps is None:
        return even
    first_bin_after = (position + (1 << _SHIFT) - 1) >> _SHIFT
    edge = take(steps.edges.ravel(), column * steps.edges.shape[1] + first_bin_after)
    return jnp.where(take(steps.is_stepped, column), edge, even)
