"""Trains one network, with early stopping: it keeps the best that a few checks find."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxrfde._conditional import network
from jaxrfde._conditional.batches import BATCH, Batches
from jaxrfde._conditional.inputs import BASE_INPUTS
from jaxrfde._core.arrays import mix, select, take, uniform
from jaxrfde._core.programs import program
from jaxrfde._core.pytree import pytree, static

CHECKS = 10
_PATIENCE = 4  # checks
_MARGIN = 1.5  # nats in all, by which a network must beat the start; of many, one will be lucky
_TOLL = 1.5  # nats in all, that each further check must gain, since it remembers more of each row
_MOMENTUM, _LONGEST_GRADIENT = 0.9, 2.0


class Objective(NamedTuple):
    """Static. An example has a network's inputs, and then its targets."""

    loss: Callable[[Array, Array, Any], Array]  # of each row, from outputs, targets and constants
    inputs: int
    outputs: int
    forgets: bool = False  # whether inputs get noise, and each later check is charged a toll


class Schedule(NamedTuple):
    seed: Array  # of the order of the batches
    steps: Array
    learning_rate: Array
    weight_decay: Array
    noise: Array  # of the inputs, if the objective forgets
    checks: Any = np.int32(CHECKS)


class Candidate(NamedTuple):
    network: Array
    loss: Array
    check: Array


class _State(NamedTuple):
    network: Array
    momentum: Array
    average: Array  # of recent networks


class Examples(NamedTuple):
    table: Array  # by rows
    constants: Any
    batches: Batches


@pytree
class Stream:
    """The chunks of a large table, which a network takes in turn."""

    examples_of: Partial  # of any chunk's number
    chunk_steps: int = static()  # that use one up
    is_in_step: bool = static()  # whether devices exchange them, so that none may stop early


class _Search(NamedTuple):
    check: Array  # the next
    state: _State
    best: Candidate


@program("objective")
def train(
    examples: Examples,
    start: Array,
    schedule: Schedule,
    stream: Stream | None,
    *,
    objective: Objective,
) -> Candidate:
    """Check 0 judges the start, which stands if no rows are held out.

    With a stream to train on, the examples only judge.
    """
    margin = _MARGIN / examples.batches.n_held
    toll = _TOLL * objective.forgets / jnp.maximum(examples.batches.n_training, 1)
    is_in_step = stream is not None and stream.is_in_step
    steps_by = lambda check: jnp.clip(check, 0, schedule.checks) * schedule.steps // schedule.checks

    def goes_on(search: _Search) -> Array:
        last = jnp.minimum(jnp.maximum(search.best.check, 1) + _PATIENCE, schedule.checks)
        return search.check <= (CHECKS if is_in_step else last)

    def advance(search: _Search, chunk: Examples | None = None) -> _Search:
        check, state, best = search
        steps = jnp.stack([steps_by(check - 1), steps_by(check)])
        if chunk is not None:
            steps = jnp.where(chunk.batches.n_training > 0, steps, 0)
            state, steps = _train_and_judge(state, chunk, schedule, steps, objective)[0], 0 * steps
        state, loss = _train_and_judge(state, examples, schedule, steps, objective)
        loss += jnp.where(check > 0, margin, 0) + check.astype(loss.dtype) * toll
        best = select(loss < best.loss, Candidate(state.average, loss, check), best)
        return _Search(check + 1, state, best)

    def use_up_a_chunk(search: _Search) -> _Search:
        assert stream is not None
        chunk_steps = stream.chunk_steps
        turn = lambda at: jnp.clip(at.check - 1, 0, steps_by(at.check - 1) // chunk_steps)
        chunk = stream.examples_of((schedule.seed >> 8).astype(np.int32) + turn(search))
        if is_in_step:
            return advance(search, chunk)
        has_more = lambda now: goes_on(now) & (turn(now) == turn(search))
        return lax.while_loop(has_more, lambda now: advance(now, chunk), search)

    worst = Candidate(start, jnp.full((), np.inf, start.dtype), jnp.int32(0))
    first = _Search(jnp.int32(0), _State(start, 0 * start, start), worst)
    return lax.while_loop(goes_on, advance if stream is None else use_up_a_chunk, first).best


def _train_and_judge(
    state: _State, examples: Examples, schedule: Schedule, ends: Array, objective: Objective
) -> tuple[_State, Array]:
    """Takes the steps between these two ends, and then gives the held-out loss.

    The held-out batches go through the training loop too, so that the loss compiles once.
    """
    table, constants, batches = examples

    def mean_loss(weights: Array, rows: Array, shares: Array, k: Array) -> Array:
        inputs, targets = jnp.split(take(table, rows).T, [objective.inputs])
        if objective.forgets:
            cells = jnp.arange(inputs.size, dtype=np.uint32).reshape(inputs.shape)
            draws = uniform(mix(schedule.seed, k), cells, inputs.dtype)
            is_noisy = (k < ends[1]) & (np.arange(len(inputs)) >= BASE_INPUTS)[:, None]
            inputs *= 1 + is_noisy * schedule.noise * (2 * draws - 1)
        outputs = network.run(weights, inputs, objective.outputs, precision=None)
        return (objective.loss(outputs, targets, constants) * shares).sum()

    def step(k: Array, carry: tuple[_State, Array]) -> tuple[_State, Array]:
        (state, total), trains, held = carry, k < ends[1], jnp.maximum(k - ends[1], 0)
        share = jnp.asarray(1 / BATCH, total.dtype)
        training = state.network, batches.rows(schedule.seed, k), share
        batch = select(trains, training, (state.average, batches.held[held], batches.shares[held]))
        loss, gradient = jax.value_and_grad(mean_loss)(*batch, k)
        state = select(trains, _update(state, gradient, k, schedule), state)
        return state, total + jnp.where(trains, 0, loss)

    stop = ends[1] + (batches.shares[:, 0] > 0).sum(dtype=jnp.int32)
    return lax.fori_loop(ends[0], stop, step, (state, jnp.zeros((), table.dtype)))


def _update(state: _State, gradient: Array, step: Array, schedule: Schedule) -> _State:
    """Muon (Jordan and others, 2024), with a warm-up and then a linear decay."""
    gradient = jnp.where(jnp.isfinite(gradient), gradient, 0)
    gradient *= jnp.minimum(_LONGEST_GRADIENT * lax.rsqrt((gradient**2).sum()), 1)
    momentum = gradient + _MOMENTUM * state.momentum
    direction = _orthogonalise(gradient + _MOMENTUM * momentum)
    step, steps = step.astype(gradient.dtype), schedule.steps.astype(gradient.dtype)
    rate = schedule.learning_rate * jnp.minimum((step + 1) / 30, 1 - step / steps)
    decay = jnp.minimum(schedule.weight_decay, 1 / rate)
    weights = state.network - rate * (direction + decay * state.network)
    average = state.average + jnp.minimum(30 / steps, 1) * (weights - state.average)
    return _State(weights, momentum, average)


def _orthogonalise(update: Array) -> Array:
    """Newton–Schulz steps push every singular value towards 1."""

    def improve(_: Array, m: Array) -> Array:
        gram = m @ m.mT
        return 3.4445 * m + (-4.775 * gram + 2.0315 * gram @ gram) @ m

    unit = update * lax.rsqrt((update**2).sum((1, 2), keepdims=True) + 1e-20)
    return 0.2 * update.shape[1] ** 0.5 * lax.fori_loop(0, 4, improve, unit)  # about Adam's size
