"""Frames to plain NumPy arrays and back. This file alone knows pandas, Polars and Arrow apart.

A plain array holds numbers, times in UTC, durations, or objects. A gap is NaN, NaT or None.
"""

import base64
import importlib
from collections.abc import Hashable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from jaxrfde.tables._literals import from_json, to_json

_POLARS_ARGUMENTS = ("time_unit", "time_zone", "precision", "scale")


class Cells(NamedTuple):
    values: np.ndarray
    is_gap: np.ndarray
    is_category: bool = False  # by its dtype
    local: np.ndarray | None = None  # what a zoned time's own clocks showed


class Frame:
    def __init__(self, native: Any, name: str = "frame") -> None:
        labels = getattr(
            native, "column_names" if hasattr(type(native), "column_names") else "columns", None
        )
        is_eager = hasattr(native, "shape")
        if labels is None or not is_eager:
            advice = "collect a lazy frame first, and for an array use jaxrfde.fit"
            raise TypeError(
                f"{name} must be a pandas, Polars or Arrow table; "
                f"got {type(native).__name__}: {advice}"
            )
        self.names: list[Hashable] = list(labels)
        seen = set()
        for label in self.names:
            if str(label) in seen:
                raise ValueError(
                    f"{name} has more than one column named {label!r}; rename or drop one"
                )
            seen.add(str(label))
        self.native, self._name, self._frame = native, name, nw.from_native(native, eager_only=True)
        self.library = self._frame.implementation.value

    def __len__(self) -> int:
        return len(self._frame)

    def find(self, name: Hashable) -> Hashable:
        """The frame's own label for a model's column."""
        for label in self.names:
            if str(label) == str(name):
                return label
        raise ValueError(f"{self._name} has no column {name!r}, which the model was fitted on")

    def cells(self, name: Hashable) -> Cells:
        series = self._frame.get_column(self.find(name))  # pyright: ignore[reportArgumentType]
        dtype, is_gap = series.dtype, np.asarray(series.is_null().to_numpy(), bool)
        if dtype.is_integer() or dtype.is_float():
            values = np.asarray((series.fill_null(0) if is_gap.any() else series).to_numpy())
            return Cells(values, is_gap | (values != values))
        if isinstance(dtype, nw.Datetime) and dtype.time_zone:
            utc, local = (
                own.dt.replace_time_zone(None)
                for own in (series.dt.convert_time_zone("UTC"), series)
            )
            return Cells(
                *(np.asarray(utc.to_numpy(), f"M8[{dtype.time_unit}]"), is_gap),
                False,
                np.asarray(local.to_numpy(), f"M8[{dtype.time_unit}]"),
            )
        if isinstance(dtype, nw.Datetime | nw.Duration):
            code = "M8" if isinstance(dtype, nw.Datetime) else "m8"
            return Cells(np.asarray(series.to_numpy(), f"{code}[{dtype.time_unit}]"), is_gap)
        values = np.fromiter(series.to_list(), object, len(series))
        values[is_gap] = None
        return Cells(values, is_gap, isinstance(dtype, nw.Categorical | nw.Enum))

    def dtype(self, name: Hashable) -> Any:
        """As JSON, from which `make_column` makes it again."""
        label = self.find(name)
        if self.library == "pyarrow":
            schema = self.native.select([label]).schema.remove_metadata()
            return base64.b64encode(schema.serialize()).decode()
        dtype = self.native[label].dtype
        if self.library == "polars":
            settings = {
                key: getattr(dtype, key) for key in _POLARS_ARGUMENTS if hasattr(dtype, key)
            }
            labels = (
                {"categories": dtype.categories.to_list()} if type(dtype).__name__ == "Enum" else {}
            )
            return [type(dtype).__name__, settings | labels]
        if dtype.name == "category":
            return [
                list(map(to_json, dtype.categories)),
                str(dtype.categories.dtype),
                bool(dtype.ordered),
            ]
        if hasattr(dtype, "pyarrow_dtype"):
            table = importlib.import_module("pyarrow").table(
                {"": self.native[label].array.__arrow_array__()}
            )
            return {"arrow": Frame(table).dtype("")}
        if getattr(dtype, "tz", None) is not None:
            return f"datetime64[{dtype.unit}, {_zone_name(dtype.tz)}]"
        return str(dtype)

    def like(self, columns: dict[Hashable, Any]) -> Any:
        """A frame of these native columns or arrays, with this one's index."""
        made = make_frame(self.library, columns)
        return made.set_axis(self.native.index) if hasattr(made, "index") else made

    def filled(self, fills: dict[Hashable, tuple[np.ndarray, np.ndarray]]) -> Any:
        """A copy, with plain arrays put in these rows of these columns."""
        made = self.native.copy() if self.library == "pandas" else self.native
        for name, (rows, values) in fills.items():
            label = self.find(name)
            column = self._filled_column(label, rows, values)
            if self.library == "pandas":
                made[label] = column.set_axis(made.index)
            elif self.library == "polars":
                made = made.with_columns(column.alias(label))
            else:
                place = self.names.index(label)
                made = made.set_column(place, made.field(place).with_type(column.type), column)
        return made

    def _filled_column(self, label: Hashable, rows: np.ndarray, values: np.ndarray) -> Any:
        """It keeps its dtype, unless that can't hold the new values, as when it had only gaps."""
        old, cells = self.native[label], self.cells(label)
        if self.library == "pandas" and old.dtype.name == "category":
            column = old.cat.add_categories(
                [v for v in dict.fromkeys(values) if v not in old.cat.categories]
            )
            column.iloc[rows] = values
            return column
        if cells.values.dtype.kind in "iu" and values.dtype.kind == "f" and not (values % 1).any():
            values = values.astype(cells.values.dtype)
        is_alike = cells.values.dtype.kind == values.dtype.kind or cells.values.dtype == object
        merged = (
            cells.values.copy()
            if is_alike
            else np.where(cells.is_gap, np.array(None), cells.values)
        )
        if cells.is_gap.all() and not is_alike:
            return make_column(self.library, values)
        merged[rows] = (
            values.astype("M8[us]")
            if merged.dtype == object and values.dtype.kind == "M"
            else values
        )
        try:
            return make_column(self.library, merged, self.dtype(label) if is_alike else None)
        except Exception:  # the three libraries' failed casts share no base class
            return make_column(self.library, merged)


