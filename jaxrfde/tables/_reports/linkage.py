"""Attacks by near matches: a row of the copy that fits one real row far better than any other does.

As in record linkage, two cells agree by more the fewer rows lie between them. So a few columns
that agree closely make a link, whatever has been done to the rest.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from jaxrfde.tables._reports.chance import Attack
from jaxrfde.tables._reports.records import FRAME, OTHER, Records, Sizes

_MARGINS = 0, 1, 2, 3, 4, 6, 8, 12, 16, 24  # in nats
_VAGUE = 0.25  # of the rows: cells with more between them count for little, either way
_COMPARED_CELLS = 5e8  # in all; a larger table is compared in blocks of like rows
_LEAST_BLOCK, _CACHED = 128, 2**16


def near_rows(records: Records, rng: Generator) -> list[Attack]:
    """One for each margin by which a link may beat the next best of both its rows."""
    places, widths = _ranks(records)
    is_real, (n, d) = records.sources != OTHER, records.x.shape
    margins, twins, ends = np.full(n, -np.inf), [], []
    size = max(_LEAST_BLOCK, int(_COMPARED_CELLS / (n * d)))
    for rows in _blocks(places, rng.permutation(n), size, rng):
        rows, real = rows[np.argsort(~is_real[rows], kind="stable")], int(is_real[rows].sum())
        if real < 3:
            continue
        partners, best, second = _links(places[:, rows], widths[:, rows], records.is_label, real)
        rivals = np.maximum(second[real:], best[partners[real:]])
        np.maximum.at(margins, rows[partners[real:]], best[real:] - rivals)
        mutual = np.flatnonzero(partners[partners[:real]] == np.arange(real))
        mutual = mutual[mutual < partners[mutual]]
        twins += [*best[mutual] - np.maximum(second[mutual], second[partners[mutual]])]
        ends += zip(rows[mutual], rows[partners[mutual]], strict=True)
    is_extreme, sizes = records.is_extreme, Sizes.of(records.sources)
    extremes = is_extreme[np.array(ends, int).reshape(-1, 2)].sum(1)
    real = records.sources[is_real] == FRAME, is_extreme[is_real], sizes

    def attack(least: int) -> Attack:
        are_twins = np.array(twins) > least
        counts = int(are_twins.sum()), 0, int(extremes[are_twins].sum())
        return Attack(margins[is_real] > least, *real, *counts)

    return list(map(attack, _MARGINS))


def _ranks(records: Records) -> tuple[np.ndarray, np.ndarray]:
    """`(d, n)`: the middle of the ranks that share each cell's value, and half their width."""
    places, widths = (np.empty(records.x.T.shape, np.float32) for _ in range(2))
    for j, values in enumerate(records.x.T):
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        places[j] = (np.cumsum(counts) - counts / 2)[codes] / len(values) + np.isnan(values)
        widths[j] = counts[codes] / 2 / len(values)
    return places, widths


def _blocks(
    places: np.ndarray, rows: np.ndarray, size: int, rng: Generator
) -> Iterator[np.ndarray]:
    """Cuts between the values of random columns. Which table a row is from plays no part."""
    if len(rows) <= size:
        yield rows
        return
    columns = (places[j, rows] for j in rng.permutation(len(places)))
    cuts = (values < values[rng.integers(len(rows))] for values in columns)
    is_low = next((cut for cut in cuts if 0.1 < cut.mean() < 0.9), None)
    if is_low is None:
        rows = rows[np.lexsort(places[:, rows])]
        is_low = np.arange(len(rows)) < len(rows) // 2
    yield from _blocks(places, rows[is_low], size, rng)
    yield from _blocks(places, rows[~is_low], size, rng)


def _links(
    places: np.ndarray, widths: np.ndarray, is_label: np.ndarray, real: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's best partner among the first `real`, the link's weight, and the next best's."""
    found, n = [], places.shape[1]
    for rows in np.array_split(np.arange(n), min(n, n * real // _CACHED + 1)):
        weights, each = np.zeros((len(rows), real), np.float32), np.arange(len(rows))
        for place, width, is_unordered in zip(places, widths, is_label, strict=True):
            between = abs(place[rows, None] - place[:real])
            if is_unordered:
                weights += (between == 0) * np.log(1 + _VAGUE / 2 / width[rows, None])
            else:
                between += width[rows, None]
                between += width[:real]
                weights += np.log(1 + _VAGUE / between)
        weights[each[rows < real], rows[rows < real]] = -np.inf
        partners = weights.argmax(1)
        best = weights[each, partners]
        weights[each, partners] = -np.inf
        found.append((partners, best, weights.max(1)))
    partners, best, second = map(np.hstack, zip(*found, strict=True))
    return partners, best, second
