"""What `compare` says that a copy gives away, and that it passes over no column."""

import itertools
import re

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from jaxrfde import tables
from jaxrfde.tables._reports import chance, differences, linkage
from jaxrfde.tables._reports.intervals import Score
from jaxrfde.tables._reports.records import FRAME, HOLDOUT, OTHER, Records, Sizes

KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def without_the_classifier(monkeypatch):
    """It takes most of the time, and has no part in what is given away."""
    monkeypatch.setattr(differences, "detect", lambda *_: (Score(0.5, 0.4, 0.6), 1.0))


def people(n, seed):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, n)
    return pd.DataFrame(
        {
            "age": age,
            "income": (np.exp(rng.normal(10, 0.6, n)) + 200 * age).astype(int),
            "height": rng.normal(170, 9, n).round(),
            "children": rng.poisson(1.2, n),
            "region": rng.choice(["north", "south", "east", "west"], n),
            "smoker": rng.random(n) < 0.2,
            "joined": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(1000, size=n), "D"),
        }
    )


def visits(n, seed):
    """Each patient has eight, which differ in little."""
    rng, patients = np.random.default_rng(seed), people(n, seed)
    rows = patients.assign(patient_id=seed * 10**6 + 37 * patients.index).loc[
        np.repeat(range(n), 8)
    ]
    return rows.assign(pulse=rng.integers(60, 90, 8 * n)).reset_index(drop=True)


REAL, FRESH, HELD = (people(1000, seed) for seed in range(3))


def planted(rows, among=FRESH):
    return pd.concat([rows, among[len(rows) :]], ignore_index=True)


def shuffled(frame, *names):
    rng = np.random.default_rng(0)
    return frame.assign(**{name: rng.permutation(frame[name]) for name in names})


def emails(frame, seed):
    return frame.assign(email=[f"person{seed}.{k}@example.com" for k in range(len(frame))])


def compare(frame=REAL, other=FRESH, holdout=HELD, **settings):
    return tables.compare(KEY, frame, other, holdout=holdout, **settings)


def found(report):
    """The families of attacks that succeeded."""
    return {finding.name for finding in report._details.findings if finding.is_leak}


@pytest.mark.parametrize("holdout", [HELD, HELD[:30], None], ids=["large", "small", "none"])
def test_fresh_rows_give_nothing_away_but_only_a_holdout_clears_them(holdout):
    report = compare(holdout=holdout)
    assert report.gives_away is (None if holdout is None else False) and report.skipped == []
    assert ("no holdout" if holdout is None else "little sign") in report.verdict


@pytest.mark.parametrize("holdout", [HELD, None], ids=["holdout", "none"])
@pytest.mark.parametrize("names", [("age", "region"), ("income", "joined")])
def test_real_rows_with_two_columns_shuffled(names, holdout):
    report = compare(other=shuffled(REAL, *names), holdout=holdout)
    assert report.gives_away is True and "gives real" in report.verdict


def test_a_few_real_columns_among_many_fresh_ones(rng):
    wide = lambda frame: frame.join(pd.DataFrame(rng.integers(9, size=(1000, 5))).add_prefix("q"))
    other = FRESH.assign(**REAL[["age", "height", "joined"]])
    assert "Subsets of columns" in found(compare(wide(REAL), wide(other), wide(HELD)))


def test_real_values_in_rows_that_are_not():
    report = compare(other=shuffled(REAL, *REAL), holdout=None)
    assert "Lone values" in found(report) and "real values of 'income'" in str(report)


@pytest.mark.parametrize(("copied", "held"), [(150, 30), (60, 100), (30, 6), (30, 0), (10, 1000)])
def test_a_small_holdout_never_raises_the_bar(copied, held):
    report = compare(other=planted(REAL[:copied]), holdout=HELD[:held] if held else None)
    assert report.gives_away is True
    assert f"{copied} real rows are copied whole, where chance gives 0" in report.verdict


