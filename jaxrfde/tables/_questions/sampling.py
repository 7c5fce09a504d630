"""New rows, which may have to meet a condition; and the probability that a row meets one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrfde._core import checks
from jaxrfde._core.model import Model
from jaxrfde._core.progress import Progress
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.keys import Key
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import Unique
from jaxrfde.tables._database.model import DatabaseModel
from jaxrfde.tables._database.sampling import probability_of_subject, sample_database
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._questions import digits, drawing
from jaxrfde.tables._questions.asking import questions_of, watched
from jaxrfde.tables._questions.conditions import as_mask, read_condition
from jaxrfde.tables._questions.independent import Drawn, Questions
from jaxrfde.tables._uniques import Taken, unique_rules

Where = Mapping[Any, Any] | Callable[[Any], Any] | None
_TRIAL_ROWS, _LEAST_SHARE = 100_000, 1e-3  # for a condition that is a function


@with_standard_promotion
def sample(
    key: Array,
    model: Model,
    n: int,
    *,
    where: Where = None,
    after: int = 0,
    plain: bool = False,
    progress: Progress | bool | None = None,
) -> Any:
    """n new rows, with the names, order and dtypes of the frame that was fitted.

    Keys are made up, and differ from those that another `key` draws. They differ from row to row
    too, unless they name a few things, such as teams. Labels that too few hold are made up, as
    `rare-1` is, and a column that was left out is empty.

    Args:
        key: A random key.
        model: From `tables.fit`.
        n: How many rows; or groups; or subjects of linked tables, which come as a dict.
        where: A condition that every row meets. It is a dict by column, of a value, `None` for a
            gap, a list or a set of those, or a `slice` with both ends included. A model with a
            target needs a value for each other column. It may also be a function from a frame to
            a mask, which one row in 1,000 must meet. Of groups, a dict sets their constant
            columns, and a function must hold in all of a group's rows. Of linked tables, a dict
            sets the subjects' columns, and a function gives a mask of them, or masks by table.
        after: How many rows this key has drawn before, if a large copy is drawn in parts. The rows
            are then new, and their keys go on from those.
        plain: Whether to give a pandas frame of plain dtypes, whatever was fitted.
        progress: As for `tables.fit`, but a bar shows only after two seconds.
    """
    key, after = checks.check_key(key), checks.static_int("after", after, 0, 2**62)
    if isinstance(model, DatabaseModel):
        if after:
            raise ValueError("linked tables are drawn in one part, so leave after out")
        with watched(progress, "Sampling"):
            return sample_database(key, model, checks.static_int("n", n, 0), where, plain)
    fitted = questions_of(model)
    if after and not all(unique.is_by_group for unique in fitted.schema.uniques):
        raise ValueError("a copy with unique combinations is drawn in one part, so leave after out")
    if after and fitted.roles.order is not None and fitted.roles.group is None:
        raise ValueError("a series is drawn in one part, so leave after out")
    with watched(progress, "Sampling"):
        part_key = jax.random.fold_in(key, after % 2**32) if after else key
        drawn = _draw(part_key, fitted, n, where, fitted.unkept_uniques)
    return _as_frame(key, fitted, drawn, after, plain)


@with_standard_promotion
def probability(
    key: Array,
    model: Model,
    event: Where,
    *,
    where: Where = None,
    progress: Progress | bool | None = None,
) -> float:
    """The probability that a row meets `event`, given that it meets `where`.

    Both are conditions, as in `sample`, which has `progress` too. Weighted draws go on until the
    standard error is about 1% of the estimate, or a million are spent. If either is a function, it
    is a share of 100,000 samples instead.
    """
    with watched(progress, "Drawing"):
        if isinstance(model, DatabaseModel):
            return probability_of_subject(checks.check_key(key), model, event, where)
        return _probability(checks.check_key(key), questions_of(model), event, where)


def _probability(key: Array, fitted: Questions, event: Where, where: Where) -> float:
    asked = fitted.subject_of(event, where)
    wanted = {} if callable(event) else read_condition(asked, "event", event)[0]
    if not (callable(event) or callable(where)):
        return drawing.probability_of(key, asked, wanted, drawing.read_where(asked, where))
    drawn = _draw(key, fitted, _TRIAL_ROWS, where)
    frame = _as_frame(key, fitted, drawn)
    if callable(event):
        return float(_groups_meeting(event, frame, drawn).mean())
    holds = [choices.holds(_as_choices(asked, j, Frame(frame))) for j, choices in wanted.items()]
    return float(_by_group(drawn, np.all([np.ones(len(frame), bool), *holds], 0)).mean())


def _draw(
    key: Array, model: Questions, n: int, where: Where, uniques: Sequence[Unique] = ()
) -> Drawn:
    n = checks.static_int("n", n, 0)
    if callable(where) or (uniques and n):
        model.subject_of(where)
        return _draw_and_keep(key, model, n, where, Taken(uniques))
    return model.draw(key, n, where)


def _as_frame(
    key: Array, model: Questions, drawn: Drawn, done: int = 0, plain: bool = False
) -> Any:
    """Its keys go on from those of the `done` rows that the same random key has drawn."""

    def made_up(column: Key) -> np.ndarray:
        copy = int.from_bytes(digits.host_rng(key).spawn(2)[1].bytes(8))
        if model.is_shared(column):
            return column.make_up(len(drawn.lengths), copy, done).repeat(drawn.sizes)
        values = column.make_up(int(drawn.sizes.sum()), copy, done)
        values[(drawn.lengths == 0).repeat(drawn.sizes)] = None
        return values

    return (model.schema.plain_frame if plain else model.schema.frame)(drawn.columns, made_up)


def _by_group(drawn: Drawn, mask: np.ndarray) -> np.ndarray:
    """Whether all of a group's rows are marked."""
    return np.logical_and.reduceat(mask, np.cumsum(drawn.sizes) - drawn.sizes)


