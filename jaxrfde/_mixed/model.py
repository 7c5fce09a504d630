"""The mean of a few chains, each of which models the columns one by one, in an order of its own."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns.lesson import BLOCK
from jaxrfde._core.batches import power_of_two
from jaxrfde._core.centring import Centring
from jaxrfde._core.checks import AnyArray, is_traced
from jaxrfde._core.model import Model
from jaxrfde._core.names import check_same_index, in_order
from jaxrfde._core.programs import dispatch
from jaxrfde._core.pytree import pytree, saved_as, static
from jaxrfde._core.threads import is_eager, on_cpu
from jaxrfde._mixed import chains
from jaxrfde._mixed.blocks import Block, modelled


@saved_as(
    "chains",
    centring="_centring",
    given="_given",
    blocks="_blocks",
    orders="_orders",
    unseen="_unseen",
    is_valid="_is_valid",
    has_gaps="_has_gaps",
    given_names="_given_names",
    schema="_schema",
)
@pytree
class Chains(Model):
    """A density over columns of any kind, perhaps given others. Made by `fit`."""

    _centring: Centring
    _given: Centring | None
    _blocks: tuple[Block, ...]
    _orders: Array  # (members, d)
    _unseen: Array  # the mass that each column keeps for what training never showed
    _is_valid: Array  # false after bad input that was traced, and so could not raise
    _has_gaps: bool = static()  # whether NaN is a gap, or a fault
    _given_names: tuple[str, ...] | None = static(default=None)
    _schema: str | None = static(default=None)  # JSON, which only `tables` reads

    @property
    def _offsets(self) -> np.ndarray:
        """Of all the columns, in float64."""
        parts = [own.offset for own in (self._centring, self._given) if own is not None]
        return np.concatenate([np.asarray(part, float).sum(0) for part in parts])

    def _centre(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return (x - self._offsets).astype(self._unseen.dtype)

    @property
    def _bounds(self) -> tuple[Array, Array]:
        bounds = jnp.full((self._centring.d, 2), np.array([-np.inf, np.inf]), self._unseen.dtype)
        for block in self._blocks:
            if block.conditionals is not None and block.heads.has_scales:
                bounds = bounds.at[block.columns].set(block.heads.bounds)
        return bounds[:, 0], bounds[:, 1]

    @property
    def _is_discrete(self) -> bool:
        """A step below 1 is only rounding. Traced heads are judged by their kinds alone."""
        heads = [block.heads for block in modelled(self._blocks)]
        if is_traced(heads):
            return self._has_gaps
        has_points = lambda head: np.isfinite(np.asarray(head.spikes)[np.equal(head.step, 0)]).any()
        return any(
            not h.has_scales or np.max(np.asarray(h.step)) >= 1 or has_points(h) for h in heads
        )

    def _facts(self) -> dict[str, Any]:
        facts = {"members": self._orders.shape[-2]}
        return facts | ({} if self._given is None else {"given": self._given.d})

    def _anonymous(self) -> Self:
        return dataclasses.replace(self, _names=None, _given_names=None, _schema=None)

    def _after_loading(self) -> Self:
        return dataclasses.replace(
            self, _given_names=self._given_names and tuple(self._given_names)
        )

    def _batch_size(self, n: int) -> int:
        return BLOCK

    def _log_prob(self, x: Any) -> Array:
        """`x` holds any given columns too."""
        return self._on_rows(chains.log_prob, x)

    def _sample(self, key: Array, n: int, given: Any = None) -> AnyArray:
        return dispatch(chains.sample, key, self._anonymous(), given, n=n)

    def _check_given(self, given: Any) -> tuple[Any, tuple[int, ...]]:
        if self._given is None:
            return super()._check_given(given)
        if given is None:
            raise ValueError("the model was fitted with given, so it needs given here too")
        given = self._given.check_shape("given", in_order("given", given, self._given_names))
        return given, self._given.batch_shape(given)

    def _log_prob_given(self, x: Any, given: Any) -> Array:
        shape, rows = self._join(x, given)
        return jax.device_put(self._log_prob(rows).reshape(shape))

    def _sample_given(self, key: Array, shape: tuple[int, ...], given: Any) -> Array:
        batch, rows = self._join(None, given)
        numpy, d = np if isinstance(rows, np.ndarray) else jnp, self._centring.d
        n = math.prod(shape) * len(rows)
        drawn = (
            self._sample(key, n, numpy.tile(rows[:, d:], (math.prod(shape), 1)))
            if n
            else rows[:0, :d]
        )
        return jax.device_put(self._centring.restore(drawn).reshape(shape + batch + self.row_shape))

    def _join(self, x: Any, given: Any) -> tuple[tuple[int, ...], Any]:
        """The shape to which they broadcast, and centred rows of both. No `x` means gaps."""
        check_same_index("x", x, "given", given)
        given = self._check_given(given)[0]
        x = np.full(self.row_shape, np.nan, self._unseen.dtype) if x is None else x
        parts = [(self._centring, self._admit("x", x))]
        if self._given is not None:
            parts.append((self._given, self._given.admit("given", given)))
        shapes = [centring.batch_shape(rows.values) for centring, rows in parts]
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            raise ValueError(
                f"x has {shapes[0]} rows and given has {shapes[1]}, which don't broadcast"
            ) from None
        numpy, centre = (
            (np, Centring.centre_on_host) if on_cpu(self, parts) else (jnp, Centring.centre)
        )
        tables = [
            numpy.broadcast_to(
                centre(centring, rows).reshape(*own, centring.d), (*shape, centring.d)
            )
            for (centring, rows), own in zip(parts, shapes, strict=True)
        ]
        return shape, numpy.concatenate(tables, -1).reshape(-1, sum(own.d for own, _ in parts))

    def _on_rows(self, f: Any, rows: Any, *shared: Any, size: int = BLOCK, **static: Any) -> Any:
        """`f(model, rows, *shared, **static)`, a block at a time, for any number of rows."""
        model, n = self._anonymous(), len(jax.tree.leaves(rows)[0])
        if not n or (is_eager(model, rows, shared) and not on_cpu(model, rows, shared)):
            more = power_of_two(n) - n
            rows = jax.tree.map(lambda a: jnp.pad(a, [(0, more)] + [(0, 0)] * (a.ndim - 1)), rows)
        results = dispatch(
            chains.in_blocks_of, model, rows, shared, f=f, size=size, static=tuple(static.items())
        )
        return jax.tree.map(lambda a: a[:n], results)
