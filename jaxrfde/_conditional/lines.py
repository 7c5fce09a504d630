"""A number's regression on all its parents that are numbers, in their own units.

The other inputs are few and bent, which blurs a tight linear relation. On a wide table there is a
line for each cluster of rows, and the parents say which cluster a row is in.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxrfde._conditional.inputs import FEATURES, VALUE
from jaxrfde._conditional.scales import Curve
from jaxrfde._core.arrays import clamp, numpy_of, product
from jaxrfde._core.pytree import pytree, saved_as

_RIDGES = 1e-8, 1e-2  # on standardised columns
_LEAST_GAIN, _LUCK = 0.02, 6.0  # nats a row and nats in all, that lines must add to a regression
_FARTHEST, _FREE = 1e30, 1e-3


@saved_as("lines", "limits centres slopes curve")
@pytree
class Lines:
    limits: Array  # (2, d), to which each column is clamped
    centres: Array  # (d,), for which a gap stands
    slopes: Array  # (2, clusters, 1 + d): of each line, and of its log odds; the intercept first
    curve: Curve  # the number's own; all zeros if it has no use for lines

    def score(self, features: Any) -> Any:
        """Where the prediction lies on the number's smooth scale."""
        numpy, values = numpy_of(features), features[VALUE::FEATURES]
        d, multiply = len(values), np.matmul if numpy is np else product
        z = clamp(values, *self.limits[:, :d, None]) - self.centres[:d, None]
        slopes = self.slopes[: 1 + (self.slopes.shape[1] > 1)].reshape(-1, self.slopes.shape[2])
        found = multiply(slopes[:, 1 : 1 + d], numpy.where(numpy.isnan(values), 0, z))
        found = clamp(found + slopes[:, :1], -_FARTHEST, _FARTHEST)
        value = found[0] if len(found) == 1 else _blend(*numpy.split(found, 2))
        return clamp(self.curve.score(value), -10, 10)


def among(inputs: Any, score: Any) -> Any:
    """The second of a network's inputs is silent, and makes room for the lines' score."""
    return inputs + np.eye(len(inputs), 1, -1, inputs.dtype) * score


def no_lines(clusters: int, d: int, dtype: Any) -> Lines:
    zeros: Any = lambda *shape: np.zeros(shape, dtype)
    return Lines(zeros(2, d), zeros(d), zeros(2, clusters, 1 + d), Curve(*zeros(4)))


class Standardised(NamedTuple):
    """Some rows of a table's numbers, in the order of one chain."""

    columns: np.ndarray
    limits: np.ndarray
    centres: np.ndarray
    units: np.ndarray
    z: np.ndarray  # (columns, n); 0 for a gap
    shares: np.ndarray  # of the rows; they sum to 1


class Proposal(NamedTuple):
    """For each of those columns, given the ones before it."""

    slopes: np.ndarray  # (columns, 2, clusters, 1 + columns)
    misses: np.ndarray  # (columns, n), each of the lines that were fitted without its row


def standardise(
    columns: np.ndarray, limits: np.ndarray, features: np.ndarray, weights: np.ndarray
) -> Standardised:
    """Rows with gaps would loosen the lines, so they have no weight unless they are most."""
    values = features[VALUE::FEATURES][columns].astype(float).clip(*limits[:, columns, None])
    is_known, shares = ~np.isnan(values), weights / weights.sum(dtype=float)
    if (whole := shares @ is_known.all(0)) > 0.5:
        shares = shares * is_known.all(0) / whole
    centres = np.nan_to_num(values) @ shares / (is_known @ shares).clip(1e-30)
    centres = centres.astype(limits.dtype)
    z = np.nan_to_num(values - centres[:, None])
    units = np.sqrt(z**2 @ shares)
    units = np.where(units > 0, units, 1)
    return Standardised(columns, limits[:, columns], centres, units, z / units[:, None], shares)


def propose(rows: Standardised, members: np.ndarray, clusters: int) -> Proposal:
    """Each column takes the ridge that misses least, with one line or with one for each cluster.

    `members` gives each row's cluster, of at most so many.
    """
    partitions = [0 * members, members][: 1 + members.any()]
    tried = [_fit(rows, each, ridge, clusters) for each in partitions for ridge in _RIDGES]
    best = np.argmin([abs(found.misses) @ rows.shares for found in tried], 0)
    return Proposal(*(np.stack(a)[best, np.arange(len(best))] for a in zip(*tried, strict=True)))


