"""The two scales on which a triangular layer sees each column.

Dependence between columns is simplest on a smooth scale, and spikes vanish on the scale of ranks.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._data.domain import Domain
from jaxrfde._destructor.layers.normal import inside, is_lost, log_normal, normal_scores
from jaxrfde._destructor.start import Curves


class Seen(NamedTuple):
    """Values on both scales, each with the log of its derivative."""

    score: Array  # about standard normal
    log_score_slope: Array
    rank: Array  # about uniform on [0, 1]
    log_rank_slope: Array


@saved_as("data_views", curves="curves", domain="domain")
@pytree
class DataViews:
    """Of columns in data space. Every array has one entry for each column."""

    curves: Curves
    domain: Domain

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self.domain.bounds

    @property
    def limits(self) -> Array:
        """`(2, d)`: the least and the greatest finite values."""
        return jnp.nan_to_num(jnp.stack(self.bounds))

    @property
    def score_limits(self) -> Array:
        return self.curves.scores(self.limits)[0].T

    @property
    def bins(self) -> Array:
        """Of the histogram behind the ranks."""
        return (self.domain.slope > 0).sum(1, dtype=self.domain.slope.dtype)

    def see(self, x: Array) -> Seen:
        return Seen(*self.curves.scores(x), *self.domain.to_cube(x))

    def is_lost(self, x: Array) -> Array:
        return jnp.zeros(x.shape, bool)


@saved_as("cube_views", zeros="zeros")
@pytree
class CubeViews:
    """Of columns that are in the unit cube already."""

    zeros: Array

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self.zeros, self.zeros + 1

    @property
    def limits(self) -> Array:
        return jnp.stack(self.bounds)

    @property
    def score_limits(self) -> Array:
        return normal_scores(self.limits).T

    @property
    def bins(self) -> Array:
        return self.zeros

    def see(self, x: Array) -> Seen:
        z = normal_scores(x)
        return Seen(z, -log_normal(z), jnp.where(inside(x) < x, 1, x), jnp.zeros_like(x))

    def is_lost(self, x: Array) -> Array:
        return is_lost(x)


Views = DataViews | CubeViews
