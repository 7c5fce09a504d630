"""The distribution of one column, given the features of those that come before it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._conditional import network, trees
from jaxrfde._conditional.echoes import Echoes, raised
from jaxrfde._conditional.head import Context, Drift, Head, Place, log_gap_or_not
from jaxrfde._conditional.inputs import OWN_INPUTS, Inputs
from jaxrfde._conditional.splitting import Trees
from jaxrfde._conditional.stages import stage
from jaxrfde._conditional.trends import Trend
from jaxrfde._core.arrays import product, take
from jaxrfde._core.modes import is_dispatching, xp
from jaxrfde._core.pytree import pytree, saved_as


@saved_as("guide", slopes="slopes", spread="spread", networks="networks", shifters="shifters")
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


@saved_as("fences", source="source", shift="shift")
@pytree
class Inequalities:
    """Other columns that this one never passed. Each array is `(2, k)`: those below, then above."""

    source: Array
    shift: Array  # NaN for no column

    def read(self, features: Array, room: Any = None) -> tuple[Array, Array]:
        """The floor and the ceiling, within any that a formula sets.

        Between programs, one entry may stand for all the rows.
        """
        used = self.shift.shape[1]
        if is_dispatching():  # the padding is spared
            used = (~np.isnan(self.shift)).sum(1).max()
            features, used = features if used else features[:, :1], max(used, 1)
        below, above = take(features, self.source[:, :used]) + self.shift[:, :used, None]
        floor = xp.where(xp.isnan(below), -np.inf, below).max(0)
        ceiling = xp.where(xp.isnan(above), np.inf, above).min(0)
        if room is None:
            return floor, ceiling
        return xp.maximum(floor, room[0]), xp.minimum(ceiling, room[1])


@saved_as(
    "reading",
    inputs="inputs",
    tree_inputs="tree_inputs",
    fences="inequalities",
    guide="mean",
    trend="trend",
    echoes="echoes",
)
@pytree
class Parents:
    """What a column takes from those before it."""

    inputs: Inputs  # the first few are silent, and make room for `OWN_INPUTS`
    tree_inputs: Inputs
    inequalities: Inequalities
    mean: Mean
    trend: Trend | None = None  # a number's
    echoes: Echoes | None = None  # in the rows of a group

    def predict(self, features: Array, inputs: Array) -> Array:
        mean = self.mean
        prediction = linear = mean.linear(inputs)
        if mean.networks is not None:
            inputs = with_own_inputs(inputs)
            prediction += jax.lax.map(lambda own: network.run(own, inputs, 2), mean.networks).mean(
                0
            )
        if mean.shifters is not None:
            own_inputs = self.for_trees(features, linear)
            prediction += jax.lax.map(lambda own: trees.shift(own, own_inputs), mean.shifters).mean(
                0
            )
        return prediction

    def for_trees(self, features: Array, prediction: Array) -> Array:
        inputs = self.tree_inputs.read(features)
        first = np.eye(len(inputs), 1, dtype=inputs.dtype)
        return first * jax.nn.sigmoid(prediction[1]) + (1 - first) * inputs


def with_own_inputs(inputs: Any, prediction: Array | None = None) -> Any:
    """Adds them to the silent first inputs."""
    own = np.eye(OWN_INPUTS, len(inputs), dtype=inputs.dtype)[..., None]
    if prediction is None:
        return inputs + own[0]
    score, rank = xp.clip(prediction, -8, 8)
    return inputs + own[0] + own[1] * score + own[2] * rank / 2


class Law(NamedTuple):
    """A column's distribution in each of n rows. Places and quantiles leave out gaps."""

    head: Head
    outputs: Array
    context: Context
    trees: Trees | None
    tree_inputs: Array

    def for_rows(self, f: Callable[[Array], Array]) -> "Law":
        """With `f` applied to each array that has an entry for each row."""
        prediction, spread, *bounds, drift = self.context
        bounds = (f(xp.broadcast_to(own, prediction.shape[1:])) for own in bounds)
        drift = drift and Drift(f(drift.shift), f(drift.distance), drift.spread)
        context = Context(f(prediction), spread, *bounds, drift=drift)
        return Law(self.head, f(self.outputs), context, self.trees, f(self.tree_inputs))

    def log_gap_or_not(self, is_gap: Array | bool) -> Array:
        return log_gap_or_not(self.outputs, is_gap)

    def place(self, x: Array) -> Place:
        place = self.head.place(self.outputs, self.context, x)
        return trees.forward(self.trees, self.tree_inputs, place)

    def cdf(self, x: Array) -> Array:
        u = xp.clip(self.head.cdf(self.outputs, self.context, x), 0, 1)
        return xp.minimum(trees.forward(self.trees, self.tree_inputs, Place(u, 0 * u, 0 * u))[0], 1)

    def quantile(self, u: Array) -> Array:
        u = trees.inverse(self.trees, self.tree_inputs, u)
        return self.head.quantile(self.outputs, self.context, u)


@saved_as("conditional", reading="parents", networks="networks", trees="trees")
@pytree
class Conditional:
    parents: Parents
    networks: Array  # stacked; their distributions are averaged
    trees: Trees | None

    def law(self, head: Head, features: Array, room: Any = None) -> Law:
        parents, drift = self.parents, None
        outputs, prediction, tree_inputs, moved = _read(
            (dataclasses.replace(parents, echoes=None), self.networks, head.prior), features
        )
        if parents.echoes is not None:
            outputs = raised(outputs, parents.echoes.slots(head, features), parents.echoes.gain)
        if parents.trend is not None and (not is_dispatching() or np.any(moved)):
            drift = Drift(*moved, spread=parents.trend.spread)
        floor, ceiling = parents.inequalities.read(features, room)
        context = Context(prediction, parents.mean.spread, floor, ceiling, drift)
        return Law(head, outputs, context, self.trees, tree_inputs)


@stage
def _read(shared: tuple[Parents, Array, Array], features: Array) -> tuple[Any, ...]:
    """The networks' outputs, the prediction, the trees' inputs, and what the trend reads."""
    parents, networks, prior = shared
    inputs = parents.inputs.read(features)
    prediction = parents.predict(features, inputs)
    inputs = with_own_inputs(inputs, prediction)
    outputs = jnp.stack([network.run(own, inputs, len(prior)) for own in networks])
    moved = None if parents.trend is None else parents.trend.read(features)
    return (
        network.for_head(outputs, prior),
        prediction,
        parents.for_trees(features, prediction),
        moved,
    )
