"""The commands."""

import math
from pathlib import Path
from typing import Annotated

import jax
import numpy as np
import pandas as pd
from rich.progress import Progress
from typer import Argument, Option, Typer

import jaxrfde as rf
from jaxrfde.cli import _reading
from jaxrfde.cli._models import draw_rows, hold_out, open_density, open_model, read_for
from jaxrfde.cli._options import Layout, command
from jaxrfde.cli._writing import console, digits, printable, tell, write_csv

app = Typer(help="Density estimation on tables.", no_args_is_help=True, add_completion=False)

Data = Annotated[Path, Argument(help="A CSV or TSV file, perhaps gzipped, or Parquet.")]
ModelFile = Annotated[Path, Argument(help="Written by fit, or by jaxrfde.save.")]
Output = Annotated[Path, Option("--output", "-o", dir_okay=False, help="The file to write.")]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="The same seed gives the same result.")]
Columns = Annotated[
    list[str] | None, Option(help="A column to use; repeat it for more. By default, all.")
]
DropMissing = Annotated[bool, Option("--drop-missing", help="Fit without incomplete rows.")]

_MOST_HELD_OUT = 10_000
_BATCH = 2**14  # rows drawn and written at once


@app.command()
@command
def fit(
    data: Data,
    output: Output,
    layout: Layout,
    column: Columns = None,
    drop_missing: DropMissing = False,
    effort: Annotated[float, Option(min=0.01, max=100, help="Trades time for accuracy.")] = 1.0,
    holdout: Annotated[
        float, Option(min=0, max=0.5, help="The share of rows, up to 10,000, kept for the score.")
    ] = 0.1,
    seed: Seed = 0,
) -> None:
    """Fit a density to a table, and save it."""
    _check_output(output, data)
    cells = _reading.read_cells(data, layout)
    names = _reading.chosen_columns(cells, column)
    x = _reading.complete_rows(_reading.numbers(cells, names), names, drop_missing)
    n_held = min(int(holdout * len(x)), _MOST_HELD_OUT)
    held, train = hold_out(x, n_held, seed)
    with Progress(console=console) as bar:
        task = bar.add_task("Compiling and fitting", total=None)
        report = lambda done, total: bar.update(task, completed=done, total=total)
        model = rf.fit(jax.random.key(seed), train, effort=effort, progress=report)
        jax.effects_barrier()
    rf.save(output, model, columns=names)
    tell(f"Fitted {len(train):,} rows of {len(names)} column(s), and saved {output}")
    if len(held):
        mean = rf.log_prob(model, held).mean()
        tell(f"Held-out log-likelihood: {mean:.3f} nats a row, on {len(held):,} other rows")


@app.command()
@command
def score(model: ModelFile, data: Data, layout: Layout) -> None:
    """Write the table as CSV, with a log_prob column."""
    density, names = open_density(model)
    cells, _, x = read_for(density, names, data, layout)
    if incomplete := np.isnan(x).any(1).sum():
        tell(f"{incomplete} row(s) with a missing cell get no log_prob")
    write_csv(cells, log_prob=np.asarray(rf.log_prob(density, x.reshape(-1, *density.row_shape))))


@app.command()
@command
def sample(
    model: ModelFile,
    rows: Annotated[int, Option("--rows", "-n", min=1, help="How many.")] = 10,
    seed: Seed = 0,
) -> None:
    """Write new rows as CSV."""
    density, names = open_density(model)
    names = names or _reading.default_names(math.prod(density.row_shape))
    for done in range(0, rows, _BATCH):
        key = jax.random.fold_in(jax.random.key(seed), done // _BATCH)
        x = draw_rows(key, density, min(rows, _BATCH))[: rows - done]
        write_csv(pd.DataFrame(dict(zip(names, map(digits, x.T), strict=True))), done == 0)


@app.command()
@command
def impute(model: ModelFile, data: Data, layout: Layout, seed: Seed = 0) -> None:
    """Write the table as CSV, with each missing cell drawn given the rest of its row."""
    density, names = open_density(model)
    cells, names, x = read_for(density, names, data, layout)
    rows = np.flatnonzero(np.isnan(x).any(1))
    given = x[rows].reshape(-1, *density.row_shape)
    with jax.enable_x64():
        drawn = rf.conditional_sample(jax.random.key(seed), density, given, ~np.isnan(given))
    drawn = np.asarray(drawn).reshape(x[rows].shape)
    for name, is_missing, values in zip(names, np.isnan(x[rows]).T, drawn.T, strict=True):
        cells.loc[cells.index[rows[is_missing]], name] = digits(values[is_missing])
    if left := np.isnan(drawn).any(1).sum():
        tell(f"Could not fill {left} row(s), whose other values have no density")
    write_csv(cells)


@app.command()
@command
def outliers(data: Data, layout: Layout, column: Columns = None, seed: Seed = 0) -> None:
    """Write the table as CSV, with anomaly_score and p_value columns. It needs no model."""
    cells = _reading.read_cells(data, layout)
    names = _reading.chosen_columns(cells, column)
    x = _reading.numbers(cells, names)
    detector = rf.fit_detector(jax.random.key(seed), _reading.complete_rows(x, names, True))
    scores, pvalues = (np.asarray(f(detector, x)) for f in (rf.anomaly_score, rf.anomaly_pvalue))
    write_csv(cells, anomaly_score=scores, p_value=pvalues)


@app.command()
@command
def plot(
    model: ModelFile,
    output: Output,
    layout: Layout,
    data: Annotated[Path | None, Argument(help="Rows to compare with samples.")] = None,
    column: Columns = None,
    seed: Seed = 0,
) -> None:
    """Draw the data against samples; or without data, a density of one or two columns."""
    import matplotlib.pyplot as plt

    from jaxrfde import plot as draw

    _check_output(output, model, *([data] if data else []))
    density, names = open_density(model)
    if data is not None:
        cells, names, x = read_for(density, names, data, layout)
        chosen = _reading.find_columns(cells.loc[:, names], column or names)
        shown = [names.index(name) for name in chosen]
        if len(shown) > 12:
            raise ValueError(f"{len(shown)} columns are too many to draw; choose 12 by --column")
        labels = [printable(names[j]) for j in shown]
        drawn = draw_rows(jax.random.key(seed), density, 5000)
        draw.corner(x[:, shown], drawn[:, shown], names=labels)
    elif math.prod(density.row_shape) > 2 or column:
        raise ValueError("to draw chosen columns, or more than two, give DATA too")
    else:
        ax = draw.density(density)
        for label, name in zip((ax.set_xlabel, ax.set_ylabel), names or (), strict=False):
            label(printable(name), parse_math=False)
    plt.savefig(output, format=output.suffix[1:] or "png")
    plt.close()
    tell(f"Saved {output}")


@app.command()
@command
def info(model: ModelFile) -> None:
    """Describe a saved model."""
    fitted, names = open_model(model)
    facts = {
        "kind": type(fitted).__name__,
        "columns": names or f"{math.prod(fitted.row_shape)}, without names",
        "bytes": model.stat().st_size,
    }
    for setting in ("n_trees", "depth", "smoothing", "n_layers"):
        if hasattr(fitted, setting):
            facts[setting] = getattr(fitted, setting)
    for name, value in facts.items():
        print(printable(f"{name}: {value}"))


def _check_output(output: Path, *inputs: Path) -> None:
    if not output.resolve().parent.is_dir():
        raise ValueError(f"there is no folder {output.parent} for --output")
    if output.exists() and any(map(output.samefile, inputs)):
        raise ValueError(f"--output would overwrite the input {output}")
