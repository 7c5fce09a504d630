"""The arrays of a mean of chains. Rows are centred, and any given columns come last."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains.plan import padded_columns
from jaxrfde._conditional.conditional import Conditional
from jaxrfde._conditional.doubt import Doubt
from jaxrfde._conditional.inputs import FEATURES
from jaxrfde._conditional.recurrences import Recurrences
from jaxrfde._core.arrays import numpy_of, pad_to, pick
from jaxrfde._core.checks import is_traced
from jaxrfde._core.programs import to_numpy
from jaxrfde._core.pytree import pytree, saved_as, static
from jaxrfde._core.shards import mesh_of
from jaxrfde._destructor.stack import Stack
from jaxrfde._rules.book import NO_RULES, Rules

UNSEEN_ROWS = 0.25  # what training never showed gets as much mass as this many rows


@saved_as("block", "columns heads conditionals")
@pytree
class Block:
    """Columns whose heads have one shape, stacked."""

    columns: Array
    heads: Any
    conditionals: Conditional | None = None  # (members, columns); given columns have none


@saved_as("calibration", "scores rows")
@pytree
class Calibration:
    """How odd the rows are that a member did not train on."""

    scores: Array  # quantiles, which crowd into the upper tail
    rows: Array


@saved_as("forecasts", "alone beside calibration")
@pytree
class Forecasts:
    """The modelled columns that each time forecast in a backtest, as `(times, targets)`."""

    alone: Array
    beside: Array  # the other columns
    calibration: Calibration | None = None  # for rows with a time outside its range


@saved_as(
    "members",
    "blocks orders across unseen is_valid has_gaps rules "
    "calibration doubts seed recurrences forecasts",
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
    recurrences: Recurrences | None = None  # a table's, if any earn their place
    forecasts: Forecasts | None = None  # if it is of independent rows, with times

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

    @property
    def columns(self) -> int:
        return sum(block.columns.shape[-1] for block in self.blocks)

    @functools.cached_property
    def is_concrete(self) -> bool:
        """Whether none of its arrays is traced, or on a mesh."""
        return not is_traced(self) and mesh_of(self) is None

    @functools.cached_property
    def heads(self) -> list[Any]:
        """Of concrete chains: each column's, in NumPy."""
        pairs = [to_numpy((block.columns, block.heads)) for block in self.blocks]
        found = {j: pick(heads, i) for columns, heads in pairs for i, j in enumerate(columns)}
        return [found[j] for j in sorted(found)]

    def only(self, members: Any) -> "Chains":
        """Of concrete chains with no layers across columns."""
        chains = to_numpy(self)
        kept = lambda b: dataclasses.replace(b, conditionals=pick(b.conditionals, members))
        blocks = tuple(map(kept, chains.blocks))
        orders, tables = (
            chains.orders[members],
            chains.recurrences and chains.recurrences.only(members),
        )
        return dataclasses.replace(chains, blocks=blocks, orders=orders, recurrences=tables)

    def _before_saving(self) -> "Chains":
        return dataclasses.replace(self, rules=self.rules.to_json())

    def _after_loading(self) -> "Chains":
        return dataclasses.replace(self, rules=Rules.from_json(self.rules))


def by_column(blocks: Sequence[Block], parts: Sequence[Any]) -> Any:
    """Joins pytrees whose entries follow the blocks' columns, and puts those in table order."""
    numpy = numpy_of(parts)
    order = numpy.concatenate([block.columns for block in blocks]).argsort()
    return jax.tree.map(lambda *arrays: numpy.concatenate(arrays)[order], *parts)


def with_parts(chains: Chains, parts: dict[int, dict[str, Any]]) -> Chains:
    """With these fields of each block's conditionals replaced."""
    blocks: list[Any] = list(chains.blocks)
    for b, fields in parts.items():
        conditionals = dataclasses.replace(blocks[b].conditionals, **fields)
        blocks[b] = dataclasses.replace(blocks[b], conditionals=conditionals)
    return dataclasses.replace(chains, blocks=tuple(blocks))


def features_of(heads: Sequence[Any], x: np.ndarray) -> np.ndarray:
    """In NumPy: `(d, n)` values to `(FEATURES · padded d, n)`."""
    features = [part for head, cells in zip(heads, x, strict=True) for part in head.features(cells)]
    return pad_to(np.stack(features), FEATURES * padded_columns(len(x)), constant_values=np.nan)
