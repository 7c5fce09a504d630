"""Finds a series' seasons: how many rows back a number echoes, beyond what the last two say."""

import numpy as np

from jaxrfde._rules.table import MARGIN

_MOST_SEASONS, _TRIED = 3, 12  # in all; and lags that are tried for each
_LEAST_CYCLES = 3
_RECENT = [1, 2]


def find_seasons(x: np.ndarray) -> list[int]:
    """`x` has a row for each of the series' rows. A lag must pay for all that could be tried."""
    n, lags = len(x), list(_RECENT)
    columns = [_standard(column) for column in x.T if len(np.unique(column[column == column])) > 1]
    while columns and len(lags) < len(_RECENT) + _MOST_SEASONS:
        left = [_residuals(z, lags) for z in columns]
        echoes = sum(map(_echoes, columns, left), np.zeros(n))[: n // _LEAST_CYCLES + 1]
        tried = [int(lag) for lag in np.argsort(-echoes) if lag and lag not in lags][:_TRIED]
        gains = {
            lag: max(
                _gain(r, _residuals(z, [*lags, lag])) for z, r in zip(columns, left, strict=True)
            )
            for lag in tried
        }
        if max(gains.values(), default=0) < MARGIN + np.log(n * len(columns)):
            break
        lags.append(max(gains, key=gains.__getitem__))
    return sorted(lags[len(_RECENT) :])


def _standard(x: np.ndarray) -> np.ndarray:
    """Ranks about 0, so that a few wild values decide nothing. A gap is 0."""
    known = np.sort(x[x == x])
    ranks = (known.searchsorted(x) + known.searchsorted(x, "right")) / len(known) - 1
    return np.where(x == x, ranks, 0)


def _residuals(z: np.ndarray, lags: list[int]) -> np.ndarray:
    earlier = np.stack([np.pad(z, (lag, 0))[: len(z)] for lag in lags], 1)
    return z - earlier @ np.linalg.lstsq(earlier, z)[0]


def _echoes(z: np.ndarray, left: np.ndarray) -> np.ndarray:
    """For each lag, the squared correlation of what is left with the value so long before."""
    a, b = (np.fft.rfft(each, 2 * len(z)) for each in (left, z))
    return np.fft.irfft(a * b.conj())[: len(z)] ** 2 / ((left @ left) * (z @ z) + 1e-300)


def _gain(before: np.ndarray, after: np.ndarray) -> float:
    """In nats."""
    return len(before) / 2 * float(np.log((before @ before + 1e-9) / (after @ after + 1e-9)))
