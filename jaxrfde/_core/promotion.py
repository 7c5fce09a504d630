"""Lets the library run in a program that has made JAX's promotion rules strict."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

F = TypeVar("F", bound=Callable[..., Any])


def with_standard_promotion(f: F) -> F:
    """For every public function; and for derivative rules, which JAX traces later."""

    @functools.wraps(f)
    def wrapped(*arguments: Any, **settings: Any) -> Any:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return f(*arguments, **settings)

    return wrapped  # pyright: ignore[reportReturnType]
