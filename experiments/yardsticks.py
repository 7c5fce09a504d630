"""The eight mixed tables, their splits, and the ways in which results on them are judged."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from experiments.harness import data_file

TABLES = [
    "adult",
    "ames",
    "diamonds",
    "flights",
    "german_credit",
    "penguins",
    "rand_health",
    "youth_risk",
]
_DATES = {"ames": ["Date_Sold"], "flights": ["date"]}
_MOST_COMPARED = 4000
_LEAST_LABEL_ROWS = 5


def read_table(folder: Path | None, name: str) -> pd.DataFrame:
    return pd.read_csv(
        data_file(folder, f"mixed/{name}.csv.gz"), parse_dates=_DATES.get(name, False)
    )


def split(frame: pd.DataFrame) -> list[pd.DataFrame]:
    """Into training and test halves of one size."""
    order = np.random.RandomState(0).permutation(len(frame))[: len(frame) // 2 * 2]
    return [frame.iloc[half].reset_index(drop=True) for half in np.split(order, 2)]


def to_arrays(*frames: pd.DataFrame) -> tuple[list[np.ndarray], np.ndarray]:
    """With NaN for gaps and the same codes throughout; and which columns are categories."""
    is_label = np.array([dtype.kind not in "iufM" for dtype in frames[0].dtypes])
    whole = np.empty((sum(map(len, frames)), len(is_label)))
    for j, name in enumerate(frames[0]):
        cells = pd.concat(
            [frame[name].astype(object) if is_label[j] else frame[name] for frame in frames]
        )
        if is_label[j]:
            text = cells.map(str, na_action="ignore")
            cells = text.map({label: code for code, label in enumerate(sorted(set(text.dropna())))})
        elif cells.dtype.kind == "M":
            cells = (cells - pd.Timestamp("2000")).dt.total_seconds() / 86_400
        whole[:, j] = cells.to_numpy(float, na_value=np.nan)
    return np.split(whole, np.cumsum(list(map(len, frames[:-1]))).astype(int)), is_label


def detection_auc(real: np.ndarray, samples: np.ndarray, is_label: np.ndarray) -> float:
    """How well boosted trees tell the two apart, in cross-validation."""
    is_sample = np.repeat([0.0, 1.0], [len(real), len(samples)])
    trees = HistGradientBoostingClassifier(
        categorical_features=is_label, early_stopping=False, random_state=0
    )
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    odds = cross_val_predict(
        trees, np.vstack([real, samples]), is_sample, cv=folds, method="predict_proba"
    )
    return float(roc_auc_score(is_sample, odds[:, 1]))


def share_nearer(
    train: np.ndarray, test: np.ndarray, samples: np.ndarray, is_label: np.ndarray
) -> float:
    """Of samples whose nearest real row is in `train`. Numbers count by rank, and ties by half."""
    rows, axes = np.vstack([train, test, samples[:_MOST_COMPARED]]), []
    for column, as_label in zip(rows.T, is_label, strict=True):
        real, is_gap = column[: len(train) + len(test)], np.isnan(column)
        real = np.sort(real[~np.isnan(real)])
        if as_label:
            axes += [(column == code) / 2 for code in np.unique(real)]
        else:
            places = sum(real.searchsorted(column, side) for side in ("left", "right"))
            axes.append(np.where(is_gap, 0.5, places / 2 / len(real)))
        axes.append(is_gap / 2)
    *halves, points = np.split(np.stack(axes, 1), [len(train), len(train) + len(test)])
    to_train, to_test = (pairwise_distances_argmin_min(points, half)[1] for half in halves)
    return float(np.where(abs(to_train - to_test) < 1e-6, 0.5, to_train < to_test).mean())


def coarsen(train: pd.DataFrame, test: pd.DataFrame) -> list[pd.DataFrame]:
    """As labels alone, on which log probabilities compare. A number becomes its training decile,
    a gap a label, and a rare label the commonest.
    """
    arrays, is_label = to_arrays(train, test)
    columns = {}
    for name, column, as_label in zip(train, np.vstack(arrays).T, is_label, strict=True):
        deciles = np.unique(np.nanquantile(column[: len(train)], np.arange(1, 10) / 10))
        codes = pd.Series(
            np.where(
                np.isnan(column), -1, column if as_label else deciles.searchsorted(column)
            ).astype(int)
        )
        counts = codes[: len(train)].value_counts()
        is_common = codes.map(counts) >= _LEAST_LABEL_ROWS
        columns[name] = "c" + codes.where(is_common, counts.index[0]).astype(str)
    whole = pd.DataFrame(columns)
    return [whole[: len(train)], whole[len(train) :].reset_index(drop=True)]


def hide_cells(frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Blanks a fifth of them, and says which lost a value."""
    is_hidden = frame.notna().to_numpy() & (
        np.random.RandomState(1).random_sample(frame.shape) < 0.2
    )
    return frame.mask(is_hidden), is_hidden


def fill_error(
    truth: np.ndarray, filled: np.ndarray, is_hidden: np.ndarray, is_label: np.ndarray
) -> float:
    """A column's error rate or absolute error, over that of its mode or median; on average."""
    ratios = []
    for real, guess, hidden, as_label in zip(truth.T, filled.T, is_hidden.T, is_label, strict=True):
        shown = pd.Series(real[~hidden]).dropna()
        plainest = np.full(hidden.sum(), shown.mode()[0] if as_label else shown.median())
        # A cell that was left empty, as not applying, counts as that plainest guess.
        guess = np.where(np.isnan(guess[hidden]), plainest, guess[hidden])
        misses = np.stack([guess, plainest]) - real[hidden]
        ours, plain = (misses != 0 if as_label else abs(misses)).mean(1)
        if plain:
            ratios.append(ours / plain)
    return float(np.mean(ratios))


def plant_cells(frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Gives one row in fifty a cell from another row. Returns each row's changed column, or -1."""
    rng, planted, columns = np.random.RandomState(2), frame.copy(), np.full(len(frame), -1)
    for row in rng.permutation(len(frame))[: len(frame) // 50]:
        columns[row] = j = rng.choice(np.flatnonzero(planted.iloc[row].notna()))
        values = planted.iloc[:, j]
        others = values[values.notna() & (values != values.iloc[row])]
        planted.iloc[row, j] = others.sample(1, random_state=rng).item()
    return planted, columns
