"""Gets the cells of delimited text."""

import csv
import io
import itertools
import re
import shutil
import sys
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxrfde.cli._options import Layout
from jaxrfde.cli._writing import TEXT
from jaxrfde.tables._columns.frames import check_width

_TITLE_ROWS = 20
_ROWS_AT_ONCE = 2**16  # as Python strings, which take several times Arrow's memory
# Between tabs, a quotation mark is often just that. This finds one that opens no quoted cell.
_LOOSE_QUOTE = r'(?m)(?:^|\t)(?:"(?:[^"\t]|"")*+"(?![^\t\r\n])|("))'
# Pandas only unpacks and decodes. If it cut the fields, it would pad a short row in silence.
_UNCUT: dict = dict(sep="\0", lineterminator="\n", quoting=3, skip_blank_lines=False, dtype=str)


class Text:
    """A file of delimited text, which can be read again and again."""

    def __init__(self, path: Path, layout: Layout, is_strict: bool = False) -> None:
        """If it is strict, no row but the first has a say in how the others are read."""
        self._file: Any = path
        self._layout = layout
        if str(path) == "-" or (path.exists() and not path.is_file()):  # a pipe is read only once
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            pipe = sys.stdin.buffer if str(path) == "-" else path.open("rb")
            shutil.copyfileobj(pipe, self._file)
        csv.field_size_limit(2**31 - 1)
        sep = {"tab": "\t", "\\t": "\t"}.get(layout.sep or "", layout.sep)
        self.sep = sep or _separator(list(itertools.islice(self._lines(), 1 if is_strict else 500)))
        is_loose = self.sep == "\t" and not is_strict and self._has_loose_quote()
        self._quote = None if is_loose else '"'

    def rows(self) -> Iterator[pd.DataFrame]:
        """Every row, the header too, in batches. A short row ends in nulls."""
        if len(self.sep) > 1:  # a pattern, such as \s+
            yield from _in_frames(re.split(self.sep, line.strip()) for line in self._lines())
            return
        rows = csv.reader(self._lines(), delimiter=self.sep, quotechar=self._quote, strict=True)
        try:
            yield from _in_frames(rows)
        except csv.Error:
            place = f"on or before line {rows.line_num + self._layout.skip_rows}"
            raise ValueError(f"a quotation mark is out of place, {place}") from None

    def _lines(self) -> Iterator[str]:
        if not isinstance(self._file, Path):
            self._file.seek(0)
        settings = {"encoding": self._layout.encoding, "chunksize": _ROWS_AT_ONCE} | _UNCUT
        with pd.read_csv(self._file, names=[0], na_filter=False, **settings) as chunks:
            texts = (io.StringIO("\n".join([*chunk[0], ""]), newline="") for chunk in chunks)
            lines = itertools.chain.from_iterable(texts)
            yield from itertools.islice(lines, self._layout.skip_rows, None)

    def _has_loose_quote(self) -> bool:
        rest = ""
        for lines in _in_lists(self._lines()):
            text, tab, rest = (rest + "".join(lines)).rpartition("\t")  # no quoted cell spans that
            if any(re.findall(_LOOSE_QUOTE, text)):
                return True
            rest = tab + rest
        return any(re.findall(_LOOSE_QUOTE, rest))


def _in_lists(items: Iterator[Any]) -> Iterator[list[Any]]:
    return iter(lambda: list(itertools.islice(items, _ROWS_AT_ONCE)), [])


def _in_frames(rows: Iterator[list[str]]) -> Iterator[pd.DataFrame]:
    def checked() -> Iterator[list[str]]:
        for row in rows:
            check_width("it", len(row))
            yield row

    return (pd.DataFrame(padded(batch), dtype=TEXT) for batch in _in_lists(checked()))


def padded(rows: list[list[Any]]) -> list[list[Any]]:
    width = max(map(len, rows), default=0)
    return [row if len(row) == width else row + [None] * (width - len(row)) for row in rows]


def _separator(lines: list[str]) -> str:
    """The one that cuts the most rows into the same number of fields."""
    even_rows = Counter()
    for sep in ",;\t|":
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=sep) if len(row) > 1)
        even_rows[sep] = max(widths.values(), default=0)
    (best, most), (rival, as_many) = even_rows.most_common(2)
    if most == as_many > 0:
        raise ValueError(f"it could be separated by {best!r} or by {rival!r}; set --sep")
    return best


def title_rows(is_filled: np.ndarray) -> int:
    """A title fills at most half the width. A header that is blank over an index is no title."""
    if not is_filled.any():
        return 0
    counts = is_filled.sum(1)
    is_title = (2 * counts <= counts.max()) & is_filled[:, is_filled.any(0).argmax()]
    return int((is_title | (counts == 0))[:_TITLE_ROWS].argmin())