def test_rows_in_a_tail_link_easily_and_yet_give_nothing_away(rng):
    """Most are small counts that tie, so only the rows in the tails can be told apart."""

    def counts():
        rates = rng.lognormal(-3, 3, (2000, 1)) * np.ones(6)
        return pd.DataFrame(rng.poisson(rates)).add_prefix("n")

    reports = [compare(counts(), counts(), counts()) for _ in range(4)]
    assert not any("Extreme rows" in found(report) for report in reports)


def test_the_richest_rows():
    assert compare(other=planted(REAL.nlargest(15, "income"))).gives_away is True
    assert "Extreme rows" in found(compare(other=planted(REAL.nlargest(5, "income"))))
    incomes = FRESH[:15].assign(income=REAL.income.nlargest(15).to_numpy())
    assert found(compare(other=planted(incomes))) == {"Extreme rows"}


@pytest.mark.parametrize("holdout", [HELD, HELD[:30], None], ids=["large", "small", "none"])
def test_real_rows_that_are_changed_a_little(holdout, rng):
    nudged = REAL[:150].assign(income=REAL.income + 1)
    noisy = REAL[:150].assign(
        income=(REAL.income * rng.normal(1, 0.005, 1000)).round(),
        joined=REAL.joined + pd.to_timedelta(rng.choice([-2, -1, 1, 2], 1000), "D"),
    )
    for rows in (nudged, noisy):
        report = compare(other=planted(rows), holdout=holdout)
        assert report.copied == 0 and "Near matches" in found(report)


def test_near_matches_are_found_in_a_table_too_large_to_compare_all_pairs(monkeypatch):
    monkeypatch.setattr(linkage, "_COMPARED_CELLS", 0)
    nudged = REAL[:60].assign(income=REAL.income + 1)
    assert "Near matches" in found(compare(other=planted(nudged)))
    assert compare().gives_away is False


@pytest.mark.parametrize("holdout", [emails(HELD, 2), HELD, None], ids=["with", "without", "none"])
@pytest.mark.parametrize("kinds", [None, {"email": "ignore"}, {"email": "key"}])
def test_fresh_rows_that_keep_real_emails(holdout, kinds):
    real = emails(REAL, 0)
    report = compare(real, FRESH.assign(email=real.email.str.upper()), holdout, kinds=kinds)
    assert report.gives_away is True and report.skipped == ["email"]
    assert "gives real keys away: 1,000 real keys are in 'email'" in report.verdict
    assert "example.com" not in (str(report) + report._repr_html_()).lower()
    assert not compare(real, emails(FRESH, 1), holdout, kinds=kinds).gives_away


def test_real_notes_and_rare_labels(rng):
    words = np.array(["the", "a", "man", "was", "seen", "well", "again", "after", "some", "rest"])
    notes = lambda frame: frame.assign(
        note=[" ".join(row) for row in rng.choice(words, (1000, 9))],
        job=np.where(rng.random(1000) < 0.9, "clerk", [f"{k:x} maker" for k in frame.income]),
    )
    real, fresh, held = map(notes, (REAL, FRESH, HELD))
    assert compare(real, fresh, held).gives_away is False
    for name in ("note", "job"):
        report = compare(real, fresh.assign(**{name: real[name]}), held)
        assert report.gives_away is True and repr(name) in str(report)


def test_counters_and_names_that_chance_repeats_are_no_leak(rng):
    for start in (0, 1000):
        ids = np.arange(1, 1001)
        real, fresh, held = REAL.assign(id=ids), FRESH.assign(id=ids), HELD.assign(id=ids + start)
        assert compare(real, fresh, held).gives_away is False
    assert compare(real, fresh, None).gives_away is None
    named = lambda frame: frame.assign(name=[f"Ann {k:x}" for k in rng.integers(8000, size=1000)])
    assert compare(*map(named, (REAL, FRESH, HELD)), kinds={"name": "key"}).gives_away is False


@pytest.mark.parametrize("holds_out", [True, False])
def test_dates_that_never_repeat_are_easily_guessed(holds_out, rng):
    days = pd.Timestamp("2015") + pd.to_timedelta(rng.permutation(2000), "D")
    real, held = REAL.assign(joined=days[:1000]), HELD.assign(joined=days[1000:])
    report = compare(real, FRESH.assign(joined=rng.choice(days, 1000)), held if holds_out else None)
    assert report.gives_away is (False if holds_out else None)


