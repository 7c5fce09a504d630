"""Finds a table's odd rows with one fit, in which each row is held out by half the chains."""

import numpy as np
from jax import Array

from jaxrfde._chains.plan import side_held_by
from jaxrfde.tables._columns.codecs import Number
from jaxrfde.tables._columns.holders import equal_rows
from jaxrfde.tables._encoding import Encoded
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._questions import digits
from jaxrfde.tables._questions.blame import Verdicts, blame, score_rows
from jaxrfde.tables._training import Options, fit_encoded

_FEW_COPIES = 5
_LEAST_ROWS = 2
_SUSPECT, _MANY_SUSPECTS = 1.5, 0.03  # a score; and a share of rows that is worth fitting again
_FAULTY = 6.0  # a score; by Markov's inequality, under 0.25% of a model's own rows reach it
_FAR, _MINORITY = 2.0, 0.25  # ranges of the other values; and the most that such a cluster holds


def screen(key: Array, encoded: Encoded, unit: str, options: Options) -> Verdicts:
    """Faults that are common would vouch for one another, so suspect rows are not trained on."""
    x, n = encoded.x, len(encoded.x)
    if n < _LEAST_ROWS:
        raise ValueError(f"frame has {n} {unit}(s); finding odd ones needs at least {_LEAST_ROWS}")
    sides = _sides(digits.host_rng(key), x, encoded.holders.owners)
    scores, odds, judges = np.empty(n), np.empty((n, encoded.targets)), []
    is_suspect = _in_far_clusters(encoded)
    for _ in range(2):
        is_spared = np.bincount(sides[~is_suspect], minlength=2) == 0  # or a side would be empty
        rows = ~is_suspect | is_spared[sides]
        judges = _judges(fit_encoded(key, encoded.at(rows), options._replace(sides=sides[rows])))
        for side, judge in enumerate(judges):
            scores[sides == side], odds[sides == side] = score_rows(judge, x[sides == side])
        is_new = (scores > _SUSPECT) & ~is_suspect
        if is_new.sum() < _MANY_SUSPECTS * n + 3 * (_MANY_SUSPECTS * n) ** 0.5:
            break
        is_suspect |= is_new
    sound = np.sort(scores[scores < _FAULTY + max(np.median(scores), 0)])
    is_faulty, verdicts = scores > sound[-1], Verdicts.blank(n)
    chances = (len(sound) - sound.searchsorted(scores) + is_faulty) / (len(sound) + is_faulty)
    for side, judge in enumerate(judges):
        rows = sides == side
        blamed = blame(judge, x[rows], odds[rows])
        verdicts.put(rows, Verdicts(scores[rows], chances[rows], *blamed))
    return verdicts


def _in_far_clusters(encoded: Encoded) -> np.ndarray:
    """Marks rows with a number in a small cluster far from the rest, as a wrong unit makes."""
    found = np.zeros(len(encoded.x), bool)
    for codec, column in zip(encoded.schema.codecs[: encoded.targets], encoded.x.T, strict=False):
        for sign in (1, -1) if isinstance(codec, Number) else ():
            values, counts = np.unique(sign * column[~np.isnan(column)], return_counts=True)
            is_cut = np.diff(values) > _FAR * (values[:-1] - values[:1])
            is_cut &= np.cumsum(counts)[:-1] >= (1 - _MINORITY) * counts.sum()
            # A spike and a sentinel are no clusters.
            cuts = [i for i in np.flatnonzero(is_cut) if 10 <= i < len(values) - 3]
            found |= sign * column > (values[cuts[0]] if cuts else np.inf)
    return found


def _sides(rng: np.random.Generator, x: np.ndarray, owners: np.ndarray | None) -> np.ndarray:
    """Rows with one key stay together, as do a few copies, or they would vouch for one another."""
    first, rows = equal_rows(x), np.arange(len(x))
    choices = owners, np.where(np.bincount(first)[first] <= _FEW_COPIES, first, rows), rows
    leaders = next(ids for ids in choices if ids is not None and len(set(ids)) >= _LEAST_ROWS)
    kept, places = np.unique(leaders, return_inverse=True)
    return rng.permutation(len(kept)).astype(np.int32)[places] % 2


def _judges(model: TableModel) -> list[TableModel]:
    """For each side, the members that held it out."""
    held = side_held_by(np.arange(model.chains.members))
    return [model.with_chains(model.chains.only(held == side)) for side in (0, 1)]
