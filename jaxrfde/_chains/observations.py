"""Turns a table's rows into observations, in NumPy: what counts once, and is held out together."""

from typing import Any, NamedTuple

import numpy as np

from jaxrfde._core.arrays import numpy_of, scramble
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.programs import stacked
from jaxrfde._data import columns, repeats
from jaxrfde._data.folds import fold_positions, named_positions
from jaxrfde._data.gate import MIN_COUNT, Gate
from jaxrfde._data.steps import Lattice, lattice_of
from jaxrfde._data.thinning import thin

NO_OWNER = -1  # any lower number is no owner either, and names the row
_ENTROPY_ROWS = 2**13
_LEAST_OWNERS = 5  # for some to be held out whole


class HolderKind(NamedTuple):
    """Of one kind, or a stack of kinds. The arrays have an entry for each observation."""

    firsts: Any  # the index of the first observation of the same person or thing
    folds: Any
    least_share: Any  # of the folds, that is sure to hold some rows
    identities: Any  # of each one's owner, or else of its values before they were spread
    by_identity: Any  # the order that sorts them


class Observations(NamedTuple):
    x: Any  # (d, n)
    weights: Any
    holders: HolderKind  # stacked
    held_by: (
        AnyArray  # (d,): the kind of holder that is held out whole while each column is learned
    )
    sides: Any  # of the table, if each is held out by half the members; or None
    is_held: Any  # marks the caller's validation rows; or None
    spreads: Lattice  # a stack of the lattices over whose steps each column's values were spread


def identities(x: AnyArray, owners: AnyArray) -> Any:
    of_cells = repeats.fingerprints(_without_nan(x))
    return numpy_of(x).where(owners == NO_OWNER, of_cells, scramble(owners.astype(np.uint32)))


def _without_nan(x: Any) -> Any:
    """Gaps become one value, so that they compare as equal."""
    return numpy_of(x).nan_to_num(x, nan=float(np.finfo(x.dtype).min) / 4)


def spread_over_steps(x: AnyArray, steps: AnyArray, bounds: AnyArray, draws: AnyArray) -> Any:
    numpy = numpy_of(x)
    lo, hi = (numpy.clip(x + sign * steps / 2, *bounds.T) for sign in (-1, 1))
    return numpy.where(steps > 0, numpy.minimum(lo + (hi - lo) * draws, hi), x)


def find_repeats(x: Any, weights: Any, owners: np.ndarray) -> repeats.Repeats:
    """Rows with different owners are never equal."""
    x = _without_nan(x)
    names = repeats.fingerprints(x) + scramble(owners.astype(np.uint32))
    first, totals = repeats.merge_equal_rows(names, weights)
    picked, shares = thin(totals, _ENTROPY_ROWS)
    entropy = columns.entropy(columns.sort_columns(x[picked], shares))
    if ((owners >= 0) & (weights > 0)).any():  # then the table is no tally
        entropy = entropy._replace(unweighted=np.inf)
    return repeats.weigh_repeats(first, weights, totals, entropy, x.dtype.type(1))


def observe_rows(
    seed: Any,
    rows: tuple[Any, ...],
    validation: Any,
    spreads: Any,
    bounds: Any,
    size: int,
    has_names: bool = False,
) -> Observations:
    """`size` observations from rows and their weights, owners and sides; then any validation rows.

    The owners have a column for each kind. Values are spread over the widths in `spreads`, or
    where one is NaN, over the step of any ties. If the owners are names, they decide who is held
    out, and otherwise the rows' places do.
    """
    x, weights, owners, sides = rows
    compared = x if sides is None else np.c_[x, sides.astype(x.dtype)]
    merged = find_repeats(np.where(weights[:, None] > 0, compared, 0), weights, owners[:, 0])
    picked, weights = repeats.one_row_each(merged, size)
    x, weights, is_held = x[picked], weights.astype(x.dtype), None
    # A row that stands for several people is dealt out among them.
    start, people = np.searchsorted(picked, picked), merged.holders[picked].clip(1, size)
    strangers = start + (np.arange(size) - start) % people.astype(int)
    if np.isnan(spreads).any():
        spreads = np.where(np.isnan(spreads), _tie_steps(x, weights), spreads).astype(x.dtype)
    lattices = lattice_of(x[weights > 0], spreads)
    if validation is not None:
        x, weights = map(np.concatenate, zip((x, weights), validation, strict=True))
        is_held = np.arange(len(x)) >= size

    of_kind = lambda kind: _holders(seed, x, weights, kind, strangers, has_names)
    holders = stacked(list(map(of_kind, owners[picked].T)))
    gate = Gate.of(holders.firsts[:, :size], MIN_COUNT, np.asarray(weights[:size]))
    held_by = np.array([gate.kind_behind(column) for column in x[:size].T], np.int32)
    held_by *= holders.least_share[held_by] > 0
    if spreads.any():
        rng, real = np.random.default_rng(int(seed) + 1), np.where(weights > 0, x.T, np.inf)
        draws = np.stack([_even_among_ties(column, rng) for column in real], 1).astype(x.dtype)
        x = spread_over_steps(x, spreads, bounds, draws)
    sides = None if sides is None else sides[picked]
    return Observations(x.T, weights, holders, held_by, sides, is_held, lattices)


def _holders(
    seed: Any, x: Any, weights: Any, owners: Any, strangers: np.ndarray, has_names: bool
) -> HolderKind:
    """Any rows past the owners are the caller's validation rows. With no owner, a row's holder is
    the one in `strangers`.
    """
    size, slots = len(owners), np.arange(len(x))
    first_owned = repeats.merge_equal_rows(owners, weights[:size])[0]
    leaders = np.where(owners < 0, slots[:size], first_owned)
    firsts = np.r_[np.where(owners < 0, strangers, leaders), slots[size:]]
    count = ((leaders == slots[:size]) & (weights[:size] > 0)).sum()
    leaders, least_share = np.r_[leaders, slots[size:]], 2 / max(count, 1)
    if count < _LEAST_OWNERS:
        leaders, least_share = slots, 0
    folds = fold_positions(seed, weights * (leaders == slots))
    names = np.where(weights[:size] > 0, identities(x[:size], owners), np.uint32(0))
    if has_names:
        named = np.flatnonzero((weights * (leaders == slots))[:size])
        folds[named] = named_positions(seed, names[named])
    order, folds = np.argsort(names, kind="stable").astype(np.int32), folds[leaders]
    return HolderKind(firsts.astype(np.int32), folds, np.float32(least_share), names, order)


def _even_among_ties(column: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Numbers in [0, 1), in a random order. Independent ones have clumps, which a model learns."""
    order, draws = np.lexsort((rng.random(len(column)), column)), np.empty(len(column))
    first, stop = (column[order].searchsorted(column[order], side) for side in ("left", "right"))
    draws[order] = (np.arange(len(column)) - first + rng.random(len(column))) / (stop - first)
    return draws


def _tie_steps(x: Any, weights: Any) -> Any:
    picked, shares = thin(weights, columns.SAMPLE_ROWS)
    ordered = columns.sort_columns(x[picked], np.sign(shares))  # pyright: ignore[reportArgumentType]
    return columns.map_columns(lambda column: columns.tie_lattice(column, None)[0].step, ordered)
