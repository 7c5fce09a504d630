"""Spends the rest of the budget on the tables that the mixture has most wrong, and draws rows."""

import math
from collections.abc import Sequence

import numpy as np

from jaxrfde._core.progress import Progress
from jaxrfde.tables._private import mixture, views
from jaxrfde.tables._private.curator import LABEL, Curator
from jaxrfde.tables._private.domain import Domain
from jaxrfde.tables._private.mixture import Columns, Mixture
from jaxrfde.tables._private.noise import Noise, deviation_for
from jaxrfde.tables._private.pieces import Pieces

_PARTS = 256
_CHOICES = 0.12  # of what is left
_MOST_REFITS, _STEPS, _LAST_STEPS = 32, 40, 300
_MEAN_ERROR = (2 / math.pi) ** 0.5  # of a normal variable, in deviations


def make_up_rows(
    curator: Curator,
    noise: Noise,
    domain: Domain,
    size: int,
    rng: np.random.Generator,
    report: Progress,
) -> np.ndarray:
    """`(size, columns)`, with each label as its place."""
    rows, pieces, d = domain.rows, domain.pieces, len(domain.pieces)
    # More tables pay where each would still stand well above its noise.
    signal = rows / curator.reach / deviation_for(noise.left / d)
    count = max(1, round(d * np.clip((signal / 50) ** 0.5, 0.7, 5)))
    deviation = deviation_for((1 - _CHOICES) * noise.left / count)
    choosiness, spread = deviation_for(_CHOICES * noise.left / count), curator.reach * deviation
    layout = views.lay_out(pieces, 32 if rows < 3000 * spread else 64, 2 * spread)
    columns = _columns(layout, pieces)
    fitted = _first_mixture(columns, rng)
    offered = views.candidates(layout, rows / spread, rng)
    count *= bool(offered)
    tables, stacked = list(map(views.views_of, offered)), layout.stacked(offered)
    shapes = [(math.prod(v.size for v in table[:-1]), table[-1].size) for table in tables]
    chosen = np.zeros(count, int)
    seen, weights = np.zeros((2, count, layout.width, layout.width), np.float32)

    def refit(fitted: Mixture, steps: float, pace: float) -> Mixture:
        measured = mixture.Tables(*(part[chosen] for part in stacked))
        return mixture.refit(
            fitted, columns, measured, seen, weights, np.array([rows, steps, pace], np.float32)
        )

    for turn in np.array_split(np.arange(count), min(count, _MOST_REFITS)) if count else ():
        counts = np.rint(rows * mixture.predict(fitted, columns, stacked)).astype(int)
        guesses = [each[:a, :b].ravel() for each, (a, b) in zip(counts, shapes, strict=True)]
        # Noise does little harm in a cell that is nearly empty, since no count can fall below 0.
        harm = lambda guess: np.minimum(0.1 * spread + guess, _MEAN_ERROR * spread).sum()
        penalties = np.array([round(harm(guess)) for guess in guesses])
        for t in turn:
            noise.purpose = "choices"
            chosen[t] = k = curator.worst(tables, guesses, penalties, choosiness)
            noise.purpose, (a, b) = "tables", shapes[k]
            seen[t, :a, :b] = curator.counts(tables[k], deviation).reshape(a, b)
            weights[t, :a, :b] = spread**-2
            if t < turn[-1]:  # until the next refit, tables of the same columns would seem as wrong
                names = {view.name for view in tables[k]}
                are_alike = [sum(view.name in names for view in each) > 1 for each in tables]
                penalties += round(2 * rows) * np.array(are_alike)
        fitted = refit(fitted, _STEPS, 1)
        report(int(turn[-1]) + 1, count)
    shares = np.asarray(mixture.shares_of(refit(fitted, _LAST_STEPS, 0.5), columns))
    parts = rng.permutation(size) % _PARTS
    drawn = (_drawn(pieces[j], layout.cells(j), shares[j], parts, rng) for j in range(d))
    return np.stack([*drawn], 1)


def _columns(layout: views.Layout, pieces: Sequence[Pieces]) -> Columns:
    counts, weights, is_inner = np.zeros((3, len(pieces), layout.width), np.float32)
    for j, each in enumerate(pieces):
        sizes = np.bincount(layout.cells(j), each.counts > 0).clip(1)
        counts[j, : len(sizes)] = np.bincount(layout.cells(j), each.counts)
        weights[j, : len(sizes)] = 1 / sizes / each.deviation**2
        is_inner[j, 1 : len(sizes) - 1 - (each.counts[-1] > 0)] = each.reading != LABEL
    return Columns(counts, weights, is_inner)  # pyright: ignore[reportArgumentType]


def _first_mixture(columns: Columns, rng: np.random.Generator) -> Mixture:
    tilts = rng.normal(0, 0.3, (*columns.counts.shape, _PARTS)).astype(np.float32)
    return Mixture(np.log(columns.counts + np.float32(1)), tilts)  # pyright: ignore[reportArgumentType]


def _drawn(
    pieces: Pieces,
    cells: np.ndarray,
    shares: np.ndarray,
    parts: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A cell from each row's part, one of its pieces by their counts, and a value in that."""
    if not pieces.counts.any():
        return np.full(len(parts), np.nan)
    within = pieces.counts / np.bincount(cells, pieces.counts)[cells]
    found = np.zeros(len(parts), int)
    for part, odds in enumerate(shares.T):
        odds, rows = within * odds[cells], np.flatnonzero(parts == part)
        # Evenly spaced draws add less noise of their own.
        levels = (rng.permutation(len(rows)) + rng.random(len(rows))) / len(rows)
        found[rows] = odds.cumsum().searchsorted(levels * odds.sum() * (1 - 1e-12), "right")
    return pieces.values(found, rng)
