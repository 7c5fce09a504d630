"""The mean of several destructors' densities."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrfde._core.centring import Centring
from jaxrfde._core.model import Model
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.base import Destructor

_SAMPLE_BLOCK = 2**11


@saved_as("ensemble", centring="_centring", members="_members", is_valid="_is_valid")
@pytree
class Ensemble(Model):
    """Made by `fit`."""

    _centring: Centring
    _members: Destructor  # stacked
    _is_valid: Array  # false after bad input that was traced, and so could not raise

    @property
    def _size(self) -> int:
        return len(jax.tree.leaves(self._members)[0])

    @property
    def _bounds(self) -> tuple[ArrayLike, ArrayLike]:
        return jax.tree.map(lambda a: a[0], self._members)._bounds

    @jax.jit
    def _log_prob(self, x: Array) -> Array:
        scores = lax.map(lambda member: member._log_prob(x), self._members)
        # A row with no density under any member would otherwise have a NaN gradient.
        is_out = (scores == -jnp.inf).all(0)
        mean = jax.nn.logsumexp(jnp.where(is_out, 0, scores), 0, b=1 / self._size)
        return jnp.where(self._is_valid, jnp.where(is_out, -jnp.inf, mean), jnp.nan)

    _noise = _from_noise = None  # pyright: ignore

    @functools.partial(jax.jit, static_argnums=2)
    def _sample(self, key: Array, n: int) -> Array:
        """Each row picks a member, which then draws its rows, and at most a block more."""
        choice_key, draw_key = jax.random.split(key)
        choices = jax.random.randint(choice_key, (n,), 0, self._size, jnp.int32)
        counts = jnp.bincount(choices, length=self._size)
        block = min(-(-n // (2 * self._size)), _SAMPLE_BLOCK)

        def fill(rows: Array, each: tuple[Destructor, Array, Array]) -> tuple[Array, None]:
            member, start, count = each

            def draw(i: Array, rows: Array) -> Array:
                at = start + i * block
                # Unlike `_sample`, this reads no log-determinant, so none is compiled.
                drawn = member._inverse(member._noise(jax.random.fold_in(draw_key, at), block))[0]
                return lax.dynamic_update_slice_in_dim(rows, drawn, at, 0)

            return lax.fori_loop(0, -(-count // block), draw, rows), None

        empty = jnp.zeros((n + block, self._centring.d), self._centring.offset.dtype)
        starts = jnp.cumsum(counts) - counts
        by_member = lax.scan(fill, empty, (self._members, starts, counts))[0][:n]
        rows = by_member.at[jnp.argsort(choices)].set(by_member)
        return jnp.where(self._is_valid, rows, jnp.nan)
