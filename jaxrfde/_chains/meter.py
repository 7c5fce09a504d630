"""Counts finished work for the caller's `progress`, from whichever thread or device did it.

A program knows its meter only by a traced number, so that another callback compiles nothing.
"""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrfde._core.checks import is_traced
from jaxrfde._core.progress import Progress
from jaxrfde._core.threads import is_under_jit

START = -1
_meters: dict[int, Callable[[int], None]] = {}
_numbers = itertools.count()


def with_meter(progress: Progress, total: int, work: Callable[[Any], Any]) -> Any:
    """`work(number)`. A traced program may run at any later time, so its meter is kept."""
    done, lock, number, result = set(), threading.Lock(), next(_numbers), None

    def count(part: int) -> None:
        with lock:
            if part not in done:  # on a mesh, several devices say the same
                done.clear() if part == START else done.add(part)
                progress(len(done), total)

    _meters[number] = count
    try:
        result = work(np.int32(number))
        if not is_traced(result):
            jax.effects_barrier()
            for part in range(total):  # which another process may have done
                count(part)
        return result
    finally:
        if not is_traced(result):
            jax.effects_barrier()
            del _meters[number]


def report(meter: Any, part: Any, result: Any = None) -> None:
    """That a part is done. A callback waits for its `result`."""
    if meter is not None and not is_under_jit():
        _tell(meter, part, result)
    elif meter is not None:
        jax.debug.callback(_tell, meter, part, result)


def _tell(meter: Any, part: Any, _: Any) -> None:
    _meters[int(meter)](int(part))
