"""Frozen dataclasses that are pytrees, and the names under which they are saved."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


def static(**options: Any) -> Any:
    """Marks a field that fixes shapes or code paths, and so is never traced."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    has_repr = cls.__repr__ is not object.__repr__
    as_dataclass = dataclasses.dataclass(frozen=True, eq=False, repr=not has_repr)
    return jax.tree_util.register_dataclass(as_dataclass(cls))


class SavedType(NamedTuple):
    tag: str
    attributes: dict[str, str]  # by the names that they have in a file


SAVED_TYPES: dict[type, SavedType] = {}


def saved_as(tag: str, parts: str = "", /, **renamed: str) -> Callable[[type[T]], type[T]]:
    """Lets a pytree be saved. `parts` lists the names in the file, with spaces between them.

    Each is the attribute of that name, public or private. A keyword is one more name in the file,
    and its value is the attribute.

    Tags and names belong to the format, so they never change; classes and attributes may. An
    attribute that is left out takes its default when loaded. To store less than it holds, a class
    defines `_before_saving` and `_after_loading`, each of which returns a changed copy.
    """

    def register(cls: Any) -> type[T]:
        fields = {field.name.lstrip("_"): field.name for field in dataclasses.fields(cls)}
        SAVED_TYPES[cls] = SavedType(tag, {name: fields[name] for name in parts.split()} | renamed)
        return cls

    return register
