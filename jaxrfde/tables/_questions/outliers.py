"""`tables.outliers`: rows judged by a saved model, or by the chains that held them out."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxrfde._chains.plan import Aim, check_effort
from jaxrfde._core import checks
from jaxrfde._core.model import Model
from jaxrfde._core.progress import Progress, listening
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._data.gate import MIN_COUNT
from jaxrfde.tables._columns.dtypes import make_column
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.inference import Request
from jaxrfde.tables._columns.schema import Schema
from jaxrfde.tables._encoding import by_name, encode_frame
from jaxrfde.tables._groups.encoding import encode_groups
from jaxrfde.tables._groups.judging import join_verdicts
from jaxrfde.tables._questions.asking import FITTING, answered, reporting, watched
from jaxrfde.tables._questions.blame import Verdicts
from jaxrfde.tables._questions.screening import screen
from jaxrfde.tables._searching import check_rules
from jaxrfde.tables._training import Options


@with_standard_promotion
def outliers(
    key: Array,
    frame: Any,
    *,
    model: Model | None = None,
    kinds: Mapping[Any, str] | None = None,
    effort: float = 1.0,
    group: Hashable | None = None,
    order: Any = None,
    min_count: int | None = None,
    rules: bool | Sequence[str] | None = None,
    progress: Progress | bool | None = None,
) -> Any:
    """How odd each row is, and why.

    Args:
        key: A random key, which only a fit uses.
        frame: A pandas, Polars or Arrow table, which may have gaps.
        model: From `tables.fit`, on earlier rows. Nothing is then fitted, and a row's answer does
            not depend on the others. Without it, one fit is made, and each row is judged by the
            chains that held it out.
        kinds: As for `tables.fit`, if there is no model.
        effort: Scales the time of that fit, from 0.01 to 100.
        group: As for `tables.fit`, if there is no model. A row is then judged by its own history.
        order: Likewise.
        min_count: Likewise. No rarer label or value is `expected`.
        rules: Likewise.
        progress: As for `tables.fit`.

    Returns:
        A frame with a row for each of `frame`'s. `anomaly_score` is higher for an odder row, and
        `p_value` is the chance that a sound row is at least as odd. `column` names the cell most
        to blame, `expected` is its median or likeliest label given the rest of the row, and `rule`
        is any that the row breaks. Outside pandas, those three are text. Linked tables give
        a dict of such frames.
    """
    key, effort = checks.check_key(key), check_effort(effort)
    if model is None:
        if isinstance(frame, Mapping):
            raise ValueError("linked tables are judged by a model; fit one, and pass it as model")
        least = MIN_COUNT if min_count is None else checks.static_int("min_count", min_count, 1)
        table = Frame(frame)
        request = Request(by_name("kinds", kinds, table), least, rules=check_rules(rules))
        with reporting(progress, FITTING, 0) as report, listening(report):
            options = Options(Aim(True, False, effort), report, bounds={})
            return _as_frame(table, *_without_a_model(key, table, request, group, order, options))
    if kinds or any(setting is not None for setting in (group, order, min_count, rules)):
        for_a_fit = "rules, min_count, kinds, group and order"
        raise ValueError(f"{for_a_fit} are for a fit, and a model has its own")
    with watched(progress, "Judging"):
        return answered(
            model, frame, lambda fitted, t: _as_frame(t, fitted.schema, fitted.judge(t))
        )


def _as_frame(table: Frame, schema: Schema, verdicts: Verdicts) -> Any:
    names, expected = np.full((2, len(table)), None)
    for j in np.unique(verdicts.column[verdicts.column >= 0]).tolist():
        is_blamed = verdicts.column == j
        names[is_blamed] = np.fromiter([schema.codecs[j].name], object)
        expected[is_blamed] = _as_cells(schema, j, verdicts.expected[is_blamed])
    found: dict[Hashable, Any] = {"anomaly_score": verdicts.score, "p_value": verdicts.p_value}
    for name, cells in (("column", names), ("expected", expected), ("rule", verdicts.rule)):
        if table.library == "pandas":
            found[name] = make_column("pandas", cells, "object")
        else:
            found[name] = np.array([None if cell is None else str(cell) for cell in cells], object)
    return table.like(found)


def _without_a_model(
    key: Array, table: Frame, request: Request, group: Hashable, order: Hashable, options: Options
) -> tuple[Schema, Verdicts]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "in column")  # of what samples would show
        if group is None and order is None:
            encoded = encode_frame(table, request)
            return encoded.schema, screen(key, encoded, "row", options)
        layout, sequences, groups, rows = encode_groups(table, request, group, order)
    parts = groups and screen(key, groups, "group", options), screen(key, rows, "row", options)
    return layout.schema, join_verdicts(layout, sequences, *parts, 1 / (len(table) + 1))


def _as_cells(schema: Schema, j: int, x: np.ndarray) -> np.ndarray:
    """As the frame's library gives them."""
    codec, library = schema.codecs[j], schema.library
    plain = codec.decode(x)
    if plain.dtype == object:
        return plain
    column = make_column(library, plain, codec.dtype)
    return np.fromiter(column.to_pylist() if library == "pyarrow" else column.to_list(), object)
