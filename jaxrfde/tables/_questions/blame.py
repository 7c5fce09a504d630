"""Judges rows against a model: how odd each is, the cell most to blame, and what it should be."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxrfde._chains import answers
from jaxrfde._chains.dividing import on_rows
from jaxrfde._chains.suspicion import BROKEN_RULE, p_values, suspicion
from jaxrfde._rules.protocol import Formula
from jaxrfde.tables._columns.labels import CATEGORY
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._questions import cells
from jaxrfde.tables._rules import broken_rules, describe_rules, seemingly_broken

_ODD_SOURCE = 3.0  # nats, from which a broken formula is a source's fault, and not the result's


class Verdicts(NamedTuple):
    """Each array has an entry for every row."""

    score: np.ndarray
    p_value: np.ndarray
    column: np.ndarray  # its index, or -1
    expected: np.ndarray  # encoded
    rule: np.ndarray  # words, or None

    @classmethod
    def blank(cls, n: int) -> Self:
        return cls(np.zeros(n), np.ones(n), np.full(n, -1), np.full(n, np.nan), np.full(n, None))

    def put(self, rows: np.ndarray, other: Self) -> None:
        for whole, part in zip(self, other, strict=True):
            whole[rows] = part


def judge_by_model(model: TableModel, x: np.ndarray) -> Verdicts:
    if model.chains.calibration is None:
        reason = "it was fine-tuned or is of version 0.1"
        raise ValueError(f"the model has no p-values, since {reason}; fit it again")
    scores, odds = score_rows(model, x)
    chances = p_values(model.chains, model.centre(x), scores)
    return Verdicts(scores, chances, *blame(model, x, odds))


def score_rows(model: TableModel, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And their cells' odds. The frame's own digits decide whether a rule is broken."""
    found = on_rows(suspicion, model.chains, model.centre(x).clip(-1e37, 1e37))
    scores, odds = (np.array(part, float) for part in found)
    missed = 1 * broken_rules(model, x).any(0) - seemingly_broken(model, x).any(0)
    return scores + missed * (BROKEN_RULE - np.log(float(model.chains.unseen))), odds


def blame(model: TableModel, x: np.ndarray, odds: np.ndarray) -> tuple[np.ndarray, ...]:
    """The last three fields of the verdicts."""
    d, is_broken = len(model.targets), broken_rules(model, x)
    odds = np.where(np.isnan(x[:, :d]), -1e9, odds)
    is_label = [codec.kind == CATEGORY for codec in model.targets]
    blamed = _oddest(odds, is_label)
    rules = np.full(len(x), None)
    each = zip(model.chains.rules.all, describe_rules(model), is_broken, strict=True)
    for rule, words, rows in reversed(list(each)):
        columns = np.array([k for k in rule.columns if k < d])
        suspects = odds[np.ix_(rows, columns)]
        if isinstance(rule, Formula):
            is_pair = [is_label[k] for k in columns] == [True, False]  # as in `_oddest`
            suspects[:, 0] = -np.inf if is_pair else _ODD_SOURCE
        blamed[rows], rules[rows] = columns[suspects.argmax(1)], words

    # An infinity, or a value outside the bounds, would leave its row no density.
    known, at = np.where(cells.is_impossible(model, x), np.nan, x), np.arange(len(x))
    cell = np.c_[x, np.full(len(x), np.nan)][at, blamed]
    expected = _expected(model, known, blamed, ~np.isnan(cell))
    # A cell that the rest of its row bears out only came after the faulty one in the chains.
    is_sound = (expected == cell) & (odds.max(1, initial=0) > _ODD_SOURCE) & ~is_broken.any(0)
    if is_sound.any() and d > 1:
        blamed[is_sound] = _most_at_odds(model, known[is_sound], blamed[is_sound])
        expected[is_sound] = _expected(model, known[is_sound], blamed[is_sound], True)
    return np.where(np.isnan(cell), -1, blamed), expected, rules


def _expected(model: TableModel, x: np.ndarray, blamed: np.ndarray, is_asked: Any) -> np.ndarray:
    d = len(model.targets)
    is_blamed = (blamed[:, None] == np.arange(x.shape[1])) & np.reshape(is_asked, (-1, 1))
    filled = cells.fill(None, model, np.where(is_blamed, np.nan, x), is_blamed[:, :d])
    return filled[np.arange(len(x)), blamed.clip(max=d - 1)]


def _most_at_odds(model: TableModel, x: np.ndarray, sound: np.ndarray) -> np.ndarray:
    """The cell without which the `sound` one, and what it fixes, is likeliest."""
    d, columns, rules = len(model.targets), np.arange(x.shape[1]), model.chains.rules
    tied = np.array([[j == k or j in rules.ancestors(k) for k in columns] for j in range(d)])[sound]
    without = np.where(columns[:d, None] == columns, np.nan, x[:, None])
    both = np.stack([without, np.where(tied[:, None], np.nan, without)]).reshape(-1, len(columns))
    whole, rest = answers.log_known(model.chains, model.centre(both)).reshape(2, len(x), d)
    gains = np.where(np.isnan(x[:, :d]) | tied[:, :d], -np.inf, whole - rest)
    return np.where(np.isfinite(gains).any(1), np.nan_to_num(gains, nan=-np.inf).argmax(1), sound)


def _oddest(odds: np.ndarray, is_label: list[bool]) -> np.ndarray:
    """Where a label and a number alone disagree, either would explain the row, and the number's
    expected value says more.
    """
    odds = np.pad(odds, ((0, 0), (0, 2)), constant_values=-2e9)
    order, are_labels = np.argsort(-odds, 1)[:, :3], np.append(is_label, [True, True])
    (first, second, _), (_, runner_up, third) = order.T, np.take_along_axis(odds, order, 1).T
    is_pair = are_labels[first] & ~are_labels[second] & (runner_up > np.maximum(0.5, 2 * third))
    return np.where(is_pair, second, first)
