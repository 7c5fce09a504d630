"""Later frames spell their cells in their own ways. No model is needed to read or to fill them."""

import datetime
import zoneinfo
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import pytz
from dateutil import tz

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde.sklearn import DistributionRegressor, ForestDensity, Imputer
from jaxrfde.tables._columns.frames import Frame
from tests.test_keys import encoded
from tests.test_tables import KEY

pytestmark = pytest.mark.both_pandas

DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.table}
ZONES = [
    pytz.FixedOffset(330),
    pytz.timezone("Europe/Paris"),
    tz.tzutc(),
    tz.tzoffset("office", -3600),
    zoneinfo.ZoneInfo("America/New_York"),
    datetime.timezone(datetime.timedelta(hours=2)),
]


def schema_for(cells, **kinds):
    return encoded(pd.DataFrame({"c": cells}), 1, **kinds).schema


def fill(schema, frame, row):
    """With the value that the training frame had in this row, where the frame has its one gap."""
    table, (codec,) = Frame(frame), schema.codecs
    cells = table.cells("c")
    values = codec.spelled_as(cells).decode(np.array([row], float))
    return table.filled({"c": (np.flatnonzero(cells.is_gap), values, None)})


@pytest.mark.parametrize(
    ("labels", "later", "codes"),
    [
        (["Female", "Male"], ["male", " FEMALE ", "Male", "x"], [1, 0, 1, 2]),
        (["Zürich", "St Gallen"], ["Zu\u0308rich", "St\u00a0Gallen"], [1, 0]),
        ([10, 20], ["10.0", " 20", "1e1", "30"], [0, 1, 0, 2]),
        (["10", "10+"], [10.0, 10], [0, 0]),
        ([False, True], ["TRUE", "false", "True "], [1, 0, 1]),
        (["MS", "Ms", "Mr"], ["ms", "MS", "Ms", "MR"], [3, 0, 2, 1]),
        (DAYS, pd.to_datetime(DAYS[::-1]), [2, 1, 0]),
    ],
)
def test_labels_match_in_any_spelling_that_is_unambiguous(labels, later, codes):
    x = schema_for(labels, c="category").encode(Frame(pd.DataFrame({"c": later})))
    assert x[:, 0].tolist() == codes


def test_mostly_unknown_labels_are_an_error_unless_training_had_such_rare_ones():
    later = Frame(pd.DataFrame({"c": ["M", "F", "M", "Male"] * 5}))
    with pytest.raises(ValueError, match=r"column 'c' mostly holds labels .* such as 'M'"):
        schema_for(["Female", "Male"] * 5).encode(later)
    pooled = encoded(pd.DataFrame({"c": ["Female", "Male"] * 50 + ["rare"]})).schema
    with pytest.raises(ValueError, match="column 'c' mostly holds labels"):
        pooled.encode(later)
    assert pooled.encode(later, is_judged=True)[:4, 0].tolist() == [2, 2, 2, 1]
    assert pooled.encode(Frame(pd.DataFrame({"c": ["rare"]}))) == 2


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("training", "kinds", "later", "value", "expected"),
    [
        ([1, 174], {}, pd.array([5, None], "Int8"), 100, pd.array([5, 100], "Int8")),
        ([1, 174], {}, pd.array([5, None], "Int8"), 174, pd.array([5, 174], "Int16")),
        ([-1, 7], {}, pd.array([5, None], "UInt8"), -1, pd.array([5, -1], "Int16")),
        ([0.5, 2.5], {}, pd.array([5, None], "Int64"), 2.5, pd.array([5, 2.5], "Float64")),
        ([1, 174], {}, np.array([0.1, np.nan], "f4"), 174, np.array([0.1, 174], "f4")),
        ([1, 174], {}, ["05", None], 174, ["05", "174"]),
        ([20, 30], {"c": "category"}, ["30", None], 0, ["30", "20"]),
        (["20", "30"], {}, pd.array([30, None], "Int8"), 0, pd.array([30, 20], "Int8")),
        (["Female", "Male"], {}, ["male", None], 1, ["male", "male"]),
        ([False, True], {}, ["FALSE", None], 1, ["FALSE", "True"]),
        (["a", "b"], {}, pd.Categorical(["b", None]), 0, pd.Categorical([*"ba"], [*"ba"])),
        (DAYS, {}, pd.to_datetime([DAYS[0], None]), 1, pd.to_datetime(DAYS[::2])),
        (pd.to_datetime(DAYS), {}, [DAYS[0], None], 1, DAYS[::2]),
        (pd.to_datetime(DAYS), {}, ["2024-01-01", None], 1, ["2024-01-01", "2024-01-03"]),
    ],
)
def test_a_fill_takes_the_frames_own_dtype(library, training, kinds, later, value, expected):
    later, expected = (LIBRARIES[library](pd.DataFrame({"c": own})) for own in (later, expected))
    filled = fill(schema_for(training, **kinds), later, value)
    assert filled.equals(expected)
    assert pa.table(filled)[0].type == pa.table(expected)[0].type


def test_a_fill_widens_decimals_and_dates_and_keeps_known_cells():
    prices = pa.table({"c": pa.array([Decimal("1.50"), None], pa.decimal128(4, 2))})
    for frame in (prices, pl.from_arrow(prices)):
        filled = fill(schema_for([0.125, 250.5]), frame, 250.125)
        assert pa.table(filled)[0].to_pylist() == [Decimal("1.5"), Decimal("250.125")]
    noons = schema_for(pd.to_datetime(DAYS) + pd.Timedelta(hours=12))
    filled = fill(noons, pa.table({"c": [DAYS[0], None]}), 0.5)
    assert list(map(str, filled[0].to_pylist())) == ["2024-01-01 00:00:00", "2024-01-02 12:00:00"]


