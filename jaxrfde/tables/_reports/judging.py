"""Runs every test on tables that are ready to compare, and makes the report."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from jaxrfde._core.extras import needs_extra
from jaxrfde.tables._columns.frames import make_frame
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._reports.broken_rules import BrokenRule
from jaxrfde.tables._reports.intervals import of_share
from jaxrfde.tables._reports.profiles import histogram
from jaxrfde.tables._reports.records import Evidence
from jaxrfde.tables._reports.report import Details, Report

_SIGNIFICANT = 0.05
_PAIR_PLOTS, _BARS = 6, 8
Arrays = list[np.ndarray]  # one for each of frame, other and any holdout


class Asked(NamedTuple):
    target: Hashable | None
    guarantee: str  # in words
    min_count: int


class Compared(NamedTuple):
    """`frame`, `other` and perhaps `holdout`, on one set of columns."""

    names: Sequence[Hashable]  # of the frame's column that each of these measures
    codecs: Sequence[AnyCodec]
    tables: Arrays
    strangers: Arrays  # of each, one row for each holder, in a random order
    rules: list[BrokenRule]
    unit: str  # what a row stands for
    keys: Sequence[Hashable] = ()  # that tell holders apart, if a row is not already one


def make_report(
    compared: Compared,
    evidence: Mapping[str, Evidence],
    skipped: dict[Hashable, str],
    private: set[Hashable],
    library: str,
    asked: Asked,
    rng: Generator,
) -> Report:
    """The `private` columns are not plotted, since a few holders have all their values.

    The evidence of each table comes under the words that say which it is.
    """
    with needs_extra("tables"):  # scikit-learn takes a second to import
        from jaxrfde.tables._reports import differences, disclosure, inferring, nearness, utility

    codecs, (frame, other, *holdout) = compared.codecs, compared.tables
    real, judged = compared.strangers[-1 if holdout else 0], compared.strangers[1]
    detection, p_detected = differences.detect(codecs, real, judged, int(rng.integers(2**31)))
    columns = differences.column_changes(codecs, real, judged)
    pairs = differences.pair_changes(codecs, real, judged)
    # Each of the three kinds of test has a third of the chance of a false alarm.
    p_value = min(1.0, 3 * min(p_detected, *(change.p_value for change in columns + pairs)))
    pairs = [pair for pair in pairs if pair.p_value < _SIGNIFICANT]
    ranked = sorted(columns, key=lambda change: (change.p_value >= _SIGNIFICANT, -change.distance))
    names, unlike, inferences = [str(codec.name) for codec in codecs], (), []
    copied = of_share(nearness.copied_share(frame, other), len(other))
    scores = {"detection": detection, "copied": copied}
    if holdout:
        points = nearness.as_points(codecs, compared.tables)
        scores["nearer"] = nearness.nearer_share(*points)
        scores["membership"] = nearness.membership_auc(*points)
        inferences = inferring.infer_each(codecs, [compared.strangers[0], other, real])
        unlike = differences.surely_changed(codecs, compared.strangers[0], real)
    findings, doubt = disclosure.judge_each(evidence, [names[j] for j in unlike], rng)
    gives_away = True if any(finding.is_leak for finding in findings) else None if doubt else False
    is_shown = lambda j: isinstance(codecs[j], Category) or compared.names[j] not in private
    plotted = [j for change in ranked for j in change.columns if is_shown(j)]
    plot = lambda j: histogram(codecs[j], [real[:, j], judged[:, j]], _BARS, asked.min_count)
    learned = None
    if asked.target is not None:
        shown = list(filter(is_shown, range(len(codecs))))
        tables, j = [x[:, shown] for x in compared.strangers], compared.names.index(asked.target)
        learned = utility.judge_utility([codecs[k] for k in shown], tables, shown.index(j), rng)
    details = Details(
        sizes=list(map(len, compared.tables)),
        unit=compared.unit,
        names=names,
        changes=ranked,
        histograms=list(map(plot, plotted)),
        pairs=pairs[:_PAIR_PLOTS],
        rules=compared.rules,
        copied_by_chance=nearness.copied_share(frame, *holdout or [None]),
        findings=findings,
        doubt=doubt,
        reasons=skipped,
        scores=scores,
        inferences=inferences,
        guarantee=asked.guarantee,
        holders=_holders_in_words(compared),
    )
    by_column = _column_frame(compared.names, columns, pairs, library)
    value = lambda name: scores[name].value if name in scores else None
    return Report(
        detection=detection.value,
        p_value=p_value,
        columns=by_column,
        nearer=value("nearer"),
        membership=value("membership"),
        copied=copied.value,
        gives_away=gives_away,
        skipped=list(skipped),
        intervals={name: score[1:] for name, score in scores.items()},
        inference=_inference_frame(names, inferences, library) if holdout else None,
        utility=learned,
        _details=details,
    )


def _holders_in_words(compared: Compared) -> str:
    count = len(compared.strangers[0])
    if not compared.keys or count == len(compared.tables[0]):
        return ""
    shared = " or ".join(map(repr, compared.keys))
    tested = f"so {count:,} real rows stand for them in most tests"
    return f"Rows that share {shared} are one holder, {tested}. To stop that, give it a kind."


def _inference_frame(names: list[str], inferences: list, library: str) -> Any:
    figures = np.array([(each.members, each.strangers, *each.advantage) for each in inferences])
    fields = dict(zip(("members", "strangers", "advantage", "lo", "hi"), figures.T, strict=True))
    return make_frame(library, {"column": np.array(names, object), **fields})


def _column_frame(names: Sequence[Hashable], columns: list, pairs: list, library: str) -> Any:
    """By a column's own change and its greatest with another. Of its measures, the first stays."""
    partners, paired = np.full(len(names), None), np.zeros(len(names))
    names = [name if library == "pandas" else str(name) for name in names]
    for pair in reversed(pairs):
        for j, k in (pair.columns, pair.columns[::-1]):
            partners[j], paired[j] = names[k], pair.distance
    distances, p_values = np.array([(change.distance, change.p_value) for change in columns]).T
    firsts = {}
    for j in np.lexsort((p_values, -distances - paired)):
        firsts.setdefault(names[j], j)
    fields = {
        "column": np.fromiter(names, object, len(names)),
        "distance": distances,
        "p_value": p_values,
        "paired_with": partners,
        "pair_distance": paired,
    }
    return make_frame(library, {name: x[[*firsts.values()]] for name, x in fields.items()})
