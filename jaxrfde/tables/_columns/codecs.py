"""How a column of numbers or times becomes float64 numbers, and comes back."""

import dataclasses
import datetime
import decimal
import numbers
from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np

from jaxrfde._chains.kinds import INTEGER, NUMBER, TIME, Kind
from jaxrfde._data.gate import Gate
from jaxrfde._data.steps import any_step
from jaxrfde.tables._columns import floats, spelled_dates
from jaxrfde.tables._columns.frames import Cells, Frame
from jaxrfde.tables._columns.literals import from_json

EXACT = 2**53  # the largest whole number that float64 can count to
TOO_LONG = "integers beyond 2⁵³ would lose digits"
_STEPS_A_DAY = [1, 24, 48, 96, 288, 1440, *(86400 * 1000**k for k in range(4))]
_MIDNIGHT = datetime.datetime(1970, 1, 1)


@dataclasses.dataclass(frozen=True)
class Codec:
    """Every field is JSON."""

    literal: Any  # the column's name
    dtype: Any
    is_empty: bool = dataclasses.field(default=False, kw_only=True)  # it had only gaps

    @property
    def name(self) -> Hashable:
        return from_json(self.literal)

    def unrounded(self) -> Self:
        """With a `decode` that keeps values between the steps."""
        return self

    def spelled_as(self, cells: Cells) -> Self:
        """With a `decode` whose values are of the same sort as these, which are not all gaps."""
        return self

    def fault(self, problem: str) -> ValueError:
        return ValueError(f"column {self.name!r} {problem}")


