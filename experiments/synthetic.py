"""The papers' synthetic data, with their true densities."""

import numpy as np
from scipy import special, stats

_RADII, _NOISE = np.arange(1.0, 5.0), 0.1

# Each coordinate of the forest paper's three types, as a mixture.
_TYPES = {
    "I": [(0.7, stats.beta(2, 10)), (0.3, stats.uniform(0.6, 0.4))],
    "II": [(0.5, stats.laplace(0, 0.5)), (0.5, stats.uniform(2, 2))],
    "III": [(1.0, stats.expon(0, 0.5))],
}
_LAST_OF_TYPE_III = [(1.0, stats.uniform(0, 5))]


def circles(rng: np.random.Generator, n: int) -> np.ndarray:
    """Four concentric circles, each with a share of the rows in proportion to its radius."""
    radius = rng.choice(_RADII, n, p=_RADII / _RADII.sum()) + _NOISE * rng.normal(size=n)
    angle = rng.uniform(0, 2 * np.pi, n)
    return radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]


def circles_log_density(x: np.ndarray) -> np.ndarray:
    radius = np.hypot(*x.T)[:, None]
    rings = stats.norm.logpdf(radius, _RADII, _NOISE) - np.log(2 * np.pi * radius)
    return special.logsumexp(rings, axis=1, b=_RADII / _RADII.sum())


def independent_columns(
    rng: np.random.Generator, kind: str, n: int, d: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of Type I, II or III, and their true log density."""
    columns, log_density = [], np.zeros(n)
    for j in range(d):
        parts = _LAST_OF_TYPE_III if kind == "III" and j == d - 1 else _TYPES[kind]
        which = rng.choice(len(parts), n, p=[share for share, _ in parts])
        columns.append(np.choose(which, [law.rvs(n, random_state=rng) for _, law in parts]))
        log_density += np.log(sum(share * law.pdf(columns[-1]) for share, law in parts))
    return np.stack(columns, 1), log_density
