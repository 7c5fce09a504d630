import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrfde as rf
from experiments import harness, speed
from experiments.baselines import boosting, forests
from experiments.timings import skewed_table

ROOT = Path(__file__).parents[1]
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="the C baseline needs gcc")


@pytest.mark.slow
def test_quickstart_beats_a_gaussian():
    command = [sys.executable, "-m", "experiments.quickstart"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    gaussian, ours = (
        float(re.search(rf"{name} +(\S+)", printed)[1]) for name in ("Gaussian", "jaxrfde")
    )
    assert ours > gaussian + 0.5


@needs_gcc
def test_the_baseline_forests_do_the_same_job():
    x = skewed_table(4096)
    ours = speed.fit_and_score(x)()
    for theirs in (forests.native(x, 100, 12)(), forests.textbook(jax.random.key(0), x, 100, 12)):
        assert np.mean(theirs) == pytest.approx(float(ours.mean()), abs=0.1)
        assert np.corrcoef(theirs, ours)[0, 1] > 0.95


@pytest.mark.slow
def test_the_baseline_layer_does_the_same_job():
    x = skewed_table(5000, 4)
    ours = rf.log_prob(rf.fit_destructor(jax.random.key(0), x, n_layers=20, bounds=(0, 1)), x)
    assert boosting.fit_layers(x, 20).mean() == pytest.approx(float(ours.mean()), abs=0.05)


@pytest.mark.parametrize(
    ("name", "file", "printed"),
    [
        pytest.param("speed", None, "× the speed", marks=needs_gcc),
        ("streaming", None, "| 2,000 |"),
        ("papers.simulated", None, "| 2 | I |"),
        ("papers.real", "uci/pima-indians-diabetes.data", "| Diabetes | 1 |"),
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


def test_the_scaling_figure_counts_the_memory_of_the_forest(monkeypatch):
    ((rows, megabytes),) = drawn("scaling", monkeypatch)[4].lines[0].get_xydata()
    counts_and_densities = 100 * 2**12 * 8 / 1e6
    assert rows == 1000
    assert counts_and_densities < megabytes < 4 * counts_and_densities
