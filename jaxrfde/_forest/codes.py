"""The code of the cell that holds each row: its path from the root, one bit a level.

A code is one or two uint32 words, the root's bit first and left-aligned, so that sorted codes list
the leaves from left to right. This is the hot loop of fitting and of scoring. Where it can be, it
is unrolled with neither branches nor gathers, so XLA fuses a whole descent into one vector kernel.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import unfused
from jaxrfde._core.blocks import ALIGNMENT, map_rows
from jaxrfde._forest import partition as cells
from jaxrfde._forest.partition import GRID_BITS, WALK_BLOCK, Cell, Chooser, Partition

Codes = tuple[Array, ...]  # the words, each with an entry for every row

# Given the column that a level draws and those drawn before it, the bit of each row's code.
_Reader = Callable[[Array, list[Array]], Array]
# XLA keeps only a kernel's last 2,000 operations in one function. The levels before them become
# functions that compute their inputs afresh, so time grows exponentially with their number.
# This many operations leave out no more than the first two levels.
_LONGEST_KERNEL = 2048
_MOST_PAIRED = 4  # words of a row, past which two rows would not fit in the registers


def n_words(depth: int) -> int:
    return 1 if depth <= 32 else 2


def bit_at(codes: Codes, level: Array | int) -> Array:
    """Whether each code goes right at a level."""
    word = codes[0] if len(codes) == 1 else jnp.where(level < 32, codes[0], codes[1])
    return (word << jnp.asarray(level & 31, jnp.uint32)) >> 31 == 1


def along(codes: Codes) -> Chooser:
    return lambda level, _: bit_at(codes, level)


def first_below(codes: Codes, level: Array | int) -> Codes:
    """The least codes that share these ones' nodes at a level."""
    return tuple(word & ~_bits_from(level - 32 * i) for i, word in enumerate(codes))


def last_below(codes: Codes, level: Array | int) -> Codes:
    return tuple(word | _bits_from(level - 32 * i) for i, word in enumerate(codes))


def shared_levels(a: Codes, b: Codes) -> Array:
    """How many of their first bits are the same."""
    same = [lax.clz(one ^ other).astype(jnp.int32) for one, other in zip(a, b, strict=True)]
    return same[0] if len(a) == 1 else same[0] + jnp.where(same[0] == 32, same[1], 0)


def _bits_from(level: Array | int) -> Array:
    return np.uint32(2**32 - 1) >> jnp.clip(level, 0, 32).astype(jnp.uint32)


