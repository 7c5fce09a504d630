"""All that a fit works out before it trains. It is done once, in NumPy, so nothing is compiled."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrfde._chains.borders import find_borders
from jaxrfde._chains.chains import Block, Forecasts, features_of
from jaxrfde._chains.classes import set_apart
from jaxrfde._chains.earlier import Earlier
from jaxrfde._chains.kinds import INTEGER, TIME
from jaxrfde._chains.observations import Observations, observe_rows
from jaxrfde._chains.orders import draw_orders, settled
from jaxrfde._chains.plan import Plan, padded_rows
from jaxrfde._chains.rows import FitRows
from jaxrfde._chains.starts import Survey
from jaxrfde._conditional.doubt import Doubt
from jaxrfde._conditional.head import gap_odds
from jaxrfde._conditional.labels import fit_labels, label_room
from jaxrfde._conditional.mixture import on_the_curve
from jaxrfde._conditional.survey import Known, fit_numbers
from jaxrfde._conditional.task import Start
from jaxrfde._core.arrays import pad_to, pick
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.programs import stacked
from jaxrfde._data.gate import Gate
from jaxrfde._rules.book import NO_RULES, Rules
from jaxrfde._rules.protocol import View


class Prepared(NamedTuple):
    rows: Observations
    x: AnyArray  # (d, n), with lone extremes pulled in
    features: Any
    orders: Any
    blocks: list[Block]  # for each of the plan's groups, with heads alone
    starts: dict[int, Start]  # for each modelled one, by members and columns
    doubts: Doubt | None
    seed: Any  # of the folds
    forecasts: Forecasts | None


def discrete_columns(plan: Plan) -> np.ndarray:
    """Which of them keep to their steps."""
    is_whole = np.array([kind == INTEGER or isinstance(kind, int) for kind in plan.kinds])
    return plan.is_discrete & (is_whole | (not plan.is_smooth))


def prepare(
    seed: Any, data: Any, label_shares: dict[int, Any], earlier: Earlier | None, *, plan: Plan
) -> Prepared:
    """`data` is a `FitRows`. All is in NumPy."""
    if not data.is_valid:  # the model will answer NaN, so any rows will do
        data = jax.tree.map(np.ones_like, data)
    fold_seed = seed if earlier is None else earlier.chains.seed
    rows = observe(fold_seed, data, plan)
    weights = rows.weights if rows.is_held is None else rows.weights * ~rows.is_held
    columns = range(len(plan.kinds))
    heads = [_fit_head(j, rows, weights, data, label_shares.get(j), plan) for j in columns]
    rules = data.rules or NO_RULES
    for j in rules.results:
        heads[j] = _apart_from_formulas(rules, j, heads[j], rows.x, weights)
    pulled_in = lambda head, cells: head.pull_in(cells) if head.is_number else cells
    x = np.stack(list(map(pulled_in, heads, rows.x)))
    is_apart = set_apart(plan, x, features := features_of(heads, x), weights)
    for j in np.flatnonzero(is_apart.any(0)):
        heads[j] = dataclasses.replace(heads[j], prior=on_the_curve(heads[j].prior))
    blocks = [Block(np.array(js, np.int32), stacked([heads[j] for j in js])) for js in plan.groups]  # pyright: ignore[reportArgumentType]
    borders = find_borders(plan, x, features, weights, rows.holders.firsts[0])
    table = Survey(plan, heads, x, features, rows, weights, data, borders)

    classes = np.flatnonzero(is_apart.any(1)).tolist()
    orders = draw_orders(seed, plan, rules, x, weights, classes, borders)
    names = earlier.renaming(heads) if earlier and earlier.suits(heads) else None
    if earlier and names:
        orders = settled(earlier.orders(), plan, rules)

    def of_member(m: int) -> list[Start]:
        starts = table.starts(np.int32(m), orders[m])
        if earlier is None:
            return starts
        worth = earlier.worth(m, orders[m], rules) if names else np.zeros(len(starts))
        carried = earlier.carry(m, starts, heads, names, plan)
        for j, (old, share) in enumerate(zip(carried, worth.astype(x.dtype), strict=True)):
            old = old._replace(observations=old.observations * share)
            starts[j] = starts[j]._replace(carried=old)
        return starts

    starts = list(map(of_member, range(plan.members)))
    of_group = lambda js: stacked([stacked([each[j] for j in js]) for each in starts])
    by_groups = {b: of_group(js) for b, js in enumerate(plan.groups) if js[0] < plan.targets}
    doubts = table.doubts() if plan.is_discrete else None
    rest = doubts, fold_seed, table.forecasts()
    return Prepared(rows, x, table.features, orders, blocks, by_groups, *rest)


def _apart_from_formulas(
    rules: Rules, j: int, head: Any, x: np.ndarray, weights: np.ndarray
) -> Any:
    """The head, with the odds of a gap that no rule asks for."""
    fix = rules.fix(j, View(x, rules.offsets))
    is_empty = fix.applies & np.isnan(fix.centre)
    prior = np.append(gap_odds(x[j], weights * ~is_empty), head.prior[1:]).astype(x.dtype)
    return dataclasses.replace(head, prior=prior)


def observe(seed: Any, data: FitRows, plan: Plan) -> Observations:
    if (held := data.validation) is not None:
        held = [pad_to(part, padded_rows(len(held))) for part in (held, np.ones_like(held[:, 0]))]
    is_spread = ~discrete_columns(plan) & (np.arange(len(plan.kinds)) < plan.targets)
    spreads = np.where(is_spread, data.steps, 0)
    return observe_rows(seed, data.by_rows, held, spreads, data.bounds, plan.rows, data.has_names)


def _fit_head(j: int, rows: Observations, weights: Any, data: Any, shares: Any, plan: Plan) -> Any:
    kind, is_discrete, zero = plan.kinds[j], discrete_columns(plan)[j], rows.x.dtype.type(0)
    if isinstance(kind, int):
        x = rows.x[j]
        if shares is not None:  # of each label and then of a gap, some of which the sample missed
            if label_room(kind):  # so many that the sample has too few rows of each
                weights = 0 * weights
            is_missed = ~np.isin(np.arange(kind + 1), np.nan_to_num(x[weights > 0], nan=kind))
            x = np.append(x, np.append(np.arange(kind), np.nan)).astype(x.dtype)
            weights = np.append(weights, is_missed * shares * rows.weights.sum())
        return fit_labels(x, weights, kind)
    known = Known(
        step=data.steps[j] if is_discrete else zero,
        spread=pick(rows.spreads, j),
        bounds=data.bounds[j],
        zero=-data.offsets[:, j].sum(),
        is_discrete=is_discrete,
        is_smooth=plan.is_smooth & ~is_discrete,
        clock=pick(data.clocks, plan.kinds[:j].count(TIME)) if kind == TIME else None,
    )
    gate = Gate.of(rows.holders.firsts, int(data.min_count), weights)
    return fit_numbers(rows.x[j], weights, gate, known)
