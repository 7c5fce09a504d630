"""The ends that a caller declares for a frame's numbers and times."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec, Schema, encode_one

Bounds = dict[str, list[float]]  # a time's are in days since 1970, so that they suit any origin


def read_bounds(schema: Schema, pairs: Mapping[Hashable, Any]) -> Bounds:
    found = {}
    for name, pair in pairs.items():
        codec = schema.codecs[schema.index(name)]
        if isinstance(codec, Category) or not isinstance(pair, tuple | list) or len(pair) != 2:
            advice = "they are (lo, hi), for a number or a time"
            raise codec.fault(f"can't have the bounds {pair!r}; {advice}")
        lo, hi = _end(codec, pair[0], -np.inf), _end(codec, pair[1], np.inf)
        if not lo < hi:
            raise codec.fault(f"needs bounds with lo < hi; got {pair!r}")
        found[str(name)] = [lo, hi]
    return found


def encode_bounds(schema: Schema, bounds: Bounds, tables: list[np.ndarray]) -> np.ndarray:
    """`(2, d)`, within which the encoded tables must lie."""
    ends = np.tile([[-np.inf], [np.inf]], len(schema.codecs))
    for j, codec in enumerate(schema.codecs):
        if str(codec.name) not in bounds or isinstance(codec, Category):
            continue
        x, given = np.hstack([table[:, j] for table in tables]), np.array(bounds[str(codec.name)])
        ends[:, j] = given - codec.origin
        # Adding a time's origin and taking it off again loses the last digit.
        slack = 2 * np.spacing(np.nan_to_num(abs(given), posinf=0)) * bool(codec.origin)
        if ((x < ends[0, j] - slack[0]) | (x > ends[1, j] + slack[1])).any():
            raise codec.fault("has values outside its bounds; correct them, or widen the bounds")
        ends[:, j] = np.nanmin(x, initial=ends[0, j]), np.nanmax(x, initial=ends[1, j])
    return ends


def _end(codec: AnyCodec, end: Any, if_open: float) -> float:
    is_open = end is None or (isinstance(end, float) and np.isinf(end))
    return if_open if is_open else encode_one(codec, end) + codec.origin
