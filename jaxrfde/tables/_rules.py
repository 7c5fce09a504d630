"""A frame's rules: keeps them in float64, and words them with its own names."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from jaxrfde._conditional.head import NEVER
from jaxrfde._rules.book import Rules
from jaxrfde._rules.keeping import keep
from jaxrfde._rules.protocol import EXCEPTIONS, Formula, Rule, View, Words
from jaxrfde._rules.table import DATE, DURATION, FLAG, LABEL, NUMBER, view_of
from jaxrfde.tables._columns.codecs import Number, Time
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._model import TableModel

Ranges = Mapping[int, tuple[float, float]]  # the two ends, by column


def keep_rules(
    model: TableModel, x: np.ndarray, is_free: np.ndarray, ranges: Ranges | None = None
) -> np.ndarray:
    """Moves the free cells of these rows by what the model's floats lost, within any ranges."""
    rules, steps = model.chains.rules, steps_of(model.schema.codecs)
    if not rules.all:
        return x
    ends = np.tile([-np.inf, np.inf], (len(steps), 1))
    for j in {k for rule in rules.all for k in rule.columns}:
        ends[j] = caps_of(model, j)
    for j, (lo, hi) in (ranges or {}).items():
        ends[j] = np.clip(ends[j], lo, hi)
    kept = keep(rules, x.T, is_free.T, steps, ends).T
    # Known cells that break a sum of flags would ask for a flag of -1.
    is_flag = np.array([sort_of(codec) == FLAG for codec in model.schema.codecs])
    return np.where(is_free & is_flag, kept.clip(0, 1), kept)


def broken_rules(model: TableModel, x: np.ndarray, most_strays: float = EXCEPTIONS) -> np.ndarray:
    """`(rules, n)`, in the order of `describe_rules`."""
    with np.errstate(all="ignore"):
        return model.chains.rules.broken(view_of(x.T), most_strays)


def seemingly_broken(model: TableModel, x: np.ndarray) -> np.ndarray:
    """The same, as far as the model's own floats can tell."""
    with np.errstate(all="ignore"):
        return model.chains.rules.broken(View(model.centre(x).T, model.chains.rules.offsets))


def listed_rules(model: TableModel, unlisted: Collection[int] = ()) -> list[str]:
    """In words, without those that fix or bound the `unlisted` columns."""
    about = lambda rule: [rule.result] if isinstance(rule, Formula) else rule.columns
    rules = zip(
        model.chains.rules.all, describe_rules(model), _are_worth_listing(model), strict=True
    )
    is_plain = lambda rule: set(about(rule)).isdisjoint(unlisted)
    return [words for rule, words, is_listed in rules if is_listed and is_plain(rule)]


def describe_rules(model: TableModel) -> list[str]:
    return in_words(model.chains.rules, model.schema.codecs)


def in_words(rules: Rules, codecs: Sequence[AnyCodec]) -> list[str]:
    def value(j: int, code: float) -> str:
        codec = codecs[j]
        if isinstance(codec, Category):
            return repr(codec.labels[round(code)])
        if isinstance(codec, Number):
            return f"{code:.12g}"
        time = np.timedelta64(round(86400 * (code + codec.origin)), "s")
        time = time if codec.is_duration else np.datetime64(0, "s") + time
        return str(time).removesuffix("T00:00:00")

    words = Words([str(codec.name) for codec in codecs], list(map(sort_of, codecs)), value)
    return [rule.words(words) + _qualifiers(rule, words) for rule in rules.all]


def _qualifiers(rule: Rule, words: Words) -> str:
    found = ""
    if isinstance(rule, Formula) and rule.when:
        found = f" where {words.names[rule.when[0]]} is {words.value(*rule.when)}"
    return found + broken_by(rule.share_broken)


def broken_by(share: float) -> str:
    percent = np.format_float_positional(100 * share, 2, False, False, "-")
    return f" (broken by {percent}% of rows)" * bool(share)


def _are_worth_listing(model: TableModel) -> list[bool]:
    """An order is not, if two others imply it through a column that has no gaps."""
    rules = model.chains.rules
    above = {}
    for order in rules.orders:
        above.setdefault(order.lower, set()).add(order.upper)
    middles = {k for k in above if model.chains.heads[k].prior[0] < NEVER / 2}
    is_below = lambda j, k: k in above.get(j, ()) and j not in above.get(k, ())
    is_implied = lambda j, k: any(is_below(j, i) and is_below(i, k) for i in above[j] & middles)
    are_listed = [not is_implied(order.lower, order.upper) for order in rules.orders]
    return [True] * len(rules.formulas) + are_listed


def sort_of(codec: AnyCodec) -> str:
    if isinstance(codec, Category):
        is_flag = len(codec.labels) == 2 and all(isinstance(label, bool) for label in codec.labels)
        return FLAG if is_flag else LABEL
    if isinstance(codec, Time):
        return DURATION if codec.is_duration else DATE
    return NUMBER


def steps_of(codecs: Sequence[AnyCodec]) -> list[float]:
    return [1.0 if isinstance(codec, Category) else codec.step for codec in codecs]


def caps_of(model: TableModel, j: int) -> np.ndarray:
    """The least and the greatest value, with every digit."""
    head, step, spikes = model.chains.heads[j], model.schema.codecs[j].step, model.schema.spikes[j]
    if not head.is_number:
        return np.array([0, head.count - 1])
    caps = np.asarray(head.caps, float) + model.offsets[j]
    if step:
        caps = np.round(caps / step + [0.5, -0.5]) * step
    else:  # a cap is 0, a bound or a spike, which centring has blurred
        exact, blur = np.array([0, *spikes]), np.spacing(abs(head.caps))
        nearest = exact[abs(exact[:, None] - caps).argmin(0)]
        caps = np.where(abs(nearest - caps) <= blur, nearest, caps)
    return np.array([min(caps[0], *spikes, np.inf), max(caps[1], *spikes, -np.inf)])
