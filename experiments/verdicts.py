"""Whether `compare` clears honest copies of fifty tables, and flags those with a few real rows.

Copies are kept under .cache/verdicts/; delete that to fit again. Several runs at once share the
fits, and each then prints the whole result.
"""

import fcntl
import pickle
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from experiments.harness import CACHE, data_file, options, print_table
from experiments.yardsticks import split
from jaxrfde import tables
from jaxrfde.tables._reports.report import Report

KEY = jax.random.key(0)
REAL_SHARE = 0.03  # of a leaky copy's rows
MOSTLY = 0.9  # of the training rows, that must be unique in the compared columns
_DATE = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\dZ?)?"


class Outcome(NamedTuple):
    is_unique: bool
    honest: Report
    leaky: Report


def read_halves(path: Path) -> list[pd.DataFrame]:
    frame = pd.read_csv(path)
    for name, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        known = column.dropna().astype(str)
        if len(known) and known.str.fullmatch(_DATE).all():
            frame[name] = pd.to_datetime(column, format="ISO8601", utc=True).dt.tz_localize(None)
    return split(frame)


def honest_copy(path: Path, effort: float = 1) -> pd.DataFrame | str:
    """Or the error that there was."""
    train, _ = read_halves(path)
    try:
        return tables.sample(KEY, tables.fit(KEY, train, effort=effort), len(train))
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def cached_copy(path: Path, *, waits: bool) -> pd.DataFrame | str | None:
    """None if another run is making it, and this one does not wait."""
    saved = CACHE / "verdicts" / path.name.replace(".csv.gz", ".pkl")
    saved.parent.mkdir(parents=True, exist_ok=True)
    with saved.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        except BlockingIOError:
            return None
        if not saved.exists():
            print(f"Fitting {path.name}", file=sys.stderr)
            (partial := saved.with_suffix(".partial")).write_bytes(pickle.dumps(honest_copy(path)))
            partial.replace(saved)
    return pickle.loads(saved.read_bytes())


def judge(path: Path, copy: pd.DataFrame) -> Outcome:
    """The real rows get made-up keys, which would otherwise give them away at once."""
    train, holdout = read_halves(path)
    honest = tables.compare(KEY, train, copy, holdout=holdout)
    compared = train.drop(columns=honest.skipped)
    real = compared.sample(round(REAL_SHARE * len(copy)), random_state=0)
    leaky = pd.concat([real, copy.loc[len(real) :, compared.columns]], ignore_index=True)
    leaky = leaky.join(copy.drop(columns=list(compared)))
    is_unique = (~compared.duplicated(keep=False)).mean() >= MOSTLY
    return Outcome(is_unique, honest, tables.compare(KEY, train, leaky, holdout=holdout))


def shares(outcomes: list[Outcome | None]) -> list[str]:
    """A table whose fit raised has no copy, and so is not cleared."""
    judged = [each for each in outcomes if each]
    cleared = [bool(each) and each.honest.gives_away is False for each in outcomes]
    flagged = [
        [each.leaky.gives_away is True for each in judged if each.is_unique == is_unique]
        for is_unique in (True, False)
    ]
    return [f"{np.sum(each, dtype=int)} of {len(each)}" for each in (cleared, *flagged)]


def main() -> None:
    settings = options(__doc__)
    warnings.simplefilter("ignore")
    first = data_file(settings.data, "wild/AER.CPS1988.csv.gz")
    paths = [first] if settings.quick else sorted(first.parent.glob("*.csv.gz"))
    for path in [] if settings.quick else paths:
        cached_copy(path, waits=False)
    outcomes = []
    for path in paths:
        copy = honest_copy(path, 0.05) if settings.quick else cached_copy(path, waits=True)
        outcome = judge(path, copy) if isinstance(copy, pd.DataFrame) else None
        outcomes.append(outcome)
        if outcome is None:
            print(f"{path.name} has no copy. {copy}")
        if outcome and outcome.honest.gives_away is not False:
            print(f"{path.name}, honest, is not cleared. {outcome.honest.verdict}")
        if outcome and outcome.is_unique and not outcome.leaky.gives_away:
            print(f"{path.name}, with real rows, is not flagged. {outcome.leaky.verdict}")
    parts = {"First, third, …": outcomes[::2], "Second, fourth, …": outcomes[1::2], "All": outcomes}
    print()
    print_table(
        ["Tables", "Honest copies cleared", "Flagged, of mostly unique rows", "Flagged, of others"],
        ([name, *shares(part)] for name, part in parts.items()),
    )


if __name__ == "__main__":
    main()
