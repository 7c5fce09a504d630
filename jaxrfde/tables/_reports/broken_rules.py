"""How often a table breaks the rules of the real one."""

from typing import NamedTuple

import numpy as np

from jaxrfde._rules.protocol import Formula
from jaxrfde._rules.table import view_of
from jaxrfde.tables._encoding import Encoded
from jaxrfde.tables._rules import in_words


class BrokenRule(NamedTuple):
    words: str
    in_frame: float  # the share of rows that break it
    in_other: float

    def is_notable(self, n: int, m: int) -> bool:
        """More often than m new real rows would, which is a few times in n if n rows keep it."""
        return self.in_other > 2 * self.in_frame + 6 / n + 2 / m


def broken_rules(encoded: Encoded, other: np.ndarray) -> list[BrokenRule]:
    """A formula allows for rounding both ways, though real rows may seldom or never need it."""
    codecs, tables = encoded.schema.codecs, (encoded.x, other)
    words = in_words(encoded.rules, codecs)
    with np.errstate(all="ignore"):
        shares = [encoded.rules.broken(view_of(x.T), 1).mean(1) for x in tables]
        found = list(map(BrokenRule, words, *shares))
        for rule, text in zip(encoded.rules.formulas, words, strict=False):
            in_frame, in_other = (_rounded_off(rule, x) for x in tables)
            for side, *both in zip(("low", "high"), in_frame, in_other, strict=True):
                strict = BrokenRule(f"{text}, with {codecs[rule.result].name} too {side}", *both)
                found += [strict] * strict.is_notable(*map(len, tables))
    return found


def _rounded_off(rule: Formula, x: np.ndarray) -> tuple[float, float]:
    """The shares of rows that keep the rule only by its slack or a slip: below it, and above."""
    view = view_of(x.T)
    fix = rule.fix(view)
    miss, room = x[:, rule.result] - fix.centre, rule.step / 2 + fix.error
    is_kept = fix.applies & ~rule.is_broken(view)
    return float(np.mean(is_kept & (miss < -room))), float(np.mean(is_kept & (miss > room)))