def make_column(library: str, values: np.ndarray, dtype: Any = None) -> Any:
    """From a plain array."""
    module = importlib.import_module(library)
    cells = values.tolist() if values.dtype == object else values
    if library == "polars":
        column = module.Series(cells, nan_to_null=True, strict=False)
        return column if dtype is None else column.cast(getattr(module, dtype[0])(**dtype[1]))
    if library == "pyarrow":
        column = module.array(cells, from_pandas=True)
        if dtype is None:
            return column
        wanted = module.ipc.read_schema(module.py_buffer(base64.b64decode(dtype))).types[0]
        if module.types.is_dictionary(wanted):
            column = column.cast(wanted.value_type).dictionary_encode()
        return column.cast(wanted, safe=not module.types.is_floating(wanted))
    if isinstance(dtype, dict):
        return module.Series(
            module.arrays.ArrowExtensionArray(make_column("pyarrow", values, dtype["arrow"]))
        )
    if isinstance(dtype, list):
        labels = module.Index(list(map(from_json, dtype[0])), dtype=dtype[1])
        return module.Series(module.Categorical(cells, labels, ordered=dtype[2]))
    column = module.Series(values, dtype=object if values.dtype == object and dtype else None)
    if dtype is None:
        return column
    if values.dtype.kind == "M" and "," in dtype:
        column = column.dt.tz_localize("UTC")
    return column.astype(dtype)


def make_frame(library: str, columns: dict[Hashable, Any]) -> Any:
    module = importlib.import_module(library)
    columns = {
        name: make_column(library, own) if isinstance(own, np.ndarray) else own
        for name, own in columns.items()
    }
    return module.table(columns) if library == "pyarrow" else module.DataFrame(columns)


def _zone_name(zone: Any) -> str:
    """dateutil's zones print as objects, so pandas must name them."""
    return (
        str(importlib.import_module("pandas._libs.tslibs.timezones").get_timezone(zone))
        if "dateutil" in type(zone).__module__
        else str(zone)
    )
