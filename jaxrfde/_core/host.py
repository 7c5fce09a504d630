"""Runs NumPy code on arrays that may be traced."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrfde._core.checks import is_traced
from jaxrfde._core.programs import to_numpy

T = TypeVar("T")
# A callback's argument of 100 kB or more is copied by a pool of threads. On one core, that pool's
# only thread is the one that waits for the callback.
_PIECE = 100_000  # bytes


def on_host(f: Callable[..., T], *arrays: Any) -> T:
    """`f(*arrays)` in NumPy: at once if they are concrete, and otherwise through a callback.

    The results' shapes must follow from those of the arguments, since a trial on ones finds them.
    """

    @np.errstate(all="ignore")
    def run(*arrays: Any) -> T:
        return to_numpy(f(*arrays))

    if not is_traced(arrays):
        return run(*to_numpy(arrays))
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, arrays))
    types = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
    trial = run(*structure.unflatten(np.ones(like.shape, like.dtype) for like in types))
    # As bytes, since the callback's thread knows nothing of an `enable_x64` block.
    as_bytes = lambda a: a.reshape(-1).view(np.uint8)
    from_bytes = lambda a, like: a.view(like.dtype).reshape(like.shape)
    cut = lambda a: jnp.split(a, [*range(_PIECE, len(a), _PIECE)])

    def call(pieces: list[list[Any]]) -> Any:
        whole = map(from_bytes, map(np.concatenate, to_numpy(pieces)), types)
        return jax.tree.map(as_bytes, run(*structure.unflatten(whole)))

    pieces, shapes = [cut(as_bytes(leaf)) for leaf in leaves], jax.tree.map(as_bytes, trial)
    results = jax.pure_callback(call, shapes, pieces, vmap_method="sequential")
    return jax.tree.map(from_bytes, results, trial)
