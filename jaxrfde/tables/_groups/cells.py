"""Scores, fills and predicts the rows of groups, each in the light of its group's others.

A row's own conditional is given the earlier rows. Later ones weigh its particles, by how likely
each makes them.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains import answers
from jaxrfde._chains.particles import weighted_quantiles
from jaxrfde._conditional.head import NEVER
from jaxrfde._core.arrays import pick
from jaxrfde._core.progress import counting
from jaxrfde._rules.protocol import Span
from jaxrfde._rules.sums import Sum
from jaxrfde._rules.table import view_of
from jaxrfde.tables._columns.labels import CATEGORY, Category
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._groups.sequences import History, Sequences
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._questions import cells

_TELLING_ROWS = 4  # of a group, that weigh its constant columns
_PASTS, _LEVELS = 16, (np.arange(32) + 0.5) / 32  # that are drawn for a forecast, and pooled


def log_density(model: GroupModel, sequences: Sequences) -> np.ndarray:
    """A group's own density joins its first row's."""
    (groups, rows), is_child = model.layout.tables(sequences), sequences.is_child
    scores = model.layout.changed(sequences).sum(1) * np.log(float(model.rows.chains.unseen))
    rows = rows[is_child]
    scores[is_child] += model.by_place(rows, lambda part, at: cells.log_density(part, rows[at]))
    if model.groups is not None:
        scores[sequences.starts] += cells.log_density(model.groups, groups)
    return scores


def fill(
    key: Array | None, model: GroupModel, sequences: Sequences, is_gap: np.ndarray, pooled: int = 1
) -> np.ndarray:
    """These cells of the sorted rows. Without a key, each takes its likeliest value."""
    layout, d = model.layout, len(model.layout.varying)
    sequences = layout.foreseeing(sequences._replace(x=(x := sequences.x.copy())))
    _solve_backwards(model, sequences)
    if model.groups is not None:
        groups = layout.group_table(sequences)
        is_wanted = np.logical_or.reduceat(is_gap[:, layout.constant], sequences.starts)
        is_wanted = np.pad(is_wanted, ((0, 0), (0, 1))) & np.isnan(groups)
        evidence = functools.partial(_of_first_rows, model, sequences)
        group_key = None if key is None else jax.random.fold_in(key, 1)
        groups = cells.fill(group_key, model.groups, groups, is_wanted, evidence)
        told = x[:, layout.constant]
        x[:, layout.constant] = np.where(np.isnan(told), groups[sequences.groups, :-1], told)

    contexts = layout.contexts(sequences)
    history = layout.first_history(contexts[sequences.starts])
    with counting(sequences.by_place(), int(sequences.lengths.max())) as places:
        for place, (live, rows) in enumerate(places):
            grid, before = layout.cells_of(rows), pick(history, live)
            if (is_wanted := is_gap[grid] & np.isnan(x[grid])).any():
                for k in (0, 1) if layout.seasons else ():  # which may have been filled by now
                    at = rows[sequences.lengths[live] > place + k] + k
                    contexts[at, :-1] = layout.seasons_before(x, at, place + k)
                table = layout.row_table(x[grid], contexts[rows], place, before)
                evidence = _of_next_row(model, sequences, rows, contexts, before)
                is_wanted = np.pad(is_wanted, ((0, 0), (0, layout.has_step)))
                table = cells.fill(key, model.at(place), table, is_wanted, evidence, pooled)
                x[grid] = table[:, :d]
            history.put(live, layout.after(before, x[grid]))
    return x


def predict(model: GroupModel, sequences: Sequences, j: int, levels: np.ndarray) -> np.ndarray:
    """For each sorted row: its labels' probabilities, or its mean and quantiles."""
    sequences = (layout := model.layout).foreseeing(sequences)
    if j in layout.constant and model.groups is not None:
        groups, k = layout.group_table(sequences), layout.constant.index(j)
        groups[:, k], evidence = np.nan, functools.partial(_of_first_rows, model, sequences)
        return cells.predict(model.groups, groups, k, levels, evidence)[sequences.groups]
    is_unknown = _unknown_cells(model, sequences)
    running = np.cumsum(is_unknown.any(1))
    before = running - is_unknown.any(1)
    is_far = before > before[sequences.starts][sequences.groups]
    is_far |= is_unknown[:, layout.constant].any(1)
    rows = np.flatnonzero(sequences.is_child & ~is_far)
    near = _predict_rows(model, sequences, sequences, rows, j, levels)
    found = np.full((len(sequences.x), near.shape[1]), np.nan)
    found[rows] = near
    if (is_far := is_far & sequences.is_child).any():
        found[is_far] = _forecast(model, sequences, is_far, j, levels)
    if j != layout.order and layout.has_history and model.schema.codecs[j].kind != CATEGORY:
        settled = _previous_by_sums(model, layout.tables(sequences)[1])[1:, layout.varying.index(j)]
        rows = np.flatnonzero(~np.isnan(settled) & (sequences.places[1:] > 0))
        found[rows] = settled[rows, None]
    return found


def _predict_rows(
    model: GroupModel, known: Sequences, pasts: Sequences, rows: np.ndarray, j: int, levels: Any
) -> np.ndarray:
    """`pasts` are the same sequences, and perhaps filled. Only earlier rows are read from them."""
    layout = model.layout
    k, x = layout.varying.index(j), known.x[layout.cells_of(rows)]
    contexts = layout.contexts(pasts)
    x[:, k], before = np.nan, pick(layout.histories(pasts, contexts), rows)
    table = layout.row_table(x, contexts[rows], known.places[rows], before)

    def ask(part: TableModel, at: np.ndarray) -> np.ndarray:
        evidence = _of_next_row(model, known, rows[at], contexts, pick(before, at))
        return cells.predict(part, table[at], k, levels, evidence, 1 if pasts is known else _PASTS)

    return model.by_place(table, ask)


