"""One column's density given its parents: a mixture of truncated logistics, from a small network.

Some components are on the column's smooth scale, around a linear prediction, and the rest on the
scale of ranks. Rows lie along the last axis throughout.

A network is one `(blocks, width, width)` array: as many blocks as the inputs fill, two hidden
layers, and the output. A unit that is always 1 stands in for biases. With one array, a training
step compiles to a third as many kernels.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import add_up, unfused
from jaxrfde._triangular.views import Seen

LEAST_WIDTH = 32
_SMOOTH, _RANKED = 5, 4
_IS_RANKED = (np.arange(_SMOOTH + _RANKED) >= _SMOOTH)[:, None]
_RANK_SPREAD = 0.29  # the standard deviation of a uniform
_HIDDEN_LAYERS = 2

# The logits, centres and log scales when the output block is zero: close to a standard normal.
_GAUSSIAN = np.stack(
    [
        np.r_[-1.38, 0, 0.4, 0, -1.38, [-3.0] * _RANKED],
        np.r_[-1.58, -0.76, 0, 0.76, 1.58, np.linspace(-1.3, 1.3, _RANKED)],
        np.where(_IS_RANKED[:, 0], -0.7, -1.06),
    ]
)[..., None]


class Context(NamedTuple):
    """What is known before the column's value is."""

    inputs: Array  # (features, n); the first is 1
    prediction: Array  # (n,), of the score
    spread: Array  # of the score around the prediction
    limits: Array  # (2,), of the score


class Mixture(NamedTuple):
    """Each is `(components, n)`."""

    logit: Array  # the largest is 0
    centre: Array
    log_scale: Array
    below: Array  # the mass that truncation removes from the lower end
    within: Array  # and the mass that it leaves


def network_shape(features: int, width: int) -> tuple[int, int, int]:
    return -(-features // width) + _HIDDEN_LAYERS + 1, width, width


def gaussian_network(uniform: Array, in_use: Array) -> Array:
    """Random features, and outputs that ignore them to give a normal around the prediction."""
    blocks, width, _ = uniform.shape
    block = np.arange(blocks)[:, None, None]
    fan_in = jnp.where(block < blocks - _HIDDEN_LAYERS - 1, in_use, width).astype(uniform.dtype)
    return jnp.where(block < blocks - 1, (2 * uniform - 1) * jnp.sqrt(3 / fan_in), 0)


def as_marginal(network: Array) -> Array:
    """From a `gaussian_network`, the one that gives the column's own histogram."""
    change = np.zeros(network.shape, network.dtype)
    change[-1, : _GAUSSIAN.size, 0] = np.outer([7.0, 0, 2.7], _IS_RANKED).ravel()
    return network + change


def predict(network: Array, context: Context, precision: str | None = "highest") -> Mixture:
    dot = partial(jnp.matmul, precision=precision)
    *first, second, third, last = network
    is_bias = np.arange(len(last))[:, None] == 0
    used = min(len(context.inputs), len(first) * len(last))  # any others are padding
    h = dot(jnp.hstack(first)[:, :used], context.inputs[:used])
    h = jnp.where(is_bias, 1, activation(h))
    for matrix in (second, third):
        h = jnp.where(is_bias, 1, h + activation(dot(matrix, h)))
    heads = dot(_heads(len(last)).astype(h.dtype), last)
    logit, centre, log_scale = (
        dot(head, h) + start.astype(h.dtype) for head, start in zip(heads, _GAUSSIAN, strict=True)
    )

    logit -= _largest(logit)
    spread = jnp.where(_IS_RANKED, _RANK_SPREAD, context.spread)
    centre = jnp.where(_IS_RANKED, 0.5, context.prediction) + spread * centre
    log_scale = jnp.clip(log_scale, -9, 2.5) + jnp.log(spread)
    lo, hi = (jnp.where(_IS_RANKED, end, context.limits[end]) for end in (0, 1))
    # Farther out, a component has the same shape within the limits, and too little mass to compute.
    scale, rate = jnp.exp(log_scale), jnp.exp(-log_scale)
    centre = jnp.clip(centre, lo - 4 * scale, hi + 4 * scale)
    below = jax.nn.sigmoid((lo - centre) * rate)
    return Mixture(logit, centre, log_scale, below, jax.nn.sigmoid((hi - centre) * rate) - below)


def _heads(width: int) -> np.ndarray:
    """Each kind of component also shares a shift and a scale, which makes these quick to learn."""
    heads = np.eye(_GAUSSIAN.size, width).reshape(3, -1, width)
    kinds = np.hstack([_IS_RANKED, ~_IS_RANKED])
    heads[1, :, -4:-2] = heads[2, :, -2:] = kinds
    return heads


def log_density(mixture: Mixture, seen: Seen) -> Array:
    """In the units of the column."""
    distance = abs(_standardise(mixture, seen))
    log_slope = jnp.where(_IS_RANKED, seen.log_rank_slope, seen.log_score_slope)
    exponent = mixture.logit - distance - mixture.log_scale + log_slope
    top = _largest(exponent)
    terms = jnp.exp(exponent - top) / ((1 + jnp.exp(-distance)) ** 2 * mixture.within)
    return top + jnp.log(add_up(terms) / add_up(jnp.exp(mixture.logit)))


def cdf_of(mixture: Mixture) -> Callable[[Seen], Array]:
    """With all that doesn't depend on the value worked out once, since a search calls it often."""
    odds, rate = jnp.exp(mixture.logit), jnp.exp(-mixture.log_scale)
    shares = odds / (add_up(odds) * mixture.within)

    def cdf(seen: Seen) -> Array:
        standard = (jnp.where(_IS_RANKED, seen.rank, seen.score) - mixture.centre) * rate
        return add_up(shares / (1 + jnp.exp(jnp.minimum(-standard, 80))) - shares * mixture.below)

    return cdf


def _largest(terms: Array) -> Array:
    return unfused(reduce(jnp.maximum, unfused(lax.stop_gradient(terms))))


def _standardise(mixture: Mixture, seen: Seen) -> Array:
    value = jnp.where(_IS_RANKED, seen.rank, seen.score)
    return (value - mixture.centre) * jnp.exp(-mixture.log_scale)


def activation(x: Array) -> Array:
    """Shaped like SiLU, with no exponential."""
    return 0.5 * x * (1 + x * lax.rsqrt(1 + x * x))
