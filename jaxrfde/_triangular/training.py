"""Trains the conditionals of a triangular destructor. Each column's network stops on its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import take
from jaxrfde._core.programs import array_module, between_programs, each, pad_to, program, repeat
from jaxrfde._data.thinning import thin
from jaxrfde._triangular import network, optimiser
from jaxrfde._triangular.batches import BATCH, Batches, make_batches
from jaxrfde._triangular.model import MOST_PARENTS, Conditionals, Wiring
from jaxrfde._triangular.optimiser import Pace, Progress
from jaxrfde._triangular.regression import Regression, fit_regression
from jaxrfde._triangular.views import Seen, Views

_MANY_PARENTS = 8
_REGRESSION_ROWS = 2**14
_DECAY_ROWS = 150.0  # weight decay is up to this over the number of rows
_FIELDS = 7  # of a cell: two features, the prediction, and the four of `Seen`


class Lesson(NamedTuple):
    """All that the networks of one order share."""

    order: Array
    wiring: Wiring
    cells: Array  # (n, d · fields), in order; by rows, so that a batch touches little memory
    batches: Batches
    uniform: Array  # from which the first weights come
    steps: Array
    learning_rate: Array
    untrained: Progress


def make_lesson(
    key: Array,
    views: Views,
    seen: Seen,
    order: Array,
    d: Array | int,
    weights: tuple[Array, Array],
    steps: Array | int,
    learning_rate: Array | float,
    width: int,
) -> Lesson:
    """The first d columns of the order are real. `weights` are those to train on and to stop on."""
    dtype = seen.score.dtype
    training, held_out = (w.astype(dtype) for w in weights)
    # A histogram overrates the rows that built it, by about bins / rows nats each (Akaike).
    bias = views.bins / (training > 0).sum(dtype=dtype)
    seen = seen._replace(log_rank_slope=seen.log_rank_slope - bias)
    wiring = _wire(seen.score, order, d, views.score_limits[order], training)
    seen, predictions, features = wiring.observe(seen, order)
    cells = jnp.concatenate([features, jnp.stack([predictions, *seen], 1)], 1)

    shape = network.network_shape(2 * wiring.parents.shape[1] + 2, width)
    uniform = jax.random.uniform(key, shape, dtype)
    batches = make_batches((uniform[-1, 0, 0] * 2.0**31).astype(jnp.uint32), training, held_out)
    pace = jnp.asarray(steps, jnp.int32), jnp.asarray(learning_rate, dtype)
    untrained = optimiser.untrained(jnp.zeros_like(uniform))
    return Lesson(
        order, wiring, cells.reshape(-1, len(training)).T, batches, uniform, *pace, untrained
    )


def train_conditionals(
    lesson: Lesson, d: int, after_each: Callable[[], Any] = lambda: None
) -> Conditionals:
    """Of the d real columns, and still padded as the lesson is."""

    def train(position: Array) -> Array:
        step = lambda progress: _advance(lesson, position, progress)
        trained = repeat(lambda progress: progress.goes_on, step, lesson.untrained)
        after_each()
        return trained.best.network

    networks = each(train, d, 64 * lesson.uniform.size)
    order, wiring = between_programs((lesson.order, lesson.wiring))
    return Conditionals(order, wiring, pad_to(networks, len(order)))


def no_conditionals(d: int, width: int, dtype: np.dtype) -> Conditionals:
    """Zeros, shaped as `train_conditionals` returns them."""
    k, zeros = (
        min(d - 1, MOST_PARENTS),
        lambda *shape, kind=None: array_module().zeros(shape, kind or dtype),
    )
    regression = Regression(zeros(d, d), zeros(d), zeros(d))
    wiring = Wiring(regression, zeros(d, k, kind=np.int32), zeros(d, 2))
    return Conditionals(
        zeros(d, kind=np.int32), wiring, zeros(d, *network.network_shape(2 * k + 2, width))
    )


def _wire(scores: Array, order: Array, d: Array | int, limits: Array, weights: Array) -> Wiring:
    """A column's parents are the earlier ones with the largest slopes, so cost is linear in d."""
    size = len(order)
    positions = jnp.arange(size, dtype=jnp.int32)[:, None]
    picked, shares = thin(weights, _REGRESSION_ROWS)
    regression = fit_regression(jnp.where(positions < d, scores[picked].T[order], 0), shares)
    if size - 1 <= MOST_PARENTS:
        parents = jnp.broadcast_to(positions[:-1, 0], (size, size - 1))
    else:
        strength = jnp.where(jnp.tri(size, k=-1), abs(regression.slopes), -1)
        parents = lax.top_k(strength, MOST_PARENTS)[1]
    return Wiring(regression, jnp.where(parents < positions, parents, size), limits)


@program()
def _advance(lesson: Lesson, position: Array, progress: Progress) -> Progress:
    wiring, batches = jax.tree.map(lambda a: a[position], lesson.wiring), lesson.batches
    is_parent = wiring.parents < position
    parents = jnp.where(is_parent, wiring.parents, 0)[:, None] * _FIELDS + np.arange(
        2, dtype=np.int32
    )
    fields = jnp.append(parents, position * _FIELDS + np.arange(2, _FIELDS, dtype=np.int32))

    def log_densities(weights: Array, rows: Array) -> Array:
        batch = take(lesson.cells, fields[:, None], rows)
        known = jnp.where(is_parent[:, None, None], batch[: parents.size].reshape(-1, 2, BATCH), 0)
        prediction, *seen = batch[parents.size :]
        mixture = network.predict(weights, wiring.context(known, prediction), precision=None)
        return network.log_density(mixture, Seen(*seen))

    # With few parents there is less to overfit, and sharper shapes are within reach.
    n_parents = is_parent.sum(dtype=lesson.cells.dtype)
    caution = jnp.clip(n_parents, 1, _MANY_PARENTS) / _MANY_PARENTS
    decay = jnp.minimum(_DECAY_ROWS * caution / batches.n_training, 0.3)
    start = network.gaussian_network(lesson.uniform, 2 * n_parents + 2)
    return optimiser.advance(
        progress,
        start,
        network.as_marginal(start),
        lambda weights, step: -log_densities(weights, batches.rows(step)).mean(),
        lambda weights: batches.held_out_mean(lambda rows: log_densities(weights, rows)),
        Pace(lesson.steps, lesson.learning_rate / caution**0.5, decay, 1.5 / batches.n_held),
    )
