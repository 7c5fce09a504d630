"""What the commands share: the flags that say how to read a file, and errors without tracebacks."""

import ast
import codecs
import dataclasses
import functools
import inspect
import re
import shlex
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jaxrfde.cli._writing import tell

Data = Annotated[
    Path,
    Argument(
        help="CSV or TSV, perhaps gzipped; Parquet or its folder; .xlsx; - for standard input."
    ),
]
ModelFile = Annotated[Path, Argument(help="Written by fit, or by jaxrfde.save.")]
Output = Annotated[Path, Option("--output", "-o", dir_okay=False, help="The file to write.")]
TableOutput = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        dir_okay=False,
        help="A .csv or .parquet file. By default, standard output.",
    ),
]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="The same seed gives the same result.")]
Effort = Annotated[float, Option(min=0.01, max=100, help="Trades time for accuracy.")]
Columns = Annotated[
    list[str] | None, Option(help="A column to use; repeat it for more. By default, all.")
]
Kinds = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=KIND",
        help="Overrides what is inferred: number, integer, category, time, key, ignore.",
    ),
]
MinCount = Annotated[
    int | None,
    Option(min=1, help="How many holders a label or a value needs, to be kept. By default, 5."),
]
Group = Annotated[str | None, Option(help="The key that rows share, if they belong together.")]
Order = Annotated[str | None, Option(help="The number or time that sorts a group's rows.")]
DropMissing = Annotated[bool, Option("--drop-missing", help="Fit without incomplete rows.")]

_PANEL: dict[str, Any] = {"rich_help_panel": "Reading DATA"}


@dataclasses.dataclass(frozen=True)
class Layout:
    sep: Annotated[
        str | None,
        Option(help="The field separator, or 'tab'. By default, it is detected.", **_PANEL),
    ] = None
    decimal: Annotated[str | None, Option(help="The decimal mark, if it is unclear.", **_PANEL)] = (
        None
    )
    thousands: Annotated[
        str | None, Option(help="What separates thousands, if it is unclear.", **_PANEL)
    ] = None
    date_format: Annotated[
        str | None, Option(help="Such as %d/%m/%Y, if dates are unclear.", **_PANEL)
    ] = None
    last_year: Annotated[
        int | None,
        Option(min=1800, max=2200, help="The latest that a two-digit year can be.", **_PANEL),
    ] = None
    skip_rows: Annotated[int, Option(min=0, help="Lines above the header.", **_PANEL)] = 0
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="Whether the first row holds names.", **_PANEL),
    ] = None
    encoding: Annotated[str, Option(help="Such as cp1252 or utf-16.", **_PANEL)] = "utf-8"
    drop: Annotated[
        list[str] | None,
        Option(
            help="A column to leave out of the model and the output; repeat it for more.", **_PANEL
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ','; got {self.decimal!r}")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"--encoding {self.encoding} is unknown") from None

    @property
    def mark(self) -> str | None:
        """The decimal mark, if a flag settles it."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")


def command(f: Callable[..., None]) -> Callable[..., None]:
    """Spreads a `layout` parameter into its flags, and reports a user's mistake in one line."""
    own = dict(inspect.signature(f).parameters)
    flags = inspect.signature(Layout).parameters if own.pop("layout", None) else {}

    @functools.wraps(f)
    def run(**values: Any) -> None:
        try:
            if flags:
                values["layout"] = Layout(**{name: values.pop(name) for name in flags})
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: tell(_with_flags(message))
                f(**values)
        except BrokenPipeError:
            raise  # as after `| head`, which Typer ends quietly
        except (OSError, ValueError) as error:
            tell(f"Error: {_with_flags(error)}")
            raise typer.Exit(1) from None

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own.values(), *flags.values())]
    run.__signature__ = inspect.Signature(parameters)  # pyright: ignore[reportAttributeAccessIssue]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def _with_flags(message: Any) -> str:
    """The library's advice, in the command line's terms."""
    flag = lambda found: "use --kind " + shlex.quote(f"{ast.literal_eval(found[1])}={found[2]}")
    group = lambda found: "use --group " + shlex.quote(str(ast.literal_eval(found[1])))
    text = re.sub(r"pass kinds=\{(.+): '(\w+)'\}", flag, str(message))
    return re.sub(r"pass group=(.+)$", group, text)
