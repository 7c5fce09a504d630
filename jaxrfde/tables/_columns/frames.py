"""Reads a pandas, Polars or Arrow table as plain arrays, and makes tables like it."""

import datetime
import importlib
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from jaxrfde._core.checks import MAX_COLUMNS
from jaxrfde.tables._columns import lazy
from jaxrfde.tables._columns.dtypes import describe_dtype, fitting_dtype, make_column, room_in


class Cells(NamedTuple):
    values: np.ndarray
    is_gap: np.ndarray
    is_category: bool = False  # by its dtype
    local: np.ndarray | None = None  # what a zoned time's own clocks showed

    @property
    def known(self) -> np.ndarray:
        return self.values[~self.is_gap]

    @property
    def example(self) -> Any:
        """A cell that is no gap, if there is one."""
        return None if self.is_gap.all() else self.values[self.is_gap.argmin()]

    def at(self, rows: Any) -> "Cells":
        local = None if self.local is None else self.local[rows]
        return Cells(self.values[rows], self.is_gap[rows], self.is_category, local)

    def as_objects(self) -> np.ndarray:
        values = self.values
        if values.dtype.kind in "mM":
            values = values.astype(f"{values.dtype.kind}8[us]")
        return np.where(self.is_gap, np.array(None), values.astype(object))


class Frame:
    def __init__(self, native: Any, name: str = "frame") -> None:
        native = unwrapped(native)
        is_arrow = nw.dependencies.is_pyarrow_table(native)
        is_pandas = nw.dependencies.is_pandas_dataframe(native)
        if not (is_arrow or is_pandas or nw.dependencies.is_polars_dataframe(native)):
            problem = f"{name} must be a pandas, Polars or Arrow table; got {type(native).__name__}"
            if lazy.is_lazy(native):
                raise TypeError(f"{problem}: only fit takes a lazy frame, so collect it first")
            is_array = hasattr(native, "__array__") and not hasattr(native, "columns")
            raise TypeError(problem + ": for an array, use jaxrfde.fit" * is_array)
        check_width(name, native.shape[1])
        self.names: list[Hashable] = list(native.column_names if is_arrow else native.columns)
        self._labels: dict[str, Hashable] = {}
        for label in self.names:
            if str(label) in self._labels:
                problem = f"{name} has more than one column named {label!r}"
                raise ValueError(f"{problem}; rename or drop one")
            self._labels[str(label)] = label
        self.native: Any = native
        self._name, self._frame = name, nw.from_native(self.native, eager_only=True)
        self.library = self._frame.implementation.value

    def __len__(self) -> int:
        return len(self._frame)

    def find(self, name: Hashable) -> Hashable:
        """The frame's own label for a model's column."""
        if str(name) not in self._labels:
            raise ValueError(f"{self._name} has no column {name!r}, which the model was fitted on")
        return self._labels[str(name)]

    def cells(self, name: Hashable) -> Cells:
        series = self._series(name)
        dtype, is_gap = series.dtype, np.asarray(series.is_null().to_numpy(), bool)
        if dtype in (nw.Int128, nw.UInt128):  # which NumPy lacks
            if (series.min() or 0) >= -(2**63) and (series.max() or 0) < 2**63:
                return Cells(series.fill_null(0).cast(nw.Int64).to_numpy(), is_gap)
        elif dtype.is_integer() or dtype.is_float():
            values = np.asarray((series.fill_null(0) if is_gap.any() else series).to_numpy())
            return Cells(values, is_gap | (values != values))
        if isinstance(dtype, nw.Datetime | nw.Duration):
            unit = f"{'M' if isinstance(dtype, nw.Datetime) else 'm'}8[{dtype.time_unit}]"
            if not getattr(dtype, "time_zone", None):
                return Cells(np.asarray(series.to_numpy(), unit), is_gap)
            clock = lambda times: np.asarray(times.dt.replace_time_zone(None).to_numpy(), unit)
            return Cells(clock(series.dt.convert_time_zone("UTC")), is_gap, local=clock(series))
        values = np.fromiter(series.to_list(), object, len(series))
        values[is_gap] = None
        return Cells(values, is_gap, isinstance(dtype, nw.Categorical | nw.Enum))

    def dtype(self, name: Hashable, is_listed: Callable[[Any], bool] = lambda _: False) -> Any:
        """As JSON. A categorical dtype lists only the labels that `is_listed` allows."""
        return describe_dtype(self._series(name).to_native(), is_listed)

    def portable_dtype(self, name: Hashable) -> Any:
        """Narwhals' own. Of pandas' objects, it is text or `Object`, by the first few cells."""
        return self._series(name).dtype

    def is_nested(self, name: Hashable) -> bool:
        """Whether its dtype is one of lists or records, which are slow and large to read."""
        return self._series(name).dtype.is_nested()

    def is_closed(self, name: Hashable) -> bool:
        """Whether its dtype has no place for a new label, as an enum or an ordered one has not."""
        series = self._series(name)
        native = series.to_native()
        dtype = native.type if self.library == "pyarrow" else native.dtype
        is_ordered = getattr(getattr(dtype, "pyarrow_dtype", dtype), "ordered", False)
        return bool(is_ordered) or isinstance(series.dtype, nw.Enum)

    def room(self, name: Hashable) -> tuple[Any, Any]:
        """The least and the greatest number that the column's dtype holds."""
        return room_in(self._series(name).dtype)

    def decimals(self, name: Hashable) -> int | None:
        """The places that the column's dtype keeps, if it is one of decimals."""
        return getattr(self._series(name).dtype, "scale", None)

    def like(self, columns: dict[Hashable, Any]) -> Any:
        """A frame of these native columns or arrays, with this one's index."""
        made = make_frame(self.library, columns)
        return made.set_axis(self.native.index) if self.library == "pandas" else made

    def filled(self, fills: dict[Hashable, tuple[np.ndarray, np.ndarray, Any]]) -> Any:
        """A copy, in which each of these columns has a plain array put in some rows.

        Each also has a dtype, for when the column holds only gaps and its own won't do.
        """
        made = self.native.copy() if self.library == "pandas" else self.native
        for name, fill in fills.items():
            label, column = self.find(name), self._filled_column(name, *fill)
            if self.library == "pandas":
                made[label] = column.set_axis(made.index)
            elif self.library == "polars":
                made = made.with_columns(column.alias(label))
            else:
                place = self.names.index(label)
                made = made.set_column(place, made.field(place).with_type(column.type), column)
        return made

    def _series(self, name: Hashable) -> Any:
        column = self.native[self.find(name)]
        if getattr(getattr(column, "dtype", None), "tz", None) is not None:
            column = column.astype(describe_dtype(column))  # Narwhals knows a zone only by its name
        return nw.from_native(column, series_only=True)

    def _filled_column(self, name: Hashable, rows: Any, values: np.ndarray, spare: Any) -> Any:
        cells, dtype = self.cells(name), self.dtype(name, lambda _: True)
        merged = _merged(cells, values)
        merged[rows] = values
        if cells.is_gap.all():
            is_naive = cells.values.dtype.kind == "M" and cells.local is None
            if fitting_dtype(self.library, values, dtype) is None or (is_naive and spare):
                return make_column(self.library, merged, spare)
        column, old = make_column(self.library, merged, dtype), self.native[self.find(name)]
        if self.library == "pandas" and describe_dtype(column) == dtype:
            return column.astype(old.dtype)  # with the very zone, and not one of the same name
        return column


