"""Counts a column's values in each context, and weighs those counts against its network, in NumPy.

Each row is judged by the counts without its own holder's rows, so that the odds suit strangers.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxrfde._conditional.recurrences import CERTAIN, CONTEXT, TABLES
from jaxrfde._data.gate import Gate

_LEAST_GAIN, _LEAST_GAIN_A_ROW = 8.0, 0.004  # nats, for a table to be kept
_LEAST_STEP = 0.02  # nats a row, for a context to take one more column
_RIVALS = 6  # columns that are tried again after each is chosen
_MOST_TRUST = 0.995  # so that a value which is new to its context stays possible
_PRIOR, _ROUNDS = 0.1, 10


class Counted(NamedTuple):
    """A column's rows, other than its gaps."""

    codes: np.ndarray  # of its values, in their order
    weights: np.ndarray
    gate: Gate
    holders: np.ndarray | None  # whose rows are left out together; None if each has one

    def own(self, groups: np.ndarray) -> np.ndarray:
        """For each row, the weight that its holder has in its group."""
        if self.holders is None:
            return self.weights
        both = np.unique(self.holders * (groups.max() + 1) + groups, return_inverse=True)[1]
        return np.bincount(both, self.weights)[both]


class Witness(NamedTuple):
    """What a table says of some rows, each without its own holder."""

    hit: np.ndarray  # the share of the row's context that has its value
    kept: np.ndarray  # and that has any value with enough holders
    signs: np.ndarray  # (4, n), of how far to trust the table


class Tally(NamedTuple):
    """Entries for the pairs of a context and a value that the gate admits, in order."""

    hashes: np.ndarray
    codes: np.ndarray
    shares: np.ndarray
    signs: np.ndarray
    witness: Witness


def tally(column: Counted, hashes: np.ndarray, judged: np.ndarray) -> Tally:
    """`hashes` are those of the rows' contexts, and `judged` the rows to bear witness on."""
    keys, pairs = np.unique(hashes.astype(np.int64) << 24 | column.codes, return_inverse=True)
    contexts, gate = np.cumsum(np.diff(keys >> 24, prepend=keys[0] >> 24) > 0), column.gate
    weights, is_kept = np.bincount(pairs, column.weights), gate.admits(pairs, len(keys))
    total, kept, values = (np.bincount(contexts, a) for a in (weights, weights * is_kept, is_kept))

    at, within = pairs[judged], contexts[pairs[judged]]
    own, others = column.own(pairs)[judged], total[within] - column.own(contexts[pairs])[judged]
    stays = is_kept[at] & (gate.count(pairs, len(keys))[at] - (own > 0) >= gate.min_count)
    hit, others = (weights[at] - own) * stays, others.clip(1e-9)
    # The holder's other values are taken to be kept as often as anyone's.
    beside = (kept[within] - weights[at] * is_kept[at]) / (total[within] - weights[at]).clip(1e-9)
    share = (hit + beside * (others - weights[at] + own).clip(0)) / others
    signs = _signs(others, share, values[within] - is_kept[at] + stays)
    witness = Witness((hit / others).clip(0, 1), share.clip(0, 1), signs)

    keys, c = keys[is_kept], contexts[is_kept]
    signs = _signs(total[c], kept[c] / total[c], values[c])
    return Tally(keys >> 24, keys & (2**24 - 1), weights[is_kept] / total[c], signs, witness)


def best_context(
    witness_of: Callable[[tuple[int, ...]], Witness], parents: Sequence[int], values: int
) -> tuple[int, ...]:
    """Columns one by one, each of which most helps the counts alone to predict the value."""

    def backed_off(witness: Witness, chances: np.ndarray | float) -> np.ndarray:
        trust = 0.9 / (1 + np.exp(witness.signs[2] - witness.signs[1] - 2))
        return trust * witness.hit + (1 - trust * witness.kept) * chances

    context, chances = (), backed_off(witness_of(()), 1 / values)
    while parents and len(context) < CONTEXT:
        tried = {k: backed_off(witness_of(tuple(sorted((*context, k)))), chances) for k in parents}
        gains = {k: np.log(found / chances).mean() for k, found in tried.items()}
        best, *parents = sorted(parents, key=gains.__getitem__, reverse=True)[: 1 + _RIVALS]
        if gains[best] < _LEAST_STEP:
            break
        context, chances = (*context, best), tried[best]
    return context


