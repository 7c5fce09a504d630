"""What every model offers: a log density, samples, and sometimes a smaller copy of itself."""

import abc
import functools
import math
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrfde import _checks
from jaxrfde._frame import Frame, Rows
from jaxrfde._shards import by_rows, on_any_mesh


class Model(abc.ABC):
    """A normalised density, held in a pytree of arrays."""

    _frame: Frame  # centres the `(n, d)` rows on which the private methods work

    @property
    def row_shape(self) -> tuple[int, ...]:
        """`(d,)`, or `()` for scalar rows."""
        return self._frame.row_shape

    @property
    def bounds(self) -> tuple[Array, Array]:
        """`(lo, hi)`, each shaped like a row, and infinite on an open side."""
        check_model("model", self)
        with _checks.eagerly_unless_traced(self):
            lo, hi = (jnp.broadcast_to(end, (self._frame.d,)) for end in self._bounds)
            return self._frame.restore(lo, ()), self._frame.restore(hi, ())

    @property
    @abc.abstractmethod
    def _bounds(self) -> tuple[ArrayLike, ArrayLike]: ...

    @abc.abstractmethod
    def _log_prob(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def _sample(self, key: Array, n: int) -> Array: ...

    def _truncate(self, **sizes: Any) -> Self:
        raise TypeError(f"truncate needs a forest or a deep destructor; got {type(self).__name__}")


M = TypeVar("M", bound=Model)


def check_model(name: str, model: Any, kind: type[Any] = Model) -> None:
    if not isinstance(model, kind):
        raise TypeError(f"{name} must be a jaxrfde {kind.__name__}; got {type(model).__name__}")
    if model._frame.offset.ndim != 2:
        raise ValueError(f"{name} is a batch of models, made by vmap: use it under jax.vmap too")


def log_prob(model: Model, x: ArrayLike) -> Array:
    """The log density of each row, in the units of the data: `(..., d)` to `(...)`.

    A row with a NaN gives NaN, and a row outside the model's bounds gives -inf.
    """
    check_model("model", model)
    return by_rows(_log_prob, model, model._frame.admit("x", x))


@jax.jit
def _log_prob(model: Model, rows: Rows) -> Array:
    x = model._frame.centre(rows)
    scores = model._log_prob(x) if len(x) else jnp.zeros(0, x.dtype)
    return scores.reshape(model._frame.batch_shape(rows.values))


def sample(key: Array, model: Model, n: int | Sequence[int]) -> Array:
    """Draws `(n, d)` independent rows. `n` is static, and may also be a shape."""
    key = _checks.check_key(key)
    check_model("model", model)
    sizes = n if isinstance(n, tuple | list) else (n,)
    return _sample(key, model, tuple(_checks.static_int("n", size, 0) for size in sizes))


@functools.partial(jax.jit, static_argnames="shape")
@on_any_mesh
def _sample(key: Array, model: Model, shape: tuple[int, ...]) -> Array:
    return model._frame.restore(
        model._sample(key, max(1, math.prod(shape)))[: math.prod(shape)], shape
    )


def truncate(
    model: M,
    *,
    depth: ArrayLike | None = None,
    n_trees: ArrayLike | None = None,
    smoothing: ArrayLike | None = None,
    n_layers: ArrayLike | None = None,
) -> M:
    """A smaller model, equal to a direct fit with these settings, without refitting.

    Settings may be traced, so a grid is one `vmap`; the result then keeps its shapes. Concrete
    settings drop what they cut.

    Args:
        model: A forest, or a deep destructor.
        depth: At most a forest's `max_depth`.
        n_trees: Keeps a forest's first so many trees.
        smoothing: Replaces a forest's smoothing.
        n_layers: Keeps a deep destructor's first so many layers.
    """
    check_model("model", model)
    sizes = {"depth": depth, "n_trees": n_trees, "smoothing": smoothing, "n_layers": n_layers}
    return model._truncate(**{name: size for name, size in sizes.items() if size is not None})
