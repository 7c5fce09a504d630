"""A model's columns: their names, dtypes and codecs. It travels in the model, as JSON."""

import dataclasses
import functools
import json
from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxrfde._core.checks import is_traced
from jaxrfde._core.fitted import check_model
from jaxrfde._core.model import Model
from jaxrfde._mixed.model import Chains
from jaxrfde.tables._codecs import AnyCodec, Category, Number, Time
from jaxrfde.tables._frames import Frame, make_column, make_frame

_CODECS = {"category": Category, "number": Number, "time": Time}


@dataclasses.dataclass(frozen=True)
class Schema:
    library: str
    codecs: list[AnyCodec]  # as the model has them: the targets, and then the given columns
    order: list[int]  # of those, in the frame
    spikes: list[list[float]]  # of each, with every digit

    def to_json(self) -> str:
        tags = {cls: tag for tag, cls in _CODECS.items()}
        codecs = [[tags[type(codec)], dataclasses.asdict(codec)] for codec in self.codecs]
        return json.dumps(vars(self) | {"codecs": codecs})

    def index(self, name: Hashable) -> int:
        names = [codec.name for codec in self.codecs]
        if str(name) not in map(str, names):
            raise ValueError(f"the model has no column {name!r}; it has {names}")
        return list(map(str, names)).index(str(name))

    def encode(self, frame: Frame, skip: int | None = None) -> np.ndarray:
        x = np.full((len(frame), len(self.codecs)), np.nan)
        for j, codec in enumerate(self.codecs):
            if j != skip:
                x[:, j] = codec.encode(frame.cells(codec.name))
        return x

    def frame(self, plain: list[np.ndarray]) -> Any:
        own = [(self.codecs[j], plain[j]) for j in self.order]
        columns = {
            codec.name: make_column(self.library, values, codec.dtype) for codec, values in own
        }
        return make_frame(self.library, columns)


def schema_of(model: Any) -> Schema:
    check_model("model", model, Model)
    if not isinstance(model, Chains) or model._schema is None:
        raise TypeError("model must come from jaxrfde.tables.fit; this one was fitted on an array")
    if is_traced(model):
        raise TypeError(
            "frames can't be traced; under jit or vmap, "
            "use tables.encode and jaxrfde's own functions"
        )
    return _parse(model._schema)


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> Schema:
    fields = json.loads(text)
    return Schema(**fields | {"codecs": [_CODECS[tag](**own) for tag, own in fields["codecs"]]})
