"""Pure programs, and the driver that runs many calls of them.

On concrete arrays on a CPU, the driver loops over the calls in threads. So programs are shared
among tables, use every core, and can be interrupted. Anywhere else it maps them, in one program.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._core.blocks import map_on_any_device
from jaxrfde._core.checks import compiles_for_cpu, is_traced
from jaxrfde._core.shards import Shards, on_any_mesh
from jaxrfde._core.threads import in_threads, is_under_jit, on_cpu, stop_if_abandoned

T = TypeVar("T")
SMALL = 2**19  # numbers, for `light_below`


def _options(is_light: bool) -> dict[str, Any]:
    """For a CPU. The caller's threads fill its cores, so XLA is to divide no kernel among more."""
    options = {"xla_cpu_multi_thread_eigen": False, "xla_cpu_prefer_vector_width": 512}
    options |= {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    options |= {"xla_backend_optimization_level": 2 - is_light}

    has_old_emitters = jax.__version_info__ < (0, 11)  # which are quicker, and vectorise less
    return options | ({"xla_cpu_use_fusion_emitters": not is_light} if has_old_emitters else {})


def program(*static: str, light_below: float = 0) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`jax.jit`, which gives NumPy arrays unless it is traced. Static arguments go by keyword.

    If its arguments hold fewer than `light_below` numbers, it would take longer to optimise than to
    run, so it is optimised less.
    """

    def decorate(f: Callable[..., T]) -> Callable[..., T]:
        inlined, locks, compiled = jax.jit(f, static_argnames=static), {}, set()

        @functools.cache
        def for_cpu(is_light: bool) -> Callable[..., T]:
            return jax.jit(f, static_argnames=static, compiler_options=_options(is_light))

        @functools.wraps(f)
        def run(*arrays: Any, **settings: Any) -> T:
            leaves = jax.tree.leaves(arrays)
            if is_under_jit() or is_traced(leaves):
                return inlined(*arrays, **settings)
            stop_if_abandoned()
            shapes = [leaf.shape for leaf in leaves]
            is_light = sum(map(math.prod, shapes)) < light_below
            call = for_cpu(is_light) if compiles_for_cpu() else inlined
            signature = *shapes, *settings.values()
            if signature in compiled:
                return to_numpy(call(*arrays, **settings))
            with locks.setdefault(signature, threading.Lock()):  # or each thread would compile it
                results = call(*arrays, **settings)
            compiled.add(signature)
            return to_numpy(results)

        return run

    return decorate


def to_numpy(arrays: T) -> T:
    """Random keys stay as they are."""
    is_key = lambda a: isinstance(a, Array) and not isinstance(a.dtype, np.dtype)
    return jax.tree.map(lambda a: a if is_key(a) else np.asarray(a), arrays)


def drive(f: Callable[..., T], /, *arrays: Any, **static: Any) -> T:
    """`f(*arrays, **static)`, for an `f` that only passes arrays among programs and `each`."""
    if not on_cpu(arrays):
        return as_one_program(f, *arrays, **static)
    with np.errstate(all="ignore"):
        return f(*to_numpy(arrays), **static)


def as_one_program(f: Callable[..., T], /, *arrays: Any, **static: Any) -> T:
    return _jit(f, tuple(static.items()))(*arrays)


@functools.lru_cache(maxsize=64)
def _jit(f: Callable[..., T], static: tuple[tuple[str, Any], ...]) -> Callable[..., T]:
    return jax.jit(on_any_mesh(lambda *arrays: f(*arrays, **dict(static))))


def each(f: Callable[[Array], T], count: int, work: int, shards: Shards = Shards()) -> T:
    """The stack of `f(i)` for i below `count`, each needing about `work` numbers of scratch.

    Inside the `reduce` of `shards`, its devices divide the calls among them.
    """
    return side_by_side([(f, count)], work, shards)[0]


def side_by_side(
    jobs: list[tuple[Callable[[Any], T], int]], work: int, shards: Shards = Shards()
) -> list[T]:
    """`each` for several functions and their counts, which share the threads."""
    if is_under_jit():
        return [_map(f, count, work, shards) for f, count in jobs]
    # The jobs take turns, so that threads compile different programs at once.
    calls = sorted((i, job) for job, (_, count) in enumerate(jobs) for i in range(count))
    results = in_threads(lambda call: jobs[call[1]][0](np.int32(call[0])), calls)
    pairs = list(zip(calls, results, strict=True))
    return [stacked([one for call, one in pairs if call[1] == job]) for job in range(len(jobs))]


def _map(f: Callable[[Array], T], count: int, work: int, shards: Shards) -> T:
    size = -(-count // shards.count)
    indices = jnp.arange(size, dtype=np.int32)
    if not shards.axes:
        return map_on_any_device(f, indices, work)
    found = map_on_any_device(f, jnp.minimum(indices + size * shards.index(), count - 1), work)
    return jax.tree.map(lambda a: a[:count], shards.joined(found))


def joined(parts: list[T], axis: int = 0) -> T:
    """Of pytrees of NumPy arrays."""
    return jax.tree.map(lambda *a: np.concatenate(a, axis), *parts) if parts[1:] else parts[0]


def stacked(parts: list[T]) -> T:
    """Of pytrees of NumPy arrays."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *parts)
