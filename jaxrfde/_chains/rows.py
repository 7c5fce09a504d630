"""The arguments of a fit, checked once, as one table: the columns of x, and then those of given."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrfde._chains.kinds import INTEGER, Kind
from jaxrfde._chains.observations import NO_OWNER
from jaxrfde._conditional.scales import Clock
from jaxrfde._core import checks
from jaxrfde._core.arrays import numpy_of
from jaxrfde._core.centring import Centring
from jaxrfde._core.checks import AnyArray, is_traced
from jaxrfde._core.host import on_host
from jaxrfde._core.programs import as_one_program, to_numpy
from jaxrfde._core.pytree import pytree, static
from jaxrfde._core.shards import Shards, find_shards, mesh_of, on_local_devices
from jaxrfde._core.threads import is_under_jit, on_cpu
from jaxrfde._data.gate import MIN_COUNT
from jaxrfde._data.steps import round_step
from jaxrfde._data.thinning import some_rows
from jaxrfde._data.training import TrainingRows, check_more_rows, check_training, count_columns
from jaxrfde._rules.book import Rules

_STEP_ROWS = 2**15  # of a table on several devices, from which its steps are found

BY_ROWS = "x", "weights", "owners", "sides"  # the fields that have an entry for each row


@pytree
class FitRows:
    """The centred rows, and all else that a fit is told about them."""

    x: AnyArray
    weights: AnyArray
    validation: AnyArray | None
    bounds: AnyArray  # (d, 2)
    steps: AnyArray  # NaN where ties are to decide
    owners: AnyArray  # (n, kinds of holder), equal for rows that share a key
    min_count: AnyArray
    centrings: tuple[Centring, ...]  # of x, and perhaps of given
    is_valid: Any
    has_weights: bool = static()
    shards: Shards = static()
    rules: Rules | None = static(default=None)  # without them, orders are looked for
    has_names: bool = static(default=False)  # whether the owners stay the same in any table
    clocks: Clock | None = None  # stacked, for the times
    sides: AnyArray | None = None  # (n,), 0 or 1, if each half is held out by half the members

    @property
    def by_rows(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in BY_ROWS)

    @property
    def offsets(self) -> Any:
        """`(2, d)`, on the host."""
        return np.concatenate([centring.offset for centring in self.centrings], 1)


def on_every_device(data: FitRows) -> FitRows:
    """Of rows on the host. A CPU's threads use all its cores as it is, and a caller may choose."""
    if on_cpu() or jax.local_device_count() == 1 or jax.default_device.value is not None:
        return data
    rows = on_local_devices({name: getattr(data, name) for name in BY_ROWS})
    return dataclasses.replace(data, **rows, shards=find_shards(rows["x"]))


def check_rows(
    parts: dict[Any, Any],
    kinds: tuple[Kind, ...],
    has_gaps: bool,
    weights: Any,
    bounds: Any,
    resolutions: list[Any],
    validation: list[Any] | None,
    middles: list[np.ndarray] | None = None,
) -> FitRows:
    """`parts` are real arrays by name. Bounds are those of the first. For `middles`, see
    `check_training`.
    """
    arrays = parts, weights, validation
    if is_under_jit() and not is_traced(arrays) and mesh_of(arrays) is None:
        # Or the trace would take them in, and the survey would need a callback.
        parts = {name: np.asarray(part) for name, part in parts.items()}
        weights, validation = to_numpy((weights, validation))
        arrays = parts, weights, validation
    is_numpy = all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(arrays))
    is_host = not is_traced(bounds, resolutions) and (is_numpy or on_cpu(arrays))
    numpy, dtype = np if is_host else jnp, checks.working_dtype()
    checked, more, steps, is_valid, done = [], [], [], np.True_, 0
    for i, (name, x) in enumerate(parts.items()):
        its_kinds = kinds[done : (done := done + count_columns(name, x))]
        is_label = np.array([isinstance(kind, int) for kind in its_kinds]) if has_gaps else None
        ends, middle = bounds if i == 0 else None, None if middles is None else middles[i]
        settings = {"name": name, "is_label": is_label, "middles": middle}
        data = check_training(x, weights, ends, resolutions[i], **settings)
        is_valid &= _check_cells(name, x, its_kinds, data)
        checked.append(data)
        steps.append(_steps(x, its_kinds, data))
        if validation is not None:
            held, like = validation[i], (data.centring, data.lo, data.hi, has_gaps)
            more.append(check_more_rows("validation", held, None, *like))
            held = checks.real_array("validation", held)
            is_valid &= _check_cells("validation", held, its_kinds, more[-1])
    for name, tables in (("x and given", checked), ("the two parts of validation", more)):
        counts = [len(data.rows.values) for data in tables]
        if len(set(counts)) > 1:
            raise ValueError(f"{name} must have equally many rows; got {counts[0]} and {counts[1]}")

    centre = lambda data: data.centring.centre_on_host(data.rows) if is_host else data.x
    join = lambda tables: numpy.concatenate(list(map(centre, tables)), 1)
    x, checked_weights = join(checked), checked[0].weights
    ones = numpy.ones_like(x[:, 0])  # which lie on the devices as the rows do
    if is_traced(x):  # or XLA would sum them while it compiles
        ones = jax.lax.optimization_barrier(ones)
    return FitRows(
        x=x,
        weights=ones if checked_weights is None else checked_weights.astype(dtype),
        validation=join(more) if more else None,
        bounds=numpy.concatenate([numpy.stack([data.lo, data.hi], 1) for data in checked]),
        steps=numpy.concatenate(steps).astype(dtype),
        owners=ones.astype(np.int32)[:, None] * NO_OWNER,
        min_count=np.asarray(MIN_COUNT, dtype),
        centrings=tuple(data.centring for data in checked),
        is_valid=is_valid,
        has_weights=weights is not None,
        shards=find_shards(x),
    )


