"""Divides rows among Gaussians, in NumPy: k-means proposes too many, and then they are merged."""

import functools
import itertools

import numpy as np

from jaxrfde._data.gate import Gate

_ROWS_A_COLUMN = 3  # that a cluster needs, at the least
_TRIES, _ROUNDS = 8, 4
_RIDGE = 1e-6


def find_clusters(z: np.ndarray, gate: Gate, most: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's cluster, for standardised `(d, n)` values. Each has enough holders."""
    is_used, members = gate.people > 0, np.zeros(z.shape[1], int)
    if (count := min(most, is_used.sum() // (_ROWS_A_COLUMN * len(z) + 10))) < 2:
        return members
    z, gate = z[:, is_used], gate.at(is_used)
    found = _merged(z, _k_means(z, count, rng))
    for _ in range(_ROUNDS):
        found = _reassigned(z, found, gate)
    found = _merged(z, found)
    members[is_used] = found * gate.admits(found, found.max() + 1).all()
    return members


def _k_means(z: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each seed is the best of a few rows, drawn by their distance from the seeds so far."""
    norms = (z**2).sum(0)
    distances = lambda centres: ((centres**2).sum(1)[:, None] - 2 * centres @ z + norms).clip(1e-12)
    seeds = [distances(z.T[rng.integers(len(norms), size=1)])[0]]
    for _ in range(count - 1):
        nearest = np.min(seeds, 0)
        tried = distances(z.T[rng.choice(len(norms), _TRIES, p=nearest / nearest.sum())])
        seeds.append(tried[np.minimum(tried, nearest).sum(1).argmin()])
    members = np.argmin(seeds, 0)
    for _ in range(_ROUNDS):
        is_in = members == np.unique(members)[:, None]
        members = distances(is_in @ z.T / is_in.sum(1, keepdims=True)).argmin(0)
    return members


def _merged(z: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Two at a time, while that lowers the expected loss on new rows (the corrected AIC)."""
    d, with_one = len(z), np.vstack([np.ones(z.shape[1]), z])
    moments = {c: (part := with_one[:, members == c]) @ part.T for c in np.unique(members).tolist()}

    @functools.cache
    def loss(cluster: tuple[int, ...]) -> float:
        total = np.sum([moments[c] for c in cluster], 0)
        n, log_volume = total[0, 0], np.linalg.slogdet(total / total[0, 0] + _RIDGE * np.eye(d + 1))
        return n * (log_volume[1] / 2 - np.log(n) + d * (d + 3) / 2 / max(n - d - 2, 1e-3))

    clusters = [(c,) for c in moments]
    change = lambda pair: loss(pair[0] + pair[1]) - loss(pair[0]) - loss(pair[1])
    while len(clusters) > 1:
        if change(pair := min(itertools.combinations(clusters, 2), key=change)) > 0:
            break
        clusters = [cluster for cluster in clusters if cluster not in pair] + [pair[0] + pair[1]]
    return np.argmax([np.isin(members, cluster) for cluster in clusters], 0)


def _reassigned(z: np.ndarray, members: np.ndarray, gate: Gate) -> np.ndarray:
    """To the likeliest of the clusters that are large enough. A row has no say in its own."""
    sizes, d = np.bincount(members), len(z)
    kept = np.flatnonzero(gate.admits(members, len(sizes)) & (sizes >= _ROWS_A_COLUMN * d))
    if len(kept) < 2:
        return 0 * members

    def log_density(c: int) -> np.ndarray:
        centred = z - z[:, is_in := members == c].mean(1, keepdims=True)
        covariance = centred[:, is_in] @ centred[:, is_in].T / sizes[c] + _RIDGE * np.eye(d)
        whiten = np.linalg.inv(np.linalg.cholesky(covariance))
        distances = ((whiten @ centred) ** 2).sum(0)
        distances /= np.maximum(1 - is_in * distances / sizes[c], 1e-3)
        return np.log(sizes[c]) + np.log(np.diag(whiten)).sum() - distances / 2

    return np.argmax(list(map(log_density, kept.tolist())), 0)
