"""What the text in a column means: numbers, times or labels. What is ambiguous is refused."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxrfde.cli import _dates
from jaxrfde.cli._options import Layout
from jaxrfde.cli._writing import NUMBER

_GAPS = ["", "na", "n/a", "nan", "null", "#n/a", "<na>", "nat"]
_GAPS_AMONG_VALUES = [*_GAPS, "none", "-", "?", ".", "\\n"]
_SPACES = " \u00a0\u202f'’"  # between thousands
_AMOUNT = r"[-+(]?[$€£¥]?\s?-?[0-9][0-9.,]*\s?[%€)-]?"
_CODE = r"0[0-9]+|[0-9]{17,}"  # a number would lose its zeros, or its last digits
_FEW_VALUES = 20  # distinct numbers, which may be labels like "8" beside "10+"


class Sheet:
    """A table of text. Where a column's numbers are clear, they are respelled with points."""

    def __init__(self, cells: pd.DataFrame, layout: Layout) -> None:
        self.cells, self.layout, self._doubts, self._formats = cells.copy(), layout, {}, {}
        readings = {name: _readings(self._filled(name), layout) for name in cells}
        marks = {mark for own in readings.values() if len(own) == 1 for mark in own if mark}
        for name, own in readings.items():
            if len(own) == 2 and marks == {","}:  # the other columns have decimal commas
                own = {",": own[","]}
            elif len(own) == 2 and not self._filled(name).str.contains(",").any():
                own = {".": own["."]}
            text = self._filled(name)
            if len(own) == 2:
                problem = "could have a decimal mark or a thousands separator"
                advice = "use --decimal ',' or --thousands ','"
                doubted = text[own["."] != own[","]]
                self._doubts[name] = _fault(name, doubted, f"{problem}; {advice}")
            elif not own and layout.decimal != "." and self._are(name, NUMBER):
                problem = f"has a point, but --decimal is {layout.decimal!r}"
                self._doubts[name] = _fault(name, text[text.str.contains("[.]")], problem)
            elif own:
                self.cells.loc[text.index, name] = next(iter(own.values()))

    def frame(self, names: list[str], kinds: Mapping[str, str]) -> pd.DataFrame:
        """These columns, each read as its kind, or else as what it seems to be."""
        is_numeric = all(self._are(name, NUMBER) for name in names if name not in kinds)
        read = {"category": self.labels, "time": self.times}
        kind = lambda name: kinds.get(name) or ("number" if is_numeric else self._kind(name))
        return pd.DataFrame({name: read.get(kind(name), self.numbers)(name) for name in names})

    def numbers(self, name: str) -> pd.Series:
        text = self._filled(name)
        if name in self._doubts:
            raise self._doubts[name]
        x = text.where(text.str.fullmatch(NUMBER), "nan").astype(float)
        if not np.isfinite(x).all():
            raise _fault(name, text[~np.isfinite(x)], f"is no number; {_remedies(name)}")
        is_whole = not text.str.contains("[.eE]").any() and (abs(x) <= 2**53).all()
        return x.reindex(self.cells.index).astype("Int64" if is_whole else float)

    def times(self, name: str) -> pd.Series:
        text = self._filled(name)
        (times, self._formats[name]), *others = _dates.readings(text, self.layout.date_format)
        if times.isna().any():
            advice = f"set --date-format, {_remedies(name)}"
            raise _fault(name, text[times.isna()], f"is no date or time like the others; {advice}")
        for other, spelling in others:
            formats = f"{self._formats[name]!r} or {spelling!r}"
            problem = f"could have its day or its month first; use --date-format {formats}"
            raise _fault(name, text[times != other], problem)
        return times.reindex(self.cells.index)

    def labels(self, name: str, known: Iterable[Any] = ()) -> pd.Series:
        """`known` are a model's, which are never taken for gaps."""
        text, known = self.cells[name].str.strip(), list(known)
        is_gap = text.str.lower().isin(_GAPS)
        if not known and not is_gap.all() and text[~is_gap].str.fullmatch("[A-Z]{2}").all():
            is_gap &= text != "NA"  # among such codes, it is Namibia or North America
        by_text = {_plain(str(label)): label for label in known} | {str(k): k for k in known}
        by_text.pop("", None)
        found = {cell: by_text.get(cell, by_text.get(_plain(cell))) for cell in set(text)}
        others = text.astype(object).where(~is_gap, None)
        cells = [
            other if found[cell] is None else found[cell]
            for cell, other in zip(text, others, strict=True)
        ]
        return pd.Series(cells, text.index, object if known else "string")

    def spelling(self, name: str) -> str | None:
        """Of a column that was read as times, unless it is ISO's."""
        return self._formats.get(name)

    def _filled(self, name: str) -> pd.Series:
        text = self.cells[name].str.strip()
        return text[~text.str.lower().isin(_GAPS_AMONG_VALUES)]

    def _are(self, name: str, pattern: str) -> bool:
        return bool(self._filled(name).str.fullmatch(pattern).all())

    def _kind(self, name: str) -> str:
        """A column that is mostly values is held to that, so that a stray cell is reported."""
        text = self._filled(name)
        is_number = text.str.fullmatch(NUMBER)
        if text.loc[is_number].str.fullmatch(_CODE).any():
            return "category"
        if is_number.all() or name in self._doubts:
            return "number"
        if _dates.readings(text.head(200), self.layout.date_format)[0][0].notna().mean() > 0.5:
            return "time"
        amounts = text.loc[is_number | text.str.fullmatch(_AMOUNT)]
        is_varied = amounts.nunique() > _FEW_VALUES or amounts.str.contains("[.,]").any()
        return "number" if is_varied and 2 * len(amounts) > len(text) else "category"


def _readings(text: pd.Series, layout: Layout) -> dict[str, pd.Series]:
    """The column as plain numbers, by each decimal mark that makes it so; by "" if either would."""
    text, found = text.str.replace("−", "-"), {}
    marks = {",": ["."], ".": [","]}.get(layout.thousands or "", [".", ","])
    for mark in marks if layout.decimal == "." else [layout.decimal]:
        point, group = re.escape(mark), f"[{_SPACES}{',' if mark == '.' else '.'}]"
        grouped = rf"[+-]?[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+(?:{point}[0-9]+)?"
        pattern = "(?:" + NUMBER.replace(r"\.", point) + f"|{grouped})"
        if text.head(20).str.fullmatch(pattern).all() and text.str.fullmatch(pattern).all():
            found[mark] = text.str.replace(group, "", regex=True).str.replace(mark, ".")
    if len(found) == 2 and found["."].equals(found[","]):
        return {"": found["."]}
    return found


def _plain(label: str) -> str:
    """As a spreadsheet or pandas might have respelled it."""
    label = re.sub(r"^(-?[0-9]+)\.0$", r"\1", label.strip())
    return label.lower() if label.lower() in ("true", "false") else label


def _remedies(name: str) -> str:
    flags = f"--kind {shlex.quote(name + '=category')} or --kind {shlex.quote(name + '=ignore')}"
    return f"correct it, or when fitting use {flags}"


def _fault(name: str, cells: Any, problem: str) -> ValueError:
    return ValueError(f"{cells.iloc[0]!r} in row {cells.index[0]} of column {name!r} {problem}")
