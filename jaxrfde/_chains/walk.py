"""The walk along one chain, which answers every question. It is a pure function.

At each column, a particle's cell is scored if it is known, and drawn if not. Scoring knows all the
cells, sampling none, and filling some. That is importance sampling: a particle's weight is the
probability of its known cells, so a row's mean weight is their density, and its weighted particles
follow the conditional of the very distribution that `log_prob` scores.

A row's particles start as one run of equal ones. A hidden cell gives a run evenly spaced levels,
and splits it where the values differ. A known cell is scored once for each run.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._chains.cells import Cells, Outcome, Particles, visit
from jaxrfde._chains.packing import Packed
from jaxrfde._conditional.inputs import FEATURES
from jaxrfde._core.arrays import clamp, count_below, entry, mix, take, unfused, uniform

_UNEVEN = 2.0  # particles for each effective one, from which a row's are resampled
_KEPT = Outcome._fields.index("log_weight")


class Route(NamedTuple):
    """What to walk. One program serves them all, though a Python value spares it some work."""

    member: Any
    turn: Any  # in [0, 1), by which its levels are shifted, so that the members' interleave
    rows: Any  # of the cells; any others are padding
    columns: Any
    particles: Any = 1  # for each row
    resamples: Any = False  # if so, weights stay more even, but particles may share some cells
    completes: Any = True  # or else it stops once the weights are settled
    steers: Any = False  # hidden cells, so that they keep the formulas whose results are known


class Trail(NamedTuple):
    """What a walk leaves. The first axis is that of the particles."""

    cells: Array  # (n, columns, fields)
    sums: Array  # (n, fields)

    @property
    def outcome(self) -> Outcome:
        """Its first fields are `(n, columns)`, and the others `(n,)`."""
        return Outcome(*(a[..., k] for a in self for k in range(a.shape[-1])))


class _State(NamedTuple):
    features: Array  # (n, columns, FEATURES)
    trail: Trail
    is_first: Array  # of its run


def walk(chains: Packed, cells: Cells, route: Route, *, size: int, tile: int | None) -> Trail:
    """Of `size` particles, with each row's side by side.

    Those that need work at a column are gathered, `tile` at a time. With no tile all are worked on
    at once, which suits an accelerator, and has a reverse-mode gradient.
    """
    order, positions = entry((chains.orders, chains.positions), route.member)
    k, dtype, slots = route.particles, cells.x.dtype, jnp.arange(size, dtype=np.int32)
    rows, places = lax.div(slots, jnp.int32(k)), lax.rem(slots, jnp.int32(k))  # within its row
    rows, places, is_used = unfused((jnp.minimum(rows, route.rows - 1), places, rows < route.rows))

    def step(position: Array, state: _State) -> _State:
        j, is_hidden, levels = entry(order, position), jnp.zeros(size, bool), None
        if cells.is_hidden is not None:
            is_hidden, seeds = take(cells.is_hidden, j, rows) & is_used, take(cells.seeds, rows)
            if route.resamples is not False:
                shifts = uniform(seeds, ~(route.member * chains.targets + j), dtype)
                state = _resample(state, places, k, shifts, is_hidden & route.resamples)
            levels = _levels(state.is_first, places, route, mix(seeds, j), dtype)
        conditional = chains.conditional(route.member, j)

        def at_cell(rows: Array, features: Array, levels: Array | None) -> Array:
            particles = Particles(route.member, rows, features.reshape(len(rows), -1).T, levels)
            is_before = positions < position
            found = visit(chains, conditional, cells, is_before, j, particles, route.steers)
            return jnp.concatenate([chains.heads.features(j, found.value), jnp.stack(found)]).T

        arguments = rows, state.features, levels
        if tile is None:
            found = jax.checkpoint(at_cell, prevent_cse=False)(*arguments)  # pyright: ignore[reportPrivateImportUsage]
        else:
            is_scored = state.is_first & is_used & ~is_hidden
            found = _in_tiles(at_cell, arguments, is_hidden, is_scored, tile)
        features, kept, added = jnp.split(found, [FEATURES, FEATURES + _KEPT], 1)
        trail = Trail(_written(state.trail.cells, j, kept), state.trail.sums + added)
        value = jnp.where(jnp.isnan(kept[:, 0]), np.inf, kept[:, 0])
        is_first = state.is_first | (value != jnp.append(value[:1], value[:-1]))
        return _State(_written(state.features, j, features), trail, is_first)

    shapes = (size, len(order), _KEPT), (size, len(Outcome._fields) - _KEPT)
    blank = Trail(*(jnp.zeros(shape, dtype) for shape in shapes))
    first = _State(jnp.full((size, len(order), FEATURES), np.nan, dtype), blank, places == 0)
    trail = lax.fori_loop(0, _length(cells, route, order), step, first).trail
    return trail._replace(sums=_without_faults(chains, cells, rows, trail.sums))


def _written(whole: Array, j: Array, part: Array) -> Array:
    return lax.dynamic_update_index_in_dim(whole, part, j, 1, allow_negative_indices=False)


def _length(cells: Cells, route: Route, order: Array) -> Any:
    if route.completes is True or cells.is_hidden is None:
        return route.columns
    is_padding = (jnp.arange(len(cells.x)) >= route.rows)[:, None]
    is_free = ((cells.is_hidden & cells.allows_gap) | is_padding).all(0)[order]
    lengths = jnp.arange(1, len(order) + 1, dtype=np.int32)
    return jnp.where((lengths <= route.columns) & (route.completes | ~is_free), lengths, 0).max()


def _in_tiles(
    f: Callable[..., Array], arguments: Any, is_hidden: Array, is_scored: Array, tile: int
) -> Array:
    """`f(*arguments)` of the hidden particles and the scored ones. Any other copies its run's."""
    n, counts = len(is_hidden), jnp.cumsum(jnp.concatenate([is_hidden, is_scored]), dtype=np.int32)

    def add_tile(t: Array, found: Array) -> Array:
        wanted = jnp.minimum(t * tile + jnp.arange(1, tile + 1, dtype=np.int32), counts[-1])
        slots = lax.rem(count_below(counts, wanted), jnp.int32(n))
        part = f(*jax.tree.map(lambda a: take(a, slots), arguments))
        return lax.dynamic_update_slice_in_dim(found, part, t * tile, 0)

    found = jnp.zeros((-(-n // tile) * tile, FEATURES + len(Outcome._fields)), arguments[1].dtype)
    found = lax.fori_loop(0, lax.div(counts[-1] + (tile - 1), jnp.int32(tile)), add_tile, found)
    return take(found, jnp.where(is_hidden, counts[:n], counts[n:]) - 1)


def _along_rows(combine: Callable[..., Array], values: Array, places: Array, k: Any) -> Array:
    """The running result of `combine` over each row's k particles, along the last axis."""
    n = values.shape[-1]

    def double(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        reach, values = carry
        twice = jnp.concatenate([values, values], -1)
        before = lax.dynamic_slice_in_dim(twice, n - reach, n, -1, allow_negative_indices=False)
        return 2 * reach, jnp.where(places >= reach, combine(before, values), values)

    return lax.while_loop(lambda carry: carry[0] < k, double, (jnp.int32(1), values))[1]


def _levels(is_first: Array, places: Array, route: Route, seeds: Array, dtype: Any) -> Array:
    """Evenly spaced within each run."""
    k, left = route.particles, route.particles - 1 - places
    is_last = (left == 0) | jnp.append(is_first[1:], True)
    both = jnp.stack([places, left[::-1]])
    ends = _along_rows(jnp.maximum, jnp.stack([is_first, is_last[::-1]]) * both, both, k)
    first, stop = ends[0], k - ends[1, ::-1]
    shifts = uniform(seeds, first, dtype) + route.turn
    shifts -= jnp.floor(shifts)
    levels = ((places - first).astype(dtype) + shifts) / (stop - first).astype(dtype)
    return clamp(levels, 1e-7, 1 - 1e-7)


def _resample(state: _State, places: Array, k: Any, shifts: Array, is_hidden: Array) -> _State:
    """Before a cell is drawn, heavy particles take light ones' places, where weights are uneven."""
    slots = jnp.arange(len(shifts), dtype=np.int32)
    first, log_weights = slots - places, state.trail.sums[:, 0]
    k_as_float = jnp.asarray(k, shifts.dtype)
    of_row = lambda running: take(running, jnp.minimum(first + k - 1, len(slots) - 1))
    top = of_row(_along_rows(jnp.maximum, log_weights, places, k))
    weights = jnp.exp(log_weights - top)
    running = _along_rows(jnp.add, jnp.stack([weights, weights**2]), places, k)
    total, squares = map(of_row, running)
    is_uneven = is_hidden & (k_as_float * squares > _UNEVEN * total**2)

    def replace(_: Array, state: _State) -> _State:
        ends = jnp.minimum(running[0] / total * k_as_float + shifts, k_as_float).astype(np.int32)
        ends = jnp.where(is_uneven, first + ends, slots + 1)
        sources = count_below(ends, slots, or_equal=True)
        runs = take(first + _along_rows(jnp.maximum, state.is_first * places, places, k), sources)
        features, (cells, sums) = jax.tree.map(lambda a: take(a, sources), state[:2])
        even = jnp.where(is_uneven, top + jnp.log(total / k_as_float), log_weights)
        is_first = runs != jnp.append(-1, runs[:-1])
        return _State(features, Trail(cells, sums.at[:, 0].set(even)), is_first)

    # A loop of no turns leaves the state where it is, which `cond` would copy.
    return lax.fori_loop(0, is_uneven.any().astype(np.int32), replace, state)


def _without_faults(chains: Packed, cells: Cells, rows: Array, sums: Array) -> Array:
    """An infinite cell has no density. A bad model, given value or NaN gives no answer at all."""
    x = cells.x if cells.is_hidden is None else jnp.where(cells.is_hidden, 0, cells.x)
    is_given = jnp.arange(x.shape[1]) >= chains.targets
    is_bad = ((jnp.isinf(x) & is_given) | (jnp.isnan(x) & ~chains.has_gaps)).any(1)
    is_infinite = take(jnp.isinf(x).any(1), rows)[:, None]
    sums = jnp.where(is_infinite, np.array([-np.inf, 0, -np.inf]), sums)
    is_bad = take(is_bad, rows)[:, None] | ~chains.is_valid
    return jnp.where(is_bad, np.array([-np.inf, 0, np.nan]), sums).astype(x.dtype)
