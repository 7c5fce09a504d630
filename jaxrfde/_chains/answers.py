"""Summaries of hidden cells, for concrete centred rows: fills, quantiles and labels' shares.

How many particles a row gets depends on that row alone, and so does its answer.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from jax import Array

from jaxrfde._chains import scoring, weighing
from jaxrfde._chains.cells import Cells
from jaxrfde._chains.chains import Chains
from jaxrfde._chains.dividing import on_rows
from jaxrfde._chains.particles import (
    commonest,
    made_consistent,
    misses_a_result,
    under_doubt,
    weighted_quantiles,
    with_evidence,
)
from jaxrfde._core.arrays import pick, seed_of

_SLOTS = 2**14  # a member's particles that are weighed at once
_FILL_PARTICLES, _FILL_EFFECTIVE = 16, 12  # for each member; and in all
_PREDICT_PARTICLES, _PREDICT_EFFECTIVE = 128, 32
_MOST_PARTICLES, _BEYOND_A_LEVEL = 8192, 6.4  # a far quantile needs more
_WITH_GAPS = 4  # times as many, for a row with other gaps too
# A power of each member's share. A few noisy cells can hand a row to one member, and a best guess
# is better for hearing them all.
_FLATTENING = 0.3
_GROWTH = 1, 4, 16  # of the particles, for rows whose weights stay too uneven

Summary = Callable[[np.ndarray, np.ndarray, Cells], np.ndarray]
# Log weights from outside the rows: for some rows' indices, and their `(n, k, targets)` particles.
Evidence = Callable[[np.ndarray, np.ndarray], np.ndarray] | None


@np.errstate(all="ignore")
def fill(
    chains: Chains,
    x: np.ndarray,
    is_wanted: np.ndarray,
    key: Array | None,
    evidence: Evidence = None,
    pooled: int = 1,
) -> np.ndarray:
    """The modelled columns, with the wanted gaps drawn; or with no key, at their likeliest.

    The likeliest is a number's median, or the commonest label. If so many draws are to be
    `pooled`, their errors average out, and each gets fewer particles.
    """
    d, rows = chains.targets, is_wanted.any(1)
    filled, cells = x[:, :d].copy(), _unknown(chains, x[rows], is_wanted[rows])
    counts = (n // math.isqrt(pooled) for n in (_FILL_PARTICLES * chains.members, _FILL_EFFECTIVE))
    is_number = np.array([head.is_number for head in chains.heads[:d]])

    def likeliest(x: np.ndarray, weights: np.ndarray, cells: Cells) -> np.ndarray:
        found, is_wanted = cells.x[:, :d].copy(), cells.is_hidden & ~cells.allows_gap
        by_member = weights.reshape(len(x), chains.members, -1)
        shares = np.maximum(by_member.sum(2, keepdims=True), 1e-15)
        weights = (by_member * shares ** (_FLATTENING - 1)).reshape(weights.shape)
        at = np.nonzero(is_wanted & is_number)
        found[at] = weighted_quantiles(x[at], weights[at[0]], np.array([0.5]))[:, 0]
        at = np.nonzero(is_wanted & ~is_number)
        found[at] = commonest(x[at], weights[at[0]])
        return made_consistent(chains, found, x, weights, cells) if chains.rules.formulas else found

    if key is None and d == 1 and is_number[0] and evidence is None:
        filled[rows] = on_rows(scoring.quantiles, chains, x[rows], np.full(1, 0.5, x.dtype))
    elif key is None and rows.any():
        filled[rows] = _summarise(chains, cells, likeliest, counts, _of(rows, evidence))
    elif key is not None and rows.any():
        cells = cells._replace(seeds=weighing.row_seeds(seed := seed_of(key), x)[rows])
        doubted = functools.partial(under_doubt, chains, seed)
        one: Any = lambda x, w, cells: weighing.pick_one(x, doubted(x, w, cells), cells.seeds)
        filled[rows] = _summarise(chains, cells, one, counts, _of(rows, evidence))
    return np.where(is_wanted, filled, x[:, :d])


def mean_and_quantiles(
    chains: Chains,
    x: np.ndarray,
    j: int,
    levels: np.ndarray,
    evidence: Evidence = None,
    pooled: int = 1,
) -> np.ndarray:
    """`(n, 1 + levels)`, of number j given each row's other cells.

    If so many rows' answers are to be `pooled`, they share one row's particles.
    """
    if chains.targets == 1 and evidence is None:
        both = np.append(scoring.MEAN_LEVELS, levels).astype(x.dtype)
        values = on_rows(scoring.quantiles, chains, x, both)
        for_mean, values = np.split(values, [len(scoring.MEAN_LEVELS)], 1)
        return np.c_[(for_mean * scoring.MEAN_WEIGHTS).sum(1), values].astype(x.dtype)

    def summary(x: np.ndarray, weights: np.ndarray, _: Cells) -> np.ndarray:
        mean = np.nansum(x[:, j] * weights, 1) / weights.sum(1, where=~np.isnan(x[:, j]))
        return np.c_[mean, weighted_quantiles(x[:, j], weights, levels)]

    found = np.empty((len(x), 1 + len(levels)), x.dtype)
    tail = np.minimum(levels, 1 - levels).min(initial=1)
    wanted = max(_BEYOND_A_LEVEL / max(tail, 1e-9), 16 * len(levels)) if pooled == 1 else 0
    wanted = min(max(wanted, _PREDICT_PARTICLES), _MOST_PARTICLES)
    least = _PREDICT_EFFECTIVE // pooled
    for rows, cells, particles in _by_gaps(chains, x, j, round(wanted / pooled)):
        found[rows] = _summarise(chains, cells, summary, (particles, least), _of(rows, evidence))
    return found


@np.errstate(all="ignore")
def label_shares(
    chains: Chains, x: np.ndarray, j: int, labels: int, evidence: Evidence = None
) -> np.ndarray:
    """`(n, labels)`, of category j given each row's other cells. Each label is tried in turn."""
    found = np.empty((len(x), labels))
    for rows, cells, particles in _by_gaps(chains, x, j, _PREDICT_PARTICLES):
        has_gaps = cells.is_hidden.sum(1).max() > 1
        each = max(16, 2 * particles // chains.members // labels) if has_gaps else 1
        settings = {"j": j, "labels": labels, "particles": each, "size": _SLOTS // (each * labels)}
        scores, is_j = on_rows(_label_scores, chains, cells, **settings), np.arange(x.shape[1]) == j
        if evidence is not None:
            tried = np.where(is_j, np.arange(labels)[:, None], cells.x[:, None])
            scores = scores + evidence(np.flatnonzero(rows), tried[..., : chains.targets])
        found[rows] = np.exp(scores - scores.max(1, keepdims=True))
    found /= found.sum(1, keepdims=True)
    # Steering shuns a label that breaks a rule, but it keeps its part of the unseen mass.
    is_steered = np.isnan(np.delete(x[:, : chains.targets], j, 1)).any(1, keepdims=True)
    return np.maximum(found, is_steered * float(chains.unseen) / 2 / (labels + 1))


def _label_scores(chains: Chains, cells: Cells, *, j: int, labels: int, particles: int) -> Any:
    """`(n, labels)`: the log density of the known cells, with each label in column j."""
    tried = pick(cells, np.arange(len(cells.x)).repeat(labels))
    tried.x[:, j], tried.is_hidden[:, j] = np.tile(np.arange(labels), len(cells.x)), False
    log_weights = _log_weights(chains, tried, particles=particles, steers=particles > 1)
    log_weights = log_weights.reshape(len(cells.x), labels, -1)
    return scoring.log_mean_exp(log_weights + weighing.member_odds(chains, cells).swapaxes(1, 2), 2)


@np.errstate(all="ignore")
def log_known(chains: Chains, x: np.ndarray) -> np.ndarray:
    """Roughly, and quickly, the log density of the cells that are no gaps."""
    if not len(x):
        return np.zeros(0)
    cells = _unknown(chains, x, np.zeros((len(x), chains.targets), bool))
    pair = np.arange(min(chains.members, 2), dtype=np.int32)
    return scoring.log_mean_exp(on_rows(_log_weights, chains, cells, members=pair), 1)


@np.errstate(all="ignore")
def weighted_draws(
    chains: Chains, cells: Cells, particles: int, is_assumed: np.ndarray, completes: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`(n, k, targets)` particles and `(n, k)` log weights, whose mean is the known cells' density.

    Past the training range, only the `is_assumed` columns decide which members answer.
    """
    odds = weighing.member_odds(chains, cells._replace(is_hidden=cells.is_hidden | ~is_assumed))
    settings = {"particles": particles, "completes": completes, "size": _SLOTS // particles}
    x, log_weights = on_rows(weighing.weigh, chains, cells, **settings)
    return x.reshape(*x.shape[:2], -1).swapaxes(1, 2), (log_weights + odds).reshape(len(x), -1)


def _unknown(chains: Chains, x: np.ndarray, is_wanted: np.ndarray) -> Cells:
    """Every gap is unknown, and the wanted cells are known to be no gaps."""
    is_hidden = np.isnan(x[:, : chains.targets]) | is_wanted
    return Cells(x, is_hidden, is_hidden & ~is_wanted, np.zeros(len(x), np.uint32))


def _by_gaps(chains: Chains, x: np.ndarray, j: int, particles: int) -> list[tuple[Any, ...]]:
    """The rows that hide column j alone, and then the others, each with their particles."""
    cells = _unknown(chains, x, np.tile(np.arange(chains.targets) == j, (len(x), 1)))
    is_alone = cells.is_hidden.sum(1) == 1
    parts = (is_alone, particles), (~is_alone, _WITH_GAPS * particles)
    return [(rows, pick(cells, rows), particles) for rows, particles in parts if rows.any()]


def _of(is_kept: Any, evidence: Evidence) -> Evidence:
    """For the kept rows alone."""
    return evidence and (lambda rows, x: evidence(np.flatnonzero(is_kept)[rows], x))


def _summarise(
    chains: Chains, cells: Cells, summary: Summary, counts: Iterable[int], evidence: Evidence
) -> np.ndarray:
    """`counts` are a row's particles, and how many must be effective, or else it gets more."""
    particles, least_effective = counts

    def of_rows(chains: Chains, rows: np.ndarray, particles: int) -> tuple[np.ndarray, np.ndarray]:
        some = pick(cells, rows)
        x, weights = weighing.posterior(chains, some, particles=particles)
        effective = ~misses_a_result(chains, x, weights, some) / (weights**2).sum(1)
        if evidence is not None:
            weights = with_evidence(x, weights, some, functools.partial(evidence, rows))
        return summary(x, weights, some), effective

    found, rows = np.empty(0), np.arange(len(cells.x))
    for growth in _GROWTH:
        each = -(-particles // chains.members) * growth
        new, effective = on_rows(of_rows, chains, rows, particles=each, size=_SLOTS // each)
        found = new if growth == 1 else found
        found[rows] = new
        if not len(rows := rows[effective < least_effective]):
            break
    return found


def _log_weights(chains: Chains, cells: Cells, **settings: Any) -> Array:
    """`(n, members)`: the log density of the known cells."""
    return scoring.log_mean_exp(weighing.weigh(chains, cells, completes=False, **settings)[1], 2)
