"""The step to which a column was recorded."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxrfde._core.arrays import numpy_of, select

_ROUND_STEPS = np.array([float(f"{m}e{k}") for k in range(-9, 10) for m in (1, 2, 2.5, 5)])
_IS_DECIMAL = (np.arange(len(_ROUND_STEPS)) % 4 == 0) & (_ROUND_STEPS <= 1)
_MANY_VALUES = 16  # distinct ones, which must agree on any other step
_MOST_VALUES = 2**13
_MOST_PARTS = 8  # steps in the least distance between two values
_TEXT_ERROR = 1e-14  # of a float64 that was written with 15 digits


class Lattice(NamedTuple):
    """Recorded values are `(k + phase) · step` for whole k. A step of 0 means a continuum."""

    step: Array
    phase: Array

    def position(self, x: Array) -> Array:
        return x / (self.step + (self.step == 0)) - self.phase

    def value(self, position: Array) -> Array:
        return (position + self.phase) * self.step

    def snap(self, x: Array) -> Array:
        """To the nearest step."""
        numpy = numpy_of(self, x)
        position = self.position(x)
        is_resolved = (self.step > 0) & (abs(position) < 1 / np.finfo(x.dtype).eps)
        return numpy.where(is_resolved, self.value(numpy.round(position)), x)

    def outer_edges(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        """Of the steps whose values lie between these."""
        return self.inner_values(lo, hi, 0.5)

    def inner_values(self, lo: Array, hi: Array, more: float = 0.0) -> tuple[Array, Array]:
        """The first and the last between these, each moved outwards by so many steps."""
        numpy = numpy_of(self, lo, hi)
        first, last = numpy.ceil(self.position(lo) - 0.02), numpy.floor(self.position(hi) + 0.02)
        return select(self.step > 0, (self.value(first - more), self.value(last + more)), (lo, hi))


def lattice_of(x: Any, step: Any) -> Lattice:
    """Of each NumPy column. Its phase is that of the value with the most digits to spare."""
    nearest = np.take_along_axis(x, np.nan_to_num(abs(x), nan=np.inf).argmin(0, keepdims=True), 0)
    position = np.nan_to_num(Lattice(step, 0 * step).position(nearest[0]))
    return Lattice(step, np.round(position % 1 * 64) % 64 / 64 * (step > 0))


def round_step(column: np.ndarray, is_integer: bool) -> float:
    """The largest round number of which all the values are multiples, or 0. NaN is skipped.

    Steps too fine for the column's dtype to confirm don't count.
    """
    values = abs(np.unique(column[np.isfinite(column)]))
    # At random, since every other one of a run of values would have twice its step.
    some = np.random.default_rng(0).choice(values, min(len(values), _MOST_VALUES), replace=False)
    fits, slack = _are_multiples(some, _ROUND_STEPS)
    is_told = 2 * ((slack < 0.02) & (some > 0)).sum(1) >= (some > 0).sum()
    is_allowed = _IS_DECIMAL | (len(some) > _MANY_VALUES)
    is_allowed &= (_ROUND_STEPS % 1 == 0) | (not is_integer)
    steps = np.sort(_ROUND_STEPS[fits & is_told & is_allowed])[::-1]
    return float(next((s for s in steps if _are_multiples(values, s[None])[0]), is_integer))


def any_step(column: np.ndarray, is_integer: bool) -> float:
    """As `round_step`, but it need not be round: a share of 32, or knots in miles an hour."""
    step, values = round_step(column, is_integer), np.unique(abs(column[np.isfinite(column)]))
    error = max(2 * float(np.finfo(values.dtype).eps), _TEXT_ERROR)
    values = np.append(0, values[values > 0]).astype(float)
    distances = np.diff(values)
    distances = distances[distances > 2 * error * values[1:]]  # or they are one value
    if len(distances) <= _MANY_VALUES:
        return step
    for guess in distances.min() / np.arange(1, _MOST_PARTS + 1):
        if guess < 1.01 * step or error * values[-1] > 0.02 * guess:
            break
        if found := _step_near(guess, values, error):
            return found if not (is_integer and found % 1) else step
    return step


def _step_near(guess: float, values: np.ndarray, error: float) -> float:
    """The simplest number near the guess of which these, which rise from 0, are multiples; or 0."""
    # Each distance is counted in the step that the shorter ones gave, and makes it more exact.
    some = values[np.unique(np.geomspace(1, len(values) - 1, 64).round().astype(int))]
    for distance in np.sort(np.append(some - values[1], some)).tolist():
        guess = distance / count if (count := round(distance / guess)) else guess
    decimals = [float(f"{guess:.{digits}g}") for digits in range(1, 16)]
    for step in *decimals[:4], float(Fraction(guess).limit_denominator(1000)), *decimals[4:]:
        is_near = abs(step - guess) <= 2 * error * guess
        if is_near and (abs(values - np.round(values / step) * step) <= error * values).all():
            return step
    return 0.0


def _are_multiples(values: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each step; and what rounding leaves uncertain of each value, in steps."""
    with np.errstate(over="ignore", invalid="ignore"):
        position = values / steps.astype(values.dtype)[:, None]
        slack = 2 * np.finfo(values.dtype).eps * position
        return (abs(position - np.round(position)) <= slack).all(1), slack
