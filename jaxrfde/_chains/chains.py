"""The arrays of a mean of chains. Rows are centred, and any given columns come last."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._chains.plan import padded_columns
from jaxrfde._chains.ruled import ruled_law
from jaxrfde._conditional.conditional import Conditional
from jaxrfde._conditional.doubt import Doubt
from jaxrfde._conditional.inputs import FEATURES
from jaxrfde._conditional.stages import BLOCK
from jaxrfde._core.arrays import pick, put
from jaxrfde._core.batches import power_of_two
from jaxrfde._core.blocks import map_rows
from jaxrfde._core.modes import is_dispatching, xp
from jaxrfde._core.programs import dispatch, each, switch
from jaxrfde._core.pytree import pytree, saved_as, static
from jaxrfde._core.threads import in_threads, is_eager, on_cpu
from jaxrfde._destructor.stack import Stack
from jaxrfde._rules.book import NO_RULES, Rules

T = TypeVar("T")
UNSEEN_ROWS = 0.25  # what training never showed gets as much mass as this many rows


@saved_as("block", columns="columns", heads="heads", conditionals="conditionals")
@pytree
class Block:
    """Columns whose heads have one shape, stacked."""

    columns: Array
    heads: Any
    conditionals: Conditional | None = None  # (members, columns); given columns have none


@saved_as("calibration", scores="scores", rows="rows")
@pytree
class Calibration:
    """How odd the rows are that a member did not train on."""

    scores: Array  # quantiles, which crowd into the upper tail
    rows: Array


@saved_as(
    "members",
    blocks="blocks",
    orders="orders",
    across="across",
    unseen="unseen",
    is_valid="is_valid",
    has_gaps="has_gaps",
    rules="rules",
    calibration="calibration",
    doubts="doubts",
    seed="seed",
)
@pytree
class Chains:
    blocks: tuple[Block, ...]
    orders: Array  # (members, targets)
    across: Stack | None  # each member's boosted layers across columns, if all are continuous
    unseen: Array  # the mass that each column keeps for what training never showed
    is_valid: Array  # false after bad input that was traced, and so could not raise
    has_gaps: bool = static()  # whether NaN is a gap, or a fault
    rules: Rules = static(default=NO_RULES)
    calibration: Calibration | None = None  # a table's
    doubts: Doubt | None = None  # of each modelled column, if there may be gaps to fill
    seed: Array | None = None  # of the folds, so that a later fit can hold out the same rows

    @property
    def observations(self) -> Array:
        """How many it surveyed."""
        return UNSEEN_ROWS / self.unseen / self.targets - 1

    @property
    def members(self) -> int:
        return self.orders.shape[-2]

    @property
    def targets(self) -> int:
        """How many columns are modelled."""
        return self.orders.shape[-1]

    @property
    def modelled(self) -> list[Any]:
        return [block for block in self.blocks if block.conditionals is not None]

    def by_column(self, f: Callable[[Block, Array], T], work: int) -> T:
        """The stack of `f(block, place)` for the modelled columns, in the table's order."""
        parts = [each(functools.partial(f, own), len(own.columns), work) for own in self.modelled]
        return jax.tree.map(lambda *own: xp.concatenate(own)[self._slots], *parts)

    def with_law(self, member: Array, j: Array, f: Callable[[Callable[[Array], Any]], T]) -> T:
        """`f(law)`, where `law(features)` is that of a member's column j."""
        sizes = [len(block.columns) for block in self.modelled]
        which = xp.asarray(np.repeat(np.arange(len(sizes)), sizes))[slot := self._slots[j]]
        i = xp.asarray(np.concatenate([np.arange(size) for size in sizes]))[slot]

        in_block = lambda block: f(functools.partial(ruled_law, self, block, member, i))
        return switch(which, [functools.partial(in_block, block) for block in self.modelled])

    def only(self, members: Any) -> "Chains":
        """Of a model with no layers across columns."""
        blocks = [
            dataclasses.replace(b, conditionals=pick(b.conditionals, members)) for b in self.blocks
        ]
        return dataclasses.replace(self, blocks=tuple(blocks), orders=self.orders[members])

    def head(self, j: int) -> Any:
        """Of concrete chains, in NumPy."""
        block = next(block for block in self.blocks if j in np.asarray(block.columns))
        i = np.asarray(block.columns).tolist().index(j)
        return jax.tree.map(lambda a: np.asarray(a)[i], block.heads)

    def can_answer(self, rows: Array, known: Any) -> Array:
        """Whether the model is valid, no given value is infinite, and a known NaN is a gap."""
        is_finite = ~xp.isinf(rows[:, self.targets :]).any(1)
        has_nan = xp.isnan(rows[:, self.targets :]).any(1)
        has_nan |= (xp.isnan(rows[:, : self.targets]) & known).any(1)
        return self.is_valid & is_finite & (self.has_gaps | ~has_nan)

    def _before_saving(self) -> "Chains":
        return dataclasses.replace(self, rules=self.rules.to_json())

    def _after_loading(self) -> "Chains":
        return dataclasses.replace(self, rules=Rules.from_json(self.rules))

    @property
    def _slots(self) -> Array:
        return xp.argsort(xp.concatenate([block.columns for block in self.modelled]))


def features_of(blocks: Sequence[Block], x: Any) -> Any:
    """`(d, n)` values to `(FEATURES · padded d, n)`."""
    features = xp.full((padded_columns(len(x)), FEATURES, x.shape[1]), np.nan, x.dtype)
    for block in blocks:
        one = lambda i, block=block: xp.stack(pick(block.heads, i).features(x[block.columns[i]]))
        features = put(features, block.columns, each(one, len(block.columns), x.shape[1]))
    return features.reshape(-1, x.shape[1])


def on_rows(
    f: Callable[..., T], chains: Chains, rows: Any, *shared: Any, size: int = 2**15, **static: Any
) -> T:
    """`f(chains, rows, *shared, **static)` for any number of rows, about `size` at a time."""
    n, arrays = len(jax.tree.leaves(rows)[0]), (chains, rows, shared)
    if not n or (is_eager(arrays) and not on_cpu(arrays)):  # an accelerator compiles each shape
        more = power_of_two(n) - n
        rows = jax.tree.map(lambda a: jnp.pad(a, [(0, more)] + [(0, 0)] * (a.ndim - 1)), rows)
    size = max(1, size // min(-(-chains.targets // 64), 2**15 // BLOCK))
    results = dispatch(_in_chunks, chains, rows, shared, f=f, size=size, static=(*static.items(),))
    return jax.tree.map(lambda a: a[:n], results)


def _in_chunks(
    chains: Chains, rows: Any, shared: tuple, *, f: Any, size: int, static: tuple
) -> Any:
    answer = lambda chunk: f(chains, chunk, *shared, **dict(static))
    if not is_dispatching():
        return map_rows(answer, rows, size)
    starts = range(0, len(jax.tree.leaves(rows)[0]), size)
    parts = in_threads(lambda start: answer(pick(rows, slice(start, start + size))), starts)
    return jax.tree.map(lambda *own: np.concatenate(own), *parts)
