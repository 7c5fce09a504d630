"""Runs programs on nothing, so that they compile while another core is busy with earlier ones."""

import numpy as np
from jax import Array

from jaxrfde._core.programs import array_module
from jaxrfde._destructor.layers.boosted import no_layers
from jaxrfde._destructor.stack import Stack
from jaxrfde._fit.member import Member, PaddedMember, destroy, see
from jaxrfde._fit.plan import BLOCK, Plan
from jaxrfde._fit.training import grow_trees, no_trees
from jaxrfde._triangular.training import no_conditionals
from jaxrfde._triangular.views import DataViews, Seen


def rehearse_trees(key: Array, *, plan: Plan, dtype: np.dtype) -> None:
    u, none = array_module().zeros((plan.tree_rows, plan.columns), dtype), np.int32(0)
    finished = no_trees(u, plan)._replace(tried=np.int32(plan.layers))
    grow_trees(key, finished, u[:, 0], u[:, 0], none)
    seen = Seen(*[u[:BLOCK]] * len(Seen._fields))
    destroy(no_conditionals(plan.columns, plan.width, dtype), seen, none)


def rehearse_use(views: DataViews, *, plan: Plan) -> None:
    """Scores and samples a member of one column and one layer."""
    numpy, dtype = array_module(), views.domain.knots.dtype
    trees = Stack(no_layers(1, plan.depth, 1, dtype), numpy.int32(1), numpy.zeros(1, dtype))
    conditionals = no_conditionals(plan.columns, plan.width, dtype).resized(1)
    member = PaddedMember(Member(conditionals, trees), plan.columns)
    zeros = numpy.zeros((BLOCK, plan.columns), dtype)
    member.log_prob(see(views, zeros)[0])
    member.from_uniform(views, zeros)
