"""Adds layers of trees for as long as held-out rows gain by them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._core.modes import xp
from jaxrfde._core.programs import program, repeat
from jaxrfde._destructor.stack import Search, add_layers, start_search

_LAYER_COST = 2e-5  # nats a row that a layer must gain to be worth its time and its bytes
_LAYERS_AT_ONCE = 16  # between which a fit can be interrupted


def boost(
    grow: Callable[..., Any], empty: Any, state: Array, data: Any, held_out: Array, patience: int
) -> tuple[Any, Array]:
    """Fills a stack of `empty` layers, and says how many to use.

    `grow(state, index, depth, data)` gives a layer, the state after it, and each row's gain.
    """
    most = len(jax.tree.leaves(empty)[0])
    step = lambda old: _add_layers(old[0], data, held_out, grow=grow, patience=patience)
    search = repeat(lambda old: old[1], step, (start_search(state, empty, most), np.True_))[0]
    net_gains = search.gains - _LAYER_COST * np.arange(most + 1, dtype=state.dtype)
    return search.layers, xp.nanargmax(net_gains).astype(np.int32)


@program("grow", "patience", is_light=True)
def _add_layers(
    search: Search, data: Any, held_out: Array, *, grow: Callable[..., Any], patience: int
) -> tuple[Search, Array]:
    """A few more layers, and whether the search goes on. A longer search earns more patience."""
    most, depth = len(search.gains) - 1, search.layers.depth
    until, earned = jnp.minimum(search.tried + _LAYERS_AT_ONCE, most), search.last_gain_at // 4
    fit_layer = lambda state, index: grow(state, index, depth, data)
    search = add_layers(search, fit_layer, held_out, until, patience + earned)
    return search, (search.tried < most) & ~search.is_stale(patience + earned)
