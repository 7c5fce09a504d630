"""Random binary partitions of the unit cube.

A partition stores one seed. Each node's draws come from a hash of the path that leads to it, so
a tree of any depth takes no memory. Positions are integers on a grid of 2^24 steps, which makes
the cells the same on every back end and exact in float32.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.arrays import take
from jaxrfde._core.blocks import map_rows
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.pytree import pytree, saved_as, static

Cuts = Literal["midpoint", "random"]
Splits = Literal["node", "level"]

MAX_DEPTH = 64
GRID_BITS = 24
GRID = 2**GRID_BITS
WALK_BLOCK = 2**11  # rows that descend together, a level at a time

_LEFT, _RIGHT, _SALT = np.uint32(0x85EBCA77), np.uint32(0x9E3779B1), np.uint32(0x27D4EB2F)


@saved_as("partition", "seed depth d cuts splits")
@pytree
class Partition:
    """A random binary tree over the unit cube, or a stack of them."""

    _seed: Array
    depth: Array
    d: int = static()
    cuts: Cuts = static()
    splits: Splits = static()


class Cell(NamedTuple):
    """A node of a partition for each of a batch of rows, which lie along the last axis.

    A box is kept as what cuts have added to each side. There is a slot for each column; or if a
    path is too short to cut them all, one for each level, so a step costs at most the depth.
    """

    draw: Array  # the node's random bits
    start: Array  # (slots, ...): towards the lower corner, with the number of cuts in the top byte
    margin: Array | None  # (slots, ...): above the upper corner; mid-point cuts imply it
    columns: Array | None  # (slots, ...): the column that each level cut, if slots are levels


class Cut(NamedTuple):
    """Divides [lo, hi) of a column at `at`. It leaves the cell whole if `at` is `hi`."""

    column: Array
    lo: Array
    at: Array
    hi: Array


# Given the level and the cut, whether each row goes right.
Chooser = Callable[[Array, Cut], Array]


@with_standard_promotion
def random_partition(
    key: Array, depth: int, d: int, *, cuts: Cuts = "midpoint", splits: Splits = "node"
) -> Partition:
    """Draws a partition of the unit cube in `d` dimensions into 2^depth cells.

    Args:
        key: A random key. Deeper partitions from one key refine the shallower ones.
        depth: From 0 to 64; static. A path cuts one column at most 24 times.
        d: The number of columns; static.
        cuts: "midpoint", as in the paper, or "random" for a uniform position in the cell.
        splits: "node", as in the paper, where each node draws its column, or "level", where all
            the nodes of a level share one draw.
    """
    depth = checks.static_int("depth", depth, 0, MAX_DEPTH)
    d = checks.static_int("d", d, 1, checks.MAX_COLUMNS)
    checks.check_choice("cuts", cuts, ("midpoint", "random"))
    checks.check_choice("splits", splits, ("node", "level"))
    seed = jax.random.bits(checks.check_key(key), dtype=jnp.uint32)
    return Partition(seed, jnp.asarray(depth, jnp.int32), d, cuts, splits)


@with_standard_promotion
def cell_bounds(partition: Partition, u: ArrayLike) -> tuple[Array, Array]:
    """The box `[lo, hi)` around each row of `u`, which has shape `(..., d)`.

    1.0 belongs to the last cell. A row that is not in the unit cube gets NaN.
    """
    if not isinstance(partition, Partition):
        raise TypeError(f"partition must be a Partition; got {type(partition).__name__}")
    if partition._seed.ndim:
        raise ValueError("partition is a stack of partitions: call cell_bounds under jax.vmap")
    rows = checks.real_array("u", u)
    if rows.shape[-1:] != (partition.d,):
        raise ValueError(f"u must have shape (..., {partition.d}); got shape {rows.shape}")
    if isinstance(rows, np.ndarray) and rows.dtype == np.float64:
        rows = np.floor(rows * GRID) / GRID  # the cast could round a row up into the next cell
    return _cell_bounds(partition, rows)


@jax.jit
def _cell_bounds(partition: Partition, u: Array) -> tuple[Array, Array]:
    def boxes_around(u: Array) -> tuple[Array, Array]:
        goes_right = towards(to_grid(u))

        def step(level: Array, cell: Cell) -> Cell:
            cut = next_cut(partition, cell)
            return child(partition, cell, level, cut, goes_right(level, cut))

        top = root(partition, MAX_DEPTH, u.shape[:1])
        lo, hi = corners(partition, lax.fori_loop(0, partition.depth, step, top))
        scale = jnp.where(jnp.all((u >= 0) & (u <= 1), 1, keepdims=True), 1 / GRID, jnp.nan)
        return lo.T.astype(u.dtype) * scale, hi.T.astype(u.dtype) * scale

    rows = u.astype(checks.working_dtype()).reshape(-1, partition.d)
    lo, hi = map_rows(boxes_around, rows, WALK_BLOCK)
    return lo.reshape(u.shape), hi.reshape(u.shape)


def to_grid(u: Array) -> Array:
    return jnp.clip((u * GRID).astype(jnp.int32), 0, GRID - 1)


def drawn_column(draw: Array, d: int) -> Array:
    """floor(d · draw / 2^32), using as many of the draw's top bits as a 32-bit product holds."""
    spare = max(1, (d - 1).bit_length())
    return ((draw >> spare) * np.uint32(d)) >> (32 - spare)


