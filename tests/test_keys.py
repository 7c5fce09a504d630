"""Which columns are keys, which labels have enough holders, and what stands in for the rest."""

import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from experiments.yardsticks import TABLES
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.inference import Request
from jaxrfde.tables._encoding import encode_frame

pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")
PEOPLE = 150
_DECIMAL = pd.ArrowDtype(pa.decimal128(9, 0))
_GIVEN = ["Mary", "John", "Priya", "Omar", "Zofia", "Wei", "Ilse", "Kwame", "Ana", "Tom"]
_rng = np.random.default_rng(0)
KEYS = {
    "email": [f"p{k}@example.org" for k in range(PEOPLE)],
    "name": [f"{_GIVEN[k % 10]} Surname{chr(97 + k // 10)}" for k in range(PEOPLE)],
    "phone": [f"+34 6{k:02} {k + 321} {999 - k}" for k in range(PEOPLE)],
    "mobile": [f"06 {k % 100:02} 12 {k // 2:02} 45" for k in range(PEOPLE)],
    "uuid": [str(uuid.UUID(bytes=_rng.bytes(16))) for _ in range(PEOPLE)],
    "UUID": [uuid.UUID(bytes=_rng.bytes(16)) for _ in range(PEOPLE)],
    "ip": [f"10.0.{k // 7}.{k}" for k in range(PEOPLE)],
    "ssn": _rng.choice(9 * 10**8, PEOPLE, replace=False) + 10**8,
    "customer": [f"C{k:04}" for k in range(PEOPLE)],
    "patient_id": 1000 + np.arange(PEOPLE),
}


def orders(each=None, seed=0):
    """Of customers who have this many, or from one to five; and each row's customer."""
    rng = np.random.default_rng(seed)
    who = rng.permutation(np.arange(PEOPLE).repeat(each or rng.integers(1, 6, PEOPLE)))
    product = rng.integers(0, 25, len(who))
    columns = {
        "age": rng.integers(18, 80, PEOPLE)[who],
        "salary": rng.integers(20_000, 99_000, PEOPLE)[who],
        "result": rng.choice(["positive", "negative"], PEOPLE)[who],
        "town": np.array([f"Little {chr(65 + k % 22)}ham" for k in range(PEOPLE)])[who],
        "product": [f"Blue Widget{k}" for k in product],
        "price": 199 + 100 * product,
        "weight": (product * 0.37).round(2),
        "count": rng.poisson(3, len(who)),
        "year": rng.integers(1990, 2025, len(who)),
    }
    return pd.DataFrame(columns), who


def encoded(frame, min_count=5, weights=None, **kinds):
    return encode_frame(Frame(frame), Request(kinds, min_count, weights))


def keys_of(frame, **kinds):
    return [key.name for key in encoded(frame, **kinds).schema.keys]


def labels_of(frame, name, **settings):
    schema = encoded(frame, **settings).schema
    return schema.codecs[schema.index(name)].labels.tolist()


@pytest.mark.parametrize("each", [None, 20])
@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("sort", KEYS)
def test_a_repeated_key_is_found_with_or_without_its_name(sort, is_named, each):
    (frame, who), name = orders(each), sort if is_named else "c7"
    frame.insert(1, name, np.array(KEYS[sort])[who])
    with pytest.warns(UserWarning, match=f"column '{name}' is a key"):
        found = encoded(frame)
    (key,) = found.schema.keys
    assert (key.name, key.place, len(found.schema.codecs)) == (name, 1, 9)
    np.testing.assert_array_equal(pd.factorize(found.holders.owners)[0], pd.factorize(who)[0])
    made_up = key.make_up(5000, copy=7)
    assert len(set(made_up) - set(frame[name])) == 5000
    saved = found.schema.text
    assert not any(f'"{value}"' in saved for value in KEYS[sort])


@pytest.mark.parametrize("spelling", ["user_{}", "Patient {}", "AB{:05}", "Okafor{}, Mary"])
def test_a_key_is_found_by_its_spelling_alone(rng, spelling):
    frame = pd.DataFrame(
        {"c1": map(spelling.format, rng.integers(0, 50, 900)), "x": rng.random(900)}
    )
    assert keys_of(frame) == ["c1"]


