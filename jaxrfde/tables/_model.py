"""The model of one table: chains, and the schema of the frame that they describe."""

import dataclasses
import functools
from typing import Self

import numpy as np

from jaxrfde._chains.chains import Chains
from jaxrfde._chains.model import Ensemble
from jaxrfde._core.pytree import SAVED_TYPES, pytree, saved_as, static
from jaxrfde.tables._columns.schema import AnyCodec, Schema, parse_schema


@saved_as("table", **SAVED_TYPES[Ensemble].attributes, schema="schema")
@pytree
class TableModel(Ensemble):
    """It is also a model of the arrays that `tables.encode` makes."""

    schema: Schema = static(kw_only=True)

    @classmethod
    def of(cls, model: Ensemble, schema: Schema) -> Self:
        fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(Ensemble)}
        return cls(**fields, schema=schema)

    @property
    def chains(self) -> Chains:
        return self._chains

    @property
    def targets(self) -> list[AnyCodec]:
        """The modelled columns."""
        return self.schema.codecs[: self._chains.targets]

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        centrings = filter(None, (self._centring, self._given))
        return np.concatenate([np.asarray(part.offset, float).sum(0) for part in centrings])

    def with_chains(self, chains: Chains) -> Self:
        return dataclasses.replace(self, _chains=chains)

    @np.errstate(over="ignore")
    def centre(self, x: np.ndarray) -> np.ndarray:
        """Float64 rows, in the chains' own floats."""
        return (x - self.offsets).astype(self._chains.unseen.dtype)

    def _before_saving(self) -> Self:
        return dataclasses.replace(self, schema=self.schema.text)

    def _after_loading(self) -> Self:
        return dataclasses.replace(super()._after_loading(), schema=parse_schema(self.schema))
