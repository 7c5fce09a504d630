"""What the walk does at one cell: it scores the cell if it is known, and draws it if not."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._chains import ruled
from jaxrfde._chains.packing import Packed
from jaxrfde._chains.ruled import Fixed
from jaxrfde._chains.steering import Hidden, draw_hidden, spans_in
from jaxrfde._conditional.conditional import Conditional, Law
from jaxrfde._conditional.head import Head
from jaxrfde._core.arrays import numpy_of, select, take

_IMPOSSIBLE = 20.0  # nats by which a cell's unseen mass outweighs its conditional's
_BROKEN = 30.0  # nats more against a broken formula, so that it is chosen only if all break one


class Cells(NamedTuple):
    """The rows of a question. All but `x` may cover only the modelled columns, or be left out."""

    x: Any  # (n, d). A known NaN is a gap. A hidden cell holds NaN, or the level to draw it at
    is_hidden: Any = None
    allows_gap: Any = None  # where it is hidden
    seeds: Any = None  # (n,)
    ranges: Any = None  # (n, d, 2): a hidden cell is above the first, and at most the second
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


def total(seen: Any, unseen: Any) -> Any:
    """It is -inf outside the caller's bounds."""
    numpy = numpy_of(seen)
    both = numpy.logaddexp(seen, numpy.maximum(unseen, -1e30))
    return numpy.where(numpy.isneginf(unseen), -np.inf, both)


def visit(
    chains: Packed,
    conditional: Conditional,
    cells: Cells,
    is_before: Array,
    j: Array,
    particles: Particles,
    steers: bool,
) -> Outcome:
    """If it `steers`, hidden cells are drawn so as to keep the formulas whose results are known."""
    rows, features, levels = particles
    column: Any = lambda a: None if a is None else take(a, j, rows).T
    x, is_hidden = column(cells.x), column(cells.is_hidden)
    known = jnp.where(jnp.isinf(x), 0, x)
    untouched = Outcome(known, *[jnp.zeros_like(x)] * (len(Outcome._fields) - 1))

    def modelled() -> Outcome:
        fix, room = ruled.limits_on(chains.formulas, is_before, j, features)
        reading = conditional.read(features, room)

        def with_head(head: Head) -> Outcome:
            law = ruled.under_rules(conditional.law(head, reading), fix, room)
            rank = reading.context.prediction[1]
            score = lambda: _score(chains, law, j, known, rank, column(cells.is_strict))
            if is_hidden is None or levels is None:
                return score()

            def draw() -> Outcome:
                u = jnp.where(jnp.isnan(x), levels, x)
                hidden = Hidden(features, u, column(cells.allows_gap), column(cells.ranges))
                formulas = chains.formulas if steers else None
                spans = formulas and spans_in(formulas, cells, rows, is_before, features)
                value, log_mass = draw_hidden(law, j, hidden, formulas, spans, chains.unseen)
                return untouched._replace(value=value, start=u, log_weight=log_mass)

            drawn = lax.cond(is_hidden.any(), draw, lambda: untouched)
            return select(is_hidden, drawn, lax.cond(is_hidden.all(), lambda: untouched, score))

        return chains.heads.switch(j, with_head, is_modelled=True)

    return lax.cond(j < chains.targets, modelled, lambda: untouched)


def _score(
    chains: Packed, law: Law | Fixed, j: Array, x: Array, rank: Array, is_strict: Array | None
) -> Outcome:
    """Half of the unseen mass goes to a gap, and half is spread over all else."""
    head, place, is_gap = law.head, law.place(x), jnp.isnan(x)
    seen = law.log_gap_or_not(is_gap) + jnp.where(is_gap, 0, place.log_density)
    seen += jnp.log1p(-chains.unseen)
    unseen = jnp.where(is_gap, 0, head.log_broad(x)) + jnp.log(chains.unseen / 2)
    log_weight = log_density = total(seen, unseen)
    log_ratio = jnp.logaddexp(0, unseen - seen)
    is_impossible, is_result = log_ratio > _IMPOSSIBLE, False
    is_silent = is_gap | is_impossible
    if isinstance(law, Fixed) and chains.formulas is not None:
        is_result = (jnp.asarray(chains.formulas.rules.results) == j).any()
        log_weight -= jnp.where(is_result & is_impossible, _BROKEN, jnp.zeros_like(x))
        # A cell that a formula fixes has a probability, and not a density.
        unit = jnp.where(law.fix.applies & ~is_gap, law.unit(x), 1)
        log_density += lax.stop_gradient(jnp.log(unit))
        is_silent |= law.fix.applies
    if is_strict is not None:
        is_held = is_result | ~head.is_past(x, head.limits) if head.is_number else True
        log_weight = jnp.where(is_strict & is_held & is_impossible, -np.inf, log_weight)
    rank = jnp.where(is_silent, np.nan, rank)
    return Outcome(x, seen, unseen, *place[:2], rank, log_weight, log_ratio, log_density)
