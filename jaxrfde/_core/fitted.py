"""What models and detectors share: the shape and the names of a row, and how it is let in."""

import copy
import dataclasses
from typing import Any, Self

from jaxrfde._core.centring import Centring, Rows
from jaxrfde._core.names import Names, in_order

_SMALL_BATCHES = 16, 512, 4096, 16384


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Named:
    # Taken off before any compiled function sees the model, or each table would compile anew.
    _names: Names | None = dataclasses.field(default=None, kw_only=True, metadata={"static": True})


class Fitted(_Named):
    _centring: Centring  # centres the `(n, d)` rows on which the private methods work

    @property
    def row_shape(self) -> tuple[int, ...]:
        """`(d,)`, or `()` for scalar rows."""
        return self._centring.row_shape

    @property
    def columns(self) -> Names | None:
        """Their names, if it was fitted on a data frame or saved with `columns`."""
        return self._names

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """`()`, unless it is a batch of models, as `vmap` makes."""
        return self._centring.offset.shape[:-2]

    @property
    def _block(self) -> int:
        """The most rows to score or to draw at once."""
        return 4096

    def _batch_size(self, n: int) -> int:
        """The first of a few sizes of which some batches hold n rows."""
        sizes = (size for size in _SMALL_BATCHES if size < self._block and n <= 8 * size)
        return next(sizes, self._block)

    def _admit(self, name: str, x: Any) -> Rows:
        return self._centring.admit(name, in_order(name, x, self._names))

    def _named(self, names: Names | None) -> Self:
        if names == self._names:
            return self
        renamed = copy.copy(self)
        object.__setattr__(renamed, "_names", names)
        return renamed

    def _anonymous(self) -> Self:
        return self._named(None)

    def _facts(self) -> dict[str, Any]:
        """For the `repr`."""
        return {}

    def __repr__(self) -> str:
        try:
            facts = {"d": self._centring.d} | self._facts()
        except (AttributeError, IndexError, TypeError):  # JAX may put anything in the leaves
            facts = {}
        return f"{type(self).__name__}({', '.join(f'{k}={_brief(v)}' for k, v in facts.items())})"


def _brief(value: Any) -> str:
    text = str(value)
    return text if len(text) <= 12 and "\n" not in text else "..."


def check_model(name: str, model: Any, kind: type[Any]) -> None:
    if not isinstance(model, kind):
        raise TypeError(f"{name} must be a jaxrfde {kind.__name__}; got {type(model).__name__}")
    if model.batch_shape:
        raise ValueError(f"{name} is a batch of models, made by vmap: use it under jax.vmap too")
