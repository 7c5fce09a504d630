"""Models as NumPyro distributions, and destructors as its transforms."""

import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxrfde as rf
from jaxrfde._core.arrays import below_one
from jaxrfde._core.checks import is_traced
from jaxrfde._core.extras import needs_extra
from jaxrfde._core.model import check_given
from jaxrfde._core.promotion import with_standard_promotion

with needs_extra("numpyro"):
    from numpyro.distributions import Distribution, constraints
    from numpyro.distributions.batch_util import promote_batch_shape
    from numpyro.distributions.transforms import Transform, biject_to

__all__ = ["Density", "DestructorTransform"]


class Density(Distribution):
    """A fitted model as a distribution, whose events are its rows.

    A model fitted with `given` needs it here, and its leading axes are the batch's. NUTS needs a
    model fitted with `smooth=True`; sample any other without gradients, as `SA` does. A model
    with labels, counts or spikes can be observed and drawn from, but is refused as a latent site.
    """

    pytree_data_fields = ("model", "given")
    pytree_aux_fields = ("_given_shape", "_is_discrete")

    def __init__(
        self, model: rf.Model, *, validate_args: bool | None = None, given: Any = None
    ) -> None:
        if not isinstance(model, rf.Model):
            raise TypeError(f"model must be a jaxrfde Model; got {type(model).__name__}")
        self.model, self._is_discrete = model, model.is_discrete
        self.given, self._given_shape = check_given(model, given)
        super().__init__(self._given_shape, model.row_shape, validate_args=validate_args)

    @property
    def support(self) -> constraints.Constraint:
        bounds = lambda model: model.bounds
        for _ in self._steps:
            bounds = jax.vmap(bounds)
        shape = (*self._steps, *[1] * len(self._given_shape)) if self._steps else ()
        lo, hi = (end.reshape(shape + self.event_shape) for end in bounds(self.model))
        if self._is_discrete:
            return _for_rows(_Discrete(lo, hi), self.model)
        return _support(self.model, lo, hi)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        draw = lambda key, model, given: rf.sample(key, model, tuple(sample_shape), given=given)
        for _ in self._steps:
            draw = jax.vmap(draw, out_axes=len(sample_shape))
        keys = jax.random.split(key, self._steps) if self._steps else key
        return draw(keys, self.model, self.given)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        score = lambda model, given, x: rf.log_prob(model, x, given=given)
        if self._steps:
            shape = self._steps + self._given_shape + self.event_shape
            value = jnp.broadcast_to(value, jnp.broadcast_shapes(jnp.shape(value), shape))
        for k, size in enumerate(reversed(self._steps), len(self._given_shape) + 1):
            score = _over_steps(score, size, -k, len(self.event_shape))
        scores = score(self.model, self.given, value)
        if self._validate_args and not is_traced(scores) and np.isneginf(scores).any():
            self._validate_sample(value)
        return scores

    @property
    def _steps(self) -> tuple[int, ...]:
        """The axes that NumPyro's `scan` has put before those of every array here."""
        return self.model.batch_shape


@promote_batch_shape.register  # pyright: ignore[reportCallIssue, reportArgumentType]
def _after_scan(density: Density) -> Density:
    promoted = copy.copy(density)
    promoted._batch_shape = density._steps + density._given_shape
    return promoted


def _over_steps(score: Callable, size: int, axis: int, rank: int) -> Callable:
    """Pairs a stack of models with an axis of the scores. A stack of one serves the whole axis."""
    if size > 1:
        return jax.vmap(score, (0, 0, axis - rank), axis)
    return lambda model, given, x: score(*jax.tree.map(lambda a: a[0], (model, given)), x)


class _ByValue:
    def eq(self, other: object, static: bool = False) -> Any:
        """By value, as NumPyro's classes do. With `static`, traced arrays must be the same ones."""
        (ours, structure), (theirs, their_structure) = map(jax.tree.flatten, (self, other))
        if structure != their_structure:
            return False
        pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if a is not b]
        if not is_traced(pairs):
            return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
        return not static and jnp.stack([jnp.array_equal(*pair, True) for pair in pairs]).all()


