"""Encoded rows that meet a condition, and the probability that a row does."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.random import Generator

from jaxrfde._chains import answers, drawing
from jaxrfde._core.arrays import pick
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._questions import conditions, digits
from jaxrfde.tables._questions.conditions import Condition, read_condition
from jaxrfde.tables._rules import broken_rules, describe_rules

_FIRST_PARTICLES, _MOST_AT_ONCE = 2**13, 2**18
_LEAST_BUDGET, _BUDGET_A_ROW = 2**20, 32  # particles
_HOPELESS = 2**15  # particles at once, of which none has any weight
MOST_REDRAWS = 4
_BIAS = 0.01  # the share of the weight that rows may lack because each is taken only once
_MOST_BIAS = 0.05  # once the budget is spent
_UNEVEN = 4  # times fewer effective draws than the best member's
_ERROR = 0.008  # the relative standard error at which a probability is good enough


def draw_rows(key: Array, model: TableModel, n: int, condition: Condition) -> np.ndarray:
    """Rules can leave a particle no room, though seldom. Such a row is drawn again."""
    x = _draw(key, model, n, condition, rng := digits.host_rng(key))
    for again in range(MOST_REDRAWS + 1):
        is_broken = broken_rules(model, x, 0)
        if not len(rows := np.flatnonzero(is_broken.any(0))):
            break
        if again == MOST_REDRAWS:
            rule = describe_rules(model)[is_broken.sum(1).argmax()]
            raise ValueError(f"where has a condition that no row can meet, since {rule}")
        spare_key = jax.random.fold_in(key, 2**31 - 1 - again)
        new = _draw(spare_key, model, 4 * len(rows) + 64, condition, rng)
        x[rows] = new[np.argsort(broken_rules(model, new, 0).any(0), kind="stable")[: len(rows)]]
    return x


def draw_given(key: Array, model: TableModel, x: np.ndarray) -> np.ndarray:
    """The rows, with their modelled cells drawn given the others."""
    d, given = len(model.targets), model.centre(x)[:, len(model.targets) :]
    drawn = np.asarray(drawing.sample(key, model.chains, given, len(x)))
    is_free = np.broadcast_to(np.arange(x.shape[1]) < d, x.shape)
    return digits.restore_cells(model, drawn, x, is_free, digits.host_rng(key))


def as_columns(
    model: TableModel, x: np.ndarray, condition: Condition, rng: Generator
) -> list[np.ndarray]:
    """Plain arrays, in which what the condition chose comes back exactly."""

    def column(j: int) -> np.ndarray:
        codec, choices = model.schema.codecs[j], condition.get(j)
        if choices is None:
            return codec.decode(x[:, j], rng)
        if isinstance(codec, Category):
            return codec.labels_at(np.nan_to_num(x[:, j], nan=-1).astype(int))
        if choices.lo[0] < choices.hi[0]:
            return codec.decode(x[:, j].clip(choices.lo[0], choices.hi[0]))
        return codec.unrounded().decode(x[:, j])

    return list(map(column, range(x.shape[1])))


def probability_of(key: Array, model: TableModel, wanted: Condition, given: Condition) -> float:
    rng = digits.host_rng(key)
    both = wanted | given | {j: given[j].meet(wanted[j]) for j in given if j in wanted}
    log_given = _log_probability(model, given, given, rng)
    if log_given == -np.inf:
        raise _name_the_fault(model, given, rng)
    return min(float(np.exp(_log_probability(model, both, given, rng) - log_given)), 1.0)


def _draw(
    key: Array, model: TableModel, n: int, condition: Condition, rng: Generator
) -> np.ndarray:
    """Float64 rows. A label that the condition chose is its place among the labels."""
    d, shape = len(model.targets), (max(n, 1), len(model.offsets))
    if min(condition, default=d) < d:
        drawn, chosen = _draw_by_weight(model, condition, shape[0], rng)
    else:
        row = conditions.make_batch(model, condition, 1, rng)
        given = np.broadcast_to(row.cells.x, shape)[:, d:] if condition else None
        chosen = np.broadcast_to(row.chosen, shape)
        drawn = np.asarray(drawing.sample(key, model.chains, given, shape[0]))
    is_wide = {j: conditions.is_wide(model, j, choices) for j, choices in condition.items()}
    is_free = np.tile([is_wide.get(j, True) for j in range(shape[1])], (n, 1))
    ranges = {j: (condition[j].lo[0], condition[j].hi[0]) for j in condition if is_wide[j]}
    return digits.restore_cells(model, drawn[:n], chosen[:n], is_free, rng, ranges)


def read_where(model: TableModel, where: Any) -> Condition:
    condition, faults = read_condition(model, "where", where)
    if faults:
        raise faults[0]
    for j, codec in enumerate(model.schema.codecs):
        if j >= len(model.targets) and j not in condition:
            raise codec.fault("is given, not modelled, so where must have a value for it")
        if j in condition and not len(condition[j].lo):
            raise codec.fault("can have no value that meets its condition")
    return condition


class _Pool(NamedTuple):
    """Particles, in the first axis."""

    x: np.ndarray
    chosen: np.ndarray
    log_weights: np.ndarray


def _pools(
    model: TableModel, condition: Condition, given: Condition, rng: Generator, n: int = 0
) -> Iterator[tuple[_Pool, int]]:
    """Ever larger ones, each with its number of rows. `given` is the part that was assumed.

    They are for n samples, or else only for their weights.
    """
    ranges = (j for j, choices in condition.items() if choices.lo[0] < choices.hi[0])
    is_plain = all(conditions.is_wide(model, j, condition[j]) for j in ranges)
    each = 16 if is_plain and conditions.count_choices(condition) <= 16 else 1
    is_met, budget = False, max(_LEAST_BUDGET, _BUDGET_A_ROW * n)
    size, width = _FIRST_PARTICLES, model.chains.members * each
    is_assumed = np.isin(np.arange(len(model.targets)), list(given))
    while budget > 0:
        cells, log_widths, chosen = conditions.make_batch(model, condition, size // width, rng)
        x, log_weights = answers.weighted_draws(model.chains, cells, each, is_assumed, n > 0)
        log_weights = (log_weights + log_widths[:, None]).ravel()
        yield _Pool(x.reshape(len(log_weights), -1), chosen.repeat(width, 0), log_weights), len(x)
        is_met |= bool((log_weights > -np.inf).any())
        if size >= _HOPELESS and not is_met:
            return
        size, budget = min(2 * size, _MOST_AT_ONCE), budget - size


def _log_probability(
    model: TableModel, condition: Condition, given: Condition, rng: Generator
) -> float:
    if not (count := conditions.count_choices(condition)):
        return -np.inf
    if min(condition, default=np.inf) >= len(model.targets):
        return 0.0
    means, log_mean = [], -np.inf
    for pool, rows in _pools(model, condition, given, rng):
        # Each run of so many rows takes every choice once, so the runs are alike and independent.
        runs = pool.log_weights.reshape(rows // count if rows % count == 0 else rows, -1)
        means = np.append(means, np.logaddexp.reduce(runs, 1) - np.log(runs.shape[1]))
        if (log_mean := np.logaddexp.reduce(means) - np.log(len(means))) == -np.inf:
            continue
        if len(means) >= 32 and np.exp(means - log_mean).std() < _ERROR * len(means) ** 0.5:
            break
    return log_mean


def _draw_by_weight(
    model: TableModel, condition: Condition, n: int, rng: Generator, may_narrow: bool = True
) -> tuple[Any, Any]:
    """Rejection, with the threshold that keeps n: each weight is divided by a uniform number.

    It is exact once no weight is above the threshold. If much of the weight still is when the
    budget is spent, light particles would crowd out the heavy ones, so only the members that
    meet the condition most evenly answer. If they fail too, it raises.
    """
    kept, priorities, lost, total = None, np.empty(0), 1.0, -np.inf
    members = model.chains.members
    moments = np.full((2, members), -np.inf)  # the logs of each one's sums of weights and squares
    for pool, rows in _pools(model, condition, condition, rng, n):
        by_member = pool.log_weights.reshape(rows, members, -1).swapaxes(0, 1).reshape(members, -1)
        moments = np.logaddexp(moments, np.logaddexp.reduce([by_member, 2 * by_member], 2))
        total = np.logaddexp(total, np.logaddexp.reduce(pool.log_weights))
        new = pool.log_weights + rng.exponential(size=len(pool.x))
        kept = pool if kept is None else _Pool(*map(np.concatenate, zip(kept, pool, strict=True)))
        best = np.argsort(-(priorities := np.append(priorities, new)))[: n + 1]
        kept, priorities = pick(kept, best), priorities[best]
        if len(best) > n and priorities[-1] > -np.inf:
            excess = np.exp(kept.log_weights - total) - np.exp(priorities[-1] - total)
            if (lost := np.maximum(excess, 0).sum()) < _BIAS:
                break
    if kept is None or total == -np.inf:
        raise _name_the_fault(model, condition, rng)
    if lost > _MOST_BIAS:
        effective = np.exp(2 * moments[0] - np.maximum(moments[1], -1e30))
        even = np.flatnonzero(effective >= effective.max() / _UNEVEN)
        if may_narrow and len(even) < members:
            chains = model.chains.only(np.resize(even, members))  # as many, to share its programs
            return _draw_by_weight(model.with_chains(chains), condition, n, rng, False)
        names = [model.schema.codecs[j].name for j in condition]
        problem = f"too few draws meet the condition on {names} to give {n:,} unbiased row(s)"
        raise ValueError(f"{problem}; ask for fewer rows, fix fewer columns, or give ranges")
    rows = rng.permutation(n)
    return kept.x[rows], kept.chosen[rows]


def _name_the_fault(model: TableModel, condition: Condition, rng: Generator) -> ValueError:
    """The first column whose condition no row meets beside those before it."""
    met = {j: choices for j, choices in condition.items() if j >= len(model.targets)}
    for j in [j for j in condition if j not in met]:
        others, met[j] = [model.schema.codecs[k].name for k in met], condition[j]
        pools = (pool for pool, _ in _pools(model, met, met, rng))
        if len(met) == len(condition) or all((pool.log_weights == -np.inf).all() for pool in pools):
            beside = f", together with the one on {others}" * bool(others)
            return model.schema.codecs[j].fault(f"has a condition that no row can meet{beside}")
    return ValueError("the model gives no row any probability")
