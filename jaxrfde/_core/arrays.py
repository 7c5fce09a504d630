"""The few array idioms that every module shares."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.checks import compiles_for_cpu, is_traced

T = TypeVar("T")
Words = Array | Sequence[Array]
_FEW = 32  # entries, which are sooner all compared than searched


def numpy_of(*arrays: Any) -> Any:
    """`jax.numpy` if any of these is a JAX array, and otherwise NumPy.

    It is for the formulas that programs share with the survey and with frames, which are NumPy's.
    """
    return jnp if any(isinstance(a, Array) for a in jax.tree.leaves(arrays)) else np


def take(table: Any, index: Any, row: Any = None) -> Array:
    """`table[index]` or `table[row, index]`, known to be in range, which spares wraps and masks."""
    place = index if row is None else (row, index)
    if numpy_of(table, place) is np:
        return table[place]
    return jnp.asarray(table).at[place].get(mode="promise_in_bounds", wrap_negative_indices=False)


def pick(tree: T, *index: Any) -> T:
    return jax.tree.map(lambda a: a[index], tree)


def entry(tree: T, i: Any) -> T:
    """`pick` for one index that is known to be in range."""
    if not isinstance(i, Array):
        return pick(tree, i)
    at = lambda a: lax.dynamic_index_in_dim(a, i, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(at, tree)


def sort(x: Any) -> Any:
    """JAX's floats go as integers, which XLA sorts several times faster."""
    return from_sortable(jnp.sort(sortable(x))) if isinstance(x, Array) else np.sort(x)


def pad_to(a: Any, *sizes: int | None, **how: Any) -> Any:
    """Pads the first axes at their ends. `None` leaves an axis alone."""
    ends = [0 if size is None else size - old for size, old in zip(sizes, a.shape, strict=False)]
    if not any(ends):
        return a
    widths = [(0, end) for end in ends] + [(0, 0)] * (a.ndim - len(ends))
    if how or isinstance(a, Array):
        return numpy_of(a).pad(a, widths, **how)
    padded = np.zeros(np.add(a.shape, [end for _, end in widths]), a.dtype)  # `np.pad` is slow
    padded[tuple(map(slice, a.shape))] = a
    return padded


def clamp(x: Any, lo: Any, hi: Any) -> Any:
    """`clip`, as two choices. They ignore an end that is NaN, and compile to far less code."""
    if numpy_of(x, lo, hi) is np:
        return np.clip(x, lo, hi)
    return _clamp(x, lo, hi)


@functools.partial(jax.jit, inline=True)
def _clamp(x: Array, lo: Any, hi: Any) -> Array:
    x, lo, hi = jnp.broadcast_arrays(*(jnp.asarray(a, x.dtype) for a in (x, lo, hi)))
    x = lax.select(x < lo, lo, x)
    return lax.select(x > hi, hi, x)


def running_max(a: Any) -> Any:
    return lax.cummax(a) if isinstance(a, Array) else np.maximum.accumulate(a)


def add_at(table: Array, index: Array, values: Array) -> Array:
    """`table.at[index].add(values)` for an index known to be in range."""
    if not isinstance(table, Array):
        return (table + np.bincount(index, values, len(table))).astype(table.dtype)
    return table.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def count_below(ordered: Words, values: Words, *, or_equal: Array | bool = False) -> Array:
    """`jnp.searchsorted`, in one kernel. Lists of arrays compare as words, the first highest."""
    if numpy_of(ordered, values) is np:
        return np.searchsorted(ordered, values, "right" if or_equal else "left").astype(np.int32)  # pyright: ignore[reportReturnType]
    if not isinstance(ordered, list | tuple) and len(ordered) <= _FEW:
        few: Any = jnp.reshape(ordered, (-1, *[1] * jnp.ndim(values)))  # pyright: ignore[reportArgumentType]
        return ((few < values) | ((few == values) & or_equal)).sum(0, dtype=jnp.int32)
    if not isinstance(ordered, list | tuple):
        ordered, values = [ordered], [values]  # pyright: ignore[reportAssignmentType]

    def is_below(index: Array) -> Array:
        below = or_equal
        for word, value in zip(ordered[::-1], values[::-1], strict=True):
            probed = take(word, index)
            below = (probed < value) | ((probed == value) & below)
        return jnp.asarray(below)

    return count_while(is_below, len(ordered[0]), jnp.shape(values[0]))


