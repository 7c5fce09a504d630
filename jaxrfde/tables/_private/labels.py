"""Which labels a private model may name, and how many rows have any other."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrfde.tables._columns.literals import from_json
from jaxrfde.tables._private.curator import GAP, LABEL, UNSAVABLE
from jaxrfde.tables._private.noise import cost, deviation_for
from jaxrfde.tables._private.pieces import LIKELY, Asker, Pieces

# Of the budget, for a closer look at a column in which every row is unnamed. Where no label has
# passed they may well all differ, and then no look would help.
_CLOSER, _CLOSER_IF_NONE = 0.5, 0.05


class Count(NamedTuple):
    value: float
    deviation: float


def label_pieces(
    askers: Sequence[Asker], public: Sequence[list[str]], rows: Count, most: float, rho: float
) -> list[Pieces]:
    """Columns in which many rows are still unnamed get a closer look. Those cost up to `most`."""
    looks = [(ask.common(known), ask.noise) for ask, known in zip(askers, public, strict=True)]
    found = [_pieces(ask, *look, rows) for ask, look in zip(askers, looks, strict=True)]
    shares = [rho * (_CLOSER if len(each.cuts) else _CLOSER_IF_NONE) for each in found]
    wanted = np.array([each.counts[-2] / rows.value for each in found]) * shares
    wanted *= min(1, most / max(wanted.sum(), 1e-300))
    for j, (ask, budget) in enumerate(zip(askers, wanted, strict=True)):
        if budget > 1.5 * cost(ask.deviation):
            closer, (counts, noise) = ask._replace(deviation=deviation_for(budget)), looks[j]
            weight = closer.noise**2 / (closer.noise**2 + noise**2)  # of the first look
            again = closer.common(list(counts))
            again = {k: new + weight * (counts.get(k, new) - new) for k, new in again.items()}
            found[j] = _pieces(ask, again, noise * weight**0.5, rows)
    return found


def _pieces(ask: Asker, counts: dict[str, float], noise: float, rows: Count) -> Pieces:
    """Gaps, and labels without a name, are there only if they stand out from the noise."""
    labels = _sorted([label for label in counts if label not in (GAP, UNSAVABLE)])
    named, gaps = np.array([counts[label] for label in labels], float), counts[GAP]
    others = rows.value - named.sum() - gaps
    others *= others > LIKELY * np.hypot(rows.deviation, noise * (len(labels) + 1) ** 0.5)
    gaps *= gaps > LIKELY * noise
    return Pieces(ask.name, LABEL, labels, np.r_[named.clip(noise / 4), others, gaps], noise)


def _sorted(labels: list[str]) -> list[str]:
    """Without any that equals an earlier one, as 1.0 does 1, which a frame can't tell apart."""
    literals = {label: json.loads(label) for label in sorted(labels)}
    size = lambda label: x if isinstance(x := literals[label], int | float) else np.inf
    firsts = {}
    for label in sorted(literals, key=size):
        firsts.setdefault(from_json(literals[label]), label)
    return list(firsts.values())
