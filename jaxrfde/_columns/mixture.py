"""The logistics and spikes that a network's outputs stand for, and what they give a value."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns.head import NEVER, PLAIN, TINY
from jaxrfde._columns.logistics import Logistics, truncated
from jaxrfde._core.arrays import add_up

COMPONENTS, SPIKES = 5, 27  # on each scale; and so that there are 64 outputs
SPIKE_INDICES = np.arange(SPIKES)[:, None]
_SHAPES = 3, 2, COMPONENTS + 1  # logits, centres and log scales, each with a shared part
_SHARED_GAIN = np.array([3.0, 1.0, 1.0])[:, None, None, None]
# Logits, centres and log scales that make nearly a standard normal.
_GAUSSIAN = np.array([[-1.38, 0, 0.4, 0, -1.38], [-1.58, -0.76, 0, 0.76, 1.58], [-1.06] * 5])


class Observed(NamedTuple):
    """Pairs are for the two scales."""

    start: Array
    width: Array
    log_slope: Array
    prediction: Array
    lo: Array
    hi: Array
    spike: Array  # the index of the one that the value is, or PLAIN
    spikes_below: Array
    first_spike: Array  # of those within reach
    last_spike: Array
    log_step: Array


class Mixture(NamedTuple):
    logistics: Logistics  # (networks, 2, components, n)
    shares: Array  # of those
    spike_shares: Array  # (spikes, n)


def number_prior(gap: Array, body: Array, spikes: Array) -> Array:
    """From log odds."""
    shapes = np.zeros(_SHAPES, body.dtype)
    shapes[:, :, :-1] = _GAUSSIAN[:, None]
    shapes[0, :, :-1] -= np.log(2 * np.exp(_GAUSSIAN[0]).sum())
    return jnp.hstack([gap, jnp.asarray(shapes).at[0, :, :-1].add(body).ravel(), spikes])


def mixture_of(outputs: Array, observed: Observed, spread: Array) -> Mixture:
    shapes = outputs[:, 1:-SPIKES].reshape(len(outputs), *_SHAPES, -1)
    shapes = shapes[..., :-1, :] + _SHARED_GAIN.astype(spread.dtype) * shapes[..., -1:, :]
    logits, centre, log_scale = shapes.swapaxes(0, 1)
    spread = spread[:, None, None]
    logistics = truncated(
        observed.prediction[:, None] + spread * centre,
        jnp.minimum(jnp.clip(log_scale, -7, 4) + jnp.log(spread), 1),
        observed.lo[:, None],
        observed.hi[:, None],
    )
    # Spikes out of reach keep a trace of weight, in case there is nothing else.
    is_within = (observed.first_spike <= SPIKE_INDICES) & (observed.last_spike >= SPIKE_INDICES)
    spikes = jnp.exp(outputs[:, -SPIKES:]) * jnp.where(is_within, 1, 1e-15)
    odds = jnp.exp(jnp.where(logits > NEVER / 2, jnp.clip(logits, -40, 40), NEVER))
    total = len(outputs) * (
        add_up(odds.reshape(len(outputs), 2 * COMPONENTS, -1), 1) + add_up(spikes, 1)
    )
    return Mixture(logistics, odds / total[:, None, None], add_up(spikes / total[:, None]))


def mixture_log_density(law: Mixture, observed: Observed) -> Array:
    densities = law.shares * law.logistics.mean_density(
        observed.start[:, None], observed.width[:, None]
    )
    log_spike_slope = jnp.where(observed.spike == PLAIN, NEVER, -observed.log_step)
    top = jnp.maximum(jnp.maximum(*observed.log_slope), log_spike_slope)
    body = _over_components(densities * jnp.exp(observed.log_slope - top)[:, None])
    spike = spikes_where(law, observed.spike == SPIKE_INDICES) * jnp.exp(log_spike_slope - top)
    return top + jnp.log(body + spike + TINY**0.6)


def body_cdf(law: Mixture, points: Array) -> Array:
    return _over_components(law.shares * law.logistics.cdf(points[:, None]))


def spikes_where(law: Mixture, is_chosen: Array) -> Array:
    return add_up(jnp.where(is_chosen, law.spike_shares, 0))


def _over_components(terms: Array) -> Array:
    return add_up(terms.reshape(-1, terms.shape[-1]))
