"""A saved model, as the commands see it: text goes in, and text comes out."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde.cli import _reading
from jaxrfde.cli._databases import is_of_a_database
from jaxrfde.cli._files import File
from jaxrfde.cli._values import Sheet
from jaxrfde.cli._writing import tell

A_TABLE_MODEL = "a model from `jaxrfde fit` or from tables.fit"


class ArrayModel:
    """One that was fitted on an array, so that its columns are numbers, with no labels or keys."""

    def __init__(self, model: Any) -> None:
        self.model, self.has_names = model, model.columns is not None
        self.names = list(model.columns or _reading.default_names(math.prod(model.row_shape)))
        self.fitted_names = self.names  # with any keys
        self.kinds, self.labels, self.numeric_dates = dict.fromkeys(self.names, "number"), {}, []
        self.group: str | None = None
        self.has_past = False  # whether a row's answer depends on others
        self.is_drawn_whole = False

    def match(self, sheet: Sheet, names: list[str] | None = None) -> dict[str, str]:
        """The sheet's name for each of these columns of the model."""
        names, header = self.names if names is None else names, sheet.names
        if self.has_names and sheet.layout.header is not False:
            return dict(zip(names, _reading.find_columns(header, names), strict=True))
        choices = self.fitted_names, self.names
        wanted = next((choice for choice in choices if len(choice) == len(header)), names)
        if len(header) != len(wanted):
            counts = f"the file has {len(header)} and the model {len(wanted)}"
            raise ValueError(f"without names, columns match by position, but {counts}; use --drop")
        return {name: header[wanted.index(name)] for name in names}

    def sheets(self, file: File, title: str) -> Iterable[Sheet]:
        """A group's rows may lie anywhere in the file, which must then be read whole."""
        return file.sheets(title) if not self.has_past else [file.sheet()]

    def read(self, sheet: Sheet, names: list[str] | None = None) -> pd.DataFrame:
        """These columns, under the model's names."""
        matched = self.match(sheet, names).items()
        columns = {name: self._column(sheet, name, heading) for name, heading in matched}
        if self.group is not None:
            columns[self.group] = sheet.column(self.match(sheet, [self.group])[self.group], "key")
        return pd.DataFrame(columns, sheet.rows)

    def are_numbers(self, names: list[str]) -> bool:
        return all(self.kinds[name] in ("number", "integer") for name in names)

    def log_prob(self, frame: pd.DataFrame) -> np.ndarray:
        return np.asarray(rf.log_prob(self.model, self._rows(frame)))

    def sample(self, key: Array, n: int, where: dict[str, Any], done: int = 0) -> pd.DataFrame:
        """The rows that follow so many of the same copy. Any keys go on from theirs."""
        key = jax.random.fold_in(key, done % 2**32)
        if any(isinstance(value, list | slice) for value in where.values()):
            raise ValueError("a range or a choice in --where needs a model from `jaxrfde fit`")
        if where:
            return self._filled(key, pd.DataFrame(where, range(n)).reindex(columns=self.names))
        with jax.enable_x64():  # so that a column with a large offset keeps its digits
            x = np.asarray(rf.sample(key, self.model, n))
        return pd.DataFrame(x.reshape(n, -1), columns=pd.Index(self.names))

    def like(self, key: Array, frame: pd.DataFrame, n: int) -> pd.DataFrame:
        """Samples to set beside these rows."""
        return self.sample(key, n, {})

    def impute(self, key: Array, sheet: Sheet, draw: bool, columns: Any) -> dict[str, pd.Series]:
        """The new values, by the sheet's columns and rows."""
        if not draw or columns:
            raise ValueError(f"--no-draw and --column need {A_TABLE_MODEL}")
        frame = self.read(sheet)
        frame = frame.loc[frame.isna().any(axis=1)]
        filled = self._filled(key, frame)
        if left := np.isnan(filled.to_numpy()).any(1).sum():
            tell(f"Could not fill {left} row(s), whose other values have no density")
        matched = self.match(sheet).items()
        return {heading: filled.loc[frame[name].isna(), name] for name, heading in matched}

    def condition(self, name: str, texts: list[str]) -> Any:
        """From what follows the `=` of a column's `--where` flags."""
        read = lambda sheet, name: self._column(sheet, name, name)
        return _reading.condition_of(name, texts, self.labels.get(name, ()), read)

    def _column(self, sheet: Sheet, name: str, heading: str) -> pd.Series:
        """The sheet's column with this heading, read as the model's column of this name."""
        if name in self.labels:
            return sheet.column(heading, "category", self.labels[name])
        if self.kinds.get(name) == "time" and name not in self.numeric_dates:
            return sheet.column(heading, "time")
        return sheet.column(heading, "number").astype(float)

    def _rows(self, frame: pd.DataFrame) -> np.ndarray:
        return frame.to_numpy(float).reshape(-1, *self.model.row_shape)

    def _filled(self, key: Array, frame: pd.DataFrame) -> pd.DataFrame:
        x = self._rows(frame)
        with jax.enable_x64():
            drawn = np.asarray(rf.conditional_sample(key, self.model, x, ~np.isnan(x)))
        return pd.DataFrame(drawn.reshape(frame.shape), frame.index, frame.columns)


