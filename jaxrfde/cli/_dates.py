"""Reads dates, times of day and durations. Pandas proposes the formats."""

import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

_ISO = r"[0-9]{4}-[0-9]{2}-[0-9]{2}.*"
_ZONED = r".*:[0-9.]+\s?(?:Z|[+-][0-9]{2}:?[0-9]{0,2})"
_DURATION = r"-?[0-9]+ days?,? \+?[0-9:.]+|[0-9]+:[0-9]{2}:[0-9.]+"
_CLOCKS = "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"
# Pandas proposes no year of two digits.
_SHORT_YEARS = "%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y", "%d %b %y"

Reading = tuple[pd.Series, str | None]  # times, and their format unless `str` would do


def readings(text: pd.Series, date_format: str | None) -> list[Reading]:
    """The different readings that explain the most cells. The others are null."""
    some = text.drop_duplicates().head(200)
    if some.str.fullmatch(_ISO).sum() * 2 >= len(some):
        return [(_iso(text), None)]
    formats = [date_format] if date_format and _read(some, date_format).notna().any() else []
    found: list[Reading] = [(_read(text, own), own) for own in formats or _formats(some)]
    found += [(_read(text, own).dt.time, None) for own in _best(some, _CLOCKS)]
    if some.str.fullmatch(_DURATION).any():
        durations = pd.to_timedelta(text.where(text.str.fullmatch(_DURATION)), errors="coerce")
        found.append((durations, None))
    if not found:
        return [(pd.Series(pd.NaT, text.index), None)]
    first, *others = sorted(found, key=lambda reading: -reading[0].count())
    is_rival = lambda own: own.count() == first[0].count() and not own.equals(first[0])
    return [first, *(other for other in others if other[1] and is_rival(other[0]))]


def _iso(text: pd.Series) -> pd.Series:
    """Offsets that differ, as across summer time, become UTC."""
    is_zoned = text.str.fullmatch(_ZONED)
    text = text.where(is_zoned == (2 * is_zoned.sum() > len(text)))
    is_mixed = is_zoned.any() and text.str.extract(r"(Z|[+-][0-9:]+)$")[0].nunique() > 1
    return pd.to_datetime(
        text, format="ISO8601", errors="coerce", utc=bool(is_mixed and is_zoned[text.notna()].all())
    )


def _formats(some: pd.Series) -> list[str]:
    cells = some.loc[some.str.contains("[0-9]")].head(20)
    with warnings.catch_warnings(action="ignore"):  # that the day did not come first
        guesses = [guess_datetime_format(cell, first) for cell in cells for first in (False, True)]
    has_month = lambda own: any(part in own for part in ("%m", "%b", "%B"))
    is_date = lambda own: (
        "%Y" in own and has_month(own) and not own.startswith(("%Y/%d", "%Y.%d", "%Y-%d", "%Y%d"))
    )
    guesses = [own for own in dict.fromkeys(guesses) if own and is_date(own)]
    short = [day + clock for day in _SHORT_YEARS for clock in ("", *(" " + c for c in _CLOCKS))]
    return _best(some, guesses + short) if len(cells) else []


def _best(some: pd.Series, formats: list[str] | tuple[str, ...]) -> list[str]:
    counts = {own: _read(some, own).count() for own in formats}
    return [own for own, count in counts.items() if 0 < count == max(counts.values())]


def _read(text: pd.Series, spelling: str) -> pd.Series:
    return pd.to_datetime(text, format=spelling, errors="coerce", utc="%z" in spelling.lower())
