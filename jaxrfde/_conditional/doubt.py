"""How far each column's conditional could be off, from having seen only so many rows.

It is what a regression on the other columns would be unsure of. A key draws one such error, and
tilts all of its rows' particles by it, so that the fills of different keys differ as models would.
"""

from typing import Any

import numpy as np
from jax import Array

from jaxrfde._conditional.choosing import strongest
from jaxrfde._conditional.conditional import with_base_inputs
from jaxrfde._conditional.head import GAP
from jaxrfde._conditional.inputs import BASE_INPUTS, CODE, EQUALS, FEATURES, LINE, Inputs
from jaxrfde._core.pytree import pytree, saved_as

_TERMS = 24
_ROWS_A_TERM = 10  # with fewer, a regression would be shrunk, and so vary less
_RIDGE = 1e-3
_LARGEST = 1.5  # error, in standard deviations or log odds


@saved_as("doubt", "inputs root")
@pytree
class Doubt:
    inputs: Inputs
    root: Array  # of the slopes' covariance, in the conditional's own standard deviations

    def errors(self, features: np.ndarray, rng: np.random.Generator, count: int) -> np.ndarray:
        """`(n, count)`, which are independent of one another, but alike in similar rows."""
        slopes = rng.standard_normal((count, _TERMS)) @ self.root
        return (slopes @ with_base_inputs(self.inputs.read(_without_gaps(features)))).T

    def log_tilt(
        self, features: Any, x: np.ndarray, weights: np.ndarray, codes: int, rng: Any
    ) -> np.ndarray:
        """For `(n, k)` particles of a number, or of a category with so many codes."""
        weights, x = weights * ~np.isnan(x), np.nan_to_num(x)
        weights = weights / np.maximum(weights.sum(1, keepdims=True), 1e-30)
        if codes:
            rows, x = np.arange(len(x))[:, None], x.astype(int)
            shares = np.bincount((rows * codes + x).ravel(), weights.ravel(), len(x) * codes)
            errors = self.errors(features, rng, codes)[rows, x]
            return (errors / np.sqrt(shares[rows * codes + x] + 1e-3)).clip(-_LARGEST, _LARGEST)
        x = x - (x * weights).sum(1, keepdims=True)
        z = (x / np.sqrt((x**2 * weights).sum(1, keepdims=True) + 1e-30)).clip(-4, 4)
        shift, stretch = self.errors(features, rng, 1), rng.standard_normal() * self.root[0, 0]
        return z * shift.clip(-_LARGEST, _LARGEST) + z**2 * np.clip(stretch / 2**0.5, -0.3, 0.3)


def fit_doubt(inputs: Any, evidence: Any, j: int, features: Any, weights: Any, n: float) -> Doubt:
    """Of column j, in NumPy. `weights` are of a sample of the n rows in which it is no gap."""
    is_plain = (inputs.form == LINE) | ((inputs.form == EQUALS) & (inputs.shift != GAP))
    is_usable = is_plain & (inputs.column != j) & (inputs.gain != 0)
    strength, chosen = strongest(is_usable * (1 + evidence), _TERMS, BASE_INPUTS)
    is_kept = (strength > 0) & (np.arange(_TERMS) < BASE_INPUTS + n / _ROWS_A_TERM)
    terms = inputs.pick(chosen, is_kept)
    z = with_base_inputs(terms.read(_without_gaps(features))).astype(float)
    covariance = (z * weights) @ z.T / max(weights.sum(), 1e-30) + _RIDGE * np.eye(_TERMS)
    root = np.linalg.inv(np.linalg.cholesky(covariance)) / max(n, 1) ** 0.5
    return Doubt(terms, root.astype(features.dtype))  # pyright: ignore[reportArgumentType]


def _without_gaps(features: np.ndarray) -> np.ndarray:
    """So that a gap among labels reads as their mean, and not as none of them."""
    is_code = (np.arange(len(features)) % FEATURES == CODE)[:, None]
    return np.where(is_code & (features == GAP), np.nan, features)
