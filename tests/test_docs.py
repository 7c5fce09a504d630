import re
import shlex
from pathlib import Path

from tests.marks import each
from tests.test_cli import run

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
}


@each(PAGES, slow=set(PAGES) - {"README.md"})
def test_examples_run(name, tmp_path, monkeypatch):
    page = PAGES[name]
    monkeypatch.chdir(tmp_path)
    blocks = lambda kind: re.findall(rf"```{kind}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    exec(compile("\n".join(blocks("python")), page.name, "exec"), {"__name__": "example"})
    for line in "".join(blocks("console")).splitlines():
        run(*shlex.split(line)[1:])
