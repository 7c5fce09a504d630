"""`tables.compare`: reads the tables on one set of columns, and gathers the evidence."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array
from numpy.random import Generator

from jaxrfde._core import checks
from jaxrfde._core.model import Model
from jaxrfde._data.gate import MIN_COUNT, Gate
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.inference import Request, infer_columns
from jaxrfde.tables._columns.keys import KEY
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.roles import IGNORE, owners_in
from jaxrfde.tables._columns.schema import Schema
from jaxrfde.tables._database.fitting import Linking
from jaxrfde.tables._encoding import Encoded, by_name, encode_frame
from jaxrfde.tables._groups.encoding import EncodedGroups, encode_groups, names_in
from jaxrfde.tables._groups.summaries import summarise, summary_codecs
from jaxrfde.tables._questions.digits import host_rng
from jaxrfde.tables._reports import coverage, records
from jaxrfde.tables._reports.broken_rules import BrokenRule, broken_rules
from jaxrfde.tables._reports.judging import Arrays, Asked, Compared, make_report
from jaxrfde.tables._reports.linked import Linked, read_linked
from jaxrfde.tables._reports.records import FRAME, OTHER, Evidence
from jaxrfde.tables._reports.report import Report, guarantee_in_words

_LEAST_ROWS = 6
_MOST_TESTED = 200_000  # rows of each table


def compare(
    key: Array,
    frame: Any,
    other: Any,
    *,
    holdout: Any = None,
    target: Hashable | None = None,
    model: Model | None = None,
    kinds: Mapping[Any, str] | None = None,
    min_count: int = MIN_COUNT,
    group: Hashable | None = None,
    order: Any = None,
    links: Sequence[str] | None = None,
    subject: str | None = None,
    keep: Sequence[str] = (),
    statements: Sequence[str] = (),
) -> Report:
    """How `other` differs from `frame`, be it a synthetic copy or next month's rows.

    No model of this library judges it. Keys and free text are not compared, but real ones in
    `other` are found. `skipped` names them, and any column that a table lacks.

    Args:
        key: A random key.
        frame: Real rows: a pandas, Polars or Arrow table.
        other: Rows with the same columns.
        holdout: Real rows that the maker of `other` never saw. `other` is then tested against
            these. Without them, `gives_away` is True or None, and never False.
        target: A column. The report then shows how well it is predicted in real rows by a learner
            that is trained on `other`, and whether a regression's coefficients agree.
        model: The one that made `other`. The report states its guarantee, and uses it no further.
        kinds: As for `tables.fit`.
        min_count: The report names no label that has fewer holders in `frame`.
        group: As for `tables.fit`. Whole groups are then compared: their lengths, their first and
            last rows, and how much each column moves.
        order: Likewise. Without `group`, a series is compared by its stretches of eight rows.
        links: As for `tables.fit`, if the three are dicts of linked tables. Whole subjects are
            then compared, with their counts of children, and every table is searched for leaks.
        subject: Likewise.
        keep: Likewise.
        statements: Likewise.
    """
    rng, min_count = host_rng(checks.check_key(key)), checks.static_int("min_count", min_count, 1)
    given = {"frame": frame, "other": other} | ({} if holdout is None else {"holdout": holdout})
    linking = Linking(links, subject, keep, statements)
    asked = Asked(target, guarantee_in_words(model), min_count)
    if target is not None and (
        isinstance(frame, Mapping) or group is not None or order is not None
    ):
        raise ValueError("target is offered only for independent rows; leave it out")
    if isinstance(frame, Mapping):
        if group is not None:
            raise ValueError("group is not offered for linked tables; leave it out")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "in table")
            linked = read_linked(given, linking, kinds, order, min_count)
        return _of_subjects(linked, list(given), asked, rng)
    linking.refuse()
    named = {title: Frame(table, title) for title, table in given.items()}
    frames, is_grouped = list(named.values()), group is not None or order is not None
    for title, table in named.items():
        if not len(table):
            raise ValueError(f"{title} has no rows")
    kinds = by_name("kinds", kinds, frames[0])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(in )?column")  # of samples, or said in the report
        used = _shared_kinds(frames, kinds, [group, *names_in(order)], min_count)
        request = Request(used, min_count, wanted=(target,), is_for_a_model=False)
        if is_grouped:
            encoded = encode_groups(frames[0], request, group, order)
            schema, counted = encoded.layout.schema, encoded.rows.holders.keys
        else:
            encoded = encode_frame(frames[0], request)
            schema, counted = encoded.schema, encoded.holders.keys
    tables = [schema.encode(each, is_judged=True) for each in frames]
    keys = [each.name for each in schema.keys]
    owners = [_owners(each, counted, group) for each in frames]
    holders = [of_each_kind[0] for of_each_kind in owners]
    gate = Gate.of(owners[0], min_count, np.ones(len(frames[0])))
    columns = zip(schema.codecs, tables[0].T, strict=True)
    private = {codec.name for codec, x in columns if not gate.admits_column(x)}
    if isinstance(encoded, Encoded):
        compared = _by_rows(encoded, tables, holders, rng)
    else:
        compared = _by_groups(encoded, frames, tables, rng)
    _check_enough(list(given), compared)
    if target is not None and (target in private or target not in list(compared.names)):
        raise ValueError(f"target {target!r} is not among the compared columns, {compared.names}")
    evidence = _evidence(schema, frames, tables, holders)
    if is_grouped:
        evidence = evidence._replace(groups=records.stacked(compared.codecs, compared.tables))
    declared = kinds if group is None else kinds | {group: KEY}
    skipped = coverage.reasons(named, declared, [each.name for each in schema.codecs], keys)
    return make_report(compared, {"": evidence}, skipped, private, frames[0].library, asked, rng)


def _of_subjects(linked: Linked, titles: list[str], asked: Asked, rng: Generator) -> Report:
    names, codecs, values = zip(*linked.measures, strict=True)
    tables = [rng.permutation(np.stack(columns, 1)) for columns in zip(*values, strict=True)]
    compared = Compared(
        names, codecs, tables, [x[:_MOST_TESTED] for x in tables], linked.rules, "subjects"
    )
    _check_enough(titles, compared)
    evidence = {f"in table {name!r}, ": _evidence(*parts) for name, parts in linked.tables.items()}
    for first in list(evidence)[:1]:
        evidence[first] = evidence[first]._replace(groups=records.stacked(codecs, tables))
    return make_report(
        compared, evidence, linked.skipped, linked.private, linked.library, asked, rng
    )


def _check_enough(titles: list[str], compared: Compared) -> None:
    for title, rows in zip(titles, compared.strangers, strict=True):
        if len(rows) < _LEAST_ROWS:
            raise ValueError(f"{title} has {len(rows)} holder(s); a comparison needs {_LEAST_ROWS}")


def _shared_kinds(
    frames: list[Frame], kinds: dict[Hashable, str], needed: list[Hashable], min_count: int
) -> dict[Hashable, str]:
    """What a table lacks is ignored. But a key stays one, to count holders and be looked for."""
    frame = frames[0]
    lacks = lambda name: not all(coverage.has(each, name) for each in frames)
    for name in needed:
        if name is not None and name in frame.names and lacks(name):
            raise ValueError(f"column {name!r} is the group or the order, so every table needs it")
    if frame.names and all(map(lacks, frame.names)):
        raise ValueError(f"the tables have no column in common; frame's are {frame.names}")
    hidden = [name for name in frame.names if lacks(name) or kinds.get(name) == IGNORE]
    found = kinds | {name: IGNORE for name in hidden if kinds.get(name) != KEY}
    ignored = [name for name in hidden if kinds.get(name, IGNORE) == IGNORE]
    doubtful = [name for name in ignored if coverage.could_be_a_key(frame.cells(name))]
    if not doubtful:
        return found
    rest = {name: kind for name, kind in found.items() if name not in doubtful}
    keys = infer_columns(frame, Request(rest, min_count)).keys
    return found | {key.name: KEY for key in keys if key.name in doubtful}


def _owners(frame: Frame, counted: Mapping[Hashable, list], group: Hashable) -> np.ndarray:
    """`(kinds, n)`: for each row, the first that has the same holder."""
    owners = owners_in(frame, counted, group)
    return np.arange(len(frame))[None] if owners is None else owners


def _by_rows(encoded: Encoded, tables: Arrays, holders: Arrays, rng: Generator) -> Compared:
    codecs, strangers = encoded.schema.codecs, []
    for x, holder_of in zip(tables, holders, strict=True):
        rows = rng.permutation(len(x))
        rows = rows[np.sort(np.unique(holder_of[rows], return_index=True)[1])]
        strangers.append(x[rows[:_MOST_TESTED]])
    shuffled, names = [rng.permutation(x) for x in tables], [codec.name for codec in codecs]
    rules = broken_rules(encoded, tables[1])
    return Compared(names, codecs, shuffled, strangers, rules, "rows", list(encoded.holders.keys))


def _by_groups(
    encoded: EncodedGroups, frames: list[Frame], tables: Arrays, rng: Generator
) -> Compared:
    layout = encoded.layout
    sequences = list(map(layout.read, frames, tables))
    tables = [rng.permutation(summarise(layout, each)) for each in sequences]
    groups, rows = layout.tables(sequences[1])
    changed = (layout.changed(each).mean(0) for each in sequences[:2])
    rules = [
        *map(BrokenRule, layout.constant_rules(), *changed),
        *(broken_rules(encoded.groups, groups) if encoded.groups else ()),
        *broken_rules(encoded.rows, rows[sequences[1].is_child]),
    ]
    names, codecs = zip(*summary_codecs(layout), strict=True)
    return Compared(names, codecs, tables, [x[:_MOST_TESTED] for x in tables], rules, "groups")


def _evidence(schema: Schema, frames: list[Frame], tables: Arrays, holders: Arrays) -> Evidence:
    read = lambda name: [coverage.cells_or_gaps(each, name) for each in frames]
    rows = records.stacked(schema.codecs, tables)
    columns, identifiers = [], []
    for codec, values in zip(schema.codecs, rows.x.T, strict=True):
        if isinstance(codec, Category):
            columns.append(records.coded(codec.name, read(codec.name)))
        else:
            columns.append(records.measured(codec.name, values, codec.step))
    rows = rows._replace(x=np.stack([column.values for column in columns], 1))
    keys, compared = [key.name for key in schema.keys], [codec.name for codec in schema.codecs]
    for name in frames[FRAME].names:
        if name not in compared and coverage.has(frames[OTHER], name):
            cells = read(name)
            is_telling = name in keys or coverage.is_text(cells[FRAME])
            if is_telling and not any(map(records.is_counter, cells[:2])):
                identifiers.append(records.coded(name, cells, name in keys))
    starts = np.cumsum([0, *map(len, tables)])[:-1]
    holder_of = np.hstack([start + each for start, each in zip(starts, holders, strict=True)])
    return Evidence(rows, columns, identifiers, holder_of, None)