def lines_of(
    rows: Standardised, found: Proposal, j: int, curve: Curve, d: int
) -> tuple[Lines, Any]:
    """Column j's in a table of d; and each row's score under the lines that left it out."""
    k, dtype = rows.columns.tolist().index(j), rows.limits.dtype
    lines: Any = no_lines(found.slopes.shape[2], d, dtype)
    slopes, parents = found.slopes[k] / np.append(1, rows.units), rows.columns[:k]
    slopes[0] *= rows.units[k]
    slopes[0, :, 0] += rows.centres[k]
    lines.slopes[..., np.append(0, 1 + parents)] = slopes[..., : 1 + k]
    lines.limits[:, parents], lines.centres[parents] = rows.limits[:, :k], rows.centres[:k]
    left_out: Any = (rows.z[k] - found.misses[k]) * rows.units[k] + rows.centres[k]
    scores = curve.score(left_out.astype(dtype)).clip(-10, 10)
    return dataclasses.replace(lines, curve=curve), scores


def are_worth_reading(misses: np.ndarray, of_lines: np.ndarray, weights: np.ndarray) -> bool:
    """Whether a regression that `misses` so would gain by moving towards the lines."""
    shares = weights / max(weights.sum(dtype=float), 1e-30)
    change = misses.astype(float) - of_lines
    variance, rows = misses**2 @ shares + 1e-8, 1 / max(shares @ shares, 1e-30)
    explained = max(misses * change @ shares, 0) ** 2 / (change**2 @ shares + 1e-30)
    return bool(1 - explained / variance < np.exp(-2 * (_LEAST_GAIN + _LUCK / rows)))


def _fit(rows: Standardised, members: np.ndarray, ridge: float, clusters: int) -> Proposal:
    """One Cholesky factor of a cluster's covariance holds every column's line. The log odds are
    those of Gaussians that share the clusters' mean covariance.
    """
    z, (d, n), count = rows.z, rows.z.shape, members.max() + 1
    slopes, (misses, logits) = np.zeros((d, 2, clusters, 1 + d)), np.zeros((2, count, d, n))
    means, sizes, pooled = np.zeros((count, d)), np.bincount(members, rows.shares), 0
    for c in range(count):
        shares = rows.shares[is_in := members == c] / sizes[c]
        means[c] = z[:, is_in] @ shares
        centred = z - means[c, :, None]
        covariance = (centred[:, is_in] * shares) @ centred[:, is_in].T + ridge * np.eye(d)
        whiten, pooled = _whitening(covariance), pooled + sizes[c] * covariance
        white, spreads = whiten @ centred, 1 / np.diag(whiten)[:, None]
        leverage = shares * (1 + _sums_before(white[:, is_in] ** 2))
        misses[c] = white * spreads
        # A line that can meet a row whatever its value says nothing of that row.
        left_out = misses[c][:, is_in] / np.maximum(1 - leverage, _FREE)
        misses[c][:, is_in] = np.where(1 - leverage > _FREE, left_out, centred[:, is_in])
        slopes[:, 0, c] = np.c_[(whiten * spreads) @ means[c], np.tril(-whiten * spreads, -1)]
    whiten = _whitening(pooled)
    for c, mean in enumerate(means @ whiten.T):
        gates = _sums_before(np.c_[-(mean**2) / 2, mean[:, None] * whiten])
        gates[:, 0] += np.log(sizes[c])
        slopes[:, 1, c], logits[c] = gates, count > 1 and gates[:, 1:] @ z + gates[:, :1]
    slopes[:, 1, count:, 0] = -_FARTHEST
    return Proposal(slopes, _blend(misses, logits))


def _blend(values: Any, logits: Any) -> Any:
    odds = numpy_of(values).exp(logits - logits.max(0))
    return (odds * values).sum(0) / odds.sum(0)


def _whitening(covariance: Any) -> np.ndarray:
    return np.linalg.inv(np.linalg.cholesky(covariance))


def _sums_before(terms: np.ndarray) -> np.ndarray:
    return np.vstack([0 * terms[:1], terms[:-1].cumsum(0)])
