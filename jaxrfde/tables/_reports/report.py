"""What `tables.compare` returns, and its findings in words."""

import dataclasses
import os
from collections.abc import Hashable
from typing import Any, NamedTuple

from jaxrfde._core.model import Model
from jaxrfde._core.names import printable
from jaxrfde._core.writing import replacing
from jaxrfde.tables._questions.describing import privacy
from jaxrfde.tables._reports import page
from jaxrfde.tables._reports.broken_rules import BrokenRule
from jaxrfde.tables._reports.intervals import Score
from jaxrfde.tables._reports.profiles import Change, Histogram

_SURE = 0.01  # a p-value
_SLIGHT = 0.6  # an AUC
_NAMED = 3  # columns, pairs and rules, in the text
_SMALL = 0.1  # a distance
_MEANINGS = {
    "Detection": "The AUC of boosted trees that tell the two apart. Chance is 0.5.",
    "p-value": "How often tables from one source would differ this much.",
    "Copied whole": "The share of the other table that is in the real one too.",
    "Nearer": "The share of it that is nearer to the real than to the held-out. Chance is 0.5.",
    "Membership": "The AUC with which it shows who was in the real table. Chance is 0.5.",
}
_THRESHOLDS = {
    "Detection": f"Slight under {_SLIGHT}, if no column's distance reaches {_SMALL:.0%}",
    "p-value": f"They differ under {_SURE}",
    "Copied whole": "As for the attack on whole rows",
}
_NO_THRESHOLD = "None: any fitted model is a little above chance"
_OUTSIDE = "This report reads the real rows, so it is outside any guarantee."


class Finding(NamedTuple):
    """Of one family of attacks."""

    name: str
    p_value: float  # corrected for every attack of every family
    is_leak: bool
    unit: str  # what is given away
    words: str


class Details(NamedTuple):
    sizes: list[int]  # of frame, other and any holdout
    unit: str
    names: list[str]  # of the compared columns, to which a change refers by number
    changes: list[Change]  # of each column, the most changed first
    histograms: list[Histogram]
    pairs: list[Change]
    rules: list[BrokenRule]
    copied_by_chance: float
    findings: list[Finding]
    doubt: str  # why the tests could not clear a copy, if they could not
    reasons: dict[Hashable, str]  # why each skipped column was
    scores: dict[str, Score]
    inferences: list[Any]  # of each column, if there is a holdout
    guarantee: str  # in words
    holders: str  # in words, if some have several rows