def test_counts_years_prices_times_and_categories_are_no_keys(rng):
    n, t = 1000, np.arange(1000)
    frame = pd.DataFrame(
        {
            "t": t,
            "c1": t[::-1] + 7,  # the level runs along it
            "level": np.sin(t / 20) + rng.normal(0, 0.3, n),
            "year": t + 1000,
            "house_price": rng.integers(10**7, 10**8, n),
            "c2": rng.integers(10**4, 10**5, n) * 1000,
            "c3": 1_600_000_000 + rng.integers(0, 10**8, n),
            "c4": pd.date_range("2019", periods=n).strftime("%Y%m%d").astype(int),
            "phone": rng.choice(["Android", "iPhone"], n),
            "customer": rng.choice(["new", "returning"], n),
            "emails_sent": rng.poisson(40, n),
            "store_id": rng.integers(0, 30, n),
            "education_num": rng.integers(0, 25, n),
        }
    )
    assert keys_of(frame) == []
    assert keys_of(orders(20)[0]) == []


@pytest.mark.parametrize("name", ["id", "PassengerId", "orderid", "invoice_no", "Unnamed: 0", "c1"])
def test_a_number_that_counts_the_rows_is_a_key(rng, name):
    assert keys_of(pd.DataFrame({name: 1000 + np.arange(500), "x": rng.random(500)})) == [name]


@pytest.mark.parametrize("name", TABLES)
def test_the_mixed_tables_have_no_key(data_file, name):
    frame = pd.read_csv(data_file(f"mixed/{name}.csv.gz"))
    assert keys_of(frame) == keys_of(frame.sample(frac=0.5, random_state=0)) == []


@pytest.mark.parametrize("name", ["german_health", "liver_visits", "young_men"])
def test_tables_of_visits_have_one_key(data_file, name):
    assert keys_of(pd.read_csv(data_file(f"groups/{name}.csv.gz"))) == ["id"]


def test_kinds_override_the_guess_either_way():
    frame, who = orders(20)
    frame["patient_id"] = who
    assert keys_of(frame, patient_id="integer", town="key") == ["town"]
    with pytest.raises(ValueError, match="'weight' can't be a key"):
        keys_of(frame, weight="key")


@pytest.mark.parametrize(
    ("real", "n", "dtype"),
    [
        (pd.Series(range(1, 200), dtype="int16"), 50, "int16"),
        (pd.Series(range(1, 200), dtype="int16"), 9000, "int32"),
        (pd.Series(range(1, 200), dtype="uint8"), 9000, "int32"),
        (pd.Series(range(1, 200), dtype="int32"), 9000, "int32"),
        (pd.Series(range(29_900, 30_100), dtype="Int16"), 50, "Int16"),
        (pd.Series(range(1, 200), dtype="float32"), 9000, "float32"),
        (pd.Series(range(1, 200), dtype="float32"), 90_000, "float64"),
        (pd.Series([*range(199), None], dtype=float), 9000, "float64"),
        (pd.Series(_rng.integers(-(2**63), 2**63 - 1, 200)), 9000, "int64"),
        (pd.Series([f"synthetic-{k}" for k in range(200)], dtype="string"), 9000, "string"),
        (pd.Series([f"k{k}" for k in range(200)], dtype="category"), 9000, "category"),
        (pd.Series(map(Decimal, range(200)), dtype=_DECIMAL), 9000, _DECIMAL),
        (
            pd.Series(map(_rng.bytes, [8] * 200), dtype=pd.ArrowDtype(pa.binary(8))),
            9,
            "binary[pyarrow]",
        ),
    ],
)
def test_made_up_keys_are_new_and_keep_their_dtype_if_it_has_room(real, n, dtype):
    schema = encoded(pd.DataFrame({"x": 0.5, "id": real})).schema
    copies = np.random.default_rng(0).integers(2**63, size=2).tolist()
    made_up = [schema.frame([np.zeros(n)], lambda key, k=k: key.make_up(n, k)).id for k in copies]
    assert made_up[0].dtype == dtype
    assert len({*made_up[0], *made_up[1]} - set(real)) == 2 * n


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
def test_keys_that_are_made_up_in_batches_never_repeat(dtype):
    (key,) = encoded(pd.DataFrame({"x": 0.5, "id": np.arange(99, dtype=dtype)})).schema.keys
    for copy in (0, 2**64 - 1, 12345678901):
        sizes = [(10, 0), (10, 10), (2000, 20), (10, 10**7)]
        made_up = [value for n, done in sizes for value in key.make_up(n, copy, done)]
        assert len(set(made_up) - set(range(99))) == 2030


