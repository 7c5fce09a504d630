"""A mixture of independent columns, fitted in JAX to noisy tables of counts.

Arrays are of `(columns, cells, parts)`, and a column with fewer cells is padded with empty ones.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrfde._core.programs import program

_SHRINK = 130.0  # nats, for each nat by which the parts differ from their mean
_SMOOTH = 1.0  # nats, for a part's squared bends across a number's cells
_RATE = 0.2
_einsum = functools.partial(jnp.einsum, precision="highest")


class Columns(NamedTuple):
    """Each is `(columns, cells)`."""

    counts: Array
    weights: Array  # one over the variance of a count; 0 for padding
    is_inner: Array  # whether a cell lies between two others of a number


class Mixture(NamedTuple):
    base: Array  # logits that the parts share
    tilts: Array


class Tables(NamedTuple):
    """Each is a matrix. A row is a group of each of two columns, and a column one of a third."""

    columns: Array  # (tables, 3)
    groups: Array  # (tables, 3, cells): of each cell
    slots: Array  # (tables, 3, cells): the group for each row or column of the matrix


def _shares(mixture: Mixture, columns: Columns) -> Array:
    logits = mixture.base[..., None] + mixture.tilts - mixture.tilts.mean(-1, keepdims=True)
    return jax.nn.softmax(jnp.where(columns.weights[..., None] > 0, logits, -1e9), 1)


def _in_tables(shares: Array, tables: Tables) -> Array:
    members = (tables.slots[..., None] == tables.groups[..., None, :]).astype(shares.dtype)
    grouped = _einsum("...sc,...ck->...sk", members, shares[tables.columns])
    first, second, third = (grouped[..., i, :, :] for i in range(3))
    return _einsum("...ak,...bk->...ab", first * second, third) / shares.shape[-1]


shares_of = program()(_shares)


@program()
def predict(mixture: Mixture, columns: Columns, tables: Tables) -> Array:
    """The share of the rows in each cell of each table."""
    shares = _shares(mixture, columns)
    return lax.map(functools.partial(_in_tables, shares), tables, batch_size=32)


@program()
def refit(
    mixture: Mixture, columns: Columns, tables: Tables, seen: Array, weights: Array, plan: Array
) -> Mixture:
    """By Adam, on the Gaussian loss of the counts. `plan` is the rows, the steps and their pace."""
    rows, steps, pace = plan

    def loss(mixture: Mixture) -> Array:
        shares = _shares(mixture, columns)
        means = shares.mean(-1)
        errors = (columns.weights * (rows * means - columns.counts) ** 2).sum()
        errors += (weights * (rows * _in_tables(shares, tables) - seen) ** 2).sum()
        # Without this the parts would fit the noise, and relate columns that nothing has measured.
        log_ratios = jnp.log(shares + 1e-20) - jnp.log(means + 1e-20)[..., None]
        bends = jnp.diff(mixture.tilts, 2, 1) * columns.is_inner[:, 1:-1, None]
        spread = _SHRINK * (shares * log_ratios).sum() + _SMOOTH * (bends**2).sum()
        return errors / 2 + spread / shares.shape[-1]

    def step(i: Array, state: tuple[Mixture, ...]) -> tuple[Mixture, ...]:
        mixture, means, squares = state
        slopes = jax.grad(loss)(mixture)
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, slopes)
        squares = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, squares, slopes)
        done = (i + 1).astype(plan.dtype)
        rate = _RATE * pace * jnp.minimum(done / 5, 1 - (done - 1) / steps)
        rate *= (1 - 0.99**done) ** 0.5 / (1 - 0.9**done)
        move = lambda x, m, v, gain: x - gain * rate * m / (v**0.5 + 1e-6)
        return jax.tree.map(move, mixture, means, squares, Mixture(0.1, 1.0)), means, squares  # pyright: ignore[reportArgumentType]

    zeros = jax.tree.map(jnp.zeros_like, mixture)
    return lax.fori_loop(0, steps.astype(jnp.int32), step, (mixture, zeros, zeros))[0]