@pytest.mark.parametrize("rows", [np.repeat(range(500), 2), np.arange(1000) ** 2 % 997])
def test_a_table_whose_rows_are_repeated_is_no_excuse(rows):
    frame = REAL.iloc[rows]
    assert compare(frame, frame, None).gives_away is True
    assert compare(frame, FRESH, None).gives_away is None


def test_rows_that_chance_repeats_are_not_given_away():
    real, fresh, held = (frame[["age", "children", "region"]] for frame in (REAL, FRESH, HELD))
    report = compare(real, fresh, held)
    assert report.copied > 0.5 and report.gives_away is False
    assert compare(real, fresh, None).gives_away is None
    assert compare(real, real, held).gives_away is True


def test_a_holdout_that_is_unlike_the_table_can_not_clear_a_copy_or_hide_a_leak():
    later = HELD.assign(joined=HELD.joined + pd.Timedelta(days=1000))
    report = compare(holdout=later)
    assert report.gives_away is None
    assert "can't say" in report.verdict and "unlike the real table, in joined" in report.verdict
    assert compare(other=planted(REAL[:60]), holdout=later).gives_away is True


def test_a_holdout_that_was_not_held_out():
    assert compare(other=REAL, holdout=REAL).gives_away is True
    report = compare(holdout=REAL[:300])
    assert report.gives_away is None and "mostly in the real table" in report.verdict
    report = compare(other=planted(pd.concat([REAL[:100], HELD[:100]])))
    assert report.gives_away is None and "its maker saw those" in report.verdict


@pytest.mark.parametrize("settings", [{}, {"group": "patient_id"}])
def test_rows_that_share_a_key(settings):
    real, fresh, held = (visits(150, seed) for seed in (1, 2, 3))
    check = lambda other, holdout=held: compare(real, other, holdout, **settings).gives_away
    renamed = real.assign(patient_id=fresh.patient_id)
    assert check(fresh) is False and check(fresh, None) is None
    assert check(planted(renamed[:32], fresh)) is True
    nudged = renamed.assign(income=real.income + 1, pulse=fresh.pulse)
    assert check(planted(nudged[:400], fresh), None) is True
    assert check(fresh.assign(patient_id=real.patient_id)) is True


def test_real_keys_count_though_the_holdout_has_the_same_holders():
    real, fresh = visits(150, 1), visits(150, 2)[::2]
    report = compare(real[::2], fresh.assign(patient_id=real.patient_id), real[1::2])
    assert "150 real keys are in 'patient_id'" in report.verdict


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def test_every_column_is_compared_or_named(library):
    real = emails(REAL, 0).assign(secret=1.5, visit_id=range(1000))
    other = emails(FRESH, 1).assign(extra=1, visit_id=range(1000)).drop(columns="height")
    held = emails(HELD, 2).assign(secret=1.5, visit_id=range(1000), spare=2)
    report = compare(*map(library, (real, other, held)), kinds={"smoker": "ignore"})
    assert report.skipped == ["height", "smoker", "email", "secret", "visit_id", "extra", "spare"]
    assert sorted([*report.columns["column"], *report.skipped]) == sorted({*real, *other, *held})
    for told in ("height (not in other)", "smoker (ignored)", "visit_id (taken for a key"):
        assert told in str(report)
    assert all(f"<td>{name}</td>" in report._repr_html_() for name in report.skipped)


@pytest.mark.parametrize("unit", [0.01, 1])
def test_an_amount_that_is_named_like_a_key_is_compared(unit):
    spend = lambda frame, k: frame.assign(spend_per_customer=k * frame.income * unit)
    report = compare(spend(REAL, 1), spend(FRESH, 100), None)
    assert report.columns.column[0] == "spend_per_customer" and report.p_value < 1e-6


