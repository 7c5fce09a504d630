"""A table's heads, stacked by shape, so that a program can take any column by its number."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._chains.chains import Block, by_column
from jaxrfde._chains.plan import padded_columns
from jaxrfde._conditional.axis import Axis, axes_of
from jaxrfde._conditional.head import Head
from jaxrfde._conditional.scales import Clock
from jaxrfde._core.arrays import entry, numpy_of, pad_to
from jaxrfde._core.batches import power_of_two
from jaxrfde._core.pytree import pytree, static

T = TypeVar("T")


@pytree
class Heads:
    """The arrays have an entry for each column, and are padded so that tables share programs."""

    stacks: tuple[Any, ...]  # one for each shape of head; those of modelled columns come first
    shapes: Array  # the index of its stack
    places: Array  # within that
    clocks: Clock | None  # the first is a plain number's, which keeps true time
    clock_rows: Array
    axes: Axis
    modelled_shapes: int = static()

    def of(self, shape: int, j: Any) -> Head:
        head = entry(self.stacks[shape], entry(self.places, j))
        if not head.is_number or (clocks := self.clocks) is None:
            return head
        row = entry(self.clock_rows, j)
        start, tick = entry((clocks.start, clocks.tick), row)
        clock = dataclasses.replace(clocks, start=start, tick=tick, row=row)
        return dataclasses.replace(head, clock=clock)

    @property
    def most_labels(self) -> int:
        """That a modelled column has room for."""
        return max(1, *(_shape(heads)[0] for heads in self.stacks[: self.modelled_shapes])) - 1

    def shape_of(self, block: Block) -> int:
        return list(map(_shape, self.stacks)).index(_shape(block.heads))

    def switch(self, j: Array, f: Callable[[Any], T], *, is_modelled: bool = False) -> T:
        """`f(head)` for column j."""
        call = lambda shape: f(self.of(shape, j))
        count = self.modelled_shapes if is_modelled else len(self.stacks)
        return lax.switch(entry(self.shapes, j), [functools.partial(call, k) for k in range(count)])

    def features(self, j: Array, x: Array, *, pulls_in: bool = False) -> Array:
        """`(FEATURES, n)`, of these cells of column j, whose extremes it may pull in first."""
        cells = lambda head: head.pull_in(x) if pulls_in and head.is_number else x
        return self.switch(j, lambda head: jnp.stack(head.features(cells(head))))

    def all_features(self, x: Array, *, pulls_in: bool = False) -> Array:
        """`(d, n)` cells to `(FEATURES · d, n)`."""
        of_column = lambda pair: self.features(*pair, pulls_in=pulls_in)
        return lax.map(of_column, (jnp.arange(len(x), dtype=np.int32), x)).reshape(-1, x.shape[1])


def stack_heads(blocks: Sequence[Block], modelled: Sequence[Block]) -> Heads:
    numpy, first = numpy_of(blocks), sorted({_shape(block.heads) for block in modelled})
    shapes = first + sorted({_shape(block.heads) for block in blocks} - set(first))
    blocks = sorted(blocks, key=lambda block: shapes.index(_shape(block.heads)))
    size = padded_columns(sum(len(block.columns) for block in blocks))
    join = lambda *parts: pad_to(numpy.concatenate(parts), size)
    padded = lambda parts: jax.tree.map(lambda a: pad_to(a, size), by_column(blocks, parts))
    indices = lambda parts: padded([numpy.asarray(np.concatenate(parts), np.int32)])

    groups = [[b.heads for b in blocks if _shape(b.heads) == shape] for shape in shapes]
    bare = lambda head: dataclasses.replace(head, clock=None) if head.is_number else head
    counts = [sum(len(heads.prior) for heads in group) for group in groups]
    clocks = [getattr(block.heads, "clock", None) for block in blocks]
    is_time = np.repeat([clock is not None for clock in clocks], [len(b.columns) for b in blocks])
    return Heads(
        stacks=tuple(jax.tree.map(join, *map(bare, group)) for group in groups),
        shapes=indices([np.full(count, k) for k, count in enumerate(counts)]),
        places=indices(list(map(np.arange, counts))),
        clocks=_stack_clocks(list(filter(None, clocks))) if is_time.any() else None,
        clock_rows=indices([is_time * is_time.cumsum()]),
        axes=padded([axes_of(block.heads) for block in blocks]),
        modelled_shapes=len(first),
    )


def _shape(heads: Any) -> tuple[int, int]:
    """Numbers and times are one shape, and labels have one for each size."""
    if heads.is_number:
        return 0, 0
    return heads.prior.shape[-1], 0 if heads.buckets is None else heads.buckets.codes.shape[-1]


def _stack_clocks(stacks: list[Clock]) -> Clock:
    numpy, ones = numpy_of(stacks), np.ones((1, stacks[0].paces.shape[1]), stacks[0].paces.dtype)
    true_time: Any = 0 * ones[:, 0], ones[:, 0], ones, 0 * ones
    size = power_of_two(1 + sum(len(stack.start) for stack in stacks), 2)
    join = lambda *parts: pad_to(numpy.concatenate(parts), size)
    return jax.tree.map(join, Clock(*true_time), *stacks)
