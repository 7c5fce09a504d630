"""The one trainer. The host surveys a sample of the rows, and then the devices run each stage."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._chains.chains import Calibration, Chains, with_parts
from jaxrfde._chains.earlier import Earlier
from jaxrfde._chains.later import undated_members
from jaxrfde._chains.meter import START, report, with_meter
from jaxrfde._chains.plan import Plan
from jaxrfde._chains.prepare import Prepared, prepare
from jaxrfde._chains.remembering import remember
from jaxrfde._chains.rows import FitRows
from jaxrfde._chains.sample import take_sample
from jaxrfde._chains.stages import Shared, fit_all_across, grow_all_trees, train_networks
from jaxrfde._chains.starts import member_weights
from jaxrfde._chains.suspicion import calibrate
from jaxrfde._conditional.task import Tuning
from jaxrfde._core.arrays import seed_of
from jaxrfde._core.checks import is_traced
from jaxrfde._core.host import on_host
from jaxrfde._core.programs import drive, to_numpy
from jaxrfde._core.progress import Progress, listening
from jaxrfde._core.threads import is_under_jit, on_cpu
from jaxrfde._rules.book import NO_RULES


def fit_chains(
    key: Array,
    data: FitRows,
    plan: Plan,
    progress: Progress | None = None,
    tuning: Tuning | None = None,
    earlier: Earlier | None = None,
    survey_seed: Any = None,
) -> Chains:
    """The survey's seed, by default the key's, draws the orders and the folds."""
    plan, tuning = earlier.like(plan) if earlier else plan, tuning or Tuning()
    tuning = Tuning(*(a if is_traced(a) else np.asarray(a, data.x.dtype) for a in tuning))
    seed, conditionals = seed_of(key), plan.members * plan.targets
    parts = conditionals * (1 + bool(plan.sizes.layers)) + plan.members * bool(plan.across.layers)

    def work(meter: Any) -> Chains:
        report(meter, START)
        table, is_valid = _survey(seed if survey_seed is None else survey_seed, data, plan, earlier)
        # JAX caches no program that has a callback. So an accelerator is only heard between them.
        arrays = data, seed, table, tuning, earlier
        is_heard = on_cpu(arrays) or is_traced(arrays) or is_under_jit()
        inner_meter = meter if is_heard else None
        shared = Shared(seed, table, data.bounds, is_valid, tuning, earlier, inner_meter)

        def run(f: Callable, *arrays: Any, done: int, rows: Any = None, **static: Any) -> Any:
            static |= {"f": f, "plan": plan, "shards": data.shards}
            result = drive(_on_each_device, rows, shared, *arrays, **static)
            for part in range(0 if meter is inner_meter else done):
                report(meter, part, jax.block_until_ready(result))
            return result

        # Without the rows, an accelerator's program serves every table of about this size.
        rows, rules = data.by_rows if plan.chunks > 1 else None, data.rules or NO_RULES
        chains, trained = run(train_networks, done=conditionals, rows=rows, rules=rules)
        if plan.sizes.layers:
            chains = run(grow_all_trees, chains, trained, done=2 * conditionals)
        parents = {b: found.last_parents for b, found in trained.items() if found.last_parents}
        chains = with_parts(chains, {b: {"parents": parents[b]} for b in parents})
        if plan.across.layers:
            chains = run(fit_all_across, chains, done=parts)
        if data.rules is None:  # the rest is for frames, whose rows are on the host
            return chains
        chains = remember(to_numpy(chains), table.rows, data, plan)
        return _calibrated(chains, shared, plan) if data.sides is None else chains

    with listening(None):
        chains = work(None) if progress is None else with_meter(progress, parts, work)
    return chains if isinstance(chains.unseen, Array) else jax.device_put(chains)


def _survey(seed: Any, data: FitRows, plan: Plan, earlier: Earlier | None) -> tuple[Prepared, Any]:
    """Also says whether the rows are valid."""
    sample, label_shares = take_sample(data, plan=plan)
    table = on_host(functools.partial(prepare, plan=plan), seed, sample, label_shares, earlier)
    return table, sample.is_valid


def _on_each_device(rows: Any, *shared: Any, f: Callable[..., Any], **static: Any) -> Any:
    """Runs a stage. If there are rows, its last argument is the device's part of them."""
    f = functools.partial(f, **static)
    stage = lambda part, *arrays: f(*arrays) if part is None else f(*arrays, part)
    return static["shards"].reduce(stage, rows, *shared)


def _calibrated(chains: Chains, shared: Shared, plan: Plan) -> Chains:
    """An earlier model may have trained on the rows that are held out, so its scores count too."""
    rows, earlier = shared.table.rows, shared.earlier and shared.earlier.chains
    shares = _shares_of_extremes(shared.table)
    held_out = lambda member: member_weights(rows, member, plan)[1] * shares
    # With extremes pulled in, or their scores would say how far out they lay.
    of_rows = chains, shared.table.x.T, held_out, int((rows.weights > 0).sum())
    usual = _at_least(calibrate(*of_rows), earlier and earlier.calibration)
    if (forecasts := chains.forecasts) is not None:
        later = calibrate(*of_rows, undated_members(chains))
        later = _at_least(later, earlier and earlier.forecasts and earlier.forecasts.calibration)
        # Some of a later row's cells may then be judged as usual.
        is_mixed = len(plan.times) > 1 or (forecasts.alone | forecasts.beside).any()
        later = _at_least(later, usual if is_mixed else None)
        forecasts = dataclasses.replace(forecasts, calibration=later)
    return dataclasses.replace(chains, calibration=usual, forecasts=forecasts)


def _shares_of_extremes(table: Prepared) -> np.ndarray:
    """One holder's rows that were pulled in count once, or a long history would set the tail."""
    is_pulled = (abs(table.x - table.rows.x) > 0).any(0)
    holders = np.unique(table.rows.holders.folds[0], return_inverse=True)[1]
    counts = np.bincount(holders, is_pulled * (table.rows.weights > 0))[holders]
    return np.where(is_pulled, 1 / counts.clip(1), 1).astype(table.x.dtype)


def _at_least(found: Any, other: Any) -> Calibration:
    return Calibration(np.maximum(found.scores, other.scores), found.rows) if other else found