def unwrapped(frame: Any) -> Any:
    """What a Narwhals frame wraps; a table for a record batch; and anything else as it is."""
    frame, pa = nw.to_native(frame, pass_through=True), sys.modules.get("pyarrow")
    return pa.Table.from_batches([frame]) if pa and isinstance(frame, pa.RecordBatch) else frame


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"{name} has {columns:,} columns, and a table may have {MAX_COLUMNS:,}")


def make_frame(library: str, columns: dict[Hashable, Any]) -> Any:
    module = importlib.import_module(library)
    native = lambda x: make_column(library, x) if isinstance(x, np.ndarray) else x
    columns = {name: native(column) for name, column in columns.items()}
    return module.table(columns) if library == "pyarrow" else module.DataFrame(columns)


def _merged(cells: Cells, values: np.ndarray) -> np.ndarray:
    """A copy of the cells, in an array that can hold the values too, and the gaps that stay."""
    if cells.is_gap.all():
        gap = np.nan if values.dtype.kind == "f" else None
        return np.full(len(cells.values), gap, values.dtype)
    if values.dtype.kind == "M" and isinstance(cells.example, datetime.date):
        return cells.values.astype(values.dtype)
    if object in (values.dtype, cells.values.dtype):
        return cells.as_objects()
    merged = cells.values.astype(np.result_type(cells.values, values))
    return np.where(cells.is_gap, np.nan, merged) if merged.dtype.kind == "f" else merged
