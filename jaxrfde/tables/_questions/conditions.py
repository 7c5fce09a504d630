"""Reads a condition, and turns it into rows for the chains to weigh.

Each column's condition is a list of choices: values, or one range. A row takes one choice of each.
"""

import math
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._chains.cells import Cells
from jaxrfde._conditional.head import NEVER
from jaxrfde._core.arrays import pick
from jaxrfde.tables._columns.codecs import Number, one_cell
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec, encode_one
from jaxrfde.tables._model import TableModel

_NO_WIDTH = -1e4  # the log width of a point in a continuum, so that its probability is 0
_ROUNDING = 1e-15  # by which two ways to reach one step may differ
_NARROW = 1e-4  # of a column's range; the model's floats can't resolve the mass of less


class Choices(NamedTuple):
    """Ranges with both ends included, of numbers or of labels' places. NaN is a gap."""

    lo: np.ndarray
    hi: np.ndarray

    def meet(self, other: "Choices") -> "Choices":
        lo, hi = np.maximum.outer(self.lo, other.lo), np.minimum.outer(self.hi, other.hi)
        are_gaps = np.logical_and.outer(np.isnan(self.lo), np.isnan(other.lo))
        is_kept = (lo <= hi + _ROUNDING * abs(hi)) | are_gaps
        return Choices(np.minimum(lo, hi)[is_kept], hi[is_kept])

    def holds(self, x: np.ndarray) -> np.ndarray:
        column = x[:, None]
        is_within = abs(column.clip(self.lo, self.hi) - column) <= _ROUNDING * abs(column)
        return is_within.any(1) | (np.isnan(x) & np.isnan(self.lo).any())


Condition = dict[int, Choices]  # by column


def read_condition(model: TableModel, argument: str, condition: Any) -> tuple[Condition, list[Any]]:
    """Also returns an error for each value that no row could have, and that is left out."""
    if condition is not None and not isinstance(condition, Mapping):
        got = type(condition).__name__
        raise TypeError(f"{argument} must be a dict by column name, or a function; got {got}")
    found, faults = {}, []
    for name, wanted in (condition or {}).items():
        j = model.schema.index(name)
        codec, is_many = model.schema.codecs[j], _is_collection(wanted)
        if j >= len(model.targets) and (is_many or isinstance(wanted, slice)):
            raise codec.fault("is given, not modelled, so it takes one value, and no range or list")
        if isinstance(wanted, slice):
            found[j] = _range(codec, wanted)
            continue
        tried = [_value(model, j, value) for value in (wanted if is_many else [wanted])]
        faults += [codec.fault(problem) for _, problem in tried if problem]
        values = np.unique([value for value, problem in tried if not problem])
        found[j] = Choices(values, values)
    return found, faults


def as_mask(answers: Any, n: int) -> np.ndarray:
    """What a condition's function gave for n rows. A missing answer, as a gap may give, is no."""
    found = np.asarray(answers)
    is_answer = lambda cell: isinstance(cell, bool | np.bool_)
    is_allowed = lambda cell: is_answer(cell) or str(cell) in ("None", "<NA>")
    if found.dtype == object and all(map(is_allowed, found.flat)):
        found = np.array([is_answer(cell) and cell for cell in found.flat], bool)
    if found.dtype != bool or found.shape != (n,):
        got = f"{found.dtype} of shape {found.shape}"
        raise TypeError(f"a condition's function must give a boolean for each row; got {got}")
    return found


def _is_collection(value: Any) -> bool:
    if isinstance(value, str | bytes):
        return False
    return isinstance(value, Sequence | Set) or np.ndim(value) > 0


def _range(codec: AnyCodec, wanted: slice) -> Choices:
    if wanted.step is not None:
        raise codec.fault(f"takes a slice without a step; got {wanted}")
    if isinstance(codec, Category):
        raise codec.fault("holds labels, which have no range; list the ones that you want")
    lo = -np.inf if wanted.start is None else encode_one(codec, wanted.start)
    hi = np.inf if wanted.stop is None else encode_one(codec, wanted.stop)
    if np.isnan([lo, hi]).any():
        raise codec.fault(f"has a gap at an end of {wanted}; None leaves that end open")
    if (
        codec.kind == "time"
        and isinstance(wanted.stop, str)
        and len(wanted.stop) == len("2000-01-01")
    ):
        hi += 1 - codec.step  # as in pandas, a date as text takes in its whole day
    if step := codec.step:
        lo, hi = np.ceil(lo / step - 1e-4) * step, np.floor(hi / step + 1e-4) * step
        lo, hi = (float(f"{end:.15g}") if codec.kind == "number" else end for end in (lo, hi))
    return pick(Choices(np.array([lo]), np.array([hi])), np.array([lo <= hi]))


