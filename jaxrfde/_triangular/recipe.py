"""The triangular destructor as a layer of a deep one."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core.checks import share, static_int
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._data.folds import fold_positions, hold_out
from jaxrfde._destructor.recipe import Recipe
from jaxrfde._triangular.model import Triangular
from jaxrfde._triangular.network import LEAST_WIDTH
from jaxrfde._triangular.training import make_lesson, train_conditionals
from jaxrfde._triangular.views import CubeViews


@with_standard_promotion
def triangular(learning_rate: ArrayLike = 0.035, *, steps: int = 1000, width: int = 32) -> Recipe:
    """Each column's CDF given those before it in a random order, from a small network.

    Some rows are kept aside, to stop each network's training.

    Args:
        learning_rate: In (0, 1]: the peak for a column that has 8 or more before it. Earlier
            columns take up to √8 times as much.
        steps: At most so many batches of 256 rows for each column; static.
        width: Of the networks, at least 32; static.
    """
    strengths = {"learning_rate": share("learning_rate", learning_rate)}
    steps = static_int("steps", steps, 1, 2**16)
    width = static_int("width", width, LEAST_WIDTH, 512)
    sizes = ("steps", steps), ("width", width)
    return Recipe(_fit_layer, strengths, sizes, patience=1, max_layers=4, start="smooth")


def _fit_layer(
    key: Array, u: Array, weights: Array, _: Array, *, learning_rate: Array, steps: int, width: int
) -> Triangular:
    order_key, fold_key, network_key = jax.random.split(key, 3)
    d, views = u.shape[1], CubeViews(jnp.zeros_like(u[0]))
    order = jax.random.permutation(order_key, jnp.arange(d, dtype=jnp.int32))
    parts = hold_out(weights, fold_positions(fold_key, weights))
    lesson = make_lesson(
        network_key, views, views.see(u), order, d, parts, steps, learning_rate, width
    )
    return Triangular(views, train_conditionals(lesson, d))
