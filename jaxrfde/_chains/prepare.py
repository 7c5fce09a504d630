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
from jaxrfde._chains.plan import Plan, input_specs, padded_rows, side_held_by
from jaxrfde._chains.rows import FitRows
from jaxrfde._conditional import choosing, lines
from jaxrfde._conditional.backtest import Support, backtest
from jaxrfde._conditional.clusters import find_clusters
from jaxrfde._conditional.conditional import Mean, Parents, with_base_inputs
from jaxrfde._conditional.doubt import Doubt, fit_doubt
from jaxrfde._conditional.echoes import fit_echoes
from jaxrfde._conditional.head import gap_odds
from jaxrfde._conditional.inputs import (
    CODE,
    FEATURES,
    RANK,
    SCORE,
    VALUE,
    WAVE,
    fit_inputs,
    seen_whole,
    spike_inputs,
)
from jaxrfde._conditional.labels import fit_labels, label_room
from jaxrfde._conditional.mixture import SPIKES, on_the_curve
from jaxrfde._conditional.regression import regress
from jaxrfde._conditional.survey import Known, fit_numbers
from jaxrfde._conditional.task import Start
from jaxrfde._conditional.trends import fit_trend
from jaxrfde._core.arrays import pad_to, pick
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.programs import stacked
from jaxrfde._data.folds import hold_out
from jaxrfde._data.gate import Gate
from jaxrfde._data.thinning import thin
from jaxrfde._rules.book import NO_RULES, Rules
from jaxrfde._rules.orders import Order, find_orders
from jaxrfde._rules.protocol import View

_SAMPLE_ROWS = 4096
_MOST_ORDERS = 64  # that hold a column from each side
_TESTED_LABELS = 4  # the commonest, which stand for a category in a backtest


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


class _Sample(NamedTuple):
    """Some of a member's training rows."""

    picked: np.ndarray
    features: np.ndarray
    shares: np.ndarray
    proposed: tuple[lines.Standardised, lines.Proposal] | None


def member_weights(rows: Observations, member: Any, plan: Plan, kind: Any = 0) -> tuple[Any, Any]:
    """To train on and to stop on. Each member holds out other holders of that kind."""
    turn, holders = member.astype(np.float32) / (plan.members + 1), pick(rows.holders, kind)
    is_held = rows.is_held if rows.sides is None else rows.sides == side_held_by(member)
    return hold_out(rows.weights, holders.folds, turn, is_held, holders.least_share)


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
    table = _Table(plan, heads, x, features, rows, weights, data, borders)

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


