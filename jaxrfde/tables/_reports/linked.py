"""What a comparison of databases takes from them: their subjects, their tables and their rules."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.schema import Schema
from jaxrfde.tables._database import totals
from jaxrfde.tables._database.fitting import Linking, plan_frames
from jaxrfde.tables._database.givens import Grouping, Inputs, names_in
from jaxrfde.tables._database.inference import View
from jaxrfde.tables._database.links import as_frames
from jaxrfde.tables._database.plan import Node
from jaxrfde.tables._database.reading import read_rows
from jaxrfde.tables._database.rows import Rows
from jaxrfde.tables._database.summaries import Measure, summarise
from jaxrfde.tables._database.training import encode_stages
from jaxrfde.tables._database.uniques import are_repeats
from jaxrfde.tables._reports.broken_rules import BrokenRule, broken_rules
from jaxrfde.tables._uniques import UNIQUE


class Linked(NamedTuple):
    measures: list[Measure]  # of each subject
    rules: list[BrokenRule]
    tables: dict[str, tuple[Schema, list[Frame], list[np.ndarray], list[np.ndarray]]]
    skipped: dict[Hashable, str]
    private: set[Hashable]  # columns whose values a few holders have
    library: str


def read_linked(
    given: Mapping[str, Any], linking: Linking, kinds: Any, order: Any, min_count: int
) -> Linked:
    """`given` has the real database first, and then the one that is judged."""
    (_, real), *others = given.items()
    planned, asked = plan_frames(real, linking, kinds, None, order, None, min_count, False)
    plan = planned.rows.plan
    copies = [planned.rows, *(read_rows(plan, as_frames(each, title)) for title, each in others)]
    skipped: dict[Hashable, str] = {kept.name: "it is kept" for kept in plan.kept}
    rules, tables, private = [], {}, set()
    for node in (node for node in plan.nodes if all(len(rows.x[node.name]) for rows in copies)):
        found = list(_of_links(copies[:2], node))
        for layout, encoded in encode_stages(planned, node, asked):
            sequences = Inputs(copies[1], node, names_in(layout)).sequences(
                Grouping.of(copies[1], node)
            )
            found += broken_rules(encoded, layout.tables(sequences)[1])
        rules += [rule._replace(words=f"{node.name}: {rule.words}") for rule in found]
        tables |= {node.name: _cells(copies, node)} if node.shown else {}
        gate, cells = (
            planned.sources[node.name].holders.gate,
            zip(node.names, copies[0].x[node.name].T, strict=True),
        )
        private |= {f"{node.name}.{name}" for name, x in cells if not gate.admits_column(x)}
        unread = (name for column in node.columns if (name := str(column.name)) not in node.names)
        skipped |= {
            f"{node.name}.{name}": "it is a key or text"
            for name in unread
            if not node.supplier(name)
        }
    return Linked(summarise(copies, plan.nodes[0]), rules, tables, skipped, private, plan.library)


def _of_links(copies: list[Rows], node: Node) -> Iterator[BrokenRule]:
    shares = lambda marks: [float(np.mean(marks(rows))) for rows in copies]
    for link in (link for link in copies[0].plan.links if link.child == node.name):
        yield BrokenRule(
            f"no orphan in {link.text}", *shares(lambda rows, link=link: rows.are_orphans(link))
        )
    for total in node.totals:
        words = totals.total_words(copies[0].plan, total)
        yield BrokenRule(words, *shares(lambda rows, total=total: totals.are_broken(rows, total)))
    for names in node.uniques:
        yield BrokenRule(
            UNIQUE + ", ".join(names),
            *shares(lambda rows, names=names: are_repeats(rows, node, names)),
        )


def _cells(
    copies: list[Rows], node: Node
) -> tuple[Schema, list[Frame], list[np.ndarray], list[np.ndarray]]:
    """The schema; and of each copy, the frame without its links, its codes, and its holders."""
    frames, holders = [], []
    for rows in copies:
        assert rows.real is not None
        frame = rows.real[node.name]
        names = [
            name
            for name in frame.names
            if str(name) in node.names[: node.shown] or not node.supplier(str(name))
        ]
        frames.append(View(frame, names, {}))
        _, firsts, places = np.unique(
            rows.subjects(node.name), return_index=True, return_inverse=True
        )
        holders.append(firsts[places])
    return (
        node.schema(copies[0].plan.library),
        frames,
        [rows.x[node.name][:, : node.shown] for rows in copies],
        holders,
    )
