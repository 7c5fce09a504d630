"""Pictures of models. Each draws on the Matplotlib axes given, or new ones, and returns them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.typing import ArrayLike

import jaxrfde as rf
from jaxrfde._core.extras import needs_extra

with needs_extra("plot"):
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.collections import PolyCollection

__all__ = ["columns", "corner", "density", "layers", "likelihood", "partition"]

_MOST_POINTS = 2000
_MOST_CORNER_COLUMNS = 12
_MOST_PARTITION_DEPTH = 12
_MOST_PANELS, _MOST_BARS = 64, 12


def density(
    model: rf.Model, *, limits: tuple[ArrayLike, ArrayLike] | None = None, ax: Axes | None = None
) -> Axes:
    """A curve for one column, or an image for two.

    `limits` is `(lo, hi)`, each a scalar or `(d,)`; by default they hold nearly all the mass.
    """
    d = int(np.prod(model.row_shape))
    if d > 2:
        raise ValueError(f"density draws one or two columns, and the model has {d}; use corner")
    ends = _range(rf.sample(jax.random.key(0), model, _MOST_POINTS)) if limits is None else limits
    lo, hi = (np.broadcast_to(np.asarray(end, float), d) for end in ends)
    steps = np.linspace(lo, hi, 500 if d == 1 else 160).T
    grid = np.stack(np.meshgrid(*steps), -1)
    values = np.exp(rf.log_prob(model, grid if model.row_shape else grid[..., 0]), dtype=float)
    ax = ax or plt.subplots()[1]
    if d == 1:
        ax.plot(steps[0], values)
        ax.set_ylabel("Density")
    else:
        ax.pcolormesh(*steps, values, vmin=0, rasterized=True)
    return ax


def corner(
    x: ArrayLike, samples: ArrayLike, *, names: Sequence[str] | None = None, axes: Any = None
) -> np.ndarray:
    """Data below the diagonal, samples above it, and the histograms of both on it.

    `axes` is `(d, d)`, for at most 12 columns.
    """
    tables = [np.asarray(rows, float).reshape(np.shape(rows)[0], -1) for rows in (x, samples)]
    d = tables[0].shape[1]
    if tables[1].shape[1] != d or d > _MOST_CORNER_COLUMNS:
        widths = f"{d} and {tables[1].shape[1]}"
        raise ValueError(f"x and samples need the same columns, at most 12; got {widths}")
    if axes is None:
        size = (max(4, 1.6 * d),) * 2
        axes = plt.subplots(d, d, figsize=size, squeeze=False, layout="constrained")[1]
    limits = np.transpose(_range(tables[0]))
    for (i, j), ax in np.ndenumerate(axes):
        if i == j:
            for rows, label in zip(tables, ["Data", "Samples"], strict=True):
                ax.hist(rows[:, i], 40, range=limits[i], density=True, histtype="step", label=label)
        else:
            rows = _thin(tables[int(i < j)])
            ax.plot(rows[:, j], rows[:, i], ".", color=f"C{int(i < j)}", ms=1.5, alpha=0.5)
            ax.set_ylim(limits[i])
        ax.set_xlim(limits[j])
        ax.tick_params(labelsize=7, labelbottom=i == d - 1, labelleft=j == 0 and i > 0)
    for i, name in enumerate(() if names is None else names):
        axes[-1, i].set_xlabel(name, parse_math=False)
        axes[i, 0].set_ylabel(name, parse_math=False)
    axes[0, 0].legend(fontsize=7)
    return axes


def columns(frame: Any, samples: Any, *, axes: Any = None) -> np.ndarray:
    """Each column's real and sampled distributions side by side, with its share of gaps.

    Both are pandas, Polars or Arrow tables. It draws the columns of `samples`, at most 64, one on
    each of `axes`. A category shows its 12 commonest labels.
    """
    from jaxrfde.tables._reports.profiles import histograms_of

    summaries = histograms_of(frame, samples, _MOST_PANELS, _MOST_BARS)
    if axes is None:
        across = min(len(summaries), 4)
        down = -(-len(summaries) // across)
        size = 3.2 * across, 2.4 * down
        axes = plt.subplots(down, across, figsize=size, squeeze=False, layout="constrained")[1]
    panels = np.ravel(axes)
    if len(panels) < len(summaries):
        raise ValueError(f"axes has {len(panels)} panels, for {len(summaries)} columns")
    for ax, (title, places, shares, gaps) in zip(panels, summaries, strict=False):
        for k, label in enumerate(["Data", "Samples"]):
            if len(places) > len(shares[k]):
                ax.stairs(shares[k], places, label=label, color=f"C{k}")
            else:
                ax.barh(np.arange(len(places)) + 0.4 * k - 0.2, shares[k], 0.4, label=label)
        if len(places) == len(shares[0]):
            ax.set_yticks(range(len(places)), [label[:18] for label in places], parse_math=False)
            ax.invert_yaxis()
        note = f" (gaps: {gaps[0]:.0%}, {gaps[1]:.0%})" if any(gaps) else ""
        ax.set_title(title + note, fontsize=9, parse_math=False)
        ax.tick_params(labelsize=7)
        ax.tick_params("x", labelrotation=30)
    for ax in panels[len(summaries) :]:
        ax.set_axis_off()
    panels[0].legend(fontsize=7)
    return axes


def partition(partition: rf.Partition, *, ax: Axes | None = None) -> Axes:
    """The cells of a partition of the unit square, at most 12 deep."""
    if partition.d != 2 or np.max(partition.depth) > _MOST_PARTITION_DEPTH:
        got = f"d = {partition.d} and depth {np.max(partition.depth)}"
        raise ValueError(f"partition needs d = 2 and a depth of at most 12; got {got}")
    boxes, fresh = set(), [(0.0, 0.0)]
    while fresh:  # every cell starts at the lower right or the upper left corner of another
        points = np.resize(fresh, (2 ** int(np.max(partition.depth)) * 2, 2))
        found = set(map(tuple, np.hstack(rf.cell_bounds(partition, points)).tolist())) - boxes
        fresh = [p for x0, y0, x1, y1 in found for p in ((x1, y0), (x0, y1))]
        boxes |= found
    outlines = [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for x0, y0, x1, y1 in sorted(boxes)]
    ax = ax or plt.subplots()[1]
    ax.add_collection(PolyCollection(outlines, facecolor="none", edgecolor="k", linewidth=0.7))
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect=1)
    return ax


def layers(
    deep: rf.DeepDestructor, x: ArrayLike, *, columns: tuple[int, int] = (0, 1), axes: Any = None
) -> np.ndarray:
    """Two columns of `x` on their way to uniform: one panel for each of `axes`, or five."""
    if deep.row_shape < (2,):
        raise ValueError("layers needs a destructor with at least two columns")
    if axes is None:
        axes = plt.subplots(1, 5, figsize=(11, 2.5), layout="constrained")[1]
    counts = np.round(np.linspace(0, 1, np.size(axes)) ** 2 * int(deep.n_layers)).astype(np.int32)
    rows = _thin(np.asarray(x))
    after = lambda count: rf.forward(rf.truncate(deep, n_layers=count), rows)[0]
    stages = np.asarray(lax.map(after, counts))
    for ax, count, u in zip(np.ravel(axes), counts, stages[..., columns], strict=True):
        ax.scatter(*u.T, c=stages[0, :, columns[0]], s=2)
        ax.set(title=f"Layers: {count}", xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[], aspect=1)
    return axes


def likelihood(
    model: rf.Forest | rf.DeepDestructor, x: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """The mean log density of held-out rows, against a forest's depth or a destructor's layers."""
    if isinstance(model, rf.Forest):
        setting, label, most = "depth", "Depth", model.max_depth
    elif isinstance(model, rf.DeepDestructor):
        setting, label, most = "n_layers", "Layers", int(model.n_layers)
    else:
        raise TypeError(f"model must be a forest or a deep destructor; got {type(model).__name__}")
    score = lambda size: rf.log_prob(rf.truncate(model, **{setting: size}), x).mean()
    sizes = np.unique(np.linspace(0, most, 65).round().astype(np.int32))
    ax = ax or plt.subplots()[1]
    ax.plot(sizes, lax.map(score, sizes), ".-")
    ax.set(xlabel=label, ylabel="Held-out log-likelihood")
    return ax


def _thin(rows: np.ndarray) -> np.ndarray:
    return rows[:: -(-len(rows) // _MOST_POINTS)]


def _range(rows: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Leaves out the farthest rows, which would squeeze the rest into a corner."""
    lo, hi = np.nanquantile(np.asarray(rows, float), [0.005, 0.995], axis=0)
    margin = np.where(hi > lo, (hi - lo) / 10, 0.5)
    return lo - margin, hi + margin
