"""Keeps the rules that a user lists, in place of a search. They need no evidence, but must hold."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from jaxrfde._rules.book import Rules
from jaxrfde._rules.building import Builder, Misfit
from jaxrfde._rules.orders import Order
from jaxrfde._rules.protocol import EXCEPTIONS, Formula, Rule
from jaxrfde._rules.reading import bare, readings, why_unread
from jaxrfde._rules.search import with_declared
from jaxrfde._rules.table import Table, view_of

Say = Callable[[Rules], list[str]]


class _Declared(NamedTuple):
    text: str
    failing: float  # the share of rows in which the first option does not hold
    options: list[Rule]  # the ways to write it
    verbatim: list[Rule]  # those that would be listed in these very words


def declared_rules(builder: Builder, texts: Sequence[str], known: Rules, say: Say) -> Rules:
    """The `known` ones hold by construction."""
    with np.errstate(all="ignore"):
        read = (_read(builder, bare(text), say) for text in texts)
        distinct = {each.options[0]: each for each in read}.values()
        # An order makes way for the formulas, so it must see them all.
        listed = sorted(distinct, key=lambda each: isinstance(each.options[0], Order))
        rules, count = _together(builder.table, known, [d.verbatim or d.options for d in listed])
        if count < len(listed):
            rules, count = _together(builder.table, known, [d.options for d in listed])
    if count < len(listed):
        raise ValueError(_clash(listed[count], rules, say))
    return rules


def _read(builder: Builder, text: str, say: Say) -> _Declared:
    """By the reading that the rows bear out best."""
    found, problems, table = [], [], builder.table
    for reading in readings(text, builder.names):
        try:
            options = _usable(table, builder.build(reading))
        except Misfit as problem:
            problems.append(str(problem))
            continue
        shares = [_failing(table, rule) for rule in options]
        # Solved for another column, a rounded rule may fail much more often.
        is_verbatim = [_words(rule, say) == text for rule in options]
        pairs = [*zip(options, shares, is_verbatim, strict=True)]
        verbatim = [rule for rule, share, is_same in pairs if is_same and share <= 0.5]
        others = [r for r, share, same in pairs if not same and share <= min(shares) + EXCEPTIONS]
        others.sort(key=lambda rule: _left(_words(rule, say)) != _left(text))
        found.append(_Declared(text, min(shares), verbatim + others, verbatim))
        if verbatim and not min(shares):  # names that are numbers give a long sum many readings
            break
    if not found:
        problem = problems[0] if problems else why_unread(text, builder.names)
        raise ValueError(f"the rule {text!r} {problem}")
    best = min(found, key=lambda each: (each.failing > 0.5, not each.verbatim, each.failing))
    if best.failing > 0.5:
        raise ValueError(f"the rule {text!r} fails in {best.failing:.0%} of the rows it applies to")
    return best


def _usable(table: Table, options: Sequence[Rule]) -> list[Rule]:
    columns = options[0].columns
    if any(table.is_label(k) and k not in table.varying(table.sorts[k]) for k in columns):
        raise Misfit("is about a column with a single label, or with more than 1,000")
    if not _in_scope(table, options[0]).any():
        raise Misfit("applies to no row, or only to values that too few hold for min_count")
    first = lambda rule: rule.result if isinstance(rule, Formula) else min(rule.columns)
    if not (found := [rule for rule in options if first(rule) < table.targets]):
        raise Misfit("could be kept only by a column that is given, and no target")
    return found


def _in_scope(table: Table, rule: Rule) -> np.ndarray:
    """A rule that lists values is silent where rows disagree, and those count against it."""
    if not isinstance(rule, Formula) or not vars(rule).get("values"):
        return rule.applies(view_of(table.x))
    x, k = table.x, rule.sources[0]
    return table.may_name(rule.result, x[rule.result]) & ~np.isnan(x[k]) & (x[k] != table.pools[k])


def _failing(table: Table, rule: Rule) -> float:
    view, rows = view_of(table.x), _in_scope(table, rule)
    return 1 - (rows & rule.applies(view) & ~rule.is_broken(view)).sum() / max(rows.sum(), 1)


def _together(table: Table, known: Rules, choices: list[list[Rule]]) -> tuple[Rules, int]:
    """The rules that hold together, and how many of these, from the first, they include."""

    def in_turn(choices: list[list[Rule]]) -> tuple[Rules, int]:
        rules = known
        for count, options in enumerate(choices):
            if (more := with_declared(table, rules, options)) is None:
                return rules, count
            rules = more
        return rules, len(choices)

    def rewritten(choices: list[list[Rule]], count: int) -> Iterator[list[list[Rule]]]:
        """With one earlier formula that is in the way solved for another column."""
        for i, options in enumerate(choices[:count]):
            if {*options[0].columns} & {*choices[count][0].columns}:
                for k in range(1, len(options)):
                    yield [*choices[:i], options[k:] + options[:k], *choices[i + 1 :]]

    rules, count = in_turn(choices)
    while count < len(choices):
        trials = ((trial, *in_turn(trial)) for trial in rewritten(choices, count))
        if not (further := next((trial for trial in trials if trial[-1] > count), None)):
            break
        choices, rules, count = further
    return rules, count


def _clash(declared: _Declared, rules: Rules, say: Say) -> str:
    columns = {*declared.options[0].columns}
    rivals = [_words(rule, say) for rule in rules.formulas if columns & {*rule.columns}]
    reason = "a column has one formula and never depends on itself, and an order needs a free one"
    return f"the rule {declared.text!r} can't be kept beside {rivals}, since {reason}"


def _left(words: str) -> str:
    return words.partition("=")[0].strip()


def _words(rule: Rule, say: Say) -> str:
    alone = Rules((rule,)) if isinstance(rule, Formula) else Rules(orders=(cast(Order, rule),))
    return bare(say(alone)[0])
