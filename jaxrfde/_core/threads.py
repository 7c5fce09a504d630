"""Runs compiled programs side by side, since XLA gives a loop of small kernels one CPU core."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxrfde._core.checks import compiles_for_cpu, is_traced
from jaxrfde._core.progress import counting, listening
from jaxrfde._core.shards import mesh_of

T = TypeVar("T")

# A `with` block sets these for its own thread alone, so workers must be told.
_SETTINGS: list[Any] = [
    jax.debug_infs,
    jax.debug_nans,
    jax.default_device,
    jax.default_matmul_precision,
    jax.enable_x64,
    jax.numpy_dtype_promotion,
    jax.numpy_rank_promotion,
    jax.threefry_partitionable,
]
_abandoned: ContextVar[tuple[threading.Event, ...]] = ContextVar("abandoned", default=())
_share_of_cores: ContextVar[int | None] = ContextVar("cores", default=None)
_probe = jax.jit(lambda: jnp.zeros(()))
_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    """Those that this process may use. Joblib, like most schedulers, sets `OMP_NUM_THREADS`."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count(), _quota(_CGROUP)]
    with contextlib.suppress(ValueError):
        limits.append(max(int(os.environ.get("OMP_NUM_THREADS", "")), 0))
    return min(filter(None, limits), default=1)


@functools.cache
def _quota(cgroup: Path) -> int | None:
    """A container's limit, in either version of Linux's control groups. None is "max" or -1."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = (int(n) for name in names for n in (cgroup / name).read_text().split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


def free_cores() -> int:
    """Those that are left to this thread, for a loop of its own."""
    return 1 if jax.config.jax_disable_jit else _share_of_cores.get() or cores()  # pyright: ignore[reportAttributeAccessIssue]


def is_under_jit() -> bool:
    return is_traced(_probe())


def is_eager(*arrays: Any) -> bool:
    """Whether these are concrete, on no mesh, and used outside any `jit`."""
    if is_traced(arrays) or mesh_of(arrays) or not jax.sharding.get_abstract_mesh().empty:
        return False
    return not is_under_jit()


def on_cpu(*arrays: Any) -> bool:
    """Whether a program called on these would run now, on a CPU."""
    if not (compiles_for_cpu() and is_eager(arrays)):
        return False
    held = (leaf for leaf in jax.tree.leaves(arrays) if isinstance(leaf, jax.Array))
    return all(device.platform == "cpu" for a in held for device in a.devices())


def in_threads(f: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`[f(item) for item in items]`. After an error or Ctrl-C, no more work is started."""
    if len(items) <= 1:
        return list(map(f, items))
    available = free_cores()
    if available == 1:
        with counting(items, len(items)) as counted:
            return list(map(f, counted))
    settings = [(setting, setting.value) for setting in _SETTINGS]
    events, context = (*_abandoned.get(), threading.Event()), copy_context()

    def work(item: Any) -> T:
        _abandoned.set(events)
        _share_of_cores.set(-(-available // len(items)))  # for any loop inside
        stop_if_abandoned()
        with contextlib.ExitStack() as stack:
            stack.enter_context(listening(None))
            for setting, value in settings:
                stack.enter_context(setting(value))
            return jax.block_until_ready(f(item))

    with ThreadPoolExecutor(min(available, len(items))) as pool:
        try:
            futures = [pool.submit(context.copy().run, work, item) for item in items]
            with counting(futures, len(items)) as counted:
                return [future.result() for future in counted]
        finally:
            events[-1].set()


def stop_if_abandoned() -> None:
    """Ends a worker whose result nobody awaits any more."""
    if any(event.is_set() for event in _abandoned.get()):
        raise CancelledError
