import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrfde as rf
from experiments import quickstart, speed
from experiments.baselines import boosting, forests

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="the C baseline needs gcc")


def run(name, *arguments):
    command = [sys.executable, "-m", f"experiments.{name}", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def test_quickstart_beats_a_gaussian():
    printed = run("quickstart").stdout
    gaussian, ours = (
        float(re.search(rf"{name} +(\S+)", printed)[1]) for name in ("Gaussian", "jaxrfde")
    )
    assert ours > gaussian + 0.5


ROWS = "".join(f"{i}.5,{i * i}\n" for i in range(12))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeffa,b\n" + ROWS.replace("\n", "\r\n\r\n") + ",\n", (None, ",", ".")),
        ("a;b\n" + ROWS.replace(",", ";").replace(".", ","), (None, ";", ",")),
        ("a,b,note\n" + ROWS.replace("\n", ",text\n"), (["a", "b"], ",", ".")),
    ],
)
def test_quickstart_reads_files_as_people_save_them(tmp_path, text, options):
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = quickstart.read_table(tmp_path / "t.csv", *options)
    np.testing.assert_array_equal(table, [[i + 0.5, i * i] for i in range(12)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS, "must name the columns"),
        ("Title\na,b\n" + ROWS, "remove any title"),
        ("a;b\n" + ROWS.replace(",", ";"), "--sep"),
        (",b\n" + ROWS, "no name"),
        ("a,b\n" + ROWS + "1,\n", "column 'b' has .*nan.* in row 13"),
    ],
)
def test_quickstart_names_what_it_cannot_read(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        quickstart.read_table(tmp_path / "t.csv", None, ",", ".")


@needs_gcc
def test_the_baseline_forests_do_the_same_job():
    x = speed.table(4096)
    ours = speed.fit_and_score(x)()
    for theirs in (forests.native(x, 100, 12)(), forests.textbook(jax.random.key(0), x, 100, 12)):
        assert np.mean(theirs) == pytest.approx(float(ours.mean()), abs=0.1)
        assert np.corrcoef(theirs, ours)[0, 1] > 0.95


def test_the_baseline_layer_does_the_same_job():
    x = speed.table(5000, 4)
    ours = rf.log_prob(rf.fit_destructor(jax.random.key(0), x, n_layers=20, bounds=(0, 1)), x)
    assert boosting.fit_layers(x, 20).mean() == pytest.approx(float(ours.mean()), abs=0.05)


@needs_gcc
def test_speed_runs():
    result = run("speed", "--quick")
    assert result.returncode == 0, result.stderr
    assert "× the speed" in result.stdout
