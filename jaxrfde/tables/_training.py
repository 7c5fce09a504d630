"""The fit of an encoded frame, as that of an array."""

import dataclasses
import warnings
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxrfde._chains.fit import fit_chains
from jaxrfde._chains.kinds import TIME
from jaxrfde._chains.model import make_ensemble
from jaxrfde._chains.plan import Aim, make_plan
from jaxrfde._chains.rows import check_rows, on_every_device
from jaxrfde._core.programs import to_numpy
from jaxrfde._core.progress import Progress
from jaxrfde._data.steps import Lattice
from jaxrfde.tables._bounds import Bounds, encode_bounds
from jaxrfde.tables._columns.calendar import fit_paces, stack_clocks
from jaxrfde.tables._columns.holders import Holders
from jaxrfde.tables._columns.schema import parse_schema
from jaxrfde.tables._encoding import Encoded
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._naming import owners_of
from jaxrfde.tables._questions.digits import find_spikes
from jaxrfde.tables._starting import as_earlier

_NOTABLE_SHARE = 0.01


class Options(NamedTuple):
    """What a fit takes besides its rows."""

    aim: Aim
    progress: Progress | None
    bounds: Bounds
    weights: np.ndarray | None = None
    held: np.ndarray | None = None  # encoded rows on which to stop
    start: TableModel | None = None
    sides: np.ndarray | None = None  # which half of the chains holds each row out


def fit_encoded(key: Array, encoded: Encoded, options: Options) -> TableModel:
    aim, progress, bounds, weights, held, start, sides = options
    schema, x, _, targets, (gate, keys), rules, prints = encoded
    codecs, used = schema.codecs, gate.people > 0
    kinds = tuple(codec.core_kind for codec in codecs)
    split = lambda a: [a[..., :targets], a[..., targets:]][: 1 + (targets < len(codecs))]
    ends = encode_bounds(schema, bounds, [x[used]] + ([] if held is None else [held]))[:, :targets]
    weights = _capped(weights, encoded.holders) if keys else weights
    if held is not None:  # a label that training lacks says nothing of when to stop
        is_new = held >= np.array([kind if isinstance(kind, int) else np.inf for kind in kinds])
        held = np.where(is_new, np.nan, held)[~is_new[:, :targets].any(1)]
    parts = dict(zip(("frame", "given"), split(x), strict=False))
    steps = np.array([codec.step for codec in codecs])
    held_parts, middles = None if held is None else split(held), split(_middles(encoded))
    data = check_rows(parts, kinds, True, weights, tuple(ends), split(steps), held_parts, middles)

    offsets = data.offsets.sum(0, float)
    times = [j for j, kind in enumerate(kinds) if kind == TIME]
    clocks = [_clock(encoded, j, offsets[j]) for j in times]
    data = dataclasses.replace(
        data,
        clocks=stack_clocks(clocks, data.x.dtype) if clocks else None,
        owners=owners_of(codecs, x, encoded.holders, prints),
        has_names=True,
        sides=sides,
        min_count=np.asarray(gate.min_count, data.x.dtype),
        # Rules are static, so a table without any must not differ by them.
        rules=dataclasses.replace(rules, offsets=tuple(offsets.tolist())) if rules.all else rules,
    )
    plan = make_plan(data, kinds, aim)
    earlier = start and as_earlier(start, schema, offsets, data.x.dtype)
    chains = fit_chains(key, on_every_device(data), plan, progress, earlier=earlier)
    chains = jax.device_put(to_numpy(chains))  # on one device
    names = tuple(str(codec.name) for codec in codecs)
    model = make_ensemble(chains, data.centrings, names[:targets], names[targets:] or None)
    spikes = find_spikes(TableModel.of(model, schema), x, gate)
    # The model gets its schema as a file would give it back, so that saving changes nothing.
    return TableModel.of(model, parse_schema(dataclasses.replace(schema, spikes=spikes).text))


def _capped(weights: np.ndarray | None, holders: Holders) -> np.ndarray | None:
    """Or the networks would learn, and samples would show, the one who has most of the rows."""
    whole = np.ones(len(holders.gate.people)) if weights is None else np.asarray(weights, float)
    kept = (capped := holders.gate.capped(whole)).sum() / whole.sum()
    if kept > 1 - _NOTABLE_SHARE:
        return weights
    warnings.warn(
        f"in column {next(iter(holders.keys))!r}, a few holders have so many rows that they count "
        f"for less, and the table loses {1 - kept:.0%} of its weight. If one stands for many "
        "people, as a guest account does, make its key a gap; or pass min_count=1",
        stacklevel=5,
    )
    return capped


def _middles(encoded: Encoded) -> np.ndarray:
    """`(2, d)`: where each column may be centred, which is on one of its steps; and its spread."""
    middles, spreads = np.array(list(map(encoded.holders.gate.middle, encoded.x.T))).T
    steps = np.array([codec.step for codec in encoded.schema.codecs])
    with np.errstate(all="ignore"):
        return np.stack([Lattice(steps, 0 * steps).snap(middles), spreads])  # pyright: ignore[reportArgumentType]


def _clock(encoded: Encoded, j: int, offset: float) -> tuple[float, float, np.ndarray]:
    codec = encoded.schema.codecs[j]
    gate, days, leads = encoded.holders.gate, encoded.x[:, j], encoded.leads[j]
    leads, rows = np.zeros(len(days)) if leads is None else leads, gate.people > 0
    rows &= ~np.isnan(days)
    start, tick, paces = fit_paces(days[rows], leads[rows], gate.at(rows), codec.step, codec.origin)
    return start - offset, tick, paces
