"""What is settled about a conditional before its training starts."""

from typing import Any, NamedTuple

from jax import Array
from jax.tree_util import Partial

from jaxrfde._conditional.conditional import Parents, Room
from jaxrfde._conditional.splitting import Trees


class Sizes(NamedTuple):
    """Static."""

    inputs: int
    width: int
    layers: int  # at most
    depth: int
    tree_rows: int
    forgets: bool  # whether the table is so small that the model must not memorise its rows
    lengths: tuple[float, ...] = (1.0,)  # of each network's training, as shares of the task's steps
    networks: int = 1  # the best so many are kept
    mean_folds: int = 0  # networks for a number's mean, each with a fold of its own
    mean_steps: int = 0
    refits: bool = False  # whether those are fitted again at the end, on all the rows
    chunk_steps: int = 0  # that use up a chunk of a large table
    is_in_step: bool = False  # whether devices exchange chunks, so that none may stop early


class Tuning(NamedTuple):
    """Multiples of the defaults."""

    learning_rate: Any = 1.0
    regularisation: Any = 1.0


class Carried(NamedTuple):
    """From an earlier model."""

    networks: Any  # one for each that is trained
    trees: Trees | None
    observations: Any  # that it had; 0 if nothing could be carried


def is_mostly_old(earlier: Array, now: Array) -> Array:
    """Whether there are so few more observations that an earlier model's trees may still serve."""
    return 1.5 * earlier >= now


class Start(NamedTuple):
    """What NumPy works out from a sample of the training rows."""

    parents: Parents  # whose mean is a regression
    rows: Array  # the sample's
    corrections: Array  # (2, rows): what leaving each one out does to its own prediction
    variance: Array  # the sum of the inputs'
    tree_odds: Array  # of trying each of the trees' inputs
    is_sharp: Any  # whether it is a category that its parents all but fix
    carried: Carried | None = None


class Rows(NamedTuple):
    x: Array  # (n,), the column
    features: Array  # (FEATURES · d, n), of the whole table
    training: Array  # weights
    held_out: Array
    room: Room = None


class Task(NamedTuple):
    seed: Array
    rows: Rows  # those that were surveyed
    folds: Array  # each one's place in [0, 1), which rows of one holder share
    start: Start
    steps: Array  # of each network's training
    tuning: Tuning
    chunk: Partial | None  # gives the rows of a large table's chunk, for any number
