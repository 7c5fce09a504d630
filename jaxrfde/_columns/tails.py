"""Where a column of numbers ends, judged so that its few most extreme holders have no say.

Each tail starts at the value that enough holders reach, and takes its scale from the values just
inside that. Training values are pulled in to a few such scales beyond the start.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._core.arrays import add_at, count_below, scramble, take
from jaxrfde._data.columns import SortedColumn
from jaxrfde._data.repeats import merge_equal_rows

SIGNS = np.array([-1, 1], np.int8)
EDGE_SCALES, LIMIT_SCALES = 4, 8  # an exponential tail has 2% and 0.03% of its rows beyond these
_SCALE_HOLDERS = 4  # the holders that give a tail's scale, for each one that lies in it


class Tails(NamedTuple):
    """Each array has the lower tail, and then the upper."""

    start: Array
    scale: Array

    def at(self, scales: Array | float) -> Array:
        return jnp.clip(self.start + SIGNS * scales * self.scale, -1e37, 1e37)


class Holdings(NamedTuple):
    """Which rows are a holder's first with their value, and where values lie once sorted."""

    x: Array
    holders: Array
    places: Array
    is_first: Array

    def tally(self, is_counted: Array | bool = True) -> Array:
        """The holders of each sorted value, at the first of its ties."""
        flags = (self.is_first & is_counted).astype(self.x.dtype)
        return add_at(jnp.zeros_like(self.x), self.places, flags)

    def extremes(self, is_counted: Array) -> list[Array]:
        """`tally`, of each holder's least value alone; and likewise of their greatest."""

        def count_farthest(sign: int) -> Array:
            signed = jnp.where(self.is_first & is_counted, sign * self.x, -jnp.inf)
            farthest = jnp.full_like(signed, -jnp.inf).at[self.holders].max(signed)
            return self.tally(is_counted & (signed == take(farthest, self.holders)))

        return [count_farthest(-1), count_farthest(1)]


def find_holdings(ordered: Array, x: Array, weights: Array, holders: Array) -> Holdings:
    places = jnp.minimum(count_below(ordered, x), len(x) - 1)
    pairs = scramble(holders.astype(jnp.uint32)) + places.astype(jnp.uint32)
    return Holdings(x, holders, places, merge_equal_rows(pairs, weights)[1] > 0)


def fit_tails(ordered: Array, counts: list[Array], needed: Array, step: Array) -> Tails:
    """`counts` weigh the sorted values, for each side. A small table's tails hold fewer."""
    total = counts[0].sum()
    outer = jnp.clip((total + 1) // 3, 1, needed)
    inner = jnp.clip(total + 1 - outer, outer, _SCALE_HOLDERS * outer)
    shares = (jnp.stack([outer, inner]) - 0.5) / total
    columns = [SortedColumn(ordered, jnp.pad(jnp.cumsum(own), (1, 0))) for own in counts]
    start, within = jnp.stack([columns[0].quantile(shares), columns[1].quantile(1 - shares)], 1)
    scale = abs(start - within) / jnp.maximum(jnp.log(inner / outer), 0.5)
    span = abs(start[1] - start[0])
    size = jnp.where(span > 0, span, jnp.where(start == 0, 1, abs(start)))
    least = jnp.maximum(step / 2, 8 * jnp.finfo(step.dtype).eps * abs(start))
    return Tails(start, jnp.maximum(jnp.where(scale > 0, scale, size / 1000), least))
