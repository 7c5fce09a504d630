"""Deals a large table into chunks, which its networks take in turn. Each device keeps its own rows.

Only a sample of such a table is surveyed. The other rows are read with the heads that it gave, and
each is held out if a surveyed row of its holder is.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxrfde._chains import observations
from jaxrfde._chains.heads import Heads
from jaxrfde._chains.observations import NO_OWNER, HolderKind, Observations
from jaxrfde._chains.plan import Plan
from jaxrfde._conditional.inputs import FEATURES, VALUE
from jaxrfde._conditional.task import Rows
from jaxrfde._core.arrays import count_below, mix, pad_to, pick, take, uniform
from jaxrfde._core.programs import program
from jaxrfde._core.pytree import pytree, static
from jaxrfde._core.shards import Shards


class Chunk(NamedTuple):
    features: Array  # (FEATURES · d, n)
    weights: Array
    twins: Array  # (kinds, n): an observation of the same holder, or an equal one; or -1
    sides: Array | None


@pytree
class Column:
    """The chunks, as one member trains one column on them."""

    chunks: Chunk
    j: Array
    training: Array  # the weights of the observations
    kind: Array  # of holder
    side: Array  # that the member holds out, if rows have sides
    under_rules: Partial
    shards: Shards = static()

    def rows(self, c: Array) -> Rows:
        chunk = self.shards.fetch(self.chunks, c % len(self.chunks.weights))
        twins, x = chunk.twins[self.kind], chunk.features[FEATURES * self.j + VALUE]
        is_used = (twins < 0) | (take(self.training, jnp.maximum(twins, 0)) > 0)
        training = chunk.weights * (is_used if chunk.sides is None else chunk.sides != self.side)
        return self.under_rules(Rows(x, chunk.features, training, 0 * training))


@program("plan", "shards")
def deal(
    seed: Array,
    rows: tuple[Any, ...],
    bounds: Array,
    surveyed: Observations,
    heads: Heads,
    *,
    plan: Plan,
    shards: Shards,
) -> Chunk:
    """A stack of chunks, from one device's rows, weights, owners and sides.

    Each run of neighbouring rows gives one to each chunk, by weight. So every chunk stands for the
    whole table, however that is sorted, and without weights each row is in exactly one.
    """
    (x, weights, owners, sides), count = rows, plan.chunks
    size, seed = -(-plan.rows // shards.count), mix(seed, shards.index())
    width, runs = -(-len(x) // size), jnp.arange(size, dtype=np.int32)
    running = jnp.cumsum(pad_to(weights, size * width).reshape(size, width), 1)
    totals, phases = running[:, -1], uniform(seed, runs, x.dtype)

    def chunk(c: Array) -> Chunk:
        levels = (phases + c.astype(x.dtype) / count) % 1
        places = _first_past(running, jnp.minimum(levels, 1 - 1e-6) * totals)
        picked = jnp.minimum(runs * width + places, len(x) - 1)
        cells, luck = jnp.where(totals[:, None] > 0, take(x, picked), 0), mix(seed, picked)
        names = (observations.identities(cells, kind) for kind in take(owners, picked).T)
        twins = [_twins(name, luck, pick(surveyed.holders, k)) for k, name in enumerate(names)]
        draws = uniform(mix(seed, c), jnp.arange(cells.size).reshape(cells.shape), x.dtype)
        columns = observations.spread_over_steps(cells, surveyed.spreads.step, bounds, draws).T
        features = heads.all_features(columns, pulls_in=True)
        side = None if sides is None else take(sides, picked)
        return Chunk(features, totals, jnp.stack(twins), side)

    return lax.map(chunk, jnp.arange(count, dtype=np.int32))


def _first_past(running: Array, levels: Array) -> Array:
    """In each row of `running`, by a binary search."""
    runs, width = jnp.arange(len(running), dtype=np.int32), running.shape[1]
    place = 0 * runs
    for bit in reversed(range((width - 1).bit_length())):
        further = jnp.minimum(place + 2**bit, width - 1)
        is_reached = take(running, jnp.maximum(further - 1, 0), runs) <= levels
        place = jnp.where(is_reached, further, place)
    return place


def _twins(names: Array, luck: Array, holders: HolderKind) -> Array:
    """Of several observations with a row's identity, it takes one at random."""
    order = holders.by_identity
    ordered = take(holders.identities, order)
    first, stop = count_below(ordered, names), count_below(ordered, names, or_equal=True)
    place = first + (luck % jnp.maximum(stop - first, 1).astype(np.uint32)).astype(np.int32)
    return jnp.where(stop > first, take(order, jnp.minimum(place, len(order) - 1)), NO_OWNER)
