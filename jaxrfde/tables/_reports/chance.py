"""Tests whether a copy singles out more of `frame`'s rows than chance would.

An attack marks the real rows that the copy singles out. Chance is what the same attack finds
between real rows, and between the copy and the holdout.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from jaxrfde.tables._reports.records import Sizes

FALSE_ALARMS = 0.05  # of all the attacks together, at most. A missed leak costs more than one
# A model lies a little nearer to its training rows than to others, and with enough rows any test
# would find that. So an excess counts only above so many times what chance gives.
TOLERANCE = 2
_SUSPECT = 0.05  # a p-value, below which a control shows that real pairs understate chance
_SUSPECT_HITS = 3  # at least, or one coincidence in a small holdout would raise the bar


class Attack(NamedTuple):
    """The arrays have an entry for each real row, or holder, that could be singled out."""

    is_hit: np.ndarray
    is_member: np.ndarray  # of frame, and not of the holdout
    is_extreme: np.ndarray
    sizes: Sizes  # of the tables, with the rows that can't be singled out
    twins: int | None  # pairs of real rows that single each other out; None if that says nothing
    decoy_hits: int = 0  # on frame, by a copy that was spoiled so as to hold nothing real
    extreme_twins: int = 0  # the extreme rows among those pairs


class Count(NamedTuple):
    hits: float
    pairs: float  # of rows, that could have given a hit

    def p_value(self, control: "Count", tolerance: float = TOLERANCE) -> float:
        """By the exact conditional test of two Poisson rates."""
        if not self.hits:
            return 1.0
        share = tolerance * self.pairs / (tolerance * self.pairs + control.pairs)
        return float(stats.binom.sf(self.hits - 1, self.hits + control.hits, share))


class Result(NamedTuple):
    p_value: float
    hits: int
    by_chance: float


def weigh(attack: Attack, *, extremes_only: bool = False) -> Result:
    """Against real pairs and against the holdout, each at half the level."""
    is_target = attack.is_extreme if extremes_only else np.ones(len(attack.is_hit), bool)
    results = _against_real_pairs(attack, is_target), _against_holdout(attack, is_target)
    best = min(results)
    return best._replace(p_value=2 * best.p_value)


def strongest(results: Sequence[Result]) -> tuple[int, Result]:
    """Its index, and it with Bonferroni's correction."""
    i = min(range(len(results)), key=results.__getitem__)
    return i, results[i]._replace(p_value=min(1.0, results[i].p_value * len(results)))


def p_of_holdout(attack: Attack) -> float:
    """Whether the copy singles out the holdout's rows too, which its maker should not have seen."""
    return max(map(_hits_on_holdout(attack).p_value, (_twins(attack), _decoy(attack))))


def _twins(attack: Attack) -> Count:
    real = attack.sizes.frame + attack.sizes.holdout
    return Count(attack.twins or 0, real * (real - 1) / 2)


def _decoy(attack: Attack) -> Count:
    return Count(attack.decoy_hits, attack.sizes.other * attack.sizes.frame)


def _hits_on_holdout(attack: Attack) -> Count:
    hits = (attack.is_hit & ~attack.is_member).sum()
    return Count(hits, attack.sizes.other * attack.sizes.holdout)


def _against_real_pairs(attack: Attack, is_target: np.ndarray) -> Result:
    """This needs no holdout, so a small one takes nothing from it."""
    is_target = is_target & attack.is_member
    hits, tried = int(attack.is_hit[is_target].sum()), attack.sizes.other * attack.sizes.frame
    if attack.twins is None or not hits:
        return Result(1.0, hits, hits)
    found = Count(hits, tried * is_target.sum() / attack.is_member.sum())
    twins, unseen = _twins(attack), _hits_on_holdout(attack)
    controls = {Count(twins.hits + unseen.hits, twins.pairs + unseen.pairs): 1}
    # Real rows avoid each other in a calendar or a ranking, whose values anyone can guess.
    suspects = [unseen, _decoy(attack)]
    if (attack.is_member & ~is_target).any():  # a row in a tail has few rivals, and so links easily
        is_unseen = attack.is_extreme & ~attack.is_member
        pairs = 2 * twins.pairs * attack.is_extreme.mean() + attack.sizes.other * is_unseen.sum()
        suspects.append(Count(attack.extreme_twins + attack.is_hit[is_unseen].sum(), pairs))
    for control in suspects:
        if control.hits >= _SUSPECT_HITS and control.p_value(twins, 1) < _SUSPECT:
            controls[control] = TOLERANCE
    p_value = max(found.p_value(*each) for each in controls.items())
    by_chance = max(each.hits * found.pairs / max(each.pairs, 1) for each in controls)
    return Result(p_value if hits > TOLERANCE * by_chance else 1.0, hits, by_chance)


def _against_holdout(attack: Attack, is_target: np.ndarray) -> Result:
    """By Fisher's exact test, of odds above the tolerance."""
    is_hit, is_member = attack.is_hit[is_target], attack.is_member[is_target]
    hits, members = int(is_hit[is_member].sum()), int(is_member.sum())
    rate = is_hit[~is_member].mean() if members < len(is_hit) else 1.0
    if hits <= rate * members:
        return Result(1.0, hits, hits)
    counts = np.arange(is_hit.sum() + 1)
    chances = stats.binom.logpmf(counts, members, TOLERANCE / (1 + TOLERANCE))
    chances += stats.binom.logpmf(counts[::-1], len(is_hit) - members, 0.5)
    chances = np.exp(chances - chances.max())
    return Result(float(chances[hits:].sum() / chances.sum()), hits, float(rate * members))
