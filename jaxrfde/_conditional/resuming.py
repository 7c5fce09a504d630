"""Decides, on the held-out rows, whether a network goes on from an earlier model's."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._conditional import optimiser
from jaxrfde._conditional.batches import Batches
from jaxrfde._conditional.optimiser import Examples, Objective, Schedule
from jaxrfde._conditional.task import Carried
from jaxrfde._core.arrays import numpy_of, select
from jaxrfde._core.programs import SMALL, each, program

# A carried network takes this share of the steps and of the rate, and more as more rows are new.
_CARRIED_STEPS, _CARRIED_RATE = 0.1, 0.3


def resume(
    objective: Objective, examples: Examples, old: Carried, i: Array, blank: Array, full: Schedule
) -> tuple[Array, Schedule, Array]:
    """From old network i, briefly; or if that does harm, from `blank` on the `full` schedule."""
    both = numpy_of(blank).stack([old.networks[i], blank])
    idle = full._replace(steps=0 * full.steps, checks=np.int32(1))
    judge = lambda k: optimiser.train(examples, both[k], idle, None, objective=objective).loss
    return _choose(both, each(judge, 2, 2**16), old.observations, examples.batches, full)


@program(light_below=SMALL)
def _choose(
    both: Array, losses: Array, observations: Array, batches: Batches, schedule: Schedule
) -> tuple[Array, Schedule, Array]:
    is_resumed = (observations > 0) & (losses[0] <= losses[1] + 2 / (batches.n_held + 1))
    news = jnp.clip(1 - observations / (batches.n_training + batches.n_held + 1), 0, 1)
    steps, rate = (share + (1 - share) * news**2 for share in (_CARRIED_STEPS, _CARRIED_RATE))
    brief = schedule._replace(
        steps=jnp.maximum(schedule.steps * steps, jnp.minimum(schedule.steps, 30)).astype(np.int32),
        learning_rate=schedule.learning_rate * rate,
        checks=jnp.ceil(steps * optimiser.CHECKS).astype(np.int32),
    )
    return *select(is_resumed, (both[0], brief), (both[1], schedule)), is_resumed
