"""Quantiles, the CDF and the mean of a model of one column, perhaps given others."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._chains.model import Ensemble
from jaxrfde._chains.scoring import MEAN_LEVELS, MEAN_WEIGHTS
from jaxrfde._core import checks
from jaxrfde._core.batches import by_rows
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.fitted import check_model
from jaxrfde._core.model import Model
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._destructor.layers.normal import invert_cdf


@with_standard_promotion
def quantile(model: Model, q: ArrayLike, *, given: ArrayLike | None = None) -> Array:
    """The least values at which the CDF reaches the levels `q`: `(..., k)` to `(..., len(q))`.

    They never cross, and they are values that the column could hold. Gaps don't count.
    """
    _check(model, given)
    q = checks.real_array("q", q)
    if q.ndim > 1 or q.size == 0:
        raise ValueError(f"q must be a level, or a list of them; got shape {q.shape}")
    numpy = jnp if checks.is_traced(q) else np
    levels = numpy.asarray(q, model._centring.offset.dtype).ravel()
    is_level = (levels >= 0) & (levels <= 1)
    if numpy is np and not is_level.all():
        raise ValueError(f"q must lie between 0 and 1; got {levels[~is_level][0]}")
    values = _quantiles(model, numpy.where(is_level, levels, 0.5), given)
    values = values if numpy is np else jnp.where(is_level, values, jnp.nan)
    return _restore(model, values.reshape(values.shape[:-1] + q.shape))


@with_standard_promotion
def cdf(model: Model, x: ArrayLike, *, given: ArrayLike | None = None) -> Array:
    """The probability of a value at most `x`, among those that aren't gaps.

    `x` has the shape that `log_prob` takes, and broadcasts with `given`.
    """
    _check(model, given)
    if isinstance(model, Ensemble):
        return jax.device_put(model._cdf(x, given))
    return by_rows(_cdf, model, model._admit("x", x))


@with_standard_promotion
def mean(model: Model, *, given: ArrayLike | None = None) -> Array:
    """Of the values that aren't gaps: `(..., k)` to `(...)`. It integrates 128 quantiles."""
    _check(model, given)
    levels, weights = (a.astype(model._centring.offset.dtype) for a in (MEAN_LEVELS, MEAN_WEIGHTS))
    return _restore(model, (_quantiles(model, levels, given) * weights).sum(-1))


def _check(model: Model, given: ArrayLike | None) -> None:
    check_model("model", model, Model)
    if model._centring.d != 1:
        advice = "fit one column, with the others as given"
        raise ValueError(f"the model has {model._centring.d} columns; {advice}")
    model._check_given(given)


def _restore(model: Model, values: AnyArray) -> Array:
    return jax.device_put(model._centring.restore(values[..., None])[..., 0])


def _quantiles(model: Model, levels: AnyArray, given: ArrayLike | None) -> AnyArray:
    if isinstance(model, Ensemble):
        return model._quantiles(levels, given)
    return _invert(model._anonymous(), levels)


@jax.jit
def _cdf(model: Model, x: Array) -> Array:
    lo, hi = (jnp.ravel(end)[0] for end in model._bounds)
    inner = model._mass_below(jnp.clip(jnp.nan_to_num(x), lo, hi))
    # An invalid model scores every row as NaN, so any one row shows it.
    nan_if_invalid = model._log_prob(jnp.clip(jnp.zeros_like(x[:1]), lo, hi)).clip(0, 0)
    mass = jnp.where(x[:, 0] < lo, 0, jnp.where(x[:, 0] >= hi, 1, inner))
    return jnp.where(jnp.isnan(x[:, 0] + nan_if_invalid), jnp.nan, mass)


@jax.jit
def _invert(model: Model, levels: Array) -> Array:
    lo, hi = (jnp.nan_to_num(jnp.ravel(end)[0].astype(levels.dtype)) for end in model._bounds)
    values = invert_cdf(lambda x: model._mass_below(x[:, None]), levels, lo, hi)
    return values + 0 * _cdf(model, jnp.zeros((1, 1), levels.dtype))  # NaN for an invalid model
