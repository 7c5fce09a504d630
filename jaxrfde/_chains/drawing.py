"""Samples a mean of members: each row picks one, which turns its uniform numbers into values."""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains import across
from jaxrfde._chains.cells import Cells, Outcome
from jaxrfde._chains.chains import Chains
from jaxrfde._chains.dividing import on_rows
from jaxrfde._chains.driver import walk_chosen
from jaxrfde._chains.plan import padded_columns
from jaxrfde._core.arrays import numpy_of
from jaxrfde._core.programs import SMALL, as_one_program, each, program
from jaxrfde._core.progress import listening
from jaxrfde._core.threads import is_eager
from jaxrfde._destructor.base import open_uniform

_NOISE_BLOCK, _CHUNK = 4096, 2**14  # rows


def sample(key: Array, chains: Chains, given: Any, n: int) -> Array:
    """More rows only add to the first ones."""
    if chains.is_concrete and is_eager(key, given):
        return _sample(key, chains, given, n=n)
    return as_one_program(_sample, key, chains, given, n=n)


def _sample(key: Array, chains: Chains, given: Any, *, n: int) -> Array:
    noise = uniform_rows(key, n, chains.targets, chains.members, chains.unseen.dtype)
    return on_rows(_from_noise, chains, (*noise, given), size=_CHUNK)


def uniform_rows(key: Array, n: int, d: int, members: int, dtype: np.dtype) -> tuple[Array, Array]:
    """Each row's member, and its uniform numbers."""
    block = functools.partial(_noise, key, columns=padded_columns(d), dtype=dtype)
    with listening(None):
        noise = each(block, -(-n // _NOISE_BLOCK), _NOISE_BLOCK * d)
    noise = noise.reshape(-1, noise.shape[-1])[:n]
    return (noise[:, 0] * members).astype(np.int32).clip(max=members - 1), noise[:, 1 : d + 1]


def _from_noise(chains: Chains, rows: tuple[Array, Array, Any]) -> Array:
    choices, u, given = rows
    u = across.from_uniform(chains, choices, u)
    return walk_chosen(chains, at_levels(u, given), choices, functools.partial(_drawn, u.shape[1]))


def at_levels(u: Array, given: Any = None) -> Cells:
    """Rows whose modelled cells are all to be drawn, at these uniform numbers."""
    numpy = numpy_of(u, given)
    is_hidden, seeds = numpy.ones(u.shape, bool), numpy.zeros(len(u), np.uint32)
    return Cells(u if given is None else numpy.hstack([u, given]), is_hidden, is_hidden, seeds)


def _drawn(targets: int, found: Outcome) -> Array:
    """A row whose given values have no answer has a density of NaN, and any other, 1."""
    return found.value[:, :targets] + found.log_density[:, None]


@program("columns", "dtype", light_below=SMALL)
def _noise(key: Array, block: Array, *, columns: int, dtype: np.dtype) -> Array:
    return open_uniform(jax.random.fold_in(key, block), (_NOISE_BLOCK, columns + 1), dtype)
