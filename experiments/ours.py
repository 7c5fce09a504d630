"""The library's models in the form of the peers, and `fit` taken apart for its ablation."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxrfde as rf
from experiments.baselines.densities import Fitted
from jaxrfde._fit.member import Member

KEY = jax.random.key(0)
STAGES = ["Column maps, Gaussian", "+ networks", "+ trees", "Mean, no trees"]


def fit(train: np.ndarray, valid: np.ndarray, effort: float = 1.0) -> Fitted:
    """The one call. It holds out its own rows, and never sees `valid`."""
    model = jax.block_until_ready(rf.fit(KEY, train, effort=effort))
    return _fitted(model)._replace(stages=(lambda x: _stages(model, x)) if effort == 1 else None)


def trees_alone(train: np.ndarray, valid: np.ndarray) -> Fitted:
    return _fitted(rf.fit_destructor(KEY, train[:50_000]))


def _fitted(model: rf.Model) -> Fitted:
    jax.block_until_ready(model)
    return Fitted(lambda x: rf.log_prob(model, x), lambda n: rf.sample(KEY, model, n))


@jax.jit
def _stages(model: rf.Model, x: Array) -> Array:
    """The mean log density at each of `STAGES`. The first three are those of an average member."""

    seen = model._views.see(x)

    def member(member: Member) -> Array:
        networks = member.conditionals.networks
        silent = networks.at[:, -1].set(0)  # which leaves the Gaussian start
        forward = lambda nets: dataclasses.replace(member.conditionals, networks=nets).forward(seen)
        u, scores = lax.map(forward, jnp.stack([silent, networks]))
        scores = scores.sum(2)
        return jnp.vstack([scores, scores[1] + rf.log_prob(member.trees, u[1])])

    scores = lax.map(member, model._members)
    mean_of_networks = jax.nn.logsumexp(scores[:, 1], 0, b=1 / len(scores))
    return jnp.append(scores.mean((0, 2)), mean_of_networks.mean())
