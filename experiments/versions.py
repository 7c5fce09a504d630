"""Times this checkout against an earlier commit, taking turns in fresh processes."""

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
BASELINE = "e7f5ac8"  # version 0.1

# Each job's figures, with their titles and targets.
JOBS = {
    "tuned_forest": {
        "score": ("Self-tuned forest, 100,000 × 8: scoring, s", "8×"),
        "fit": ("Fitting, s", "2×"),
        "first": ("The first call of both, s", ""),
        "size": ("The model, MB", "1×"),
        "log_likelihood": ("Test log-likelihood", "no lower"),
    },
    "first_fits": {
        "first": ("From process start: fit, score and sample 2,000 × 8, s", "2×"),
        "second": ("Then the same for 1,300 × 5, s", "5×"),
        "new_sizes": ("Scoring ten new batch sizes from 300 to 400, s", "5×"),
        "size": ("The saved model of 1,300 × 5, MB", "5×"),
    },
    "large_fit": {
        "first": ("A first fit of 20,000 × 10, s", ""),
        "fit": ("A compiled one, s", "1.6×"),
        "score": ("Scoring 20,000 rows, s", "3×"),
        "sample": ("Sampling 20,000 rows, s", "3×"),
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


def compare(jobs: list[str], commit: str) -> None:
    def rows() -> Iterator[list[str]]:
        for job in jobs:
            now, before = run_job(job), run_job(job, checkout(commit))
            for name, (title, target) in JOBS[job].items():
                if name == "log_likelihood":
                    figures = (
                        f"{now[name]:.4f}",
                        f"{before[name]:.4f}",
                        f"{now[name] - before[name]:+.4f}",
                    )
                else:
                    figures = (
                        f"{now[name]:.3g}",
                        f"{before[name]:.3g}",
                        f"{before[name] / now[name]:.2f}×",
                    )
                yield [title, *figures, target]

    print_table(["", "Now", commit, "Gain", "Target"], rows())
