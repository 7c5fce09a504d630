"""Draws whole groups: what is constant in each and its length, and then its rows in turn."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from jaxrfde._core.arrays import pick
from jaxrfde._core.progress import counting
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import pooled, spelled
from jaxrfde.tables._groups.declaring import rules_of_rows
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._groups.ordering import is_on_its_days, last_times
from jaxrfde.tables._groups.sequences import MOST_OF_A_SERIES, History, Sequences
from jaxrfde.tables._questions import digits
from jaxrfde.tables._questions.conditions import Condition
from jaxrfde.tables._questions.drawing import MOST_REDRAWS, as_columns, draw_given, draw_rows
from jaxrfde.tables._rules import broken_rules, caps_of, describe_rules
from jaxrfde.tables._uniques import Taken

_COPIES = 1, 4, 32, 256  # that are drawn of a row, until one will do
_MOST_AT_ONCE = 2**15
_PACE = 3  # times its even share of the time that is left, that a step may then take
_ORDER = "the order and the unique combinations"
_FIRST_GROUPS = 2**40  # numbers that one attempt may give to groups


@dataclasses.dataclass
class Drawing:
    """Draws the rows of sequences whose lengths are known. Labels come out told apart."""

    model: GroupModel
    contexts: Callable[[np.ndarray, np.ndarray], np.ndarray]  # from some rows' groups and indices
    # Marks the cells that may stand, given their groups.
    is_valid: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    condition: Condition = dataclasses.field(default_factory=dict)  # where nothing is given
    fault: str = _ORDER  # what a row last failed to keep
    _is_paced: bool = False

    def draw(self, key: Array, lengths: np.ndarray, tries: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and how many of each group's first ones are sound.

        An order can run out of room before a group's last row. Its rows are then drawn again,
        with steps that leave room for the rest.
        """
        layout, sizes = self.model.layout, np.maximum(lengths, 1)
        x, starts = np.full((sizes.sum(), len(layout.varying)), np.nan), np.cumsum(sizes) - sizes
        place_of = lambda unique: [layout.varying.index(j) for j in unique.columns]
        taken = Taken(
            [unique._replace(columns=place_of(unique)) for unique in layout.schema.uniques]
        )
        sound, again = lengths.copy(), np.flatnonzero(lengths)
        for attempt, attempt_key in enumerate(jax.random.split(key, tries)):
            if len(again):
                self._is_paced = attempt > 0
                names = again + attempt * _FIRST_GROUPS  # so that they take their values anew
                sequences = Sequences(x, names, starts[again], lengths[again])
                sound[again] = self._draw_in_turn(attempt_key, sequences, taken)
                again = again[sound[again] < lengths[again]]
        return x, sound

    def _draw_in_turn(self, key: Array, sequences: Sequences, taken: Taken) -> np.ndarray:
        """`sequences.rows` names the groups."""
        layout, sound, rng = self.model.layout, sequences.lengths.copy(), digits.host_rng(key)
        history = layout.first_history(
            self.contexts(sequences.rows % _FIRST_GROUPS, sequences.starts)
        )
        if layout.begin is not None and layout.order is not None:
            history.previous[:, layout.varying.index(layout.order)] = layout.begin
        with counting(sequences.by_place(), int(sequences.lengths.max())) as places:
            for place, (live, _) in enumerate(places):
                waiting = live = live[sound[live] > place]
                for copies in _COPIES:
                    size, left = max(_MOST_AT_ONCE // copies, 1), [waiting[:0]]
                    for some in (waiting[k : k + size] for k in range(0, len(waiting), size)):
                        at = _Row(sequences, some.repeat(copies), place, history)
                        left.append(some[~self._place(at, copies, taken, rng)])
                    waiting = np.concatenate(left)
                    if len(waiting) * copies > _MOST_AT_ONCE * 8:  # far more than would be found
                        break
                sound[waiting] = place
                drawn = pooled(self._codecs, sequences.x[sequences.starts[live] + place])
                history.put(live, layout.after(pick(history, live), drawn))
        return sound

    def _place(self, at: "_Row", copies: int, taken: Taken, rng: np.random.Generator) -> np.ndarray:
        """Puts the first sound copy of each row in its place, and marks the rows that had one."""
        names, rows = at.sequences.rows[at.groups], at.sequences.starts[at.groups] + at.place
        x, is_sound = self._propose(at, names % _FIRST_GROUPS, rows, rng)
        if copies > 1:
            is_sound &= taken.are_free(x.T, names)
        best = is_sound.reshape(-1, copies).argmax(1) + np.arange(0, len(x), copies)
        at.sequences.x[rows[best]] = x[best]
        return taken.claim(x[best].T, names[best], is_sound[best])

    def _propose(
        self, at: "_Row", groups: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        layout, model, d = self.model.layout, self.model.at(at.place), len(self._codecs)
        key, before = jax.random.key(rng.integers(2**31)), pick(at.history, at.groups)
        contexts = self.contexts(groups, rows)
        if layout.seasons:
            contexts = np.c_[layout.seasons_before(at.sequences.x, rows, at.place), contexts]
        place = at.place + (layout.begin is not None)  # a first row then has a step too
        given = layout.row_table(np.full((len(rows), d), np.nan), contexts, place, before)
        if self.condition:
            table = draw_rows(key, model, len(rows), self.condition)
        else:
            table = draw_given(key, model, given)
        x, (lo, hi) = self._on_steps(table[:, :d]), self._caps[min(at.place, 1)]
        is_broken, slack = broken_rules(self.model.rows, table, 0), 1e-9 * (abs(x) + 1)
        if is_broken.any():
            self.fault = self._faults[is_broken.sum(1).argmax()]
        is_free = ~np.isin(np.arange(d), list(self.condition))
        is_sound = ~is_broken.any(0) & ~(((x < lo - slack) | (x > hi + slack)) & is_free).any(1)
        for k, codec in enumerate(self._codecs):
            if isinstance(codec, Category) and is_free[k]:
                x[:, k] = codec.unpooled(x[:, k], rng)
        is_sound &= self._is_in_order(x, before.previous, contexts, at.place)
        return x, is_sound if self.is_valid is None else is_sound & self.is_valid(x, groups)

    def _is_in_order(
        self, x: np.ndarray, previous: np.ndarray, contexts: np.ndarray, place: int
    ) -> np.ndarray:
        layout, found, is_tied = self.model.layout, np.ones(len(x), bool), np.ones(len(x), bool)
        for k in map(layout.varying.index, layout.sorters):
            lead = (x[:, k] - previous[:, k]) / (self._codecs[k].step or 1e-300)
            found &= ~(is_tied & (lead < -0.25)) & ~np.isnan(x[:, k])
            is_tied &= abs(lead) < 0.25
        if layout.order is not None:
            k, ends = layout.varying.index(layout.order), last_times(layout, contexts)
            if self._is_paced and layout.horizon:
                room, later = ends - previous[:, k], contexts[:, -1] - place - 1
                paced = np.fmax(room * _PACE / (later + _PACE), self._codecs[k].step)
                ends = np.fmin(ends, previous[:, k] + paced)
            found &= (x[:, k] <= ends) & is_on_its_days(layout, x[:, k])
        return found

    def _on_steps(self, x: np.ndarray) -> np.ndarray:
        steps = np.array([codec.step for codec in self._codecs])
        return np.where(steps > 0, np.round(x / np.where(steps > 0, steps, 1)) * steps, x) + 0.0

    @functools.cached_property
    def _faults(self) -> list[str]:
        """Each rule, as an error names it."""
        listed = rules_of_rows(self.model)
        return [
            repr(text) if text in listed else _ORDER for text in describe_rules(self.model.rows)
        ]

    @functools.cached_property
    def _codecs(self) -> list:
        return self.model.rows.targets[: len(self.model.layout.varying)]

    @functools.cached_property
    def _caps(self) -> list[np.ndarray]:
        columns = range(len(self._codecs))
        return [np.array([caps_of(self.model.at(k), j) for j in columns]).T for k in (0, 1)]


@dataclasses.dataclass(frozen=True)
class _Row:
    """One place in some groups, each of which may be listed several times."""

    sequences: Sequences
    groups: np.ndarray
    place: int
    history: History


def draw_groups(
    key: Array, model: GroupModel, n: int, condition: Condition
) -> tuple[list[np.ndarray], np.ndarray]:
    """The rows' plain columns, and each group's length. Of a series, n counts the rows."""
    layout, rng, found = model.layout, digits.host_rng(key), {}
    if layout.is_series and n > MOST_OF_A_SERIES:
        raise ValueError(f"a series has at most {MOST_OF_A_SERIES:,} rows; got n={n:,}")
    groups, x = _draw(key, model, n, condition, MOST_REDRAWS)
    lengths = groups[:, -1].astype(int)
    if model.groups is not None:
        columns = as_columns(model.groups, groups, condition, rng)
        found = {j: columns[k].repeat(lengths.clip(1)) for k, j in enumerate(layout.constant)}
    found |= {j: spelled(model.schema.codecs[j], x[:, k]) for k, j in enumerate(layout.varying)}
    return [found[j] for j in range(len(found))], lengths


def _draw(
    key: Array, model: GroupModel, n: int, condition: Condition, tries: int
) -> tuple[np.ndarray, np.ndarray]:
    """A group whose rows keep failing is drawn again too."""
    group_key, spare_key, row_key = jax.random.split(key, 3)
    if model.groups is None:
        groups, tries = np.full((min(n, 1), 1), n, float), 0
    else:
        groups = draw_rows(group_key, model.groups, n, condition)
    lengths, drawing = groups[:, -1].astype(int), Drawing(model, lambda at, _: groups[at])
    x, sound = drawing.draw(row_key, lengths, MOST_REDRAWS)
    if (is_kept := sound == lengths).all():
        return groups, x
    if not tries:
        advice = "ask for others, or fit with rules= that leave that out"
        raise ValueError(
            f"some groups' rows can't be drawn so as to keep {drawing.fault}; {advice}"
        )
    more_groups, more_rows = _draw(spare_key, model, int((~is_kept).sum()), condition, tries - 1)
    return np.r_[groups[is_kept], more_groups], np.r_[x[is_kept.repeat(lengths.clip(1))], more_rows]