def _value(model: TableModel, j: int, value: Any) -> tuple[float, str | None]:
    """As a choice; and why no row could have it, if so."""
    codec, head = model.schema.codecs[j], model.chains.heads[j]
    if np.isnan(code := encode_one(codec, value)):
        is_exempt = any(rule.is_a_gap for rule in model.chains.rules.fixing(j))
        return code, "never had a gap" if head.prior[0] < NEVER / 2 and not is_exempt else None
    if isinstance(codec, Category):
        rare = ", or had too few holders of it for min_count" * bool(codec.unnamed)
        place = codec.places(one_cell(value))[0]
        return place, f"never had the label {value!r}{rare}" if place < 0 else None
    is_capped = j < len(model.targets) and code not in model.schema.spikes[j]
    caps = head.caps if is_capped else head.bounds
    is_inside = caps[0] <= (code - model.offsets[j]).astype(caps.dtype) <= caps[1]
    is_inside &= not isinstance(codec, Number) or codec.room[0] <= code <= codec.room[1]
    if not (is_inside and np.isfinite(code)) or (codec.kind == "integer" and code % 1):
        return code, f"can't hold the value {value!r}"
    return code, None


class Batch(NamedTuple):
    cells: Cells
    log_widths: np.ndarray  # turn each row's density into its share of the condition's probability
    chosen: np.ndarray  # (n, d): each row's values, with every digit, or its labels' places


def count_choices(condition: Condition) -> int:
    return math.prod(len(choices.lo) for choices in condition.values())


def make_batch(model: TableModel, condition: Condition, n: int, rng: np.random.Generator) -> Batch:
    """About n rows. If there are no more choices than that, each gets as many."""
    d, count = len(model.targets), count_choices(condition)
    n = -(-n // count) * count if count <= n else n
    chosen, log_widths = np.full((n, len(model.schema.codecs)), np.nan), np.zeros(n)
    ranges, is_hidden, stride = np.tile([-np.inf, np.inf], (n, d, 1)), np.ones((n, d), bool), 1
    for j, choices in condition.items():
        size, step = len(choices.lo), model.schema.codecs[j].step
        index = np.arange(n) // stride % size if count <= n else rng.integers(size, size=n)
        (lo, hi), stride = pick(choices, index), stride * size
        if j >= d:
            chosen[:, j] = lo
        elif is_wide(model, j, choices):
            ranges[:, j] = np.c_[lo, hi] - model.offsets[j]
        else:
            chosen[:, j], is_hidden[:, j] = draw_between(lo, hi, step, rng), False
            log_widths += np.log(size) + _log_width(model, j, lo, hi)
    x, is_free = chosen.copy(), ~np.isin(np.arange(d), list(condition))
    for j, codec in enumerate(model.schema.codecs):
        if isinstance(codec, Category):
            x[:, j] = np.minimum(x[:, j], codec.core_kind - 1)
    x, seeds = model.centre(x), rng.integers(2**32, size=n, dtype=np.uint32)
    ranges = ranges.astype(x.dtype) if (is_hidden & ~is_free).any() else None
    cells = Cells(x, is_hidden, np.tile(is_free, (n, 1)), seeds, ranges, ~is_hidden)
    return Batch(cells, log_widths, chosen)


def is_wide(model: TableModel, j: int, choices: Choices) -> bool:
    """Whether it is a range to draw within. A narrow one is treated as its many values."""
    (lo, *_), (hi, *_) = choices
    if not lo < hi:
        return False
    has_spike = any(lo <= spike <= hi for spike in model.schema.spikes[j])
    return has_spike or hi - lo > _NARROW * np.ptp(model.chains.heads[j].limits)


def draw_between(
    lo: np.ndarray, hi: np.ndarray, step: float, rng: np.random.Generator
) -> np.ndarray:
    u = rng.random(len(lo))
    return lo + (np.floor(u * (np.round((hi - lo) / step) + 1)) * step if step else u * (hi - lo))


def _log_width(model: TableModel, j: int, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    codec = model.schema.codecs[j]
    if isinstance(codec, Category):
        return codec.log_share(np.minimum(lo, codec.core_kind - 1))
    if step := codec.step:
        widths = np.where(abs(lo / step - np.round(lo / step)) < 0.01, hi - lo + step, 0)
    else:
        widths = np.where(np.isin(lo, model.schema.spikes[j]), 1, hi - lo)
    return np.log(np.nan_to_num(widths, nan=1), where=widths != 0, out=np.full(len(lo), _NO_WIDTH))
