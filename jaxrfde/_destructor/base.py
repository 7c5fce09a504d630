"""What a destructor is, how it is applied, and how destructors compose."""

import abc
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.arrays import below_one
from jaxrfde._core.batches import by_rows
from jaxrfde._core.blocks import map_rows, rows_per_block
from jaxrfde._core.centring import Centring, Rows, no_centring
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.fitted import check_model
from jaxrfde._core.model import Model, from_noise
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.pytree import pytree, saved_as


class Destructor(Model):
    """A bijection that maps a density to the uniform one on the unit cube.

    `_forward` and `_inverse` map `(n, d)` rows of their domain to `(n, d)` rows and `(n,)`
    log-determinants. A coordinate that has rounded to 0 or 1 must stay there, so that a row which
    comes out strictly inside the cube can always be inverted.
    """

    @abc.abstractmethod
    def _forward(self, x: Array) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def _inverse(self, u: Array) -> tuple[Array, Array]: ...

    @property
    def _bounds(self) -> tuple[ArrayLike, ArrayLike]:
        return 0.0, 1.0

    # Each of these two reads half of a result, so the other half is not compiled.
    @jax.jit
    def _log_prob(self, x: Array) -> Array:  # pyright: ignore[reportIncompatibleMethodOverride]
        return map_rows(lambda x: _guarded_forward(self, x)[1], x, self._block)

    @jax.jit
    def _from_uniform(self, u: Array) -> Array:
        return map_rows(lambda u: _guarded_inverse(self, u)[0], u, self._block)

    def _mass_below(self, x: Array) -> Array:
        """A rotation of one column may be a reflection."""
        ends = self._inverse(jnp.array([[0.25], [0.75]], x.dtype))[0]
        u = self._forward(x)[0][:, 0]
        return jnp.where(ends[0] <= ends[1], u, 1 - u)

    def _sample(self, key: Array, n: int) -> AnyArray:
        d, dtype = self._centring.d, self._centring.offset.dtype
        noise = lambda key, n: open_uniform(key, (n, d), dtype)
        return from_noise(self, key, n, noise, Destructor._from_uniform)

    @property
    def _block(self) -> int:
        return min(4096, rows_per_block(4 * self._centring.d))


class CubeDestructor(Destructor):
    """A destructor from the unit cube to itself, which can be a layer."""

    @abc.abstractmethod
    def _like_a_row(self) -> Array:
        """An array of the working dtype whose shape is a row's."""

    @property
    def _centring(self) -> Centring:  # pyright: ignore[reportIncompatibleVariableOverride]
        return no_centring(self._like_a_row())


@saved_as("chain", "parts")
@pytree
class Chain(Destructor):
    """Destructors applied one after another, made by `compose`."""

    _parts: tuple[Destructor, ...]

    @property
    def _centring(self) -> Centring:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._parts[0]._centring

    @property
    def _bounds(self) -> tuple[ArrayLike, ArrayLike]:
        return self._parts[0]._bounds

    def _forward(self, x: Array) -> tuple[Array, Array]:
        total = self._nan_unless_chained(x)
        for part in self._parts:
            x, log_det = part._forward(x)
            total += log_det
        return x, total

    def _inverse(self, u: Array) -> tuple[Array, Array]:
        total = self._nan_unless_chained(u)
        for part in reversed(self._parts):
            u, log_det = part._inverse(u)
            total += log_det
        return u, total

    def _nan_unless_chained(self, x: Array) -> Array:
        chained = jnp.array([jnp.all(_is_on_cube(part)) for part in self._parts[1:]]).all()
        return jnp.where(chained, jnp.zeros(len(x), x.dtype), jnp.nan)


@with_standard_promotion
def compose(first: Destructor, *others: Destructor) -> Destructor:
    """The destructor that applies `first`, then each of the others in turn.

    The others act on the unit cube: fit them with `bounds=(0, 1)`.
    """
    for i, part in enumerate((first, *others)):
        check_model(f"destructor {i}", part, Destructor)
        if part._centring.d != first._centring.d:
            counts = f"{part._centring.d} columns, but the first has {first._centring.d}"
            raise ValueError(f"destructor {i} has {counts}")
        if i and not checks.is_traced(on_cube := _is_on_cube(part)) and not np.all(on_cube):
            raise ValueError(f"destructor {i} must act on the unit cube: fit it with bounds=(0, 1)")
    return Chain(tuple(part._named(None) for part in (first, *others)), _names=first._names)


@with_standard_promotion
def forward(destructor: Destructor, x: ArrayLike) -> tuple[Array, Array]:
    """Maps `(..., d)` rows into the unit cube. Returns `u`, and `log_det`, the log density.

    A row outside the bounds gets a `log_det` of -inf, and a row with a NaN gets NaN.
    """
    check_model("destructor", destructor, Destructor)
    return by_rows(_forward, destructor, destructor._admit("x", x))


@with_standard_promotion
def inverse(destructor: Destructor, u: ArrayLike) -> tuple[Array, Array]:
    """Undoes `forward`. Returns `x`, and minus the forward `log_det`; NaN outside the cube."""
    check_model("destructor", destructor, Destructor)
    return by_rows(_inverse, destructor, Rows(destructor._centring.check_shape("u", u), None, True))


@functools.partial(jax.jit, static_argnums=(1, 2))
def open_uniform(key: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Uniform numbers strictly between 0 and 1."""
    return jnp.maximum(jax.random.uniform(key, shape, dtype), 1 - below_one(dtype))


@jax.jit
def _forward(destructor: Destructor, x: Array) -> tuple[Array, Array]:
    return map_rows(lambda x: _guarded_forward(destructor, x), x, destructor._block)


@jax.jit
def _inverse(destructor: Destructor, u: Array) -> tuple[Array, Array]:
    x, log_det = map_rows(lambda u: _guarded_inverse(destructor, u), u, destructor._block)
    return destructor._centring.restore(x), log_det


def _guarded_forward(destructor: Destructor, x: Array) -> tuple[Array, Array]:
    """For any rows, even those that are NaN or out of bounds."""
    lo, hi = destructor._bounds
    inside = (x >= lo) & (x <= hi) & jnp.isfinite(x)
    u, log_det = destructor._forward(jnp.where(inside, x, jnp.clip(jnp.nan_to_num(x), lo, hi)))
    is_nan = jnp.isnan(x).any(1) | jnp.isnan(log_det)
    log_det = jnp.where(is_nan, jnp.nan, jnp.where(inside.all(1), log_det, -jnp.inf))
    return jnp.where(is_nan[:, None], jnp.nan, u), log_det


def _guarded_inverse(destructor: Destructor, u: Array) -> tuple[Array, Array]:
    inside = (u >= 0) & (u <= 1)
    x, log_det = destructor._inverse(jnp.where(inside, u, 0.5))
    is_good = inside.all(1) & ~jnp.isnan(log_det)
    return jnp.where(is_good[:, None], x, jnp.nan), jnp.where(is_good, log_det, jnp.nan)


def _is_on_cube(destructor: Destructor) -> ArrayLike:
    lo, hi = destructor._bounds
    return (lo == 0) & (hi == 1) & (destructor._centring.offset == 0).all()
