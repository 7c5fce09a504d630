"""Scores and inverts the triangular destructors of formats 1 and 2. Nothing trains one now."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._conditional.network import activation
from jaxrfde._core.arrays import pick, product
from jaxrfde._core.centring import Centring, no_centring
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.base import Destructor
from jaxrfde._destructor.layers.normal import inside, invert_cdf, is_lost, log_normal, normal_scores

_SMOOTH, _RANKED = 5, 4  # a column's logistics, on each scale
_IS_RANKED = (np.arange(_SMOOTH + _RANKED) >= _SMOOTH)[:, None]
_RANK_SPREAD = 0.29
# The logits, centres and log scales when the output block is zero.
_LOGITS = np.r_[-1.38, 0, 0.4, 0, -1.38, [-3.0] * _RANKED]
_CENTRES = np.r_[-1.58, -0.76, 0, 0.76, 1.58, np.linspace(-1.3, 1.3, _RANKED)]
_GAUSSIAN = np.stack([_LOGITS, _CENTRES, np.where(_IS_RANKED[:, 0], -0.7, -1.06)])[..., None]


class Seen(NamedTuple):
    """Values on a smooth scale and on that of ranks, each with the log of its derivative."""

    score: Array
    log_score_slope: Array
    rank: Array
    log_rank_slope: Array


class _Mixture(NamedTuple):
    """Truncated logistics. Each array is `(components, n)`."""

    log_share: Array
    centre: Array
    log_scale: Array
    below: Array  # the mass that truncation removes from the lower end
    within: Array  # and the mass that it leaves

    def standardise(self, seen: Seen) -> Array:
        value = jnp.where(_IS_RANKED, seen.rank, seen.score)
        return (value - self.centre) * jnp.exp(-self.log_scale)

    def cdf(self, seen: Seen) -> Array:
        cdfs = (jax.nn.sigmoid(self.standardise(seen)) - self.below) / self.within
        return (jnp.exp(self.log_share) * cdfs).sum(0)

    def log_density(self, seen: Seen) -> Array:
        distance = abs(self.standardise(seen))
        log_slope = jnp.where(_IS_RANKED, seen.log_rank_slope, seen.log_score_slope)
        logs = -distance - 2 * jnp.log1p(jnp.exp(-distance)) - self.log_scale - jnp.log(self.within)
        return jax.nn.logsumexp(self.log_share + logs + log_slope, 0)


@saved_as("regression", "slopes intercept spread")
@pytree
class Regression:
    slopes: Array
    intercept: Array
    spread: Array

    def predict(self, scores: Array) -> Array:
        return product(self.slopes, scores) + self.intercept[..., None]

    def features(self, score: Array, prediction: Array) -> Array:
        residual = (score - prediction) / self.spread[..., None]
        return jnp.stack([jnp.clip(score, -6, 6), 3 * jnp.tanh(residual / 3)], -2)


@saved_as("wiring", "regression parents limits")
@pytree
class Wiring:
    """What each column's network sees. Every array has one entry for each column, in order."""

    regression: Regression
    parents: Array  # (d, k): earlier columns; where there are too few, d or more for "none"
    limits: Array  # (d, 2), of the score

    def mixture(self, network: Array, features: Array, prediction: Array) -> _Mixture:
        """For one column's slice, from the `(d, 2, n)` features of all the columns."""
        known = features.at[self.parents].get(mode="fill", fill_value=0)
        guess = jnp.clip(prediction, -6, 6)[None]
        inputs = jnp.concatenate([jnp.ones_like(guess), guess, known.reshape(-1, len(prediction))])
        logit, centre, log_scale = _run(network, inputs)
        spread = jnp.where(_IS_RANKED, _RANK_SPREAD, self.regression.spread)
        centre = jnp.where(_IS_RANKED, 0.5, prediction) + spread * centre
        log_scale = jnp.clip(log_scale, -9, 2.5) + jnp.log(spread)
        lo, hi = (jnp.where(_IS_RANKED, end, self.limits[end]) for end in (0, 1))
        scale, rate = jnp.exp(log_scale), jnp.exp(-log_scale)
        centre = jnp.clip(centre, lo - 4 * scale, hi + 4 * scale)
        below, above = (jax.nn.sigmoid((end - centre) * rate) for end in (lo, hi))
        return _Mixture(jax.nn.log_softmax(logit, 0), centre, log_scale, below, above - below)


