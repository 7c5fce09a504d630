"""Rewrites what an older format describes, one version at a time, as today's format would."""

import json
import re
from typing import Any

import numpy as np

from jaxrfde._rules.book import NO_RULES
from jaxrfde._storage.format import Arrays

FORMAT_VERSION = 4

# Format 1 named each node by its class, and each part by its attribute. A class's tag is its name
# in snake case, but for these.
_FORMAT_1_TAGS = {
    "CountingTree": "detector_tree",
    "Cuts": "detector_cuts",
    "Dense": "dense_counts",
    "Domain": "column_maps",
    "Features": "detector_features",
    "Frame": "centring",
    "Sparse": "sparse_counts",
    "Trees": "forest_trees",
}
_FORMAT_3_FIELDS = {
    "category": {"unnamed": 0, "unnamed_share": 0.0},
    "number": {"decimals": None, "single_digits": 0},
    "time": {"offset": 0, "digits": 0},
}
_FORMAT_4_PARTS = {
    "members": ("recurrences", "forecasts"),
    "reading": ("lines",),
    "labels": ("buckets",),
}


def migrate(version: int, description: Any, arrays: Arrays) -> Any:
    """The description in the current format. New arrays are added to `arrays`."""
    for step in (_from_format_1, _from_format_2, _from_format_3)[version - 1 :]:
        description = step(description, arrays)
    return description


def _from_format_1(node: Any, arrays: Arrays) -> Any:
    """Parts that format 2 derives are left in place: `build` ignores them."""
    if isinstance(node, list):
        return [_from_format_1(part, arrays) for part in node]
    if not isinstance(node, dict):
        return node
    rename = lambda name: "centring" if name == "_frame" else name.lstrip("_")
    tag = _FORMAT_1_TAGS.get(node["class"]) or re.sub(r"\B(?=[A-Z])", "_", node["class"]).lower()
    settings = {rename(name): value for name, value in node["static"].items()}
    parts = {rename(name): _from_format_1(part, arrays) for name, part in node["fields"].items()}
    if tag == "sparse_counts":  # its words were one array
        name = parts["codes"]
        words = {f"{name}.{i}": word for i, word in enumerate(np.moveaxis(arrays[name], -2, 0))}
        arrays.update(words)
        parts["codes"] = list(words)
    elif tag == "curves":
        parts["fences"] = None
    elif tag == "stack":  # it held its unused layers too
        settings["room"] = None
    elif tag == "triangular":
        moved = {name: parts[name] for name in ("order", "wiring", "networks")}
        parts["conditionals"] = _node("conditionals", **moved)
    elif tag == "ensemble":
        parts |= _format_1_members(parts, arrays)
    return {"type": tag, "settings": settings, "parts": parts}


