"""Spends the first part of the budget: on the number of rows, and on what each column can hold."""

import json
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from jaxrfde.tables._bounds import Bounds
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._private import declared
from jaxrfde.tables._private.curator import DATE, LABEL, NUMBER, Curator
from jaxrfde.tables._private.labels import Count, label_pieces
from jaxrfde.tables._private.noise import Noise, cost, deviation_for
from jaxrfde.tables._private.pieces import Asker, Pieces, find_step, range_pieces

THRESHOLDS = 2  # queries that have one, for each column at most
# Shares of the whole budget.
_ROWS, _HISTORIES = 0.01, 0.05
_LEAST, _MOST = 0.12, 0.5  # that the columns are expected to take
_CEILING = 0.8  # that they may, after any closer looks
_MORE_LABELS = 0.2
_WANTED = 250  # rows of the table, for each deviation of the noise
_LENGTHS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
_HEAVY = 0.25  # the share of holders whose rows may be cut
_TYPED = 0.9  # the share of its cells with which text is a number or a date


class Domain(NamedTuple):
    rows: float  # after any were cut
    codecs: list[AnyCodec]  # with their steps, but no labels
    pieces: list[Pieces]


def limit_histories(curator: Curator, noise: Noise, key: Hashable) -> None:
    """Each further row of a holder adds noise to every count, so it is kept if many have one."""
    noise.purpose, deviation = "histories", deviation_for(_HISTORIES * noise.rho)
    holders = curator.histories(key, _LENGTHS, deviation)
    holders *= holders > 2 * deviation
    enough = holders.cumsum().searchsorted((1 - _HEAVY) * holders.sum())
    curator.cut(key, int(_LENGTHS[min(enough, len(_LENGTHS) - 1)]))


def measure_domain(
    curator: Curator, noise: Noise, columns: declared.Declared, bounds: Bounds, min_count: int
) -> Domain:
    noise.purpose = "rows"
    rows = max(curator.rows(doubt := deviation_for(_ROWS * noise.rho)), 1.0)
    doubt *= curator.reach
    codecs, ends = list(columns.codecs), lambda c: bounds.get(str(c.name), [-np.inf, np.inf])

    def queries(codec: AnyCodec) -> float:
        """That it needs at least."""
        if codec.name in columns.undecided:
            return 3.5
        if isinstance(codec, Category):
            return 1 if codec.literals else 2
        return 2.5 - np.isfinite(ends(codec)).all()

    needed = sum(map(queries, codecs))
    share = np.clip(needed * cost(rows / curator.reach / _WANTED) / noise.rho, _LEAST, _MOST)
    deviation = deviation_for(share * noise.rho / needed)
    asker = lambda c: Asker(curator, c.name, declared.reading_of(c), deviation, min_count)
    # What is left for closer looks, once these columns have had the queries that they need.
    spare = lambda later: (
        noise.left - (1 - _CEILING) * noise.rho - cost(deviation) * sum(map(queries, later))
    )
    noise.purpose = "kinds"
    for j in (j for j, codec in enumerate(codecs) if codec.name in columns.undecided):
        codecs[j] = declared.as_voted(codecs[j], _voted(curator, codecs[j].name, deviation))
    columns = columns._replace(undecided=[])

    noise.purpose = "labels"
    numbers = [j for j, codec in enumerate(codecs) if not isinstance(codec, Category)]
    labels = {j: codec for j, codec in enumerate(codecs) if isinstance(codec, Category)}
    askers = [asker(c)._replace(deviation=deviation / queries(c) ** 0.5) for c in labels.values()]
    public = [[*map(json.dumps, codec.literals)] for codec in labels.values()]
    most = min(_MORE_LABELS * noise.rho, spare(codecs) / 2)
    found = label_pieces(askers, public, Count(rows, doubt), most, noise.rho)
    pieces = dict(zip(labels, found, strict=True))

    noise.purpose = "ranges"
    for i, j in enumerate(numbers):
        codec, later = codecs[j], [codecs[k] for k in numbers[i:]]
        assert not isinstance(codec, Category)
        more = int(spare(later) / cost(deviation) / len(later) ** 0.5)
        steps, default = declared.possible_steps(codec)
        step = find_step(asker(codec), steps, default) or default * (codec.kind == "integer")
        codecs[j] = declared.with_step(codec, step)
        pieces[j] = range_pieces(asker(codec), step, ends(codec), rows, more)
    for j, codec in enumerate(codecs):  # the dtype may rule out what the noise has made up
        pieces[j].counts[-1] *= declared.may_have_gaps(codec)
        pieces[j].counts[-2] *= not (isinstance(codec, Category) and codec.literals)
    return Domain(rows, codecs, [pieces[j] for j in range(len(codecs))])


def _voted(curator: Curator, name: Hashable, deviation: float) -> str:
    counts = curator.readings(name, deviation)
    best, others = counts[:2].argmax(), counts.sum() - counts[:2].max()
    noise = 3 * curator.reach * deviation
    is_typed = counts[best] > noise and others < (1 - _TYPED) * counts.sum() + noise
    return (NUMBER, DATE)[best] if is_typed and counts[best] > others else LABEL