def _run(network: Array, inputs: Array) -> list[Array]:
    *first, second, third, last = network
    is_bias, used = np.arange(len(last))[:, None] == 0, min(len(inputs), len(first) * len(last))
    h = jnp.where(is_bias, 1, activation(product(jnp.hstack(first)[:, :used], inputs[:used])))
    for matrix in (second, third):
        h = jnp.where(is_bias, 1, h + activation(product(matrix, h)))
    # Each kind of component also shares a shift and a scale.
    heads = np.eye(_GAUSSIAN.size, len(last), dtype=h.dtype).reshape(3, -1, len(last))
    heads[1, :, -4:-2] = heads[2, :, -2:] = np.hstack([_IS_RANKED, ~_IS_RANKED])
    return list(product(product(heads, last), h) + _GAUSSIAN.astype(h.dtype))


@saved_as("conditionals", "order wiring networks")
@pytree
class Conditionals:
    order: Array
    wiring: Wiring
    networks: Array

    def forward(self, seen: Seen) -> tuple[Array, Array]:
        """Each value's conditional CDF and log density, from `(n, d)` to `(n, d)`."""
        seen, regression = jax.tree.map(lambda a: a.T[self.order], seen), self.wiring.regression
        predictions = regression.predict(seen.score)
        features = regression.features(seen.score, predictions)

        def column(parts: tuple[Wiring, Array, Seen, Array]) -> tuple[Array, Array]:
            wiring, network, values, prediction = parts
            mixture = wiring.mixture(network, features, prediction)
            return jnp.clip(mixture.cdf(values), 0, 1), mixture.log_density(values)

        found = lax.map(column, (self.wiring, self.networks, seen, predictions))
        return jax.tree.map(lambda a: a[jnp.argsort(self.order)].T, found)

    def inverse(self, see: Callable[[Array, Array], Seen], u: Array, lo: Array, hi: Array) -> Array:
        """The `(n, d)` values that have these CDFs. `see(j, x)` is of column j's values."""

        def column(position: Array, known: tuple[Array, ...]) -> tuple[Array, ...]:
            (scores, features, x), j = known, self.order[position]
            wiring, network = pick((self.wiring, self.networks), position)
            prediction = wiring.regression.predict(scores)
            mixture = wiring.mixture(network, features, prediction)
            values = invert_cdf(lambda x: mixture.cdf(see(j, x)), u[:, j], lo[j], hi[j])
            score = see(j, values).score
            features = features.at[position].set(wiring.regression.features(score, prediction))
            return scores.at[position].set(score), features, x.at[j].set(values)

        zeros = jnp.zeros_like(u.T)
        return lax.fori_loop(0, len(zeros), column, (zeros, jnp.stack([zeros] * 2, 1), zeros))[2].T


@saved_as("cube_views", "zeros")
@pytree
class CubeViews:
    zeros: Array


@saved_as("triangular", "views conditionals")
@pytree
class OldTriangular(Destructor):
    _views: CubeViews
    _conditionals: Conditionals

    @property
    def _centring(self) -> Centring:  # pyright: ignore[reportIncompatibleVariableOverride]
        return no_centring(self._views.zeros)

    def _forward(self, x: Array) -> tuple[Array, Array]:
        u, log_density = self._conditionals.forward(_see_cube(None, x))
        u = jnp.where((x == 0) | (x == 1), x, u)
        return u, jnp.where(is_lost(x), 0, log_density).sum(1)

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        x = self._conditionals.inverse(_see_cube, u, self._views.zeros, self._views.zeros + 1)
        return x, -self._forward(x)[1]


def _see_cube(_: Any, x: Array) -> Seen:
    z = normal_scores(x)
    return Seen(z, -log_normal(z), jnp.where(inside(x) < x, 1, x), jnp.zeros_like(x))
