"""One pass from checked rows to what a model starts on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrfde._core.arrays import take
from jaxrfde._data import columns
from jaxrfde._data.columns import SAMPLE_ROWS
from jaxrfde._data.domain import Domain
from jaxrfde._data.folds import fold_positions
from jaxrfde._data.repeats import (
    Repeats,
    fingerprints,
    merge_equal_rows,
    one_row_each,
    weigh_repeats,
)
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
    def own_weights(self) -> Array:
        """Without the validation rows."""
        return self.weights if self.is_given is None else jnp.where(self.is_given, 0, self.weights)


def survey(data: TrainingRows, most: int | None = None, *, fill_box: bool = True) -> Survey:
    """Of at most `most` rows. With `fill_box`, bounds that are all finite give a linear map."""
    x, whole = data.x, data.shards.whole
    weights = whole(data.float_weights)
    n_real = (weights > 0).sum(dtype=x.dtype)
    if most is not None and len(x) > most:
        picked, weights = thin(weights, most)
        x = whole(x[picked])
    x = _without_padding(x, weights)
    first, totals = merge_equal_rows(whole(fingerprints(x)), weights)

    picked, shares = thin(totals, SAMPLE_ROWS)
    sample = columns.sort_columns(whole(x[picked]), shares)
    sampled_share = (weights > 0).sum(dtype=x.dtype) / n_real
    repeats = weigh_repeats(first, weights, totals, columns.entropy(sample), sampled_share)
    counts = jnp.where(shares > 0, take(repeats.counts, picked), 0).sum()
    fitted = columns.fit_columns(sample, counts, data, fill_box)
    return Survey(x, weights, repeats, *fitted)


def room_for(data: TrainingRows) -> int:
    """How many observations to make room for, since a row with a weight may be many."""
    n = len(data.rows.values)
    return n if data.weights is None else max(n, ROOM_FOR_COUNTS)


def observations(
    key: Array, found: Survey, data: TrainingRows, validation: TrainingRows | None, size: int
) -> Observations:
    """`size` rows, and then any validation rows. Rows that are sharded stay where they are."""
    repeats = found.repeats
    if data.shards.axes and size > SAMPLE_ROWS:
        scale = repeats.weights.sum() / found.weights.sum()
        is_evidence = take(repeats.is_evidence, repeats.first)
        x, weights = found.x, jnp.where(is_evidence, scale * found.weights, repeats.weights)
    else:
        picked, weights = one_row_each(repeats, size)
        x = found.x[picked]
    return _spread_and_fold(key, x, weights, found.lattice, data, validation)


def rows_as_given(
    key: Array, found: Survey, data: TrainingRows, validation: TrainingRows | None
) -> Observations:
    """All the rows, with no search for copies, which would send a hash of each to every device."""
    weights = data.float_weights
    x = _without_padding(data.x, weights)
    return _spread_and_fold(key, x, weights, found.lattice, data, validation)


def _spread_and_fold(
    key: Array,
    x: Array,
    weights: Array,
    lattice: Lattice,
    data: TrainingRows,
    validation: TrainingRows | None,
) -> Observations:
    """Moves each value to a uniform place in the part of its step that is within bounds."""
    spread_key, fold_key = jax.random.split(key)
    is_given = None
    if validation is not None:
        more = validation.float_weights
        is_given = jnp.arange(len(x) + len(more)) >= len(x)
        x = jnp.concatenate([x, _without_padding(validation.x, more)])
        weights = jnp.concatenate([weights, more])
    lo, hi = jnp.maximum(x - lattice.step / 2, data.lo), jnp.minimum(x + lattice.step / 2, data.hi)
    x = jnp.minimum(lo + (hi - lo) * jax.random.uniform(spread_key, x.shape, x.dtype), hi)
    folds = fold_positions(jax.random.bits(fold_key, dtype=jnp.uint32), weights)
    return Observations(x, weights, folds, is_given)


def _without_padding(x: Array, weights: Array) -> Array:
    # A masked sum finds a real row where an index would gather sharded ones.
    real_row = x.sum(0, where=(jnp.arange(len(x)) == weights.argmax())[:, None])
    return jnp.where(weights[:, None] > 0, x, real_row)
