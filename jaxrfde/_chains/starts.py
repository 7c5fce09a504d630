"""What each conditional starts from: its inputs, inequalities and regression. All is in NumPy."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrfde._chains.chains import Forecasts
from jaxrfde._chains.kinds import TIME
from jaxrfde._chains.observations import Observations
from jaxrfde._chains.plan import Plan, input_specs, side_held_by
from jaxrfde._chains.rows import FitRows
from jaxrfde._conditional import choosing, lines
from jaxrfde._conditional.backtest import Support, backtest
from jaxrfde._conditional.clusters import find_clusters
from jaxrfde._conditional.conditional import Mean, Parents, with_base_inputs
from jaxrfde._conditional.doubt import Doubt, fit_doubt
from jaxrfde._conditional.echoes import fit_echoes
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
from jaxrfde._conditional.mixture import SPIKES
from jaxrfde._conditional.regression import regress
from jaxrfde._conditional.task import Start
from jaxrfde._conditional.trends import fit_trend
from jaxrfde._core.arrays import pick
from jaxrfde._core.programs import stacked
from jaxrfde._data.folds import hold_out
from jaxrfde._data.gate import Gate
from jaxrfde._data.thinning import thin
from jaxrfde._rules.orders import Order, find_orders
from jaxrfde._rules.protocol import View

_SAMPLE_ROWS, _JUDGED_ROWS = 4096, 512
_MOST_SURPRISE = 2.0  # of the held-out rows' mean miss, in the spreads that lines claim
_MOST_NUMBERS = 2048  # for lines, whose time grows as the cube of that
_MOST_ORDERS = 64  # that hold a column from each side
_TESTED_LABELS = 4  # the commonest, which stand for a category in a backtest


class _Sample(NamedTuple):
    """Some of a member's training rows."""

    picked: Any
    features: np.ndarray
    shares: np.ndarray
    held: np.ndarray  # some that it holds out
    proposed: tuple[lines.Standardised, lines.Proposal] | None


def member_weights(rows: Observations, member: Any, plan: Plan, kind: Any = 0) -> tuple[Any, Any]:
    """To train on and to stop on. Each member holds out other holders of that kind."""
    turn, holders = member.astype(np.float32) / (plan.members + 1), pick(rows.holders, kind)
    is_held = rows.is_held if rows.sides is None else rows.sides == side_held_by(member)
    return hold_out(rows.weights, holders.folds, turn, is_held, holders.least_share)


@dataclasses.dataclass
class Survey:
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
            training, held = member_weights(self.rows, member, self.plan, kind)
            picked, shares = _sample(training, _SAMPLE_ROWS)
            evidence = self._evidence(some := self.features[:, picked], shares)
            if self.plan.chunks > 1:
                evidence = choosing.through_others(evidence, self.inputs)
            proposed = self._propose_lines(places, picked, some, shares)
            sample = _Sample(picked, some, shares, _sample(held, _JUDGED_ROWS)[0], proposed)
            for j in np.flatnonzero(kinds == kind).tolist():
                found[j] = self._start(j, evidence[j], places < places[j], sample)
        return [found[j] for j in range(len(order))]

    def _propose_lines(self, places: np.ndarray, picked: Any, features: Any, shares: Any) -> Any:
        """Times are left out, since only a backtest may let them carry a trend."""
        is_plain = lambda j: self.heads[j].is_number and self.plan.kinds[j] != TIME
        columns = np.array([*filter(is_plain, places.argsort())])
        if not 2 <= len(columns) <= _MOST_NUMBERS:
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
        head, dtype, (picked, features, shares) = self.heads[j], self.x.dtype, sample[:3]
        inputs = choosing.best_inputs(self.inputs, evidence, is_known, self.plan.sizes.inputs)
        tree_inputs, tree_odds = choosing.best_tree_inputs(self.inputs, evidence, is_known)
        values, trend = with_base_inputs(inputs.read(features)), None
        slopes, spread = np.zeros((2, len(values)), dtype), np.ones(2, dtype)
        corrections: Any = np.zeros((2, len(picked)), dtype)
        straight, edges = lines.no_lines(self.plan.clusters, self.plan.columns, dtype), self.edges
        if head.is_number:
            targets, weights = head.regression_targets(self.x[j, picked], shares)
            fitted = regress(values, targets, weights)
            if better := self._with_lines(j, inputs, values, fitted, sample):
                straight, values, fitted = better
                # The lines reach the limits of what they read, so a trend takes over only there.
                is_read = straight.slopes[0, :, 1 : 1 + len(edges)].any(0)
                edges = np.where(is_read[:, None], self.limits, edges)
            slopes, spread, left_out = fitted
            corrections = (left_out - slopes @ values) * (weights > 0)
            of_column = j, self.shares, self.has_slope[j]
            trend = fit_trend(inputs, self.some_features, edges, *of_column)
        offsets, size = self.offsets - self.offsets[j], min(self.plan.columns, _MOST_ORDERS)
        bounds = choosing.nearest_inequalities(self.orders, j, is_known, offsets, size, dtype)
        repeated = self.plan.echoes
        echoes = fit_echoes(head, j, repeated[j], features, shares) if repeated else None
        mean = Mean(slopes, spread)  # pyright: ignore[reportArgumentType]
        parents = Parents(inputs, tree_inputs, bounds, mean, trend, echoes, straight)
        variance = 2 + (values**2 @ shares).sum() / shares.sum()
        again: Any = np.arange(min(_SAMPLE_ROWS, self.x.shape[1])) % len(picked)  # to a fixed size
        is_sharp = np.bool_(j in self.borders and is_known[[*self.borders[j]]].all())
        return Start(parents, picked[again], corrections[:, again], variance, tree_odds, is_sharp)

    def _with_lines(
        self, j: int, inputs: Any, values: np.ndarray, plain: list[np.ndarray], sample: _Sample
    ) -> tuple[lines.Lines, np.ndarray, list[np.ndarray]] | None:
        """Column j's lines, its inputs' values and its regression, if they beat the `plain` one.

        The held-out rows must agree, since a row that is left out may have its holder's others in.
        """
        head, (picked, features, shares, held, proposed) = self.heads[j], sample
        if proposed is None or j not in proposed[0].columns[1:]:
            return None
        targets, weights = head.regression_targets(self.x[j, picked], shares)
        found, scores = lines.lines_of(*proposed, j, head.curve, self.plan.columns)
        if not lines.are_worth_reading(targets[0] - plain[2][0], targets[0] - scores, weights):
            return None
        fitted = regress(lines.among(values, scores), targets, weights)
        some = self.features[:, held]
        targets, weights = head.regression_targets(self.x[j, held], self.rows.weights[held])
        unseen = lines.among(with_base_inputs(inputs.read(some)), found.score(some))
        old, new = (abs(each[0][0] @ unseen - targets[0]) @ weights for each in (plain, fitted))
        if new >= min(old, _MOST_SURPRISE * fitted[1][0] * weights.sum()):
            return None
        return found, lines.among(values, found.score(features)), fitted


def _sample(weights: np.ndarray, most: int) -> tuple[Any, Any]:
    """`thin`, without padding. If all the rows are held out, any one stands for them."""
    picked, shares = thin(weights, most)
    is_real = shares > 0
    return (picked[is_real], shares[is_real]) if is_real.any() else (picked[:1], shares[:1] + 1)
