"""The triangular destructor: each column's conditional CDF, given the columns before it."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._core.arrays import unfused
from jaxrfde._core.blocks import map_first
from jaxrfde._core.centring import Centring, no_centring
from jaxrfde._core.programs import array_module, pad_to
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.base import Destructor
from jaxrfde._triangular import network
from jaxrfde._triangular.network import Context
from jaxrfde._triangular.regression import Regression
from jaxrfde._triangular.views import Seen, Views

MOST_PARENTS = 31


@saved_as("wiring", regression="regression", parents="parents", limits="limits")
@pytree
class Wiring:
    """What each column's network sees. Every array has one entry for each column, in order."""

    regression: Regression
    parents: Array  # (d, k): earlier columns; where there are too few, d or more for "none"
    limits: Array  # (d, 2), of the score

    def context(self, parents_features: Array, prediction: Array) -> Context:
        """For one column's slice, from the `(k, 2, n)` features of its parents."""
        own = jnp.clip(prediction, -6, 6)[None]
        inputs = jnp.ones_like(own), own, parents_features.reshape(-1, len(prediction))
        return Context(jnp.concatenate(inputs), prediction, self.regression.spread, self.limits)

    def mixture(self, weights: Array, features: Array, prediction: Array) -> network.Mixture:
        """For one column's slice, from the `(d, 2, n)` features of all the columns."""
        known = features.at[self.parents].get(mode="fill", fill_value=0)
        return network.predict(weights, self.context(known, prediction))

    def observe(self, seen: Seen, order: Array) -> tuple[Seen, Array, Array]:
        """From `(n, d)` values: the same as `(d, n)` in order, their predictions and features."""
        seen = jax.tree.map(lambda a: a.T[order], seen)
        predictions = self.regression.predict(seen.score)
        return seen, predictions, features_of(seen.score, predictions, self.regression.spread)


def features_of(score: Array, prediction: Array, spread: Array) -> Array:
    """A column's score, and its residual, which shows what nearly dependent columns hide."""
    residual = (score - prediction) / spread[..., None]
    return jnp.stack([jnp.clip(score, -6, 6), 3 * jnp.tanh(residual / 3)], -2)


@saved_as("conditionals", order="order", wiring="wiring", networks="networks")
@pytree
class Conditionals:
    """A density for each column, given those before it in an order.

    Its columns may be padded. Methods then take the number of real ones, and skip the rest.
    """

    order: Array
    wiring: Wiring
    networks: Array  # stacked, in order

    def forward(self, seen: Seen, d: Array | None = None) -> tuple[Array, Array]:
        """Each value's conditional CDF and log density, from `(n, d)` to `(n, d)`."""
        seen, predictions, features = self.wiring.observe(seen, self.order)

        def column(each: tuple[Wiring, Array, Seen, Array]) -> tuple[Array, Array]:
            wiring, weights, seen, prediction = each
            mixture = wiring.mixture(weights, features, prediction)
            return network.cdf_of(mixture)(seen), network.log_density(mixture, seen)

        each = self.wiring, self.networks, seen, predictions
        u, log_density = map_first(column, each, d, 256 * features.shape[-1])
        return jnp.clip(self._unordered(u), 0, 1), self._unordered(log_density)

    def inverse(self, views: Views, u: Array, d: Array | None = None) -> Array:
        """The `(n, d)` values that have these conditional CDFs."""

        def column(position: Array, known: tuple[Array, ...]) -> tuple[Array, ...]:
            scores, features, x = known
            parts = self.order, self.wiring, self.networks
            j, wiring, weights = jax.tree.map(lambda a: a[position], parts)
            view = jax.tree.map(lambda a: a[j], views)
            prediction = wiring.regression.predict(scores)
            cdf = network.cdf_of(unfused(wiring.mixture(weights, features, prediction)))
            values, score = view.solve(cdf, u[:, j])
            own = features_of(score, prediction, wiring.regression.spread)
            return (
                scores.at[position].set(score),
                features.at[position].set(own),
                x.at[j].set(values),
            )

        zeros = jnp.zeros_like(u.T)
        nothing = zeros, jnp.stack([zeros, zeros], 1), zeros
        return lax.fori_loop(0, u.shape[1] if d is None else d, column, nothing)[2].T

    def resized(self, d: int) -> "Conditionals":
        """With padding added or removed, to have d columns."""
        old, k = self.wiring, min(d - 1, MOST_PARENTS)
        numpy, kept = array_module(), min(d, len(self.order))
        fit = lambda a, *sizes, **how: pad_to(a[tuple(map(slice, sizes))], *sizes, **how)
        regression = Regression(
            fit(old.regression.slopes, d, d),
            fit(old.regression.intercept, d),
            fit(old.regression.spread, d, constant_values=1),
        )
        parents = fit(numpy.where(old.parents < kept, old.parents, d), d, k, constant_values=d)
        order = numpy.concatenate(
            [self.order[:kept], numpy.arange(kept, d, dtype=self.order.dtype)]
        )
        wiring = Wiring(regression, parents, fit(old.limits, d))
        return Conditionals(order, wiring, fit(self.networks, d))

    def _unordered(self, columns: Array) -> Array:
        return jnp.zeros_like(columns).at[self.order].set(columns).T


@saved_as("triangular", views="_views", conditionals="_conditionals")
@pytree
class Triangular(Destructor):
    _views: Views  # of the columns as they come
    _conditionals: Conditionals

    @property
    def _centring(self) -> Centring:  # pyright: ignore[reportIncompatibleVariableOverride]
        return no_centring(self._conditionals.wiring.regression.spread)

    @property
    def _bounds(self) -> tuple[Array, Array]:
        return self._views.bounds

    def _forward(self, x: Array) -> tuple[Array, Array]:
        (u, log_density), (lo, hi) = self._conditionals.forward(self._views.see(x)), self._bounds
        log_det = jnp.where(self._views.is_lost(x), 0, log_density).sum(1)
        return jnp.where(x == lo, 0, jnp.where(x == hi, 1, u)), log_det

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        x = self._conditionals.inverse(self._views, u)
        return x, -self._forward(x)[1]
