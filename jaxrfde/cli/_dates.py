"""Reads dates, times of day and durations. Pandas proposes the formats."""

import datetime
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
_ZONE_NAME = r"(:[0-9.]+(?: ?[AaPp][Mm])?) ([A-Z]{3,5}|[ECMP]T|[A-Z][a-z]+/[\w/]+)\b"
_FAR_YEAR = r"(?:^|[^0-9])(?:0[0-9]|1[0-6]|2[2-9]|[3-9][0-9])[0-9]{2}(?:$|[^0-9])"


def formats(text: pd.Series, given: str | None) -> list[str]:
    """Those that fit some cell, if most cells are times."""
    some = text.drop_duplicates().sample(frac=1, random_state=0).head(40)
    if given and 2 * _parse(some, given).count() > len(some):
        return [given]
    some = _plain_zones(some).str.replace(_ZONE_NAME, r"\1 UTC", regex=True)
    # The given one may be meant for another column, but it still says if days come first.
    orders = {"%d": [True], "%m": [False]}.get((given or "")[:2], [False, True])
    guesses = dict.fromkeys(_guess(cell, is_day_first) for cell in some for is_day_first in orders)
    forms = _ISO, *guesses, *_UNPROPOSED
    fits = pd.DataFrame({form: _parse(some, form).notna() for form in forms})
    return list(fits.loc[:, fits.any()]) if 2 * fits.to_numpy().any(1).sum() > len(some) else []


def read(text: pd.Series, layout: Layout) -> tuple[pd.Series, Spelling | None]:
    forms = formats(text, layout.date_format) or [_ISO]
    plain = text if forms == [layout.date_format] else _plain_zones(text)
    names = plain.str.extract(_ZONE_NAME)[1].fillna("UTC")
    if forms != [layout.date_format] and (is_named := names != "UTC").any():
        # CST is in America and in China, and Europe/Paris has one hour twice a year.
        problem = "names its zone, which can mean several offsets; write an offset such as -05:00"
        advice = "or to read the clock alone, put the name in --date-format"
        raise ValueError(about(text[is_named], f"{problem}, {advice}"))
    readings = {form: _parse(plain, form) for form in forms}
    best, times = max(readings.items(), key=lambda reading: reading[1].count())
    if times.hasnans:
        raise stray(text[times.isna()], "is no date or time like the rest or like --date-format")
    for form, other in readings.items():
        if "%d" in form and not other.hasnans and (other != times).any():
            problem = "could have its day or its month first; use --date-format"
            raise ValueError(about(text[other != times], f"{problem} {best!r} or {form!r}"))
    if "%y" in best:  # pandas takes it for 1969 to 2068, so that a birth may lie ahead
        last = layout.last_year or pd.Timestamp.now().year
        if not layout.last_year and (is_ahead := times.dt.year > last).any():
            advice = f"say the latest year that it can be, as in --last-year {last}"
            raise ValueError(about(text[is_ahead], f"could be in either century; {advice}"))
        shifts = times.groupby((last - times.dt.year) // 100 * 100)
        times = pd.Series(shifts.transform(lambda part: part + pd.DateOffset(years=part.name)))
    return times, None if best in (_ISO, _DURATION) else Spelling(best)


def _plain_zones(text: pd.Series) -> pd.Series:
    """Without a name beside an offset, and with UTC for GMT."""
    text = text.str.replace(r"([0-9M] ?)(?:UTC|GMT)([+-][0-9])", r"\1\2", regex=True)
    text = text.str.replace(r"(:[0-9.]+ ?[+-][0-9:]{4,5}) [A-Z]{3,5}$", r"\1", regex=True)
    return text.str.replace(" GMT", " UTC")


def _guess(cell: str, is_day_first: bool) -> str:
    # Pandas 2 knows no far year, and the calendar repeats every 400.
    near = lambda year: f"{year[1]}{1800 + (int(year[2]) - 1800) % 400}"
    cell = re.sub(r"^([^:]*?)\b([0-9]{4})\b", near, cell[:80])
    # Pandas proposes nothing for an afternoon on a 12-hour clock, or for a year of two digits.
    cell = re.sub(r"(?i)[0-9]+(:[0-9:.]+ ?)[ap]m", r"10\1AM", cell)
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
    if form in _CLOCKS:
        return times.dt.time
    if times.dt.nanosecond.any():
        return times
    # Pandas 2 reads only the years that nanoseconds reach, 1677 to 2262.
    far = text.loc[times.isna() & text.str.contains(_FAR_YEAR, na=False)]
    far = far.map({cell: _far_time(cell, form) for cell in far.unique()}.get).dropna()
    times = times.dt.as_unit("us")
    if len(far):
        if times.dt.tz is None and far.iloc[0].tzinfo:
            times = times.dt.tz_localize("UTC")
        times = times.fillna(pd.Series(far.tolist(), far.index, times.dtype))
    return times


def _far_time(cell: str, form: str) -> datetime.datetime | None:
    try:
        if form == _ISO:
            return datetime.datetime.fromisoformat(cell)
        time = datetime.datetime.strptime(cell, form)
    except ValueError:
        return None
    return time.replace(tzinfo=datetime.UTC) if "%Z" in form else time
