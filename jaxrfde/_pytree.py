"""Frozen dataclasses that are pytrees, and the few array idioms that every module shares."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array, lax

T = TypeVar("T")

# Saved models name their classes and fields, so renaming either needs a new format version.
CLASSES: dict[str, type] = {}


def static(**options: Any) -> Any:
    """Marks a field that fixes shapes or code paths, and so is never traced."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    CLASSES[cls.__name__] = cls
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def take(table: Array, index: Array, row: Array | None = None) -> Array:
    """`table[index]` or `table[row, index]`, known to be in range, which spares wraps and masks."""
    place = index if row is None else (row, index)
    return table.at[place].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(table: Array, index: Array, values: Array) -> Array:
    """`table.at[index].add(values)` for an index known to be in range."""
    return table.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def count_below(ordered: Array, values: Array, *, or_equal: bool = False) -> Array:
    """`jnp.searchsorted`, compiled to a third as many kernels."""
    n = len(ordered)

    def halve(k: Array, count: Array) -> Array:
        more = jnp.minimum(count + (2 ** (n.bit_length() - 1) >> k), n).astype(jnp.int32)
        last = take(ordered, more - 1)
        return jnp.where(last <= values if or_equal else last < values, more, count)

    return lax.fori_loop(0, n.bit_length(), halve, jnp.zeros_like(values, jnp.int32))


def sortable(x: Array) -> Array:
    """Integers in the order of these floats, which XLA sorts several times faster."""
    return _flip(lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}")))


def from_sortable(i: Array) -> Array:
    return lax.bitcast_convert_type(_flip(i), jnp.dtype(f"float{8 * i.dtype.itemsize}"))


def _flip(i: Array) -> Array:
    return jnp.where(i < 0, i ^ jnp.iinfo(i.dtype).max, i)


def select(condition: Array, yes: T, no: T) -> T:
    """`jnp.where` on every leaf."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def below_one(dtype: Any) -> float:
    """The largest number below 1."""
    return 1 - float(jnp.finfo(dtype).epsneg)
