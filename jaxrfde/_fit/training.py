"""Fits one member: a network for each column, and then boosted trees on what these leave uneven."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._core.batches import in_blocks
from jaxrfde._core.programs import array_module, between_programs, program, repeat
from jaxrfde._data.folds import hold_out
from jaxrfde._data.thinning import thin
from jaxrfde._destructor.layers.boosted import BoostedLayer, no_layers
from jaxrfde._destructor.layers.boosting import grow_layer
from jaxrfde._destructor.stack import Search, Stack, add_layers, start_search
from jaxrfde._fit.member import Member, destroy
from jaxrfde._fit.plan import BLOCK, Plan, wanted_steps
from jaxrfde._fit.table import LIGHT, SharedTable
from jaxrfde._triangular.training import Lesson, make_lesson, train_conditionals

_LEARNING_RATE = 0.035
_TREE_LEARNING_RATE = 0.15
_PATIENCE = 50  # layers
_LAYERS_AT_ONCE = 16  # between which a fit can be interrupted
_LAYER_COST = 5e-5  # nats a row that a layer must gain to be worth its time and its bytes


def fit_member(
    key: Array,
    table: SharedTable,
    index: Array,
    *,
    d: int,
    plan: Plan,
    after_each: Callable[[], Any] = lambda: None,
) -> Member:
    """`after_each` is called for each of the d columns, and then for the trees."""
    sizes = np.array([d, plan.members, plan.step_scale, plan.most_steps], np.float32)
    lesson, rows, tree_key = _start(
        key, table, index, sizes, width=plan.width, tree_rows=plan.tree_rows
    )
    conditionals = train_conditionals(lesson, d, after_each)
    del lesson

    picked, weights, held_out = between_programs(rows)
    seen = jax.tree.map(lambda a: a[picked], between_programs(table.seen))
    u = in_blocks(lambda seen: destroy(conditionals, seen, np.int32(d))[0], seen, BLOCK)
    trees = _boost(tree_key, u, weights, held_out, d, plan)
    after_each()
    return Member(conditionals.resized(d), trees)


@program("width", "tree_rows", light_below=LIGHT)
def _start(
    key: Array, table: SharedTable, index: Array, sizes: Array, *, width: int, tree_rows: int
) -> tuple[Lesson, tuple[Array, ...], Array]:
    """The networks' lesson; the rows for the trees, with their two weights; and the trees' key."""
    d, members, step_scale, most_steps = sizes
    streams = jnp.stack([4 * (index // 2) + 1, 4 * index + 2, 4 * index + 3])
    order_key, network_key, tree_key = jax.vmap(jax.random.fold_in, (None, 0))(key, streams)
    # Members come in pairs, of which the second takes the columns in the opposite order.
    columns = jnp.arange(table.seen.score.shape[1], dtype=jnp.int32)
    draws = jax.random.uniform(order_key, columns.shape, jnp.float32) * (1 - 2 * (index % 2))
    order = jnp.argsort(jnp.where(columns < d, draws, 2)).astype(jnp.int32)

    turn = index.astype(jnp.float32) / members
    parts = hold_out(table.weights, table.folds, turn, table.is_given)
    n = (table.weights > 0).sum() if table.is_given is None else (parts[0] > 0).sum()
    steps = jnp.clip(wanted_steps(jnp, n, d) * step_scale, 1, jnp.maximum(most_steps, 1)).round()
    lesson = make_lesson(
        network_key, table.views, table.seen, order, d, parts, steps, _LEARNING_RATE, width
    )
    picked, weights = thin(table.weights, tree_rows, turn)
    weights /= weights.mean(where=weights > 0)
    return lesson, (picked, *(jnp.where(part[picked] > 0, weights, 0) for part in parts)), tree_key


def no_trees(u: Array, plan: Plan) -> Search:
    return start_search(u, no_layers(plan.layers, plan.depth, plan.columns, u.dtype), plan.layers)


def _boost(key: Array, u: Array, weights: Array, held_out: Array, d: int, plan: Plan) -> Stack:
    numpy = array_module()
    first = no_trees(u, plan)
    step = lambda state: grow_trees(key, state[0], weights, held_out, np.int32(d))
    search = between_programs(repeat(lambda state: state[1], step, (first, np.True_))[0])
    net_gains = search.gains - _LAYER_COST * np.arange(plan.layers + 1, dtype=u.dtype)
    n_layers = numpy.asarray(numpy.nanargmax(net_gains), np.int32)
    layers: BoostedLayer = search.layers
    return Stack(layers.resized(d), n_layers, numpy.zeros(d, u.dtype))


@program(light_below=2**18, level=1)
def grow_trees(
    key: Array, search: Search, weights: Array, held_out: Array, d: Array
) -> tuple[Search, Array]:
    """A few more layers, and whether the search goes on."""
    most, depth = len(search.gains) - 1, search.layers.depth

    def fit_layer(u: Array, index: Array) -> tuple[BoostedLayer, Array, Array]:
        layer_key = jax.random.fold_in(key, index)
        return grow_layer(
            layer_key, u, weights, index, learning_rate=_TREE_LEARNING_RATE, depth=depth, d=d
        )

    until = jnp.minimum(search.tried + _LAYERS_AT_ONCE, most)
    search = add_layers(search, fit_layer, held_out, until, _PATIENCE)
    return search, (search.tried < most) & ~search.is_stale(_PATIENCE)
