"""Judges rows against a model: how odd each is, the cell most to blame, and what it should be."""

from typing import NamedTuple

import numpy as np

from jaxrfde._chains import answers
from jaxrfde._chains.chains import on_rows
from jaxrfde._chains.suspicion import BROKEN_RULE, suspicion
from jaxrfde._rules.protocol import Formula
from jaxrfde.tables._columns.dtypes import make_column
from jaxrfde.tables._columns.labels import CATEGORY
from jaxrfde.tables._columns.schema import TableModel
from jaxrfde.tables._questions import digits
from jaxrfde.tables._rules import broken_rules, describe_rules, seemingly_broken

_ODD_SOURCE = 3.0  # nats, from which a broken formula is a source's fault, and not the result's


class Verdicts(NamedTuple):
    """Each array has an entry for every row. The last three hold objects, or None."""

    score: np.ndarray
    column: np.ndarray
    expected: np.ndarray
    rule: np.ndarray


def score_rows(model: TableModel, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And their cells' odds. The frame's own digits decide whether a rule is broken."""
    found = on_rows(suspicion, model.chains, model.centre(x).clip(-1e37, 1e37))
    scores, odds = (np.array(own, float) for own in found)
    missed = 1 * broken_rules(model, x).any(0) - seemingly_broken(model, x).any(0)
    return scores + missed * (BROKEN_RULE - np.log(float(model.chains.unseen))), odds


def judge(model: TableModel, x: np.ndarray, scores: np.ndarray, odds: np.ndarray) -> Verdicts:
    d, is_broken = len(model.targets), broken_rules(model, x)
    odds = np.where(np.isnan(x[:, :d]), -1e9, odds)
    blamed = _oddest(odds, [own.kind == CATEGORY for own in model.targets])
    names, expected, rules = np.full((3, len(x)), None)
    each = zip(model.chains.rules.all, describe_rules(model), is_broken, strict=True)
    for rule, words, rows in reversed(list(each)):
        columns = np.array([k for k in rule.columns if k < d])
        own = odds[np.ix_(rows, columns)]
        if isinstance(rule, Formula):
            own[:, 0] = _ODD_SOURCE
        blamed[rows], rules[rows] = columns[own.argmax(1)], words

    is_blamed = (blamed[:, None] == np.arange(x.shape[1])) & ~np.isnan(x)
    # An infinity, or a value outside the bounds, would leave its row no density.
    known = np.where(is_impossible(model, x), np.nan, x)
    guesses = answers.fill(model.chains, model.centre(known), is_blamed[:, :d], None)
    guesses = digits.restore_cells(model, guesses, known, is_blamed, None)
    for j in np.flatnonzero(is_blamed.any(0)).tolist():
        own = is_blamed[:, j]
        names[own] = np.fromiter([model.targets[j].name], object)
        expected[own] = _as_cells(model, j, guesses[own, j])
    return Verdicts(scores, names, expected, rules)


def is_impossible(model: TableModel, x: np.ndarray) -> np.ndarray:
    heads = map(model.chains.head, range(x.shape[1]))
    lo, hi = np.array([getattr(head, "bounds", (-np.inf, np.inf)) for head in heads]).T
    centred = model.centre(x)
    return np.isinf(centred) | (centred < lo) | (centred > hi)


def _oddest(odds: np.ndarray, is_label: list[bool]) -> np.ndarray:
    """Where a label and a number alone disagree, either would explain the row, and the number's
    expected value says more.
    """
    odds = np.pad(odds, ((0, 0), (0, 2)), constant_values=-2e9)
    order, are_labels = np.argsort(-odds, 1)[:, :3], np.append(is_label, [True, True])
    (first, second, _), (_, runner_up, third) = order.T, np.take_along_axis(odds, order, 1).T
    is_pair = are_labels[first] & ~are_labels[second] & (runner_up > np.maximum(0.5, 2 * third))
    return np.where(is_pair, second, first)


def _as_cells(model: TableModel, j: int, x: np.ndarray) -> np.ndarray:
    """As the frame's library gives them."""
    codec, library = model.targets[j], model.schema.library
    plain = codec.decode(x)
    if plain.dtype == object:
        return plain
    column = make_column(library, plain, codec.dtype)
    return np.fromiter(column.to_pylist() if library == "pyarrow" else column.to_list(), object)
