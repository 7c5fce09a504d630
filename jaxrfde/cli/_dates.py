"""Reads dates, times of day and durations. Pandas proposes the formats."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from jaxrfde.cli._options import Layout
from jaxrfde.cli._writing import Spelling, about, stray

_ISO, _DURATION = "ISO8601", r"(-?[0-9]+ days?(,? \+?[0-9:.]+)?|[0-9]+:[0-9]{2}:[0-9.]+)"
_CLOCKS = "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M%p", "%I:%M:%S %p"
_UNPROPOSED = "%b %Y", "%B %Y", "%m/%Y", "%d%b%Y", *_CLOCKS, _DURATION
_ZONE = r":[0-9.]+(?: ?[AP]M)? ?(Z|[A-Z]{3,4}|[+-][0-9]{2}:?[0-9]*)"


def formats(text: pd.Series, given: str | None) -> list[str]:
    """Those that fit some cell, if most cells are times."""
    some = text.drop_duplicates().sample(frac=1, random_state=0).head(40)
    if given and 2 * _parse(some, given).count() > len(some):
        return [given]
    # The given one may be meant for another column, but it still says if days come first.
    orders = {"%d": [True], "%m": [False]}.get((given or "")[:2], [False, True])
    guesses = dict.fromkeys(_guess(cell, is_day_first) for cell in some for is_day_first in orders)
    fits = pd.DataFrame({own: _parse(some, own).notna() for own in [_ISO, *guesses, *_UNPROPOSED]})
    return list(fits.loc[:, fits.any()]) if 2 * fits.to_numpy().any(1).sum() > len(some) else []


def read(text: pd.Series, layout: Layout) -> tuple[pd.Series, Spelling | None]:
    readings = {own: _parse(text, own) for own in formats(text, layout.date_format) or [_ISO]}
    best, times = max(readings.items(), key=lambda reading: reading[1].count())
    if times.hasnans:
        raise stray(text[times.isna()], "is no date or time like the rest or like --date-format")
    for own, other in readings.items():
        if "%d" in own and not other.hasnans and (other != times).any():
            problem = "could have its day or its month first; use --date-format"
            raise ValueError(about(text[other != times], f"{problem} {best!r} or {own!r}"))
    if "%y" in best:  # pandas takes it for 1969 to 2068, so that a birth may lie ahead
        last = layout.last_year or pd.Timestamp.now().year
        if not layout.last_year and (is_ahead := times.dt.year > last).any():
            advice = f"say the latest year that it can be, as in --last-year {last}"
            raise ValueError(about(text[is_ahead], f"could be in either century; {advice}"))
        shifts = times.groupby((last - times.dt.year) // 100 * 100)
        times = pd.Series(shifts.transform(lambda own: own + pd.DateOffset(years=own.name)))
    return times, None if best in (_ISO, _DURATION) else Spelling(best)


def _guess(cell: str, is_day_first: bool) -> str:
    # Pandas proposes nothing for an afternoon on a 12-hour clock, or for a year of two digits.
    cell = re.sub(r"(?i)[0-9]+(:[0-9:.]+ ?)[ap]m", r"10\1AM", cell[:80])
    cell, is_short = re.subn(r"^([0-9]{1,2}\W\w+\W)[0-9]{2}\b", r"\g<1>2000", cell)
    with warnings.catch_warnings(action="ignore"):  # that the day did not come first
        found = guess_datetime_format(cell, is_day_first) or ""
    is_date = "%Y" in found and re.search("%[mbB]", found) and not re.match("%Y.?%d", found)
    return found.replace("%Y", "%y" if is_short else "%Y") if is_date else _ISO


def _parse(text: pd.Series, form: str) -> pd.Series:
    """A cell that is spelled otherwise is null. Zones that differ, as in summer, become UTC."""
    if form == _DURATION:
        return pd.to_timedelta(text.where(text.str.fullmatch(_DURATION)), errors="coerce")
    zones = text.str.extract(_ZONE)[0]
    text = text.where(zones.notna() == (2 * zones.count() > len(text)), "")
    if form == _ISO:
        text = text.where(text.str.match("[0-9]{4}-[0-9]{2}-"), "").str.replace(" UTC", "Z")
    text = text.where(text.str.contains("[0-9]"))  # or pandas would read "now" and "today"
    times = pd.to_datetime(text, format=form, errors="coerce", utc=zones.nunique() > 1)
    return times.dt.time if form in _CLOCKS else times
