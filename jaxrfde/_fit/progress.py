"""Counts finished work for the caller's `progress`, from whichever thread or device did it."""

import threading
from collections.abc import Callable
from typing import Any

from jaxrfde._core.programs import dispatching


class Meter:
    def __init__(
        self, progress: Callable[[int, int], Any] | None, members: int, parts: int
    ) -> None:
        self._progress, self._parts = progress, parts
        self._done, self._lock = [0] * members, threading.Lock()

    def start(self) -> None:
        with self._lock:
            self._done = [0] * len(self._done)
            self._report()

    def finish(self, member: Any, parts: int | None = None) -> None:
        """So many more parts of a member, or all of it. On a mesh, several devices may say so."""
        with self._lock:
            old = self._done[int(member)]
            self._done[int(member)] = self._parts if parts is None else old + parts
            if old < self._parts:
                self._report()

    def _report(self) -> None:
        if self._progress is not None:
            with dispatching(False):  # the caller's function may trace the library
                self._progress(sum(self._done), self._parts * len(self._done))


def check_progress(progress: Any) -> None:
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function of (done, total); got {progress!r}")
