"""Weighted draws of hidden cells, given known ones. Every conditional answer comes from here.

A particle follows one member's order. It draws each hidden cell, and its weight gains the
probability of each known one. So a row's mean weight is the density of its known cells, and its
weighted particles follow the conditional of the very distribution that `log_prob` scores.

A row's particles start as one run of equal ones. A hidden cell gives a run evenly spaced levels,
and splits it where the values differ. A known cell is scored once for each run.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from jax import Array

from jaxrfde._chains import across
from jaxrfde._chains.chains import Block, Chains, features_of
from jaxrfde._chains.scoring import Term, log_mean_exp, seen_part, unseen_parts, with_layers
from jaxrfde._chains.steering import Hidden, draw_hidden
from jaxrfde._conditional.inputs import FEATURES
from jaxrfde._conditional.stages import reorder, where_needed
from jaxrfde._core.arrays import count_below, mix, pick, put, running_max, scramble, take, uniform
from jaxrfde._core.modes import xp
from jaxrfde._core.programs import each, fold

_IMPOSSIBLE = 20.0  # nats by which a cell's unseen mass outweighs its conditional's
_BROKEN = 30.0  # nats more against a broken formula, so that it is chosen only if all break one
_UNEVEN = 2.0  # particles for each effective one
_BLIND = 50.0  # nats against a member that can't follow a trend


class Cells(NamedTuple):
    """Rows to weigh. The masks and the ranges are of the modelled columns."""

    x: Any  # (n, d); where it is known, NaN is a gap
    is_hidden: Any
    allows_gap: Any  # where it is hidden
    seeds: Any  # (n,)
    ranges: Any = None  # (n, targets, 2): a hidden cell is above the first, and at most the second
    is_strict: Any = None  # known cells that give weight 0, and not the unseen mass, if impossible


class Particles(NamedTuple):
    x: Any  # (n, targets, members, particles)
    log_weights: Any  # (n, members, particles)


class _Walk(NamedTuple):
    """One member's particles, part way along its order. Each array ends with their axis."""

    x: Array
    features: Array
    u: Array  # the conditional CDFs
    is_first: Array  # of its run
    log_weight: Array
    log_ratio: Array  # of the weight to its part with no unseen cell


