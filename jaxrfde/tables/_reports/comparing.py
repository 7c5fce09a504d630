"""`tables.compare`: gathers the evidence, and gives a verdict."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxrfde._conditional.survey import MIN_COUNT
from jaxrfde._core import checks
from jaxrfde._core.extras import needs_extra
from jaxrfde._core.modes import dispatching
from jaxrfde._rules.table import view_of
from jaxrfde.tables._columns.frames import Frame, make_frame
from jaxrfde.tables._columns.holders import find_owners
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._encoding import Encoded, by_name, encode_frame
from jaxrfde.tables._groups.encoding import EncodedGroups, encode_groups
from jaxrfde.tables._groups.summaries import summarise, summary_codecs
from jaxrfde.tables._questions.digits import host_rng
from jaxrfde.tables._reports.profiles import histogram
from jaxrfde.tables._reports.report import BrokenRule, Details, Pair, Report
from jaxrfde.tables._rules import in_words

_LEAST_ROWS = 6
_MOST_TESTED = 200_000  # rows of each table
_SIGNIFICANT = 0.05
_PLOTS, _PAIR_PLOTS, _BARS = 12, 6, 8


class Compared(NamedTuple):
    """`frame`, `other` and perhaps `holdout`, on one set of columns."""

    names: Sequence[Hashable]  # of the frame's column that each of these measures
    codecs: Sequence[AnyCodec]
    tables: list[np.ndarray]
    strangers: list[np.ndarray]  # of each, one row for each holder, in a random order
    rules: list[BrokenRule]
    unit: str  # what a row stands for


def compare(
    key: Array,
    frame: Any,
    other: Any,
    *,
    holdout: Any = None,
    kinds: Mapping[Any, str] | None = None,
    min_count: int = MIN_COUNT,
    group: Hashable | None = None,
    order: Hashable | None = None,
) -> Report:
    """How `other` differs from `frame`, be it a synthetic copy or next month's rows.

    No model of this library judges it. Keys and free text are left out.

    Args:
        key: A random key.
        frame: Real rows: a pandas, Polars or Arrow table.
        other: Rows with the same columns.
        holdout: Real rows that the maker of `other` never saw. `other` is then tested against
            these, and for what it gives away of `frame`.
        kinds: As for `tables.fit`.
        min_count: The report names no label that has fewer holders in `frame`.
        group: As for `tables.fit`. Whole groups are then compared: their lengths, their first and
            last rows, and how much each column moves.
        order: Likewise.
    """
    rng, min_count = host_rng(checks.check_key(key)), checks.static_int("min_count", min_count, 1)
    given = {"frame": frame, "other": other} | ({} if holdout is None else {"holdout": holdout})
    frames = [Frame(own, name) for name, own in given.items()]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "in column|.* is a key")  # of what samples would show
        kinds = by_name("kinds", kinds, frames[0])
        if group is None and order is None:
            compared = _by_rows(
                encode_frame(frames[0], kinds, None, [], None, min_count), frames, rng
            )
        else:
            compared = _by_groups(
                encode_groups(frames[0], kinds, group, order, [], None, min_count), frames, rng
            )
    for name, own in zip(given, compared.strangers, strict=True):
        if len(own) < _LEAST_ROWS:
            raise ValueError(f"{name} has {len(own)} holder(s); a comparison needs {_LEAST_ROWS}")
    return _report(compared, frames[0].library, min_count, rng)


def _by_rows(encoded: Encoded, frames: list[Frame], rng: np.random.Generator) -> Compared:
    schema, strangers = encoded.schema, []
    tables = [encoded.x, *(schema.encode(own, is_judged=True) for own in frames[1:])]
    for frame, x in zip(frames, tables, strict=True):
        names = [key.name for key in schema.keys if str(key.name) in map(str, frame.names)]
        owners = find_owners({own: frame.cells(own) for own in names})
        rows = rng.permutation(len(x))
        if owners is not None:
            rows = rows[np.sort(np.unique(owners.joined[rows], return_index=True)[1])]
        strangers.append(x[rows[:_MOST_TESTED]])
    shuffled, names = [rng.permutation(own) for own in tables], [own.name for own in schema.codecs]
    return Compared(names, schema.codecs, shuffled, strangers, _broken(encoded, tables[1]), "rows")


def _by_groups(encoded: EncodedGroups, frames: list[Frame], rng: np.random.Generator) -> Compared:
    layout = encoded.layout
    read = lambda frame: layout.read(frame, layout.schema.encode(frame, is_judged=True))
    sequences = [encoded.sequences, *map(read, frames[1:])]
    tables = [rng.permutation(summarise(layout, own)) for own in sequences]
    groups, rows = layout.tables(sequences[1])
    rules = [
        *map(
            BrokenRule,
            layout.constant_rules(),
            *(layout.changed(own).mean(0) for own in sequences[:2]),
        )
    ]
    rules += _broken(encoded.groups, groups) + _broken(encoded.rows, rows[sequences[1].is_child])
    names, codecs = zip(*summary_codecs(layout), strict=True)
    return Compared(names, codecs, tables, [own[:_MOST_TESTED] for own in tables], rules, "groups")


def _broken(encoded: Encoded, other: np.ndarray) -> list[BrokenRule]:
    with dispatching():
        shares = [encoded.rules.broken(view_of(x.T)).mean(1) for x in (encoded.x, other)]
    return list(map(BrokenRule, in_words(encoded.rules, encoded.schema.codecs), *shares))


def _report(compared: Compared, library: str, min_count: int, rng: np.random.Generator) -> Report:
    with needs_extra("tables"):  # scikit-learn takes a second to import
        from jaxrfde.tables._reports import differences, nearness

    codecs, (frame, other, *holdout) = compared.codecs, compared.tables
    real, judged = compared.strangers[-1 if holdout else 0], compared.strangers[1]
    detection, p_detected = differences.detect(codecs, real, judged, int(rng.integers(2**31)))
    columns = differences.column_changes(codecs, real, judged)
    pairs = differences.pair_changes(codecs, real, judged)
    # Each of the three kinds of test has a third of the chance of a false alarm.
    least = lambda changes: min((own.p_value * len(changes) for own in changes), default=1)
    p_value = min(1.0, 3 * min(p_detected, least(columns), least(pairs)))
    pairs = [own._replace(p_value=min(1.0, own.p_value * len(pairs))) for own in pairs]

    columns = [own._replace(p_value=min(1.0, own.p_value * len(columns))) for own in columns]
    pairs = [own for own in pairs if own.p_value < _SIGNIFICANT]
    alone = sorted(
        range(len(codecs)), key=lambda j: (columns[j].p_value >= _SIGNIFICANT, -columns[j].distance)
    )
    nearer = membership = None
    if holdout:
        points = nearness.as_points(codecs, compared.tables)
        nearer, membership = nearness.nearer_share(*points), nearness.membership_auc(*points)
    shown = lambda j: [real[:, j], judged[:, j]]
    details = Details(
        sizes=list(map(len, compared.tables)),
        unit=compared.unit,
        changes=[(str(codecs[j].name), columns[j].distance, columns[j].p_value) for j in alone],
        histograms=[histogram(codecs[j], shown(j), _BARS, min_count) for j in alone[:_PLOTS]],
        pairs=[
            Pair([str(codecs[j].name) for j in own.columns], *own[1:])
            for own in pairs[:_PAIR_PLOTS]
        ],
        rules=compared.rules,
        copied_by_chance=nearness.copied_share(frame, *holdout or [None]),
    )
    copied = nearness.copied_share(frame, other)
    return Report(
        detection,
        p_value,
        _column_frame(compared.names, columns, pairs, library),
        nearer,
        membership,
        copied,
        details,
    )


def _column_frame(names: Sequence[Hashable], columns: list, pairs: list, library: str) -> Any:
    """By a column's own change and its greatest with another. Of its measures, the first stays."""
    partners, paired = np.full(len(names), None), np.zeros(len(names))
    names = [own if library == "pandas" else str(own) for own in names]
    for pair in reversed(pairs):
        for j, k in (pair.columns, pair.columns[::-1]):
            partners[j], paired[j] = names[k], pair.distance
    distances, p_values = np.array([(own.distance, own.p_value) for own in columns]).T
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
    return make_frame(library, {name: own[[*firsts.values()]] for name, own in fields.items()})
