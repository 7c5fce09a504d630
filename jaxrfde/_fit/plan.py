"""How much work `fit` does, and the few sizes to which it pads a table."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._core import checks
from jaxrfde._core.batches import power_of_two
from jaxrfde._triangular.batches import BATCH

BLOCK = 1024  # rows that are scored or drawn at once
_LEAST_ROWS = 2 * BLOCK


class Plan(NamedTuple):
    """It depends only on the table's shape and on `effort`, so that models can be stacked."""

    members: int
    width: int  # of the networks
    layers: int  # at most
    depth: int  # of the trees
    columns: int  # padded
    rows: int  # padded or thinned
    tree_rows: int
    step_scale: float  # of the steps that the rows ask for
    most_steps: float  # for each network


def make_plan(n: int, room: int, d: int, effort: float) -> Plan:
    """A small table gets many short members, and a large or wide one a few long ones."""
    root, columns = math.sqrt(effort), padded_columns(d)
    budget = 8000 * effort * min(1, (16 / d) ** 0.5)  # steps, over all the members
    steps = min(float(wanted_steps(np, n, d)) * min(1, root), budget / (3 * root))
    members = min(budget / steps, 8 * root)
    if n <= 2000:  # where averaging gains the most, and costs the least
        members = max(members, 16 * root * min(1, 3 / d))
    members = max(1, round(members))
    most_rows = lambda usual: max(_LEAST_ROWS, round(usual * root / BLOCK) * BLOCK)
    rows = min(padded_rows(room), most_rows(2**19 * min(1, 32 / columns)))
    return Plan(
        members=members,
        width=32 if effort < 2 else 48,
        layers=max(1, round(400 * root * min(1, 32 / columns))),
        depth=8 if n > 4096 else 6,
        columns=columns,
        rows=rows,
        tree_rows=min(
            rows, power_of_two(room, _LEAST_ROWS), most_rows(2**16 * min(1, 64 / columns))
        ),
        step_scale=min(1, root),
        most_steps=min(budget / (3 * root), max(steps, budget / members)),
    )


def wanted_steps(numpy: Any, n: Any, d: Any) -> Any:
    """Forty passes over the rows, or more for few columns, which support finer detail."""
    return numpy.maximum(numpy.maximum(150, numpy.minimum(n, 2000 / d)), 40 * n / BATCH)


def padded_columns(d: int) -> int:
    return power_of_two(d, 8) if d <= 64 else -(-d // 32) * 32


def padded_rows(n: int) -> int:
    """Padding costs the networks nothing, so these sizes can be a factor of four apart."""
    return _LEAST_ROWS * 4 ** math.ceil(math.log2(power_of_two(n, _LEAST_ROWS) / _LEAST_ROWS) / 2)


def check_effort(effort: Any) -> float:
    if checks.is_traced(effort):
        raise TypeError("effort fixes shapes, so it must be a Python number, not traced")
    checks.traceable_float("effort", effort, "between 0.01 and 100", lambda v: 0.0099 < v <= 100)
    return float(effort)
