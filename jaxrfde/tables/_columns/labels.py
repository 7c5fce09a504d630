"""A column of labels: which of them a model may name, and how a later frame's cells match them."""

import collections
import contextlib
import dataclasses
import datetime
import decimal
import functools
import itertools
import unicodedata
from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np

from jaxrfde.tables._columns.codecs import Codec
from jaxrfde.tables._columns.frames import Cells
from jaxrfde.tables._columns.literals import from_json, to_json

CATEGORY = "category"
MOST_MODELLED, MOST_COMPARED = 100_000, 1000  # labels with a code of their own
NOTABLE_SHARE = 0.1  # of a column's cells, past which its rare labels are no exception
_SURPRISE = 10.0  # nats, from which chance does not explain a later frame's unknown labels


@dataclasses.dataclass(frozen=True)
class Category(Codec):
    """The last code may be a pool, which the labels that have none of their own share equally."""

    kind: ClassVar[str] = CATEGORY
    step: ClassVar[float] = 0.0
    origin: ClassVar[int] = 0

    literals: list[Any]
    pooled: int  # the last so many labels are in the pool
    unnamed: int  # labels in the pool that too few hold for their names to be kept
    unnamed_share: float  # of the training cells
    series: int = 0  # of the labels that are made up for those; 0 if the dtype can't hold any

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return np.fromiter(map(from_json, self.literals), object, len(self.literals))

    @property
    def core_kind(self) -> int:
        return max(1, len(self.literals) - self.pooled + bool(self.pooled or self.unnamed))

    def labels_at(self, places: np.ndarray) -> np.ndarray:
        """-1 is a gap."""
        return np.append(self.labels, np.array([None]))[places]

    def encode(self, cells: Cells) -> np.ndarray:
        """A new label joins any unnamed ones, or else gets the first code that no label has."""
        places, last = self.places(cells), self.core_kind - 1
        codes = np.where(places < 0, last + (not self.unnamed), np.minimum(places, last))
        return np.where(cells.is_gap, np.nan, codes)

    @functools.cached_property
    def _index(self) -> tuple[dict[Hashable, int], dict[Hashable, list[int]]]:
        """The labels' places: by themselves, and by their meanings."""
        alike = collections.defaultdict(list)
        for i, label in enumerate(self.labels):
            alike[meaning(label)].append(i)
        return {label: i for i, label in enumerate(self.labels)}, alike

    def places(self, cells: Cells) -> np.ndarray:
        """Among the labels, or -1. A cell that is none of them may be another spelling of one."""
        (places, alike), values = self._index, cells.as_objects()

        def find(value: Any) -> int:
            if value in places:
                return places[value]
            matches = alike.get(meaning(value), [])
            return matches[0] if len(matches) == 1 else -1

        try:
            found = {value: find(value) for value in set(values) - {None}} | {None: -1}
        except TypeError:
            raise self.fault("holds lists or the like; give each part a column") from None
        return np.fromiter(map(found.__getitem__, values), int, len(values))

    def check_known(self, cells: Cells) -> None:
        """Most cells must be known labels, unless the rare ones of training would explain it.

        Where many were rare, many others barely kept their names, and any share may be unknown.
        """
        is_new = (self.places(cells) < 0) & ~cells.is_gap
        n, k, p = (~cells.is_gap).sum(), is_new.sum(), self.unnamed_share
        if 2 * k <= n or p > NOTABLE_SHARE or self.is_empty:
            return
        divergence = lambda count, share: count * np.log(count / n / share) if count else 0
        if not p or divergence(k, p) + divergence(n - k, 1 - p) > _SURPRISE:
            example, known = cells.as_objects()[is_new.argmax()], self.labels[:10].tolist()
            problem = f"mostly holds labels that the model doesn't know, such as {example!r}"
            raise self.fault(f"{problem}; it knows {known}" + " and more" * (len(self.labels) > 10))

    def spelled_as(self, cells: Cells) -> Self:
        places, values = self.places(cells), cells.as_objects()
        seen = dict(zip(places.tolist(), values, strict=True))
        example = next(iter(values[~cells.is_gap]), None)
        labels = (seen.get(i, _in_type_of(example, label)) for i, label in enumerate(self.labels))
        series = self.series if isinstance(example, str) else 0
        return dataclasses.replace(self, literals=list(map(to_json, labels)), series=series)

    def decode(self, x: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """The pool becomes any of its labels, named or made up; or without `rng`, the first."""
        is_gap, count = np.isnan(x), self.core_kind
        is_bad = ~is_gap & ((x < 0) | (x >= count) | (x != np.round(x)))
        if is_bad.any():
            raise self.fault(f"has no label with the code {x[is_bad][0]}")
        return self.spelled(x if rng is None else self.unpooled(x, rng))

    def unpooled(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Codes as places among the labels, and past those, among the made-up ones."""
        size = self.pooled + self.unnamed
        return x + (x == self.core_kind - 1) * rng.integers(size, size=len(x)) if size else x

    def spelled(self, places: np.ndarray) -> np.ndarray:
        codes = np.nan_to_num(places, nan=-1).astype(int)
        is_unnamed = codes >= len(self.labels)
        labels = self.labels_at(np.where(is_unnamed, -1, codes))
        if self.series:
            numbers = codes[is_unnamed] - len(self.labels) + 1
            labels[is_unnamed] = [made_up(self.series, number) for number in numbers.tolist()]
        return labels

    def log_share(self, x: np.ndarray) -> np.ndarray:
        """Of its code's probability, that a label has."""
        size = max(self.pooled + self.unnamed, 1)
        return np.where(x == self.core_kind - 1, -np.log(size), 0)


def list_labels(base: Codec, cells: Cells) -> Category:
    """All of them, in order, each with a code of its own however many they are."""
    try:
        labels = set(cells.as_objects()) - {None}
        literals = map(to_json, sorted(labels, key=lambda label: (type(label).__name__, label)))
        return Category(base.literal, base.dtype, list(literals), 0, 0, 0.0)
    except TypeError as error:
        advice = f"convert it to text, or pass kinds={{{base.name!r}: 'ignore'}}"
        raise base.fault(f"has labels that can't be saved ({error}); {advice}") from None


def pool_labels(whole: Category, rows: np.ndarray, is_common: np.ndarray, most: int) -> Category:
    """Keeps the names of the common labels. `rows` counts each label's."""
    is_kept = is_common | np.array([isinstance(label, bool) for label in whole.labels], bool)
    kept = np.flatnonzero(is_kept)
    pooled = max(0, len(kept) - most + 1) if len(is_kept) > most else 0
    kept = kept[np.argsort(-rows[kept], kind="stable")] if pooled else kept
    codec = dataclasses.replace(whole, literals=[whole.literals[i] for i in kept], pooled=pooled)
    is_unnamed = codec.places(Cells(whole.labels, np.zeros(len(rows), bool))) < 0
    share = float(f"{rows[is_unnamed].sum() / max(rows.sum(), 1):.2g}")
    return dataclasses.replace(codec, unnamed=int(is_unnamed.sum()), unnamed_share=share)


def made_up(series: int, number: int | str) -> str:
    return f"rare{series if series > 1 else ''}-{number}"


def free_series(labels: np.ndarray) -> int:
    """The first of made-up labels that matches none of these; or 0, if they are no text."""
    if not (taken := [str(meaning(label)) for label in labels if isinstance(label, str)]):
        return 0
    is_free = lambda stem: not any(text.startswith(stem) for text in taken)
    return next(series for series in itertools.count(1) if is_free(made_up(series, "")))


def meaning(label: Any) -> Hashable:
    """What is left of a label without its case, its outer spaces and the spelling of a number."""
    if isinstance(label, datetime.date):
        time = datetime.datetime.fromisoformat(label.isoformat())
        return time.astimezone(datetime.UTC).replace(tzinfo=None) if time.tzinfo else time
    text = unicodedata.normalize("NFKC", str(label)).strip().casefold()
    if text in ("true", "false"):
        return text == "true"
    with contextlib.suppress(decimal.InvalidOperation):
        if "_" not in text and (number := decimal.Decimal(text)).is_finite():
            return number
    with contextlib.suppress(ValueError):
        return meaning(datetime.datetime.fromisoformat(text.upper()))
    return text


def _in_type_of(example: Any, label: Any) -> Any:
    """The label, as a column that holds the example would spell it."""
    value = meaning(label)
    if example is None or type(example) is type(label):
        return label
    if isinstance(example, str):
        return str(label)
    if isinstance(value, datetime.datetime) and isinstance(example, datetime.date):
        if not isinstance(example, datetime.datetime):
            return value.date()
        return value.replace(tzinfo=datetime.UTC if example.tzinfo else None)
    if isinstance(example, bool) and value in (0, 1):
        return bool(value)
    if isinstance(value, bool | decimal.Decimal) and isinstance(example, int | float):
        return int(value) if value == int(value) else float(value)
    return value if type(value) is type(example) else label