class TableModel(ArrayModel):
    """One from `tables.fit`, whichever library's frame it was fitted on."""

    def __init__(self, model: Any) -> None:
        self.model, self.has_names, facts = model, True, tables.describe(model)
        self.kinds = {str(name): kind for name, kind in tables.kinds(model).items()}
        self.labels = {str(name): labels for name, labels in facts.labels.items()}
        self.names, self.targets = list(map(str, facts.columns)), list(map(str, facts.targets))
        self.numeric_dates = list(map(str, facts.numeric_dates))
        self.fitted_names = [name for name, kind in self.kinds.items() if kind != "ignore"]
        self.group = None if facts.group is None else str(facts.group)
        self.has_past = facts.group is not None or facts.order is not None
        uniques = [rule for rule in tables.rules(model) if rule.startswith("unique ")]
        by_group = lambda rule: rule.startswith(f"unique {self.group}, ")
        self.is_drawn_whole = (self.has_past and self.group is None) or not all(
            map(by_group, uniques)
        )

    def log_prob(self, frame: pd.DataFrame) -> np.ndarray:
        return tables.log_prob(self.model, frame, progress=False)

    def sample(self, key: Array, n: int, where: dict[str, Any], done: int = 0) -> pd.DataFrame:
        settings = {"where": where, "after": done, "plain": True, "progress": False}
        return tables.sample(key, self.model, n, **settings).rename(columns=str)

    def like(self, key: Array, frame: pd.DataFrame, n: int) -> pd.DataFrame:
        if len(self.targets) == len(self.names):
            n = min(n, len(frame)) if self.is_drawn_whole else n
            return self.sample(key, n, {}).loc[:, self.names]
        rows = frame.sample(n, replace=True, random_state=0, ignore_index=True)
        rows[self.targets] = None
        return tables.impute(key, self.model, rows, draw=True).loc[:, self.targets].infer_objects()

    def impute(self, key: Array, sheet: Sheet, draw: bool, columns: Any) -> dict[str, pd.Series]:
        frame, header, fills = self.read(sheet), self.match(sheet), {}
        filled = tables.impute(key, self.model, frame, draw=draw, columns=columns, progress=False)
        for name in self.targets:
            if len(new := filled.loc[frame[name].isna(), name].dropna()):
                fills[header[name]] = new.astype("Int64") if self.kinds[name] == "integer" else new
        return fills

    def hold_out(self, frame: pd.DataFrame, count: int, seed: int) -> np.ndarray:
        """Marks at most so many random rows. No row that is left has their keys, or is a copy."""
        holders = tables.holders(self.model, frame)
        places = np.random.default_rng(seed).permutation(len(frame))[holders]
        return places < np.sort(places)[count]


def is_table_model(model: Any) -> bool:
    try:
        return bool(tables.kinds(model))
    except TypeError:
        return False


def open_density(path: Path) -> ArrayModel:
    return as_density(rf.load(path), path)


def as_density(model: Any, path: Path) -> ArrayModel:
    if is_of_a_database(model):
        raise ValueError(f"{path} is of linked tables, for which only sample and info are offered")
    if not isinstance(model, rf.Model):
        raise ValueError(f"{path} holds an anomaly detector, but this command needs a density")
    return TableModel(model) if is_table_model(model) else ArrayModel(model)
