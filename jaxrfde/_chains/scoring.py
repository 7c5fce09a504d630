"""Exact answers: the log density of rows, and the distribution of a model's only column."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxrfde._chains import across
from jaxrfde._chains.chains import Block, Chains, features_of
from jaxrfde._chains.ruled import Fixed, fix_of, ruled_law
from jaxrfde._conditional.conditional import Law
from jaxrfde._core.arrays import constant, pick
from jaxrfde._core.modes import xp
from jaxrfde._core.programs import each

# A mean is an integral of quantiles, whose levels crowd into the tails.
_ANGLES = np.pi / 2 * np.arange(257) / 256
MEAN_LEVELS, MEAN_WEIGHTS = np.sin(_ANGLES[1::2]) ** 2, np.diff(np.sin(_ANGLES[::2]) ** 2)


class Term(NamedTuple):
    """What a cell adds to a member's log density."""

    seen: Array  # from its conditional
    unseen: Array  # from the mass that is kept for what training never showed
    u: Array  # its conditional CDF

    @property
    def total(self) -> Array:
        """It is -inf outside the caller's bounds."""
        total = xp.logaddexp(self.seen, xp.maximum(self.unseen, -1e30))
        return xp.where(xp.isneginf(self.unseen), -np.inf, total)


def seen_part(chains: Chains, law: Law | Fixed, x: Array) -> tuple[Array, Array]:
    place, is_gap = law.place(x), xp.isnan(x)
    log_prob = law.log_gap_or_not(is_gap) + xp.where(is_gap, 0, place.log_density)
    return log_prob + xp.log1p(-chains.unseen), place.start


def unseen_parts(chains: Chains, x: Array) -> Array:
    """Of `(d, n)` cells. Half of that mass goes to a gap, and half is spread over all else."""

    def of_column(block: Block, i: Array) -> Array:
        own = x[block.columns[i]]
        return xp.where(xp.isnan(own), 0, pick(block.heads, i).log_broad(own))

    return chains.by_column(of_column, x.shape[1]) + xp.log(chains.unseen / 2)


def terms_of(chains: Chains, x: Array) -> Term:
    """Of `(d, n)` cells, each `(targets, members, n)` or broadcasting to that."""
    features, work = features_of(chains.blocks, x), 256 * x.shape[1]

    def of_column(block: Any, i: Array) -> tuple[Array, Array]:
        law = lambda member: ruled_law(chains, block, member, i, features)
        return each(lambda m: seen_part(chains, law(m), x[block.columns[i]]), chains.members, work)

    seen, u = chains.by_column(of_column, chains.members * work)
    return Term(seen, unseen_parts(chains, x)[:, None], u)


def log_prob(chains: Chains, rows: Array) -> Array:
    terms = terms_of(chains, x := xp.where(xp.isinf(rows), 0, rows).T)
    scores = terms.total.sum(0)
    if chains.rules.formulas:
        scores += _log_units(chains, x)
    if (layers := chains.across) is not None:
        one = lambda m: across.log_density(pick(layers, m), terms.u[:, m])
        gains = each(one, chains.members, terms.u[:, 0].size)
        scores += with_layers(gains, xp.logaddexp(0, terms.unseen - terms.seen).sum(0))
    is_infinite = xp.isinf(rows[:, : chains.targets]).any(1)
    scores = xp.where(is_infinite, -np.inf, log_mean_exp(scores))
    return xp.where(chains.can_answer(rows, True), scores, np.nan)


def _log_units(chains: Chains, x: Array) -> Array:
    """Turns the density of each cell that a formula fixes into its probability."""
    features = features_of(chains.blocks, x)

    def of_column(block: Block, i: Array) -> Array:
        own = x[j := block.columns[i]]
        if (fix := fix_of(chains.rules, j, features)) is None:
            return xp.zeros_like(own)
        unit = Fixed(pick(block.heads, i), fix, None).unit(own)
        return constant(xp.log(xp.where(fix.applies & ~xp.isnan(own), unit, 1)))

    return chains.by_column(of_column, x.shape[1]).sum(0)


def with_layers(gain: Array, log_ratio: Array) -> Array:
    """What layers across columns add, since they reshape only the part with no unseen cell.

    `log_ratio` is of a member's whole density to that part.
    """
    return xp.logaddexp(gain - log_ratio, xp.log(-xp.expm1(-xp.maximum(log_ratio, 1e-12))))


def log_mean_exp(a: Array, axis: int = 0) -> Array:
    top = xp.maximum(constant(a.max(axis, keepdims=True)), np.finfo(a.dtype).min)
    return xp.log(xp.exp(a - top).mean(axis)) + top.squeeze(axis)


def cdf(chains: Chains, rows: Array) -> Array:
    """Of a model of one column."""
    below = _only_law(chains, rows).cdf(xp.nan_to_num(rows[:, 0]))
    return xp.where(chains.can_answer(rows, False) & ~xp.isnan(rows[:, 0]), below, np.nan)


def quantiles(chains: Chains, rows: Array, levels: Array) -> Array:
    """`(n, levels)`, of a model of one column."""
    law = _only_law(chains, rows)
    again = functools.partial(xp.repeat, repeats=len(levels), axis=-1)
    values = law.for_rows(again).quantile(xp.tile(levels, len(rows))).reshape(len(rows), -1)
    return xp.where(chains.can_answer(rows, False)[:, None], values, np.nan)


def _only_law(chains: Chains, rows: Array) -> Law | Fixed:
    (block,) = chains.modelled
    features = features_of(chains.blocks, xp.where(xp.isinf(rows), 0, rows).T)
    first = xp.zeros((), np.int32)
    return ruled_law(chains, block, first, first, features)
