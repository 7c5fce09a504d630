"""Layers of one shape, stacked so that one loop applies them and one loop fits them."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._core.shards import Shards
from jaxrfde._destructor.base import CubeDestructor, Destructor
from jaxrfde._destructor.recipe import Recipe

_LEAST_GAIN = 1e-4  # nats a row; anything less doesn't renew the patience


@saved_as("stack", layers="_layers", n_layers="_n_layers", row="_row")
@pytree
class Stack(CubeDestructor):
    _layers: Destructor  # every array has a leading axis, of which the first `_n_layers` are used
    _n_layers: Array
    _row: Array

    def _like_a_row(self) -> Array:
        return self._row

    def _forward(self, x: Array) -> tuple[Array, Array]:
        return _run(False, self, x)

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        return _run(True, self, u)

    @property
    def _size(self) -> int:
        return len(jax.tree.leaves(self._layers)[0])

    def _first(self, n_layers: Array, size: int) -> "Stack":
        layers = jax.tree.map(lambda a: a[: max(size, 1)], self._layers)
        return dataclasses.replace(self, _layers=layers, _n_layers=n_layers)


def _step(
    backwards: bool, stack: Stack, i: Array, carry: tuple[Array, Array]
) -> tuple[Array, Array]:
    index = stack._n_layers - 1 - i if backwards else i
    layer = jax.tree.map(lambda a: a[index], stack._layers)
    u, log_det = (layer._inverse if backwards else layer._forward)(carry[0])
    return u, carry[1] + log_det


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _run(backwards: bool, stack: Stack, u: Array) -> tuple[Array, Array]:
    step = functools.partial(_step, backwards, stack)
    return lax.fori_loop(0, stack._n_layers, step, (u, jnp.zeros(len(u), u.dtype)))


@_run.defjvp
def _run_jvp(backwards: bool, primals: tuple, tangents: tuple) -> tuple:
    """A loop with a traced bound can't be reversed, so derivatives scan, and skip unused layers."""

    def scan(stack: Stack, u: Array) -> tuple[Array, Array]:
        @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
        def step(carry: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], None]:
            apply = functools.partial(_step, backwards, stack, i)
            return lax.cond(i < stack._n_layers, apply, lambda same: same, carry), None

        indices = jnp.arange(stack._size, dtype=jnp.int32)
        return lax.scan(step, (u, jnp.zeros(len(u), u.dtype)), indices)[0]

    return jax.jvp(scan, primals, tangents)


class _Search(NamedTuple):
    u: Array
    layers: Destructor
    gains: Array  # the mean held-out log-determinant of the first 0, 1, 2, ... layers
    tried: Array
    last_gain_at: Array


def fit_stack(
    key: Array,
    recipe: Recipe,
    u: Array,
    weights: Array,
    held_out: Array,
    most: Array,
    size: int,
    stop_early: Array | bool,
    shards: Shards = Shards(),
) -> tuple[Stack, Array]:
    """Fits up to `most` layers greedily. Returns them, and the held-out gain after each.

    `held_out` weighs the rows that judge the layers. With `stop_early` the search ends when they
    no longer gain, and the stack uses the best number. With `shards`, the rows are one device's.
    """
    shares = held_out.astype(u.dtype) / shards.total(held_out.sum(dtype=u.dtype))

    @jax.jit  # traced once, for its shapes and for the loop
    def fit_layer(u: Array, index: Array) -> Destructor:
        layer = recipe.fit(jax.random.fold_in(key, index), u, weights, index, total=shards.total)
        if not isinstance(layer, Destructor) or layer._centring.d != u.shape[1]:
            raise TypeError(f"a recipe must return a destructor with {u.shape[1]} columns")
        return layer

    def add_layer(search: _Search) -> _Search:
        i, layer = search.tried, fit_layer(search.u, search.tried)
        u, log_det = layer._forward(search.u)
        gain = search.gains[i] + shards.total(jnp.vdot(shares, log_det, precision="highest"))
        has_gained = gain > search.gains[search.last_gain_at] + _LEAST_GAIN
        layers = jax.tree.map(lambda all, one: all.at[i].set(one), search.layers, layer)
        last_gain_at = jnp.where(has_gained, i + 1, search.last_gain_at)
        return _Search(u, layers, search.gains.at[i + 1].set(gain), i + 1, last_gain_at)

    def goes_on(search: _Search) -> Array:
        is_stale = search.tried - search.last_gain_at >= recipe.patience
        return (search.tried < most) & ~(is_stale & stop_early)

    zero = jnp.int32(0)
    shapes = jax.eval_shape(fit_layer, u, zero)
    layers = jax.tree.map(lambda s: jnp.zeros((max(size, 1), *s.shape), s.dtype), shapes)
    gains = jnp.full(size + 1, jnp.nan, u.dtype).at[0].set(0)
    search = lax.while_loop(goes_on, add_layer, _Search(u, layers, gains, zero, zero))
    n_layers = jnp.where(stop_early, jnp.nanargmax(search.gains).astype(jnp.int32), search.tried)
    return Stack(search.layers, n_layers, jnp.zeros(u.shape[1], u.dtype)), search.gains[1:]
