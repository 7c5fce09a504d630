"""How each kind of column becomes float64 numbers, and comes back."""

import dataclasses
import datetime
import decimal
import functools
from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np

from jaxrfde._mixed.kinds import INTEGER, NUMBER, TIME, Kind
from jaxrfde.tables._frames import Cells
from jaxrfde.tables._literals import from_json

CATEGORY = "category"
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

    def fault(self, problem: str) -> ValueError:
        return ValueError(f"column {self.name!r} {problem}")


@dataclasses.dataclass(frozen=True)
class Category(Codec):
    kind: ClassVar[str] = CATEGORY
    step: ClassVar[float] = 0.0

    literals: list[Any]
    pooled: int  # the last so many labels share one code

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return np.fromiter(map(from_json, self.literals), object, len(self.literals))

    def labels_at(self, places: np.ndarray) -> np.ndarray:
        """-1 is a gap."""
        return np.append(self.labels, np.array([None]))[places]

    @property
    def core_kind(self) -> Kind:
        return max(1, len(self.literals) - max(self.pooled - 1, 0))

    def encode(self, cells: Cells) -> np.ndarray:
        """A new label gets the first code that no label has."""
        places, count = self.places(cells), int(self.core_kind)
        return np.where(
            cells.is_gap, np.nan, np.where(places < 0, count, np.minimum(places, count - 1))
        )

    def places(self, cells: Cells) -> np.ndarray:
        """Among the labels, or -1."""
        places = {label: i for i, label in enumerate(self.labels)}
        by_text, values = {_spelling(label): i for label, i in places.items()}, as_objects(cells)
        try:
            found = {
                value: places.get(value, by_text.get(_spelling(value), -1)) for value in set(values)
            }
        except TypeError:
            raise self.fault("holds lists or the like; give each part a column") from None
        found[None] = -1
        return np.fromiter(map(found.__getitem__, values), int, len(values))

    def decode(self, x: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """The pool's code becomes any of its labels, or without `rng`, its commonest."""
        is_gap, count = np.isnan(x), int(self.core_kind)
        is_bad = ~is_gap & ((x < 0) | (x >= min(count, len(self.literals))) | (x != np.round(x)))
        if is_bad.any():
            raise self.fault(f"has no label with the code {x[is_bad][0]}")
        codes = np.where(is_gap, -1, x).astype(int)
        if self.pooled and rng is not None:
            codes += (codes == count - 1) * rng.integers(self.pooled, size=len(x))
        return self.labels_at(codes)

    def log_share(self, x: np.ndarray) -> np.ndarray:
        """Of its code's probability, that a label has."""
        return np.where(x == int(self.core_kind) - 1, -np.log(max(self.pooled, 1)), 0)


@dataclasses.dataclass(frozen=True)
class Number(Codec):
    kind: str
    step: float
    form: str  # of its cells: "native", "Decimal", "object" or "text"
    room: list[float]  # what its dtype can hold

    @property
    def core_kind(self) -> Kind:
        return INTEGER if self.kind == INTEGER else NUMBER

    def unrounded(self) -> Self:
        return dataclasses.replace(self, step=0.0)

    def encode(self, cells: Cells) -> np.ndarray:
        if cells.values.dtype.kind in "mM":
            raise self.fault("holds times, but should hold numbers")
        try:
            x = np.array(cells.values, float)
        except (TypeError, ValueError) as error:
            raise self.fault(
                f"should hold numbers ({error}); correct it, or change its kind"
            ) from None
        x[cells.is_gap] = np.nan
        return x

    def decode(self, x: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        if self.step:
            decimals = max(
                0, -int(decimal.Decimal(repr(self.step)).normalize().as_tuple().exponent)
            )
            x = np.round(np.round(x / self.step) * self.step, decimals) + 0.0
        x = np.clip(x, self.room[0], self.room[1])
        if self.form == "native":
            return x
        plain = int if self.kind == INTEGER else float
        convert = {
            "Decimal": lambda v: decimal.Decimal(repr(plain(v))),
            "text": lambda v: str(plain(v)),
            "object": plain,
        }
        return np.array(
            [None if np.isnan(value) else convert[self.form](value) for value in x], object
        )


@dataclasses.dataclass(frozen=True)
class Time(Codec):
    """In days since an origin that the table's times share, so that they can be compared."""

    kind: ClassVar[str] = TIME

    unit: str  # NumPy's dtype
    origin: int  # in days since 1970
    ticks: int  # of the unit, in a step
    form: str  # of its cells: "native", "date", "datetime", "time", "timedelta" or "text"
    is_zoned: bool

    @property
    def is_duration(self) -> bool:
        return np.dtype(self.unit).kind == "m"

    @property
    def core_kind(self) -> Kind:
        return NUMBER if self.is_duration else TIME

    @property
    def step(self) -> float:
        return self.ticks / ticks_a_day(np.dtype(self.unit))

    def unrounded(self) -> Self:
        return dataclasses.replace(
            self, ticks=max(1, ticks_a_day(np.dtype(self.unit)) // 86_400_000_000)
        )

    def encode(self, cells: Cells) -> np.ndarray:
        if cells.is_gap.all():
            return np.full(len(cells.values), np.nan)
        times, is_zoned = as_times(self, cells)
        if times.dtype.kind != np.dtype(self.unit).kind:
            raise self.fault(f"should hold {'durations' if self.is_duration else 'dates or times'}")
        if is_zoned != self.is_zoned:
            raise self.fault(
                f"was fitted {'with' if self.is_zoned else 'without'} a time zone, "
                "so its values must be too"
            )
        a_day = ticks_a_day(times.dtype)
        days, rest = np.divmod(times.astype(np.int64), a_day)
        return np.where(cells.is_gap, np.nan, (days - self.origin) + rest / a_day)

    def decode(self, x: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        steps = np.round(np.nan_to_num(x) / self.step).astype(np.int64)
        times = (steps * self.ticks + self.origin * ticks_a_day(np.dtype(self.unit))).astype(
            self.unit
        )
        times[np.isnan(x)] = "NaT"
        if self.form == "native":
            return times
        cells = times.astype({"date": "M8[D]"}.get(self.form, f"{times.dtype.kind}8[us]")).tolist()
        convert = {
            "time": lambda t: (_MIDNIGHT + min(t, datetime.timedelta(1 - self.step))).time(),
            "datetime": lambda t: t.replace(tzinfo=datetime.UTC if self.is_zoned else None),
            "text": lambda t: (
                t.date().isoformat()
                if self.step >= 1
                else t.isoformat(" ") + "+00:00" * self.is_zoned
            ),
        }.get(self.form, lambda t: t)
        return np.array([None if cell is None else convert(cell) for cell in cells], object)


AnyCodec = Category | Number | Time


def ticks_a_day(dtype: np.dtype) -> int:
    return int(np.timedelta64(1, "D") // np.timedelta64(1, np.datetime_data(dtype)[0]))  # pyright: ignore[reportCallIssue, reportArgumentType]


def as_objects(cells: Cells) -> np.ndarray:
    values = cells.values
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[us]")
    return np.where(cells.is_gap, None, values.astype(object))  # pyright: ignore[reportCallIssue, reportArgumentType]


def as_times(codec: Codec, cells: Cells) -> tuple[np.ndarray, bool]:
    """NumPy's times, from those or from Python's or from ISO text; and whether they had a zone."""
    if cells.values.dtype.kind in "mM":
        return cells.values, cells.local is not None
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


def _spelling(label: Any) -> str:
    """A reader may take the label "8" for a number in one file, and for text in another."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def encode_one(codec: AnyCodec, value: Any) -> float:
    return float(codec.encode(one_cell(value))[0])


def one_cell(value: Any) -> Cells:
    is_gap = value is None or (str(value) in ("<NA>", "NaT", "nan") and not isinstance(value, str))
    return Cells(np.fromiter([None if is_gap else value], object), np.array([is_gap]))
