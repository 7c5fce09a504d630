"""The deep destructor: a map to the cube, then layers that are fitted one after another."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.centring import Centring
from jaxrfde._core.names import in_order, names_of
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._core.shards import Shards, on_any_mesh
from jaxrfde._data.folds import hold_out
from jaxrfde._data.prepare import observe
from jaxrfde._data.training import TrainingRows, check_more_rows, check_training
from jaxrfde._destructor.base import Destructor
from jaxrfde._destructor.layers.recipes import boosted_tree
from jaxrfde._destructor.recipe import Recipe
from jaxrfde._destructor.stack import Stack, fit_stack
from jaxrfde._destructor.start import Start, fit_start


@saved_as("deep_destructor", "centring start stack is_valid validation_scores")
@pytree
class DeepDestructor(Destructor):
    """Made by `fit_destructor`.

    Attributes:
        validation_scores: `(max_layers,)`: the mean held-out log density after each layer that
            was tried, and NaN for the rest.
    """

    _centring: Centring
    _start: Start
    _stack: Stack
    _is_valid: Array  # false after bad input that was traced, and so could not raise
    validation_scores: Array

    @property
    def n_layers(self) -> Array:
        """As given or as chosen. The map to the cube is not counted."""
        return self._stack._n_layers

    @property
    def _bounds(self) -> tuple[Array, Array]:
        return self._start.domain.bounds

    def _facts(self) -> dict[str, Any]:
        return {"n_layers": self.n_layers}

    def _forward(self, x: Array) -> tuple[Array, Array]:
        u, log_slope = self._start.to_cube(x)
        u, log_det = self._stack._forward(u)
        return u, jnp.where(self._is_valid, log_slope.sum(1) + log_det, jnp.nan)

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        u, log_det = self._stack._inverse(u)
        x = self._start.from_cube(u)
        return x, jnp.where(self._is_valid, log_det - self._start.to_cube(x)[1].sum(1), jnp.nan)

    def _truncate(self, n_layers: Any = None, **other: Any) -> Self:
        if other:
            raise TypeError(f"a deep destructor has no {', '.join(other)}; give n_layers")
        if n_layers is None:
            return self
        size = len(self.validation_scores)
        most = size if checks.is_traced(self.n_layers) else int(self.n_layers)
        n_layers = checks.traceable_int("n_layers", n_layers, 0, most)
        size = size if checks.is_traced(n_layers) else int(n_layers)
        kept = jnp.clip(n_layers, 0, self.n_layers)
        stack, is_valid = self._stack._first(kept, size), self._is_valid & (kept == n_layers)
        scores = self.validation_scores[:size]
        return dataclasses.replace(self, _stack=stack, _is_valid=is_valid, validation_scores=scores)


@with_standard_promotion
def fit_destructor(
    key: Array,
    x: ArrayLike,
    *,
    layer: Recipe = boosted_tree(),
    n_layers: ArrayLike | None = None,
    max_layers: int | None = None,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    resolution: ArrayLike | None = None,
    validation: ArrayLike | None = None,
) -> DeepDestructor:
    """Fits a deep density destructor greedily: each layer to the output of those before it.

    Args:
        key: A random key.
        x: `(n, d)` rows, or `(n,)` scalars.
        layer: A recipe from `jaxrfde.layers`, or your own.
        n_layers: `None` chooses it on `validation`; or without that, on rows that it holds out,
            after which the layers are fitted again to all of them.
        max_layers: Static. It defaults to `n_layers`, or if that is `None` or traced, to the
            recipe's `max_layers`.
        bounds: `(lo, hi)`, each a scalar or `(d,)`; an infinite entry leaves that side open.
        weights: `(n,)` frequencies; weight 0 drops a row.
        resolution: The step to which each column was recorded; rows are spread over their steps
            before fitting. `None` infers it.
        validation: Held-out rows, like `x`.
    """
    key = checks.check_key(key)
    if not isinstance(layer, Recipe):
        raise TypeError(f"layer must be a recipe, such as layers.boosted_tree(); got {layer!r}")
    checks.check_choice("layer.start", layer.start, ("quantiles", "normal", "smooth"))
    if max_layers is not None:
        max_layers = checks.static_int("max_layers", max_layers, 0)
    if n_layers is not None:
        most = 2**31 - 1 if max_layers is None else max_layers
        n_layers = checks.traceable_int("n_layers", n_layers, 0, most)
    if max_layers is None:
        is_known = n_layers is not None and not checks.is_traced(n_layers)
        max_layers = int(n_layers) if is_known else layer.max_layers  # pyright: ignore[reportArgumentType]
    data = check_training(x, weights, bounds, resolution)
    names, held = names_of(x), None
    if validation is not None:
        validation = in_order("validation", validation, names)
        held = check_more_rows("validation", validation, None, data.centring, data.lo, data.hi)
    return _fit(key, data, held, layer, n_layers, max_layers)._named(names)


@functools.partial(jax.jit, static_argnames="size")
@on_any_mesh
def _fit(
    key: Array,
    data: TrainingRows,
    validation: TrainingRows | None,
    recipe: Recipe,
    n_layers: Array | None,
    size: int,
) -> DeepDestructor:
    rows_key, layer_key = jax.random.split(key)
    holds_out = n_layers is None and validation is None  # some of the training rows
    domain, rows = observe(rows_key, data, validation, holds_out=holds_out)
    start, weights = fit_start(recipe.start, domain, rows.x, rows.training_weights), rows.weights
    u, log_slope = start.to_cube(rows.x)
    held_out = hold_out(weights, rows.folds, turn=0.0, is_given=rows.is_given, least_share=0.0)[1]
    held_out = held_out if holds_out or validation is not None else jnp.zeros_like(weights)
    most = jnp.int32(size) if n_layers is None else jnp.clip(n_layers, 0, size)

    def fit(most: Array, is_search: Array | bool) -> tuple[Stack, Array]:
        fitted_weights = jnp.where(is_search | (not holds_out), weights - held_out, weights)
        rows, shards = (u, fitted_weights, held_out), data.shards
        if not recipe.takes_total:
            rows, shards = shards.whole(rows), Shards()
        on_shard = functools.partial(fit_stack, size=size, shards=shards)
        return shards.reduce(on_shard, rows, layer_key, recipe, most, is_search)

    if holds_out:  # the search and the refit share one compiled loop

        def fit_pass(most: Array, is_search: Array) -> tuple[Array, tuple[Stack, Array]]:
            stack, gains = fit(most, is_search)
            return stack._n_layers, (stack, gains)

        stacks, gains = lax.scan(fit_pass, most, jnp.array([True, False]))[1]
        stack, gains = jax.tree.map(lambda a: a[1], stacks), gains[0]
    else:
        stack, gains = fit(most, n_layers is None)

    is_valid = data.is_valid() & (validation is None or validation.is_valid())
    is_valid &= n_layers is None or n_layers == most
    for strength in jax.tree.leaves(recipe):
        is_valid &= ~jnp.isnan(strength).any()
    base = jnp.average(log_slope.sum(1), weights=held_out.astype(u.dtype))
    return DeepDestructor(data.centring, start, stack, is_valid, base + gains)
