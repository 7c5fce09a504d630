"""Who counts as a holder, whatever a column is called, and what the gate then admits."""

import warnings

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxrfde import tables
from jaxrfde._data.gate import Gate
from jaxrfde.tables._columns.calendar import fit_paces
from jaxrfde.tables._rules import in_words
from tests.test_keys import encoded, keys_of, labels_of

pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")
DAY = pd.Timedelta(days=1)


def clinic(rng, patients, visits, doctors=60):
    """Each visit is to a random doctor, who has a salary and a time of birth, in office hours."""
    who = rng.permutation(np.arange(patients).repeat(visits))
    doctor, n = rng.integers(doctors, size=len(who)), len(who)
    # None is near 1970, where a search for it would meet the networks' weights.
    seconds = rng.choice([-1, 1], doctors) * rng.integers(10**8, 7 * 10**8, doctors)
    born = pd.to_datetime(seconds, unit="s")
    minutes = 1440 * rng.integers(300, size=n) + rng.integers(540, 1020, n)
    columns = {
        "patient": who,
        "sex": rng.choice([*"fm"], patients)[who],
        "age": rng.integers(18, 80, patients)[who],
        "diagnosis": rng.choice([*"abc"], patients)[who],
        "income": rng.integers(10**6, 9 * 10**6, patients)[who],
        "doctor": doctor,
        "salary": rng.integers(10**6, 9 * 10**6, doctors)[doctor],
        "born": born[doctor],
        "seen": pd.Timestamp("2024") + pd.to_timedelta(minutes, "min"),
        "cost": rng.lognormal(7, 0.8, n).round(2),
    }
    return pd.DataFrame(columns)


def visits(rng, traits=("sex", "age", "diagnosis")):
    """Of 200 people, eight each; the first has a diagnosis of her own. And each row's person."""
    frame = clinic(rng, 200, 8)
    frame["diagnosis"] = frame.diagnosis.mask(frame.patient == 0, "rare")
    return frame[[*traits, "cost"]], frame.patient.to_numpy()


def words(rng, count):
    return np.array(["".join(rng.choice([*"aeioumnrst"], 7)).title() for _ in range(count)])


SPELLINGS = {
    "surnames": lambda rng: words(rng, 200),
    "shared surnames": lambda rng: words(rng, 200)[np.r_[:170, 1:31]],
    "codes": lambda rng: np.array([f"01-{k % 7}-{k}" for k in range(200)]),
    "a count": lambda rng: 1 + np.arange(200),
    "long numbers": lambda rng: rng.choice(9 * 10**6, 200, replace=False) + 10**6,
}


