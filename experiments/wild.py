"""The defaults on fifty real tables that nobody chose: copies, false alarms, rules and fills.

Half of a table is fitted, with nothing declared. The other half is sound, so it should break no
rule and raise few alarms. Results are kept under .cache/wild/ until the source changes.
"""

import dataclasses
import hashlib
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from experiments import yardsticks
from experiments.baselines.mixed import cart_samples
from experiments.harness import cached, data_file, options, print_table
from experiments.verdicts import read_halves
from jaxrfde import tables
from jaxrfde._rules.protocol import Formula
from jaxrfde._rules.table import view_of
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._rules import describe_rules

KEY = jax.random.key(0)
ROOT = Path(__file__).parents[1]
BEHIND, ALARMS = 0.05, 0.03  # the lag in detection, and the share of false alarms, that count
_RARE_ROWS, _MOST_RARE = 5, 0.02  # a label with fewer rows is rare; a judged column's share of them
_FILLED_ROWS = 300
_SMALLEST = "mediation.boundsdata"
_FIGURES = {
    "detection": ("Detection", ".3f"),
    "cart": ("CART's", ".3f"),
    "nearness": ("Nearness", ".3f"),
    "alarms": ("False alarms", ".1%"),
    "broken": ("Break a rule", ".1%"),
    "fill": ("Fill error", ".2f"),
}


def digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


def source_digest(*patterns: str) -> str:
    paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return digest(path.read_bytes() for path in paths)


def judged_columns(train: pd.DataFrame, dropped: Iterable[str]) -> list[str]:
    """A copy may not name rare labels, so a column that has many can't be judged."""
    is_open = lambda cells: (cells.map(cells.value_counts()) < _RARE_ROWS).mean() > _MOST_RARE
    kept = train.drop(columns=list(dropped)).dropna(axis=1, how="all")
    return [
        name for name, cells in kept.items() if cells.dtype.kind in "iufM" or not is_open(cells)
    ]


def with_one_rare_label(*frames: pd.DataFrame) -> list[pd.DataFrame]:
    """For all that are rare in the first frame, or new."""
    found = [frame.copy() for frame in frames]
    for name, cells in frames[0].items():
        if cells.dtype.kind not in "iufMb":
            common = cells[cells.map(cells.value_counts()) >= _RARE_ROWS].unique()
            for frame in found:
                is_rare = frame[name].notna() & ~frame[name].isin(common)
                frame[name] = frame[name].astype(object).mask(is_rare, "(rare)")
    return found


def share_beyond(is_broken: np.ndarray, expected: np.ndarray) -> float:
    """Of rows that break a rule, less each rule's expected rows. `is_broken` is `(rules, n)`."""
    excess = (1 - expected / is_broken.sum(1).clip(1)).clip(0)
    return float((is_broken * excess[:, None]).max(0, initial=0).mean())


def share_breaking(model: Any, test: pd.DataFrame) -> float:
    """Not by `outliers`, which passes over the rules that training rows often broke."""
    view, listed = view_of(model.schema.encode(Frame(test)).T), tables.rules(model)
    is_broken, expected = [], []
    for rule, words in zip(model.chains.rules.all, describe_rules(model), strict=True):
        if words in listed:
            strict = dataclasses.replace(rule, slips=()) if isinstance(rule, Formula) else rule
            is_broken.append(strict.is_broken(view))
            expected.append(rule.applies(view).sum() * rule.share_broken)
    return share_beyond(np.reshape(is_broken, (len(expected), len(test))), np.array(expected))


def fill_error(model: Any, test: pd.DataFrame, judged: list[str]) -> float:
    rows = test[:_FILLED_ROWS]
    blanked, is_hidden = yardsticks.hide_cells(rows[judged])
    filled = tables.impute(KEY, model, rows.assign(**blanked))
    (truth, guess), is_label = yardsticks.to_arrays(rows[judged], filled[judged])
    has_both = is_hidden.any(0) & blanked.notna().any().to_numpy()
    return yardsticks.fill_error(*(a[..., has_both] for a in (truth, guess, is_hidden, is_label)))


