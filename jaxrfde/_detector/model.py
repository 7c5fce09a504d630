"""The detector: how lonely a row is in random trees, and how rarely a training row is as lonely."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.arrays import count_below, unfused
from jaxrfde._core.batches import by_rows
from jaxrfde._core.blocks import map_rows, map_stack, mean_trees
from jaxrfde._core.centring import Centring
from jaxrfde._core.fitted import Fitted, check_model
from jaxrfde._core.names import names_of
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._core.shards import on_any_mesh
from jaxrfde._data.prepare import survey
from jaxrfde._data.repeats import fingerprints
from jaxrfde._data.training import TrainingRows, check_training
from jaxrfde._detector.features import Features, fit_features
from jaxrfde._detector.trees import CountingTree, fit_tree, random_cuts

_MOST_ROWS = 2**14
_MOST_COLUMNS = 2**12  # the whitening is a d × d matrix
_ROUNDING = 1e-5  # scores closer than this are tied


@saved_as("detector", "centring features trees fingerprints scores pvalues", own="_left_out")
@pytree
class Detector(Fitted):
    """An anomaly detector, made by `fit_detector`."""

    _centring: Centring
    _features: Features
    _trees: CountingTree  # stacked
    _fingerprints: Array  # of the training rows, sorted
    _left_out: Array  # the weight that each of those takes from its own cells
    _scores: Array  # of the training rows, each without itself, sorted
    _pvalues: Array  # entry k is the p-value of a score that exceeds exactly k of those

    def _facts(self) -> dict[str, Any]:
        return {"n_trees": self._trees.codes.shape[-2]}


@with_standard_promotion
def fit_detector(
    key: Array, x: ArrayLike, *, n_trees: int = 100, weights: ArrayLike | None = None
) -> Detector:
    """An anomaly detector for rows like `x`, which may itself hold anomalies.

    Args:
        key: A random key.
        x: `(n, d)` rows, or `(n,)` scalars. Of more than 16,384 rows, that many are used.
        n_trees: Static.
        weights: `(n,)` frequencies; weight 0 drops a row. In fine data only their ratios matter.
    """
    key, n_trees = checks.check_key(key), checks.static_int("n_trees", n_trees, 1)
    data = check_training(x, weights, None, None)
    if data.centring.d > _MOST_COLUMNS:
        raise ValueError(f"x may have at most {_MOST_COLUMNS} columns; got {data.centring.d}")
    return _fit(key, data, n_trees)._named(names_of(x))


@with_standard_promotion
def anomaly_score(detector: Detector, x: ArrayLike) -> Array:
    """`(..., d)` to `(...)`; higher is stranger. A training row is scored without itself.

    A row with a NaN gives NaN.
    """
    check_model("detector", detector, Detector)
    return by_rows(_anomaly_score, detector, detector._admit("x", x))


@with_standard_promotion
def anomaly_pvalue(detector: Detector, x: ArrayLike) -> Array:
    """The share of training rows that are at least as strange, counting the row itself as one.

    It is about uniform on new rows like the training rows, so p < 0.01 flags about 1% of them.
    """
    check_model("detector", detector, Detector)
    return by_rows(_anomaly_pvalue, detector, detector._admit("x", x))


@functools.partial(jax.jit, static_argnames="n_trees")
@on_any_mesh
def _fit(key: Array, data: TrainingRows, n_trees: int) -> Detector:
    found = survey(data, _MOST_ROWS)
    x, weights, left_out = found.x, found.repeats.weights, found.repeats.unit_weights
    features, odds = fit_features(x, weights)
    places = features.place(x)[0]

    draw = lambda t: random_cuts(jax.random.fold_in(key, t), t % 2, odds)
    cuts = jax.vmap(draw)(jnp.arange(n_trees, dtype=jnp.int32))
    trees, crowding = map_stack(lambda c: fit_tree(c, places, weights, left_out), cuts, 64 * len(x))
    scores, weights = jax.lax.sort((-crowding.mean(0), weights), num_keys=1)
    as_strange = jnp.pad(jax.lax.cumsum(weights, reverse=True), (0, 1))
    pvalues = jnp.where(data.is_valid(), (1 + as_strange) / (1 + as_strange[0]), jnp.nan)
    prints, negated = jax.lax.sort((_fingerprints(x), -left_out), num_keys=2)  # heaviest first
    return Detector(data.centring, features, trees, prints, -negated, scores, pvalues)


@jax.jit
def _anomaly_score(detector: Detector, x: Array) -> Array:
    def block(x: Array) -> Array:
        left_out = _left_out(detector, x)
        places, outside = detector._features.place(jnp.nan_to_num(x))
        one_tree = lambda tree: tree.crowding(unfused(tree.cuts.codes(places)), left_out)
        n_trees = jnp.int32(len(detector._trees.codes))
        crowding = mean_trees(one_tree, detector._trees, n_trees, 64 * len(x))
        # No tree cuts outside the training rows' box, so there distance takes over.
        score = jnp.log1p(outside) - crowding / (1 + 4 * outside)
        score = jnp.where(jnp.isinf(x).any(1), jnp.inf, score)
        return jnp.where(jnp.isnan(x).any(1) | jnp.isnan(detector._pvalues[0]), jnp.nan, score)

    return map_rows(block, x, detector._block)


@jax.jit
def _anomaly_pvalue(detector: Detector, x: Array) -> Array:
    scores, one_row = _anomaly_score(detector, x), detector._pvalues[-1]
    pvalues = detector._pvalues[count_below(detector._scores, scores - _ROUNDING)]
    # The table counts a row once as a new one, so a training row takes out its own weight.
    share = _left_out(detector, x) * one_row
    pvalues = jnp.maximum(pvalues - share, one_row) / jnp.maximum(1 - share, one_row)
    return jnp.where(jnp.isnan(scores), jnp.nan, pvalues)


def _left_out(detector: Detector, x: Array) -> Array:
    """The weight that a row takes from its cells: 0 unless it is recognised as a training row."""
    prints = _fingerprints(x)
    i = jnp.minimum(count_below(detector._fingerprints, prints), len(detector._left_out) - 1)
    return jnp.where(detector._fingerprints[i] == prints, detector._left_out[i], 0)


def _fingerprints(x: Array) -> Array:
    """The same in either precision, since a detector may be loaded in the other."""
    return fingerprints(x.astype(jnp.float32))
