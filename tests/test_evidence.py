"""What an analyst signs: comparisons, p-values of later rows, and pooled intervals."""

import functools
import html.parser
import io

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import jaxrfde as rf
from jaxrfde import tables
from tests.test_cli import run

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")


def staff(n, seed, shares=(0.33, 0.33, 0.34), link=0.6):
    rng = np.random.default_rng(seed)
    skill, base, bonus = rng.normal(size=n), rng.integers(20, 60, n), rng.integers(10, size=n)
    return pd.DataFrame(
        {
            "hours": rng.normal(38, 6, n).round(1),
            "team": rng.choice(["a", "b", "c"], n, p=shares),
            "skill": skill.round(2),
            "output": (link * skill + 0.8 * rng.normal(size=n)).round(2),
            "base": base,
            "bonus": bonus,
            "pay": base + bonus,
        }
    )


STAFF = staff(2000, 0)


@functools.cache
def model():
    return tables.fit(KEY, STAFF, effort=0.3)


@pytest.mark.slow
def test_halves_of_one_table_are_seldom_told_apart():
    frame = STAFF[:300].iloc[:, :4]
    halves = (frame.sample(frac=1, random_state=k) for k in range(40))
    found = [tables.compare(KEY, own[:150], own[150:]).p_value for own in halves]
    assert np.sum(np.array(found) < 0.05) <= 4


def test_a_changed_share_or_relation_comes_first():
    report = tables.compare(KEY, STAFF, later := staff(2000, 1, shares=(0.5, 0.25, 0.25)))
    moved = (later.team == "a").mean() - (STAFF.team == "a").mean()
    assert report.p_value < 1e-3 and report.columns.column[0] == "team"
    assert report.columns.distance[0] == pytest.approx(moved, abs=0.01)
    assert report.nearer is None and report.membership is None
    report = tables.compare(KEY, *map(pl.from_pandas, (STAFF, staff(2000, 1, link=-0.6))))
    assert report.p_value < 1e-3 and set(report.columns["column"][:2]) == {"skill", "output"}
    assert "differs clearly" in report.verdict and "skill with output" in str(report)


@pytest.mark.slow
def test_a_noisy_copy_gives_rows_away_and_fresh_rows_do_not(rng):
    holdout, noisy = staff(500, 1), STAFF.copy()
    noisy[["hours", "skill", "output"]] += rng.normal(0, 0.02, (2000, 3))
    report = tables.compare(KEY, STAFF, noisy, holdout=holdout)
    assert report.membership > 0.9 and report.nearer > 0.9 and report.copied == 0
    assert report.verdict.startswith("The other table gives real rows away")
    report = tables.compare(KEY, STAFF, staff(2000, 2), holdout=holdout)
    assert [report.membership, report.nearer] == pytest.approx([0.5, 0.5], abs=0.05)
    assert report.verdict.startswith("No test tells")
    part = pd.concat([STAFF[:100], staff(900, 2).assign(pay=lambda own: own.pay + 1)])
    report = tables.compare(KEY, STAFF, part)
    assert report.copied == 0.1 and "copied whole" in report.verdict
    assert "pay = base + bonus (90.0%)" in str(report)


def test_the_page_runs_nothing_and_names_nobody(tmp_path):
    bad, rows = '<img src=x onerror="alert(1)">', np.arange(2000)
    frame = STAFF.rename(columns={"skill": bad}).assign(
        email=[f"person{k}@example.com" for k in rows],
        team=np.where(rows < 4, "Zeta", STAFF.team.replace("a", "<script>")),
        hours=np.where(rows == 0, 98_765, STAFF.hours),
    )
    other = frame.assign(output=-frame.output, team=np.where(rows < 500, "Zeta", frame.team))
    report = tables.compare(KEY, frame, other)
    report.save(tmp_path / "report.html")
    page, tags, texts = (tmp_path / "report.html").read_text("utf-8"), set(), []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(page)
    assert not tags & {"script", "img", "link", "src", "href", "onerror"} and "svg" in tags
    assert bad in texts and "<script>" in texts and report._repr_html_() in page
    assert not any(secret in page + str(report) for secret in ("Zeta", "person1", "98,", "987"))


