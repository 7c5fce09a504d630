"""What the walk does at one cell: it scores the cell if it is known, and draws it if not.

Compilation takes time for each operation. So whatever serves every kind of head, such as the trees,
stays outside the switch among heads, and all the places that a cell needs come from one loop.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._chains import ruled, steering
from jaxrfde._chains.heads import Heads
from jaxrfde._chains.packing import Packed
from jaxrfde._chains.ruled import Fixed
from jaxrfde._chains.steering import Aim, Asked
from jaxrfde._conditional import trees
from jaxrfde._conditional.axis import Axis
from jaxrfde._conditional.conditional import Conditional, Reading, Room
from jaxrfde._conditional.head import NEVER, TINY, Head, Place, softplus
from jaxrfde._core.arrays import clamp, entry, select, take

_IMPOSSIBLE = 20.0  # nats by which a cell's unseen mass outweighs its conditional's
_BROKEN = 30.0  # nats more against a broken formula, so that it is chosen only if all break one
_CELL = 2  # the last of three probes; the others are at the ends of a hidden cell's range


class Cells(NamedTuple):
    """The rows of a question. All but `x` may cover only the modelled columns, or be left out."""

    x: Any  # (n, d). A known NaN is a gap. A hidden cell holds NaN, or the level to draw it at
    is_hidden: Any = None
    allows_gap: Any = None  # where it is hidden
    seeds: Any = None  # (n,)
    ranges: Any = None  # (n, d, 2): the least and the greatest that a hidden cell may be; or NaN
    is_strict: Any = None  # known cells that give weight 0, and not the unseen mass, if impossible


class Particles(NamedTuple):
    """Those that are at a cell. They lie along the last axis."""

    rows: Array  # of the cells
    features: Array  # of the columns so far
    levels: Array | None  # at which to draw


class Outcome(NamedTuple):
    """What becomes of a cell. The walk keeps the first six fields, and sums the others."""

    value: Array
    seen: Array  # a known cell's log density under its conditional
    unseen: Array  # and under the mass that is kept for what training never showed
    start: Array  # of its place
    width: Array
    predicted_rank: Array  # which its trees read; NaN where they have no say
    log_weight: Array
    log_ratio: Array  # of its density to the part that is `seen`
    log_density: Array


class _Probe(NamedTuple):
    x: Array
    place: Place
    log_broad: Array
    log_labels: Array  # the log probability of those that steering left open


class Law(NamedTuple):
    """Of column j, for each particle."""

    heads: Heads
    j: Array
    axis: Axis
    conditional: Conditional
    reading: Reading
    room: Room
    fixed: Fixed | None

    def log_gap_and_not(self) -> tuple[Array, Array]:
        odds = self.conditional.gap_odds(self.axis, self.reading)
        both = odds - softplus(odds), -softplus(odds)
        if self.fixed is None:
            return both
        filled = self.fixed.filled * self.fixed.is_empty
        log_filled = jnp.where(filled > 0, jnp.log(filled + TINY), NEVER)
        return select(self.fixed.is_empty, (jnp.log1p(-filled), log_filled), both)

    def distribution(self, head: Head) -> Any:
        found = self.conditional.distribution(head, self.reading, self.room)
        return ruled.within(found, self.room, self.fixed)

    def probe(self, x: Array, aim: Aim | None, draws: Any) -> _Probe:
        """The places of these cells. If it `draws`, it first draws those that `aim` has hidden."""
        forest, inputs, zeros = self.conditional.trees, self.reading.tree_inputs, jnp.zeros_like(x)
        scores = True if aim is None else ~draws | (~aim.is_hidden | aim.is_solved(self.axis)).any()
        candidate, u = None, zeros
        if aim is not None:
            candidate, level = aim.choose(self.fixed)
            u = trees.inverse(forest, inputs, level, draws)

        def with_head(head: Head) -> _Probe:
            found = self.distribution(head)
            if aim is None:
                return _Probe(x, found.place(x), head.log_broad(x), zeros)
            found, log_labels = aim.among_labels(found) if not head.is_number else (found, zeros)
            cells = lax.cond(draws, lambda: found.quantile(u), lambda: zeros)
            cells = jnp.where(draws & aim.is_hidden, aim.settle(self.axis, cells, candidate), x)
            score = lambda: (found.place(cells), head.log_broad(cells))
            place, log_broad = lax.cond(scores, score, lambda: _blank(x)[1:3])
            return _Probe(cells, place, log_broad, log_labels)

        found = self.heads.switch(self.j, with_head, is_modelled=True)
        place = trees.forward(forest, inputs, found.place, scores)
        place = place if self.fixed is None else self.fixed.place(found.x, place)
        return found._replace(place=place)


def law_of(
    chains: Packed, conditional: Conditional, is_before: Array, j: Array, features: Array
) -> Law:
    fix, room = ruled.limits_on(chains.formulas, is_before, j, features)
    axis, reading = entry(chains.heads.axes, j), conditional.read(features)
    fixed = fix and chains.formulas and Fixed.of(axis, fix, chains.formulas.rules)
    return Law(chains.heads, j, axis, conditional, reading, room, fixed)


def visit(
    chains: Packed,
    conditional: Conditional,
    cells: Cells,
    is_before: Array,
    j: Array,
    particles: Particles,
    steers: Any,
) -> Outcome:
    """If it `steers`, hidden cells are drawn so as to keep the formulas whose results are known."""
    (rows, features, levels), formulas = particles, chains.formulas
    column: Any = lambda a: None if a is None else take(a, j, rows).T
    x = column(cells.x)
    known = jnp.where(jnp.isinf(x), 0, x)
    untouched = Outcome(known, *[jnp.zeros_like(x)] * (len(Outcome._fields) - 1))

    def modelled() -> Outcome:
        law = law_of(chains, conditional, is_before, j, features)
        axis, fixed = law.axis, law.fixed
        log_gap, log_filled = log_gaps = law.log_gap_and_not()
        is_strict = column(cells.is_strict)
        if cells.is_hidden is None or levels is None:
            return _scored(chains, law, law.probe(known, None, False), log_gaps, is_strict, False)

        wish, level = None, jnp.where(jnp.isnan(x), levels, x)
        if formulas is not None and steers is not False:
            spans = steering.spans_in(formulas, cells, rows, is_before, features)
            steered, labels = jnp.where(steers, j, -1), chains.heads.most_labels
            wish = steering.wish_for(formulas, steered, spans, features, labels)
        asked = Asked(*map(column, (cells.is_hidden, cells.allows_gap, cells.ranges)))
        aim = steering.take_aim(axis, asked, level, lax.stop_gradient(log_gap), wish, fixed)
        aim, found = _draw(law, known, aim)
        scored = _scored(chains, law, found, log_gaps, is_strict, steers)
        log_mass = aim.log_mass(axis, found.x, scored.log_weight - log_filled, found.log_labels)
        log_weight = log_mass + jnp.where(asked.is_excused(fixed), 0, log_filled)
        drawn = untouched._replace(value=found.x, start=level, log_weight=log_weight)
        return select(asked.is_hidden, drawn, scored)

    return lax.cond(j < chains.targets, modelled, lambda: untouched)


def _draw(law: Law, known: Array, aim: Aim) -> tuple[Aim, _Probe]:
    """If any cell has a range, the CDFs at its ends are found first."""
    if aim.ends is None:
        return aim, law.probe(known, aim, aim.is_hidden.any())
    points = jnp.stack([aim.ends[0], law.axis.after(aim.ends[1]), known])

    def probe(i: Array, carry: tuple[Array, _Probe]) -> tuple[Array, _Probe]:
        cdfs, draws = carry[0], (i == _CELL) & aim.is_hidden.any()
        found = law.probe(entry(points, i), aim._replace(cdfs=cdfs), draws)
        is_set = (jnp.arange(_CELL) == i)[:, None] & aim.has_ends
        return jnp.where(is_set, clamp(found.place.start, 0, 1), cdfs), found

    first = jnp.where((aim.has_ends & aim.is_hidden).any(), 0, jnp.int32(_CELL))
    cdfs, found = lax.fori_loop(first, jnp.int32(_CELL + 1), probe, (aim.cdfs, _blank(known)))
    return aim._replace(cdfs=cdfs), found


def _blank(like: Array) -> _Probe:
    zeros = jnp.zeros_like(like)
    return _Probe(zeros, Place(zeros, zeros, zeros), zeros, zeros)


def _scored(
    chains: Packed, law: Law, found: _Probe, log_gaps: Any, is_strict: Array | None, steers: Any
) -> Outcome:
    """Half of the unseen mass goes to a gap, and half is spread over all else."""
    (x, place, log_broad, _), is_gap = found, jnp.isnan(found.x)
    seen = jnp.where(is_gap, log_gaps[0], log_gaps[1] + place.log_density)
    seen += jnp.log1p(-chains.unseen)
    unseen = jnp.where(is_gap, 0, log_broad) + jnp.log(chains.unseen / 2)
    is_outside, floor = jnp.isneginf(unseen), clamp(unseen, -1e30, np.inf)  # the caller's bounds
    total = jnp.where(floor > seen, floor, seen) + softplus(-abs(floor - seen))
    log_weight = log_density = jnp.where(is_outside, -np.inf, total)
    is_impossible, is_result = total - seen > _IMPOSSIBLE, False
    is_silent = is_gap | is_impossible
    if law.fixed is not None and chains.formulas is not None:
        is_result = (jnp.asarray(chains.formulas.rules.results) == law.j).any()
        log_weight = jnp.where(steers & is_result & is_impossible, log_weight - _BROKEN, log_weight)
        # A cell that a formula fixes has a probability, and not a density.
        log_unit = lax.stop_gradient(law.fixed.log_unit(x))
        is_loose = (law.fixed.filled > 0) & (law.axis.step == 0) & ~law.fixed.is_candidate(x).any(0)
        log_density += jnp.where(law.fixed.fix.applies & ~is_gap & ~is_loose, log_unit, 0)
        is_silent |= law.fixed.fix.applies
    if is_strict is not None:
        is_held = is_strict & (is_result | ~law.axis.is_past_limits(x))
        log_weight = jnp.where(is_held & is_impossible, -np.inf, log_weight)
    rank = jnp.where(is_silent, np.nan, law.reading.prediction[1])
    return Outcome(x, seen, unseen, *place[:2], rank, log_weight, total - seen, log_density)
