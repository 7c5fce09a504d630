"""The commands."""

import math
import warnings
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import pandas as pd
from rich.progress import Progress
from typer import Argument, Option, Typer

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde._core.names import printable
from jaxrfde.cli._models import KINDS, TableModel, is_table_model, open_density
from jaxrfde.cli._options import (
    Columns,
    Data,
    DropMissing,
    Effort,
    Layout,
    ModelFile,
    Output,
    Seed,
    command,
)
from jaxrfde.cli._reading import (
    complete_rows,
    find_columns,
    read_grouped,
    read_like,
    read_pairs,
    read_sheet,
)
from jaxrfde.cli._writing import console, digits, spelled, tell, write_csv

app = Typer(help="Density estimation on tables.", no_args_is_help=True, add_completion=False)

Kinds = Annotated[
    list[str] | None,
    Option(metavar="NAME=KIND", help=f"Overrides what is inferred: {', '.join(KINDS)}."),
]
MinCount = Annotated[
    int, Option(min=1, help="How many holders a label or a value needs, to be kept.")
]
Group = Annotated[str | None, Option(help="The key that rows share, if they belong together.")]
Order = Annotated[str | None, Option(help="The number or time that sorts a group's rows.")]

_MOST_HELD_OUT = 10_000
_BATCH = 2**14  # rows drawn and written at once
_CORNER_COLUMNS = 12


@app.command()
@command
def fit(
    data: Data,
    output: Output,
    layout: Layout,
    column: Columns = None,
    drop_missing: DropMissing = False,
    effort: Effort = 1.0,
    holdout: Annotated[
        float,
        Option(
            min=0,
            max=0.5,
            help="The share of rows, up to 10,000, that a second fit is scored on. 0 skips it.",
        ),
    ] = 0.1,
    seed: Seed = 0,
    target: Annotated[
        list[str] | None, Option(help="A column to model given the others; repeat it for more.")
    ] = None,
    kind: Kinds = None,
    min_count: MinCount = 5,
    group: Group = None,
    order: Order = None,
) -> None:
    """Fit a density to a table, and save it."""
    _check_output(output, data)
    sheet = read_sheet(data, layout)
    targets = find_columns(sheet.cells, target or [])
    frame, kinds, grouping = read_grouped(sheet, column, kind, targets, group, order)
    if drop_missing:
        frame = complete_rows(frame)
    settings = {
        "target": targets or None,
        "kinds": kinds,
        "effort": effort,
        "min_count": min_count,
    } | grouping
    model = _fit_with_bar("Compiling and fitting", seed, frame, settings)
    rf.save(output, model)
    tell(f"Fitted {len(frame):,} rows of {len(tables.kinds(model))} column(s), and saved {output}")
    count = min(int(holdout * len(frame)), _MOST_HELD_OUT)
    if count and (is_held := TableModel(model).hold_out(frame, count, seed)).any():
        settings["kinds"] = dict.fromkeys(frame, "ignore") | tables.kinds(model)
        with warnings.catch_warnings(action="ignore"):  # the first fit gave them
            model = _fit_with_bar("Fitting again, for a score", seed, frame.loc[~is_held], settings)
        mean = tables.log_prob(model, frame.loc[is_held]).mean()
        tell(f"Held-out log-likelihood: {mean:.3f} nats a row, on {is_held.sum():,} rows")


@app.command()
@command
def score(model: ModelFile, data: Data, layout: Layout) -> None:
    """Write the table as CSV, with a log_prob column."""
    density, sheet = open_density(model), read_sheet(data, layout)
    scores = density.log_prob(density.read(sheet))
    if incomplete := np.isnan(scores).sum():
        tell(f"{incomplete} row(s) with a missing cell get no log_prob")
    write_csv(sheet.cells, {"log_prob": digits(scores)})


