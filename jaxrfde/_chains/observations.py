"""Turns a table's rows into observations, in NumPy: what counts once, and is held out together."""

from typing import Any, NamedTuple

import numpy as np

from jaxrfde._core.arrays import map_first_axis, scramble
from jaxrfde._core.modes import xp
from jaxrfde._data import columns
from jaxrfde._data.folds import fold_positions
from jaxrfde._data.repeats import (
    Repeats,
    fingerprints,
    merge_equal_rows,
    one_row_each,
    weigh_repeats,
)
from jaxrfde._data.steps import lattice_of
from jaxrfde._data.thinning import thin

NO_OWNER = -1
_ENTROPY_ROWS = 2**13
_LEAST_OWNERS = 5  # for some to be held out whole


class Observations(NamedTuple):
    x: Any  # (d, n)
    weights: Any
    holders: Any  # the index of the first observation of the same person or thing
    folds: Any
    least_share: Any  # of the folds, that is sure to hold some rows
    is_held: Any  # marks the caller's validation rows; or None
    spreads: Any  # a stack of the lattices over whose steps each column's values were spread
    identities: Any  # of each one's owner, or else of its values before they were spread
    by_identity: Any  # the order that sorts them


def identities(x: Any, owners: Any) -> Any:
    x = xp.nan_to_num(x, nan=float(np.finfo(x.dtype).min) / 4)
    return xp.where(owners == NO_OWNER, fingerprints(x), scramble(owners.astype(np.uint32)))


def spread_over_steps(x: Any, steps: Any, bounds: Any, draws: Any) -> Any:
    lo, hi = (xp.clip(x + sign * steps / 2, *bounds.T) for sign in (-1, 1))
    return xp.where(steps > 0, xp.minimum(lo + (hi - lo) * draws, hi), x)


def find_repeats(x: Any, weights: Any, owners: np.ndarray) -> Repeats:
    """Rows with different owners are never equal."""
    x = np.nan_to_num(x, nan=float(np.finfo(x.dtype).min) / 4)
    first, totals = merge_equal_rows(fingerprints(x) + scramble(owners.astype(np.uint32)), weights)
    picked, shares = thin(totals, _ENTROPY_ROWS)
    entropy = columns.entropy(columns.sort_columns(x[picked], shares))
    if ((owners != NO_OWNER) & (weights > 0)).any():  # then the table is no tally
        entropy = entropy._replace(unweighted=np.inf)
    return weigh_repeats(first, weights, totals, entropy, x.dtype.type(1))


def observe_rows(
    seed: Any, rows: tuple[Any, Any, Any], validation: Any, spreads: Any, bounds: Any, size: int
) -> Observations:
    """`size` observations from rows, their weights and their owners; then any validation rows.

    Values are spread over the widths in `spreads`, or where one is NaN, over the step of any ties.
    """
    x, weights, owners = rows
    repeats = find_repeats(np.where(weights[:, None] > 0, x, 0), weights, owners)
    picked, weights = one_row_each(repeats, size)
    x, owners, weights, slots = x[picked], owners[picked], weights.astype(x.dtype), np.arange(size)
    start, people = np.searchsorted(picked, picked), repeats.holders[picked].clip(1, size)
    leaders = np.where(owners == NO_OWNER, slots, merge_equal_rows(owners, weights)[0])
    holders = np.where(owners == NO_OWNER, start + (slots - start) % people.astype(int), leaders)
    n_leaders, is_held = ((leaders == slots) & (weights > 0)).sum(), None
    leaders, least_share = (slots, 0) if n_leaders < _LEAST_OWNERS else (leaders, 2 / n_leaders)
    names = np.where(weights > 0, identities(x, owners), np.uint32(0))
    if np.isnan(spreads).any():
        spreads = np.where(np.isnan(spreads), _tie_steps(x, weights), spreads).astype(x.dtype)
    if validation is not None:
        x, weights = map(np.concatenate, zip((x, weights), validation, strict=True))
        slots = np.arange(len(x))
        is_held, (leaders, holders) = (
            slots >= size,
            (np.r_[a, slots[size:]] for a in (leaders, holders)),
        )

    lattices = lattice_of(x[:size][weights[:size] > 0], spreads)
    folds = fold_positions(seed, weights * (leaders == slots))[leaders]
    if spreads.any():
        rng, real = np.random.default_rng(int(seed) + 1), np.where(weights > 0, x.T, np.inf)
        draws = np.stack([_even_among_ties(own, rng) for own in real], 1).astype(x.dtype)
        x = spread_over_steps(x, spreads, bounds, draws)
    holders, least_share = holders.astype(np.int32), np.float32(least_share)
    order = np.argsort(names, kind="stable").astype(np.int32)
    return Observations(x.T, weights, holders, folds, least_share, is_held, lattices, names, order)


def _even_among_ties(column: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Numbers in [0, 1), in a random order. Independent ones have clumps, which a model learns."""
    order, draws = np.lexsort((rng.random(len(column)), column)), np.empty(len(column))
    first, stop = (column[order].searchsorted(column[order], side) for side in ("left", "right"))
    draws[order] = (np.arange(len(column)) - first + rng.random(len(column))) / (stop - first)
    return draws


def _tie_steps(x: Any, weights: Any) -> Any:
    picked, shares = thin(weights, columns.SAMPLE_ROWS)
    ordered = columns.sort_columns(x[picked], np.sign(shares))  # pyright: ignore[reportArgumentType]
    return map_first_axis(lambda column: columns.tie_lattice(column, None)[0].step, ordered)
