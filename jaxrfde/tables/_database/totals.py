"""A parent's cells that follow from its children's: a sum, a first date, or a last year."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from jaxrfde._chains.kinds import INTEGER
from jaxrfde._rules.table import DATE, MEASURES, MOST_STRAYS, NUMBER
from jaxrfde.tables._database.givens import years
from jaxrfde.tables._database.links import ends_of_children
from jaxrfde.tables._database.plan import Node, Plan, Total
from jaxrfde.tables._database.rows import Rows
from jaxrfde.tables._groups.layout import floored
from jaxrfde.tables._rules import broken_by, sort_of

_TELLING = 12  # parents whose children differ, and so could have broken it
_MOST_FACTORS = 8  # columns, among which a product is looked for


def find_totals(rows: Rows, node: Node, texts: list[str] | None) -> list[Total]:
    """Or with `texts`, those that are among them."""
    found, aggregates = {}, {}
    for total in _candidates(rows.plan, node):
        words = total_words(rows.plan, total)
        if total.column in found or (texts is not None and words not in texts):
            continue
        if (name := (total.link.text, total.how, *total.sources)) not in aggregates:
            aggregates[name] = _aggregate(rows, total)
        wanted, is_telling = aggregates[name]
        x = rows.column(node.name, total.column)
        misses, applies = _misses(rows.plan, total, x, wanted), ~np.isnan(x + wanted)
        share = misses.sum() / max(applies.sum(), 1)
        if texts is not None and share > 0.5:
            raise ValueError(f"the rule {words!r} fails in {share:.0%} of the rows it applies to")
        is_telling = is_telling & applies
        variety = _TELLING / 2 if total.sources else 3  # a count has few values
        is_evident = len(np.unique(x[is_telling & ~misses])) >= variety
        is_evident = is_evident and is_telling.sum() >= _TELLING
        is_evident = is_evident and max(share, misses[is_telling].mean()) <= MOST_STRAYS
        if texts is not None or is_evident:
            found[total.column] = dataclasses.replace(total, strays=float(f"{share:.2g}"))
    return list(found.values())


def total_words(plan: Plan, total: Total) -> str:
    link, (is_date, of_dates) = total.link, _are_dates(plan, total)
    sources = " * ".join(f"{link.child}.{name}" for name in total.sources) or link.child
    by = "" if link == plan.node(link.child).counted else f" by {','.join(link.columns)}"
    left, right = (
        "the year of " * (a and not b) for a, b in ((is_date, of_dates), (of_dates, is_date))
    )
    return f"{left}{total.column} = {right}the {total.how} of {sources}{by}" + broken_by(
        total.strays
    )


def computed(rows: Rows, total: Total) -> np.ndarray:
    """The parent's column as its children say it is, or NaN where they don't."""
    codec = rows.plan.node(total.link.parent).codec(total.column)
    wanted, x = (
        _in_its_terms(rows.plan, total, _aggregate(rows, total)[0]),
        rows.column(total.link.parent, total.column),
    )
    if not fixes_only_a_year(rows.plan, total):
        return wanted
    # A date keeps its day of the year.
    first_day = lambda year: (
        (np.nan_to_num(year) - 1970).astype(int).astype("M8[Y]").astype("M8[D]").astype(float)
    )
    day = np.nan_to_num(x + codec.origin - first_day(years(codec, x)))
    day = np.minimum(day, first_day(wanted + 1) - first_day(wanted) - (codec.step or 1))
    return first_day(wanted) + day - codec.origin + 0 * wanted


def awaits_children(rows: Rows, total: Total) -> np.ndarray:
    """Marks the parents that have a child with a gap in a source."""
    places, n = rows.places[total.link.text], len(rows.x[total.link.parent])
    x = sum((rows.column(total.link.child, name) for name in total.sources), np.zeros(len(places)))
    return np.bincount(places + 1, np.isnan(x), n + 1)[1:] > 0


def fixes_only_a_year(plan: Plan, total: Total) -> bool:
    return _are_dates(plan, total) == (True, False)


def are_broken(rows: Rows, total: Total) -> np.ndarray:
    x = rows.column(total.link.parent, total.column)
    return _misses(rows.plan, total, x, _aggregate(rows, total)[0])


def _candidates(plan: Plan, node: Node) -> Iterator[Total]:
    def measures(node: Node) -> dict[str, str]:
        keys = {name for choice in node.choices for name in choice.names} - set(node.sorters)
        sorts = {str(c.name): sort_of(c) for c in node.codecs[: node.shown] if not c.is_empty}
        return {name: sort for name, sort in sorts.items() if sort in MEASURES and name not in keys}

    links = [link for link, _ in plan.counted_in(node.name)]
    for link, (column, sort) in itertools.product(links, measures(node).items()):
        yield from [Total(column, link, "count", [])] * (node.codec(column).kind == INTEGER)
        child = plan.node(link.child)
        theirs = measures(child) if link.child != node.name else {}
        for name, other in theirs.items():
            whole = node.codec(column) if other == DATE else child.codec(name)
            is_year = {sort, other} == {DATE, NUMBER} and whole.kind == INTEGER
            # Only rows that are drawn given their parent start and end near where it says.
            has_ends = (sort == other or is_year) and link == child.counted
            hows = ["sum"] * (sort == other != DATE) + ["least", "greatest"] * has_ends
            yield from (Total(column, link, how, [name]) for how in hows)
        factors = [name for name in theirs if theirs[name] == sort == NUMBER][:_MOST_FACTORS]
        yield from (
            Total(column, link, "sum", list(pair)) for pair in itertools.combinations(factors, 2)
        )


def _aggregate(rows: Rows, total: Total) -> tuple[np.ndarray, np.ndarray]:
    """For each parent; and whether it has children that tell one aggregate from another."""
    if not total.sources:
        return (counts := rows.count(total.link)) * 1.0, counts > 0
    x = np.prod([rows.column(total.link.child, name) for name in total.sources], 0)
    places, n = rows.places[total.link.text], len(rows.x[total.link.parent])
    least, greatest = ends_of_children(x, places, n)
    sums = np.bincount(places + 1, np.nan_to_num(x), n + 1)[1:]
    found = {"sum": sums, "least": least, "greatest": greatest}[total.how]
    return found, (least < greatest) & ((total.how != "sum") | (sums != greatest))


def _are_dates(plan: Plan, total: Total) -> tuple[bool, bool]:
    """The parent's column, and the child's."""
    ours, theirs = plan.node(total.link.parent), plan.node(total.link.child)
    of_dates = any(sort_of(theirs.codec(name)) == DATE for name in total.sources)
    return sort_of(ours.codec(total.column)) == DATE, of_dates


def _in_its_terms(plan: Plan, total: Total, wanted: np.ndarray) -> np.ndarray:
    """On the steps of the parent's column; or a year, if only one of the two is a date."""
    step, dates = plan.node(total.link.parent).codec(total.column).step, _are_dates(plan, total)
    if dates == (False, True):
        return years(plan.node(total.link.child).codec(total.sources[0]), wanted)
    if dates == (True, True):
        return floored(wanted + step * 1e-3, step)
    return np.round(wanted / step) * step if step and not dates[0] else wanted


def _misses(plan: Plan, total: Total, x: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    codec = plan.node(total.link.parent).codec(total.column)
    if fixes_only_a_year(plan, total):
        return abs(years(codec, x) - wanted) > 0.5
    wanted = _in_its_terms(plan, total, wanted) if any(_are_dates(plan, total)) else wanted
    return abs(x - wanted) > 0.501 * codec.step + 1e-12 * abs(x)
