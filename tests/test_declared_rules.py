"""A user vetoes or declares any rule, in the words in which rules are listed."""

import functools
import json

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrfde as rf
from experiments.verdicts import read_halves
from jaxrfde import tables
from jaxrfde._rules import book
from jaxrfde._rules.reading import FORMS
from jaxrfde.tables import _fitting
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.inference import Request
from jaxrfde.tables._encoding import encode_frame
from jaxrfde.tables._groups.encoding import encode_groups
from jaxrfde.tables._rules import in_words
from tests.ruled_tables import CASES, N, band, years

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")
BILLS = CASES["sum"].frame


def encoded(frame, rules=None, target=None, min_count=5):
    return encode_frame(Frame(frame), Request({}, min_count, rules=rules), target)


def words_of(part):
    return in_words(part.rules, part.schema.codecs)


def listed(frame, rules=None, **settings):
    return words_of(encoded(frame, rules, **settings))


@functools.cache
def people():
    """It keeps every rule that the error for unreadable text shows, and a few more."""
    rng = np.random.default_rng(1)
    whole = lambda lo, hi: rng.integers(lo, hi, N)
    dates = lambda lo, hi: pd.Timestamp("2015") + pd.to_timedelta(whole(lo, hi), "D")
    t = pd.DataFrame({"born": dates(-25_000, 0), "date": dates(0, 1500), "start": dates(0, 900)})
    t = t.assign(lb=whole(90, 300), days=whole(0, 300), price=whole(100, 9000) / 100)
    t = t.assign(town=whole(0, 30).astype(str), plan=rng.choice(["full", "part"], N))
    t = t.assign(garage=rng.choice(["none", "port", "brick or stone"], N), **{"in": whole(55, 80)})
    t["a"], t["b"], t["c"] = rng.dirichlet([1, 2, 3], N).T
    age = years(t.born, pd.Series(pd.Timestamp("2020-06-30"), t.index))
    return t.assign(
        total=t.a + 2 * t.b - t.c / 3 + 1,
        bmi=(703 * t.lb / t["in"] ** 2).round(1),
        end=t.start + pd.to_timedelta(t.days, "D"),
        paid=t.price.where(t.plan == "full", whole(100, 9000) / 100),
        age=age,
        band=band(age),
        year=t.date.dt.year,
        day=t.date.dt.day_name(),
        county="c" + (t.town.astype(int) % 4).astype(str),
        town="t" + t.town,
        pay=np.where(age < 16, np.nan, whole(10, 900)),
        area=np.where(t.garage == "brick or stone", whole(10, 90), 0),
        rent=np.where(t.garage == "brick or stone", np.nan, whole(10, 90)),
        wait=(wait := pd.to_timedelta(whole(0, 600), "min")),
        hours=wait // pd.Timedelta(hours=1),
        fee=np.where(wait > pd.Timedelta(hours=8), 0, whole(1, 90)),
        asked=t.price + whole(0, 300) / 100,
        since=(t.date - pd.Timestamp("2010-03-01")).dt.days,
    )


@pytest.mark.parametrize("name", CASES)
def test_the_listed_rules_are_kept_as_they_were_found(name, rng):
    whole = CASES[name].frame
    for frame in (whole, whole.iloc[:, ::-1].mask(rng.random(whole.shape) < 0.1)):
        found = encoded(frame)
        again = encoded(frame, words_of(found))
        assert words_of(again) == words_of(found) != []
        assert again.rules.results == found.rules.results


def test_a_table_with_every_kind_of_rule_gets_its_own_list_back():
    found = encoded(people())
    assert set(map(type, found.rules.all)) == set(book._KINDS.values())
    assert listed(people(), words_of(found)) == words_of(found)


@pytest.mark.slow
def test_real_tables_get_their_own_lists_back(data_file):
    paths = sorted(data_file("wild/AER.CPS1988.csv.gz").parent.glob("*.csv.gz"))
    frames = {path.name: read_halves(path)[0] for path in paths}
    found = {name: listed(frame) for name, frame in frames.items()}
    assert sum(map(len, found.values())) > 50
    assert {name: listed(frame, found[name]) for name, frame in frames.items()} == found


