"""Trains a triangular destructor. Each column has a network of its own, and stops on its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxrfde._core.arrays import select, take
from jaxrfde._core.blocks import map_stack
from jaxrfde._data.training import representative_rows, rows_at
from jaxrfde._triangular import network as conditional
from jaxrfde._triangular.model import Triangular, Wiring, observe
from jaxrfde._triangular.regression import fit_regression
from jaxrfde._triangular.views import Seen, Views

BATCH = 256
_MOST_PARENTS = 31
_MANY_PARENTS = 8
_REGRESSION_ROWS = 2**14
_HELD_OUT_ROWS = 2**11
_CHECKS = 10
_PATIENCE = 4  # checks
_DECAY_ROWS = 150.0  # weight decay is up to this over the number of rows


class Schedule(NamedTuple):
    width: int
    steps: int
    learning_rate: Array | float


class _Training(NamedTuple):
    network: Array
    moments: Any
    average: Array  # of recent weights


class _Best(NamedTuple):
    network: Array
    score: Array
    check: Array


def fit_triangular(
    key: Array,
    views: Views,
    x: Array,
    order: Array,
    weights: Array,
    held_out: Array,
    schedule: Schedule,
) -> Triangular:
    """Trains on rows in proportion to `weights`, and stops on rows in proportion to `held_out`."""
    d, dtype = x.shape[1], x.dtype
    rows, held_rows = (weights > 0).sum(dtype=dtype), (held_out > 0).sum(dtype=dtype)
    seen = views.see(x)
    # Akaike's correction: a histogram flatters the rows that made it by its bins over their number.
    seen = seen._replace(log_rank_slope=seen.log_rank_slope - views.bins / rows)
    wiring = _wire(seen.score.T[order], views.score_limits[order], weights)
    seen, predictions, features = observe(seen, order, wiring)

    shape = conditional.network_shape(2 * wiring.parents.shape[1] + 2, schedule.width)
    uniform = jax.random.uniform(key, shape, dtype)
    batches = _batches(uniform[-1, 0, 0], weights.astype(dtype), schedule.steps)
    checked, shares = representative_rows(x, held_out, _HELD_OUT_ROWS)
    shares = jnp.ones(len(checked), dtype) if shares is None else shares.astype(dtype)

    def train(each: tuple[Wiring, Seen, Array]) -> Array:
        wiring, seen, prediction = each
        context = wiring.context(features, prediction)
        table = jnp.vstack([context.inputs, prediction, *seen]).T  # so a batch is one gather

        def log_densities(network: Array, rows: Array) -> Array:
            batch = take(table, rows).T
            known = context._replace(inputs=batch[:-5], prediction=batch[-5])
            mixture = conditional.predict(network, known, precision=None)
            return conditional.log_density(mixture, Seen(*batch[-4:]))

        # With few parents there is less to overfit, and sharper shapes are within reach.
        parents = (wiring.parents < d).sum()
        caution = jnp.clip(parents.astype(dtype), 1, _MANY_PARENTS) / _MANY_PARENTS
        return _train(
            conditional.gaussian_network(uniform, 2 * parents + 2),
            lambda network, step: -log_densities(network, take(batches, step)).mean(),
            lambda network: (log_densities(network, checked) * shares).sum() / shares.sum(),
            schedule._replace(learning_rate=schedule.learning_rate / caution**0.5),
            weight_decay=jnp.minimum(_DECAY_ROWS * caution / rows, 0.3),
            margin=1.5 / held_rows,
        )

    work = 4 * wiring.parents.shape[1] * len(x)
    return Triangular(order, views, wiring, map_stack(train, (wiring, seen, predictions), work))


def _wire(scores: Array, limits: Array, weights: Array) -> Wiring:
    """A column's parents are the earlier ones with the largest slopes, so cost is linear in d."""
    d = len(scores)
    picked, shares = representative_rows(scores.T, weights, _REGRESSION_ROWS)
    shares = jnp.ones(len(picked)) if shares is None else shares
    regression = fit_regression(scores[:, picked], shares)
    if d - 1 <= _MOST_PARENTS:
        parents = jnp.broadcast_to(jnp.arange(d - 1, dtype=jnp.int32), (d, d - 1))
    else:
        strength = jnp.where(jnp.tri(d, k=-1), abs(regression.slopes), -1)
        parents = lax.top_k(strength, _MOST_PARENTS)[1]
    return Wiring(regression, jnp.where(parents < jnp.arange(d)[:, None], parents, d), limits)


