"""What every question about a frame does first: it checks the model, and sets up any bar."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

from jaxrfde._core.checks import is_traced
from jaxrfde._core.fitted import check_model
from jaxrfde._core.model import Model
from jaxrfde._core.progress import Progress, check_progress, counting, listening
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._database.model import DatabaseModel
from jaxrfde.tables._database.questions import each_table
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._groups.questions import GroupQuestions
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._questions.independent import Questions

FITTING = "Compiling and fitting"  # the title of a fit's bar
_QUESTIONS = {TableModel: Questions, GroupModel: GroupQuestions}
_QUICK = 2.0  # seconds, within which a question needs no bar


def questions_of(model: Any) -> Questions:
    check_model("model", model, Model)
    if is_traced(model):
        advice = "under jit or vmap, use tables.encode and jaxrfde's own functions"
        raise TypeError(f"frames can't be traced; {advice}")
    if isinstance(model, DatabaseModel):
        raise ValueError("the model is of linked tables, for which this is not offered")
    if type(model) not in _QUESTIONS:
        raise TypeError("model must come from jaxrfde.tables.fit; this one was fitted on an array")
    return _QUESTIONS[type(model)](model)


def answered(model: Any, frame: Any, ask: Callable[[Questions, Frame], Any]) -> Any:
    """Of the frame; or of each of linked tables that the model makes up, by name."""
    if not isinstance(model, DatabaseModel):
        return ask(questions_of(model), Frame(frame))
    tables = each_table(model, frame)
    with counting(tables.items(), len(tables)) as each:
        return {name: ask(*pair) for name, pair in each}


@contextlib.contextmanager
def reporting(progress: Progress | bool | None, title: str, delay: float) -> Iterator[Any]:
    """The caller's function, or one that moves a bar, or None."""
    check_progress(None if isinstance(progress, bool) else progress)
    if progress is None:
        progress = sys.stderr.isatty() or "ipykernel" in sys.modules
    if progress is not True:
        yield progress or None
        return
    form = "{l_bar}{bar}| {elapsed}"
    with tqdm(desc=title, total=1, leave=False, delay=delay, bar_format=form, miniters=0) as bar:

        def report(done: int, total: int) -> None:
            bar.total, bar.n, bar.mininterval = total, done, 0.1 * (done < total)
            bar.update(0)

        yield report


@contextlib.contextmanager
def watched(progress: Progress | bool | None, title: str) -> Iterator[None]:
    with reporting(progress, title, _QUICK) as report, listening(report):
        yield
