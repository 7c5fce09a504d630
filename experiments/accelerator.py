"""Times `tables`, `fit`, the forest and a flow on the default device.

For its host's CPU, run it again with JAX_PLATFORMS=cpu. On any device, it also counts the kernels
in a training step of an accelerator's program.
"""

import argparse
import functools
import re
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import pandas as pd

import jaxrfde as rf
from experiments.harness import machine, print_table, timed
from experiments.speed import KEY, PAPER
from experiments.timings import curved_table, mixed_table, skewed_table
from experiments.yardsticks import hide_cells, read_table, split
from jaxrfde import tables
from jaxrfde._conditional import optimiser
from jaxrfde._core import arrays

Jobs = Generator[tuple[str, Callable[[], Any]], Any, None]  # which are sent each one's result

_NEWTON_STEPS = 4  # the turns of the one loop inside a training step
_REPEATS, _PATIENCE = 20, 2.0  # at most so many later calls, or seconds of them


def table_jobs(rows: pd.DataFrame, n: int, effort: float) -> Jobs:
    fit = functools.partial(tables.fit, KEY, effort=effort)
    model = yield "`tables.fit` of {:,} × {}".format(*rows.shape), lambda: fit(rows)
    yield "Scoring its rows", lambda: tables.log_prob(model, rows)
    yield "Scoring one of them", lambda: tables.log_prob(model, rows[:1])
    yield f"Sampling {n:,}", lambda: tables.sample(KEY, model, n)
    gappy = fit(blanked := hide_cells(rows)[0])
    yield "Filling a fifth of its cells", lambda: tables.impute(KEY, gappy, blanked)


def array_jobs(n: int, effort: float) -> Jobs:
    train, _, test = np.split(curved_table(3 * n, 10), 3)
    model = yield f"`fit` of {n:,} × 10 numbers", lambda: rf.fit(KEY, train, effort=effort)
    yield "Scoring as many", lambda: rf.log_prob(model, test)
    yield "Sampling as many", lambda: rf.sample(KEY, model, n)


def forest_jobs(n: int) -> Jobs:
    cube = jax.device_put(skewed_table(n))
    job = lambda: rf.log_prob(rf.fit_forest(KEY, cube, **PAPER), cube)
    yield f"The paper's forest fits and scores {n:,} × 8", job


def flow_jobs(n: int) -> Jobs:
    from experiments.baselines.densities import spline_flow  # only this needs the peers

    train, valid, test = np.split(curved_table(3 * n, 10), 3)
    flow = yield f"A spline flow's fit of {n:,} × 10", lambda: spline_flow(train, valid[: n // 10])
    yield "Its scoring", lambda: flow.log_prob(test)
    yield "Its sampling", lambda: flow.sample(n)


def times_of(jobs: Jobs) -> Iterator[list[str]]:
    result = None
    while True:
        try:
            title, job = jobs.send(result)
        except StopIteration:
            return
        (result, first), later = timed(job), []
        while len(later) < _REPEATS and sum(later) < _PATIENCE:
            later.append(timed(job)[1])
        yield [title, f"{first:.3g}", f"{min(later):.3g}"]


def kernels_in_a_step(kind: str | int, counts: tuple[int, ...]) -> list[int]:
    """For so many conditionals at once: an accelerator's program, as the CPU's XLA fuses it."""
    x = curved_table(500, 2)
    x[:, 0] = x[:, 0] if kind == "number" else x[:, 0] > 0
    with mock.patch.object(optimiser, "train", wraps=optimiser.train) as train:
        rf.fit(KEY, x, kinds=[kind, "number"], effort=0.01)
    outputs = max if kind == "number" else min
    call = outputs(train.call_args_list, key=lambda call: call.kwargs["objective"].outputs)
    (examples, first, schedule, _), ends = call.args, np.zeros(2, np.int32)
    arguments = optimiser._State(first, first, first), examples, schedule, ends
    settings = {"objective": call.kwargs["objective"]._replace(forgets=False)}

    def count_for(size: int) -> int:
        stack = lambda a: jax.ShapeDtypeStruct((size, *a.shape), a.dtype)
        program = jax.jit(jax.vmap(functools.partial(optimiser._train_and_judge, **settings)))
        text = program.lower(*jax.tree.map(stack, arguments)).compile().as_text()
        return _kernels_in_loops(text)

    jax.clear_caches()
    with mock.patch.object(arrays, "_through_a_loop", lambda same: same):
        found = list(map(count_for, counts))
    jax.clear_caches()
    return found


def _kernels_in_loops(text: str) -> int:
    blocks = dict(re.findall(r"^(?:ENTRY )?(%\S+) .*\{\n((?:  .*\n)*)", text, re.MULTILINE))
    is_free = r" (?:parameter|constant|tuple|get-tuple-element|bitcast|while)\("
    loops = lambda name: re.findall(r"condition=(%[^,]+), body=(%[^,\s]+)", blocks[name])

    def inside(loop: tuple[str, str]) -> int:
        own = sum(
            not re.search(is_free, line) for name in loop for line in blocks[name].splitlines()
        )
        return own + _NEWTON_STEPS * sum(map(inside, loops(loop[1])))

    return max(inside(loop) for name in blocks for loop in loops(name))


def print_kernels(quick: bool) -> None:
    counts = (2,) if quick else (8, 64)
    kinds = {"Categories": 2} | ({} if quick else {"Numbers": "number"})
    with jax.default_device(jax.devices("cpu")[0]):
        rows = [[name, *kernels_in_a_step(kind, counts)] for name, kind in kinds.items()]
    print_table(["Kernels in a step", *(f"{count} columns at once" for count in counts)], rows)


def main() -> None:
    frame = lambda: mixed_table(n, 6) if given.quick else split(read_table(given.data, "adult"))[0]
    parts = {
        "tables": lambda: table_jobs(frame(), n, effort),
        "arrays": lambda: array_jobs(n, effort),
        "forest": lambda: forest_jobs(10 * n),
        "flow": lambda: flow_jobs(n),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--only", nargs="+", choices=[*parts, "kernels"])
    parser.add_argument("--data", type=Path, help="the data folder; default: $JAXRFDE_DATA")
    given = parser.parse_args()
    n, effort = (500, 0.01) if given.quick else (100_000, 1.0)
    names = given.only or [*list(parts)[: 3 if given.quick else None], "kernels"]
    print(machine(), end="\n\n")
    if chosen := [parts[name] for name in names if name in parts]:
        rows = (row for jobs in chosen for row in times_of(jobs()))
        print_table(["", "First call, s", "Compiled, s"], rows)
    if "kernels" in names:
        print_kernels(given.quick)


if __name__ == "__main__":
    main()
