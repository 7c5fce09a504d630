"""Adds layers of trees for as long as held-out rows gain by them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._destructor.stack import Search, add_layers, start_search

_LAYER_COST = 2e-5  # nats a row that a layer must gain to be worth its time and its bytes
_LAYERS_A_ROUND = 16  # after each round, a search that is still gaining earns more patience


def boost(
    grow: Callable[..., Any], empty: Any, state: Array, data: Any, held_out: Array, patience: int
) -> tuple[Any, Array]:
    """Fills a stack of `empty` layers, and says how many to use.

    `grow(state, index, depth, data)` gives a layer, the state after it, and each row's gain.
    """
    most = len(jax.tree.leaves(empty)[0])
    fit_layer = lambda state, index: grow(state, index, empty.depth, data)

    def add_round(carry: tuple[Search, Array]) -> tuple[Search, Array]:
        search = carry[0]
        until, earned = jnp.minimum(search.tried + _LAYERS_A_ROUND, most), search.last_gain_at // 4
        search = add_layers(search, fit_layer, held_out, until, patience + earned)
        return search, (search.tried < most) & ~search.is_stale(patience + earned)

    first = start_search(state, empty, most), (held_out > 0).any()
    search = lax.while_loop(lambda carry: carry[1], add_round, first)[0]
    net_gains = search.gains - _LAYER_COST * np.arange(most + 1, dtype=state.dtype)
    return search.layers, jnp.nanargmax(net_gains).astype(np.int32)
