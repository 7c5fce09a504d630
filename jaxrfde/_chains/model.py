"""What `fit` returns: chains, with the centring and the names that a caller's rows go through."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._chains import drawing, scoring, weighing
from jaxrfde._chains.cells import Cells
from jaxrfde._chains.chains import Chains, with_parts
from jaxrfde._chains.dividing import on_rows
from jaxrfde._chains.earlier import Earlier, earlier_of, same_codes
from jaxrfde._chains.kinds import Kind
from jaxrfde._chains.rows import FitRows
from jaxrfde._core.arrays import numpy_of, seed_of
from jaxrfde._core.centring import Centring
from jaxrfde._core.checks import AnyArray, is_traced
from jaxrfde._core.fitted import check_model
from jaxrfde._core.model import Model
from jaxrfde._core.names import Names, check_same_index, in_order
from jaxrfde._core.pytree import pytree, saved_as, static
from jaxrfde._core.threads import on_cpu


@saved_as("chains", "centring given given_names", members="_chains")
@pytree
class Ensemble(Model):
    """The mean of a few chains, each of which models the columns one by one. Made by `fit`."""

    _centring: Centring
    _given: Centring | None
    _chains: Chains
    _given_names: Names | None = static(default=None)

    @property
    def given_columns(self) -> Names | None:
        """Their names, if it was fitted with a data frame as `given`, or with a target."""
        return self._given_names

    @property
    def networks(self) -> list[Array]:
        """The weights of its networks, with any of which the density is still normalised."""
        return [block.conditionals.networks for block in self._chains.modelled]

    def with_networks(self, networks: Sequence[Array]) -> Self:
        """A copy that has these in place of `networks`, and so no longer has p-values."""
        shapes, got = [weights.shape for weights in self.networks], list(map(jnp.shape, networks))
        if got != shapes:
            wanted = f"a list of arrays with the shapes {shapes}"
            raise ValueError(f"networks must be {wanted}; got {got}")
        modelled = [b for b, block in enumerate(self._chains.blocks) if block.conditionals]
        parts = {b: {"networks": new} for b, new in zip(modelled, networks, strict=True)}
        chains = dataclasses.replace(with_parts(self._chains, parts), calibration=None)
        return dataclasses.replace(self, _chains=chains)

    @property
    def is_discrete(self) -> bool:
        # A step below 1 is only rounding. Traced heads are judged by their kinds alone.
        heads = [block.heads for block in self._chains.modelled]
        if is_traced(heads):
            return self._chains.has_gaps
        has_points = lambda head: np.isfinite(np.asarray(head.spikes)[np.equal(head.step, 0)]).any()
        has_steps = lambda head: np.max(np.asarray(head.step)) >= 1
        return any(not head.is_number or has_steps(head) or has_points(head) for head in heads)

    @property
    def _bounds(self) -> tuple[Array, Array]:
        chains = self._chains
        bounds = jnp.full((chains.targets, 2), np.array([-np.inf, np.inf]), chains.unseen.dtype)
        for block in chains.modelled:
            if block.heads.is_number:
                bounds = bounds.at[block.columns].set(block.heads.bounds)
        return bounds[:, 0], bounds[:, 1]

    def _facts(self) -> dict[str, Any]:
        given = {} if self._given is None else {"given": self._given.d}
        return {"members": self._chains.members} | given

    def _anonymous(self) -> "Ensemble":  # pyright: ignore[reportIncompatibleMethodOverride]
        return Ensemble(self._centring, self._given, self._chains)

    def _after_loading(self) -> Self:
        names = self._given_names and tuple(self._given_names)
        return dataclasses.replace(self, _given_names=names)

    def _batch_size(self, n: int) -> int:
        return n  # the walk's driver cuts them into blocks

    def _log_prob(self, x: Any) -> Array:
        """`x` holds any given columns too."""
        return on_rows(scoring.log_prob, self._chains, x)

    def _sample(self, key: Array, n: int, given: Any = None) -> AnyArray:
        return drawing.sample(key, self._chains, given, n)

    def _cdf(self, x: Any, given: Any) -> Any:
        shape, rows = self._join(x, given)
        return on_rows(scoring.cdf, self._chains, rows).reshape(shape)

    def _quantiles(self, levels: Any, given: Any) -> Any:
        shape, rows = self._join(None, given)
        values = on_rows(scoring.quantiles, self._chains, rows, levels)
        return values.reshape(*shape, len(levels))

    def _draw_hidden(self, key: Array, x: Any, observed: Any, steps: int) -> Any:
        rows, particles = self._join(x, None)[1], -(-steps // self._chains.members)
        cells = Cells(rows, ~observed, observed, weighing.row_seeds(seed_of(key), rows))
        size = 2**14 // particles
        return on_rows(_draw_hidden, self._chains, cells, size=size, particles=particles)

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
        (batch, rows), d = self._join(None, given), self._centring.d
        given = numpy_of(rows).tile(rows[:, d:], (math.prod(shape), 1))
        drawn = self._sample(key, len(given), given) if len(given) else rows[:0, :d]
        return jax.device_put(self._centring.restore(drawn).reshape(shape + batch + self.row_shape))

    def _join(self, x: Any, given: Any) -> tuple[tuple[int, ...], Any]:
        """The shape to which they broadcast, and centred rows of both. No `x` means gaps."""
        check_same_index("x", x, "given", given)
        given = self._check_given(given)[0]
        x = np.full(self.row_shape, np.nan, self._chains.unseen.dtype) if x is None else x
        parts = [(self._centring, self._admit("x", x))]
        if self._given is not None:
            parts.append((self._given, self._given.admit("given", given)))
        shapes = [centring.batch_shape(rows.values) for centring, rows in parts]
        try:
            shape = jnp.broadcast_shapes(*shapes)
        except ValueError:
            sizes = f"x has {shapes[0]} rows and given has {shapes[1]}"
            raise ValueError(f"{sizes}, which don't broadcast") from None
        is_host = on_cpu(self, parts)
        numpy, centre = (np, Centring.centre_on_host) if is_host else (jnp, Centring.centre)
        tables = [
            numpy.broadcast_to(centre(part, rows).reshape(*batch, part.d), (*shape, part.d))
            for (part, rows), batch in zip(parts, shapes, strict=True)
        ]
        return shape, numpy.concatenate(tables, -1).reshape(-1, sum(part.d for part, _ in parts))


def make_ensemble(
    chains: Chains, centrings: Sequence[Centring], names: Names | None, given_names: Names | None
) -> Ensemble:
    centrings = centrings if is_traced(chains) else jax.device_put(centrings)
    given = centrings[1] if centrings[1:] else None
    return Ensemble(centrings[0], given, chains, given_names, _names=names)


def check_start(start: Any) -> None:
    check_model("start", start, Model)
    if not isinstance(start, Ensemble):
        raise TypeError(f"start must be an Ensemble, as fit now makes; got {type(start).__name__}")


def as_earlier(start: Ensemble, data: FitRows, kinds: tuple[Kind, ...]) -> Earlier:
    """For an array with the same columns, in the same order."""
    chains, centrings = start._chains, [part for part in (start._centring, start._given) if part]
    before, now = ([part.d for part in each] for each in (centrings, data.centrings))
    if before != now:
        sizes = lambda counts: " given ".join(map(str, counts))
        raise ValueError(f"start is a model of {sizes(before)} column(s), and not of {sizes(now)}")
    for j, kind in enumerate(() if is_traced(chains) else kinds):
        if chains.heads[j].is_number == isinstance(kind, int):
            was = "a number" if chains.heads[j].is_number else "a category"
            raise ValueError(f"column {j} is {was} in start; give it that kind again")
    numpy = jnp if is_traced(centrings, data.centrings) else np
    pairs = zip(data.centrings, centrings, strict=True)
    moves = [new.offset - numpy.asarray(old.offset) for new, old in pairs]
    zeros, d = numpy.concatenate(moves, 1).sum(0), len(kinds)
    return earlier_of(chains, zeros, same_codes(d), range(d), data.x.dtype)


def _draw_hidden(chains: Chains, cells: Cells, *, particles: int) -> Array:
    return weighing.pick_one(*weighing.posterior(chains, cells, particles=particles), cells.seeds)
