"""Marginals, conditionals and imputation: what a model says when some columns are hidden."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.batches import by_rows
from jaxrfde._core.centring import Rows
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.model import Model, check_model, log_prob
from jaxrfde._core.shards import on_any_mesh
from jaxrfde._core.threads import on_cpu
from jaxrfde._forest.model import Forest
from jaxrfde._questions import resampling


def marginal_log_prob(forest: Forest, x: ArrayLike, observed: ArrayLike) -> Array:
    """The exact log density of each row's observed columns: `(..., d)` to `(...)`.

    Args:
        forest: A fitted forest; no other model has exact marginals.
        x: Rows. A hidden cell may hold anything, NaN included.
        observed: A boolean mask, `(d,)` or shaped like `x`; it may be traced.
    """
    if isinstance(forest, Model) and not isinstance(forest, Forest):
        raise TypeError(
            f"only forests, from fit_forest, have exact marginals; got {type(forest).__name__}. "
            "conditional_sample works for every model"
        )
    check_model("forest", forest, Forest)
    rows = forest._centring.admit("x", x)
    return by_rows(_marginal_log_prob, forest, rows, _check_mask(forest, rows, observed))


def conditional_log_prob(forest: Forest, x: ArrayLike, observed: ArrayLike) -> Array:
    """The exact log density of each row's other columns, given its observed ones.

    It is NaN where the observed values have no density. See `marginal_log_prob`.
    """
    marginal = marginal_log_prob(forest, x, observed)
    return log_prob(forest, x) - marginal


def conditional_sample(
    key: Array, model: Model, x: ArrayLike, observed: ArrayLike, *, steps: int = 256
) -> Array:
    """`x`, with each row's hidden columns drawn given its observed ones.

    Exact for a forest, and approximate for other models. A row is NaN if one of its observed values
    is, or if they have no density. For several draws of a row, repeat it.

    Args:
        key: A random key.
        model: Any model.
        x: `(..., d)` rows. A hidden cell may hold anything, NaN included.
        observed: A boolean mask, `(d,)` or shaped like `x`; it may be traced.
        steps: How many times the approximation scores each row; static. Forests ignore it.
    """
    key, steps = checks.check_key(key), checks.static_int("steps", steps, 1)
    check_model("model", model)
    rows = model._centring.admit("x", x)
    mask = _check_mask(model, rows, observed)
    with np.errstate(over="ignore"):
        given = model._centring.check_shape("x", x).astype(checks.working_dtype())
    return _conditional_sample(key, model, rows, given, mask, steps)


def _check_mask(model: Model, rows: Rows, observed: Any) -> AnyArray:
    mask = checks.real_array("observed", observed)
    if mask.dtype != bool:
        raise TypeError(f"observed must be a boolean mask; got dtype {mask.dtype}")
    shapes = model._centring.row_shape, rows.values.shape
    if mask.shape not in shapes:
        raise ValueError(f"observed must have shape {shapes[0]} or {shapes[1]}; got {mask.shape}")
    numpy = jnp if isinstance(mask, Array) and not on_cpu(mask) else np
    return numpy.broadcast_to(mask, rows.values.shape).reshape(-1, model._centring.d)


@jax.jit
def _marginal_log_prob(forest: Forest, x: Array, observed: Array) -> Array:
    return forest._log_marginal(jnp.where(observed, x, 0), observed)


@functools.partial(jax.jit, static_argnames="steps")
@on_any_mesh
def _conditional_sample(
    key: Array, model: Model, rows: Rows, given: Array, observed: Array, steps: int
) -> Array:
    if given.size == 0:
        return given
    x, mask = jnp.where(observed, model._centring.centre(rows), 0), observed
    if isinstance(model, Forest):
        drawn = model._draw_hidden(key, x, mask)
    else:
        drawn = resampling.draw_hidden(key, model, x, mask, steps)
    drawn = model._centring.restore(drawn).reshape(given.shape)
    return jnp.where(observed.reshape(given.shape) & ~jnp.isnan(drawn), given, drawn)
