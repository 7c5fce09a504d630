"""Checks of arguments. A concrete mistake raises; a traced one can only be flagged, to give NaN."""

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

AnyArray = Array | np.ndarray
MAX_COLUMNS = 2**16 - 1


def compiles_for_cpu() -> bool:
    """Whether that is the default device, which `jax.default_device` may have changed."""
    device = jax.default_device.value
    return (getattr(device, "platform", device) or jax.default_backend()) == "cpu"


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))  # pyright: ignore[reportAttributeAccessIssue]


def working_dtype() -> np.dtype:
    return jnp.result_type(float)


def check_key(key: Any) -> Array:
    """The key as a typed key, so that either style of key gives the same compiled program."""
    if isinstance(key, AnyArray):
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.shape == ():
            return key  # pyright: ignore[reportReturnType]
        if key.dtype == np.uint32 and key.ndim == 1:
            return jax.random.wrap_key_data(jnp.asarray(key))
    got = f"{key.dtype} of shape {key.shape}" if isinstance(key, AnyArray) else type(key).__name__
    raise TypeError(f"key must be one JAX random key, such as jax.random.key(0); got {got}")


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}; got {value!r}")


def static_int(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    if is_traced(value):
        raise TypeError(f"{name} fixes a shape, so it must be a Python integer, not traced")
    if isinstance(value, bool) or np.ndim(value) or np.asarray(value).dtype.kind not in "iu":
        raise TypeError(f"{name} must be an integer; got {value!r}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be between {least} and {most}; got {value}")
    return operator.index(value)


def traceable_int(name: str, value: Any, least: int, most: int) -> AnyArray:
    """An int32 scalar. If it is traced, the caller must flag a value out of range."""
    if not is_traced(value):
        return np.asarray(static_int(name, value, least, most), np.int32)
    if value.shape or not jnp.issubdtype(value.dtype, jnp.integer):
        raise TypeError(f"{name} must be an integer; got {value.dtype} of shape {value.shape}")
    return value.astype(jnp.int32)


def traceable_float(name: str, value: Any, rule: str, holds: Callable[[Any], Any]) -> AnyArray:
    """A scalar for which `holds` is true. A traced value for which it is false becomes NaN."""
    value = real_array(name, value)
    if value.shape:
        raise ValueError(f"{name} must be one number; got shape {value.shape}. Use vmap for a grid")
    if is_traced(value):
        return jnp.where(holds(value), value.astype(working_dtype()), jnp.nan)
    value = np.asarray(value, working_dtype())
    if not holds(value):
        raise ValueError(f"{name} must be {rule}; got {value}")
    return value


def non_negative(name: str, value: Any) -> AnyArray:
    return traceable_float(name, value, "finite and at least 0", lambda v: (v >= 0) & (v < np.inf))


def positive(name: str, value: Any) -> AnyArray:
    return traceable_float(name, value, "finite and above 0", lambda v: (v > 0) & (v < np.inf))


def share(name: str, value: Any) -> AnyArray:
    return traceable_float(name, value, "in (0, 1]", lambda v: (v > 0) & (v <= 1))


def positive_array(name: str, value: Any, ndim: int) -> Array:
    value = real_array(name, value)
    if value.ndim != ndim or value.size == 0:
        raise ValueError(f"{name} must be {ndim}-D and not empty; got shape {value.shape}")
    with eagerly_unless_traced(value):
        value = jnp.asarray(value, working_dtype())
        holds = ((value > 0) & (value < np.inf)).all()
        return require(holds, value, f"{name} must be finite and above 0")


def require(holds: Array, value: Array, message: str) -> Array:
    """`value` if `holds`; otherwise an error, or under a trace, NaN."""
    if is_traced(holds):
        return jnp.where(holds, value, jnp.nan)
    if not holds:
        raise ValueError(message)
    return value


def eagerly_unless_traced(values: Any) -> contextlib.AbstractContextManager[Any]:
    """Lets a check of concrete values raise, even inside the caller's `jit`."""
    return contextlib.nullcontext() if is_traced(values) else jax.ensure_compile_time_eval()


def real_array(name: str, value: Any) -> AnyArray:
    """An array of real numbers. What is not yet in JAX stays in NumPy, with all its digits."""
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    if not isinstance(value, Array):
        try:
            traced = isinstance(value, list | tuple) and is_traced(value)
            value = jnp.asarray(value) if traced else np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    is_number = lambda cell: isinstance(cell, int | float | np.bool_)
    if value.dtype == object and all(map(is_number, np.ravel(value))):
        value = value.astype(float)  # a DataFrame that mixes booleans and numbers
    if not any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool)):
        problem = f"{name} must hold real numbers; got dtype {value.dtype}"
        advice = ". For a table with text, dates or gaps, use jaxrfde.tables.fit"
        raise TypeError(problem + advice if value.ndim == 2 else problem)
    return value


def per_column(name: str, value: Any, d: int) -> AnyArray:
    """A scalar or `(d,)` argument as `(d,)`, in float64 unless it is traced."""
    value = real_array(name, value)
    if value.shape not in ((), (d,)):
        raise ValueError(f"{name} must be a scalar or have shape ({d},); got shape {value.shape}")
    if is_traced(value):
        return jnp.broadcast_to(value.astype(working_dtype()), (d,))
    return np.broadcast_to(np.asarray(value, float), (d,))
