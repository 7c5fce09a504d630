"""Cuts the columns of several tables into common bins, which name nobody."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._data.gate import roundest
from jaxrfde.tables._columns.codecs import Time
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.inference import Request, infer_columns
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.roles import IGNORE
from jaxrfde.tables._columns.schema import AnyCodec

OTHERS, GAPS = "(other labels)", "(empty)"
_BINS, _TAIL = 30, 0.002
_CROWDED = 0.5  # the share of rows in one even bin, past which the bins follow the rows instead
_UNEVEN, _ROUNDING = (0.15, 0.3, 0.5, 0.7, 0.85, 0.94), 0.04  # quantiles, give or take


class Histogram(NamedTuple):
    name: str
    places: Any  # labels, or the edges of bins
    shares: list[np.ndarray]  # of each table's rows
    gaps: list[float]


class Change(NamedTuple):
    """Between two tables: in one column, or in how two columns go together."""

    columns: tuple[int, ...]
    distance: float  # the share of rows that would have to move, less what chance would give
    p_value: float  # corrected for the number of columns, or of pairs
    shares: np.ndarray  # of each table's rows, in each bin
    bins: list[list[str]]  # the names of each column's


class Bins(NamedTuple):
    codes: list[np.ndarray]  # of each table's rows; 0 is a gap
    names: list[str]


def cut(codec: AnyCodec, columns: Sequence[np.ndarray], levels: Sequence[float]) -> Bins:
    """A number at its quantiles in the first table; or as many labels, the commonest."""
    if isinstance(codec, Category):
        counts = sum(_label_counts(codec, x) / len(x) for x in columns)
        named = len(codec.labels) - codec.pooled
        kept = np.argsort(-np.asarray(counts)[:named], kind="stable")[: len(levels)]
        places = np.full(int(codec.core_kind) + 2, len(kept) + 1)
        places[kept], places[-1] = np.arange(1, len(kept) + 1), 0
        codes = [places[np.nan_to_num(x, nan=-1).astype(int)] for x in columns]
        return Bins(codes, [GAPS, *map(str, codec.labels[kept]), OTHERS])
    values = _finite(columns)
    cuts = np.unique(np.quantile(values, levels, method="lower"))
    # A value that many share gets a bin to itself.
    common = cuts[[np.mean(values == value) > 0.1 for value in cuts]]
    cuts = np.union1d(cuts, np.nextafter(common, -np.inf))[: len(levels) + 1]
    codes = [np.where(np.isnan(x), 0, 1 + cuts.searchsorted(x)) for x in columns]
    return Bins(codes, [GAPS, "low", *[""] * (len(cuts) - 1), "high"])


def histogram(
    codec: AnyCodec, columns: Sequence[np.ndarray], most_labels: int, min_count: int
) -> Histogram:
    """A number's range is round, and leaves out the few most extreme rows."""
    gaps = [float(np.isnan(x).mean()) for x in columns]
    if isinstance(codec, Category):
        codes, names = cut(codec, columns, [0] * most_labels)
        shares = np.array([np.bincount(x, minlength=len(names)) / len(x) for x in codes])
        shown = 1 + np.flatnonzero(shares[:, 1:].any(0))
        return Histogram(str(codec.name), [names[i] for i in shown], [*shares[:, shown]], gaps)
    ends = [end for values in columns for end in _ends(values, min_count)]
    if not _ends(columns[0], min_count) and min_count > 1:
        return Histogram(str(codec.name), [], [np.zeros(0)] * len(columns), gaps)
    ends = ends or [0.0]
    lo, hi = min(ends), max(ends)
    width = roundest(*((hi - lo or abs(lo) or 1) / _BINS * np.array([0.8, 1.25])))
    width = max(round(width / codec.step), 1) * codec.step if codec.step else width
    multiples = np.arange(np.floor(lo / width), np.floor(hi / width + 1e-9) + 2)
    edges = width * multiples - codec.step / 2
    counts = [np.histogram(values[np.isfinite(values)], edges)[0] for values in columns]
    least = min_count if width == codec.step else 0  # such a bar is one exact value
    shares = [np.where(k < least, 0, k) / len(x) for k, x in zip(counts, columns, strict=True)]
    if not isinstance(codec, Time) and width == codec.step and len(edges) <= most_labels + 1:
        shown = np.flatnonzero(np.any(shares, 0))
        values = [spell_number(value) for value in (width * multiples)[shown]]
        return Histogram(str(codec.name), values, [each[shown] for each in shares], gaps)
    if not isinstance(codec, Time) and counts[0].max() > _CROWDED * counts[0].sum():
        uneven = _in_uneven_bins(columns, codec.step, min_count)
        if uneven is not None:
            return Histogram(str(codec.name), *uneven, gaps)
    if isinstance(codec, Time):
        edges = 86_400 * (edges + codec.origin)
        edges = edges if codec.is_duration else (1000 * edges).astype("M8[ms]")
    return Histogram(str(codec.name), edges, shares, gaps)


