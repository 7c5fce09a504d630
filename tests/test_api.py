"""api.txt records the public API, so that a change to it is made on purpose."""

import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import typer

from jaxrfde.cli._commands import app

MODULES = ["jaxrfde", *(f"jaxrfde.{m}" for m in ("layers", "numpyro", "plot", "sklearn", "tables"))]
RECORD = Path(__file__).with_name("api.txt")

REFERENCE = Path(__file__).parents[1] / "docs" / "api.md"


def signature(f):
    def shown(p):
        is_plain = p.default is p.empty or isinstance(p.default, int | float | str | tuple | None)
        return p.replace(annotation=p.empty, default=p.default if is_plain else ...)

    return str(inspect.Signature([shown(p) for p in inspect.signature(f).parameters.values()]))


def describe_class(name, cls):
    is_model = cls.__module__.startswith("jaxrfde._") and cls.__name__ != "Recipe"
    yield name + ("" if is_model else signature(cls))  # models come from functions
    own = [base for base in cls.__mro__ if base.__module__.startswith("jaxrfde")]
    members = {m for base in own for m in (*vars(base), *inspect.get_annotations(base))}
    for member in sorted(m for m in members if not m.startswith(("_", "set_", "tree_", "pytree_"))):
        value = getattr(cls, member, None)
        yield f"{name}.{member}" + (signature(value) if inspect.isfunction(value) else "")


def describe():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                yield from describe_class(name, value)
            elif callable(value):
                yield name + signature(value)
    for name, command in typer.main.get_command(app).commands.items():
        for p in command.params:
            default = "" if p.required else f" = {p.default!r}"
            yield f"jaxrfde {name} {'/'.join(p.opts + p.secondary_opts)}{default}"


def test_the_public_api_is_as_recorded():
    assert list(describe()) == RECORD.read_text().splitlines()


def index():
    """docs/api.md has each name and its summary, so that it can be read without MkDocs."""
    for module in map(importlib.import_module, MODULES):
        yield f"## `{module.__name__}`\n\n| Name | Is, or gives |\n| --- | --- |"
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                summary = " ".join(inspect.getdoc(value).split("\n\n")[0].split())
                words = signature(value) if inspect.isfunction(value) else ""
                words = words.replace("Ellipsis", "...")
                yield f"| `{name}{words}` | {summary} |"
        yield ""


def test_the_manual_lists_every_name():
    assert "\n".join(index()) in REFERENCE.read_text("utf-8")


def test_the_core_loads_no_extra_and_each_front_end_says_what_to_install():
    script = """if True:
        import importlib, sys, jaxrfde, jaxrfde.cli
        extras = ["sklearn", "numpyro", "matplotlib", "pandas", "typer", "rich", "narwhals"]
        assert not set(extras) & set(sys.modules)
        sys.modules.update(dict.fromkeys(extras))
        for name in ("sklearn", "numpyro", "plot", "tables"):
            try:
                importlib.import_module(f"jaxrfde.{name}")
            except ImportError as error:
                print(error, file=sys.stderr)
        jaxrfde.cli.main()
    """
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "Traceback" not in said
    for extra in ("sklearn", "numpyro", "plot", "tables", "cli"):
        assert f'pip install "jaxrfde[{extra}]"' in said


if __name__ == "__main__":
    RECORD.write_text("\n".join(describe()) + "\n")
    old = REFERENCE.read_text("utf-8")
    before, after = old[: old.index("## `")], old[old.index("\n## In full") :]
    REFERENCE.write_text(before + "\n".join(index()) + after, "utf-8")
