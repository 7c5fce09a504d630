"""Boosted layers across columns, which even out what a chain of continuous columns leaves.

They act on the chain's conditional CDFs, `(d, n)`, and find detail that no one column shows.
"""

from typing import Any

import jax
from jax import Array

from jaxrfde._chains.plan import Plan
from jaxrfde._conditional.boosting import boost
from jaxrfde._conditional.stages import stage
from jaxrfde._core.arrays import pad_to
from jaxrfde._core.blocks import map_first
from jaxrfde._core.modes import is_dispatching, xp
from jaxrfde._core.programs import program
from jaxrfde._destructor.layers.boosted import no_layers
from jaxrfde._destructor.layers.boosting import grow_layer
from jaxrfde._destructor.stack import Stack

_LEARNING_RATE = 0.15
_PATIENCE = 40  # layers


def fit_across(seed: Array, u: Array, weights: Array, held_out: Array, plan: Plan) -> Stack:
    data = seed, weights, xp.asarray(len(u), "int32")
    empty = no_layers(plan.across.layers, plan.across.depth, plan.columns, u.dtype)
    rows = pad_to(xp.clip(u, 0, 1), plan.columns).T
    return Stack(*boost(_grow, empty, rows, data, held_out, _PATIENCE), _row=0 * rows[0])


def log_density(layers: Stack, u: Array) -> Array:
    return _forward(_ready(layers, False), pad_to(xp.clip(u, 0, 1), len(layers._row)))


def from_uniform(layers: Stack, u: Array) -> Array:
    return _inverse(_ready(layers, True), pad_to(u, len(layers._row)))[: len(u)]


def _grow(u: Array, index: Array, depth: int, data: Any) -> Any:
    (seed, weights, d), settings = data, {"learning_rate": _LEARNING_RATE, "depth": depth}
    key = jax.random.fold_in(jax.random.key(seed), index)
    return grow_layer(key, u, weights, index, d=d, **settings)


def _ready(layers: Stack, inverts: bool) -> Stack:
    """Between programs, the trees' maps are worked out once for all the blocks of rows."""
    return _with_maps(layers, xp.asarray(inverts)) if is_dispatching() else layers


@program(is_light=True)
def _with_maps(stack: Stack, inverts: Array) -> Stack:
    mapped = map_first(lambda layer: layer.mapped(inverts), stack._layers, stack._n_layers, 0)
    return Stack(mapped, stack._n_layers, stack._row)


_forward = stage(lambda layers, u: layers._forward(u.T)[1])
_inverse = stage(lambda layers, u: layers._inverse(u.T)[0].T)
