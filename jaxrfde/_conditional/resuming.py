"""Decides, on the held-out rows, whether an earlier model's networks and trees still serve."""

import numpy as np
from jax import Array

from jaxrfde._conditional import optimiser, trees
from jaxrfde._conditional.batches import Batches
from jaxrfde._conditional.conditional import Conditional
from jaxrfde._conditional.head import Head
from jaxrfde._conditional.optimiser import Examples, Objective, Schedule
from jaxrfde._conditional.task import Carried, Task, is_mostly_old
from jaxrfde._core.arrays import select
from jaxrfde._core.modes import xp
from jaxrfde._core.programs import each

# A carried network takes this share of the steps and of the rate, and more as more rows are new.
_CARRIED_STEPS, _CARRIED_RATE = 0.1, 0.3


def go_on(
    objective: Objective,
    examples: Examples,
    carried: Carried,
    i: Array,
    blank: Array,
    schedule: Schedule,
) -> tuple[Array, Schedule, Array]:
    """From the carried network, briefly; unless the rows have so changed that it does harm."""
    both, batches = xp.stack([carried.networks[i], blank]), examples.batches
    losses = each(lambda k: optimiser.judge(objective, examples, both[k], schedule), 2, 2**16)
    is_carried = (carried.observations > 0) & (losses[0] <= losses[1] + 2 / (batches.n_held + 1))
    news = xp.clip(1 - carried.observations / (batches.n_training + batches.n_held + 1), 0, 1)
    steps, rate = (own + (1 - own) * news**2 for own in (_CARRIED_STEPS, _CARRIED_RATE))
    brief = schedule._replace(
        steps=xp.maximum(schedule.steps * steps, xp.minimum(schedule.steps, 30)).astype(np.int32),
        learning_rate=schedule.learning_rate * rate,
        checks=xp.ceil(steps * optimiser.CHECKS).astype(np.int32),
    )
    return *select(is_carried, (both[0], brief), (blank, schedule)), is_carried


def trees_still_serve(old: Conditional, task: Task, head: Head, batches: Batches) -> Array:
    """`old` has the new networks, and the carried trees."""
    assert task.start.carried is not None
    rows = task.rows.at(batches.held.ravel())
    law = old.law(head, rows.features, rows.room)
    before = law._replace(trees=None).place(rows.x)
    gains = trees.forward(old.trees, law.tree_inputs, before).log_density - before.log_density
    gains = xp.where(xp.isnan(rows.x) | (rows.held_out == 0), 0, gains) * batches.shares.ravel()
    now = batches.n_training + batches.n_held
    return is_mostly_old(task.start.carried.observations, now) & (gains.sum() >= 0)
