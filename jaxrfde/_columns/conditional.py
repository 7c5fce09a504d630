"""The distribution of one column, given the traits of those that are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrfde._columns import network, trees
from jaxrfde._columns.head import LIMIT, Context, Head, Place, log_gap_or_not
from jaxrfde._columns.inputs import OWN_INPUTS, Inputs
from jaxrfde._columns.splitting import Trees
from jaxrfde._columns.trends import Trend
from jaxrfde._core.arrays import product, take, unfused
from jaxrfde._core.pytree import pytree, saved_as


@saved_as("guide", slopes="slopes", spread="spread", networks="networks", shifters="shifters")
@pytree
class Guide:
    """A number's expected place on both scales.

    It is a regression, and perhaps the mean over some folds of a network and trees that correct it.
    """

    slopes: Array  # (2, inputs)
    spread: Array
    networks: Array | None = None
    shifters: Trees | None = None


@saved_as("fences", source="source", shift="shift")
@pytree
class Fences:
    """Other columns that this one never passed. Each array is `(2, k)`: those below, then above."""

    source: Array
    shift: Array  # NaN for no column

    def read(self, traits: Array) -> tuple[Array, Array]:
        values = take(traits, self.source) + self.shift[..., None]
        floors, ceilings = (
            jnp.where(jnp.isnan(a), end, a)
            for a, end in zip(values, (-jnp.inf, jnp.inf), strict=True)
        )
        return floors.max(0), ceilings.min(0)


@saved_as(
    "reading",
    inputs="inputs",
    tree_inputs="tree_inputs",
    fences="fences",
    guide="guide",
    trend="trend",
)
@pytree
class Reading:
    """How a column reads the others."""

    inputs: Inputs  # the first few are silent, and make room for `OWN_INPUTS`
    tree_inputs: Inputs
    fences: Fences
    guide: Guide
    trend: Trend | None = None  # a number's

    def plain_inputs(self, traits: Array) -> Array:
        return self.inputs.read(traits).at[0].set(1)

    def predict(self, traits: Array, inputs: Array) -> Array:
        guide = self.guide
        prediction = linear = product(guide.slopes, inputs)
        if guide.networks is not None:
            prediction += jax.lax.map(lambda own: network.run(own, inputs, 2), guide.networks).mean(
                0
            )
        if guide.shifters is not None:
            tree_inputs = self.for_trees(traits, linear)
            prediction += jax.lax.map(
                lambda own: trees.shift(own, tree_inputs), guide.shifters
            ).mean(0)
        return prediction

    def context(self, traits: Array, prediction: Array) -> Context:
        drift = None if self.trend is None else self.trend.read(traits)
        return Context(prediction, self.guide.spread, *self.fences.read(traits), drift)

    def for_trees(self, traits: Array, prediction: Array) -> Array:
        return self.tree_inputs.read(traits).at[0].set(jax.nn.sigmoid(prediction[1]))


def prediction_inputs(prediction: Array) -> Array:
    return jnp.clip(prediction, -8, 8) / jnp.array([[1], [2]], prediction.dtype)


def outputs_of(
    weights: Array, inputs: Array, prior: Array, precision: str | None = "highest"
) -> Array:
    return (
        jnp.clip(network.run(weights, inputs, len(prior), precision), -LIMIT, LIMIT)
        + prior[:, None]
    )


class Law(NamedTuple):
    """A column's distribution in each of n rows."""

    head: Head
    outputs: Array
    context: Context
    trees: Trees
    tree_inputs: Array

    def log_gap_or_not(self, is_gap: Array | bool) -> Array:
        return log_gap_or_not(self.outputs, is_gap)

    def place(self, x: Array) -> Place:
        """Among the values that aren't gaps."""
        return trees.forward(
            self.trees, self.tree_inputs, self.head.place(self.outputs, self.context, x)
        )

    def cdf(self, x: Array) -> Array:
        u = jnp.clip(self.head.cdf(self.outputs, self.context, x), 0, 1)
        return jnp.minimum(
            trees.forward(self.trees, self.tree_inputs, Place(u, 0 * u, 0 * u)).start, 1
        )

    def quantiles(self, u: Array, count: Array | None = None) -> Array:
        """At the first `count` of `(k, n)` levels."""
        value_at = self.head.value_at(unfused(self.outputs), self.context)
        u = trees.inverse(self.trees, self.tree_inputs, u)
        if count is None:
            return jax.lax.map(value_at, u)
        one = lambda own: jax.lax.cond(own[0] < count, value_at, jnp.zeros_like, own[1])
        return jax.lax.map(one, (jnp.arange(len(u)), u))

    def draw(self, u: Array, allows_gaps: Array | bool = True) -> Array:
        gap = jnp.where(allows_gaps, jnp.exp(jax.lax.stop_gradient(self.log_gap_or_not(True))), 0)
        value = self.quantiles((u / jnp.maximum(1 - gap, 1e-9))[None])[0]
        return jnp.where(u >= 1 - gap, jnp.nan, value)


@saved_as("conditional", reading="reading", networks="networks", trees="trees")
@pytree
class Conditional:
    reading: Reading
    networks: Array  # stacked; their distributions are averaged
    trees: Trees

    def law(self, head: Head, traits: Array) -> Law:
        inputs = self.reading.plain_inputs(traits)
        prediction = self.reading.predict(traits, inputs)
        inputs = inputs.at[1:OWN_INPUTS].set(prediction_inputs(prediction))
        outputs = jnp.stack([outputs_of(own, inputs, head.prior) for own in self.networks])
        context = self.reading.context(traits, prediction)
        return Law(head, outputs, context, self.trees, self.reading.for_trees(traits, prediction))
