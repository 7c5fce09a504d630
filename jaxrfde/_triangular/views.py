"""The two scales on which a triangular layer sees each column.

Dependence between columns is simplest on a smooth scale, and spikes vanish on the scale of ranks.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import count_while, take, unfused
from jaxrfde._core.programs import pad_to
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._data.domain import Domain, cdf_within, piece_at, segment
from jaxrfde._destructor.layers.normal import (
    inside,
    invert_between,
    invert_cdf,
    is_lost,
    log_normal,
    normal_scores,
    reachable,
)
from jaxrfde._destructor.start import Curves

_TAIL_STEPS = 2.0 ** np.arange(-8, 40, 0.5)  # more knots for a search, in units of the tail's scale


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

    def solve(self, cdf: Callable[[Seen], Array], u: Array) -> tuple[Array, Array]:
        """For one column's slice, the values at which `cdf` is `u`, and their scores.

        It finds the segment between two knots first, so that the rest needs no look-up.
        """
        domain, target = self.domain, lax.stop_gradient(reachable(u))
        reaches = jnp.minimum(domain.tail_scale[:, None] * _TAIL_STEPS.astype(u.dtype), 1e37)
        knots = jnp.hstack(
            [domain.knots[0] - reaches[0, ::-1], domain.knots, domain.knots[-1] + reaches[1]]
        )
        pieces = piece_at(domain, segment(domain.knots, knots))
        see = lambda piece, x: Seen(*self.curves.scores(x), *cdf_within(domain, piece, x))
        look_up = lambda tables, i: unfused(jax.tree.map(lambda a: take(a, i), tables))

        def is_below(i: Array) -> Array:
            score, rank = look_up((at_knots.score, at_knots.rank), i)
            return cdf(Seen(score, score, rank, rank)) < target

        at_knots = see(pieces, knots)
        i = jnp.clip(count_while(is_below, len(knots), u.shape) - 1, 0, len(knots) - 2)
        piece, lo, hi = look_up((pieces, knots, knots[1:]), i)
        x = invert_between(lambda x: cdf(see(piece, x)), u, lo, hi)
        return x, self.curves.scores(x)[0]

    def resized(self, d: int) -> "DataViews":
        """With padding added or removed. An added column has no bounds."""
        views = jax.tree.map(lambda a: pad_to(a[:d], d, mode="edge"), self)
        tail_scale = pad_to(self.domain.tail_scale[:d], d, constant_values=1)
        return DataViews(views.curves, dataclasses.replace(views.domain, tail_scale=tail_scale))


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

    def solve(self, cdf: Callable[[Seen], Array], u: Array) -> tuple[Array, Array]:
        x = invert_cdf(lambda x: cdf(self.see(x)), u, 0, 1)
        return x, normal_scores(x)


Views = DataViews | CubeViews
