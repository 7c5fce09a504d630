"""What is guessed of a column, be it a key, a pool or a step, biases nothing."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde._data.steps import any_step
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.inference import Request, infer_columns
from jaxrfde.tables._columns.schema import parse_schema
from tests.test_holders import visits, words
from tests.test_tables import KEY, fit

pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")
N = 2000
LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.table}


def inferred(frame, group=None, **kinds):
    return infer_columns(Frame(frame), Request(kinds), group)


def schema_of(frame, **kinds):
    """As a file gives it back."""
    found = inferred(frame, **kinds)
    return parse_schema(found.schema(Frame(frame).library, range(len(found.codecs))).text)


def copy_of(frame, **kinds):
    """What a model that drew the very rows of the frame would show."""
    schema, rng = schema_of(frame, **kinds), np.random.default_rng(0)
    x = schema.encode(Frame(frame))
    plain = [codec.decode(column, rng) for codec, column in zip(schema.codecs, x.T, strict=True)]
    return schema.frame(plain, lambda key: key.make_up(len(x), 7))


def beside_noise(rng, **columns):
    frame = pd.DataFrame(columns)
    return frame.assign(x=rng.random(len(frame)))


def restaurants(rng):
    """A fifth belong to four large chains, and the others to 700 small ones."""
    is_chain = rng.random(N) < 0.2
    names = np.where(is_chain, rng.integers(4, size=N), 4 + rng.permutation(N) % 700)
    columns = {
        "firm": [f"Grill {k}" for k in names],
        "remark": [f"on day {k} the inspector said this" for k in range(N)],
        "locations": np.where(is_chain, 300, 2) + rng.poisson(3, N),
        "teamID": [f"T{k}" for k in rng.integers(35, size=N)],
    }
    return pd.DataFrame(columns)


@pytest.mark.slow
def test_a_copy_has_every_column_and_its_made_up_labels_move_no_other_cell(rng, tmp_path):
    frame = restaurants(rng)
    rf.save(tmp_path / "m.npz", fit(frame))
    model = rf.load(tmp_path / "m.npz")
    copy = tables.sample(KEY, model, 10_000)
    pd.testing.assert_series_equal(copy.dtypes, frame.dtypes)
    assert [*tables.kinds(model).values()] == ["category", "ignore", "integer", "key"]
    assert copy.remark.isna().all()
    assert copy.teamID.nunique() == 35
    assert copy.locations.mean() == pytest.approx(frame.locations.mean(), rel=0.1)
    is_made_up = copy.firm.str.startswith("rare-")
    assert (is_made_up == (copy.locations < 100)).mean() > 0.98
    assert copy.firm.nunique() == frame.firm.nunique()
    assert not tables.compare(KEY, frame, copy[:N]).gives_away

    small = tables.sample(KEY, model, 200, where={"locations": 5})
    assert small.firm.str.startswith("rare-").mean() > 0.95
    gaps = pd.DataFrame({"firm": None, "locations": [5, 303]})
    for draw in (False, True):
        assert tables.impute(KEY, model, gaps, draw=draw).firm.str[:4].tolist() == ["rare", "Gril"]

    later = fit(frame, start=model)
    assert tables.kinds(later) == tables.kinds(model)


@pytest.mark.slow
def test_a_group_keeps_one_made_up_label_and_one_thing(rng):
    players = restaurants(rng)[:600].drop(columns="locations").assign(player_id=range(600))
    frame = players.loc[players.index.repeat(3)].assign(x=rng.random(1800))
    model = fit(frame, group="player_id", kinds={"firm": "category"}, effort=0.01)
    copy = tables.sample(KEY, model, 1000)
    assert list(copy) == list(frame)
    assert (copy.groupby("player_id")[["firm", "teamID"]].nunique() == 1).all(axis=None)
    assert (copy.player_id.nunique(), copy.teamID.nunique()) == (1000, 35)
    assert copy.firm.str.startswith("rare-").mean() == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("dtype", ["string", "category"])
def test_as_many_labels_are_made_up_as_were_pooled_and_none_is_real(library, dtype):
    cells = ["common"] * 50 + ["Rare-1"] * 5 + [f"own {k // 4}" for k in range(40)]
    copy = copy_of(LIBRARIES[library](pd.DataFrame({"c": cells}, dtype=dtype)))
    labels = Frame(copy).cells("c").values.tolist()
    assert labels[:55] == cells[:55]
    assert set(labels[55:]) == {f"rare2-{k}" for k in range(1, 11)}


_GRADES = ["a"] * 9 + ["b"]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"c": [10] * 9 + [20]}),
        pd.DataFrame({"c": pd.Categorical(_GRADES, ordered=True)}),
        pa.table({"c": pd.Categorical(_GRADES, ordered=True)}),
        pl.DataFrame({"c": pl.Series(_GRADES, dtype=pl.Enum(["a", "b"]))}),
    ],
    ids=["numbers", "ordered", "ordered in Arrow", "enum"],
)
def test_a_pooled_label_is_a_gap_where_the_dtype_has_no_place_for_a_new_one(frame):
    assert Frame(copy_of(frame, c="category")).cells("c").is_gap.tolist() == [False] * 9 + [True]


def test_past_the_most_labels_the_pool_gives_named_and_made_up_ones(monkeypatch):
    monkeypatch.setattr("jaxrfde.tables._columns.inference.MOST_MODELLED", 1000)
    cells = [f"k{k:04}" for k in np.r_[np.arange(1100).repeat(5), 1100:1200]]
    copy = copy_of(pd.DataFrame({"c": cells}), c="category").c
    assert copy[:4995].tolist() == cells[:4995]
    assert not set(copy[4995:]) & {*cells[:4995], *cells[5500:]}
    assert copy[4995:].str.startswith("rare-").mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("rows", [6, 8])
def test_the_other_half_of_a_panel_is_answered_though_its_labels_were_pooled(rng, rows):
    frame = pd.DataFrame({"area": rng.permutation(words(rng, 300).repeat(rows))})
    schema = schema_of(frame[::2], area="category")
    is_pooled = schema.encode(Frame(frame[1::2])) == schema.codecs[0].core_kind - 1
    assert is_pooled.mean() > schema.codecs[0].unnamed_share + 0.1


MEASURES = {
    "age_of_driver": lambda rng: rng.integers(18, 80, N),
    "income_household": lambda rng: rng.integers(10**4, 10**5, N),
    "days_since_login": lambda rng: rng.integers(400, size=N),
    "yearID": lambda rng: rng.integers(1871, 2020, N),
    "season_id": lambda rng: rng.integers(1990, 2020, N),
    "height_child": lambda rng: rng.normal(120, 12, N).round(),
    "wealth_owner": lambda rng: rng.lognormal(14, 1, N).round(),
    "savings_owner": lambda rng: rng.integers(10**4, 10**7, N),
    "doctor": lambda rng: rng.geometric(0.15, N) - 1,
    "phone": lambda rng: rng.gamma(2, 200, N).round(),
    "passenger_number": lambda rng: rng.poisson(60, N),
    "purchase_id": lambda rng: rng.geometric(0.2, N),
    "turnover": lambda rng: rng.integers(10**7, 10**8, N),
    "assets": lambda rng: rng.normal(5e9, 8e8, N).round(),
    "fiscal": lambda rng: [f"FY{k}" for k in rng.integers(1995, 2025, N)],
    "season": lambda rng: [f"{k}-{k + 1}" for k in rng.integers(1995, 2025, N)],
    "band": lambda rng: [f"{k}000-{k}999" for k in rng.integers(10, 40, N)],
    "parish": lambda rng: [
        f"{first} {name}"
        for first in ("St", "Port", "Lake")
        for name in ("Mary", "John", "Paul", "Peter", "James", "Anne", "George", "Helen") * 40
    ],
    "version": lambda rng: ["1.{}.{}.{}".format(*k) for k in rng.integers(4, size=(N, 3))],
    "build": lambda rng: [f"{100 + k}.0.{5000 + 37 * k}.109" for k in rng.integers(30, size=N)],
}


@pytest.mark.parametrize("name", MEASURES)
def test_a_name_or_a_spelling_alone_drops_no_measure_and_no_label(rng, name):
    found = inferred(beside_noise(rng, **{name: MEASURES[name](rng)}))
    assert [codec.name for codec in found.codecs] == [name, "x"]
    assert found.holders.keys == {}


_AREAS = np.array([212] * 17 + [415, 617, 907])
NUMBERED = {
    "customer": lambda rng: rng.integers(300, size=N),
    "client": lambda rng: (500 * rng.random(N) ** 3).astype(int),  # the newest have few rows
    "member_no": lambda rng: rng.choice(10**5, 200)[rng.integers(200, size=N)],
    "patient": lambda rng: 1000 * rng.integers(1, 5, N) + rng.integers(20, size=N),
    "pupil": lambda rng: rng.integers(2001, 2060, N),
    "home_phone": lambda rng: 10**7 * rng.choice(_AREAS, N) + rng.integers(10**7, size=N),
    "account_id": lambda rng: rng.lognormal(10, 1, N).round(),
    "c1": lambda rng: rng.integers(10**8, 10**9, N),
    "c2": lambda rng: rng.integers(10**7, 10**8, 500)[rng.integers(500, size=N)],
    "c3": lambda rng: [f"192.168.0.{k}" for k in rng.integers(9, size=N)],
    "c4": lambda rng: [f"{last} Mary" for last in rng.choice(words(rng, 40), N)],
}


@pytest.mark.parametrize("name", NUMBERED)
def test_values_that_name_people_are_still_keys(rng, name):
    assert [
        key.name for key in inferred(beside_noise(rng, **{name: NUMBERED[name](rng)})).keys
    ] == [name]


@pytest.mark.parametrize("name", ["assigned_driver", "rating_driver"])
def test_numbers_that_may_be_either_are_modelled_and_count_holders(rng, name):
    who = rng.integers(100, size=N)
    frame = pd.DataFrame({name: who, "fault": np.where(who == 0, "drunk", "none")})
    found = inferred(beside_noise(rng, **frame))
    assert (found.keys, [*found.holders.keys]) == ([], [name])
    assert found.codecs[1].labels.tolist() == ["none"]


def test_an_amount_that_each_person_has_one_of_is_modelled_and_counts_holders(rng):
    frame, who = visits(rng)
    found = inferred(frame.assign(turnover=rng.normal(5e7, 8e6, 200).round()[who]))
    assert (found.keys, [*found.holders.keys]) == ([], ["turnover"])


def test_counts_that_fix_each_other_are_modelled(rng):
    attend = 32 - rng.geometric(0.15, 700).clip(max=33) + 1
    frame = beside_noise(rng, attend=attend, missed=32 - attend, atndrte=3.125 * attend)
    found = inferred(frame)
    assert ([codec.step for codec in found.codecs], found.holders.keys) == ([1, 1, 3.125, 0], {})


def through_csv(x):
    return pd.read_csv(io.StringIO(pd.Series(x, name="c").to_csv(index=False))).c.to_numpy()


HISTORIES = {
    "as it was": lambda x: x,
    "15 digits": lambda x: np.array([float(f"{value:.15g}") for value in x]),
    "read by pandas": through_csv,
    "and read again": lambda x: through_csv(through_csv(x)),
}


@pytest.mark.both_pandas
@pytest.mark.parametrize("history", HISTORIES)
@pytest.mark.parametrize("decimals", [2, 12])
def test_a_float32_comes_back_as_the_very_float_that_the_table_has(rng, history, decimals):
    plain = rng.normal(1, 3, N).round(decimals)
    real = HISTORIES[history](plain.astype(np.float32).astype(float))
    (codec,) = schema_of(pd.DataFrame({"c": real[::2]})).codecs
    np.testing.assert_array_equal(codec.decode(plain), real)
    given = codec.encode(Frame(pd.DataFrame({"c": real})).cells("c"))
    np.testing.assert_array_equal(codec.unrounded().decode(given), real)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("step", [3.125, 1.15078, 100 / 7, 1 / 12, 0.45359237, 7.0, 0.01])
@pytest.mark.parametrize("first", [0, 3000])
def test_a_step_need_not_be_round(rng, dtype, step, first):
    x = (step * (first + rng.integers(60, size=300))).astype(dtype)
    assert any_step(x, step == 7) == pytest.approx(step, rel=1e-6)
    assert any_step(np.append(x, x[0] + step / 11).astype(dtype), False) < step / 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_step_is_found_by_chance(rng, dtype):
    assert not any(any_step(rng.lognormal(size=n).astype(dtype), False) for n in range(5, 200))


def test_converted_units_come_back_as_the_very_floats_if_enough_hold_them(rng):
    knots = rng.integers(30, size=N)
    frame = pd.DataFrame({"mph": np.append(knots * 1.15078, 99 * 1.15078 + 1e-13)})
    assert (frame.mph[:N] != frame.mph[:N].round(5)).mean() > 0.1
    copy = copy_of(frame)
    np.testing.assert_array_equal(copy.mph[:N], frame.mph[:N])
    assert copy.mph[N] == 113.92722 != frame.mph[N]


@pytest.mark.parametrize("spell", [int, "T{}".format])
@pytest.mark.parametrize("spread", [0, 1])
def test_a_key_of_a_few_things_is_made_up_as_a_few_as_unevenly(rng, spell, spread):
    shares = rng.permutation(1 + spread * np.arange(35))
    real = pd.Series(map(spell, rng.choice(35, 2865, p=shares / shares.sum())))
    frame = beside_noise(rng, teamID=real, league=pd.factorize(real)[0] % 3)
    (key,) = schema_of(frame).keys
    first, rest, other = key.make_up(2865, 7), key.make_up(2865, 7, 2865), key.make_up(2865, 2**40)
    assert 33 <= len({*first, *rest}) <= 35
    assert (first != rest).mean() > 0.8
    assert not set(first) & {*other, *real}
    unevenness = lambda cells: (sizes := pd.Series(cells).value_counts()).std() / sizes.mean()
    assert unevenness(first) == pytest.approx(unevenness(real), abs=0.15)


def test_people_orders_and_groups_are_no_few_things(rng):
    frame = beside_noise(rng, player_id=np.arange(N) % 40, order_id=np.arange(N) // 3)
    assert [key.things for key in inferred(frame).keys] == [0, 0]
    frame = beside_noise(rng, run_id=np.arange(N) % 40, batch_id=np.arange(N) % 40)
    assert [key.things for key in inferred(frame).keys] == [40, 40]
    assert [key.things for key in inferred(frame, "run_id", run_id="key").keys] == [0, 0]


@pytest.mark.parametrize("library", LIBRARIES)
def test_what_is_left_out_keeps_its_place_and_its_dtype(rng, library):
    notes = pd.Series([f"she told me secret number {k}" for k in range(100)], dtype="string")
    vast = pd.array(2**60 + 10**9 * rng.integers(3, size=100), "Int64")
    frame = beside_noise(rng, note=notes, id=range(100), y=rng.random(100), total=vast, gone=1)
    table = Frame(LIBRARIES[library](frame))
    copy = Frame(copy_of(table.native, gone="ignore"))
    assert copy.names == ["note", "id", "y", "total", "x"]
    for name in ("note", "total"):
        assert copy.cells(name).is_gap.all()
        assert copy.dtype(name) == table.dtype(name)
