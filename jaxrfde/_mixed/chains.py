"""Scores and draws rows, a column at a time. Rows are centred; given columns come last."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns import questions
from jaxrfde._columns.conditional import Conditional
from jaxrfde._columns.head import Head
from jaxrfde._columns.inputs import TRAITS
from jaxrfde._columns.lesson import BLOCK, LIGHT
from jaxrfde._core.batches import in_blocks
from jaxrfde._core.programs import (
    array_module,
    between_programs,
    fold,
    in_turn,
    is_dispatching,
    program,
    put,
    switch,
    to_device,
)
from jaxrfde._fit.drawing import by_member, uniform_rows
from jaxrfde._mixed.blocks import Block, fillers_of, modelled, pick, read

if TYPE_CHECKING:
    from jaxrfde._mixed.model import Chains


def in_blocks_of(
    model: "Chains", rows: Any, shared: tuple, *, f: Callable[..., Any], size: int, static: tuple
) -> Any:
    model = between_programs(model)
    return in_blocks(lambda block: f(model, block, *shared, **dict(static)), rows, size)


def log_prob(model: "Chains", rows: Any) -> Any:
    numpy, d, members = array_module(), model._centring.d, len(model._orders)
    is_infinite = numpy.isinf(rows.T)
    x = numpy.where(is_infinite, 0, rows.T)
    traits = to_device(read(model._blocks, x))

    def of_block(block: Block) -> Array:
        def of_column(i: Array) -> Array:
            head, own = pick(block.heads, i), x[block.columns[i]]
            score = lambda m: questions.place(pick(block.conditionals, m, i), head, traits, own)[0]
            return with_unseen(in_turn(score, members), head, own, model._unseen)

        return in_turn(of_column, len(block.columns)).sum(0)

    scores = sum(map(of_block, modelled(model._blocks)))
    with np.errstate(invalid="ignore"):
        total = np.logaddexp.reduce(scores) if is_dispatching() else jax.nn.logsumexp(scores, 0)
    mean = numpy.where(is_infinite[:d].any(0), -np.inf, total - np.log(members, dtype=x.dtype))
    return numpy.where(is_answerable(model, rows, slice(None)), mean, np.nan)


def ask(model: "Chains", rows: Any, *shared: Any, question: Callable[..., Any]) -> Any:
    """One of `questions`, for a model of one column."""
    numpy, (block,) = array_module(), modelled(model._blocks)
    traits = read(model._blocks, numpy.where(numpy.isinf(rows), 0, rows).T)
    own = pick(block.conditionals, 0, 0), pick(block.heads, 0)
    answers = numpy.asarray(question(*own, traits, rows[:, 0], *shared))
    return numpy.where(is_answerable(model, rows), answers.T, np.nan).T


def is_answerable(model: "Chains", rows: Any, known: slice | None = None) -> Any:
    """Whether the model is valid, no given value is infinite, and any NaN can be a gap."""
    numpy, d = array_module(), model._centring.d
    has_nan = numpy.isnan(rows[:, known or slice(d, None)]).any(1)
    return model._is_valid & ~numpy.isinf(rows[:, d:]).any(1) & (model._has_gaps | ~has_nan)


@program(light_below=LIGHT, level=1)
def with_unseen(scores: Array, head: Head, x: Array, unseen: Array) -> Array:
    """Half of the unseen mass goes to a gap, and half is spread over everything else."""
    broad = jnp.where(jnp.isnan(x), 0, head.log_broad(x)) - np.log(2, dtype=x.dtype)
    mixed = jnp.logaddexp(scores + jnp.log1p(-unseen), jnp.maximum(broad, -1e30) + jnp.log(unseen))
    return jnp.where(jnp.isneginf(broad), broad, mixed)


def sample(key: Array, model: "Chains", given: Any, *, n: int) -> Any:
    numpy, d, members = array_module(), model._centring.d, len(model._orders)
    model = between_programs(model)
    choices, u = uniform_rows(key, n, d, members, model._unseen.dtype)
    rows = u[:, :d] if given is None else numpy.concatenate([u[:, :d], given], 1)

    def draw(member: Array, rows: Any) -> Any:
        conditional = lambda block, i: pick(block.conditionals, member, i)
        return _draw(
            model,
            model._orders[member],
            conditional,
            rows,
            numpy.ones((len(rows), d), bool),
            np.True_,
        )

    drawn = by_member(draw, choices, rows, members, BLOCK)
    return numpy.where(is_answerable(model, rows)[:, None], drawn[:, :d], np.nan)


def fill(key: Array, model: "Chains", rows: Any, is_hidden: Any, *, allows_gaps: bool) -> Any:
    """Draws the hidden cells one after another, each given all that is known by then."""
    numpy, d = array_module(), model._centring.d
    model, rows, is_hidden = between_programs((model, rows, is_hidden))
    u = uniform_rows(key, len(rows), d, 1, rows.dtype)[1][:, :d]
    rows = numpy.concatenate([numpy.where(is_hidden, u, rows[:, :d]), rows[:, d:]], 1)
    filler = lambda block, i: pick(fillers_of(block), i)
    order, gaps = model._orders[0], np.bool_(allows_gaps)
    draw = lambda block: _draw(model, order, filler, block[0], block[1], gaps)
    drawn = in_blocks(draw, (rows, is_hidden), BLOCK)
    is_valid = is_answerable(model, rows, slice(None)) & ~numpy.isinf(rows).any(1)
    return numpy.where(is_valid[:, None], drawn[:, :d], np.nan)


def _draw(
    model: "Chains",
    order: Array,
    conditional: Callable[[Block, Array], Conditional],
    rows: Any,
    is_hidden: Any,
    allows_gaps: Any,
) -> Any:
    """The hidden cells hold uniform numbers, which become values."""
    numpy, blocks = array_module(), modelled(model._blocks)
    slots = numpy.argsort(numpy.concatenate([block.columns for block in blocks]))
    which = numpy.concatenate(
        [numpy.full(len(block.columns), k) for k, block in enumerate(blocks)]
    )[slots]
    within = numpy.concatenate([numpy.arange(len(block.columns)) for block in blocks])[slots]

    def draw_column(position: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        (x, traits), j = state, order[position]

        def draw(block: Block) -> tuple[Array, Array]:
            own = conditional(block, within[j]), pick(block.heads, within[j])
            return _draw_column(*own, traits, x[j], is_hidden[:, j], allows_gaps)

        values, own = switch(which[j], [functools.partial(draw, block) for block in blocks])
        return put(x, j, values), put(traits, TRAITS * j + np.arange(TRAITS), own)

    x = numpy.array(rows.T)
    return fold(draw_column, (x, read(model._blocks, x, is_hidden.T)), len(order))[0].T


@program()
def _draw_column(
    conditional: Conditional,
    head: Head,
    traits: Array,
    x: Array,
    is_hidden: Array,
    allows_gaps: Array,
) -> tuple[Array, Array]:
    x = jnp.where(
        is_hidden, conditional.law(head, traits).draw(jnp.where(is_hidden, x, 0.5), allows_gaps), x
    )
    return x, jnp.stack(head.traits(x))
