"""`tables.fit`: checks its arguments, encodes the frame, and trains."""

import dataclasses
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxrfde._chains.plan import Aim, check_effort
from jaxrfde._core import checks
from jaxrfde._core.model import Model
from jaxrfde._core.names import check_same_index
from jaxrfde._core.progress import Progress
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._data.gate import MIN_COUNT
from jaxrfde._data.training import check_weights
from jaxrfde.tables import _starting
from jaxrfde.tables._bounds import read_bounds
from jaxrfde.tables._columns import lazy
from jaxrfde.tables._columns.frames import Frame, check_width, unwrapped
from jaxrfde.tables._columns.inference import Request
from jaxrfde.tables._columns.roles import IGNORE
from jaxrfde.tables._columns.settings import UNKNOWN, Settings
from jaxrfde.tables._database.fitting import Linking, plan_frames
from jaxrfde.tables._database.training import fit_database
from jaxrfde.tables._encoding import by_name, encode_frame
from jaxrfde.tables._groups.encoding import encode_groups
from jaxrfde.tables._groups.training import fit_groups
from jaxrfde.tables._questions.asking import FITTING, reporting
from jaxrfde.tables._questions.digits import host_rng
from jaxrfde.tables._searching import check_rules
from jaxrfde.tables._training import Options, fit_encoded


@with_standard_promotion
def fit(
    key: Array,
    frame: Any,
    *,
    target: Hashable | Sequence[Hashable] | None = None,
    kinds: Mapping[Any, str] | None = None,
    bounds: Mapping[Any, tuple[Any, Any]] | None = None,
    weights: Any = None,
    validation: Any = None,
    effort: float = 1.0,
    progress: Progress | bool | None = None,
    min_count: int | None = None,
    group: Hashable | None = None,
    order: Any = None,
    rules: bool | Sequence[str] | None = None,
    start: Model | None = None,
    links: Sequence[str] | None = None,
    subject: str | None = None,
    keep: Sequence[str] = (),
    statements: Sequence[str] = (),
    epsilon: float | None = None,
    delta: float | None = None,
) -> Model:
    """A density over a table's rows, with nothing to declare.

    Args:
        key: A random key.
        frame: A pandas, Polars or Arrow table. A pandas index is not modelled. A Polars lazy frame
            or an Arrow dataset is read in batches, and of a large one, a random sample is kept.
            Linked tables are a dict by name. `kinds` and `bounds` then take "table.column".
        target: The column or columns to model, given all the others. By default, all are modelled.
        kinds: Overrides what is inferred, by name: "number", "integer", "category", "time",
            "key" or "ignore". A warning names each column that is taken for a key.
        bounds: `(lo, hi)` by name, for numbers and times; `None` leaves a side open.
        weights: A frequency for each row, or the name of the column that holds them.
        validation: A frame of rows on which to stop. Without it, some rows are held out.
        effort: Scales the time spent, from 0.01 to 100.
        progress: Called as `progress(done, total)`; or whether to show a bar. By default one shows
            on a terminal and in a notebook.
        min_count: How many holders a label or an exact value needs before the model may keep it.
            Rows that share a key are one holder, even if it is ignored. The default is 5, and 1
            keeps every label.
        group: The key that rows share, if they belong together, as a patient's visits do. A group
            has at most 10,000 rows.
        order: The number or time that sorts a group's rows, or a list of several. By default, the
            frame's order does. Without `group`, the rows are one series. Of linked tables it is a
            dict by table, and by default it is guessed.
        rules: `True`, the default, searches for rules, and `False` keeps none. A list is the very
            ones to keep, with no search, in the words of `tables.rules`.
        start: An earlier model of the same columns, to go on from. It gives the defaults of
            `target`, `kinds`, `bounds`, `min_count`, `group`, `order`, `rules` and a column of
            `weights`. The frame must hold all the rows that the new model is to describe.
        links: The foreign keys of linked tables, each as "child.a,b -> parent.a,b". A table's first
            is to the parent that owns its rows. By default they are found, and reported.
        subject: The table whose rows are the holders, and which `sample` counts. By default, the
            one that owns the most rows.
        keep: Tables that are public. They are stored in the model, and returned as they are.
        statements: SQLite's `CREATE TABLE` and `CREATE INDEX` for these tables. They give the
            default `links`, and samples pass their constraints.
        epsilon: From 0.01 to 100. The model, and all that the fit shows, is then differentially
            private for a row, or for the rows that share a column whose kind is "key". The noise
            is the system's, so two fits differ, and each spends its own epsilon. Nothing is
            guessed from the rows: kinds come from dtypes, and only listed `rules` are kept.
        delta: The probability with which that may fail. The default is 1e-6.
    """
    key, effort = checks.check_key(key), check_effort(effort)
    linking = Linking(links, subject, keep, statements)
    if epsilon is not None:
        from jaxrfde.tables._private import fitting as private  # which needs OpenDP

        budget, table = private.check_budget(epsilon, delta), private.one_table(frame)
        unused = {"weights": weights, "validation": validation, "start": start, "group": group}
        private.refuse(unused | {"order": order}, rules)
        linking.refuse()
        least = checks.static_int("min_count", MIN_COUNT if min_count is None else min_count, 1)
        request = Request(by_name("kinds", kinds, table), least, rules=check_rules(rules))
        bounds = by_name("bounds", bounds, table)
        with reporting(progress, FITTING, 0) as report:
            options = Options(Aim(True, False, effort), report, {})
            return private.fit_privately(key, table, request, bounds, target, budget, options)
    if delta is not None:
        raise ValueError("delta is part of a private fit, so pass epsilon too")
    if isinstance(frame, Mapping):
        unused = {
            "target": target,
            "weights": weights,
            "validation": validation,
            "group": group,
            "start": start,
        }
        for name in (name for name, value in unused.items() if value is not None):
            raise ValueError(f"{name} is not offered for linked tables; leave it out")
        least = checks.static_int("min_count", MIN_COUNT if min_count is None else min_count, 1)
        planned = plan_frames(frame, linking, kinds, bounds, order, check_rules(rules), least)
        with reporting(progress, FITTING, 0) as report:
            return fit_database(key, *planned, Options(Aim(True, False, effort), report, {}))
    linking.refuse()
    frame, validation = unwrapped(frame), unwrapped(validation)
    earlier = None if start is None else _starting.open_start(start, min_count)
    before = UNKNOWN if earlier is None else earlier.settings
    min_count = before.min_count if min_count is None else min_count
    min_count = checks.static_int("min_count", min_count, 1)
    texts = check_rules(rules, before.rules)
    # A sample of a lazy frame keeps these groups whole.
    whole = earlier.roles.group if earlier and group is None else group
    if lazy.is_lazy(frame) and whole is None and order is not None:
        raise ValueError("a series is read whole, so collect the lazy frame first")
    if lazy.is_lazy(frame):
        frame, weights = _collect(key, frame, weights, whole, effort, "frame")
    if lazy.is_lazy(validation):
        validation = _collect(key, validation, None, whole, 1, "validation")[0]
    table = Frame(frame)
    weights = before.weights if weights is None and before.weights in table.names else weights
    bounds = by_name("bounds", bounds, table)
    bounded = (*bounds, *(name for name in table.names if str(name) in before.bounds))
    request = Request(by_name("kinds", kinds, table), min_count, wanted=bounded, rules=texts)
    request = _weighed(request, table, weights)
    if earlier is not None:
        request = _starting.with_earlier_kinds(earlier, table, request)
        target, group, order = _starting.earlier_roles(earlier, table, target, group, order)

    groups = None
    if group is None and order is None:
        schema = (encoded := encode_frame(table, request, target)).schema
    elif target is None:
        groups = encode_groups(table, request, group, order)
        encoded, schema = groups.rows, groups.layout.schema
    else:
        raise ValueError("a model of groups has no target; fit it whole, and predict any column")
    declared = {str(name): kind for name, kind in request.kinds.items()}
    ends, holders = before.bounds | read_bounds(schema, bounds), [*map(str, encoded.holders.keys)]
    weights_column = weights if isinstance(weights, str) else None
    settings = Settings(min_count, declared, ends, weights_column, holders, texts)
    encoded = encoded._replace(schema=dataclasses.replace(encoded.schema, settings=settings))
    model, held = earlier and _starting.if_safe(earlier, schema, settings), None
    problem = groups is None and model and _starting.difference(model, schema, encoded.targets)
    if problem:
        raise ValueError(f"{problem}; leave start out, or fit the same columns")
    if groups is None and validation is not None:
        held = schema.encode(Frame(validation, "validation"))
    with reporting(progress, FITTING, 0) as report:
        options = Options(Aim(True, False, effort), report, ends, request.weights, held)
        if groups is not None:
            return fit_groups(key, groups._replace(rows=encoded), options, validation, model)
        return fit_encoded(key, encoded, options._replace(start=model))