def _unknown_cells(model: GroupModel, sequences: Sequences) -> np.ndarray:
    """Gaps of a kind that training never had, as in rows that are yet to come."""
    layout, found = model.layout, np.isnan(sequences.x)
    parts = (model.groups, layout.constant), *((model.at(k), layout.varying) for k in (0, 1))
    for part, columns in parts:
        for k, j in enumerate(columns):
            found[:, j] &= part is not None and part.chains.heads[k].prior[0] < NEVER / 2
    found[:, layout.constant] &= np.isnan(layout.constants(sequences))
    return found & sequences.is_child[:, None]


def _forecast(
    model: GroupModel, sequences: Sequences, is_asked: np.ndarray, j: int, levels: np.ndarray
) -> np.ndarray:
    """Of rows that follow unknown cells: pooled over a few draws of those."""
    groups = np.unique(sequences.groups[is_asked])
    rows = np.tile(np.flatnonzero(np.isin(sequences.groups, groups)), _PASTS)
    lengths = np.tile(sequences.lengths[groups], _PASTS)
    copies = Sequences(sequences.x[rows], rows, np.cumsum(lengths) - lengths, lengths)
    is_wanted = _unknown_cells(model, copies := model.layout.foreseeing(copies))
    is_wanted[model.layout.cells_of(copies.lasts)] = False  # a last row is no other's past
    pasts = copies._replace(x=fill(jax.random.key(0), model, copies, is_wanted, _PASTS))
    found = _predict_rows(model, copies, pasts, np.flatnonzero(is_asked[rows]), j, _LEVELS)
    found = found.reshape(_PASTS, is_asked.sum(), -1)
    if isinstance(model.schema.codecs[j], Category):
        return found.mean(0)
    values = found[..., 1:].swapaxes(0, 1).reshape(is_asked.sum(), -1)
    return np.c_[found[..., 0].mean(0), weighted_quantiles(values, np.ones(values.shape), levels)]


def _of_next_row(
    model: GroupModel, sequences: Sequences, rows: np.ndarray, contexts: np.ndarray, before: History
) -> answers.Evidence:
    """A next row that holds nothing but its order is yet to come, and tells nothing."""
    layout, groups = model.layout, sequences.groups_at(rows)
    places = rows - sequences.starts[groups]
    next_rows = sequences.x[np.minimum(rows + 1, len(sequences.x) - 1)]
    is_told = np.any(~np.isnan(next_rows[:, layout.told()]), axis=1)
    is_told &= (places + 1 < sequences.lengths[groups]) & layout.has_history

    def evidence(at: np.ndarray, particles: np.ndarray) -> np.ndarray:
        n, k, _ = particles.shape
        found, has_next = np.zeros((n, k)), is_told[at]
        at = at[has_next].repeat(k)
        tried = particles[has_next, :, : len(layout.varying)]
        history = layout.after(pick(before, at), tried.reshape(len(at), len(layout.varying)))
        following = sequences.x[layout.cells_of(rows[at] + 1)]
        table = layout.row_table(following, contexts[rows[at] + 1], places[at] + 1, history)
        found[has_next] = _log_likelihood(model, table).reshape(-1, k)
        return found

    return evidence


def _of_first_rows(model: GroupModel, sequences: Sequences, at: np.ndarray, particles: Any) -> Any:
    """The evidence for these groups' particles."""
    layout, (n, k, _) = model.layout, particles.shape
    found, history = np.zeros((n, k)), History.empty(n * k, len(layout.varying))
    for place in range(_TELLING_ROWS):
        has_row = sequences.lengths[at] > place
        rows = (sequences.starts[at] + place * has_row).repeat(k)
        told, is_used = sequences.x[layout.cells_of(rows)], has_row.repeat(k)
        table = layout.row_table(told, particles.reshape(n * k, -1), place, history)
        found[has_row] += _log_likelihood(model, table[is_used]).reshape(-1, k)
        history = layout.after(history, told)
    return found


def _log_likelihood(model: GroupModel, table: np.ndarray) -> np.ndarray:
    log_known = lambda part, at: answers.log_known(part.chains, part.centre(table[at]))
    return model.by_place(table, log_known)


def _solve_backwards(model: GroupModel, sequences: Sequences) -> None:
    """Fills, in place, the gaps that a sum across rows settles from a later row."""
    layout, x = model.layout, sequences.x
    if not layout.has_history:
        return
    table = layout.tables(sequences)[1]
    for _, rows in list(sequences.by_place())[:0:-1]:
        table[rows, : len(layout.varying)] = x[layout.cells_of(rows)]
        grid = layout.cells_of(rows - 1)
        x[grid] = np.where(np.isnan(x[grid]), _previous_by_sums(model, table[rows]), x[grid])


def _previous_by_sums(model: GroupModel, table: np.ndarray) -> np.ndarray:
    """What these rows' exact sums say that the row before had, or NaN."""
    columns, view = model.layout.previous_columns, view_of(table.T)
    found, spans = np.full((len(table), len(columns)), np.nan), lambda k: Span(*view.x[[k, k]])
    for rule in model.rows.chains.rules.formulas:
        is_exact = isinstance(rule, Sum) and not (rule.slack or rule.share_broken)
        for k in (source for source in rule.sources if is_exact and source in columns):
            with np.errstate(all="ignore"):
                middle = sum(rule.reach(k, spans, view)) / 2
            middle = np.where(rule.is_in_force(spans, view), middle, np.nan)
            found[:, k - columns.start] = np.fmax(found[:, k - columns.start], middle)
    return found