def _batches(phase: Array, weights: Array, steps: int) -> Array:
    """`(steps, BATCH)` rows. Irrational strides visit them evenly, with no shuffle."""
    draws = jnp.arange(steps * BATCH, dtype=jnp.uint32) + (phase * 2.0**31).astype(jnp.uint32)
    place = (((draws * np.uint32(0x6A09E667)) >> 9).astype(weights.dtype) + 0.5) / 2**23
    return rows_at(weights, place).reshape(steps, BATCH)


def _train(
    start: Array,
    loss: Callable[[Array, Array], Array],
    score: Callable[[Array], Array],
    schedule: Schedule,
    weight_decay: Array,
    margin: Array,
) -> Array:
    """The best on held-out rows: the Gaussian start, the histogram, or a point along the training.

    The others must beat the Gaussian by `margin`, since of many candidates one will be lucky.
    With no held-out rows, nothing can be judged, and the histogram stands.
    """
    steps, dtype = schedule.steps, start.dtype
    warm_then_cool = lambda i: jnp.minimum((i + 1) / 30, 1 - i / steps)
    rate = lambda i: schedule.learning_rate * warm_then_cool(jnp.asarray(i, dtype))
    optimiser = optax.chain(
        optax.zero_nans(),
        optax.clip_by_global_norm(2.0),
        optax.trace(0.9, nesterov=True),
        optax.stateless_with_tree_map(lambda update, _: _orthogonalise(jnp.asarray(update))),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(rate),
    )

    def step(i: Array, old: _Training) -> _Training:
        change, moments = optimiser.update(jax.grad(loss)(old.network, i), old.moments, old.network)
        network = old.network + jnp.asarray(change)
        return _Training(
            network, moments, old.average + min(30 / steps, 1) * (network - old.average)
        )

    def check(carry: tuple[Array, _Training, _Best]) -> tuple[Array, _Training, _Best]:
        """Checks -1 and 0 train nothing, and judge the start and the histogram."""
        i, training, best = carry
        first, stop = (jnp.maximum(i + k, 0) * steps // _CHECKS for k in (-1, 0))
        training = lax.fori_loop(first, stop, step, training)
        candidate = jnp.where(i == 0, conditional.as_marginal(start), training.average)
        new = _Best(candidate, score(candidate) - jnp.where(i < 0, 0, margin), i)
        return i + 1, training, select(new.score > best.score, new, best)

    def goes_on(carry: tuple[Array, _Training, _Best]) -> Array:
        return carry[0] <= jnp.minimum(jnp.maximum(carry[2].check, 1) + _PATIENCE, _CHECKS)

    first = jnp.int32(-1)
    untrained = _Training(start, optimiser.init(start), start)
    unjudged = _Best(conditional.as_marginal(start), jnp.full((), -jnp.inf, dtype), first)
    return lax.while_loop(goes_on, check, (first, untrained, unjudged))[2].network


def _orthogonalise(update: Array) -> Array:
    """Muon (Jordan and others, 2024): Newton–Schulz steps push every singular value towards 1."""

    def improve(_: Array, m: Array) -> Array:
        gram = m @ m.mT
        return 3.4445 * m + (-4.775 * gram + 2.0315 * gram @ gram) @ m

    unit = update * lax.rsqrt((update**2).sum((1, 2), keepdims=True) + 1e-20)
    return 0.2 * update.shape[1] ** 0.5 * lax.fori_loop(0, 4, improve, unit)  # about Adam's size
