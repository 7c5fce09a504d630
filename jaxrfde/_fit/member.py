"""One member of an ensemble, and the small programs that score and sample it."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._core.blocks import map_first
from jaxrfde._core.programs import pad_to, program
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.layers.boosted import BoostedLayer
from jaxrfde._destructor.stack import Stack
from jaxrfde._triangular.model import Conditionals
from jaxrfde._triangular.views import DataViews, Seen

_LAYERS_AT_ONCE = 32


@saved_as("member", conditionals="conditionals", trees="trees")
@pytree
class Member:
    conditionals: Conditionals
    trees: Stack  # of boosted layers

    def log_prob(self, seen: Seen) -> Array:
        u, log_density = self.conditionals.forward(seen)
        return log_density.sum(1) + self.trees._forward(u)[1]

    def from_uniform(self, views: DataViews, u: Array) -> Array:
        return self.conditionals.inverse(views, self._without_last_turn()._inverse(u)[0])

    def _without_last_turn(self) -> Stack:
        """As `BoostedLayer.reversed` leaves it, so that a key gives the same rows either way."""
        layers = self.trees._layers
        is_last = jnp.arange(self.trees._size)[:, None] == self.trees._n_layers - 1
        turn = dataclasses.replace(layers._turn, _angle=jnp.where(is_last, 0, layers._turn._angle))
        return dataclasses.replace(self.trees, _layers=dataclasses.replace(layers, _turn=turn))


class PaddedMember:
    """The same methods, as programs that tables share. Each tree's maps are worked out once."""

    def __init__(self, member: Member, columns: int) -> None:
        self._d, self._columns = np.int32(len(member.conditionals.order)), columns
        self._conditionals = jax.device_put(member.conditionals.resized(columns))
        self._trees = member.trees

    def log_prob(self, seen: Seen) -> Array:
        u, total = destroy(self._conditionals, seen, self._d)
        for stack in self._forwards:
            u, total = _through(stack, u, total)
        return total

    def from_uniform(self, views: DataViews, u: Array) -> Array:
        unused = np.zeros(len(u), u.dtype)
        for stack in self._backwards:
            u, unused = _through(stack, u, unused)
        return _restore(self._conditionals, views, u, self._d)

    @functools.cached_property
    def _forwards(self) -> list[Stack]:
        return self._with_maps(self._used_layers(), np.False_)

    @functools.cached_property
    def _backwards(self) -> list[Stack]:
        return self._with_maps(self._used_layers().reversed(), np.True_)

    def _used_layers(self) -> BoostedLayer:
        layers = jax.tree.map(lambda a: a[: self._trees._n_layers], self._trees._layers)
        return layers.resized(self._columns)

    def _with_maps(self, layers: BoostedLayer, inverts: np.bool_) -> list[Stack]:
        n = int(self._trees._n_layers)

        def some(start: int) -> Stack:
            part = lambda a: pad_to(a[start : start + _LAYERS_AT_ONCE], _LAYERS_AT_ONCE)
            count = np.int32(min(_LAYERS_AT_ONCE, n - start))
            return _work_out_maps(jax.tree.map(part, layers), count, inverts)

        return [some(start) for start in range(0, n, _LAYERS_AT_ONCE)]


@program(light_below=2**20, level=1)
def see(views: DataViews, x: Array) -> tuple[Seen, Array]:
    """Also returns what to add to each row's score: 0, or -inf out of bounds, or NaN."""
    lo, hi = views.bounds
    inside = (x >= lo) & (x <= hi) & jnp.isfinite(x)
    excess = jnp.where(jnp.isnan(x).any(1), jnp.nan, jnp.where(inside.all(1), 0, -jnp.inf))
    seen = views.see(jnp.where(inside, x, jnp.clip(jnp.nan_to_num(x), lo, hi)))
    return seen, excess.astype(x.dtype)


@program()
def destroy(conditionals: Conditionals, seen: Seen, d: Array) -> tuple[Array, Array]:
    u, log_density = conditionals.forward(seen, d)
    return u, log_density.sum(1)


@program()
def _restore(conditionals: Conditionals, views: DataViews, u: Array, d: Array) -> Array:
    return conditionals.inverse(views, u, d)


@program(light_below=2**14, level=1)
def _work_out_maps(layers: BoostedLayer, count: Array, inverts: Array) -> Stack:
    mapped = map_first(lambda layer: layer.mapped(inverts), layers, count, 0)
    return Stack(mapped, count, layers._like_a_row()[0])


@program()
def _through(stack: Stack, u: Array, total: Array) -> tuple[Array, Array]:
    u, log_det = stack._forward(u)
    return u, total + log_det
