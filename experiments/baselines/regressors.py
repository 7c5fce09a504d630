"""Probabilistic regressors. Each fits (rows, targets) and returns a function of (rows, levels)."""

from collections.abc import Callable

import lightgbm
import numpy as np
from scipy import stats

Quantiles = Callable[[np.ndarray, np.ndarray], np.ndarray]
_FOLDS = 5


def ngboost(x: np.ndarray, y: np.ndarray) -> Quantiles:
    """NGBoost (Duan and others, 2020) with a normal, stopped on the last fifth of the rows."""
    from ngboost import NGBRegressor

    n = len(x) * 4 // 5
    booster = NGBRegressor(
        n_estimators=1000,
        learning_rate=0.04,
        minibatch_frac=min(1, 4000 / n),
        verbose=False,
        random_state=0,
    )
    booster.fit(x[:n], y[:n], x[n:], y[n:], early_stopping_rounds=20)

    def quantiles(rows: np.ndarray, levels: np.ndarray) -> np.ndarray:
        normal = booster.pred_dist(rows, booster.best_val_loss_itr + 1).params
        return stats.norm(normal["loc"], normal["scale"]).ppf(levels[:, None]).T

    return quantiles


def quantile_forest(x: np.ndarray, y: np.ndarray) -> Quantiles:
    """Meinshausen (2006)."""
    from quantile_forest import RandomForestQuantileRegressor

    forest = RandomForestQuantileRegressor(max_features=0.5, random_state=0).fit(x, y)
    return lambda rows, levels: forest.predict(rows, levels.tolist())


def lightgbm_with_residuals(x: np.ndarray, y: np.ndarray) -> Quantiles:
    """LightGBM for the mean and for the log spread, with the shape of the held-out residuals."""
    fitted, mean = _cross_fit(x, y)
    misses = abs(y - fitted)
    log_spreads, log_spread = _cross_fit(x, np.log(misses + misses.mean() / 10))
    shape = (y - fitted) / np.exp(log_spreads)
    return lambda rows, levels: (
        mean(rows)[:, None] + np.outer(np.exp(log_spread(rows)), np.quantile(shape, levels))
    )


def _cross_fit(
    x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    settings = {"learning_rate": 0.1, "min_data_in_leaf": 5 if len(x) < 2000 else 20}
    boosters, fitted = [], np.empty(len(y))
    for fold in range(_FOLDS):
        is_held = np.arange(len(y)) % _FOLDS == fold
        rows = lightgbm.Dataset(x[~is_held], y[~is_held])
        booster = lightgbm.train(
            settings | {"num_threads": 1, "verbose": -1},
            rows,
            num_boost_round=1000,
            valid_sets=[rows.create_valid(x[is_held], y[is_held])],
            callbacks=[lightgbm.early_stopping(20, verbose=False)],
        )
        fitted[is_held] = booster.predict(x[is_held])
        boosters.append(booster)
    return fitted, lambda rows: np.mean([booster.predict(rows) for booster in boosters], 0)
