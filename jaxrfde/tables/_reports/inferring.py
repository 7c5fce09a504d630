"""Attribute inference: someone knows a person's other cells, and looks the last up in the copy.

A good guess is no leak by itself, since a faithful copy tells about strangers too. It is one if
it is better for those who were in the table.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._reports.chance import FALSE_ALARMS
from jaxrfde.tables._reports.intervals import Score, around
from jaxrfde.tables._reports.nearness import axes_of

NEAR, NOTABLE = 0.05, 0.05  # a share of the ranks that counts as right; and an advantage
_ASKED_ROWS, _AT_ONCE = 1000, 2**20  # of each real table; and distances
_DISTANCES = 5e8  # in all, past which only some of the copy is searched


class Inference(NamedTuple):
    members: float  # the share of right guesses
    strangers: float
    advantage: Score
    is_notable: bool  # surely above `NOTABLE`, whichever of the columns is looked at


def infer_each(codecs: Sequence[AnyCodec], tables: Sequence[np.ndarray]) -> list[Inference]:
    """By the nearest row of the copy. The rows of each table are in a random order."""
    frame, other, holdout = tables
    frame, holdout = frame[:_ASKED_ROWS], holdout[:_ASKED_ROWS]
    asked = len(frame) + len(holdout)
    other = other[: max(_ASKED_ROWS, int(_DISTANCES / asked / len(codecs)))]
    x = np.vstack([frame, holdout, other])
    axes = axes_of(codecs, x, x[:asked])
    # A row's own length is the same for all its neighbours, and so is left out.
    whole, *parts = ((a, (a[asked:] ** 2).sum(1)) for a in (np.hstack(axes), *axes))
    distances = lambda a, lengths, rows: lengths - 2 * a[rows] @ a[asked:].T
    nearest = np.zeros((len(codecs), asked), int)
    for rows in np.array_split(np.arange(asked), asked * len(other) // _AT_ONCE + 1):
        in_all = distances(*whole, rows)
        for j, part in enumerate(parts):
            # Rounded, or what floats leave of the column would break the ties.
            nearest[j, rows] = asked + (in_all - distances(*part, rows)).round(4).argmin(1)
    found, sure = [], stats.norm.isf(FALSE_ALARMS / len(codecs))
    for j, codec in enumerate(codecs):
        truth, guess = x[:asked, j], x[nearest[j], j]
        is_right = (truth == guess) | np.isnan(truth) & np.isnan(guess)
        if not isinstance(codec, Category) and axes[j].size:
            is_near = abs(axes[j][:asked, 0] - axes[j][nearest[j], 0]) <= NEAR
            is_right |= is_near & ~np.isnan(truth + guess)
        members, strangers = np.split(is_right, [len(frame)])
        # Agresti and Caffo's error, with a right and a wrong guess more on each side.
        error = (
            sum(np.var(np.r_[each, 0, 1]) / (len(each) + 2) for each in (members, strangers)) ** 0.5
        )
        lead = members.mean() - strangers.mean()
        shares = float(members.mean()), float(strangers.mean())
        found.append(
            Inference(*shares, around(lead, float(error), -1, 1), lead - sure * error > NOTABLE)
        )
    return found
