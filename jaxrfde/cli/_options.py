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

_DATA = "CSV or TSV, perhaps gzipped; Parquet or its folder; .xlsx; - for standard input."
_TABLE_OUTPUT = "A .csv or .parquet file. By default, standard output."
_COLUMN = "A column to use; repeat it for more. By default, all."
_KIND = "Overrides what is inferred: number, integer, category, time, key, ignore."
_MIN_COUNT = "How many holders a label or a value needs, to be kept. By default, 5."
_RULE = "A rule to keep, as info words it; repeat it for more. No others are then searched for."
_ORDER = "The number or time that sorts a group's rows, or one series; repeat it to break ties."
_LINK = "A foreign key, as 'child.a -> parent.a'; repeat it for more. No others are then used."
_KEEP = "A linked table that is public, and is copied as it is; repeat it for more."
_EPSILON = "Makes the model differentially private, for a row or for a --kind NAME=key."
_DROP = "A column to leave out of the model and the output; repeat it for more."

Data = Annotated[Path, Argument(help=_DATA)]
ModelFile = Annotated[Path, Argument(help="Written by fit, or by jaxrfde.save.")]
Output = Annotated[Path, Option("--output", "-o", dir_okay=False, help="The file to write.")]
TableOutput = Annotated[Path | None, Option("--output", "-o", dir_okay=False, help=_TABLE_OUTPUT)]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="The same seed gives the same result.")]
Effort = Annotated[float, Option(min=0.01, max=100, help="Trades time for accuracy.")]
Columns = Annotated[list[str] | None, Option(help=_COLUMN)]
Kinds = Annotated[list[str] | None, Option(metavar="NAME=KIND", help=_KIND)]
MinCount = Annotated[int | None, Option(min=1, help=_MIN_COUNT)]
Group = Annotated[str | None, Option(help="The key that rows share, if they belong together.")]
Order = Annotated[list[str] | None, Option(help=_ORDER)]
Links = Annotated[list[str] | None, Option(metavar="TEXT", help=_LINK)]
Subject = Annotated[str | None, Option(help="The linked table whose rows are the people.")]
Keep = Annotated[list[str] | None, Option(help=_KEEP)]
Rules = Annotated[list[str] | None, Option(metavar="TEXT", help=_RULE)]
NoRules = Annotated[bool, Option("--no-rules", help="Keep no rules.")]
Epsilon = Annotated[float | None, Option(help=_EPSILON)]
Delta = Annotated[float | None, Option(help="The chance that --epsilon fails. By default, 1e-6.")]
DropMissing = Annotated[bool, Option("--drop-missing", help="Fit without incomplete rows.")]


def _flag(help: str, *spellings: str, default: Any = None, **limits: Any) -> Any:
    """A field of `Layout`, with the option by which `command` offers it."""
    option = Option(default, *spellings, help=help, rich_help_panel="Reading DATA", **limits)
    return dataclasses.field(default=default, metadata={"option": option})


@dataclasses.dataclass(frozen=True)
class Layout:
    sep: str | None = _flag("The field separator, or 'tab'. By default, it is detected.")
    decimal: str | None = _flag("The decimal mark, if it is unclear.")
    thousands: str | None = _flag("What separates thousands, if it is unclear.")
    date_format: str | None = _flag("Such as %d/%m/%Y, if dates are unclear.")
    last_year: int | None = _flag("The latest that a two-digit year can be.", min=1800, max=2200)
    skip_rows: int = _flag("Lines above the header.", default=0, min=0)
    header: bool | None = _flag("Whether the first row holds names.", "--header/--no-header")
    encoding: str = _flag("Such as cp1252 or utf-16.", default="utf-8")
    drop: list[str] | None = _flag(_DROP)  # noqa: RUF009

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


def linking(link: list[str] | None, subject: str | None, keep: list[str] | None) -> dict[str, Any]:
    """The library's settings, of those that were given."""
    given = {"links": link, "subject": subject, "keep": keep}
    return {name: value for name, value in given.items() if value}


def refuse(when: str, **flags: Any) -> None:
    for name in (name for name, value in flags.items() if value):
        raise ValueError(f"--{name.replace('_', '-')} is not offered {when}")


def rules_setting(rule: list[str] | None, no_rules: bool) -> dict[str, Any]:
    if rule and no_rules:
        raise ValueError("--rule lists the only rules to keep, so leave --no-rules out")
    return {"rules": rule or False} if rule or no_rules else {}


def command(f: Callable[..., None]) -> Callable[..., None]:
    """Spreads a `layout` parameter into its flags, and reports a user's mistake in one line."""
    parameters = dict(inspect.signature(f).parameters)
    flags = dataclasses.fields(Layout) if parameters.pop("layout", None) else ()
    for flag in flags:
        parameter = inspect.signature(Layout).parameters[flag.name]
        parameters[flag.name] = parameter.replace(default=flag.metadata["option"])

    @functools.wraps(f)
    def run(**values: Any) -> None:
        try:
            if flags:
                values["layout"] = Layout(**{flag.name: values.pop(flag.name) for flag in flags})
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: tell(_with_flags(message))
                f(**values)
        except BrokenPipeError:
            raise  # as after `| head`, which Typer ends quietly
        except (OSError, ValueError, ModuleNotFoundError) as error:
            tell(f"Error: {_with_flags(error)}")
            raise typer.Exit(1) from None

    keywords = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters.values()]
    run.__signature__ = inspect.Signature(keywords)  # pyright: ignore[reportAttributeAccessIssue]
    run.__annotations__ = {p.name: p.annotation for p in keywords}
    return run


def _with_flags(message: object) -> str:
    """The library's advice, in the command line's terms."""
    flag = lambda found: "use --kind " + shlex.quote(f"{ast.literal_eval(found[1])}={found[2]}")
    group = lambda found: "use --group " + shlex.quote(str(ast.literal_eval(found[1])))
    text = re.sub(r"pass kinds=\{(.+): '(\w+)'\}", flag, str(message))
    text = text.replace("pass links= or subject=", "use --link or --subject")
    text = text.replace("list it in keep", "use --keep").replace(
        "pass min_count=1", "use --min-count 1"
    )
    return re.sub(r"pass group=(.+)$", group, text)
