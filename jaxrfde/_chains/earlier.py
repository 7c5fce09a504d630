"""What a fit takes from the earlier model that it goes on from: orders, networks and trees."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxrfde._chains.chains import Chains
from jaxrfde._chains.plan import Plan
from jaxrfde._conditional import carrying, network, trees
from jaxrfde._conditional.carrying import UNKNOWN, Renaming
from jaxrfde._conditional.conditional import Parents
from jaxrfde._conditional.labels import MOST_BUCKETS
from jaxrfde._conditional.splitting import no_trees
from jaxrfde._conditional.task import Carried, Start
from jaxrfde._core.arrays import pick
from jaxrfde._core.checks import AnyArray, is_traced
from jaxrfde._core.programs import to_numpy
from jaxrfde._core.pytree import pytree, static
from jaxrfde._rules.book import Rules


@pytree
class Earlier:
    """Its last three fields have an entry for each of the new table's columns."""

    chains: Chains
    zeros: AnyArray  # where the new centring's 0 lay
    codes: AnyArray  # (d, MOST_BUCKETS): each label's earlier one, or UNKNOWN
    columns: tuple[int, ...] = static()  # its earlier place

    def like(self, plan: Plan) -> Plan:
        """The plan, with the sizes that let networks and trees be carried over."""
        first, sizes, across = self.chains.modelled[0].conditionals, plan.sizes, plan.across
        sizes = sizes._replace(width=first.networks.shape[-1])
        if first.trees is not None and sizes.layers:
            tree = first.trees._layers
            sizes = sizes._replace(layers=tree.feature.shape[-2], depth=tree.depth)
        if self.has_across and across.layers:
            stack: Any = pick(self.chains.across, 0)
            across = across._replace(layers=stack._size, depth=stack._layers.depth)
        return plan._replace(members=self.chains.members, sizes=sizes, across=across)

    @property
    def has_across(self) -> bool:
        return self.chains.across is not None and list(self.columns) == sorted(self.columns)

    def suits(self, heads: list[Any]) -> bool:
        """In NumPy. A model that was traced could not be refused, and is passed over instead."""
        places = np.concatenate([block.columns for block in self.chains.blocks])
        if not self.chains.is_valid or sorted(places.tolist()) != list(range(len(heads))):
            return False
        pairs = zip(heads, (self.chains.heads[j] for j in self.columns), strict=True)
        return all(new.is_number == old.is_number for new, old in pairs)

    def orders(self) -> list[list[int]]:
        return np.argsort(self.columns)[np.asarray(self.chains.orders)].tolist()

    def renaming(self, heads: list[Any]) -> Renaming:
        codes = np.array(self.codes)
        for j, head in enumerate(heads):
            old = self.chains.heads[self.columns[j]]
            if head.is_number:
                spikes = carrying.spike_codes(head, old, float(self.zeros[j]))
                codes[j, : len(spikes)] = spikes
            else:
                codes[j] = np.where(codes[j] < old.count, codes[j], UNKNOWN)
        return Renaming(np.array(self.columns), codes, np.asarray(self.zeros))

    def carry(
        self, member: int, starts: list[Start], heads: list[Any], names: Renaming | None, plan: Plan
    ) -> list[Carried]:
        """For each modelled column. Without `names`, they have only the right shapes."""
        sizes, dtype = plan.sizes, heads[0].prior.dtype
        has_trees = sizes.layers and self.chains.modelled[0].conditionals.trees is not None

        def of_column(j: int, parents: Parents) -> Carried:
            one: Any = np.ones((), dtype)
            if names is None:
                shape = network.shape_of(sizes.inputs, len(heads[j].prior), sizes.width)
                empty = no_trees(sizes.layers, sizes.depth, trees.PIECES, one)
                blank = np.zeros((len(sizes.lengths), *shape), dtype)
                return Carried(blank, empty if has_trees else None, 0 * one)
            old, count = self._conditional(member, self.columns[j]), len(sizes.lengths)
            networks = carrying.carry_networks(old, parents.inputs, heads[j], j, names, count)
            kept = carrying.carry_trees(old, parents.tree_inputs, names) if has_trees else None
            return Carried(networks, kept, one * self.chains.observations)

        return [of_column(j, start.parents) for j, start in enumerate(starts)]

    def worth(self, member: int, order: np.ndarray, rules: Rules) -> np.ndarray:
        """How much of each column's earlier training counts, since rules may have come or gone.

        Half does if they gave it other parents, and none if it was fixed, and so never trained.
        """
        old, new = (np.argsort(columns) for columns in (self.orders()[member], order))
        has_moved = ((old[:, None] > old) != (new[:, None] > new)).any(1)
        was_fixed = np.isin(self.columns[: len(order)], self.chains.rules.results)
        return (1 - has_moved / 2) * (~was_fixed | np.isin(np.arange(len(order)), rules.results))

    def _conditional(self, member: int, j: int) -> Any:
        block = next(block for block in self.chains.modelled if j in block.columns)
        return pick(block.conditionals, member, block.columns.tolist().index(j))


def same_codes(d: int) -> np.ndarray:
    return np.tile(np.arange(MOST_BUCKETS, dtype=np.int32), (d, 1))


def earlier_of(chains: Chains, zeros: Any, codes: Any, columns: Any, dtype: Any) -> Earlier:
    if chains.seed is None:
        raise ValueError("start does not say which rows it held out; leave it out, and fit afresh")
    chains = chains if is_traced(chains) else to_numpy(chains)
    cast = lambda a: a.astype(dtype) if a.dtype.kind == "f" else a
    chains = jax.tree.map(cast, dataclasses.replace(chains, doubts=None, recurrences=None))
    return Earlier(chains, zeros.astype(dtype), codes, tuple(columns))
