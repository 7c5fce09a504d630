"""The arguments that every fit shares, checked once: rows, weights, bounds and resolution."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._core import checks
from jaxrfde._core.centring import Centring, Rows, has_more_digits, two_floats
from jaxrfde._core.checks import MAX_COLUMNS, AnyArray, is_traced
from jaxrfde._core.names import check_same_index
from jaxrfde._core.pytree import pytree, static
from jaxrfde._core.shards import Shards, find_shards, on_any_mesh
from jaxrfde._core.threads import on_cpu

MAX_COUNT = 2**31 - 1


@pytree
class TrainingRows:
    """Training rows, with bounds in the same centred coordinates."""

    centring: Centring
    rows: Rows
    weights: AnyArray | None  # int32 if they were given as integers
    lo: AnyArray
    hi: AnyArray
    resolution: AnyArray | None
    is_box: bool = static()  # all the bounds are known, before tracing, to be finite
    shards: Shards = static()
    has_gaps: bool = static(default=False)  # whether NaN is allowed

    @property
    def x(self) -> Array:
        """`(n, d)`. A row of weight 0 is padding, and may hold anything."""
        return self.centring.centre(self.rows)

    @property
    def float_weights(self) -> Array:
        dtype = self.centring.offset.dtype
        if self.weights is not None:
            return jnp.asarray(self.weights, dtype)
        # Without the barrier XLA sums the ones while compiling: a minute for millions of rows.
        return jax.lax.optimization_barrier(jnp.ones(len(self.rows.values), dtype))

    def is_valid(self, *, may_be_empty: bool = False) -> Array:
        """What `check_training` would have raised on, had the values been concrete."""
        valid = ~_bad_cells(self).any() & jnp.all(self.lo < self.hi)
        if self.resolution is not None:
            valid &= jnp.all((self.resolution >= 0) & jnp.isfinite(self.resolution))
        if self.weights is not None:
            total = self.weights.sum(dtype=self.centring.offset.dtype)
            valid &= jnp.all(self.weights >= 0) & ((total > 0) | may_be_empty) & jnp.isfinite(total)
            if self.weights.dtype == jnp.int32:
                # The float sum is too coarse at the limit, but just past it the int sum wraps.
                valid &= (total < 1.5 * MAX_COUNT) & (self.weights.sum(dtype=jnp.int32) >= 0)
        return jnp.asarray(valid)


def check_training(
    x: Any,
    weights: Any,
    bounds: Any,
    resolution: Any,
    *,
    name: str = "x",
    is_label: np.ndarray | None = None,
    middles: np.ndarray | None = None,
) -> TrainingRows:
    """With `is_label`, which marks the columns that hold codes, NaN is a gap.

    `middles` are `(2, d)`: where each column may be centred, and its spread, if they are known.
    """
    check_same_index(name, x, "weights", weights)
    x = checks.real_array(name, x)
    d, n, has_gaps = count_columns(name, x), len(x), is_label is not None
    if n > MAX_COUNT or d > MAX_COLUMNS:
        most = f"{MAX_COUNT} rows and {MAX_COLUMNS} columns"
        raise ValueError(f"x may have at most {most}; got shape {x.shape}")
    dtype = checks.working_dtype()
    weights = check_weights(weights, n)
    if isinstance(weights, np.ndarray) and not weights.any():
        raise ValueError("weights are all 0, which leaves no rows to fit")
    lo, hi = _check_bounds(bounds, d)
    is_box = not has_gaps and not is_traced(lo, hi) and bool(np.isfinite([lo, hi]).all())
    if is_box:
        offset = _offset(np.asarray(lo), np.asarray(hi - lo), dtype)
    elif has_more_digits(x, dtype):
        middles = _middles(np.reshape(x, (n, d)), weights) if middles is None else middles
        offset = _offset(middles[0], middles[1], dtype)
    else:
        offset = np.zeros(d)
    offset = offset if is_label is None else np.where(is_label, 0, offset)
    centring = Centring(np.stack(two_floats(offset, dtype)), x.ndim == 1)
    lo, hi = ((end - np.asarray(centring.offset, float).sum(0)).astype(dtype) for end in (lo, hi))
    resolution = _check_resolution(resolution, d)
    rows, shards = centring.admit(name, x), find_shards(x)
    data = TrainingRows(centring, rows, weights, lo, hi, resolution, is_box, shards, has_gaps)
    return _check_rows(name, x, data, may_be_empty=False)


def count_columns(name: str, x: AnyArray) -> int:
    if x.ndim not in (1, 2) or x.size == 0:
        rule = "have shape (n, d) or (n,), and not be empty"
        raise ValueError(f"{name} must {rule}; got shape {x.shape}")
    return x.size // len(x)


def check_more_rows(
    name: str,
    x: Any,
    weights: Any,
    centring: Centring,
    lo: AnyArray,
    hi: AnyArray,
    has_gaps: bool = False,
) -> TrainingRows:
    """Further rows, which must have the same columns and lie within the centred bounds."""
    check_same_index(name, x, "weights", weights)
    x = centring.check_shape(name, x)
    if len(centring.batch_shape(x)) != 1 or x.size == 0:
        raise ValueError(f"{name} must be a table of one or more rows; got shape {x.shape}")
    rows, weights = centring.admit(name, x), check_weights(weights, len(x))
    data = TrainingRows(centring, rows, weights, lo, hi, None, False, find_shards(x), has_gaps)
    return _check_rows(name, x, data, may_be_empty=True)


def check_weights(weights: Any, n: int) -> AnyArray | None:
    if weights is None:
        return None
    weights = checks.real_array("weights", weights)
    if weights.shape != (n,):
        raise ValueError(f"weights must have shape ({n},), one per row; got shape {weights.shape}")
    whole = not jnp.issubdtype(weights.dtype, jnp.floating)
    dtype = np.dtype(np.int32) if whole else checks.working_dtype()
    if is_traced(weights) or find_shards(weights).axes:  # `is_valid` checks these where they lie
        too_wide = whole and weights.dtype.itemsize > 4
        return (jnp.where(weights > MAX_COUNT, -1, weights) if too_wide else weights).astype(dtype)
    weights = np.asarray(weights)
    is_bad = ~np.isfinite(weights) | (weights < 0)
    if is_bad.any():
        row = is_bad.argmax()
        raise ValueError(f"weights must be finite and not negative; row {row} has {weights[row]}")
    total, limit = weights.sum(dtype=float), MAX_COUNT if whole else float(jnp.finfo(dtype).max)
    if total > limit:
        raise ValueError(f"weights sum to {total:.10g}, but {dtype} counts hold at most {limit}")
    return weights.astype(dtype)


def _check_bounds(bounds: Any, d: int) -> tuple[AnyArray, AnyArray]:
    try:
        lo, hi = (-np.inf, np.inf) if bounds is None else bounds
    except (TypeError, ValueError):
        raise ValueError(f"bounds must be a pair (lo, hi); got {bounds!r}") from None
    lo, hi = (checks.per_column("each side of bounds", end, d) for end in (lo, hi))
    if not is_traced(lo, hi) and not (lo < hi).all():
        j = np.argmin(lo < hi)
        raise ValueError(f"bounds must have lo < hi; column {j} has ({lo[j]}, {hi[j]})")
    largest = float(np.finfo(checks.working_dtype()).max) / 2
    for end in (lo, hi):
        if not is_traced(end) and (np.isfinite(end) & (abs(end) > largest)).any():
            raise ValueError(f"bounds must be infinite or within ±{largest:.2g}; got {end}")
    return lo, hi


def _check_resolution(resolution: Any, d: int) -> AnyArray | None:
    if resolution is None:
        return None
    resolution = checks.per_column("resolution", resolution, d)
    if not is_traced(resolution) and not (np.isfinite(resolution) & (resolution >= 0)).all():
        raise ValueError(f"resolution must be finite and at least 0; got {resolution}")
    return resolution.astype(checks.working_dtype())


def _middles(x: np.ndarray, weights: AnyArray | None) -> np.ndarray:
    """The middle and spread of each column's distinct values, so no tie or outlier decides."""
    used = np.arange(len(x)) if not isinstance(weights, np.ndarray) else np.flatnonzero(weights)
    sample = x[np.random.default_rng(0).choice(used, min(len(used), 2048), replace=False)]
    middle, spread = np.zeros((2, x.shape[1]))
    for j, column in enumerate(sample.T.astype(float)):
        values = np.unique(column[np.isfinite(column)])
        if n := len(values):
            lo, median, hi = values[[(n - 1) // 4, n // 2, n * 3 // 4]]
            # It is saved, so it should be no row's own value, yet a whole number of steps from one.
            middle[j], spread[j] = lo + (hi - median), hi - lo
    return np.stack([middle, spread])


def _offset(middle: np.ndarray, spread: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Columns that keep their digits get no offset, so NumPy and JAX inputs agree on them."""
    limits = np.finfo(dtype)
    too_fine = (spread > 0) & (spread < limits.tiny / limits.eps)
    if too_fine.any():
        raise ValueError(
            f"column {too_fine.argmax()} of x varies by about {spread[too_fine][0]:.1e}, which "
            f"{dtype} cannot resolve; rescale it"
        )
    needed = (spread > 0) & (abs(middle) > 64 * spread) & (abs(middle) < limits.max)
    return np.where(needed & (dtype == np.float32), middle, 0.0)


def _bad_cells(data: TrainingRows) -> Array:
    x = data.x
    bad = ~(jnp.isfinite(x) & (x >= data.lo) & (x <= data.hi))
    bad = bad & ~jnp.isnan(x) if data.has_gaps else bad
    return bad if data.weights is None else bad & (data.weights != 0)[:, None]


@functools.partial(jax.jit, static_argnums=1)
@on_any_mesh
def _is_valid(data: TrainingRows, may_be_empty: bool) -> Array:
    return data.is_valid(may_be_empty=may_be_empty)


@jax.jit
@on_any_mesh
def _first_bad_cell(data: TrainingRows) -> tuple[Array, Array, Array, Array]:
    """Whether there is one; its row and column; and its value before centring."""
    bad = _bad_cells(data)
    row = bad.any(1).argmax()
    column = bad[row].argmax()
    return bad.any(), row, column, data.rows.values.reshape(bad.shape)[row, column]


def _is_plainly_valid(data: TrainingRows) -> bool:
    """In NumPy, so that a new shape of good rows compiles nothing."""
    x, lo, hi = data.centring.centre_on_host(data.rows), np.asarray(data.lo), np.asarray(data.hi)
    x = x if data.weights is None else x[np.asarray(data.weights) > 0]
    x = np.where(np.isnan(x), np.clip(0, lo, hi), x) if data.has_gaps else x
    least, most = x.min(initial=np.inf), x.max(initial=-np.inf)
    if not (np.isfinite([least, most]).all() and (lo < hi).all()):
        return False
    return bool((least >= lo.max() or (x >= lo).all()) and (most <= hi.min() or (x <= hi).all()))


def _check_rows(name: str, x: AnyArray, data: TrainingRows, *, may_be_empty: bool) -> TrainingRows:
    if is_traced(data) or (on_cpu(data) and _is_plainly_valid(data)):
        return data
    with jax.ensure_compile_time_eval():
        if _is_valid(data, may_be_empty):
            return data
        is_found, row, column, value = (figure.item() for figure in _first_bad_cell(data))
    if not is_found:
        rule = "finite, not negative and not all 0"
        raise ValueError(f"weights must be {rule}; integers may sum to {MAX_COUNT}")
    if isinstance(x, np.ndarray):
        value = float(x[row] if x.ndim == 1 else x[row, column])
    dtype = data.centring.offset.dtype
    if not np.isfinite(value):
        problem = "but training rows must be finite"
        problem += ". For gaps, use jaxrfde.tables.fit, or fit with kinds" * bool(np.isnan(value))
    elif abs(value) > float(np.finfo(dtype).max):
        problem = f"which is too large for {dtype}"
    else:
        offset = np.asarray(data.centring.offset, float).sum(0)[column]
        lo, hi = (float(end[column]) + offset for end in (data.lo, data.hi))
        problem = f"which is outside bounds [{lo:.8g}, {hi:.8g}]"
    raise ValueError(f"{name} has {float(value)} at row {row}, column {column}, {problem}")
