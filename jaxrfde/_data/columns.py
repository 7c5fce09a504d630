"""Fits the map to the cube, and finds the step to which each column was recorded."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import add_at, count_below, numpy_of, pick, running_max, select, sort
from jaxrfde._core.programs import stacked
from jaxrfde._data.domain import TAIL_POWER, Domain, box, from_knots, segment
from jaxrfde._data.steps import Lattice
from jaxrfde._data.thinning import thin
from jaxrfde._data.training import TrainingRows

T = TypeVar("T")
SAMPLE_ROWS = 40_960
_MAX_SEGMENTS = 256
_FEW_VALUES = 8
_TIED_SHARE = 0.01  # fewer repeats than this are accidents of rounding


class SortedColumn(NamedTuple):
    """A sorted sample of one column. Padding sorts last, as infinity."""

    values: Array
    running: Array  # the weight before each row, then of all; the first of a tie has all of its

    def quantile(self, p: Array | np.ndarray) -> Array:
        numpy = numpy_of(self)
        last = numpy.isfinite(self.values).sum() - 1
        i = count_below(self.running, self.running[-1] * p, or_equal=True) - 1
        return self.values[numpy.clip(i, 0, last)]


class Entropy(NamedTuple):
    """Sums over the columns, which are infinite if one looks like a continuum."""

    weighted: Array
    unweighted: Array  # with every distinct row counted once


def map_columns(f: Callable[[Any], T], columns: Any) -> T:
    """`jax.vmap(f)(columns)`, which the survey needs in NumPy too."""
    if numpy_of(columns) is jnp:
        return jax.vmap(f)(columns)
    return stacked([f(pick(columns, j)) for j in range(len(jax.tree.leaves(columns)[0]))])


def sort_columns(x: Array, weights: Array) -> SortedColumn:
    """A stack of them. XLA sorts one array much faster than two, so weights follow afterwards."""
    numpy = numpy_of(x)

    def of_one(values: Array) -> SortedColumn:
        ordered = sort(numpy.where(weights > 0, values, np.inf))
        places = numpy.minimum(count_below(ordered, values), len(values) - 1)
        running = numpy.cumsum(add_at(numpy.zeros_like(weights), places, weights))
        return SortedColumn(ordered, numpy.pad(running, (1, 0)))

    return map_columns(of_one, x.T)


def entropy(columns: SortedColumn) -> Entropy:
    """The rows are distinct. A column is no continuum if it has few values, even steps, or ties."""
    numpy = numpy_of(columns)

    def of_one(column: SortedColumn) -> Array:
        gaps, is_gap, usual = _gaps(column)
        is_real = numpy.isfinite(column.values)
        n_gaps, rows = is_gap.sum(), is_real.sum()
        is_even = 2 * (is_gap & (abs(gaps - usual) < usual / 50)).sum() >= n_gaps
        place = numpy.arange(1, len(gaps) + 1, dtype=gaps.dtype)
        ties_end = running_max(numpy.where(is_real & (gaps > 0), place, 0))
        running = numpy.stack([column.running, numpy.pad(ties_end, (1, 0))])
        shares = numpy.diff(running) / running[:, -1:]
        nats = -(shares * numpy.log(numpy.where(shares > 0, shares, 1))).sum(1)
        return numpy.where((n_gaps < _FEW_VALUES) | is_even | (2 * n_gaps < rows), nats, np.inf)

    return Entropy(*map_columns(of_one, columns).sum(0))


def fit_columns(columns: SortedColumn, n: Array, data: TrainingRows) -> tuple[Domain, Lattice]:
    """The map and the lattice of n observations. Bounds that are all finite give a linear map."""
    columns = columns._replace(running=columns.running * (n / columns.running[:, -1:]))
    resolution = None if data.resolution is None else jnp.asarray(data.resolution)
    lattice, unit = jax.vmap(tie_lattice)(columns, resolution)
    lo, hi = jnp.asarray(data.lo), jnp.asarray(data.hi)
    if data.is_box:
        return box(lo, hi), lattice
    fitted = jax.vmap(_knots)(columns, lattice, unit, lo, hi)
    linear = box(lo, hi)  # since traced bounds may yet be finite
    pad = lambda a: jnp.pad(a, ((0, 0), (0, fitted[0].shape[1] - 2)), mode="edge")
    padded = pad(linear.knots), pad(linear.cdf), linear.tail_scale
    return from_knots(*select(jnp.isfinite(hi - lo).all(), padded, fitted)), lattice


def column_quantiles(x: Array, weights: Array, levels: Array) -> Array:
    """`(d, levels)` values of the columns."""
    picked, shares = thin(weights.astype(x.dtype), SAMPLE_ROWS // 4)
    return jax.vmap(lambda column: column.quantile(levels))(sort_columns(x[picked], shares))


def _gaps(column: SortedColumn) -> tuple[Array, Array, Array]:
    """The gap after each value, whether it parts two distinct ones, and the usual such gap."""
    numpy = numpy_of(column)
    gaps = numpy.diff(column.values, append=np.inf)
    is_gap = (gaps > 0) & numpy.isfinite(gaps)
    # The lower quartile is one step even where most values lie in a sparse tail.
    return gaps, is_gap, sort(numpy.where(is_gap, gaps, np.inf))[is_gap.sum() // 4]


def tie_lattice(column: SortedColumn, resolution: Any) -> tuple[Lattice, Array]:
    """The lattice that ties show, and a positive length on the scale of the gaps between values."""
    numpy = numpy_of(column)
    gaps, is_gap, gap = _gaps(column)
    n_gaps, total, middle = is_gap.sum(), column.running[-1], column.quantile(numpy.asarray(0.5))
    # Averaging over runs of single steps cancels the rounding in each.
    single = is_gap & (abs(gaps - gap) < gap / 4)
    gap = numpy.where(single, gaps, 0).sum() / single.sum()
    # A constant has no scale but its size. The more rows agree on it, the narrower it is.
    narrow = numpy.where(middle == 0, 1, abs(middle)) / numpy.minimum(total, 1e4)
    unit = numpy.where(n_gaps > 0, gap, narrow)
    if resolution is None:
        resolution = numpy.where((n_gaps + 1 < (1 - _TIED_SHARE) * total) | (n_gaps == 0), unit, 0)
    # Rounded, so that shards of one table agree on it.
    position = Lattice(resolution, numpy.zeros_like(unit)).position(middle)
    phase = numpy.round(position % 1 * 16) % 16 / 16
    return Lattice(resolution, numpy.where(resolution > 0, phase, 0)), unit


def _knots(
    column: SortedColumn, lattice: Lattice, unit: Array, lo: Array, hi: Array
) -> tuple[Array, Array, Array]:
    """Knots near quantiles, but always between recorded values, so a tie fills its whole step."""
    rows = jnp.minimum(column.running[-1], SAMPLE_ROWS)
    n_segments = jnp.clip(jnp.round(jnp.maximum(2 * jnp.cbrt(rows), rows / 128)), 3, _MAX_SEGMENTS)
    open_lo, open_hi = jnp.isinf(lo), jnp.isinf(hi)
    # An open side stops a few rows short of the extreme, so that an outlier falls in the tail,
    # and its knots crowd together as the density falls.
    i = jnp.clip(jnp.arange(_MAX_SEGMENTS + 1, dtype=lo.dtype), open_lo, n_segments - open_hi)
    t = i / n_segments
    p = jnp.where(jnp.where(t < 0.5, open_lo, open_hi), jnp.sin(jnp.pi / 2 * t) ** 2, t)

    (left, weight_left), (right, weight_right) = _edges(column, lattice, unit, p)
    is_nearer = p * column.running[-1] < (weight_left + weight_right) / 2 + 1e-3
    go_left = (i == i[0]) | (is_nearer & (i < i[-1]))
    knots = lax.cummax(jnp.clip(jnp.where(go_left, left, right), lo, hi))
    below = lax.cummax(jnp.where(go_left, weight_left, weight_right)) / column.running[-1] * rows

    # A bound that the rows all but reach replaces the knot beside it; a distant one is added.
    outer = segment(knots, knots[jnp.array([0, -1])])
    width, weight = jnp.diff(knots)[outer], jnp.diff(below)[outer]
    is_near_lo, is_near_hi = knots - lo < width[0] / 4, hi - knots < width[1] / 4
    knots = jnp.where(is_near_lo, lo, jnp.where(is_near_hi, hi, knots))
    ends = jnp.where(open_lo, knots[0], lo), jnp.where(open_hi, knots[-1], hi)
    knots = jnp.hstack([ends[0], knots, ends[1]])

    # Half a row more in each piece, so that no place has zero density.
    mass = jnp.where(jnp.diff(knots) > 0, jnp.pad(jnp.diff(below), 1) + 0.5, 0)
    is_open = jnp.stack([open_lo, open_hi])
    tails = jnp.where(is_open, jnp.stack([below[0], rows - below[-1]]) + 0.5, 0)
    running = lax.cummax(jnp.cumsum(jnp.hstack([tails[0], mass])))
    cdf = jnp.where(~open_hi & (knots == hi), 1, running / (running[-1] + tails[1]))
    # A tail starts at half the density of the segment beside it, and reaches over several steps.
    scale = jnp.maximum(2 * TAIL_POWER * tails * width / (weight + 0.5), 2 * lattice.step)
    return knots, cdf, jnp.where(is_open, scale, 0)


def _edges(
    column: SortedColumn, lattice: Lattice, unit: Array, p: Array
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Both edges of the value at each quantile `p`, each with the weight of the rows below it."""
    on_lattice = lattice.step > 0
    values = jnp.where(on_lattice, jnp.round(lattice.position(column.values)), column.values)
    value = column._replace(values=values).quantile(p)
    first, stop = count_below(values, value), count_below(values, value, or_equal=True)
    padded = jnp.pad(values, 1, constant_values=jnp.inf)

    def edge(neighbour: Array, sign: int) -> Array:
        # At least a few floats wide, or both edges of a lone value would round to it.
        reach = jnp.maximum(unit, 4 * jnp.finfo(unit.dtype).eps * abs(value))
        is_last = jnp.isinf(neighbour)
        halfway = jnp.where(is_last, value + sign * reach / 2, value / 2 + neighbour / 2)
        half_step = jnp.maximum(0.5, 2 * jnp.finfo(unit.dtype).eps * abs(value))
        return jnp.where(on_lattice, lattice.value(value + sign * half_step), halfway)

    lower = edge(padded[first], -1), column.running[first]
    return lower, (edge(padded[stop + 1], 1), column.running[stop])
