"""Reads real tables as a plan has them, with the counts and traits that it derives."""

import numpy as np

from jaxrfde.tables._columns.frames import Cells
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._database.choices import ranks_of
from jaxrfde.tables._database.links import Frames, names_of, places_of, taken
from jaxrfde.tables._database.plan import ELSEWHERE, WITHIN, Node, Plan, Reference
from jaxrfde.tables._database.rows import Rows, links_of


def read_rows(plan: Plan, frames: Frames, optional: tuple[str, str] | None = None) -> Rows:
    """The kept tables are the model's own, so the caller needs none."""
    for name in (node.name for node in plan.nodes if node.name not in frames):
        raise ValueError(
            f"there is no table {name!r}, which the model was fitted on; one with no rows will do"
        )
    rows = Rows(plan, {}, {}, frames := {**frames, **plan.kept_frames})
    for node in plan.nodes:
        rows.x[node.name] = x = np.full((len(frames[node.name]), len(node.codecs)), np.nan)
        is_absent = (
            optional and optional[0] == node.name and optional[1] not in names_of(frames[node.name])
        )
        skip = node.index(optional[1]) if optional and is_absent else None
        x[:, : node.shown] = node.schema(plan.library).encode(
            frames[node.name], skip, is_judged=True
        )
        rows.places |= {link.text: places_of(link, frames) for link in links_of(node)}
    for node in plan.nodes:
        for name, values in derived_cells(rows, node).items():
            if name in node.names[node.shown :]:
                codec, is_label = node.codec(name), values.dtype == object
                if is_label and isinstance(codec, Category):  # a rare lead is taken for the other
                    cells = Cells(values, np.equal(values, np.array(None)))
                    values = np.minimum(codec.encode(cells), codec.core_kind - 1)
                rows.column(node.name, name)[:] = values
    return rows


def derived_cells(rows: Rows, node: Node) -> dict[str, np.ndarray]:
    """Codes, or labels, by name."""
    found = {name: rows.count(link) * 1.0 for link, name in rows.plan.counted_in(node.name)}
    found |= {c.names[0]: ranks_of(rows, node, c) for c in node.choices if c.agrees}
    for reference in node.references:
        link, places = reference.link, rows.places[reference.link.text]
        is_within = taken(rows.subjects(link.parent), places, -1) == rows.subjects(node.name)
        found[reference.name] = np.array([ELSEWHERE, WITHIN, None])[
            np.where(places < 0, 2, is_within)
        ]
        if reference.is_acyclic:
            found[reference.depth_name] = depths(places)
        found |= traits_of(rows, reference)
    return found


def traits_of(rows: Rows, reference: Reference) -> dict[str, np.ndarray]:
    link = reference.link
    column = lambda trait: taken(rows.column(link.parent, trait), rows.places[link.text])
    return {reference.trait_name(trait): column(trait) for trait in reference.traits}


def depths(places: np.ndarray) -> np.ndarray:
    """How many steps lead from each row to one that names no other; NaN if none do."""
    found, ahead = 1.0 * (places >= 0), places
    for _ in range(len(places).bit_length() + 1):
        found, ahead = found + taken(found, ahead, 0), taken(ahead, ahead, -1)
    return np.where(ahead >= 0, np.nan, found)
