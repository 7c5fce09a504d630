"""All that a model of a database knows besides its networks. It is saved as JSON."""

import dataclasses
import functools
import json
from typing import Any

import numpy as np

from jaxrfde.tables._columns.codecs import Codec, Number, Time
from jaxrfde.tables._columns.dtypes import make_column
from jaxrfde.tables._columns.frames import Cells, Frame, make_frame
from jaxrfde.tables._columns.keys import KEY, Key
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.literals import from_json, to_json
from jaxrfde.tables._columns.roles import IGNORE
from jaxrfde.tables._columns.schema import AnyCodec, Described, Schema
from jaxrfde.tables._columns.settings import Settings
from jaxrfde.tables._database.links import Link

WITHIN, ELSEWHERE = "within the subject", "elsewhere"  # where a reference leads


@dataclasses.dataclass(frozen=True)
class Kept:
    """A public table, whole."""

    name: str
    columns: list[Codec]
    cells: list[list[Any]]  # for each column: NumPy's dtype, and its cells, with None for a gap
    codecs: list[AnyCodec]  # of the columns that other tables are given

    @classmethod
    def of(cls, name: str, frame: Frame, codecs: list[AnyCodec]) -> "Kept":
        def stored(column: Any) -> list[Any]:
            values, is_gap, *_ = frame.cells(column)
            cells = (values.astype(np.int64) if values.dtype.kind in "mM" else values).tolist()
            try:
                return [
                    values.dtype.str,
                    [None if gap else to_json(c) for c, gap in zip(cells, is_gap, strict=True)],
                ]
            except TypeError as error:
                raise ValueError(
                    f"column {column!r} {error}, which can't be kept; convert it to text"
                ) from None

        columns = [
            Codec(to_json(column), frame.dtype(column, lambda _: True)) for column in frame.names
        ]
        return cls(name, columns, list(map(stored, frame.names)), codecs)

    def plain_columns(self) -> list[np.ndarray]:
        def restored(dtype: np.dtype, literals: list[Any]) -> np.ndarray:
            cells = np.fromiter(map(from_json, literals), object, len(literals))
            is_gap = np.equal(cells, np.array(None))
            values = np.where(is_gap, 0, cells).astype(np.int64 if dtype.kind in "mM" else dtype)
            return plain(Cells(values.astype(dtype), is_gap))

        return [restored(np.dtype(dtype), literals) for dtype, literals in self.cells]

    def frame(self, library: str) -> Any:
        pairs = zip(self.columns, self.plain_columns(), strict=True)
        return make_frame(library, {c.name: make_column(library, x, c.dtype) for c, x in pairs})


@dataclasses.dataclass(frozen=True)
class Choice:
    """A link to a kept table. Its columns are modelled; or if the owner narrows the choice to a
    block of rows, as a course does its exams, a rank within that block is.
    """

    link: Link
    agrees: list[list[str]]  # a column of the owner, and the kept one that has the same value
    names: list[str]  # of the modelled columns


@dataclasses.dataclass(frozen=True)
class Reference:
    """A link to a made-up row that is no owner. A few traits of that row are modelled."""

    link: Link
    shared: list[str]  # its columns that another link fills
    traits: list[str] = dataclasses.field(default_factory=list)  # the parent's names for them
    only: list[list[Any]] = dataclasses.field(default_factory=list)  # its columns, with their codes
    is_acyclic: bool = False
    may_be_empty: bool = False
    inverse: str | None = None  # a link by which the row that it names always names it back

    @property
    def own(self) -> list[str]:
        return [name for name in self.link.columns if name not in self.shared]

    @property
    def name(self) -> str:
        """Of the column that says whether it is empty, and else where it leads."""
        return ",".join(self.own)

    @property
    def depth_name(self) -> str:
        return f"the depth of {self.name}"

    def trait_name(self, trait: str) -> str:
        return f"{self.name}.{trait}"


@dataclasses.dataclass(frozen=True)
class Total:
    """A parent's column that is computed from its children's."""

    column: str
    link: Link
    how: str  # "count", "sum", "least" or "greatest"
    sources: list[str]  # which are multiplied
    strays: float = 0.0


