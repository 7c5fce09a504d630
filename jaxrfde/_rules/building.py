"""Makes rules of a reading. What the words leave out, such as a lookup's values, the rows give."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxrfde._rules.bands import fit_bands
from jaxrfde._rules.calendar import Age, DatePart
from jaxrfde._rules.exemptions import Exemption
from jaxrfde._rules.linear import NOISES, best_version, ranked
from jaxrfde._rules.lookups import Lookup
from jaxrfde._rules.orders import Order
from jaxrfde._rules.products import POWERS, Product, loosened_products
from jaxrfde._rules.protocol import Formula, Rule
from jaxrfde._rules.reading import DAY, NUMERAL, Reading, Term
from jaxrfde._rules.sums import TIME_UNITS, Sum, choosy_dates_last, loosened_sums
from jaxrfde._rules.table import (
    DATE,
    DURATION,
    FLAG,
    MEASURES,
    NUMBER,
    Table,
    cut_between,
    view_of,
)

F = TypeVar("F", bound=Formula)
_MOST_RESULTS = 8
_PER_DAY = {unit: count for count, unit in TIME_UNITS.items()}


class Misfit(ValueError):
    """Its message goes on from the rule's words."""


class Builder(NamedTuple):
    """Each form's method gives the ways to write one rule, the best first."""

    table: Table
    names: Sequence[str]
    labels: Sequence[Sequence[Any]]  # those that passed the gate, by column and code

    def build(self, reading: Reading) -> Sequence[Rule]:
        if reading.when is None:
            return _FORMS[reading.form](self, *reading.parts)
        k, text = reading.when
        if self.table.steps[k] != 1:
            raise Misfit(f"can hold only under a label or a whole number, not {self.names[k]!r}")
        if not (rows := self.table.x[k] == (value := self.value(k, text))).any():
            raise Misfit("applies to no row")
        found = self._replace(table=self.table.where(rows)).build(reading._replace(when=None))
        self.check_distinct(k, *found[0].columns)
        return [dataclasses.replace(rule, when=(k, value)) for rule in found]

    def order(self, upper: int, lower: int) -> list[Order]:
        self.check_distinct(upper, lower)
        self.check_sort([upper], *MEASURES)
        self.check_sort([lower], self.table.sorts[upper])
        step = min(self.table.steps[k] for k in (upper, lower))
        leads = self.table.x[upper] - self.table.x[lower]
        if not len(leads := leads[leads >= -step / 50]):
            return [Order(lower, upper, 0.0, 0.0)]
        lead = step * bool(leads.min() > 0.98 * step)
        return [Order(lower, upper, float(lead), float(f"{np.median(leads):.2g}"))]

    def age(self, j: int, *dates: int, day: float = 0.0) -> list[Age]:
        self.check_calendar(j, *dates)
        return [Age(j, 1, dates, self.table.origin, day)]

    def year(self, j: int, k: int) -> list[DatePart]:
        self.check_calendar(j, k)
        return [DatePart(j, 1, (k,), self.table.origin, "year")]

    def date_part(self, part: str, k: int, j: int) -> list[DatePart]:
        self.check_distinct(j, k)
        self.check_sort([k], DATE)
        numbered = DatePart(j, self.table.steps[j], (k,), self.table.origin, part, (*range(31),))
        values = self.commonest(j, numbered.fix(view_of(self.table.x)).centre)
        return [dataclasses.replace(numbered, values=values)]

    def fixes(self, k: int, j: int) -> list[Formula]:
        self.check_distinct(j, k)
        table, x = self.table, self.table.x[k]
        if table.is_label(k):
            values = self.commonest(j, np.where(x == table.pools[k], np.nan, x))
            return [Lookup(j, table.steps[j], (k,), values)]
        if np.isnan(x + table.x[j]).all() or not (bands := fit_bands(table, j, k)):
            advice = "if it is a code, make it a category"
            raise Misfit(f"holds for no few ranges of {self.names[k]!r}; {advice}")
        return [bands]

    def exemption(self, j: int, value: str | None, sign: str, k: int, text: str) -> list[Exemption]:
        self.check_distinct(j, k)
        ranges = self.at_values(k, text) if sign == "is" else (self.past(k, sign, text),)
        fixed = None if value is None else self.value(j, value)
        return [Exemption(j, self.table.steps[j], (k,), fixed, ranges)]

    def sum(
        self, left: Sequence[Term], right: Sequence[Term], unit: str = "", is_floor: bool = False
    ) -> list[Formula]:
        table, factors, constant = self.table, {}, 0.0  # which add up to 0
        for sign, side in ((-1, left), (1, right)):
            for number, k, is_in_days, day in side:
                is_time = is_in_days or (k is not None and table.sorts[k] in (DATE, DURATION))
                number *= sign * (_PER_DAY.get(unit, 1) if is_time else 1)
                if k is None:
                    constant += number * (self.day(day) if day else 1)
                else:
                    factors[k] = number
        self.check_distinct(*(term.column for term in (*left, *right) if term.column is not None))
        self.check_sort(factors, NUMBER, FLAG, DATE, DURATION)

        def solved_for(j: int) -> Sum:
            step, sources = table.steps[j], tuple(k for k in factors if k != j)
            own = tuple(-factors[k] / factors[j] for k in sources)
            rounding = min(abs(f) * table.steps[k] for k, f in zip(sources, own, strict=True))
            drop = is_floor * max(step - rounding, 0) / 2
            exact = Sum(j, step, sources, own, 0 - constant / factors[j], drop)
            return self.tightest(loosened_sums(table, j, sources, [exact]))

        return [*choosy_dates_last(table, ranked(table, [*map(solved_for, self.results(factors))]))]

    def product(self, result: int, terms: Sequence[Term]) -> list[Product]:
        # Their product is 1.
        powers = {result: -1.0} | {k: power for power, k, *_ in terms if k is not None}
        factor = math.prod((number for number, k, *_ in terms if k is None), start=1.0)
        self.check_distinct(result, *(k for _, k, *_ in terms if k is not None))
        self.check_sort(powers, NUMBER)

        def solved_for(j: int) -> Iterable[Product]:
            own = {k: -power / powers[j] for k, power in powers.items() if k != j}
            if np.isin([*own.values()], POWERS).all() and (factor > 0 or abs(powers[j]) == 1):
                form = tuple(own), tuple(own.values()), [factor ** (-1 / powers[j])]
                yield self.tightest(loosened_products(self.table, j, *form))

        if not (found := [rule for j in self.results(powers) for rule in solved_for(j)]):
            raise Misfit(f"has a power other than {', '.join(f'{p:g}' for p in POWERS)}")
        return ranked(self.table, found)

    def results(self, columns: Iterable[int]) -> list[int]:
        """A few to solve for, the most finely divided first. The first that is written is one."""

        def fineness(k: int) -> tuple[bool, float]:
            x = self.table.some[k][~np.isnan(self.table.some[k])]
            x = x if len(x) else np.zeros(1)
            grain = self.table.steps[k] + NOISES[-1] * np.median(abs(x)) + 1e-300
            return k < self.table.targets, float(abs(x - np.median(x)).mean() / grain)

        first, *_ = columns = list(columns)
        finest = sorted(columns, key=fineness, reverse=True)[:_MOST_RESULTS]
        return finest + [first] * (first not in finest)

    def tightest(self, versions: Iterable[F]) -> F:
        """As the search would choose. Where many rows break them all, slack is no excuse."""
        versions, view = list(versions), view_of(self.table.some)
        holds = (r for r in versions if 2 * self.table.misses(r) <= r.applies(view).sum())
        return best_version(self.table, iter(versions)) or next(holds, versions[0])

    def commonest(self, j: int, index: np.ndarray) -> tuple[float | None, ...]:
        return self.table.commonest(j, index, int(np.nanmax(index, initial=0)) + 1)

    def at_values(self, k: int, text: str) -> tuple[tuple[float, float], ...]:
        if text == "empty":
            return ()
        # Such a word inside a quoted label parts nothing.
        texts = re.findall(r"""((?:'(?:\\.|[^'\\])*'|"[^"]*"|.)+?)(?: or |$)""", text, re.DOTALL)
        known = np.unique(self.table.strangers[k])
        half = self.table.steps[k] / 2 or np.nanmin(np.diff(known), initial=1000) / 1000
        values = (self.value(k, each.strip()) for each in texts)
        return tuple((value - float(half), value + float(half)) for value in values)

    def past(self, k: int, sign: str, text: str) -> tuple[float, float]:
        """The cut lies between two values, so that rounding moves none across it."""
        self.check_sort([k], *MEASURES)
        side = -1 if sign in (">", "<=") else 1  # of the cut, that the value itself is on
        x, step, value = side * self.table.x[k], self.table.steps[k], side * self.value(k, text)
        if step:
            value = (math.ceil(value / step - 1e-3) - 0.5) * step
        elif (x == value).any():
            below = x.max(where=x < value, initial=value - abs(value) - 1)
            value = cut_between(below, value, step)
        return (-1e37, side * value) if "<" in sign else (side * value, 1e37)

    def value(self, k: int, text: str) -> float:
        name, sort, labels = self.names[k], self.table.sorts[k], self.labels[k]
        if self.table.is_label(k):
            for spelling, wanted in ((repr, text), (str, text.strip("'\""))):
                if wanted in (spelled := list(map(spelling, labels))):
                    return float(spelled.index(wanted))
            known = f"{list(labels[:10])}" + " and more" * (len(labels) > 10)
            raise Misfit(f"names {text}, but the labels of {name!r} that enough hold are {known}")
        if sort == DATE:
            return self.day(text)
        number, _, unit = text.partition(" ")
        units = _PER_DAY if sort == DURATION else {"": 1}
        if not re.fullmatch(NUMERAL, number) or unit not in units or not abs(float(number)) < 1e30:
            example = "such as 90 seconds" if sort == DURATION else "such as 2.5"
            raise Misfit(f"gives {name!r} the value {text}, but it needs a {sort}, {example}")
        # Words have twelve digits, and a value that passed the gate may have more.
        value, x = float(number) / units[unit], self.table.x[k]
        near = np.unique(x[np.isclose(x, value, 1e-11, 0)])
        return float(next(iter(near[self.table.may_name(k, near)]), value))

    def day(self, text: str) -> float:
        try:
            time = np.datetime64(text if re.fullmatch(DAY, text) else "no date", "s")
        except ValueError:
            raise Misfit(f"has {text} where it needs a date, such as 2020-06-30") from None
        return (int(time.astype(np.int64)) - 86400 * self.table.origin) / 86400

    def check_distinct(self, *columns: int) -> None:
        if len(set(columns)) < max(len(columns), 2):
            raise Misfit("must name two columns or more, and each of them once")

    def check_sort(self, columns: Iterable[int], *sorts: str) -> None:
        for k in columns:
            if (sort := self.table.sorts[k]) not in sorts:
                raise Misfit(f"needs a {' or a '.join(sorts)}, but {self.names[k]!r} is a {sort}")

    def check_calendar(self, j: int, *dates: int) -> None:
        self.check_distinct(j, *dates)
        self.check_sort(dates, DATE)
        if self.table.sorts[j] != NUMBER or self.table.steps[j] != 1:
            raise Misfit(f"needs whole numbers in {self.names[j]!r}")


_FORMS: dict[str, Callable[..., Sequence[Rule]]] = {
    "order": Builder.order,
    "reversed order": lambda builder, lower, upper: builder.order(upper, lower),
    "age": Builder.age,
    "age on a day": lambda builder, j, k, day: builder.age(j, k, day=builder.day(day)),
    "year": Builder.year,
    "date part": Builder.date_part,
    "fixes": Builder.fixes,
    "exemption": Builder.exemption,
    "sum": Builder.sum,
    "floor": lambda builder, *parts: builder.sum(*parts, is_floor=True),
    "product": Builder.product,
}