def _weighed(request: Request, table: Frame, weights: Any) -> Request:
    """With these weights, which may be a column's name."""
    if isinstance(weights, str):
        kinds = request.kinds | by_name("weights", {weights: IGNORE}, table)
        request, cells = request._replace(kinds=kinds, unread=(weights,)), table.cells(weights)
        weights = np.where(cells.is_gap, np.nan, cells.values)
    check_same_index("frame", table.native, "weights", weights)
    weights = check_weights(weights, len(table))
    return request._replace(weights=None if weights is None else np.asarray(weights))


def _collect(
    key: Array, frame: Any, weights: Any, group: Hashable, effort: float, name: str
) -> tuple[Any, Any]:
    is_array = weights is not None and not isinstance(weights, str)
    if is_array and lazy.is_query(frame):
        problem = "a lazy frame's rows have no fixed order"
        raise ValueError(f"{problem}, so weights must name one of its columns")
    rows, names = lazy.shape_of(frame)
    check_width(name, len(names))
    if not rows:
        raise ValueError(f"{name} has no rows")
    weights = check_weights(weights, rows) if is_array else weights
    share, seed = lazy.share_to_keep(rows, len(names), effort), int(host_rng(key).integers(2**31))
    group = group if group in names else None
    some, places = lazy.keep_some(lambda: lazy.batches_of(frame), share, seed, group)
    if share < 1 and name == "frame":
        kept = f"a random {len(places):,} of the {rows:,} rows"
        warnings.warn(f"{kept} are fitted; more effort takes more", stacklevel=4)
    return some, weights[places] if is_array else weights
