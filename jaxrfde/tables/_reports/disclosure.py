"""Runs every attack on a copy, and says what it gives away."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from jaxrfde.tables._reports import linkage, matches
from jaxrfde.tables._reports.chance import FALSE_ALARMS, Attack, p_of_holdout, strongest, weigh
from jaxrfde.tables._reports.records import FRAME, HOLDOUT, OTHER, Column, Evidence, Records
from jaxrfde.tables._reports.report import Finding

_SURE = 0.01  # a p-value, below which the holdout is not trusted
_ADVICE = "hold out rows at random, before the copy is made"
# Each family of attacks has a share of the false alarms. They add up to 1.
_WHOLE_SHARE, _SHARE = 0.5, 0.1


class Trial(NamedTuple):
    attack: Attack
    unit: str
    how: str  # they are singled out, in words


def judge_each(
    evidence: Mapping[str, Evidence], unlike: Sequence[str], rng: Generator
) -> tuple[list[Finding], str]:
    """Of several tables, which share the false alarms. Each is under the words that name it."""
    best, doubts = {}, []
    for where, each in evidence.items():
        findings, doubt = judge(each, unlike, rng)
        doubts += [doubt] * bool(doubt)
        for finding in findings:
            p_value = min(1.0, finding.p_value * len(evidence))
            if finding.name not in best or p_value < best[finding.name].p_value:
                best[finding.name] = finding._replace(
                    p_value=p_value, is_leak=p_value < FALSE_ALARMS, words=where + finding.words
                )
    return list(best.values()), next(
        iter(doubts), "" if evidence else "no table has cells to judge"
    )


def judge(evidence: Evidence, unlike: Sequence[str], rng: Generator) -> tuple[list[Finding], str]:
    """Each family's strongest finding, and any reason why finding nothing would not clear the copy.

    `unlike` names the columns in which the holdout differs from frame.
    """
    sources, is_new, doubt = evidence.rows.sources, np.ones(len(evidence.holders), bool), ""
    for rows in (sources == FRAME, sources == HOLDOUT):
        is_new[rows] = matches.are_new(evidence.rows.x[rows], evidence.holders[rows], rng)
    if not (sources == HOLDOUT).any():
        doubt = "there is no holdout, and without one only plain copying shows"
    elif unlike:
        doubt = f"the holdout is itself unlike the real table, in {' and '.join(unlike)}; {_ADVICE}"
    elif _repeats_frame(evidence.rows.at(is_new & (sources != OTHER)), rng):
        doubt = f"the holdout's rows are mostly in the real table too; {_ADVICE}"
    if doubt:
        evidence, is_new = evidence.without_holdout(), is_new[sources != HOLDOUT]
    findings, is_holdout_copied = _attack(evidence, is_new, rng)
    if is_holdout_copied:
        doubt = "it has the holdout's rows too, so its maker saw those, or they are easily guessed"
    return findings, doubt


def _repeats_frame(rows: Records, rng: Generator) -> bool:
    """Whether the holdout, taken for a copy, has most of its rows from frame."""
    rows = rows._replace(sources=np.where(rows.sources == FRAME, FRAME, OTHER))
    attack = matches.whole_rows(rows, rng)[0]
    result = weigh(attack)
    return result.p_value < _SURE and 2 * result.hits > min(attack.sizes[:2])


def _identified(column: Column, evidence: Evidence, is_new: np.ndarray) -> Trial:
    # Rows that differ in a key alone are repeats, but each has a key to give away.
    rows = is_new | column.is_key
    sources, holders = evidence.rows.sources[rows], evidence.holders[rows]
    attack = matches.lone_values(column.at(rows), sources, holders)
    return Trial(attack, "keys" if column.is_key else "texts", f"are in {column.name!r}")


def _attack(evidence: Evidence, is_new: np.ndarray, rng: Generator) -> tuple[list[Finding], bool]:
    """The findings; and whether the holdout's rows are copied."""
    identifiers = [_identified(column, evidence, is_new) for column in evidence.identifiers]
    evidence = evidence.at(is_new)
    rows, whole, near, values = evidence.rows, [], [], []
    views = [("rows", rows)] + ([] if evidence.groups is None else [("groups", evidence.groups)])
    for unit, view in views:
        whole += [Trial(a, unit, "are copied whole") for a in matches.whole_rows(view, rng)]
    for unit, view in views + _one_row_each(evidence, rng):
        near += [Trial(a, unit, "have a near match in it") for a in linkage.near_rows(view, rng)]
    how = "are matched in some columns that single them out"
    parts = [Trial(attack, "rows", how) for attack in matches.subsets(rows, rng)]
    for column in evidence.columns:
        attack = matches.lone_values(column, rows.sources, evidence.holders)
        values.append(Trial(attack, "values", f"of {column.name!r}, each of one holder, are in it"))
    findings = [
        _finding("Whole rows", whole, _WHOLE_SHARE),
        _finding("Near matches", near),
        _finding("Keys and text", identifiers),
        _finding("Lone values", values),
        _finding("Subsets of columns", parts),
        _finding("Extreme rows", whole + near + values, extremes_only=True),
    ]
    return [each for each in findings if each], p_of_holdout(whole[0].attack) < _SURE


def _one_row_each(evidence: Evidence, rng: Generator) -> list[tuple[str, Records]]:
    """A holder's rows hide each other, so one row of each real holder is linked too."""
    records, rows = evidence.rows, rng.permutation(len(evidence.holders))
    is_kept = records.sources == OTHER
    is_kept[rows[np.unique(evidence.holders[rows], return_index=True)[1]]] = True
    return [] if is_kept.all() else [("rows", records.at(is_kept))]


def _finding(
    name: str, trials: Sequence[Trial], share: float = _SHARE, *, extremes_only: bool = False
) -> Finding | None:
    if not trials:
        return None
    i, result = strongest([weigh(trial.attack, extremes_only=extremes_only) for trial in trials])
    unit, p_value = trials[i].unit, min(1.0, result.p_value / share)
    what = f"{result.hits:,} {'extreme' if extremes_only else 'real'} {unit} {trials[i].how}"
    words = f"{what}, where chance gives {result.by_chance:,.0f}"
    return Finding(name, p_value, p_value < FALSE_ALARMS, unit, words)