def child_draw(draw: Array, right: Array, splits: Splits) -> Array:
    """Each step is a bijection, so every node's draw is exactly uniform."""
    mixed = draw ^ (draw >> 15) ^ _SALT
    if splits == "level":
        return mixed * _LEFT
    # Times the side's factor, but so that neither product waits for the side to be known.
    return mixed * _LEFT + (mixed * (_RIGHT - _LEFT) & (0 - jnp.asarray(right, jnp.uint32)))


def root(partition: Partition, depth: int, batch: tuple[int, ...]) -> Cell:
    """For paths of at most `depth` levels."""
    zeros = jnp.zeros((min(partition.d, max(depth, 1)), *batch), jnp.int32)
    margin = zeros if partition.cuts == "random" else None
    columns = zeros if len(zeros) < partition.d else None
    return Cell(jnp.broadcast_to(partition._seed, batch), zeros, margin, columns)


def corners(partition: Partition, cell: Cell) -> tuple[Array, Array]:
    """The `(d, ...)` corners of the box."""

    def by_column(slots: Array) -> Array:
        if cell.columns is None:
            return slots
        place = cell.columns, *jnp.indices(slots.shape[1:], sparse=True)
        return jnp.zeros((partition.d, *slots.shape[1:]), slots.dtype).at[place].add(slots)

    return _ends(*jax.tree.map(by_column, (cell.start, cell.margin)))


def next_cut(partition: Partition, cell: Cell) -> Cut:
    column = drawn_column(cell.draw, partition.d).astype(jnp.int32)
    is_of_column = (_slot_numbers(cell) if cell.columns is None else cell.columns) == column
    # A masked sum vectorises, where a gather would not.
    read = lambda slots: jnp.where(is_of_column, slots, 0).sum(0, dtype=jnp.int32)
    start, margin = jax.tree.map(read, (cell.start, cell.margin))
    lo, hi = _ends(start, margin)
    if partition.cuts == "midpoint":
        offset = (hi - lo) >> 1
    else:
        offset = 1 + _random_below(cell.draw, hi - lo - 1)
    can_cut = (hi - lo > 1) & (start >> GRID_BITS < GRID_BITS)
    return Cut(column, lo, jnp.where(can_cut, lo + offset, hi), hi)


def child(partition: Partition, cell: Cell, level: Array, cut: Cut, right: Array) -> Cell:
    is_slot = _slot_numbers(cell) == (cut.column if cell.columns is None else level)
    to_start = jnp.where(cut.at < cut.hi, jnp.where(right, cut.at - cut.lo, 0) + GRID, 0)
    to_margin = jnp.where(right, 0, cut.hi - cut.at)
    start = cell.start + jnp.where(is_slot, to_start, 0)
    add = lambda slots, more: None if slots is None else slots + jnp.where(is_slot, more, 0)
    margin, columns = add(cell.margin, to_margin), add(cell.columns, cut.column)
    return Cell(child_draw(cell.draw, right, partition.splits), start, margin, columns)


def towards(points: Array) -> Chooser:
    """Follows `(n, d)` points of the grid."""
    row_starts = jnp.arange(len(points), dtype=jnp.int32) * points.shape[1]
    return lambda _, cut: take(points.ravel(), row_starts + cut.column) >= cut.at


def _ends(start: Array, margin: Array | None) -> tuple[Array, Array]:
    lo = start & (GRID - 1)
    return lo, lo + (GRID >> (start >> GRID_BITS)) if margin is None else GRID - margin


def _slot_numbers(cell: Cell) -> Array:
    return lax.broadcasted_iota(jnp.int32, cell.start.shape, 0)


def _random_below(draw: Array, limit: Array) -> Array:
    """floor(limit · r) for a uniform r that is independent of the column, in 12-bit pieces."""
    bits = (draw ^ (draw >> 13)) * np.uint32(0xC2B2AE3D)
    bits = ((bits ^ (bits >> 16)) * _RIGHT >> 8).astype(jnp.int32)
    (a, b), (c, e) = (bits >> 12, bits & 4095), (limit >> 12, limit & 4095)
    return a * c + ((a * e + b * c + (b * e >> 12)) >> 12)
