"""Random binary partitions of the unit cube.

A partition stores one seed. Each node's draws come from a hash of the path that leads to it, so
a tree of any depth takes no memory. Positions are integers on a grid of 2^24 steps, which makes
the cells the same on every back end and exact in float32.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrfde import _checks
from jaxrfde._pytree import add_at, pytree, static, take

Cuts = Literal["midpoint", "random"]
Splits = Literal["node", "level"]

MAX_DEPTH = 64
MAX_COLUMNS = 2**16 - 1
GRID_BITS = 24
GRID = 2**GRID_BITS

_LEFT, _RIGHT, _SALT = np.uint32(0x85EBCA77), np.uint32(0x9E3779B1), np.uint32(0x27D4EB2F)


@pytree
class Partition:
    """A random binary tree over the unit cube, or a stack of them."""

    _seed: Array
    depth: Array
    d: int = static()
    cuts: Cuts = static()
    splits: Splits = static()


class Cell(NamedTuple):
    """A node of a partition, with its box on the grid."""

    draw: Array  # the node's random bits
    start: Array  # (d,): the lower corner, with each column's number of cuts in the top byte
    stop: Array | None  # (d,): the upper corner, which mid-point cuts leave implicit


class Cut(NamedTuple):
    """Divides [lo, hi) of a column at `at`. It leaves the cell whole if `at` is `hi`."""

    column: Array
    lo: Array
    at: Array
    hi: Array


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
    depth = _checks.static_int("depth", depth, 0, MAX_DEPTH)
    d = _checks.static_int("d", d, 1, MAX_COLUMNS)
    _checks.check_choice("cuts", cuts, ("midpoint", "random"))
    _checks.check_choice("splits", splits, ("node", "level"))
    seed = jax.random.bits(_checks.check_key(key), dtype=jnp.uint32)
    return Partition(seed, jnp.asarray(depth, jnp.int32), d, cuts, splits)


def cell_bounds(partition: Partition, u: ArrayLike) -> tuple[Array, Array]:
    """The box `[lo, hi)` around each row of `u`, which has shape `(..., d)`.

    1.0 belongs to the last cell. A row that is not in the unit cube gets NaN.
    """
    if not isinstance(partition, Partition):
        raise TypeError(f"partition must be a Partition; got {type(partition).__name__}")
    if partition._seed.ndim:
        raise ValueError("partition is a stack of partitions: call cell_bounds under jax.vmap")
    rows = _checks.real_array("u", u)
    if rows.shape[-1:] != (partition.d,):
        raise ValueError(f"u must have shape (..., {partition.d}); got shape {rows.shape}")
    if isinstance(rows, np.ndarray) and rows.dtype == np.float64:
        rows = np.floor(rows * GRID) / GRID  # the cast could round a row up into the next cell
    return _cell_bounds(partition, rows)


@jax.jit
def _cell_bounds(partition: Partition, u: Array) -> tuple[Array, Array]:
    def box_around(u: Array) -> tuple[Array, Array]:
        point = to_grid(u)
        step = lambda _, cell: descend(partition, cell, point)[0]
        lo, hi = corners(lax.fori_loop(0, partition.depth, step, root(partition)))
        scale = jnp.where(jnp.all((u >= 0) & (u <= 1)), 1 / GRID, jnp.nan)
        return lo.astype(u.dtype) * scale, hi.astype(u.dtype) * scale

    return jnp.vectorize(box_around, signature="(d)->(d),(d)")(u.astype(_checks.working_dtype()))


def to_grid(u: Array) -> Array:
    return jnp.clip((u * GRID).astype(jnp.int32), 0, GRID - 1)


def drawn_column(draw: Array, d: int) -> Array:
    """floor(d · draw / 2^32), using as many of the draw's top bits as a 32-bit product holds."""
    spare = max(1, (d - 1).bit_length())
    return ((draw >> spare) * np.uint32(d)) >> (32 - spare)


def child_draw(draw: Array, right: Any, splits: Splits) -> Array:
    """Each step is a bijection, so every node's draw is exactly uniform."""
    factor = jnp.where(right, _RIGHT, _LEFT) if splits == "node" else _LEFT
    return (draw ^ (draw >> 15) ^ _SALT) * factor


def root(partition: Partition) -> Cell:
    start = jnp.zeros(partition.d, jnp.int32)
    return Cell(partition._seed, start, start + GRID if partition.cuts == "random" else None)


def corners(cell: Cell) -> tuple[Array, Array]:
    lo = cell.start & (GRID - 1)
    return lo, lo + (GRID >> (cell.start >> GRID_BITS)) if cell.stop is None else cell.stop


def next_cut(partition: Partition, cell: Cell) -> Cut:
    column = drawn_column(cell.draw, partition.d).astype(jnp.int32)
    start = take(cell.start, column)
    lo, hi = corners(Cell(cell.draw, start, None if cell.stop is None else take(cell.stop, column)))
    if partition.cuts == "midpoint":
        offset = (hi - lo) >> 1
    else:
        offset = 1 + _random_below(cell.draw, hi - lo - 1)
    can_cut = (hi - lo > 1) & (start >> GRID_BITS < GRID_BITS)
    return Cut(column, lo, jnp.where(can_cut, lo + offset, hi), hi)


def child(partition: Partition, cell: Cell, cut: Cut, right: Array) -> Cell:
    moved = jnp.where(right, cut.at - cut.lo, 0) + GRID
    start = add_at(cell.start, cut.column, jnp.where(cut.at < cut.hi, moved, 0))
    stop = cell.stop
    if stop is not None:
        stop = add_at(stop, cut.column, jnp.where(right, 0, cut.at - cut.hi))
    return Cell(child_draw(cell.draw, right, partition.splits), start, stop)


def descend(partition: Partition, cell: Cell, point: Array) -> tuple[Cell, Array]:
    """The child that holds a point of the grid, and whether it is the right one."""
    cut = next_cut(partition, cell)
    right = take(point, cut.column) >= cut.at
    return child(partition, cell, cut, right), right


def _random_below(draw: Array, limit: Array) -> Array:
    """floor(limit · r) for a uniform r that is independent of the column, in 12-bit pieces."""
    bits = (draw ^ (draw >> 13)) * np.uint32(0xC2B2AE3D)
    bits = ((bits ^ (bits >> 16)) * _RIGHT >> 8).astype(jnp.int32)
    (a, b), (c, e) = (bits >> 12, bits & 4095), (limit >> 12, limit & 4095)
    return a * c + ((a * e + b * c + (b * e >> 12)) >> 12)