@pytest.mark.parametrize("name", ["Nachname", "nom", "Kunde", "PATID", "usubjid", "town"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_people_are_found_by_their_values_whatever_the_columns_name(rng, name, spelling):
    frame, who = visits(rng)
    frame = frame.assign(**{name: SPELLINGS[spelling](rng)[who]})
    with pytest.warns(UserWarning, match=f"'{name}' is a key.*'sex'.*pass kinds={{'{name}'"):
        found = encoded(frame)
    assert [key.name for key in found.schema.keys] == [name]
    assert pd.crosstab(found.holders.owners, who).astype(bool).sum(axis=0).max() == 1
    assert len(set(found.holders.owners)) >= 190
    assert "rare" not in found.schema.text
    assert labels_of(frame, "diagnosis", **{name: "category"}) == [*"abc", "rare"]


@pytest.mark.parametrize("numbers", [7 * np.arange(200), np.sort(np.r_[0:400:3, 1:400:6])])
def test_patients_numbers_with_holes_count_holders(rng, numbers):
    frame, who = visits(rng)
    assert labels_of(frame.assign(Kunde=5000 + numbers[who]), "diagnosis") == [*"abc"]


def test_one_person_stays_one_holder_while_her_age_changes(rng):
    frame, who = visits(rng)
    frame = frame.assign(nom=words(rng, 200)[who], age=frame.age + (who == 0) * np.arange(1600))
    assert labels_of(frame, "diagnosis") == [*"abc"]


def test_one_telling_trait_is_enough_for_many_names_of_a_few_rows_each(rng):
    frame, who = visits(rng, ["diagnosis"])
    assert keys_of(frame.assign(nom=words(rng, 200)[who])) == ["nom"]
    assert keys_of(frame.assign(species=words(rng, 200)[who])) == []


def test_people_are_found_among_gaps_typos_copies_and_late_rows(rng):
    frame, who = visits(rng)
    frame = frame.assign(nom=words(rng, 200)[who])
    frame["age"] = frame.age.mask(rng.random(1600) < 0.3) + (rng.random(1600) < 0.02)
    nameless = frame.assign(nom=None).sample(21_000, replace=True, random_state=0)
    assert keys_of(pd.concat([frame] * 2)) == ["nom"]
    assert keys_of(pd.concat([nameless.assign(cost=rng.random(21_000)), frame])) == ["nom"]


def test_a_measure_that_tells_people_apart_counts_holders_and_is_still_modelled(rng):
    frame, _ = visits(rng, ["sex", "age", "diagnosis", "income"])
    with pytest.warns(UserWarning, match="'income' counts holders.*kinds={'income': 'integer'}"):
        found = encoded(frame)
    assert (found.schema.keys, [*found.holders.keys]) == ([], ["income"])
    assert found.x.shape[1] == 5
    assert labels_of(frame, "diagnosis") == [*"abc"]
    assert labels_of(frame, "diagnosis", income="integer") == [*"abc", "rare"]
    # Strangers who all earn nothing are not one person.
    frame = frame.assign(income=frame.income.where(frame.income > 2 * 10**6, 0))
    assert 0 in encoded(frame).holders.gate.shared_values(frame.income.to_numpy(float))


def test_measures_and_labels_that_only_fix_others_count_no_holders(rng):
    n = 4000
    origin, town, attended, day = (rng.integers(k, size=n) for k in (3, 80, 33, 365))
    frame = pd.DataFrame(
        {
            "von": words(rng, 3)[origin],
            "nach": words(rng, 80)[town],
            "km": rng.choice(9000, (3, 80), replace=False)[origin, town],
            "kreis": words(rng, 20)[rng.integers(20, size=80)][town],
            "attended": attended,
            "missed": 32 - attended,
            "rate": attended / 0.32,
            "day": pd.Timestamp("2024") + day * DAY,
            "rain": rng.gamma(1, 3, 365).round(1)[day],
            "weekday": day % 7,
            "spend_per_customer": rng.integers(50, 900, n),
        }
    )
    frame["land"] = frame.kreis.str[0]
    with warnings.catch_warnings(action="error"):
        assert encoded(frame).holders.keys == {}
        ignored = dict.fromkeys(["km", "attended", "rate", "day"], "ignore")
        assert encoded(frame.astype(dict.fromkeys(ignored, str)), **ignored).holders.keys == {}


@pytest.mark.parametrize("name", ["patient_id", "Kunde"])
def test_an_ignored_key_counts_holders_until_it_is_given_a_modelled_kind(rng, name):
    frame, who = visits(rng)
    frame = frame.assign(**{name: who}, parts=[[k] for k in who])
    with pytest.warns(UserWarning, match=f"'{name}' is ignored, but still counts holders"):
        assert labels_of(frame, "diagnosis", parts="ignore", **{name: "ignore"}) == [*"abc"]
    assert keys_of(frame, parts="ignore", **{name: "ignore"}) == []
    assert labels_of(frame, "diagnosis", parts="ignore", **{name: "integer"})[-1] == "rare"


def test_ignored_row_numbers_do_not_make_strangers_of_copies(rng):
    frame = pd.concat([pd.DataFrame({"x": rng.random(200), "job": ["spy"] + ["vet"] * 199})] * 6)
    assert labels_of(frame.assign(id=np.arange(1200)), "job", id="ignore") == ["vet"]


def test_a_few_doctors_keep_their_patients_labels_but_nothing_of_their_own(rng):
    frame = clinic(rng, 300, 4, doctors=3).rename(columns={"patient": "id", "doctor": "doctor_id"})
    frame["faith"] = np.where(frame.doctor_id == 0, "one's", "two's")
    frame["ward"] = np.where((frame.doctor_id == 0) & (frame.age > 60), "private", "open")
    frame["bonus"] = np.where(frame.id < 3, frame.income, np.nan)
    with pytest.warns(UserWarning, match="'salary', the values are those of fewer than min_count"):
        found = encoded(frame)
    codecs = {codec.name: codec for codec in found.schema.codecs}
    labels = [codecs[name].labels.tolist() for name in ("diagnosis", "faith", "ward")]
    assert labels == [[*"abc"], [], ["open"]]
    is_blank = np.isnan(found.x).all(0)
    assert np.array([*codecs])[is_blank].tolist() == ["salary", "born", "bonus"]
    assert not np.isnan(encoded(frame, min_count=1).x).all(0).any()


@pytest.mark.parametrize("doctors", [8, 60])
def test_no_rule_names_what_one_doctor_holds(rng, doctors):
    frame = clinic(rng, 600, 3, doctors)[["patient", "doctor", "salary", "born", "cost"]]
    frame["cost"] = frame.cost.mask(frame.doctor == 0)
    frame["room"] = words(rng, 4)[frame.doctor % 4]
    frame["fee"] = np.where(frame.doctor == 1, 7_654_321, rng.integers(10**6, 9 * 10**6, 1800))
    as_numbers = encoded(frame, doctor="integer", salary="integer", born="time")
    assert str(7_654_321 if doctors == 8 else frame.salary[0]) in str(as_numbers.rules.to_json())
    found = encoded(frame, doctor="key")
    text = str([found.rules.to_json(), in_words(found.rules, found.schema.codecs)])
    assert not [secret for secret in {7_654_321, *frame.salary} if str(secret) in text]


@pytest.mark.parametrize("seed", range(10))
def test_the_gate_against_counting_by_hand(seed):
    rng, least = np.random.default_rng(seed), 2 + seed % 5
    holders, weights = rng.integers(0, [[150], [70]], (2, 500)), rng.integers(0, 5, 500)
    x = rng.integers(0, 12, 70)[holders[1]] + 12.0 * rng.integers(2) * (holders[0] < 4)
    x[rng.random(500) < 0.1] = np.nan
    gate, rows = (
        Gate.of(holders, least, weights),
        pd.DataFrame({"x": x, 0: holders[0], 1: holders[1]}),
    )
    rows = rows[(weights > 0) & ~np.isnan(x)]
    counts = rows.groupby("x").nunique()
    shared, sure = gate.shared_values(x), counts.index[counts.min(axis=1) >= least]
    assert set(sure) <= set(shared) <= set(counts.index[counts[0] >= least])
    assert set(shared[shared < 12]) == set(sure[sure < 12])  # which the second kind fixes
    x = rng.normal(size=70)[holders[1]]
    cuts = gate.cuts(x, np.linspace(-3, 3, 60))
    counts = (
        pd.DataFrame(holders.T[weights > 0]).groupby(np.digitize(x[weights > 0], cuts)).nunique()
    )
    assert counts.min(axis=None) >= least
    assert len(counts) >= 70 / (3 * least)


def test_one_holder_is_cut_to_four_times_the_fifth_largest_but_a_long_tail_is_not():
    for sizes, expected in [([1100, *[4] * 200], 16), ([40, 20, 15, 10, 10, 5], 40)]:
        holders = np.arange(len(sizes)).repeat(sizes)
        weights = Gate.of(holders[None], 5, 1 + holders).capped(np.ones(len(holders)))
        np.testing.assert_allclose(np.bincount(holders, weights), [expected, *sizes[1:]])


def paces_by_hour(days, holders=None):
    """The clock's mean pace in each half hour of the day."""
    holders = np.arange(len(days)) if holders is None else holders
    start, tick, paces = fit_paces(days, 0 * days, Gate.of(holders[None], 5, days**0), 1 / 1440, 0)
    slots = ((start + tick * (np.arange(len(paces)) + 0.5)) % 1 * 48).astype(int)[1:-1]
    return np.bincount(slots, paces[1:-1]) / np.bincount(slots)


@pytest.mark.parametrize("n", [80, 300, 2000])
@pytest.mark.parametrize(("lone", "rows"), [(3.17, 1), (3.17, 30), (23.9, 2)])
def test_a_slot_of_the_clock_needs_its_holders(rng, n, lone, rows):
    hours = np.r_[rng.uniform(9, 17, n), [lone] * rows]
    paces = paces_by_hour(rng.integers(200, size=n + rows) + hours / 24, np.r_[:n, [n] * rows])
    assert paces[19:33].all()
    assert not paces[:18].any()
    assert not paces[34:].any()


def test_a_lone_time_just_after_hours_opens_no_slot(rng):
    hours = np.r_[rng.uniform(9, 16.9, 200), 17.2]
    paces = paces_by_hour(rng.integers(200, size=201) + hours / 24)
    assert np.flatnonzero(paces).tolist() == list(range(18, 34))


def test_a_clock_keeps_quiet_hours_that_enough_hold_between_them(rng):
    hours = np.r_[rng.uniform(6, 24, 2000), np.arange(0.1, 6, 0.25)]
    paces = paces_by_hour(rng.integers(200, size=len(hours)) + hours / 24)
    assert 0 < paces[:12].min() <= paces[:12].max() < paces[12:].min() / 4
    for n in (10, 100, 400):
        assert paces_by_hour(rng.uniform(0, 200, n)).all()


def test_a_report_plots_and_names_nothing_that_a_few_doctors_hold(rng):
    frame = clinic(rng, 300, 4, doctors=3).rename(columns={"patient": "id", "doctor": "doctor_id"})
    frame["faith"] = np.where(frame.doctor_id == 0, "SECRET", "OTHER-SECRET")
    report = tables.compare(jax.random.key(0), frame, frame, kinds={"doctor_id": "ignore"})
    plotted = {histogram.name for histogram in report._details.histograms}
    assert {"salary", "born"} <= set(report.columns.column) - plotted
    assert "income" in plotted
    assert "SECRET" not in report._repr_html_() + repr(report)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_an_ignored_column_may_hold_anything(rng, make):
    odd = {
        "lists": [[k / 2] for k in range(100)],
        "records": [{"k": k % 30} for k in range(100)],
        "bytes": [bytes([k % 30]) for k in range(100)],
        "gaps": [None] * 100,
        "infinite": np.r_[np.inf, np.arange(99) % 30 / 7],
        "zoned": pd.date_range("2020", periods=25, tz="UTC").repeat(4).to_pydatetime().tolist(),
        "text": ["nan", "1e999", "2020-01-01T00:00Z", "today"] * 25,
        "zoned text": [f"2020-01-{1 + k % 25:02}T00:00Z" for k in range(100)],
    }
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "column")
        found = encoded(make(odd | {"x": rng.random(100)}), **dict.fromkeys(odd, "ignore"))
    assert [codec.name for codec in found.schema.codecs] == ["x"]


def test_first_and_last_names_are_one_holder_together(rng):
    frame, who = visits(rng, ["diagnosis"])
    frame = frame.assign(first_name=words(rng, 20)[who % 20], last_name=words(rng, 25)[who // 8])
    assert (pd.factorize(encoded(frame).holders.owners)[0] == pd.factorize(who)[0]).all()


def test_a_clock_keeps_its_hours_as_far_out_as_a_long_tail_is_sampled(rng):
    days = rng.exponential(30, 150) // 1 + rng.integers(540, 1020, 150) / 1440
    start, tick, paces = fit_paces(
        days, 0 * days, Gate.of(np.arange(150)[None], 5, days), 1 / 1440, 0
    )
    fifth, twentieth = np.sort(days)[[-5, -20]]
    assert start + tick * len(paces) > fifth + 8 * (fifth - twentieth) / np.log(4)
    hours = (start + tick * (np.flatnonzero(paces)[1:-1] + 0.5)) % 1 * 24
    assert 9 < hours.min() < hours.max() < 17


def test_an_amount_that_is_mostly_zero_counts_no_holders_for_fixing_two_flags(rng):
    n, sums = 8000, rng.choice(np.arange(100, 30_000), 100, replace=False)
    which, has_any = rng.integers(100, size=n), rng.random(n) < 0.08
    flag = lambda: np.where(has_any, rng.integers(2, size=100)[which], rng.integers(2, size=n))
    columns = {"gain": sums[which] * has_any, "rich": flag(), "married": flag()}
    frame = pd.DataFrame(columns | {"hours": rng.normal(40, 9, n).round(1)})
    assert not encoded(frame).holders.keys
