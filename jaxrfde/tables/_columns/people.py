"""Finds the columns whose values behave like people's: rows that share one share traits too."""

import itertools
from collections.abc import Collection, Hashable, Mapping

import numpy as np

from jaxrfde.tables._columns import vocabulary
from jaxrfde.tables._columns.holders import equal_rows
from jaxrfde.tables._columns.key_finding import MANY, Column

_CROWD = 50  # values
_FEW_ROWS = 20  # of one value
_MOST_TRAITS = 16
_PAIRS = 512  # of rows that share a value, one for each of so many values
_STEADY = 0.8  # a kappa. Strangers may share a surname, and a trait may be mistyped
_TELLING = 8  # pairs that chance would make differ in a trait
_VARIED = 0.4  # the chance of agreeing in a trait, below which it says more than a flag does
_REGULAR = 0.3  # the share of equal distances between neighbouring values, from which it's a grid


def find_people(
    columns: Mapping[Hashable, Column], candidates: Collection[Hashable], keys: Collection[Hashable]
) -> dict[Hashable, list[Hashable]]:
    """Those of the candidates, each with its traits. The `keys` tell people apart already."""
    repeated = [name for name in candidates if (columns[name].counts > 1).sum() >= MANY]
    if not repeated:
        return {}
    names, found = list(columns), {}
    codes = np.stack([column.codes for column in columns.values()])
    codes = codes[:, equal_rows(codes.T * 1.0) == np.arange(codes.shape[1])]  # without mere copies
    # What these are is settled. A number that only goes with one, as a price does, follows suit.
    settled = [name for name in names if name not in candidates]
    for name in sorted(repeated, key=lambda name: (not columns[name].texts, -columns[name].size)):
        column, j = columns[name], names.index(name)
        fixed = {names[k]: codes[k] for k in _fixed_by(codes, j) if k != j}
        is_settled = any(_are_twins(column, columns[other]) for other in fixed if other in settled)
        if column.is_measure and (is_settled or _is_a_scale(column)):
            continue
        # Traits are judged in one row for each value, where they are no longer repeated.
        values, rows = np.unique(codes[j], return_index=True)
        traits = {other: fixed[other][rows[values >= 0]] for other in fixed if other not in keys}
        if telling := _telling_traits(column, columns, traits):
            found[name] = telling
        if telling or vocabulary.names_a_category(column.words):
            settled.append(name)
    return found


def _telling_traits(
    column: Column, columns: Mapping[Hashable, Column], traits: dict[Hashable, np.ndarray]
) -> list[Hashable]:
    """Those that say something of their own, if together they show that its values are people."""
    names = (name for name in traits if not (column.is_ordered and _is_smooth(traits[name])))
    names = list(itertools.islice(names, _MOST_TRAITS))
    coarse = {name: traits[name] for name in names if 2 * columns[name].size <= column.size}
    implied = _implied(coarse)
    names = [name for name in names if name not in implied]
    counted = [traits[name] for name in names]
    if column.is_measure:
        if _tell_apart(np.array([coarse[name] for name in names if name in coarse])):
            return []
        # An amount that most rows share, as they do a gain of 0, needs more than flags to show it.
        is_mostly_one = 2 * column.sizes.max() > column.sizes.sum()
        if is_mostly_one and all(_chance_of_agreeing(trait) >= _VARIED for trait in counted):
            return []
        # Two unrelated measures that fix each other, as a salary and a birthday do, name somebody.
        is_pair = lambda other: other.is_measure and _are_twins(column, other)
        counted += [traits[name] for name in names if is_pair(columns[name])]
    return names if _is_enough(column, counted) else []


def _are_twins(column: Column, fixed: Column) -> bool:
    """Whether one that it fixes has nearly as many values."""
    return fixed.size >= _STEADY * column.size


def _is_enough(column: Column, traits: list[np.ndarray]) -> bool:
    """A name such as `town` asks for more traits, and many values of a few rows each for fewer."""
    if not traits or (rows := np.median((sizes := column.sizes).repeat(sizes))) < 2:
        return False
    if vocabulary.names_a_category(column.words):
        return len(traits) >= 3 and column.size >= _CROWD
    is_crowd = column.size >= _CROWD and rows <= _FEW_ROWS and np.median(sizes) > 1
    is_name = column.could_be_a_name and (column.texts or vocabulary.ends_in_id(column.words))
    is_varied = _chance_of_agreeing(traits[0]) < _VARIED
    return len(traits) >= 2 or bool(is_crowd and is_name and is_varied)


def _chance_of_agreeing(codes: np.ndarray) -> float:
    counts = np.bincount(codes[codes >= 0]).astype(float)
    return counts @ (counts - 1) / max(counts.sum() * (counts.sum() - 1), 1)


def _fixed_by(codes: np.ndarray, j: int) -> list[int]:
    """The columns in which two rows agree if they do in column j. Each value has the same say."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero(codes[j] >= 0))
    rows = rows[np.argsort(codes[j, rows], kind="stable")]
    is_first = np.diff(codes[j, rows], prepend=-1) != 0
    starts = rng.permutation(np.flatnonzero(is_first[:-1] & ~is_first[1:]))[:_PAIRS]
    a, b = codes[:, rows[starts]], codes[:, rows[starts + 1]]
    is_known = (a >= 0) & (b >= 0)
    pairs, differing = is_known.sum(1), (is_known & (a != b)).sum(1)
    likely = np.flatnonzero((2 * pairs >= MANY) & (differing <= (1 - _STEADY) * pairs)).tolist()
    by_chance = {k: pairs[k] * (1 - _chance_of_agreeing(a[k, is_known[k]])) for k in likely}
    return [k for k in likely if max(_TELLING, differing[k] / (1 - _STEADY)) <= by_chance[k]]


def _implied(traits: dict[Hashable, np.ndarray]) -> set[Hashable]:
    """Those that mostly follow from a finer one, as a state does from its county."""
    chance = {name: _chance_of_agreeing(codes + 1) for name, codes in traits.items()}
    implied = set()
    for fine, coarse in itertools.combinations(sorted(traits, key=chance.__getitem__), 2):
        if fine not in implied and coarse not in implied:
            both = _chance_of_agreeing(equal_rows(np.c_[traits[fine], traits[coarse]] * 1.0))
            implied |= {coarse} if both > chance[fine] * (1 + chance[coarse]) / 2 else set()
    return implied


def _is_smooth(trait: np.ndarray) -> bool:
    """Whether neighbouring values have like traits, as a number does its logarithm or its band."""
    trait = trait[trait >= 0].astype(float)
    return np.mean(np.diff(trait) ** 2) <= 2 * (1 - _STEADY) * trait.var()


def _is_a_scale(column: Column) -> bool:
    """Whether it is an evenly spaced quantity, as days are. Patients' numbers may be even too."""
    if column.could_be_codes:
        return False
    distances = np.diff(np.unique(column.cells.known).astype(float))
    usual = np.unique((distances / np.median(distances)).round(2), return_counts=True)[1].max()
    return usual >= _REGULAR * len(distances)


def _tell_apart(traits: np.ndarray) -> bool:
    """Whether they settle the value far better than chance, as two towns do their distance."""
    if not len(traits):
        return False
    chance = np.prod([_chance_of_agreeing(trait + 1) for trait in traits])
    is_telling = chance * traits.shape[1] ** 2 / 2 >= _TELLING
    return bool(is_telling and 2 * _chance_of_agreeing(equal_rows(traits.T * 1.0)) < chance)
