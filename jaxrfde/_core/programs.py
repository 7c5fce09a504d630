"""Work that is cut into small compiled programs, with plain Python between them.

On concrete arrays on a CPU, `dispatch` runs its function as Python on NumPy arrays: each program
inside is compiled alone, and loops run in threads. So programs are shared among tables, use every
core, and can be interrupted. Anywhere else the function is traced whole, with JAX's loops.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.blocks import map_on_any_device
from jaxrfde._core.checks import is_traced
from jaxrfde._core.modes import dispatching, is_dispatching, xp
from jaxrfde._core.shards import Shards, on_any_mesh
from jaxrfde._core.threads import in_threads, on_cpu, stop_if_abandoned

T = TypeVar("T")
_SMALL = 2**19  # numbers


def _options(is_light: bool) -> dict[str, Any]:
    """The caller's threads fill the cores, and XLA's own would only wait for one another."""
    options = {"xla_cpu_multi_thread_eigen": False, "xla_backend_optimization_level": 2 - is_light}
    has_old_emitters = jax.__version_info__ < (0, 11)  # which are quicker, and vectorise less
    return options | ({"xla_cpu_use_fusion_emitters": not is_light} if has_old_emitters else {})


def dispatch(f: Callable[..., T], /, *arrays: Any, **static: Any) -> T:
    """`f(*arrays, **static)`, as small programs if that is possible, and otherwise as one."""
    if not on_cpu(arrays):
        return _whole(f, tuple(static.items()))(*arrays)
    with dispatching():
        return f(*to_numpy(arrays), **static)


@functools.lru_cache(maxsize=64)
def _whole(f: Callable[..., T], static: tuple[tuple[str, Any], ...]) -> Callable[..., T]:
    return jax.jit(on_any_mesh(lambda *arrays: f(*arrays, **dict(static))))


def to_numpy(arrays: T) -> T:
    """Random keys stay as they are."""
    is_key = lambda a: isinstance(a, Array) and not isinstance(a.dtype, np.dtype)
    return jax.tree.map(lambda a: a if is_key(a) else np.asarray(a), arrays)


def program(*static: str, is_light: bool = False) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`jax.jit` for a part of what is dispatched. Static arguments are given by keyword.

    A light one takes longer to optimise than to run on small arrays, so there it is optimised less.
    """

    def decorate(f: Callable[..., T]) -> Callable[..., T]:
        traced = dispatching(False)(f)
        inlined, full, light = (
            jax.jit(traced, static_argnames=static, compiler_options=options)
            for options in (None, _options(False), _options(True))
        )
        locks, compiled = {}, set()

        @functools.wraps(f)
        def run(*arrays: Any, **settings: Any) -> Any:
            if not is_dispatching():
                return inlined(*arrays, **settings)
            stop_if_abandoned()
            leaves = jax.tree.leaves(arrays)
            alone = light if is_light and sum(a.size for a in leaves) < _SMALL else full
            signature = *((a.shape, a.dtype) for a in leaves), *settings.values()
            if signature in compiled:
                return to_numpy(alone(*arrays, **settings))
            with locks.setdefault(signature, threading.Lock()):  # or each thread would compile it
                results = alone(*arrays, **settings)
            compiled.add(signature)
            return to_numpy(results)

        return run

    return decorate


def on_host(f: Callable[..., T], *arrays: Any) -> T:
    """`f(*arrays)` in NumPy; under a trace, through a callback.

    The results' shapes must follow from those of the arguments, since a trial on ones finds them.
    """

    def run(*arrays: Any) -> T:
        with dispatching():
            return to_numpy(f(*arrays))

    if not is_traced(arrays):
        return run(*to_numpy(arrays))
    trial = run(*jax.tree.map(lambda a: np.ones(a.shape, a.dtype), arrays))
    # As bytes, since the callback's thread knows nothing of an `enable_x64` block.
    pack = lambda tree: jax.tree.map(lambda a: a.reshape(-1).view(np.uint8), tree)
    unpack = lambda packed, like: jax.tree.map(
        lambda a, b: a.view(b.dtype).reshape(b.shape), packed, like
    )
    shapes = jax.eval_shape(lambda: arrays)
    call = lambda *packed: pack(run(*unpack(to_numpy(packed), shapes)))
    packed = pack(jax.tree.map(jnp.asarray, arrays))
    return unpack(jax.pure_callback(call, pack(trial), *packed, vmap_method="sequential"), trial)


def each(f: Callable[[Array], T], count: int, work: int, shards: Shards = Shards()) -> T:
    """The stack of `f(i)` for i below `count`, each needing about `work` numbers of scratch.

    Inside the `reduce` of `shards`, its devices divide the calls among them.
    """
    return side_by_side([(f, count)], work, shards)[0]


def side_by_side(
    jobs: list[tuple[Callable[[Array], Any], int]], work: int, shards: Shards = Shards()
) -> list[Any]:
    """`each` for several functions and their counts, which share the threads."""
    if not is_dispatching():
        return [_traced_each(f, count, work, shards) for f, count in jobs]
    # The jobs take turns, so that threads compile different programs at once.
    calls = sorted((i, k) for k, (_, count) in enumerate(jobs) for i in range(count))
    results = in_threads(lambda call: jobs[call[1]][0](np.int32(call[0])), calls)  # pyright: ignore[reportArgumentType]
    of_job = lambda k: [own for call, own in zip(calls, results, strict=True) if call[1] == k]
    return [stacked(of_job(k)) for k in range(len(jobs))]


def _traced_each(f: Callable[[Array], T], count: int, work: int, shards: Shards) -> T:
    if count == 1:
        return stacked([f(jnp.int32(0))])
    # A gradient that recomputes each call has half the kernels of one that stacks their values.
    f, size = jax.checkpoint(f, prevent_cse=False), -(-count // shards.count)  # pyright: ignore[reportPrivateImportUsage]
    indices = jnp.arange(size, dtype=np.int32)
    if not shards.axes:
        return map_on_any_device(f, indices, work)
    found = map_on_any_device(f, jnp.minimum(indices + size * shards.index(), count - 1), work)
    return jax.tree.map(lambda a: a[:count], shards.joined(found))


def repeat(goes_on: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`."""
    if not is_dispatching():
        return lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def fold(step: Callable[[Any, T], T], state: T, count: int) -> T:
    """`lax.fori_loop`."""
    if not is_dispatching():
        return lax.fori_loop(0, count, step, state)
    return functools.reduce(lambda state, i: step(np.int32(i), state), range(count), state)


def switch(index: Any, branches: list[Callable[[], T]]) -> T:
    return branches[index]() if is_dispatching() else lax.switch(index, branches)


def stacked(parts: list[T]) -> T:
    return jax.tree.map(lambda *arrays: xp.stack(arrays), *parts)
