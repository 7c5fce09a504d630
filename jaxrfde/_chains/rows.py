"""The arguments of a fit, checked once, as one table: the columns of x, and then those of given."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrfde._chains.kinds import INTEGER, Kind
from jaxrfde._chains.observations import NO_OWNER
from jaxrfde._conditional.scales import Clock
from jaxrfde._conditional.survey import MIN_COUNT
from jaxrfde._core import checks
from jaxrfde._core.centring import Centring
from jaxrfde._core.checks import AnyArray, is_traced
from jaxrfde._core.programs import on_host, to_numpy
from jaxrfde._core.pytree import pytree, static
from jaxrfde._core.threads import on_cpu
from jaxrfde._data.steps import round_step
from jaxrfde._data.training import TrainingRows, check_more_rows, check_training, count_columns
from jaxrfde._rules.book import Rules


@pytree
class FitRows:
    """The centred rows, and all else that a fit is told about them."""

    x: AnyArray
    weights: AnyArray
    validation: AnyArray | None
    bounds: AnyArray  # (d, 2)
    steps: AnyArray  # NaN where ties are to decide
    clocks: Clock | None  # stacked, for the times
    owners: AnyArray  # (n,), equal for rows that share a key
    has_pool: AnyArray  # (d,): whether the last code stands for labels that have no name
    min_count: AnyArray
    centrings: tuple[Centring, ...]  # of x, and perhaps of given
    is_valid: Any
    has_weights: bool = static()
    rules: Rules | None = static(default=None)  # without them, orders are looked for

    @property
    def offsets(self) -> Any:
        """`(2, d)`, on the host."""
        return np.concatenate([own.offset for own in self.centrings], 1)


def check_rows(
    parts: dict[Any, Any],
    kinds: tuple[Kind, ...],
    has_gaps: bool,
    weights: Any,
    bounds: Any,
    resolutions: list[Any],
    validation: list[Any] | None,
) -> FitRows:
    """`parts` are real arrays by name. Bounds are those of the first."""
    is_host = not is_traced(parts, weights, bounds, resolutions, validation) and on_cpu(
        parts, weights, validation
    )
    numpy, dtype = np if is_host else jnp, checks.working_dtype()
    checked, more, steps, is_valid, done = [], [], [], np.True_, 0
    for i, (name, x) in enumerate(parts.items()):
        own = kinds[done : (done := done + count_columns(name, x))]
        is_label = np.array([isinstance(kind, int) for kind in own]) if has_gaps else None
        data = check_training(
            x,
            weights,
            bounds if i == 0 else None,
            resolutions[i],
            name=name,
            is_label=is_label,
        )
        is_valid &= _check_cells(name, x, own, data)
        checked.append(data)
        steps.append(_steps(x, own, data))
        if validation is not None:
            more.append(
                check_more_rows(
                    "validation", validation[i], None, data.centring, data.lo, data.hi, has_gaps
                )
            )
            is_valid &= _check_cells(
                "validation", checks.real_array("validation", validation[i]), own, more[-1]
            )
    for name, tables in (("x and given", checked), ("the two parts of validation", more)):
        lengths = [len(data.rows.values) for data in tables]
        if len(set(lengths)) > 1:
            raise ValueError(
                f"{name} must have equally many rows; got {lengths[0]} and {lengths[1]}"
            )

    centre = lambda data: data.centring.centre_on_host(data.rows) if is_host else data.x
    join = lambda tables: numpy.concatenate(list(map(centre, tables)), 1)
    first = checked[0]
    return FitRows(
        x=join(checked),
        weights=numpy.ones(len(first.rows.values), dtype)
        if first.weights is None
        else numpy.asarray(first.weights, dtype),
        validation=join(more) if more else None,
        bounds=numpy.concatenate([numpy.stack([data.lo, data.hi], 1) for data in checked]),
        steps=numpy.concatenate(steps).astype(dtype),
        clocks=None,
        owners=np.full(len(first.rows.values), NO_OWNER, np.int32),
        has_pool=np.zeros(len(kinds), bool),
        min_count=np.asarray(MIN_COUNT, dtype),
        centrings=tuple(data.centring for data in checked),
        is_valid=is_valid,
        has_weights=weights is not None,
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
    return on_host(find, *arrays) if is_traced(arrays) else find(*to_numpy(arrays))  # pyright: ignore[reportArgumentType]


def _check_cells(name: str, x: AnyArray, kinds: tuple[Kind, ...], data: TrainingRows) -> Any:
    """Whether integers are whole, and codes in range. If they are concrete and not, it raises."""
    if is_traced(data):
        numpy, is_valid = jnp, data.is_valid()
    else:
        numpy, is_valid = np, np.True_
    columns = np.flatnonzero([isinstance(kind, int) or kind == INTEGER for kind in kinds])
    counts = np.array([kind if isinstance(kind, int) else np.inf for kind in kinds])[columns]
    cells = numpy.asarray(x).reshape(len(x), -1)[:, columns].astype(float)
    is_bad = (cells % 1 > 0) | (cells >= counts) | ((cells < 0) & np.isfinite(counts))
    if data.weights is not None:
        is_bad &= numpy.asarray(data.weights)[:, None] > 0
    if numpy is np and is_bad.any():
        row, k = np.argwhere(is_bad)[0]
        kind = kinds[columns[k]]
        wanted = "whole numbers" if kind == INTEGER else f"codes from 0 to {int(kind) - 1}"
        raise ValueError(
            f"{name} has {cells[row, k]} at row {row}, column {columns[k]}, "
            f"whose kind asks for {wanted}"
        )
    return is_valid & ~is_bad.any()
