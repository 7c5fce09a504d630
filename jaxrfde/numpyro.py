"""Models as NumPyro distributions, and destructors as its transforms."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxrfde as rf
from jaxrfde._core.extras import needs_extra

with needs_extra("numpyro"):
    from numpyro.distributions import Distribution, constraints
    from numpyro.distributions.transforms import Transform, biject_to

__all__ = ["Density", "DestructorTransform"]


class Density(Distribution):
    """A fitted model as a distribution, whose events are its rows.

    Trees make the density piecewise constant, so sample it without gradients, as `SA` does.
    """

    pytree_data_fields = ("model",)

    def __init__(self, model: rf.Model, *, validate_args: bool | None = None) -> None:
        if not isinstance(model, rf.Model):
            raise TypeError(f"model must be a jaxrfde Model; got {type(model).__name__}")
        self.model = model
        super().__init__(event_shape=model.row_shape, validate_args=validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return _support(self.model)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return rf.sample(key, self.model, tuple(sample_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return rf.log_prob(self.model, value)


class DestructorTransform(Transform):
    """Maps rows to the unit cube, as `forward` does. Its `inv` turns uniform rows into data."""

    def __init__(self, destructor: rf.Destructor) -> None:
        if not isinstance(destructor, rf.Destructor):
            kind = type(destructor).__name__
            raise TypeError(f"destructor must be a jaxrfde Destructor; got {kind}")
        self.destructor = destructor

    @property
    def domain(self) -> constraints.Constraint:
        return _support(self.destructor)

    @property
    def codomain(self) -> constraints.Constraint:
        return _for_rows(constraints.unit_interval, self.destructor)

    def __call__(self, x: Any) -> Array:
        return rf.forward(self.destructor, x)[0]

    def _inverse(self, y: Any) -> Array:
        return rf.inverse(self.destructor, y)[0]

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        return rf.log_prob(self.destructor, x)

    def tree_flatten(self) -> tuple:
        return (self.destructor,), (("destructor",), {})


def _support(model: rf.Model) -> constraints.Constraint:
    lo, hi = model.bounds
    if isinstance(lo, jax.core.Tracer):  # pyright: ignore[reportAttributeAccessIssue]
        return _for_rows(_Between(lo, hi), model)
    is_open = np.isinf([lo, hi])
    if is_open.all():
        return constraints.real_vector if model.row_shape else constraints.real
    return _for_rows((_Between if is_open.any() else constraints.interval)(lo, hi), model)


def _for_rows(each_cell: Any, model: rf.Model) -> constraints.Constraint:
    return constraints.independent(each_cell, 1) if model.row_shape else each_cell


class _Between(constraints.Constraint):
    """An interval with some infinite ends, for which NumPyro's own has no bijection."""

    def __init__(self, lo: Array, hi: Array) -> None:
        self.lo, self.hi = lo, hi

    def __call__(self, x: Any) -> Array:
        return (x >= self.lo) & (x <= self.hi) & jnp.isfinite(x)

    def feasible_like(self, prototype: Any) -> Array:
        return _Squash(self)(jnp.zeros_like(prototype))

    def tree_flatten(self) -> tuple:
        return (self.lo, self.hi), (("lo", "hi"), {})


class _Squash(Transform):
    """From the reals: a sigmoid, an exponential or the identity, as each column's ends need."""

    def __init__(self, between: _Between) -> None:
        self.between = between

    @property
    def codomain(self) -> constraints.Constraint:
        return self.between

    def __call__(self, x: Any) -> Array:
        lo, hi, kinds = self._ends()
        step = jnp.exp(jnp.where(kinds[0] | kinds[3], 0, x))
        return jnp.select(kinds, [lo + (hi - lo) * jax.nn.sigmoid(x), lo + step, hi - step, x])

    def _inverse(self, y: Any) -> Array:
        lo, hi, kinds = self._ends()
        above, below = jnp.log(y - lo), jnp.log(hi - y)
        return jnp.select(kinds, [above - below, above, below, y])

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        return jnp.log(abs(jax.jvp(self.__call__, (x,), (jnp.ones_like(x),))[1]))

    def _ends(self) -> tuple[Array, Array, list[Array]]:
        """The finite ends, and whether a column has both, the lower, the upper or neither."""
        has_lo, has_hi = jnp.isfinite(self.between.lo), jnp.isfinite(self.between.hi)
        kinds = [has_lo & has_hi, has_lo & ~has_hi, ~has_lo & has_hi, ~has_lo & ~has_hi]
        return jnp.where(has_lo, self.between.lo, 0), jnp.where(has_hi, self.between.hi, 0), kinds

    def tree_flatten(self) -> tuple:
        return (self.between,), (("between",), {})


biject_to.register(_Between, _Squash)
