"""Deals a large table into chunks, which its networks take in turn. Each device keeps its own rows.

Only a sample of such a table is surveyed and held out. Here the other rows learn what it settled.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxrfde._chains.chains import features_of
from jaxrfde._chains.observations import NO_OWNER, HolderKind, identities, spread_over_steps
from jaxrfde._chains.plan import Plan
from jaxrfde._chains.prepare import Prepared
from jaxrfde._conditional.inputs import FEATURES
from jaxrfde._core.arrays import count_below, mix, pad_to, pick, put, take, uniform
from jaxrfde._core.modes import xp
from jaxrfde._core.programs import fold
from jaxrfde._core.shards import Shards


class Chunk(NamedTuple):
    features: Array  # (FEATURES · d, n)
    weights: Array
    twins: Array  # (kinds, n): an observation of the same holder, or an equal one; or -1

    def weights_beside(self, training: Array, kind: Array) -> Array:
        """A row is held out with its twin. `training` weighs the observations."""
        twins = self.twins[kind]
        is_used = (twins < 0) | (take(training, xp.maximum(twins, 0)) > 0)
        return self.weights * is_used


def deal(
    seed: Array, rows: Any, bounds: Array, table: Prepared, plan: Plan, shards: Shards
) -> Chunk:
    """A stack of chunks, from one device's rows, weights and owners.

    Each run of neighbouring rows gives one to each chunk, by weight. So every chunk stands for the
    whole table, however that is sorted, and without weights each row is in exactly one.
    """
    (x, weights, owners), count, d = rows, plan.chunks, len(plan.kinds)
    size, seed = -(-plan.rows // shards.count), mix(seed, shards.index())
    width, runs = -(-len(x) // size), xp.arange(size, dtype=np.int32)
    running = xp.cumsum(pad_to(weights, size * width).reshape(size, width), 1)
    totals, phases = running[:, -1], uniform(seed, runs, x.dtype)

    def add_chunk(c: Array, chunks: Chunk) -> Chunk:
        levels = (phases + c.astype(x.dtype) / count) % 1
        places = _first_past(running, xp.minimum(levels, 1 - 1e-6) * totals)
        picked = xp.minimum(runs * width + places, len(x) - 1)
        own = xp.where(totals[:, None] > 0, take(x, picked), 0)
        names, luck = (identities(own, kind) for kind in take(owners, picked).T), mix(seed, picked)
        holders = table.rows.holders
        twins = xp.stack([_twins(name, luck, pick(holders, k)) for k, name in enumerate(names)])
        draws = uniform(mix(seed, c), xp.arange(own.size).reshape(own.shape), x.dtype)
        own = spread_over_steps(own, table.rows.spreads.step, bounds, draws).T
        features = features_of(table.blocks, _pulled_in(table.blocks, own))[: FEATURES * d]
        return Chunk(*map(put, chunks, [c] * 3, (features, totals, twins)))

    shapes = (count, FEATURES * d, size), (count, size), (count, owners.shape[1], size)
    return fold(add_chunk, Chunk(*map(xp.zeros, shapes, (x.dtype, x.dtype, np.int32))), count)


def _first_past(running: Array, levels: Array) -> Array:
    """In each row of `running`, by a binary search."""
    runs, width = xp.arange(len(running), dtype=np.int32), running.shape[1]
    place = 0 * runs
    for bit in reversed(range((width - 1).bit_length())):
        further = xp.minimum(place + 2**bit, width - 1)
        place = xp.where(take(running, xp.maximum(further - 1, 0), runs) <= levels, further, place)
    return place


def _twins(own: Array, luck: Array, holders: HolderKind) -> Array:
    """Of several observations with a row's identity, it takes one at random."""
    order = holders.by_identity
    ordered = take(holders.identities, order)
    first, stop = count_below(ordered, own), count_below(ordered, own, or_equal=True)
    place = first + (luck % xp.maximum(stop - first, 1).astype(np.uint32)).astype(np.int32)
    return xp.where(stop > first, take(order, xp.minimum(place, len(order) - 1)), NO_OWNER)


def _pulled_in(blocks: Any, x: Array) -> Array:
    for block in (own for own in blocks if own.heads.is_number):

        def pull(i: Array, x: Array, block: Any = block) -> Array:
            return put(x, j := block.columns[i], pick(block.heads, i).pull_in(x[j]))

        x = fold(pull, x, len(block.columns))
    return x