def test_an_amount_that_was_taken_for_a_key_is_named_with_a_way_to_compare_it():
    real, other = REAL.assign(order_id=REAL.income), FRESH.assign(order_id=100 * FRESH.income)
    assert "order_id (taken for a key; give it a kind" in str(compare(real, other, None))
    report = compare(real, other, None, kinds={"order_id": "integer"})
    assert report.columns.column[0] == "order_id" and report.skipped == []


def test_a_rule_that_is_broken_on_the_side_where_real_rows_never_are(rng):
    def teams(share, off):
        wins, losses = rng.integers(40, 110, (2, 1000))
        games = wins + losses + off * (rng.random(1000) < share)
        return pd.DataFrame({"games": games, "wins": wins, "losses": losses})

    real = teams(0.03, 1)
    assert "Broken rules: none" in str(compare(real, teams(0.03, 1), None))
    text = str(compare(real, teams(0.23, -1), None))
    assert re.search(r"Broken rules: games = wins \+ losses.*\(2\d\.\d%\)", text)


def test_no_plot_shows_one_holders_value():
    rows = np.arange(1000)
    real = REAL.assign(
        payout=np.where(rows == 0, 7319, np.nan),
        income=np.where(rows < 8, 9_000_000, REAL.income),
        children=np.where(rows == 0, 5, rows % 2 * 10),
    )
    plots = {plot.name: plot for plot in compare(real, real, None)._details.histograms}
    assert "payout" not in plots and max(plots["income"].places) < 200_000
    assert [np.count_nonzero(shares) for shares in plots["children"].shares] == [2, 2]


def test_a_report_that_can_not_be_saved_leaves_the_old_one(tmp_path, monkeypatch):
    (path := tmp_path / "report.html").write_text("old")
    report = compare(REAL[:50], FRESH[:50], None)

    def fill_the_disk(file, *_):
        file.write_bytes(b"half")
        raise OSError("no room")

    monkeypatch.setattr(type(path), "write_text", fill_the_disk)
    with pytest.raises(OSError, match="no room"):
        report.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_test_against_the_holdout_is_fishers():
    is_hit, is_member = np.arange(500) < 40, np.arange(500) % 8 > 0
    is_member[8:40] = True
    attack = chance.Attack(is_hit, is_member, is_hit, Sizes(441, 500, 59), None)
    expected = stats.nchypergeom_fisher.sf(38, 500, is_member.sum(), 40, 2)
    assert chance.weigh(attack).p_value == pytest.approx(2 * expected)


def test_near_matches_are_those_that_brute_force_finds(rng):
    x = np.c_[rng.normal(size=(60, 3)), rng.integers(3, size=60)]
    sources = np.repeat([FRAME, HOLDOUT, OTHER], 20)
    x[40:45] = x[:5] + np.array([0.01, 0, 0, 0])

    def weight(a, b):
        lo, hi = np.minimum(x[a], x[b]), np.maximum(x[a], x[b])
        agreement = np.log(1 + 0.25 / ((lo <= x) & (x <= hi)).mean(0))
        return agreement[:3].sum() + agreement[3] * (x[a, 3] == x[b, 3])

    weights = np.array([[weight(a, b) for b in range(40)] for a in range(60)])
    np.fill_diagonal(weights, -np.inf)
    hits, twins = np.zeros(40, bool), 0
    for a, b in itertools.product(range(60), range(40)):
        rivals = *np.delete(weights[a], b), *np.where(np.arange(40) == a, -np.inf, weights[b])
        if weights[a, b] > max(rivals) + 1:
            hits[b] |= a >= 40
            twins += a < b
    attack = linkage.near_rows(Records(x, np.arange(4) == 3, sources), rng)[1]
    assert attack.is_hit.tolist() == hits.tolist() and attack.twins == twins and hits[:5].all()


@pytest.mark.slow
@pytest.mark.parametrize("columns", [list(REAL), ["age", "height", "children", "region"]])
def test_fresh_rows_are_cleared_at_the_stated_rate(columns):
    triples = ([people(300, 3 * k + i)[columns] for i in range(3)] for k in range(100))
    assert sum(compare(*triple).gives_away is not False for triple in triples) <= 2
