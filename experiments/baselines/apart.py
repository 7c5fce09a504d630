"""Peers that need an environment of their own, each at its defaults. docs/data.md makes one.

As a script, this file runs one there: `apart.py NAME FOLDER COUNT`. Frames cross as Parquet.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

PYTHON = os.environ.get("JAXRFDE_PEERS_PYTHON")
AIM_MEGABYTES, PRIVATE_ROWS = 4, 100_000


def run(name: str, frames: list[pd.DataFrame], count: int = 1) -> list[list[pd.DataFrame]]:
    """`count` results for each frame."""
    if PYTHON is None:
        sys.exit(f"{name} needs JAXRFDE_PEERS_PYTHON; docs/data.md says how to set it up.")
    with tempfile.TemporaryDirectory() as folder:
        for i, frame in enumerate(frames):
            frame.to_parquet(f"{folder}/{i}.parquet")
        # -P keeps this folder off the path, where its modules would hide the peers' own.
        subprocess.run([PYTHON, "-P", __file__, name, folder, str(count)], check=True, stdout=2)
        read = lambda i: [pd.read_parquet(f"{folder}/{i}.{k}.out") for k in range(count)]
        return list(map(read, range(len(frames))))


def run_on_database(frames: dict[str, pd.DataFrame], links: list) -> dict[str, pd.DataFrame] | None:
    """SDV's HMA; or None if it refuses the schema, which it then explains."""
    if PYTHON is None:
        sys.exit("HMA needs JAXRFDE_PEERS_PYTHON; docs/data.md says how to set it up.")
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in frames.items():
            frame.to_parquet(f"{folder}/{name}.parquet")
        command = [PYTHON, "-P", __file__, "HMA", folder, json.dumps(links)]
        subprocess.run(command, check=True, stdout=2)
        if not any(Path(folder).glob("*.out")):
            return None
        return {name: pd.read_parquet(f"{folder}/{name}.out") for name in frames}


def _hma(frames: dict[str, pd.DataFrame], links: list) -> dict[str, pd.DataFrame]:
    """Each link is of one column, since it takes no other."""
    from sdv.errors import SynthesizerInputError
    from sdv.metadata import Metadata
    from sdv.multi_table import HMASynthesizer

    about = Metadata.detect_from_dataframes(frames, infer_keys=None)
    for child, (column,), parent, (key,) in links:
        about.update_column(column, child, sdtype="id")
        about.update_column(key, parent, sdtype="id")
        about.set_primary_key(key, parent)
        about.add_relationship(parent, child, key, column)
    try:
        model = HMASynthesizer(about, verbose=False)
    except SynthesizerInputError as refusal:
        print(refusal)
        return {}
    model.fit(frames)
    return model.sample_scale(1.0)


def _tabular_argn(frame: pd.DataFrame, count: int) -> list[pd.DataFrame]:
    from mostlyai.engine import TabularARGN

    model = TabularARGN(random_state=0, verbose=0)
    model.fit(frame)
    return [model.sample(n_samples=len(frame)) for _ in range(count)]


def _miceforest(frame: pd.DataFrame, count: int) -> list[pd.DataFrame]:
    """It takes only numbers and categories, and has no default number of rounds."""
    import miceforest

    plain = frame.copy()
    times = [name for name in frame if frame[name].dtype.kind == "M"]
    for name, own in frame.items():
        if name in times:
            plain[name] = (own - pd.Timestamp(0)).dt.total_seconds()
        elif own.dtype.kind not in "iuf":
            plain[name] = own.astype(object).map(str, na_action="ignore").astype("category")
    try:
        kernel = miceforest.ImputationKernel(plain, num_datasets=count, random_state=0)
        kernel.mice(3)
    except ValueError:  # its default way to match labels fails on a probability of 0 or 1
        ways = {
            name: "normal" if own.dtype != "category" else "fast" for name, own in plain.items()
        }
        kernel = miceforest.ImputationKernel(
            plain, num_datasets=count, mean_match_strategy=ways, random_state=0
        )
        kernel.mice(3)
    filled = [kernel.complete_data(k) for k in range(count)]
    return [own.assign(**{t: pd.to_datetime(own[t], unit="s") for t in times}) for own in filled]


def _aim(frame: pd.DataFrame, count: int) -> list[pd.DataFrame]:
    """At epsilon 1 in all, and told the true labels and bounds. Its bins take the default 0.1."""
    from dpmm.pipelines import AIMPipeline

    plain, domain = frame.copy(), {}
    times = [name for name in frame if frame[name].dtype.kind == "M"]
    for name, cells in frame.items():
        if name in times:
            cells = plain[name] = (cells - pd.Timestamp(0)).dt.days
        if cells.dtype.kind in "iuf":
            domain[name] = {"lower": cells.min(), "upper": cells.max()}
        else:
            domain[name] = {"categories": cells.dropna().unique().tolist()}
    pipeline = AIMPipeline(epsilon=0.9, proc_epsilon=0.1, delta=1e-6, max_model_size=AIM_MEGABYTES)
    pipeline.fit(plain, domain, random_state=0)
    copies = [pipeline.generate(PRIVATE_ROWS, random_state=k) for k in range(count)]
    return [copy.assign(**{t: pd.to_datetime(copy[t], unit="D") for t in times}) for copy in copies]


if __name__ == "__main__" and sys.argv[1] == "HMA":
    given = {path.stem: pd.read_parquet(path) for path in Path(sys.argv[2]).glob("*.parquet")}
    for name, result in _hma(given, json.loads(sys.argv[3])).items():
        result.to_parquet(f"{sys.argv[2]}/{name}.out")
elif __name__ == "__main__":
    peer = {"TabularARGN": _tabular_argn, "miceforest": _miceforest, "AIM": _aim}[sys.argv[1]]
    for path in Path(sys.argv[2]).glob("*.parquet"):
        for k, result in enumerate(peer(pd.read_parquet(path), int(sys.argv[3]))):
            result.to_parquet(path.with_suffix(f".{k}.out"))