def guarantee_in_words(model: Model | None) -> str:
    if model is None:
        return f"No model was named, so none is stated. {_OUTSIDE}"
    found = privacy(model)
    return f"The model {f'is {found}' if found else 'has no guarantee of privacy'}. {_OUTSIDE}"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Report:
    """It prints as a few lines, shows in a notebook, and saves as a page.

    Attributes:
        detection: The AUC of a classifier that tells `other` from real rows; 0.5 is chance.
        p_value: Of their being alike.
        columns: A frame with a row for each column, the most changed first.
        nearer: The share of `other` that is nearer to `frame` than to `holdout`; 0.5 is chance.
        membership: The AUC with which `other` tells `frame`'s rows from `holdout`'s.
        copied: The share of `other`'s rows that are in `frame` too.
        gives_away: Whether `other` singles out real rows, values or keys; or None where the
            evidence can't say, and `verdict` says why.
        skipped: The names of the columns, of any of the tables, that were not compared.
        intervals: By name, the 95% interval of `detection`, `copied`, `nearer` and `membership`.
        inference: With a holdout, a frame with a row for each column: how often the nearest row of
            `other` guesses it for `members` and for `strangers`, and the `advantage`, from `lo` to
            `hi`.
        utility: With a target, a named tuple of the `metric`; its value and interval for learners
            that are trained on `real` rows and on the `other`; and the `coefficients`.
    """

    detection: float
    p_value: float
    columns: Any
    nearer: float | None
    membership: float | None
    copied: float
    gives_away: bool | None
    skipped: list[Hashable]
    intervals: dict[str, tuple[float, ...]]
    inference: Any
    utility: Any
    _details: Details

    @property
    def verdict(self) -> str:
        """In words."""
        details = self._details
        real = "the real rows" if self.nearer is None else "unseen real rows"
        is_slight = self.detection < _SLIGHT and max(c.distance for c in details.changes) < _SMALL
        likeness = f"The other table differs {'slightly' if is_slight else 'clearly'} from {real}."
        if self.p_value >= _SURE:
            likeness = f"No test tells the other table from {real}."
        likeness += f" It breaks {len(self._broken)} of their rules." * bool(self._broken)
        if inferred := self._inferred:
            likeness += f" It tells more of members than of strangers in {len(inferred)} column(s)."
        if self.gives_away:
            first = self._leaks[0]
            return f"The other table gives real {first.unit} away: {first.words}. {likeness}"
        if self.gives_away is None:
            return f"{likeness} These tests can't say what it gives away: {details.doubt}."
        return f"{likeness} These tests find little sign that it gives {details.unit} away."

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one HTML file, which needs no network and runs no script."""
        with replacing(path) as partial:
            partial.write_text(page.whole(self._repr_html_()), "utf-8", "backslashreplace")

    def __repr__(self) -> str:
        details = self._details
        spell = lambda c: f"{' with '.join(details.names[j] for j in c.columns)} ({c.distance:.1%})"
        columns = [spell(change) for change in details.changes if change.p_value < 0.05]
        pairs = list(map(spell, details.pairs))
        rules = [f"{rule.words} ({rule.in_other:.1%})" for rule in self._broken]
        lists = {"Columns that differ": columns, "Pairs that differ": pairs, "Broken rules": rules}
        lists |= {"Inferred better for members": self._inferred} if details.inferences else {}
        listed = lambda items: "; ".join(items[:_NAMED]) + "; and more" * bool(items[_NAMED:])
        lines = [self.verdict, *(f"{name}: {value}" for name, value, *_ in self._figures)]
        lines += [f"{title}: {listed(items) or 'none'}" for title, items in lists.items()]
        lines += [f"Given away: {finding.words}" for finding in self._leaks]
        if (learned := self.utility) is not None:
            scores = f"{learned.other.spelled()}, against {learned.real.spelled()} from real rows"
            agreeing = sum(each.agrees for each in learned.coefficients)
            lines.append(f"{learned.metric} of a learner of {learned.target}: {scores}")
            lines.append(f"Coefficients that agree: {agreeing} of {len(learned.coefficients)}")
        lines += [f"Holders: {details.holders}"] * bool(details.holders)
        lines.append(f"Guarantee: {details.guarantee}")
        skipped = [f"{name} ({reason})" for name, reason in details.reasons.items()]
        lines.append(f"Not compared: {', '.join(skipped) or 'none'}")
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        return page.body(self.verdict, self._figures, self._details, self.utility)

    @property
    def _figures(self) -> list[tuple[str, ...]]:
        """Each one's name, value, meaning and threshold."""
        details, scores = self._details, self._details.scores
        by_chance = f"against {details.copied_by_chance:.1%} among real {details.unit}"
        values = {"Detection": scores["detection"].spelled(), "p-value": page.spell_p(self.p_value)}
        values["Copied whole"] = f"{scores['copied'].spelled('.1%')}, {by_chance}"
        values |= {k.title(): scores[k].spelled() for k in ("nearer", "membership") if k in scores}
        about = lambda name: (_MEANINGS[name], _THRESHOLDS.get(name, _NO_THRESHOLD))
        return [(name, value, *about(name)) for name, value in values.items()]

    @property
    def _inferred(self) -> list[str]:
        pairs = zip(self._details.names, self._details.inferences, strict=False)
        return [f"{name} ({each.advantage.value:+.0%})" for name, each in pairs if each.is_notable]

    @property
    def _broken(self) -> list[BrokenRule]:
        rules = (rule for rule in self._details.rules if rule.is_notable(*self._details.sizes[:2]))
        return sorted(rules, key=lambda rule: -rule.in_other)

    @property
    def _leaks(self) -> list[Finding]:
        return [finding for finding in self._details.findings if finding.is_leak]
