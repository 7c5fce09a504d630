"""Finds the columns that name a person or a thing, by their names and by their values."""

import functools
import numbers
import re
import uuid
from collections.abc import Hashable, Mapping

import numpy as np

from jaxrfde.tables._columns import vocabulary
from jaxrfde.tables._columns.frames import Cells

EMAIL = r"\s*[^@\s]+@[^@\s]+\s*"
UUID = r"(?i:\{?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\}?)"
_HOST = r"\d{1,3}(?:\.\d{1,3}){3}|(?i:[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){5,7})"
_ADDRESS = f"{EMAIL}|{UUID}|{_HOST}"
_IBAN = r"[A-Z]{2}\d\d(?: ?[A-Z0-9]){11,30}"
_SERIAL = rf"\+?(?:[ ()./-]*\d){{7,}}|(?i:[0-9a-f]{{16,}})|[A-Za-z]+[-_#]?\d{{4,}}|{_IBAN}"
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:\d\d?|[A-Za-z]+)[-/. ]\d\d|[A-Za-z]+ \d\d?, \d{4}"
_VALUE = rf"(?:{_DATE})(?:\d\d)?(?:[ T,]+\d\d?:.*)?|\d\d?:\d\d.*|\W*[\d,]*\d[.,]\d+\W*"

LONE_SHARE = 0.7  # of cells whose value is theirs alone, past which text is no label
MANY = 20  # distinct values, or repeats of them, from which a pattern is no accident
_MOST_WORDS = 3  # in a name; longer text is a note
_ROWS, _RUNS = 20_000, 20  # that are looked at, in so many runs from the first row to the last


