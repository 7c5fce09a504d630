"""What a copy gives away: rows taken whole, rows that lie near real ones, and who was in it."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from jaxrfde.tables._columns.holders import equal_rows
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._reports.intervals import Score, around, auc_error, of_share

ASKED_ROWS = 2000  # whose neighbours are looked for
_LABEL_AXES, _NEIGHBOURS = 32, 6
_TIE = 2e-3  # float32 resolves no less


def copied_share(frame: np.ndarray, other: np.ndarray | None) -> float:
    """Of `other`'s rows that equal one of `frame`'s; or without it, of `frame`'s that repeat."""
    if other is None:
        first = equal_rows(frame)
        return float((np.bincount(first)[first] > 1).mean())
    return float((equal_rows(np.vstack([frame, other]))[len(frame) :] < len(frame)).mean())


def as_points(codecs: Sequence[AnyCodec], tables: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The first and the last table are real."""
    points = np.hstack(axes_of(codecs, np.vstack(tables), np.r_[tables[0], tables[-1]]))
    return np.split(points, np.cumsum([len(table) for table in tables[:-1]]))


def axes_of(codecs: Sequence[AnyCodec], x: np.ndarray, real: np.ndarray) -> list[np.ndarray]:
    """Each column's. A number's first is its rank among the real rows."""
    found = []
    for codec, cells, known in zip(codecs, x.T, real.T, strict=True):
        values, counts = np.unique(known[np.isfinite(known)], return_counts=True)
        axes, is_gap = [], np.isnan(cells)
        if isinstance(codec, Category):
            places = np.arange(min(int(codec.core_kind) + 1, _LABEL_AXES))
            axes += [(cells % _LABEL_AXES == k) / np.float32(2) for k in places]
            axes += [np.nan_to_num(cells // _LABEL_AXES / 4)] * (len(values) > _LABEL_AXES)
        elif len(values):
            ranks = np.interp(cells, values, (np.cumsum(counts) - counts / 2) / counts.sum())
            axes.append(np.where(is_gap, 0.5, ranks))
        axes += [is_gap / 2] * bool(is_gap.any())
        found.append(np.array(axes, np.float32).reshape(len(axes), len(x)).T.copy())
    return found


def nearer_share(frame: np.ndarray, other: np.ndarray, holdout: np.ndarray) -> Score:
    """As if `frame` and `holdout` were of one size. A tie is shared between them."""
    to_frame, to_holdout = (_distances(real, other, 1)[:, 0] for real in (frame, holdout))
    chance = len(frame) / (len(frame) + len(holdout))
    share = np.where(abs(to_frame - to_holdout) < _TIE, chance, to_frame < to_holdout).mean()
    # Which real rows were held out is chance too.
    rows = 1 / (1 / len(to_frame) + 1 / (len(frame) + len(holdout)))
    evened = lambda share: share / chance / (share / chance + (1 - share) / (1 - chance))
    return Score(*map(evened, of_share(float(share), rows)))


def membership_auc(frame: np.ndarray, other: np.ndarray, holdout: np.ndarray) -> Score:
    """Of the better of two attacks: a row's distance to `other`, as it is and over the next few."""
    real = [_distances(other, rows, _NEIGHBOURS) for rows in (frame, holdout)]
    distances, is_stranger = np.vstack(real) + _TIE, np.repeat([0, 1], list(map(len, real)))
    attacks = distances[:, 0], distances[:, 0] / distances.mean(1)
    area = max(float(roc_auc_score(is_stranger, attack.round(3))) for attack in attacks)
    return around(area, auc_error(*map(len, real)), 0, 1)


def _distances(points: np.ndarray, asked: np.ndarray, k: int) -> np.ndarray:
    search = NearestNeighbors(n_neighbors=min(k, len(points)), algorithm="brute").fit(points)
    return search.kneighbors(asked[:ASKED_ROWS])[0]
