"""What a model knows of its table: its columns' kinds and roles, its rules, and its holders."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._core.model import Model
from jaxrfde.tables._columns.codecs import Time
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.holders import inseparable_rows
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.roles import IGNORE, owners_in
from jaxrfde.tables._questions.asking import questions_of


class Description(NamedTuple):
    columns: list[Hashable]
    targets: list[Hashable]
    group: Hashable
    order: Hashable
    labels: dict[Hashable, list[Any]]
    numeric_dates: list[Hashable]


def kinds(model: Model) -> dict[Hashable, str]:
    """The kind of each column of a sample, in order. One that was left out is "ignore"."""
    schema = questions_of(model).schema
    modelled = [codec.kind for codec in schema.codecs]
    return schema.in_order(modelled, lambda key: key.kind, lambda _: IGNORE)


def rules(model: Model) -> list[str]:
    """The exact relations that the table keeps, in words. Samples and fills keep them too."""
    return questions_of(model).rules()


def describe(model: Model) -> Description:
    """A named tuple of what a frame must hold to be asked about.

    `columns` are those that the model reads, in the frame's order, and `targets` those that it
    models. `group` and `order` are the fit's, or `None`. `labels` has the names that it kept for
    each category. `numeric_dates` are the times that whole numbers spell, as 20190314 does.
    """
    fitted = questions_of(model)
    codecs = [fitted.schema.codecs[j] for j in fitted.schema.order]
    return Description(
        [codec.name for codec in codecs],
        [codec.name for codec in fitted.targets],
        *fitted.roles[1:],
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
