"""Trains one network, in stretches, and keeps the best that held-out rows see along the way."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._conditional import network
from jaxrfde._conditional.batches import BATCH, Batches
from jaxrfde._conditional.inputs import OWN_INPUTS
from jaxrfde._core.arrays import mix, select, take, uniform
from jaxrfde._core.modes import xp
from jaxrfde._core.programs import program, repeat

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
    forgets: bool = False  # whether inputs are shaken, and a longer training must pay its way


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


def train(
    objective: Objective,
    examples: Examples,
    start: Array,
    schedule: Schedule,
    fresh: Callable[[Array, Array], Examples] | None = None,
    stops_early: bool = True,
) -> Candidate:
    """Check 0 judges the start, which stands if no rows are held out.

    With `fresh(stretch, first step)` to train on, the examples only judge.
    """

    def advance(old: tuple[Array, _State, Candidate]) -> tuple[Array, _State, Candidate]:
        check, state, best = old
        ends = xp.clip(check + np.array([-1, 0], np.int32), 0, schedule.checks)
        ends = ends * schedule.steps // schedule.checks
        if fresh is not None:
            own = fresh(xp.maximum(check - 1, 0), ends[0])
            ends = xp.where(own.batches.n_training > 0, ends, 0)
            state, ends = (
                _train_and_judge(state, *own, schedule, ends, objective=objective)[0],
                0 * ends,
            )
        state, loss = _train_and_judge(state, *examples, schedule, ends, objective=objective)
        new = Candidate(
            state.average,
            loss + xp.where(check > 0, margin, 0) + check.astype(loss.dtype) * toll,
            check,
        )
        return check + 1, state, select(new.loss < best.loss, new, best)

    def goes_on(old: tuple[Array, _State, Candidate]) -> Array:
        last = xp.minimum(xp.maximum(old[2].check, 1) + _PATIENCE, schedule.checks)
        return old[0] <= last if stops_early else old[0] <= CHECKS

    batches = examples.batches
    margin, first = _MARGIN / batches.n_held, xp.zeros((), np.int32)
    toll = _TOLL * objective.forgets / xp.maximum(batches.n_training, 1)
    worst = Candidate(start, xp.full((), np.inf, start.dtype), first)
    return repeat(goes_on, advance, (first, _State(start, 0 * start, start), worst))[2]


def judge(objective: Objective, examples: Examples, weights: Array, schedule: Schedule) -> Array:
    """The held-out loss of a network."""
    state, ends = _State(weights, 0 * weights, weights), xp.zeros(2, np.int32)
    return _train_and_judge(state, *examples, schedule, ends, objective=objective)[1]


@program("objective")
def _train_and_judge(
    state: _State,
    examples: Array,
    constants: Any,
    batches: Batches,
    schedule: Schedule,
    ends: Array,
    *,
    objective: Objective,
) -> tuple[_State, Array]:
    """The held-out batches go through the training loop too, so that the loss compiles once."""

    def mean_loss(weights: Array, rows: Array, shares: Array, k: Array) -> Array:
        inputs, targets = jnp.split(take(examples, rows).T, [objective.inputs])
        if objective.forgets:
            draws = uniform(
                mix(schedule.seed, k),
                jnp.arange(inputs.size, dtype=np.uint32).reshape(inputs.shape),
                inputs.dtype,
            )
            is_shaken = (k < ends[1]) & (np.arange(len(inputs)) >= OWN_INPUTS)[:, None]
            inputs *= 1 + is_shaken * schedule.noise * (2 * draws - 1)
        outputs = network.run(weights, inputs, objective.outputs, precision=None)
        return (objective.loss(outputs, targets, constants) * shares).sum()

    def step(k: Array, carry: tuple[_State, Array]) -> tuple[_State, Array]:
        (state, total), trains, held = carry, k < ends[1], jnp.maximum(k - ends[1], 0)
        training = (
            state.network,
            batches.rows(schedule.seed, k),
            jnp.asarray(1 / BATCH, total.dtype),
        )
        batch = select(trains, training, (state.average, batches.held[held], batches.shares[held]))
        loss, gradient = jax.value_and_grad(mean_loss)(*batch, k)
        state = select(trains, _update(state, gradient, k, schedule), state)
        return state, total + jnp.where(trains, 0, loss)

    stop = ends[1] + (batches.shares[:, 0] > 0).sum(dtype=jnp.int32)
    return lax.fori_loop(ends[0], stop, step, (state, jnp.zeros((), examples.dtype)))


def _update(state: _State, gradient: Array, step: Array, schedule: Schedule) -> _State:
    """Muon (Jordan and others, 2024), with a warm-up and then a linear decay."""
    gradient = jnp.where(jnp.isfinite(gradient), gradient, 0)
    gradient *= jnp.minimum(_LONGEST_GRADIENT * lax.rsqrt((gradient**2).sum()), 1)
    momentum = gradient + _MOMENTUM * state.momentum
    direction = _orthogonalise(gradient + _MOMENTUM * momentum)
    step, steps = step.astype(gradient.dtype), schedule.steps.astype(gradient.dtype)
    rate = schedule.learning_rate * jnp.minimum((step + 1) / 30, 1 - step / steps)
    weights = state.network - rate * (
        direction + jnp.minimum(schedule.weight_decay, 1 / rate) * state.network
    )
    average = state.average + jnp.minimum(30 / steps, 1) * (weights - state.average)
    return _State(weights, momentum, average)


def _orthogonalise(update: Array) -> Array:
    """Newton–Schulz steps push every singular value towards 1."""

    def improve(_: Array, m: Array) -> Array:
        gram = m @ m.mT
        return 3.4445 * m + (-4.775 * gram + 2.0315 * gram @ gram) @ m

    unit = update * lax.rsqrt((update**2).sum((1, 2), keepdims=True) + 1e-20)
    return 0.2 * update.shape[1] ** 0.5 * lax.fori_loop(0, 4, improve, unit)  # about Adam's size
