"""A report's plots, as SVG. Every text from a table goes through `escaped`."""

import html
from typing import Any

import numpy as np

from jaxrfde._core.names import printable
from jaxrfde.tables._reports.profiles import Histogram

REAL, OTHER = "#2a6fb0", "#e07b1a"
_WIDTH, _HEIGHT, _MARGIN = 300, 130, 110  # of a plot; and the room for its labels


def escaped(text: str, most: int | None = None) -> str:
    return html.escape(
        printable(text if most is None or len(text) <= most else text[: most - 1] + "…")
    )


def _figure(title: str, note: str, height: float, shapes: list[str]) -> str:
    svg = f'<svg width="{_WIDTH}" height="{height}" role="img" aria-label="{escaped(title)}">'
    caption = f"<figcaption><b>{escaped(title)}</b><br><small>{note}</small></figcaption>"
    return f"<figure>{caption}{svg}{''.join(shapes)}</svg></figure>"


def _rect(x: float, y: float, width: float, height: float, fill: str, opacity: float = 1) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} fill="{fill}" opacity="{opacity:.2f}"/>'


def _label(x: float, y: float, text: str, anchor: str = "end", turn: int = 0) -> str:
    place = f'transform="translate({x:.1f} {y:.1f}) rotate({turn})" text-anchor="{anchor}"'
    return f"<text {place}>{escaped(text, 18)}</text>"


def column_plot(histogram: Histogram, distance: float, p_value: float) -> str:
    name, places, shares, gaps = histogram
    note = f"distance {distance:.1%}" if p_value < 0.05 else "within chance"
    note += f"; empty in {gaps[0]:.0%} and {gaps[1]:.0%}" * any(gaps)
    note += "; too few values to show" * (not len(places))
    top, shapes = np.max(shares, initial=1e-9), []
    if len(places) == len(shares[0]):
        for i, label in enumerate(places):
            shapes.append(_label(_MARGIN - 4, 24 * i + 16, label))
            for k, colour in enumerate((REAL, OTHER)):
                width = (_WIDTH - _MARGIN - 34) * shares[k][i] / top
                shapes.append(_rect(_MARGIN, 24 * i + 2 + 10 * k, width, 9, colour))
                share = f"{shares[k][i]:.0%}"
                shapes.append(_label(_MARGIN + width + 3, 24 * i + 11 + 10 * k, share, "start"))
        return _figure(name, note, 24 * len(places) + 4, shapes)
    xs = np.linspace(1, _WIDTH - 1, len(places)).repeat(2)
    for own, colour in zip(shares, (REAL, OTHER), strict=True):
        ys = _HEIGHT - (_HEIGHT - 6) * np.r_[0, own.repeat(2), 0] / top
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        shapes.append(
            f'<polygon points="{points}" fill="{colour}" fill-opacity=".25" stroke="{colour}"/>'
        )
    if places.dtype.kind == "f" and (places % 1 == 0.5).all():  # the edges of whole numbers
        places = places + 0.5
    spell = lambda end: str(end.astype("M8[D]")) if places.dtype.kind == "M" else f"{end:,.4g}"
    for x, i, anchor in ((0, 0, "start"), (_WIDTH / 2, None, "middle"), (_WIDTH, -1, "end")):
        end = places[0] + (places[-1] - places[0]) / 2 if i is None else places[i]
        shapes.append(
            _label(
                x,
                _HEIGHT + 14,
                spell(end) if places.dtype.kind == "M" or abs(end) < 1e4 else f"{end:,.0f}",
                anchor,
            )
        )
    return _figure(name, note, _HEIGHT + 18, shapes)


def pair_plot(pair: Any) -> str:
    rows, columns = (np.flatnonzero(pair.shares.any(axes)) for axes in ((0, 2), (0, 1)))
    change, size, shapes = pair.shares[1] - pair.shares[0], 26, []
    for y, i in enumerate(rows[::-1]):
        shapes.append(_label(_MARGIN - 4, size * y + 17, pair.bins[0][i]))
        for x, j in enumerate(columns):
            colour = OTHER if change[i, j] > 0 else REAL
            depth = abs(change[i, j] / abs(change).max())
            shapes.append(
                _rect(_MARGIN + size * x, size * y, size - 1, size - 1, colour, 0.04 + 0.96 * depth)
            )
    for x, j in enumerate(columns):
        shapes.append(
            _label(_MARGIN + size * x + 16, size * len(rows) + 10, pair.bins[1][j], turn=-40)
        )
    title = f"{pair.names[0]} (up) with {pair.names[1]} (across)"
    return _figure(title, f"distance {pair.distance:.1%}", size * len(rows) + 80, shapes)
