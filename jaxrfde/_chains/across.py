"""Boosted layers across columns, which even out what a chain of continuous columns leaves.

They act on the chain's conditional CDFs, `(n, d)`, and find detail that no one column shows.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._chains.cells import Outcome
from jaxrfde._chains.chains import Chains
from jaxrfde._chains.dividing import by_member
from jaxrfde._chains.plan import Across
from jaxrfde._conditional.boosting import boost
from jaxrfde._core.arrays import pad_to, pick
from jaxrfde._core.batches import in_blocks
from jaxrfde._core.blocks import map_first
from jaxrfde._core.checks import is_traced
from jaxrfde._core.programs import SMALL, each, program, to_numpy
from jaxrfde._destructor.layers.boosted import no_layers
from jaxrfde._destructor.layers.boosting import grow_layer
from jaxrfde._destructor.stack import Stack

_LEARNING_RATE = 0.15
PATIENCE = 40  # layers
_BLOCK, _FEW = 2048, 32  # rows


@program("sizes", "patience", light_below=SMALL)
def fit_across(
    seed: Array,
    u: Array,
    d: Array,
    weights: Array,
    held_out: Array,
    old: tuple[Stack, Array] | None,
    *,
    sizes: Across,
    patience: int,
) -> Stack:
    """`u` is padded past its d columns.

    `old` may be an earlier model's layers, and whether they may be kept if held-out rows gain.
    """

    def grow() -> Stack:
        empty = no_layers(sizes.layers, sizes.depth, u.shape[1], u.dtype)
        grown = boost(_grow, empty, u, (seed, weights, d), held_out, patience)
        return Stack(*grown, _row=0 * u[0])

    u = jnp.clip(u, 0, 1)
    if old is None:
        return grow()
    is_kept = old[1] & ((old[0]._forward(u)[1] * held_out).sum() >= 0)
    return jax.lax.cond(is_kept, lambda: old[0], grow)


def needed(chains: Chains, found: Outcome) -> tuple[Array, Array] | None:
    """What `log_gains` needs of a walk."""
    return None if chains.across is None else (found.start, found.log_ratio)


def log_gains(chains: Chains, places: tuple[Array, Array] | None) -> Any:
    """What the layers add to the log density of `(n, members, particles)`."""
    if places is None:
        return 0
    (n, members, k), d = places[1].shape, places[0].shape[-1]

    def of_member(member: Array) -> Array:
        rows = places[0][:, member].reshape(n * k, d), places[1][:, member].reshape(n * k)
        return _apply(_log_gain, chains, member, rows, False).reshape(n, k)

    return each(of_member, members, places[0][:, 0].size).swapaxes(0, 1)


def from_uniform(chains: Chains, choices: Array, u: Array) -> Array:
    """The levels at which each row's chosen member draws it."""
    if chains.across is None:
        return u
    d, u = u.shape[1], pad_to(u, None, chains.across._row.shape[-1])
    inverse = lambda member, rows: _apply(_inverse, chains, member, rows, True)
    return by_member(inverse, choices, u, chains.members, 2 * _BLOCK)[:, :d]


def _grow(u: Array, index: Array, depth: int, data: Any) -> Any:
    seed, weights, d = data
    key = jax.random.fold_in(jax.random.key(seed), index)
    return grow_layer(key, u, weights, index, d=d, learning_rate=_LEARNING_RATE, depth=depth)


def _apply(f: Callable[..., Array], chains: Chains, member: Any, rows: Any, inverts: bool) -> Array:
    if is_traced(rows):
        return f(pick(jax.tree.map(jnp.asarray, chains.across), member), rows)
    # The trees' maps are worked out anew in each call, and then serve all of its blocks.
    layers = _with_maps(pick(to_numpy(chains.across), member), np.bool_(inverts))
    size = _FEW if len(jax.tree.leaves(rows)[0]) <= 4 * _FEW else _BLOCK
    return in_blocks(lambda block: f(layers, block), rows, size)


@program(light_below=SMALL)
def _with_maps(stack: Stack, inverts: Array) -> Stack:
    mapped = map_first(lambda layer: layer.mapped(inverts), stack._layers, stack._n_layers, 0)
    return Stack(mapped, stack._n_layers, stack._row)


@program()
def _log_gain(layers: Stack, rows: tuple[Array, Array]) -> Array:
    """They reshape only the part with no unseen cell. `log_ratio` is of the whole to that part."""
    u, log_ratio = rows
    gain = layers._forward(jnp.clip(u, 0, 1))[1]
    return jnp.logaddexp(gain - log_ratio, jnp.log(-jnp.expm1(-jnp.maximum(log_ratio, 1e-12))))


@program()
def _inverse(layers: Stack, u: Array) -> Array:
    return layers._inverse(u)[0]
