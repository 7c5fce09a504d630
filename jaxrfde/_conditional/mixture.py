"""The logistics and spikes that a network's outputs stand for, and what they give a value."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._conditional.head import NEVER, PLAIN, TINY
from jaxrfde._conditional.logistics import Logistics, truncated
from jaxrfde._core.arrays import clamp, unfused

COMPONENTS, SPIKES = 5, 27  # on each scale; and so that there are 64 outputs
SPIKE_INDICES = np.arange(SPIKES, dtype=np.int32)[:, None]
_SHAPES = 3, 2, COMPONENTS + 1  # logits, centres and log scales, each with a shared part
_RANK_SHARE = 0.005
_SHARED_GAIN = np.array([3.0, 1.0, 1.0])[:, None, None, None]
# Logits, centres and log scales that make nearly a standard normal.
_GAUSSIAN = np.array([[-1.38, 0, 0.4, 0, -1.38], [-1.58, -0.76, 0, 0.76, 1.58], [-1.06] * 5])


class Support(NamedTuple):
    """Where each row's value may lie. Each is `(2, n)`; the first three are on the two scales."""

    prediction: Array
    lo: Array
    hi: Array
    spikes: Array  # the indices of the first and the last


class Value(NamedTuple):
    """A step of the column, or a point of it. Each is `(2, n)`; the first three are as above."""

    start: Array
    width: Array
    log_slope: Array
    spike: Array  # the index of the one that it is, or PLAIN; and the log of the step


class Mixture(NamedTuple):
    """Each network's. Their distributions are averaged."""

    logistics: Logistics  # (networks, 2, components, n)
    odds: Array  # of those
    spike_odds: Array  # (networks, spikes, n)
    total: Array  # (networks, n), of all the odds

    def log_density(self, value: Value) -> Array:
        densities = self.logistics.mean_density(value.start[:, None], value.width[:, None])
        spike, log_step = value.spike
        log_spike_slope = jnp.where(spike == PLAIN, NEVER, -log_step)
        top = jnp.maximum(jnp.maximum(*value.log_slope), log_spike_slope)
        body = densities * jnp.exp(value.log_slope - top)[:, None]
        on_spike = self._share(self.spike_odds, spike == SPIKE_INDICES)
        total = self._share(self.odds * body) + on_spike * jnp.exp(log_spike_slope - top)
        return top + jnp.log(total + TINY**0.6)

    def cdf(self, points: Array, is_below: Array) -> Array:
        """At points on both scales, given which spikes are below them."""
        body = self._share(self.odds * self.logistics.cdf(points[:, None]))
        return body + self._share(self.spike_odds, is_below)

    def _share(self, odds: Array, is_counted: Any = True) -> Array:
        return (_add_up(jnp.where(is_counted, odds, 0)) / self.total).mean(0)


def number_prior(gap: np.ndarray, body: np.ndarray, spikes: np.ndarray) -> np.ndarray:
    """From log odds. The body has those of each scale."""
    shapes = np.zeros(_SHAPES)
    shapes[:, :, :-1] = _GAUSSIAN[:, None]
    shapes[0, :, :-1] += body[:, None] - np.log(np.exp(_GAUSSIAN[0]).sum())
    return np.hstack([gap, shapes.ravel(), spikes])


def on_the_curve(prior: np.ndarray) -> np.ndarray:
    """With nearly all the weight of the ranks moved to the smooth scale, from equal shares."""
    shapes = np.zeros(_SHAPES, prior.dtype)
    shapes[0, :, :-1] = np.log(2 * np.array([[1 - _RANK_SHARE], [_RANK_SHARE]]))
    return prior + np.pad(shapes.ravel(), (1, SPIKES))


def _parts_of(outputs: Any) -> tuple[Array, ...]:
    """The logistics' logits, centres and log scales, and the spikes' log odds."""
    shapes = outputs[:, 1:-SPIKES].reshape(len(outputs), *_SHAPES, -1)
    shapes = shapes[..., :-1, :] + _SHARED_GAIN.astype(outputs.dtype) * shapes[..., -1:, :]
    return *shapes.swapaxes(0, 1), outputs[:, -SPIKES:]


@jax.custom_vjp
def _training_parts_of(outputs: Array) -> tuple[Array, ...]:
    """The same. JAX's own gradient is a sum of paddings, which takes a third of a training step."""
    return _parts_of(outputs)


def _gradient_of_parts(_: None, gradients: tuple[Array, ...]) -> tuple[Array]:
    flat = [part.reshape(len(part), -1, part.shape[-1]) for part in gradients]
    stacked = jnp.concatenate(unfused(flat), 1)
    # `_parts_of` is linear, so its matrix is what it makes of the identity.
    identity = np.eye(1 + math.prod(_SHAPES) + SPIKES, dtype=stacked.dtype)[None]
    matrix = np.vstack([part.reshape(-1, identity.shape[-1]) for part in _parts_of(identity)])
    return (jnp.stack([matrix.T @ part for part in stacked]),)


_training_parts_of.defvjp(lambda outputs: (_parts_of(outputs), None), _gradient_of_parts)


def mixture_of(
    outputs: Array, support: Support, spread: Array, fade: Array | float = 0, trains: bool = False
) -> Mixture:
    """`fade` is taken from the spikes' log odds. If it `trains`, its gradient is a quicker one."""
    parts_of = _training_parts_of if trains else _parts_of
    logits, centre, log_scale, spikes = parts_of(outputs)
    spread = spread[:, None, None]
    centre = support.prediction[:, None] + spread * centre
    log_scale = clamp(clamp(log_scale, -7, 4) + jnp.log(spread), -np.inf, 1)
    logistics = truncated(centre, log_scale, support.lo[:, None], support.hi[:, None])
    # Spikes out of reach keep a trace of weight, in case there is nothing else.
    is_within = (support.spikes[0] <= SPIKE_INDICES) & (support.spikes[1] >= SPIKE_INDICES)
    spikes = jnp.exp(spikes - fade) * jnp.where(is_within, 1, 1e-15)
    odds = jnp.exp(jnp.where(logits > NEVER / 2, clamp(logits, -40, 40), NEVER))
    return Mixture(logistics, odds, spikes, _add_up(odds) + _add_up(spikes))


def _add_up(terms: Array) -> Array:
    return terms.reshape(len(terms), -1, terms.shape[-1]).sum(1)