def _format_1_members(ensemble: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """Each chained a triangular destructor, with a copy of the views, to a stack of trees."""
    triangular, stack = ensemble["members"]["parts"]["parts"]
    member_axis = arrays[ensemble["is_valid"]].ndim

    def keep_first(node: Any) -> None:
        if isinstance(node, str):
            arrays[node] = arrays[node].take(0, member_axis)
        elif node is not None:
            for part in node["parts"].values():
                keep_first(part)

    keep_first(triangular["parts"]["views"])
    tree, turn = stack["parts"]["layers"]["parts"]["parts"]
    heaps = {name: tree["parts"][name] for name in ("feature", "threshold", "left_prob")}
    left = arrays[tree["parts"]["left"]]
    is_leaf = left == np.arange(left.shape[-1])
    arrays[heaps["feature"]] = np.where(is_leaf, -1, arrays[heaps["feature"]])
    for name in heaps.values():  # the last level holds only leaves
        arrays[name] = arrays[name][..., : left.shape[-1] // 2]
    stack["parts"]["layers"] = _node("boosted_layer", **heaps, turn=turn)
    members = _node("member", conditionals=triangular["parts"]["conditionals"], trees=stack)
    return {"views": triangular["parts"]["views"], "members": members}


def _from_format_2(node: Any, arrays: Arrays) -> Any:
    """Its numbers stopped at fixed limits, and it named every label and knew no keys.

    Its blocks also had networks that filled gaps, which are dropped.
    """
    if isinstance(node, list):
        return [_from_format_2(part, arrays) for part in node]
    if not isinstance(node, dict):
        return node
    settings = node["settings"]
    parts = {name: _from_format_2(part, arrays) for name, part in node["parts"].items()}

    def add(name: str, beside: str, array: np.ndarray) -> None:
        parts[name] = f"{parts[beside]}.{name}"
        arrays[parts[name]] = array

    if node["type"] == "numbers":
        limits = arrays[parts["limits"]]
        add("caps", "limits", limits)
        add("edges", "limits", np.zeros_like(limits) + np.array([-np.inf, np.inf], limits.dtype))
    elif node["type"] == "reading":
        parts["trend"] = parts["echoes"] = None
    elif node["type"] == "block":
        del parts["fillers"]
    elif node["type"] == "chains":
        moved = {name: parts.pop(name) for name in ("blocks", "orders", "unseen", "is_valid")}
        absent = dict.fromkeys(("across", "calibration", "doubts", "seed"))
        rules = {"rules": NO_RULES.to_json()}
        parts["members"] = _node("members", settings | rules, **moved, **absent)
        parts["groups"], settings = None, settings | {"grouping": None}
        if settings["schema"] is not None:
            schema = json.loads(settings["schema"]) | {"keys": []}
            for tag, codec in schema["codecs"]:
                codec |= _FORMAT_3_FIELDS[tag]
            settings = settings | {"schema": json.dumps(schema)}
    return node | {"settings": settings, "parts": parts}


def _from_format_3(node: Any, arrays: Arrays) -> Any:
    """A table's model was a model of arrays with a schema, and kept no settings.

    A model of groups was that of their later rows, and held the other two. None had a backtest.
    """
    _add_later_parts(node)
    if node["type"] != "chains" or (settings := node["settings"])["schema"] is None:
        return node
    schema = _format_3_schema(settings["schema"])
    table = node | {"type": "table", "settings": settings | {"schema": schema}}
    if settings["grouping"] is None:
        return table
    groups, firsts = (_from_format_3(part, arrays) for part in node["parts"]["groups"])
    layout = json.loads(settings["grouping"])
    layout = json.dumps(layout | {"schema": _format_3_schema(layout["schema"])})
    return _node("groups", {"layout": layout}, groups=groups, firsts=firsts, rows=table)


def _add_later_parts(node: Any) -> None:
    """To all chains, which may lie inside a destructor's layers too."""
    if isinstance(node, dict):
        node["parts"] |= dict.fromkeys(_FORMAT_4_PARTS.get(node["type"], ()))
    if isinstance(node, dict | list):
        for part in node["parts"].values() if isinstance(node, dict) else node:
            _add_later_parts(part)


def _format_3_schema(text: str) -> str:
    """It made up no labels, and forgot the columns that it left out."""
    schema = json.loads(text) | {"settings": None, "left_out": [], "uniques": []}
    for tag, codec in schema["codecs"]:
        if tag == "category" and any(isinstance(label, str) for label in codec["literals"]):
            codec["series"] = 1
    return json.dumps(schema)


def predates_the_gate(description: Any) -> bool:
    """Whether it is a table model that may keep what only a few hold. Saving it changes nothing."""
    table = description["parts"]["rows"] if description["type"] == "groups" else description
    schema = table["settings"].get("schema")
    return schema is not None and json.loads(schema)["settings"] is None


def _node(tag: str, settings: dict[str, Any] | None = None, **parts: Any) -> dict[str, Any]:
    return {"type": tag, "settings": settings or {}, "parts": parts}
