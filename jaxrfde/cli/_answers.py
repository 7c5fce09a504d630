"""The commands that write a table. Each works through its rows in batches."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from typer import Option

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde.cli import _databases
from jaxrfde.cli import _options as flags
from jaxrfde.cli._files import File
from jaxrfde.cli._models import A_TABLE_MODEL, ArrayModel, TableModel, as_density, open_density
from jaxrfde.cli._options import Layout, command
from jaxrfde.cli._output import Batch, check_table_output, write_table
from jaxrfde.cli._reading import find_columns, read_grouped, read_pairs
from jaxrfde.cli._values import Sheet
from jaxrfde.cli._writing import spelled, tell, with_bar

_DRAWN_AT_ONCE = 2**16  # rows or groups
_WHERE = "A cell that every row has, or a range LO..HI. Repeat a name for any of several."
_COPY = "A .csv or .parquet file, or standard output. Linked tables take a folder or .sqlite."
_QUANTILE = "A level; repeat it for more. By default 0.05, 0.5 and 0.95."
_DRAW = "Draw at random; or else take the median or the likeliest label."
_FILLED = "A column to fill; repeat it for more. By default, all."
_JUDGE = "Judge the rows by this model of earlier ones, and fit nothing."


@command
def score(
    model: flags.ModelFile, data: flags.Data, layout: Layout, output: flags.TableOutput = None
) -> None:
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
    model: flags.ModelFile,
    rows: int = Option(10, "--rows", "-n", min=1, help="How many rows, groups or subjects."),
    seed: flags.Seed = 0,
    where: list[str] | None = Option(None, metavar="NAME=VALUE", help=_WHERE),
    output: Path | None = Option(None, "--output", "-o", help=_COPY),
) -> None:
    """Write new rows."""
    if _databases.is_of_a_database(fitted := rf.load(model)):
        output, fixed = (
            _databases.check_database_output(output, model),
            _databases.read_conditions(fitted, where or []),
        )
        frames = tables.sample(jax.random.key(seed), fitted, rows, where=fixed, plain=True)
        _databases.write_database(output, fitted, frames)
        return
    check_table_output(output, model)
    density, texts = as_density(fitted, model), {}
    for flag in where or []:
        ((name, text),) = read_pairs("--where", [flag], density.names).items()
        texts.setdefault(name, []).append(text)
    fixed = {name: density.condition(name, values) for name, values in texts.items()}

    def drawn() -> Iterator[Batch]:
        size = rows if density.is_drawn_whole else _DRAWN_AT_ONCE
        parts = (range(rows)[k : k + size] for k in range(0, rows, size))
        done = 0  # rows, of which a group has several
        for part in with_bar("Sampling", parts, rows):
            frame = density.sample(jax.random.key(seed), len(part), fixed, done)
            yield Batch(None, frame)
            done += len(frame)

    write_table(output, drawn())


@command
def predict(
    model: flags.ModelFile,
    data: flags.Data,
    layout: Layout,
    column: str | None = Option(None, help="The one to predict. By default, the model's target."),
    quantile: list[float] | None = Option(None, min=0, max=1, help=_QUANTILE),
    output: flags.TableOutput = None,
) -> None:
    """Write the table, with a column's mean and quantiles, or its labels' probabilities."""
    check_table_output(output, model, data)
    density, file = open_density(model), File(data, layout)
    if not isinstance(density, TableModel):
        raise ValueError(f"predict needs {A_TABLE_MODEL}")
    if column is None and len(density.targets) > 1:
        raise ValueError(f"say which column to predict, by --column: one of {density.targets}")
    (name,) = find_columns(density.names, [column or density.targets[0]])
    has_past = density.has_past and name.casefold() in map(str.casefold, file.names)
    names = [other for other in density.names if other != name or has_past]
    levels = quantile or (0.05, 0.5, 0.95)

    def predicted(sheet: Sheet) -> Batch:
        frame = density.read(sheet, names)
        found = tables.predict(density.model, frame, name, quantiles=levels, progress=False)
        return Batch(sheet, found)

    write_table(output, _each(predicted, density, file, "Predicting"))


@command
def impute(
    model: flags.ModelFile,
    data: flags.Data,
    layout: Layout,
    seed: flags.Seed = 0,
    draw: bool = Option(True, help=_DRAW),
    column: list[str] | None = Option(None, help=_FILLED),
    output: flags.TableOutput = None,
) -> None:
    """Write the table, with each missing cell filled given the rest of its row."""
    check_table_output(output, model, data)
    density, key = open_density(model), jax.random.key(seed)
    columns = column and find_columns(density.names, column)
    # Every batch has the one key, since the rows of a filled table must share the model's error.
    filled = lambda sheet: Batch(sheet, {}, density.impute(key, sheet, draw, columns))
    write_table(output, _each(filled, density, File(data, layout), "Filling"))


@command
def outliers(
    data: flags.Data,
    layout: Layout,
    column: flags.Columns = None,
    seed: flags.Seed = 0,
    top: int | None = Option(None, min=1, help="Write only so many, the oddest first."),
    kind: flags.Kinds = None,
    effort: flags.Effort = 1.0,
    model: Path | None = Option(None, help=_JUDGE),
    group: flags.Group = None,
    order: flags.Order = None,
    rule: flags.Rules = None,
    no_rules: flags.NoRules = False,
    output: flags.TableOutput = None,
) -> None:
    """Write the table, with anomaly_score, p_value, and the column most to blame."""
    check_table_output(output, model, data)
    rules = flags.rules_setting(rule, no_rules)
    file, key = File(data, layout), jax.random.key(seed)
    if model is None:
        frame, settings = read_grouped(sheet := file.sheet(), column, kind, [], group, order)
        batches = [_verdicts(sheet, tables.outliers(key, frame, effort=effort, **settings | rules))]
    elif column or kind or group or order or rules:
        for_a_fit = "--rule, --no-rules, --column, --kind, --group and --order"
        raise ValueError(f"{for_a_fit} are for a fit, and --model has its own")
    elif not isinstance(density := open_density(model), TableModel):
        raise ValueError(f"--model needs {A_TABLE_MODEL}")
    else:
        judge = lambda frame: tables.outliers(key, frame, model=density.model, progress=False)
        judged = lambda sheet: _verdicts(sheet, judge(density.read(sheet)))
        batches = _each(judged, density, file, "Judging")
    write_table(output, [_oddest(batches, top)] if top else batches)


COMMANDS = score, sample, predict, impute, outliers


def _each(f: Callable[[Sheet], Batch], model: ArrayModel, file: File, task: str) -> Iterator[Batch]:
    for sheet in model.sheets(file, task):
        try:
            batch = f(sheet)
        except ValueError as error:
            if len(rows := sheet.rows) == file.rows:
                raise
            raise ValueError(f"in the batch of rows {rows[0]:,} to {rows[-1]:,}: {error}") from None
        yield batch


def _verdicts(sheet: Sheet, found: pd.DataFrame) -> Batch:
    by_column = found.groupby("column", dropna=False)["expected"]
    expected = by_column.transform(lambda cells: spelled(cells.infer_objects()))
    found = found.assign(expected=expected.mask(found["expected"].isna()))
    return Batch(sheet, found.astype(dict.fromkeys(found.columns[:2], np.float32)))


def _oddest(batches: Iterable[Batch], count: int) -> Batch:
    """So many rows with the highest scores. Between batches, only those are held in memory."""
    sheets, verdicts = [], []
    for sheet, added, _ in batches:
        assert sheet is not None
        verdicts = [pd.concat([*verdicts, pd.DataFrame(added)]).nlargest(count, "anomaly_score")]
        sheets = [sheet.among(sheets, verdicts[0].index)]
    return Batch(sheets[0], verdicts[0])
