"""A private fit: asks the curator, makes up rows that agree with the answers, and fits those."""

import collections
import dataclasses
import numbers
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxrfde._core.progress import Progress
from jaxrfde._data.gate import MIN_COUNT, Gate
from jaxrfde.tables._bounds import Bounds, read_bounds
from jaxrfde.tables._columns import lazy, vocabulary
from jaxrfde.tables._columns.frames import Frame, unwrapped
from jaxrfde.tables._columns.holders import Holders
from jaxrfde.tables._columns.inference import Columns, Request
from jaxrfde.tables._columns.labels import NOTABLE_SHARE, Category
from jaxrfde.tables._columns.schema import AnyCodec, Schema
from jaxrfde.tables._columns.settings import Settings
from jaxrfde.tables._encoding import encode_columns, targets_first
from jaxrfde.tables._model import TableModel
from jaxrfde.tables._privacy import ROW, Privacy
from jaxrfde.tables._private import declared, imposing
from jaxrfde.tables._private.curator import DATE, Curator
from jaxrfde.tables._private.domain import THRESHOLDS, Domain, limit_histories, measure_domain
from jaxrfde.tables._private.marginals import make_up_rows
from jaxrfde.tables._private.noise import Noise
from jaxrfde.tables._questions.digits import host_rng
from jaxrfde.tables._searching import builder_of
from jaxrfde.tables._training import Options, fit_encoded
from jaxrfde.tables._uniques import declared_uniques, without_uniques

DELTA, MOST_COLUMNS = 1e-6, 100
_MADE_UP = 2**13, 2**17  # rows, at an effort of 1
_LEAST_SOUND = 0.05  # of those, that keep the rules
_TICKS, _MEASURING = 1000, 0.3  # of the progress; and its share
_REFUSED = {
    "weights": "one heavy row could outweigh the noise; repeat the rows instead",
    "validation": "those rows would not be protected; leave it out",
    "start": "an earlier model has read rows of its own; leave it out",
    "group": "histories are not modelled; to protect each one whole, make its kind 'key'",
    "order": "sequences are not modelled; leave it out",
}


class Budget(NamedTuple):
    epsilon: float
    delta: float


def check_budget(epsilon: Any, delta: Any) -> Budget:
    limits = {
        "epsilon": (epsilon, 0.01, 100),
        "delta": (DELTA if delta is None else delta, 1e-12, 0.01),
    }
    for name, (value, least, most) in limits.items():
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a Python number; got {value!r}")
        if not least <= float(value) <= most:
            raise ValueError(f"{name} must be between {least:g} and {most:g}; got {value}")
    return Budget(*(float(value) for value, *_ in limits.values()))


def one_table(frame: Any) -> Frame:
    if isinstance(frame, Mapping):
        raise ValueError("epsilon is not offered for linked tables; join them, and name the key")
    if lazy.is_lazy(unwrapped(frame)):
        raise ValueError("epsilon is not offered for a lazy frame; collect it first")
    return Frame(frame)


def refuse(arguments: Mapping[str, Any], rules: Any) -> None:
    for name in (name for name, value in arguments.items() if value is not None):
        raise ValueError(f"{name} is not offered with epsilon, since {_REFUSED[name]}")
    if isinstance(rules, bool | np.bool_) and rules:
        problem = "rules=True is not offered with epsilon, since a search would read the rows"
        raise ValueError(f"{problem}; list the rules to keep")


def fit_privately(
    key: Array,
    table: Frame,
    request: Request,
    bounds: Any,
    target: Any,
    budget: Budget,
    options: Options,
) -> TableModel:
    """Whatever can be refused is, before any of the budget is spent."""
    columns, texts = declared.declare(table, request.kinds), request.rules or []
    names = [codec.name for codec in columns.codecs]
    if len(names) > MOST_COLUMNS:
        problem = f"with epsilon a table may have {MOST_COLUMNS} columns, and this has {len(names)}"
        raise ValueError(f"{problem}; make the kind of some 'ignore'")
    targets_first(names, target)
    for name in (name for name in columns.undecided if name in bounds):
        raise ValueError(f"column {name!r} has bounds, so its kind must be a number or a time")
    ends = read_bounds(Schema(table.library, columns.codecs, [], [], columns.keys), bounds)
    pairs = imposing.lookups_in(texts, columns.codecs)
    _warn_of_keys(columns, request)

    noise = Noise(*budget, THRESHOLDS * len(names) + len(pairs))
    curator, (key, rows_key) = Curator(table, noise), jax.random.split(key)
    for holder in columns.keys:
        limit_histories(curator, noise, holder.name)
    domain = measure_domain(curator, noise, columns, ends, request.min_count)
    lookups = imposing.measure_lookups(curator, noise, domain.codecs, pairs, request.min_count)
    # Enough that their own chance adds little to the noise.
    size = int(np.clip(2 * domain.rows, *_MADE_UP) * options.aim.effort**0.5)
    x = make_up_rows(
        curator, noise, domain, size, host_rng(rows_key), _part_of(options.progress, 0, _MEASURING)
    )

    codecs = _finished_codecs(table, domain, x, budget)
    x -= [codec.origin for codec in codecs]
    imposing.look_up(x, codecs, lookups)
    x = _keeping_rules(codecs, x, texts, ends)
    found = Columns(codecs, x, [None] * len(codecs), columns.keys, _strangers(x), [])
    plain = request._replace(rules=without_uniques(texts))
    encoded = encode_columns(found, table.library, plain, target, np.zeros((len(x), 0), np.uint32))
    ordered = encoded.schema.codecs
    uniques = declared_uniques(texts, ordered, encoded.x[:1], range(encoded.targets))
    holders = [str(holder.name) for holder in columns.keys]
    privacy = _privacy(budget, holders, domain.rows, noise)._asdict()
    kinds = {str(name): kind for name, kind in request.kinds.items()}
    settings = Settings(request.min_count, kinds, ends, None, holders, texts, privacy)
    schema = dataclasses.replace(encoded.schema, settings=settings, uniques=uniques)
    progress = options.progress and _part_of(options.progress, _MEASURING, 1)
    options = options._replace(progress=progress, bounds=ends)
    return fit_encoded(key, encoded._replace(schema=schema), options)


