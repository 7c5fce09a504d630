"""One pass from checked rows to the heads, and to the table that all the conditionals share."""

from typing import Any, NamedTuple

import jax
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
    put,
    to_device,
)
from jaxrfde._data.thinning import thin
from jaxrfde._fit.plan import padded_rows
from jaxrfde._fit.table import MOST_VALIDATION_ROWS, thin_rows
from jaxrfde._mixed.blocks import Block, read
from jaxrfde._mixed.kinds import INTEGER, TIME
from jaxrfde._mixed.observations import observe_rows
from jaxrfde._mixed.plan import Group, Plan
from jaxrfde._mixed.rows import MixedRows


class Prepared(NamedTuple):
    x: Array  # (d, n)
    blocks: list[Block]  # for each group, with heads alone
    table: Table
    n_observations: Array


def prepare(key: Array, data: MixedRows, plan: Plan) -> Prepared:
    numpy, dtype, d = array_module(), data.x.dtype, len(plan.kinds)
    weights, x, owners = _resized(plan.rows, data.weights, data.x, data.owners)
    more = None
    if data.validation is not None:
        rows = min(padded_rows(len(data.validation)), MOST_VALIDATION_ROWS)
        ones, held = _resized(rows, numpy.ones(len(data.validation), dtype), data.validation)
        more = pad_to(held, None, plan.columns), ones

    is_label = np.array([isinstance(kind, int) for kind in plan.kinds])
    is_smooth = np.array([plan.is_smooth and kind != INTEGER for kind in plan.kinds]) & ~is_label
    is_discrete = plan.is_discrete & ~is_smooth
    spreads, steps = (
        numpy.where(own, data.steps, 0).astype(dtype)
        for own in (~is_discrete & (np.arange(d) < plan.targets), is_discrete)
    )
    x, bounds = pad_to(x, None, plan.columns), pad_to(data.bounds, plan.columns)
    x, weights, holders, folds, least_share, is_held = between_programs(
        observe_rows(key, x, weights, owners, more, pad_to(spreads, plan.columns), bounds)
    )
    own_weights = weights if is_held is None else numpy.where(is_held, 0, weights)
    offsets = pad_to(numpy.concatenate([c.offset for c in data.centrings], 1), None, plan.columns)
    counts = np.array([kind if isinstance(kind, int) else 0 for kind in plan.kinds], dtype)

    def fit_heads(group: Group) -> tuple[Any, Array]:
        """And the values to train on."""

        def fit_head(i: Array) -> tuple[Head, Array]:
            j = numpy.asarray(group.columns)[i]
            pick = lambda a: numpy.asarray(a)[j]
            if isinstance(group.shape, int):
                labels = pick(counts), pick(data.has_pool)
                return _fit_labels(x[j], own_weights, *labels, outputs=group.shape), x[j]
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
                numpy.asarray(data.min_count),
            )
            return _fit_numbers(x[j], own_weights, holders, known)

        return each(fit_head, len(group.columns), x.shape[1])

    blocks, pulled_in, edges = [], numpy.array(x), numpy.zeros((plan.columns, 2), dtype)
    for group in plan.groups:
        (heads, values), columns = fit_heads(group), np.array(group.columns, np.int32)
        blocks.append(Block(numpy.asarray(columns), heads))
        pulled_in = put(pulled_in, columns, values)
        edges = put(edges, columns, heads.edges) if heads.has_scales else edges
    traits = read(blocks, pulled_in[:d])
    table = Table(
        traits=traits,
        weights=weights,
        folds=folds,
        least_share=least_share,
        is_held=is_held,
        inputs=_centre_inputs(plan.inputs(dtype), traits, own_weights),
        offsets=offsets,
        steps=pad_to(steps, plan.columns),
        may_fence=pad_to(~is_label & ~is_smooth, plan.columns),
        edges=edges,
        is_pulled_in=pulled_in != x,
    )
    return Prepared(pulled_in, blocks, to_device(table), own_weights.sum())


def _resized(rows: int, weights: Any, *arrays: Any) -> list[Array]:
    """Padded or thinned to so many rows."""
    if len(weights) > rows:
        padded = pad_to(weights, power_of_two(len(weights)) if is_dispatching() else None)
        picked, weights = between_programs(thin_rows(padded, most=rows))
        arrays = tuple(array_module().asarray(own)[picked] for own in arrays)
    return [pad_to(own, rows) for own in (weights, *arrays)]


_fit_labels = program("outputs", light_below=LIGHT)(fit_labels)
_fit_numbers = program(light_below=2**17)(fit_numbers)


@program(light_below=LIGHT)
def _centre_inputs(inputs: Inputs, traits: Array, weights: Array) -> Inputs:
    picked, shares = thin(weights, 4 * SURVEY_ROWS)
    return centred(inputs, traits[:, picked], shares)
