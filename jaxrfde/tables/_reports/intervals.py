"""Scores with 95% intervals, for the chance of which rows were drawn."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

Z = 1.96
_RESAMPLES = 200


class Score(NamedTuple):
    value: float
    lo: float
    hi: float

    def spelled(self, style: str = ".3f") -> str:
        if np.isnan(self.value):
            return "none"
        return f"{self.value:{style}} ({self.lo:{style}} to {self.hi:{style}})"


def around(value: float, error: float, least: float = -np.inf, most: float = np.inf) -> Score:
    return Score(*map(float, (value, max(value - Z * error, least), min(value + Z * error, most))))


def of_share(share: float, rows: float) -> Score:
    """Wilson's interval, which is sound at 0 and 1 too."""
    extra = Z**2 / rows
    half = Z * (share * (1 - share) / rows + extra / rows / 4) ** 0.5
    lo, hi = ((share + extra / 2 + side * half) / (1 + extra) for side in (-1, 1))
    return Score(float(share), float(np.clip(lo, 0, share)), float(np.clip(hi, share, 1)))


def auc_error(a: int, b: int) -> float:
    """Mann and Whitney's, for so many rows on each side."""
    return ((a + b + 1) / (12 * a * b)) ** 0.5


def by_bootstrap(score: Callable[[np.ndarray], float], rows: int, rng: Generator) -> Score:
    """`score` takes the indices of some rows."""
    found = [score(rng.integers(rows, size=rows)) for _ in range(_RESAMPLES)]
    return Score(score(np.arange(rows)), *np.quantile(found, [0.025, 0.975]).tolist())
