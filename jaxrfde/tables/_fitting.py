"""`tables.fit`: checks its arguments, encodes the frame, and trains."""

import contextlib
import sys
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array
from tqdm import tqdm

from jaxrfde._chains.model import Ensemble
from jaxrfde._chains.plan import Aim, check_effort
from jaxrfde._chains.progress import check_progress
from jaxrfde._conditional.survey import MIN_COUNT
from jaxrfde._core import checks
from jaxrfde._core.names import check_same_index
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._data.training import check_weights
from jaxrfde.tables._columns import lazy
from jaxrfde.tables._columns.frames import Frame, check_width, unwrapped
from jaxrfde.tables._columns.inference import IGNORE
from jaxrfde.tables._encoding import by_name, encode_frame
from jaxrfde.tables._groups.encoding import encode_groups
from jaxrfde.tables._groups.training import fit_groups
from jaxrfde.tables._questions.digits import host_rng
from jaxrfde.tables._starting import Roles, check_same_columns, open_start, roles_of
from jaxrfde.tables._training import Progress, fit_encoded


@with_standard_promotion
def fit(
    key: Array,
    frame: Any,
    *,
    target: Hashable | Sequence[Hashable] | None = None,
    kinds: Mapping[Any, str] | None = None,
    bounds: Mapping[Any, tuple[Any, Any]] | None = None,
    weights: Any = None,
    validation: Any = None,
    effort: float = 1.0,
    progress: Progress | bool | None = None,
    min_count: int = MIN_COUNT,
    group: Hashable | None = None,
    order: Hashable | None = None,
    start: Ensemble | None = None,
) -> Ensemble:
    """A density over a table's rows, with nothing to declare.

    Args:
        key: A random key.
        frame: A pandas, Polars or Arrow table. A pandas index is not modelled. A Polars lazy frame
            or an Arrow dataset is read in batches, and of a large one, a random sample is kept.
        target: The column or columns to model, given all the others. By default, all are modelled.
        kinds: Overrides what is inferred, by name: "number", "integer", "category", "time",
            "key" or "ignore". A warning names each column that is taken for a key.
        bounds: `(lo, hi)` by name, for numbers and times; `None` leaves a side open.
        weights: A frequency for each row, or the name of the column that holds them.
        validation: A frame of rows on which to stop. Without it, some rows are held out.
        effort: Scales the time spent, from 0.01 to 100.
        progress: Called as `progress(done, total)`; or whether to show a bar. By default one shows
            on a terminal and in a notebook.
        min_count: How many holders a label or an exact value needs before the model may keep it.
            Rows that share a key are one holder. 1 keeps every label.
        group: The key that rows share, if they belong together, as a patient's visits do. A group
            has at most 10,000 rows.
        order: The number or time that sorts a group's rows. By default, the frame's order does.
        start: An earlier model of the same columns, to go on from. It gives the defaults of
            `target`, `kinds`, `group` and `order`. The frame must hold all the rows that the new
            model is to describe; put any earlier ones first, in their earlier order.
    """
    key, effort = checks.check_key(key), check_effort(effort)
    frame, validation = unwrapped(frame), unwrapped(validation)
    if lazy.is_lazy(frame):
        frame, weights = _collect(key, frame, weights, group, effort, "frame")
    if lazy.is_lazy(validation):
        validation = _collect(key, validation, None, group, 1, "validation")[0]
    table = Frame(frame)
    check_progress(None if isinstance(progress, bool) else progress)
    kinds, bounds = by_name("kinds", kinds, table), by_name("bounds", bounds, table)
    if isinstance(weights, str):
        kinds |= by_name("weights", {weights: IGNORE}, table)
        cells = table.cells(weights)
        weights = np.where(cells.is_gap, np.nan, cells.values)
    check_same_index("frame", frame, "weights", weights)
    weights = check_weights(weights, len(table))
    min_count = checks.static_int("min_count", min_count, 1)
    earlier: Any = None if start is None else open_start(start)
    if earlier is not None:
        kinds, target, group, order = roles_of(earlier, table, Roles(kinds, target, group, order))
    if group is not None or order is not None:
        if target is not None:
            raise ValueError(
                "a model of groups has no target; fit it whole, and predict any column"
            )
        groups = encode_groups(table, kinds, group, order, list(bounds), weights, min_count)
        with reporting(progress) as report:
            return fit_groups(key, groups, bounds, weights, validation, effort, report, earlier)
    encoded = encode_frame(table, kinds, target, list(bounds), weights, min_count)
    if earlier is not None:
        check_same_columns(earlier, encoded.schema, encoded.targets)
    held = None if validation is None else encoded.schema.encode(Frame(validation, "validation"))
    with reporting(progress) as report:
        return fit_encoded(
            key, encoded, bounds, weights, held, Aim(True, False, effort), report, earlier
        )


def _collect(
    key: Array, frame: Any, weights: Any, group: Hashable, effort: float, name: str
) -> tuple[Any, Any]:
    is_array = weights is not None and not isinstance(weights, str)
    if is_array and lazy.is_query(frame):
        raise ValueError(
            "a lazy frame's rows have no fixed order, so weights must name one of its columns"
        )
    rows, names = lazy.shape_of(frame)
    check_width(name, len(names))
    if not rows:
        raise ValueError(f"{name} has no rows")
    weights = check_weights(weights, rows) if is_array else weights
    share, seed = lazy.share_to_keep(rows, len(names), effort), int(host_rng(key).integers(2**31))
    some, places = lazy.keep_some(
        lambda: lazy.batches_of(frame), share, seed, group if group in names else None
    )
    if share < 1 and name == "frame":
        message = (
            f"a random {len(places):,} of the {rows:,} rows are fitted; more effort takes more"
        )
        warnings.warn(message, stacklevel=4)
    return some, weights[places] if is_array else weights


@contextlib.contextmanager
def reporting(progress: Progress | bool | None) -> Iterator[Progress | None]:
    if progress is None:
        progress = sys.stderr.isatty() or "ipykernel" in sys.modules
    if not isinstance(progress, bool) or not progress:
        yield progress or None
        return
    with tqdm(desc="Compiling and fitting", unit="column", leave=False) as bar:

        def report(done: int, total: int) -> None:
            bar.total, bar.n = total, done
            bar.refresh()

        yield report
