"""The prepared table that the members share, padded so that its programs serve other tables."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxrfde._core.batches import power_of_two
from jaxrfde._core.centring import Centring, Rows
from jaxrfde._core.programs import array_module, between_programs, is_dispatching, pad_to, program
from jaxrfde._core.shards import Shards
from jaxrfde._data.prepare import observations, survey
from jaxrfde._data.thinning import thin
from jaxrfde._data.training import TrainingRows
from jaxrfde._destructor.start import fit_curves
from jaxrfde._fit.plan import Plan, padded_rows
from jaxrfde._triangular.views import DataViews, Seen

LIGHT = 2**22  # numbers; a program that handles fewer is quicker to run than to optimise
MOST_VALIDATION_ROWS = 2**15


class SharedTable(NamedTuple):
    views: DataViews
    seen: Seen
    weights: Array
    folds: Array
    is_given: Array | None


def share_table(
    key: Array, data: TrainingRows, validation: TrainingRows | None, *, plan: Plan
) -> tuple[SharedTable, Array]:
    """Also returns whether the input was valid, which only a trace leaves in doubt."""
    is_valid: Any = np.True_
    if not is_dispatching():
        is_valid = data.is_valid() & (validation is None or validation.is_valid())
    if validation is not None:
        rows = min(padded_rows(len(validation.rows.values)), MOST_VALIDATION_ROWS)
        validation = _resized(validation, rows, plan.columns)
    return _prepare(key, _resized(data, plan.rows, plan.columns), validation), is_valid


def _resized(data: TrainingRows, rows: int, columns: int) -> TrainingRows:
    """Added columns are constant, and have no bounds."""
    numpy, dtype = array_module(), data.centring.offset.dtype
    x = data.centring.centre_on_host(data.rows) if is_dispatching() else data.x
    weights = data.weights if is_dispatching() else data.float_weights
    weights = numpy.ones(len(x), dtype) if weights is None else numpy.asarray(weights, dtype)
    if len(x) > rows:
        padded = pad_to(weights, power_of_two(len(x)) if is_dispatching() else None)
        picked, weights = between_programs(thin_rows(data.shards.whole(padded), most=rows))
        x = x[picked]
    x, weights = data.shards.whole((pad_to(x, rows, columns), pad_to(weights, rows)))
    return dataclasses.replace(
        data,
        centring=Centring(np.zeros((2, columns), dtype), False),
        rows=Rows(x, None, True),
        weights=weights,
        lo=pad_to(data.lo, columns, constant_values=-np.inf),
        hi=pad_to(data.hi, columns, constant_values=np.inf),
        resolution=None if data.resolution is None else pad_to(data.resolution, columns),
        is_box=False,
        shards=Shards(),
    )


@program("most")
def thin_rows(weights: Array, *, most: int) -> tuple[Array, Array]:
    return thin(weights, most)


@program(light_below=LIGHT // 4)
def _prepare(key: Array, data: TrainingRows, validation: TrainingRows | None) -> SharedTable:
    found = survey(data, fill_box=False)
    rows = observations(jax.random.fold_in(key, 0), found, data, validation, len(found.x))
    views = DataViews(fit_curves(found.domain, rows.x, rows.own_weights), found.domain)
    return SharedTable(views, views.see(rows.x), rows.weights, rows.folds, rows.is_given)