def _draw_and_keep(key: Array, model: Questions, n: int, where: Where, taken: Taken) -> Drawn:
    """Those that meet any function, and repeat no unique combination."""
    parts, found, met, tried, share = [], 0, 0, 0, 1.0
    while found < n or not parts:
        if tried >= _TRIAL_ROWS and met < _LEAST_SHARE * tried:
            problem = f"only {met} of {tried:,} rows met where, which is too few"
            advice = "say what you can of it as a dict, which may be as rare as you like"
            raise ValueError(f"{problem}; {advice}")
        if taken.uniques and met + (n - found) / share * met / (tried + 1) > _most_draws(n):
            rule = " and ".join(map(repr, unique_rules(taken.uniques, model.schema.codecs)))
            problem = f"the model has only about {found:,} rows that keep the rule {rule}"
            raise ValueError(f"{problem}; ask for fewer, or fit with rules= that leave it out")
        size = int(np.clip(1.1 * (n - found) / share, 2048, _TRIAL_ROWS))
        size = n if not parts and not callable(where) else size
        part_key = jax.random.fold_in(key, len(parts))
        drawn = model.draw(part_key, size, None if callable(where) else where)
        is_kept = np.ones(size, bool)
        if callable(where):
            is_kept = _groups_meeting(where, _as_frame(key, model, drawn), drawn)
        met += is_kept.sum()
        is_kept = taken.claim(drawn.columns, drawn.lengths, is_kept)
        share = (is_kept.sum() + 1) / (size + 1)
        is_kept &= np.cumsum(is_kept) <= n - found
        rows = is_kept.repeat(drawn.sizes)
        parts.append([drawn.lengths[is_kept], *(column[rows] for column in drawn.columns)])
        found, tried = found + is_kept.sum(), tried + size
    lengths, *columns = map(np.concatenate, zip(*parts, strict=True))
    return Drawn(columns, lengths)


def _most_draws(n: int) -> int:
    """Enough to find every one of n equally likely combinations."""
    return max(2 * _TRIAL_ROWS, 30 * n)


def _groups_meeting(f: Callable[[Any], Any], frame: Any, drawn: Drawn) -> np.ndarray:
    """Whether f marks all of each group's rows."""
    return _by_group(drawn, as_mask(f(frame), drawn.sizes.sum()))


def _as_choices(model: TableModel, j: int, frame: Frame) -> np.ndarray:
    codec = model.schema.codecs[j]
    cells = frame.cells(codec.name)
    if isinstance(codec, Category):
        return np.where(cells.is_gap, np.nan, codec.places(cells))
    return codec.encode(cells)
