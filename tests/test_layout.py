"""Imports point down the floors of docs/architecture.md, and front ends read no private field."""

import ast
import graphlib
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "jaxrfde"
FLOORS = [
    ["_core"],
    ["_data"],
    ["_rules"],
    ["_forest", "_destructor", "_detector"],
    ["_conditional"],
    ["_chains"],
    ["_questions", "_storage", "layers"],
    ["tables"],
    ["cli", "sklearn", "numpyro", "plot"],
]
FLOOR = {name: i for i, names in enumerate(FLOORS) for name in names}
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
    if path.name != "__init__.py"
}


def imports_of(tree):
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    names = {
        own for n in nodes for alias in n.names for own in (n.module, f"{n.module}.{alias.name}")
    }
    return {name.removeprefix("jaxrfde.") for name in names if name.startswith("jaxrfde.")} & {
        *SOURCES
    }


def test_imports_point_down_and_never_in_a_circle():
    graph = {name: imports_of(tree) for name, tree in SOURCES.items()}
    floor = lambda name: FLOOR[name.split(".")[0]]
    assert "_chains.chains" in graph["_chains.model"]
    assert not [(a, b) for a, others in graph.items() for b in others if floor(b) > floor(a)]
    graphlib.TopologicalSorter(graph).prepare()


def test_the_command_line_and_the_estimators_reach_models_by_public_names_alone():
    plumbing = {"_core.arrays", "_core.names", "_core.writing"}
    plumbing |= {
        "tables._columns.frames",
        "tables._columns.lazy",
    }  # for reading files
    for name, tree in SOURCES.items():
        if (front_end := name.split(".")[0]) in ("cli", "sklearn"):
            others = {n for n in imports_of(tree) if not n.startswith((front_end, "plot"))}
            assert others <= plumbing, name


def test_frames_and_front_ends_read_no_private_field_of_a_model():
    private = [
        f"{name}:{node.lineno}"
        for name, tree in SOURCES.items()
        for node in ast.walk(tree)
        if FLOOR[name.split(".")[0]] >= FLOOR["tables"]
        and isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.startswith("__")
        and ast.unparse(node.value).split(".")[-1] in ("model", "model_", "fitted")
    ]
    assert not private