class Column:
    """What the search knows of one."""

    def __init__(self, name: Hashable, cells: Cells) -> None:
        self.words, self._whole, n = vocabulary.words_in(name), cells, len(cells.values)
        starts = np.linspace(0, n - _ROWS // _RUNS, _RUNS).astype(int)
        rows = (starts[:, None] + np.arange(_ROWS // _RUNS)).ravel()
        self.cells = cells.at(rows) if n > _ROWS else cells

    @property
    def is_plain(self) -> bool:
        """Not if it holds lists or the like, as one that is ignored may."""
        known = self._whole.known
        return known.dtype != object or all(type_.__hash__ for type_ in set(map(type, known)))

    @functools.cached_property
    def codes(self) -> np.ndarray:
        return number_values(self.cells)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes >= 0], minlength=1)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """The rows of each value, in the whole column."""
        return np.bincount(number_values(self._whole) + 1)[1:]

    @property
    def size(self) -> int:
        return len(self.counts)

    @property
    def is_lone(self) -> bool:
        return (self.counts == 1).sum() > LONE_SHARE * self.counts.sum()

    @property
    def is_varied(self) -> bool:
        return len(self.counts) >= MANY or self.is_lone

    @functools.cached_property
    def numbers(self) -> np.ndarray | None:
        """The distinct ones of the whole column, if they are whole."""
        found = whole_numbers(self._whole)
        return None if found is None else np.unique(found)

    @functools.cached_property
    def texts(self) -> list[str]:
        """Some of the distinct ones, if the column holds text."""
        known = self.cells.values[self.codes >= 0]
        if known.dtype != object or not any(isinstance(c, str | uuid.UUID | bytes) for c in known):
            return []
        distinct = list(dict.fromkeys(known))
        some = distinct[:: len(distinct) // 500 + 1]
        return [cell.hex() if isinstance(cell, bytes) else str(cell).strip() for cell in some]

    @functools.cached_property
    def could_be_a_name(self) -> bool:
        """Whether its values may be mere names, so that nothing is lost if they are made up."""
        if self.texts:
            is_short = float(np.median([len(text.split()) for text in self.texts])) <= _MOST_WORDS
            return is_short and not (self.mostly(_VALUE) or vocabulary.names_a_note(self.words))
        if not self.could_be_codes:
            return False
        return self.is_serial or self.is_counter or vocabulary.ends_in_id(self.words)

    @functools.cached_property
    def could_be_codes(self) -> bool:
        """Whether they are whole numbers, of which nothing says that they are amounts or times."""
        if whole_numbers(self.cells) is None or self.numbers is None:
            return False
        values = np.asarray(self.numbers, float)
        return not (vocabulary.names_a_quantity(self.words) or values[0] < 0 or _are_times(values))

    @property
    def is_ordered(self) -> bool:
        """Whether its codes are the ranks of numbers or times."""
        return self.cells.values.dtype.kind in "iufmM"

    @property
    def is_measure(self) -> bool:
        return self.is_ordered and not self.could_be_a_name

    @property
    def is_counter(self) -> bool:
        values = np.asarray(self.numbers, float)
        return values[-1] - values[0] < 1.25 * len(values)

    @property
    def is_serial(self) -> bool:
        """Whether they are long numbers that are seldom round."""
        values = np.asarray(self.numbers)
        return np.mean(values % 10 == 0) < 0.5 and np.median(values.astype(float)) >= 1e6

    def matches(self, pattern: str) -> int:
        return sum(bool(re.fullmatch(pattern, text)) for text in self.texts)

    def mostly(self, pattern: str) -> bool:
        return 2 * self.matches(pattern) > len(self.texts)


def find_keys(columns: Mapping[Hashable, Column], candidates: list[Hashable]) -> list[Hashable]:
    """Of the candidates. The other columns are evidence."""
    others = lambda name: [column for other, column in columns.items() if other != name]
    return [name for name in candidates if _is_key(columns[name], others(name))]


def whole_numbers(cells: Cells) -> np.ndarray | None:
    """The known cells, if there are some and all are whole numbers."""
    known = cells.known
    if known.dtype == object:
        is_number = lambda cls: issubclass(cls, numbers.Number) and cls is not bool
        if not all(map(is_number, set(map(type, known)))):
            return None
    elif known.dtype.kind not in "iuf":
        return None
    if not len(known) or not np.isfinite(known.astype(float)).all() or (known % 1 != 0).any():
        return None
    return np.array(list(map(int, known)), object) if known.dtype == object else known


def number_values(cells: Cells) -> np.ndarray:
    """Equal cells get equal numbers from 0, and gaps and blanks get -1."""
    codes = np.full(len(cells.values), -1)
    if cells.values.dtype != object:
        codes[~cells.is_gap] = np.unique(cells.known, return_inverse=True)[1]
        return codes
    is_blank = lambda cell: isinstance(cell, str) and not cell.strip()
    distinct = (cell for cell in dict.fromkeys(cells.known) if not is_blank(cell))
    places = {cell: i for i, cell in enumerate(distinct)}
    codes[~cells.is_gap] = [places.get(cell, -1) for cell in cells.known]
    return codes


def _is_key(column: Column, others: list[Column]) -> bool:
    words, is_text = column.words, bool(column.texts)
    if not is_text and (whole_numbers(column.cells) is None or column.numbers is None):
        return False
    if vocabulary.names_an_owner(words) or column.mostly(_ADDRESS) or column.matches(EMAIL) >= MANY:
        return True
    if vocabulary.names_a_category(words):
        return column.is_lone and vocabulary.suggests_a_key(words)
    if vocabulary.suggests_a_key(words) and (is_text or not vocabulary.names_a_measure(words)):
        return column.is_varied
    return _is_text_key(column) if is_text else _is_number_key(column, others)


def _is_text_key(column: Column) -> bool:
    if column.mostly(_VALUE) or vocabulary.names_a_note(column.words):
        return False
    is_short = lambda text: len(text.split()) <= _MOST_WORDS + 1
    are_names = (vocabulary.is_personal_name(text) and is_short(text) for text in column.texts)
    if column.is_varied and (column.mostly(_SERIAL) or np.mean(list(are_names)) > 0.3):
        return True
    return column.could_be_a_name and column.is_lone and column.size >= MANY


def _is_number_key(column: Column, others: list[Column]) -> bool:
    values = np.asarray(column.numbers, float)
    if len(values) < MANY or not column.could_be_a_name:
        return False
    digits = np.floor(np.log10(np.maximum(values[[0, -1]], 1))) + 1
    if column.is_serial and digits[0] == digits[1] >= 8:
        return True
    is_count = column.counts.max() == 1 and column.is_counter
    return is_count and not any(_runs_along(column, other) for other in others)


def _are_times(values: np.ndarray) -> bool:
    """Years, dates such as 20190314, or seconds, or smaller units, since 1970."""
    first, last = (f"{value:.0f}" for value in values[[0, -1]])
    if len(first) != len(last):
        return False
    is_stamp = len(first) in (10, 13, 16, 19) and last < "22"
    is_dated = len(first) in (4, 6, 8, 10, 12, 14) and first >= "18" and last < "22"
    return is_stamp or is_dated


def _runs_along(counter: Column, other: Column) -> bool:
    """Whether neighbours by the counter are alike in the other column, as steps in time are."""
    codes = other.codes[np.argsort(counter.codes)]
    if len(other.counts) < 2 or (other.texts and other.is_lone):
        return False
    centred = codes - codes.mean()
    return abs(centred[1:] @ centred[:-1]) > 3 * (centred @ centred) / len(codes) ** 0.5
