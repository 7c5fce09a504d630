"""`tables.fit`: a frame's kinds and codes, and then the fit of an array."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from tqdm import tqdm

from jaxrfde._chains.fit import fit_chains
from jaxrfde._chains.kinds import TIME
from jaxrfde._chains.model import Ensemble, make_ensemble
from jaxrfde._chains.plan import Aim, check_effort, make_plan
from jaxrfde._chains.progress import check_progress
from jaxrfde._chains.rows import check_rows
from jaxrfde._conditional.survey import MIN_COUNT
from jaxrfde._core import checks
from jaxrfde._core.names import check_same_index
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._data.training import check_weights
from jaxrfde._rules.book import Rules
from jaxrfde.tables._columns.calendar import fit_paces, shared_range, stack_clocks
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.inference import IGNORE, KINDS, infer_columns
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec, Schema, TableModel, encode_one
from jaxrfde.tables._questions.digits import find_spikes
from jaxrfde.tables._rules import search_rules

Progress = Callable[[int, int], Any]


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
    min_count: int = MIN_COUNT,
) -> Ensemble:
    """A density over a table's rows, with nothing to declare.

    Args:
        key: A random key.
        frame: A pandas, Polars or Arrow table. A pandas index is not modelled.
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
            Rows that share a key are one holder. 1 keeps every label.
    """
    key, effort, table = checks.check_key(key), check_effort(effort), Frame(frame)
    check_progress(None if isinstance(progress, bool) else progress)
    kinds, bounds = by_name("kinds", kinds, table), by_name("bounds", bounds, table)
    if isinstance(weights, str):
        kinds |= by_name("weights", {weights: IGNORE}, table)
        cells = table.cells(weights)
        weights = np.where(cells.is_gap, np.nan, cells.values)
    check_same_index("frame", frame, "weights", weights)
    weights = check_weights(weights, len(table))
    min_count = checks.static_int("min_count", min_count, 1)
    encoded = encode_frame(table, kinds, target, list(bounds), weights, min_count)
    held = None if validation is None else encoded.schema.encode(Frame(validation, "validation"))
    with reporting(progress) as report:
        return fit_encoded(key, encoded, bounds, weights, held, effort, report)


class Encoded(NamedTuple):
    schema: Schema
    x: np.ndarray
    leads: list[np.ndarray | None]  # of each column's zone on UTC
    targets: int
    owners: np.ndarray | None  # equal for rows that share a key
    min_count: int
    rules: Rules


def encode_frame(
    table: Frame,
    kinds: dict[Hashable, str],
    target: Any,
    bounded: list[Hashable],
    weights: Any,
    min_count: int,
) -> Encoded:
    """Its kinds and labels are those of the rows that have weight."""
    for name, kind in kinds.items():
        checks.check_choice(f"the kind of column {name!r}", kind, KINDS)
    weights = np.ones(len(table)) if weights is None else np.asarray(weights, float)
    if not weights.any():
        raise ValueError("weights are all 0" if len(table) else "frame has no rows")
    targets = [*target] if isinstance(target, list | tuple) else [target]
    found = infer_columns(table, kinds, targets + bounded, weights, min_count)
    order, count = _targets_first(found.codecs, None if target is None else targets)
    codecs, leads = [found.codecs[j] for j in order], [found.leads[j] for j in order]
    schema = Schema(table.library, codecs, np.argsort(order).tolist(), [], found.keys)
    owners = None if found.owners is None else found.owners.joined
    x, used = found.x[:, order], weights > 0
    rules = search_rules(
        codecs, x[used], None if owners is None else owners[used], count, min_count
    )
    return Encoded(schema, x, leads, count, owners, min_count, rules)


def fit_encoded(
    key: Array,
    encoded: Encoded,
    bounds: dict[Hashable, Any],
    weights: Any,
    held: np.ndarray | None,
    effort: float,
    progress: Progress | None,
    fits: int = 1,
) -> Ensemble:
    """So many `fits` share the members that one would have."""
    schema, x, _, targets, owners, min_count, rules = encoded
    codecs, used = schema.codecs, slice(None) if weights is None else np.asarray(weights) > 0
    kinds = tuple(codec.core_kind for codec in codecs)
    split = lambda a: [a[..., :targets], a[..., targets:]][: 1 + (targets < len(codecs))]
    ends = _encode_bounds(schema, bounds, targets, [x[used]] + ([] if held is None else [held]))
    if held is not None:  # a label that training lacks says nothing of when to stop
        is_new = held >= np.array([kind if isinstance(kind, int) else np.inf for kind in kinds])
        held = np.where(is_new, np.nan, held)[~is_new[:, :targets].any(1)]
    parts, steps = (
        dict(zip(("frame", "given"), split(x), strict=False)),
        np.array([codec.step for codec in codecs]),
    )
    data = check_rows(
        parts, kinds, True, weights, ends, split(steps), None if held is None else split(held)
    )

    offsets = data.offsets.sum(0, float)
    times = [j for j, kind in enumerate(kinds) if kind == TIME]
    clocks = [_clock(encoded, j, used, offsets[j]) for j in times]
    data = dataclasses.replace(
        data,
        clocks=stack_clocks(clocks, data.x.dtype) if clocks else None,
        owners=data.owners if owners is None else owners.astype(np.int32),
        has_pool=np.array([isinstance(own, Category) and own.has_nameless_code for own in codecs]),
        min_count=np.asarray(min_count, data.x.dtype),
        rules=dataclasses.replace(rules, offsets=tuple(offsets.tolist())),
    )
    chains = fit_chains(key, data, make_plan(data, kinds, Aim(True, False, effort, fits)), progress)
    table, names = TableModel(chains, offsets, schema), tuple(str(codec.name) for codec in codecs)
    text = dataclasses.replace(schema, spikes=find_spikes(table, x[used])).to_json()
    return make_ensemble(chains, data.centrings, names[:targets], names[targets:] or None, text)


def by_name(argument: str, values: Any, frame: Frame) -> dict[Hashable, Any]:
    if values is not None and not isinstance(values, Mapping):
        raise TypeError(f"{argument} must be a dict by column name; got {type(values).__name__}")
    for name in values or {}:
        if name not in frame.names:
            raise ValueError(
                f"{argument} names {name!r}, but the frame's columns are {frame.names}"
            )
    return dict(values or {})


def _targets_first(codecs: Sequence[AnyCodec], targets: list[Any] | None) -> tuple[list[int], int]:
    names = [codec.name for codec in codecs]
    wanted = names if targets is None else list(dict.fromkeys(targets))
    for name in wanted:
        if name not in names:
            raise ValueError(f"target {name!r} is not among the modelled columns, {names}")
    if not wanted:
        raise ValueError("target names no column")
    first = [names.index(name) for name in wanted]
    return first + [j for j in range(len(names)) if j not in first], len(first)


def _encode_bounds(
    schema: Schema, bounds: dict[Hashable, Any], targets: int, tables: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    ends = np.tile([-np.inf, np.inf], (len(schema.codecs), 1))
    for name, pair in bounds.items():
        j = schema.index(name)
        codec = schema.codecs[j]
        if isinstance(codec, Category) or not isinstance(pair, tuple | list) or len(pair) != 2:
            raise codec.fault(
                f"can't have the bounds {pair!r}; they are (lo, hi), for a number or a time"
            )
        is_open = [end is None or (isinstance(end, float) and np.isinf(end)) for end in pair]
        ends[j] = [ends[j, k] if is_open[k] else encode_one(codec, pair[k]) for k in (0, 1)]
        if not ends[j, 0] < ends[j, 1]:
            raise codec.fault(f"needs bounds with lo < hi; got {pair!r}")
        if any(((x[:, j] < ends[j, 0]) | (x[:, j] > ends[j, 1])).any() for x in tables):
            raise codec.fault(
                f"has values outside its bounds {pair!r}; correct them, or widen the bounds"
            )
    return ends[:targets, 0], ends[:targets, 1]


def _clock(encoded: Encoded, j: int, used: Any, offset: float) -> tuple[float, float, np.ndarray]:
    codec: Any = encoded.schema.codecs[j]
    days, leads = encoded.x[:, j], encoded.leads[j]
    rows = np.arange(len(days))[used][~np.isnan(days[used])]
    holders = rows if encoded.owners is None else encoded.owners[rows]
    ends = shared_range(days[rows], holders, max(encoded.min_count, MIN_COUNT))
    leads = np.zeros(len(rows)) if leads is None else leads[rows]
    start, tick, paces = fit_paces(days[rows], leads, ends, codec.step, codec.origin)
    return start - offset, tick, paces


@contextlib.contextmanager
def reporting(progress: Progress | bool | None) -> Iterator[Progress | None]:
    if progress is None:
        progress = sys.stderr.isatty() or "ipykernel" in sys.modules
    if not isinstance(progress, bool) or not progress:
        yield progress or None
        return
    with tqdm(desc="Compiling and fitting", unit="column", leave=False) as bar:

        def report(done: int, total: int) -> None:
            bar.total, bar.n = total, done
            bar.refresh()

        yield report
