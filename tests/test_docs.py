"""The manual's examples run, and print what it says."""

import re
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrfde import tables
from tests.marks import each
from tests.test_cli import run

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
}
_models = {}


@pytest.fixture(autouse=True)
def _fit_each_table_once(monkeypatch):
    def fit_once(key, frame, fit=tables.fit, **settings):
        if settings:
            return fit(key, frame, **settings)
        name = np.asarray(jax.random.key_data(key)).tobytes(), frame.to_csv()
        return _models.get(name) or _models.setdefault(name, fit(key, frame))

    monkeypatch.setattr(tables, "fit", fit_once)


def check_readme(printed, shown):
    """Another processor may draw other rows, but of the same form."""
    assert printed[:4] == shown[:4]
    form = lambda line: re.sub(r"-?\d+", "0", re.sub(r"\w*[a-z]$", "word", line)).split()
    assert [*map(form, printed[4:])] == [*map(form, shown[4:])]


def check_comparison(printed, shown):
    assert printed[-1:] == shown == ["False []"]


CHECKS = {"README.md": check_readme, "compare.md": check_comparison}


@each(PAGES, slow=set(PAGES) - {"README.md"})
def test_examples_run(name, tmp_path, monkeypatch, capsys):
    page = PAGES[name]
    monkeypatch.chdir(tmp_path)
    blocks = lambda kind: re.findall(rf"```{kind}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    exec(compile("\n".join(blocks("python")), page.name, "exec"), {"__name__": "example"})
    printed, shown = capsys.readouterr().out.splitlines(), "".join(blocks("text")).splitlines()
    if printed or shown:
        CHECKS[name](printed, shown)
    for line in "".join(blocks("console")).splitlines():
        run(*shlex.split(line)[1:])
