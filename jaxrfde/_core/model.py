"""What every model offers: a log density, samples, and sometimes a smaller copy of itself."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.batches import by_rows, in_batches, power_of_two
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.fitted import Fitted, check_model
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.shards import on_any_mesh
from jaxrfde._core.threads import is_eager, on_cpu


class Model(Fitted, abc.ABC):
    """A normalised density, held in a pytree of arrays."""

    @property
    @with_standard_promotion
    def bounds(self) -> tuple[Array, Array]:
        """`(lo, hi)`, each shaped like a row, and infinite on an open side."""
        check_model("model", self, Model)
        with checks.eagerly_unless_traced(self):
            ends = (jnp.broadcast_to(end, (self._centring.d,)) for end in self._bounds)
            lo, hi = (self._centring.restore(end).reshape(self.row_shape) for end in ends)
            return lo, hi

    @property
    @abc.abstractmethod
    def _bounds(self) -> tuple[ArrayLike, ArrayLike]: ...

    @abc.abstractmethod
    def _log_prob(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def _sample(self, key: Array, n: int) -> AnyArray:
        """n centred rows. More rows only add to them."""

    @property
    def is_discrete(self) -> bool:
        """Whether some column keeps to values, such as codes, between which there are none."""
        return False

    def _mass_below(self, x: Array) -> Array:
        """Of a model of one column, from `(n, 1)` rows within its bounds."""
        raise TypeError(f"{type(self).__name__} has no CDF")

    def _check_given(self, given: Any) -> tuple[Any, tuple[int, ...]]:
        if given is not None:
            advice = "refit it with given, or use conditional_sample"
            raise ValueError(f"the model was fitted without given; {advice}")
        return None, ()

    def _log_prob_given(self, x: Any, given: Any) -> Array:
        raise NotImplementedError

    def _sample_given(self, key: Array, shape: tuple[int, ...], given: Any) -> Array:
        raise NotImplementedError

    def _truncate(self, **sizes: Any) -> Self:
        raise TypeError(f"truncate needs a forest or a deep destructor; got {type(self).__name__}")


M = TypeVar("M", bound=Model)


def check_given(model: Model, given: Any) -> tuple[Any, tuple[int, ...]]:
    """`given` as an array, or `None` for a model without it; and the shape of its batch."""
    return model._check_given(given)


def from_noise(
    model: Model, key: Array, n: int, noise: Callable[[Array, int], Any], turn: Callable[..., Array]
) -> AnyArray:
    """`turn(model, noise(key, n))`, which compiles for only a few values of n."""
    if not is_eager(key, model):
        return turn(model, noise(key, n))
    first = lambda a: np.asarray(a)[:n] if on_cpu(a) else a[:n]
    rows = jax.tree.map(first, noise(key, power_of_two(n, 512)))
    return in_batches(lambda rows: turn(model, rows), rows, model._batch_size(n))


@with_standard_promotion
def log_prob(model: Model, x: ArrayLike, *, given: ArrayLike | None = None) -> Array:
    """The log density of each row, in the units of the data: `(..., d)` to `(...)`.

    A row outside the model's bounds gives -inf. NaN is a gap to a model with `kinds`, and gives NaN
    otherwise. A model fitted with `given` needs it here, `(..., k)`; it broadcasts with `x`.
    """
    check_model("model", model, Model)
    if model._check_given(given)[0] is not None:
        return model._log_prob_given(x, given)
    return by_rows(_log_prob, model, model._admit("x", x))


def _log_prob(model: Model, x: Array) -> Array:
    return model._log_prob(x)


@with_standard_promotion
def sample(
    key: Array, model: Model, n: int | Sequence[int], *, given: ArrayLike | None = None
) -> Array:
    """Draws `(n, d)` independent rows. `n` is static, and may also be a shape.

    With `given` of shape `(..., k)`, it draws n for each condition: `(n, ..., d)`.
    """
    key = checks.check_key(key)
    check_model("model", model, Model)
    sizes = n if isinstance(n, tuple | list) else (n,)
    shape = tuple(checks.static_int("n", size, 0) for size in sizes)
    if model._check_given(given)[0] is not None:
        return model._sample_given(key, shape, given)
    draw = _sample if is_eager(key, model) else _sample_in_one_program
    return jax.device_put(draw(key, model._anonymous(), shape))


def _sample(key: Array, model: Model, shape: tuple[int, ...]) -> AnyArray:
    n = math.prod(shape)
    rows = model._centring.restore(model._sample(key, max(1, n))[:n])
    return rows.reshape(shape + model.row_shape)


_sample_in_one_program = jax.jit(on_any_mesh(_sample), static_argnums=2)


@with_standard_promotion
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
    check_model("model", model, Model)
    sizes = {"depth": depth, "n_trees": n_trees, "smoothing": smoothing, "n_layers": n_layers}
    given = {name: size for name, size in sizes.items() if size is not None}
    return model._anonymous()._truncate(**given)._named(model._names)
