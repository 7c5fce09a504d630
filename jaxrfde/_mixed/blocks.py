"""A table's heads and conditionals, stacked by shape, and the traits that the heads give."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns.conditional import Conditional
from jaxrfde._columns.head import Head
from jaxrfde._columns.inputs import TRAITS
from jaxrfde._columns.lesson import LIGHT
from jaxrfde._core.programs import array_module, between_programs, in_turn, program, put
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._fit.plan import padded_columns


@saved_as("block", columns="columns", heads="heads", conditionals="conditionals", fillers="fillers")
@pytree
class Block:
    """Columns whose heads have one shape."""

    columns: Array
    heads: Any
    conditionals: Conditional | None = None  # (members, columns); given columns have none
    fillers: Conditional | None = None  # of each column given any others


def pick(tree: Any, *index: Any) -> Any:
    return jax.tree.map(lambda a: a[index], tree)


def modelled(blocks: Sequence[Block]) -> list[Block]:
    return [block for block in blocks if block.conditionals is not None]


def fillers_of(block: Block) -> Conditional:
    """A lone modelled column needs none but its own conditional."""
    return pick(block.conditionals, 0) if block.fillers is None else block.fillers


def locate(blocks: Sequence[Block], j: int) -> tuple[Block, int]:
    """Column j's block, in NumPy, and its place there. The blocks must be concrete."""
    block = next(block for block in blocks if j in np.asarray(block.columns))
    return jax.tree.map(np.asarray, block), np.asarray(block.columns).tolist().index(j)


def head_of(blocks: Sequence[Block], j: int) -> Any:
    block, i = locate([Block(block.columns, block.heads) for block in blocks], j)
    return pick(block.heads, i)


def read(blocks: Sequence[Block], x: Any, is_hidden: Any = None) -> Any:
    """`(d, n)` values to `(TRAITS · padded d, n)` traits. The mask is of the first columns."""
    numpy = array_module()
    traits = numpy.full((padded_columns(len(x)), TRAITS, x.shape[1]), np.nan, x.dtype)
    for columns, heads in between_programs([(block.columns, block.heads) for block in blocks]):
        describe = lambda i, columns=columns, heads=heads: _traits(pick(heads, i), x[columns[i]])
        traits = put(traits, columns, in_turn(describe, len(columns)))
    if is_hidden is not None:
        first = slice(len(is_hidden))
        traits = put(traits, first, numpy.where(is_hidden[:, None], np.nan, traits[first]))
    return traits.reshape(-1, x.shape[1])


@program(light_below=LIGHT // 16, level=1)
def _traits(head: Head, x: Array) -> Array:
    return jnp.stack(head.traits(x))