def pack(partition: Partition, points: Array, depth: int) -> Array:
    """Lays out `(n, d)` points of the grid for `cell_codes`, once for all trees."""
    if not _is_unrolled(partition, depth):
        return points
    aligned = (points.astype(jnp.uint32) << (32 - GRID_BITS)).T
    if partition.splits == "level":
        return aligned
    # Plane k holds the k-th bit of each of up to 32 columns, and planes fill the words in order.
    groups, width, words = _plane_layout(partition.d, depth)
    aligned = jnp.pad(aligned, ((0, groups * width - partition.d), (0, 0)))
    aligned = unfused(aligned).reshape(groups, 1, width, len(points))
    first_planes = jnp.arange(words, dtype=jnp.uint32)[:, None, None] * (32 // width)
    slots = range(min(32 // width, GRID_BITS))
    spread = sum((aligned << (first_planes + i)) >> 31 << (i * width) for i in slots)
    return (spread << jnp.arange(width, dtype=jnp.uint32)[:, None]).sum(2, dtype=jnp.uint32)


def cell_codes(partition: Partition, packed: Array, depth: int) -> Codes:
    """Each row's code in one tree."""
    if not _is_unrolled(partition, depth):
        return map_rows(lambda points: _looped(partition, points, depth), packed, WALK_BLOCK)
    if partition.splits == "level":
        return unfused((_unrolled(partition, _column_reader(packed), depth)[0] << (32 - depth),))
    descend = lambda rows: _unrolled(partition, _plane_reader(rows, partition.d, depth), depth)[0]
    if depth > 16 or packed.shape[-1] % ALIGNMENT or packed[..., 0].size > _MOST_PAIRED:
        return unfused((descend(packed) << (32 - depth),))
    # A level waits for the one above, so two halves of the rows take turns, and share a word.
    first, second = map(descend, jnp.split(packed, 2, -1))
    both = unfused(first << (32 - depth) | second << (16 - depth))
    return unfused((jnp.concatenate([both >> 16 << 16, both << 16]),))


def halvings(partition: Partition, codes: Codes, start: Array, stop: Array, depth: int) -> Array:
    """How many of the mid-point cuts at levels `start` to `stop` - 1 divide their cell.

    A path's 25th cut of one column doesn't. `depth` is at most 32.
    """
    if not may_idle(partition, depth):
        return stop - start
    columns = _unrolled(partition, lambda _, done: codes[0] >> (31 - len(done)) & 1, depth)[1]
    count = stop - start
    for k in range(GRID_BITS, depth):
        is_idle = _times_drawn(columns[k], columns[:k]) >= GRID_BITS
        count -= is_idle & (start <= k) & (k < stop)
    return unfused(count)


def may_idle(partition: Partition, depth: int) -> bool:
    """Whether a path may draw a column 25 times. In 32 draws among 6, the odds are under 1e-12."""
    return depth > (GRID_BITS if partition.d < 6 else 32)


def _is_unrolled(partition: Partition, depth: int) -> bool:
    if partition.cuts != "midpoint" or not 0 < depth <= 32:
        return False
    return partition.splits == "level" or _kernel_length(partition.d, depth) <= _LONGEST_KERNEL


def _kernel_length(d: int, depth: int) -> int:
    """About how many operations a descent with `_plane_reader` takes."""
    groups, width, words = _plane_layout(d, depth)
    # A word is refilled only while a later level can still reach it.
    refills = sum(min(left, words) for left in range(-(-depth // (32 // width))))
    hashing, loading, reading = 14 * depth, 2 * words + 3, 4 * depth
    return hashing + groups * (loading + reading + 3 * refills)


def _plane_layout(d: int, depth: int) -> tuple[int, int, int]:
    """The number of groups of columns, the columns in each, and the words that hold its planes."""
    width = min(d, 32)
    return -(-d // width), width, -(-min(depth, GRID_BITS) // (32 // width))


def _unrolled(partition: Partition, read: _Reader, depth: int) -> tuple[Array, list[Array]]:
    """Each row's code, right-aligned, and the column drawn at each level."""
    draw, code, columns = partition._seed, jnp.uint32(0), []
    for _ in range(depth):
        column = cells.drawn_column(draw, partition.d)
        bit = read(column, columns)
        code, draw = code + code + bit, cells.child_draw(draw, bit, partition.splits)
        columns.append(column)
    return code, columns


def _plane_reader(packed: Array, d: int, depth: int) -> _Reader:
    """Reads each column's bits from the first word, in which they form a ring of a few planes.

    No ring can run out in fewer levels than it has planes, so only that often are the bits that
    were read replaced from the next word.
    """
    groups, width = [list(words) for words in packed], _plane_layout(d, depth)[1]
    planes = 32 // width
    every_plane = np.uint32(sum(1 << (plane * width) for plane in range(planes)))
    up_next, spent = jnp.uint32(2**width - 1), [jnp.uint32(0)] * len(groups)

    def read(column: Array, earlier: list[Array]) -> Array:
        nonlocal up_next
        found, count = jnp.uint32(0), len(earlier) + 1
        for i, words in enumerate(groups):
            place = every_plane << (column - 32 * i)  # nothing, in another group
            place = up_next & place if planes > 1 else place
            found, spent[i] = found | (words[0] & place), spent[i] | place
            if planes > 1:  # and then there is one group
                wrapped = place >> (width * (planes - 1)) if count >= planes else 0
                up_next ^= place ^ (place << width | wrapped)
            if count % planes == 0:
                following = zip(words, [*words[1:], 0], strict=True)
                words[:], spent[i] = [a ^ ((a ^ b) & spent[i]) for a, b in following], jnp.uint32(0)
        return (found != 0).astype(jnp.uint32)

    return read


def _column_reader(columns: Array) -> _Reader:
    """All rows cut the same column at a level, so only the columns that are cut get read."""

    def read(column: Array, earlier: list[Array]) -> Array:
        values = lax.dynamic_index_in_dim(columns, column, keepdims=False)
        return (values << _times_drawn(column, earlier)) >> 31

    return read


def _times_drawn(column: Array, earlier: list[Array]) -> Array:
    return sum(((column == other).astype(jnp.uint32) for other in earlier), jnp.uint32(0))


def _looped(partition: Partition, points: Array, depth: int) -> Codes:
    goes_right = cells.towards(points)

    def step(level: Array, carry: tuple[Cell, Array]) -> tuple[Cell, Array]:
        cut = unfused(cells.next_cut(partition, carry[0]))
        right = unfused(goes_right(level, cut))
        return cells.child(partition, carry[0], level, cut, right), 2 * carry[1] + right

    cell, words = cells.root(partition, depth, points.shape[:1]), []
    for first in range(0, 32 * n_words(depth), 32):
        stop = min(depth, first + 32)
        cell, word = lax.fori_loop(first, stop, step, (cell, jnp.zeros_like(cell.draw)))
        words.append(word << (first + 32 - stop))
    return tuple(words)
