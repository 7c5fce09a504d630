import io
import runpy
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxrfde as rf
from experiments import harness, quickstart, simulator, speed, wild
from experiments.baselines import forests
from experiments.timings import skewed_table
from jaxrfde.cli._options import Layout

ROOT = Path(__file__).parents[1]
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="the C baseline needs gcc")
needs_peers = pytest.mark.peers


@pytest.mark.slow
def test_quickstart_shows_real_rows_beside_sampled_ones(capsys):
    quickstart.main(data=None, column=None, drop_missing=False, **vars(Layout()))
    _, real, sampled, _ = capsys.readouterr().out.split("\n\n")
    real, sampled = (pd.read_csv(io.StringIO(t), sep=r"\s+", skiprows=1) for t in (real, sampled))
    pd.testing.assert_series_equal(sampled.dtypes, real.dtypes)
    assert set(sampled.weather) <= {"drizzle", "fog", "rain", "snow", "sun"}
    assert (sampled.temp_min < sampled.temp_max).all()


def test_the_true_posterior_is_that_of_the_simulator():
    rng = np.random.default_rng(0)
    theta, x = simulator.simulate(rng, 4_000_000)
    nearby = theta[np.hypot(*(x - [0.05, 0.3]).T) < 0.01]
    exact = simulator.true_posterior(rng, np.array([0.05, 0.3]), 5000)
    for direction in ([1, 0], [0, 1], [1, -1]):
        assert stats.ks_2samp(nearby @ direction, exact @ direction).pvalue > 0.01


@needs_peers
def test_coverage_is_nine_in_ten_however_many_ties():
    from experiments import questions

    draws = np.random.default_rng(0).poisson(0.5, (20, 50_000))
    assert questions.coverage(draws[1:], draws[0]) == pytest.approx(0.9, abs=0.005)
    assert questions.coverage(draws[1:], draws[0] + 20) == 0


def test_the_audit_counts_a_row_once_and_only_beyond_its_rules_share():
    is_broken = np.arange(100) < np.array([[10], [2]])
    assert wild.share_beyond(is_broken, np.array([0, 0])) == pytest.approx(0.1)
    assert wild.share_beyond(is_broken, np.array([7, 2])) == pytest.approx(0.03)
    assert wild.share_beyond(is_broken, np.array([20, 0])) == pytest.approx(0.02)


def test_the_audit_measures_again_after_the_source_changes(tmp_path, monkeypatch):
    (source := tmp_path / "jaxrfde" / "tables" / "fit.py").parent.mkdir(parents=True)
    pd.DataFrame({"a": range(9)}).to_csv(table := tmp_path / "table.csv.gz", index=False)
    calls = []
    monkeypatch.setattr(wild, "ROOT", tmp_path)
    monkeypatch.setattr(harness, "CACHE", tmp_path / "cache")
    monkeypatch.setattr(wild, "ours", lambda *_: calls.append("ours") or {"dropped": []})
    monkeypatch.setattr(wild, "cart", lambda *_: calls.append("cart") or {"cart": 0.5})
    for text in ("old", "old", "new"):
        source.write_text(text)
        assert dict(wild.audits([table], False)) == {"table": {"dropped": [], "cart": 0.5}}
    assert calls == ["ours", "cart", "ours"]


@needs_gcc
@pytest.mark.slow
def test_the_baseline_forests_do_the_same_job():
    x = skewed_table(4096)
    ours = speed.fit_and_score(x)()
    for theirs in (forests.native(x, 100, 12)(), forests.textbook(jax.random.key(0), x, 100, 12)):
        assert np.mean(theirs) == pytest.approx(float(ours.mean()), abs=0.1)
        assert np.corrcoef(theirs, ours)[0, 1] > 0.95


