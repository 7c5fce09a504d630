"""Peers for mixed tables. Each takes an array with NaN for gaps, and which columns are labels."""

from unittest import mock

import numpy as np
import pandas as pd
from sklearn import ensemble, tree

from experiments.yardsticks import to_arrays


def cart_samples(train: np.ndarray, is_label: np.ndarray) -> np.ndarray:
    """synthpop's method (Nowok, Raab and Dibben, 2016): a cell is copied from a row in its leaf."""
    rng, n = np.random.default_rng(0), len(train)
    both, known = np.vstack([train, train]), []
    both[n:, 0] = rng.choice(train[:, 0], n)
    for j in range(1, train.shape[1]):
        last, y = both[:, j - 1, None], train[:, j]
        known.append(
            last == np.unique(last[:n]) if is_label[j - 1] else np.nan_to_num(last, nan=-1e9)
        )
        x, gap = np.hstack(known), -1 if is_label[j] else np.nanmin(y) - 3 * np.nanstd(y)
        grower = tree.DecisionTreeClassifier if is_label[j] else tree.DecisionTreeRegressor
        leaves = (
            grower(min_samples_leaf=5, random_state=0)
            .fit(x[:n], np.nan_to_num(y, nan=gap))
            .apply(x)
        )
        by_leaf = leaves[:n].argsort()
        ends = (leaves[by_leaf].searchsorted(leaves[n:], side) for side in ("left", "right"))
        both[n:, j] = y[by_leaf[rng.integers(*ends)]]
    return both[n:]


def cart_with_lags(train: pd.DataFrame) -> pd.DataFrame:
    """The same for groups, by `id`: given each one's length, a row's place, and the row before."""
    cells, rng = train.drop(columns="id"), np.random.default_rng(0)
    (x,), is_label = to_arrays(cells)
    groups, x = train.groupby("id", sort=False), np.nan_to_num(x, nan=-1e9)
    places, lengths = groups.cumcount().to_numpy(), groups.id.transform("size").to_numpy()
    is_constant = (groups[list(cells)].nunique() <= 1).all().to_numpy()

    def known(values: np.ndarray, rows: np.ndarray, j: int) -> np.ndarray:
        before = values[rows - 1] * (places[rows, None] > 0)
        return np.c_[places[rows], lengths[rows], before, values[rows, :j]]

    trees, everyone = [], np.arange(len(x))
    for j, y in enumerate(x.T):
        grower = tree.DecisionTreeClassifier if is_label[j] else tree.DecisionTreeRegressor
        y = y if is_label[j] else pd.Series(y).rank()
        grown = grower(min_samples_leaf=5, random_state=0).fit(known(x, everyone, j), y)
        leaves = grown.apply(known(x, everyone, j))
        trees.append((grown, np.sort(leaves), leaves.argsort()))
    drawn, donors = np.zeros_like(x), np.zeros(x.shape, int)
    for place in range(lengths.max()):
        rows = np.flatnonzero(places == place)
        for j, (grown, leaves, by_leaf) in enumerate(trees):
            own = grown.apply(known(drawn, rows, j))
            picked = by_leaf[
                rng.integers(*(leaves.searchsorted(own, s) for s in ("left", "right")))
            ]
            donors[rows, j] = donors[rows - 1, j] if place and is_constant[j] else picked
            drawn[rows, j] = x[donors[rows, j], j]
    columns = {name: cells[name].to_numpy()[donors[:, j]] for j, name in enumerate(cells)}
    return pd.DataFrame({"id": train.id} | columns)[list(train)]


def arf_samples(train: np.ndarray, is_label: np.ndarray) -> np.ndarray:
    """Adversarial random forests (Watson and others, 2023), by arfpy at its defaults.

    It takes no gaps, so they become flags; and its numbers are moved to the nearest real value.
    """
    from arfpy.arf import arf

    rng, columns = np.random.default_rng(0), {}
    for j, column in enumerate(train.T):
        is_gap = np.isnan(column)
        if is_label[j]:
            columns[f"x{j}"] = pd.Categorical(np.where(is_gap, -1, column))
            continue
        columns[f"x{j}"] = np.where(is_gap, rng.choice(column[~is_gap], len(column)), column)
        if is_gap.any():
            columns[f"gap{j}"] = pd.Categorical(is_gap.astype(int))
    np.random.seed(0)
    with mock.patch.object(np, "in1d", np.isin, create=True):  # gone from NumPy, but used by arfpy
        forest = arf(pd.DataFrame(columns), verbose=False)
        forest.forde()
        drawn = forest.forge(len(train)).astype(float)

    def restore(j: int) -> np.ndarray:
        column, real = drawn[f"x{j}"].to_numpy(), np.unique(train[~np.isnan(train[:, j]), j])
        is_gap = column < 0 if is_label[j] else np.asarray(drawn.get(f"gap{j}", 0) == 1)
        return np.where(is_gap, np.nan, real[((real[:-1] + real[1:]) / 2).searchsorted(column)])

    return np.stack(list(map(restore, range(train.shape[1]))), 1)


def chain_log_prob(train: np.ndarray, test: np.ndarray) -> float:
    """The mean over test rows of codes, from a LightGBM for each column given the earlier ones."""
    import lightgbm

    train, test, cut = train.astype(int), test.astype(int), len(train) * 85 // 100
    settings = {"objective": "multiclass", "learning_rate": 0.1, "num_leaves": 8, "lambda_l2": 1}
    total = 0.0
    for j, column in enumerate(train.T):
        counts = np.bincount(column) + 0.5
        if j == 0 or len(counts) == 1:
            total += np.log(counts / counts.sum())[test[:, j]].mean()
            continue
        rows = lightgbm.Dataset(train[:cut, :j], column[:cut], categorical_feature=list(range(j)))
        trees = lightgbm.train(
            settings | {"num_class": len(counts), "num_threads": 1, "verbose": -1},
            rows,
            num_boost_round=300,
            valid_sets=[rows.create_valid(train[cut:, :j], column[cut:])],
            callbacks=[lightgbm.early_stopping(10, verbose=False)],
        )
        total += np.log(np.take_along_axis(trees.predict(test[:, :j]), test[:, j, None], 1)).mean()
    return total


def boosted_fill(x: np.ndarray, is_label: np.ndarray) -> np.ndarray:
    """Each column's gaps, from boosted trees on the other columns as they are."""
    filled = x.copy()
    for j, column in enumerate(x.T):
        is_gap, is_other = np.isnan(column), np.arange(x.shape[1]) != j
        shared = {
            "categorical_features": is_label[is_other],
            "l2_regularization": 1.0,
            "random_state": 0,
        }
        if is_label[j]:
            trees = ensemble.HistGradientBoostingClassifier(
                max_iter=40, max_leaf_nodes=12, **shared
            )
        else:
            trees = ensemble.HistGradientBoostingRegressor(loss="absolute_error", **shared)
        trees.fit(x[~is_gap][:, is_other], column[~is_gap])
        filled[is_gap, j] = trees.predict(x[is_gap][:, is_other])
    return filled


def isolation_scores(x: np.ndarray, is_label: np.ndarray) -> np.ndarray:
    """With a column for each label, and numbers' gaps at the median."""
    parts = [
        column[:, None] == np.unique(column)
        if as_label
        else np.nan_to_num(column, nan=np.nanmedian(column))
        for column, as_label in zip(x.T, is_label, strict=True)
    ]
    rows = np.column_stack(parts)
    return -ensemble.IsolationForest(random_state=0).fit(rows).score_samples(rows)
