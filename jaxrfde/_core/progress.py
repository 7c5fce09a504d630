"""Tells a listener how far the outermost loop of a long question has come."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Progress = Callable[[int, int], Any]  # is told how much is done, and the total
_listener: ContextVar[Progress | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def listening(progress: Progress | None) -> Iterator[None]:
    token = _listener.set(progress)
    try:
        yield
    finally:
        _listener.reset(token)


@contextlib.contextmanager
def counting(items: Iterable[T], total: int) -> Iterator[Iterable[T]]:
    """For a loop over so many items. Loops inside the block are not counted."""

    def counted(progress: Progress) -> Iterator[T]:
        for done, item in enumerate(items):
            progress(done, total)
            yield item
        progress(total, total)

    progress = _listener.get()
    with listening(None):
        yield items if progress is None else counted(progress)


def check_progress(progress: Any) -> None:
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function of (done, total); got {progress!r}")
