"""Samples a mean of members: each row picks one, which turns its uniform numbers into values."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._chains import across
from jaxrfde._chains.chains import Chains, features_of
from jaxrfde._chains.plan import padded_columns
from jaxrfde._conditional.inputs import FEATURES
from jaxrfde._core.arrays import constant, pick, put
from jaxrfde._core.modes import is_dispatching, xp
from jaxrfde._core.programs import each, fold, program
from jaxrfde._core.threads import in_threads
from jaxrfde._destructor.base import open_uniform

_NOISE_BLOCK, _CHUNK = 4096, 2**14  # rows


def sample(key: Array, chains: Chains, given: Any, *, n: int) -> Array:
    d = chains.targets
    choices, u = uniform_rows(key, n, d, chains.members, chains.unseen.dtype)
    rows = u if given is None else xp.concatenate([u, given], 1)
    drawn = by_member(functools.partial(from_uniform, chains), choices, rows, chains.members)
    return xp.where(chains.can_answer(rows, False)[:, None], drawn[:, :d], np.nan)


def from_uniform(chains: Chains, member: Array, rows: Array) -> Array:
    """The modelled cells of these rows hold uniform numbers, which become values."""
    d, x = chains.targets, xp.array(rows.T)
    if chains.across is not None:
        x = put(x, slice(d), across.from_uniform(pick(chains.across, member), x[:d]))

    def draw_column(position: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (x, features), j = state, chains.orders[member, position]
        values, own, _ = chains.with_law(member, j, lambda law: draw(law(features), x[j], True))
        return put(x, j, values), put(features, FEATURES * j + np.arange(FEATURES), own)

    given = [block for block in chains.blocks if block.conditionals is None]
    return fold(draw_column, (x, features_of(given, x)), d)[0].T


def draw(
    law: Any, u: Array, allows_gap: Any, value_at: Callable[[Array], Any] | None = None
) -> tuple[Array, Array, Array]:
    """Values, their features, and their log weights.

    `value_at(level)` may stand in for the law's quantiles, and gives such weights too.
    """
    gap = xp.exp(constant(law.log_gap_or_not(True))) * allows_gap
    is_gap, level = (gap > 0) & (u >= 1 - gap), u / xp.maximum(1 - gap, 1e-9)
    values, log_weights = (law.quantile(level), 0 * u) if value_at is None else value_at(level)
    values = xp.where(is_gap, np.nan, values)
    return values, xp.stack(law.head.features(values)), xp.where(is_gap, 0, log_weights)


def uniform_rows(key: Array, n: int, d: int, members: int, dtype: np.dtype) -> tuple[Array, Array]:
    """Each row's member, and its uniform numbers. More rows only add to them."""
    block = functools.partial(_noise, key, columns=padded_columns(d), dtype=dtype)
    noise = each(block, -(-n // _NOISE_BLOCK), _NOISE_BLOCK * d)
    noise = noise.reshape(-1, noise.shape[-1])[:n]
    return (noise[:, 0] * members).astype(np.int32).clip(max=members - 1), noise[:, 1 : d + 1]


def by_member(draw: Callable[[Any, Any], Any], choices: Array, rows: Array, members: int) -> Any:
    """`draw(member, rows)` for each member's own rows. It keeps their shape."""
    if not is_dispatching():
        return _sorted_by_member(draw, choices, rows, members)
    drawn, owned = np.empty_like(rows), [np.flatnonzero(choices == m) for m in range(members)]
    jobs = [
        (m, at[k : k + _CHUNK]) for m, at in enumerate(owned) for k in range(0, len(at), _CHUNK)
    ]
    in_threads(lambda job: put(drawn, job[1], draw(job[0], rows[job[1]])), jobs)  # pyright: ignore[reportArgumentType]
    return drawn


@program("columns", "dtype", is_light=True)
def _noise(key: Array, block: Array, *, columns: int, dtype: np.dtype) -> Array:
    return open_uniform(jax.random.fold_in(key, block), (_NOISE_BLOCK, columns + 1), dtype)


def _sorted_by_member(
    draw: Callable[[Any, Any], Any], choices: Array, rows: Array, members: int
) -> Array:
    """With the rows sorted by member, each member draws its own, and at most a block more."""
    n, order = len(rows), jnp.argsort(choices)
    counts = jnp.bincount(choices, length=members)
    size = min(-(-n // (2 * members)), _NOISE_BLOCK)
    rows = jnp.pad(rows[order], ((0, size), (0, 0)), mode="edge")
    starts = jnp.cumsum(counts) - counts

    def fill(member: Array, drawn: Array) -> Array:
        def one_block(i: Array, drawn: Array) -> Array:
            at = starts[member] + i * size
            own = draw(member, lax.dynamic_slice_in_dim(rows, at, size))
            return lax.dynamic_update_slice_in_dim(drawn, own, at, 0)

        return lax.fori_loop(0, -(-counts[member] // size), one_block, drawn)

    drawn = lax.fori_loop(0, members, fill, jnp.zeros_like(rows))[:n]
    return drawn.at[order].set(drawn)
