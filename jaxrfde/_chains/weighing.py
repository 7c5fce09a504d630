"""Weighted draws of hidden cells, given known ones. Every conditional answer comes from here."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains import across
from jaxrfde._chains.cells import Cells, Outcome
from jaxrfde._chains.chains import Chains, by_column
from jaxrfde._chains.driver import walk_members
from jaxrfde._core.arrays import mix, numpy_of, pick, scramble, uniform
from jaxrfde._core.checks import AnyArray

_BLIND = 50.0  # nats against a member that can't follow a trend


def weigh(chains: Chains, cells: Cells, **settings: Any) -> tuple[Any, Any]:
    """`(n, targets, members, particles)` draws, and `(n, members, particles)` log weights.

    The settings are those of `walk_members`. Whatever a hidden cell holds is ignored.
    """
    numpy, d = numpy_of(cells), chains.targets
    is_hidden = numpy.pad(cells.is_hidden, ((0, 0), (0, chains.columns - d)))
    cells = cells._replace(x=numpy.where(is_hidden, np.nan, cells.x))

    def keep(found: Outcome) -> tuple[Array, Array, Any]:
        return found.value[:, :d], found.log_weight, across.needed(chains, found)

    x, log_weights, places = walk_members(chains, cells, keep, **{"steers": True} | settings)
    return x.transpose(0, 3, 1, 2), log_weights + across.log_gains(chains, places)


def _is_past_edges(chains: Chains, x: AnyArray) -> AnyArray:
    """Which modelled cells of these rows are numbers beyond the range that training saw."""
    numpy, found = numpy_of(x), []
    for block in chains.modelled:
        heads, columns = jax.tree.map(numpy.asarray, (block.heads, block.columns))
        for i, cells in enumerate(x.T[columns]):
            head = heads.is_number and pick(heads, i)
            found.append(head.is_past(cells, head.edges) if head else cells > np.inf)
    return by_column(chains.modelled, [numpy.stack(found)]).T


def member_odds(chains: Chains, cells: Cells) -> AnyArray:
    """`(n, members, 1)`, to add to log weights. They are 0 within the training range.

    Past it, a known cell's density says nothing of hidden cells before it. So the members that
    have it first, and carry its trend on to them, answer alone.
    """
    orders = numpy_of(cells).asarray(chains.orders)
    is_far = (_is_past_edges(chains, cells.x) & ~cells.is_hidden)[:, orders]
    faults = (is_far * cells.is_hidden[:, orders].cumsum(2)).sum(2, keepdims=True)
    return -_BLIND * (faults - faults.min(1, keepdims=True)).astype(cells.x.dtype)


def posterior(chains: Chains, cells: Cells, *, particles: int) -> tuple[Any, Any]:
    """`(n, targets, k)` particles of all the members, and `(n, k)` weights that sum to 1 or NaN."""
    x, log_weights = weigh(chains, cells, particles=particles, resamples=True)
    log_weights = (log_weights + member_odds(chains, cells)).reshape(len(x), -1)
    weights = numpy_of(x).exp(log_weights - log_weights.max(1, keepdims=True))
    return x.reshape(*x.shape[:2], -1), weights / weights.sum(1, keepdims=True)


def pick_one(x: Any, weights: Any, seeds: Any) -> Any:
    """Of each row's particles, by weight; NaN if none has any."""
    running = weights.cumsum(1)
    chosen = (running < uniform(~seeds, 0, x.dtype)[:, None] * running[:, -1:]).sum(1)
    return x[np.arange(len(x)), :, chosen] + 0 * weights[:, :1].astype(x.dtype)


@np.errstate(over="ignore")
def row_seeds(seed: Any, x: Any) -> Any:
    """From each row's place and cells, so that rows drawn one call at a time differ too."""
    numpy = numpy_of(seed, x)
    words = numpy.where(numpy.isnan(x), np.inf, x).astype(np.float32).view(np.uint32)
    return mix(seed, numpy.arange(len(x))) + scramble(words).sum(1, dtype=np.uint32)