class DestructorTransform(_ByValue, Transform):
    """Maps rows to the unit cube, as `forward` does. Its `inv` turns uniform rows into data."""

    def __init__(self, destructor: rf.Destructor) -> None:
        if not isinstance(destructor, rf.Destructor):
            kind = type(destructor).__name__
            raise TypeError(f"destructor must be a jaxrfde Destructor; got {kind}")
        self.destructor = destructor

    @property
    def domain(self) -> constraints.Constraint:
        return _support(self.destructor, *self.destructor.bounds)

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


def _support(model: rf.Model, lo: Array, hi: Array) -> constraints.Constraint:
    if is_traced(lo):
        return _for_rows(_Between(lo, hi), model)
    is_open = np.isinf([lo, hi])
    if is_open.all():
        return constraints.real_vector if model.row_shape else constraints.real
    return _for_rows((_Between if is_open.any() else constraints.interval)(lo, hi), model)


def _for_rows(each_cell: Any, model: rf.Model) -> constraints.Constraint:
    return constraints.independent(each_cell, 1) if model.row_shape else each_cell


class _Between(_ByValue, constraints.Constraint):
    """An interval with some infinite ends, for which NumPyro's own has no bijection."""

    def __init__(self, lo: Array, hi: Array) -> None:
        self.lo, self.hi = lo, hi

    @with_standard_promotion
    def __call__(self, x: Any) -> Array:
        return (x >= self.lo) & (x <= self.hi) & jnp.isfinite(x)

    def feasible_like(self, prototype: Any) -> Array:
        return _Squash(self)(jnp.zeros_like(prototype))

    def tree_flatten(self) -> tuple:
        return (self.lo, self.hi), (("lo", "hi"), {})


class _Discrete(_Between):
    """Only some points of the interval, or gaps, so no bijection leads there from the reals."""

    @with_standard_promotion
    def __call__(self, x: Any) -> Array:
        return super().__call__(x) | jnp.isnan(x)


def _refuse_latent(_: _Discrete) -> Transform:
    raise ValueError(
        "a Density with labels, counts or spikes can't be a latent site, since inference would "
        "move between their values; observe it, or fit only continuous columns, without kinds"
    )


class _Squash(_ByValue, Transform):
    """From the reals: a sigmoid, an exponential or the identity, as each column's ends need."""

    def __init__(self, between: _Between) -> None:
        self.between = between

    @property
    def codomain(self) -> constraints.Constraint:
        return self.between

    @with_standard_promotion
    def __call__(self, x: Any) -> Array:
        lo, hi = self._ends()
        step = jnp.exp(self._by_ends(0, x, x, 0))
        share = jnp.clip(jax.nn.sigmoid(x), jnp.finfo(step.dtype).tiny, below_one(step.dtype))
        inside = jnp.clip(lo + (hi - lo) * share, _next(lo, hi), _next(hi, lo))
        return self._by_ends(inside, lo + step, hi - step, x)

    @with_standard_promotion
    def _inverse(self, y: Any) -> Array:
        lo, hi = self._ends()
        # The log of an end that isn't there would give a NaN gradient, though it isn't selected.
        above = jnp.log(self._by_ends(y - lo, y - lo, 1, 1))
        below = jnp.log(self._by_ends(hi - y, 1, hi - y, 1))
        return self._by_ends(above - below, above, below, y)

    @with_standard_promotion
    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        lo, hi = self._ends()
        log_width = jnp.log(self._by_ends(hi - lo, 1, 1, 1))
        return self._by_ends(log_width + jax.nn.log_sigmoid(x) + jax.nn.log_sigmoid(-x), x, x, 0)

    def _ends(self) -> list[Array]:
        """With 0 for an infinite one."""
        return [jnp.where(jnp.isfinite(end), end, 0) for end in (self.between.lo, self.between.hi)]

    def _by_ends(self, both: Any, lower: Any, upper: Any, neither: Any) -> Array:
        """Chooses for each column, by which of its ends are finite."""
        has_lo, has_hi = jnp.isfinite(self.between.lo), jnp.isfinite(self.between.hi)
        return jnp.select([has_lo & has_hi, has_lo, has_hi], [both, lower, upper], neither)

    def tree_flatten(self) -> tuple:
        return (self.between,), (("between",), {})


def _next(end: Array, towards: Array) -> Array:
    return jnp.nextafter(*jax.lax.stop_gradient((end, towards)))


biject_to.register(_Between, _Squash)
biject_to.register(_Discrete, _refuse_latent)