@pytest.mark.slow
@needs_peers
def test_the_baseline_layer_does_the_same_job():
    from experiments.baselines import boosting

    x, seeds = skewed_table(5000, 4), range(8)  # one fit's score varies by 0.02 with its seed
    fit = lambda seed: rf.fit_destructor(jax.random.key(seed), x, n_layers=20, bounds=(0, 1))
    ours = np.mean([rf.log_prob(fit(seed), x) for seed in seeds])
    theirs = [boosting.fit_layers(x, 20, seed) for seed in seeds]
    assert np.mean(theirs) == pytest.approx(ours, abs=0.05)
    np.testing.assert_array_equal(boosting.fit_layers(x, 20, seeds[0]), theirs[0])


@pytest.mark.parametrize(
    ("name", "file", "printed"),
    [
        pytest.param("speed", None, "× the speed", marks=[needs_gcc, needs_peers]),
        pytest.param("accelerator", None, "| Sampling as many |", marks=needs_peers),
        ("streaming", None, "| 2,000 |"),
        ("papers.simulated", None, "| 2 | I |"),
        ("papers.real", "uci/pima-indians-diabetes.data", "| Diabetes | 1 |"),
        pytest.param("mixed", "mixed/penguins.csv.gz", "| penguins | 0.", marks=needs_peers),
        pytest.param("questions", "mixed/penguins.csv.gz", "| penguins | 0.", marks=needs_peers),
        pytest.param(
            "groups", "groups/liver_visits.csv.gz", "| liver_visits | 0.", marks=needs_peers
        ),
        pytest.param("databases", "databases/forum/schema.json", "| forum | 0.", marks=needs_peers),
        ("evidence", "mixed/adult.csv.gz", "| Ours |"),
        pytest.param("regression", "regression/yacht.csv.gz", "| yacht | 0.", marks=needs_peers),
        ("verdicts", "wild/AER.CPS1988.csv.gz", "| All | 1 of 1 | 1 of 1 | 0 of 0 |"),
        ("wild", "wild/mediation.boundsdata.csv.gz", "| Errors | 0 |"),
        ("private", "mixed/youth_risk.csv.gz", "| youth_risk | jaxrfde | 0."),
        ("later", "series/weather.csv.gz", "| June | "),
        ("growth", None, "| 500 | 4 | "),
        ("papers.rates", None, "| 100 trees |"),
        ("papers.circles", None, "| RandLin(100) |"),
    ],
)
@pytest.mark.slow
def test_quick_runs(name, file, printed, data_file, monkeypatch, capsys):
    if file:
        data_file(file)
    monkeypatch.setattr(sys, "argv", [name, "--quick"])
    runpy.run_path(str(ROOT / "experiments" / f"{name.replace('.', '/')}.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert printed in output
    assert "nan" not in output


@pytest.mark.slow
def test_a_quick_posterior_is_harder_to_tell_from_the_truth_than_the_prior(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["simulator", "--quick"])
    simulator.main()
    mean, worst, first, again = map(float, capsys.readouterr().out.split("|")[-5:-1])
    assert 0.45 < mean == worst < 0.9  # the prior's accuracy is 0.99
    assert first >= again > 0


def drawn(name, monkeypatch):
    """The axes of the figure that a quick run makes."""
    figures = []
    monkeypatch.setattr(harness, "save_figure", lambda figure, *_: figures.append(figure))
    monkeypatch.setattr(sys, "argv", [name, "--quick"])
    runpy.run_path(str(ROOT / "experiments" / f"{name}.py"), run_name="__main__")
    return figures[0].axes


def test_the_picture_of_partitions_shows_every_cell_and_a_density(monkeypatch):
    axes = drawn("papers/partitions", monkeypatch)
    for depth, axis in enumerate(axes[:4], 1):
        assert [box.get_width() * box.get_height() for box in axis.patches] == [
            0.5**depth
        ] * 2**depth
    assert axes[5].images[0].get_array().mean() == pytest.approx(1, abs=0.05)


@pytest.mark.slow
def test_the_scaling_figure_counts_the_memory_of_the_forest(monkeypatch):
    ((rows, megabytes),) = drawn("scaling", monkeypatch)[4].lines[0].get_xydata()
    counts_and_densities = 100 * 2**12 * 8 / 1e6
    assert rows == 1000
    assert counts_and_densities < megabytes < 4 * counts_and_densities
