"""One smooth chain on the normal scores of a cube, as a layer of a deep destructor."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._chains.cells import Cells
from jaxrfde._chains.chains import Chains
from jaxrfde._chains.drawing import at_levels
from jaxrfde._chains.driver import walk_members
from jaxrfde._chains.fit import fit_chains
from jaxrfde._chains.kinds import NUMBER
from jaxrfde._chains.plan import Aim, make_plan
from jaxrfde._chains.rows import check_rows
from jaxrfde._conditional.task import Tuning
from jaxrfde._conditional.training import LEARNING_RATE
from jaxrfde._core.checks import share, static_int
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.pytree import pytree, saved_as
from jaxrfde._destructor.layers.normal import OnNormalScores, normal_scores
from jaxrfde._destructor.recipe import Recipe


@saved_as("triangular_chain", "chains")
@pytree
class Triangular(OnNormalScores):
    _chains: Chains  # of one member

    def _like_a_row(self) -> Array:
        return self._chains.orders[..., 0, :].astype(self._chains.unseen.dtype)

    def _destroy(self, z: Array) -> tuple[Array, Array]:
        keep = lambda found: (found.start[:, : z.shape[1]], found.seen[:, : z.shape[1]])
        u, seen = (a[:, 0, 0] for a in walk_members(self._chains, Cells(z), keep))
        return u, seen - jnp.log1p(-self._chains.unseen)

    def _restore(self, u: Array) -> tuple[Array, Array]:
        values = walk_members(self._chains, at_levels(u), lambda found: found.value)
        z = values[:, 0, 0, : u.shape[1]]
        return z, self._destroy(z)[1]


@with_standard_promotion
def triangular(
    learning_rate: ArrayLike = LEARNING_RATE, *, steps: int = 1000, width: int = 32
) -> Recipe:
    """Each column's CDF given those before it in a random order: one smooth member of `fit`.

    Some rows are kept aside, to stop each network's training.

    Args:
        learning_rate: In (0, 1]: its peak.
        steps: At most so many batches of 256 rows for each column; static.
        width: Of the networks, at least 32; static.
    """
    strengths = {"learning_rate": share("learning_rate", learning_rate)}
    steps, width = static_int("steps", steps, 1, 2**16), static_int("width", width, 32, 512)
    sizes = ("steps", steps), ("width", width)
    return Recipe(_fit_layer, strengths, sizes, patience=1, max_layers=4, start="smooth")


def _fit_layer(
    key: Array, u: Array, weights: Array, _: Array, *, learning_rate: Array, steps: int, width: int
) -> Triangular:
    kinds = (NUMBER,) * u.shape[1]
    data = check_rows({"u": normal_scores(u)}, kinds, False, weights, None, [0.0], None)
    plan = make_plan(data, kinds, Aim(is_discrete=False, is_smooth=True, effort=1))
    sizes = plan.sizes._replace(width=width, lengths=(1.0,), networks=1)
    plan = plan._replace(members=1, sizes=sizes, step_scale=2**16, most_steps=steps)
    return Triangular(fit_chains(key, data, plan, tuning=Tuning(learning_rate / LEARNING_RATE)))
