"""A report's plots, as SVG. Every text from a table goes through `escaped`."""

import html
from typing import Any

import numpy as np

from jaxrfde._core.names import printable
from jaxrfde._data.gate import roundest
from jaxrfde.tables._reports.profiles import Change, Histogram, spell_number

REAL, OTHER = "#2a6fb0", "#e07b1a"
_WIDTH, _HEIGHT, _MARGIN = 300, 130, 110  # of a plot; and the room for its labels


def escaped(text: str) -> str:
    return html.escape(printable(text))


def _figure(title: str, note: str, height: float, shapes: list[str]) -> str:
    svg = f'<svg width="{_WIDTH}" height="{height}" role="img" aria-label="{escaped(title)}">'
    caption = f"<figcaption><b>{escaped(title)}</b><br><small>{note}</small></figcaption>"
    return f"<figure>{caption}{svg}{''.join(shapes)}</svg></figure>"


def _rect(x: float, y: float, width: float, height: float, fill: str, opacity: float = 1) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} fill="{fill}" opacity="{opacity:.2f}"/>'


def _label(x: float, y: float, text: str, anchor: str = "end", turn: int = 0) -> str:
    place = f'transform="translate({x:.1f} {y:.1f}) rotate({turn})" text-anchor="{anchor}"'
    return f"<text {place}>{escaped(text if len(text) <= 16 else text[:15] + '…')}</text>"


def column_plot(histogram: Histogram, change: Change) -> str:
    name, places, shares, gaps = histogram
    note = f"distance {change.distance:.1%}" if change.p_value < 0.05 else "within chance"
    note += f"; empty in {gaps[0]:.0%} and {gaps[1]:.0%}" * any(gaps)
    note += "; too few values to show" * (not len(places))
    top, shapes = np.max(shares, initial=1e-9), []
    if len(places) == len(shares[0]):
        for i, label in enumerate(places):
            shapes.append(_label(_MARGIN - 4, 24 * i + 16, label))
            for k, colour in enumerate((REAL, OTHER)):
                width = (_WIDTH - _MARGIN - 34) * shares[k][i] / top
                shapes.append(_rect(_MARGIN, 24 * i + 2 + 10 * k, width, 9, colour))
                share = f"{shares[k][i]:.{int(0 < shares[k][i] < 0.03)}%}"
                shapes.append(_label(_MARGIN + width + 3, 24 * i + 11 + 10 * k, share, "start"))
        return _figure(name, note, 24 * len(places) + 4, shapes)
    xs = np.linspace(1, _WIDTH - 1, len(places)).repeat(2)
    for heights, colour in zip(shares, (REAL, OTHER), strict=True):
        ys = _HEIGHT - (_HEIGHT - 6) * np.r_[0, heights.repeat(2), 0] / top
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        style = f'fill="{colour}" fill-opacity=".25" stroke="{colour}"'
        shapes.append(f'<polygon points="{points}" {style}/>')
    for anchor, i in {"start": 0, "middle": len(places) // 2, "end": len(places) - 2}.items():
        x = xs[2 * (i + (anchor == "end"))]
        shapes.append(_label(x, _HEIGHT + 14, _tick(places[i], places[i + 1]), anchor))
    return _figure(name, note, _HEIGHT + 18, shapes)


def _tick(lo: Any, hi: Any) -> str:
    if isinstance(lo, np.datetime64):
        return str((lo + (hi - lo) / 2).astype("M8[D]"))
    return spell_number(roundest(lo, lo + 0.51 * (hi - lo)))


def pair_plot(pair: Change, names: list[str]) -> str:
    rows, columns = (np.flatnonzero(pair.shares.any(axes)) for axes in ((0, 2), (0, 1)))
    change, size, shapes = pair.shares[1] - pair.shares[0], 26, []
    opacity, height = 0.04 + 0.96 * abs(change / abs(change).max()), size * len(rows)
    for y, i in enumerate(rows[::-1]):
        shapes.append(_label(_MARGIN - 4, size * y + 17, pair.bins[0][i]))
        for x, j in enumerate(columns):
            fill = OTHER if change[i, j] > 0 else REAL, opacity[i, j]
            shapes.append(_rect(_MARGIN + size * x, size * y, size - 1, size - 1, *fill))
    for x, j in enumerate(columns):
        shapes.append(_label(_MARGIN + size * x + 16, height + 10, pair.bins[1][j], turn=-40))
    title = f"{names[pair.columns[0]]} (up) with {names[pair.columns[1]]} (across)"
    return _figure(title, f"distance {pair.distance:.1%}", height + 80, shapes)