@pytest.mark.parametrize("blank", ["", " ", None])
def test_notes_among_blanks_are_left_out(rng, blank):
    notes = [blank if rng.random() < 0.6 else f"she told me secret number {k}" for k in range(500)]
    with pytest.warns(UserWarning, match="'said' is left out"):
        schema = encoded(pd.DataFrame({"said": notes, "x": rng.random(500)})).schema
    assert ([codec.name for codec in schema.left_out], len(schema.codecs)) == (["said"], 1)
    assert "secret" not in schema.text


def test_a_label_needs_five_holders_and_one_persons_rows_are_one():
    frame, who = orders(20)
    frame["diagnosis"] = np.select([who < 4, who < 9], ["four", "five"], "well")
    assert labels_of(frame, "diagnosis", salary="integer") == ["five", "four", "well"]
    frame["email"] = np.array(KEYS["email"])[who]
    frame["order_id"] = np.arange(len(frame))
    assert labels_of(frame, "diagnosis") == ["five", "well"]
    assert labels_of(frame, "diagnosis", min_count=6) == ["well"]
    assert labels_of(frame, "diagnosis", min_count=1) == ["five", "four", "well"]


def test_keys_that_cross_each_protect_their_own_labels(rng):
    buyer, seller = rng.integers(0, 100, (2, 2000))
    faith = np.where(seller == 0, "a seller's", np.where(buyer == 0, "a buyer's", "common"))
    frame = pd.DataFrame({"buyer_id": buyer, "seller_id": seller, "faith": faith})
    assert labels_of(frame, "faith") == ["common"]


def test_copies_and_weights_add_no_holders_but_a_tallys_counts_do(rng):
    frame = pd.DataFrame({"x": rng.random(200), "label": ["rare"] + ["common"] * 199})
    assert labels_of(pd.concat([frame] * 6), "label") == ["common"]
    for weights in (rng.integers(500, 3000, 200), np.r_[5000, np.ones(199)]):
        assert labels_of(frame, "label", weights=weights) == ["common"]
        assert labels_of(frame[["label"]], "label", weights=weights) == ["common"]
    tally = pd.DataFrame({"label": ["a", "b", "c"]})
    assert labels_of(tally, "label", weights=[500, 5, 4], label="category") == ["a", "b"]
    assert labels_of(pd.DataFrame({"label": [*"aaaaabbbb"]}), "label") == ["a"]


def test_booleans_keep_both_labels():
    assert labels_of(pd.DataFrame({"flag": [True] + [False] * 50}), "flag") == [False, True]


_LISTED = ["unused", "z", "rare", "a"]
_CELLS = ["a"] * 5 + ["z"] * 5 + ["rare"]
_CATEGORY = pd.Categorical(_CELLS, _LISTED, ordered=True)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"grade": _CATEGORY}),
        pl.DataFrame({"grade": pl.Series(_CELLS, dtype=pl.Enum(_LISTED))}),
        pa.table({"grade": _CATEGORY}),
        pa.table({"grade": _CATEGORY}).to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=["pandas", "polars", "arrow", "pandas on Arrow"],
)
def test_a_dtype_keeps_the_order_of_its_labels_and_loses_the_rare_ones(frame):
    for min_count, listed in ((5, ["z", "a"]), (1, _LISTED)):
        schema = encoded(frame, min_count).schema
        assert [label for label in _LISTED if f'"{label}"' in schema.text] == listed
        column = pa.table(schema.frame([np.array(["a", None, "z"], object)], None))[
            0
        ].combine_chunks()
        assert (column.to_pylist(), column.dictionary.to_pylist()) == (["a", None, "z"], listed)
        assert column.type.ordered == pa.table(frame)[0].type.ordered


def test_a_table_of_two_rows_names_nobody():
    frame = pd.DataFrame({"name": ["Ada L", "Bo K"], "job": ["poet", "spy"], "x": [1.5, 2.5]})
    with pytest.warns(
        UserWarning, match="'job', 100% of the cells .* so samples show made-up ones"
    ):
        text = encoded(frame).schema.text
    assert not any(word in text for word in ("Ada", "Bo K", "poet", "spy"))