def ours(train: pd.DataFrame, test: pd.DataFrame, effort: float) -> dict[str, Any]:
    model = tables.fit(KEY, train, effort=effort)
    kinds, copy = tables.kinds(model), tables.sample(KEY, model, len(train))
    dropped = [name for name in train if kinds.get(name) in (None, "key", "ignore")]
    judged = judged_columns(train, dropped)
    frames = with_one_rare_label(train[judged], test[judged], copy[judged])
    (real, unseen, drawn), is_label = yardsticks.to_arrays(*frames)
    return {
        "detection": yardsticks.detection_auc(unseen, drawn, is_label),
        "nearness": yardsticks.share_nearer(real, unseen, drawn, is_label),
        "alarms": (tables.outliers(KEY, test, model=model).p_value < 0.01).mean(),
        "broken": share_breaking(model, test),
        "fill": fill_error(model, test, judged),
        "dropped": np.array(dropped, str),
        "rules": np.array(tables.rules(model), str),
    }


def cart(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    (real, unseen), is_label = yardsticks.to_arrays(*with_one_rare_label(train, test))
    return {"cart": yardsticks.detection_auc(unseen, cart_samples(real, is_label), is_label)}


def audits(paths: Iterable[Path], quick: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """An error is a result too, but is not kept."""
    judges = "experiments/yardsticks.py", "experiments/wild.py"
    our_source = source_digest(*judges, "jaxrfde/**/*.py")
    cart_source = source_digest(*judges, "experiments/baselines/mixed.py")
    for path in paths:
        name, halves = path.name.removesuffix(".csv.gz"), read_halves(path)
        try:
            measure = lambda halves=halves: ours(*halves, 0.05 if quick else 1)
            found = cached(f"wild/{our_source}/{name}", measure, quick)
        except Exception as error:
            yield name, {"error": f"{type(error).__name__}: {error}"}
            continue
        # CART copies the columns on which ours is judged.
        judged = judged_columns(halves[0], found["dropped"])
        version = digest(part.encode() for part in (cart_source, *judged))
        measure = lambda halves=halves, judged=judged: cart(*(half[judged] for half in halves))
        found |= cached(f"wild/cart/{name}_{version}", measure, quick)
        yield name, {field: value.tolist() for field, value in found.items()}


def line(name: str, found: dict[str, Any]) -> list[str]:
    if "error" in found:
        return [name, *[""] * (len(_FIGURES) + 1), " ".join(found["error"].split())]
    figures = (format(found[field], style) for field, (_, style) in _FIGURES.items())
    return [name, *figures, ", ".join(found["dropped"]), "; ".join(found["rules"])]


def totals(results: dict[str, dict[str, Any]]) -> Iterator[tuple[str, str]]:
    count = lambda names: f"{len(names)}" + f": {', '.join(names)}" * bool(len(names))
    yield "Errors", count([name for name, found in results.items() if "error" in found])
    table = pd.DataFrame.from_dict(results, "index").reindex(columns=list(_FIGURES))
    if (table := table.dropna(subset="detection")).empty:
        return
    lag, mean = table.detection - table.cart, table.mean()
    yield f"Tables detected {BEHIND} more than CART's", count(table.index[lag > BEHIND])
    means = f"{mean.detection:.3f}; {mean.cart:.3f}; {mean.nearness:.3f}"
    yield "Mean detection; CART's; nearness", means
    broken = f"{table.broken.max():.1%}" + f": {table.broken.idxmax()}" * bool(table.broken.any())
    yield "Sound rows that break a rule, beyond its share, in the worst table", broken
    yield (
        f"Tables with over {ALARMS:.0%} of false alarms",
        count(table.index[table.alarms > ALARMS]),
    )
    for title, name in (("Worst table", table.detection.idxmax()), ("Most behind", lag.idxmax())):
        yield title, f"{name}: {table.detection[name]:.3f}, and CART's {table.cart[name]:.3f}"


def main() -> None:
    settings = options(__doc__, has_names=True)
    warnings.simplefilter("ignore")
    find = lambda name: data_file(settings.data, f"wild/{name}.csv.gz")
    names = settings.names or [_SMALLEST] * settings.quick
    paths = [*map(find, names)] or sorted(find(_SMALLEST).parent.glob("*.csv.gz"))
    results = {}

    def lines() -> Iterator[list[str]]:
        for name, found in audits(paths, settings.quick):
            results[name] = found
            yield line(name, found)

    print_table(["Table", *(title for title, _ in _FIGURES.values()), "Dropped", "Rules"], lines())
    print_table([f"Of {len(results)} tables", "Result"], totals(results))


if __name__ == "__main__":
    main()
