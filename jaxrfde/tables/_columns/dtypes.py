"""Each library's dtypes as JSON, and columns of those dtypes from plain arrays.

A plain array holds numbers, times in UTC, durations, or objects. A gap is NaN, NaT or None.

| Library | A dtype | A categorical one |
| --- | --- | --- |
| pandas | Its name; or `{"arrow": ...}` | `[labels, their dtype, is ordered]` |
| Polars | `[class, arguments]` | The same |
| Arrow | A schema in base 64 | `[that, labels]` |
"""

import base64
import datetime
import decimal
import importlib
import numbers
import re
from collections.abc import Callable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxrfde.tables._columns.literals import from_json, to_json

_POLARS_ARGUMENTS = ("time_unit", "time_zone", "precision", "scale")
_INTEGERS = nw.Int16(), nw.Int32(), nw.Int64(), nw.UInt64()


def describe_dtype(column: Any, is_listed: Callable[[Any], bool] = lambda _: True) -> Any:
    """Of a native column. A categorical dtype keeps only the labels that `is_listed` allows."""
    library = nw.from_native(column, series_only=True).implementation.value
    listed = lambda labels: [to_json(label) for label in labels if is_listed(label)]
    if library == "pyarrow":
        pa = importlib.import_module(library)
        schema = base64.b64encode(pa.schema([("", column.type)]).serialize()).decode()
        if not pa.types.is_dictionary(column.type):
            return schema
        return [schema, listed(column.combine_chunks().dictionary.drop_null().to_pylist())]
    dtype = column.dtype
    if library == "polars":
        settings = {key: getattr(dtype, key) for key in _POLARS_ARGUMENTS if hasattr(dtype, key)}
        if type(dtype).__name__ == "Enum":
            settings["categories"] = listed(dtype.categories)
        return [type(dtype).__name__, settings]
    if dtype.name == "category":
        inner = describe_dtype(dtype.categories.to_series())
        return [listed(dtype.categories), inner, bool(dtype.ordered)]
    if hasattr(dtype, "pyarrow_dtype"):
        table = importlib.import_module("pyarrow").table({"": column})
        return {"arrow": describe_dtype(table[0], is_listed)}
    if getattr(dtype, "tz", None) is not None:
        return f"datetime64[{dtype.unit}, {_zone_name(dtype.tz)}]"
    return str(dtype)


def make_column(library: str, values: np.ndarray, dtype: Any = None) -> Any:
    """In this dtype, widened if it must be; or in the library's own choice, if none would do."""
    dtype = None if dtype is None else fitting_dtype(library, values, dtype)
    return _BUILDERS[library](importlib.import_module(library), values, dtype)


def fitting_dtype(library: str, values: np.ndarray, dtype: Any) -> Any:
    """The dtype, or a wider one that holds these values, or `None`."""
    if dtype == "object":
        return dtype if values.dtype == object else None
    empty = _BUILDERS[library](importlib.import_module(library), np.array([], object), dtype)
    empty, is_gap = nw.from_native(empty, series_only=True), gaps_in(values)
    wider = _wider(empty.dtype, values[~is_gap])
    if wider is None:
        return None
    dtype = dtype if wider == empty.dtype else describe_dtype(empty.cast(wider).to_native())
    is_numpy = library == "pandas" and re.fullmatch(r"u?int\d+", str(dtype))
    return str(wider) if is_numpy and is_gap.any() else dtype


def utc_dtype(library: str) -> Any:
    column = nw.from_native(make_column(library, np.zeros(1, "M8[us]")), series_only=True)
    return describe_dtype(column.dt.replace_time_zone("UTC").to_native())


def room_in(dtype: Any) -> tuple[Any, Any]:
    """The least and the greatest number that one of Narwhals' dtypes holds."""
    if dtype.is_integer() and dtype != nw.Int128 and dtype != nw.UInt128:
        info = np.iinfo(str(dtype).lower())
        return info.min, info.max
    if isinstance(dtype, nw.Decimal):
        most = decimal.Decimal(f"{'9' * dtype.precision}e{-dtype.scale}")
        return most.copy_negate(), most
    return -np.inf, np.inf


def gaps_in(values: np.ndarray) -> np.ndarray:
    return np.equal(values, np.array(None)) if values.dtype == object else values != values


def _wider(dtype: Any, known: np.ndarray) -> Any:
    if not len(known) or isinstance(dtype, nw.Categorical | nw.Enum):
        return dtype
    types = set(map(type, known)) if known.dtype == object else {known.dtype.type}
    are = lambda wanted: all(issubclass(cls, wanted) for cls in types)
    if dtype.is_numeric():
        is_number = are(numbers.Real | decimal.Decimal) and not are(bool | np.timedelta64)
        return _wider_number(dtype, known) if is_number else None
    if isinstance(dtype, nw.Datetime | nw.Duration) and known.dtype.kind in "mM":
        if isinstance(dtype, nw.Datetime) != (known.dtype.kind == "M"):
            return None
        if (known.astype(f"{known.dtype.kind}8[{dtype.time_unit}]") == known).all():
            return dtype
        unit: Any = np.datetime_data(known.dtype)[0]
        zone = getattr(dtype, "time_zone", None)
        return nw.Datetime(unit, zone) if known.dtype.kind == "M" else nw.Duration(unit)
    cells = {nw.String: str, nw.Binary: bytes, nw.Boolean: bool}
    cells |= {nw.Date: datetime.date, nw.Time: datetime.time}
    cells |= {nw.Datetime: datetime.datetime, nw.Duration: datetime.timedelta}
    wanted = next((cls for kind, cls in cells.items() if dtype == kind), object)
    return dtype if known.dtype == object and are(wanted) else None