@dataclasses.dataclass
class _Table:
    """What the members' conditionals share."""

    plan: Plan
    heads: list[Any]
    x: np.ndarray
    features: np.ndarray
    rows: Observations
    weights: np.ndarray  # without the caller's validation rows
    data: FitRows
    borders: dict[int, tuple[int, int]]

    def __post_init__(self) -> None:
        picked, shares = _sample(self.weights, 4 * _SAMPLE_ROWS)
        some, specs = self.features[:, picked], input_specs(self.plan.kinds)
        for readable, head in zip(specs, self.heads, strict=True):
            if head.is_number:
                readable[:] = seen_whole(readable, head.edges) + spike_inputs(head.prior[-SPIKES:])
        candidates = [fit_inputs(j, readable, some, shares) for j, readable in enumerate(specs)]
        self.inputs = jax.tree.map(lambda *parts: np.concatenate(parts), *candidates)
        self.edges = np.array([getattr(head, "edges", [0, 0]) for head in self.heads], self.x.dtype)
        limits = [getattr(head, "limits", [0, 0]) for head in self.heads]
        self.limits = np.array(limits, self.x.dtype).clip(-1e37, 1e37)
        picked, self.shares = _sample(self.weights, _SAMPLE_ROWS)
        self.some_features = self.features[:, picked]
        self.supports = list(map(self._backtest, self.plan.times))
        self.has_slope = np.ones((len(self.heads),) * 2, bool)
        for k, support in zip(self.plan.times, self.supports, strict=True):
            self.has_slope[:, k] = support.has_slope | np.isin(range(len(self.x)), self.plan.times)

        self.offsets = self.data.offsets.sum(0, float)
        self.orders = self._find_orders() if self.data.rules is None else self.data.rules.orders

    def _backtest(self, k: int) -> Support:
        """Other times are left out, since each would speak for this one."""
        features, is_wave = self.some_features, self.inputs.form == WAVE

        def shown(j: int) -> np.ndarray:
            head, values = self.heads[j], features[FEATURES * j + CODE]
            if head.is_number:
                return features[None, FEATURES * j + SCORE][: j not in self.plan.times]
            codes = np.argsort(-head.prior[1:])[: min(_TESTED_LABELS, int(head.count) - 1)]
            return np.where(values >= 0, values == codes[:, None], np.nan)

        time = features[FEATURES * k + VALUE]
        time = np.where((time < self.edges[k, 0]) | (time > self.edges[k, 1]), np.nan, time)
        cycles = pick(self.inputs, is_wave & (self.inputs.column == k)).read(features)
        return backtest(time, cycles, list(map(shown, range(len(self.x)))), self.shares)

    def forecasts(self) -> Forecasts | None:
        if not self.supports:
            return None
        alone, beside, _ = (part[:, : self.plan.targets] for part in stacked(self.supports))
        return Forecasts(alone, beside)  # pyright: ignore[reportArgumentType]

    def _find_orders(self) -> list[Order]:
        columns = [j for j, head in enumerate(self.heads) if head.is_number and not head.is_smooth]
        values = self.features[VALUE::FEATURES][: len(self.x)]
        values = np.where(self.x == self.rows.x, values, np.nan)  # not pulled in
        view = View(values[:, self.rows.weights > 0], self.offsets.tolist())
        steps = [float(getattr(head, "step", 1)) for head in self.heads]
        return sorted(find_orders(view, steps, columns), key=lambda order: order.distance)

    def starts(self, member: Any, order: np.ndarray) -> list[Start]:
        """For each modelled column."""
        places, kinds = np.full(len(self.heads), -1), self.rows.held_by[: len(order)]
        places[order], found = np.arange(len(order)), {}
        for kind in np.unique(kinds):
            training = member_weights(self.rows, member, self.plan, kind)[0]
            picked, shares = _sample(training, _SAMPLE_ROWS)
            evidence = self._evidence(some := self.features[:, picked], shares)
            sample = _Sample(
                picked, some, shares, self._propose_lines(places, picked, some, shares)
            )
            for j in np.flatnonzero(kinds == kind).tolist():
                found[j] = self._start(j, evidence[j], places < places[j], sample)
        return [found[j] for j in range(len(order))]

    def _propose_lines(self, places: np.ndarray, picked: Any, features: Any, shares: Any) -> Any:
        """Times are left out, since only a backtest may let them carry a trend."""
        is_plain = lambda j: self.heads[j].is_number and self.plan.kinds[j] != TIME
        if len(columns := np.array([*filter(is_plain, places.argsort())])) < 2:
            return None
        rows = lines.standardise(columns, self.limits.T, features, shares)
        gate = Gate.of(self.rows.holders.firsts[:, picked], int(self.data.min_count), rows.shares)
        members = find_clusters(rows.z, gate, self.plan.clusters, np.random.default_rng(0))
        return rows, lines.propose(rows, members, self.plan.clusters)

    def doubts(self) -> Doubt:
        features, found = self.some_features, []
        for j, evidence in enumerate(self._evidence(features, self.shares)):
            weights = self.shares * ~np.isnan(features[FEATURES * j + VALUE])
            n = float(((self.weights > 0) & ~np.isnan(self.x[j])).sum())
            found.append(fit_doubt(self.inputs, evidence, j, features, weights, n))
        return stacked(found)

    def _evidence(self, features: np.ndarray, shares: np.ndarray) -> np.ndarray:
        parts = (slice(k, k + 1024) for k in range(0, len(self.inputs.gain), 1024))
        values = (pick(self.inputs, part).read(features) for part in parts)
        return choosing.evidence(values, features[RANK::FEATURES][: self.plan.targets], shares)

    def _start(self, j: int, evidence: Any, is_known: Any, sample: _Sample) -> Start:
        head, dtype, (picked, features, shares, proposed) = self.heads[j], self.x.dtype, sample
        straight, edges = lines.no_lines(self.plan.clusters, self.plan.columns, dtype), self.edges
        inputs = choosing.best_inputs(self.inputs, evidence, is_known, self.plan.sizes.inputs)
        tree_inputs, tree_odds = choosing.best_tree_inputs(self.inputs, evidence, is_known)
        values, trend = with_base_inputs(inputs.read(features)), None
        slopes, spread = np.zeros((2, len(values)), dtype), np.ones(2, dtype)
        corrections: Any = np.zeros((2, len(picked)), dtype)
        if head.is_number:
            targets, weights = head.regression_targets(self.x[j, picked], shares)
            slopes, spread, left_out = regress(values, targets, weights)
            if proposed is not None and j in proposed[0].columns[1:]:
                tried, scores = lines.lines_of(*proposed, j, head.curve, self.plan.columns)
                if lines.are_worth_reading(targets[0] - left_out[0], targets[0] - scores, weights):
                    values[1] = scores
                    slopes, spread, left_out = regress(values, targets, weights)
                    straight, values[1] = tried, tried.score(features)
                    # The lines reach the limits, so a trend takes over only there.
                    is_read = np.isin(np.arange(len(edges)), proposed[0].columns)
                    edges = np.where(is_read[:, None], self.limits, edges)
            corrections = (left_out - slopes @ values) * (weights > 0)
            of_column = j, self.shares, self.has_slope[j]
            trend = fit_trend(inputs, self.some_features, edges, *of_column)
        offsets, size = self.offsets - self.offsets[j], min(self.plan.columns, _MOST_ORDERS)
        bounds = choosing.nearest_inequalities(self.orders, j, is_known, offsets, size, dtype)
        repeated = self.plan.echoes
        echoes = fit_echoes(head, j, repeated[j], features, shares) if repeated else None
        parents = Parents(
            inputs, tree_inputs, bounds, Mean(slopes, spread), trend, echoes, straight
        )  # pyright: ignore[reportArgumentType]
        variance = 2 + (values**2 @ shares).sum() / shares.sum()
        again: Any = np.arange(min(_SAMPLE_ROWS, self.x.shape[1])) % len(picked)  # to a fixed size
        is_sharp = np.bool_(j in self.borders and is_known[[*self.borders[j]]].all())
        return Start(parents, picked[again], corrections[:, again], variance, tree_odds, is_sharp)


def _sample(weights: np.ndarray, most: int) -> tuple[Any, Any]:
    """`thin`, without padding. If all the rows are held out, any one stands for them."""
    picked, shares = thin(weights, most)
    is_real = shares > 0
    return (picked[is_real], shares[is_real]) if is_real.any() else (picked[:1], shares[:1] + 1)
