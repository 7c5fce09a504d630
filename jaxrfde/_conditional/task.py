"""What is settled about a conditional before its training starts."""

from typing import Any, NamedTuple

from jax import Array

from jaxrfde._conditional.conditional import Parents


class Sizes(NamedTuple):
    """Static."""

    inputs: int
    width: int
    lengths: tuple[float, ...]  # of each network's training, as shares of the task's steps
    networks: int  # the best so many are kept
    mean_folds: int  # networks for a number's mean, each with a fold of its own
    mean_steps: int
    refits: bool  # whether those are fitted again at the end, on all the rows
    layers: int  # at most
    depth: int
    tree_rows: int
    forgets: bool  # whether the table is so small that single rows must be kept from showing


class Start(NamedTuple):
    """What NumPy works out from a sample of the training rows."""

    parents: Parents  # whose mean is a regression
    rows: Array  # the sample's
    corrections: Array  # (2, rows): what leaving each one out does to its own prediction
    variance: Array  # the sum of the inputs'
    tree_odds: Array  # of trying each of the trees' inputs


class Task(NamedTuple):
    seed: Array
    x: Array  # (n,), the column
    features: Array  # (FEATURES · d, n), of the whole table
    training: Array  # weights
    held_out: Array
    folds: Array  # each row's place in [0, 1), which rows of one holder share
    room: Any  # the floor and the ceiling that formulas set, or None
    start: Start
    steps: Array  # of each network's training
    learning_rate: Array
