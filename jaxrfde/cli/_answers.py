"""The commands that write a table. Each works through its rows in batches."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import jax
import numpy as np
import pandas as pd
from typer import Option

from jaxrfde import tables
from jaxrfde.cli._files import File
from jaxrfde.cli._models import ArrayModel, TableModel, open_density
from jaxrfde.cli._options import (
    Columns,
    Data,
    Effort,
    Group,
    Kinds,
    Layout,
    ModelFile,
    Order,
    Seed,
    TableOutput,
    command,
)
from jaxrfde.cli._output import Batch, check_table_output, write_table
from jaxrfde.cli._reading import find_columns, read_grouped, read_pairs
from jaxrfde.cli._values import Sheet
from jaxrfde.cli._writing import spelled, tell, with_bar

_DRAWN_AT_ONCE = 2**16  # rows or groups


@command
def score(model: ModelFile, data: Data, layout: Layout, output: TableOutput = None) -> None:
    """Write the table, with a log_prob column."""
    check_table_output(output, model, data)
    density, incomplete = open_density(model), []

    def scored(sheet: Sheet) -> Batch:
        scores = density.log_prob(density.read(sheet))
        incomplete.append(np.isnan(scores).sum())
        return Batch(sheet, {"log_prob": scores})

    write_table(output, _each(scored, density, File(data, layout), "Scoring"))
    if sum(incomplete):
        tell(f"{sum(incomplete)} row(s) with a missing cell get no log_prob")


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
    output: TableOutput = None,
) -> None:
    """Write new rows."""
    check_table_output(output, model)
    density, texts = open_density(model), {}
    for flag in where or []:
        ((name, text),) = read_pairs("--where", [flag], density.names).items()
        texts.setdefault(name, []).append(text)
    fixed = {name: density.condition(name, own) for name, own in texts.items()}

    def drawn() -> Iterator[Batch]:
        counts, done = (min(rows - k, _DRAWN_AT_ONCE) for k in range(0, rows, _DRAWN_AT_ONCE)), 0
        for count in with_bar("Sampling", counts, rows, int):
            own = density.sample(jax.random.key(seed), count, fixed, done)
            yield Batch(None, dict(own.items()))
            done += len(own)

    write_table(output, drawn())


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
    output: TableOutput = None,
) -> None:
    """Write the table, with a column's mean and quantiles, or its labels' probabilities."""
    check_table_output(output, model, data)
    density, file = open_density(model), File(data, layout)
    if not isinstance(density, TableModel):
        raise ValueError("predict needs a model from `jaxrfde fit` or from tables.fit")
    if column is None and len(density.targets) > 1:
        raise ValueError(f"say which column to predict, by --column: one of {density.targets}")
    (name,) = find_columns(density.names, [column or density.targets[0]])
    has_past = density.group is not None and name.casefold() in map(str.casefold, file.names)
    names, levels = (
        [own for own in density.names if own != name or has_past],
        quantile or (0.05, 0.5, 0.95),
    )

    def predicted(sheet: Sheet) -> Batch:
        found = tables.predict(
            density.model, density.read(sheet, names), name, quantiles=levels, progress=False
        )
        return Batch(sheet, dict(found.items()))

    write_table(output, _each(predicted, density, file, "Predicting"))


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
    output: TableOutput = None,
) -> None:
    """Write the table, with each missing cell filled given the rest of its row."""
    check_table_output(output, model, data)
    density = open_density(model)
    columns = column and find_columns(density.names, column)
    # Every batch has the one key, since the rows of a filled table must share the model's error.
    filled = lambda own: Batch(own, {}, density.impute(jax.random.key(seed), own, draw, columns))
    write_table(output, _each(filled, density, File(data, layout), "Filling"))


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
    output: TableOutput = None,
) -> None:
    """Write the table, with anomaly_score, p_value, and the column most to blame."""
    check_table_output(output, model, data)
    file, key = File(data, layout), jax.random.key(seed)
    if model is None:
        frame, kinds, grouping = read_grouped(sheet := file.sheet(), column, kind, [], group, order)
        found = tables.outliers(key, frame, kinds=kinds, effort=effort, **grouping)
        batches = iter([_verdicts(sheet, found)])
    elif column or kind or group or order:
        raise ValueError(
            "--column, --kind, --group and --order are for a fit, and --model has its own"
        )
    elif not isinstance(density := open_density(model), TableModel):
        raise ValueError("--model needs a model from `jaxrfde fit` or from tables.fit")
    else:
        judge = lambda own: tables.outliers(
            key, density.read(own), model=density.model, progress=False
        )
        batches = _each(lambda own: _verdicts(own, judge(own)), density, file, "Judging")
    write_table(output, [_oddest(batches, top)] if top else batches)


COMMANDS = score, sample, predict, impute, outliers


def _each(
    f: Callable[[Sheet], Batch], density: ArrayModel, file: File, title: str
) -> Iterator[Batch]:
    for sheet in density.sheets(file, title):
        try:
            batch = f(sheet)
        except ValueError as error:
            if len(rows := sheet.rows) == file.rows:
                raise
            raise ValueError(f"in the batch of rows {rows[0]:,} to {rows[-1]:,}: {error}") from None
        yield batch


def _verdicts(sheet: Sheet, found: pd.DataFrame) -> Batch:
    by_column = found.groupby("column", dropna=False)["expected"]
    expected = by_column.transform(lambda own: spelled(own.infer_objects()))
    found = found.assign(expected=expected.mask(found["expected"].isna()))
    return Batch(sheet, dict(found.astype(dict.fromkeys(found.columns[:2], np.float32)).items()))


def _oddest(batches: Iterator[Batch], count: int) -> Batch:
    """So many rows of them all, of which no more are held."""
    sheets, verdicts = [], []
    for sheet, added, _ in batches:
        assert sheet is not None
        verdicts = [pd.concat([*verdicts, pd.DataFrame(added)]).nlargest(count, "anomaly_score")]
        sheets = [sheet.among(sheets, verdicts[0].index)]
    return Batch(sheets[0], dict(verdicts[0].items()))
