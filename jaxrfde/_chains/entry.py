"""`fit`, on arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._chains.fit import fit_chains
from jaxrfde._chains.kinds import NUMBER, check_kinds
from jaxrfde._chains.model import Ensemble, as_earlier, check_start, make_ensemble
from jaxrfde._chains.plan import Aim, check_effort, make_plan
from jaxrfde._chains.rows import check_rows
from jaxrfde._conditional.task import Tuning
from jaxrfde._core import checks
from jaxrfde._core.names import check_same_index, in_order, names_of
from jaxrfde._core.progress import check_progress
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._data.training import count_columns

# The survey is NumPy's. If it drew on the key, a `vmap` over keys would need a host callback.
_SURVEY_SEED = np.uint32(43720516)  # that of `jax.random.key(0)`


@with_standard_promotion
def fit(
    key: Array,
    x: ArrayLike,
    *,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    resolution: ArrayLike | None = None,
    validation: Any = None,
    effort: float = 1.0,
    progress: Callable[[int, int], Any] | None = None,
    kinds: Sequence[str | int] | None = None,
    given: ArrayLike | None = None,
    smooth: bool = False,
    learning_rate: ArrayLike = 1.0,
    regularisation: ArrayLike = 1.0,
    start: Ensemble | None = None,
) -> Ensemble:
    """The best density that the library can find for a table, with nothing to tune.

    Args:
        key: A random key, for the training. The chains' orders and folds don't depend on it.
        x: `(n, d)` rows, or `(n,)` scalars.
        bounds: `(lo, hi)` of x, each a scalar or `(d,)`; an infinite entry leaves that side open.
        weights: `(n,)` frequencies; weight 0 drops a row.
        resolution: The step to which each column of x was recorded. `None` infers it. Without
            `kinds`, rows are spread over their steps before fitting.
        validation: Rows on which to stop, or with `given`, a pair `(x, given)`. Without them, each
            member holds out its own part of `x`.
        effort: Scales the time spent, from 0.01 to 100; static.
        progress: Called as `progress(done, total)`, from 0 up to `total`, one call at a time but
            from any thread. Inside `jit` it is a `jax.debug.callback`.
        kinds: For each column of `x` and then of `given`: "number", "integer", or a count K of
            categories, coded 0 to K − 1; static. NaN is then a gap, and samples are values that
            the columns could hold.
        given: `(n, k)` or `(n,)` conditions. The model is then of `x` given these.
        smooth: Gives up some accuracy for a density whose gradient, in `x` and in `given`, is that
            of its values; static.
        learning_rate: Above 0: multiplies the networks' own.
        regularisation: From 0: multiplies their weight decay, and the variance of any noise that
            their inputs get.
        start: An earlier model of the same columns, to go on from. `x` must hold all the rows that
            the new one is to describe; put any earlier ones first, in their earlier order.
    """
    key, effort = checks.check_key(key), check_effort(effort)
    check_progress(progress)
    if not isinstance(smooth, bool):
        raise TypeError(f"smooth must be True or False, and static; got {smooth!r}")

    speed = checks.positive("learning_rate", learning_rate)
    tuning = Tuning(speed, checks.non_negative("regularisation", regularisation))
    if start is not None:
        check_start(start)
        x = in_order("x", x, start.columns)
        given = given if given is None else in_order("given", given, start.given_columns)

    parts = {"x": x} if given is None else {"x": x, "given": given}
    for name, part in parts.items():
        check_same_index(name, part, "weights", weights)
    check_same_index("x", x, "given", given)
    names = [names_of(part) for part in (x, given)]
    if start is not None:
        names = [names[0] or start.columns, names[1] or start.given_columns]
    if validation is not None:
        if given is not None and not (isinstance(validation, tuple) and len(validation) == 2):
            raise ValueError("with given, validation must be a pair (x, given)")
        pair = (validation,) if given is None else validation
        check_same_index("validation[0]", pair[0], "validation[1]", pair[-1])
        validation = [in_order("validation", *named) for named in zip(pair, names, strict=False)]
    parts = {name: checks.real_array(name, part) for name, part in parts.items()}
    d = sum(count_columns(*part) for part in parts.items())
    has_kinds = kinds is not None
    kinds = (NUMBER,) * d if kinds is None else check_kinds(kinds, d)
    data = check_rows(parts, kinds, has_kinds, weights, bounds, [resolution, None], validation)
    plan = make_plan(data, kinds, Aim(has_kinds, smooth, effort))
    earlier = None if start is None else as_earlier(start, data, kinds)
    chains = fit_chains(key, data, plan, progress, tuning, earlier, _SURVEY_SEED)
    return make_ensemble(chains, data.centrings, names[0], names[1])