def _part_of(progress: Progress | None, start: float, end: float) -> Progress:
    def report(done: int, total: int) -> None:
        if progress is not None:
            progress(round(_TICKS * (start + (end - start) * done / total)), _TICKS)

    return report


def _warn_of_keys(columns: declared.Declared, request: Request) -> None:
    """By their names alone, which are public."""
    for name in (codec.name for codec in columns.codecs if not columns.keys):
        is_asked = request.kinds.get(name, declared.AUTO) != declared.AUTO
        if not is_asked and vocabulary.names_an_owner(vocabulary.words_in(name)):
            problem = f"column {name!r} is modelled, and epsilon protects each row by itself"
            advice = f"To protect all the rows that share it, pass kinds={{{name!r}: 'key'}}"
            warnings.warn(f"{problem}. {advice}", stacklevel=5)


def _finished_codecs(table: Frame, domain: Domain, x: np.ndarray, budget: Budget) -> list[AnyCodec]:
    """With their labels and their origin. A warning names what the noise has hidden."""
    codecs, origin, hidden = [], None, []
    is_date = lambda codec: declared.reading_of(codec) == DATE
    for codec, pieces, cells in zip(domain.codecs, domain.pieces, x.T, strict=True):
        is_empty = bool(np.isnan(cells).all())
        if isinstance(codec, Category):
            others, known = pieces.counts[-2], pieces.counts[:-1]
            # Each of them has fewer rows than the rarest that passed.
            unnamed = int(np.ceil(2 * others / known[:-1].min(initial=others + 1).clip(1)))
            unnamed = unnamed if len(pieces.cuts) or not others else round(others)
            share = others / max(known.sum(), 1)
            codec = declared.with_labels(codec, table, list(pieces.cuts), unnamed, share)
            hidden += [f"{share:.0%} of {codec.name!r}"] * bool(share > NOTABLE_SHARE)
        elif is_date(codec) and not is_empty:
            origin = int(np.nanmedian(cells)) if origin is None else origin
        hidden += [f"all of {codec.name!r}"] * is_empty
        codecs.append(dataclasses.replace(codec, is_empty=is_empty))
    advice = "More rows, fewer columns, bounds or a larger epsilon would show more"
    if not any(each.counts[:-2].any() for each in domain.pieces):
        raise ValueError(f"at epsilon {budget.epsilon:g}, the noise hides every value. {advice}")
    if hidden:
        shown = "so samples show gaps or made-up labels there"
        problem = f"too few rows share a value in {', '.join(hidden)} to stand out from the noise"
        warnings.warn(f"{problem}, {shown}. {advice}", stacklevel=5)
    return [dataclasses.replace(c, origin=origin or 0) if is_date(c) else c for c in codecs]


def _keeping_rules(
    codecs: list[AnyCodec], x: np.ndarray, texts: list[str], bounds: Bounds
) -> np.ndarray:
    """Those rows that do, within their bounds."""
    kept = imposing.impose(builder_of(codecs, x, _strangers(x), len(codecs)), texts) if texts else x
    for j, codec in enumerate(codecs):
        lo, hi = np.array(bounds.get(str(codec.name), [-np.inf, np.inf])) - codec.origin
        slack = codec.step / 1000  # by which a multiple of the step may miss a bound
        kept = kept[~((kept[:, j] < lo - slack) | (kept[:, j] > hi + slack))]
        kept[:, j] = kept[:, j].clip(lo, hi)
    if len(kept) < _LEAST_SOUND * len(x):
        raise ValueError(f"hardly any row can keep the rules {texts}; leave out any that is untrue")
    return kept


def _strangers(x: np.ndarray) -> Holders:
    return Holders(Gate.of(np.arange(len(x))[None], MIN_COUNT, np.ones(len(x))), {})


def _privacy(budget: Budget, keys: list[str], rows: float, noise: Noise) -> Privacy:
    spent = collections.defaultdict(float)
    for charge in noise.charges:
        spent[charge.purpose] += charge.rho / noise.rho
    holder = f"all the rows of one {keys[0]!r}" if keys else ROW
    shares = {purpose: round(share, 3) for purpose, share in spent.items()}
    return Privacy(*budget, holder, round(rows), shares)
