"""The two modes in which the same code runs: NumPy between small programs, or traced whole."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

_is_dispatching = contextvars.ContextVar("is_dispatching", default=False)


def is_dispatching() -> bool:
    return _is_dispatching.get()


@contextlib.contextmanager
def dispatching(value: bool = True) -> Iterator[None]:
    """While it holds, `xp` is NumPy, which is then as silent about NaN and overflow as JAX is."""
    token = _is_dispatching.set(value)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _is_dispatching.reset(token)


class _ArrayModule:
    def __getattr__(self, name: str) -> Any:
        return getattr(np if _is_dispatching.get() else jnp, name)


# NumPy between programs, where JAX would compile each operation; `jax.numpy` anywhere else.
xp: Any = _ArrayModule()
