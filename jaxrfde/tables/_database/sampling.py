"""`tables.sample` and `tables.probability` of a database: conditions are on its subjects."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jax import Array

from jaxrfde.tables._database.drawing import Marks, draw_database
from jaxrfde.tables._database.model import DatabaseModel
from jaxrfde.tables._database.rows import Rows
from jaxrfde.tables._questions.conditions import Condition, as_mask, read_condition
from jaxrfde.tables._questions.drawing import probability_of, read_where


def sample_database(
    key: Array, model: DatabaseModel, n: int, where: Any, plain: bool
) -> dict[str, Any]:
    condition = {} if callable(where) else _read(model, "where", where)
    accepts = _marking(where) if callable(where) else None
    return draw_database(key, model, n, condition, accepts).frames(plain)


def probability_of_subject(key: Array, model: DatabaseModel, event: Any, where: Any) -> float:
    if callable(event) or callable(where):
        raise ValueError("of a database, probability takes dicts alone; count in a sample instead")
    wanted, given = _read(model, "event", event), _read(model, "where", where)
    return probability_of(key, model.stages[0][0].rows, wanted, given) if wanted else 1.0


def _read(model: DatabaseModel, argument: str, condition: Any) -> Condition:
    """A column's name may have its table's before it."""
    subject = model.plan.nodes[0]
    if isinstance(condition, Mapping):
        plain = lambda name: (
            name if str(name) in subject.names else str(name).removeprefix(f"{subject.name}.")
        )
        condition = {plain(name): wanted for name, wanted in condition.items()}
        known = subject.names[: subject.shown] + [
            name for _, name in model.plan.counted_in(subject.name)
        ]
        for name in (name for name in condition if str(name) not in known):
            problem = (
                f"{argument} names {name!r}, but a dict can set only {known} of {subject.name!r}"
            )
            raise ValueError(f"{problem}; for other tables, give sample a function")
    if not condition:
        return {}
    table = model.stages[0][0].rows
    return (
        read_where(table, condition)
        if argument == "where"
        else read_condition(table, argument, condition)[0]
    )


def _marking(where: Callable[[Any], Any]) -> Callable[[Rows], Marks]:
    def marks(rows: Rows) -> dict[str, np.ndarray]:
        found = where(rows.frames())
        found = found if isinstance(found, Mapping) else {rows.plan.nodes[0].name: found}
        for table in (table for table in found if table not in rows.x):
            raise ValueError(f"where gave a mask for {table!r}, but the tables are {list(rows.x)}")
        return {table: as_mask(mask, len(rows.x[table])) for table, mask in found.items()}

    return marks
