"""What a model knows of its table: its columns' kinds and roles, its rules, and its holders."""

import copy
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._core.model import Model
from jaxrfde.tables._columns.codecs import Time
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.holders import inseparable_rows
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.roles import IGNORE, owners_in
from jaxrfde.tables._columns.schema import Schema
from jaxrfde.tables._database.model import DatabaseModel
from jaxrfde.tables._database.questions import rules_of
from jaxrfde.tables._privacy import Privacy
from jaxrfde.tables._questions.asking import questions_of


class Description(NamedTuple):
    columns: list[Hashable]
    targets: list[Hashable]
    group: Hashable
    order: Any
    labels: dict[Hashable, list[Any]]
    numeric_dates: list[Hashable]


class LinkedDescription(NamedTuple):
    subject: str
    tables: dict[str, Description]
    links: list[tuple[str, list[str], str, list[str]]]
    keep: list[str]
    statements: list[str]


def kinds(model: Model) -> dict[Hashable, str]:
    """The kind of each column of a sample, in order. One that was left out is "ignore".

    Linked tables that are made up have "table.column" for a name, and a link's columns are keys.
    """
    if isinstance(model, DatabaseModel):
        return {
            f"{node.name}.{c.name}": node.kind_of(str(c.name))
            for node in model.plan.nodes
            for c in node.columns
        }
    schema = questions_of(model).schema
    modelled = [codec.kind for codec in schema.codecs]
    return schema.in_order(modelled, lambda key: key.kind, lambda _: IGNORE)


def rules(model: Model) -> list[str]:
    """The exact relations that the table keeps, in words. Samples and fills keep them too."""
    if isinstance(model, DatabaseModel):
        return [
            f"{node.name}: {text}" for node in model.plan.nodes for text in rules_of(model, node)
        ]
    return questions_of(model).rules()


def links(model: Model) -> list[str]:
    """The foreign keys, as "child.a,b -> parent.a,b". A model of one table has none."""
    if isinstance(model, DatabaseModel):
        return [link.text for link in model.plan.links]
    questions_of(model)
    return []


def privacy(model: Model) -> Privacy | None:
    """The guarantee of a model that was fitted with `epsilon`; or None.

    It has `epsilon`, `delta`, what a `holder` is in words, a noisy count of the `rows`, and the
    shares of the budget that were `spent` on each purpose.
    """
    if isinstance(model, DatabaseModel) or not (fields := questions_of(model).settings.privacy):
        return None
    return Privacy(**copy.deepcopy(fields))


def describe(model: Model) -> Any:
    """A named tuple of what a frame must hold to be asked about.

    `columns` are those that the model reads, in the frame's order, and `targets` those that it
    models. `group` and `order` are the fit's, or `None`. `labels` has the names that it kept for
    each category. `numeric_dates` are the times that whole numbers spell, as 20190314 does.

    Of linked tables it has the `subject`, such a tuple for each of the `tables` that are made up,
    with its owner for a group, the `links` as `(child, columns, parent, key)`, and the fit's
    `keep` and `statements`.
    """
    if not isinstance(model, DatabaseModel):
        fitted = questions_of(model)
        return _described(fitted.schema, len(fitted.targets), *fitted.roles[1:])
    plan = model.plan
    roles = lambda node: (node.owner and node.owner.parent, node.sorters or None)
    each = {
        node.name: _described(node.schema(plan.library), node.shown, *roles(node))
        for node in plan.nodes
    }
    links = [(link.child, link.columns, link.parent, link.key) for link in plan.links]
    return LinkedDescription(
        plan.nodes[0].name, each, links, [kept.name for kept in plan.kept], plan.statements
    )


def _described(schema: Schema, targets: int, group: Hashable, order: Any) -> Description:
    codecs = [schema.codecs[j] for j in schema.order]
    return Description(
        [codec.name for codec in codecs],
        [codec.name for codec in schema.codecs[:targets]],
        group,
        order,
        {codec.name: list(codec.labels) for codec in codecs if isinstance(codec, Category)},
        [codec.name for codec in codecs if isinstance(codec, Time) and codec.digits],
    )


def holders(model: Model, frame: Any) -> np.ndarray:
    """A number below the frame's length for each row, which one holder's rows share.

    So do copies of a row, if there are no keys. Hold such rows out together, as `GroupKFold` does.
    """
    fitted, table = questions_of(model), Frame(frame)
    owners = owners_in(table, {name: [] for name in fitted.settings.holders}, fitted.roles.group)
    if owners is None:
        return inseparable_rows(fitted.schema.encode(table, is_judged=True))
    return owners[0]
