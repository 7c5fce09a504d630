"""The commands, but for those that write a table."""

import math
import warnings
from pathlib import Path
from typing import Any

import jax
from rich.progress import Progress
from typer import Argument, Option, Typer

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde._core.names import printable
from jaxrfde._core.writing import replacing
from jaxrfde.cli import _answers, _databases
from jaxrfde.cli import _options as flags
from jaxrfde.cli._files import File
from jaxrfde.cli._models import TableModel, is_table_model, open_density
from jaxrfde.cli._options import Layout, command
from jaxrfde.cli._output import check_output
from jaxrfde.cli._private import read_private
from jaxrfde.cli._reading import complete_rows, find_columns, read_grouped, read_like
from jaxrfde.cli._writing import console, tell
from jaxrfde.tables._columns.lazy import share_to_keep

app = Typer(help="Density estimation on tables.", no_args_is_help=True, add_completion=False)

_MOST_HELD_OUT = 10_000
_CORNER_COLUMNS = 12
_HOLDOUT = "The share of rows, up to 10,000, that a second fit is scored on. 0 skips it."
_TARGET = "A column to model given the others; repeat it for more."
_LINKED = "for linked tables"
_MAKER = "The model that made OTHER, whose guarantee the report then states."
_LEARNED = "A column that learners are to predict, from OTHER and from DATA."
_PAGE = "An HTML file to write."


@app.command()
@command
def fit(
    data: flags.Data,
    output: flags.Output,
    layout: Layout,
    column: flags.Columns = None,
    drop_missing: flags.DropMissing = False,
    effort: flags.Effort = 1.0,
    holdout: float = Option(0.1, min=0, max=0.5, help=_HOLDOUT),
    seed: flags.Seed = 0,
    target: list[str] | None = Option(None, help=_TARGET),
    kind: flags.Kinds = None,
    min_count: flags.MinCount = None,
    group: flags.Group = None,
    order: flags.Order = None,
    rule: flags.Rules = None,
    no_rules: flags.NoRules = False,
    link: flags.Links = None,
    subject: flags.Subject = None,
    keep: flags.Keep = None,
    epsilon: flags.Epsilon = None,
    delta: flags.Delta = None,
) -> None:
    """Fit a density to a table, or to a folder or a SQLite file of linked ones, and save it."""
    rules, linking = flags.rules_setting(rule, no_rules), flags.linking(link, subject, keep)
    if epsilon is None:
        flags.refuse("without --epsilon", delta=delta is not None)
    if _databases.is_database(data, linking):
        check_output(output, *([] if data.is_dir() else [data]))
        flags.refuse(_LINKED, column=column, drop_missing=drop_missing, target=target)
        flags.refuse(_LINKED, group=group, order=order, epsilon=epsilon is not None)
        frames, settings = _databases.read_database(data, layout, kind)
        settings |= {"effort": effort, "min_count": min_count} | rules | linking
        rf.save(output, _fit_with_bar("Compiling and fitting", seed, frames, settings))
        count = sum(map(len, frames.values()))
        tell(f"Fitted {count:,} rows of {len(frames)} table(s), and saved {output}")
        return
    check_output(output, data)
    if epsilon is not None:
        flags.refuse("with --epsilon", drop_missing=drop_missing, group=group, order=order)
        frame, settings = read_private(data, layout, column, kind, target or [])
        settings |= {"epsilon": epsilon, "delta": delta, "effort": effort, "min_count": min_count}
        model = _fit_with_bar("Compiling and fitting", seed, frame, settings | rules)
        rf.save(output, model)
        privacy: Any = tables.privacy(model)
        tell(f"Fitted about {privacy.rows:,} rows, and saved {output}. It is {privacy}")
        return
    file, is_series = File(data, layout), bool(order) and group is None
    share = 1 if is_series else share_to_keep(file.rows, len(file.all_names), effort)
    sheet = file.sheet(share, seed, group)
    if len(sheet.rows) < file.rows:
        tell(f"Took {len(sheet.rows):,} of its {file.rows:,} rows at random; --effort takes more")
    targets = find_columns(sheet.names, target or [])
    frame, settings = read_grouped(sheet, column, kind, targets, group, order)
    if drop_missing:
        frame = complete_rows(frame, settings["kinds"])
    settings |= {"target": targets or None, "effort": effort} | rules
    if min_count is not None:
        settings["min_count"] = min_count
    model = _fit_with_bar("Compiling and fitting", seed, frame, settings)
    rf.save(output, model)
    fitted = TableModel(model)
    tell(f"Fitted {len(frame):,} rows of {len(fitted.fitted_names)} column(s), and saved {output}")
    count = min(int(holdout * len(frame)), _MOST_HELD_OUT)
    if count and not is_series and (is_held := fitted.hold_out(frame, count, seed)).any():
        settings["kinds"] = dict.fromkeys(frame, "ignore") | tables.kinds(model)
        try:
            with warnings.catch_warnings(action="ignore"):  # the first fit gave them
                title = "Fitting again, for a score"
                model = _fit_with_bar(title, seed, frame.loc[~is_held], settings)
        except ValueError as error:  # as when a rule names a label that has become rare
            tell(f"There is no held-out score, since without those rows {error}")
            return
        mean = tables.log_prob(model, frame.loc[is_held]).mean()
        tell(f"Held-out log-likelihood: {mean:.3f} nats a row, on {is_held.sum():,} rows")