@pytest.mark.parametrize("text", FORMS)
def test_each_form_that_an_error_shows_can_be_declared(text):
    (words,) = listed(people(), [text])
    assert sorted(words.split()) == sorted(text.replace("< 16", "< 15.5").split())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("start<=end", "end >= start"),
        ("1=c+b+a (broken by 3% of rows)", "a + b + c = 1"),
        ("end - start = days, in days", "days = end - start, in days"),
        ("since = date - 2010-03-01, in days", None),
        ("hours = wait, in hours, rounded down", None),
        ("age fixes band", None),
        ("pay is empty where age <= 15", "pay is empty where age < 15.5"),
        ("fee = 0 where wait > 8 hours", "fee = 0 where wait > 28830 seconds"),
        ("area = 0 where garage is port", "area = 0 where garage is 'port'"),
        ("rent is empty where garage is 'brick or stone'", None),
    ],
)
def test_a_rule_is_listed_in_the_usual_words(text, words):
    assert listed(people(), [text]) == [words or text]


@pytest.mark.parametrize(
    "names",
    [
        ["a + b", "a", "b"],
        [2, 0, 1],
        ["cost (in $), where known", "x = y * 2", "-log p"],
        ["town fixes county", "the year of", "a >= b"],
    ],
)
@pytest.mark.parametrize("name", ["sum", "product", "days"])
def test_a_column_may_have_any_name(name, names):
    frame = CASES[name].frame.set_axis([*names, "other"], axis=1)
    found = encoded(frame)
    assert found.rules.formulas
    assert encoded(frame, words_of(found)).rules.results == found.rules.results
    assert listed(frame, words_of(found)) == words_of(found)


def test_a_list_is_all_that_is_kept():
    found = listed(people())
    assert listed(people(), found[1:]) == found[1:]
    assert listed(people(), []) == []


def test_a_declared_rule_needs_no_evidence_and_is_listed_with_its_share(rng):
    frame = BILLS.assign(total=BILLS.total + (np.arange(N) % 5 == 0) * rng.integers(1, 9999, N))
    assert not [words for words in listed(frame) if " = drug" in words]
    assert listed(frame, ["total = drug + ward"]) == ["total = drug + ward (broken by 20% of rows)"]


def test_a_formula_is_solved_for_another_column_if_it_must_be():
    assert listed(BILLS, ["total = drug + ward"], target="drug") == ["drug = total - ward"]
    shares = CASES["shares"].frame
    for name in "abcd":
        texts = ["a + b + c + d = 1", f"{name} = 2 * half"]
        assert listed(shares.assign(half=shares[name] / 2), texts) == texts


@pytest.mark.parametrize(
    ("texts", "problem"),
    [
        (["paid ~ price"], "can't be read. Rules have the forms: total = a"),
        ([""], "can't be read"),
        (["__import__('os').getpid() = a"], "can't be read"),
        (["bmi = lbs / in^2"], r"names 'lbs', but the modelled columns are \['born'"),
        (["city fixes county"], "names 'city'"),
        (["area = 0 where garage is 'shed'"], "names 'shed', but the labels of 'garage'"),
        (["area = none where garage is 'port'"], "gives 'area' the value none"),
        (["age = whole years from born to 2020-13-01"], "needs a date"),
        (["paid = price + 1"], "fails in 100% of the rows"),
        (["start >= end"], "fails in 99% of the rows"),
        (["lb = 0 where pay is empty"], "fails in 100% of the rows"),
        (["plan fixes garage"], "fails in 100% of the rows"),
        (["price fixes plan"], "no few ranges|fails in"),
        (["pay is empty where age < 0"], "applies to no row"),
        (["a = a + b"], "each of them once"),
        (["a = b + town"], "'town' is a label"),
        (["end >= price"], "needs a date, but 'price' is a number"),
        (["bmi = lb^7"], "has a power other than"),
        (["age fixes band", "born fixes band"], r"can't be kept beside \['age fixes band'\]"),
    ],
)
def test_a_rule_that_cannot_be_kept_is_an_error_that_says_why(texts, problem):
    with pytest.raises(ValueError, match=problem) as error:
        tables.fit(KEY, people(), rules=texts)
    assert repr(texts[-1]) in str(error.value)


