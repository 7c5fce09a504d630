"""Draws the pictures of the README and of the manual's examples."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from vega_datasets import local_data

import jaxrfde as rf
from experiments.harness import save_figure
from jaxrfde import plot, tables

KEY = jax.random.key(0)


def airports() -> None:
    x = local_data.airports()[["longitude", "latitude"]].to_numpy()
    lo, hi = np.array([[-127, 23], [-65, 51]])
    x = x[((lo < x) & (x < hi)).all(1)]
    model = rf.fit(KEY, x)
    figure, axes = plt.subplots(1, 3, figsize=(11, 2.5), layout="constrained")
    axes[0].plot(*x.T, "k.", ms=1)
    plot.density(model, limits=(lo, hi), ax=axes[1])
    axes[2].plot(*rf.sample(KEY, model, len(x)).T, "k.", ms=1)
    for axis, title in zip(axes, [f"{len(x):,} airports", "rf.fit", "Samples"], strict=True):
        axis.set(title=title, xlim=(lo[0], hi[0]), ylim=(lo[1], hi[1]), xticks=[], yticks=[])
    save_figure(figure, "airports", quick=False)


def weather() -> None:
    x = local_data.seattle_weather()[["temp_max", "temp_min", "wind"]].to_numpy()
    forest, only_high = rf.fit_forest(KEY, x), np.array([True, False, False])
    figure, axes = plt.subplots(1, 3, figsize=(11, 3), layout="constrained")
    highs = np.linspace(-5, 40, 200)
    axes[0].hist(x[:, 0], np.arange(-5.3, 40, 10 / 6), density=True, color="0.85")
    axes[0].plot(
        highs, np.exp(rf.marginal_log_prob(forest, highs[:, None].repeat(3, 1), only_high))
    )
    axes[0].set(title="A marginal, over the data", xlabel="High, °C")
    for high in (10.0, 25.0):
        lows = rf.conditional_sample(KEY, forest, np.full((2000, 3), high), only_high)[:, 1]
        axes[1].hist(lows, np.arange(-8, 21), density=True, alpha=0.6, label=f"High of {high:g}°")
    axes[1].set(title="Conditional samples", xlabel="Low, °C")
    axes[1].legend(loc="upper left")
    is_strange = np.asarray(rf.anomaly_pvalue(rf.fit_detector(KEY, x), x)) < 0.01
    axes[2].plot(*x[:, ::2].T, ".", c="0.7", ms=2)
    axes[2].plot(*x[is_strange, ::2].T, "r.")
    axes[2].set(title="Days with p < 0.01", xlabel="High, °C", ylabel="Wind, m/s")
    save_figure(figure, "questions", quick=False)


def columns() -> None:
    days = local_data.seattle_weather()
    axes = plot.columns(days, tables.sample(KEY, tables.fit(KEY, days), 5000))
    save_figure(axes.flat[0].figure, "columns", quick=False)


def intervals() -> None:
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.2), layout="constrained")
    cases = [
        (local_data.cars(), "Horsepower", "Miles_per_Gallon"),
        (local_data.seattle_weather(), "wind", "precipitation"),
    ]
    for axis, (frame, x, y) in zip(axes, cases, strict=True):
        grid = np.linspace(*frame[x].quantile([0.005, 0.995]), 150)
        model, levels = tables.fit(KEY, frame[[x, y]], target=y), (0.05, 0.25, 0.5, 0.75, 0.95)
        found = tables.predict(model, pd.DataFrame({x: grid}), quantiles=levels)
        axis.plot(frame[x], frame[y], "k.", ms=2)
        axis.fill_between(grid, found["q0.05"], found["q0.95"], color="C0", alpha=0.2, label="90%")
        axis.fill_between(grid, found["q0.25"], found["q0.75"], color="C0", alpha=0.4, label="50%")
        axis.plot(grid, found["q0.5"], label="Median")
        axis.set(xlabel=x, ylabel=y)
    axes[0].legend()
    save_figure(figure, "intervals", quick=False)


if __name__ == "__main__":
    for draw in (airports, weather, columns, intervals):
        draw()
