"""Histograms of two frames' columns, on common bins."""

import collections
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._chains.kinds import INTEGER, TIME
from jaxrfde.tables._columns.codecs import Codec, as_times
from jaxrfde.tables._columns.frames import Cells, Frame
from jaxrfde.tables._columns.inference import kind_of
from jaxrfde.tables._columns.key_finding import find_keys
from jaxrfde.tables._columns.labels import CATEGORY

_BINS = 30


class Summary(NamedTuple):
    name: str
    places: Any  # labels, or the edges of bins
    shares: list[np.ndarray]  # of each frame's rows
    gaps: list[float]


def compare_columns(frame: Any, samples: Any, most_columns: int, most_labels: int) -> list[Summary]:
    frames = Frame(frame), Frame(samples, "samples")
    if not 0 < len(frames[1].names) <= most_columns or not all(map(len, frames)):
        raise ValueError(
            f"frame and samples need rows, and samples from 1 to {most_columns} columns"
        )
    real, drawn = ({name: own.cells(name) for name in frames[1].names} for own in frames)
    is_made_up = lambda name: set(real[name].known).isdisjoint(drawn[name].known)
    keys = find_keys(real, list(filter(is_made_up, real)))
    names = [name for name in real if name not in keys]
    return [_compare(str(name), [real[name], drawn[name]], most_labels) for name in names]


def _compare(name: str, both: list[Cells], most_labels: int) -> Summary:
    base = Codec(name, None)
    kind = CATEGORY if both[0].is_gap.all() else kind_of(base, both[0])
    if kind == CATEGORY:
        tallies = [collections.Counter(map(str, own.as_objects()[~own.is_gap])) for own in both]
        places = [label for label, _ in (tallies[0] + tallies[1]).most_common(most_labels)]
        counts = [np.array([tally[label] for label in places]) for tally in tallies]
    else:
        plain = [
            (as_times(base, own)[0] if kind == TIME else own.values)[~own.is_gap] for own in both
        ]
        is_date = plain[0].dtype.kind == "M"
        plain = [
            (own - np.datetime64(0, "s") if is_date else own) / np.timedelta64(1, "s")
            if kind == TIME
            else own.astype(float)
            for own in plain
        ]
        lo, hi = np.quantile(plain[0][np.isfinite(plain[0])], [0.002, 0.998], method="nearest")
        width = (
            np.ceil((hi - lo + 1) / _BINS) if kind == INTEGER else (hi - lo) / (_BINS - 1) or 1.0
        )
        start = lo - (0.5 if kind == INTEGER else width / 2)
        places = start + width * np.arange((hi - start) // width + 2)
        counts = [np.histogram(own.clip(lo, hi), places)[0] for own in plain]
        places = (1000 * places).astype("M8[ms]") if is_date else places
    shares = [own / len(cells.values) for own, cells in zip(counts, both, strict=True)]
    return Summary(name, places, shares, [own.is_gap.mean() for own in both])