@dataclasses.dataclass(frozen=True)
class Node:
    """A table that is made up."""

    name: str
    columns: list[Codec]  # all of the frame's
    owner: Link | None = None
    leader: Link | None = None  # to a sibling, if each row repeats some cells of one of its rows
    strays: float = 0.0  # the share of rows that have no leader
    choices: list[Choice] = dataclasses.field(default_factory=list)
    references: list[Reference] = dataclasses.field(default_factory=list)
    checks: list[Link] = dataclasses.field(default_factory=list)  # whose columns others fill
    codecs: list[AnyCodec] = dataclasses.field(default_factory=list)  # the frame's, then derived
    shown: int = 0  # how many of those are the frame's
    keys: list[Key] = dataclasses.field(default_factory=list)
    sorters: list[str] = dataclasses.field(default_factory=list)
    uniques: list[list[str]] = dataclasses.field(default_factory=list)
    totals: list[Total] = dataclasses.field(default_factory=list)
    rate: float = 0.0  # rows that nothing owns, for each subject
    most_drawn: dict[str, int] = dataclasses.field(default_factory=dict)  # of each count

    @functools.cached_property
    def names(self) -> list[str]:
        return [str(codec.name) for codec in self.codecs]

    def index(self, name: Any) -> int:
        return self.names.index(str(name))

    def codec(self, name: Any) -> AnyCodec:
        return self.codecs[self.index(name)]

    @property
    def counted(self) -> Link | None:
        """The link whose parent says how many of these rows it has."""
        return self.leader or self.owner

    def supplier(self, column: str) -> Link | None:
        """The link whose parent has this column's values."""
        links = [
            self.owner,
            self.leader,
            *(each.link for each in (*self.choices, *self.references)),
        ]
        return next((link for link in links if link and column in link.columns), None)

    def kind_of(self, column: str) -> str:
        if self.supplier(column) or column in (str(key.name) for key in self.keys):
            return KEY
        return self.codec(column).kind if column in self.names[: self.shown] else IGNORE

    def schema(self, library: str) -> Schema:
        return Schema(library, self.codecs[: self.shown], list(range(self.shown)), [], self.keys)


@dataclasses.dataclass(frozen=True, eq=False)
class Plan(Described):
    library: str
    names: list[str]  # of all the tables, as the caller had them
    links: list[Link]
    nodes: list[Node]  # the subjects' first, and an owner before what it owns
    kept: list[Kept]
    settings: Settings
    statements: list[str]

    @functools.cached_property
    def text(self) -> str:
        fields = lambda part: {
            field.name: getattr(part, field.name) for field in dataclasses.fields(part)
        }
        return json.dumps(self, default=lambda part: {"@": _TAGS[type(part)]} | fields(part))

    def node(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)

    def with_node(self, new: Node) -> "Plan":
        return dataclasses.replace(
            self, nodes=[new if new.name == old.name else old for old in self.nodes]
        )

    @functools.cached_property
    def kept_frames(self) -> dict[str, Frame]:
        return {kept.name: Frame(kept.frame(self.library)) for kept in self.kept}

    def counted_in(self, name: str) -> list[tuple[Link, str]]:
        """The links whose children this table's rows count, and the name of each count."""
        found = [(node.counted, f"the count of {node.name}") for node in self.nodes]
        for node in self.nodes:
            found += [(r.link, f"the count of {node.name} by {r.name}") for r in node.references]
        return [(link, words) for link, words in found if link and link.parent == name]


# These names are part of the file format.
_CLASSES = {"plan": Plan, "node": Node, "link": Link, "kept": Kept, "choice": Choice, "key": Key}
_CLASSES |= {"reference": Reference, "total": Total, "settings": Settings, "column": Codec}
_CLASSES |= {"category": Category, "number": Number, "time": Time}
_TAGS = {cls: tag for tag, cls in _CLASSES.items()}


def parse_plan(text: Any) -> Plan:
    build = lambda fields: _CLASSES[fields.pop("@")](**fields) if "@" in fields else fields
    return json.loads(text, object_hook=build)


def plain(cells: Cells) -> np.ndarray:
    """With NaN, NaT or None for a gap."""
    values, kind = cells.values, cells.values.dtype.kind
    if not cells.is_gap.any():
        return values
    gap = np.array("NaT" if kind in "mM" else "nan", values.dtype) if kind in "fmM" else None
    return cells.as_objects() if gap is None else np.where(cells.is_gap, gap, values)
