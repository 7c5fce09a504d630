"""The distribution of one column, given the features of those that come before it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._conditional import network, trees
from jaxrfde._conditional.axis import Axis
from jaxrfde._conditional.echoes import Echoes, raised
from jaxrfde._conditional.head import Context, Drift, Head
from jaxrfde._conditional.inputs import BASE_INPUTS, Inputs
from jaxrfde._conditional.lines import Lines, among
from jaxrfde._conditional.splitting import Trees
from jaxrfde._conditional.trends import Trend
from jaxrfde._core.arrays import clamp, product, take
from jaxrfde._core.pytree import pytree, saved_as

Room = tuple[Array, Array] | None  # the floor and the ceiling that formulas set in each row


@saved_as("guide", "slopes spread networks shifters")
@pytree
class Mean:
    """A number's expected place on both scales.

    It is a regression, and perhaps the mean over some folds of a network and trees that correct it.
    """

    slopes: Array  # (2, inputs)
    spread: Array
    networks: Array | None = None
    shifters: Trees | None = None

    def linear(self, inputs: Array) -> Array:
        """The first input is silent, and its slope is the intercept."""
        return product(self.slopes, inputs) + self.slopes[:, :1]


@saved_as("fences", "source shift")
@pytree
class Inequalities:
    """Other columns that this one never passed. Each array is `(2, k)`: those below, then above."""

    source: Array
    shift: Array  # NaN for no column

    def read(self, features: Array, room: Room) -> tuple[Array, Array]:
        """The floor and the ceiling, within any that a formula sets."""
        below, above = take(features, self.source) + self.shift[..., None]
        floor = jnp.where(jnp.isnan(below), -np.inf, below).max(0)
        ceiling = jnp.where(jnp.isnan(above), np.inf, above).min(0)
        if room is None:
            return floor, ceiling
        return jnp.maximum(floor, room[0]), jnp.minimum(ceiling, room[1])


@saved_as("reading", "inputs tree_inputs trend echoes lines", fences="inequalities", guide="mean")
@pytree
class Parents:
    """What a column takes from those before it."""

    inputs: Inputs  # the first few are silent, and make room for `BASE_INPUTS`
    tree_inputs: Inputs
    inequalities: Inequalities
    mean: Mean
    trend: Trend | None = None  # a number's
    echoes: Echoes | None = None  # in the rows of a group
    lines: Lines | None = None

    def read(self, features: Any) -> Any:
        inputs = self.inputs.read(features)
        return inputs if self.lines is None else among(inputs, self.lines.score(features))

    def predict(self, features: Array, inputs: Array) -> Array:
        mean = self.mean
        prediction = linear = mean.linear(inputs)
        if mean.networks is not None:
            inputs = with_base_inputs(inputs)
            prediction += lax.map(lambda fold: network.run(fold, inputs, 2), mean.networks).mean(0)
        if mean.shifters is not None:
            inputs = tree_inputs_of(self.tree_inputs, features, linear[1])
            prediction += lax.map(lambda fold: trees.shift(fold, inputs), mean.shifters).mean(0)
        return prediction


def tree_inputs_of(inputs: Inputs, features: Array, predicted_rank: Array) -> Array:
    """The first is silent, and makes room for the prediction."""
    first = np.eye(len(inputs.gain), 1, dtype=features.dtype)
    return first * jax.nn.sigmoid(predicted_rank) + (1 - first) * inputs.read(features)


def with_base_inputs(inputs: Any, prediction: Array | None = None) -> Any:
    """Fills the silent first inputs: with 1, and with the prediction on both scales."""
    if prediction is None:
        return inputs + np.eye(len(inputs), 1, dtype=inputs.dtype)
    score, rank = clamp(prediction, -8, 8)
    return inputs.at[:BASE_INPUTS].set(jnp.stack([jnp.ones_like(score), score, rank / 2]))


class Reading(NamedTuple):
    """What a conditional makes of its parents in n rows. It is the same work for any head."""

    features: Array
    hidden_units: Array  # (networks, width, n)
    prediction: Array
    tree_inputs: Array


@saved_as("conditional", "networks trees", reading="parents")
@pytree
class Conditional:
    parents: Parents
    networks: Array  # stacked; their distributions are averaged
    trees: Trees | None

    def read(self, features: Array) -> Reading:
        parents = self.parents
        inputs = parents.read(features)
        prediction = parents.predict(features, inputs)
        inputs = with_base_inputs(inputs, prediction)
        hidden = jnp.stack([network.hidden_units(weights, inputs) for weights in self.networks])
        tree_inputs = tree_inputs_of(parents.tree_inputs, features, prediction[1])
        return Reading(features, hidden, prediction, tree_inputs)

    def gap_odds(self, axis: Axis, reading: Reading) -> Array:
        return network.for_head(self._outputs(reading, 1), axis.gap_prior[None]).mean(0)[0]

    def distribution(self, head: Head, reading: Reading, room: Room) -> Any:
        """The networks', which the trees then reshape."""
        outputs = network.for_head(self._outputs(reading, len(head.prior)), head.prior)
        if (echoes := self.parents.echoes) is not None:
            outputs = raised(outputs, echoes.slots(head, reading.features), echoes.gain)
        if not head.is_number:
            return head.distribution(outputs, None)
        parents, features = self.parents, reading.features
        drift = parents.trend and Drift(*parents.trend.read(features), spread=parents.trend.spread)
        floor, ceiling = parents.inequalities.read(features, room)
        context = Context(reading.prediction, parents.mean.spread, floor, ceiling, drift)
        return head.distribution(outputs, context)

    def _outputs(self, reading: Reading, count: int) -> Array:
        last = lambda weights: network.last_layer(weights, len(self.parents.inputs.gain), count)
        pairs = zip(self.networks, reading.hidden_units, strict=True)
        return jnp.stack([jnp.matmul(last(a), hidden, precision="highest") for a, hidden in pairs])
