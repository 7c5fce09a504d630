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
_DOTTED = r"\d{1,3}(?:\.\d{1,3}){3}"  # an IP address, or a version
_ADDRESS = rf"{EMAIL}|{UUID}|(?i:[0-9a-f]{{0,4}}(?::[0-9a-f]{{0,4}}){{5,7}})"
_IBAN = r"[A-Z]{2}\d\d(?: ?[A-Z0-9]){11,30}"
_SERIAL = rf"\+?(?:[ ()./-]*\d){{7,}}|(?i:[0-9a-f]{{16,}})|[A-Za-z]+[-_#]?\d{{4,}}|{_IBAN}"
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:\d\d?|[A-Za-z]+)[-/. ]\d\d|[A-Za-z]+ \d\d?, \d{4}"
_VALUE = rf"(?:{_DATE})(?:\d\d)?(?:[ T,]+\d\d?:.*)?|\d\d?:\d\d.*|\W*[\d,]*\d[.,]\d+\W*"
_YEAR = r"(?:19|20)\d\d"
# These are spelled as serial numbers are: a period, a band of amounts and a version.
_PERIOD = rf"\D*{_YEAR}(?:\D+{_YEAR})?\D*"
_LABEL = rf"{_PERIOD}|\d*0[01] ?- ?\d+(?:00|99)|\d+(?:\.\d+)*\.\d(?:\.\d+)*"

LONE_SHARE = 0.7  # of cells whose value is theirs alone, past which text is no label
MANY = 20  # distinct values, or repeats of them, from which a pattern is no accident
_MOST_WORDS = 3  # in a name; longer text is a note
_LONG = 8  # digits, from which numbers of one length may be serial ones
_LONGEST_SCALE = 101  # values that a measure may have without a hole, as a percentage does
_SURE = 5  # times its noise, by which an end must be rarer than the middle
_SMALL_PART = 31  # of a version's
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
    def sizes_by_value(self) -> np.ndarray:
        """The same, in the order of `numbers`."""
        return np.unique(np.asarray(whole_numbers(self._whole)), return_counts=True)[1]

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
        is_numbered = self.is_serial or self.is_counter or vocabulary.ends_in_id(self.words)
        return is_numbered and not self.thins_out

    @functools.cached_property
    def thins_out(self) -> bool:
        """Whether its whole numbers grow rare towards an end, as a measure's do and names' don't.

        The newest of many people have few rows too, but their numbers leave no holes.
        """
        values = np.asarray(self.numbers, float)
        if len(values) < MANY or (self.is_counter and len(values) > _LONGEST_SCALE):
            return False
        distances = np.diff(values, prepend=2 * values[0] - values[1])
        rarity = np.log(distances.clip(1) / self.sizes_by_value)
        n, noise = len(values), np.median(abs(np.diff(rarity)))
        end, middle = max(4, n // 10), rarity[n // 4 : -(n // 4)]
        lead = max(np.median(rarity[:end]), np.median(rarity[-end:])) - np.median(middle)
        return bool(lead > max(np.log(2), _SURE * noise / end**0.5))

    @property
    def has_long_numbers(self) -> bool:
        """All of one length, as those of accounts and phones are."""
        lengths = {len(str(int(value))) for value in np.asarray(self.numbers)[[0, -1]]}
        return self.is_serial and len(lengths) == 1 and min(lengths) >= _LONG

    @property
    def is_personal(self) -> bool:
        """Whether its text is spelled as people's names or addresses are."""
        if not self.texts:
            return False
        short = [text for text in self.texts if len(text.split()) <= _MOST_WORDS + 1]
        are_names = vocabulary.count_personal_names(short) > 0.3 * len(self.texts)
        return self.has_addresses or (self.is_varied and are_names)

    @property
    def has_addresses(self) -> bool:
        if self.mostly(_DOTTED):
            parts = re.findall(r"\d+", " ".join(self.texts))
            return self.is_lone or max(map(int, parts)) > _SMALL_PART
        return self.mostly(_ADDRESS) or self.matches(EMAIL) >= MANY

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


def may_be_people(column: Column) -> bool:
    """Whether its name may be a person's or a measure's, and its numbers don't say which."""
    if column.texts or not vocabulary.may_describe_a_person(column.words):
        return False
    if vocabulary.names_a_measure(column.words):
        return False
    is_repeated = column.size >= MANY and not column.is_lone
    return is_repeated and column.could_be_codes and not column.thins_out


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
    if vocabulary.names_an_owner(words) or column.has_addresses:
        return True
    if vocabulary.names_a_category(words):
        return column.is_lone and vocabulary.suggests_a_key(words)
    if vocabulary.suggests_a_key(words) and (is_text or _bears_its_name_out(column)):
        return column.is_varied
    return _is_text_key(column) if is_text else _is_number_key(column, others)


def _bears_its_name_out(column: Column) -> bool:
    """Whether whole numbers are like those of the key that their name suggests."""
    words, values = column.words, np.asarray(column.numbers, float)
    if vocabulary.names_a_measure(words):
        return False
    if values[0] >= 1800 and values[-1] < 2200:  # years, unless the name is a person's
        return vocabulary.is_about_people(words) and not vocabulary.may_describe_a_person(words)
    if vocabulary.names_a_contact(words) and column.is_serial:
        return True  # though phones crowd into a few areas
    if vocabulary.may_describe_a_person(words):
        return column.could_be_a_name and (
            column.is_counter if column.is_lone else column.is_serial
        )
    if vocabulary.names_an_identifier(words) and len(values) > _LONGEST_SCALE:
        return True
    return column.has_long_numbers or not column.thins_out


def _is_text_key(column: Column) -> bool:
    if column.mostly(_VALUE) or vocabulary.names_a_note(column.words):
        return False
    is_serial = column.mostly(_SERIAL) and column.matches(_LABEL) < 0.9 * len(column.texts)
    if column.is_personal or (column.is_varied and is_serial):
        return True
    return column.could_be_a_name and column.is_lone and column.size >= MANY


def _is_number_key(column: Column, others: list[Column]) -> bool:
    values = np.asarray(column.numbers, float)
    if len(values) < MANY or not column.could_be_a_name:
        return False
    if column.has_long_numbers and (column.is_counter or not column.is_lone):
        return True  # chance would neither crowd such numbers, nor repeat them
    # An amount is often of the least such length, and it does no harm to model unique numbers.
    is_long = column.has_long_numbers and values[0] >= 10**_LONG
    is_count = column.counts.max() == 1 and column.is_counter
    return (is_long or is_count) and not any(_runs_along(column, other) for other in others)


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
