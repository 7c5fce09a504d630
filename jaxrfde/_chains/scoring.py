"""Exact answers: the log density of rows, and the distribution of a model's only column."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._chains import across
from jaxrfde._chains.cells import Cells, Law, Outcome, law_of
from jaxrfde._chains.chains import Chains
from jaxrfde._chains.driver import walk_members
from jaxrfde._chains.packing import Packed, pack, packed_on_device
from jaxrfde._chains.plan import padded_columns
from jaxrfde._conditional import trees
from jaxrfde._conditional.head import TINY
from jaxrfde._core.arrays import clamp, numpy_of, pad_to
from jaxrfde._core.batches import in_blocks
from jaxrfde._core.checks import is_traced
from jaxrfde._core.programs import program

# A mean is an integral of quantiles, whose levels crowd into the tails.
_ANGLES = np.pi / 2 * np.arange(257) / 256
MEAN_LEVELS, MEAN_WEIGHTS = np.sin(_ANGLES[1::2]) ** 2, np.diff(np.sin(_ANGLES[::2]) ** 2)
_BLOCK, _LEVELS_AT_ONCE = 64, 4  # of a lone column's rows; and of its quantiles


def log_prob(chains: Chains, rows: Array) -> Array:
    def keep(found: Outcome) -> tuple[Array, Any]:
        return found.log_density, across.needed(chains, found)

    scores, places = walk_members(chains, Cells(rows), keep)
    return log_mean_exp((scores + across.log_gains(chains, places))[..., 0], 1)


def log_mean_exp(a: Any, axis: int = 0) -> Any:
    numpy, top = numpy_of(a), a.max(axis, keepdims=True)
    top = numpy.maximum(lax.stop_gradient(top) if is_traced(a) else top, np.finfo(a.dtype).min)
    return numpy.log(numpy.exp(a - top).mean(axis)) + top.squeeze(axis)


def cdf(chains: Chains, rows: Array) -> Array:
    """Of a model of one column."""
    return _of_only_column(_cdf, chains, rows)


def quantiles(chains: Chains, rows: Array, levels: Array) -> Array:
    """`(n, levels)`, of a model of one column."""
    groups = -(-len(levels) // _LEVELS_AT_ONCE)
    padded = pad_to(levels, groups * _LEVELS_AT_ONCE, mode="edge").reshape(groups, -1)
    return _of_only_column(_quantiles, chains, rows, padded)[:, : len(levels)]


def _of_only_column(f: Callable[..., Array], chains: Chains, rows: Array, *shared: Array) -> Array:
    packed = pack(chains) if is_traced(chains, rows) else packed_on_device(chains)
    rows = pad_to(rows, None, padded_columns(chains.columns))
    return in_blocks(lambda block: f(packed, block, *shared), rows, _BLOCK)


@program()
def _cdf(chains: Packed, rows: Array) -> Array:
    law, is_answered = _only_law(chains, rows)
    below = law.probe(law.axis.after(jnp.nan_to_num(rows[:, 0])), None, False).place.start
    return jnp.where(is_answered & ~jnp.isnan(rows[:, 0]), jnp.clip(below, 0, 1), np.nan)


@program()
def _quantiles(chains: Packed, rows: Array, levels: Array) -> Array:
    """The networks run once for all the levels."""
    law, is_answered = _only_law(chains, rows)
    found = law.distribution(chains.heads.of(0, law.j))

    def of_free_law(u: Array) -> Array:
        return found.quantile(trees.inverse(law.conditional.trees, law.reading.tree_inputs, u))

    def at_level(level: Array) -> Array:
        u = jnp.full(rows.shape[:1], level)
        if (fixed := law.fixed) is None:
            return of_free_law(u)
        # The candidates hold every level but those that the free law has below and above them.
        held, is_below = 1 - fixed.rest, fixed.centres[:, None] < fixed.centres
        starts = (fixed.odds[:, None] * is_below).sum(0)
        values = fixed.at(clamp((u * held - starts) / (fixed.odds + TINY), 0, 1))
        value = jnp.where((u * held >= starts) & (fixed.odds > 0), values, -np.inf).max(0)
        levels = clamp(jnp.stack([u - held, u]) / (fixed.rest + TINY), 0, 1)
        is_free = jnp.stack([u > held, u < fixed.rest])
        lo, hi = lax.map(of_free_law, levels)
        value = clamp(value, *jnp.where(is_free, jnp.stack([lo, hi]), np.nan))
        return jnp.where(fixed.is_empty, np.nan, jnp.where(held > 0, value, hi))

    values = lax.map(jax.vmap(at_level), levels).reshape(levels.size, -1)
    return jnp.where(is_answered, values, np.nan).T


def _only_law(chains: Packed, rows: Array) -> tuple[Law, Array]:
    """And whether the model is valid, no given value is infinite, and a given NaN is a gap."""
    is_bad = jnp.isinf(rows[:, 1:]) | (jnp.isnan(rows[:, 1:]) & ~chains.has_gaps)
    features = chains.heads.all_features(jnp.where(jnp.isinf(rows), 0, rows).T)
    is_given, j = jnp.arange(rows.shape[1]) > 0, jnp.int32(0)
    law = law_of(chains, chains.conditional(0, j), is_given, j, features)
    return law, chains.is_valid & ~is_bad.any(1)
