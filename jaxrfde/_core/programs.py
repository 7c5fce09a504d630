"""Work that is cut into small compiled programs, with Python between them.

On concrete arrays on a CPU, `dispatch` runs its function as plain Python: each program inside is
compiled alone, loops run in threads, and NumPy pads and slices between them. So programs are shared
among tables, use every core, and can be interrupted. Anywhere else the same function is traced
whole, and its loops become JAX's.
"""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.blocks import map_stack
from jaxrfde._core.checks import is_traced
from jaxrfde._core.shards import on_any_mesh
from jaxrfde._core.threads import in_threads, on_cpu, stop_if_abandoned

T = TypeVar("T")

# At level 0 a program compiles five times as fast, and runs several times as slowly.
_QUICK: dict[str, Any] = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)

_is_dispatching = contextvars.ContextVar("is_dispatching", default=False)


def is_dispatching() -> bool:
    return _is_dispatching.get()


@contextlib.contextmanager
def dispatching(value: bool = True) -> Iterator[None]:
    token = _is_dispatching.set(value)
    try:
        yield
    finally:
        _is_dispatching.reset(token)


def dispatch(f: Callable[..., T], /, *arrays: Any, **static: Any) -> T:
    """`f(*arrays, **static)`, as small programs if that is possible, and otherwise as one."""
    if not on_cpu(arrays):
        return _whole(f, tuple(static.items()))(*arrays)
    with dispatching():
        return f(*arrays, **static)


@functools.lru_cache(maxsize=64)
def _whole(f: Callable[..., T], static: tuple[tuple[str, Any], ...]) -> Callable[..., T]:
    return jax.jit(on_any_mesh(lambda *arrays: f(*arrays, **dict(static))))


def program(
    *static: str, light_below: float = 0, level: int = 0
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`jax.jit` for a part of what is dispatched. Static arguments are given by keyword.

    With fewer than `light_below` numbers as input, it is optimised only to `level`, which
    suits a program that takes longer to compile than to run.
    """

    def decorate(f: Callable[..., T]) -> Callable[..., T]:
        @functools.wraps(f)
        def traced(*arrays: Any, **settings: Any) -> Any:
            with dispatching(False):
                return f(*arrays, **settings)

        full = jax.jit(traced, static_argnames=static)
        options = _QUICK | {"xla_backend_optimization_level": level}
        light = jax.jit(traced, static_argnames=static, compiler_options=options)
        locks: dict[Any, threading.Lock] = {}
        compiled = set()

        @functools.wraps(f)
        def run(*arrays: Any, **settings: Any) -> Any:
            if not is_dispatching():
                return full(*arrays, **settings)
            stop_if_abandoned()
            leaves = jax.tree.leaves(arrays)
            chosen = light if light_below and sum(map(np.size, leaves)) < light_below else full
            signature = *((a.shape, a.dtype) for a in leaves), *settings.values()
            if signature in compiled:
                return chosen(*arrays, **settings)
            with locks.setdefault(signature, threading.Lock()):  # or each thread would compile it
                result = chosen(*arrays, **settings)
            compiled.add(signature)
            return result

        return run

    return decorate


def array_module() -> Any:
    """For work between programs. While dispatching, JAX would compile it for every shape."""
    return np if is_dispatching() else jnp


def between_programs(arrays: T) -> T:
    """The arrays, as `array_module` wants them."""
    return jax.tree.map(array_module().asarray, arrays)


def to_device(arrays: T) -> T:
    """Once, and not at each call of a program. JAX 0.10 can't `vmap` a put of several arrays."""
    return arrays if is_traced(arrays) else jax.device_put(arrays)


def pad_to(a: Any, *sizes: int | None, **how: Any) -> Any:
    """Pads the first axes at their ends. `None` leaves an axis alone."""
    numpy = array_module()
    ends = [0 if size is None else size - old for size, old in zip(sizes, a.shape, strict=False)]
    if not any(ends):
        return numpy.asarray(a)
    widths = [(0, end) for end in ends] + [(0, 0)] * (a.ndim - len(ends))
    return numpy.pad(numpy.asarray(a), widths, **how)


def stacked(parts: list[T]) -> T:
    return jax.tree.map(lambda *arrays: array_module().stack(arrays), *parts)


def each(f: Callable[[Array], T], count: int, work: int) -> T:
    """The stack of `f(i)` for i below `count`, each needing about `work` numbers of scratch."""
    indices = np.arange(count, dtype=np.int32)
    if is_dispatching():
        return stacked(in_threads(f, list(indices)))
    return map_stack(f, jnp.asarray(indices), work)


def repeat(goes_on: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`. `goes_on` should only read the state, or it would be a program too."""
    if not is_dispatching():
        return lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def in_turn(f: Callable[[Array], T], count: int) -> T:
    """`each`, for work that is too small to be worth a thread."""
    indices = np.arange(count, dtype=np.int32)
    return stacked([f(i) for i in indices]) if is_dispatching() else lax.map(f, indices)  # pyright: ignore[reportArgumentType]


def fold(step: Callable[[Any, T], T], state: T, count: int) -> T:
    """`lax.fori_loop`."""
    if not is_dispatching():
        return lax.fori_loop(0, count, step, state)
    return functools.reduce(lambda state, i: step(i, state), range(count), state)


def switch(index: Any, branches: list[Callable[[], T]]) -> T:
    return branches[index]() if is_dispatching() else lax.switch(index, branches)


def put(array: Any, index: Any, values: Any) -> Any:
    """`array.at[index].set(values)`. While dispatching, it changes the array."""
    if not is_dispatching():
        return array.at[index].set(values)
    array[index] = values
    return array
