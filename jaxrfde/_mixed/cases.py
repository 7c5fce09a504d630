"""Asks about single cells of concrete rows, given the rest of each. Gaps count as unknown."""

import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._columns import questions
from jaxrfde._columns.lesson import BLOCK
from jaxrfde._core.batches import in_blocks
from jaxrfde._core.programs import between_programs, dispatch
from jaxrfde._mixed import chains
from jaxrfde._mixed.blocks import fillers_of, head_of, locate, pick, read
from jaxrfde._mixed.model import Chains


class Cases:
    """Centred rows, which are read once."""

    def __init__(self, model: Chains, x: np.ndarray) -> None:
        self._blocks, self._n = model._blocks, len(x)
        self._x = x if len(x) else np.zeros((1, x.shape[1]), x.dtype)
        self._traits = np.asarray(dispatch(_read, model._anonymous(), self._x))

    def ask(
        self, question: Callable[..., Any], j: int, rows: Any = slice(None), *shared: Any
    ) -> np.ndarray:
        """One of `questions`, about column j of these rows."""
        (block, i), indices = locate(self._blocks, j), np.arange(self._n)[rows]
        some = indices if len(indices) else [0]
        arrays = (
            pick(fillers_of(block), i),
            pick(block.heads, i),
            self._traits[some],
            self._x[some, j],
        )
        return np.asarray(dispatch(_ask, *arrays, shared, question=question))[: len(indices)]

    def likeliest(self, j: int, rows: Any) -> np.ndarray:
        """The median, or the likeliest label."""
        head = head_of(self._blocks, j)
        if head.has_scales:
            return self.ask(questions.quantiles, j, rows, np.array([0.5]))[:, 0]
        named = max(int(head.count) - bool(head.has_pool), 1)
        return self.ask(questions.shares, j, rows)[:, :named].argmax(1).astype(self._x.dtype)


def fill_cells(
    model: Chains, x: np.ndarray, is_hidden: np.ndarray, key: Array | None
) -> np.ndarray:
    """The modelled columns, with the hidden cells drawn; or with no key, at their likeliest."""
    filled, rows = x[:, : model._centring.d].copy(), is_hidden.any(1)
    x, is_hidden = x[rows], is_hidden[rows]
    if key is not None:
        # Or rows that are filled one call at a time, with one key, would all get the same noise.
        key = jax.random.fold_in(key, np.uint32(zlib.crc32(np.nan_to_num(x, nan=np.inf).tobytes())))
        filled[rows] = dispatch(
            chains.fill, key, model._anonymous(), x, is_hidden, allows_gaps=False
        )
        return filled
    cases = Cases(model, x)
    for j in np.flatnonzero(is_hidden.any(0)).tolist():
        filled[np.flatnonzero(rows)[is_hidden[:, j]], j] = cases.likeliest(j, is_hidden[:, j])
    return filled


def _read(model: Chains, rows: Any) -> Any:
    model, d = between_programs(model), model._centring.d
    return in_blocks(lambda x: read(model._blocks, x.T, (x != x).T[:d]).T, rows, BLOCK)


def _ask(
    conditional: Any, head: Any, traits: Any, x: Any, shared: tuple, *, question: Callable[..., Any]
) -> Any:
    answer = lambda own: question(conditional, head, own[0].T, own[1], *shared)
    return in_blocks(answer, (traits, x), questions.block_size(len(x)))
