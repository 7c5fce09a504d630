"""Saves a model as one `.npz`, and opens it again. docs/saving.md gives the format."""

import hashlib
import importlib
import json
import math
import os
import warnings
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrfde._core import checks
from jaxrfde._core.model import Model
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._core.writing import replacing
from jaxrfde._detector.model import Detector
from jaxrfde._storage import old_ensemble  # noqa: F401, which registers its tags
from jaxrfde._storage.format import Arrays, build, describe
from jaxrfde._storage.migrations import FORMAT_VERSION, migrate, predates_the_gate


def save(
    path: str | os.PathLike[str], model: Model | Detector, *, columns: Sequence[str] | None = None
) -> None:
    """Writes a model or a detector to exactly `path`. If that fails, any old file stays whole.

    Args:
        path: By custom, it ends in `.npz`.
        model: With concrete arrays; it may be a batch made by `vmap`.
        columns: The columns' names, by which data frames and files are then matched. By default,
            those that the model was fitted with.
    """
    if not isinstance(model, Model | Detector):
        raise TypeError(f"model must be a jaxrfde model or detector; got {type(model).__name__}")
    if checks.is_traced(model):
        raise TypeError("model is traced: return it from jit or vmap, and then save it")
    arrays: Arrays = {"format_version": np.asarray(FORMAT_VERSION)}
    arrays["structure"] = np.asarray(json.dumps(describe(model, "model", arrays)).encode())
    columns = model._names if columns is None else columns
    if columns is not None:
        if len(set(columns)) != model._centring.d or len(columns) != model._centring.d:
            raise ValueError(f"columns must be {model._centring.d} different names; got {columns}")
        arrays["columns"] = np.asarray(list(columns), str)
    arrays["checksum"] = np.asarray(_checksum(arrays))

    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


@with_standard_promotion
def load(path: str | os.PathLike[str]) -> Any:
    """Opens the model or detector that `save` wrote, in this version or any earlier one.

    A float64 model is rounded to float32 unless `jax_enable_x64` is set.

    Raises:
        ValueError: The file is foreign, damaged, altered, or from a newer version.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                arrays = _read(archive, os.fstat(file.fileno()).st_size)
            version, description = int(arrays["format_version"]), arrays["structure"].item()
            description = migrate(version, json.loads(description), arrays)
            model = build(_with_known_type(description), arrays)
            is_unsafe = predates_the_gate(description)
            model = model._named(tuple(arrays["columns"].tolist()) if "columns" in arrays else None)
        except ValueError as error:
            raise ValueError(f"cannot load {path}: {error}") from None
        except Exception as error:  # what a damaged archive raises has no common base
            message = f"cannot load {path}: it is damaged, or not a jaxrfde model ({error})"
            raise ValueError(message) from error
    if is_unsafe:
        problem = "holds a table model of an earlier version, which may keep what only a few hold"
        advice = "fit it again before sharing it or its samples"
        warnings.warn(f"{path} {problem}; {advice}", stacklevel=3)
    return model


def _with_known_type(description: Any) -> Any:
    """`tables` registers its own types. Without that extra, a table's model still serves arrays."""
    if description["type"] in ("table", "groups", "database"):
        try:
            importlib.import_module("jaxrfde.tables")
        except ModuleNotFoundError as error:
            if description["type"] != "table":
                raise ValueError(error) from None
            return description | {"type": "chains"}
    return description


def _read(archive: zipfile.ZipFile, size: int) -> Arrays:
    """Checks each array's stated size against the file's before making room for it."""

    def read(entry: str) -> np.ndarray:
        nonlocal size
        with archive.open(entry) as member:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            size -= math.prod(shape) * max(dtype.itemsize, 1)
            if size < 0:
                raise ValueError(f"it is compressed or damaged: {entry} is larger than the file")
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)

    if not {"format_version.npy", "checksum.npy"} <= set(archive.namelist()):
        raise ValueError("it is not a jaxrfde model, or has lost its format version or checksum")
    version = int(read("format_version.npy"))
    if version > FORMAT_VERSION:
        raise ValueError(f"it has format {version}, from a newer version of jaxrfde; upgrade")
    arrays = {entry.removesuffix(".npy"): read(entry) for entry in archive.namelist()}
    if arrays.pop("checksum").item() != _checksum(arrays):
        raise ValueError("its contents don't match its checksum, so it is damaged or was altered")
    return arrays


def _checksum(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return digest.hexdigest()
