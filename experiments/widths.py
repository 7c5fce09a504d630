"""Times the first calls of every model across widths and depths, to find those that XLA mishandles.

The default forest is fitted at every width. The other cases lie where the code or the shape of a
kernel changes. They run in a child process, which is stopped if one of them does not return.
"""

import argparse
import functools
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.backend import get_backend

import jaxrfde as rf
from experiments.harness import cached, machine, print_table
from experiments.timings import KEY, skewed_table

ROWS, WIDEST, USUAL_WIDTH = 400, 130, 8
PATIENCE = 300  # seconds for a case
CALLS = ("fit", "score", "sample")
FLAGS = {"native": "", "AVX2": "--xla_cpu_max_isa=AVX2"}
Figures = dict[str, Any]

_forest = functools.partial(rf.fit_forest, smoothing=0.5, bounds=(0, 1))
_layers = lambda recipe: functools.partial(rf.fit_destructor, layer=recipe(), n_layers=2)
MODELS: dict[str, Callable[..., Any]] = {
    "default forest": rf.fit_forest,
    "forest": _forest,
    "level splits": functools.partial(_forest, splits="level"),
    "random cuts": functools.partial(_forest, cuts="random"),
    "random cuts by level": functools.partial(_forest, cuts="random", splits="level"),
    "default destructor": rf.fit_destructor,
    "random_tree": _layers(rf.layers.random_tree),
    "density_tree": _layers(rf.layers.density_tree),
    "random_linear": _layers(rf.layers.random_linear),
    "gaussian_mixture": _layers(rf.layers.gaussian_mixture),
    "detector": rf.fit_detector,
    "fit": functools.partial(rf.fit, effort=0.02),
}
# Widths and depths. Past 32 columns, each is the deepest descent of its width that is unrolled.
_UNROLLED = [(8, 32), (8, 12), (10, 16), (64, 22), (96, 18), (128, 15), (WIDEST, 14)]
_LOOPED = [(64, 23), (1, 33), (60, 64)]


class Case(NamedTuple):
    model: str
    width: int
    depth: int | None = None
    only_fits: bool = False

    def __str__(self) -> str:
        return f"{self.width} columns" + ("" if self.depth is None else f", depth {self.depth}")


def boundaries() -> Iterator[Case]:
    yield from (Case("default forest", width) for width in (8, 1, 17, 32, 33, WIDEST))
    yield from (Case("forest", *shape) for shape in _UNROLLED + _LOOPED)
    yield from (Case("level splits", *shape) for shape in [(8, 32), (WIDEST, 32), (60, 64)])
    yield from (Case("random cuts", *shape) for shape in [(8, 32), (WIDEST, 12), (60, 64)])
    yield from (Case("random cuts by level", *shape) for shape in [(8, 32), (WIDEST, 64)])
    for model in ("default destructor", "detector"):
        yield from (Case(model, width) for width in (8, 1, 33, WIDEST))
    for model in ("random_tree", "density_tree", "random_linear", "gaussian_mixture"):
        yield from (Case(model, width) for width in (8, WIDEST))
    # `fit` pads a table to one of these widths, and the widest to 160.
    yield from (Case("fit", width) for width in (8, 16, 32, 64, 96, 128, WIDEST))


def every_width() -> list[Case]:
    done = {case.width for case in boundaries() if case.model == "default forest"}
    widths = sorted(set(range(1, WIDEST + 1)) - done)
    return [Case("default forest", width, only_fits=True) for width in widths]


def kernels(program: str) -> list[str]:
    """The fused kernels in the text of a compiled program."""
    return re.findall(r"^%?fused_computation\S* .*?^}", program, re.MULTILINE | re.DOTALL)


def operations(kernel: str) -> int:
    return kernel.count("\n") - 1


def first_calls(case: Case) -> Figures:
    """The seconds of each call with nothing compiled, and the length of their longest kernel."""
    jax.config.update("jax_enable_compilation_cache", False)
    jax.clear_caches()
    x, figures = skewed_table(ROWS, case.width), {"processor": [], "wall": []}

    def timed(call: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
        processor, wall = time.process_time(), time.perf_counter()
        result = jax.block_until_ready(call(*arguments, **settings))
        figures["processor"].append(time.process_time() - processor)
        figures["wall"].append(time.perf_counter() - wall)
        return result

    model = timed(MODELS[case.model], KEY, x, **{"depth": case.depth} if case.depth else {})
    if case.model == "detector":
        assert np.isfinite(timed(rf.anomaly_score, model, x)).all(), case
    elif not case.only_fits:
        assert np.isfinite(timed(rf.log_prob, model, x)).all(), case
        assert np.isfinite(timed(rf.sample, KEY, model, ROWS)).all(), case
    programs = [m.to_string() for e in get_backend().live_executables() for m in e.hlo_modules()]
    return figures | {"kernel": max(operations(k) for text in programs for k in kernels(text))}


def measure(cases: Sequence[Case], isa: str, *, is_fresh: bool = False) -> dict[Case, Figures]:
    os.environ["XLA_FLAGS"] = FLAGS[isa]  # for the child
    results = {}
    with multiprocessing.get_context("spawn").Pool(1) as child:
        for case in cases:
            run = lambda case=case: child.apply_async(first_calls, (case,)).get(PATIENCE)
            name = f"widths/{isa}/{case.model}-{case.width}-{case.depth}"
            try:
                results[case] = cached(name, run, is_fresh)
            except multiprocessing.TimeoutError:
                sys.exit(f"{case.model}, {case}, {isa}: no result after {PATIENCE} s")
    return results


def slowest_calls(results: dict[Case, Figures], isa: str) -> Iterator[list[Any]]:
    """For each model, the call that is slowest beside the same call at the usual width."""
    for model in dict.fromkeys(case.model for case in results):
        found = {case: figures for case, figures in results.items() if case.model == model}
        usual = next(found[case]["processor"] for case in found if case.width == USUAL_WIDTH)
        ratio, call, case = max(
            (seconds / usual[i], CALLS[i], str(case))
            for case, figures in found.items()
            for i, seconds in enumerate(figures["processor"])
        )
        seconds = " / ".join(f"{s:.1f}" for s in usual)
        longest = max(figures["kernel"] for figures in found.values())
        yield [model, isa, len(found), seconds, f"{ratio:.2f}: {call}, {case}", longest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--retime",
        type=int,
        nargs="+",
        metavar="WIDTH",
        help="time only the default forest, at 8 columns and at these widths, and cache nothing",
    )
    widths = parser.parse_args().retime
    print(machine())
    if widths:
        cases = [Case("default forest", width) for width in dict.fromkeys([USUAL_WIDTH, *widths])]
        rows = [
            [case.width, *(" / ".join(f"{s:.1f}" for s in found[k]) for k in ("wall", "processor"))]
            for case, found in measure(cases, "native", is_fresh=True).items()
        ]
        print_table(["Columns", "Fit / score / sample, s", "Processor s"], rows)
        return
    plan = {"native": [*boundaries(), *every_width()], "AVX2": list(boundaries())}
    header = ["Model", "Instructions", "Cases", "8 columns: fit / score / sample, processor s"]
    rows = [row for isa in plan for row in slowest_calls(measure(plan[isa], isa), isa)]
    print_table([*header, "Worst ratio to that", "Longest kernel"], rows)


if __name__ == "__main__":
    main()
