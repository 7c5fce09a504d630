"""The code of the cell that holds each row: its path from the root, one bit a level.

A code is `(words, n)` uint32, the root's bit first and left-aligned, so that sorted codes list the
leaves from left to right. This is the hot loop of fitting and of scoring. Where it can be, it is
unrolled with neither branches nor gathers, so XLA fuses a whole descent into one vector kernel.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._blocks import map_rows, rows_per_block
from jaxrfde._partition import GRID_BITS, Cell, Partition, child_draw, descend, drawn_column, root

# Words of bit planes; or the columns, for level splits; or else the points themselves.
Packed = list[Array] | Array
_Reader = Callable[[Array, list[Array]], Array]


def n_words(depth: int) -> int:
    return 1 if depth <= 32 else 2


def bit_at(code: Array | list[Array], level: Array) -> Array:
    """Whether a `(words,)` code goes right at a level."""
    word = code[0] if len(code) == 1 else jnp.where(level < 32, code[0], code[1])
    return (word << (level & 31).astype(jnp.uint32)) >> 31 == 1


def prefix_mask(length: Array | int, words: int) -> Array:
    """`(words, ...)` masks that keep a code's first `length` bits."""
    kept = jnp.stack([jnp.clip(jnp.asarray(length) - 32 * i, 0, 32) for i in range(words)])
    return ~(np.uint32(2**32 - 1) >> kept.astype(jnp.uint32))


def is_unrolled(partition: Partition, depth: int) -> bool:
    is_narrow = partition.d <= 32 or partition.splits == "level"
    return partition.cuts == "midpoint" and 0 < depth <= 32 and is_narrow


def pack(partition: Partition, points: Array, depth: int) -> Packed:
    """Lays out `(n, d)` points of the grid for `cell_codes`, once for all trees."""
    if not is_unrolled(partition, depth):
        return points
    aligned = points.astype(jnp.uint32) << (32 - GRID_BITS)
    if partition.splits == "level":
        return aligned.T
    d, planes = partition.d, min(depth, GRID_BITS)
    words = -(-planes // (32 // d))

    # Plane k holds the k-th bit of each column. Planes are dealt to the words in turn, so the
    # plane that follows any other has the same place in the next word.
    def word(first: int) -> Array:
        dealt = enumerate(range(first, planes, words))
        spread = sum(
            ((aligned << plane) >> 31 << (slot * d) for slot, plane in dealt), jnp.uint32(0)
        )
        return (spread << jnp.arange(d, dtype=jnp.uint32)).sum(1, dtype=jnp.uint32)

    return [word(first) for first in range(words)]


def cell_codes(partition: Partition, packed: Packed, depth: int) -> Array:
    """`(words, n)` codes in one tree."""
    if is_unrolled(partition, depth):
        return (_unrolled(partition, packed, depth)[0] << (32 - depth))[None]
    each_row = jax.vmap(lambda point: _looped(partition, point, depth))
    return map_rows(each_row, packed, rows_per_block(4 * partition.d)).T


def halvings(partition: Partition, packed: Packed, depth: int) -> Array:
    """How many of the cuts on each row's path took effect, for an unrolled descent."""
    columns = _unrolled(partition, packed, depth)[1]
    idle = [_times_drawn(columns[k], columns[:k]) >= GRID_BITS for k in range(GRID_BITS, depth)]
    return depth - sum((level.astype(jnp.int32) for level in idle), jnp.int32(0))


def _unrolled(partition: Partition, packed: Packed, depth: int) -> tuple[Array, list[Array]]:
    """Each row's code, right-aligned, and the column drawn at each level."""
    by_planes = isinstance(packed, list)
    next_bit = _plane_reader(packed, partition.d) if by_planes else _column_reader(packed)
    draw, code, columns = partition._seed, jnp.uint32(0), []
    for _ in range(depth):
        column = drawn_column(draw, partition.d)
        bit = next_bit(column, columns)
        code, draw = code + code + bit, child_draw(draw, bit == 1, partition.splits)
        columns.append(column)
    return code, columns


def _plane_reader(packed: list[Array], d: int) -> _Reader:
    """Pops a column's next bit from the first plane, and moves its other bits up a plane."""
    words = list(packed)
    every_plane = np.uint32(sum(1 << (slot * d) for slot in range(32 // d)))

    def next_bit(column: Array, _: list[Array]) -> Array:
        bit, mask = (words[0] >> column) & 1, every_plane << column
        following = [*words[1:], words[0] >> d]
        words[:] = [a ^ ((a ^ b) & mask) for a, b in zip(words, following, strict=True)]
        return bit

    return next_bit


def _column_reader(columns: Array) -> _Reader:
    """All rows cut the same column at a level, so only the columns that are cut get read."""

    def next_bit(column: Array, earlier: list[Array]) -> Array:
        values = lax.dynamic_index_in_dim(columns, column, keepdims=False)
        return (values << _times_drawn(column, earlier)) >> 31

    return next_bit


def _times_drawn(column: Array, earlier: list[Array]) -> Array:
    return sum(((column == other).astype(jnp.uint32) for other in earlier), jnp.uint32(0))


def _looped(partition: Partition, point: Array, depth: int) -> Array:
    def step(_: Array, carry: tuple[Cell, Array]) -> tuple[Cell, Array]:
        cell, right = descend(partition, carry[0], point)
        return cell, 2 * carry[1] + right.astype(jnp.uint32)

    cell, words = root(partition), []
    for first in range(0, 32 * n_words(depth), 32):
        levels = min(32, depth - first)
        cell, word = lax.fori_loop(0, levels, step, (cell, jnp.uint32(0)))
        words.append(word << (32 - levels))
    return jnp.stack(words)