@dataclasses.dataclass(frozen=True)
class Number(Codec):
    origin: ClassVar[int] = 0

    kind: str
    step: float
    form: str  # of its cells: "native", "Decimal", "object" or "text"
    room: list[float]  # what its dtype can hold
    decimals: int | None  # that its dtype keeps, if it is one of decimals
    single_digits: int  # to which it spells float32s, as 77.8000030517578 does 77.8; or 0
    readings: int = 0  # of those digits by pandas, each of which may have shifted the last
    spellings: list[float] = dataclasses.field(default_factory=list)  # where it has other floats

    @property
    def core_kind(self) -> Kind:
        return INTEGER if self.kind == INTEGER else NUMBER

    def unrounded(self) -> Self:
        """`encode` puts float32s on their steps, so only those are spelled anew."""
        codec = dataclasses.replace(self, step=0.0, decimals=None)
        if self.single_digits and self.step:
            return codec
        return dataclasses.replace(codec, single_digits=0, spellings=[])

    def with_spellings(self, cells: Cells, gate: Gate) -> Self:
        """With a `decode` that gives the very floats of these cells, as far as the gate allows."""
        if self.kind == INTEGER or self.form == "Decimal" or cells.values.dtype == np.float32:
            return self
        x = self._numbers_in(cells)
        return dataclasses.replace(self, spellings=floats.find_spellings(x, self._floats(x), gate))

    def spelled_as(self, cells: Cells) -> Self:
        return dataclasses.replace(self, form=form_of(cells))

    def encode(self, cells: Cells) -> np.ndarray:
        x = self._numbers_in(cells)
        if self.single_digits:
            plain = self._on_step(x)
            return np.where(np.isclose(plain, x, 2e-7, 0), plain, x)
        return x

    def _numbers_in(self, cells: Cells) -> np.ndarray:
        if cells.values.dtype.kind in "mM":
            raise self.fault("holds times, but should hold numbers")
        try:
            x = np.array(cells.values, float)
        except (TypeError, ValueError) as error:
            problem = f"should hold numbers ({error}); correct it, or change its kind"
            raise self.fault(problem) from None
        x[cells.is_gap] = np.nan
        return x

    def decode(self, x: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        x = np.clip(floats.respelled(self._floats(x), self.spellings), self.room[0], self.room[1])
        if self.form == "native":
            return x
        plain = int if self.kind == INTEGER else float
        spell = {"Decimal": lambda v: decimal.Decimal(repr(v)), "text": str, "object": plain}
        return np.array([None if np.isnan(v) else spell[self.form](plain(v)) for v in x], object)

    def _floats(self, x: np.ndarray) -> np.ndarray:
        x = self._on_step(x)
        x = floats.as_single(x, self.single_digits, self.readings) if self.single_digits else x
        return x if self.decimals is None else x.round(self.decimals)

    def _on_step(self, x: np.ndarray) -> np.ndarray:
        if not self.step:
            return x
        decimals = max(0, -int(decimal.Decimal(repr(self.step)).normalize().as_tuple().exponent))
        x = np.round(x / self.step) * self.step
        return (np.round(x, decimals) if decimals < 15 else x) + 0.0


def fit_number(base: Codec, cells: Cells, kind: str, frame: Frame) -> Number:
    values, room = cells.values, list(map(float, frame.room(base.name)))
    room = [max(room[0], -EXACT), min(room[1], EXACT)] if values.dtype.kind in "iu" else room
    decimals = frame.decimals(base.name)
    codec = Number(base.literal, base.dtype, kind, 0, form_of(cells), room, decimals, 0)
    x = codec.encode(cells)

    def refuse(is_bad: np.ndarray, problem: str) -> None:
        if is_bad.any():
            raise base.fault(f"has {x[is_bad][0]} in row {is_bad.argmax()}; {problem}")

    refuse(np.isinf(x), "replace it with a gap or a finite number")
    refuse(abs(x) > 1e37, "that is too large, so rescale the column")
    if kind == INTEGER:
        refuse(np.nan_to_num(x) % 1 != 0, "that is not whole, so make its kind 'number'")
        refuse(abs(x) > EXACT, f"{TOO_LONG}, so make its kind 'category' or 'ignore'")
    is_whole = kind == INTEGER or values.dtype.kind in "iu"
    is_single = values.dtype == np.float32
    digits, readings = (0, 0) if is_single else floats.single_history(x)
    step = any_step(x.astype(np.float32) if digits or is_single else x, is_whole)
    return dataclasses.replace(codec, step=step, single_digits=digits, readings=readings)


@dataclasses.dataclass(frozen=True)
class Time(Codec):
    """In days since an origin that the table's times share, so that they can be compared."""

    kind: ClassVar[str] = TIME

    unit: str  # NumPy's dtype
    origin: int  # in days since 1970
    ticks: int  # of the unit, in a step
    form: str  # of its cells: "native", "date", "datetime", "time", "timedelta" or "text"
    is_zoned: bool
    offset: int  # in seconds, from UTC, if all its cells had the same
    digits: int  # with which whole numbers spell it, as 20190314 does with 8; or 0

    @property
    def zone(self) -> datetime.timezone:
        """For objects and text, which have no dtype to name one."""
        return datetime.timezone(datetime.timedelta(seconds=self.offset))

    @property
    def is_duration(self) -> bool:
        return np.dtype(self.unit).kind == "m"

    @property
    def core_kind(self) -> Kind:
        return NUMBER if self.is_duration else TIME

    @property
    def step(self) -> float:
        return self.ticks / ticks_a_day(self.unit)

    def unrounded(self) -> Self:
        return dataclasses.replace(self, ticks=max(1, ticks_a_day(self.unit) // 86_400_000_000))

    def spelled_as(self, cells: Cells) -> Self:
        form = form_of(cells)
        form = "native" if form == "date" and self.step < 1 else form
        digits = spelled_dates.length(cells)
        return dataclasses.replace(self, form=form, offset=common_offset(cells), digits=digits)

    def encode(self, cells: Cells) -> np.ndarray:
        if cells.is_gap.all():
            return np.full(len(cells.values), np.nan)
        times, is_zoned = as_times(self, cells)
        if times.dtype.kind != np.dtype(self.unit).kind:
            raise self.fault(f"should hold {'durations' if self.is_duration else 'dates or times'}")
        if is_zoned != self.is_zoned:
            how = "with" if self.is_zoned else "without"
            raise self.fault(f"was fitted {how} a time zone, so its values must be too")
        a_day = ticks_a_day(times.dtype)
        days, rest = np.divmod(times.astype(np.int64), a_day)
        return np.where(cells.is_gap, np.nan, (days - self.origin) + rest / a_day)

    def decode(self, x: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        most = 0.999 * 2.0**63 / ticks_a_day(self.unit)  # days, past which the unit wraps around
        days = np.nan_to_num(x).clip(-most - self.origin, most - self.origin)
        steps = np.round(days / self.step).astype(np.int64)
        times = (steps * self.ticks + self.origin * ticks_a_day(self.unit)).astype(self.unit)
        times[np.isnan(x)] = "NaT"
        if self.digits:
            return spelled_dates.write(times, self.digits)
        if self.form == "native":
            return times
        cells = times.astype({"date": "M8[D]"}.get(self.form, f"{times.dtype.kind}8[us]")).tolist()
        return np.array([None if cell is None else self._in_form(cell) for cell in cells], object)

    def _in_form(self, time: Any) -> Any:
        """One of Python's dates, times in UTC or durations, as the column's cells have it."""
        if self.form == "time":
            return (_MIDNIGHT + min(time, datetime.timedelta(1 - self.step))).time()
        if self.is_zoned and self.form in ("datetime", "text"):
            time = time.replace(tzinfo=datetime.UTC).astimezone(self.zone)
        if self.form == "text":
            return str(time.date() if self.step >= 1 and not self.is_zoned else time)
        return time


def fit_time(base: Codec, cells: Cells) -> Time:
    """With 1970 as its origin."""
    if cells.is_gap.all() and cells.values.dtype.kind not in "mM":
        raise base.fault("has no times; change its kind")
    times, is_zoned = as_times(base, cells)
    ticks, a_day = times[~cells.is_gap].astype(np.int64), ticks_a_day(times.dtype)
    step = next(a_day // count for count in _STEPS_A_DAY if not (ticks % (a_day // count)).any())
    unit, form = times.dtype.name, form_of(cells)
    offset, digits = common_offset(cells), spelled_dates.length(cells)
    return Time(base.literal, base.dtype, unit, 0, step, form, is_zoned, offset, digits)


def ticks_a_day(dtype: np.dtype | str) -> int:
    return int(np.timedelta64(1, "D") // np.timedelta64(1, np.datetime_data(dtype)[0]))  # pyright: ignore[reportCallIssue, reportArgumentType]


def as_times(codec: Codec, cells: Cells) -> tuple[np.ndarray, bool]:
    """NumPy's times, from those, Python's, ISO text or digits; and whether they had a zone."""
    if cells.values.dtype.kind in "mM":
        return cells.values, cells.local is not None
    if digits := spelled_dates.length(cells):
        times = spelled_dates.read(cells, digits)
        if (is_bad := np.isnat(times) & ~cells.is_gap).any():
            raise codec.fault(f"has {cells.values[is_bad][0]}, which spells no date; correct it")
        return times, False
    zones = set()

    def convert(cell: Any) -> Any:
        cell = datetime.datetime.fromisoformat(cell) if isinstance(cell, str) else cell
        if isinstance(cell, datetime.time):
            cell = datetime.datetime.combine(_MIDNIGHT, cell, None) - _MIDNIGHT
        if isinstance(cell, datetime.timedelta | np.timedelta64):
            return np.timedelta64(cell, "us")
        if not isinstance(cell, datetime.date | np.datetime64):
            raise TypeError(f"got {cell!r}")
        zones.add(getattr(cell, "tzinfo", None) is not None)
        if isinstance(cell, datetime.datetime) and cell.tzinfo:
            cell = cell.astimezone(datetime.UTC).replace(tzinfo=None)
        return np.array(cell, "M8[us]")[()]

    try:
        known = np.array([convert(cell) for cell in cells.values[~cells.is_gap]])
        if len(zones) > 1 or known.dtype.kind not in "mM":
            raise ValueError("they are of different sorts")
    except (TypeError, ValueError) as error:
        raise codec.fault(f"should hold times ({error}); correct it, or change its kind") from None
    times = np.full(len(cells.values), "NaT", known.dtype)
    times[~cells.is_gap] = known
    return times, True in zones


def form_of(cells: Cells) -> str:
    """What sort of object its cells are, or "native" if they are NumPy's own."""
    example = cells.example if cells.values.dtype == object else None
    if isinstance(example, str):
        return "text"
    for cls in decimal.Decimal, datetime.datetime, datetime.date, datetime.time, datetime.timedelta:
        if isinstance(example, cls):
            return cls.__name__
    return "object" if isinstance(example, numbers.Real) else "native"


def common_offset(cells: Cells) -> int:
    """The seconds by which all these times lead UTC, or 0 if they differ."""
    if cells.local is not None:
        leads = np.unique((cells.local - cells.values)[~cells.is_gap])
        return int(leads[0] / np.timedelta64(1, "s")) if len(leads) == 1 else 0
    if form_of(cells) not in ("text", "datetime"):
        return 0
    parse = lambda cell: datetime.datetime.fromisoformat(cell) if isinstance(cell, str) else cell
    offsets = {getattr(parse(cell), "utcoffset", lambda: None)() for cell in cells.known}
    return int((offsets.pop() or datetime.timedelta()).total_seconds()) if len(offsets) == 1 else 0


def one_cell(value: Any) -> Cells:
    is_gap = value is None or (str(value) in ("<NA>", "NaT", "nan") and not isinstance(value, str))
    return Cells(np.fromiter([None if is_gap else value], object), np.array([is_gap]))
