"""Turns a table's rows into observations: what is counted once, and what is held out together."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns.lesson import LIGHT
from jaxrfde._core.arrays import count_below, scramble, take
from jaxrfde._core.programs import program
from jaxrfde._data import columns
from jaxrfde._data.folds import fold_positions
from jaxrfde._data.repeats import (
    Repeats,
    fingerprints,
    merge_equal_rows,
    one_row_each,
    weigh_repeats,
)
from jaxrfde._data.thinning import thin

NO_OWNER = -1
_ENTROPY_ROWS = 2**13
_LEAST_OWNERS = 5  # for some to be held out whole


class Observations(NamedTuple):
    x: Array  # (d, n)
    weights: Array
    holders: Array  # the index of the first observation of the same person or thing
    folds: Array
    least_share: Array  # of the folds, that is sure to hold some rows
    is_held: Array | None  # the caller's validation rows


def find_repeats(x: Array, weights: Array, owners: Array) -> Repeats:
    """Rows with different owners are never equal."""
    x = jnp.nan_to_num(x, nan=float(jnp.finfo(x.dtype).min) / 4)
    first, totals = merge_equal_rows(fingerprints(x) + scramble(owners.astype(jnp.uint32)), weights)
    picked, shares = thin(totals, _ENTROPY_ROWS)
    entropy = columns.entropy(columns.sort_columns(x[picked], shares))
    has_owners = ((owners != NO_OWNER) & (weights > 0)).any()  # then the table is no tally
    entropy = entropy._replace(unweighted=jnp.where(has_owners, np.inf, entropy.unweighted))
    return weigh_repeats(first, weights, totals, entropy, jnp.ones((), x.dtype))


@program(light_below=LIGHT // 4)
def observe_rows(
    key: Array,
    x: Array,
    weights: Array,
    owners: Array,
    more: tuple[Array, Array] | None,
    spreads: Array,
    bounds: Array,
) -> Observations:
    """`more` has validation rows and their weights. Values are spread over these widths."""
    x = jnp.where(weights[:, None] > 0, x, x[weights.argmax()])
    repeats = find_repeats(x, weights, owners)
    picked, weights = one_row_each(repeats, len(x))
    x, is_held, slots = x[picked], None, jnp.arange(len(x), dtype=jnp.int32)

    start, owners = count_below(picked, picked), take(owners, picked)
    people = jnp.clip(take(repeats.holders, picked), 1, len(x)).astype(jnp.int32)
    leaders = jnp.where(owners == NO_OWNER, slots, merge_equal_rows(owners, weights)[0])
    holders = jnp.where(owners == NO_OWNER, start + (slots - start) % people, leaders)
    n_leaders = ((leaders == slots) & (weights > 0)).sum(dtype=x.dtype)
    leaders = jnp.where(n_leaders < _LEAST_OWNERS, slots, leaders)
    if more is not None:
        is_held = jnp.arange(len(x) + len(more[0])) >= len(x)
        x, weights = jnp.concatenate([x, more[0]]), jnp.concatenate([weights, more[1]])
        slots = jnp.arange(len(x), dtype=jnp.int32)
        leaders, holders = (slots.at[: len(own)].set(own) for own in (leaders, holders))

    spread_key, fold_key = jax.random.split(jax.random.fold_in(key, 0))
    folds = take(fold_positions(fold_key, jnp.where(leaders == slots, weights, 0)), leaders)
    least_share = jnp.where(n_leaders < _LEAST_OWNERS, 0, 2 / n_leaders)
    lo, hi = jnp.maximum(x - spreads / 2, bounds[:, 0]), jnp.minimum(x + spreads / 2, bounds[:, 1])
    spread = jnp.minimum(lo + (hi - lo) * jax.random.uniform(spread_key, x.shape, x.dtype), hi)
    x = jnp.where(spreads > 0, spread, x)
    return Observations(x.T, weights, holders, folds, least_share, is_held)
