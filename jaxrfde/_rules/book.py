"""A model's rules, taken together."""

import dataclasses
import functools
import graphlib
import heapq
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from jaxrfde._core.arrays import select
from jaxrfde._rules.bands import Bands
from jaxrfde._rules.calendar import Age, DatePart
from jaxrfde._rules.exemptions import Exemption
from jaxrfde._rules.lookups import Lookup
from jaxrfde._rules.orders import Order
from jaxrfde._rules.products import Product
from jaxrfde._rules.protocol import ANY, EXCEPTIONS, Fix, Formula, Rule, Span, Spans, View
from jaxrfde._rules.sums import Sum

# These names are part of the file format, as are those of the rules' fields.
_KINDS: dict[str, type[Rule]] = {"age": Age, "bands": Bands, "date_part": DatePart}
_KINDS |= {"exemption": Exemption, "lookup": Lookup, "order": Order, "product": Product, "sum": Sum}


@dataclasses.dataclass(frozen=True)
class Rules:
    formulas: tuple[Formula, ...] = ()
    orders: tuple[Order, ...] = ()
    waits: tuple[tuple[int, int], ...] = ()  # a column, and a fixed one that an order puts first
    offsets: tuple[float, ...] = ()  # by which the model centres each column

    @property
    def all(self) -> tuple[Rule, ...]:
        return *self.formulas, *self.orders

    @functools.cached_property
    def results(self) -> list[int]:
        return sorted({rule.result for rule in self.formulas})

    @functools.cached_property
    def involved(self) -> list[int]:
        """The columns of the formulas."""
        return sorted({k for rule in self.formulas for k in (rule.result, *rule.parents)})

    @functools.cached_property
    def has_exceptions(self) -> bool:
        return any(rule.share_broken for rule in self.formulas)

    @functools.cached_property
    def candidates(self) -> np.ndarray:
        """`(2, candidates, 1 + formulas)`: their shifts and their odds, by `Fix.rule`."""
        size = 1 + max((len(rule.slips) for rule in self.formulas), default=0)
        found = np.zeros((2, size, 1 + len(self.formulas)))
        for i, rule in enumerate(self.formulas, 1):
            pairs = [(0, 1 - rule.share_broken), *rule.slips]
            found[:, : len(pairs), i] = np.transpose(pairs)
        return found

    def fixing(self, j: int) -> list[Formula]:
        return [rule for rule in self.formulas if rule.result == j]

    def reading(self, k: int) -> list[Formula]:
        return [rule for rule in self.formulas if k in rule.sources]

    def ancestors(self, j: int) -> set[int]:
        """The columns that must come before j, and j."""
        found, new = set(), {j}
        while new:
            found |= new
            new = {k for column in new for k in self._before.get(column, ())} - found
        return found

    def sort(self, order: Sequence[int]) -> list[int]:
        """The nearest order in which sources come first. A formula's result follows at once."""
        places = {j: place for place, j in enumerate(order)}
        places |= {rule.result: -1 for rule in self.formulas if not isinstance(rule, Exemption)}
        before = {j: self._before.get(j, set()) & places.keys() for j in order}
        sorter = graphlib.TopologicalSorter(before)
        sorter.prepare()
        ready, found = [], []
        while sorter.is_active():
            for j in sorter.get_ready():
                heapq.heappush(ready, (places[j], j))
            found.append(heapq.heappop(ready)[1])
            sorter.done(found[-1])
        return found

    def fix(self, j: int, view: View) -> Fix:
        """By all of column j's formulas. A gap comes before any value."""
        numpy = view.numpy
        nothing = numpy.zeros(view.x.shape[1], view.x.dtype)
        found = Fix(nothing > 0, nothing, nothing, nothing + 1, nothing.astype(np.int32))
        for rule in self.fixing(j):
            fix = rule.fix(view)._replace(rule=np.int32(1 + self.formulas.index(rule)))
            wins = fix.applies & ~(found.applies & numpy.isnan(found.centre))
            found = Fix(*(numpy.where(wins, *pair) for pair in zip(fix, found, strict=True)))
        return found

    def reach(self, j: int, spans: Spans, view: View) -> Span:
        """What column j may be, if every result that follows from it is to lie in its span."""

        @functools.cache
        def wanted(k: int) -> Span:
            span = ANY if k == j else spans(k)
            for rule in self.reading(k):
                known = lambda i, rule=rule: _before_slips(rule, wanted, spans, i)
                reached = rule.reach(k, known, view)
                if rule.when is not None:
                    reached = select(rule.is_in_force(spans, view), reached, ANY)
                span = span.meet(reached)
            return span

        ends = (view.numpy.broadcast_to(end, view.x[j].shape) for end in wanted(j))
        return Span(*(end.astype(view.x.dtype) for end in ends))

    def broken(self, view: View, most_strays: float = EXCEPTIONS) -> np.ndarray:
        """`(rules, n)`, in NumPy, and in the order of `all`.

        A formula that more than `most_strays` of the training rows broke is passed over.
        """
        is_counted = lambda rule: isinstance(rule, Order) or rule.strays <= most_strays
        found = [rule.is_broken(view) & is_counted(rule) for rule in self.all]
        return np.array(found, bool).reshape(len(found), view.x.shape[1])

    def to_json(self) -> dict[str, Any]:
        tags = {cls: tag for tag, cls in _KINDS.items()}
        rules = [[tags[type(rule)], dataclasses.asdict(rule)] for rule in self.all]
        return {"rules": rules, "waits": self.waits, "offsets": self.offsets}

    @classmethod
    def from_json(cls, saved: Any) -> Self:
        rules = [_KINDS[tag](**_frozen(fields)) for tag, fields in saved["rules"]]
        formulas = tuple(rule for rule in rules if isinstance(rule, Formula))
        orders = tuple(rule for rule in rules if isinstance(rule, Order))
        return cls(formulas, orders, _frozen(saved["waits"]), _frozen(saved["offsets"]))

    @functools.cached_property
    def _before(self) -> dict[int, set[int]]:
        found, reads = {}, [(rule.result, k) for rule in self.formulas for k in rule.parents]
        for j, k in (*reads, *self.waits):
            found.setdefault(j, set()).add(k)
        return found


NO_RULES = Rules()


def _before_slips(rule: Formula, wanted: Spans, spans: Spans, k: int) -> Span:
    """Column k's span, which for the result is widened to what its small slips allow."""
    if k != rule.result:
        return spans(k)
    shifts = [0.0] + [shift for shift, _ in rule.slips if abs(shift) < 2.5 * rule.step]
    return Span(wanted(k).lo - max(shifts), wanted(k).hi - min(shifts))


def _frozen(saved: Any) -> Any:
    """JSON with tuples for its lists, so that a rule can be hashed."""
    if isinstance(saved, dict):
        return {name: _frozen(value) for name, value in saved.items()}
    return tuple(map(_frozen, saved)) if isinstance(saved, list) else saved
