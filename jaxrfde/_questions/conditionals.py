"""Marginals, conditionals and imputation: what a model says when some columns are hidden."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._chains import later
from jaxrfde._chains.model import Ensemble
from jaxrfde._conditional.head import ONLY_GAPS
from jaxrfde._core import checks
from jaxrfde._core.batches import by_rows, power_of_two, row_keys
from jaxrfde._core.centring import Rows
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.fitted import check_model
from jaxrfde._core.model import Model, log_prob
from jaxrfde._core.names import check_same_index, find_places, in_order
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.threads import on_cpu
from jaxrfde._forest.model import Forest
from jaxrfde._questions import resampling


@with_standard_promotion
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
    rows = forest._admit("x", x)
    return by_rows(Forest._log_marginal, forest, rows, _check_mask(forest, x, rows, observed))


@with_standard_promotion
def conditional_log_prob(forest: Forest, x: ArrayLike, observed: ArrayLike) -> Array:
    """The exact log density of each row's other columns, given its observed ones.

    It is NaN where the observed values have no density. See `marginal_log_prob`.
    """
    marginal = marginal_log_prob(forest, x, observed)
    return log_prob(forest, x) - marginal


@with_standard_promotion
def conditional_sample(
    key: Array, model: Model, x: ArrayLike, observed: ArrayLike, *, steps: int = 256
) -> Array:
    """`x`, with each row's hidden columns drawn given its observed ones.

    Exact for a forest, and approximate for other models. A row is NaN if one of its observed values
    is, or if they have no density. To a model with `kinds`, an observed NaN is a gap, and no
    hidden cell is drawn as one. For several draws of a row, repeat it. A data frame's columns
    come back in its own order, without any that the model lacks.

    Args:
        key: A random key.
        model: Any model.
        x: `(..., d)` rows. A hidden cell may hold anything, NaN included.
        observed: A boolean mask, `(d,)` or shaped like `x`; it may be traced.
        steps: How many times the approximation scores each row; static. Forests ignore it.
    """
    key, steps = checks.check_key(key), checks.static_int("steps", steps, 1)
    check_model("model", model, Model)
    if isinstance(model, Ensemble) and model._given is not None:
        raise ValueError("the model was fitted with given, so use sample(key, model, n, given=...)")
    model._check_given(None)
    rows = model._admit("x", x)
    mask = _check_mask(model, x, rows, observed)
    numpy = np if on_cpu(key, model, rows, mask) else jnp
    given = checks.real_array("x", in_order("x", x, model._names))
    with np.errstate(over="ignore"):
        given = given.astype(checks.working_dtype())
    if given.size == 0:
        return jnp.asarray(given)
    if isinstance(model, Ensemble):
        drawn = model._draw_hidden(key, x, mask, steps)
    else:
        pool_key, rows_key = jax.random.split(key)
        keys = row_keys(rows_key, power_of_two(len(mask), 512) if numpy is np else len(mask))
        keys = jax.tree.map(lambda a: numpy.asarray(a)[: len(mask)], keys)
        if isinstance(model, Forest):
            drawn = by_rows(Forest._draw_hidden, model, rows, keys, mask)
        else:
            sampler = resampling.make_sampler(pool_key, model._anonymous(), steps)
            drawn = by_rows(resampling.draw_hidden, sampler, rows, keys, mask)
    drawn = model._centring.restore(numpy.asarray(drawn)).reshape(given.shape)
    filled = numpy.where(mask.reshape(given.shape) & ~numpy.isnan(drawn), given, drawn)
    places = find_places("x", x, model._names)
    return jax.device_put(filled if places is None else filled[..., np.argsort(places)])


@with_standard_promotion
def impute(key: Array, model: Ensemble, x: ArrayLike, *, draw: bool = False) -> np.ndarray:
    """`x` in float64, with each NaN filled as `tables.impute` fills a frame's. It can't be traced.

    Args:
        key: A random key, which only `draw` uses.
        model: From `fit`, with `kinds` and without `given`.
        x: `(..., d)` rows. A column that had no values in training stays as it is.
        draw: Whether to draw each row's gaps jointly at random. Otherwise each takes its median,
            or its likeliest code.
    """
    key = checks.check_key(key)
    check_model("model", model, Ensemble)
    model._check_given(None)
    if checks.is_traced(key, model, x):
        raise TypeError("impute can't be traced; under jit or vmap, use conditional_sample")
    chains, centring = model._chains, model._centring
    if not chains.has_gaps:
        raise ValueError("the model knows no gaps; fit it with kinds, or use conditional_sample")
    rows = np.array(centring.check_shape("x", in_order("x", x, model._names)), float)
    cells, offsets = rows.reshape(-1, centring.d), np.asarray(centring.offset, float).sum(0)
    is_wanted = np.isnan(cells) & [head.prior[0] < ONLY_GAPS for head in chains.heads]
    centred = centring.centre_on_host(Rows(cells, None, False))
    guesses = later.fill(chains, centred, is_wanted, key if draw else None) + offsets
    filled, places = np.where(is_wanted, guesses, cells), find_places("x", x, model._names)
    return (filled if places is None else filled[:, np.argsort(places)]).reshape(rows.shape)


def _check_mask(model: Model, x: Any, rows: Rows, observed: Any) -> AnyArray:
    """A mask without names has its columns in the order of those of `x`."""
    check_same_index("x", x, "observed", observed)
    mask = checks.real_array("observed", in_order("observed", observed, model._names))
    places = find_places("x", x, model._names)
    is_matched = find_places("observed", observed, model._names) is not None
    if places is not None and not is_matched and mask.shape[-1:] == np.shape(x)[-1:]:
        mask = mask[..., np.array(places)]
    if mask.dtype != bool:
        raise TypeError(f"observed must be a boolean mask; got dtype {mask.dtype}")
    shapes = model._centring.row_shape, rows.values.shape
    if mask.shape not in shapes:
        raise ValueError(f"observed must have shape {shapes[0]} or {shapes[1]}; got {mask.shape}")
    numpy = jnp if isinstance(mask, Array) and not on_cpu(mask) else np
    return numpy.broadcast_to(mask, rows.values.shape).reshape(-1, model._centring.d)
