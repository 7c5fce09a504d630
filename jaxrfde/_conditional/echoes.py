"""Raises the odds of the value that another column has, as when a label repeats the row before's.

A network would have to learn that anew for each value. This starts it off with one gain for all.
"""

from typing import Any

import numpy as np
from jax import Array

from jaxrfde._conditional.head import Head
from jaxrfde._conditional.inputs import FEATURES, VALUE
from jaxrfde._core.arrays import numpy_of, take
from jaxrfde._core.pytree import pytree, saved_as

ECHOES = 2
_PRIOR_ROWS = 0.5  # that hold each gain to 0


@saved_as("echoes", "source gain")
@pytree
class Echoes:
    source: Array  # (ECHOES,), among the features
    gain: Array

    def slots(self, head: Head, features: Any) -> Array:
        """`(ECHOES, n)`: which of a network's outputs each raises, or -1."""
        echoed = take(features, self.source)
        return numpy_of(features).stack([head.slot_of(cells) for cells in echoed])


def raised(outputs: Array, slots: Array, gain: Array) -> Array:
    is_echoed = np.arange(outputs.shape[-2], dtype=outputs.dtype)[:, None] == slots[:, None]
    return outputs + sum(is_echoed[k] * gain[k] for k in range(ECHOES))


def fit_echoes(head: Head, j: int, columns: Any, features: np.ndarray, weights: Any) -> Echoes:
    """Newton's method, on a logit model that also fits each value's own odds."""
    source: Any = FEATURES * np.array(columns, np.int32) + VALUE
    slots = Echoes(source, source).slots(head, features)
    taken = head.slot_of(features[FEATURES * j + VALUE])
    used, codes = np.unique(taken[taken >= 0], return_inverse=True)
    gain, weights = np.zeros(ECHOES), weights[taken >= 0]
    is_echo, odds = slots[:, None, taken >= 0] == used[:, None], np.ones((len(used), 1))
    found = is_echo[:, codes, np.arange(len(codes))] @ weights
    for _ in range(12 if len(used) > 1 else 0):
        shares = odds * np.exp(np.tensordot(gain, is_echo, 1))
        shares /= shares.sum(0)
        odds *= (np.bincount(codes, weights) / (shares @ weights))[:, None] ** 0.5
        means = (is_echo * shares).sum(1)
        products = np.einsum("akn,bkn->ab", is_echo * shares * weights, is_echo)
        spread = products - means * weights @ means.T
        slope = found - means @ weights - _PRIOR_ROWS * gain
        gain += np.linalg.solve(spread + _PRIOR_ROWS * np.eye(ECHOES), slope).clip(-1.5, 1.5)
    return Echoes(source, gain.astype(features.dtype))  # pyright: ignore[reportArgumentType]
