"""Makes made-up rows keep the rules that were declared, so that the fit finds them true."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrfde._rules.building import Builder, Misfit
from jaxrfde._rules.exemptions import Exemption
from jaxrfde._rules.keeping import on_step
from jaxrfde._rules.orders import Order
from jaxrfde._rules.protocol import Formula, Rule
from jaxrfde._rules.reading import Reading, readings, why_unread
from jaxrfde._rules.table import view_of
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._private.curator import GAP, Curator
from jaxrfde.tables._private.declared import reading_of
from jaxrfde.tables._private.noise import Noise, deviation_for
from jaxrfde.tables._uniques import declared_uniques, without_uniques

Lookups = Mapping[
    tuple[int, int], dict[Any, Any]
]  # by source and result, as the curator reads them
_LOOKUPS = 0.1  # of the budget that is left


def lookups_in(texts: Sequence[str], codecs: Sequence[AnyCodec]) -> list[tuple[int, int]]:
    """Each one's source and result. A rule that can't be kept is refused here, at no cost."""
    declared_uniques(texts, codecs, np.zeros((1, len(codecs))), range(len(codecs)))
    names, found = [str(codec.name) for codec in codecs], []
    for text in without_uniques(texts) or ():
        if (reading := next(readings(text, names), None)) is None:
            raise ValueError(f"the rule {text!r} {why_unread(text, names)}")
        if reading.form not in ("fixes", "date part"):
            continue
        if reading.form != "fixes" or not isinstance(codecs[reading.parts[0]], Category):
            problem = "leaves its values to the rows, which with epsilon only a category's may"
            raise ValueError(f"the rule {text!r} {problem}; say them, as in 'b = 1 where a > 5'")
        found.append(reading.parts)
    return found


def measure_lookups(
    curator: Curator, noise: Noise, codecs: Sequence[AnyCodec], pairs: Sequence[Any], least: int
) -> Lookups:
    """Their words don't say which value goes with each label, so that is asked."""
    noise.purpose, found = "lookups", {}
    deviation = deviation_for(_LOOKUPS * noise.left / max(len(pairs), 1))
    for pair in pairs:
        columns = [(codecs[j].name, reading_of(codecs[j])) for j in pair]
        counts = curator.common(columns, deviation, least)
        found[pair] = dict(key for key in sorted(counts, key=counts.__getitem__) if GAP not in key)
    return found


def look_up(x: np.ndarray, codecs: Sequence[AnyCodec], lookups: Lookups) -> None:
    """In place. A label whose value was not told is left as it was drawn."""
    places = lambda codec: {json.dumps(label): i for i, label in enumerate(codec.literals)}
    for _ in lookups:  # one may feed another
        for (k, j), values in lookups.items():
            source, result = codecs[k], codecs[j]
            results = places(result) if isinstance(result, Category) else None
            for label, code in places(source).items() if isinstance(source, Category) else ():
                if label in values and (results is None or values[label] in results):
                    value = (
                        values[label] - result.origin if results is None else results[values[label]]
                    )
                    x[(x[:, k] == code) & ~np.isnan(x[:, j]), j] = value


def impose(builder: Builder, texts: Sequence[str]) -> np.ndarray:
    """The builder's rows, with each result computed. Rows that still break a rule are left out."""
    x, steps = builder.table.x.copy(), builder.table.steps
    with np.errstate(all="ignore"):
        rules = [*filter(None, (_built(builder, text) for text in without_uniques(texts) or ()))]
        formulas = [rule for rule in rules if isinstance(rule, Formula)]
        for order in (rule for rule in rules if isinstance(rule, Order)):
            j, k = order.lower, order.upper
            if steps[j] == steps[k] and not {j, k} & {rule.result for rule in formulas}:
                x[[j, k]] = np.where(order.is_broken(view_of(x)), x[[k, j]], x[[j, k]])
        for rule in formulas * len(formulas):  # one may feed another
            fix, cells = rule.fix(view_of(x)), x[rule.result]
            is_set = fix.applies & (~np.isnan(cells) | isinstance(rule, Exemption))
            x[rule.result] = np.where(is_set, on_step(fix.centre, steps[rule.result]), cells)
        is_sound = ~np.any([rule.is_broken(view_of(x)) for rule in rules], 0)
        for j in {rule.result for rule in formulas if not isinstance(rule, Exemption)}:
            is_sound &= _are_plausible(x[j], builder.table.x[j], builder.table.is_label(j))
    return x.T[np.broadcast_to(is_sound, x.shape[1])]


def _built(builder: Builder, text: str) -> Rule | None:
    """Solved for the column that is written first, if it can be. A lookup is already kept."""
    problem = None
    for reading in readings(text, builder.names):
        try:
            options = [] if reading.form == "fixes" else builder.build(reading)
        except Misfit as misfit:
            problem = problem or misfit
            continue
        return min(options, key=lambda rule: rule.columns[0] != _first(reading), default=None)
    raise ValueError(f"the rule {text!r} {problem}")


def _first(reading: Reading) -> Any:
    left = reading.parts[0]
    return left[0].column if isinstance(left, tuple) else left


def _are_plausible(computed: np.ndarray, drawn: np.ndarray, is_label: bool) -> np.ndarray:
    """A result may pass the range that was measured, but not into another sign or label."""
    lo, hi = np.nanmin(drawn, initial=0), np.nanmax(drawn, initial=0)
    return ~(np.isinf(computed) | (computed < 0) & (lo >= 0) | (computed > hi) & is_label)
