"""Counts add, so a forest can take more rows, or another forest's counts, exactly."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.fitted import check_model
from jaxrfde._core.names import in_order
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.shards import on_any_mesh
from jaxrfde._data.training import MAX_COUNT, TrainingRows, check_more_rows
from jaxrfde._forest.counting import add_tables, count
from jaxrfde._forest.dense import Dense
from jaxrfde._forest.model import Forest
from jaxrfde._forest.steps import ToGrid
from jaxrfde._forest.trees import Bare, Counts, bare, with_counts

_Faults = dict[str, Array]  # by their messages
_Outcome = tuple[Forest, _Faults]


@with_standard_promotion
def update(
    forest: Forest, x: ArrayLike, *, weights: ArrayLike | None = None, reset: bool = False
) -> Forest:
    """The forest that has also counted these rows.

    Its partitions, map to the cube, resolution, depth and smoothing stay as they were fitted.

    Args:
        forest: A fitted forest. If it is deep, it needs a `capacity` to be the carry of a `scan`.
        x: `(n, d)` rows, within the forest's bounds.
        weights: `(n,)` frequencies; weight 0 pads a chunk.
        reset: Counts these rows alone, which makes a shard that can be merged; static.
    """
    check_model("forest", forest, Forest)
    if not isinstance(reset, bool):
        raise TypeError(f"reset must be True or False; got {reset!r}")
    x = in_order("x", x, forest._names)
    with checks.eagerly_unless_traced(forest):
        data = check_more_rows("x", x, weights, forest._centring, *forest._bounds)
    capacity = _capacity(forest, len(data.rows.values), reset=reset)
    updated, faults = _update(forest._anonymous(), data, capacity, reset)
    return _unless_faulty(updated, faults)._named(forest._names)


@with_standard_promotion
def merge(a: Forest, b: Forest) -> Forest:
    """The forest that has counted the rows of both. It takes the `capacity` of `a`.

    They must differ only in their counts: fit both with one key, finite bounds, a depth and a
    smoothing, or make one from the other by `update(..., reset=True)`.
    """
    check_model("a", a, Forest)
    check_model("b", b, Forest)
    for (name, ours), (_, theirs) in zip(_fixed(a), _fixed(b), strict=True):
        if ours != theirs:
            raise ValueError(f"the forests differ in {name}: {ours} and {theirs}")
    for (name, ours), (_, theirs) in zip(_fitted(a), _fitted(b), strict=True):
        if _shapes(ours) != _shapes(theirs):
            raise ValueError(_difference(name))
    if a._names and b._names and a._names != b._names:
        raise ValueError(f"the forests differ in their columns: {a._names} and {b._names}")
    merged = _merge(a._anonymous(), b._anonymous(), _capacity(a, _occupied(b)))
    return _unless_faulty(*merged)._named(a._names or b._names)


def _fixed(forest: Forest) -> Iterator[tuple[str, Any]]:
    trees = forest._trees
    yield "the shape of a row", forest._centring.row_shape
    yield "precision", trees.smoothing.dtype
    yield "n_trees", len(trees.partitions.depth)
    yield "depth or max_depth", trees.max_depth
    yield "cuts", trees.partitions.cuts
    yield "splits", trees.partitions.splits


def _fitted(forest: Forest) -> Iterator[tuple[str, Any]]:
    trees = forest._trees
    yield "their partitions, which come from the key", trees.partitions._seed
    yield "their map to the cube, which comes from bounds", (forest._centring, forest._domain)
    yield "resolution", trees.steps
    yield "depth", trees.depth
    yield "smoothing", trees.smoothing
    yield "n_trees", trees.n_trees


def _shapes(arrays: Any) -> list[tuple[int, ...]]:
    return [np.shape(leaf) for leaf in jax.tree.leaves(arrays)]


def _difference(name: str) -> str:
    return f"the forests differ in {name}; make one from the other by update(..., reset=True)"


def _occupied(forest: Forest) -> int:
    """The most cells in any tree, or under a trace, a bound on that."""
    tables = forest._trees.tables
    if checks.is_traced(tables):
        return tables.capacity
    with jax.ensure_compile_time_eval():
        return int(_most_cells(tables))


@jax.jit
def _most_cells(tables: Counts) -> Array:
    return (tables.counts > 0).sum(1).max()


def _capacity(forest: Forest, more: int, *, reset: bool = False) -> int:
    """Room for `more` cells. It grows by doubling, so a stream compiles only now and then."""
    size = forest._trees.tables.capacity
    if forest._capacity is not None or isinstance(forest._trees.tables, Dense):
        return size
    if reset:
        return more
    needed = _occupied(forest) + more
    if checks.is_traced(forest):
        return needed
    return size if needed <= size else 2 ** (needed - 1).bit_length()


@functools.partial(jax.jit, static_argnames=("capacity", "reset"))
@on_any_mesh
def _update(forest: Forest, data: TrainingRows, capacity: int, reset: bool) -> _Outcome:
    trees = forest._trees
    room = capacity if isinstance(trees.tables, Dense) else len(data.rows.values)
    new = count(trees, ToGrid(forest._domain, trees.steps), data, room, None)[0]
    parts = [new] if reset else [bare(trees.tables), new]
    return _add_parts(forest, parts, capacity, {}, data.is_valid(may_be_empty=True))


@functools.partial(jax.jit, static_argnames="capacity")
@on_any_mesh
def _merge(a: Forest, b: Forest, capacity: int) -> _Outcome:
    faults, is_named = {}, jnp.asarray(False)
    for (name, ours), (_, theirs) in zip(_fitted(a), _fitted(b), strict=True):
        pairs = zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True)
        differs = jnp.array([(one != other).any() for one, other in pairs], bool).any()
        faults[_difference(name)], is_named = differs & ~is_named, differs | is_named
    parts = [bare(a._trees.tables), bare(b._trees.tables)]
    return _add_parts(a, parts, capacity, faults, b._is_valid)


def _add_parts(
    forest: Forest, parts: list[Bare], capacity: int, faults: _Faults, is_valid: Array
) -> _Outcome:
    tables, fits = add_tables(parts, forest.max_depth, capacity)
    faults = faults | {f"a tree has more occupied cells than capacity, {capacity}": ~fits}
    if len(parts) == 2:
        dtype = tables.counts.dtype
        old, new = (part.counts[0].sum(dtype=dtype) for part in parts)
        if dtype == jnp.int32:
            faults[f"the counts would pass {MAX_COUNT}, the most they hold"] = old > MAX_COUNT - new
        else:
            is_lost = ((new > 0) & (old + new == old)) | jnp.isinf(old + new)
            faults[f"{dtype} counts this large can't register the new weights"] = is_lost
    is_valid &= forest._is_valid & ~jnp.array(list(faults.values())).any()
    trees = with_counts(forest._trees, tables)
    return dataclasses.replace(forest, _trees=trees, _is_valid=is_valid), faults


def _unless_faulty(forest: Forest, faults: _Faults) -> Forest:
    if not checks.is_traced(faults):
        for message, is_faulty in faults.items():
            if is_faulty:
                raise ValueError(message)
    return forest
