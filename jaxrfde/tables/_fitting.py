"""`tables.fit`: a frame's kinds and codes, and then the fit of an array."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array
from tqdm import tqdm

from jaxrfde._core import checks
from jaxrfde._core.model import Model
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._data.training import check_weights
from jaxrfde._fit.plan import check_effort
from jaxrfde._fit.progress import check_progress
from jaxrfde._mixed.fit import fit_chains
from jaxrfde._mixed.kinds import TIME
from jaxrfde._mixed.rows import check_rows
from jaxrfde.tables import _digits
from jaxrfde.tables._calendar import fit_paces, stack_clocks
from jaxrfde.tables._codecs import AnyCodec, Category, encode_one
from jaxrfde.tables._frames import Frame
from jaxrfde.tables._inference import IGNORE, KINDS, infer_codecs
from jaxrfde.tables._schema import Schema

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
) -> Model:
    """A density over a table's rows, with nothing to declare.

    Args:
        key: A random key.
        frame: A pandas, Polars or Arrow table. A pandas index is not modelled.
        target: The column or columns to model, given all the others. By default, all are modelled.
        kinds: Overrides what is inferred, by name: "number", "integer", "category", "time" or
            "ignore".
        bounds: `(lo, hi)` by name, for numbers and times; `None` leaves a side open.
        weights: A frequency for each row, or the name of the column that holds them.
        validation: A frame of rows on which to stop. Without it, some rows are held out.
        effort: Scales the time spent, from 0.01 to 100.
        progress: Called as `progress(done, total)`; or whether to show a bar. By default one shows
            on a terminal and in a notebook.
    """
    return fit_frame(
        key, Frame(frame), target, kinds, bounds, weights, validation, effort, progress
    )


def fit_frame(
    key: Array,
    frame: Frame,
    target: Any,
    kinds: Any,
    bounds: Any,
    weights: Any,
    validation: Any,
    effort: float,
    progress: Any,
) -> Model:
    key, effort = checks.check_key(key), check_effort(effort)
    check_progress(None if isinstance(progress, bool) else progress)
    kinds, bounds = _by_name("kinds", kinds, frame), _by_name("bounds", bounds, frame)
    for name, kind in kinds.items():
        checks.check_choice(f"the kind of column {name!r}", kind, KINDS)
    if isinstance(weights, str):
        kinds |= _by_name("weights", {weights: IGNORE}, frame)
        weights = np.where(
            *(lambda cells: (cells.is_gap, np.nan, cells.values))(frame.cells(weights))
        )
    if not len(frame):
        raise ValueError("frame has no rows")
    weights = check_weights(weights, len(frame))
    is_used = slice(None) if weights is None else np.asarray(weights) > 0
    found = infer_codecs(frame, kinds, is_used)
    if not found:
        raise ValueError(
            "frame has no column that can be modelled; give it numbers, labels or times"
        )
    codecs, x, leads = zip(*found, strict=True)
    order, targets = _targets_first(codecs, target)
    codecs, x = [codecs[j] for j in order], np.stack([x[j] for j in order], 1)
    schema = Schema(frame.library, codecs, np.argsort(order).tolist(), [])
    leads = [leads[j] for j in order]
    del found

    split = lambda x: [x[:, :targets], x[:, targets:]][: 1 + (targets < len(codecs))]
    held = None if validation is None else schema.encode(Frame(validation, "validation"))
    ends = _encode_bounds(schema, bounds, targets, [x[is_used], *([] if held is None else [held])])
    core_kinds = tuple(codec.core_kind for codec in codecs)
    if held is not None:  # a label that only the validation rows have says nothing of when to stop
        is_new = held >= np.array(
            [kind if isinstance(kind, int) else np.inf for kind in core_kinds]
        )
        held = split(np.where(is_new, np.nan, held)[~is_new[:, :targets].any(1)])
    steps = np.array([codec.step for codec in codecs])
    data = check_rows(
        dict(zip(("frame", "given"), split(x), strict=False)),
        core_kinds,
        True,
        weights,
        ends,
        [steps[:targets], steps[targets:]],
        held,
    )
    offsets = np.concatenate([np.asarray(own.offset, float).sum(0) for own in data.centrings])
    clocks = [
        _clock(codec, x[is_used, j], leads[j], offsets[j])
        for j, codec in enumerate(codecs)
        if codec.core_kind == TIME
    ]
    data = dataclasses.replace(data, clocks=stack_clocks(clocks, data.x.dtype) if clocks else None)
    with _reporting(progress) as report:
        model = fit_chains(
            key, data, core_kinds, is_discrete=True, is_smooth=False, effort=effort, progress=report
        )
    schema = dataclasses.replace(schema, spikes=_digits.find_spikes(model, x[is_used]))
    names = tuple(str(codec.name) for codec in codecs)
    model = dataclasses.replace(
        model, _schema=schema.to_json(), _given_names=names[targets:] or None
    )
    return model._named(names[:targets])


def _by_name(argument: str, values: Any, frame: Frame) -> dict[Hashable, Any]:
    if values is not None and not isinstance(values, Mapping):
        raise TypeError(f"{argument} must be a dict by column name; got {type(values).__name__}")
    for name in values or {}:
        if name not in frame.names:
            raise ValueError(
                f"{argument} names {name!r}, but the frame's columns are {frame.names}"
            )
    return dict(values or {})


def _targets_first(codecs: Sequence[AnyCodec], target: Any) -> tuple[list[int], int]:
    names = [codec.name for codec in codecs]
    wanted = (
        names
        if target is None
        else list(dict.fromkeys(target))
        if isinstance(target, list | tuple)
        else [target]
    )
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


def _clock(
    codec: Any, days: np.ndarray, leads: np.ndarray | None, offset: float
) -> tuple[float, float, np.ndarray]:
    leads = np.zeros(len(days)) if leads is None else leads
    start, tick, paces = fit_paces(
        days[~np.isnan(days)], leads[~np.isnan(days)], codec.step, codec.origin
    )
    return start - offset, tick, paces


@contextlib.contextmanager
def _reporting(progress: Progress | bool | None) -> Iterator[Progress | None]:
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