def spell_number(value: float) -> str:
    """A year has no comma."""
    return f"{value + 0.0:.6g}" if abs(value) < 1e4 or abs(value) >= 1e15 else f"{value:,.0f}"


def _in_uneven_bins(
    columns: Sequence[np.ndarray], step: float, min_count: int
) -> tuple[list[str], list[np.ndarray]] | None:
    """Names and shares, for a skewed column. A value that many share gets a bin to itself."""
    values, counts = np.unique(known := _finite(columns), return_counts=True)
    mode, has_spike = values[counts.argmax()], counts.max() > max(len(known) / 4, min_count)
    rest = known[known != mode] if has_spike else known
    if len(rest) * _ROUNDING < min_count:  # a cut would be about one row's own value
        return None
    near = lambda level: np.quantile(rest, [level - _ROUNDING, level + _ROUNDING], method="lower")
    cuts = [roundest(*near(level)) for level in _UNEVEN]
    cuts = np.unique(cuts + [mode, np.nextafter(mode, np.inf)] * int(has_spike))
    ends = list(zip([None, *cuts], [*cuts, None], strict=True))

    def name(lo: float | None, hi: float | None) -> str:
        if lo is None or hi is None:
            return f"under {spell_number(cuts[0])}" if lo is None else f"from {spell_number(lo)}"
        is_one = hi - lo < 1.5 * step or (has_spike and lo == mode)
        is_past = has_spike and lo == np.nextafter(mode, np.inf)
        first = spell_number(mode + step if is_past else lo)
        return (
            spell_number(lo) if is_one and not is_past else f"{first} to {spell_number(hi - step)}"
        )

    places = [cuts.searchsorted(x[~np.isnan(x)], "right") for x in columns]
    shares = [
        np.bincount(k, None, len(ends)) / len(x) for k, x in zip(places, columns, strict=True)
    ]
    shown = np.flatnonzero(np.any(shares, 0))
    return [name(*ends[i]) for i in shown], [each[shown] for each in shares]


def histograms_of(frame: Any, samples: Any, most: int, most_labels: int) -> list[Histogram]:
    """Of the columns of `samples`, apart from keys and free text. It may have `most` columns."""
    real, drawn = Frame(frame), Frame(samples, "samples")
    if not 0 < len(drawn.names) <= most or not (len(real) and len(drawn)):
        raise ValueError(f"frame and samples need rows, and samples from 1 to {most} columns")
    names = list(map(real.find, drawn.names))
    ignored = {name: IGNORE for name in real.names if name not in names}
    # A column that shares values with the samples was modelled, whatever it looks like.
    shared = lambda name: not set(real.cells(name).known).isdisjoint(drawn.cells(name).known)
    with warnings.catch_warnings(action="ignore"):
        found = infer_columns(real, Request(ignored, 1, wanted=tuple(filter(shared, names))))
    plots = {}
    for codec, x in zip(found.codecs, found.x.T, strict=True):
        both = [x, codec.encode(drawn.cells(codec.name))]
        plots[codec.name] = histogram(codec, both, most_labels, 1)
    return [plots[name] for name in names if name in plots]


def _ends(column: np.ndarray, min_count: int) -> list[float]:
    """Of the range to plot; or none, if so few rows have values that it would show theirs."""
    values = np.sort(column[np.isfinite(column)])
    distinct = np.unique(values)
    skipped = max(min_count - 1, int(_TAIL * len(values)))
    if len(values) <= 2 * skipped:
        return []
    lo, hi = values[skipped], values[-1 - skipped]
    if len(distinct) > max(_BINS, 2 * min_count):  # then rows that share an end may be one person's
        lo, hi = max(lo, distinct[min_count - 1]), min(hi, distinct[-min_count])
    return [lo, hi]


def _label_counts(codec: Category, codes: np.ndarray) -> np.ndarray:
    return np.bincount(codes[~np.isnan(codes)].astype(int), minlength=int(codec.core_kind) + 1)


def _finite(columns: Sequence[np.ndarray]) -> np.ndarray:
    """The values of the first column that has any."""
    found = (x[np.isfinite(x)] for x in columns)
    return next((x for x in found if len(x)), np.zeros(1))
