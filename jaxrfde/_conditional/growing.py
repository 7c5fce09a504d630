"""Grows a conditional's trees, on the places that its networks give to some rows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._conditional import trees
from jaxrfde._conditional.conditional import tree_inputs_of
from jaxrfde._conditional.head import Place
from jaxrfde._conditional.inputs import Inputs
from jaxrfde._conditional.splitting import Trees, no_trees
from jaxrfde._conditional.training import FEW_ROWS
from jaxrfde._core.programs import SMALL, program


class Placed(NamedTuple):
    """Rows lie along the last axis."""

    features: Array
    start: Array
    width: Array
    predicted_rank: Array  # NaN where the networks have no say, as at a gap
    training: Array  # weights
    held_out: Array


@program("layers", "depth", "forgets", light_below=SMALL)
def grow_trees(
    seed: Array,
    inputs: Inputs,
    odds: Array,
    rows: Placed,
    carried: tuple[Trees, Array] | None,
    *,
    layers: int,
    depth: int,
    forgets: bool,
) -> Trees:
    """Or an earlier model's trees, if they may be kept, and the held-out rows still gain by them.

    `odds` are the log odds of trying each input.
    """
    is_used = ~jnp.isnan(rows.predicted_rank)
    training, held_out = rows.training * is_used, rows.held_out * is_used
    parts = rows.start, rows.width, rows.predicted_rank
    start, width, rank = (jnp.where(is_used, part, 0) for part in parts)
    values = tree_inputs_of(inputs, rows.features, rank)

    def grow() -> Trees:
        n = (training > 0).sum(dtype=start.dtype)
        luck = trees.LUCK * forgets * jnp.minimum(3 * FEW_ROWS / (n + 1), 1)
        empty, data = no_trees(layers, depth, trees.PIECES, start), (seed, values, odds, training)
        places = jnp.stack([start, jnp.maximum(width, trees.POINT)])
        return trees.grow(trees.grow_destructor, empty, places, (*data, luck), held_out)

    if carried is None:
        return grow()
    old, may_be_kept = carried
    gains = trees.forward(old, values, Place(start, width, 0 * start)).log_density
    return lax.cond(may_be_kept & ((gains * held_out).sum() >= 0), lambda: old, grow)
