"""Rows that are spread over a mesh of devices.

The hot loops run on each device's own rows, under `shard_map`. The rest is left to the compiler's
partitioner, so explicit axes are first made automatic: gathers over them would raise.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jaxrfde._core.arrays import pick
from jaxrfde._core.checks import is_traced

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Total = Callable[[Array], Array]  # sums an array over the devices


@dataclasses.dataclass(frozen=True)
class Shards:
    """The mesh axes along which rows are divided. With none, every method is a plain call."""

    axes: tuple[str, ...] = ()
    count: int = 1

    def whole(self, arrays: T) -> T:
        """A copy on every device, so that what follows is rounded as on one."""
        return lax.with_sharding_constraint(arrays, PartitionSpec()) if self.axes else arrays

    def total(self, array: Array) -> Array:
        """Inside `reduce`, the sum over devices."""
        return lax.psum(array, self.axes) if self.axes else array

    def index(self) -> Any:
        """Inside `reduce`, which device this is."""
        return lax.axis_index(self.axes) if self.axes else np.int32(0)

    def joined(self, arrays: T) -> T:
        """Inside `reduce`, those of all the devices, end to end."""
        return lax.all_gather(arrays, self.axes, tiled=True) if self.axes else arrays

    def fetch(self, stack: Any, i: Array) -> Any:
        """Inside `reduce`, entry i of every device's stack, joined along the last axis.

        Each device may ask for another entry, but all must ask at once.
        """
        if not self.axes:
            return pick(stack, i)
        wanted = lax.all_gather(i, self.axes)
        swap = lambda a: lax.all_to_all(a[wanted], self.axes, 0, a.ndim - 1, tiled=True)[0]
        return jax.tree.map(swap, stack)

    def reduce(self, f: Callable[..., T], rows: Any, *shared: Any) -> T:
        """`f(rows, *shared)` of each device's rows, padded with zeros.

        By `total`, all must get one result. `f` may close over no arrays.
        """
        return self._on_each(f, rows, shared, PartitionSpec()) if self.axes else f(rows, *shared)

    def map(self, f: Callable[..., T], rows: Any, *shared: Any) -> T:
        """`f(rows, *shared)`, for an `f` that treats each row alone and closes over no arrays."""
        if not self.axes:
            return f(rows, *shared)
        n = len(jax.tree.leaves(rows)[0])
        return jax.tree.map(lambda a: a[:n], self._on_each(f, rows, shared, _along(self.axes)))

    def _on_each(self, f: Callable[..., T], rows: Any, shared: tuple, out: PartitionSpec) -> T:
        pad = lambda a: jnp.pad(a, [(0, -len(a) % self.count)] + [(0, 0)] * (a.ndim - 1))
        specs = _along(self.axes), *[PartitionSpec()] * len(shared)
        each = jax.shard_map(f, in_specs=specs, out_specs=out, check_vma=False)
        return each(jax.tree.map(pad, rows), *shared)


def on_local_devices(rows: T) -> T:
    """NumPy arrays, padded with zeros and divided among all of this process's devices."""
    devices = jax.local_devices()
    by_rows = NamedSharding(Mesh(np.array(devices), ("rows",)), PartitionSpec("rows"))
    pad = lambda a: np.pad(a, [(0, -len(a) % len(devices))] + [(0, 0)] * (a.ndim - 1))
    return jax.device_put(jax.tree.map(pad, rows), by_rows)


def find_shards(x: Any) -> Shards:
    """How the first axis of `x` is divided."""
    mesh = mesh_of(x)
    if mesh is None or x.ndim == 0:
        return Shards()
    sharding = jax.typeof(x).sharding if is_traced(x) else x.sharding
    first = sharding.spec[0] if isinstance(sharding, NamedSharding) and sharding.spec else None
    # A tracer doesn't say which automatic axes divide it, so all of them are used.
    axes = (first,) if isinstance(first, str) else first or (mesh.auto_axes if is_traced(x) else ())
    count = math.prod(mesh.shape[axis] for axis in axes)
    return Shards(tuple(axes), count) if len(x) and len(x) % count == 0 else Shards()


def on_any_mesh(f: F, axes: tuple[str, ...] = ()) -> F:
    """Goes under `jit`, and lets `f` take arrays on a mesh. `axes` divide the rows it returns."""

    @functools.wraps(f)
    def wrapped(*arguments: Any) -> Any:
        mesh = mesh_of(arguments)
        if mesh is None:
            return f(*arguments)
        leaves, structure = jax.tree.flatten(arguments)

        def run(arrays: dict[int, Array]) -> Any:
            result = f(*structure.unflatten(arrays.get(i, old) for i, old in enumerate(leaves)))
            return lax.with_sharding_constraint(result, _along(axes))

        arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, Array)}
        with jax.sharding.use_abstract_mesh(mesh):
            if not mesh.explicit_axes:
                return run(arrays)
            typed = _along(tuple(axis for axis in axes if axis in mesh.explicit_axes))
            return jax.sharding.auto_axes(run, out_sharding=typed)(arrays)

    return wrapped  # pyright: ignore[reportReturnType]


def _along(axes: tuple[str, ...]) -> PartitionSpec:
    return PartitionSpec(axes) if axes else PartitionSpec()


def mesh_of(arrays: Any) -> AbstractMesh | None:
    """`None` on one device, and inside the caller's own `shard_map`."""
    for leaf in jax.tree.leaves(arrays):
        if isinstance(leaf, Array):
            mesh = jax.typeof(leaf).sharding.mesh
            if not mesh.empty and not mesh.manual_axes:
                return mesh
    return None
