"""Times the forest, `fit` and a flow on an accelerator and on its host's CPU.

With or without one, it counts the kernels in a training step of an accelerator's program.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

import jaxrfde as rf
from experiments.baselines.densities import spline_flow
from experiments.harness import machine, options, print_table, timed
from experiments.speed import KEY, PAPER
from experiments.timings import curved_table, skewed_table
from jaxrfde._conditional import optimiser
from jaxrfde._core import arrays

_NEWTON_STEPS = 4  # the turns of the one loop inside a training step


def jobs(n: int, effort: float) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Each is run before the next is made."""
    cube, made = jax.device_put(skewed_table(10 * n)), {}
    train, valid, test = np.split(curved_table(3 * n, 10), 3)
    forest = lambda: rf.log_prob(rf.fit_forest(KEY, cube, **PAPER), cube)
    yield f"The paper's forest fits and scores {len(cube):,} × 8", forest
    yield (
        f"`fit` of {n:,} × 10",
        lambda: made.update(model=rf.fit(KEY, train, effort=effort)) or made,
    )
    yield "Scoring as many", lambda: rf.log_prob(made["model"], test)
    yield "Sampling as many", lambda: rf.sample(KEY, made["model"], n)
    if effort >= 1:
        yield "A spline flow's fit", lambda: made.update(flow=spline_flow(train, valid[: n // 10]))
        yield "Its scoring", lambda: made["flow"].log_prob(test)
        yield "Its sampling", lambda: made["flow"].sample(n)


def times_on(device: Any, n: int, effort: float) -> dict[str, str]:
    with jax.default_device(device):
        twice = lambda job: f"{timed(job)[1]:.3g}, then {timed(job)[1]:.3g}"
        return {title: twice(job) for title, job in jobs(n, effort)}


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


def main() -> None:
    quick = options(__doc__).quick
    print(machine())
    counts = (2,) if quick else (8, 64)
    kinds = {"A category": 2} | ({} if quick else {"A number": "number"})
    with jax.default_device(cpu := jax.devices("cpu")[0]):
        rows = [[name, *kernels_in_a_step(kind, counts)] for name, kind in kinds.items()]
    print_table(["Kernels in a step", *(f"{count} columns at once" for count in counts)], rows)
    if (device := jax.devices()[0]) == cpu and not quick:
        print("There is no accelerator to time.")
        return
    sizes = (500, 0.01) if quick else (100_000, 1.0)
    found = {own.device_kind: times_on(own, *sizes) for own in dict.fromkeys([device, cpu])}
    rows = ([title, *(own[title] for own in found.values())] for title in found[cpu.device_kind])
    print_table(["Seconds, with compilation and then without", *found], rows)


if __name__ == "__main__":
    main()
