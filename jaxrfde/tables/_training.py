"""The fit of an encoded frame, as that of an array."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains.fit import fit_chains
from jaxrfde._chains.kinds import TIME
from jaxrfde._chains.model import Ensemble, make_ensemble
from jaxrfde._chains.plan import Aim, make_plan
from jaxrfde._chains.rows import check_rows, on_every_device
from jaxrfde._conditional.survey import MIN_COUNT
from jaxrfde._core.programs import to_numpy
from jaxrfde.tables._columns.calendar import fit_paces, shared_range, stack_clocks
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import Schema, TableModel, encode_one
from jaxrfde.tables._encoding import Encoded
from jaxrfde.tables._questions.digits import find_spikes
from jaxrfde.tables._starting import as_earlier

Progress = Callable[[int, int], Any]


def fit_encoded(
    key: Array,
    encoded: Encoded,
    bounds: dict[Hashable, Any],
    weights: Any,
    held: np.ndarray | None,
    aim: Aim,
    progress: Progress | None,
    start: TableModel | None = None,
) -> Ensemble:
    schema, x, _, targets, owners, min_count, rules = encoded
    codecs, used = schema.codecs, slice(None) if weights is None else np.asarray(weights) > 0
    kinds = tuple(codec.core_kind for codec in codecs)
    split = lambda a: [a[..., :targets], a[..., targets:]][: 1 + (targets < len(codecs))]
    ends = _encode_bounds(schema, bounds, targets, [x[used]] + ([] if held is None else [held]))
    if held is not None:  # a label that training lacks says nothing of when to stop
        is_new = held >= np.array([kind if isinstance(kind, int) else np.inf for kind in kinds])
        held = np.where(is_new, np.nan, held)[~is_new[:, :targets].any(1)]
    parts = dict(zip(("frame", "given"), split(x), strict=False))
    steps = np.array([codec.step for codec in codecs])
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
        # Rules are static, so a table without any must not differ by them.
        rules=dataclasses.replace(rules, offsets=tuple(offsets.tolist())) if rules.all else rules,
    )
    plan, earlier = (
        make_plan(data, kinds, aim),
        start and as_earlier(start, schema, offsets, data.x.dtype),
    )
    chains = fit_chains(key, on_every_device(data), plan, progress, earlier=earlier)
    chains = jax.device_put(to_numpy(chains))  # on one device
    table, names = TableModel(chains, offsets, schema), tuple(str(codec.name) for codec in codecs)
    text = dataclasses.replace(schema, spikes=find_spikes(table, x[used])).to_json()
    return make_ensemble(chains, data.centrings, names[:targets], names[targets:] or None, text)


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
