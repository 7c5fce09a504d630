"""Trains one network, in stretches, and keeps the best that held-out rows see along the way."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxrfde._core.arrays import select

_CHECKS = 10
_PATIENCE = 4  # checks


class Pace(NamedTuple):
    steps: Array
    learning_rate: Array
    weight_decay: Array
    margin: Array  # by which a candidate must beat the start, since of many, one will be lucky


class Candidate(NamedTuple):
    network: Array
    score: Array
    check: Array


class Progress(NamedTuple):
    """Checks -1 and 0 train nothing: they judge the start and a fallback."""

    check: Array  # the next one
    network: Array
    moments: Any
    average: Array  # of recent weights
    best: Candidate
    goes_on: Array


def untrained(zeros: Array) -> Progress:
    first, one = jnp.int32(-1), jnp.ones((), zeros.dtype)
    moments = _muon(Pace(one, one, one, one)).init(zeros)
    return Progress(first, zeros, moments, zeros, Candidate(zeros, -jnp.inf * one, first), one > 0)


def advance(
    old: Progress,
    start: Array,
    fallback: Array,
    loss: Callable[[Array, Array], Array],
    score: Callable[[Array], Array],
    pace: Pace,
) -> Progress:
    """Trains up to the next check. With no held-out rows to judge by, `fallback` stands."""
    i, optimiser, dtype = old.check, _muon(pace), start.dtype
    forgetting = jnp.minimum(30 / pace.steps.astype(dtype), 1)

    def step(k: Array, carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        network, moments, average = carry
        change, moments = optimiser.update(jax.grad(loss)(network, k), moments, network)
        network += jnp.asarray(change)
        return network, moments, average + forgetting * (network - average)

    network, average = select(i < 0, (start, start), (old.network, old.average))
    first, stop = (jnp.maximum(i + k, 0) * pace.steps // _CHECKS for k in (-1, 0))
    network, moments, average = lax.fori_loop(first, stop, step, (network, old.moments, average))

    tried = jnp.where(i == 0, fallback, average)
    new = Candidate(tried, score(tried) - jnp.where(i < 0, 0, pace.margin), i)
    best = old.best._replace(network=jnp.where(i < 0, fallback, old.best.network))
    best = select(new.score > best.score, new, best)
    goes_on = i < jnp.minimum(jnp.maximum(best.check, 1) + _PATIENCE, _CHECKS)
    return Progress(i + 1, network, moments, average, best, goes_on)


def _muon(pace: Pace) -> optax.GradientTransformation:
    def rate(step: Any) -> Array:
        i = jnp.asarray(step, pace.learning_rate.dtype)
        return pace.learning_rate * jnp.minimum((i + 1) / 30, 1 - i / pace.steps.astype(i.dtype))

    return optax.chain(
        optax.zero_nans(),
        optax.clip_by_global_norm(2.0),
        optax.trace(0.9, nesterov=True),
        optax.stateless_with_tree_map(lambda update, _: _orthogonalise(jnp.asarray(update))),
        optax.add_decayed_weights(pace.weight_decay),
        optax.scale_by_learning_rate(rate),
    )


def _orthogonalise(update: Array) -> Array:
    """Muon (Jordan and others, 2024): Newton–Schulz steps push every singular value towards 1."""

    def improve(_: Array, m: Array) -> Array:
        gram = m @ m.mT
        return 3.4445 * m + (-4.775 * gram + 2.0315 * gram @ gram) @ m

    unit = update * lax.rsqrt((update**2).sum((1, 2), keepdims=True) + 1e-20)
    return 0.2 * update.shape[1] ** 0.5 * lax.fori_loop(0, 4, improve, unit)  # about Adam's size
