"""Layers of one shape, stacked so that one loop applies them and one loop fits them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import pick
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._core.shards import Shards
from jaxrfde._destructor.base import CubeDestructor, Destructor
from jaxrfde._destructor.recipe import Recipe

_Mapped = tuple[Array, Array]  # rows, and their log-determinants
_LEAST_GAIN = 1e-4  # nats a row; anything less doesn't renew the patience


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Layers:
    _layers: Any  # every array has a leading axis, of which the first `_n_layers` are used
    _n_layers: Array
    # A file holds only the layers in use.
    _room: int | None = dataclasses.field(default=None, kw_only=True, metadata={"static": True})

    def _is_used(self, room: int) -> np.ndarray:
        return np.arange(room) < np.asarray(self._n_layers)[..., None]

    def _before_saving(self) -> Self:
        room = jax.tree.leaves(self._layers)[0].shape[self._n_layers.ndim]
        layers = jax.tree.map(lambda a: np.asarray(a)[self._is_used(room)], self._layers)
        return dataclasses.replace(self, _layers=layers, _room=room)

    def _after_loading(self) -> Self:
        if self._room is None:
            return self
        is_used = self._is_used(self._room)

        def spread(used: np.ndarray) -> np.ndarray:
            layers = np.zeros(is_used.shape + used.shape[1:], used.dtype)
            layers[is_used] = used
            return layers

        return dataclasses.replace(self, _layers=jax.tree.map(spread, self._layers), _room=None)


@saved_as("stack", "layers n_layers row room")
@pytree
class Stack(Layers, CubeDestructor):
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


def _step(backwards: bool, stack: Stack, i: Array, carry: _Mapped) -> _Mapped:
    layer = pick(stack._layers, stack._n_layers - 1 - i if backwards else i)
    u, log_det = (layer._inverse if backwards else layer._forward)(carry[0])
    return u, carry[1] + log_det


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _run(backwards: bool, stack: Stack, u: Array) -> _Mapped:
    step = functools.partial(_step, backwards, stack)
    return lax.fori_loop(0, stack._n_layers, step, (u, jnp.zeros(len(u), u.dtype)))


@_run.defjvp
@with_standard_promotion
def _run_jvp(backwards: bool, primals: tuple, tangents: tuple) -> tuple:
    """A loop with a traced bound can't be reversed, so derivatives scan, and skip unused layers."""

    def scan(stack: Stack, u: Array) -> _Mapped:
        @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
        def step(carry: _Mapped, i: Array) -> tuple[_Mapped, None]:
            apply = functools.partial(_step, backwards, stack, i)
            return lax.cond(i < stack._n_layers, apply, lambda same: same, carry), None

        indices = jnp.arange(stack._size, dtype=jnp.int32)
        return lax.scan(step, (u, jnp.zeros(len(u), u.dtype)), indices)[0]

    return jax.jvp(scan, primals, tangents)


class Search(NamedTuple):
    u: Array
    layers: Any
    gains: Array  # the mean held-out log-determinant of the first 0, 1, 2, ... layers
    tried: Array
    last_gain_at: Array

    def is_stale(self, patience: Array | int) -> Array:
        return self.tried - self.last_gain_at >= patience


def start_search(u: Array, empty_layers: Any, size: int) -> Search:
    gains, zero = np.append(0, np.full(size, np.nan)).astype(u.dtype), np.int32(0)
    return Search(u, empty_layers, *map(jnp.asarray, (gains, zero, zero)))


def add_layers(
    search: Search,
    fit_layer: Callable[[Array, Array], tuple[Any, Array, Array]],
    held_out: Array,
    most: Array,
    patience: Array | int,
    shards: Shards = Shards(),
) -> Search:
    """Until there are `most`, or the held-out rows stop gaining.

    `fit_layer(u, index)` returns a layer and its `forward` of the rows.
    """
    shares = held_out.astype(search.u.dtype) / shards.total(held_out.sum(dtype=search.u.dtype))

    def add_layer(search: Search) -> Search:
        i, (layer, u, log_det) = search.tried, fit_layer(search.u, search.tried)
        gain = search.gains[i] + shards.total(jnp.vdot(shares, log_det, precision="highest"))
        has_gained = gain > search.gains[search.last_gain_at] + _LEAST_GAIN
        layers = jax.tree.map(lambda all, one: all.at[i].set(one), search.layers, layer)
        last_gain_at = jnp.where(has_gained, i + 1, search.last_gain_at)
        return Search(u, layers, search.gains.at[i + 1].set(gain), i + 1, last_gain_at)

    return lax.while_loop(lambda s: (s.tried < most) & ~s.is_stale(patience), add_layer, search)


def fit_stack(
    rows: tuple, key: Array, recipe: Recipe, most: Array, chooses: Array, size: int, shards: Shards
) -> tuple[Stack, Array]:
    """Fits up to `most` layers greedily. Returns them, and the held-out gain after each.

    `rows` are one device's, with the weights by which they fit the layers, and judge them. If it
    `chooses`, the search ends when the judges no longer gain, and the stack uses the best number.
    """
    u, weights, held_out = rows

    @jax.jit  # traced once, for its shapes and for the loop
    def fit_layer(u: Array, index: Array) -> tuple[Destructor, Array, Array]:
        layer = recipe.fit(jax.random.fold_in(key, index), u, weights, index, total=shards.total)
        if not isinstance(layer, Destructor) or layer._centring.d != u.shape[1]:
            raise TypeError(f"a recipe must return a destructor with {u.shape[1]} columns")
        return layer, *layer._forward(u)

    shapes = jax.eval_shape(fit_layer, u, jnp.int32(0))[0]
    layers = jax.tree.map(lambda s: jnp.zeros((max(size, 1), *s.shape), s.dtype), shapes)
    patience = jnp.where(chooses, recipe.patience, np.iinfo(np.int32).max)
    search = add_layers(start_search(u, layers, size), fit_layer, held_out, most, patience, shards)
    n_layers = jnp.where(chooses, jnp.nanargmax(search.gains).astype(jnp.int32), search.tried)
    return Stack(search.layers, n_layers, jnp.zeros(u.shape[1], u.dtype)), search.gains[1:]
