"""The compiled steps of a conditional. Every question calls the same few, at one block size."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxrfde._core.arrays import put, select
from jaxrfde._core.modes import is_dispatching
from jaxrfde._core.programs import program

T = TypeVar("T")
BLOCK = 2048  # rows


def stage(f: Callable[[Any, Any], T]) -> Callable[[Any, Any], T]:
    """Makes `f(shared, rows)` serve any number of rows, which lie along each array's last axis."""
    compiled = program()(f)

    @functools.wraps(f)
    def run(shared: Any, rows: Any) -> T:
        if not is_dispatching():
            return compiled(shared, rows)
        n = max(a.shape[-1] for a in jax.tree.leaves(rows))
        shared = jax.device_put(shared) if n > BLOCK else shared  # once, and not for each block
        block = lambda start: jax.tree.map(lambda a: _block_at(a, start, n), rows)
        parts = [compiled(shared, block(start)) for start in range(0, n, BLOCK)]
        join = lambda *own: (np.concatenate(own, -1) if own[1:] else own[0])[..., :n]
        return jax.tree.map(join, *parts)

    return run


def _block_at(a: np.ndarray, start: int, n: int) -> np.ndarray:
    if start + BLOCK <= n:
        return np.ascontiguousarray(a[..., start : start + BLOCK])
    block = np.zeros((*a.shape[:-1], BLOCK), a.dtype)
    block[..., : n - start] = a[..., start:]
    return block


def where_needed(is_needed: Any, f: Callable[[Any], T], rows: Any, otherwise: T) -> T:
    """`f(rows)` in the marked rows. Between programs, `f` is spared the others."""
    if not is_dispatching():
        return select(is_needed, f(rows), otherwise)
    if is_needed.all():
        return f(rows)
    if not len(at := np.flatnonzero(is_needed)):
        return otherwise

    def merge(new: np.ndarray, old: np.ndarray) -> np.ndarray:
        merged = old.copy()
        merged[..., at] = new
        return merged

    return jax.tree.map(merge, f(jax.tree.map(lambda a: a.take(at, -1), rows)), otherwise)


def reorder(rows: T, sources: Any) -> T:
    """Each row takes its source's entries. Between programs, the arrays change in place."""
    if not is_dispatching():
        return jax.tree.map(lambda a: a[..., sources], rows)
    at = np.flatnonzero(sources != np.arange(len(sources)))
    return jax.tree.map(lambda a: put(a, (..., at), a.take(sources[at], -1)), rows)
