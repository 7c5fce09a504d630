"""A report as HTML, with its plots as SVG. Every text from a table goes through `_text`."""

import html
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxrfde._core.names import printable
from jaxrfde.tables._reports.profiles import Histogram

_REAL, _OTHER = "#2a6fb0", "#e07b1a"
_WIDTH, _HEIGHT, _MARGIN = 300, 130, 110  # of a plot; and the room for its labels
_STYLE = """
.jaxrfde {font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff;
  max-width: 1000px; margin: auto; padding: 16px; overflow-wrap: anywhere}
.jaxrfde h1 {font-size: 22px; line-height: 1.3}
.jaxrfde h2 {font-size: 17px; margin-top: 28px}
.jaxrfde table {border-collapse: collapse}
.jaxrfde td, .jaxrfde th {text-align: left; padding: 4px 18px 4px 0; border-bottom: 1px solid #ddd;
  overflow-wrap: break-word}
.jaxrfde figure {display: inline-block; vertical-align: top; margin: 8px 20px 8px 0; width: 300px}
.jaxrfde svg {font-size: 11px; display: block}
.jaxrfde small {color: #555}
"""


def whole(content: str) -> str:
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>A comparison of two tables</title>\n{content}\n</html>\n"
    )


def body(verdict: str, figures: list[tuple[str, str, str]], details: Any) -> str:
    sizes = zip(details.sizes, ("real", "other", "held-out"), strict=False)
    real = "held-out real" if details.sizes[2:] else "real"
    colour = lambda name, own: f'<b style="color: {own}">{name}</b>'
    both = f"{colour(real, _REAL)} and the {colour('other', _OTHER)} {details.unit}"
    changes = {name: (size, p) for name, size, p in details.changes}
    rules = sorted(details.rules, key=lambda rule: -rule.in_other)
    parts = [
        f"<h1>{_text(verdict)}</h1>",
        f"<p>{', '.join(f'{n:,} {name}' for n, name in sizes)} {details.unit}.</p>",
        "<h2>Columns, the most changed first</h2>",
        f"<p>The {both}. A distance is the share of them that would have to move, beyond chance.",
        *(_column(own, *changes[own.name]) for own in details.histograms),
        "<h2>Pairs that go together differently</h2>",
        f"<p>The colour shows which is commoner, of the {both}." if details.pairs else "<p>None.",
        *map(_pair, details.pairs),
        "<h2>Rules of the real table</h2>",
        _table(
            ("Rule", "Real rows that break it", "Other rows"),
            ((own.words, f"{own.in_frame:.2%}", f"{own.in_other:.2%}") for own in rules),
        )
        if rules
        else "<p>None was found.</p>",
        "<h2>Detection, and what is given away</h2>",
        _table(("Test", "Result", "Meaning"), figures),
        "<p><small>Keys and rare labels are not shown. No test can prove that a copy is private."
        + " Nearness and membership need held-out rows." * (not details.sizes[2:])
        + "</small></p>",
    ]
    # A notebook would otherwise typeset what lies between two dollar signs.
    opening = f'<div class="jaxrfde tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>'
    return "\n".join([opening, *parts, "</div>"])


def _text(text: str, most: int | None = None) -> str:
    return html.escape(
        printable(text if most is None or len(text) <= most else text[: most - 1] + "…")
    )


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    row = lambda tag, cells: f"<tr>{''.join(f'<{tag}>{_text(own)}</{tag}>' for own in cells)}</tr>"
    return f"<table>{row('th', header)}{''.join(row('td', own) for own in rows)}</table>"


def _figure(title: str, note: str, height: float, shapes: list[str]) -> str:
    svg = f'<svg width="{_WIDTH}" height="{height}" role="img" aria-label="{_text(title)}">'
    caption = f"<figcaption><b>{_text(title)}</b><br><small>{note}</small></figcaption>"
    return f"<figure>{caption}{svg}{''.join(shapes)}</svg></figure>"


def _rect(x: float, y: float, width: float, height: float, fill: str, opacity: float = 1) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} fill="{fill}" opacity="{opacity:.2f}"/>'


def _label(x: float, y: float, text: str, anchor: str = "end", turn: int = 0) -> str:
    place = f'transform="translate({x:.1f} {y:.1f}) rotate({turn})" text-anchor="{anchor}"'
    return f"<text {place}>{_text(text, 18)}</text>"


def _column(histogram: Histogram, distance: float, p_value: float) -> str:
    name, places, shares, gaps = histogram
    note = f"distance {distance:.1%}" if p_value < 0.05 else "within chance"
    note += f"; empty in {gaps[0]:.0%} and {gaps[1]:.0%}" * any(gaps)
    top, shapes = np.max(shares, initial=1e-9), []
    if len(places) == len(shares[0]):
        for i, label in enumerate(places):
            shapes.append(_label(_MARGIN - 4, 24 * i + 16, label))
            for k, colour in enumerate((_REAL, _OTHER)):
                width = (_WIDTH - _MARGIN - 34) * shares[k][i] / top
                shapes.append(_rect(_MARGIN, 24 * i + 2 + 10 * k, width, 9, colour))
                share = f"{shares[k][i]:.0%}"
                shapes.append(_label(_MARGIN + width + 3, 24 * i + 11 + 10 * k, share, "start"))
        return _figure(name, note, 24 * len(places) + 4, shapes)
    xs = np.linspace(1, _WIDTH - 1, len(places)).repeat(2)
    for own, colour in zip(shares, (_REAL, _OTHER), strict=True):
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


def _pair(pair: Any) -> str:
    rows, columns = (np.flatnonzero(pair.shares.any(axes)) for axes in ((0, 2), (0, 1)))
    change, size, shapes = pair.shares[1] - pair.shares[0], 26, []
    for y, i in enumerate(rows[::-1]):
        shapes.append(_label(_MARGIN - 4, size * y + 17, pair.bins[0][i]))
        for x, j in enumerate(columns):
            colour, depth = (
                _OTHER if change[i, j] > 0 else _REAL,
                abs(change[i, j] / abs(change).max()),
            )
            shapes.append(
                _rect(_MARGIN + size * x, size * y, size - 1, size - 1, colour, 0.04 + 0.96 * depth)
            )
    for x, j in enumerate(columns):
        shapes.append(
            _label(_MARGIN + size * x + 16, size * len(rows) + 10, pair.bins[1][j], turn=-40)
        )
    title = f"{pair.names[0]} (up) with {pair.names[1]} (across)"
    return _figure(title, f"distance {pair.distance:.1%}", size * len(rows) + 80, shapes)
