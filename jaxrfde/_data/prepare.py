"""One pass from checked rows to what a model starts on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrfde._core.arrays import take
from jaxrfde._data import repeats
from jaxrfde._data.columns import SAMPLE_ROWS, entropy, fit_columns, sort_columns
from jaxrfde._data.domain import Domain
from jaxrfde._data.folds import fold_positions
from jaxrfde._data.repeats import Repeats
from jaxrfde._data.steps import Lattice
from jaxrfde._data.thinning import thin
from jaxrfde._data.training import TrainingRows

ROOM_FOR_COUNTS = 4096


class Survey(NamedTuple):
    """What a table's rows say about it, before any model is fitted."""

    x: Array  # the rows surveyed; a real one takes the place of any padding
    weights: Array  # as given, or as thinning left them
    repeats: Repeats
    domain: Domain
    lattice: Lattice


class Observations(NamedTuple):
    """Rows that can be held out one by one: no copies, and no ties."""

    x: Array
    weights: Array  # about 1 each; 0 for padding
    folds: Array
    is_given: Array | None  # which rows are the caller's validation rows

    @property
    def training_weights(self) -> Array:
        """Without the validation rows."""
        return self.weights if self.is_given is None else jnp.where(self.is_given, 0, self.weights)


def survey(data: TrainingRows, most: int | None = None) -> Survey:
    """Of at most `most` rows."""
    x, whole = data.x, data.shards.whole
    weights = whole(data.float_weights)
    n_real = (weights > 0).sum(dtype=x.dtype)
    if most is not None and len(x) > most:
        picked, weights = thin(weights, most)
        x = whole(x[picked])
    x = _without_padding(x, weights)
    first, totals = repeats.merge_equal_rows(whole(repeats.fingerprints(x)), weights)

    picked, shares = thin(totals, SAMPLE_ROWS)
    sample = sort_columns(whole(x[picked]), shares)
    sampled_share = (weights > 0).sum(dtype=x.dtype) / n_real
    merged = repeats.weigh_repeats(first, weights, totals, entropy(sample), sampled_share)
    n = jnp.where(shares > 0, take(merged.counts, picked), 0).sum()
    return Survey(x, weights, merged, *fit_columns(sample, n, data))


def observe(
    key: Array, data: TrainingRows, validation: TrainingRows | None, *, holds_out: bool
) -> tuple[Domain, Observations]:
    """The map to the cube, and the observations: those of `data`, and then any validation rows.

    Rows that are sharded stay where they are. Unless the fit `holds_out` some, they are not even
    searched for copies, which would send a hash of each to every device.
    """
    spread_key, fold_key = jax.random.split(key)
    if data.shards.axes and not holds_out:
        found, weights = survey(data, SAMPLE_ROWS), data.float_weights
        x = _without_padding(data.x, weights)
    else:
        found = survey(data)
        x, weights = _without_copies(found, data)
    is_given = None
    if validation is not None:
        more = validation.float_weights
        is_given = jnp.arange(len(x) + len(more)) >= len(x)
        x = jnp.concatenate([x, _without_padding(validation.x, more)])
        weights = jnp.concatenate([weights, more])
    # Each value moves to a uniform place in the part of its step that is within bounds.
    step = found.lattice.step
    lo, hi = jnp.maximum(x - step / 2, data.lo), jnp.minimum(x + step / 2, data.hi)
    x = jnp.minimum(lo + (hi - lo) * jax.random.uniform(spread_key, x.shape, x.dtype), hi)
    folds = fold_positions(jax.random.bits(fold_key, dtype=jnp.uint32), weights)
    return found.domain, Observations(x, weights, folds, is_given)


def _without_copies(found: Survey, data: TrainingRows) -> tuple[Array, Array]:
    """Rows and their weights. A row with a weight may be many observations, which need room."""
    merged, n = found.repeats, len(found.x)
    size = n if data.weights is None else max(n, ROOM_FOR_COUNTS)
    if data.shards.axes and size > SAMPLE_ROWS:
        scale = merged.weights.sum() / found.weights.sum()
        is_evidence = take(merged.is_evidence, merged.first)
        return found.x, jnp.where(is_evidence, scale * found.weights, merged.weights)
    picked, weights = repeats.one_row_each(merged, size)
    return found.x[picked], weights


def _without_padding(x: Array, weights: Array) -> Array:
    # A masked sum finds a real row where an index would gather sharded ones.
    real_row = x.sum(0, where=(jnp.arange(len(x)) == weights.argmax())[:, None])
    return jnp.where(weights[:, None] > 0, x, real_row)