def count_while(holds: Callable[[Array], Array], n: int, shape: tuple[int, ...]) -> Array:
    """A binary search: at how many of the indices below n something holds, if those come first."""
    top = 2 ** (n.bit_length() - 1)

    def halve(k: Array, count: Array) -> Array:
        step = jnp.asarray(top >> k, jnp.uint32)
        # The first jump leaves exactly top - 1 candidates, so no later probe passes the end.
        jump = jnp.where(k == 0, n - top + 1, step)
        return jnp.where(holds(count + (step - 1)), count + jump, count)

    return lax.fori_loop(0, n.bit_length(), halve, jnp.zeros(shape, jnp.uint32)).astype(jnp.int32)


def unfused(arrays: T) -> T:
    """The same arrays, written to memory, so that what made them is a kernel apart from their use.

    XLA fuses a gather into the arithmetic around it, and on processors with slow gathers the whole
    kernel then runs one row at a time. `optimization_barrier` doesn't stop that, but passing
    through a loop does, even one that never turns. An accelerator needs none of this.
    """
    if compiles_for_cpu():
        return _through_a_loop(arrays)
    return lax.platform_dependent(arrays, cpu=_through_a_loop, default=lambda same: same)


@jax.custom_jvp
def _through_a_loop(arrays: Any) -> Any:
    turn = lambda carry: (carry[0] - 1, jax.tree.map(lambda a: a * a, carry[1]))
    turns = lax.optimization_barrier(jnp.int32(0))
    return lax.while_loop(lambda carry: carry[0] > 0, turn, (turns, arrays))[1]


_through_a_loop.defjvp(lambda primals, tangents: (unfused(*primals), *tangents))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def add_up(terms: Array, axis: int = 0) -> Array:
    """Along a short axis. On a CPU, plain additions are several times faster than a reduction."""
    return functools.reduce(jnp.add, jnp.moveaxis(unfused(terms), axis, 0))


add_up.defjvp(lambda axis, terms, tangents: (add_up(*terms, axis), tangents[0].sum(axis)))


def product(a: Array | np.ndarray, b: Array) -> Array:
    """`a @ b` in full precision, which accelerators don't use by default.

    It is a kernel apart, because jaxlib 0.10.2 miscomputes a long product that it has fused with
    a sum (jax-ml/jax#39103).
    """
    return unfused(jnp.matmul(a, b, precision="highest"))


def sortable(x: Array) -> Array:
    """Integers in the order of these floats."""
    return _flip(lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}")))


def from_sortable(i: Array) -> Array:
    return lax.bitcast_convert_type(_flip(i), jnp.dtype(f"float{8 * i.dtype.itemsize}"))


def _flip(i: Array) -> Array:
    return jnp.where(i < 0, i ^ jnp.iinfo(i.dtype).max, i)


def select(condition: Array, yes: T, no: T) -> T:
    """`jnp.where` on every leaf."""
    return jax.tree.map(lambda a, b: numpy_of(condition, a, b).where(condition, a, b), yes, no)


def below_one(dtype: Any) -> float:
    """The largest number below 1."""
    return 1 - float(jnp.finfo(dtype).epsneg)


def scramble(bits: Any) -> Array:
    """A hash of each uint32."""
    for factor in (0x85EBCA77, 0xC2B2AE3D):
        bits = (bits ^ (bits >> 16)) * np.uint32(factor)
    return bits ^ (bits >> 16)


def mix(seed: Any, index: Any) -> Any:
    """A new uint32 seed for each index. Unlike a key, it takes no time to compile."""
    index = numpy_of(index).asarray(index).astype(np.uint32)
    return scramble(seed + scramble(index + np.uint32(0x9E3779B9)))


@np.errstate(over="ignore")
def seed_of(key: Array) -> Any:
    """In NumPy, unless the key is traced."""
    words = jax.random.key_data(key)
    return functools.reduce(mix, words if is_traced(words) else np.asarray(words), np.uint32(0))


def uniform(seed: Any, index: Any, dtype: Any) -> Any:
    """A number strictly between 0 and 1 for each index."""
    return ((mix(seed, index) >> 9).astype(dtype) + 0.5) / 2**23
