"""Turns a model into plain parts, and back. docs/saving.md gives the format."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxrfde._core import checks
from jaxrfde._core.pytree import SAVED_TYPES

Arrays = dict[str, np.ndarray]


def describe(node: Any, name: str, arrays: Arrays) -> Any:
    """The node as JSON, with its arrays moved to `arrays`."""
    if node is None:
        return None
    if isinstance(node, jax.Array | np.ndarray | np.generic):
        arrays[name] = np.asarray(node, order="C")
        return name
    if isinstance(node, tuple):
        return [describe(part, f"{name}.{i}", arrays) for i, part in enumerate(node)]
    if type(node) not in SAVED_TYPES:
        raise TypeError(f"only jaxrfde's own classes can be saved; {name} is {type(node).__name__}")
    tag, attributes = SAVED_TYPES[type(node)]
    static = {field.name for field in dataclasses.fields(node) if field.metadata.get("static")}
    node = node._before_saving() if hasattr(node, "_before_saving") else node
    settings, parts = {}, {}
    for part, attribute in attributes.items():
        value = getattr(node, attribute)
        if attribute in static:
            settings[part] = value
        else:
            parts[part] = describe(value, f"{name}.{part}", arrays)
    return {"type": tag, "settings": settings, "parts": parts}


def build(description: Any, arrays: Arrays) -> Any:
    """Undoes `describe`."""
    types = {saved.tag: (cls, saved.attributes) for cls, saved in SAVED_TYPES.items()}
    is_wide = any(array.dtype == np.float64 for array in arrays.values())
    narrows = is_wide and checks.working_dtype() == np.float32

    def build_node(node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(build_node, node))
        if not isinstance(node, dict):
            return None if node is None else arrays[node]
        cls, attributes = types[node["type"]]
        values = node["settings"] | {name: build_node(part) for name, part in node["parts"].items()}
        built = cls(**{attribute: values[name] for name, attribute in attributes.items()})
        if narrows and hasattr(built, "survives_float32") and not built.survives_float32():
            raise ValueError("float32 can't resolve its columns; set jax_enable_x64")
        return built._after_loading() if hasattr(built, "_after_loading") else built

    with np.errstate(over="ignore", invalid="ignore"), jax.ensure_compile_time_eval():
        return jax.device_put(build_node(description))
