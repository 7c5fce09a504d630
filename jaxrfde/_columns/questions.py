"""What one conditional says about each of n rows. Answers have their rows first.

Every question takes `x`, the column's own values, though some have no use for them.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns.conditional import Conditional
from jaxrfde._columns.head import Head
from jaxrfde._columns.lesson import BLOCK, LIGHT
from jaxrfde._core.programs import array_module, pad_to, program

# A mean is an integral of quantiles, whose levels crowd into the tails.
_ANGLES = np.pi / 2 * np.arange(257) / 256
MEAN_LEVELS, MEAN_WEIGHTS = np.sin(_ANGLES[1::2]) ** 2, np.diff(np.sin(_ANGLES[::2]) ** 2)


def block_size(n: int) -> int:
    """A search for quantiles costs too much to be spent on many rows of padding."""
    return BLOCK // 32 if n <= BLOCK // 2 else BLOCK // 2


@program(light_below=np.inf, level=2)  # at every size, since a first fit waits for it
def place(conditional: Conditional, head: Head, traits: Array, x: Array) -> tuple[Array, ...]:
    """The log probability, the start and the width of the place, and what the trees read."""
    law = conditional.law(head, traits)
    own, is_gap = law.place(x), jnp.isnan(x)
    log_prob = law.log_gap_or_not(is_gap) + jnp.where(is_gap, 0, own.log_density)
    return log_prob, jnp.stack([own.start, own.width], 1), law.tree_inputs.T


@program()
def cdf(conditional: Conditional, head: Head, traits: Array, x: Array) -> Array:
    return jnp.where(jnp.isnan(x), jnp.nan, conditional.law(head, traits).cdf(jnp.nan_to_num(x)))


@program()
def shares(conditional: Conditional, head: Head, traits: Array, x: Array) -> Array:
    """Of each code of a category, padding included."""
    codes = jnp.arange(-1, len(head.prior) - 1, dtype=traits.dtype)[:, None] + jnp.zeros_like(
        traits[0]
    )
    return jnp.maximum(jnp.diff(conditional.law(head, traits).cdf(codes), axis=0), 0).T


def quantiles(conditional: Conditional, head: Head, traits: Array, x: Array, levels: Any) -> Array:
    count = len(levels)
    size = next((size for size in (4, 32) if count <= size), -(-count // 128) * 128)
    padded = pad_to(array_module().asarray(levels, traits.dtype), size)
    return array_module().asarray(_quantiles(conditional, head, traits, padded, np.int32(count)))[
        :, :count
    ]


def mean(conditional: Conditional, head: Head, traits: Array, x: Array) -> Array:
    numpy = array_module()
    if head.has_scales:
        return (
            quantiles(conditional, head, traits, x, MEAN_LEVELS) * MEAN_WEIGHTS.astype(traits.dtype)
        ).sum(1)
    own = numpy.asarray(shares(conditional, head, traits, x))
    return (own * np.arange(own.shape[1], dtype=own.dtype)).sum(1)


@program()
def _quantiles(
    conditional: Conditional, head: Head, traits: Array, levels: Array, count: Array
) -> Array:
    return (
        conditional.law(head, traits)
        .quantiles(levels[:, None] + jnp.zeros_like(traits[0]), count)
        .T
    )


def surprise(conditional: Conditional, head: Head, traits: Array, x: Array) -> Array:
    """`(n, 3)` log densities: given the row, given nothing, and the broad one. NaN for a gap."""
    alone = array_module().full_like(traits, np.nan)
    return array_module().stack(
        [_log_present(conditional, head, own, x) for own in (traits, alone)]
        + [_log_broad(head, x)],
        1,
    )


@program()
def _log_present(conditional: Conditional, head: Head, traits: Array, x: Array) -> Array:
    return jnp.where(jnp.isnan(x), jnp.nan, conditional.law(head, traits).place(x).log_density)


@program(light_below=LIGHT)
def _log_broad(head: Head, x: Array) -> Array:
    return head.log_broad(x)
