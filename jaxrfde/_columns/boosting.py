"""Adds trees to a conditional, for as long as held-out rows gain by them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns import questions
from jaxrfde._columns.conditional import Conditional
from jaxrfde._columns.head import Head
from jaxrfde._columns.lesson import (
    BLOCK,
    Lesson,
    Sizes,
    Table,
)
from jaxrfde._columns.trees import Tree, Trees, grow_tree
from jaxrfde._core.batches import in_blocks
from jaxrfde._core.programs import array_module, between_programs, program, repeat
from jaxrfde._destructor.stack import Search, add_layers, start_search

TREE_RATE = 0.15
PATIENCE = 16
LAYER_COST = 2e-5  # nats a row that a layer must gain to be worth its time and its bytes
_LAYERS_AT_ONCE = 16  # between which a fit can be interrupted


def add_trees(
    conditional: Conditional, table: Table, head: Head, x: Array, lesson: Lesson, sizes: Sizes
) -> Conditional:
    numpy = array_module()
    (picked, *weights), traits, x = between_programs((lesson.tree_rows, table.traits, x))
    weights = [numpy.where(numpy.isnan(x[picked]), 0, part) for part in weights]
    place = lambda rows: questions.place(conditional, head, rows[0].T, rows[1])[1:]
    places, inputs = in_blocks(place, (traits.T[picked], x[picked]), BLOCK)
    first = start_search(places.T, conditional.trees._layers, sizes.layers)
    inputs = jax.device_put(inputs.T)
    step = lambda state: _grow(lesson.key, state[0], inputs, lesson.tree_odds, *weights)
    search = between_programs(repeat(lambda state: state[1], step, (first, np.True_))[0])
    net_gains = search.gains - LAYER_COST * np.arange(sizes.layers + 1, dtype=x.dtype)
    trees = Trees(search.layers, numpy.asarray(numpy.nanargmax(net_gains), np.int32))
    return dataclasses.replace(conditional, trees=trees)


@program(light_below=2**18, level=1)
def _grow(
    key: Array, search: Search, inputs: Array, odds: Array, weights: Array, held_out: Array
) -> tuple[Search, Array]:
    """A few more layers, and whether the search goes on. A longer search earns more patience."""
    most, depth = len(search.gains) - 1, search.layers.depth
    rate, patience = jnp.asarray(TREE_RATE, inputs.dtype), PATIENCE + search.last_gain_at // 4

    def fit_layer(places: Array, index: Array) -> tuple[Tree, Array, Array]:
        return grow_tree(jax.random.fold_in(key, index), places, inputs, odds, weights, rate, depth)

    search = add_layers(
        search, fit_layer, held_out, jnp.minimum(search.tried + _LAYERS_AT_ONCE, most), patience
    )
    return search, (search.tried < most) & ~search.is_stale(patience)