def _steps(x: AnyArray, kinds: tuple[Kind, ...], data: TrainingRows) -> AnyArray:
    """With kinds, they are found before the rows are cast, while those have every digit."""
    is_integer = np.array([kind == INTEGER for kind in kinds])
    if data.resolution is not None:
        return (jnp if is_traced(data.resolution) else np).maximum(data.resolution, is_integer)
    if not data.has_gaps:
        return np.full(len(kinds), np.nan)

    def find(x: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        x = x.reshape(len(x), -1)[slice(None) if weights is None else weights > 0]
        x = x if x.dtype.kind == "f" and x.dtype.itemsize >= 4 else x.astype(float)
        return np.array(list(map(round_step, x.T, is_integer)), data.centring.offset.dtype)

    arrays = x, data.weights
    if mesh_of(arrays) is not None:
        arrays = as_one_program(_for_steps, *arrays, shards=data.shards)
    return on_host(find, *arrays)


def _for_steps(x: Any, weights: Any, *, shards: Shards) -> tuple[Any, Any]:
    is_used = jnp.isfinite(x.reshape(len(x), -1)).any(1) if weights is None else weights > 0
    return some_rows(x, is_used.astype(float), _STEP_ROWS, shards)


def _check_cells(name: str, x: AnyArray, kinds: tuple[Kind, ...], data: TrainingRows) -> Any:
    """Whether integers are whole, and codes in range. If they are concrete and not, it raises."""
    is_valid = data.is_valid() if is_traced(data) else np.True_
    if all(kind != INTEGER and not isinstance(kind, int) for kind in kinds):
        return is_valid
    arrays = x, data.weights
    if is_traced(arrays) or mesh_of(arrays) is not None:
        found = as_one_program(_first_bad_cell, *arrays, kinds=kinds)
    else:
        found = on_host(functools.partial(_first_bad_cell, kinds=kinds), *arrays)
    if is_traced(found):
        return is_valid & ~found[0]
    is_found, row, column, value = (figure.item() for figure in found)
    if is_found:
        kind = kinds[column]
        wanted = "whole numbers" if kind == INTEGER else f"codes from 0 to {int(kind) - 1}"
        place = f"row {row}, column {column}"
        raise ValueError(f"{name} has {value} at {place}, whose kind asks for {wanted}")
    return is_valid


def _first_bad_cell(x: Any, weights: Any, *, kinds: tuple[Kind, ...]) -> tuple[Any, ...]:
    """Whether there is one; its row and column; and its value."""
    columns = np.flatnonzero([isinstance(kind, int) or kind == INTEGER for kind in kinds])
    counts = np.array([kind if isinstance(kind, int) else np.inf for kind in kinds])[columns]
    cells = x.reshape(len(x), -1)[:, columns].astype(float)
    is_bad = (cells % 1 > 0) | (cells >= counts) | ((cells < 0) & np.isfinite(counts))
    if weights is not None:
        is_bad &= weights[:, None] > 0
    k = is_bad[row := is_bad.any(1).argmax()].argmax()
    return is_bad.any(), row, numpy_of(x, weights).asarray(columns)[k], cells[row, k]
