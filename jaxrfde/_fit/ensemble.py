"""What `fit` returns: the mean of its members' densities."""

import functools
import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.batches import in_batches
from jaxrfde._core.blocks import map_rows, rows_per_block
from jaxrfde._core.centring import Centring
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.model import Model
from jaxrfde._core.programs import between_programs, dispatch, each, is_dispatching, pad_to, program
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._core.threads import in_threads
from jaxrfde._destructor.base import open_uniform
from jaxrfde._fit.member import Member, PaddedMember, see
from jaxrfde._fit.plan import BLOCK, padded_columns
from jaxrfde._fit.table import LIGHT
from jaxrfde._triangular.views import DataViews

_SMALL_BLOCK = 64
_NOISE_BLOCK = 4096

# By their stacked members, which renamed copies of an ensemble share.
_padded: weakref.WeakKeyDictionary[Member, tuple[DataViews, list[PaddedMember]]]
_padded = weakref.WeakKeyDictionary()


@saved_as(
    "ensemble", centring="_centring", views="_views", members="_members", is_valid="_is_valid"
)
@pytree
class Ensemble(Model):
    """The mean of a few densities, each of networks and then trees. Made by `fit`."""

    _centring: Centring
    _views: DataViews
    _members: Member  # stacked
    _is_valid: Array  # false after bad input that was traced, and so could not raise

    @property
    def _size(self) -> int:
        return self._members.conditionals.order.shape[-2]

    @property
    def _bounds(self) -> tuple[Array, Array]:
        return self._views.bounds

    def _facts(self) -> dict[str, Any]:
        return {"members": self._size}

    def _batch_size(self, n: int) -> int:
        return _SMALL_BLOCK if n <= 2 * _SMALL_BLOCK else BLOCK

    def _log_prob(self, x: Array) -> Array:
        if not is_dispatching():
            return _log_prob(self, x)
        views, members = self._as_programs()
        seen, excess = see(views, pad_to(x, None, len(views.curves.centre)))
        scores = np.stack([member.log_prob(seen) for member in members])
        with np.errstate(invalid="ignore"):
            mean = np.logaddexp.reduce(scores) - np.log(self._size, dtype=scores.dtype)
        return np.where(self._is_valid, mean + np.asarray(excess), np.nan)  # pyright: ignore[reportReturnType]

    def _sample(self, key: Array, n: int) -> AnyArray:
        return dispatch(_sample, key, self, n=n)

    def _as_programs(self) -> tuple[DataViews, list[PaddedMember]]:
        if self._members not in _padded:
            columns = padded_columns(self._centring.d)
            views, members = between_programs((self._views, self._members))
            pick = lambda i: PaddedMember(jax.tree.map(lambda a: a[i], members), columns)
            _padded[self._members] = (
                jax.device_put(views.resized(columns)),
                [*map(pick, range(self._size))],
            )
        return _padded[self._members]


@jax.jit
def _log_prob(model: Ensemble, x: Array) -> Array:
    def block(x: Array) -> Array:
        seen, excess = see(model._views, x)
        scores = lax.map(lambda member: member.log_prob(seen), model._members)
        return jax.nn.logsumexp(scores, 0, b=1 / model._size) + excess

    scores = map_rows(block, x, rows_per_block(4 * x.shape[1]))
    return jnp.where(model._is_valid, scores, jnp.nan)


def _sample(key: Array, model: Ensemble, *, n: int) -> AnyArray:
    """Each row picks a member, which turns that row's uniform numbers into values."""
    d, dtype = model._centring.d, model._centring.offset.dtype
    draw = functools.partial(_noise, key, columns=padded_columns(d), dtype=dtype)
    noise = each(draw, -(-n // _NOISE_BLOCK), _NOISE_BLOCK * d)
    noise = noise.reshape(-1, noise.shape[-1])[:n]
    choices = (noise[:, 0] * model._size).astype(np.int32).clip(max=model._size - 1)
    if not is_dispatching():
        return jnp.where(
            model._is_valid, _draw_by_member(model, choices, noise[:, 1 : d + 1]), jnp.nan
        )

    (views, members), rows = model._as_programs(), np.empty((n, d), dtype)

    def fill(i: int) -> None:
        own, restore = choices == i, functools.partial(members[i].from_uniform, views)
        rows[own] = in_batches(restore, noise[own, 1:], BLOCK)[:, :d]

    in_threads(fill, np.unique(choices).tolist())
    return np.where(model._is_valid, rows, np.nan)


@program("columns", "dtype", light_below=LIGHT)
def _noise(key: Array, block: Array, *, columns: int, dtype: np.dtype) -> Array:
    return open_uniform(jax.random.fold_in(key, block), (_NOISE_BLOCK, columns + 1), dtype)


def _draw_by_member(model: Ensemble, choices: Array, u: Array) -> Array:
    """With the rows sorted by member, each member draws its own, and at most a block more."""
    n, order = len(u), jnp.argsort(choices)
    counts = jnp.bincount(choices, length=model._size)
    size = min(-(-n // (2 * model._size)), 2 * BLOCK)
    u = jnp.pad(u[order], ((0, size), (0, 0)), constant_values=0.5)

    def fill(rows: Array, each: tuple[Member, Array, Array]) -> tuple[Array, None]:
        member, start, count = each

        def draw(i: Array, rows: Array) -> Array:
            at = start + i * size
            drawn = member.from_uniform(model._views, lax.dynamic_slice_in_dim(u, at, size))
            return lax.dynamic_update_slice_in_dim(rows, drawn, at, 0)

        return lax.fori_loop(0, -(-count // size), draw, rows), None

    starts = jnp.cumsum(counts) - counts
    by_member = lax.scan(fill, jnp.zeros_like(u), (model._members, starts, counts))[0][:n]
    return by_member.at[order].set(by_member)