def weigh(
    witnesses: Sequence[Witness], free: np.ndarray, weights: np.ndarray
) -> dict[int, np.ndarray]:
    """The tables that earn their place, by index, each with the slopes of its trust.

    The later ones match more columns. `free` is each row's probability under the network.
    """
    least = _LEAST_GAIN + _LEAST_GAIN_A_ROW * weights.sum()
    alone = lambda w, trust: np.log1p(trust * (w.hit / free - w.kept)) @ weights
    is_promising = lambda w: max(alone(w, 0.1), alone(w, 0.5)) > least / 2
    slopes = {k: np.zeros(4) for k, witness in enumerate(witnesses) if is_promising(witness)}
    fit = functools.partial(_fit, witnesses, free, weights)
    while slopes:
        slopes, score = fit(slopes, _ROUNDS)
        without = lambda k, slopes=slopes: {i: slopes[i] for i in slopes if i != k}
        losses = {k: score - fit(without(k), 2)[1] for k in slopes}
        weakest = min(losses, key=losses.__getitem__)
        if len(slopes) <= TABLES and losses[weakest] > least:
            break
        slopes = without(weakest)
    return slopes


def odds_of(found: Tally, slopes: np.ndarray) -> np.ndarray:
    """Of each entry, rounded down to a few bits, so that they tell no exact count."""
    fractions, powers = np.frexp(_trust(slopes, found.signs) * found.shares * CERTAIN)
    return np.ldexp(np.floor(fractions * 256) / 256, powers).astype(np.uint32)


def _signs(weight: np.ndarray, kept: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.stack([np.ones_like(kept), np.log1p(weight) - 3, np.log1p(values) - 1, 4 * kept - 3])


def _trust(slopes: np.ndarray, signs: np.ndarray) -> np.ndarray:
    return _MOST_TRUST / (1 + np.exp(-(slopes @ signs).clip(-30, 30)))


def _fit(
    witnesses: Sequence[Witness],
    free: np.ndarray,
    weights: np.ndarray,
    slopes: dict[int, np.ndarray],
    rounds: int,
) -> tuple[dict[int, np.ndarray], float]:
    """The likeliest slopes and their score, by Newton steps on the outer product of gradients."""

    def evaluate(flat: np.ndarray) -> tuple[float, np.ndarray]:
        chances, gradients = free, np.zeros((0, len(free)))
        for k, theta in zip(slopes, flat.reshape(-1, 4), strict=True):
            hit, kept, signs = witnesses[k]
            trust, change = _trust(theta, signs), hit - kept * chances
            new = signs * (trust * (1 - trust / _MOST_TRUST) * change)
            gradients = np.vstack([gradients * (1 - trust * kept), new])
            chances = chances + trust * change
        return float(np.log(chances) @ weights - _PRIOR * flat @ flat / 2), gradients / chances

    flat = np.ravel(list(slopes.values()))
    score, gradients = evaluate(flat)
    for _ in range(rounds if slopes else 0):
        information = (gradients * weights) @ gradients.T + _PRIOR * np.eye(len(flat))
        step = np.linalg.solve(information, gradients @ weights - _PRIOR * flat)
        step /= max(1, abs(step).max() / 1.5)
        tries = ((flat + step / 4**k, *evaluate(flat + step / 4**k)) for k in range(3))
        if (better := next((found for found in tries if found[1] > score), None)) is None:
            break
        gain, (flat, score, gradients) = better[1] - score, better
        if gain < 0.3:
            break
    return dict(zip(slopes, flat.reshape(-1, 4), strict=True)), score
