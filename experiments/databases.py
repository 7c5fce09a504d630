"""Copies of four databases beside three peers; the links that are found; and what it all costs.

HMA runs only if JAXRFDE_PEERS_PYTHON is set.
"""

import contextlib
import functools
import sqlite3
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from jax.experimental.compilation_cache import compilation_cache

import jaxrfde as rf
from experiments.baselines import apart
from experiments.baselines import linked as peers
from experiments.harness import CACHE, cached, machine, options, print_table, timed
from experiments.linked import Frames, Schema, halves, judge, load
from jaxrfde import tables
from jaxrfde.cli._sqlite import write_sqlite
from jaxrfde.tables._database.links import as_frames
from jaxrfde.tables._database.structure import find_structure

KEY = jax.random.key(0)
NAMES = "baseball", "forum", "university", "hospital"
_LEAST_JUDGED, _COPIES, _MANY_ROWS = 200, 3, 1_000_000  # subjects; copies that are judged
_SAMPLING = """if True:
    import sys, time, jax, jaxrfde as rf
    from jaxrfde import tables
    model, n = rf.load(sys.argv[1]), int(sys.argv[2])
    tables.sample(jax.random.key(0), model, n // 10)
    for size in (n // 10, n):
        start = time.perf_counter()
        rows = sum(map(len, tables.sample(jax.random.key(1), model, size).values()))
        print(time.perf_counter() - start)
    print(rows, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def orphans(frames: Frames, schema: Schema) -> int:
    """By SQLite's own check, with the keys declared."""
    with tempfile.TemporaryDirectory() as folder:
        write_sqlite(path := Path(folder, "copy.sqlite"), frames, [], schema.parsed)
        with contextlib.closing(sqlite3.connect(path)) as database:
            return len(database.execute("PRAGMA foreign_key_check").fetchall())


def ours(train: Frames, test: Frames, schema: Schema, effort: float, saved: Path) -> dict:
    model = tables.fit(KEY, train, **schema._asdict(), effort=effort)
    rf.save(saved, model)
    n = len(train[schema.subject])
    copies = [tables.sample(key, model, n) for key in jax.random.split(KEY, _COPIES)]
    judged = [judge(schema, train, test, copy) for copy in copies if n >= _LEAST_JUDGED]
    means = pd.DataFrame(judged, columns=["detection", "nearer"], dtype=float).mean().to_dict()
    return means | {"orphans": sum(orphans(copy, schema) for copy in copies)}


def fit_times(train: Frames, schema: Schema, effort: float) -> dict:
    """Of first calls, with no program kept in memory or on disk."""

    def seconds(job: Callable[[], object]) -> float:
        jax.clear_caches()
        return timed(job)[1]

    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()  # JAX reads that setting only once
    fit = functools.partial(tables.fit, KEY, effort=effort)
    alone = lambda: [fit(frame) for name, frame in train.items() if name not in schema.keep]
    return {"linked": seconds(lambda: fit(train, **schema._asdict())), "alone": seconds(alone)}


def sampling(saved: Path, n: int) -> dict:
    """Of a tenth of n subjects and of n, in a process of its own. Its memory is as Linux counts."""
    command = [sys.executable, "-c", _SAMPLING, saved, str(n)]
    few, many, rows, peak = map(float, subprocess.check_output(command).split())
    return {"few": few, "many": many, "rows": rows, "gigabytes": peak / 1e6}


def of_peer(peer: Callable, train: Frames, test: Frames, schema: Schema) -> dict:
    copy = peer(train, schema)
    return judge(schema, train, test, copy) if copy else {"detection": np.nan, "nearer": np.nan}


def links_found(frames: Frames, schema: Schema) -> list[int]:
    """How many are true, how many were found, and how many of those are false."""
    pairs = lambda link: (
        link.child,
        link.parent,
        frozenset(zip(link.columns, link.key, strict=True)),
    )
    found = set(map(pairs, find_structure(as_frames(frames), None, None, (), []).links))
    true = set(map(pairs, schema.parsed))
    return [len(true), len(found & true), len(found - true)]


def main() -> None:
    settings = options(__doc__, has_names=True)
    print(machine())
    warnings.simplefilter("ignore")
    names, effort = (
        settings.names or (NAMES[1:2] if settings.quick else NAMES),
        0.01 if settings.quick else 1,
    )
    (folder := CACHE / "databases").mkdir(parents=True, exist_ok=True)
    rivals = [peers.shuffled, peers.cart_with_parents, *[peers.hma] * bool(apart.PYTHON)]
    copies, checks, halved = [], [], {}
    for name in names:
        frames, schema = load(settings.data, name)
        train, test = halves(frames, schema)
        keep = lambda who, job, *given, name=name: cached(
            f"databases/{name}_{who}", lambda: job(*given), settings.quick
        )
        saved = folder / f"{name}{'_quick' * settings.quick}.model"
        own = keep("ours", ours, train, test, schema, effort, saved)
        halved[name] = train, schema, saved, keep
        checks.append([name, *links_found(frames, schema), orphans(frames, schema), own["orphans"]])
        if len(train[schema.subject]) >= _LEAST_JUDGED:
            found = [own, *(keep(p.__name__, of_peer, p, train, test, schema) for p in rivals)]
            copies.append([name, *(f"{e[f]:.3f}" for f in ("detection", "nearer") for e in found)])
    titles = ["Shuffled", "CART", "HMA"][: len(rivals)]
    print_table(["Database", "Detection", *titles, "Nearer", *titles], copies)
    print_table(["Database", "Links", "Found", "False", "Real orphans", "The copies'"], checks)

    def costs(name: str) -> list[str]:
        train, schema, saved, keep = halved[name]
        fits = keep("fits", fit_times, train, schema, effort)
        rows = sum(len(frame) for table, frame in train.items() if table not in schema.keep)
        n = round(_MANY_ROWS * len(train[schema.subject]) / rows)
        drawn = keep("sampling", sampling, saved, n)
        times = fits["linked"], fits["alone"], drawn["few"], drawn["many"]
        return [
            name,
            *(f"{t:.0f} s" for t in times),
            f"{drawn['rows']:,.0f}",
            f"{drawn['gigabytes']:.2f}",
        ]

    header = ["Database", "Fit", "Each alone", "Sampling a tenth", "All", "Rows", "Peak GB"]
    print_table(header, map(costs, [] if settings.quick else names))


if __name__ == "__main__":
    main()