@app.command()
@command
def sample(
    model: ModelFile,
    rows: Annotated[int, Option("--rows", "-n", min=1, help="How many rows, or groups.")] = 10,
    seed: Seed = 0,
    where: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE",
            help="A cell that every row has, or a range LO..HI. Repeat a name for any of several.",
        ),
    ] = None,
) -> None:
    """Write new rows as CSV."""
    density, texts = open_density(model), {}
    for flag in where or []:
        ((name, text),) = read_pairs("--where", [flag], density.names).items()
        texts.setdefault(name, []).append(text)
    fixed = {name: density.condition(name, own) for name, own in texts.items()}
    done = 0
    for start in range(0, rows, _BATCH):
        key = jax.random.fold_in(jax.random.key(seed), start // _BATCH)
        drawn = density.sample(key, min(rows - start, _BATCH), fixed, done)
        write_csv(pd.DataFrame(), {name: spelled(own) for name, own in drawn.items()}, done == 0)
        done += len(drawn)


@app.command()
@command
def impute(
    model: ModelFile,
    data: Data,
    layout: Layout,
    seed: Seed = 0,
    draw: Annotated[
        bool, Option(help="Draw at random; or else take the median or the likeliest label.")
    ] = True,
    column: Annotated[
        list[str] | None, Option(help="A column to fill; repeat it for more. By default, all.")
    ] = None,
) -> None:
    """Write the table as CSV, with each missing cell filled given the rest of its row."""
    density = open_density(model)
    columns = column and find_columns(density.names, column)
    write_csv(density.impute(jax.random.key(seed), read_sheet(data, layout), draw, columns), {})


@app.command()
@command
def outliers(
    data: Data,
    layout: Layout,
    column: Columns = None,
    seed: Seed = 0,
    top: Annotated[int | None, Option(min=1, help="Write only so many, the oddest first.")] = None,
    kind: Kinds = None,
    effort: Effort = 1.0,
    model: Annotated[
        Path | None, Option(help="Judge the rows by this model of earlier ones, and fit nothing.")
    ] = None,
    group: Group = None,
    order: Order = None,
) -> None:
    """Write the table as CSV, with anomaly_score, p_value, and the column most to blame."""
    sheet, key = read_sheet(data, layout), jax.random.key(seed)
    if model is None:
        frame, kinds, grouping = read_grouped(sheet, column, kind, [], group, order)
        found = tables.outliers(key, frame, kinds=kinds, effort=effort, **grouping)
    elif column or kind or group or order:
        raise ValueError(
            "--column, --kind, --group and --order are for a fit, and --model has its own"
        )
    elif not isinstance(density := open_density(model), TableModel):
        raise ValueError("--model needs a model from `jaxrfde fit` or from tables.fit")
    else:
        found = tables.outliers(key, density.read(sheet), model=density.model)
    found = found.nlargest(top, "anomaly_score") if top else found
    by_column = found.groupby("column", dropna=False)["expected"]
    added = {
        name: digits(found[name].to_numpy(np.float32)) for name in ("anomaly_score", "p_value")
    }
    added["column"] = spelled(found["column"])
    added["expected"] = by_column.transform(lambda own: spelled(own.infer_objects())).to_numpy()
    added["rule"] = spelled(found["rule"])
    write_csv(sheet.cells.loc[found.index], added)


@app.command()
@command
def compare(
    data: Data,
    other: Annotated[Path, Argument(help="A synthetic copy of DATA, or later rows.")],
    layout: Layout,
    holdout: Annotated[
        Path | None, Option(help="Real rows that the maker of OTHER never saw.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", dir_okay=False, help="An HTML file to write.")
    ] = None,
    column: Columns = None,
    kind: Kinds = None,
    min_count: MinCount = 5,
    seed: Seed = 0,
    group: Group = None,
    order: Order = None,
) -> None:
    """Say how OTHER differs from DATA, and what it gives away."""
    paths = [other] if holdout is None else [other, holdout]
    if output is not None:
        _check_output(output, data, *paths)
    frame, kinds, grouping = read_grouped(read_sheet(data, layout), column, kind, [], group, order)
    frames = [read_like(read_sheet(path, layout), frame, kinds) for path in paths]
    settings = {"holdout": frames[1] if holdout else None, "kinds": kinds, "min_count": min_count}
    report = tables.compare(jax.random.key(seed), frame, frames[0], **settings, **grouping)
    print(report)
    if output is not None:
        report.save(output)
        tell(f"Saved {output}")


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
    """Draw the data against samples; or without data, a density of one or two numbers."""
    import matplotlib.pyplot as plt

    from jaxrfde import plot as draw

    _check_output(output, model, *([data] if data else []))
    density = open_density(model)
    if data is not None:
        frame = density.read(sheet := read_sheet(data, layout))
        drawn = density.like(jax.random.key(seed), frame, 5000)
        if not density.has_names:
            frame, drawn = (own.rename(columns=density.match(sheet)) for own in (frame, drawn))
        names = find_columns(drawn, column or drawn)
        frame, drawn = (own.loc[:, names].rename(columns=printable) for own in (frame, drawn))
        if density.are_numbers(names) and len(names) <= _CORNER_COLUMNS:
            draw.corner(frame.to_numpy(float), drawn.to_numpy(float), names=list(frame))
        else:
            draw.columns(frame, drawn)
    elif len(density.names) > 2 or column or not density.are_numbers(density.names):
        raise ValueError("to draw anything but one or two numbers, give DATA too")
    else:
        ax = draw.density(density.model)
        for label, name in zip((ax.set_xlabel, ax.set_ylabel), density.names, strict=False):
            label(printable(name), parse_math=False)
    plt.savefig(output, format=output.suffix[1:] or "png")
    plt.close()
    tell(f"Saved {output}")


@app.command()
@command
def info(model: ModelFile) -> None:
    """Describe a saved model."""
    fitted = rf.load(model)
    facts = {
        "kind": type(fitted).__name__,
        "columns": list(fitted.columns or ()) or f"{math.prod(fitted.row_shape)}, without names",
        "bytes": model.stat().st_size,
    }
    if getattr(fitted, "given_columns", None):
        facts["given"] = list(fitted.given_columns)
    if is_table_model(fitted):
        facts["kinds"] = tables.kinds(fitted)
        if (table := TableModel(fitted)).group is not None:
            facts |= {"columns": table.names, "group": table.group}
    for setting in ("n_trees", "depth", "smoothing", "n_layers"):
        if hasattr(fitted, setting):
            facts[setting] = getattr(fitted, setting)
    for name, value in facts.items():
        print(printable(f"{name}: {value}"))
    for rule in tables.rules(fitted) if is_table_model(fitted) else ():
        print(printable(f"rule: {rule}"))


@app.command()
@command
def predict(
    model: ModelFile,
    data: Data,
    layout: Layout,
    column: Annotated[
        str | None, Option(help="The one to predict. By default, the model's target.")
    ] = None,
    quantile: Annotated[
        list[float] | None,
        Option(min=0, max=1, help="A level; repeat it for more. By default 0.05, 0.5 and 0.95."),
    ] = None,
) -> None:
    """Write the table as CSV, with a column's mean and quantiles, or its labels' probabilities."""
    density, sheet = open_density(model), read_sheet(data, layout)
    if not isinstance(density, TableModel):
        raise ValueError("predict needs a model from `jaxrfde fit` or from tables.fit")
    if column is None and len(density.targets) > 1:
        raise ValueError(f"say which column to predict, by --column: one of {density.targets}")
    (name,) = find_columns(density.names, [column or density.targets[0]])
    has_past = density.group is not None and name.casefold() in map(str.casefold, sheet.cells)
    frame = density.read(sheet, [other for other in density.names if other != name or has_past])
    found = tables.predict(density.model, frame, name, quantiles=quantile or (0.05, 0.5, 0.95))
    write_csv(sheet.cells, {label: spelled(own) for label, own in found.items()})


def _fit_with_bar(title: str, seed: int, frame: pd.DataFrame, settings: dict[str, Any]) -> rf.Model:
    with Progress(console=console) as bar:
        task = bar.add_task(title, total=None)
        report = lambda done, total: bar.update(task, completed=done, total=total)
        model = tables.fit(jax.random.key(seed), frame, progress=report, **settings)
        jax.effects_barrier()
    return model


def _check_output(output: Path, *inputs: Path) -> None:
    if not output.resolve().parent.is_dir():
        raise ValueError(f"there is no folder {output.parent} for --output")
    if output.exists() and any(own.exists() and output.samefile(own) for own in inputs):
        raise ValueError(f"--output would overwrite the input {output}")