@pytest.mark.parametrize("zone", ZONES, ids=str)
@pytest.mark.parametrize("kind", ["time", "category"])
@pytest.mark.parametrize("dtype", [None, "category"])
def test_times_come_back_as_the_same_instants_in_the_same_zone(zone, kind, dtype):
    times = pd.Series(pd.date_range("2024-03-01 09:00", periods=3, freq="45D", tz="UTC"))
    times = times.dt.tz_convert(zone)
    times = times.astype(dtype) if dtype else times
    schema = schema_for(times, c=kind)
    x = schema.encode(Frame(times.to_frame("c")))[:, 0]
    for made in (
        schema.frame([schema.codecs[0].decode(x)], None).c,
        fill(schema, times.mask(times.index == 2).to_frame("c"), x[2]).c,
    ):
        assert [time.isoformat() for time in made] == [time.isoformat() for time in times]
    assert made.dtype == times.dtype


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_column_of_gaps_is_filled_with_zoned_times_in_any_library(library):
    times = pd.date_range("2024-03-01 09:00", periods=2, tz="Asia/Tokyo")
    schema = schema_for(times)
    values = schema.codecs[0].decode(schema.encode(Frame(pd.DataFrame({"c": times})))[:, 0])
    for gaps in ([None, None], [np.nan, np.nan], [pd.NaT, pd.NaT]):
        table = Frame(LIBRARIES[library](pd.DataFrame({"c": gaps})))
        filled = table.filled({"c": (np.arange(2), values, schema.dtype_in(table.library, 0))})
        assert pa.table(filled)[0].to_pylist() == list(times)


def test_times_as_text_keep_their_offset():
    schema = schema_for(
        texts := ["2024-01-01 09:00:00+05:30", "2024-01-02 10:00:00+05:30"], c="time"
    )
    x = schema.encode(Frame(pd.DataFrame({"c": texts})))[:, 0]
    assert schema.codecs[0].decode(x).tolist() == texts


@pytest.mark.parametrize(
    "convert", [pa.table, pl.from_arrow, lambda table: table.to_pandas(types_mapper=pd.ArrowDtype)]
)
def test_samples_fit_a_decimal_dtype(convert):
    frame = convert(pa.table({"c": pa.array(map(Decimal, ["0.01", "99.99"]), pa.decimal128(4, 2))}))
    schema = encoded(frame).schema
    made = pa.table(schema.frame([schema.codecs[0].decode(np.array([1 / 3, 104.2, -300]))], None))[
        0
    ]
    assert made.type == pa.decimal128(4, 2)
    assert list(map(str, made.to_pylist())) == ["0.33", "99.99", "-99.99"]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, other: tables.fit(KEY, x, weights=other),
        lambda x, other: rf.fit(KEY, x, weights=other),
        lambda x, other: rf.fit(KEY, x, weights=other, kinds=["number"]),
        lambda x, other: rf.fit(KEY, other, given=x),
        lambda x, other: rf.fit_forest(KEY, x, weights=other),
        lambda x, other: rf.fit_destructor(KEY, x, weights=other),
        lambda x, other: rf.fit_detector(KEY, x, weights=other),
        lambda x, other: ForestDensity().fit(x, sample_weight=other),
        lambda x, other: Imputer().fit(x, sample_weight=other),
        lambda x, other: DistributionRegressor().fit(x, x.a, sample_weight=other),
    ],
)
def test_a_series_in_another_order_than_the_frame_is_refused(call):
    frame = pd.DataFrame({"a": [0.5, 1.5, 4.0], "w": [1, 2, 3]})
    with pytest.raises(ValueError, match=r"is not that of \w+, in the same order; use \w+\.loc"):
        call(frame[["a"]].iloc[::-1], frame.w)


PLAIN = {"c": [3, None, -7], "label": ["a", "b", None]}
OTHER_FRAMES = {
    "Narwhals": nw.from_native(pl.DataFrame(PLAIN)),
    "RecordBatch": pa.record_batch(PLAIN),
    "Int128": pl.DataFrame(PLAIN, schema_overrides={"c": pl.Int128}),
    "views": pa.table(PLAIN, pa.schema({"c": pa.int8(), "label": pa.string_view()})),
}


@pytest.mark.parametrize("name", OTHER_FRAMES)
def test_other_frames_are_read_and_come_back_in_their_dtypes(name):
    frame, found = OTHER_FRAMES[name], encoded(OTHER_FRAMES[name], 1)
    np.testing.assert_array_equal(found.x, encoded(pa.table(PLAIN), 1).x)
    columns = [codec.decode(x) for codec, x in zip(found.schema.codecs, found.x.T, strict=True)]
    made = found.schema.frame(columns, None)
    assert made.schema == nw.to_native(frame, pass_through=True).schema
    assert nw.from_native(made).to_dict(as_series=False) == PLAIN


def test_keys_of_128_bits_keep_every_digit():
    keys = [2**100, None, 2**100 + 1]
    assert Frame(pl.DataFrame({"c": keys}, {"c": pl.UInt128})).cells("c").values.tolist() == keys


@pytest.mark.parametrize(
    ("frame", "message"),
    [(np.ones((2, 2)), "use jaxrfde.fit$"), (pl.LazyFrame(PLAIN), "collect it"), (PLAIN, "dict$")],
)
def test_what_is_no_table_gets_the_advice_that_fits_it(frame, message):
    with pytest.raises(TypeError, match=message):
        Frame(frame)


def test_too_wide_a_frame_is_refused():
    with pytest.raises(ValueError, match="70,000 columns, and a table may have 65,535"):
        tables.fit(KEY, pd.DataFrame(np.zeros((3, 70_000))))
