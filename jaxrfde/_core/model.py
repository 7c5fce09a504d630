"""What every model offers: a log density, samples, and sometimes a smaller copy of itself."""

import abc
import math
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.batches import by_rows, in_batches, power_of_two
from jaxrfde._core.centring import Centring
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.shards import on_any_mesh
from jaxrfde._core.threads import is_eager, on_cpu


class Model(abc.ABC):
    """A normalised density, held in a pytree of arrays."""

    _centring: Centring  # centres the `(n, d)` rows on which the private methods work

    @property
    def row_shape(self) -> tuple[int, ...]:
        """`(d,)`, or `()` for scalar rows."""
        return self._centring.row_shape

    @property
    def bounds(self) -> tuple[Array, Array]:
        """`(lo, hi)`, each shaped like a row, and infinite on an open side."""
        check_model("model", self)
        with checks.eagerly_unless_traced(self):
            lo, hi = (jnp.broadcast_to(end, (self._centring.d,)) for end in self._bounds)
            return self._centring.restore(lo).reshape(self.row_shape), self._centring.restore(
                hi
            ).reshape(self.row_shape)

    @property
    @abc.abstractmethod
    def _bounds(self) -> tuple[ArrayLike, ArrayLike]: ...

    @property
    def _block(self) -> int:
        """The most rows to score or to draw at once."""
        return 4096

    @abc.abstractmethod
    def _log_prob(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def _noise(self, key: Array, n: int) -> Any:
        """The random numbers behind n rows. More rows only add to them."""

    @abc.abstractmethod
    def _from_noise(self, noise: Any) -> Array: ...

    def _sample(self, key: Array, n: int) -> AnyArray:
        if not is_eager(key, self):
            return self._from_noise(self._noise(key, n))
        noise = self._noise(key, power_of_two(n, 512))
        first = lambda a: np.asarray(a)[:n] if on_cpu(a) else a[:n]
        return in_batches(self._from_noise, jax.tree.map(first, noise), self._block)

    def _truncate(self, **sizes: Any) -> Self:
        raise TypeError(f"truncate needs a forest or a deep destructor; got {type(self).__name__}")


M = TypeVar("M", bound=Model)


def check_model(name: str, model: Any, kind: type[Any] = Model) -> None:
    if not isinstance(model, kind):
        raise TypeError(f"{name} must be a jaxrfde {kind.__name__}; got {type(model).__name__}")
    if model._centring.offset.ndim != 2:
        raise ValueError(f"{name} is a batch of models, made by vmap: use it under jax.vmap too")


def log_prob(model: Model, x: ArrayLike) -> Array:
    """The log density of each row, in the units of the data: `(..., d)` to `(...)`.

    A row with a NaN gives NaN, and a row outside the model's bounds gives -inf.
    """
    check_model("model", model)
    return by_rows(_log_prob, model, model._centring.admit("x", x))


def _log_prob(model: Model, x: Array) -> Array:
    return model._log_prob(x)


def sample(key: Array, model: Model, n: int | Sequence[int]) -> Array:
    """Draws `(n, d)` independent rows. `n` is static, and may also be a shape."""
    key = checks.check_key(key)
    check_model("model", model)
    sizes = n if isinstance(n, tuple | list) else (n,)
    shape = tuple(checks.static_int("n", size, 0) for size in sizes)
    draw = _sample if is_eager(key, model) else _sample_in_one_program
    return jax.device_put(draw(key, model, shape))


def _sample(key: Array, model: Model, shape: tuple[int, ...]) -> AnyArray:
    n = math.prod(shape)
    rows = model._centring.restore(model._sample(key, max(1, n))[:n])
    return rows.reshape(shape + model.row_shape)


_sample_in_one_program = jax.jit(on_any_mesh(_sample), static_argnums=2)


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
