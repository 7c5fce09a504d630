"""`tables.fit` of a dict of frames: checks its arguments, and plans the database."""

import warnings
from typing import Any, NamedTuple

from jaxrfde.tables._database.asking import Asked, by_table, read_orders, read_rules
from jaxrfde.tables._database.declarations import check_statements, links_in
from jaxrfde.tables._database.links import as_frames
from jaxrfde.tables._database.planning import Planned, plan_database, report_orphans
from jaxrfde.tables._database.structure import find_structure


class Linking(NamedTuple):
    """The arguments that only linked tables take."""

    links: Any = None
    subject: Any = None
    keep: Any = ()
    statements: Any = ()

    def refuse(self) -> None:
        for name, value in self._asdict().items():
            if value is not None and (name in ("links", "subject") or len(value)):
                raise ValueError(f"{name} is for linked tables, so frame must be a dict of them")


def plan_frames(
    tables: Any,
    linking: Linking,
    kinds: Any,
    bounds: Any,
    order: Any,
    texts: list[str] | None,
    min_count: int,
    is_for_a_model: bool = True,
) -> tuple[Planned, Asked]:
    frames, statements = as_frames(tables), check_statements(linking.statements)
    kinds, bounds, orders = (
        by_table("kinds", kinds, frames),
        by_table("bounds", bounds, frames),
        read_orders(order, frames),
    )
    structure = find_structure(frames, *linking[:3], statements)
    asked = Asked(
        kinds,
        bounds,
        orders,
        read_rules(texts, structure.tables),
        min_count,
        statements,
        is_for_a_model,
    )
    if (
        is_for_a_model
        and linking.links is None
        and not links_in(statements, frames)
        and len(frames) > 1
    ):
        found = f"these links were found: {[link.text for link in structure.links]}"
        found = found if structure.links else "no link was found, so the tables are drawn apart"
        found += f". The subjects are the rows of {structure.subject!r}"
        warnings.warn(f"{found}. To change either, pass links= or subject=", stacklevel=4)
    if is_for_a_model:
        report_orphans(frames, structure.links)
    return plan_database(frames, structure, asked), asked
