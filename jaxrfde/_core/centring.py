"""How a caller's arrays become a model's rows, and back."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._core import checks
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.pytree import pytree, saved_as, static


@pytree
class Rows:
    """A caller's array on its way into a compiled function."""

    values: AnyArray
    remainder: AnyArray | None  # the digits that the cast dropped
    is_centred: bool = static()


@saved_as("centring", "offset scalar_rows")
@pytree
class Centring:
    """The shape of a row, and the offset that is taken from it before anything else.

    The offset is zero unless the cast to float32 would have cost a column its digits.
    """

    offset: AnyArray  # (2, d): two floats, whose sum has twice the precision
    scalar_rows: bool = static()

    @property
    def d(self) -> int:
        return self.offset.shape[-1]

    @property
    def row_shape(self) -> tuple[int, ...]:
        return () if self.scalar_rows else (self.d,)

    def check_shape(self, name: str, x: Any) -> AnyArray:
        x = checks.real_array(name, x)
        if not self.scalar_rows and x.shape[-1:] != (self.d,):
            raise ValueError(
                f"{name} must have shape (..., {self.d}), as the model has {self.d} "
                f"column(s); got shape {x.shape}"
            )
        return x

    def batch_shape(self, x: AnyArray) -> tuple[int, ...]:
        return x.shape if self.scalar_rows else x.shape[:-1]

    def admit(self, name: str, x: Any) -> Rows:
        """Checks the shape, and centres a NumPy array now, while it still has every digit."""
        x, dtype = self.check_shape(name, x), self.offset.dtype
        if not has_more_digits(x, dtype):
            return Rows(x, None, False)
        if checks.is_traced(self.offset):
            return Rows(*two_floats(x, dtype), False)
        return Rows(self.centre_on_host(Rows(x, None, False)).reshape(x.shape), None, True)

    def centre_on_host(self, rows: Rows) -> np.ndarray:
        """`centre`, in NumPy, for concrete rows."""
        x, offset = np.asarray(rows.values).reshape(-1, self.d), np.asarray(self.offset, float)
        with np.errstate(over="ignore"):
            is_done = rows.is_centred or not offset.any()
            return (x if is_done else x - offset.sum(0)).astype(self.offset.dtype, copy=False)

    def centre(self, rows: Rows) -> Array:
        """`(n, d)` rows in the model's dtype, less the offset."""
        x = jnp.asarray(rows.values, self.offset.dtype).reshape(-1, self.d)
        if rows.is_centred:
            return x
        remainder = 0 if rows.remainder is None else rows.remainder.reshape(x.shape)
        return (x - self.offset[0]) + (remainder - self.offset[1])

    def restore(self, x: Any) -> Any:
        """Undoes `centre`, in JAX's dtype: under x64 a float32 model keeps the offset's digits."""
        offset = np.asarray(self.offset) if isinstance(x, np.ndarray) else self.offset
        return (x.astype(checks.working_dtype()) + offset[1]) + offset[0]


def no_centring(row: Array) -> Centring:
    """No offset, for rows with this one's shape and dtype."""
    return Centring(np.zeros((*row.shape[:-1], 2, row.shape[-1]), row.dtype), False)


def has_more_digits(x: AnyArray, dtype: np.dtype) -> bool:
    return isinstance(x, np.ndarray) and not np.can_cast(x.dtype, dtype)


def two_floats(x: AnyArray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(over="ignore", invalid="ignore"):
        high = np.asarray(x, dtype)
        return high, np.where(np.isfinite(high), np.asarray(x, float) - high, 0).astype(dtype)
