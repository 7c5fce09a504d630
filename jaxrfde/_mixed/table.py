"""One pass from checked rows to the heads, and to the table that all the conditionals share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns.head import Head
from jaxrfde._columns.inputs import Inputs, centred
from jaxrfde._columns.labels import fit_labels
from jaxrfde._columns.lesson import LIGHT, SURVEY_ROWS, Table
from jaxrfde._columns.survey import Known, fit_numbers
from jaxrfde._core.batches import power_of_two
from jaxrfde._core.programs import (
    array_module,
    between_programs,
    each,
    is_dispatching,
    pad_to,
    program,
    to_device,
)
from jaxrfde._data import columns
from jaxrfde._data.folds import fold_positions
from jaxrfde._data.repeats import fingerprints, merge_equal_rows, one_row_each, weigh_repeats
from jaxrfde._data.thinning import thin
from jaxrfde._fit.plan import padded_rows
from jaxrfde._fit.table import MOST_VALIDATION_ROWS, thin_rows
from jaxrfde._mixed.blocks import Block, read
from jaxrfde._mixed.kinds import INTEGER, TIME
from jaxrfde._mixed.plan import Group, Plan
from jaxrfde._mixed.rows import MixedRows

_ENTROPY_ROWS = 2**13


class Prepared(NamedTuple):
    x: Array  # (d, n)
    blocks: list[Block]  # for each group, with heads alone
    table: Table
    n_observations: Array


def prepare(key: Array, data: MixedRows, plan: Plan) -> Prepared:
    numpy, dtype, d = array_module(), data.x.dtype, len(plan.kinds)
    x, weights = _resized(data.x, data.weights, plan.rows, plan.columns)
    more = None
    if data.validation is not None:
        rows = min(padded_rows(len(data.validation)), MOST_VALIDATION_ROWS)
        more = _resized(
            data.validation, numpy.ones(len(data.validation), dtype), rows, plan.columns
        )

    is_label = np.array([isinstance(kind, int) for kind in plan.kinds])
    is_smooth = np.array([plan.is_smooth and kind != INTEGER for kind in plan.kinds]) & ~is_label
    is_discrete = plan.is_discrete & ~is_smooth
    spreads, steps = (
        numpy.where(own, data.steps, 0).astype(dtype)
        for own in (~is_discrete & (np.arange(d) < plan.targets), is_discrete)
    )
    bounds = pad_to(data.bounds, plan.columns)
    x, weights, folds, is_held = between_programs(
        _observations(key, x, weights, more, pad_to(spreads, plan.columns), bounds)
    )
    own_weights = weights if is_held is None else numpy.where(is_held, 0, weights)
    offsets = pad_to(numpy.concatenate([c.offset for c in data.centrings], 1), None, plan.columns)
    counts = np.array([kind if isinstance(kind, int) else 0 for kind in plan.kinds], dtype)

    def fit_heads(group: Group) -> Head:
        def fit_head(i: Array) -> Head:
            j = numpy.asarray(group.columns)[i]
            pick = lambda a: numpy.asarray(a)[j]
            if isinstance(group.shape, int):
                return _fit_labels(x[j], own_weights, pick(counts), outputs=group.shape)
            clock = None
            if group.shape == TIME:
                times = np.cumsum([kind == TIME for kind in plan.kinds]) - 1
                clock = jax.tree.map(lambda a: numpy.asarray(a)[pick(times)], data.clocks)
            known = Known(
                pick(steps),
                pick(bounds),
                -offsets[:, j].sum(),
                pick(is_discrete),
                pick(is_smooth),
                clock,
            )
            return _fit_numbers(x[j], own_weights, known)

        return each(fit_head, len(group.columns), x.shape[1])

    blocks = [
        Block(numpy.asarray(group.columns, np.int32), fit_heads(group)) for group in plan.groups
    ]
    traits = read(blocks, x[:d])
    inputs = _centre_inputs(plan.inputs(dtype), traits, own_weights)
    may_fence = pad_to(~is_label & ~is_smooth, plan.columns)
    table = Table(
        traits, weights, folds, is_held, inputs, offsets, pad_to(steps, plan.columns), may_fence
    )
    return Prepared(x, blocks, to_device(table), own_weights.sum())


def _resized(x: Any, weights: Any, rows: int, d: int) -> tuple[Array, Array]:
    if len(x) > rows:
        padded = pad_to(weights, power_of_two(len(x)) if is_dispatching() else None)
        picked, weights = between_programs(thin_rows(padded, most=rows))
        x = x[picked]
    return pad_to(x, rows, d), pad_to(weights, rows)


@program(light_below=LIGHT // 4)
def _observations(
    key: Array,
    x: Array,
    weights: Array,
    more: tuple[Array, Array] | None,
    spreads: Array,
    bounds: Array,
) -> tuple[Array, Array, Array, Array | None]:
    """Rows that can be held out one by one, by column; weights and folds; which are `more`."""
    x = jnp.where(weights[:, None] > 0, x, x[weights.argmax()])
    plain = jnp.nan_to_num(x, nan=float(jnp.finfo(x.dtype).min) / 4)
    first, totals = merge_equal_rows(fingerprints(plain), weights)
    picked, shares = thin(totals, _ENTROPY_ROWS)
    entropy = columns.entropy(columns.sort_columns(plain[picked], shares))
    picked, weights = one_row_each(
        weigh_repeats(first, totals, entropy, jnp.ones((), x.dtype)), len(x)
    )
    x, is_held = x[picked], None
    if more is not None:
        is_held = jnp.arange(len(x) + len(more[0])) >= len(x)
        x, weights = jnp.concatenate([x, more[0]]), jnp.concatenate([weights, more[1]])
    spread_key, fold_key = jax.random.split(jax.random.fold_in(key, 0))
    lo, hi = jnp.maximum(x - spreads / 2, bounds[:, 0]), jnp.minimum(x + spreads / 2, bounds[:, 1])
    spread = jnp.minimum(lo + (hi - lo) * jax.random.uniform(spread_key, x.shape, x.dtype), hi)
    return jnp.where(spreads > 0, spread, x).T, weights, fold_positions(fold_key, weights), is_held


_fit_labels = program("outputs", light_below=LIGHT)(fit_labels)
_fit_numbers = program(light_below=2**17)(fit_numbers)


@program(light_below=LIGHT)
def _centre_inputs(inputs: Inputs, traits: Array, weights: Array) -> Inputs:
    picked, shares = thin(weights, 4 * SURVEY_ROWS)
    return centred(inputs, traits[:, picked], shares)