def _wider_number(dtype: Any, known: np.ndarray) -> Any:
    least, most = known.min(), known.max()
    holds = lambda kind: room_in(kind)[0] <= least and most <= room_in(kind)[1]
    if isinstance(dtype, nw.Decimal):
        places = lambda value: -int(decimal.Decimal(str(value)).normalize().as_tuple().exponent)
        scale = max(dtype.scale, *map(places, set(known)))
        return dtype if holds(dtype) and scale == dtype.scale else nw.Decimal(38, scale)
    if dtype.is_float():  # Python's own integers are keys, which must stay distinct
        return nw.Float64() if isinstance(most, int) and max(most, -least) > 2**24 else dtype
    if (known % 1 != 0).any():
        return nw.Float64()
    return next(filter(holds, (dtype, *_INTEGERS)), nw.Float64())


def _polars_column(pl: Any, values: np.ndarray, dtype: Any) -> Any:
    cells = _of_one_type(values)
    column = pl.Series(cells, nan_to_null=True, strict=False)
    if dtype is None or dtype[0] == "Null":
        return column
    settings = dict(dtype[1])
    if dtype[0] in ("Enum", "Categorical"):
        column = column.cast(pl.String)
    if dtype[0] == "Enum":
        settings["categories"] = [*dict.fromkeys([*settings["categories"], *column.drop_nulls()])]
    return column.cast(getattr(pl, dtype[0])(**settings))


def _arrow_column(pa: Any, values: np.ndarray, dtype: Any) -> Any:
    column = pa.chunked_array([pa.array(_of_one_type(values), from_pandas=True)])
    if dtype is None:
        return column
    schema, listed = dtype if isinstance(dtype, list) else (dtype, [])
    wanted = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema))).types[0]
    if pa.types.is_decimal(wanted) and pa.types.is_integer(column.type):
        column = column.cast(pa.decimal128(38, 0))  # Arrow would judge by the type, not the values
    is_fixed = pa.types.is_fixed_size_binary(wanted)
    if is_fixed and any(cell and len(cell) != wanted.byte_width for cell in values):
        return column
    if not pa.types.is_dictionary(wanted):
        is_exact = not pa.types.is_floating(wanted)
        return column if pa.types.is_null(wanted) else column.cast(wanted, safe=is_exact)
    labels, codes = _coded(values, listed)
    labels = make_column("pyarrow", labels, describe_dtype(pa.chunked_array([], wanted.value_type)))
    indices = describe_dtype(pa.chunked_array([], wanted.index_type))
    codes = make_column("pyarrow", np.where(codes < 0, np.nan, codes), indices)
    parts = codes.combine_chunks(), labels.combine_chunks()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(*parts, ordered=wanted.ordered)])


def _pandas_column(pd: Any, values: np.ndarray, dtype: Any) -> Any:
    if isinstance(dtype, dict):
        column = _arrow_column(importlib.import_module("pyarrow"), values, dtype["arrow"])
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    if isinstance(dtype, list):
        labels, codes = _coded(values, dtype[0])
        labels = pd.Index(make_column("pandas", labels, dtype[1]))
        return pd.Series(pd.Categorical.from_codes(codes, labels, ordered=dtype[2]))
    column = pd.Series(values, dtype=object if values.dtype == object and dtype else None)
    if dtype is None:
        return column
    if re.fullmatch(r"datetime64\[.*,.*", dtype):
        column = pd.to_datetime(column, utc=True)
    return column.astype(dtype).mask(column.isna()) if dtype == "str" else column.astype(dtype)


_BUILDERS = {"pandas": _pandas_column, "polars": _polars_column, "pyarrow": _arrow_column}


def _of_one_type(values: np.ndarray) -> Any:
    """Only pandas can hold text beside other values."""
    if values.dtype != object:
        return values
    cells = values.tolist()
    has_text = any(isinstance(cell, str) for cell in cells)
    return [None if cell is None else str(cell) for cell in cells] if has_text else cells


def _coded(values: np.ndarray, listed: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The listed labels and then any others, and each value's place among them, or -1."""
    is_gap = gaps_in(values)
    known = values.astype(f"{values.dtype.kind}8[us]") if values.dtype.kind in "mM" else values
    known = known[~is_gap].tolist()
    places = {label: i for i, label in enumerate(dict.fromkeys([*map(from_json, listed), *known]))}
    codes = np.full(len(values), -1)
    codes[~is_gap] = [places[cell] for cell in known]
    return np.fromiter(places, object, len(places)), codes


def _zone_name(zone: datetime.tzinfo) -> str:
    """As pandas parses it. Fixed offsets and dateutil's zones print as objects."""
    if path := re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", str(zone)):
        return path[1]
    if "(" not in str(zone):
        return str(zone)
    if (offset := zone.utcoffset(None)) is None:
        raise ValueError(f"the time zone {zone} has no name; use tz_convert to give it one")
    return str(datetime.timezone(offset))