@pytest.mark.parametrize("rules", ["total = drug + ward", [1], 0, {"a": 1}])
def test_rules_are_a_flag_or_a_list(rules):
    with pytest.raises(TypeError, match="True, False or a list"):
        tables.fit(KEY, BILLS, rules=rules)


@pytest.mark.parametrize("text", ["grade fixes pay", "years fixes pay"])
def test_a_declared_rule_keeps_no_value_that_few_hold(text):
    grade = np.r_[np.arange(300) % 3, [3] * 6]
    pay = np.r_[100 * grade[:300], [77_777] * 4, [np.nan] * 2]
    frame = pd.DataFrame({"grade": [f"g{k}" for k in grade], "years": grade, "pay": pay})
    stored = lambda least: json.dumps(encoded(frame, [text], min_count=least).rules.to_json())
    assert "77777" in stored(1)
    assert "77777" not in stored(5)


@functools.cache
def visits():
    rng, lengths = np.random.default_rng(2), 2 + np.arange(300) % 4
    each = lambda values: np.repeat(values, lengths)
    t = pd.DataFrame({"id": each(np.arange(300)), "town": each(rng.integers(12, size=300))})
    day = t.assign(step=rng.integers(1, 90, len(t))).groupby("id").step.cumsum()
    return t.assign(
        day=day,
        county="c" + (t.town % 3).astype(str),
        town="t" + t.town.astype(str),
        until=day.groupby(t.id).transform("max") + each(rng.integers(0, 20, 300)),
        seen=each(rng.integers(0, 40, 300)) + t.groupby("id").cumcount(),
    )


def listed_of_groups(rules):
    layout, _, *parts = encode_groups(Frame(visits()), Request({}, rules=rules), "id", "day")
    return layout.constant_rules() + [words for part in parts for words in words_of(part)]


def test_groups_keep_a_list_too():
    found = listed_of_groups(None)
    vetoed = ["town fixes county", "seen = the previous seen + 1", "county never changes within id"]
    deadline = [words for words in found if "until >=" in words]
    assert {*vetoed, "until >= day"} <= {*found}
    assert listed_of_groups(found) == found
    for gone in (vetoed[:1], vetoed[1:2], deadline):
        rest = [words for words in found if words not in gone]
        assert listed_of_groups(rest) == rest
    assert listed_of_groups(vetoed[2:]) == vetoed[2:] + listed_of_groups([])
    assert all("the step in day" in words for words in listed_of_groups([]))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("seen never changes within id", "fails in 100% of the groups"),
        ("city never changes within id", "names 'city'"),
        ("town never changes within county", "the group is 'id'"),
    ],
)
def test_a_column_that_changes_cannot_be_declared_constant(text, problem):
    with pytest.raises(ValueError, match=problem):
        listed_of_groups([text])


def test_outliers_takes_rules_only_for_its_own_fit():
    with pytest.raises(ValueError, match="fails in"):
        tables.outliers(KEY, BILLS, rules=["ward >= total"])
    with pytest.raises(ValueError, match="are for a fit"):
        tables.outliers(KEY, BILLS, model=object(), rules=False)


@pytest.mark.slow
def test_samples_keep_a_declared_rule_and_a_later_fit_does_too(tmp_path, monkeypatch):
    frame, texts = BILLS.assign(twice=2 * BILLS.other), ["total = drug + ward"]
    rf.save(tmp_path / "model.npz", tables.fit(KEY, frame, rules=texts, effort=0.05))
    model = rf.load(tmp_path / "model.npz")
    samples = tables.sample(KEY, model, 1000)
    assert tables.rules(model) == texts
    assert CASES["sum"].holds(samples).all()

    monkeypatch.setattr(_fitting, "fit_encoded", lambda key, part, options: words_of(part))
    assert tables.fit(KEY, frame, start=model) == texts
    assert tables.fit(KEY, frame, start=model, rules=False) == []
    assert "twice = 2 * other" in tables.fit(KEY, frame, start=model, rules=True)
