"""Frozen dataclasses that are pytrees, and the few array idioms that every module shares."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")


def static(**options: Any) -> Any:
    """Marks a field that fixes shapes or code paths, and so is never traced."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def take(table: Array, index: Array, row: Array | None = None) -> Array:
    """`table[index]` or `table[row, index]`, known to be in range, which spares wraps and masks."""
    place = index if row is None else (row, index)
    return table.at[place].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(table: Array, index: Array, values: Array) -> Array:
    """`table.at[index].add(values)` for an index known to be in range."""
    return table.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def select(condition: Array, yes: T, no: T) -> T:
    """`jnp.where` on every leaf."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def below_one(dtype: Any) -> float:
    """The largest number below 1."""
    return 1 - float(jnp.finfo(dtype).epsneg)
