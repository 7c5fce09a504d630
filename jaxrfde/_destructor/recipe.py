"""The protocol of a layer recipe."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jax import Array

from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.pytree import pytree, static
from jaxrfde._core.shards import Total
from jaxrfde._destructor.base import Destructor
from jaxrfde._destructor.start import StartKind


@pytree
class Recipe:
    """How to fit one layer to rows in the unit cube.

    Attributes:
        fit_layer: `(key, u, weights, index, **strengths, **sizes)` to a destructor on the cube,
            with the same shapes at every call. `u` is `(n, d)`; `weights` is `(n,)`, and 0 for
            rows that are held out; `index` counts the layers before this one. All are traced.
        strengths: Numbers that may be traced, and so be `vmap` axes.
        sizes: `(name, value)` pairs that are static.
        patience: The search for the number of layers stops after so many in a row gain nothing.
        max_layers: The default for `fit_destructor`.
        start: How columns without bounds reach the cube: by their "quantiles", by the paper's
            "normal" CDF, or by a "smooth" curve that can also be a logarithm.
        takes_total: Whether `fit_layer` can work on one device's share of sharded rows. It is then
            also given `total`, a function that sums an array over the devices.
    """

    fit_layer: Callable[..., Destructor] = static()
    strengths: dict[str, Any] = dataclasses.field(default_factory=dict)
    sizes: tuple[tuple[str, Any], ...] = static(default=())
    patience: int = static(default=20)
    max_layers: int = static(default=500)
    start: StartKind = static(default="quantiles")
    takes_total: bool = static(default=False)

    @with_standard_promotion
    def fit(
        self, key: Array, u: Array, weights: Array, index: Array, *, total: Total | None = None
    ) -> Destructor:
        """One layer. A recipe of your own may call this on another."""
        more = {"total": total or (lambda same: same)} if self.takes_total else {}
        return self.fit_layer(key, u, weights, index, **self.strengths, **dict(self.sizes), **more)
