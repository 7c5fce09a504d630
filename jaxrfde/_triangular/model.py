"""The triangular destructor: each column's conditional CDF, given the columns before it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._core.blocks import map_stack
from jaxrfde._core.centring import Centring, no_centring
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.base import Destructor
from jaxrfde._destructor.layers.normal import invert_cdf
from jaxrfde._triangular import network as conditional
from jaxrfde._triangular.network import Context
from jaxrfde._triangular.regression import Regression
from jaxrfde._triangular.views import Seen, Views


@saved_as("wiring", regression="regression", parents="parents", limits="limits")
@pytree
class Wiring:
    """What each column's network sees. Every array has one entry for each column, in order."""

    regression: Regression
    parents: Array  # (d, k): earlier columns, or where there are too few, d for "none"
    limits: Array  # (d, 2), of the score

    def context(self, features: Array, prediction: Array) -> Context:
        """For one column's slice, from the `(d, 2, n)` features of all of them."""
        own = jnp.clip(prediction, -6, 6)[None]
        inputs = features.at[self.parents].get(mode="fill", fill_value=0)
        inputs = jnp.concatenate([jnp.ones_like(own), own, inputs.reshape(-1, len(prediction))])
        return Context(inputs, prediction, self.regression.spread, self.limits)


def features_of(score: Array, prediction: Array, spread: Array) -> Array:
    """A column's score, and its residual, which shows what nearly dependent columns hide."""
    residual = (score - prediction) / spread[..., None]
    return jnp.stack([jnp.clip(score, -6, 6), 3 * jnp.tanh(residual / 3)], -2)


@saved_as("triangular", order="_order", views="_views", wiring="_wiring", networks="_networks")
@pytree
class Triangular(Destructor):
    _order: Array
    _views: Views  # of the columns as they come
    _wiring: Wiring
    _networks: Array  # stacked, in order

    @property
    def _centring(self) -> Centring:  # pyright: ignore[reportIncompatibleVariableOverride]
        return no_centring(self._wiring.regression.spread)

    @property
    def _bounds(self) -> tuple[Array, Array]:
        return self._views.bounds

    def _forward(self, x: Array) -> tuple[Array, Array]:
        seen, predictions, features = observe(self._views.see(x), self._order, self._wiring)

        def column(each: tuple[Wiring, Array, Seen, Array]) -> tuple[Array, Array]:
            wiring, network, seen, prediction = each
            mixture = conditional.predict(network, wiring.context(features, prediction))
            return conditional.cdf(mixture, seen), conditional.log_density(mixture, seen)

        u, log_density = map_stack(
            column, (self._wiring, self._networks, seen, predictions), 256 * len(x)
        )
        lo, hi = self._bounds
        u = jnp.clip(self._unordered(u), 0, 1)
        return jnp.where(x == lo, 0, jnp.where(x == hi, 1, u)), self._total(x, log_density)

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        def column(
            known: tuple[Array, Array], each: Any
        ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            (scores, features), (position, j, wiring, network) = known, each
            view = jax.tree.map(lambda a: a[j][None], self._views)
            see = lambda x: jax.tree.map(jnp.ravel, view.see(x[:, None]))
            prediction = wiring.regression.predict(scores)
            mixture = conditional.predict(network, wiring.context(features, prediction))
            x = invert_cdf(lambda x: conditional.cdf(mixture, see(x)), u[:, j], *view.limits[:, 0])
            seen = see(x)
            own = features_of(seen.score, prediction, wiring.regression.spread)
            known = scores.at[position].set(seen.score), features.at[position].set(own)
            return known, (x, conditional.log_density(mixture, seen))

        n, d = u.shape
        nothing = jnp.zeros((d, n), u.dtype), jnp.zeros((d, 2, n), u.dtype)
        each = jnp.arange(d), self._order, self._wiring, self._networks
        x, log_density = lax.scan(column, nothing, each)[1]
        x = self._unordered(x)
        return x, -self._total(x, log_density)

    def _total(self, x: Array, log_density: Array) -> Array:
        return jnp.where(self._views.is_lost(x).T[self._order], 0, log_density).sum(0)

    def _unordered(self, columns: Array) -> Array:
        return jnp.zeros_like(columns).at[self._order].set(columns).T


def observe(seen: Seen, order: Array, wiring: Wiring) -> tuple[Seen, Array, Array]:
    """From `(n, d)` values: the same as `(d, n)` in order, their predictions and their features."""
    seen = jax.tree.map(lambda a: a.T[order], seen)
    predictions = wiring.regression.predict(seen.score)
    return seen, predictions, features_of(seen.score, predictions, wiring.regression.spread)