def weigh(
    chains: Chains, cells: Cells, *, particles: int, resamples: bool = True, completes: bool = True
) -> Particles:
    """If it `resamples`, weights stay more even, but particles may share some of their cells.

    Unless it `completes` them, it stops once their weights are settled.
    """
    (n, d), dtype = cells.is_hidden.shape, cells.x.dtype
    x = xp.where(xp.isinf(cells.x), 0, cells.x).T
    features, unseen = features_of(chains.blocks, x), unseen_parts(chains, x)
    is_strict = cells.is_strict
    if is_strict is not None:
        is_result = np.isin(np.arange(d), chains.rules.results)
        is_strict = is_strict & (~is_past("limits", chains, x.T) | is_result)
    again = functools.partial(xp.repeat, repeats=particles, axis=-1)
    slots = xp.arange(n * particles, dtype=np.int32)

    def step(member: Array, position: Array, walk: _Walk) -> _Walk:
        j = chains.orders[member, position]
        seeds = mix(cells.seeds, j)
        if resamples:
            shifts = uniform(cells.seeds, ~(member * d + j), dtype)
            walk = _resample(walk, shifts, cells.is_hidden[:, j])
        of_column: Any = lambda a: None if a is None else again(a[:, j].T)
        is_hidden, first = of_column(cells.is_hidden), running_max(slots * walk.is_first)
        turn = member.astype(dtype) / chains.members  # so that the members' levels interleave
        levels = _levels(
            walk.is_first, first, uniform(again(seeds), first % particles, dtype) + turn
        )
        own_features, zeros = FEATURES * j + np.arange(FEATURES), 0 * levels

        def with_law(law: Callable[[Array], Any]) -> tuple[Any, Any]:
            score = lambda rows: seen_part(chains, law(rows[0]), rows[1])
            rows, is_scored = (walk.features, walk.x[j]), walk.is_first & ~is_hidden
            scored = where_needed(is_scored, score, rows, (zeros, zeros))
            allowed = of_column(cells.allows_gap), of_column(cells.ranges)
            rows = Hidden(walk.features, levels, *allowed, slots // particles)
            draw = functools.partial(draw_hidden, chains, cells, chains.orders[member], j, law)
            same = walk.x[j], walk.features[own_features], zeros
            return scored, where_needed(is_hidden, draw, rows, same)

        (seen, u), (values, own, log_mass) = chains.with_law(member, j, with_law)
        term = Term(take(seen, first), again(unseen[j]), take(u, first))
        gain = term.total
        excess = xp.where(is_hidden, 0, gain - term.seen)
        if chains.rules.formulas:
            is_result = (xp.asarray(chains.rules.results) == j).any()
            gain -= xp.where(is_result & (excess > _IMPOSSIBLE), _BROKEN, 0 * gain)
        if is_strict is not None:
            gain = xp.where(of_column(is_strict) & (excess > _IMPOSSIBLE), -np.inf, gain)
        comparable = xp.where(xp.isnan(values), np.inf, values)
        return _Walk(
            put(walk.x, j, values),
            put(walk.features, own_features, own),
            put(walk.u, j, xp.where(is_hidden, levels, term.u)),
            walk.is_first | (comparable != xp.roll(comparable, 1)),
            walk.log_weight + xp.where(is_hidden, log_mass, gain),
            walk.log_ratio + excess,
        )

    def of_member(member: Array) -> Particles:
        start, zeros = again(x[:d]), xp.zeros(len(slots), x.dtype)
        walk = _Walk(start, again(features), 0 * start, slots % particles == 0, zeros, zeros)
        is_free = (cells.is_hidden & cells.allows_gap).all(0)[chains.orders[member]]
        count = d if completes else (xp.arange(1, d + 1) * ~is_free).max()
        walk = fold(functools.partial(step, member), walk, count)
        log_weight = walk.log_weight
        if chains.across is not None:
            gain = across.log_density(pick(chains.across, member), walk.u)
            log_weight += with_layers(gain, walk.log_ratio)
        return Particles(walk.x.reshape(d, n, particles), log_weight.reshape(n, particles))

    values, log_weights = each(of_member, chains.members, 256 * len(slots))
    is_infinite = (xp.isinf(cells.x[:, :d]) & ~cells.is_hidden).any(1)
    is_answered = chains.can_answer(cells.x, ~cells.is_hidden) & ~is_infinite
    log_weights = xp.where(is_answered[:, None], log_weights, -np.inf)
    return Particles(values.transpose(2, 1, 0, 3), log_weights.swapaxes(0, 1))


def _levels(is_first: Array, first: Array, shifts: Array) -> Array:
    """Evenly spaced within each run. `first` is the index of each particle's run's first."""
    slots = xp.arange(len(first), dtype=np.int32)
    last = -running_max(-xp.where(xp.roll(is_first, -1), slots, len(slots))[::-1])[::-1]
    place, length = ((own - first).astype(shifts.dtype) for own in (slots, last + 1))
    return xp.clip((place + shifts % 1) / length, 1e-7, 1 - 1e-7)


def _resample(walk: _Walk, shifts: Array, is_hidden: Array) -> _Walk:
    """Before a cell is drawn, heavy particles take light ones' places, where weights are uneven."""
    log_weights = walk.log_weight.reshape(len(shifts), -1)
    (n, k), log_mean = log_weights.shape, log_mean_exp(log_weights, 1)[:, None]
    weights = xp.exp(log_weights - log_mean)
    is_uneven = (is_hidden & ((weights**2).mean(1) > _UNEVEN))[:, None]
    running = xp.cumsum(xp.where(is_uneven, weights, 1), 1)
    ends = xp.minimum(running / running[:, -1:] * k + shifts[:, None], k).astype(np.int32)
    slots = xp.arange(n * k, dtype=np.int32)
    sources = count_below(ends.ravel() + slots // k * k, slots, or_equal=True)
    sources = xp.where(xp.repeat(is_uneven, k), sources, slots)
    runs = take(xp.cumsum(walk.is_first, dtype=np.int32), sources)
    x, features, u, log_ratio = reorder((walk.x, walk.features, walk.u, walk.log_ratio), sources)
    is_first, log_weight = runs != xp.roll(runs, 1), xp.where(is_uneven, log_mean, log_weights)
    return _Walk(x, features, u, is_first | (slots == 0), log_weight.ravel(), log_ratio)


def is_past(ends: Literal["edges", "limits"], chains: Chains, x: Array) -> Array:
    """Which modelled cells of these rows are numbers beyond those of their head."""

    def of_column(block: Block, i: Array) -> Array:
        head, own = pick(block.heads, i), x[:, block.columns[i]]
        if not head.is_number:
            return xp.zeros(len(own), bool)
        lo, hi = getattr(head, ends) + np.array([-1, 1], np.int8) * head.step / 4
        return ((own < lo) | (own > hi)) & ~head.is_spike(own)

    return chains.by_column(of_column, len(x)).T


def member_odds(chains: Chains, cells: Cells) -> Array:
    """`(n, members, 1)`, to add to log weights. They are 0 within the training range.

    Past it, a known cell's density says nothing of hidden cells before it. So the members that
    have it first, and carry its trend on to them, answer alone.
    """
    is_far = (is_past("edges", chains, cells.x) & ~cells.is_hidden)[:, chains.orders]
    hidden_before = xp.cumsum(cells.is_hidden[:, chains.orders], 2)
    faults = (is_far * hidden_before).sum(2, keepdims=True)
    return -_BLIND * (faults - faults.min(1, keepdims=True)).astype(cells.x.dtype)


def posterior(chains: Chains, cells: Cells, *, particles: int) -> tuple[Array, Array]:
    """`(n, targets, k)` particles of all the members, and `(n, k)` weights that sum to 1 or NaN."""
    x, log_weights = weigh(chains, cells, particles=particles)
    log_weights = (log_weights + member_odds(chains, cells)).reshape(len(x), -1)
    weights = xp.exp(log_weights - log_weights.max(1, keepdims=True))
    return x.reshape(*x.shape[:2], -1), weights / weights.sum(1, keepdims=True)


def pick_one(x: Array, weights: Array, seeds: Array) -> Array:
    """Of each row's particles, by weight; NaN if none has any."""
    running = xp.cumsum(weights, 1)
    chosen = (running < uniform(~seeds, 0, x.dtype)[:, None] * running[:, -1:]).sum(1)
    return xp.where(xp.isnan(weights[:, :1]), np.nan, x[xp.arange(len(x)), :, chosen])


def row_seeds(seed: Array, x: Any) -> Array:
    """From each row's place and cells, so that rows drawn one call at a time differ too."""
    words = xp.where(xp.isnan(x), np.inf, x).astype(np.float32).view(np.uint32)
    return mix(seed, xp.arange(len(x))) + scramble(words).sum(1, dtype=np.uint32)
