"""The very floats that a column has for its values, which a file's history may have shifted.

2.52 becomes 2.5199999809265137 as a float32. Text may then lose digits, and so may its reader.
"""

import functools

import numpy as np

from jaxrfde._data.gate import Gate, coded

_HISTORIES = (17, 0), (17, 1), (17, 2), (16, 0), (16, 1), (15, 0), (15, 1)
_SAMPLE_ROWS, _MOST_SPELLINGS = 4096, 2048
_READ_DIGITS = 17  # that pandas takes of a number's text, with any zeros that lead it
_NOISE = 1e-12  # by which two floats for one value may differ


def single_history(x: np.ndarray) -> tuple[int, int]:
    """The arguments of `as_single` that give most of these floats, or zeros if they never were."""
    some = np.unique(x[~np.isnan(x)][:_SAMPLE_ROWS])
    # A short number, such as 0.25, is a float32 by chance.
    if not ((some % 2.0**-10).any() and np.allclose(some.astype(np.float32), some, _NOISE, 0)):
        return 0, 0
    some = some[:: len(some) // 256 + 1]
    return max(_HISTORIES, key=lambda history: (as_single(some, *history) == some).sum())


def as_single(x: np.ndarray, digits: int, readings: int) -> np.ndarray:
    """Rounded to float32, written with so many digits, and read so many times by pandas."""
    if (digits, readings) == (17, 0):
        return x.astype(np.float32).astype(float)
    values, places = np.unique(x.astype(np.float32), return_inverse=True)
    values = [float(f"{value:.{digits}g}") for value in values.tolist()]
    for _ in range(readings):
        values = list(map(_as_pandas_reads, values))
    return np.array(values, float)[places]


def find_spellings(x: np.ndarray, made: np.ndarray, gate: Gate) -> list[float]:
    """The floats that most rows have in place of those `made` for them, if enough hold each."""
    if not (abs(x - made) > 0).any():
        return []
    values, codes = coded(np.where(np.isclose(x, made, _NOISE, 0), x, np.nan))
    usual = np.zeros(len(values))
    usual[codes[codes >= 0]] = made[codes >= 0]
    order = np.argsort(-gate.count(codes, len(values)), kind="stable")
    order = order[np.sort(np.unique(usual[order], return_index=True)[1])]
    is_kept = gate.admits(codes, len(values)) & (values != usual)
    return np.sort(values[order[is_kept[order]][:_MOST_SPELLINGS]]).tolist()


def respelled(x: np.ndarray, spellings: list[float]) -> np.ndarray:
    """Each number as it is, or as the spelling that it all but equals."""
    if not spellings:
        return x
    floats = np.array(spellings)
    nearest = floats[((floats[1:] + floats[:-1]) / 2).searchsorted(x)]
    return np.where(np.isclose(x, nearest, _NOISE, 0), nearest, x)


def _as_pandas_reads(value: float) -> float:
    """`read_csv` gathers the digits in a float, which rounds them, and then moves the point."""
    if not np.isfinite(value):
        return value
    mantissa, _, exponent = repr(abs(value)).partition("e")
    digits = mantissa.replace(".", "")[:_READ_DIGITS]
    number = functools.reduce(lambda total, digit: 10 * total + int(digit), digits, 0.0)
    power = int(exponent or 0) + len(mantissa.partition(".")[0]) - len(digits)
    number = number * float(f"1e{power}") if power > 0 else number / float(f"1e{-power}")
    return number if value > 0 else 0 - number
