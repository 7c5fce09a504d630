"""What `fit` returns: the mean of its members' densities."""

import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.blocks import map_rows, rows_per_block
from jaxrfde._core.centring import Centring
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.model import Model
from jaxrfde._core.programs import (
    array_module,
    between_programs,
    dispatch,
    is_dispatching,
    pad_to,
)
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._fit.drawing import by_member, uniform_rows
from jaxrfde._fit.member import Member, PaddedMember, see
from jaxrfde._fit.plan import BLOCK, padded_columns
from jaxrfde._triangular.views import DataViews

_SMALL_BLOCK = 64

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

    def _mass_below(self, x: Array) -> Array:
        seen = self._views.see(x)
        forward = lambda member: member.trees._forward(member.conditionals.forward(seen)[0])[0]
        return lax.map(forward, self._members).mean(0)[:, 0]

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
    d = model._centring.d
    choices, u = uniform_rows(key, n, d, model._size, model._centring.offset.dtype)
    if is_dispatching():
        views, members = model._as_programs()
        draw = lambda i, u: members[i].from_uniform(views, u)
    else:
        member = lambda i: jax.tree.map(lambda a: a[i], model._members)
        u, draw = u[:, :d], lambda i, u: member(i).from_uniform(model._views, u)
    rows = by_member(draw, choices, u, model._size, BLOCK)[:, :d]
    return array_module().where(model._is_valid, rows, np.nan)
