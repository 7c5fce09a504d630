"""What a network or a tree reads: simple functions of other columns' traits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns.head import GAP, TINY, Traits
from jaxrfde._core.arrays import product, take
from jaxrfde._core.pytree import pytree, saved_as

TRAITS = len(Traits._fields)
CODE, SCORE, RANK, VALUE = range(TRAITS)
EQUALS, LINE, RAMP, WAVE = range(4)
OWN_INPUTS = 3  # of a network: 1, and the prediction on both scales
_TARGET_BINS = 16


@saved_as(
    "inputs", source="source", form="form", shift="shift", rate="rate", mean="mean", gain="gain"
)
@pytree
class Inputs:
    """Each array has an entry for every input. An input is 0 where its trait is unknown."""

    source: Array  # TRAITS · column + trait
    form: Array
    shift: Array
    rate: Array
    mean: Array
    gain: Array

    @property
    def column(self) -> Array:
        return self.source // TRAITS

    def read(self, traits: Array) -> Array:
        """`(TRAITS · d, n)` to `(inputs, n)`."""
        own = jax.tree.map(lambda a: a[:, None], self)
        trait = take(traits, self.source)
        t = (jnp.nan_to_num(trait) - own.shift) * own.rate
        phase = 2 * (t - jnp.floor(t)) - 1
        value = jnp.select(
            [own.form == EQUALS, own.form == LINE, own.form == RAMP],
            [(t == 0).astype(t.dtype), jnp.clip(t, -8, 8), jnp.clip(t, 0, 1)],
            4 * phase * (1 - abs(phase)),
        )
        return jnp.where(jnp.isnan(trait), 0, (value - own.mean) * own.gain)

    def pick(self, indices: Array, gain: Array | float) -> "Inputs":
        some = jax.tree.map(lambda a: a[indices], self)
        return Inputs(some.source, some.form, some.shift, some.rate, some.mean, some.gain * gain)


class Spec(NamedTuple):
    trait: int
    form: int
    shift: float = 0.0
    rate: float = 1.0
    gain: float = 1.0


def label_inputs(count: int) -> list[Spec]:
    return [Spec(CODE, EQUALS, code, gain=2.0) for code in range(GAP, count)]


def number_inputs(ramps: int, is_time: bool) -> list[Spec]:
    """A time is in days, and also shows the hour, the weekday and the season."""
    lines = [Spec(SCORE, LINE), Spec(RANK, RAMP, gain=3.0)]
    steps = [Spec(RANK, RAMP, k / ramps, ramps, gain=1.5) for k in range(ramps)]
    tails = [Spec(SCORE, RAMP, sign * 1.5, sign / 2, gain=2.0) for sign in (-1, 1) if ramps]
    periods = (1, 7, 3.5, 365.25) if is_time else ()
    waves = [
        Spec(VALUE, WAVE, shift * period, 1 / period) for period in periods for shift in (0, 0.25)
    ]
    return lines + steps + tails + waves + label_inputs(0)


def list_inputs(specs: list[list[Spec]], dtype: np.dtype) -> Inputs:
    """Of all the columns, in NumPy."""
    source = [TRAITS * j + spec.trait for j, own in enumerate(specs) for spec in own]
    _, form, shift, rate, gain = np.array([spec for own in specs for spec in own], dtype).T
    return Inputs(np.array(source, np.int32), form.astype(np.int32), shift, rate, 0 * gain, gain)  # pyright: ignore[reportArgumentType]


def centred(inputs: Inputs, traits: Array, weights: Array) -> Inputs:
    """On average 0, so that what is unknown looks ordinary. One that never varies is silenced."""
    values = inputs.read(traits)
    shares = jnp.where(jnp.isnan(take(traits, inputs.source)), 0, weights)
    mean = (values * shares).sum(1) / jnp.maximum(shares.sum(1), TINY)
    varies = values.max(1, where=shares > 0, initial=-np.inf) > values.min(
        1, where=shares > 0, initial=np.inf
    )
    mean /= jnp.where(varies, inputs.gain, 1)
    return Inputs(inputs.source, inputs.form, inputs.shift, inputs.rate, mean, inputs.gain * varies)


def evidence(values: Array, target_rank: Array, weights: Array) -> Array:
    """For each input, the chi-squared of its means across the target's bins, over chance's."""
    bins = jnp.where(jnp.isnan(target_rank), -1, jnp.floor(target_rank * (_TARGET_BINS - 1.001)))
    weights = weights / weights.mean(where=weights > 0)
    is_in = jnp.where(bins[:, None] == np.arange(-1, _TARGET_BINS - 1), weights[:, None], 0)
    rows, sums = is_in.sum(0), product(values, is_in)
    mean = sums.sum(1, keepdims=True) / rows.sum()
    variance = product((values - mean) ** 2, weights) / rows.sum()
    between = ((sums - mean * rows) ** 2 / jnp.maximum(rows, TINY)).sum(1)
    return between / jnp.maximum(variance, 1e-12) / jnp.maximum((rows > 0).sum() - 1, 1)
