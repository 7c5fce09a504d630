"""Adds trees for as long as held-out rows gain by them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns.splitting import Trees
from jaxrfde._core.programs import array_module, between_programs, program, repeat, to_device
from jaxrfde._destructor.stack import Search, add_layers, start_search

_PATIENCE = 16  # layers
_LAYER_COST = 2e-5  # nats a row that a layer must gain to be worth its time and its bytes
_LAYERS_AT_ONCE = 16  # between which a fit can be interrupted


def boost(
    key: Array,
    grow: Callable[..., Any],
    room: Trees,
    state: Array,
    inputs: Array,
    odds: Array,
    weights: Array,
    held_out: Array,
) -> Trees:
    """`grow` is one of those in `trees`, and `state` is what it changes."""
    numpy, most, inputs = array_module(), len(room._layers.feature), to_device(inputs)
    step = lambda old: _add(key, old[0], inputs, odds, weights, held_out, grow=grow)
    first = start_search(state, room._layers, most), np.True_
    search = between_programs(repeat(lambda old: old[1], step, first)[0])
    net_gains = search.gains - _LAYER_COST * np.arange(most + 1, dtype=state.dtype)
    return Trees(search.layers, numpy.asarray(numpy.nanargmax(net_gains), np.int32))


@program("grow", light_below=2**18, level=1)
def _add(
    key: Array,
    search: Search,
    inputs: Array,
    odds: Array,
    weights: Array,
    held_out: Array,
    *,
    grow: Callable[..., Any],
) -> tuple[Search, Array]:
    """A few more layers, and whether the search goes on. A longer search earns more patience."""
    most, depth = len(search.gains) - 1, search.layers.depth
    fit_layer = lambda state, i: grow(
        jax.random.fold_in(key, i), state, inputs, odds, weights, depth
    )
    patience, until = (
        _PATIENCE + search.last_gain_at // 4,
        jnp.minimum(search.tried + _LAYERS_AT_ONCE, most),
    )
    search = add_layers(search, fit_layer, held_out, until, patience)
    return search, (search.tried < most) & ~search.is_stale(patience)
