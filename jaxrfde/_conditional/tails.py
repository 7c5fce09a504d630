"""Where a column of numbers ends, judged so that its few most extreme holders have no say.

Each tail starts at the value that enough holders reach, and takes its scale from the values just
inside that. Training values are pulled in to a few such scales beyond the start.
"""

from typing import Any, NamedTuple

import numpy as np

SIGNS = np.array([-1, 1], np.int8)
EDGE_SCALES, LIMIT_SCALES = 4, 8  # an exponential tail has 2% and 0.03% of its rows beyond these
_SCALE_HOLDERS = 4  # the holders that give a tail's scale, for each one that lies in it


class Tails(NamedTuple):
    """Each array has the lower tail, and then the upper."""

    start: np.ndarray
    scale: np.ndarray

    def at(self, scales: Any) -> np.ndarray:
        return np.clip(self.start + SIGNS * scales * self.scale, -1e37, 1e37)


def quantiles(values: np.ndarray, counts: np.ndarray, levels: Any) -> np.ndarray:
    """Of sorted values, each of which counts so many times."""
    running = np.cumsum(counts)
    return values[np.searchsorted(running, running[-1] * levels, "right").clip(max=len(values) - 1)]


def fit_tails(values: np.ndarray, counts: list[np.ndarray], needed: int, step: Any) -> Tails:
    """`counts` weigh the sorted values, for each side. A small table's tails hold fewer."""
    total = counts[0].sum()
    outer = np.clip((total + 1) // 3, 1, needed)
    inner = np.clip(total + 1 - outer, outer, _SCALE_HOLDERS * outer)
    shares = (np.array([outer, inner]) - 0.5) / total
    sides = quantiles(values, counts[0], shares), quantiles(values, counts[1], 1 - shares)
    start, within = np.stack(sides, 1)
    scale = abs(start - within) / max(float(np.log(inner / outer)), 0.5)
    span = abs(start[1] - start[0])
    size = np.where(span > 0, span, np.where(start == 0, 1, abs(start)))
    least = np.maximum(step / 2, 8 * np.finfo(values.dtype).eps * abs(start))
    scale = np.maximum(np.where(scale > 0, scale, size / 1000), least)
    # To a quarter of the scale, or the stored edges would give one holder's value away.
    return Tails((np.round(start / scale * 4) / 4 * scale).astype(values.dtype), scale)


def innermost(by_kind: list[Tails]) -> Tails:
    """On each side, the tail that enough holders of every kind reach."""
    starts, scales = map(np.stack, zip(*by_kind, strict=True))
    chosen = (SIGNS * starts).argmin(0), np.arange(2)
    return Tails(starts[chosen], scales[chosen])