for answer in _answers.COMMANDS:
    app.command()(answer)


@app.command()
@command
def compare(
    data: flags.Data,
    layout: Layout,
    other: Path = Argument(help="A synthetic copy of DATA, or later rows."),
    holdout: Path | None = Option(None, help="Real rows that the maker of OTHER never saw."),
    output: Path | None = Option(None, "--output", "-o", dir_okay=False, help=_PAGE),
    column: flags.Columns = None,
    kind: flags.Kinds = None,
    min_count: flags.MinCount = None,
    seed: flags.Seed = 0,
    group: flags.Group = None,
    order: flags.Order = None,
    link: flags.Links = None,
    subject: flags.Subject = None,
    keep: flags.Keep = None,
    target: str | None = Option(None, help=_LEARNED),
    model: Path | None = Option(None, help=_MAKER),
) -> None:
    """Say how OTHER differs from DATA, and what it gives away."""
    paths = [other] if holdout is None else [other, holdout]
    check_output(output, data, model, *paths)
    if _databases.is_database(data, linking := flags.linking(link, subject, keep)):
        flags.refuse(_LINKED, column=column, group=group, order=order, target=target)
        frame, settings = _databases.read_database(data, layout, kind)
        frames, settings = (
            [_databases.read_database(path, layout, kind)[0] for path in paths],
            settings | linking,
        )
    else:
        sheet = File(data, layout).sheet()
        targets = find_columns(sheet.names, [target] if target else [])
        frame, settings = read_grouped(sheet, column, kind, targets, group, order)
        settings["target"] = next(iter(targets), None)
        files = [File(path, layout, may_lack_dropped=True) for path in paths]
        frames = [read_like(file.sheet(), frame, settings["kinds"]) for file in files]
    settings |= {"holdout": frames[1] if holdout else None, "model": model and rf.load(model)}
    if min_count is not None:
        settings["min_count"] = min_count
    report = tables.compare(jax.random.key(seed), frame, frames[0], **settings)
    print(report)
    if output is not None:
        report.save(output)
        tell(f"Saved {output}")


@app.command()
@command
def plot(
    model: flags.ModelFile,
    output: flags.Output,
    layout: Layout,
    data: Path | None = Argument(None, help="Rows to compare with samples."),
    column: flags.Columns = None,
    seed: flags.Seed = 0,
) -> None:
    """Draw the data against samples; or without data, a density of one or two numbers."""
    import matplotlib.pyplot as plt

    from jaxrfde import plot as draw

    check_output(output, model, data)
    density = open_density(model)
    if data is not None:
        frame = density.read(sheet := File(data, layout).sheet())
        drawn = density.like(jax.random.key(seed), frame, 5000)
        if not density.has_names:
            frame, drawn = (rows.rename(columns=density.match(sheet)) for rows in (frame, drawn))
        names = find_columns(drawn, column or drawn)
        frame, drawn = (rows.loc[:, names].rename(columns=printable) for rows in (frame, drawn))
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
    with replacing(output) as partial:
        plt.savefig(partial, format=output.suffix[1:] or "png")
    plt.close()
    tell(f"Saved {output}")


@app.command()
@command
def info(model: flags.ModelFile) -> None:
    """Describe a saved model."""
    fitted = rf.load(model)
    facts = {
        "kind": type(fitted).__name__,
        "columns": list(fitted.columns or ()) or f"{math.prod(fitted.row_shape)}, without names",
        "bytes": model.stat().st_size,
    }
    if getattr(fitted, "given_columns", None):
        facts["given"] = list(fitted.given_columns)
    if _databases.is_of_a_database(fitted):
        about = tables.describe(fitted)
        del facts["columns"]
        facts |= {"subject": about.subject, "kept": about.keep, "kinds": tables.kinds(fitted)}
    elif is_table_model(fitted):
        facts["kinds"] = tables.kinds(fitted)
        if (table := TableModel(fitted)).group is not None:
            facts |= {"columns": table.names, "group": table.group}
    if is_table_model(fitted):
        facts["privacy"] = (privacy := tables.privacy(fitted)) or "no guarantee"
        if privacy:
            facts |= {"rows": f"about {privacy.rows:,}", "budget": privacy.spent}
    for setting in ("n_trees", "depth", "smoothing", "n_layers"):
        if hasattr(fitted, setting):
            facts[setting] = getattr(fitted, setting)
    for name, value in facts.items():
        print(printable(f"{name}: {value}"))
    for title, listing in (("link", tables.links), ("rule", tables.rules)):
        for text in listing(fitted) if is_table_model(fitted) else ():
            print(printable(f"{title}: {text}"))


def _fit_with_bar(title: str, seed: int, frame: Any, settings: dict[str, Any]) -> rf.Model:
    with Progress(console=console) as bar:
        task = bar.add_task(title, total=None)
        report = lambda done, total: bar.update(task, completed=done, total=total)
        model = tables.fit(jax.random.key(seed), frame, progress=report, **settings)
        jax.effects_barrier()
    return model
