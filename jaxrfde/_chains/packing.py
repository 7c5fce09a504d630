"""Chains in the form that the walk takes, in which a member and a column are only indices."""

import dataclasses
import threading
import weakref
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains.chains import Block, Chains, by_column
from jaxrfde._chains.heads import Heads, stack_heads
from jaxrfde._chains.plan import padded_columns
from jaxrfde._chains.ruled import Formulas, formulas_of
from jaxrfde._conditional.conditional import Conditional
from jaxrfde._conditional.recurrences import Recurrences, no_recurrences
from jaxrfde._conditional.splitting import Trees
from jaxrfde._conditional.trends import no_trends
from jaxrfde._core.arrays import entry, numpy_of, pad_to
from jaxrfde._core.batches import power_of_two
from jaxrfde._core.programs import to_numpy
from jaxrfde._core.pytree import pytree

_LEAST_MEMBERS, _LEAST_CONDITIONALS, _LEAST_TREES = 8, 64, 128  # to which a model is padded
_LEAST_ENTRIES = 2**17  # of its tables of recurring values
_packed: weakref.WeakKeyDictionary[Chains, "Packed"] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


@pytree
class Packed:
    heads: Heads
    conditionals: Conditional  # of all the members and columns, in one stack
    entries: Array  # (members, columns), in that stack
    orders: Array  # (members, columns), with any given columns first
    positions: Array  # of each column in those orders
    formulas: Formulas | None
    recurrences: Recurrences | None
    targets: Array
    unseen: Array
    is_valid: Array
    has_gaps: Array

    def conditional(self, member: Any, j: Any) -> Conditional:
        return entry(self.conditionals, entry(entry(self.entries, member), j))


def pack(chains: Chains) -> Packed:
    numpy, members, blocks = numpy_of(chains), chains.members, chains.modelled
    size, counts = padded_columns(chains.columns), [len(block.columns) for block in blocks]
    given = np.tile(np.arange(chains.targets, chains.columns, dtype=np.int32), (members, 1))
    orders = numpy.concatenate([given, chains.orders], 1)
    entries = np.split(np.arange(members * chains.targets), members * np.cumsum(counts)[:-1])
    entries = [numpy.asarray(part.reshape(members, -1).T, np.int32) for part in entries]
    most = max(block.conditionals.networks.shape[3] for block in blocks)
    stacks = [_flat(block, most) for block in blocks]
    return Packed(
        heads=stack_heads(chains.blocks, blocks),
        conditionals=jax.tree.map(lambda *parts: numpy.concatenate(parts), *stacks),
        entries=pad_to(by_column(blocks, entries).T, None, size),
        orders=pad_to(orders, None, size),
        positions=pad_to(orders.argsort(1).astype(np.int32), None, size),
        formulas=formulas_of(chains.rules, chains.blocks, chains.targets),
        recurrences=chains.recurrences,
        targets=numpy.asarray(chains.targets, np.int32),
        unseen=chains.unseen,
        is_valid=chains.is_valid,
        has_gaps=numpy.asarray(chains.has_gaps),
    )


def packed_on_device(chains: Chains) -> Packed:
    """Of concrete chains, once. The padding lets models of about one size share a program."""
    with _lock:
        if chains not in _packed:
            packed, count = pack(to_numpy(chains)), chains.members * chains.targets
            if chains.targets > 1:  # a lone target's conditional is large
                count = max(padded_columns(count), _LEAST_CONDITIONALS)
            members = power_of_two(chains.members, _LEAST_MEMBERS)
            by_member = ("entries", "orders", "positions")
            padded = {name: pad_to(getattr(packed, name), members) for name in by_member}
            padded["conditionals"] = _padded(packed.conditionals, count)
            if chains.has_gaps and chains.targets > 1:  # so that training's walk serves after it
                tables = packed.recurrences or no_recurrences(packed.unseen.dtype)
                entries = power_of_two(len(tables.hashes), _LEAST_ENTRIES)
                padded["recurrences"] = tables.padded(members, packed.orders.shape[1], entries)
            _packed[chains] = jax.device_put(dataclasses.replace(packed, **padded))
        return _packed[chains]


def _padded(stack: Conditional, count: int) -> Conditional:
    if (trees := stack.trees) is not None:
        room = lambda a: pad_to(a, count, max(a.shape[1], _LEAST_TREES))
        trees = Trees(jax.tree.map(room, trees._layers), trees._n_layers)
        stack = dataclasses.replace(stack, trees=trees)
    return jax.tree.map(lambda a: pad_to(a, count), stack)


def _flat(block: Block, network_blocks: int) -> Conditional:
    """A block's conditionals along one axis, with the parts that every other block has."""
    flat = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), block.conditionals)
    trend = flat.parents.trend or no_trends(len(flat.networks), flat.networks.dtype)
    parents = dataclasses.replace(flat.parents, trend=trend)
    return Conditional(parents, pad_to(flat.networks, None, None, network_blocks), flat.trees)
