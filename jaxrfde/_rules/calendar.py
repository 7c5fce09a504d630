"""What follows from a date by the calendar: an age in whole years, a year, a month or a weekday."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrfde._core.arrays import numpy_of
from jaxrfde._rules.protocol import (
    ANY,
    EXCEPTIONS,
    Fix,
    Formula,
    Span,
    Spans,
    Surprise,
    View,
    Words,
)
from jaxrfde._rules.table import DATE, NUMBER, Table, cost_of_values, view_of

_YEAR = 365.2425  # days
_SIZES = {"month": 12, "weekday": 7, "day": 31}


def date_parts(days: Any) -> dict[str, Any]:
    """From days since 1970. All but the year count from 0, and NaN stays NaN."""
    numpy = numpy_of(days)
    whole = numpy.clip(numpy.floor(numpy.nan_to_num(days)), -1e6, 1e6).astype(np.int32)
    # Years that start in March end with their leap day, and five months always have 153 days.
    century, rest = numpy.divmod(4 * (whole + 719468) + 3, 146097)
    year, rest = numpy.divmod(rest // 4 * 4 + 3, 1461)
    month, rest = numpy.divmod(rest // 4 * 5 + 2, 153)
    parts = {"year": 100 * century + year + (month >= 10), "month": (month + 2) % 12}
    parts |= {"day": rest // 5, "weekday": (whole + 3) % 7}
    return {name: part.astype(days.dtype) + 0 * days for name, part in parts.items()}


def avoids_times(days: np.ndarray, step: float) -> bool:
    """Whether these, since 1970, plainly keep to some hours, weekdays or days of the month."""
    days = np.unique(days[~np.isnan(days)])
    with np.errstate(all="ignore"):
        parts = date_parts(np.unique(days // 1))
    slots = [(parts["weekday"], 7), (parts["day"], 28), *[(days * 24 // 1 % 24, 24)] * (step < 1)]
    chance = lambda used, size: len(used) * np.log(max(len(set(used)), 1) / size)
    return any(chance(*slot) < -12 for slot in slots)


def _parts_of(view: View, k: int, origin: int) -> dict[str, Any]:
    """A midnight must not round to the day before."""
    whole, rest = divmod(view.offsets[k], 1)
    nudge = view.rounding / 2 * (abs(view.x[k]) + 1)
    return date_parts(view.numpy.floor(view.x[k] + rest + nudge) + (whole + origin))


@dataclasses.dataclass(frozen=True)
class Age(Formula):
    """The whole years from its first source to its second, or else to a fixed day."""

    origin: int
    day: float = 0.0

    def fix(self, view: View) -> Fix:
        born, *later = (_parts_of(view, k, self.origin) for k in self.sources)
        (now,) = later or [date_parts(view.numpy.asarray(self.day + self.origin, view.x.dtype))]
        is_early = 31 * now["month"] + now["day"] < 31 * born["month"] + born["day"]
        return self.exactly(view, now["year"] - born["year"] - is_early - view.offsets[self.result])

    def reach(self, k: int, spans: Spans, view: View) -> Span:
        plain = lambda column: spans(column).shifted(view.offsets[column])
        lived = plain(self.result).shifted(0.5).widened(0.5).times(_YEAR).widened(2)
        lived = lived.times(-1 if k == self.sources[0] else 1)
        (other,) = [plain(i) for i in self.sources if i != k] or [Span(self.day, self.day)]
        return Span(other.lo + lived.lo, other.hi + lived.hi).shifted(-view.offsets[k])

    def cost(self, surprise: Surprise) -> float:
        return 10.0 * (len(self.sources) == 1)

    def words(self, words: Words) -> str:
        born, *later = (words.names[k] for k in self.sources)
        until = later[0] if later else words.value(self.sources[0], self.day)
        return f"{words.names[self.result]} = whole years from {born} to {until}"


@dataclasses.dataclass(frozen=True)
class DatePart(Formula):
    origin: int
    part: str
    values: tuple[float | None, ...] = ()  # for each month, weekday or day

    def fix(self, view: View) -> Fix:
        part = _parts_of(view, self.sources[0], self.origin)[self.part]
        if self.part == "year":
            return self.exactly(view, part - view.offsets[self.result])
        return self.look_up(view, self.values, part)

    def reach(self, k: int, spans: Spans, view: View) -> Span:
        years = spans(self.result).shifted(view.offsets[self.result] - 1969.5).widened(0.5)
        days = years.times(_YEAR).widened(2).shifted(-self.origin - view.offsets[k])
        return days if self.part == "year" else ANY

    def cost(self, surprise: Surprise) -> float:
        return cost_of_values(self.values, surprise)

    def words(self, words: Words) -> str:
        name, part = words.names[self.result], f"the {self.part} of {words.names[self.sources[0]]}"
        return f"{name} = {part}" if self.part == "year" else f"{part} fixes {name}"


def find_calendars(table: Table) -> Iterator[Sequence[Formula]]:
    dates, origin, x = table.varying(DATE), table.origin, table.some
    wholes = [j for j in table.varying(NUMBER) if j < table.targets and table.steps[j] == 1]
    for k, j in itertools.product(dates, wholes):
        ends = x[k] + (x[j] + 0.5) * _YEAR
        is_near = lambda day, ends=ends: (abs(ends - day) > 200).mean() <= EXCEPTIONS
        if (abs((x[j] - 1969.5) * _YEAR - origin - x[k]) > 200).mean() <= EXCEPTIONS:
            yield [DatePart(j, 1, (k,), origin, "year")]
        yield from ([Age(j, 1, (k, later), origin)] for later in dates if is_near(x[later]))
        if not np.isnan(ends).all() and is_near(middle := np.nanmedian(ends)):
            yield [_age_on_one_day(table, Age(j, 1, (k,), origin), round(middle))]
    for k, (part, size) in itertools.product(dates, _SIZES.items()):
        by = _parts_of(view_of(table.strangers), k, origin)[part]
        for j in table.steady_columns(k, by, within_ties=True):
            values = table.commonest(j, _parts_of(view_of(table.x), k, origin)[part], size)
            yield [DatePart(j, table.steps[j], (k,), origin, part, values)]


def _age_on_one_day(table: Table, rule: Age, middle: int) -> Age:
    """Of the days that fit best, one on which a year or a month turns, or else the middle one."""
    days = np.arange(middle - 100.0, middle + 101)
    on = lambda day: dataclasses.replace(rule, day=float(day))
    view = view_of(table.x[:, :: -(-table.x.shape[1] // 4096)])
    misses = np.array([on(day).is_broken(view).sum() for day in days])
    days = days[misses == misses.min()]
    now, after = (date_parts(days + rule.origin + k) for k in (0, 1))
    turns = sum((part["day"] == 0) * (1 + (part["month"] == 0)) for part in (now, now, after))
    return on(days[np.argmax(turns - abs(days - days.mean()) / 1000)])
