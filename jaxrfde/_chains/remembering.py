"""Gives trained chains their tables of recurring values. It runs on the host."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._chains.cells import Cells
from jaxrfde._chains.chains import Chains, by_column
from jaxrfde._chains.driver import walk_members
from jaxrfde._chains.observations import Observations
from jaxrfde._chains.plan import Plan
from jaxrfde._chains.prepare import observe
from jaxrfde._chains.rows import FitRows
from jaxrfde._chains.sample import take_sample
from jaxrfde._chains.starts import member_weights
from jaxrfde._conditional import tallies
from jaxrfde._conditional.axis import axes_of
from jaxrfde._conditional.recurrences import CONTEXT, TABLES, Recurrences, cell_hashes
from jaxrfde._conditional.tallies import Counted
from jaxrfde._core.arrays import pad_to, pick
from jaxrfde._core.programs import to_numpy
from jaxrfde._core.threads import in_threads
from jaxrfde._data.gate import Gate, coded
from jaxrfde._data.steps import Lattice
from jaxrfde._data.thinning import thin
from jaxrfde._rules.protocol import View

_JUDGED_ROWS, _MOST_CELLS = 4096, 2**24  # the latter are counted
_LEAST_SHARE = 0.02  # of a column's rows, whose values must recur for it to be tried
_MOST_PARENTS = 24
_FINEST = 2**20  # steps from the centre, beyond which floats may round a value to the next


class _Table(NamedTuple):
    depth: int
    hashes: np.ndarray
    values: np.ndarray
    odds: np.ndarray


class _Judged(NamedTuple):
    """Some of a member's rows, and the probability that it gives each of their cells."""

    rows: np.ndarray
    weights: np.ndarray
    chances: np.ndarray