def test_a_comparison_names_what_is_wrong_with_its_input():
    with pytest.raises(ValueError, match="no column in common"):
        tables.compare(KEY, STAFF, STAFF.add_prefix("new_"))
    with pytest.raises(ValueError, match="other has no rows"):
        tables.compare(KEY, STAFF, STAFF[:0])
    with pytest.raises(ValueError, match="holdout has 3 holder"):
        tables.compare(KEY, STAFF, STAFF, holdout=STAFF[:3])


def test_later_rows_get_true_p_values_whatever_the_others_are():
    later = staff(4000, 5)
    later.loc[:399, "hours"] *= 60
    found = tables.outliers(KEY, later, model=model())
    assert (found.p_value[:400] < 0.01).all() and (found.column[:400] == "hours").all()
    assert found.expected[:400].between(34, 42).all()
    for level in (0.01, 0.1):
        assert 0.3 * level < (found.p_value[400:] < level).mean() < 2 * level
    alone = tables.outliers(KEY, later[395:405], model=model())
    pd.testing.assert_frame_equal(alone, found[395:405], atol=1e-4)


@pytest.mark.parametrize(("fault", "found_share"), [("unit", 0.95), ("scattered", 0.5)])
@pytest.mark.slow
def test_without_a_model_many_faulty_rows_get_many_small_p_values(rng, fault, found_share):
    """A rank could mark no more than a tenth of them."""
    frame = STAFF.iloc[:, :4].assign(twin=(STAFF.skill + rng.normal(0, 0.03, 2000)).round(2))
    if fault == "unit":
        frame.loc[:199, "hours"] *= 60
    else:
        frame = frame.assign(
            **{f"twin{k}": frame.twin + rng.normal(0, 0.03, 2000) for k in range(4)}
        )
        for k, name in enumerate(frame.columns[4:]):
            frame.loc[k:199:5, name] = rng.normal(size=40).round(2)
    found = tables.outliers(KEY, frame, effort=0.3)
    assert (found.p_value[:200] < 0.01).mean() > found_share
    assert (found.p_value[200:] < 0.01).mean() < 0.025


@pytest.mark.slow
def test_each_key_fills_as_another_plausible_model_would(rng):
    """The mean of many fills varies between keys as a mean of the observed rows would."""
    frame = pd.DataFrame({"x": rng.normal(size=400), "coin": rng.random(400) < 0.5})
    fitted, gaps = tables.fit(KEY, frame, effort=0.05), frame.mask(frame.notna()).iloc[[0] * 2000]
    fills = [tables.impute(jax.random.key(k), fitted, gaps, draw=True) for k in range(30)]
    spreads = np.std([own.astype(float).mean() for own in fills], 0) / [1, 0.5]
    assert spreads == pytest.approx([(1 / 400 + 1 / 2000) ** 0.5] * 2, rel=0.5)
    assert stats.kstest(pd.concat(fills).x[::20], frame.x).statistic < 0.07


def test_the_command_line_compares_and_screens(tmp_path):
    later = staff(300, 6).assign(hours=lambda own: own.hours.mask(own.index == 9, 2280))
    paths = [tmp_path / f"{name}.csv" for name in ("real", "later", "held")]
    for frame, path in zip((STAFF, later, staff(300, 7)), paths, strict=True):
        frame.to_csv(path, index=False)
    text = run("compare", *paths[:2], "--holdout", paths[2], "-o", tmp_path / "page.html").stdout
    assert "Membership" in text and "<svg" in (tmp_path / "page.html").read_text("utf-8")
    rf.save(saved := tmp_path / "model.npz", model())
    text = run("outliers", paths[1], "--model", saved, "--top", "1").stdout
    assert pd.read_csv(io.StringIO(text))[["hours", "column"]].to_numpy().tolist() == [
        [2280, "hours"]
    ]
    assert "rule: pay = base + bonus" in run("info", saved).stdout
