"""Scores and samples what `fit` made of plain numbers in formats 1 and 2."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._chains.dividing import by_member
from jaxrfde._chains.drawing import uniform_rows
from jaxrfde._core.arrays import pick
from jaxrfde._core.blocks import map_rows, rows_per_block
from jaxrfde._core.centring import Centring
from jaxrfde._core.model import Model
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._data.domain import Domain
from jaxrfde._destructor.stack import Stack
from jaxrfde._destructor.start import Curves
from jaxrfde._storage.old_triangular import Conditionals, Seen


@saved_as("data_views", "curves domain")
@pytree
class DataViews:
    curves: Curves
    domain: Domain

    def see(self, x: Array) -> Seen:
        return Seen(*self.curves.scores(x), *self.domain.to_cube(x))

    def see_column(self, j: Array, x: Array) -> Seen:
        return pick(pick(self, j[None]).see(x[:, None]), slice(None), 0)


@saved_as("member", "conditionals trees")
@pytree
class Member:
    conditionals: Conditionals
    trees: Stack  # of boosted layers

    def forward(self, seen: Seen) -> tuple[Array, Array]:
        u, log_density = self.conditionals.forward(seen)
        u, log_det = self.trees._forward(u)
        return u, log_density.sum(1) + log_det


@saved_as("ensemble", "centring views members is_valid")
@pytree
class OldEnsemble(Model):
    _centring: Centring
    _views: DataViews
    _members: Member  # stacked
    _is_valid: Array

    @property
    def _bounds(self) -> tuple[Array, Array]:
        return self._views.domain.bounds

    def _facts(self) -> dict[str, Any]:
        return {"members": self._members.conditionals.order.shape[-2]}

    def _log_prob(self, x: Array) -> Array:
        return _log_prob(self, x)

    def _sample(self, key: Array, n: int) -> Array:
        return _sample(key, self, n)

    def _mass_below(self, x: Array) -> Array:
        seen = self._views.see(x)
        return lax.map(lambda member: member.forward(seen)[0], self._members).mean(0)[:, 0]


@jax.jit
def _log_prob(model: OldEnsemble, x: Array) -> Array:
    def block(x: Array) -> Array:
        lo, hi = model._bounds
        inside = (x >= lo) & (x <= hi) & jnp.isfinite(x)
        seen = model._views.see(jnp.where(inside, x, model._views.curves.centre.clip(lo, hi)))
        scores = lax.map(lambda member: member.forward(seen)[1], model._members)
        scores = jnp.where(inside.all(1), jax.nn.logsumexp(scores, 0, b=1 / len(scores)), -jnp.inf)
        return jnp.where(jnp.isnan(x).any(1) | ~model._is_valid, jnp.nan, scores)

    return map_rows(block, x, rows_per_block(4 * x.shape[1]))


@functools.partial(jax.jit, static_argnums=2)
def _sample(key: Array, model: OldEnsemble, n: int) -> Array:
    (members, d), views = model._members.conditionals.order.shape, model._views

    def draw(i: Array, u: Array) -> Array:
        member, limits = pick(model._members, i), map(jnp.nan_to_num, model._bounds)
        return member.conditionals.inverse(views.see_column, member.trees._inverse(u)[0], *limits)

    choices, u = uniform_rows(key, n, d, members, views.curves.centre.dtype)
    rows = by_member(draw, choices, u, members, rows_per_block(128))
    return jnp.where(model._is_valid, rows, jnp.nan)