@np.errstate(all="ignore")
def remember(chains: Chains, surveyed: Observations, data: FitRows, plan: Plan) -> Chains:
    """Of chains in NumPy. A member counts only the rows that it did not hold out."""
    search = _Search(chains, surveyed, plan, int(data.min_count))
    if chains.targets == 1 or not any(map(search.may_recur, range(plan.targets))):
        return chains
    if (size := min(len(data.x), _MOST_CELLS // max(len(plan.kinds), 16))) > plan.rows:
        # A holder's fold depends on its name alone, so the same ones are held out of these.
        larger = plan._replace(rows=size, chunks=1)
        rows = observe(chains.seed, to_numpy(take_sample(data, plan=larger)[0]), larger)
        search = dataclasses.replace(search, rows=rows._replace(held_by=surveyed.held_by))
    columns = list(filter(search.may_recur, range(plan.targets)))
    judged = in_threads(search.judged, [*np.arange(chains.members, dtype=np.int32)])
    of_columns = dict(
        zip(columns, in_threads(lambda j: search.tables(j, judged), columns), strict=True)
    )
    shape, tables = (chains.members, chains.targets), []
    contexts, depths = np.zeros((*shape, CONTEXT), np.int32), np.zeros((*shape, TABLES), np.int32)
    sizes = np.zeros((*shape, TABLES + 1), np.int32)
    for m, j in np.ndindex(shape):
        context, found = of_columns[j][m] if j in of_columns else ((), [])
        for k, table in enumerate(found):
            depths[m, j, k], sizes[m, j, k + 1] = table.depth, len(table.odds)
            contexts[m, j, : table.depth] = context[: table.depth]
        tables += found
    if not tables:
        return chains
    starts = sizes.cumsum(dtype=np.int32).reshape(sizes.shape)
    hashes, values, odds = map(np.concatenate, list(zip(*tables, strict=True))[1:])
    # A search may look one entry past the end.
    running = np.cumsum(np.r_[np.uint32(0), odds], dtype=np.uint32)
    entries: Any = (pad_to(a, len(odds) + 2) for a in (hashes, values, running))
    return dataclasses.replace(chains, recurrences=Recurrences(contexts, depths, starts, *entries))  # pyright: ignore[reportArgumentType]


def _some(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows to judge by, and their weights."""
    picked, shares = map(np.asarray, thin(weights, _JUDGED_ROWS))
    return picked[shares > 0], shares[shares > 0]


@dataclasses.dataclass
class _Search:
    chains: Chains
    rows: Observations
    plan: Plan
    min_count: int

    def __post_init__(self) -> None:
        blocks, rows = self.chains.blocks, self.rows
        self.lattices: Any = by_column(blocks, [axes_of(block.heads) for block in blocks]).lattice
        lattices, columns = pick(self.lattices, slice(None), None), np.arange(len(rows.x))[:, None]
        self.hashes = cell_hashes(rows.x, lattices, columns)
        self.weights = rows.weights if rows.is_held is None else rows.weights * ~rows.is_held
        gate = self._gate(self.weights)
        recurs = lambda x: np.isin(x, gate.shared_values(x)) @ self.weights
        self.recurs = [recurs(x) > _LEAST_SHARE * self.weights.sum() for x in rows.x]

    def may_recur(self, j: int) -> bool:
        """A value with no step has a density, which a table's odds can't be mixed with."""
        lattice: Lattice = pick(self.lattices, j)
        reach = abs(lattice.position(self.rows.x[j, self.weights > 0]))
        return bool(self.recurs[j] and lattice.step > 0 and np.nanmedian(reach) < _FINEST)

    def judged(self, member: Any) -> _Judged:
        """Those that it held out, if there are enough. Its own flatter it, which errs safely."""
        training, held = member_weights(self.rows, member, self.plan)
        weights = held if (held > 0).sum() >= _JUDGED_ROWS / 2 else training + held
        picked, weights = _some(weights)
        cells, keep = Cells(self.rows.x.T[picked]), lambda found: found.width
        chances = walk_members(self.chains, cells, keep, members=member[None])[:, 0, 0]
        return _Judged(picked, weights / weights.mean(), chances.astype(float).clip(1e-9))

    def tables(self, j: int, judged: list[_Judged]) -> list[tuple[tuple[int, ...], list[_Table]]]:
        """For each member, column j's context, and the tables that match most of it first."""
        rules, lattice = self.chains.rules, pick(self.lattices, j)
        is_free = ~np.isnan(self.rows.x[j]) & (self.rows.weights > 0)
        if j in rules.results:
            is_free &= ~rules.fix(j, View(self.rows.x, rules.offsets)).applies
        if not (is_free & (self.weights > 0)).any():
            return [((), [])] * len(judged)
        used, kind = np.flatnonzero(is_free), self.rows.held_by[j]
        values, codes = coded(lattice.snap(self.rows.x[j, used]))
        holders = self.rows.holders.firsts[kind, used].astype(np.int64)
        holders = holders if np.bincount(holders).max() > 1 else None
        counted = lambda w: Counted(codes, w[used].astype(float), self._gate(w).at(used), holders)
        hashes = lambda context: self.hashes[list(context)][:, used].sum(0, dtype=np.uint32)
        whole, some = counted(self.weights), _some(self.weights[used])[0]
        witness = functools.cache(lambda c: tallies.tally(whole, hashes(c), some).witness)

        def of_member(m: int) -> tuple[tuple[int, ...], list[_Table]]:
            context = tallies.best_context(witness, self._parents(m, j), len(values))
            rows, weights, chances = pick(judged[m], is_free[judged[m].rows])
            column = counted(member_weights(self.rows, np.int32(m), self.plan, kind)[0])
            prefixes = (hashes(context[:depth]) for depth in range(len(context) + 1))
            found = [tallies.tally(column, each, used.searchsorted(rows)) for each in prefixes]
            trusted = tallies.weigh([each.witness for each in found], chances[:, j], weights)
            odds = {k: tallies.odds_of(found[k], trusted[k]) for k in reversed(trusted)}
            table = lambda k: (found[k].hashes.astype(np.uint32), values[found[k].codes], odds[k])
            return context, [_Table(k, *table(k)) for k in odds]

        return list(map(of_member, range(len(judged))))

    def _parents(self, member: int, j: int) -> list[int]:
        """Those whose own values recur. Of very many, those that its network reads most."""
        order = self.chains.orders[member].tolist()
        before = [*range(len(order), len(self.hashes)), *order[: order.index(j)]]
        if len(before := [k for k in before if self.recurs[k]]) <= _MOST_PARENTS:
            return before
        block = next(block for block in self.chains.modelled if j in block.columns)
        read = block.conditionals.parents.inputs.column[member, block.columns.tolist().index(j)]
        return [k for k in dict.fromkeys(read.tolist()) if k in before][:_MOST_PARENTS]

    def _gate(self, weights: np.ndarray) -> Gate:
        return Gate.of(self.rows.holders.firsts, self.min_count, weights)
