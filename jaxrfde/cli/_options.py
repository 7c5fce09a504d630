"""What the commands share: the flags that say how to read a file, and errors without tracebacks."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Option

from jaxrfde.cli._writing import tell

_PANEL: dict[str, Any] = {"rich_help_panel": "Reading DATA"}


@dataclasses.dataclass(frozen=True)
class Layout:
    sep: Annotated[
        str | None,
        Option(help="The field separator, or 'tab'. By default ',' or for .tsv a tab.", **_PANEL),
    ] = None
    decimal: Annotated[str, Option(help="The decimal mark.", **_PANEL)] = "."
    skip_rows: Annotated[int, Option(min=0, help="Lines above the header.", **_PANEL)] = 0
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="Whether the first row holds names.", **_PANEL),
    ] = None
    encoding: Annotated[str, Option(help="Such as cp1252 or utf-16.", **_PANEL)] = "utf-8"
    drop: Annotated[
        list[str] | None, Option(help="A column to leave out; repeat it for more.", **_PANEL)
    ] = None


def command(f: Callable[..., None]) -> Callable[..., None]:
    """Spreads a `layout` parameter into its flags, and reports a user's mistake in one line."""
    own = dict(inspect.signature(f).parameters)
    flags = inspect.signature(Layout).parameters if own.pop("layout", None) else {}

    @functools.wraps(f)
    def run(**values: Any) -> None:
        if flags:
            values["layout"] = Layout(**{name: values.pop(name) for name in flags})
        try:
            f(**values)
        except BrokenPipeError:
            raise  # as after `| head`, which Typer ends quietly
        except (OSError, ValueError) as error:
            tell(f"Error: {error}")
            raise typer.Exit(1) from None

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own.values(), *flags.values())]
    run.__signature__ = inspect.Signature(parameters)  # pyright: ignore[reportAttributeAccessIssue]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
