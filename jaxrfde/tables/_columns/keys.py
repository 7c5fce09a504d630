"""A key is never modelled or stored. This makes up values for it, which no real row has."""

import dataclasses
import itertools
import math
import re
import uuid
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from jaxrfde._data.gate import roundest
from jaxrfde.tables._columns.codecs import EXACT, Codec
from jaxrfde.tables._columns.frames import Cells
from jaxrfde.tables._columns.key_finding import EMAIL, UUID, whole_numbers

KEY = "key"
_ENOUGH_ROOM = 10**9
_SPARE = 400  # free numbers for each that is made up, so that under 1% of copies overlap another


@dataclasses.dataclass(frozen=True)
class Key(Codec):
    kind: ClassVar[str] = KEY

    place: int  # among the columns of a sample
    form: str  # of its cells: "number", "text", "email", "uuid", "UUID" or "bytes"
    prefix: str  # of text; no real value starts with it
    starts: list[list[int]]  # of numbers: each start from which so many are free, best first
    things: int = 0  # about how many it names, if they are a few that many rows share
    unevenness: float = 0.0  # the deviation of their counts of rows, over the mean

    def of_things(self, sizes: np.ndarray) -> Self:
        """Which have so many rows each. Only two round numbers are kept."""
        things = int(roundest(0.97 * len(sizes), 1.03 * len(sizes)))
        # Drawing the rows at random adds a variance as large as the mean.
        unevenness = max(sizes.var() - sizes.mean(), 0) ** 0.5 / sizes.mean()
        return dataclasses.replace(self, things=things, unevenness=round(float(unevenness), 1))

    def make_up(self, n: int, copy: int, done: int = 0) -> np.ndarray:
        """The n values after the first `done`. `copy` is 64 random bits, new for each copy."""
        if not self.things:
            return self._distinct(n, copy, done)
        shape = 1 / max(self.unevenness, 0.01) ** 2
        shares = np.random.default_rng([copy, self.place]).gamma(shape, size=self.things)
        rng = np.random.default_rng([copy, self.place, 1 + done])
        return rng.choice(self._distinct(self.things, copy, 0), n, p=shares / shares.sum())

    def _distinct(self, n: int, copy: int, done: int) -> np.ndarray:
        if self.form == "number":
            first = self._first_number(copy, done + n) + done
            return np.fromiter(range(first, first + n), object, n)
        counts = range(done + 1, done + n + 1)
        if self.form in ("text", "email"):
            stem = f"{self.prefix}{copy % 2**32:08x}"
            domain = "@example.invalid" if self.form == "email" else ""
            return np.fromiter((f"{stem}-{i}{domain}" for i in counts), object, n)
        spell = {"uuid": lambda h: str(uuid.UUID(h)), "UUID": uuid.UUID, "bytes": bytes.fromhex}
        digits = (f"{self.prefix}{(copy + i) % 2**64:016x}" for i in counts)
        return np.fromiter(map(spell[self.form], digits), object, n)

    def _first_number(self, copy: int, count: int) -> int:
        """A random one, in the first range where two copies of that size would seldom meet."""
        ranges = list(self._ranges())
        start, room = next((pair for pair in ranges if _SPARE * count <= pair[1]), ranges[-1])
        if 2 * count > room:
            raise self.fault(f"has no room for {count} new keys")
        return start + copy % (room // 2)

    def _ranges(self) -> Iterator[tuple[int, int]]:
        """Starts and their room, which never overlap: within 32 bits if the keys are, and on."""
        taken = range(0)
        for start, room in self.starts:
            for limit in (2**31, 10**15, 2**63, math.inf):
                first = taken.stop if taken.start <= start < taken.stop else start
                if (stop := min(start + room, limit)) > first + 1:
                    taken = range(start, int(stop))
                    yield first, int(stop) - first


def fit_key(base: Codec, cells: Cells, place: int, room: tuple[Any, Any]) -> Key:
    """`room` is what the column's dtype can hold."""
    numbers, known = whole_numbers(cells), cells.known
    if numbers is not None:
        exact = 2 ** (np.finfo(known.dtype).nmant + 1) if known.dtype.kind == "f" else 2**63 - 1
        room = (-exact, exact) if np.isinf(float(room[1])) else room
        starts = _free_starts(list(map(int, np.unique(numbers))), int(room[0]), int(room[1]))
        return Key(base.literal, base.dtype, place, "number", "", starts)
    if known.dtype != object:
        raise base.fault("can't be a key, which is text or a whole number; make its kind 'ignore'")
    example = cells.example
    texts = {cell.hex() if isinstance(cell, bytes) else str(cell) for cell in set(known)}
    is_mostly = lambda pattern: 2 * sum(bool(re.fullmatch(pattern, t)) for t in texts) > len(texts)
    if isinstance(example, uuid.UUID | bytes) or is_mostly(UUID):
        form = "uuid" if isinstance(example, str) else type(example).__name__
        prefixes = (f"{k:08x}00008000" for k in itertools.count())
    else:
        form = "email" if is_mostly(EMAIL) else "text"
        prefixes = (f"synthetic{k if k > 1 else ''}-" for k in itertools.count(1))
    taken = {text.casefold().replace("-", "") for text in texts}
    is_free = lambda prefix: not any(text.startswith(prefix.rstrip("-")) for text in taken)
    return Key(base.literal, base.dtype, place, form, next(filter(is_free, prefixes)), [])


def _free_starts(real: list[int], least: int, most: int) -> list[list[int]]:
    """Powers of ten, and room in powers of two, so that neither gives a real key away."""

    def room(start: int) -> int:
        following = next((value for value in real if value >= start), None)
        if following is None:
            return most + 1 - start
        return 2 ** (following - start).bit_length() // 2

    above = 10 ** len(str(max(real[-1], 0)))
    starts = [above, *(sign * 10**k for sign in (1, -1) for k in range(20))]
    free = [[start, room(start)] for start in starts if least <= start <= most]
    best = max(free, key=lambda pair: min(pair[1], _ENOUGH_ROOM))
    # When its own dtype has too little room, the column is widened.
    return [best, [above, EXACT - above]] if above < EXACT and most < EXACT else [best]
