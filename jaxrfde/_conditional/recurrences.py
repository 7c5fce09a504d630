"""Values that recur among the rows that match in a few earlier columns, as a timetable's do.

A conditional has up to `TABLES` tables. Each gives odds to some values in each **context**, and
what it leaves goes to the next, whose context has fewer columns. The network gets the rest.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._conditional.candidates import free_level, mixed
from jaxrfde._conditional.head import TINY, Place
from jaxrfde._core.arrays import entry, numpy_of, pad_to, scramble, take
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._data.steps import Lattice

TABLES, CONTEXT = 3, 5  # for a conditional; and the most columns that one matches
CERTAIN = 2**24  # odds are whole numbers, so that their sums are exact


@saved_as("recurrences", "contexts depths starts hashes values running")
@pytree
class Recurrences:
    """All of a model's tables, end to end. Within one, entries are sorted by hash and value."""

    contexts: Array  # (members, columns, CONTEXT)
    depths: Array  # (members, columns, TABLES): how many of those each matches, the most first
    starts: Array  # (members, columns, TABLES + 1)
    hashes: Array  # of each entry's context
    values: Array
    running: Array  # the sum of the odds of the entries before, which may wrap around

    def padded(self, members: int, columns: int, entries: int) -> "Recurrences":
        by_column = (pad_to(a, members, columns) for a in (self.contexts, self.depths, self.starts))
        by_entry = (pad_to(a, entries) for a in (self.hashes, self.values, self.running))
        return Recurrences(*by_column, *by_entry)

    def only(self, members: Any) -> "Recurrences":
        names = "contexts", "depths", "starts"
        return dataclasses.replace(self, **{name: getattr(self, name)[members] for name in names})


def no_recurrences(dtype: Any) -> Recurrences:
    by_column: Any = (np.zeros((1, 1, size), np.int32) for size in (CONTEXT, TABLES, TABLES + 1))
    by_entry: Any = (np.zeros(1, kind) for kind in (np.uint32, dtype, np.uint32))
    return Recurrences(*by_column, *by_entry)


def cell_hashes(x: Any, lattice: Lattice, columns: Any) -> Any:
    """A context's hash is the sum of its cells'. NumPy and a program must agree on every bit."""
    numpy = numpy_of(x)
    x = numpy.where(lattice.step > 0, numpy.round(lattice.position(x)), x).astype(np.float32)
    bits = numpy.where(numpy.isnan(x), np.uint32(1), x.view(np.uint32) * (x != 0))
    return scramble(scramble(bits) + columns.astype(np.uint32) + np.uint32(1))


class Recalled(NamedTuple):
    """A conditional's candidates in n rows. The arrays of entries and of odds are `(TABLES, n)`."""

    tables: Recurrences
    step: Array
    first: Array
    stop: Array
    weights: Array  # of each table's odds: the share that the tables before it leave
    rest: Array

    def place(self, x: Array, free: Place) -> tuple[Place, Array]:
        """And in each table, the first entry that is not below the value."""
        x, values = lax.stop_gradient(x), self.tables.values
        cut = _search(lambda i: take(values, i) < x - self.step / 4, self.first, self.stop)
        is_hit = (cut < self.stop) & (take(values, cut) < x + self.step / 4)
        start, mass = (
            self._mass(*ends).sum(0) for ends in ((self.first, cut), (cut, cut + is_hit))
        )
        log_step = jnp.log(self.step + (self.step == 0))
        return mixed(start, mass, log_step, self.rest, free), cut

    def choose(self, level: Array, cuts: Array | None, least: Any) -> tuple[Array, Array]:
        """The candidate at this level, or NaN; and the level at which to draw from the free law.

        Between the `cuts` of a range, whose levels start at the `least`, candidates come first.
        """
        first, stop = (self.first, self.stop) if cuts is None else cuts
        masses, running = self._mass(first, jnp.maximum(first, stop)), self.tables.running
        offsets = lax.stop_gradient(level - least) - (_sums_before(masses))
        is_taken = (offsets >= 0) & (offsets < masses)
        wanted = jnp.where(is_taken, offsets / (self.weights + TINY), 0).astype(np.uint32)
        base, last = take(running, first), jnp.where(is_taken, stop - 1, first)
        found = _search(lambda i: take(running, i + 1) - base <= wanted, first, last)
        value = jnp.where(is_taken, take(self.tables.values, found), -np.inf).max(0)
        level = free_level(level, self._mass(self.first, stop).sum(0), self.rest)
        return jnp.where(is_taken.any(0), value, np.nan), level

    def _mass(self, first: Array, stop: Array) -> Array:
        odds = take(self.tables.running, stop) - take(self.tables.running, first)
        return self.weights * odds.astype(self.weights.dtype)


def recall(
    tables: Recurrences,
    place: tuple[Any, Any],
    lattices: Lattice,
    x: Array,
    ends: tuple[Array, Array],
    is_free: Any,
) -> Recalled:
    """For the conditional at this member and column, from the `(d, n)` cells before it.

    Values past the floor and the ceiling in `ends` are left out, as are all where it is not free.
    """
    (member, j), (x, ends, lattices) = place, lax.stop_gradient((x, ends, lattices))
    columns, depths, starts = entry(
        entry((tables.contexts, tables.depths, tables.starts), member), j
    )
    lattice, step = Lattice(*(take(a, columns)[:, None] for a in lattices)), take(lattices.step, j)
    cells = cell_hashes(take(x, columns), lattice, columns[:, None])
    wanted = sum(cells[k] * (depths > k)[:, None] for k in range(CONTEXT))
    limits = jnp.stack([ends[0] - step / 4, ends[1] + step / 4])[:, None]

    def is_below(i: Array) -> Array:
        hashes = take(tables.hashes, i)
        return (hashes < wanted) | ((hashes == wanted) & (take(tables.values, i) < limits))

    whole = (
        jnp.broadcast_to(a[:, None], (2, TABLES, x.shape[1])) for a in (starts[:-1], starts[1:])
    )
    first, stop = _search(is_below, *whole)
    stop = jnp.where(is_free & (stop > first), stop, first)
    odds = take(tables.running, stop) - take(tables.running, first)
    shares, left = [], jnp.ones_like(x[0])
    for taken in odds.astype(x.dtype) / CERTAIN:
        shares, left = [*shares, left], left * (1 - taken)
    return Recalled(tables, step, first, stop, jnp.stack(shares) / CERTAIN, left)


def _sums_before(masses: Array) -> Array:
    return sum(masses[k] * (np.arange(TABLES) > k)[:, None] for k in range(TABLES - 1))  # pyright: ignore[reportReturnType]


def _search(is_below: Callable[[Array], Array], first: Array, stop: Array) -> Array:
    """The first entry from `first` that is not below, or `stop`. Empty ranges take no turns."""

    def halve(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        found, jump = carry
        tried = found + jump
        is_past = (tried <= stop) & is_below(jnp.minimum(tried - 1, stop))
        return jnp.where(is_past, tried, found), jump >> 1

    widest = (stop - first).max()
    jump = jnp.where(widest > 0, 1 << (31 - lax.clz(widest)), 0).astype(np.int32)
    return lax.while_loop(lambda carry: carry[1] > 0, halve, (first, jump))[0]
