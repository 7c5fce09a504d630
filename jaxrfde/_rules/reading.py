"""Reads a rule's words: its form, its columns and its constants.

A column's name may be any text, so words can have several readings. The rows choose among them.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from jaxrfde._rules.sums import TIME_UNITS

FORMS = (
    "total = a + 2 * b - c / 3 + 1",
    "a + b + c = 1",
    "bmi = 703 * lb / in^2",
    "days = end - start, in days",
    "paid = price where plan is 'full'",
    "age = whole years from born to 2020-06-30",
    "year = the year of date",
    "the weekday of date fixes day",
    "town fixes county",
    "pay is empty where age < 16",
    "area = 0 where garage is 'none' or 'port'",
    "end >= start",
)
DAY = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?"
NUMERAL = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_MOST_READINGS = 256

Reader = Callable[[str], Iterator[Any]]  # yields each thing that the whole text could mean


class Reading(NamedTuple):
    form: str
    parts: tuple[Any, ...]
    when: tuple[int, str] | None = None  # a column, and the text of its value


class Term(NamedTuple):
    """Of a sum, with its factor; or of a product, with its power. With no column, a constant."""

    number: float
    column: int | None = None
    is_in_days: bool = False
    day: str | None = None  # a constant date, of which `number` is the sign


@dataclasses.dataclass(frozen=True)
class _Unknown:
    name: str


def bare(text: str) -> str:
    """Without the share of rows that break it, which is measured anew."""
    return re.sub(r"\(broken by [\d.]+% of rows\)\s*$", "", text).strip()


def readings(text: str, names: Sequence[str]) -> Iterator[Reading]:
    def column(text: str) -> Iterator[int]:
        return (k for k, name in enumerate(names) if name.strip() == text)

    return itertools.islice(_rule(column, bare(text)), _MOST_READINGS)


def why_unread(text: str, names: Sequence[str]) -> str:
    """Names the least that would have to be a column, if anything would do."""

    def column(text: str) -> Iterator[Any]:
        if text in map(str.strip, names):
            yield 0
        elif re.fullmatch(r"[^-+*/^=<>,']+", text) and not re.fullmatch(NUMERAL, text):
            yield _Unknown(text)

    def unknown(part: Any) -> list[str]:
        if isinstance(part, tuple):
            return [name for each in part for name in unknown(each)]
        return [part.name] if isinstance(part, _Unknown) else []

    guesses = map(unknown, itertools.islice(_rule(column, bare(text)), _MOST_READINGS))
    forms = f"Rules have the forms: {'; '.join(FORMS)}"
    if not (lacking := min(guesses, key=lambda names: len("".join(names)), default=[])):
        return f"can't be read. {forms}"
    problem = f"names {lacking[0]!r}, but the modelled columns are {list(names)}"
    return problem + f". {forms}" * (" " in lacking[0])


def _rule(column: Reader, text: str) -> Iterator[Reading]:
    total, product = (functools.partial(reader, column) for reader in (_sum, _product))
    part, unit = _one_of("month", "weekday", "day"), _one_of(*TIME_UNITS.values())
    equations = [
        ("sum", (total, "=", total)),
        ("sum", (total, "=", total, ", in", unit)),
        ("floor", (total, "=", total, ", rounded down")),
        ("floor", (total, "=", total, ", in", unit, ", rounded down")),
        ("product", (column, "=", product)),
    ]
    others = [
        ("order", (column, ">=", column)),
        ("reversed order", (column, "<=", column)),
        ("age", (column, "=", "whole years from", column, "to", column)),
        ("age on a day", (column, "=", "whole years from", column, "to", _matching(DAY))),
        ("year", (column, "=", "the year of", column)),
        ("date part", ("the", part, "of", column, "fixes", column)),
        ("fixes", (column, "fixes", column)),
    ]
    for form, pieces in others + equations:
        yield from (Reading(form, parts) for parts in _in_turn(text, *pieces))
    for form, pieces in equations:
        for *parts, k, value in _in_turn(text, *pieces, "where", column, "is", _anything):
            yield Reading(form, tuple(parts), (k, value))
    for sign in ("is", "<", ">", "<=", ">="):
        condition = "where", column, sign, _matching(r"[^=].*")
        for j, *rest in _in_turn(text, column, "is empty", *condition):
            yield Reading("exemption", (j, None, sign, *rest))
        for j, value, *rest in _in_turn(text, column, "=", _anything, *condition):
            yield Reading("exemption", (j, value, sign, *rest))


def _in_turn(text: str, *pieces: str | Reader) -> Iterator[tuple[Any, ...]]:
    """What the readers make of the text between the fixed words. No two readers are neighbours."""
    if not pieces:
        yield from [()] * (not text.strip())
    elif isinstance(first := pieces[0], str):
        if found := _pattern(first).match(text := text.lstrip()):
            yield from _in_turn(text[found.end() :], *pieces[1:])
    elif all(_pattern(words).search(text) for words in pieces if isinstance(words, str)):
        later = _pattern(str(pieces[1])).finditer(text) if pieces[1:] else None
        for end in [len(text)] if later is None else [found.start() for found in later]:
            for part in first(text[:end].strip()):
                yield from ((part, *rest) for rest in _in_turn(text[end:], *pieces[1:]))


@functools.cache
def _pattern(words: str) -> re.Pattern[str]:
    inner = r"\s+".join(map(re.escape, words.split()))
    return re.compile(r"\b" * words[0].isalpha() + inner + r"\b" * words[-1].isalpha())


def _matching(pattern: str) -> Reader:
    return lambda text: iter([text] if re.fullmatch(pattern, text, re.DOTALL) else [])


def _one_of(*words: str) -> Reader:
    return _matching("|".join(words))


_anything = _matching(".+")


def _number(text: str) -> Iterator[float]:
    return (x for x in map(float, _matching(NUMERAL)(text)) if abs(x) < 1e300)


def _sum(column: Reader, text: str) -> Iterator[tuple[Term, ...]]:
    def term(sign: str, text: str) -> Iterator[Term]:
        by = 1.0 if sign == "+" else -1.0
        yield from (Term(by, k) for k in column(text))
        yield from (Term(by * f, k) for f, k in _in_turn(text, _number, "*", column) if f)
        yield from (Term(by * f, k) for k, f in _in_turn(text, column, "*", _number) if f)
        yield from (Term(by / f, k) for k, f in _in_turn(text, column, "/", _number) if f)
        yield from (Term(by * x) for x in _number(text))
        yield from (Term(by * x, None, True) for (x,) in _in_turn(text, _number, "days"))
        yield from (Term(by, None, True, day) for day in _matching(DAY)(text))

    if text.startswith("-"):
        yield from _chain(term, "+-", text)
    yield from _chain(term, "+-", f"+{text}")


def _product(column: Reader, text: str) -> Iterator[tuple[Term, ...]]:
    def term(sign: str, text: str) -> Iterator[Term]:
        by = 1.0 if sign == "*" else -1.0
        yield from (Term(by, k) for k in column(text))
        yield from (Term(by * p, k) for k, p in _in_turn(text, column, "^", _number))
        yield from (Term(x**by) for x in _number(text) if x)

    return _chain(term, "*/", f"*{text}")


def _chain(
    term: Callable[[str, str], Iterator[Term]], signs: str, text: str, constants: int = 1
) -> Iterator[tuple[Term, ...]]:
    """Terms that each start with a sign. Only one is a constant, as names may be numbers too."""
    if not text:
        yield ()
    ends = (end for end in range(1, len(text) + 1) if end == len(text) or text[end] in signs)
    for end in ends:
        for first in term(text[0], text[1:end].strip()):
            if (left := constants - (first.column is None)) >= 0:
                yield from ((first, *rest) for rest in _chain(term, signs, text[end:], left))
