"""What a network or a tree reads: simple functions of other columns' features."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxrfde._conditional.head import GAP, TINY, Features
from jaxrfde._conditional.labels import MOST_BUCKETS
from jaxrfde._core.arrays import clamp, numpy_of, take
from jaxrfde._core.pytree import pytree, saved_as

FEATURES = len(Features._fields)
CODE, SCORE, RANK, VALUE = range(FEATURES)
EQUALS, LINE, RAMP, WAVE = range(4)
_FLAGGED_SPIKES, _FLAGGED_ODDS = 6, -3.5
_WHOLE_TURN = 0.9
BASE_INPUTS = 3  # of a network: 1, and the prediction on both scales


@saved_as("inputs", "source form shift rate mean gain")
@pytree
class Inputs:
    """Each array has an entry for every input. An input is 0 where its feature is NaN."""

    source: Array  # FEATURES · column + feature
    form: Array
    shift: Array
    rate: Array
    mean: Array
    gain: Array

    @property
    def column(self) -> Array:
        return self.source // FEATURES

    def read(self, features: Any) -> Any:
        """`(FEATURES · d, n)` to `(inputs, n)`."""
        numpy = numpy_of(features)
        spec, feature = jax.tree.map(lambda a: a[:, None], self), take(features, self.source)
        t = (numpy.where(numpy.isnan(feature), 0, feature) - spec.shift) * spec.rate
        t, forms = clamp(t, -1e30, 1e30), (EQUALS, LINE, RAMP, WAVE)
        # Sums of products, since XLA doesn't vectorise a choice that is made for each input.
        equals, line, ramp, wave = ((spec.form == form) * spec.gain for form in forms)
        phase = 2 * (t - numpy.floor(t)) - 1
        value = line * clamp(t, -8, 8) + ramp * clamp(t, 0, 1) + numpy.where(t == 0, equals, 0)
        value += wave * 4 * phase * (1 - abs(phase)) - spec.mean * spec.gain
        return numpy.where(numpy.isnan(feature), 0, value)

    def pick(self, indices: Any, gain: Any) -> "Inputs":
        some = jax.tree.map(lambda a: a[indices], self)
        return dataclasses.replace(some, gain=(some.gain * gain).astype(some.gain.dtype))


class Spec(NamedTuple):
    feature: int
    form: int
    shift: float = 0.0
    rate: float = 1.0
    gain: float = 1.0


def label_inputs(count: int) -> list[Spec]:
    """Very many labels are in an order of likeness, so their rank says something too."""
    flags = [Spec(CODE, EQUALS, code, gain=2.0) for code in range(GAP, min(count, MOST_BUCKETS))]
    return flags + [Spec(RANK, RAMP, gain=3.0)] * (count > MOST_BUCKETS)


def spike_inputs(log_odds: np.ndarray) -> list[Spec]:
    """Flags for the commonest, since such a value may mean something else than its neighbours."""
    commonest = np.argsort(-log_odds, kind="stable")[:_FLAGGED_SPIKES].tolist()
    return [Spec(CODE, EQUALS, i, gain=2.0) for i in commonest if log_odds[i] > _FLAGGED_ODDS]


def number_inputs(ramps: int, is_time: bool) -> list[Spec]:
    """A time is in days, and also shows the hour, the weekday and the season."""
    lines = [Spec(SCORE, LINE), Spec(RANK, RAMP, gain=3.0)]
    steps = [Spec(RANK, RAMP, k / ramps, ramps, gain=1.5) for k in range(ramps)]
    tails = [Spec(SCORE, RAMP, sign * 1.5, sign / 2, gain=2.0) for sign in (-1, 1) if ramps]
    periods = (1, 7, 3.5, 365.25) if is_time else ()
    waves = [Spec(VALUE, WAVE, turn * days, 1 / days) for days in periods for turn in (0, 0.25)]
    return lines + steps + tails + waves + label_inputs(0)


def seen_whole(specs: list[Spec], edges: np.ndarray) -> list[Spec]:
    """Silences a wave that is longer than the range. It would pass for a trend, and then turn."""
    is_long = lambda spec: spec.form == WAVE and (edges[1] - edges[0]) * spec.rate < _WHOLE_TURN
    return [spec._replace(gain=0.0) if is_long(spec) else spec for spec in specs]


def fit_inputs(j: int, specs: list[Spec], features: np.ndarray, weights: np.ndarray) -> Inputs:
    """Column j's, in NumPy. They average 0, and one that never varies is silenced."""
    feature, form, shift, rate, gain = np.array(specs, features.dtype).T
    source = (FEATURES * j + feature).astype(np.int32)
    inputs: Any = Inputs(source, form.astype(np.int32), shift, rate, 0 * gain, gain**0)
    values, shares = inputs.read(features), weights * ~np.isnan(features[source])
    mean = (values * shares).sum(1) / np.maximum(shares.sum(1), TINY)
    least = values.min(1, where=shares > 0, initial=np.inf)
    varies = values.max(1, where=shares > 0, initial=-np.inf) > least
    return dataclasses.replace(inputs, mean=mean, gain=gain * varies)
