"""Which rows a network trains on at each step, and which it is judged on."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import take
from jaxrfde._data.thinning import rows_at, thin

BATCH = 256
_HELD_OUT_ROWS = 2**11
_CARDS_A_ROW = 4


class Batches(NamedTuple):
    deck: Array  # training rows, each about as often as its weight asks
    n_cards: Array  # in use
    phase: Array
    held: Array  # (batches, BATCH) rows; real ones first
    shares: Array  # of those, in the held-out mean
    n_training: Array
    n_held: Array

    def rows(self, step: Array) -> Array:
        """Irrational strides visit the deck evenly, with no shuffle."""
        draws = jnp.arange(BATCH, dtype=jnp.uint32) + step.astype(jnp.uint32) * BATCH + self.phase
        place = ((draws * np.uint32(0x6A09E667)) >> 8).astype(jnp.float32) / 2**24
        card = (place * self.n_cards.astype(jnp.float32)).astype(jnp.int32)
        return take(self.deck, jnp.minimum(card, self.n_cards - 1))

    def held_out_mean(self, f: Callable[[Array], Array]) -> Array:
        """Of `f(rows)`; NaN if no row is held out."""
        add = lambda i, total: total + (f(self.held[i]) * self.shares[i]).sum()
        used = (self.shares > 0).any(1).sum(dtype=jnp.int32)
        return lax.fori_loop(0, used, add, jnp.zeros((), self.shares.dtype)) / self.shares.sum()


def make_batches(phase: Array, weights: Array, held_out: Array) -> Batches:
    """`phase` is any uint32."""
    dtype = weights.dtype
    n_training, n_held = (weights > 0).sum(dtype=dtype), (held_out > 0).sum(dtype=dtype)
    cards = jnp.arange(_CARDS_A_ROW * len(weights), dtype=dtype) + 0.5
    n_cards = jnp.maximum(_CARDS_A_ROW * n_training, 1)
    deck = rows_at(weights, cards * (weights.sum() / n_cards))
    # Longer than the limit, so that `thin` moves the real rows to the front.
    padded = jnp.pad(held_out, (0, max(0, _HELD_OUT_ROWS + 1 - len(held_out))))
    held, shares = (a.reshape(-1, BATCH) for a in thin(padded, _HELD_OUT_ROWS))
    held = jnp.minimum(held, len(weights) - 1)
    return Batches(deck, n_cards.astype(jnp.int32), phase, held, shares, n_training, n_held)
