"""A model's columns: their names, dtypes and codecs. It is saved as JSON."""

import dataclasses
import functools
import json
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from jaxrfde.tables._columns.codecs import Codec, Number, Time, one_cell
from jaxrfde.tables._columns.dtypes import make_column, utc_dtype
from jaxrfde.tables._columns.frames import Frame, make_frame
from jaxrfde.tables._columns.keys import Key
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.settings import Settings

T = TypeVar("T")
AnyCodec = Category | Number | Time
_CODECS = {"category": Category, "number": Number, "time": Time}


@dataclasses.dataclass(frozen=True)
class LeftOut(Codec):
    """A column that could not be modelled, such as free text. Samples have it, empty."""

    place: int  # among the columns of a sample


class Unique(NamedTuple):
    """Columns whose values never recur together. A row with a gap among them repeats none."""

    columns: list[int]
    is_by_group: bool = False  # whether they may recur in another group


class Described:
    """Equal to another if their JSON is, so that it can be static in a pytree."""

    text: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Described) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def fields(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


@dataclasses.dataclass(frozen=True, eq=False)
class Schema(Described):
    library: str
    codecs: list[AnyCodec]  # as the model has them: the targets, and then the given columns
    order: list[int]  # of those, in the frame
    spikes: list[list[float]]  # of each, with every digit
    keys: list[Key]
    settings: Settings | None = None  # of a whole model, unless it was saved without them
    left_out: list[LeftOut] = dataclasses.field(default_factory=list)
    uniques: list[Unique] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def text(self) -> str:
        tags = {cls: tag for tag, cls in _CODECS.items()}
        codecs = [[tags[type(codec)], dataclasses.asdict(codec)] for codec in self.codecs]
        return json.dumps(self.fields() | {"codecs": codecs}, default=vars)

    def index(self, name: Hashable) -> int:
        names = [codec.name for codec in self.codecs]
        for key in self.keys:
            if str(key.name) == str(name):
                raise key.fault("is a key, and so is not modelled")
        if str(name) not in map(str, names):
            raise ValueError(f"the model has no column {name!r}; it has {names}")
        return list(map(str, names)).index(str(name))

    def encode(
        self, frame: Frame, skip: int | None = None, *, is_judged: bool = False
    ) -> np.ndarray:
        """Rows that are to be judged may have any labels. Others must mostly have known ones."""
        x = np.full((len(frame), len(self.codecs)), np.nan)
        for j, codec in enumerate(self.codecs):
            if j != skip:
                x[:, j] = codec.encode(cells := frame.cells(codec.name))
                if isinstance(codec, Category) and not is_judged:
                    codec.check_known(cells)
        return x

    def spelled_as(self, frame: Frame, x: np.ndarray) -> Self:
        """With codecs whose values will suit the columns of the frame that has these codes."""
        codecs = [
            codec.spelled_as(frame.cells(codec.name)) if 0 < is_gap.sum() < len(x) else codec
            for codec, is_gap in zip(self.codecs, np.isnan(x).T, strict=True)
        ]
        return dataclasses.replace(self, codecs=codecs)

    def dtype_in(self, library: str, j: int) -> Any:
        """Another library than the fitted one has its own choice, but zoned times stay zoned."""
        codec = self.codecs[j]
        if library == self.library:
            return codec.dtype
        is_zoned = isinstance(codec, Time) and codec.is_zoned and codec.form == "native"
        return utc_dtype(library) if is_zoned else None

    def in_order(
        self, modelled: list[T], of_key: Callable[[Key], T], of_left_out: Callable[[LeftOut], T]
    ) -> dict[Hashable, T]:
        """An entry for each column of a sample, by name, in the frame's order."""
        entries = [(self.codecs[j].name, modelled[j]) for j in self.order]
        for other in sorted([*self.keys, *self.left_out], key=lambda other: other.place):
            entry = of_key(other) if isinstance(other, Key) else of_left_out(other)
            entries.insert(other.place, (other.name, entry))
        return dict(entries)

    def frame(self, plain: list[np.ndarray], keys: Callable[[Key], np.ndarray]) -> Any:
        """Of these modelled columns, made-up keys, and gaps for what was left out."""
        column = lambda codec, values: make_column(self.library, values, codec.dtype)
        made_up = lambda key: column(key, keys(key))
        empty = lambda codec: column(codec, np.full(len(plain[0]), None))
        columns = self.in_order([*map(column, self.codecs, plain)], made_up, empty)
        return make_frame(self.library, columns)

    def plain_frame(self, plain: list[np.ndarray], keys: Callable[[Key], np.ndarray]) -> Any:
        """The same in pandas, in no dtype of the fitted frame's."""
        import pandas as pd

        made_up = lambda key: pd.Series(keys(key))
        empty = lambda _: pd.Series(np.full(len(plain[0]), None))
        return pd.DataFrame(self.in_order([*map(plain_column, self.codecs, plain)], made_up, empty))


def plain_column(codec: Codec, values: np.ndarray) -> Any:
    """A pandas series."""
    import pandas as pd

    series = pd.Series(values, dtype=values.dtype)
    if isinstance(codec, Time) and codec.is_zoned and values.dtype.kind == "M":
        return series.dt.tz_localize("UTC").dt.tz_convert(codec.zone)
    is_whole = isinstance(codec, Number) and codec.kind == "integer" and values.dtype.kind == "f"
    return series.astype("Int64") if is_whole else series


def parse_schema(text: Any) -> Schema:
    fields = json.loads(text)
    codecs = [_CODECS[tag](**codec) for tag, codec in fields["codecs"]]
    keys, settings = [Key(**key) for key in fields["keys"]], fields["settings"]
    settings = settings and Settings(**settings)
    left_out = [LeftOut(**codec) for codec in fields["left_out"]]
    uniques = [Unique(*unique) for unique in fields["uniques"]]
    parsed = {"codecs": codecs, "keys": keys, "settings": settings, "left_out": left_out}
    return Schema(**fields | parsed | {"uniques": uniques})


def pooled(codecs: Sequence[AnyCodec], places: np.ndarray) -> np.ndarray:
    """Rows whose labels are told apart, as a model has them."""
    most = [codec.core_kind - 1 if isinstance(codec, Category) else np.inf for codec in codecs]
    is_pooled = [
        isinstance(codec, Category) and codec.pooled + codec.unnamed > 0 for codec in codecs
    ]
    return np.minimum(places, np.where(is_pooled, most, np.inf))


def spelled(codec: AnyCodec, places: np.ndarray) -> np.ndarray:
    """As a plain array."""
    return codec.spelled(places) if isinstance(codec, Category) else codec.decode(places)


def encode_one(codec: AnyCodec, value: Any) -> float:
    return float(codec.encode(one_cell(value))[0])
