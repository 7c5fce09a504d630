"""Where a column's values may lie, in terms that serve numbers and labels alike."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._conditional.mixture import SPIKES
from jaxrfde._core.arrays import clamp, numpy_of
from jaxrfde._data.steps import Lattice

_FARTHEST = 1e37


class Axis(NamedTuple):
    """A label's codes are whole numbers."""

    is_number: Array
    lattice: Lattice
    ends: Array  # (2,): the least and the greatest value that is possible
    limits: Array  # (2,), of what is sampled, unless it is a spike
    spikes: Array
    gap_prior: Array  # log odds

    @property
    def step(self) -> Array:
        return self.lattice.step

    def is_spike(self, x: Array) -> Array:
        return (abs(self.spikes[:, None] - x) <= self.step / 4).any(0)

    def is_past_limits(self, x: Array) -> Array:
        is_outside = (x < self.limits[0] - self.step / 4) | (x > self.limits[1] + self.step / 4)
        return is_outside & ~self.is_spike(x)

    def after(self, x: Array) -> Array:
        """The next value up. Its place starts where those of all the values up to `x` end."""
        x, tiny = clamp(x, -_FARTHEST, _FARTHEST), np.finfo(x.dtype).tiny
        on_step = clamp(self.lattice.inner_values(x, x)[1] + self.step, -_FARTHEST, _FARTHEST)
        return jnp.maximum(on_step, jnp.where(x == 0, tiny, jnp.nextafter(x, np.inf)))


def axes_of(heads: Any) -> Axis:
    """A stack of them, from a stack of heads."""
    numpy, gaps = numpy_of(heads), heads.prior[:, 0]
    filled = lambda value, *shape: numpy.full((len(gaps), *shape), value, gaps.dtype)
    is_number = numpy.full(len(gaps), heads.is_number)
    if heads.is_number:
        ends = heads.with_sentinels(heads.caps)
        return Axis(is_number, heads.lattice, ends, heads.limits, heads.spikes, gaps)
    ends, limits = numpy.stack([filled(0), heads.count - 1], 1), np.array([-np.inf, np.inf])
    lattice = Lattice(filled(1), filled(0))
    return Axis(is_number, lattice, ends, filled(limits, 2), filled(np.inf, SPIKES), gaps)
