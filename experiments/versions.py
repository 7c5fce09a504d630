"""Times this checkout in fresh processes, and perhaps an earlier commit in turn."""

import compileall
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments.harness import CACHE, print_table

ROOT = Path(__file__).parents[1]

# Each job's figures, with their titles.
JOBS = {
    "first_jobs": {
        "first": "From process start: fit and sample Seattle's weather, s",
        "all": "With `log_prob`, `predict`, `impute`, one condition and `outliers` too, s",
        "programs": "Programs compiled by then",
    },
    "adult": {
        "fit": "A compiled fit of adult's training half, 10,000 × 15, s",
        "score": "Scoring its rows, s",
        "one": "Scoring one row, ms",
        "sample": "Sampling 100,000, s",
        "fill": "Filling a fifth of its cells, s",
        "memory": "Peak memory by then, GB",
    },
    "groups": {
        "first sample": "Sampling five groups of 100 rows, the first time, s",
        "sample": "And again, s",
        "first forecast": "Forecasting three visits of 132 patients, the first time, s",
        "forecast": "And again, s",
    },
    "first_fits": {
        "first": "From process start: `rf.fit`, score and sample 2,000 × 8 numbers, s",
        "second": "Then the same for 1,300 × 5, s",
        "size": "That model, saved, MB",
    },
    "million": {
        "fit": "A first `tables.fit` of 1,000,000 × 30 numbers, s",
        "memory": "Its peak memory, GB",
        "loss": "Minus its test log-likelihood, nats a row",
        "tenth": "The same, from 100,000 of the rows",
    },
    "large_fit": {
        "fit": "A compiled `rf.fit` of 20,000 × 10 numbers, s",
        "score": "Scoring its rows, s",
        "sample": "Sampling as many, s",
    },
}


def checkout(commit: str) -> Path:
    folder = CACHE / "versions" / commit
    if not (folder / "jaxrfde").exists():
        folder.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit, "jaxrfde"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def run_job(job: str, source: Path = ROOT) -> dict[str, Any]:
    """With bytecode, as an installed package has, and with no compilation cache."""
    compileall.compile_dir(source / "jaxrfde", quiet=1)
    settings = {"PYTHONPATH": str(source), "STARTED_AT": str(time.time())}
    settings["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    command = [sys.executable, "-P", ROOT / "experiments" / "timings.py", job]
    return json.loads(subprocess.check_output(command, env=os.environ | settings))


def compare(jobs: list[str], commit: str | None) -> None:
    def rows() -> Iterator[list[str]]:
        for job in jobs:
            now, before = run_job(job), commit and run_job(job, checkout(commit))
            for name, title in JOBS[job].items():
                gain = [f"{before[name]:.4g}", f"{before[name] / now[name]:.2f}×"] if before else []
                yield [title, f"{now[name]:.4g}", *gain]

    print_table(["", "Now", *([commit, "Gain"] if commit else [])], rows())
